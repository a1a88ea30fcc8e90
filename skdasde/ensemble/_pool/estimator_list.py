"""A pool that is a list of estimators, fitted or not."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, clone

from ..._utils.dataframes import MAX_ABS_VALUE
from ..._utils.estimators import may_overwrite_input, unwrap_frozen
from ..._utils.progress import ProgressBar
from .._outputs import MemberPredictions, ResponseMethod
from .._targets import TargetInfo
from .base import EstimatorPool, FitContext, map_members
from .columns import ColumnLocator, ColumnSelector
from .entries import Entry, list_entries
from .member import Member, is_fitted, is_plain_tree

# Their estimators are fast, and have no step that could make a finite X non-finite.
SIMPLE_MODULES = (
    "sklearn.discriminant_analysis",
    "sklearn.linear_model.",
    "sklearn.naive_bayes",
    "sklearn.svm.",
    "sklearn.tree.",
)


@dataclass(eq=False)
class ListPool(EstimatorPool):
    """The only kind of pool that fits clones of its members."""

    is_prediction_disabled: bool = False

    @classmethod
    def from_list(cls, estimators: Any, X: Any, target_info: TargetInfo) -> Self:
        selector = ColumnSelector(X)
        locator = selector.make_locator()
        entries = list_entries(estimators)
        return cls(target_info, [_make_member(e, selector, locator) for e in entries])

    def prepare_input(self, members: list[Member], X: Any) -> tuple[list[Member], Any]:
        if self.is_prediction_disabled:
            raise ValueError(
                "Under cross-validation a scorer can only predict the X object that it is "
                "given, whose predictions are out of fold. Slice the predictions instead."
            )
        # The members share X, whose indices an SVM would sort in place.
        if sparse.issparse(X) and not getattr(X, "has_sorted_indices", True):
            X = X.sorted_indices()
        return members, X

    def predict_members(
        self, X: Any, indices: np.ndarray, methods: ResponseMethod
    ) -> MemberPredictions:
        """Check once that X is finite, which can be half of a simple model's time."""
        models = [self.members[index].estimator for index in indices.tolist()]
        are_simple = all(type(m).__module__.startswith(SIMPLE_MODULES) for m in models)
        if not (are_simple and len(models) > 1 and _is_finite_table(X)):
            return super().predict_members(X, indices, methods)
        if isinstance(X, np.ndarray) and all(map(is_plain_tree, models)):
            X = X.astype(np.float32, copy=False)  # Otherwise each tree converts it.
        with config_context(assume_finite=True):
            return super().predict_members(X, indices, methods)

    def make_parameter(self, estimators: Any, indices: np.ndarray) -> Any:
        columns = {entry.name: entry.columns for entry in list_entries(estimators)}
        return [
            Entry(name, estimator, columns.get(name)).to_tuple()
            for name, estimator in self.get_estimators(indices).items()
        ]

    def fit_members(
        self, indices: np.ndarray, context: FitContext, progress: ProgressBar
    ) -> dict[int, BaseEstimator]:
        """Return clones of the members at `indices`, fitted on all samples, by index."""
        context = replace(context, cache=context.cache.bind_members(self.members))
        fit = partial(_fit_member, [self.members[index] for index in indices], context)
        estimators = map_members(fit, len(indices), progress, "Fitting", context.n_jobs)
        return dict(zip(indices.tolist(), estimators, strict=True))

    def replace_estimators(self, estimators: Mapping[int, BaseEstimator]) -> Self:
        """Return a pool in which the members at these indices have these estimators."""
        members = self.members.copy()
        for index, estimator in estimators.items():
            members[index] = members[index]._replace(estimator=estimator)
        return replace(self, members=members)

    def disable_prediction(self) -> Self:
        """Return a pool of unfitted clones, so that a scorer cannot predict in sample."""
        clones = {
            index: clone(unwrap_frozen(member.estimator), safe=False)
            for index, member in enumerate(self.members)
        }
        return replace(self.replace_estimators(clones), is_prediction_disabled=True)


def _is_finite_table(X: Any) -> bool:
    """Return whether X is known to hold floats that are all finite, also as float32."""
    if isinstance(X, pd.DataFrame):
        X = X.to_numpy()
    if type(X) is not np.ndarray or X.dtype.kind != "f" or not X.flags.forc:
        return False
    values = X.ravel("K")
    return float(np.vdot(values, values)) < MAX_ABS_VALUE**2


def _make_member(
    entry: Entry, selector: ColumnSelector, locator: ColumnLocator
) -> Member:
    """Find the member's columns. `locator` is that of `selector` for all of X."""
    name, estimator, selection = entry
    if entry.is_dropped:
        return Member(name, None)
    member = Member(name, estimator, may_overwrite_input=may_overwrite_input(estimator))
    if selection is None:
        columns = (
            locator.find_columns(name, estimator) if is_fitted(estimator) else None
        )
        return member._replace(columns=columns)
    columns = selector.find_indices(name, selection)
    if columns.ndim == 0:
        return member._replace(columns=columns[None], takes_1d_input=True)
    if is_fitted(estimator):
        order = selector.make_locator(columns).find_columns(name, estimator)
        columns = columns if order is None else columns[order]
    return member._replace(columns=columns)


def _fit_member(
    members: list[Member], context: FitContext, index: int
) -> BaseEstimator:
    member, data = members[index], context.data
    fit_params = context.member_params[member.name]

    def fit_estimator() -> BaseEstimator:
        return member.fit_clone(data.X, data.y, fit_params).estimator

    return context.cache.get_or_compute(fit_estimator, member, "fit", fit_params)
