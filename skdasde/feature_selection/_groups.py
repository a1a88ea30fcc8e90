"""The groups of columns that a search selects or drops whole."""

from collections.abc import Hashable, Iterable, Sequence
from math import ceil
from numbers import Integral

import numpy as np

# The group index of a column that is in every subset, or in none.
ALWAYS_KEPT = -1
EXCLUDED = -2

# Columns by name or by index.
type ColumnKeys = Iterable[Hashable]


def find_column_indices(
    parameter: str, keys: ColumnKeys, names: Sequence[Hashable] | None, n_columns: int
) -> list[int]:
    """Return the indices of the columns that the user's `parameter` lists."""
    if isinstance(keys, str) or not isinstance(keys, Iterable):
        raise ValueError(f"{parameter} needs a list of names or indices, got {keys!r}.")
    index_by_name = {name: index for index, name in enumerate(names or [])}

    def find_index(key: Hashable) -> int:
        if isinstance(key, Hashable) and not isinstance(key, bool):
            if isinstance(key, Integral) and 0 <= int(key) < n_columns:
                if index_by_name.get(key, key) != key:
                    raise ValueError(
                        f"{parameter} has {key}, which is the name of one column and the "
                        "index of another. Use X.columns = X.columns.astype(str), and "
                        "then names."
                    )
                return int(key)
            if key in index_by_name:
                return index_by_name[key]
        raise ValueError(
            f"{parameter} has {key!r}, which is neither a column name of X nor an "
            f"index from 0 to {n_columns - 1}."
        )

    return [find_index(key) for key in keys]


def assign_groups(
    feature_groups: Iterable[ColumnKeys] | None,
    names: Sequence[Hashable] | None,
    is_usable: np.ndarray,
    kept_columns: list[int],
) -> np.ndarray:
    """Return each column's group index, in the order of the groups' first columns.

    A column that `feature_groups` does not list is a group of its own.
    """
    groups = [] if feature_groups is None else feature_groups
    if isinstance(groups, str | dict) or not isinstance(groups, Iterable):
        raise ValueError(f"feature_groups must be a list of lists, got {groups!r}.")
    first_columns = np.arange(len(is_usable))
    grouped_columns: set[int] = set()
    for group in groups:
        columns = find_column_indices("feature_groups", group, names, len(is_usable))
        if not columns:
            raise ValueError("feature_groups has an empty group.")
        if overlap := grouped_columns.intersection(columns):
            name = names[min(overlap)] if names else min(overlap)
            raise ValueError(
                f"feature_groups must be disjoint, but {name!r} is in two groups."
            )
        grouped_columns.update(columns)
        usable_columns = [column for column in columns if is_usable[column]]
        first_columns[usable_columns] = min(usable_columns, default=0)
    is_optional = is_usable & ~np.isin(first_columns, first_columns[kept_columns])
    indices = np.where(is_usable, ALWAYS_KEPT, EXCLUDED)
    indices[is_optional] = np.unique(first_columns[is_optional], return_inverse=True)[1]
    return indices


