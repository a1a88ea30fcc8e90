"""The members' out-of-fold predictions, computed fold by fold."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from ..._utils.dataframes import take_rows
from ..._utils.parallel import BatchExecutor
from ..._utils.progress import ProgressBar
from ..._utils.splits import Split
from .base import EstimatorPool, FitContext, ValidationSet
from .member import Member, MemberResponse

# Returns the context manager in which a member is cross-validated.
type ErrorHandler = Callable[[Member], AbstractContextManager]
# From the validation set so far and its number of folds, to a mask of its members.
type SurvivorSelector = Callable[[ValidationSet, int], np.ndarray]


@dataclass(frozen=True)
class _FoldPredictor:
    """What each worker gets once."""

    members: list[Member]
    classes: np.ndarray
    context: FitContext
    handle_errors: ErrorHandler

    def predict_fold(self, index: int, split: Split) -> MemberResponse:
        """Fit a clone of the member at `index`, and predict the test samples."""
        member, context = self.members[index], self.context
        fit_params, data = context.member_params[member.name], context.data

        def compute_response() -> MemberResponse:
            fitted, X_member = member.fit_split(data.X, data.y, fit_params, split)
            X_test = take_rows(X_member, split.test)
            return fitted.compute_response(X_test, self.classes, context.methods)

        with self.handle_errors(member):
            return context.cache.get_or_compute(
                compute_response, member, "fold", fit_params, split, self.classes
            )


def _predict_batch(
    predictor: _FoldPredictor, tasks: list[tuple[int, int]]
) -> list[MemberResponse]:
    splits = predictor.context.splits or []
    return [predictor.predict_fold(index, splits[fold]) for index, fold in tasks]


class CrossValidator:
    """Fits each member that `context` has parameters for, at most once on each split."""

    def __init__(
        self,
        pool: EstimatorPool,
        context: FitContext,
        handle_errors: ErrorHandler = nullcontext,
    ) -> None:
        self._pool = pool
        self._context = replace(context, cache=context.cache.bind_members(pool.members))
        self._splits = context.splits or []
        self._predictor = _FoldPredictor(
            pool.members.copy(), pool.target_info.classes, self._context, handle_errors
        )
        self._is_active = np.array(
            [name in context.member_params for name in pool.names]
        )
        # For each member, its responses for the leading splits.
        self._responses: list[list[MemberResponse]] = [[] for _ in pool.members]

    def add_frozen_members(self, frozen: ValidationSet) -> None:
        """Add members that are not fitted, from their predictions for all samples."""
        self._is_active |= frozen.member_mask
        table, _, labels = frozen.predictions
        order = np.argsort(frozen.sample_indices)
        for row, index in enumerate(np.flatnonzero(frozen.member_mask)):
            for split in self._splits:
                samples = order[split.test]
                y_pred = None if labels is None else labels[row, samples]
                self._responses[index].append(
                    MemberResponse(table[row][:, samples], y_pred)
                )

    def count_folds(self) -> np.ndarray:
        """Return the number of folds that each member has completed."""
        return np.array([len(responses) for responses in self._responses])

    def predict_folds(
        self, progress: ProgressBar, select_survivors: SurvivorSelector | None = None
    ) -> ValidationSet:
        """Return the predictions of all members, or of those that survive every fold."""
        n_splits, mask = len(self._splits), self._is_active.copy()
        n_pending = self._count_pending(mask)
        progress.start_stage("Cross-validating", n_pending, "fits")
        n_jobs = self._context.n_jobs
        with BatchExecutor(self._predictor, n_jobs, threads=False) as executor:
            executor.n_planned_items = min(n_pending, 2 * int(mask.sum()))
            if select_survivors is not None:
                for n_folds in range(1, n_splits):
                    self._complete_folds(mask, n_folds, executor, progress)
                    n_pending = self._count_pending(mask)
                    validation = self._collect_responses(mask, n_folds)
                    mask = mask.copy()
                    mask[validation.member_mask] = select_survivors(validation, n_folds)
                    progress.add_count(n_pending - self._count_pending(mask))
            self._complete_folds(mask, n_splits, executor, progress)
        return self._collect_responses(mask, n_splits)

    def _count_pending(self, mask: np.ndarray) -> int:
        return int((len(self._splits) - self.count_folds()[mask]).sum())

    def _complete_folds(
        self,
        mask: np.ndarray,
        n_folds: int,
        executor: BatchExecutor,
        progress: ProgressBar,
    ) -> None:
        """Compute the missing responses of the members in `mask`, for `n_folds` splits."""
        tasks = [
            (index, fold)
            for index in np.flatnonzero(mask).tolist()
            for fold in range(len(self._responses[index]), n_folds)
        ]
        indices = (index for index, _ in tasks)
        for responses in executor.map(
            _predict_batch, len(tasks), lambda start, stop: tasks[start:stop]
        ):
            progress.add_count(len(responses))
            for response in responses:
                self._responses[next(indices)].append(response)

    def _collect_responses(self, mask: np.ndarray, n_folds: int) -> ValidationSet:
        responses = (self._responses[index][:n_folds] for index in np.flatnonzero(mask))
        context = replace(self._context, splits=self._splits[:n_folds])
        return self._pool.collect_validation_set(responses, mask, context)
