"""The loss that every member of a pool declares: class weights, a quantile, or robustness.

A library's parameters are read only from its own classes, except that any scikit-learn
compatible classifier may declare `class_weight` or priors.
"""

import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Final, Literal

import numpy as np
from sklearn import ensemble, linear_model, model_selection, multiclass, svm
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.feature_selection import RFE
from sklearn.pipeline import Pipeline

from .._utils.estimators import is_estimator, list_libraries, unwrap_frozen
from .._utils.libraries import find_libraries
from .._utils.routing import BaseSearchCV
from ._base import BaseEnsemble
from ._pool.base import ValidationSet
from .encoded import LabelEncodedClassifier

MEDIAN = 0.5
ROBUST: Final = "robust"
# For robust members, a target is clipped this many standard deviations beyond their range.
CLIP_DEVIATIONS = 4
# The standard deviation of normal errors, over their median absolute value.
MAD_TO_STD = 1.4826
# Meta-estimators that keep the loss of their `estimator`. Calibration, for one, does not.
LOSS_PRESERVING = (
    ensemble.BaggingClassifier,
    ensemble.BaggingRegressor,
    LabelEncodedClassifier,
    model_selection.FixedThresholdClassifier,
    multiclass.OneVsOneClassifier,
    multiclass.OneVsRestClassifier,
    RFE,
)
# An unfitted search declares what this many of its candidates all declare.
N_SEARCH_CANDIDATES = 10
ROBUST_REGRESSORS = (
    linear_model.HuberRegressor,
    linear_model.RANSACRegressor,
    linear_model.TheilSenRegressor,
)
SUPPORT_VECTOR_REGRESSORS = (svm.LinearSVR, svm.NuSVR, svm.SVR)

# For each library: the parameters that name a loss, its names of the absolute error, and
# those of other losses that are robust to outliers in the target.
LOSS_PARAMETERS = {
    "catboost": ("objective", "loss_function"),
    "lightgbm": ("app", "application", "loss", "objective_type", "objective"),
    "sklearn": ("loss", "criterion"),
    "xgboost": ("objective",),
}
ABSOLUTE_LOSSES = {
    "catboost": ("MAE",),
    "lightgbm": ("l1", "mae", "mean_absolute_error", "regression_l1"),
    "sklearn": ("absolute_error",),
    "xgboost": ("reg:absoluteerror",),
}
ROBUST_LOSSES = {
    "catboost": ("Huber", "LogCosh"),
    "lightgbm": ("fair", "huber"),
    "sklearn": ("epsilon_insensitive", "huber"),
    "xgboost": ("reg:pseudohubererror",),
}

type Labels = list[Hashable]
type Samplers = tuple[BaseEstimator, ...]
# A quantile, or None for the squared error and any unknown loss.
type RegressionLoss = float | Literal["robust"] | None
# From a parameter's value, the class labels and their total weights, to class weights.
type WeightReader = Callable[[Any, Labels, np.ndarray], np.ndarray]


def _read_class_weight(value: Any, labels: Labels, totals: np.ndarray) -> np.ndarray:
    if isinstance(value, Mapping):
        return np.array([value.get(label, 1.0) for label in labels])
    if isinstance(value, str):
        exponent = {"SqrtBalanced": 0.5, "None": 0.0}.get(value, 1.0)
        return totals**-exponent
    return np.asarray(value, float)


def _read_balance_flag(value: Any, labels: Labels, totals: np.ndarray) -> np.ndarray:
    return 1 / totals if str(value).lower() == "true" else np.ones(len(labels))


def _read_positive_weight(value: Any, labels: Labels, totals: np.ndarray) -> np.ndarray:
    return np.array([1.0, float(value)])


def _read_priors(value: Any, labels: Labels, totals: np.ndarray) -> np.ndarray:
    is_per_class = np.shape(value) == totals.shape
    return np.asarray(value) / totals if is_per_class else np.ones(len(labels))


