"""The base class of the solvers, with its inputs and outputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from .columns import ROUNDING_RTOL


class SubsetBatch:
    """Subset `i` has ``columns[starts[i]:starts[i + 1]]``, in increasing order.

    Unlike a mask, a small subset costs little however many features there are.
    """

    def __init__(self, columns: np.ndarray, starts: np.ndarray) -> None:
        self.columns = columns
        self.starts = starts
        self.sizes = starts[1:] - starts[:-1]

    @classmethod
    def from_masks(cls, masks: np.ndarray) -> SubsetBatch:
        """Convert a boolean array of shape (n_subsets, n_features)."""
        n_subsets, n_features = masks.shape
        flat_indices = np.flatnonzero(masks)
        offsets = n_features * np.arange(n_subsets + 1)
        starts = flat_indices.searchsorted(offsets)
        return cls(flat_indices - offsets[:-1].repeat(starts[1:] - starts[:-1]), starts)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int | np.integer) -> np.ndarray:
        return self.columns[self.get_span(index)]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.columns[start:end] for start, end in pairwise(self.starts))

    def get_span(self, index: int | np.integer) -> slice:
        """Return one subset's slice of `columns`, or of an array aligned with it."""
        return slice(self.starts[index], self.starts[index + 1])

    def slice_subsets(self, indices: slice) -> SubsetBatch:
        """Return the subsets from ``indices.start`` up to ``indices.stop``."""
        if indices.start == 0 and indices.stop >= len(self):
            return self
        starts = self.starts[indices.start : indices.stop + 1]
        return SubsetBatch(self.columns[starts[0] : starts[-1]], starts - starts[0])

    def remap_columns(self, new_indices: np.ndarray) -> SubsetBatch:
        """Replace each column index `j` with ``new_indices[j]``."""
        return SubsetBatch(new_indices[self.columns], self.starts)

    def filter_columns(self, is_kept: np.ndarray) -> SubsetBatch:
        """Remove from each subset the columns for which `is_kept` is false."""
        return self._filter_entries(is_kept[self.columns])

    def clear_subsets(self, is_cleared: np.ndarray) -> SubsetBatch:
        """Remove all columns from the subsets for which `is_cleared` is true."""
        if not is_cleared.any():
            return self
        return self._filter_entries(~is_cleared.repeat(self.sizes))

    def contains_any(self, is_marked: np.ndarray) -> np.ndarray:
        """Return whether each subset has a column for which `is_marked` is true."""
        counts = np.flatnonzero(is_marked[self.columns]).searchsorted(self.starts)
        return counts[1:] > counts[:-1]

    def _filter_entries(self, is_kept: np.ndarray) -> SubsetBatch:
        if is_kept.all():
            return self
        entries = np.flatnonzero(is_kept)
        return SubsetBatch(self.columns[entries], entries.searchsorted(self.starts))


class FoldData(NamedTuple):
    """One fold as finite, C-ordered arrays of X's dtype, which a solver may overwrite.

    `y_train` holds indices into `classes` for a classifier, and floats for a regressor.
    """

    X_train: np.ndarray
    y_train: np.ndarray
    sample_weight: np.ndarray | None
    X_test: np.ndarray
    classes: np.ndarray | None = None

    def get_weights(self) -> np.ndarray:
        """Return `sample_weight`, or ones if it is None."""
        if self.sample_weight is None:
            return np.ones(len(self.y_train))
        return self.sample_weight


class Workload(NamedTuple):
    """The shape of a cached fold, and the sizes of all its subsets if they are known."""

    n_train: int
    n_test: int
    n_features: int
    subset_sizes: np.ndarray | None


class Predictions(NamedTuple):
    """The predictions for a batch of subsets. One that is not `is_exact` needs a refit.

    `values` is (n_subsets, n_classes, n_test) probabilities, or (n_subsets, n_test) for a
    regressor. In a subset that `has_ties`, rounding decides the label of some sample.
    """

    values: np.ndarray
    is_exact: np.ndarray
    decision_scores: np.ndarray | None = None
    has_ties: np.ndarray | None = None


def find_tied_subsets(y_proba: np.ndarray) -> np.ndarray:
    """Return `has_ties` for probabilities of shape (n_subsets, n_classes, n_test)."""
    is_top = y_proba > y_proba.max(axis=1, keepdims=True) - ROUNDING_RTOL
    return is_top.reshape(len(y_proba), -1).sum(axis=1) != y_proba.shape[2]


