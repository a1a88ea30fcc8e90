"""Tracing of the columns of X through pipelines and meta-estimators."""

from collections.abc import Hashable, Iterator
from itertools import compress
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
)
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
)
from sklearn.feature_selection import RFE, SequentialFeatureSelector
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder

from .._utils.dataframes import NUMERIC_KINDS
from .._utils.estimators import GRID_PARAMETERS, is_estimator, iter_leaves
from .._utils.routing import UsesOwnMetadata

IMPUTERS = (KNNImputer, SimpleImputer)


class ColumnMapping(NamedTuple):
    """The columns that a step gets from the whole of X, and which of them a subset has.

    In its place, None stands for generated columns that are the same for every subset,
    such as principal components.
    """

    is_selected: np.ndarray
    names: list[Hashable] | None
    # The whole of X, until a step transforms it.
    X: Any = None
    # The target, for the trial fits of a model that rejects a synthetic one.
    y: Any = None
    # Whether a column has only missing values, so that an imputer drops it.
    has_empty_column: bool = False
    # The class of the step after which indices are unknown. Names remain valid.
    untracked_after: str = ""

    @property
    def n_columns(self) -> int:
        return len(self.is_selected)

    def mark_untracked(self, step: BaseEstimator) -> ColumnMapping:
        step_name = self.untracked_after or type(step).__name__
        return self._replace(X=None, untracked_after=step_name)

    def take_columns(self, indices: np.ndarray) -> ColumnMapping:
        names = self.names and [self.names[index] for index in indices]
        return self._replace(is_selected=self.is_selected[indices], names=names, X=None)

    def remap_columns(self, columns: list[Any], parameter: str) -> list[Any]:
        """Remap a list of names, indices or booleans. Errors name `parameter`."""
        if _is_mask(columns):
            return self.select_values(columns, parameter)
        remapped = (self.remap_column(column, parameter) for column in columns)
        return [column for column in remapped if column is not None]

    def remap_column(self, column: Any, parameter: str) -> Any:
        """Return a name or index for the subset, or None if it lacks that column."""
        if isinstance(column, str) and self.names is None:
            raise ValueError(
                f"{parameter} has the name {column!r}, but its input has no column names "
                "from X. Generated names change with the subset, so use indices, or a "
                "dataframe with string column names."
            )
        if not isinstance(column, Integral):
            names = self.names or []
            is_absent = column in names and not self.is_selected[names.index(column)]
            return None if is_absent else column
        self._require_indices(parameter)
        index = int(column)
        if not -self.n_columns <= index < self.n_columns:
            raise ValueError(
                f"{parameter} has the index {index}, but there are only "
                f"{self.n_columns} columns."
            )
        return int(self.is_selected[:index].sum()) if self.is_selected[index] else None

    def select_values(self, values: list[Any], parameter: str) -> list[Any]:
        """Return the subset's items of a list with one value for each column.

        XGBoost and CatBoost accept a list that ends before the last column.
        """
        self._require_indices(parameter)
        if len(values) > self.n_columns:
            raise ValueError(
                f"{parameter} has {len(values)} values, for {self.n_columns} columns."
            )
        return list(compress(values, self.is_selected))

    def _require_indices(self, parameter: str) -> None:
        if self.untracked_after:
            raise ValueError(
                f"{parameter} refers to columns by index, and indices cannot be tracked "
                f"past {self.untracked_after}. Refer to the columns by name or by dtype, "
                "or leave it unset."
            )

    def find_indices(self, selection: Any) -> np.ndarray | None:
        """Return the indices that a `ColumnTransformer` selects, or None if unknown."""
        if callable(selection):
            return None if self.X is None else self.find_indices(selection(self.X))
        if self.untracked_after:
            return None
        columns = self.expand_selection(selection)
        if _is_mask(columns):
            return np.flatnonzero(columns)
        if all(isinstance(column, Integral) for column in columns):
            return np.array(columns, int) % self.n_columns
        if self.names is None or not set(columns) <= set(self.names):
            return None
        return np.array([self.names.index(column) for column in columns])

    def expand_selection(self, selection: Any) -> list[Any]:
        """Convert a slice, a sequence, or a single name or index to a list."""
        if isinstance(selection, str | Integral):
            return [selection]
        if not isinstance(selection, slice):
            return list(selection)
        start, stop = selection.start, selection.stop
        if not isinstance(start, str) and not isinstance(stop, str):
            return list(range(self.n_columns)[selection])
        names = self.names or []
        first = 0 if start is None else names.index(start)
        return names[first : None if stop is None else names.index(stop) + 1]


def _is_mask(columns: list[Any]) -> bool:
    return bool(columns) and all(isinstance(item, bool | np.bool_) for item in columns)


def convert_like(original: Any, items: list[Any]) -> Any:
    """Keep the container type: XGBoost needs a tuple, and CatBoost cannot clone a list."""
    if isinstance(original, np.ndarray) and original.dtype.kind in NUMERIC_KINDS:
        return np.array(items, original.dtype)
    return tuple(items) if isinstance(original, tuple) else items


