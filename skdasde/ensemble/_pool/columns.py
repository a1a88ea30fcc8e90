"""Which columns of X a member gets: those that it lists, or that it was trained on."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing

from ..._utils.dataframes import count_columns, get_column_names
from ..._utils.estimators import unwrap_frozen

MAX_NAMES_SHOWN = 10
# The column names that CatBoost and LightGBM generate when they are fitted on an array.
GENERATED_NAME_PATTERNS = ("{}", "Column_{}")


class ColumnSelector:
    """Converts the `columns` of a member, as `ColumnTransformer` takes them, to indices."""

    def __init__(self, X: Any) -> None:
        self.X = X
        self.n_features = count_columns(X)
        self.names = get_column_names(X)

    @cached_property
    def _index_frame(self) -> pd.DataFrame:
        return pd.DataFrame(np.arange(self.n_features or 0)[None], columns=self.names)

    def find_indices(self, name: str, columns: Any) -> np.ndarray:
        """Return the indices; as a 0-D array if `columns` is a single name or index."""
        subject = f"Member {name!r} has the columns {columns!r}"
        if self.n_features is None:
            raise ValueError(f"{subject}, but X is not a table.")
        key = columns(self.X) if callable(columns) else columns
        if isinstance(key, range | tuple | pd.Index | pd.Series):
            key = list(key)
        try:
            indices = np.asarray(_safe_indexing(self._index_frame, key, axis=1))[0]
        except (IndexError, KeyError, TypeError, ValueError) as error:
            hint = "" if self.names else " Names need a data frame."
            raise ValueError(
                f"{subject}, which are not among the {self.n_features} columns of X: "
                f"{error}.{hint}"
            ) from error
        if key is None or not indices.size:
            raise ValueError(f"{subject}, which select no column of X.")
        if indices.ndim == 0 and sparse.issparse(self.X):
            raise ValueError(
                f"{subject}, but a sparse X has no 1-D column. Pass a list."
            )
        return np.array(indices, np.intp)

    def make_locator(self, indices: np.ndarray | None = None) -> ColumnLocator:
        """Return the locator for X, or for its columns at `indices`."""
        if indices is None:
            return ColumnLocator(self.names, self.n_features)
        names = self.names and [self.names[index] for index in indices]
        return ColumnLocator(names, len(indices))


class ColumnLocator:
    """Finds the columns of a table that a fitted estimator was trained on."""

    def __init__(self, names: list[Hashable] | None, n_features: int | None) -> None:
        self.n_features = n_features
        texts = [str(name) for name in names or []]
        # LightGBM replaces spaces in column names with underscores.
        self.indices = {name.replace(" ", "_"): i for i, name in enumerate(texts)}
        self.indices |= {name: i for i, name in enumerate(texts)}

    def find_columns(self, name: str, estimator: BaseEstimator) -> np.ndarray | None:
        """Return the column indices, or None if the estimator takes X unchanged."""
        feature_names = _get_feature_names(estimator)
        missing = [column for column in feature_names if column not in self.indices]
        if feature_names and not missing:
            indices = [self.indices[column] for column in feature_names]
            is_identity = indices == list(range(self.n_features or 0))
            return None if is_identity else np.array(indices)
        if self.indices and not _are_generated_names(feature_names):
            raise ValueError(
                f"Member {name!r} was fitted on columns that X lacks: "
                f"{missing[:MAX_NAMES_SHOWN]}. Pass them, or freeze any earlier pipeline "
                "step that changes columns."
            )
        # A CatBoost model that was loaded from a file has n_features_in_ == 0.
        expected = getattr(estimator, "n_features_in_", None) or len(feature_names)
        if expected and self.n_features and expected != self.n_features:
            raise ValueError(
                f"Member {name!r} expects {expected} features, but X has "
                f"{self.n_features}. Pass the columns that it was trained on, or fit it "
                "on a frame with named columns."
            )
        return None


def _get_feature_names(estimator: BaseEstimator) -> list[str]:
    names = getattr(estimator, "feature_names_in_", None)
    if names is None:
        names = getattr(unwrap_frozen(estimator), "feature_names_", None)  # CatBoost.
    return [] if names is None else [str(name) for name in names]


def _are_generated_names(names: list[str]) -> bool:
    return any(
        names == [pattern.format(index) for index in range(len(names))]
        for pattern in GENERATED_NAME_PATTERNS
    )
