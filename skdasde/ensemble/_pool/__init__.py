"""The `estimators` parameter as an object: a list, a forest or precomputed outputs."""

from typing import Any

from sklearn.base import BaseEstimator, clone

from ..._utils.routing import BaseSearchCV, Params
from .._targets import TargetInfo
from .base import Pool
from .entries import check_list, find_prefit_members, is_list, list_entries
from .estimator_list import ListPool
from .forest import ForestPool, check_forest, is_forest
from .member import check_estimator_type, is_fitted
from .precomputed import PrecomputedPool


def check_pool(
    estimators: Any, cv: Any, reserved_names: list[str], *, classifier: bool
) -> None:
    """Run the checks of `estimators` and `cv` that do not need the data."""
    if is_list(estimators):
        check_list(estimators, cv, reserved_names, classifier=classifier)
        return
    if is_forest(estimators):
        check_estimator_type("estimators", estimators, classifier=classifier)
        check_forest(estimators)
    elif isinstance(estimators, BaseSearchCV):
        raise ValueError(
            "estimators must be a list of models, got a search. Pass make_pool(search) to "
            "select among its candidates, or [search] to use it as one member."
        )
    elif not (isinstance(estimators, str) and estimators == "precomputed"):
        raise ValueError(
            "estimators must be a list of models, a fitted forest or bagger, or "
            f"'precomputed', got {estimators!r}."
        )
    if not isinstance(cv, str):
        kind = "forest" if is_forest(estimators) else "precomputed"
        raise ValueError(f"cv={cv!r} refits members, which a {kind} pool cannot do.")


def find_prefit_estimators(estimators: Any, cv: Any) -> dict[str, BaseEstimator]:
    """Return the estimators that `fit` uses without refitting, by name."""
    if is_forest(estimators):
        return {"estimators": estimators}
    return find_prefit_members(estimators, cv)


def build_pool(estimators: Any, X: Any, target_info: TargetInfo) -> Pool:
    if is_list(estimators):
        return ListPool.from_list(estimators, X, target_info)
    if is_forest(estimators):
        return ForestPool.from_forest(estimators, X, target_info)
    return PrecomputedPool.from_table(X, target_info)


def apply_member_params(
    estimators: Any, params: Params, reserved_names: list[str]
) -> tuple[Any, Params]:
    """Apply ``name`` and ``name__param`` keys; return the new pool and the other keys."""
    entries = {entry.name: entry for entry in list_entries(estimators)}
    other_params = dict(params)
    # The shorter key comes first, so a member is replaced before its parameters are set.
    for key in sorted(params, key=len):
        name, _, inner_key = key.partition("__")
        if name == "estimators" and is_forest(estimators):
            _check_is_tunable(estimators, name, key)
        if name in reserved_names or name not in entries:
            continue
        value = other_params.pop(key)
        if inner_key:
            if entries[name].is_dropped:
                raise ValueError(
                    f"{key} could have no effect, since {name!r} is 'drop'."
                )
            _check_is_tunable(entries[name].estimator, name, key)
            value = clone(entries[name].estimator).set_params(**{inner_key: value})
        entries[name] = entries[name]._replace(estimator=value)
        estimators = [entry.to_tuple() for entry in entries.values()]
    return estimators, other_params


def _check_is_tunable(estimator: BaseEstimator, name: str, key: str) -> None:
    if is_fitted(estimator):
        raise ValueError(
            f"{key} could have no effect, since {name!r} is already fitted. Pass an "
            "unfitted member to tune it."
        )