WEIGHT_PARAMETERS: dict[str, dict[str, WeightReader]] = {
    "catboost": {
        "auto_class_weights": _read_class_weight,
        "class_weights": _read_class_weight,
        "scale_pos_weight": _read_positive_weight,
    },
    "lightgbm": {
        "class_weight": _read_class_weight,
        "is_unbalance": _read_balance_flag,
        "scale_pos_weight": _read_positive_weight,
        "unbalance": _read_balance_flag,
        "unbalanced_sets": _read_balance_flag,
    },
    "sklearn": {
        "class_prior": _read_priors,
        "class_weight": _read_class_weight,
        "priors": _read_priors,
    },
    "xgboost": {"scale_pos_weight": _read_positive_weight},
}


def _find_library(model: BaseEstimator) -> str | None:
    libraries = ("imblearn", *LOSS_PARAMETERS)
    return next((name for name in list_libraries(model) if name in libraries), None)


def _get_explicit_parameters(model: BaseEstimator) -> dict[str, Any]:
    parameters = model.get_params(deep=False) if is_estimator(model) else {}
    return {name: value for name, value in parameters.items() if value is not None}


def _list_search_candidates(search: BaseSearchCV) -> list[BaseEstimator]:
    if hasattr(search, "best_estimator_"):
        return [search.best_estimator_]
    parameters = search.get_params(deep=False)
    grid = parameters.get("param_grid", parameters.get("param_distributions", {}))
    with warnings.catch_warnings(action="ignore"):  # A grid may have fewer candidates.
        sampler = model_selection.ParameterSampler(
            grid, N_SEARCH_CANDIDATES, random_state=0
        )
        candidates = list(sampler)
    return [
        clone(search.estimator).set_params(**clone(params, safe=False))
        for params in candidates
    ]


def _iter_inner_models(
    estimator: Any, samplers: Samplers = ()
) -> Iterator[tuple[BaseEstimator, Samplers]]:
    """Yield each model that decides the estimator's loss, with the samplers before it."""
    estimator = unwrap_frozen(estimator)
    if isinstance(estimator, Pipeline):
        *steps, last = (step for _, step in estimator.steps)
        samplers += tuple(step for step in steps if hasattr(step, "fit_resample"))
        inner = [last]
    elif _find_library(estimator) == "imblearn":  # An ensemble that resamples.
        samplers += (estimator,)
        inner = [None]
    elif isinstance(estimator, BaseSearchCV):
        inner = _list_search_candidates(estimator)
    elif isinstance(estimator, ensemble.VotingClassifier | ensemble.VotingRegressor):
        inner = [member for _, member in estimator.estimators if member != "drop"]
    elif isinstance(estimator, BaseEnsemble) and not estimator._has_final_estimator():
        inner = estimator._list_members()
    elif isinstance(estimator, TransformedTargetRegressor):
        inner = [estimator.regressor]
    elif isinstance(estimator, LOSS_PRESERVING):
        inner = [estimator.estimator]
    else:
        yield estimator, samplers
        return
    for model in inner:
        yield from _iter_inner_models(model, samplers)


def _read_regression_loss(model: BaseEstimator) -> RegressionLoss:
    if isinstance(model, ROBUST_REGRESSORS + SUPPORT_VECTOR_REGRESSORS):
        return ROBUST
    if isinstance(model, linear_model.QuantileRegressor):
        return model.quantile
    if isinstance(model, DummyRegressor):
        return {"median": MEDIAN, "quantile": model.quantile}.get(model.strategy)
    library = _find_library(model)
    if library not in LOSS_PARAMETERS:
        return None
    parameters = _get_explicit_parameters(model)
    names = [
        name
        for name in LOSS_PARAMETERS[library]
        if name in parameters and library in find_libraries(model, name)
    ]
    loss = str(parameters[names[0]]) if names else ""
    match library, loss.partition(":")[0] if library == "catboost" else loss:
        case _, name if name in ROBUST_LOSSES[library]:
            return ROBUST
        case _, name if name in ABSOLUTE_LOSSES[library]:
            return MEDIAN
        case "catboost", "Quantile":
            alpha = re.search(r"alpha=([^;]+)", loss)
            return float(alpha[1]) if alpha else MEDIAN
        case "lightgbm", "quantile":
            return float(parameters.get("alpha", 0.9))
        case "sklearn", "quantile":
            return parameters.get("quantile", parameters.get("alpha"))
        case "xgboost", "reg:quantileerror" if "quantile_alpha" in parameters:
            return float(np.ravel(parameters["quantile_alpha"])[0])
    return None


