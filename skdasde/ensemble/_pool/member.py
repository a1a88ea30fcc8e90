"""One member of a pool: its columns, how it is fitted, and how it predicts."""

import sys
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import tree
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from ..._metrics import Response, Targets, compute_response
from ..._metrics.responses import align_model_output
from ..._utils.dataframes import (
    copy_table,
    count_samples,
    take_column,
    take_columns,
    take_rows,
)
from ..._utils.estimators import has_tags, is_estimator, unwrap_frozen
from ..._utils.invalid_values import annotate_errors
from ..._utils.routing import Params
from ..._utils.splits import Split, take_params
from .._outputs import (
    MemberPredictions,
    ResponseMethod,
    check_outputs,
    encode_one_hot,
)
from ..encoded import LabelEncodedClassifier
from .decision_scores import DecisionScores, derive_labels

TREE_CLASSIFIERS = (tree.DecisionTreeClassifier, tree.ExtraTreeClassifier)
TREE_TYPES = (*TREE_CLASSIFIERS, tree.DecisionTreeRegressor, tree.ExtraTreeRegressor)
SELECTOR_NAMES = {
    "classifier": "ExhaustiveEnsembleSelector or AntColonyEnsembleSelector",
    "regressor": "ExhaustiveEnsembleRegressor or AntColonyEnsembleRegressor",
}


class MemberResponse(NamedTuple):
    """One member's response to some samples."""

    # Probabilities, decision scores or regression values, as (n_outputs, n_samples).
    values: np.ndarray
    y_pred: np.ndarray | None = None  # The class indices from `predict`, if called.
    has_decision_scores: bool = False


