"""Inspecting, unwrapping, traversing and cloning the user's estimators."""

from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from copy import copy, deepcopy
from functools import partial
from inspect import Parameter, signature
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

GRID_PARAMETERS = ("param_grid", "param_distributions")
# Their estimators write to the input of `predict` only if a parameter says so.
KNOWN_LIBRARIES = ("catboost", "imblearn", "lightgbm", "skdasde", "sklearn", "xgboost")
COPY_PARAMETERS = ("copy", "copy_X", "copy_x")
# They add random noise to break ties.
RANDOM_SCORE_FUNCTIONS = (mutual_info_classif, mutual_info_regression)


def get_parameters(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    """Return its parameters, even if only a type checker can resolve an annotation."""
    return signature(function, annotation_format=Format.FORWARDREF).parameters


def is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def has_tags(value: Any) -> bool:
    """Return whether `get_tags` applies, as it does to CatBoost without `BaseEstimator`."""
    return hasattr(value, "__sklearn_tags__") and not isinstance(value, type)


def copy_estimator[Estimator](estimator: Estimator) -> Estimator:
    """Return a shallow copy that holds no reference to `estimator` or its clone source.

    After a ``set_*_request`` call, scikit-learn stores a request whose `owner` is the
    estimator that it was called on, and `clone` keeps that owner.
    """
    duplicate = copy(estimator)
    request = vars(duplicate).get("_metadata_request")
    if request is not None:
        new_owner = {id(request.owner): type(estimator).__name__}
        vars(duplicate)["_metadata_request"] = deepcopy(request, new_owner)
    return duplicate


def list_libraries(estimator: Any) -> list[str]:
    """Return the top-level packages of its class and then of its base classes."""
    modules = (base.__module__ for base in type(estimator).__mro__)
    return list(dict.fromkeys(module.partition(".")[0] for module in modules))


def unwrap_frozen(estimator: Any) -> Any:
    while isinstance(estimator, FrozenEstimator):
        estimator = estimator.estimator
    return estimator


def get_score_method(estimator: Any) -> Callable[..., float]:
    """Return the `score` method that computes the score: a pipeline's is its last step's."""
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[-1][1]
    return estimator.score


def get_final_estimator(estimator: Any) -> Any:
    """Return the fitted model at the end of any pipelines, searches and other wrappers."""
    estimator = unwrap_frozen(estimator)
    if isinstance(estimator, Pipeline):
        return get_final_estimator(estimator.steps[-1][1])
    for name in ("best_estimator_", "estimator_"):
        if hasattr(estimator, name):
            return get_final_estimator(getattr(estimator, name))
    return estimator


def list_steps(estimator: BaseEstimator) -> list[BaseEstimator]:
    """Return a `Pipeline`'s steps. A subclass may override `fit`, so it is one step."""
    if type(estimator) is not Pipeline:
        return [estimator]
    return [step for _, step in estimator.steps if step not in (None, "passthrough")]


def iter_leaves(value: Any) -> Iterator[Any]:
    """Yield the items of nested lists, tuples and dicts, or else `value` itself."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_leaves(item)
    else:
        yield value


def iter_nested_estimators(estimator: BaseEstimator) -> Iterator[BaseEstimator]:
    """Yield `estimator` and all nested estimators, also those in parameter grids."""
    yield estimator
    for inner in filter(is_estimator, iter_leaves(estimator.get_params(deep=False))):
        yield from iter_nested_estimators(inner)


def iter_grid_entries(search: BaseEstimator) -> Iterator[tuple[str, Any]]:
    """Yield each name that a search tunes, without prefixes, and its listed values."""
    params = search.get_params(deep=False)
    for parameter in GRID_PARAMETERS:
        grids = params.get(parameter) or []
        for grid in [grids] if isinstance(grids, Mapping) else grids:
            for key, values in grid.items():
                is_listed = isinstance(values, list | tuple | np.ndarray)
                yield key.rpartition("__")[2], values if is_listed else []


def may_overwrite_input(estimator: Any) -> bool:
    """Return whether a prediction may write to X: by ``copy=False``, or in unknown code."""
    if not is_estimator(estimator) or not _is_library_code(estimator):
        return True
    params = estimator.get_params(deep=False)
    if any(params.get(name, True) is False for name in COPY_PARAMETERS):
        return True
    is_search = any(name in params for name in GRID_PARAMETERS)
    if is_search and any(n in COPY_PARAMETERS for n, _ in iter_grid_entries(estimator)):
        return True
    return any(
        may_overwrite_input(value)
        if hasattr(value, "fit") or hasattr(value, "predict")
        else callable(value) and not _is_library_code(value)
        for value in iter_leaves(params)
    )


def _is_library_code(value: Any) -> bool:
    """Return whether it is from one of `KNOWN_LIBRARIES`, or a NumPy ufunc or dtype."""
    is_dtype = isinstance(value, type) and issubclass(value, np.generic | float | int)
    if is_dtype or isinstance(value, np.ufunc):
        return True
    return str(getattr(value, "__module__", "")).partition(".")[0] in KNOWN_LIBRARIES


def clone_with_nested(
    estimator: BaseEstimator,
) -> tuple[BaseEstimator, list[BaseEstimator]]:
    """Return a clone, and those of its nested estimators that are safe to modify.

    A clone shares frozen estimators and fitted ensemble members with the original.
    """
    model = clone(estimator)
    originals = {id(inner): inner for inner in iter_nested_estimators(estimator)}
    nested = iter_nested_estimators(model)
    return model, [inner for inner in nested if id(inner) not in originals]


def clone_with_seed(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """Return a clone in which every unset `random_state` is `seed`.

    That includes those of splitters and score functions.
    """
    model, nested = clone_with_nested(estimator)
    for inner in nested:
        params = inner.get_params(deep=False)
        if params.get("random_state", seed) is None:
            inner.set_params(random_state=seed)
        elif isinstance(inner, TargetEncoder):
            _seed_target_encoder(inner, seed, stratify=is_classifier(model))
        if params.get("score_func") in RANDOM_SCORE_FUNCTIONS:
            inner.set_params(score_func=partial(inner.score_func, random_state=seed))
        for splitter in filter(_is_unseeded_splitter, iter_leaves(params)):
            splitter.random_state = seed  # `clone` has copied it.
    return model


def _is_unseeded_splitter(value: Any) -> bool:
    return (
        hasattr(value, "get_n_splits")
        and getattr(value, "shuffle", True)
        and getattr(value, "random_state", 0) is None
    )


def _seed_target_encoder(encoder: TargetEncoder, seed: int, *, stratify: bool) -> None:
    """Replace an integer `cv`, which shuffles; its `random_state` is deprecated."""
    shuffles = getattr(encoder, "shuffle", True)
    is_seeded = getattr(encoder, "random_state", "deprecated") != "deprecated"
    if shuffles and not is_seeded and isinstance(encoder.cv, Integral | None):
        splitter_type = StratifiedKFold if stratify else KFold
        encoder.cv = splitter_type(encoder.cv or 5, shuffle=True, random_state=seed)