class SubsetSolver(ABC):
    """Predicts one fold's test samples as an estimator fitted on each subset would.

    A subclass sets `estimator_types`, precomputes what the subsets share in `__init__`, and
    implements `_predict_subsets` and `estimate_memory_usage`. It must follow two rules:

    - Leave `is_exact` false wherever rounding could matter. That subset is then refitted.
    - A subset's predictions must not depend on the rest of its batch. If `workload` is
      None, they must not depend on the fold's other columns either: see `columns`.

    Other values of the estimator's parameters than the class attributes allow cause refits.
    Override `make_probe_fold` if the estimator rejects normally distributed features.
    """

    estimator_types: ClassVar[tuple[type, ...]]
    # Parameters that may have any value, and those that may be any positive number.
    # All others must equal those of `make_probe_estimator`.
    free_params: ClassVar[tuple[str, ...]] = ()
    positive_params: ClassVar[tuple[str, ...]] = ()
    # Parameters that an iterative estimator needs to converge in `matches_real_fit`.
    probe_params: ClassVar[dict[str, Any]] = {}
    supports_sample_weight: ClassVar[bool] = False
    # Whether each subset takes passes over the samples, and so far longer than a formula.
    is_iterative: ClassVar[bool] = False
    # Whether the estimator gives the same results for sparse and dense X.
    supports_sparse: ClassVar[bool] = False
    # Whether the solver applies only in a pipeline that scales the columns.
    requires_scaler: ClassVar[bool] = False
    # Whether a refit fits only the final step. That suits a solver whose refits can be
    # frequent, and are not due to rounding.
    shares_steps_with_refits: ClassVar[bool] = False

    def __init__(
        self, estimator: BaseEstimator, fold: FoldData, workload: Workload | None
    ) -> None:
        """Prepare `fold`. If `workload` is None, it is used for one batch only."""
        estimator_type: type = type(estimator)
        self.dtype = _probe_output_dtype(type(self), estimator_type, fold.X_train.dtype)

    def predict(self, subsets: SubsetBatch) -> Predictions:
        """Predict in the estimator's dtype. An empty subset is never exact."""
        predictions = self._predict_subsets(subsets)
        return predictions._replace(
            values=predictions.values.astype(self.dtype, copy=False),
            is_exact=predictions.is_exact & (subsets.sizes > 0),
        )

    @abstractmethod
    def _predict_subsets(self, subsets: SubsetBatch) -> Predictions:
        """Predict the test samples from each subset. An empty one may get any values."""

    @classmethod
    @abstractmethod
    def estimate_memory_usage(cls, workload: Workload) -> int:
        """Estimate the memory that an instance holds, in float64 values."""

    @classmethod
    def is_faster_than_refit(cls, workload: Workload, dtype: np.dtype) -> bool:
        """Return whether the solver is likely to be faster than refitting each subset."""
        return True

    @classmethod
    def supports_long_search(
        cls, estimator: BaseEstimator, workload: Workload, n_classes: int
    ) -> bool:
        """Return whether a search can afford far more subsets than it could refit."""
        return True

    @classmethod
    def supports_params(cls, estimator: BaseEstimator) -> bool:
        """Return whether the solver reproduces `estimator` with its parameter values."""
        defaults = cls.make_probe_estimator(type(estimator)).get_params()

        def supports_value(name: str, value: Any) -> bool:
            if name in cls.positive_params:
                number_type = Integral if isinstance(defaults[name], int) else Real
                return isinstance(value, number_type) and 0 < float(value) < np.inf
            if name in cls.free_params:
                return True
            return np.ndim(value) == 0 and value == defaults[name]

        return all(supports_value(*item) for item in estimator.get_params().items())

    @classmethod
    def make_probe_estimator(cls, estimator_type: type) -> BaseEstimator:
        """Return a supported estimator for `matches_real_fit`."""
        return estimator_type()

    @classmethod
    def make_probe_fold(cls, estimator: BaseEstimator) -> FoldData:
        """Return a tiny fold for `matches_real_fit`."""
        X, X_test = np.split(np.random.default_rng(0).normal(size=(30, 4)), [20])
        y = np.arange(len(X)) % 3 if is_classifier(estimator) else X[:, 0] * X[:, 1]
        return FoldData(X, y, None, X_test)


@cache
def matches_real_fit(solver: type[SubsetSolver], estimator_type: type) -> bool:
    """Compare `solver` with one tiny fit, in case scikit-learn's formula has changed."""
    estimator = solver.make_probe_estimator(estimator_type)
    estimator.set_params(**solver.probe_params)
    fold = solver.make_probe_fold(estimator)
    expected = _fit_and_predict(estimator, fold)
    all_columns = SubsetBatch.from_masks(np.ones((1, fold.X_train.shape[1]), bool))
    actual = solver(estimator, fold, None).predict(all_columns).values[0]
    return np.allclose(actual, expected, rtol=ROUNDING_RTOL, atol=1e-12)


@cache
def _probe_output_dtype(
    solver: type[SubsetSolver], estimator_type: type, input_dtype: np.dtype
) -> np.dtype:
    """Return the dtype of `predict_proba`, which decides ties and log loss clipping."""
    estimator = solver.make_probe_estimator(estimator_type)
    if input_dtype != np.float32 or not is_classifier(estimator):
        return np.dtype(float)
    X, y, _, X_test, _ = solver.make_probe_fold(estimator)
    if X.dtype == bool:
        return np.dtype(float)
    fold = FoldData(X.astype(input_dtype), y, None, X_test.astype(input_dtype))
    return _fit_and_predict(estimator, fold).dtype


def _fit_and_predict(estimator: BaseEstimator, fold: FoldData) -> np.ndarray:
    estimator.fit(fold.X_train, fold.y_train)
    if is_classifier(estimator):
        return estimator.predict_proba(fold.X_test).T
    return estimator.predict(fold.X_test)
