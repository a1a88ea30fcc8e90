"""Cross-validation of many subsets of the columns, on one set of splits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from typing import Any, NoReturn, Self

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning

from .._utils.arrays import generate_batches
from .._utils.cache import hash_object, open_cache
from .._utils.invalid_values import (
    InvalidValueKind,
    add_input_note,
    annotate_errors,
    find_invalid_value,
    has_container_cells,
)
from .._utils.parallel import BatchExecutor
from .._utils.validation import warn_user
from .aggregation import CVScores, PooledAggregator, ScoreAggregator
from .folds import Folds
from .plan import LIMITS
from .solvers import SubsetBatch
from .spec import CrossValidationSpec

# The fold group of a mask that is scored on every split.
ALL_SPLITS = -1
# With more splits than this, one test set is too small, so a fold group has several.
MAX_FOLD_GROUPS = 10

# The arguments of `ScoreAggregator.score_subsets`.
type ScoreTask = tuple[np.ndarray, SubsetBatch, np.ndarray]


class Evaluator:
    """Scores boolean masks over the columns. As a context manager, it owns the workers.

    A mask is scored on every split, or on the splits of one of `fold_groups`.

    No mask may select one of the `excluded_columns`. They are removed in `reduced_spec`,
    so that their missing values or text do not disable the solver.

    A caller that knows all its subsets, and will not stop early, passes `subset_sizes`.
    Batches are then large, and a solver is used only if it is faster than fitting.
    """

    def __init__(
        self,
        spec: CrossValidationSpec,
        *,
        error_score: float | str,
        n_jobs: int | None,
        excluded_columns: Sequence[int] = (),
        subset_sizes: np.ndarray | None = None,
    ) -> None:
        self.spec = spec
        self.error_score = error_score
        self._n_jobs = n_jobs
        self._excluded_columns = excluded_columns
        is_included = np.ones(spec.X.shape[1], bool)
        is_included[list(excluded_columns)] = False
        self.included_columns = np.flatnonzero(is_included)
        self._reduced_indices = is_included.cumsum() - 1
        if excluded_columns:
            spec = spec.select_columns(self.included_columns)
        self.reduced_spec = spec

        folds = Folds(spec, subset_sizes)
        aggregator_type = PooledAggregator if spec.is_pooled else ScoreAggregator
        aggregator = aggregator_type(folds, error_score)
        self.has_solver = folds.supports_long_search()
        solver_type = folds.plan.solver_type
        self.has_iterative_solver = solver_type is not None and solver_type.is_iterative
        self.counted_splits = aggregator.counted_splits
        self.fold_groups = _make_fold_groups(aggregator)
        self.failures = FitFailureLog(spec.X)

        self._aggregator = aggregator
        self.executor = BatchExecutor(aggregator, n_jobs, threads=False)
        max_mask_count = LIMITS.batch_values // len(is_included)
        self._max_task_size = min(max_mask_count, aggregator.get_max_batch_size())
        if subset_sizes is not None:
            # A fold that is too large to cache is rebuilt for each batch.
            self.executor.min_batch_size = max_mask_count
        self._cache: ScoreCache | None = None
        self._cache_arguments: tuple[Any, np.ndarray] | None = None

    def __enter__(self) -> Self:
        self.executor.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self.executor.__exit__(*error)

    def score_subsets(
        self, masks: np.ndarray, fold_groups: np.ndarray | int = ALL_SPLITS
    ) -> CVScores:
        """Score the masks. `fold_groups` is one index for all masks, or one for each."""
        return CVScores.concatenate(list(self.iter_scores(masks, fold_groups)))

    def iter_scores(
        self,
        masks: np.ndarray,
        fold_groups: np.ndarray | int = ALL_SPLITS,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Iterator[CVScores]:
        """Yield batches of scores, until every mask is scored or `should_stop()`."""
        fold_groups = np.full(len(masks), fold_groups)
        indices = np.arange(len(masks))
        cache = self._get_cache()
        if cache and (cached := cache.load_scores(masks, fold_groups)):
            self.failures.n_subsets += len(cached.subset_indices)
            indices = np.delete(indices, cached.subset_indices)
            yield cached
        for scores in self._compute_scores(
            masks, fold_groups, indices, self.failures, should_stop
        ):
            if cache:
                cache.store_scores(masks, fold_groups, scores)
            yield scores

    def probe_subsets(
        self, masks: np.ndarray, fold_group: int = ALL_SPLITS
    ) -> CVScores:
        """Score the masks without using the cache or adding to `failures`."""
        batches = self._compute_scores(
            masks,
            np.full(len(masks), fold_group),
            np.arange(len(masks)),
            FitFailureLog(self.reduced_spec.X),
            should_stop=lambda: False,
        )
        return CVScores.concatenate(list(batches))

    def enable_cache(self, memory: Any, probe_masks: np.ndarray) -> None:
        """Cache scores in `memory`. The scores of `probe_masks` are part of the key."""
        self._cache_arguments = (memory, probe_masks)

    def copy_with_estimator(self, estimator: BaseEstimator) -> Evaluator:
        """Return an evaluator of `estimator` that shares `failures` and `memory`."""
        evaluator = Evaluator(
            self.spec._replace(estimator=estimator),
            error_score=self.error_score,
            n_jobs=self._n_jobs,
            excluded_columns=self._excluded_columns,
        )
        evaluator.failures = self.failures
        evaluator._cache_arguments = self._cache_arguments
        return evaluator

    def copy_ignoring_failures(self, n_jobs: int | None = 1) -> Evaluator:
        """Return an evaluator whose failures neither raise nor add to `failures`."""
        if self.error_score == "raise":
            return Evaluator(
                self.spec,
                error_score=np.nan,
                n_jobs=n_jobs,
                excluded_columns=self._excluded_columns,
            )
        evaluator = copy(self)
        evaluator.failures = FitFailureLog(self.reduced_spec.X)
        return evaluator

    @contextmanager
    def add_fold_groups(self, fold_groups: list[np.ndarray]) -> Iterator[Evaluator]:
        """Yield an evaluator with these further `fold_groups`, which ignores failures.

        It shares `memory`, so every call on one `spec` must pass the same `fold_groups`.
        """
        cache = self._get_cache()
        evaluator = self.copy_ignoring_failures(self._n_jobs)
        evaluator.fold_groups = [*self.fold_groups, *fold_groups]
        evaluator._cache = cache
        with nullcontext() if evaluator.executor is self.executor else evaluator:
            yield evaluator

    def score_pooled_parts(self, masks: np.ndarray, parts: list[np.ndarray]) -> float:
        """Return the pooled score, where the splits of each part use their own mask."""
        assert isinstance(self._aggregator, PooledAggregator)
        batches = [
            SubsetBatch.from_masks(mask[None]).remap_columns(self._reduced_indices)
            for mask in masks
        ]
        return self._aggregator.score_parts(batches, parts)

    def _get_cache(self) -> ScoreCache | None:
        if self._cache is None and self._cache_arguments is not None:
            memory, probe_masks = self._cache_arguments
            probe_scores = self.probe_subsets(probe_masks)
            self._cache = ScoreCache(memory, self.reduced_spec, probe_scores)
        return self._cache

    def _compute_scores(
        self,
        masks: np.ndarray,
        fold_groups: np.ndarray,
        indices: np.ndarray,
        failures: FitFailureLog,
        should_stop: Callable[[], bool],
    ) -> Iterator[CVScores]:
        """Score the masks at `indices`, in the executor's batches."""

        def make_tasks(start: int, end: int) -> list[ScoreTask]:
            return list(self._iter_tasks(masks, fold_groups, indices[start:end]))

        raises = self.error_score == "raise"
        with annotate_errors(failures.X) if raises else nullcontext():
            for results in self.executor.map(
                _run_tasks, len(indices), make_tasks, should_stop
            ):
                for scores, errors in results:
                    failures.record_batch(len(scores.subset_indices), errors)
                yield CVScores.concatenate([scores for scores, _ in results])

    def _iter_tasks(
        self, masks: np.ndarray, fold_groups: np.ndarray, indices: np.ndarray
    ) -> Iterator[ScoreTask]:
        """Partition the masks at `indices` by fold group, into tasks of bounded size."""
        for fold_group in sorted(set(fold_groups[indices].tolist())):
            group_indices = indices[fold_groups[indices] == fold_group]
            if fold_group == ALL_SPLITS:
                split_indices = np.arange(len(self.spec.splits))
            else:
                split_indices = self.fold_groups[fold_group]
            for batch in generate_batches(len(group_indices), 1, self._max_task_size):
                subsets = SubsetBatch.from_masks(masks[group_indices[batch]])
                subsets = subsets.remap_columns(self._reduced_indices)
                yield group_indices[batch], subsets, split_indices