class FeatureGroups:
    """The groups of a search, and the size limits of its masks.

    A mask has one boolean per group. Its column count, `min_columns` and `max_columns`
    omit the `n_kept` columns that are always kept. A mask within the limits is feasible.
    """

    def __init__(
        self,
        group_indices: np.ndarray,
        min_features: int = 1,
        max_features: int | None = None,
    ) -> None:
        self.group_indices = group_indices
        self.sizes = np.bincount(group_indices[group_indices >= 0])
        self.count = len(self.sizes)
        self.n_columns = int(self.sizes.sum())
        self.n_kept = int((group_indices == ALWAYS_KEPT).sum())
        n_usable = self.n_columns + self.n_kept
        upper_limit = min(max_features or n_usable, n_usable)
        self.min_columns = max(min_features - self.n_kept, 0)
        self.max_columns = upper_limit - self.n_kept
        if min_features > upper_limit:
            raise ValueError(
                f"min_features={min_features} is above max_features={max_features}, or "
                f"above the {n_usable} feature(s) of X."
            )
        if not self._has_feasible_mask():
            raise ValueError(
                f"No subset has from min_features={min_features} to "
                f"max_features={upper_limit} columns, with the {self.n_kept} of "
                "always_keep and whole feature_groups."
            )

    def _has_feasible_mask(self) -> bool:
        if self.max_columns < 0:
            return False
        reachable = 1  # Bit n is set if a mask with n columns exists.
        for size in self.sizes.tolist():
            reachable |= reachable << size
        up_to_max = (2 << self.max_columns) - 1
        return bool((reachable & up_to_max) >> self.min_columns)

    def select_groups(
        self, is_selected: np.ndarray, min_columns: int = 0
    ) -> FeatureGroups:
        """Exclude the other groups. The limits stay, unless `min_columns` is higher."""
        new_indices = np.where(is_selected, is_selected.cumsum() - 1, EXCLUDED)
        return FeatureGroups(
            np.append(new_indices, [EXCLUDED, ALWAYS_KEPT])[self.group_indices],
            max(self.min_columns, min_columns) + self.n_kept,
            self.max_columns + self.n_kept,
        )

    def find_shared_groups(self, selection: FeatureGroups) -> np.ndarray:
        """Return the mask from which `select_groups` made `selection`."""
        return np.isin(
            np.arange(self.count), self.group_indices[selection.group_indices >= 0]
        )

    def make_full_mask(self) -> np.ndarray:
        return np.ones(self.count, bool)

    def to_column_masks(self, masks: np.ndarray) -> np.ndarray:
        """Convert one mask, or each of several, to a mask over the columns of X."""
        # EXCLUDED and ALWAYS_KEPT index these two values from the end.
        fixed = np.broadcast_to([False, True], (*masks.shape[:-1], 2))
        return np.hstack([masks, fixed]).take(self.group_indices, axis=-1)

    def divide_among_columns(
        self, values: np.ndarray, excluded_value: float = np.nan
    ) -> np.ndarray:
        """Divide each group's value among its columns. Always-kept columns get 0."""
        return np.append(values / self.sizes, [excluded_value, 0])[self.group_indices]

    def count_columns(self, masks: np.ndarray) -> np.ndarray:
        return np.einsum("...g,g", masks, self.sizes)  # Makes no integer copy of masks.

    def has_columns(self, masks: np.ndarray) -> np.ndarray:
        """Return whether each subset is non-empty, with its always-kept columns."""
        return np.asarray(masks.any(axis=1) | (self.n_kept > 0))

    def is_feasible(self, masks: np.ndarray) -> np.ndarray:
        column_counts = self.count_columns(masks)
        return (self.min_columns <= column_counts) & (column_counts <= self.max_columns)

    def filter_feasible(self, masks: np.ndarray) -> np.ndarray:
        return masks[self.is_feasible(masks)]

    def count_parts(self, part_size: int) -> int:
        """Count the parts of a partition of the groups, at `part_size` columns each."""
        return min(ceil(self.n_columns / max(part_size, 1)), self.count)

    def sort_by_score(self, scores: np.ndarray) -> np.ndarray:
        """Return group indices by descending score, with those over `max_columns` last."""
        return np.lexsort((-scores, self.sizes > self.max_columns))

    def select_top_groups(self, order: np.ndarray, column_count: int) -> np.ndarray:
        """Return the mask of the first groups in `order` that reach `column_count`."""
        eligible = order[self.sizes[order] <= self.max_columns]
        preceding_counts = self.sizes[eligible].cumsum() - self.sizes[eligible]
        mask = np.isin(np.arange(self.count), eligible[preceding_counts < column_count])
        return self._repair_mask(mask, order)

    def repair_masks(self, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Drop or add random groups to meet the limits, which group sizes can prevent."""
        masks = masks.copy()
        for index in np.flatnonzero(~self.is_feasible(masks)):
            masks[index] = self._repair_mask(masks[index], rng.permutation(self.count))
        return masks

    def make_feasible(self, masks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Repair the masks, and drop those that remain infeasible."""
        return self.filter_feasible(self.repair_masks(masks, rng))

    def _repair_mask(self, mask: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Meet the limits by keeping and adding the groups that come first in `order`."""
        retained = order[mask[order] & (self.sizes[order] <= self.max_columns)]
        retained = retained[self.sizes[retained].cumsum() <= self.max_columns]
        repaired = np.zeros(self.count, bool)
        repaired[retained] = True
        column_count = self.sizes[retained].sum()
        for group in order[~repaired[order]]:
            if column_count >= self.min_columns:
                break
            if column_count + self.sizes[group] <= self.max_columns:
                repaired[group] = True
                column_count += self.sizes[group]
        return repaired

    def enumerate_masks(self, max_count: int) -> np.ndarray | None:
        """Return all feasible masks in binary order, or None if over `max_count` exist."""
        column_counts = np.zeros(1, int)
        remaining_counts = self.n_columns - self.sizes.cumsum()
        # For each group: the mask prefixes that continue without it, and then with it.
        steps = []
        for size, n_remaining in zip(self.sizes, remaining_counts, strict=True):
            omitting = np.flatnonzero(column_counts + n_remaining >= self.min_columns)
            including = np.flatnonzero(column_counts + size <= self.max_columns)
            steps.append((np.concatenate([omitting, including]), len(omitting)))
            column_counts = np.concatenate(
                [column_counts[omitting], column_counts[including] + size]
            )
            # With groups of several columns, a prefix can lack a feasible completion.
            if len(column_counts) > 2 * (max_count + 1):
                return None
        indices = np.flatnonzero(column_counts >= self.min_columns)
        if len(indices) > max_count:
            return None
        masks = np.zeros((len(indices), self.count), bool)
        for group in reversed(range(self.count)):
            prefix_indices, n_omitting = steps[group]
            masks[:, group] = indices >= n_omitting
            indices = prefix_indices[indices]
        return masks


def expand_masks(masks: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    """Convert masks over the selected groups to masks over all groups."""
    expanded = np.zeros((len(masks), len(is_selected)), bool)
    expanded[:, is_selected] = masks
    return expanded
