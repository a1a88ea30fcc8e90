"""The base class of all six estimators, which validates the input of their methods."""

from abc import ABCMeta, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from .dataframes import (
    count_columns,
    count_samples,
    get_column_names,
    make_indexable,
    make_no_columns_error,
    take_columns,
)
from .jit import PACKAGE_DIRECTORY
from .routing import UsesOwnMetadata
from .validation import (
    check_groups,
    check_several_classes,
    check_target,
    check_weights,
    make_scorer_target,
)

# The name of a search's own result, beside its baselines.
SELECTED = "selected"
# The stored format of all six estimators. Each `_serialization.py` has its migrations.
FORMAT_VERSION = 6
# Where ``sphinx-build docs docs/_build`` writes the reference pages, in a clone.
REFERENCE_DIRECTORY = PACKAGE_DIRECTORY.parent / "docs" / "_build" / "generated"


def check_format_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model is in stored format {version}, and this release of skdasde reads "
            f"formats up to {FORMAT_VERSION}. Upgrade skdasde."
        )


class TrainingData(NamedTuple):
    """The checked arguments of `fit`. `X` is as the user gave it."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    other_metadata: dict[str, Any]
    scorer_y: Any  # `y`, with its pandas index if a scorer may read that.

    @classmethod
    def from_validated(cls, X: Any, y: Any, metadata: dict[str, Any]) -> Self:
        """Wrap arguments that `fit` has already validated."""
        others = dict(metadata)
        weights = others.pop("sample_weight", None)
        groups = others.pop("groups", None)
        return cls(X, np.array(y), weights, groups, others, y)

    @property
    def metadata(self) -> dict[str, Any]:
        """All metadata, for routing."""
        metadata = {"sample_weight": self.weights, "groups": self.groups}
        return metadata | self.other_metadata


class ComparedModel(NamedTuple):
    """A fitted model in a comparison, with its columns of X unless it takes them all."""

    model: Any
    columns: np.ndarray | None = None

    def select_columns(self, X: Any) -> Any:
        return X if self.columns is None else take_columns(X, self.columns)


class SubsetSearch(UsesOwnMetadata, metaclass=ABCMeta):
    """An estimator whose `fit` ends in a mask, `support_`."""

    scoring: Any
    support_: np.ndarray
    _columns: list[Hashable] | None
    _allows_structured_target = False

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "support_")

    def _get_doc_link(self) -> str:
        """Return the link in the HTML repr. The manual is not hosted, so it is a file."""
        page = REFERENCE_DIRECTORY / f"skdasde.{type(self).__name__}.html"
        return page.as_uri() if page.exists() else ""

    def _check_is_fitted(self) -> None:
        # scikit-learn's check first reads the tags, which for an ensemble reads every member's.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    @abstractmethod
    def _is_classification(self) -> bool:
        """Return whether y holds class labels."""

    @abstractmethod
    def _get_candidate_names(self) -> list[Hashable]:
        """Return the name of the member or feature at each index of `support_`."""

    @abstractmethod
    def _fit_with_baselines(
        self, X: Any, y: Any, metadata: dict[str, Any]
    ) -> dict[str, ComparedModel]:
        """Fit, and return the model that is `SELECTED` and its baselines, by name."""

    def _reset_fitted_state(self) -> None:
        """Delete the fitted attributes, so that a failed fit leaves no stale ones."""
        for name in list(vars(self)):
            if name.endswith("_"):
                delattr(self, name)

    def _check_training_data(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any,
        groups: Any,
        params: dict[str, Any],
    ) -> TrainingData:
        """Check the arguments of `fit`, and record the columns of X."""
        X = make_indexable(X)
        if count_columns(X) == 0:
            raise make_no_columns_error(X)
        n_samples = count_samples(X)
        classifier = self._is_classification()
        original_y = y
        y = check_target(
            y,
            n_samples,
            classifier=classifier,
            allow_structured=self._allows_structured_target,
        )
        weights = check_weights(sample_weight, n_samples)
        if classifier:
            check_several_classes(y if weights is None else y[weights > 0])
        self._columns = get_column_names(X)
        if count_columns(X) is not None:
            validate_data(self, X, skip_check_array=True)
        scorer_y = make_scorer_target(y, original_y, self.scoring)
        return TrainingData(
            X, y, weights, check_groups(groups, n_samples), params, scorer_y
        )

    def _check_prediction_input(self, X: Any) -> Any:
        """Return X, which must have the columns that `fit` had."""
        self._check_is_fitted()
        X = make_indexable(X)
        count_samples(X)
        if count_columns(X) is None and hasattr(self, "n_features_in_"):
            raise ValueError("Expected 2D input, as in fit. Reshape your data.")
        names, n_features = get_column_names(X), getattr(self, "n_features_in_", None)
        # scikit-learn's check reads the tags of every member, which slows a small call.
        if names == self._columns and count_columns(X) == n_features:
            return X
        validate_data(self, X, reset=False, skip_check_array=True)
        # scikit-learn compares only names that are strings.
        for actual, expected in zip(names or [], self._columns or [], strict=False):
            if actual != expected:
                raise ValueError(
                    f"X has column {actual!r} where it had {expected!r} in fit. The feature "
                    "names must be the same, and in the same order."
                )
        return X
