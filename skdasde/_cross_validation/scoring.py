"""The score of one test set, from a fitted model or from precomputed predictions."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import check_scoring
from sklearn.neighbors import KNeighborsClassifier

from .._metrics import (
    Metric,
    PrecomputedClassifier,
    PrecomputedRegressor,
    Response,
    ScorerSpec,
    compute_response,
    find_top_class,
    make_targets,
    resolve_scoring,
)
from .._metrics.responses import align_model_output, align_to_classes
from .._utils.estimators import list_steps
from .._utils.routing import Params, is_routing_enabled
from .column_params import copy_params

# The `score` methods that compute the accuracy or R².
DEFAULT_SCORE_METHODS = (
    ClassifierMixin.score,
    RegressorMixin.score,
    KNeighborsClassifier.score,
)
# The positive class of scikit-learn's named scorers.
DEFAULT_POS_LABEL = 1


def get_routable_scoring(estimator: BaseEstimator, scoring: Any) -> Any:
    """Replace None with a scorer that has the metadata requests of `estimator.score`."""
    if scoring is None and hasattr(estimator, "score") and is_routing_enabled():
        return check_scoring(estimator)
    return scoring


def resolve_scorer(
    estimator: BaseEstimator, scoring: Any, score_params: Params
) -> ScorerSpec:
    """Resolve `scoring`, where None means `estimator.score`."""
    score_method = getattr(type(list_steps(estimator)[-1]), "score", None)
    # Routed parameters may have aliases, which only the estimator can resolve.
    is_routed = bool(score_params) and is_routing_enabled()
    if scoring is None and (is_routed or score_method not in DEFAULT_SCORE_METHODS):
        return ScorerSpec(check_scoring(estimator))
    return resolve_scoring(scoring, classifier=is_classifier(estimator))


def list_response_kinds(model: BaseEstimator, classes: np.ndarray) -> list[Response]:
    """Return the responses of `model` that a scorer may use."""
    if not len(classes):
        return ["values"]
    kinds: list[Response] = ["labels"]
    if hasattr(model, "predict_proba"):
        kinds.append("proba")
    if hasattr(model, "decision_function"):
        kinds.append("decision_scores")
    return kinds


class ModelResponses:
    """The responses of one fitted model, as a batch of one. Each is computed once.

    `get_X` returns a new copy of the test samples, since the model may overwrite them.
    """

    proba_dtype: np.dtype  # That of `predict_proba`, once "proba" has been computed.

    def __init__(
        self, model: BaseEstimator, get_X: Callable[[], Any], classes: np.ndarray
    ) -> None:
        self.model = model
        self.get_X = get_X
        self.classes = classes
        self._responses: dict[Response, np.ndarray] = {}

    def get_response(self, kind: Response) -> np.ndarray:
        if kind not in self._responses:
            self._responses[kind] = self._compute_response(kind)
        return self._responses[kind]

    def _compute_response(self, kind: Response) -> np.ndarray:
        if kind != "proba":
            return compute_response(self.model, self.get_X(), self.classes, kind)
        y_proba = np.asarray(self.model.predict_proba(self.get_X()))
        self.proba_dtype = y_proba.dtype
        return align_model_output(self.model, y_proba, self.classes)

    def iter_scorer_arguments(self) -> Iterator[tuple[BaseEstimator, Any]]:
        yield self.model, self.get_X()


class PrecomputedResponses:
    """The responses of a batch of models that were trained on `train_classes`.

    "labels" and "decision_scores" are derived from "proba" if `arrays` lacks them.
    """

    def __init__(
        self,
        arrays: dict[Response, np.ndarray],
        classes: np.ndarray,
        train_classes: np.ndarray,
    ) -> None:
        self.arrays = arrays
        self.classes = classes
        self.train_classes = train_classes

    @property
    def proba_dtype(self) -> np.dtype:
        return self.arrays["proba"].dtype

    def get_response(self, kind: Response) -> np.ndarray:
        if kind not in self.arrays:
            y_proba = self.get_response("proba")
            return find_top_class(y_proba) if kind == "labels" else y_proba
        if kind in ("labels", "values"):
            return self.arrays[kind]
        fill_value = 0.0 if kind == "proba" else -np.inf
        return align_to_classes(
            self.arrays[kind], self.train_classes, self.classes, fill_value
        )

    def iter_scorer_arguments(self) -> Iterator[tuple[BaseEstimator, None]]:
        for arrays in zip(*self.arrays.values(), strict=True):
            responses = dict(zip(self.arrays, arrays, strict=True))
            yield make_precomputed_model(responses, self.train_classes), None


def make_precomputed_model(
    responses: dict[Response, np.ndarray], classes: np.ndarray
) -> BaseEstimator:
    """Return an estimator that gives these responses for any X."""
    if "values" in responses:
        return PrecomputedRegressor(responses["values"])
    return PrecomputedClassifier(
        classes,
        responses.get("proba"),
        responses.get("decision_scores"),
        responses.get("labels"),
    )


type Responses = ModelResponses | PrecomputedResponses


class FoldScorer:
    """Applies one scorer to one test set.

    `metric` is the compiled metric, or None if the Python scorer must be called.
    """

    def __init__(
        self,
        spec: ScorerSpec,
        y_true: Any,
        score_params: Params,
        *,
        classes: np.ndarray,
        train_classes: np.ndarray,
        pos_label: Any = DEFAULT_POS_LABEL,
    ) -> None:
        self.spec = spec
        self.y_true = y_true
        self.score_params = score_params
        weights = score_params.get("sample_weight")
        self.targets = make_targets(np.array(y_true), weights, classes, pos_label)
        self.metric = spec.metric
        if self.metric is not None and not spec.always_compiled:
            has_pos_label = pos_label in classes.tolist()
            if not self._is_equivalent(self.metric, len(train_classes), has_pos_label):
                self.metric = None

    def _is_equivalent(
        self, metric: Metric, n_train_classes: int, has_pos_label: bool
    ) -> bool:
        """Return whether `metric` must equal scikit-learn's scorer on this test set."""
        targets = self.targets
        if not targets.weights.any() or len(targets.y) < metric.min_samples:
            return False
        if metric.is_for_regression:
            return targets.y.ndim == 1
        if targets.n_classes != 2 and metric.multiclass_name:
            return False
        if targets.n_classes == 2 and metric.uses_pos_label and not has_pos_label:
            return False
        if not metric.needs_every_class:
            return True
        tests_every_class = bool(targets.sum_class_weights().all())
        return tests_every_class and n_train_classes == targets.n_classes

    def score_responses(self, responses: Responses) -> np.ndarray:
        """Return the score of each model in the batch."""
        if self.metric is None:
            return self._call_scorer(responses)
        values = responses.get_response(self.metric.response)
        if self.metric.needs_float64 and not self.spec.always_compiled:
            dtype = responses.proba_dtype
            if dtype != np.float64 and isinstance(responses, ModelResponses):
                return self._call_scorer(responses)
            values = _clip_like_log_loss(values, dtype)
        return self.metric.score(values, self.targets)

    def _call_scorer(self, responses: Responses) -> np.ndarray:
        scores = []
        for model, X in responses.iter_scorer_arguments():
            # The scorer may overwrite its arguments.
            y_true, params = self.y_true.copy(), copy_params(self.score_params)
            scores.append(float(self.spec.scorer(model, X, y_true, **params)))
        return np.array(scores)


def _clip_like_log_loss(y_proba: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Mimic the log loss scorer: use the second of two classes, and clip in `dtype`."""
    if y_proba.shape[1] == 2:
        y_proba = np.stack([1 - y_proba[:, 1], y_proba[:, 1]], axis=1)
    epsilon = float(np.finfo(dtype).eps)
    return y_proba.clip(epsilon, 1 - epsilon)
