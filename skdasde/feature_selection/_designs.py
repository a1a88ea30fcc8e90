"""Designs: the arrays of subsets that are chosen before any score is known."""

from dataclasses import dataclass, replace
from itertools import count
from math import ceil, comb, isqrt

import numpy as np

from .._utils.arrays import deduplicate_masks
from ..covering import (
    MAX_STRENGTH,
    count_array_rows,
    covering_array,
    is_covering_array,
    is_prime,
    make_full_factorial,
    make_orthogonal_foldover,
)
from ._groups import FeatureGroups

FOLDOVER_STRENGTH = 3


@dataclass(frozen=True)
class DesignSettings:
    # The row budget of strength="auto".
    auto_row_count: int = 128
    # Rows per group with which a non-orthogonal array separates the effects.
    separating_rows_per_group: float = 1.5
    # The most column sets times patterns that a coverage check may visit.
    max_coverage_checks: int = 10**8
    # A size limit below this fraction of the columns is tight: half-size subsets would
    # need so much repair that random partitions replace them.
    tight_limit_fraction: float = 0.4
    # The most rows that a tight limit may add, in order to include each group twice.
    max_tight_rows: int = 400
    # Up to this many groups, no sparse design is used.
    max_dense_groups: int = 64
    # Columns in a sparse design's larger subsets. The others have half as many, because
    # subsets of one size confound the mean effect with the intercept.
    sparse_subset_size: int = 24
    # With this fraction of larger subsets, a group occurs equally often in both sizes.
    large_subset_fraction: float = 1 / 3


DESIGN = DesignSettings()


@dataclass(frozen=True)
class Design:
    """A boolean array with one column per group, and its verified strength.

    Rows with the same index in `replicates` together include each group equally often.
    """

    array: np.ndarray
    strength: int = 0
    replicates: np.ndarray | None = None
    is_sparse: bool = False

    def assign_fold_groups(self, n_fold_groups: int) -> np.ndarray:
        """Assign each row to a fold group, by replicate if there are enough."""
        if (
            self.replicates is None
            or len(np.unique(self.replicates)) < 2 * n_fold_groups
        ):
            return np.arange(len(self.array)) % n_fold_groups
        return self.replicates % n_fold_groups

    def shuffle_columns(self, rng: np.random.Generator) -> Design:
        """Permute the columns, and flip them so that the first row is the full set."""
        flipped = self.array == self.array[0]
        order = rng.permutation(flipped.shape[1])
        return Design(flipped.take(order, axis=1), self.strength)

    def verify_strength(self, max_strength: int) -> Design:
        """Return the design with the highest strength that a fast check confirms."""
        n_groups = self.array.shape[1]
        strength = self.strength
        while (
            strength < min(max_strength, n_groups)
            and comb(n_groups, strength + 1) * 2**strength < DESIGN.max_coverage_checks
            and is_covering_array(self.array, strength + 1)
        ):
            strength += 1
        return replace(self, strength=strength)


EMPTY_DESIGN = Design(np.zeros((1, 0), bool))


def make_covering_design(
    n_groups: int, strength: int | str, incremental: bool
) -> Design:
    if isinstance(strength, str):  # "auto"
        strength = _find_auto_strength(n_groups, incremental)
    array = covering_array(n_groups, strength, incremental=incremental)
    return Design(array, min(strength, n_groups))


def _find_auto_strength(n_groups: int, incremental: bool) -> int:
    """Return the highest strength whose array is within `auto_row_count`."""

    def is_within_budget(strength: int) -> bool:
        layers = range(1 if incremental else strength, strength + 1)
        row_count = sum(count_array_rows(n_groups, layer) for layer in layers)
        return min(row_count, 2**n_groups) <= DESIGN.auto_row_count

    return max(filter(is_within_budget, range(1, MAX_STRENGTH + 1)))


def make_separating_design(n_groups: int, incremental: bool) -> Design:
    """Return a design with more rows than groups, which identifies every effect."""
    if incremental:
        min_strength = _find_auto_strength(n_groups, incremental)
        for strength in range(min_strength, MAX_STRENGTH + 1):
            design = make_covering_design(n_groups, strength, incremental)
            if len(design.array) > DESIGN.separating_rows_per_group * n_groups:
                break
        return design
    if 2**n_groups <= DESIGN.auto_row_count:
        return Design(make_full_factorial(n_groups)[::-1], min(n_groups, MAX_STRENGTH))
    array = make_orthogonal_foldover(n_groups, DESIGN.auto_row_count)
    return Design(array, FOLDOVER_STRENGTH).verify_strength(MAX_STRENGTH)


def apply_size_limits(
    design: Design, groups: FeatureGroups, rng: np.random.Generator
) -> Design:
    """Return the design, repaired or replaced if it has infeasible rows."""
    array = design.array
    # The empty row is never scored, and is repaired only for a minimum above 1.
    is_exempt = ~array.any(axis=1) & (groups.min_columns <= 1)
    if (groups.is_feasible(array) | is_exempt).all():
        return design
    if groups.max_columns < DESIGN.tight_limit_fraction * groups.n_columns:
        two_pass_rows = 2 * groups.n_columns // max(groups.max_columns, 1)
        row_count = max(len(array), min(two_pass_rows, DESIGN.max_tight_rows))
        all_groups = np.arange(groups.count)
        array = make_balanced_design(groups, all_groups, row_count, rng).array
    else:
        array = groups.make_feasible(array, rng)
    return Design(array).verify_strength(design.strength)


