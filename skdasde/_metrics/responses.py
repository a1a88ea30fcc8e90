"""Predictions as the arrays that metrics take, and as the estimators that scorers take.

A response is an array of class indices ("labels") or regression values ("values") of
shape (n_samples,), or of probabilities ("proba") or "decision_scores" of shape
(n_classes, n_samples). A metric takes a batch of them, along a first axis.
"""

from math import comb
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from .._utils.dataframes import NUMERIC_KINDS
from .._utils.estimators import get_final_estimator
from .base import Response, Targets

DEFAULT_MODEL_NAME = "The estimator"


def encode_labels(labels: np.ndarray, classes: np.ndarray, source: str) -> np.ndarray:
    """Return each label's index in `classes`. Errors call the labels `source`."""
    if labels.dtype == classes.dtype and labels.dtype.kind in NUMERIC_KINDS:
        indices = classes.searchsorted(labels)  # Faster than pandas on a small fold.
        if (classes.take(indices, mode="clip") == labels).all():
            return indices
    codes, unique_labels = pd.factorize(labels, use_na_sentinel=False)
    class_indices = {label: index for index, label in enumerate(classes.tolist())}
    for label in unique_labels.tolist():
        if label not in class_indices:
            raise ValueError(
                f"{source} has {label!r}, which is not in {classes.tolist()}."
            )
    unique_indices = [class_indices[label] for label in unique_labels.tolist()]
    return np.array(unique_indices, np.int64)[codes]


def make_targets(
    y: np.ndarray,
    weights: np.ndarray | None,
    classes: np.ndarray,
    pos_label: Any = None,
) -> Targets:
    """Encode `y` for the compiled metrics. `classes` is empty for regression.

    The positive class is `pos_label` if that is in `classes`, and otherwise the second.
    """
    weights = np.ones(len(y)) if weights is None else np.array(weights, float)
    if not len(classes):
        return Targets(y, weights)
    labels = classes.tolist()
    positive = labels.index(pos_label) if pos_label in labels else 1
    return Targets(encode_labels(y, classes, "y"), weights, len(classes), positive)


def compute_response(
    model: BaseEstimator,
    X: Any,
    classes: np.ndarray,
    response: Response,
    name: str = DEFAULT_MODEL_NAME,
) -> np.ndarray:
    """Return a fitted model's response to `X`, as a batch of one.

    `classes` is sorted, and includes the model's own. Errors call the model `name`.
    """
    if response == "values":
        return np.asarray(model.predict(X), float).reshape(1, -1)
    if response == "labels":
        y_pred = np.ravel(model.predict(X))
        return encode_labels(y_pred, classes, f"{name} gave a prediction that")[None]
    if response == "decision_scores" and hasattr(model, "decision_function"):
        decision_scores = _compute_decision_scores(model, X)
        return align_model_output(model, decision_scores, classes, -np.inf, name)
    y_proba = np.asarray(model.predict_proba(X))
    return align_model_output(model, y_proba, classes, name=name)


def _compute_decision_scores(model: BaseEstimator, X: Any) -> np.ndarray:
    """Call `decision_function`, and convert its output to one column for each class."""
    scores = np.asarray(model.decision_function(X))
    if scores.ndim == 1:
        return np.column_stack([-scores, scores])
    n_classes = len(model.classes_)
    # Three classes have three pairs, so the shape alone does not identify one-vs-one.
    layout = getattr(get_final_estimator(model), "decision_function_shape", None)
    if layout != "ovo" or scores.shape[1] != comb(n_classes, 2):
        return scores
    # As in SVC: the number of pairs won, plus a confidence term that only breaks ties.
    first, second = np.eye(n_classes)[np.array(np.triu_indices(n_classes, k=1))]
    win_counts = (scores >= 0) @ first + (scores < 0) @ second
    confidences = scores @ (first - second)
    return win_counts + confidences / (3 * (np.abs(confidences) + 1))


def align_model_output(
    model: BaseEstimator,
    output: np.ndarray,
    classes: np.ndarray,
    fill_value: float = 0.0,
    name: str = DEFAULT_MODEL_NAME,
) -> np.ndarray:
    """Check an output of shape (n_samples, n_model_classes), and return its response."""
    model_classes = np.asarray(model.classes_)
    if output.shape[1:] != model_classes.shape:
        raise ValueError(
            f"{name} has {len(model_classes)} classes, but gave a response of shape "
            f"{output.shape}."
        )
    is_nan = np.isnan(output)
    if is_nan.any():
        raise ValueError(f"{name} gave NaN at row {is_nan.any(axis=1).argmax()}.")
    return align_to_classes(output.T[None], model_classes, classes, fill_value)


def align_to_classes(
    values: np.ndarray,
    model_classes: np.ndarray,
    classes: np.ndarray,
    fill_value: float = 0.0,
) -> np.ndarray:
    """Expand axis -2 from `model_classes` to `classes`, as C-ordered float64."""
    if np.array_equal(model_classes, classes):
        return np.ascontiguousarray(values, float)
    aligned = np.full((*values.shape[:-2], len(classes), values.shape[-1]), fill_value)
    aligned[..., classes.searchsorted(model_classes), :] = values
    return aligned


class PrecomputedClassifier(ClassifierMixin, BaseEstimator):
    """Returns stored responses for any X. `labels` defaults to the most probable class."""

    def __init__(
        self,
        classes: np.ndarray,
        proba: Any = None,
        decision_scores: Any = None,
        labels: np.ndarray | None = None,
    ) -> None:
        self.classes = classes
        self.proba = proba
        self.decision_scores = decision_scores
        self.labels = labels
        self.classes_ = classes

    def predict(self, X: Any) -> np.ndarray:
        if self.labels is not None:
            return self.classes_[self.labels]
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    @available_if(lambda self: self.proba is not None)
    def predict_proba(self, X: Any) -> np.ndarray:
        return self.proba.T.copy()

    @available_if(lambda self: self.decision_scores is not None)
    def decision_function(self, X: Any) -> np.ndarray:
        scores = np.array(self.decision_scores)
        return scores[1] if len(scores) == 2 else scores.T


class PrecomputedRegressor(RegressorMixin, BaseEstimator):
    """Returns the stored `values` for any X."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def predict(self, X: Any) -> np.ndarray:
        return self.values.copy()