def trace_columns(
    model: Any, mapping: ColumnMapping | None
) -> Iterator[tuple[BaseEstimator, ColumnMapping]]:
    """Yield `model` and each nested estimator that gets columns of X, with its mapping."""
    if mapping is None or not is_estimator(model) or isinstance(model, FrozenEstimator):
        return
    yield model, mapping
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            yield from trace_columns(step, mapping)
            mapping = map_through_step(step, mapping)
    elif isinstance(model, ColumnTransformer):
        for _, transformer, indices in _list_branches(model, mapping):
            if indices is None:
                yield from trace_columns(transformer, mapping.mark_untracked(model))
            else:
                yield from trace_columns(transformer, mapping.take_columns(indices))
    else:
        for name, value in model.get_params(deep=False).items():
            for inner in filter(is_estimator, iter_leaves(value)):
                yield from trace_columns(inner, _map_to_inner(model, name, mapping))


def map_through_step(step: Any, mapping: ColumnMapping | None) -> ColumnMapping | None:
    """Return the mapping of a pipeline step's output."""
    if (
        mapping is None
        or step in (None, "passthrough")
        or hasattr(step, "fit_resample")
    ):
        return mapping
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            mapping = map_through_step(inner, mapping)
        return mapping
    if not all(isinstance(name, str) for name in mapping.names or []):
        mapping = mapping._replace(names=None)  # scikit-learn keeps only string names.
    if isinstance(step, ColumnTransformer):
        return _map_through_branches(step, mapping)
    if _is_one_to_one(step, mapping):
        return mapping._replace(X=None)
    if isinstance(step, ClassNamePrefixFeaturesOutMixin):
        return None
    return mapping.mark_untracked(step)


def _is_one_to_one(step: BaseEstimator, mapping: ColumnMapping) -> bool:
    if isinstance(step, IMPUTERS):
        drops_columns = mapping.has_empty_column and not step.keep_empty_features
        return not (step.add_indicator or drops_columns)
    if isinstance(step, TargetEncoder):  # It may output a column for each class.
        return step.target_type in ("binary", "continuous")
    return isinstance(step, OneToOneFeatureMixin)


def _list_branches(
    step: ColumnTransformer, mapping: ColumnMapping
) -> list[tuple[str, Any, np.ndarray | None]]:
    """Return each name, transformer and column indices (or None), in output order."""
    branches = [
        (name, transformer, mapping.find_indices(selection))
        for name, transformer, selection in step.transformers
    ]
    used = [indices for _, _, indices in branches if indices is not None]
    remainder = None
    if len(used) == len(branches):
        remainder = np.setdiff1d(
            np.arange(mapping.n_columns), np.concatenate([[], *used])
        )
    return [*branches, ("remainder", step.remainder, remainder)]


def _map_through_branches(
    step: ColumnTransformer, mapping: ColumnMapping
) -> ColumnMapping:
    is_selected: list[bool] = []
    names: list[Hashable] = []
    result = mapping._replace(X=None)
    for name, transformer, indices in _list_branches(step, mapping):
        if transformer == "drop":
            continue
        if indices is None:
            return mapping.mark_untracked(step)
        branch = mapping.take_columns(indices)
        output = map_through_step(transformer, branch) or branch.mark_untracked(step)
        if output.untracked_after:  # The names of the other branches remain valid.
            result = result.mark_untracked(step)
        is_selected += output.is_selected.tolist()
        names += [_format_name(step, name, column) for column in output.names or []]
    return result._replace(
        is_selected=np.array(is_selected, bool), names=mapping.names and names
    )


def _format_name(step: ColumnTransformer, branch_name: str, column: Hashable) -> str:
    name_format = step.verbose_feature_names_out
    if callable(name_format):
        return name_format(branch_name, column)
    if isinstance(name_format, str):
        return name_format.format(transformer_name=branch_name, feature_name=column)
    return f"{branch_name}__{column}" if name_format else str(column)


def _map_to_inner(
    model: BaseEstimator, parameter: str, mapping: ColumnMapping
) -> ColumnMapping | None:
    """Return the mapping for the estimators in one parameter of a meta-estimator."""
    if parameter == "final_estimator":
        return _map_to_final_estimator(model, mapping)
    if parameter == "transformer":
        gets_target = isinstance(model, TransformedTargetRegressor)
        return None if gets_target else mapping.mark_untracked(model)
    selects_columns = isinstance(
        model, RFE | SequentialFeatureSelector | UsesOwnMetadata
    )
    if isinstance(model, BaggingClassifier | BaggingRegressor):
        takes_all = isinstance(model.max_features, float) and model.max_features == 1
        selects_columns = model.bootstrap_features or not takes_all
    if selects_columns or parameter in GRID_PARAMETERS:
        return mapping.mark_untracked(model)
    return mapping


def _map_to_final_estimator(
    stack: BaseEstimator, mapping: ColumnMapping
) -> ColumnMapping | None:
    """Return the mapping of the members' predictions, followed by X if `passthrough`."""
    is_known = isinstance(
        stack, StackingClassifier | StackingRegressor | UsesOwnMetadata
    )
    if is_known and not getattr(stack, "passthrough", False):
        return None
    if not isinstance(stack, StackingRegressor):
        # The number of prediction columns can depend on the classes of the fold.
        return mapping.mark_untracked(stack)
    predictions = [True for _, member in stack.estimators if member != "drop"]
    is_selected = np.r_[predictions, mapping.is_selected]
    return mapping._replace(is_selected=is_selected, names=None, X=None)
