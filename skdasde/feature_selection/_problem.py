"""The cross-validation problem of a fit: its scorers, splits and usable columns."""

from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.metrics import make_scorer, mean_absolute_error

from .._cross_validation import (
    CrossValidationSpec,
    Evaluator,
    needs_pooling,
    resolve_scorer,
)
from .._metrics import ScorerSpec
from .._utils.arrays import divide_safely
from .._utils.dataframes import get_column_names, iter_columns, to_float_array
from .._utils.invalid_values import FLOAT32_MAX, find_invalid_in_column

# The keys of the scorers. Without an EFFECT scorer, CHOICE serves both purposes.
EFFECT = "effect"
CHOICE = "choice"

type Scoring = str | Callable[..., float] | None


def drop_zero_weight_splits(spec: CrossValidationSpec) -> CrossValidationSpec:
    """Drop the splits whose test samples all have weight 0, and so have no score."""
    weights = spec.get_score_weights()
    if weights.all():
        return spec
    splits = [split for split in spec.splits if weights[split.test].any()]
    if not splits:
        raise ValueError(
            "sample_weight is zero for all the test samples of every split."
        )
    return spec._replace(splits=splits)


def get_auto_metric_names(estimator: Any) -> dict[str, str]:
    """Return the metric of each criterion under ``scoring="auto"``, for a 1D target."""
    if not is_classifier(estimator):
        return dict.fromkeys([EFFECT, CHOICE], "neg_mean_absolute_error")
    if hasattr(estimator, "predict_proba"):
        return {EFFECT: "roc_auc_ovr", CHOICE: "neg_brier_score"}
    if hasattr(estimator, "decision_function"):
        return {EFFECT: "roc_auc", CHOICE: "accuracy"}
    return {EFFECT: "balanced_accuracy", CHOICE: "accuracy"}


def add_scorers(spec: CrossValidationSpec, scoring: Scoring) -> CrossValidationSpec:
    """Return `spec` with the scorers that `scoring` specifies."""
    estimator = spec.estimator
    if scoring != "auto":
        scorer = resolve_scorer(estimator, scoring, spec.score_params)
        is_pooled = needs_pooling(spec, scorer)
        return spec._replace(scorers={CHOICE: scorer}, is_pooled=is_pooled)
    names = get_auto_metric_names(estimator)
    if is_classifier(estimator):
        scorers = {CHOICE: ScorerSpec.from_metric(names[CHOICE])}
        if spec.find_multiclass_splits().any():
            scorers[EFFECT] = ScorerSpec.from_metric(
                names[EFFECT], skips_single_class_splits=True
            )
    elif spec.y.ndim > 1:
        scorers = {CHOICE: _make_multi_target_scorer(spec)}
    else:
        scorers = {CHOICE: resolve_scorer(estimator, names[CHOICE], {})}
    return spec._replace(scorers=scorers)


def _make_multi_target_scorer(spec: CrossValidationSpec) -> ScorerSpec:
    """Return the mean absolute error, relative to each target's mean absolute deviation."""
    weights = spec.get_score_weights()
    y, weights = spec.y[weights > 0], weights[weights > 0]
    # Subtracting a sample makes the deviation of a constant target exactly 0.
    y = y - y[0]
    deviations = np.abs(y - np.average(y, axis=0, weights=weights))
    scales = np.average(deviations, axis=0, weights=weights)
    return ScorerSpec(
        make_scorer(_compute_scaled_error, greater_is_better=False, scales=scales)
    )


def _compute_scaled_error(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    scales: np.ndarray,
    sample_weight: ArrayLike | None = None,
) -> float:
    errors = mean_absolute_error(
        y_true, y_pred, sample_weight=sample_weight, multioutput="raw_values"
    )
    return float(divide_safely(errors, scales).mean())


def find_rejected_columns(spec: CrossValidationSpec) -> list[int]:
    """Return the columns with missing or non-numeric values that make the fit fail.

    The result is empty if the estimator also fails on the other columns.
    """
    is_invalid = _detect_invalid_columns(spec.X)
    invalid_columns = np.flatnonzero(is_invalid)
    if not len(invalid_columns) or is_invalid.all():
        return []
    evaluator = Evaluator(spec, error_score=np.nan, n_jobs=1)

    def is_accepted(columns: np.ndarray) -> bool:
        mask = ~is_invalid
        mask[columns] = True
        return not evaluator.probe_subsets(mask[None]).has_failed.any()

    # Failed fits are fast, and bisection needs few successful ones.
    def bisect_columns(columns: np.ndarray) -> list[int]:
        if len(columns) == 1:
            return columns.tolist()
        halves = [half for half in np.array_split(columns, 2) if not is_accepted(half)]
        return [column for half in halves for column in bisect_columns(half)]

    with evaluator:
        if is_accepted(invalid_columns) or not is_accepted(invalid_columns[:0]):
            return []
        return bisect_columns(invalid_columns)


def _detect_invalid_columns(X: Any) -> np.ndarray:
    """Return the mask of the columns with a value that is not a finite float32."""
    if sparse.issparse(X):
        invalid_columns = X.indices[~(np.abs(X.data) <= FLOAT32_MAX)]
        return np.isin(np.arange(X.shape[1]), invalid_columns)
    X_numeric = to_float_array(X)
    if X_numeric is not None:
        magnitudes = np.maximum(X_numeric.max(axis=0), -X_numeric.min(axis=0))
        return ~(magnitudes.astype(float) <= FLOAT32_MAX)
    return np.array(
        [find_invalid_in_column(*column) is not None for column in iter_columns(X)]
    )


def describe_rejected_columns(X: Any, columns: list[int]) -> str:
    """Return a message that names the columns and the first one's invalid value."""
    message = f"The estimator fails on the columns {get_column_labels(X, columns)}."
    if sparse.issparse(X):
        return f"{message} They have missing or infinite values."
    name, values = next(islice(iter_columns(X), columns[0], None))
    return f"{message} {find_invalid_in_column(name, values)}"


def get_column_labels(X: Any, columns: list[int]) -> list[Hashable]:
    """Return the columns' names, or their indices if X has no names."""
    names = get_column_names(X)
    return [names[column] if names else column for column in columns]
