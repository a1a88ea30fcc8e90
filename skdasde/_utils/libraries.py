"""The roles of each library's parameters, which apply only to that library's classes.

A library is recognised by the modules of a class and its bases, so none is imported.
"""

from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from inspect import Parameter
from typing import Any

from .estimators import get_parameters, list_libraries


class Role(Enum):
    COLUMN_INDEX = auto()  # The index of one column.
    COLUMN_LIST = auto()  # Names, indices or a mask of some columns.
    COLUMN_VALUES = auto()  # A value for each column, or a dict for some columns.
    UNSUPPORTED = auto()  # Refers to columns in a form that is not remapped.
    TREE_COUNT = auto()
    LEARNING_RATE = auto()
    CALLBACKS = auto()  # Code that runs at each boosting iteration.


# The names for each role, in `__init__` and in `fit`. `n_estimators` comes last, since
# its aliases override it.
PARAMETERS: dict[str, dict[Role, tuple[str, ...]]] = {
    "catboost": {
        Role.COLUMN_LIST: ("cat_features", "embedding_features", "text_features"),
        Role.COLUMN_VALUES: ("monotone_constraints",),
        Role.UNSUPPORTED: (
            "feature_weights",
            "first_feature_use_penalties",
            "fixed_binary_splits",
            "ignored_features",
            "input_borders",
            "per_feature_ctr",
            "per_float_feature_quantization",
            "per_object_feature_penalties",
        ),
        Role.TREE_COUNT: ("iterations", "num_boost_round", "num_trees", "n_estimators"),
        Role.LEARNING_RATE: ("learning_rate", "eta"),
    },
    "imblearn": {
        Role.COLUMN_LIST: ("categorical_features",),
        Role.TREE_COUNT: ("n_estimators",),
    },
    "lightgbm": {
        Role.COLUMN_LIST: (
            "cat_column",
            "cat_feature",
            "categorical_column",
            "categorical_feature",
            "categorical_features",
        ),
        Role.COLUMN_VALUES: (
            "mc",
            "monotone_constraint",
            "monotone_constraints",
            "monotonic_cst",
        ),
        Role.UNSUPPORTED: (
            "blacklist",
            "cegb_penalty_feature_coupled",
            "cegb_penalty_feature_lazy",
            "fc",
            "feature_contri",
            "feature_contrib",
            "feature_name",
            "feature_penalty",
            "forced_splits",
            "forced_splits_file",
            "forced_splits_filename",
            "forcedbins_filename",
            "forcedsplits_filename",
            "fp",
            "fs",
            "ignore_column",
            "ignore_feature",
            "interaction_constraints",
            "max_bin_by_feature",
        ),
        Role.TREE_COUNT: (
            "num_iterations",
            "max_iter",
            "n_iter",
            "nrounds",
            "num_boost_round",
            "num_iteration",
            "num_round",
            "num_rounds",
            "num_tree",
            "num_trees",
            "n_estimators",
        ),
        Role.LEARNING_RATE: ("learning_rate", "eta", "shrinkage_rate"),
        Role.CALLBACKS: ("callbacks",),
    },
    "skdasde": {
        Role.COLUMN_LIST: ("always_keep",),
        Role.UNSUPPORTED: ("feature_groups",),
    },
    "sklearn": {
        Role.COLUMN_LIST: ("categorical_features",),
        Role.COLUMN_VALUES: (
            "categories",
            "drop",
            "min_categories",
            "monotonic_cst",
            "n_bins",
        ),
        Role.UNSUPPORTED: ("interaction_cst", "length_scale", "metric_params"),
        Role.TREE_COUNT: ("n_estimators",),
        Role.LEARNING_RATE: ("learning_rate",),
    },
    "xgboost": {
        Role.COLUMN_VALUES: ("feature_types", "monotone_constraints"),
        Role.UNSUPPORTED: ("feature_weights", "interaction_constraints"),
        Role.TREE_COUNT: ("n_estimators",),
        Role.LEARNING_RATE: ("learning_rate", "eta"),
        Role.CALLBACKS: ("callbacks",),
    },
}
# The number of trees when no parameter sets it.
DEFAULT_TREE_COUNTS = {"catboost": 1000, "xgboost": 100}


def _get_library(definition: Callable[..., Any]) -> str:
    return definition.__module__.partition(".")[0]


@cache
def _has_parameter(definition: Callable[..., Any], name: str) -> bool:
    return any(
        parameter.name == name or parameter.kind is Parameter.VAR_KEYWORD
        for parameter in get_parameters(definition).values()
    )


def find_libraries(estimator: Any, name: str) -> set[str]:
    """Return the libraries in `PARAMETERS` from which it has the parameter `name`."""
    return {
        _get_library(base)
        for base in type(estimator).__mro__
        if _get_library(base) in PARAMETERS and _has_parameter(base, name)
    }


def list_parameters(estimator: Any, role: Role) -> tuple[str, ...]:
    """Return the names of its parameters that have this role, whether set or not."""
    libraries = list_libraries(estimator)
    return tuple(
        name
        for library in libraries
        for name in PARAMETERS.get(library, {}).get(role, ())
        if library in find_libraries(estimator, name)
    )


def has_unknown_fit_parameter(estimator: Any, name: str) -> bool:
    """Return whether its `fit` takes `name`, and is from no library in `PARAMETERS`."""
    fit = getattr(type(estimator), "fit", None)
    if fit is None or _get_library(fit) in PARAMETERS:
        return False
    return _has_parameter(fit, name)
