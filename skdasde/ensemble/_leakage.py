"""Detection of fitted members that were trained on the samples passed to `fit`.

A member whose loss is far below a nearest-neighbors baseline is compared with clones that
are fitted on part of the samples. If it was trained on all of them, its predictions
resemble the clones' in-sample predictions, and beat their out-of-sample predictions.

Unless stated otherwise, predictions are arrays of shape (n_outputs, n_samples).
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning

from .._metrics import Targets, find_top_class
from .._utils.arrays import draw_indices
from .._utils.dataframes import to_dense, to_finite_matrix
from .._utils.estimators import unwrap_frozen
from .._utils.progress import ProgressBar
from .._utils.routing import Params, make_group_params, make_weight_params
from .._utils.splits import Split, assign_folds
from .._utils.validation import warn_user
from ._outputs import ALL_INDICES, Index, ResponseMethod
from ._pool.base import FitContext, MemberCache, Pool, ValidationSet
from ._pool.estimator_list import ListPool
from ._pool.folds import CrossValidator
from ._pool.forest import ForestPool, make_forest_member
from ._pool.member import Member, MemberResponse


@dataclass(frozen=True)
class LeakageSettings:
    """The thresholds of the detector. A ratio is the tested value over its reference."""

    # Which predictions are compared with clones.
    n_candidates: int = (
        2  # The best members, of which the first anomalous one is tested.
    )
    vote_loss_ratio: float = 0.5  # The mean prediction's, to the best member's.
    near_zero_error_rate: float = 0.02
    # To the neighbors' loss: from the first ratio on easy data, to the second on noise.
    baseline_loss_ratios: tuple[float, float] = (0.25, 0.7)
    leaf_mean_rtol: float = 1e-6  # Relative to the range of the targets.

    # The nearest-neighbors baseline. The limits keep it to a few milliseconds.
    n_neighbors: int = 5
    max_query_samples: int = 300
    max_reference_samples: int = 3000
    max_features: int = 256
    max_z_score: float = 4

    # The comparison with clones. See `_LeakageDetector._compare_with_clones`.
    early_stop_distance_ratio: float = 0.8
    error_count_factor: int = 5
    error_count_margin: int = 8
    clone_loss_ratio: float = 0.7
    min_standard_errors: float = 4
    gain_ratio: float = 0.85
    distance_ratio: float = 0.4
    refit_distance_ratio: float = 0.01
    distance_clip_quantile: float = 0.98

    # The random forest that replaces the clones of a member that cannot be cloned.
    proxy_loss_ratio: float = 0.5
    n_proxy_trees: int = 40


SETTINGS = LeakageSettings()


class CloneError(ValueError):
    """A member may have been trained on the samples, and its clone cannot be fitted."""


def remove_leakage(
    pool: Pool, estimators: Any, validation: ValidationSet, context: FitContext
) -> ValidationSet:
    """Return `validation`, or out-of-fold predictions if the members were trained on it.

    A forest's members cannot be refitted, so leakage in a forest raises ValueError.
    """
    classes, table = pool.target_info.classes, validation.predictions.table
    if isinstance(pool, ForestPool):
        forest = make_forest_member(estimators, context.data.X)
        detector = _LeakageDetector([forest], classes, context)
        if detector.detect_leakage(table.mean(axis=0)[None]):
            raise ValueError(
                "The forest seems to have been trained on these samples: it scores far "
                "better on them than a clone fitted without them. Select on held-out "
                "samples, or pass cv='prefit' if these are held out."
            )
    elif isinstance(pool, ListPool):
        members = list(compress(pool.members, validation.member_mask))
        detector = _LeakageDetector(members, classes, context)
        if detector.detect_leakage(table):
            params = {
                member.name: detector.make_fit_params(member) for member in members
            }
            clone_context = replace(
                context, splits=detector.splits, member_params=params
            )
            validator = CrossValidator(pool, clone_context, _convert_clone_errors)
            with _configure_clone_fits():
                validation = validator.predict_folds(ProgressBar())
            subject, hint = "members", ", or cv='prefit' if these are held out"
            if context.splits is not None:  # The other members need their folds.
                subject, hint = "frozen members", ""
            warn_user(
                f"The {subject} seem to have been trained on these samples, so the "
                "ensemble was selected on out-of-fold predictions of their clones. Any "
                f"score on these samples is inflated. Pass held-out samples{hint}.",
            )
    return validation


@contextmanager
def _configure_clone_fits() -> Iterator[None]:
    """Disable routing and fit warnings, since the user did not request these fits."""
    with warnings.catch_warnings(), config_context(enable_metadata_routing=False):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The least populated class")
        yield


@contextmanager
def _convert_clone_errors(member: Member) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise CloneError(
            f"Member {member.name!r} seems to have been trained on these samples, and no "
            "clone of it can be fitted to replace it. Select on held-out samples, or pass "
            f"cv='prefit' if these are held out. The clone failed with: {error}"
        ) from error


class _LeakageDetector:
    def __init__(
        self, members: list[Member], classes: np.ndarray, context: FitContext
    ) -> None:
        self.members = members
        self.classes = classes
        self.context = context
        self.reference = _ReferenceLoss(context.data.X, context.targets)

    @cached_property
    def splits(self) -> list[Split]:
        """Shuffled folds, since samples are often sorted. Two or more groups stay whole."""
        groups = self.context.data.groups
        if groups is None or (groups == groups[0]).all():
            groups = np.arange(len(self.context.data.y))
        folds = assign_folds(self.context.targets.y, groups)
        return [
            Split(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
            for fold in np.unique(folds)
        ]

    @cached_property
    def cache(self) -> MemberCache:
        return self.context.cache.bind_members(self.members)

    def detect_leakage(self, table: np.ndarray) -> bool:
        """Test the members' (n_members, n_outputs, n_samples) predictions."""
        reference = self.reference
        losses = np.array([reference.compute_losses(y_pred).sum() for y_pred in table])
        best_indices = np.argsort(losses, kind="stable")[: SETTINGS.n_candidates]
        for index in best_indices:
            if reference.is_anomalous(table[index]):
                if self._verify_leakage([self.members[index]], table[index]):
                    return True
                break
        if len(table) == 1 or reference.has_near_zero_error(table[best_indices[0]]):
            return False
        # If each member was trained on part of the samples, only their mean shows it.
        mean = table.mean(axis=0)
        mean_loss = reference.compute_losses(mean).sum()
        if mean_loss < SETTINGS.vote_loss_ratio * losses.min():
            is_candidate = reference.is_anomalous(mean)
        else:
            is_candidate = reference.has_near_zero_error(mean)
        return is_candidate and self._verify_leakage(self.members, mean)

    def make_fit_params(self, member: Member) -> Params:
        """Return the groups, and the sample weights if the member accepts them."""
        estimator, data = unwrap_frozen(member.estimator), self.context.data
        fit_params = make_group_params(estimator, data.groups)
        try:
            return fit_params | make_weight_params(estimator, data.weights)
        except ValueError:
            return fit_params

    def _verify_leakage(self, members: list[Member], y_pred: np.ndarray) -> bool:
        """Return whether `members`, whose mean prediction is `y_pred`, are in sample."""
        try:
            return self._compare_with_clones(members, y_pred)
        except CloneError:
            if self._is_better_than_proxy(y_pred):
                raise
            return False

    def _compare_with_clones(self, members: list[Member], y_pred: np.ndarray) -> bool:
        reference = self.reference
        # The clones' predictions for their training samples and for their test samples.
        train_pred, test_pred = np.full((2, *y_pred.shape), np.nan)
        can_stop_early = not reference.is_leaf_mean(y_pred)
        for split in self.splits:
            clone_pred = self._predict_with_clones(members, split)
            train_pred[:, split.train] = clone_pred[:, split.train]
            test_pred[:, split.test] = clone_pred[:, split.test]
            train_distance = _compute_distance(y_pred, train_pred)
            test_distance = _compute_distance(y_pred, test_pred)
            threshold = SETTINGS.early_stop_distance_ratio * test_distance
            if can_stop_early and not train_distance < threshold:
                return False

        if reference.has_near_zero_error(y_pred):
            scaled_count = SETTINGS.error_count_factor * reference.count_errors(y_pred)
            min_count = scaled_count + SETTINGS.error_count_margin
            if reference.count_errors(test_pred) >= min_count:
                return True

        losses = reference.compute_losses(y_pred)
        test_losses = reference.compute_losses(test_pred)
        if not _is_significantly_lower(losses, test_losses, SETTINGS.clone_loss_ratio):
            return False
        # A larger training set can explain the gain, but not the resemblance.
        clone_gain = (test_losses - reference.compute_losses(train_pred)).sum()
        has_clone_gain = (test_losses - losses).sum() > SETTINGS.gain_ratio * clone_gain
        if has_clone_gain and train_distance < SETTINGS.distance_ratio * test_distance:
            return True
        # An unstable model such as a tree resembles only a clone fitted on all samples.
        all_indices = np.arange(y_pred.shape[1])
        refit_pred = self._predict_with_clones(members, Split(all_indices, all_indices))
        refit_distance = _compute_distance(y_pred, refit_pred)
        return refit_distance < SETTINGS.refit_distance_ratio * test_distance

    def _predict_with_clones(self, members: list[Member], split: Split) -> np.ndarray:
        """Return the mean prediction for all samples, of clones fitted on `split`."""
        return np.mean([self._predict_with_clone(m, split) for m in members], axis=0)

    def _predict_with_clone(self, member: Member, split: Split) -> np.ndarray:
        data, methods = self.context.data, ResponseMethod.PREDICT_PROBA

        def compute_response() -> MemberResponse:
            fitted, X_member = member.fit_split(data.X, data.y, fit_params, split)
            return fitted.compute_response(X_member, self.classes, methods)

        with _convert_clone_errors(member), _configure_clone_fits():
            fit_params = self.make_fit_params(member)
            response = self.cache.get_or_compute(
                compute_response, member, "all samples", fit_params, split, self.classes
            )
            return member.convert_response(response)

    def _is_better_than_proxy(self, y_pred: np.ndarray) -> bool:
        """Compare `y_pred` with the out-of-fold predictions of a random forest."""
        X, y_true = self.reference.X, self.reference.y_true.T
        forest_pred = np.empty_like(y_true)
        forest = RandomForestRegressor(
            SETTINGS.n_proxy_trees, max_features=1 / 3, random_state=0
        )
        for train, test in self.splits:
            forest.fit(X[train], y_true[train].squeeze())
            forest_pred[test] = forest.predict(X[test]).reshape(len(test), -1)
        return _is_significantly_lower(
            self.reference.compute_losses(y_pred),
            self.reference.compute_losses(forest_pred.T),
            SETTINGS.proxy_loss_ratio,
        )