class Member(NamedTuple):
    """An estimator, with the indices of its columns in X, or None for all columns.

    `estimator` is None if the member is "drop", or was cross-validated but not selected.
    For a classifier without ``predict_proba``, `decision_scale` converts decision scores to
    probabilities; with None, its probabilities are its one-hot encoded predictions.
    """

    name: str
    estimator: BaseEstimator
    columns: np.ndarray | None = None
    decision_scale: float | None = 1.0
    takes_1d_input: bool = False  # Its only column, as a text vectorizer takes it.
    may_overwrite_input: bool = True

    def select_columns(self, X: Any) -> Any:
        if self.columns is None:
            return X
        if self.takes_1d_input:
            return take_column(X, int(self.columns[0]))
        return take_columns(X, self.columns)

    def copy_columns(self, X: Any) -> Any:
        """Return the member's columns of X, in a table that it may overwrite."""
        is_shared = self.columns is None or self.takes_1d_input
        X_member = self.select_columns(X)
        return (
            copy_table(X_member) if is_shared and self.may_overwrite_input else X_member
        )

    def fit_clone(self, X: Any, y: np.ndarray, fit_params: Params) -> Member:
        """Return this member with a clone of its estimator, fitted on X and y."""
        prefix = f"Member {self.name!r} failed to fit. "
        with annotate_errors(self.select_columns(X), prefix):
            estimator = _clone_for_labels(self.estimator, y)
            # Many a `fit` writes to X, or keeps a reference to it.
            X_member = self._replace(may_overwrite_input=True).copy_columns(X)
            estimator.fit(X_member, y.copy(), **fit_params)
        return self._replace(estimator=estimator)

    def fit_split(
        self, X: Any, y: np.ndarray, fit_params: Params, split: Split
    ) -> tuple[Member, Any]:
        """Return a clone fitted on ``split.train``, and its input for all samples."""
        X_member = self.select_columns(X)
        if is_pairwise(self.estimator):
            if np.shape(X_member) != (len(y), len(y)):
                raise ValueError(
                    f"Member {self.name!r} takes a precomputed kernel or distances, so "
                    f"cross-validation needs a square X, got shape {np.shape(X_member)}."
                )
            X_member = take_columns(X_member, split.train)
        fitted = self._replace(columns=None).fit_clone(
            take_rows(X_member, split.train),
            y[split.train],
            take_params(fit_params, split.train, len(y)),
        )
        return fitted, X_member

    def compute_response(
        self, X: Any, classes: np.ndarray, methods: ResponseMethod
    ) -> MemberResponse:
        """Call the estimator on X, and check its output. Regression has no `classes`."""
        response = self.compute_raw_response(X, classes, methods)
        if response.has_decision_scores:
            return response
        values = np.array(response.values, float, order="C")
        check_outputs(values[None], [self.name])
        return response._replace(values=values)

    def compute_raw_response(
        self, X: Any, classes: np.ndarray, methods: ResponseMethod
    ) -> MemberResponse:
        """Return unchecked values, which may share memory with X or the estimator."""
        if len(classes):
            response = self._call_classifier(X, classes, methods)
        else:
            response = MemberResponse(self._call_estimator(X, classes, "values"))
        if response.values.shape[1] != count_samples(X):
            raise ValueError(
                f"Member {self.name!r} gave {response.values.shape[1]} values for "
                f"{count_samples(X)} samples. It must predict one target."
            )
        return response

    def _call_classifier(
        self, X: Any, classes: np.ndarray, methods: ResponseMethod
    ) -> MemberResponse:
        needs_proba = ResponseMethod.PREDICT_PROBA in methods
        if needs_proba and hasattr(self.estimator, "predict_proba"):
            y_pred = None
            if ResponseMethod.PREDICT in methods:
                y_pred = self._call_estimator(X, classes, "labels")[0]
            return MemberResponse(self._call_estimator(X, classes, "proba")[0], y_pred)

        can_scale = needs_proba and self.decision_scale is not None
        if can_scale and hasattr(self.estimator, "decision_function"):
            scores = self._call_estimator(X, classes, "decision_scores")[0]
            y_pred = derive_labels(self.estimator, scores)
            if y_pred is None:
                y_pred = self._call_estimator(X, classes, "labels")[0]
            return MemberResponse(scores, y_pred, has_decision_scores=True)
        labels = self._call_estimator(X, classes, "labels")
        return MemberResponse(encode_one_hot(labels, len(classes))[0], labels[0])

    def calibrate_scores(
        self, responses: list[MemberResponse], targets: Targets, n_effective: float
    ) -> Member:
        """Fit `decision_scale` on `responses`, which cover `targets` consecutively."""
        # A search over estimators can give decision scores in only some of the splits.
        flags = [response.has_decision_scores for response in responses]
        if not any(flags):
            return self
        scored = [response for response in responses if response.has_decision_scores]
        is_scored = np.repeat(flags, [part.values.shape[1] for part in responses])
        scale = _concatenate_scores(scored).fit_scale(
            targets.select_samples(is_scored), n_effective
        )
        return self._replace(decision_scale=scale)

    def convert_response(self, response: MemberResponse) -> np.ndarray:
        """Return (n_outputs, n_samples) probabilities, or regression values."""
        if response.has_decision_scores and self.decision_scale is not None:
            return _concatenate_scores([response]).compute_proba(self.decision_scale)
        return response.values

    def write_predictions(
        self, responses: list[MemberResponse], out: MemberPredictions, index: int
    ) -> None:
        """Concatenate `responses` over the samples, into member `index` of `out`."""
        start = 0
        for response in responses:
            samples = slice(start, start + response.values.shape[1])
            out.table[index, :, samples] = self.convert_response(response)
            if out.labels is not None:
                out.labels[index, samples] = response.y_pred
            start = samples.stop

    def _call_estimator(
        self, X: Any, classes: np.ndarray, response: Response
    ) -> np.ndarray:
        X_member = self.copy_columns(X)
        subject = f"Member {self.name!r}"
        # A context manager would add a tenth to a linear model's time for one sample.
        try:
            if response == "proba":
                y_proba = self.estimator.predict_proba(X_member)
                return self.align_probabilities(np.asarray(y_proba), classes)
            return compute_response(
                self.estimator, X_member, classes, response, subject
            )
        except Exception:
            with annotate_errors(X_member, f"{subject} failed to predict. "):
                raise

    def align_probabilities(
        self, y_proba: np.ndarray, classes: np.ndarray
    ) -> np.ndarray:
        """Convert the output of ``predict_proba`` to (1, n_classes, n_samples)."""
        labels = np.asarray(self.estimator.classes_).tolist()
        if y_proba.shape[1:] == classes.shape and labels == classes.tolist():
            return y_proba.T[None]
        subject = f"Member {self.name!r}"
        return align_model_output(self.estimator, y_proba, classes, name=subject)