def make_balanced_design(
    groups: FeatureGroups, active: np.ndarray, row_count: int, rng: np.random.Generator
) -> Design:
    """Return about `row_count` feasible rows that use the `active` groups equally often."""
    n_active_columns = groups.sizes[active].sum()
    if groups.max_columns < DESIGN.tight_limit_fraction * n_active_columns:
        n_parts = ceil(n_active_columns / max(groups.max_columns, 1))
        n_partitions = max(1, round(row_count / n_parts))
        rows = _draw_partitions(len(active), n_parts, n_partitions, rng)
        replicates = np.arange(len(rows)) // n_parts
    else:
        rows = _draw_foldover_rows(len(active), row_count, rng)
        replicates = np.arange(len(rows)) % (len(rows) // 2)
    masks = np.zeros((len(rows), groups.count), bool)
    masks[:, active] = rows
    return _make_feasible_design(masks, replicates, groups, rng)


def make_partition_design(
    n_groups: int,
    active: np.ndarray,
    n_parts: int,
    n_partitions: int,
    rng: np.random.Generator,
) -> Design:
    """Return the parts of random partitions of the `active` groups."""
    rows = _draw_partitions(len(active), n_parts, n_partitions, rng)
    masks = np.zeros((len(rows), n_groups), bool)
    masks[:, active] = rows
    return Design(masks, replicates=np.arange(len(rows)) // n_parts)


def get_sparse_subset_sizes(groups: FeatureGroups) -> tuple[int, int]:
    """Return the column counts of a sparse design's smaller and larger subsets."""
    large_size = max(DESIGN.sparse_subset_size, 2 * groups.min_columns)
    large_size = min(large_size, max(groups.max_columns, 1))
    return max(large_size // 2, groups.min_columns, 1), large_size


def make_sparse_design(
    groups: FeatureGroups, row_count: int, rng: np.random.Generator
) -> Design:
    """Return about `row_count` small subsets: the parts of partitions, in two sizes.

    Among many redundant features, adding one to a half-size subset does not change the
    score. Adding it to a small subset does.
    """
    n_small, n_large = map(groups.count_parts, get_sparse_subset_sizes(groups))
    order = next(filter(is_prime, count(isqrt(groups.count - 1) + 1)))
    if n_large <= order and (order + 1) * n_large < row_count:
        large_rows = _draw_affine_partitions(groups.count, order, n_large, rng)
    else:
        n_partitions = max(1, round(DESIGN.large_subset_fraction * row_count / n_large))
        large_rows = _draw_partitions(groups.count, n_large, n_partitions, rng)
    n_partitions = max(0, round((row_count - len(large_rows)) / n_small))
    small_rows = _draw_partitions(groups.count, n_small, n_partitions, rng)
    replicates = np.append(
        np.arange(len(large_rows)) // n_large,
        len(large_rows) // n_large + np.arange(len(small_rows)) // n_small,
    )
    masks = np.vstack([large_rows, small_rows])
    design = _make_feasible_design(masks, replicates, groups, rng)
    return replace(design, is_sparse=True).verify_strength(2)


def _make_feasible_design(
    masks: np.ndarray,
    replicates: np.ndarray,
    groups: FeatureGroups,
    rng: np.random.Generator,
) -> Design:
    masks = groups.repair_masks(masks, rng)
    is_feasible = groups.is_feasible(masks)
    return Design(masks[is_feasible], replicates=replicates[is_feasible])


def _draw_partitions(
    n_groups: int, n_parts: int, n_partitions: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the parts of random partitions of the groups, as consecutive masks."""
    part_indices = np.tile(np.arange(n_groups) % n_parts, (n_partitions, 1))
    part_indices = rng.permuted(part_indices, axis=1)
    return (part_indices[:, None] == np.arange(n_parts)[:, None]).reshape(-1, n_groups)


def _draw_affine_partitions(
    n_groups: int, order: int, n_parts: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the parts of partitions in which any two groups share a part at least once.

    The groups are points of the affine plane of prime `order`, where any two points lie
    on one line. Each partition distributes the lines of one direction over its parts.
    """
    x, y = np.divmod(rng.permutation(order**2)[:n_groups], order)
    lines = np.vstack([(y + np.arange(order)[:, None] * x) % order, x])
    line_parts = np.tile(np.arange(order) % n_parts, (order + 1, 1))
    part_indices = np.take_along_axis(rng.permuted(line_parts, axis=1), lines, axis=1)
    return (part_indices[:, None] == np.arange(n_parts)[:, None]).reshape(-1, n_groups)


def _draw_foldover_rows(
    n_groups: int, row_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return random Hadamard rows with permuted and flipped columns, and their negations."""
    array = make_orthogonal_foldover(n_groups, row_count)
    half = array[rng.permutation(len(array) // 2)[: ceil(row_count / 2)]]
    half = half[:, rng.permutation(n_groups)]
    half ^= rng.random(n_groups) < 0.5
    return np.vstack([half, ~half])


def make_fingerprint_masks(groups: FeatureGroups) -> np.ndarray:
    """Return the masks whose scores key the cache: all groups, two halves and a fifth."""
    order = np.random.default_rng(0).permutation(groups.count)
    half = order < groups.count / 2
    masks = np.vstack([groups.make_full_mask(), half, ~half, order % 5 == 0])
    return deduplicate_masks(masks[groups.has_columns(masks)])
