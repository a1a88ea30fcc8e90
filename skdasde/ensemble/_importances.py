"""The selected members' feature importances, mapped back to the columns of X.

A member's importances are its own, or else its scaled coefficients, or else those of a
surrogate forest. The last two need samples, so `fit` computes and stores them.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import ensemble, preprocessing
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    OneToOneFeatureMixin,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import _safe_indexing

from .._utils.arrays import divide_safely, draw_indices
from .._utils.dataframes import count_columns, take_rows, to_dense, to_finite_matrix
from .._utils.estimators import unwrap_frozen
from ._pool.base import EstimatorPool, Pool, ValidationSet
from ._pool.forest import FOREST_TYPES
from ._pool.member import Member
from .encoded import LabelEncodedClassifier

# These pass their columns unchanged to their `estimator_`.
PASSTHROUGH_WRAPPERS = (
    FixedThresholdClassifier,
    TunedThresholdClassifierCV,
    LabelEncodedClassifier,
)
# What tracing raises for a step that mixes columns, or whose description is absent or wrong.
TRACE_ERRORS = (AttributeError, IndexError, NotImplementedError, TypeError, ValueError)

# By member name, a value for each of the member's own columns.
type StoredImportances = dict[str, np.ndarray]


@dataclass(frozen=True)
class ImportanceSettings:
    """The size of the subsample of X, and of the surrogate forest."""

    n_subsample_values: int = 500_000
    subsample_size_bounds: tuple[int, int] = (100, 2000)
    n_trees: int = 24
    max_depth: int = 7
    min_samples_leaf: int = 3
    # These limit the forest's fit to about 30 ms.
    max_features: int = 40
    max_values: int = 14_000
    max_samples: int = 1000
    max_outputs: int = 6
    # In standard deviations. A power of 2, so that sums of the rounded outputs are exact.
    output_resolution: float = 2**-12


SETTINGS = ImportanceSettings()


def fit_importances(
    pool: Pool, mask: np.ndarray, X: Any, validation: ValidationSet
) -> StoredImportances:
    """Return importances for the members in `mask` that have none of their own."""
    n_features = count_columns(X)
    if not isinstance(pool, EstimatorPool) or n_features is None:
        return {}
    validation = validation.select_members(mask)
    n_samples = SETTINGS.n_subsample_values // n_features
    n_samples = int(np.clip(n_samples, *SETTINGS.subsample_size_bounds))
    indices = draw_indices(len(validation.sample_indices), n_samples)
    X = take_rows(X, validation.sample_indices[indices])
    if len(np.shape(X)) != 2:
        return {}

    members = list(compress(pool.members, mask))
    is_opaque = np.array([_is_opaque(member.estimator) for member in members])
    importances = {}
    if is_opaque.any():
        outputs = validation.predictions.table[:, :, indices][is_opaque].mean(axis=0)
        importances = _estimate_importances(
            list(compress(members, is_opaque)), X, outputs
        )
    members, X = pool.prepare_input(members, X)
    for member in compress(members, ~is_opaque):
        if not _has_importances(_list_steps(member.estimator)[-1]):
            importances[member.name] = _compute_linear_importances(member, X)
    return importances


def average_importances(
    pool: Pool,
    mask: np.ndarray,
    stored: StoredImportances,
    weights: np.ndarray,
    n_features: int,
) -> np.ndarray:
    """Normalize each selected member's importances, and average them with `weights`."""
    if not isinstance(pool, EstimatorPool):
        raise AttributeError(
            "A precomputed pool has no feature_importances_. Use "
            "sklearn.inspection.permutation_importance to rank its members."
        )
    total = np.zeros(n_features)
    for member, weight in zip(compress(pool.members, mask), weights, strict=True):
        values = stored.get(member.name)
        if values is None:
            values = _read_importances(member)
        columns = np.arange(n_features) if member.columns is None else member.columns
        total += weight * np.bincount(columns, values / (values.sum() or 1), n_features)
    return total / (total.sum() or 1)


def _has_importances(model: BaseEstimator) -> bool:
    # For a forest, hasattr would compute the importances of every tree.
    return isinstance(model, FOREST_TYPES) or hasattr(model, "feature_importances_")


def _is_opaque(estimator: BaseEstimator) -> bool:
    """Return whether it has neither importances nor coefficients that map to its input."""
    *transformers, model = _list_steps(estimator)
    if not _has_importances(model):
        coef_shape = np.shape(getattr(model, "coef_", 0))
        if coef_shape[-1:] != (getattr(model, "n_features_in_", None),):
            return True
    try:
        for transformer in transformers:
            trace_outputs(transformer)
    except TRACE_ERRORS:
        return True
    return False