def _concatenate_scores(responses: list[MemberResponse]) -> DecisionScores:
    scores = np.hstack([part.values for part in responses])
    y_pred = np.hstack([part.y_pred for part in responses if part.y_pred is not None])
    return DecisionScores(scores, y_pred)


def is_fitted(estimator: Any) -> bool:
    if isinstance(estimator, type) or not hasattr(estimator, "predict"):
        return False
    if not has_tags(estimator):
        return hasattr(estimator, "classes_") or not hasattr(estimator, "fit")
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def is_plain_tree(estimator: Any) -> bool:
    """Return whether it is one of scikit-learn's trees, and reads all of X as float32."""
    is_categorical = getattr(estimator, "is_categorical_", None)
    return type(estimator) in TREE_TYPES and is_categorical is None


def is_pairwise(estimator: Any) -> bool:
    """Return whether its columns are training samples, as in a precomputed kernel."""
    return has_tags(estimator) and get_tags(estimator).input_tags.pairwise


def _get_estimator_type(estimator: Any) -> str | None:
    if has_tags(estimator):
        return get_tags(estimator).estimator_type
    if not is_fitted(estimator):
        return None
    return "classifier" if hasattr(estimator, "classes_") else "regressor"


def check_estimator_type(subject: str, estimator: Any, *, classifier: bool) -> None:
    """Require a classifier if `classifier`, and otherwise a regressor."""
    expected = "classifier" if classifier else "regressor"
    actual = _get_estimator_type(estimator)
    if actual != expected:
        message = f"{subject} is not a {expected}: {estimator!r}."
        if actual in SELECTOR_NAMES:
            message += f" For {actual}s, use {SELECTOR_NAMES[actual]}."
        raise ValueError(message)


def _clone_for_labels(estimator: BaseEstimator, y: np.ndarray) -> BaseEstimator:
    """Return a clone that accepts y. Only XGBoost is known to require 0 to n - 1."""
    estimator = clone(unwrap_frozen(estimator))
    xgboost = sys.modules.get("xgboost.sklearn")
    if xgboost is None or _get_estimator_type(estimator) != "classifier":
        return estimator
    labels = np.unique(y).tolist()
    if labels == list(range(len(labels))):
        return estimator
    return _wrap_classifiers(estimator, xgboost.XGBClassifier)


def _wrap_classifiers(value: Any, classifier_type: type) -> Any:
    """Wrap each `classifier_type` in a `LabelEncodedClassifier`, at any depth.

    `value` is a clone, or one of its parameters. The samplers, scorers and thresholds
    around such a classifier still get the user's labels.
    """
    wrap = partial(_wrap_classifiers, classifier_type=classifier_type)
    if type(value) in (list, tuple, dict):
        if isinstance(value, dict):
            wrapped: Any = {key: wrap(item) for key, item in value.items()}
        else:
            wrapped = type(value)(map(wrap, value))
        return value if wrapped == value else wrapped
    # A clone shares its frozen and fitted parts with the user's estimator.
    is_wrapper = isinstance(value, FrozenEstimator | LabelEncodedClassifier)
    if not is_estimator(value) or is_wrapper or is_fitted(value):
        return value
    if isinstance(value, classifier_type):
        return LabelEncodedClassifier(value)
    for name, parameter in value.get_params(deep=False).items():
        if (wrapped := wrap(parameter)) is not parameter:
            value.set_params(**{name: wrapped})
    return value
