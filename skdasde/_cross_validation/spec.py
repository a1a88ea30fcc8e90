"""The inputs of a cross-validation, and their validation."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, overload

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.model_selection import LeaveOneOut
from sklearn.utils import get_tags

from .._metrics import ScorerSpec
from .._utils.dataframes import take_columns, take_rows
from .._utils.estimators import has_tags
from .._utils.routing import Params
from .._utils.splits import Split, make_splits
from .._utils.validation import check_number
from .column_params import ModelFactory


class CrossValidationSpec(NamedTuple):
    """Everything that a subset's scores depend on, besides its columns."""

    estimator: BaseEstimator
    X: Any
    y: np.ndarray
    splits: Sequence[Split]
    scorers: dict[str, ScorerSpec]
    fit_params: Params
    score_params: Params
    # `y` with the user's pandas labels, for scorers. None means `y` itself.
    scorer_y: Any = None
    # Compute one score from the predictions of all splits. It allows only one scorer.
    is_pooled: bool = False

    def select_columns(self, columns: np.ndarray) -> CrossValidationSpec:
        """Return the spec for these columns of `X`, with a new clone of the estimator."""
        factory = ModelFactory(self.estimator, self.X, self.y, self.fit_params)
        estimator, fit_params = factory.make_model(columns, self.fit_params)
        X = take_columns(self.X, columns)
        return self._replace(estimator=estimator, X=X, fit_params=fit_params)

    def fit_estimator(self, columns: np.ndarray) -> BaseEstimator:
        """Fit a clone of the estimator on all samples of these columns."""
        spec = self.select_columns(columns)
        spec.estimator.fit(spec.X, spec.y.copy(), **spec.fit_params)
        return spec.estimator

    def take_scorer_y(self, sample_indices: np.ndarray) -> Any:
        y = self.y if self.scorer_y is None else self.scorer_y
        return take_rows(y, sample_indices)

    def find_classes(self) -> np.ndarray:
        """Return the sorted labels, or an empty array for a regressor."""
        return np.unique(self.y) if is_classifier(self.estimator) else np.empty(0)

    def get_score_weights(self) -> np.ndarray:
        weights = self.score_params.get("sample_weight")
        return np.ones(len(self.y)) if weights is None else np.array(weights, float)

    def find_multiclass_splits(self) -> np.ndarray:
        """Return a mask of the splits whose weighted test samples differ in `y`."""
        has_weight = self.get_score_weights() > 0
        y_tests = (self.y[test[has_weight[test]]] for test in self.list_test_indices())
        return np.array([(y_test != y_test[:1]).any() for y_test in y_tests])

    def list_test_indices(self) -> list[np.ndarray]:
        """Return each split's test indices, without building its training indices."""
        if isinstance(self.splits, LeaveOneOutSplits):
            return list(self.splits.sample_indices[:, None])
        return [split.test for split in self.splits]

    def is_leave_one_out(self) -> bool:
        """Return whether the splits equal `LeaveOneOut`'s, even if given as a list."""
        if isinstance(self.splits, LeaveOneOutSplits):
            return True
        expected_splits = LeaveOneOutSplits(len(self.y))
        return len(self.splits) == len(expected_splits) and all(
            np.array_equal(actual.test, expected.test)
            and np.array_equal(actual.train, expected.train)
            for actual, expected in zip(self.splits, expected_splits, strict=True)
        )


class LeaveOneOutSplits(Sequence[Split]):
    """Builds each split on access, since a list would take O(n_samples²) memory."""

    def __init__(self, n_samples: int) -> None:
        self.sample_indices = np.arange(n_samples)

    def __len__(self) -> int:
        return len(self.sample_indices)

    @overload
    def __getitem__(self, index: int) -> Split: ...
    @overload
    def __getitem__(self, index: slice) -> list[Split]: ...
    def __getitem__(self, index: int | slice) -> Split | list[Split]:
        indices = self.sample_indices
        if isinstance(index, slice):
            return [self[test_index] for test_index in indices[index]]
        test_index = indices[index]
        train = np.concatenate([indices[:test_index], indices[test_index + 1 :]])
        return Split(train, indices[test_index : test_index + 1])


def make_split_sequence(
    cv: Any, X: Any, y: np.ndarray, params: Params, **options: Any
) -> Sequence[Split]:
    """Call `make_splits` with `options`, unless `cv` is leave-one-out."""
    if type(cv) is LeaveOneOut and not params and len(y) > 1:
        return LeaveOneOutSplits(len(y))
    return make_splits(cv, X, y, params, **options)


def check_cv_parameters(estimator: Any, cv: Any, error_score: Any) -> None:
    # A stacking estimator has no `predict` until it is fitted.
    is_supervised = has_tags(estimator) and (
        is_classifier(estimator)
        or is_regressor(estimator)
        or hasattr(estimator, "predict")
    )
    if not is_supervised:
        raise ValueError(
            f"estimator must be a classifier or regressor, got {estimator!r}."
        )
    if get_tags(estimator).input_tags.pairwise:
        raise ValueError(
            "The estimator takes a precomputed kernel or distance matrix, whose columns "
            "are samples and not features. Pass the features instead."
        )
    if isinstance(cv, str | Real):
        check_number("cv", cv, 2, integer=True)
    if not isinstance(error_score, Real) and error_score != "raise":
        raise ValueError(
            f"error_score must be a number or 'raise', got {error_score!r}."
        )


def check_masks(subsets: Any) -> np.ndarray:
    """Convert the `subsets` parameter to a C-ordered 2-D boolean array."""
    masks = np.asarray(subsets)
    is_binary = masks.dtype == bool or ((masks == 0) | (masks == 1)).all()
    if masks.ndim != 2 or not masks.size or not is_binary:
        raise ValueError(
            "subsets must be (n_subsets, n_features) of booleans or of 0 and 1, with a "
            "mask and not a list of indices in each row."
        )
    return masks.astype(bool, order="C", copy=False)
