"""Main and pair effects, with standard errors that include the variation between folds."""

from dataclasses import dataclass
from math import comb, isqrt

import numpy as np
from scipy.optimize import nnls

from .._utils.arrays import divide_safely
from ._effects import (
    Effects,
    Regression,
    RidgeRegression,
    make_array_regression,
    make_least_squares,
)

# A pair's column in the design holds 1/4 or -1/4.
PAIR_COLUMN_VARIANCE = 1 / 16


@dataclass(frozen=True)
class UncertaintySettings:
    # The weight of Nadeau and Bengio's correction for overlapping training sets. With
    # it, two standard errors cover about 90% of the effects in simulations.
    overlap_weight: float = 0.7
    # The weight of an effect's observed variance, against the trend over all effects.
    observed_weight: float = 0.25
    # One in 2,000 variances from five folds exceeds its mean by this factor. The trend is
    # refitted with such variances clipped.
    outlier_factor: float = 5
    n_trend_iterations: int = 8
    # A sparse design is not orthogonal, and mild shrinkage stabilizes its effects. Two
    # groups that always occur together each have at least the maximum bias.
    sparse_design_shrinkage: float = 0.1
    sparse_design_max_bias: float = 0.5
    # A reliable pair has under twice the standard error of an orthogonal design.
    max_variance_inflation: float = 4
    # The paired standard errors of a clear gain: two, times the correction for the
    # overlap of five folds' training sets.
    clear_gain_se: float = 2.75


UNCERTAINTY = UncertaintySettings()


@dataclass(frozen=True)
class Observations:
    """Scored masks. `split_scores` has the counted splits, with NaN where not scored."""

    masks: np.ndarray
    mean_scores: np.ndarray
    split_scores: np.ndarray
    variance_factor: float  # From `compute_variance_factor`.
    rounds: np.ndarray | None = None  # The round of the design that each mask is from.

    @property
    def strata(self) -> np.ndarray:
        """For each mask, an index that the masks scored on the same splits share."""
        first_splits = np.isnan(self.split_scores).argmin(axis=1)
        return np.unique(first_splits, return_inverse=True)[1]

    def make_design(self, *extra_columns: np.ndarray) -> np.ndarray:
        """Return the masks, `extra_columns`, and indicators of the later strata and rounds."""
        factors = [self.strata] if self.rounds is None else [self.strata, self.rounds]
        indicators = [f[:, None] == np.arange(1, f.max() + 1) for f in factors]
        return np.hstack([self.masks, *extra_columns, *indicators])


def compute_variance_factor(n_splits: int, test_train_ratio: float) -> float:
    """Return the variance of a mean over splits, relative to that between splits."""
    if n_splits < 2:
        return np.inf
    return 1 / n_splits + UNCERTAINTY.overlap_weight * test_train_ratio


def compute_gain(scores: np.ndarray, other_scores: np.ndarray) -> tuple[float, float]:
    """Return the mean of two subsets' differences on each split, and its standard error.

    The error is 0 if there is one score, so that any gain counts.
    """
    differences = scores - other_scores
    return float(differences.mean()), float(compute_standard_error(differences, 0))