def _run_tasks(
    aggregator: ScoreAggregator, tasks: list[ScoreTask]
) -> list[tuple[CVScores, list[Exception]]]:
    return [aggregator.score_subsets(*task) for task in tasks]


def _make_fold_groups(aggregator: ScoreAggregator) -> list[np.ndarray]:
    """Partition the splits that every scorer counts, unless all are scored at once."""
    if aggregator.spec.is_pooled or aggregator.folds.leave_one_out_solver:
        return [np.arange(len(aggregator.spec.splits))]
    indices = np.flatnonzero(np.all(list(aggregator.counted_splits.values()), axis=0))
    n_groups = min(len(indices), MAX_FOLD_GROUPS)
    return [indices[start::n_groups] for start in range(n_groups)]


class FitFailureLog:
    """Counts the subsets that could not be scored, for one warning at the end."""

    def __init__(self, X: Any) -> None:
        self.X = X
        self.n_subsets = 0
        self.n_failed = 0
        self.first_error: Exception | None = None

    def record_batch(self, n_subsets: int, errors: list[Exception]) -> None:
        """Count a batch with one error for each failed subset. Raise if X is malformed."""
        self.n_subsets += n_subsets
        self.n_failed += len(errors)
        if not errors or self.first_error is not None:
            return
        self.first_error = add_input_note(errors[0], self.X)
        # Continuing would silently discard a column that was only parsed incorrectly.
        invalid_value = find_invalid_value(self.X)
        if invalid_value and invalid_value.kind is InvalidValueKind.PARSE_ERROR:
            raise self.first_error
        if isinstance(errors[0], TypeError) and has_container_cells(self.X):
            raise self.first_error

    def record_non_finite(self, count: int) -> None:
        """Count as failed this many recorded subsets, which scored NaN or infinity."""
        self.n_failed += count
        if count and self.first_error is None:
            self.first_error = ValueError("The score was NaN or infinite on a fold.")

    def raise_if_all_failed(self) -> None:
        if self.first_error is not None and self.n_failed == self.n_subsets:
            raise self.first_error

    def warn_if_any_failed(self) -> None:
        error = self.first_error
        if error is not None:
            warn_user(
                f"{self.n_failed} of {self.n_subsets} subsets failed on some fold. The "
                f"first cause: {type(error).__name__}: {error}",
                FitFailedWarning,
            )


