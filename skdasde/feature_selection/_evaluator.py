"""Cross-validation of masks over feature groups, under a deadline."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from .._cross_validation import (
    ALL_SPLITS,
    CVScores,
    Evaluator,
    estimate_screening_speedup,
    reduce_tree_counts,
)
from .._utils.dataframes import to_float_array
from .._utils.deadline import Deadline
from .._utils.progress import ProgressBar
from ._groups import FeatureGroups
from ._history import ScoreHistory
from ._problem import CHOICE, EFFECT, get_column_labels

# The most features that `check_required_features` tests and names.
MAX_REQUIRED_FEATURES = 10


class SearchDeadline(Deadline):
    """A deadline that records whether any work was skipped because of it."""

    is_truncated = False

    def should_stop(self) -> bool:
        """Return whether it has expired. Call this only if work remains."""
        is_expired = self.is_expired()
        self.is_truncated |= is_expired
        return is_expired

    def reserve_fraction(self, fraction: float) -> AbstractContextManager[None]:
        """Expire earlier in this context, by this fraction of the remaining time."""
        seconds = max(self.get_remaining_seconds(), 0) if self.is_finite else 0
        return self.reserve_time(fraction * seconds)


@dataclass
class SearchProgress:
    """The progress of a fit, over all its stages and evaluators."""

    bar: ProgressBar
    n_expected: int = 0
    n_scored: int = 0
    best_score: float = -np.inf  # Among the candidates for the result.

    @property
    def has_result(self) -> bool:
        return self.best_score > -np.inf


@dataclass(frozen=True)
class GroupEvaluator:
    """Scores masks over `groups` with `cv`, and ranks them by `criterion`."""

    cv: Evaluator
    groups: FeatureGroups
    criterion: str
    progress: SearchProgress

    @property
    def n_fold_groups(self) -> int:
        return len(self.cv.fold_groups)

    @contextmanager
    def use_fewer_trees(self) -> Iterator[GroupEvaluator]:
        """Yield an evaluator for screening, whose estimator has few trees if any."""
        if estimate_screening_speedup(self.cv.spec.estimator) == 1:
            yield self
            return
        estimator = reduce_tree_counts(self.cv.spec.estimator)
        with self.cv.copy_with_estimator(estimator) as cv:
            yield replace(self, cv=cv)

    def select_groups(
        self, is_selected: np.ndarray, min_columns: int = 0
    ) -> GroupEvaluator:
        """Return an evaluator of masks over the selected groups."""
        return replace(self, groups=self.groups.select_groups(is_selected, min_columns))

    def start_stage(self, name: str, subset_count: int) -> None:
        """End the last stage, and tell the bar and the workers the next `subset_count`."""
        self.progress.n_expected += subset_count
        self.progress.bar.mark_complete()
        self.progress.bar.start_stage(name, subset_count, "subsets")
        self.cv.executor.n_planned_items = subset_count

    def make_history(self) -> ScoreHistory:
        """Return an empty history."""
        n_scores = len(self.cv.counted_splits[self.criterion])
        return ScoreHistory(
            masks=np.zeros((0, self.groups.count), bool),
            column_counts=np.zeros(0, int),
            stages=np.zeros(0, object),
            fold_groups=np.zeros(0, int),
            scores=np.zeros(0),
            effect_scores=np.zeros(0),
            mean_scores=np.zeros(0),
            split_scores=np.zeros((0, n_scores)),
        )

    def score_masks(
        self,
        masks: np.ndarray,
        stage: str,
        deadline: SearchDeadline,
        fold_groups: np.ndarray | int = ALL_SPLITS,
        *,
        are_candidates: bool = False,
    ) -> ScoreHistory:
        """Score the non-empty masks until the deadline, each on its fold group.

        Candidates for the result ignore the deadline until one has a valid score.
        """
        progress = self.progress

        def should_stop() -> bool:
            needs_result = are_candidates and not progress.has_result
            return not needs_result and deadline.should_stop()

        indices = np.flatnonzero(self.groups.has_columns(masks))
        if not len(indices) or should_stop():
            return self.make_history()
        masks, fold_groups = masks[indices], np.full(len(masks), fold_groups)[indices]
        column_masks = self.groups.to_column_masks(masks)
        batches = []
        for batch in self.cv.iter_scores(column_masks, fold_groups, should_stop):
            batches.append(batch)
            if are_candidates:
                valid_scores = batch.means[self.criterion][batch.is_valid]
                progress.best_score = valid_scores.max(initial=progress.best_score)
            progress.n_scored += len(batch.subset_indices)
            best_score = progress.best_score if progress.has_result else None
            progress.bar.add_count(len(batch.subset_indices), best_score)
        scores = CVScores.concatenate(batches)
        is_valid = scores.is_valid
        is_non_finite = ~is_valid & ~scores.has_failed.any(axis=1)
        self.cv.failures.record_non_finite(int(is_non_finite.sum()))
        masks = masks[scores.subset_indices]
        mean_scores = scores.means[self.criterion]
        effect_scores = scores.means.get(EFFECT, scores.means[CHOICE])
        return ScoreHistory(
            masks=masks,
            column_counts=self.groups.count_columns(masks),
            stages=np.full(len(masks), stage, object),
            fold_groups=fold_groups[scores.subset_indices],
            scores=np.where(is_valid, mean_scores, -np.inf),
            effect_scores=np.where(is_valid, effect_scores, -np.inf),
            mean_scores=mean_scores,
            split_scores=scores.by_split[self.criterion],
        )

    def add_candidates(
        self,
        history: ScoreHistory,
        masks: np.ndarray,
        stage: str,
        deadline: SearchDeadline,
    ) -> None:
        """Score the new masks on every split, and add them to `history`."""
        masks = history.filter_new(masks)
        history.add_entries(
            self.score_masks(masks, stage, deadline, are_candidates=True)
        )

    def can_score_in_time(self, mask: np.ndarray, deadline: SearchDeadline) -> bool:
        """Return whether scoring `mask` on every split would end before the deadline.

        A large subset can take longer than a whole search, and cannot be interrupted.
        """
        if not deadline.is_finite:
            return True
        if deadline.is_truncated or deadline.is_expired():
            return False
        # The extrapolation is too imprecise to decide, except against even one real fit.
        if estimate_screening_speedup(self.cv.spec.estimator) > 1:
            seconds = self.extrapolate_fold_seconds(mask, deadline)
            if seconds >= deadline.get_remaining_seconds():
                return False
        if self.n_fold_groups == 1:  # Timing it would cost as much as scoring it.
            return True
        seconds = self._measure_fold_seconds(mask, deadline) * self.n_fold_groups
        return seconds < deadline.get_remaining_seconds()

    def extrapolate_fold_seconds(self, mask: np.ndarray, deadline: Deadline) -> float:
        """Estimate the seconds that `mask` takes on one fold group, from fewer trees."""
        with self.use_fewer_trees() as evaluator:
            seconds = evaluator._measure_fold_seconds(mask, deadline)
        return seconds * estimate_screening_speedup(self.cv.spec.estimator)

    def _measure_fold_seconds(self, mask: np.ndarray, deadline: Deadline) -> float:
        cv = self.cv.copy_ignoring_failures()
        column_masks = self.groups.to_column_masks(mask[None])
        return deadline.measure_seconds(lambda: cv.probe_subsets(column_masks, 0))

    def check_required_features(self, history: ScoreHistory) -> None:
        """Raise if the estimator always fails without a feature, whose effect would be 0."""
        is_valid = history.is_valid
        if is_valid.all() or not is_valid.any():
            return
        in_all_valid = history.masks[is_valid].all(axis=0)
        tested_groups = np.flatnonzero(in_all_valid & ~history.masks.all(axis=0))
        if not len(tested_groups):
            return
        groups, X = self.groups, self.cv.spec.X
        full_mask = groups.to_column_masks(groups.make_full_mask())
        ablated_masks = groups.to_column_masks(
            tested_groups[:MAX_REQUIRED_FEATURES, None] != np.arange(groups.count)
        )
        # Many estimators fail on constant columns alone, without requiring any feature.
        X_numeric = to_float_array(X)
        is_varying = X_numeric is None or (X_numeric != X_numeric[0]).any(axis=0)
        ablated_masks = ablated_masks[(ablated_masks & is_varying).any(axis=1)]
        scores = self.cv.probe_subsets(np.vstack([full_mask, ablated_masks]))
        has_failed = scores.has_failed.all(axis=1)
        if has_failed[0] or not has_failed.any():
            return
        is_required = (full_mask & ~ablated_masks[has_failed[1:]]).any(axis=0)
        labels = get_column_labels(X, np.flatnonzero(is_required).tolist())
        raise ValueError(
            f"The estimator fails on every subset without {labels}. "
            "List those columns in always_keep."
        ) from self.cv.failures.first_error

    def make_cv_results(self, history: ScoreHistory) -> dict[str, np.ndarray | list]:
        """Return `cv_results_`. With a pooled score, its split scores are NaN."""
        split_scores = history.split_scores
        is_counted = self.cv.counted_splits[self.criterion]
        with np.errstate(invalid="ignore"):  # A score or error_score can be infinite.
            std_scores = split_scores.compress(is_counted, axis=1).std(axis=1)
        columns = list(split_scores.T.copy())
        if self.cv.spec.is_pooled:
            std_scores = np.full(len(history), np.nan)
            columns = [std_scores.copy()] * len(self.cv.spec.splits)
        return {
            "subset": list(self.groups.to_column_masks(history.masks)),
            "stage": history.stages.astype(str),
            "mean_test_score": history.mean_scores,
            "std_test_score": std_scores,
            **{f"split{i}_test_score": column for i, column in enumerate(columns)},
        }