def _read_importances(member: Member) -> np.ndarray:
    *transformers, model = _list_steps(member.estimator)
    lightgbm = sys.modules.get("lightgbm")
    try:
        if lightgbm and isinstance(model, lightgbm.LGBMModel):
            # The default counts splits, which favors columns with many distinct values.
            values = model.booster_.feature_importance("gain")
        elif hasattr(model, "get_feature_importance"):
            # A CatBoost model that was loaded from a file has only this method.
            values = np.abs(model.get_feature_importance())
        else:
            values = np.abs(np.asarray(model.feature_importances_, float))
        return _map_to_inputs(values, transformers)
    except TRACE_ERRORS as error:
        raise AttributeError(
            f"Member {member.name!r} has no feature_importances_ that map to the columns of X "
            f"({error}). Fit again, or use sklearn.inspection.permutation_importance."
        ) from error


def _compute_linear_importances(member: Member, X: Any) -> np.ndarray:
    """Return the absolute coefficients times their features' standard deviations."""
    *transformers, model = _list_steps(member.estimator)
    X = member.copy_columns(X)
    for transformer in transformers:
        X = transformer.transform(X)
    scaler = preprocessing.StandardScaler(with_mean=False).fit(to_finite_matrix(X))
    magnitudes = np.abs(np.atleast_2d(to_dense(model.coef_))).sum(axis=0)
    return _map_to_inputs(magnitudes * np.sqrt(scaler.var_), transformers)


def _map_to_inputs(values: np.ndarray, transformers: list[BaseEstimator]) -> np.ndarray:
    """Sum the values of the last transformer's outputs by input of the first."""
    for step in reversed(transformers):
        values = np.bincount(trace_outputs(step), values, step.n_features_in_)
    return values


def _estimate_importances(
    members: list[Member], X: Any, outputs: np.ndarray
) -> StoredImportances:
    """Fit one surrogate on the members' mean (n_outputs, n_samples) `outputs` for X.

    A column that a member drops gets 0 for that member, even if it predicts `outputs`.
    """
    X = to_finite_matrix(X)
    all_columns = np.arange(X.shape[1])
    inputs = [all_columns if m.columns is None else m.columns for m in members]
    estimators = [member.estimator for member in members]
    used = list(map(_find_used_columns, estimators, inputs, strict=True))
    # Most columns of a very wide sparse matrix are empty in the subsample.
    nonzero_columns = np.flatnonzero((X != 0).sum(axis=0))
    candidates = np.intersect1d(np.concatenate(used), nonzero_columns)
    estimate = np.zeros(len(all_columns))
    if len(candidates):
        estimate[candidates] = _fit_surrogate(to_dense(X[:, candidates]), outputs.T)
    return {
        member.name: estimate[columns] * np.isin(columns, used_columns)
        for member, columns, used_columns in zip(members, inputs, used, strict=True)
    }