def _is_significantly_lower(
    losses: np.ndarray, baseline_losses: np.ndarray, max_ratio: float
) -> bool:
    # Square roots keep a few outliers from creating or hiding a difference.
    gains = np.sqrt(baseline_losses) - np.sqrt(losses)
    min_gain = SETTINGS.min_standard_errors * gains.std() * np.sqrt(len(gains))
    is_lower = losses.sum() < max_ratio * baseline_losses.sum()
    return bool(is_lower and gains.sum() > min_gain)


def _compute_distance(y_pred: np.ndarray, clone_pred: np.ndarray) -> float:
    """Return the winsorized mean squared distance, where `clone_pred` is not NaN."""
    squares = ((y_pred - clone_pred) ** 2).sum(axis=0)
    squares = squares[~np.isnan(squares)]
    limit = np.quantile(squares, SETTINGS.distance_clip_quantile)
    return float(np.minimum(squares, limit).mean())


class _ReferenceLoss:
    """Tells whether a loss is plausible out of sample, without fitting any member.

    Duplicate samples with different targets cause errors that no model can avoid. So losses
    are measured from `y_optimal`, the mean target of each sample's duplicates.
    """

    def __init__(self, X: Any, targets: Targets) -> None:
        self.X = to_finite_matrix(X)
        self.y_true = targets.encode_y()
        self.has_weight = targets.weights > 0
        projection = np.random.default_rng(0).uniform(1, 2, self.X.shape[1])
        if sparse.issparse(self.X):
            self.y_optimal = self._average_targets(self.X @ projection)
        else:  # Unlike a BLAS product, einsum gives equal samples equal keys.
            keys = np.einsum("ij,j->i", self.X, projection)
            self.y_optimal = self._average_targets(keys)
        weighted = np.flatnonzero(self.has_weight)
        drawn = draw_indices(len(weighted), SETTINGS.max_reference_samples)
        self._references = weighted[drawn]
        drawn = draw_indices(len(self._references), SETTINGS.max_query_samples)
        self._queries = self._references[drawn]

    def compute_losses(
        self, y_pred: np.ndarray, indices: Index = ALL_INDICES
    ) -> np.ndarray:
        """Return the squared error of each sample at `indices`."""
        errors = y_pred - self.y_optimal[:, indices]
        return (errors**2).sum(axis=0) * self.has_weight[indices]

    def count_errors(self, y_proba: np.ndarray) -> int:
        """Count the samples whose top class is not a most frequent one of its duplicates."""
        top_classes = find_top_class(np.ascontiguousarray(y_proba)[None])
        frequencies = np.take_along_axis(self.y_optimal, top_classes, 0)[0]
        is_error = frequencies < self.y_optimal.max(axis=0)
        return int(np.count_nonzero(is_error & self.has_weight))

    def has_near_zero_error(self, y_pred: np.ndarray) -> bool:
        max_count = SETTINGS.near_zero_error_rate * int(self.has_weight.sum())
        return len(self.y_true) > 1 and self.count_errors(y_pred) <= max_count

    def is_leaf_mean(self, y_pred: np.ndarray) -> bool:
        """Return whether each distinct prediction is the mean target of its samples.

        That holds for a tree on its training samples, even if its loss is ordinary. Perfect
        predictions satisfy it on any samples, so they do not count.
        """
        projection = np.random.default_rng(0).uniform(1, 2, len(y_pred))
        means = self._average_targets(np.einsum("ij,i->j", y_pred, projection))
        tolerance = SETTINGS.leaf_mean_rtol * np.ptp(self.y_true)
        max_error = np.abs(y_pred - self.y_optimal).max()
        return bool(np.abs(y_pred - means).max() < tolerance < max_error)

    def is_anomalous(self, y_pred: np.ndarray) -> bool:
        """Return whether `y_pred` is accurate enough to be compared with clones."""
        if self.has_near_zero_error(y_pred) or self.is_leaf_mean(y_pred):
            return True
        loss = self.compute_losses(y_pred[:, self._queries], self._queries).mean()
        # The first test avoids the search for neighbors.
        upper_bound = max(SETTINGS.baseline_loss_ratios) * self._constant_loss
        return bool(loss < upper_bound and loss < self._min_plausible_loss)

    def _average_targets(self, keys: np.ndarray) -> np.ndarray:
        """Return, for each sample, the mean target of the samples with the same key."""
        codes = pd.factorize(keys)[0]
        means = [np.bincount(codes, row) / np.bincount(codes) for row in self.y_true]
        return np.array(means).take(codes, axis=1)

    @cached_property
    def _constant_loss(self) -> float:
        """The loss of always predicting the mean target."""
        mean = self.y_true[:, self.has_weight].mean(axis=1, keepdims=True)
        return self.compute_losses(mean, self._queries).mean()

    @cached_property
    def _min_plausible_loss(self) -> float:
        """The lowest loss that is expected out of sample."""
        losses = self.compute_losses(self._predict_with_neighbors(), self._queries)
        loss = min(losses.mean(), self._constant_loss)
        difficulty = loss / self._constant_loss
        return loss * np.interp(difficulty, (0, 1), SETTINGS.baseline_loss_ratios)

    def _predict_with_neighbors(self) -> np.ndarray:
        """Predict each query sample from its nearest other reference samples."""
        columns = draw_indices(self.X.shape[1], SETTINGS.max_features)
        points = to_dense(self.X[self._references][:, columns])
        points = points - points.mean(axis=0)
        points /= np.maximum(points.std(axis=0), np.finfo(float).tiny)
        limit = SETTINGS.max_z_score
        points = np.clip(points, -limit, limit).astype(np.float32)
        queries = self._references.searchsorted(self._queries)
        distances = (points**2).sum(axis=1) - 2 * points[queries] @ points.T
        distances[np.arange(len(queries)), queries] = np.inf
        count = min(SETTINGS.n_neighbors, len(points))
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        return self.y_true[:, self._references[nearest]].mean(axis=2)
