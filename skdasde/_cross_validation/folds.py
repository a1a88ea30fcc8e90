"""Test-set predictions for subsets of the columns, from a solver or from a fit."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from .._utils.arrays import generate_batches
from .._utils.dataframes import take_rows
from .._utils.splits import take_params
from .column_params import ModelFactory, copy_params
from .plan import LIMITS, Step, make_plan
from .scoring import ModelResponses
from .solvers import (
    FoldData,
    LeaveOneOutSolver,
    Predictions,
    SubsetBatch,
    SubsetSolver,
    Workload,
    find_finite_columns,
    make_leave_one_out_solver,
)
from .spec import CrossValidationSpec

# A column map holds the index in a transformed fold of each column of X, or one of these.
DROPPED = -1  # A shared step removed the column, as it would for any subset.
NOT_FINITE = -2  # A subset with this column needs a fit of the whole estimator.


class TransformedFold(NamedTuple):
    """The training and test samples of one split, after the plan's shared steps."""

    X_train: np.ndarray
    X_test: np.ndarray
    column_map: np.ndarray

    def drop_non_finite(self, is_finite: np.ndarray) -> TransformedFold:
        if is_finite.all():
            return self
        return TransformedFold(
            self.X_train.compress(is_finite, axis=1),
            self.X_test.compress(is_finite, axis=1),
            _update_column_map(self.column_map, is_finite, NOT_FINITE),
        )

    def apply_step(self, step: Step) -> TransformedFold:
        """Fit a clone of a transformer on the training samples, and transform both sets."""
        transformer = clone(step.estimator).set_output(transform="default")
        X_train = transformer.fit_transform(_to_floats(self.X_train), **step.fit_params)
        X_test = transformer.transform(_to_floats(self.X_test))
        n_columns = self.X_train.shape[1]
        column_map = self.column_map
        if X_train.shape[1] < transformer.n_features_in_:
            names = np.arange(transformer.n_features_in_).astype(str)
            is_kept = np.isin(
                names, transformer.get_feature_names_out(names).astype(str)
            )
            column_map = _update_column_map(column_map, is_kept[:n_columns], DROPPED)
        return TransformedFold(
            X_train[:, :n_columns], X_test[:, :n_columns], column_map
        )


class SolverFold(NamedTuple):
    """The solver of one split, and the column map of the data that it was built from."""

    solver: SubsetSolver
    column_map: np.ndarray


