"""Remapping of the constructor and `fit` parameters that refer to columns."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from .._utils.dataframes import (
    check_table,
    get_column_names,
    is_frame,
    iter_columns,
    take_columns,
)
from .._utils.estimators import iter_grid_entries, iter_nested_estimators
from .._utils.libraries import (
    Role,
    find_libraries,
    has_unknown_fit_parameter,
    list_parameters,
)
from .._utils.routing import Params, is_routing_enabled
from .column_mapping import (
    IMPUTERS,
    ColumnMapping,
    convert_like,
    map_through_step,
    trace_columns,
)
from .probing import infer_column_role, is_sequence

# `fit` parameters that hold validation data: tables, or (X, y) pairs.
VALIDATION_TABLES = ("X_val", "eval_X")
VALIDATION_PAIRS = ("eval_set",)
# Values of a column parameter that name a rule, and no column.
KEYWORDS = {
    "",
    "auto",
    "first",
    "from_dtype",
    "if_binary",
    "no_interactions",
    "pairwise",
}

# The output of `trace_columns`.
type Owners = list[tuple[BaseEstimator, ColumnMapping]]


class ColumnParam(NamedTuple):
    """A parameter that refers to columns. `owner_index` is an index into `Owners`."""

    owner_index: int
    name: str
    role: Role

    def remap_value(self, value: Any, owners: Owners) -> Any:
        owner, mapping = owners[self.owner_index]
        parameter = f"{self.name} of {type(owner).__name__}"
        return _remap_value(self.role, value, mapping, parameter)


class ModelFactory:
    """Makes the estimator and the `fit` parameters for a subset of the columns of `X`.

    The constructor raises `ValueError` for a parameter that cannot be remapped.
    """

    def __init__(
        self, estimator: BaseEstimator, X: Any, y: np.ndarray, fit_params: Params
    ) -> None:
        self.estimator = estimator
        self._n_samples = X.shape[0]
        imputes = any(isinstance(p, IMPUTERS) for p in estimator.get_params().values())
        self.full_mapping = ColumnMapping(
            is_selected=np.ones(X.shape[1], bool),
            names=get_column_names(X),
            X=X,
            y=y,
            has_empty_column=imputes and _has_empty_column(X),
        )
        model = clone(estimator)
        owners = list(trace_columns(model, self.full_mapping))
        _check_grids(owners)
        self._init_params = list(_find_init_params(owners))
        self._unaliased_keys = {key: _resolve_alias(model, key) for key in fit_params}
        self._fit_params = dict(self._find_fit_params(fit_params))
        # Remapping for all columns raises the errors that every subset would.
        self._remap_init_params(owners)
        self.refers_to_columns = bool(
            self._remap_fit_params(fit_params, self.full_mapping)
            or self._init_params
            or any(isinstance(owner, ColumnTransformer) for owner, _ in owners)
        )

    def make_model(
        self, columns: np.ndarray, fit_params: Params
    ) -> tuple[BaseEstimator, Params]:
        """Return a clone of the estimator and a copy of `fit_params`, both remapped."""
        model = clone(self.estimator)
        if self.refers_to_columns:
            is_selected = np.zeros(self.full_mapping.n_columns, bool)
            is_selected[columns] = True
            mapping = self.full_mapping._replace(is_selected=is_selected)
            self._remap_init_params(list(trace_columns(model, mapping)))
            fit_params = fit_params | self._remap_fit_params(fit_params, mapping)
        return model, copy_params(fit_params)

    def _remap_init_params(self, owners: Owners) -> None:
        """Set the constructor parameters that refer to columns, in place."""
        for param in self._init_params:
            owner, _ = owners[param.owner_index]
            value = owner.get_params(deep=False)[param.name]
            owner.set_params(**{param.name: param.remap_value(value, owners)})
        for owner, mapping in owners:
            if isinstance(owner, ColumnTransformer):
                owner.transformers = [
                    (name, transformer, _remap_selection(selection, mapping, name))
                    for name, transformer, selection in owner.transformers
                ]

    def _find_fit_params(self, fit_params: Params) -> Iterator[tuple[str, ColumnParam]]:
        for key, value in fit_params.items():
            is_per_sample = is_sequence(value) and len(value) == self._n_samples
            name, *recipient = self._resolve_key(key, self.full_mapping)
            for index, (owner, mapping) in enumerate(trace_columns(*recipient)):
                role = _look_up_role(owner, name, value)
                if not (role or is_per_sample) and has_unknown_fit_parameter(
                    owner, name
                ):
                    role = infer_column_role(owner, name, value, mapping, in_fit=True)
                if role is not None:
                    yield key, ColumnParam(index, name, role)
                    break

    def _remap_fit_params(self, fit_params: Params, mapping: ColumnMapping) -> Params:
        """Return the remapped values of those that refer to columns or contain some."""
        remapped = {}
        for key, value in fit_params.items():
            name, recipient, recipient_mapping = self._resolve_key(key, mapping)
            if value is not None and self._is_validation_data(name, value):
                remapped[key] = _select_validation_data(name, value, recipient_mapping)
            elif key in self._fit_params:
                owners = list(trace_columns(recipient, recipient_mapping))
                remapped[key] = self._fit_params[key].remap_value(value, owners)
        return remapped

    def _resolve_key(
        self, key: str, mapping: ColumnMapping
    ) -> tuple[str, BaseEstimator, ColumnMapping | None]:
        """Return a `fit` parameter's bare name, the step that gets it, and its mapping."""
        key = self._unaliased_keys[key]
        return key.rpartition("__")[2], *_find_recipient(self.estimator, key, mapping)

    def _is_validation_data(self, name: str, value: Any) -> bool:
        if name in VALIDATION_TABLES or name in VALIDATION_PAIRS:
            return True
        # Under another name, it is a table with the columns of X and other samples.
        X = value[0] if _is_pair(value) else value
        if not _is_table(X) or name.lower().startswith("y"):
            return False
        n_samples, n_columns = X.shape
        return n_columns == self.full_mapping.n_columns and n_samples != self._n_samples