class ScoreCache:
    """Stores the valid scores of each mask and fold group on disk.

    Editing an estimator's code does not change its hash, so the key also has the newly
    computed `probe_scores`. An edit that changes them invalidates the entries.
    """

    def __init__(
        self, memory: Any, spec: CrossValidationSpec, probe_scores: CVScores
    ) -> None:
        self._get_or_compute = open_cache(memory)
        scorers = {name: s._replace(metric=None) for name, s in spec.scorers.items()}
        hashes = [hash_object(field) for field in spec._replace(scorers=scorers)]
        # The last digits may differ between runs of a multithreaded model.
        rounded = [
            scores.astype(np.float32) for scores in probe_scores.by_split.values()
        ]
        self._spec_key = joblib.hash([hashes, rounded])

    def load_scores(
        self, masks: np.ndarray, fold_groups: np.ndarray
    ) -> CVScores | None:
        """Return the scores of the masks that are cached, if any."""
        batches = []
        for index, mask in enumerate(masks):
            key = self._make_key(mask, fold_groups[index])
            with suppress(LookupError):
                entry = self._get_or_compute(key, _raise_cache_miss)
                batches.append(CVScores(np.array([index]), *entry))
        return CVScores.concatenate(batches) if batches else None

    def store_scores(
        self, masks: np.ndarray, fold_groups: np.ndarray, scores: CVScores
    ) -> None:
        for row in np.flatnonzero(scores.is_valid):
            (index,), *entry = scores.select_subsets(np.array([row]))
            key = self._make_key(masks[index], fold_groups[index])
            self._get_or_compute(key, entry.copy)

    def _make_key(self, mask: np.ndarray, fold_group: int) -> tuple[str, bytes, int]:
        return self._spec_key, np.packbits(mask).tobytes(), int(fold_group)


def _raise_cache_miss() -> NoReturn:
    raise LookupError