class Folds:
    """Predicts the test samples of any split from any subset of the columns.

    The work that subsets share is done on a split's first use, and cached for as many
    splits as memory allows. `subset_sizes` are those of all future subsets, if known.
    """

    def __init__(
        self, spec: CrossValidationSpec, subset_sizes: np.ndarray | None
    ) -> None:
        self.spec = spec
        self.classes = spec.find_classes()
        self._factory = ModelFactory(spec.estimator, spec.X, spec.y, spec.fit_params)
        self.plan = make_plan(spec, self._factory, subset_sizes)
        train, test = spec.splits[0]
        self._workload = Workload(len(train), len(test), spec.X.shape[1], subset_sizes)
        self._has_one_subset = subset_sizes is not None and len(subset_sizes) == 1
        self.leave_one_out_solver = self._make_leave_one_out_solver()
        self._train_classes: dict[int, np.ndarray] = {}
        self._transformed_folds: dict[int, TransformedFold | None] = {}
        self._solver_folds: dict[int, SolverFold | None] = {}

    def supports_long_search(self) -> bool:
        """Return whether a solver applies, and is much faster than refits on this table."""
        solver_type = self.plan.solver_type
        return solver_type is not None and solver_type.supports_long_search(
            self.plan.final_step.estimator, self._workload, len(self.classes)
        )

    def get_train_classes(self, split_index: int) -> np.ndarray:
        """Return the classes of a split's training samples; none for a regressor."""
        if not len(self.classes):
            return self.classes
        if split_index not in self._train_classes:
            y_train = self._y_encoded[self.spec.splits[split_index].train]
            counts = np.bincount(y_train, minlength=len(self.classes))
            self._train_classes[split_index] = self.classes[counts > 0]
        return self._train_classes[split_index]

    def iter_predictions(
        self, subsets: SubsetBatch, split_indices: list[int]
    ) -> Iterator[tuple[int, int, Predictions]]:
        """Yield the solver's ``(split_index, offset, predictions)``, if there is a solver.

        The predictions are for consecutive subsets, starting at ``subsets[offset]``. A
        subset that gets no exact prediction for a split needs `fit_model`.
        """
        if not self._uses_solver:
            return
        uncached_indices = []
        for index in split_indices:
            if not self._can_cache(index):
                uncached_indices.append(index)
            elif fold := self._get_solver_fold(index):
                yield from self._predict_subsets(fold, index, subsets, offset=0)
        if uncached_indices:
            yield from self._predict_uncached(subsets, uncached_indices)

    def fit_model(
        self, X_subset: Any, columns: np.ndarray, split_index: int
    ) -> ModelResponses:
        """Fit one subset on one split. `X_subset` holds these `columns` of `plan.X`.

        Only the final step is fitted if the split has a transformed fold.
        """
        spec = self.spec
        train, test = spec.splits[split_index]
        fold = self._get_transformed_fold(split_index)
        if fold and len(fold_columns := _remap_columns(columns, fold.column_map)):
            step = self.plan.final_step
            model = clone(step.estimator)
            fit_params = copy_params(take_params(step.fit_params, train, len(spec.y)))
            X_train = fold.X_train.take(fold_columns, axis=1)
            get_X_test = partial(fold.X_test.take, fold_columns, axis=1)
        else:
            fit_params = take_params(spec.fit_params, train, len(spec.y))
            model, fit_params = self._factory.make_model(columns, fit_params)
            X_train = take_rows(X_subset, train)
            get_X_test = partial(take_rows, X_subset, test)
        model.fit(X_train, spec.y[train], **fit_params)
        return ModelResponses(model, get_X_test, self.classes)

    @cached_property
    def _uses_solver(self) -> bool:
        solver_type = self.plan.solver_type
        return solver_type is not None and solver_type.is_faster_than_refit(
            self._workload, self.plan.X.dtype
        )

    @cached_property
    def _y_encoded(self) -> np.ndarray:
        return self.classes.searchsorted(self.spec.y)

    @cached_property
    def _is_finite(self) -> np.ndarray:
        return find_finite_columns(self.plan.X, allow_nan=bool(self.plan.shared_steps))

    @cached_property
    def _max_cached_folds(self) -> int:
        fold_size = self.plan.X.size
        capacity = max(LIMITS.cached_values, LIMITS.cached_copies * fold_size)
        if self.plan.solver_type is not None:
            fold_size = self.plan.solver_type.estimate_memory_usage(self._workload)
        return capacity // fold_size

    def _can_cache(self, split_index: int) -> bool:
        # With one subset, each fold is discarded after its only use.
        return self._has_one_subset or split_index < self._max_cached_folds

    def _get_transformed_fold(self, split_index: int) -> TransformedFold | None:
        if split_index in self._transformed_folds:
            return self._transformed_folds[split_index]
        plan = self.plan
        if plan.solver_type and not plan.solver_type.shares_steps_with_refits:
            return None
        if not plan.shared_steps or not self._can_cache(split_index):
            return None
        fold = self._transform_fold(split_index, plan.X, self._is_finite)
        if not self._has_one_subset:
            self._transformed_folds[split_index] = fold
        return fold

    def _get_solver_fold(self, split_index: int) -> SolverFold | None:
        if split_index in self._solver_folds:
            return self._solver_folds[split_index]
        fold = self._make_solver_fold(
            split_index, self.plan.X, self._is_finite, self._workload
        )
        if not self._has_one_subset:
            self._solver_folds[split_index] = fold
        return fold

    def _predict_uncached(
        self, subsets: SubsetBatch, split_indices: list[int]
    ) -> Iterator[tuple[int, int, Predictions]]:
        """Build a temporary solver for each split, from only the columns of `subsets`."""
        # A weighted scaler sums with BLAS, so its last digits depend on the other columns.
        is_weighted = any(step.fit_params for step in self.plan.shared_steps)
        batch_size = 1 if is_weighted else len(subsets)
        for batch_slice in generate_batches(len(subsets), 1, batch_size):
            batch = subsets.slice_subsets(batch_slice)
            is_used = np.zeros(self.plan.X.shape[1], bool)
            is_used[batch.columns] = True
            X = self.plan.X.compress(is_used, axis=1)
            is_finite = self._is_finite[is_used]
            batch = batch.remap_columns(is_used.cumsum() - 1)
            for index in split_indices:
                if fold := self._make_solver_fold(index, X, is_finite, workload=None):
                    yield from self._predict_subsets(
                        fold, index, batch, batch_slice.start
                    )

    def _predict_subsets(
        self, fold: SolverFold, split_index: int, subsets: SubsetBatch, offset: int
    ) -> Iterator[tuple[int, int, Predictions]]:
        subsets = _remap_subsets(subsets, fold.column_map)
        n_classes = max(len(self.get_train_classes(split_index)), 1)
        n_values = max(self._test_sizes[split_index], subsets.sizes.max()) * n_classes
        for batch in generate_batches(len(subsets), n_values, LIMITS.predicted_values):
            predictions = fold.solver.predict(subsets.slice_subsets(batch))
            yield split_index, offset + batch.start, predictions

    @cached_property
    def _test_sizes(self) -> list[int]:
        return [len(test) for test in self.spec.list_test_indices()]

    def _transform_fold(
        self, split_index: int, X: np.ndarray, is_finite: np.ndarray
    ) -> TransformedFold | None:
        """Run the shared steps. Return None if each subset needs the whole estimator."""
        if len(self.get_train_classes(split_index)) == 1:
            return None
        train, test = self.spec.splits[split_index]
        fold = TransformedFold(
            X.take(train, axis=0), X.take(test, axis=0), np.arange(X.shape[1])
        ).drop_non_finite(is_finite)
        for transformer, fit_params in self.plan.shared_steps:
            step = Step(transformer, take_params(fit_params, train, len(X)))
            try:
                fold = fold.apply_step(step)
            except ValueError:  # Each subset's own fit will report its error.
                return None
        return fold if fold.X_train.shape[1] else None

    def _make_solver_fold(
        self,
        split_index: int,
        X: np.ndarray,
        is_finite: np.ndarray,
        workload: Workload | None,
    ) -> SolverFold | None:
        """Build a split's solver. Return None if each subset needs a fit."""
        plan = self.plan
        fold = self._transform_fold(split_index, X, is_finite)
        if fold is not None and plan.shared_steps:
            fold = fold.drop_non_finite(
                find_finite_columns(fold.X_train) & find_finite_columns(fold.X_test)
            )
        if fold is None or plan.solver_type is None or not fold.X_train.shape[1]:
            return None
        train = self.spec.splits[split_index].train
        classes = self.get_train_classes(split_index)
        y = self.spec.y[train]
        y = classes.searchsorted(y) if len(classes) else np.asarray(y, float)
        weights = None if plan.sample_weight is None else plan.sample_weight[train]
        if weights is not None:
            totals = np.bincount(y, weights) if len(classes) else weights.sum()
            if np.isclose(totals, 0).any():
                return None
        X_train, X_test = map(np.ascontiguousarray, (fold.X_train, fold.X_test))
        data = FoldData(X_train, y, weights, X_test, classes)
        solver = plan.solver_type(plan.final_step.estimator, data, workload)
        return SolverFold(solver, fold.column_map)

    def _make_leave_one_out_solver(self) -> LeaveOneOutSolver | None:
        spec, plan = self.spec, self.plan
        if plan.solver_type is None or spec.fit_params or not spec.is_leave_one_out():
            return None
        transformers = [step.estimator for step in plan.shared_steps]
        return make_leave_one_out_solver(
            plan.final_step.estimator, transformers, plan.X, spec.y, self._workload
        )


