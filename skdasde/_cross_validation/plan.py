"""The choice of how much of a fit the subsets share, and the memory that it may use."""

from dataclasses import dataclass
from functools import lru_cache
from numbers import Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn import (
    config_context,
    cross_decomposition,
    discriminant_analysis,
    ensemble,
    kernel_ridge,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    svm,
    tree,
)
from sklearn.base import BaseEstimator
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import has_fit_parameter

from .._utils.dataframes import (
    NUMERIC_KINDS,
    is_frame,
    to_float_array,
    to_frame,
    to_numeric_array,
)
from .._utils.estimators import list_steps
from .._utils.routing import Params, is_routing_enabled
from .column_params import ModelFactory
from .solvers import MAX_ABS_VALUE, SubsetSolver, find_solver
from .spec import CrossValidationSpec

# Each transforms a column independently of the others, so one fit serves all subsets.
COLUMN_WISE_STEPS = (
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    SimpleImputer,
    StandardScaler,
    VarianceThreshold,
)
# Their models convert a numeric dataframe to an array, which is faster done once.
ARRAY_MODEL_PACKAGES = (
    cross_decomposition,
    discriminant_analysis,
    ensemble,
    kernel_ridge,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    svm,
    tree,
)


@dataclass(frozen=True)
class MemoryLimits:
    """Upper bounds on the arrays of a cross-validation."""

    # The cached folds hold this many values, or this many copies of X if that is more.
    cached_values: int = 5 * 10**7
    cached_copies: int = 2
    # A dense copy of a sparse X, and the size that takes as long as one subset's fits.
    dense_bytes: int = 4 * 10**8
    dense_bytes_per_subset: int = 15 * 10**5
    # The masks of one batch, and the scores or pooled predictions collected for it.
    batch_values: int = 2**22
    # The predictions of one solver call, which stay in the CPU cache.
    predicted_values: int = 2**17


LIMITS = MemoryLimits()


class Step(NamedTuple):
    """A pipeline step and its `fit` parameters, without the step's prefix."""

    estimator: BaseEstimator
    fit_params: Params


class ExecutionPlan(NamedTuple):
    """What each fold does with `X`.

    It fits `shared_steps` once. It then fits `final_step` for each subset, unless a
    solver of `solver_type`, with `sample_weight`, computes that step's predictions.
    """

    X: Any
    final_step: Step
    shared_steps: tuple[Step, ...] = ()
    solver_type: type[SubsetSolver] | None = None
    sample_weight: np.ndarray | None = None


def make_plan(
    spec: CrossValidationSpec, factory: ModelFactory, subset_sizes: np.ndarray | None
) -> ExecutionPlan:
    """Choose a solver, or else shared preprocessing, or else fits of the whole estimator.

    `subset_sizes` are those of all future subsets, if known.
    """
    steps = None if factory.refers_to_columns else _split_into_steps(spec)
    if steps is not None:
        shared_steps, final_step = tuple(steps[:-1]), steps[-1]
        if plan := _make_solver_plan(spec, shared_steps, final_step, subset_sizes):
            return plan
        if (X := _to_equivalent_array(spec.X)) is not None:
            X = np.ascontiguousarray(X) if shared_steps else X
            return ExecutionPlan(X, final_step, shared_steps)
    return ExecutionPlan(spec.X, Step(spec.estimator, spec.fit_params))


def _split_into_steps(spec: CrossValidationSpec) -> list[Step] | None:
    """Return the steps, if fitting them separately on an array changes no result."""
    estimator = spec.estimator
    if not all(scorer.uses_only_predictions for scorer in spec.scorers.values()):
        return None
    *transformers, model = list_steps(estimator)
    if not all(map(_is_column_wise, transformers)) or not _is_array_model(model):
        return None
    if any(map(_has_callbacks, [estimator, *transformers])):
        return None
    if type(estimator) is not Pipeline:
        return [Step(estimator, spec.fit_params)]
    if not _is_valid_pipeline(estimator):
        return None
    steps = _distribute_fit_params(estimator, spec.fit_params)
    if steps is None or not all(
        has_fit_parameter(transformer, name)
        for transformer, fit_params in steps[:-1]
        for name in fit_params
    ):
        return None
    return steps


def _make_solver_plan(
    spec: CrossValidationSpec,
    shared_steps: tuple[Step, ...],
    final_step: Step,
    subset_sizes: np.ndarray | None,
) -> ExecutionPlan | None:
    solver_type = find_solver(final_step.estimator) if spec.y.ndim == 1 else None
    if solver_type is None:
        return None
    if not all(
        _has_valid_params(step.estimator) for step in (*shared_steps, final_step)
    ):
        return None
    has_scaler = any(_is_scaler(step.estimator) for step in shared_steps)
    if solver_type.requires_scaler and not has_scaler:
        return None
    weights = _extract_weights(final_step.fit_params, len(spec.y))
    if final_step.fit_params and (
        weights is None or not solver_type.supports_sample_weight
    ):
        return None
    X = spec.X
    only_filters = all(
        type(step.estimator) is VarianceThreshold for step in shared_steps
    )
    if sparse.issparse(X) and solver_type.supports_sparse and only_filters:
        X = _convert_sparse_if_small(X, subset_sizes)
    X = to_numeric_array(X, parse_objects=True)
    if X is None or (X.dtype.kind == "f" and X.dtype not in (np.float32, np.float64)):
        return None
    X = np.ascontiguousarray(X)
    return ExecutionPlan(X, final_step, shared_steps, solver_type, weights)


