"""The score of the top-ranked groups, at several sizes.

A ranking that has seen the test samples makes small subsets look better than they are,
even for random labels. So each split is scored on a ranking of its training samples.
"""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from ..._cross_validation import MAX_FOLD_GROUPS, CrossValidationSpec
from .._designs import DESIGN
from .._evaluator import GroupEvaluator
from .._groups import FeatureGroups
from .._history import ScoreHistory
from .._size_table import SizeTable, tabulate_sizes
from .._uncertainty import compute_gain, is_clearly_better
from .ranking import GroupRanker, Ranking


@dataclass(frozen=True)
class SizePathSettings:
    # Splits share a ranking only if it has this fraction of their training samples.
    min_shared_fraction: float = 0.5
    # The paired standard errors that a size below the relevant groups' must gain.
    smaller_gain_se: float = 2


SIZE_PATH = SizePathSettings()


class SizePath:
    """Each split's score, by column count. Only valid scores are stored."""

    def __init__(self, groups: FeatureGroups) -> None:
        self.groups = groups
        self.scores: dict[int, np.ndarray] = {}
        self.has_failures = False

    @property
    def feasible_sizes(self) -> list[int]:
        limits = range(self.groups.min_columns, self.groups.max_columns + 1)
        return [size for size in sorted(self.scores) if size in limits]

    @property
    def min_valid_size(self) -> int:
        """The smallest size that the estimator accepts, as far as the path shows.

        A failure on half of the columns may have another cause, which the search reports.
        """
        size = min(self.feasible_sizes, default=0)
        needs_size = self.has_failures and 2 * size <= self.groups.n_columns
        return max(size * needs_size, self.groups.min_columns)

    def add_entry(self, entry: ScoreHistory) -> None:
        """Add a subset that needed no ranking, if `entry` has a valid one."""
        if entry.is_valid.any():
            self.add_size(int(entry.column_counts[0]), entry.split_scores[0])

    def add_size(self, size: int, scores: np.ndarray) -> None:
        if np.isfinite(scores).all():
            self.scores[size] = scores
        else:
            self.has_failures = True

    def find_best_size(self, sizes: list[int]) -> int:
        return max(sizes, key=lambda size: self.scores[size].mean())

    def choose_size(self, relevant_size: int, has_weak_groups: bool) -> int:
        """Return `relevant_size`, unless the scores or the weak groups favor another."""
        sizes = sorted(self.scores)
        if not sizes:  # The deadline has expired.
            return min(
                relevant_size or self.groups.n_columns, DESIGN.sparse_subset_size
            )
        if not relevant_size:
            return self.find_best_size(sizes)
        # The deadline, a limit or failed fits can leave `relevant_size` unscored.
        larger_sizes = [size for size in sizes if size >= relevant_size] or sizes[-1:]
        if has_weak_groups:
            return self.find_best_size(larger_sizes)
        scores = self.scores[larger_sizes[0]]
        if any(is_clearly_better(self.scores[size], scores) for size in larger_sizes):
            return self.find_one_se_size(larger_sizes)
        better_sizes = [
            size
            for size in sizes
            if size < relevant_size
            and is_clearly_better(self.scores[size], scores, SIZE_PATH.smaller_gain_se)
        ]
        return self.find_best_size(better_sizes or larger_sizes[:1])

    def make_table(self, order: np.ndarray) -> SizeTable:
        """Return the feasible sizes' scores, with the top groups of `order`."""
        groups, sizes = self.groups, self.feasible_sizes
        masks = np.array(
            [groups.select_top_groups(order, size) for size in sizes], bool
        )
        masks = masks.reshape(len(sizes), groups.count)
        scores = np.array([self.scores[size] for size in sizes] or np.zeros((0, 1)))
        # With groups of several columns, two sizes can have one mask.
        indices = np.unique(groups.count_columns(masks), return_index=True)[1]
        return tabulate_sizes(groups.to_column_masks(masks[indices]), scores[indices])

    def find_one_se_size(self, sizes: list[int]) -> int:
        """Descend from the best size, while the loss is within one paired error."""
        size = best_size = self.find_best_size(sizes)
        for smaller in reversed(sizes[: sizes.index(best_size)]):
            loss, error = compute_gain(self.scores[best_size], self.scores[smaller])
            if loss > error:
                break
            size = smaller
        return size


def list_sizes(
    groups: FeatureGroups, ranking: Ranking, n_sizes: int, min_size: int = 0
) -> list[int]:
    """Return column counts in a geometric sequence, with that of the relevant groups."""
    totals = np.append(0, groups.sizes[ranking.order].cumsum())
    relevant_size = ranking.relevant_size
    sizes = totals[
        (totals >= max(groups.min_columns, min_size)) & (totals <= groups.max_columns)
    ]
    if len(sizes) > n_sizes:
        # Positions from 1, so that the sequence is geometric in the count of groups.
        offset = max(int(totals.searchsorted(sizes[0])), 1)
        for n_points in count(n_sizes):
            points = np.geomspace(offset, offset + len(sizes) - 1, n_points)
            indices = np.unique(points.round().astype(int)) - offset
            if len(indices) >= n_sizes:
                break
        sizes = sizes[indices]
        if sizes[0] < relevant_size < sizes[-1]:
            distances = np.abs(np.log(sizes[1:-1] / relevant_size))
            sizes[1 + distances.argmin()] = relevant_size
    if relevant_size >= max(groups.min_columns, 1):
        sizes = np.append(sizes, relevant_size)
    return np.unique(sizes).tolist()