def _to_floats(X: np.ndarray) -> np.ndarray:
    """Return floats in a layout whose column sums do not depend on the other columns.

    NumPy sums a contiguous column in another order, so a single column is duplicated.
    """
    floats = np.ascontiguousarray(X, X.dtype if X.dtype.kind == "f" else float)
    return floats.repeat(2, axis=1) if X.shape[1] == 1 else floats


def _update_column_map(
    column_map: np.ndarray, is_kept: np.ndarray, marker: int
) -> np.ndarray:
    """Return the map after the fold loses the columns for which `is_kept` is false."""
    updated = column_map.copy()
    updated[column_map >= 0] = np.where(is_kept, is_kept.cumsum() - 1, marker)
    return updated


def _remap_columns(columns: np.ndarray, column_map: np.ndarray) -> np.ndarray:
    """Return a subset's column indices in the fold; none if one is `NOT_FINITE`."""
    indices = column_map[columns]
    return indices[:0] if NOT_FINITE in indices else indices[indices != DROPPED]


def _remap_subsets(subsets: SubsetBatch, column_map: np.ndarray) -> SubsetBatch:
    """Apply `_remap_columns` to a whole batch."""
    if column_map[-1] == len(column_map) - 1:  # The fold has every column.
        return subsets
    subsets = subsets.clear_subsets(subsets.contains_any(column_map == NOT_FINITE))
    return subsets.filter_columns(column_map >= 0).remap_columns(column_map)