def _convert_sparse_if_small(X: Any, subset_sizes: np.ndarray | None) -> Any:
    """Return a dense copy, boolean if X is binary, or X itself if that is too large."""
    is_binary = ((X.data == 0) | (X.data == 1)).all()
    dtype = np.dtype(bool) if is_binary else X.dtype
    max_bytes = LIMITS.dense_bytes
    if subset_sizes is not None:
        max_bytes = min(max_bytes, len(subset_sizes) * LIMITS.dense_bytes_per_subset)
    n_bytes = X.shape[0] * X.shape[1] * dtype.itemsize
    return X.astype(dtype).toarray() if n_bytes <= max_bytes else X


def _to_equivalent_array(X: Any) -> np.ndarray | None:
    """Convert X to an array, unless a subset of its columns would lose its dtype.

    Some models treat categories and booleans specially, and most keep float32.
    """
    if not is_frame(X):
        is_numeric = isinstance(X, np.ndarray) and X.dtype.kind in NUMERIC_KINDS
        return X if is_numeric else None
    dtypes = set(to_frame(X).schema.values())
    is_float64 = all(dtype == nw.Float64 or dtype.is_integer() for dtype in dtypes)
    return to_float_array(X) if is_float64 or dtypes == {nw.Float32()} else None


def _has_valid_params(model: BaseEstimator) -> bool:
    model_type: type = type(model)
    params = model.get_params()
    seed = params.get("random_state")
    if isinstance(seed, int) and 0 <= seed < 2**32:
        del params["random_state"]  # Each new seed would miss the cache.
    if isinstance(params.get("class_weight"), dict):
        del params["class_weight"]  # It is not hashable, and `fit` checks its items.
    return _accepts_params(model_type, **params)


@lru_cache(typed=True)
def _accepts_params(model_type: type, /, **params: Any) -> bool:
    """Run scikit-learn's parameter validation, which a solver would skip.

    It has no public entry point, but `fit` runs it before it rejects ``X=None``.
    """
    try:
        with config_context(skip_parameter_validation=False):
            model_type(**params).fit(None, None)
    except Exception as error:
        return type(error).__name__ != "InvalidParameterError"
    return True


def _is_valid_pipeline(pipeline: Pipeline) -> bool:
    """Run the checks of `Pipeline.fit`, which fitting the steps directly would skip."""
    steps = [(name, "passthrough") for name, _ in pipeline.steps]
    try:
        Pipeline(**pipeline.get_params(deep=False) | {"steps": steps}).fit(None)
    except TypeError, ValueError:
        return False
    return True


def _has_callbacks(estimator: BaseEstimator) -> bool:
    # `set_callbacks` has no public getter.
    return bool(getattr(estimator, "_skl_callbacks", None))


def _extract_weights(fit_params: Params, n_samples: int) -> np.ndarray | None:
    """Return `sample_weight`, if it is the only parameter and valid for every model."""
    if list(fit_params) != ["sample_weight"]:
        return None
    weights = np.asarray(fit_params["sample_weight"])
    if weights.shape != (n_samples,) or weights.dtype.kind not in NUMERIC_KINDS:
        return None
    weights = weights.astype(float)
    return weights if ((weights >= 0) & (weights < MAX_ABS_VALUE)).all() else None


def _is_column_wise(step: BaseEstimator) -> bool:
    if type(step) not in COLUMN_WISE_STEPS:
        return False
    adds_columns = isinstance(step, SimpleImputer) and step.add_indicator
    return not adds_columns and _has_scalar_params(step)


def _is_scaler(step: BaseEstimator) -> bool:
    """Return whether the output of `step` is independent of its columns' units."""
    if isinstance(step, StandardScaler):
        return step.with_std
    if isinstance(step, RobustScaler):
        return step.with_scaling
    return isinstance(step, MaxAbsScaler | MinMaxScaler)


def _is_array_model(model: BaseEstimator) -> bool:
    name = type(model).__name__
    exported = (vars(package).get(name) for package in ARRAY_MODEL_PACKAGES)
    return type(model) in exported and _has_scalar_params(model)


def _has_scalar_params(step: BaseEstimator) -> bool:
    """Return whether it holds no estimator, function or list that could use a name."""
    params = step.get_params(deep=False)
    params.pop("class_weight", None)
    return all(
        all(isinstance(item, Number) for item in value)
        if isinstance(value, tuple)
        else isinstance(value, str | Number | None)
        for value in params.values()
    )


def _distribute_fit_params(pipeline: Pipeline, fit_params: Params) -> list[Step] | None:
    """Return each step with its `fit` parameters, or None if one belongs to no step."""
    steps = {
        name: Step(estimator, {})
        for name, estimator in pipeline.steps
        if estimator not in (None, "passthrough")
    }
    if fit_params and is_routing_enabled():
        routed = process_routing(pipeline, "fit", **fit_params)
        final_name = list(steps)[-1]
        for name, step in steps.items():
            method = "fit" if name == final_name else "fit_transform"
            step.fit_params.update(routed[name][method])
        return list(steps.values())
    for key, value in fit_params.items():
        name, _, parameter = key.partition("__")
        if name not in steps:
            return None
        steps[name].fit_params[parameter] = value
    return list(steps.values())