def compute_standard_error(scores: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    """Return the standard error of the mean of each row, or `otherwise` for one score."""
    if scores.shape[-1] < 2:
        return np.full(scores.shape[:-1], otherwise)
    return scores.std(axis=-1, ddof=1) / np.sqrt(scores.shape[-1])


def is_clearly_better(
    scores: np.ndarray,
    other_scores: np.ndarray,
    min_se: float = UNCERTAINTY.clear_gain_se,
) -> bool:
    gain, error = compute_gain(scores, other_scores)
    return gain > min_se * error


def estimate_main_effects(
    observations: Observations, *, is_sparse: bool
) -> tuple[Effects, np.ndarray]:
    """Return the groups' effects, and the mask of the observations that they use."""
    n_masks, n_groups = observations.masks.shape
    is_used = np.ones(n_masks, bool)
    if not n_masks or not n_groups:
        return Effects(np.zeros(n_groups), np.full(n_groups, np.inf)), is_used
    regression: Regression
    if is_sparse:
        regression = RidgeRegression(
            observations.make_design(),
            UNCERTAINTY.sparse_design_shrinkage,
            UNCERTAINTY.sparse_design_max_bias,
        )
    else:
        regression, is_used = make_array_regression(observations.masks)
        observations = Observations(
            regression.design,
            observations.mean_scores[is_used],
            observations.split_scores[is_used],
            observations.variance_factor,
        )
    return _estimate_terms(regression, observations, slice(n_groups)), is_used


class PairRegression:
    """The regression on every group, and on each pair of the `paired` groups."""

    def __init__(self, observations: Observations, paired: np.ndarray) -> None:
        self.observations = observations
        self.n_paired = len(paired)
        self.first, self.second = np.triu_indices(len(paired), 1)
        centered = observations.masks[:, paired] - np.float32(0.5)
        products = centered[:, self.first] * centered[:, self.second]
        self.regression = make_least_squares(observations.make_design(products))
        n_groups = observations.masks.shape[1]
        self.terms = slice(n_groups, n_groups + len(self.first))

    @property
    def variance_inflation(self) -> float:
        """The largest variance of a pair, relative to that in an orthogonal design."""
        max_variance = self.regression.variances[self.terms].max(initial=0)
        return max_variance * len(self.observations.masks) * PAIR_COLUMN_VARIANCE

    def estimate_effects(self) -> Effects:
        """Return symmetric matrices. An unidentified pair has the effect 0."""
        matrices = np.zeros((2, self.n_paired, self.n_paired))
        if len(self.first):
            effects, errors = _estimate_terms(
                self.regression, self.observations, self.terms
            )
            effects = np.where(self.regression.is_identified[self.terms], effects, 0)
            matrices[:, self.first, self.second] = [effects, errors]
        return Effects(*(matrices + matrices.transpose(0, 2, 1)))


def fit_reliable_pairs(
    observations: Observations, paired: np.ndarray
) -> PairRegression | None:
    """Return the regression, or None if the design determines some pair too poorly."""
    if comb(len(paired), 2) >= len(observations.masks):
        return None
    regression = PairRegression(observations, paired)
    is_reliable = regression.variance_inflation < UNCERTAINTY.max_variance_inflation
    return regression if is_reliable else None


def count_reliable_groups(observations: Observations, order: np.ndarray) -> int:
    """Count the first groups of `order` whose pairs are reliable, but at least two."""
    low = min(2, len(order))
    high = min(len(order), isqrt(2 * len(observations.masks)) + 1)
    while low < high:
        middle = (low + high + 1) // 2
        if fit_reliable_pairs(observations, order[:middle]) is None:
            high = middle - 1
        else:
            low = middle
    return low


def _estimate_terms(
    regression: Regression, observations: Observations, terms: slice
) -> Effects:
    """Return the coefficients `terms`, with errors over both subsets and data sets."""
    all_effects, all_errors = regression.estimate_effects(observations.mean_scores)
    effects = all_effects[terms]
    if observations.variance_factor == np.inf:
        return Effects(effects, np.full(len(effects), np.inf))
    strata = observations.strata
    if strata.any():
        residuals = regression.compute_residuals(observations.mean_scores, all_effects)
        design = regression.design[:, terms]
        variances = _compute_stratum_variances(design, residuals, strata)
    else:
        split_effects = regression.compute_coefficients(observations.split_scores)
        variances = split_effects[terms].var(axis=1, ddof=1)
    variances = observations.variance_factor * _moderate_variances(variances, effects)
    n_masks, n_groups = observations.masks.shape
    # A full factorial, even without its empty and full sets, has no sampling error.
    if n_masks >= 2**n_groups - 2:
        variances[~regression.is_identified[terms]] = np.inf
    else:
        variances += all_errors[terms] ** 2
    return Effects(effects, np.sqrt(variances))


def _moderate_variances(variances: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """Shrink the variances toward their trend, which increases with the effect.

    A variance from five folds is so noisy that it would drop good features by chance.
    """
    predictors = np.column_stack([np.ones(len(effects)), effects.clip(min=0)])
    predictors = divide_safely(predictors, predictors.max(axis=0))
    scale = variances.max() or 1.0
    clipped = variances
    for _ in range(UNCERTAINTY.n_trend_iterations):
        trend = scale * predictors @ nnls(predictors, clipped / scale)[0]
        clipped = np.minimum(variances, UNCERTAINTY.outlier_factor * trend)
    weight = UNCERTAINTY.observed_weight
    moderated = weight * variances + (1 - weight) * trend
    # An outlying variance, such as that of a feature with outliers, is not shrunk.
    return np.where(variances > clipped, variances, moderated)


def _compute_stratum_variances(
    design: np.ndarray, residuals: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Return each coefficient's variance between strata, minus its sampling variance."""
    deviations = []
    sampling_variances = []
    for stratum in range(strata.max() + 1):
        in_stratum = strata == stratum
        centered = design[in_stratum] - design[in_stratum].mean(axis=0)
        squares = (centered**2).sum(axis=0)
        deviations.append(divide_safely(residuals[in_stratum] @ centered, squares))
        sampling_variances.append(divide_safely(residuals[in_stratum].var(), squares))
    variances = np.var(deviations, axis=0, ddof=1) - np.mean(sampling_variances, axis=0)
    return np.maximum(variances, 0)
