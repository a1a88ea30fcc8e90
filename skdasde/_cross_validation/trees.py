"""Copies of forests and boosters with fewer trees."""

from numbers import Integral, Real

from sklearn.base import BaseEstimator
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.utils.metadata_routing import get_routing_for_object

from .._utils.estimators import (
    clone_with_nested,
    iter_grid_entries,
)
from .._utils.libraries import (
    DEFAULT_TREE_COUNTS,
    Role,
    find_libraries,
    list_parameters,
)
from .._utils.routing import Params

# The tree count of the reduced model that screens subsets.
SCREENING_TREES = 8
# Fewer trees need a higher learning rate, but above this a booster overshoots.
MAX_LEARNING_RATE = 0.3
HISTOGRAM_BOOSTERS = (HistGradientBoostingClassifier, HistGradientBoostingRegressor)


def _list_count_parameters(model: BaseEstimator) -> tuple[str, ...]:
    if isinstance(model, HISTOGRAM_BOOSTERS):
        return ("max_iter",)
    return list_parameters(model, Role.TREE_COUNT)


def _get_set_params(model: BaseEstimator, names: tuple[str, ...]) -> Params:
    params = model.get_params(deep=False)
    return {name: params[name] for name in names if params.get(name) is not None}


def _count_trees(model: BaseEstimator) -> int:
    """Return 0 unless `model` is a forest or booster of a known library."""
    for count in _get_set_params(model, _list_count_parameters(model)).values():
        return int(count) if isinstance(count, Integral) else 0
    libraries = find_libraries(model, "n_estimators")
    return max((DEFAULT_TREE_COUNTS.get(name, 0) for name in libraries), default=0)


def _has_boosting_callbacks(model: BaseEstimator) -> bool:
    """Check the constructor, and the metadata requests through which `fit` gets any."""
    return any(
        model.get_params(deep=False).get(name)
        or get_routing_for_object(model).fit.requests.get(name)
        for name in list_parameters(model, Role.CALLBACKS)
    )


def _clone_with_reducible(
    estimator: BaseEstimator,
) -> tuple[BaseEstimator, list[BaseEstimator]]:
    """Return a clone, and its forests and boosters whose tree count can be lowered.

    A parameter grid would override the new count or learning rate. A callback can do so
    too, or hold a schedule for the original count.
    """
    model, nested = clone_with_nested(estimator)
    tuned_names = {name for inner in nested for name, _ in iter_grid_entries(inner)}
    return model, [
        inner
        for inner in nested
        if _count_trees(inner)
        and not _has_boosting_callbacks(inner)
        and tuned_names.isdisjoint(
            _list_count_parameters(inner) + list_parameters(inner, Role.LEARNING_RATE)
        )
    ]


def estimate_screening_speedup(estimator: BaseEstimator) -> float:
    """Return the factor by which `reduce_tree_counts` lowers the largest tree count."""
    _, nested = _clone_with_reducible(estimator)
    return max([SCREENING_TREES, *map(_count_trees, nested)]) / SCREENING_TREES


def reduce_tree_counts(
    estimator: BaseEstimator, n_trees: int = SCREENING_TREES
) -> BaseEstimator:
    """Return a clone whose reducible forests and boosters have at most `n_trees`."""
    model, nested = _clone_with_reducible(estimator)
    for inner in nested:
        _reduce_tree_count(inner, n_trees)
    return model


def _reduce_tree_count(model: BaseEstimator, n_trees: int) -> None:
    count = _count_trees(model)
    if count <= n_trees:
        return
    count_names = _get_set_params(model, _list_count_parameters(model))
    changes: Params = dict.fromkeys(count_names or ["n_estimators"], n_trees)
    rate_names = list_parameters(model, Role.LEARNING_RATE)
    rates = _get_set_params(model, rate_names)
    if rate_names and not rates:  # CatBoost's default can be 0.03 for any tree count.
        changes["learning_rate"] = MAX_LEARNING_RATE
    for name, rate in rates.items():
        if isinstance(rate, Real) and float(rate) < MAX_LEARNING_RATE:
            changes[name] = min(float(rate) * count / n_trees, MAX_LEARNING_RATE)
    # With few trees, some samples lack an out-of-bag prediction.
    if model.get_params(deep=False).get("oob_score"):
        changes["oob_score"] = False
    model.set_params(**changes)