def copy_params(params: Params) -> Params:
    """Copy the arrays in `params`, since a model or scorer may overwrite them."""
    return {name: _copy_arrays(value) for name, value in params.items()}


def _copy_arrays(value: Any) -> Any:
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(map(_copy_arrays, value))
    return value


def _has_empty_column(X: Any) -> bool:
    if not (is_frame(X) or isinstance(X, np.ndarray)):
        return False
    return any(pd.isna(values).all() for _, values in iter_columns(X))


def _find_init_params(owners: Owners) -> Iterator[ColumnParam]:
    for index, (owner, mapping) in enumerate(owners):
        for name, value in owner.get_params(deep=False).items():
            if role := _find_init_role(owner, name, value, mapping):
                yield ColumnParam(index, name, role)


def _check_grids(owners: Owners) -> None:
    """Raise if a search would set a parameter to a value that refers to columns."""
    for search, search_mapping in owners:
        for name, values in iter_grid_entries(search):
            for owner, mapping in trace_columns(search, search_mapping):
                if any(
                    _find_init_role(owner, name, value, mapping) for value in values
                ):
                    raise _make_unsupported_error(f"{name} in a parameter grid")


def _find_init_role(
    owner: BaseEstimator, name: str, value: Any, mapping: ColumnMapping
) -> Role | None:
    """Look up a constructor parameter in its library's table, or else probe it."""
    if find_libraries(owner, name):
        return _look_up_role(owner, name, value)
    if name in owner.get_params(deep=False):
        return infer_column_role(owner, name, value, mapping, in_fit=False)
    return None


def _look_up_role(owner: BaseEstimator, name: str, value: Any) -> Role | None:
    """Return how a parameter of a known library refers to columns, if it does."""
    if name == "metric_params" and isinstance(value, Mapping):
        is_set = any(np.ndim(item) > 0 for item in value.values())
    elif isinstance(value, str):
        is_set = value not in KEYWORDS
    else:
        is_set = isinstance(value, Iterable)
    for role in (Role.COLUMN_LIST, Role.COLUMN_VALUES, Role.UNSUPPORTED):
        if is_set and name in list_parameters(owner, role):
            return role
    return None


def _resolve_alias(model: BaseEstimator, key: str) -> str:
    """Return `name` if an estimator has ``set_fit_request(name=key)``, or else `key`."""
    for inner in iter_nested_estimators(model) if is_routing_enabled() else ():
        request = get_routing_for_object(inner)
        if isinstance(request, MetadataRequest):
            for name, alias in request.fit.requests.items():
                if alias == key:
                    return name
    return key


def _find_recipient(
    model: BaseEstimator, key: str, mapping: ColumnMapping | None
) -> tuple[BaseEstimator, ColumnMapping | None]:
    """Return the step that gets a `fit` parameter, and the columns that it refers to."""
    if not isinstance(model, Pipeline):
        inner = getattr(model, "estimator", None)
        return (
            (model, mapping) if inner is None else _find_recipient(inner, key, mapping)
        )
    step_name, _, inner_key = key.partition("__")
    if (inner_key or key) in (model.transform_input or ()):  # It is transformed like X.
        return model, mapping
    for name, step in model.steps[:-1]:
        if name == step_name:
            return _find_recipient(step, inner_key, mapping)
        mapping = map_through_step(step, mapping)
    return _find_recipient(model.steps[-1][1], inner_key or key, mapping)