def _fit_surrogate(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the importances of a small forest for (n_samples, n_outputs) `y`.

    Only the `max_features` columns that correlate most with `y` can be nonzero.
    """
    y = y - y.mean(axis=0)
    y = y * divide_safely(1, y.std())
    if y.shape[1] > SETTINGS.max_outputs:
        y = y @ np.random.default_rng(0).normal(size=(y.shape[1], SETTINGS.max_outputs))
    # A tree's splits change with the last digits of its target, which depend on its unit.
    y = np.round(y / SETTINGS.output_resolution) * SETTINGS.output_resolution
    X = X - X.mean(axis=0)
    X = X * divide_safely(1, X.std(axis=0))
    correlations = np.linalg.norm(y.T @ X, axis=0)
    columns = np.sort(np.argsort(-correlations, kind="stable")[: SETTINGS.max_features])
    n_samples = min(SETTINGS.max_samples, SETTINGS.max_values // len(columns))
    indices = draw_indices(len(X), n_samples)
    forest = ensemble.ExtraTreesRegressor(
        SETTINGS.n_trees,
        max_depth=SETTINGS.max_depth,
        min_samples_leaf=SETTINGS.min_samples_leaf,
        n_jobs=1,
        random_state=0,
    )
    y = y[indices, 0] if y.shape[1] == 1 else y[indices]
    importances = np.zeros(X.shape[1])
    importances[columns] = forest.fit(
        X[np.ix_(indices, columns)], y
    ).feature_importances_
    return importances


class Branch(NamedTuple):
    """A part of a composite estimator, and the indices of the input columns that it gets."""

    estimator: BaseEstimator
    columns: np.ndarray
    output_count: int | None = None


def _list_steps(estimator: BaseEstimator) -> list[BaseEstimator]:
    """Return the fitted estimators that the input passes through, without wrappers."""
    estimator = unwrap_frozen(estimator)
    if isinstance(estimator, Pipeline):
        return [inner for _, step in estimator.steps for inner in _list_steps(step)]
    is_passthrough = estimator is None or isinstance(estimator, str)
    if is_passthrough or hasattr(estimator, "fit_resample"):
        return []
    if isinstance(estimator, PASSTHROUGH_WRAPPERS):
        # Around a fitted model, a fixed threshold needs no fit of its own.
        return _list_steps(getattr(estimator, "estimator_", estimator.estimator))
    if isinstance(estimator, TransformedTargetRegressor):
        return _list_steps(estimator.regressor_)
    if hasattr(estimator, "best_estimator_"):
        return _list_steps(estimator.best_estimator_)
    return [estimator]


def trace_outputs(step: BaseEstimator) -> np.ndarray:
    """Return the index of the input column that each output of a transformer comes from.

    Raise one of `TRACE_ERRORS` if it mixes columns, or if its structure is unknown.
    """
    if isinstance(step, ColumnTransformer | FeatureUnion):
        return np.concatenate(list(map(_trace_branch, _list_branches(step))))
    if isinstance(step, SelectorMixin):
        return step.get_support(indices=True)
    if isinstance(step, MissingIndicator):
        return step.features_
    output_counts = _count_outputs(step)
    if output_counts is not None:
        return np.repeat(np.arange(step.n_features_in_), output_counts)
    if isinstance(step, ClassNamePrefixFeaturesOutMixin):
        raise ValueError(f"{type(step).__name__} mixes its input columns")
    # An imputer appends the outputs of its indicator.
    indicator = getattr(step, "indicator_", None)
    appended = indicator.features_.tolist() if indicator else []
    # By scikit-learn's convention, an output with exactly an input's name is that column.
    output_names = step.get_feature_names_out()
    default_names = [f"x{index}" for index in range(step.n_features_in_)]
    input_names = pd.Index(getattr(step, "feature_names_in_", default_names))
    origins = input_names.get_indexer(output_names[: len(output_names) - len(appended)])
    if (origins < 0).any():
        raise ValueError(f"{type(step).__name__} makes new columns")
    return np.array([*origins, *appended], int)


def _find_used_columns(estimator: BaseEstimator, columns: np.ndarray) -> np.ndarray:
    """Return those of its input `columns` that a fitted estimator is not known to drop."""
    used = None  # Indices of a step's outputs, or None for all of them.
    for step in reversed(_list_steps(estimator)):
        try:
            origins = trace_outputs(step)
            used = origins if used is None else origins[used]
        except TRACE_ERRORS:
            used = _find_used_by_branches(step)
    return columns if used is None else columns[np.unique(used)]


def _find_used_by_branches(step: BaseEstimator) -> np.ndarray | None:
    try:
        branches = _list_branches(step)
    except TRACE_ERRORS:
        return None
    used = [_find_used_columns(branch.estimator, branch.columns) for branch in branches]
    return np.concatenate([np.empty(0, int), *used])


def _trace_branch(branch: Branch) -> np.ndarray:
    if len(branch.columns) == 1 and branch.output_count is not None:
        return np.repeat(branch.columns, branch.output_count)
    origins = branch.columns
    for step in _list_steps(branch.estimator):
        origins = origins[trace_outputs(step)]
    return origins


def _count_outputs(step: BaseEstimator) -> int | Sequence[int] | None:
    """Return the number of outputs for each input, if the step treats each separately."""
    match step:
        case preprocessing.OneHotEncoder():
            counts = np.array([len(categories) for categories in step.categories_])
            for index, merged in enumerate(getattr(step, "infrequent_categories_", ())):
                counts[index] -= 0 if merged is None else len(merged) - 1
            if step.drop_idx_ is not None:
                counts -= [index is not None for index in step.drop_idx_]
            return counts.tolist()
        case preprocessing.KBinsDiscretizer() if step.encode != "ordinal":
            return step.n_bins_
        case preprocessing.SplineTransformer():
            return step.n_features_out_ // step.n_features_in_
        case preprocessing.TargetEncoder(target_type_="multiclass"):
            return len(step.classes_)
        case OneToOneFeatureMixin():
            return 1
    return None


def _list_branches(step: BaseEstimator) -> list[Branch]:
    """Return the parts that get its input, or raise one of `TRACE_ERRORS`."""
    match step:
        case ColumnTransformer():
            return _list_column_branches(step)
        case ensemble.BaggingClassifier() | ensemble.BaggingRegressor():
            columns = step.estimators_features_
            return list(map(Branch, step.estimators_, columns, strict=True))
        case DummyClassifier() | DummyRegressor():
            return []
        case FeatureUnion():
            parts = [part for _, part in step.transformer_list if part != "drop"]
        case CalibratedClassifierCV():
            parts = [pair.estimator for pair in step.calibrated_classifiers_]
        case (
            ensemble.VotingClassifier()
            | ensemble.VotingRegressor()
            | OneVsRestClassifier()
            | ensemble.StackingClassifier(passthrough=False)
            | ensemble.StackingRegressor(passthrough=False)
        ):
            parts = step.estimators_
        case _:
            raise ValueError(f"{type(step).__name__} has no known parts")
    return [Branch(part, np.arange(step.n_features_in_)) for part in parts]


def _list_column_branches(step: ColumnTransformer) -> list[Branch]:
    names = getattr(step, "feature_names_in_", None)
    indices = pd.DataFrame(np.arange(step.n_features_in_)[None], columns=names)
    branches = []
    for name, transformer, selection in step.transformers_:
        outputs = step.output_indices_[name]
        if output_count := outputs.stop - outputs.start:
            columns = np.ravel(_safe_indexing(indices, selection, axis=1))
            branches.append(Branch(transformer, columns, output_count))
    return branches