def find_common_regression_loss(members: list[Any]) -> RegressionLoss:
    """Return the quantile that all members estimate, or else whether all are robust."""
    models = [model for member in members for model, _ in _iter_inner_models(member)]
    # An SVR is robust, but a pool of nothing else is seldom meant to be.
    if all(isinstance(model, SUPPORT_VECTOR_REGRESSORS) for model in models):
        return None
    losses = set(map(_read_regression_loss, models))
    if len(losses) == 1:
        return losses.pop()
    return ROBUST if losses == {ROBUST, MEDIAN} else None


def clip_outliers(validation: ValidationSet) -> ValidationSet:
    """Clip each target to a margin around the range of the members' predictions.

    The squared error then bounds an outlier's influence, as Huber's loss does.
    """
    predictions, targets = validation.predictions.table[:, 0], validation.targets
    errors = np.abs(targets.y - np.median(predictions, axis=0))
    median_error = np.quantile(
        errors, MEDIAN, weights=targets.weights, method="inverted_cdf"
    )
    margin = CLIP_DEVIATIONS * MAD_TO_STD * median_error
    low, high = predictions.min(axis=0) - margin, predictions.max(axis=0) + margin
    return replace(
        validation, targets=targets._replace(y=np.clip(targets.y, low, high))
    )


def _compute_resampled_totals(
    sampler: BaseEstimator, labels: Labels, totals: np.ndarray
) -> np.ndarray:
    """Return the classes' totals after an imbalanced-learn sampler or ensemble."""
    strategy = getattr(sampler, "sampling_strategy", "auto")
    # These only remove noisy samples, or call the user's function.
    if getattr(sampler, "_sampling_type", None) in ("clean-sampling", "bypass"):
        return totals
    if isinstance(strategy, Mapping):
        return np.array(list(map(strategy.get, labels, totals, strict=True)), float)
    # A number is the ratio of the smaller class to the larger.
    return np.maximum(
        totals, totals.max() * (strategy if isinstance(strategy, Real) else 1)
    )


def _read_class_weights(
    model: BaseEstimator,
    samplers: Samplers,
    labels: Labels,
    original_totals: np.ndarray,
) -> np.ndarray:
    totals = original_totals
    for sampler in samplers:
        totals = _compute_resampled_totals(sampler, labels, totals)
    weights = totals / original_totals
    library = _find_library(model)
    parameters = _get_explicit_parameters(model)
    for name, read in WEIGHT_PARAMETERS.get(library or "", {}).items():
        if name in parameters:
            factors = read(parameters[name], labels, totals)
            # The libraries ignore scale_pos_weight with more than two classes.
            weights *= factors if factors.shape == weights.shape else 1
    return weights


def find_common_class_weights(
    members: list[Any], classes: np.ndarray, class_totals: np.ndarray
) -> np.ndarray | None:
    """Return the geometric mean of the members' class weights, if each has unequal ones.

    `class_totals` is the total sample weight of each class.
    """
    totals = np.where(class_totals > 0, class_totals, class_totals.max())
    logarithms = []
    for member in members:
        for model, samplers in _iter_inner_models(member):
            weights = _read_class_weights(model, samplers, classes.tolist(), totals)
            if not np.ptp(weights):
                return None
            logarithms.append(np.log(np.maximum(weights / weights.max(), 1e-12)))
    return np.exp(np.mean(logarithms, axis=0))


def apply_class_weights(
    validation: ValidationSet, class_weights: np.ndarray
) -> ValidationSet:
    """Multiply each sample's weight by that of its class, and keep the total weight."""
    targets = validation.targets
    factors = class_weights[targets.y]
    factors = factors / np.average(factors, weights=targets.weights)
    return replace(
        validation,
        targets=targets._replace(weights=targets.weights * factors),
        efficiency=1
        / np.average(factors**2, weights=targets.weights),  # Kish's formula.
    )