def _make_unsupported_error(parameter: str) -> ValueError:
    return ValueError(
        f"{parameter} refers to columns in a form that cannot be remapped to a subset. "
        "Leave it unset during feature selection."
    )


def _remap_value(role: Role, value: Any, mapping: ColumnMapping, parameter: str) -> Any:
    """Return a parameter's value for the subset. Errors name `parameter`."""
    if role is Role.UNSUPPORTED:
        raise _make_unsupported_error(parameter)
    if role is Role.COLUMN_INDEX:
        index = mapping.remap_column(value, parameter)
        if index is None:
            raise ValueError(
                f"{parameter} needs column {value}, which the subset lacks."
            )
        return index
    if role is Role.COLUMN_LIST and isinstance(value, str):
        return _remap_column_string(value, mapping, parameter)
    if role is Role.COLUMN_LIST:
        return convert_like(value, mapping.remap_columns(list(value), parameter))
    if isinstance(value, str):
        constraints = _parse_constraints(value, parameter)
        constraints = _remap_value(role, constraints, mapping, parameter)
        return _format_constraints(constraints, like=value)
    if isinstance(value, Mapping):
        keys = {column: mapping.remap_column(column, parameter) for column in value}
        return {new: value[old] for old, new in keys.items() if new is not None}
    return convert_like(value, mapping.select_values(list(value), parameter))


def _remap_selection(selection: Any, mapping: ColumnMapping, name: str) -> Any:
    """Remap the columns of the `ColumnTransformer` branch called `name`."""
    selects_all = isinstance(selection, slice) and selection == slice(None)
    if callable(selection) or selects_all:
        return selection
    parameter = f"{name!r} of a ColumnTransformer"
    columns = mapping.remap_columns(mapping.expand_selection(selection), parameter)
    # A scalar selection gives its transformer a 1-D input, so it must stay a scalar.
    return columns[0] if columns and np.isscalar(selection) else columns


def _parse_column(text: str) -> str | int:
    return int(text) if text.strip().isdigit() else text.strip()


def _remap_column_string(text: str, mapping: ColumnMapping, parameter: str) -> str:
    """Remap LightGBM's "0,2" or "name:a,b"."""
    prefix = "name:" if text.startswith("name:") else ""
    items = text.removeprefix(prefix).split(",")
    columns = [item if prefix else _parse_column(item) for item in items]
    columns = mapping.remap_columns(columns, parameter)
    return prefix + ",".join(map(str, columns)) if columns else ""


def _parse_constraints(text: str, parameter: str) -> tuple[int, ...] | dict[Any, int]:
    """Parse the boosters' "(1,0,-1)", or CatBoost's "0:1,logP:-1"."""
    items = [item for item in text.strip("()[] ").split(",") if item.strip()]
    try:
        if ":" not in text:
            return tuple(int(item) for item in items)
        pairs = (item.rsplit(":", 1) for item in items)
        return {_parse_column(column): int(value) for column, value in pairs}
    except ValueError:
        raise _make_unsupported_error(parameter) from None


def _format_constraints(
    constraints: tuple[int, ...] | dict[Any, int], like: str
) -> str:
    """Convert back to a string, the only form in which CatBoost can be cloned."""
    if isinstance(constraints, dict) and constraints:
        return ",".join(f"{column}:{value}" for column, value in constraints.items())
    text = ",".join(map(str, constraints)) or "0"
    needs_brackets = like.strip()[0] in "([" or ":" in like
    return f"({text})" if needs_brackets else text


def _is_table(value: Any) -> bool:
    if isinstance(value, np.ndarray) or sparse.issparse(value):
        return value.ndim == 2
    return is_frame(value)


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and _is_table(value[0])


def _select_validation_data(
    name: str, value: Any, mapping: ColumnMapping | None
) -> Any:
    """Select the subset's columns from each table in the `fit` parameter `name`."""
    if mapping is None or mapping.untracked_after:
        raise ValueError(
            f"Cannot select features from fit parameter {name!r}: it bypasses a Pipeline "
            f"step that changes the columns. Set Pipeline(transform_input=[{name!r}]) or "
            f"remove {name!r}."
        )
    if _is_table(value):
        if value.shape[1] != mapping.n_columns:
            raise ValueError(
                f"{name} has {value.shape[1]} columns, but the model gets "
                f"{mapping.n_columns}."
            )
        return take_columns(check_table(value), np.flatnonzero(mapping.is_selected))
    if _is_pair(value) and name not in VALIDATION_TABLES:
        X, y = value
        return type(value)([_select_validation_data(name, X, mapping), y])
    if isinstance(value, tuple | list):
        return type(value)(
            _select_validation_data(name, item, mapping) for item in value
        )
    raise ValueError(
        f"{name} holds a {type(value).__name__}, from which columns cannot be selected. "
        "Pass arrays or dataframes."
    )
