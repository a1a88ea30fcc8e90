"""What the searches share: the objective protocol, feasibility and the ranking.

Subsets are handled in grids. A *candidate* is the union of a *prefix* mask and a
*suffix* mask, and its index is its flat index in an (n_prefixes, n_suffixes) array.
The suffixes are in order of size. After the empty mask, they are either all single
members, or all subsets of a *block*, which is the last few members.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import comb
from typing import NamedTuple, Protocol

import numpy as np

from ..._utils.arrays import pack_masks, write_indices
from ..._utils.deadline import Deadline
from ..._utils.jit import kernel
from .budget import ParetoFront, list_tie_breakers

# Maps prefixes to bounds of shape (n_prefixes, n_suffixes). If it bounds several keys,
# they are on a leading axis.
type BoundFunction = Callable[[np.ndarray], np.ndarray]


class UpperBound(ABC):
    """Cheap values that the exact ones never exceed, so they change no result."""

    # The most members in a block. A small one wastes few candidates on infeasible sizes.
    block_size = 4

    @abstractmethod
    def prepare_suffixes(self, suffixes: np.ndarray) -> BoundFunction:
        """Tabulate `suffixes`, and return the function that bounds each candidate."""

    def prepare_suffix_sizes(self, suffixes: np.ndarray) -> BoundFunction | None:
        """Return a function with one bound for each suffix size, if that is cheaper."""
        return None


class ScoreApproximation(Protocol):
    """Estimates of the first key. They err either way, so they only select candidates.

    Their grids have single members as suffixes.
    """

    @property
    def n_steps(self) -> int:
        """The local search steps in an iteration: more if there are many local optima."""

    @property
    def nonsmooth_term(self) -> ScoreApproximation | None:
        """The term of the key, if any, that `predict_neighbors` cannot model."""

    def estimate_scores(self, prefixes: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Estimate the key of the candidates at `indices`."""

    def predict_neighbors(
        self,
        mask: np.ndarray,
        scores: np.ndarray,
        nonsmooth_scores: np.ndarray | None,
        sizes: SizeRange,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return predicted scores for all neighbors of `mask`, and a predicted optimum.

        The scores have the layout of `list_neighbors`. Of `scores`, only the first row
        and column are read: `mask` itself, and each addition and removal.
        """


class Objective(Protocol):
    """Ranks boolean masks by a row of keys, in lexicographic order. Greater is better."""

    n_members: int
    # Each member's own score. With an approximation, that is its first key.
    member_scores: np.ndarray
    releases_gil: bool
    # Whether the first key is quadratic in the mask, and so has few local optima.
    is_quadratic: bool
    # For each key, the relative and absolute rounding error of its bound.
    rtol: np.ndarray
    atol: np.ndarray
    # The bound on the last key alone.
    last_key_bound: UpperBound | None

    @property
    def bound(self) -> UpperBound | None:
        """The bound on all keys, or on all but the last."""

    @property
    def approximation(self) -> ScoreApproximation | None:
        """What a local search can use instead of `bound`."""

    def compute_keys(self, masks: np.ndarray) -> np.ndarray:
        """Return the exact keys, of shape (n_masks, n_keys)."""

    def convert_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return the objective value to report for each row of `keys`."""

    def compute_error_matrix(self, deadline: Deadline) -> np.ndarray | None:
        """Return minus the mean products of the members' errors; None if out of time."""


class SizeRange(NamedTuple):
    """The feasible subsets: those with `min_size` to `max_size` members."""

    min_size: int
    max_size: int

    def contains_sizes(self, sizes: np.ndarray) -> np.ndarray:
        return (self.min_size <= sizes) & (sizes <= self.max_size)

    def count_subsets(self, n_members: int) -> int:
        min_size = max(self.min_size, 0)
        total = 0
        term = comb(n_members, min_size)
        for size in range(min_size, self.max_size + 1):
            total += term
            term = term * (n_members - size) // (size + 1)
        return total


@kernel
def list_neighbors(
    mask: np.ndarray, min_size: int, max_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the prefixes and valid candidates for each feasible addition, removal or swap.

    The first prefix is `mask`, and each other lacks one of its members. The suffixes are
    single members.
    """
    members = np.empty(len(mask), np.int64)
    size = write_indices(mask, members)
    prefixes = np.empty((size + 1, len(mask)), np.bool_)
    is_valid = np.empty((size + 1, len(mask) + 1), np.bool_)
    for prefix in range(size + 1):
        has_removal = prefix > 0
        can_add = has_removal or size < max_size
        for member in range(len(mask)):
            prefixes[prefix, member] = mask[member]
            is_valid[prefix, member + 1] = not mask[member] and can_add
        if has_removal:
            prefixes[prefix, members[prefix - 1]] = False
        is_valid[prefix, 0] = has_removal and size > min_size
    return prefixes, is_valid


class ScoredSubset(NamedTuple):
    """A subset with its exact keys. Better subsets compare greater, and none tie."""

    keys: tuple[float, ...]
    negated_size: int
    bits: bytes  # The packed mask, which is greater if its members come earlier.

    @property
    def size(self) -> int:
        return -self.negated_size

    def unpack_mask(self, n_members: int) -> np.ndarray:
        packed = np.frombuffer(self.bits, np.uint8)
        return np.unpackbits(packed, count=n_members).view(bool)


def make_scored_subsets(masks: np.ndarray, keys: np.ndarray) -> list[ScoredSubset]:
    sizes = masks.sum(axis=1).tolist()
    rows = zip(keys.tolist(), sizes, pack_masks(masks), strict=True)
    return [ScoredSubset(tuple(key), -size, bits) for key, size, bits in rows]


class TopK(NamedTuple):
    """The `capacity` best distinct subsets so far, best first.

    If it has a `front`, every subset that is merged also enters that.
    """

    capacity: int
    subsets: tuple[ScoredSubset, ...] = ()
    front: ParetoFront | None = None

    @property
    def best(self) -> ScoredSubset:
        return self.subsets[0]

    def merge_subsets(self, subsets: Sequence[ScoredSubset]) -> TopK:
        front = self.front
        if front is not None and subsets:
            masks = TopK(0, tuple(subsets)).unpack_masks(len(front.budget.costs))
            front = front.merge_masks(
                masks, np.array([subset.keys for subset in subsets])
            )
        return self._rank_subsets(subsets, front)

    def merge_top(self, other: TopK) -> TopK:
        """Merge the result of a batch that started from this list, or from an earlier one."""
        front = self.front
        if front is not None and other.front is not None and other.front is not front:
            front = front.merge_front(other.front)
        return self._rank_subsets(other.subsets, front)

    def merge_masks(self, masks: np.ndarray, keys: np.ndarray) -> TopK:
        """Merge the best of `masks`, without making a `ScoredSubset` of the others."""
        front = None if self.front is None else self.front.merge_masks(masks, keys)
        if len(masks) > self.capacity:
            threshold = np.partition(keys[:, 0], -self.capacity)[-self.capacity]
            indices = np.flatnonzero(keys[:, 0] >= threshold)
            masks, keys = masks[indices], keys[indices]
        if len(masks) > self.capacity:
            order = np.lexsort(list_tie_breakers(masks, keys))
            masks, keys = masks[order[-self.capacity :]], keys[order[-self.capacity :]]
        return self._rank_subsets(make_scored_subsets(masks, keys), front)

    def _rank_subsets(
        self, subsets: Sequence[ScoredSubset], front: ParetoFront | None
    ) -> TopK:
        ranked = sorted({*self.subsets, *subsets}, reverse=True)
        return TopK(self.capacity, tuple(ranked[: self.capacity]), front)

    def unpack_masks(self, n_members: int) -> np.ndarray:
        return np.array([subset.unpack_mask(n_members) for subset in self.subsets])