class SizeScorer:
    """Scores the top groups of each split's own ranking, and adds them to `path`."""

    def __init__(self, evaluator: GroupEvaluator, ranker: GroupRanker) -> None:
        self.evaluator = evaluator
        self.deadline = ranker.deadline
        self.path = SizePath(evaluator.groups)
        self.history = evaluator.make_history()
        self._parts, sample_sets = partition_splits(evaluator.cv.spec)
        self._orders = [
            ranker.rank_groups(sample_indices).order
            for sample_indices in sample_sets
            if not self.deadline.should_stop()
        ]

    def score_sizes(self, ranking: Ranking, n_sizes: int) -> None:
        """Score about `n_sizes` sizes, other than that of all groups.

        If the estimator fails on small subsets, further sizes replace those.
        """
        groups, path = self.evaluator.groups, self.path
        if self.deadline.should_stop():
            return
        sizes = list_sizes(groups, ranking, n_sizes)
        self.evaluator.start_stage("Comparing sizes", len(sizes) * len(self._parts))
        with self.evaluator.cv.add_fold_groups(self._parts) as cv:
            evaluator = replace(self.evaluator, cv=cv)
            self._score_new_sizes(evaluator, sizes)
            if path.has_failures and path.scores:
                sizes = list_sizes(groups, ranking, n_sizes, min(path.scores))
                self._score_new_sizes(evaluator, sizes)

    def _score_new_sizes(self, evaluator: GroupEvaluator, sizes: list[int]) -> None:
        groups, deadline = evaluator.groups, self.deadline
        sizes = [s for s in sizes if s < groups.n_columns and s not in self.path.scores]
        n_parts = len(self._parts)
        # Under a deadline, small sizes must finish before large ones start.
        for batch in [[size] for size in sizes] if deadline.is_finite else [sizes]:
            if not batch or len(self._orders) < n_parts or deadline.should_stop():
                return
            masks = np.array(
                [
                    _select_prefix(groups, order, s)
                    for s in batch
                    for order in self._orders
                ]
            )
            is_large = batch[0] > DESIGN.sparse_subset_size
            if is_large and not self.evaluator.can_score_in_time(masks[0], deadline):
                deadline.is_truncated = True
                return
            for size, scores in zip(
                batch, self._score_masks(evaluator, masks), strict=False
            ):
                self.path.add_size(size, scores)

    def _score_masks(
        self, evaluator: GroupEvaluator, masks: np.ndarray
    ) -> list[np.ndarray]:
        """Return the split scores of each size, or none if the deadline interrupts them."""
        n_parts = len(self._parts)
        n_sizes = len(masks) // n_parts
        if evaluator.cv.spec.is_pooled:
            column_masks = evaluator.groups.to_column_masks(masks)
            return [
                np.array([evaluator.cv.score_pooled_parts(part_masks, self._parts)])
                for part_masks in np.split(column_masks, n_sizes)
            ]
        fold_groups = (
            np.tile(np.arange(n_parts), n_sizes) + self.evaluator.n_fold_groups
        )
        scored = evaluator.score_masks(masks, "size", self.deadline, fold_groups)
        if len(scored) < len(masks):
            return []
        self.history.add_entries(scored.select_entries(scored.is_valid))
        scores = np.where(scored.is_valid[:, None], scored.split_scores, np.nan)
        scores = scores.reshape(n_sizes, n_parts, -1)
        split_indices = np.arange(scores.shape[2])
        return list(scores[:, split_indices % n_parts, split_indices])


def _select_prefix(groups: FeatureGroups, order: np.ndarray, size: int) -> np.ndarray:
    """Return the mask of the top groups. It exceeds `max_columns` only if `size` does."""
    if size <= groups.max_columns:
        return groups.select_top_groups(order, size)
    return FeatureGroups(groups.group_indices).select_top_groups(order, size)


def partition_splits(
    spec: CrossValidationSpec,
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the indices of the splits that share each ranking, and its samples."""
    test_sets = spec.list_test_indices()
    split_indices = np.arange(len(test_sets))
    parts, sample_sets = [], []
    for start in split_indices[:MAX_FOLD_GROUPS]:
        part = split_indices[start::MAX_FOLD_GROUPS]
        tested = np.concatenate([test_sets[index] for index in part])
        samples = np.setdiff1d(spec.splits[start].train, tested)
        n_train = len(spec.splits[part[-1]].train)
        if len(part) > 1 and len(samples) < SIZE_PATH.min_shared_fraction * n_train:
            return list(split_indices[:, None]), [split.train for split in spec.splits]
        parts.append(part)
        sample_sets.append(samples if len(part) > 1 else spec.splits[start].train)
    return parts, sample_sets
