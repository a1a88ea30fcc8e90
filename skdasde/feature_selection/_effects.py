"""The features' effects on the score, by linear regression."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg.lapack import dlauum, dpotrf, dtrtri
from scipy.sparse.linalg import LinearOperator, lsqr

from .._cross_validation import check_masks
from .._utils.arrays import BATCH_VALUE_COUNT, generate_batches


@dataclass(frozen=True)
class RegressionSettings:
    # Relative magnitudes below which an eigenvalue or an effect is rounding error.
    eigenvalue_rtol: float = 1e-10
    effect_rtol: float = 1e-12
    # A coefficient is identified if at most this fraction is outside the design's span.
    span_tolerance: float = 1e-7
    # With more columns, an eigendecomposition takes seconds and cannot be interrupted.
    # A ridge regression with negligible shrinkage and bias then replaces it.
    max_spectral_columns: int = 1024
    negligible_shrinkage: float = 1e-9
    negligible_bias: float = 1e-5
    # The ridge penalty of approximate effects, relative to a row's squared norm.
    approximate_shrinkage: float = 0.3
    lsqr_tolerance: float = 1e-10
    # Keeps a constant design solvable.
    min_penalty: float = 1e-9
    # A Gram matrix is summed over batches of rows, or below this density, sparsely.
    gram_batch_size: int = 2048
    max_sparse_density: float = 0.03


REGRESSION = RegressionSettings()


class Effects(NamedTuple):
    effects: np.ndarray
    standard_errors: np.ndarray


def subset_effects(subsets: ArrayLike, scores: ArrayLike) -> Effects:
    """Estimate each feature's effect on the score, from any wrapper's log.

    The effect is the least-squares coefficient of the feature's presence. It is biased
    if a search chose the subsets from earlier scores.

    Parameters
    ----------
    subsets : array-like of bool of shape (n_subsets, n_features)
        The masks that were scored. Duplicates are averaged, and count once.
    scores : array-like of shape (n_subsets,) or (n_subsets, n_splits)
        Their scores. Subsets with NaN or infinity are ignored.

    Returns
    -------
    effects : ndarray of shape (n_features,)
        The gain from including each feature. Always finite.
    standard_errors : ndarray of shape (n_features,)
        Infinite where the subsets do not identify the effect or its error. They measure
        the residual variance of these scores, not the variation between data sets.

    Examples
    --------
    >>> from skdasde import subset_effects
    >>> subsets = [[1, 0, 0], [1, 1, 0], [1, 0, 1], [1, 1, 1], [0, 1, 1]]
    >>> subset_effects(subsets, [0.8, 0.9, 0.75, 0.85, 0.55]).effects.round(2)
    array([ 0.3 ,  0.1 , -0.05])
    """
    masks = check_masks(subsets)
    values = np.asarray(scores, float)
    if values.ndim not in (1, 2) or len(values) != len(masks):
        raise ValueError(f"scores has shape {values.shape}, for {len(masks)} subsets.")
    split_scores = values.reshape(len(masks), -1)
    is_finite = np.isfinite(split_scores).all(axis=1)
    if not is_finite.any():
        raise ValueError("No subset has a finite score.")
    masks = masks[is_finite]
    _, first_indices, inverse = np.unique(
        np.packbits(masks, axis=1), axis=0, return_index=True, return_inverse=True
    )
    totals = np.bincount(inverse.ravel(), split_scores[is_finite].mean(axis=1))
    mean_scores = totals / np.bincount(inverse.ravel())
    return make_least_squares(masks[first_indices]).estimate_effects(mean_scores)


class Regression(ABC):
    """A linear regression with an intercept, on a design with one row per subset."""

    design: np.ndarray
    degrees_of_freedom: float
    is_identified: np.ndarray
    # Of the coefficients, per unit of noise variance. Infinite if not identified.
    variances: np.ndarray

    @abstractmethod
    def compute_coefficients(self, scores: np.ndarray) -> np.ndarray:
        """Return the coefficients for a vector of scores, or for each column."""

    @abstractmethod
    def compute_residuals(self, scores: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Return the scores minus the fitted values."""

    def estimate_effects(self, scores: np.ndarray) -> Effects:
        """Return the coefficients, and their standard errors from the residuals."""
        effects = self.compute_coefficients(scores)
        errors = np.full(len(effects), np.inf)
        if self.degrees_of_freedom > 0:
            residuals = self.compute_residuals(scores, effects)
            noise_variance = (residuals**2).sum() / self.degrees_of_freedom
            variances = noise_variance * self.variances[self.is_identified]
            errors[self.is_identified] = np.sqrt(variances)
        # The rounding error of a zero effect must not count as a gain.
        effects[np.abs(effects) <= REGRESSION.effect_rtol * np.abs(scores).max()] = 0
        return Effects(effects, errors)


class SpectralRegression(Regression):
    """Minimum-norm least squares, by eigendecomposition."""

    def __init__(self, design: np.ndarray) -> None:
        self.design = design
        self._centered = centered = design - design.mean(axis=0, dtype=float)
        is_tall = len(design) > design.shape[1]
        gram = centered.T @ centered if is_tall else centered @ centered.T
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        is_nonzero = eigenvalues > REGRESSION.eigenvalue_rtol * eigenvalues.max(
            initial=1
        )
        self._eigenvalues = eigenvalues[is_nonzero]
        self._basis = eigenvectors[:, is_nonzero]
        if not is_tall:
            self._basis = centered.T @ self._basis / np.sqrt(self._eigenvalues)
        self.degrees_of_freedom = len(design) - len(self._eigenvalues) - 1
        squares = self._basis**2
        self.is_identified = squares.sum(axis=1) > 1 - REGRESSION.span_tolerance
        variances = (squares / self._eigenvalues).sum(axis=1)
        self.variances = np.where(self.is_identified, variances, np.inf)

    def compute_coefficients(self, scores: np.ndarray) -> np.ndarray:
        projections = (scores - scores.mean(axis=0)).T @ self._centered @ self._basis
        return self._basis @ (projections / self._eigenvalues).T

    def compute_residuals(self, scores: np.ndarray, effects: np.ndarray) -> np.ndarray:
        return scores - scores.mean() - self._centered @ effects


class RidgeRegression(Regression):
    """Ridge regression with a penalty of `shrinkage` times the mean eigenvalue.

    A coefficient is identified if its relative bias is below `max_bias`. The design
    must hold multiples of 1/4, whose products are exact in float32.
    """

    def __init__(self, design: np.ndarray, shrinkage: float, max_bias: float) -> None:
        self.design = design
        row_count, n_columns = design.shape
        self._batches = list(generate_batches(row_count, n_columns))
        gram = _compute_centered_gram(design)
        penalty = shrinkage * np.trace(gram) / n_columns + REGRESSION.min_penalty
        gram[np.diag_indices(n_columns)] += penalty
        self._inverse = _invert_in_place(gram)
        diagonal = self._inverse.diagonal()
        squared_norms = np.einsum("ij,ij->i", self._inverse, self._inverse)
        effective_rank = round(n_columns - penalty**2 * squared_norms.sum())
        self.degrees_of_freedom = row_count - effective_rank - 1
        self.is_identified = penalty * diagonal < max_bias
        variances = diagonal - penalty * squared_norms
        self.variances = np.where(self.is_identified, variances, np.inf)

    def compute_coefficients(self, scores: np.ndarray) -> np.ndarray:
        centered = scores - scores.mean(axis=0)
        moments = sum(centered[batch].T @ self.design[batch] for batch in self._batches)
        return self._inverse @ np.transpose(moments)

    def compute_residuals(self, scores: np.ndarray, effects: np.ndarray) -> np.ndarray:
        fitted = [self.design[batch] @ effects for batch in self._batches]
        residuals = scores - np.concatenate(fitted)
        return residuals - residuals.mean()


def _compute_centered_gram(design: np.ndarray) -> np.ndarray:
    means = design.mean(axis=0, dtype=float)
    gram = np.outer(means, -len(design) * means)
    if np.count_nonzero(design) < REGRESSION.max_sparse_density * design.size:
        sparse_design = _to_sparse(design)
        products = (sparse_design.T @ sparse_design).tocoo()
        gram[products.row, products.col] += products.data
        return gram
    for batch in generate_batches(len(design), 1, REGRESSION.gram_batch_size):
        rows = design[batch].astype(np.float32)
        gram += rows.T @ rows
    return gram


def _to_sparse(design: np.ndarray) -> sparse.csr_array:
    indices = np.divmod(np.flatnonzero(design), design.shape[1])
    return sparse.csr_array((design[indices].astype(float), indices), design.shape)


def _invert_in_place(matrix: np.ndarray) -> np.ndarray:
    """Invert a positive definite matrix. Ctrl-C can interrupt between the three calls."""
    upper, _ = dpotrf(matrix.T, overwrite_a=True)
    upper, _ = dtrtri(upper, overwrite_c=True)
    upper, _ = dlauum(upper, overwrite_c=True)
    upper += np.triu(upper, 1).T
    return upper


def make_least_squares(design: np.ndarray) -> Regression:
    if len(design) > design.shape[1] > REGRESSION.max_spectral_columns:
        return RidgeRegression(
            design, REGRESSION.negligible_shrinkage, REGRESSION.negligible_bias
        )
    return SpectralRegression(design)


def make_array_regression(masks: np.ndarray) -> tuple[Regression, np.ndarray]:
    """Return the regression on an array's rows, and the mask of the rows that it uses.

    The full set's complement is empty and has no score. Without it the full set would
    unbalance the design, so it is used only if it identifies more effects.
    """
    is_full = np.asarray(masks.all(axis=1))
    all_rows = np.ones(len(masks), bool)
    has_empty_row = not masks.any(axis=1).all()
    if not is_full.any() or is_full.all() or has_empty_row:
        return make_least_squares(masks), all_rows
    without_full = make_least_squares(masks[~is_full])
    if not without_full.is_identified.all() and len(masks) > masks.shape[1]:
        with_full = make_least_squares(masks)
        if with_full.is_identified.sum() > without_full.is_identified.sum():
            return with_full, all_rows
    return without_full, ~is_full


def estimate_ridge_effects(
    masks: np.ndarray, scores: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Return ridge estimates of the effects, with an intercept for each stratum."""
    if masks.size > BATCH_VALUE_COUNT:
        return _estimate_ridge_effects_sparsely(masks, scores, strata)
    # A row of zeros keeps the design non-empty.
    designs = [np.zeros((1, masks.shape[1]))]
    targets = [np.zeros(1)]
    for stratum in np.unique(strata):
        in_stratum = strata == stratum
        designs.append(masks[in_stratum] - masks[in_stratum].mean(axis=0))
        targets.append(scores[in_stratum] - scores[in_stratum].mean())
    design = np.vstack(designs)
    target = np.concatenate(targets)
    is_tall = len(design) > design.shape[1]
    gram = design.T @ design if is_tall else design @ design.T
    gram[np.diag_indices_from(gram)] += _compute_penalty(np.trace(gram), len(masks))
    if is_tall:
        return np.linalg.solve(gram, target @ design)
    return np.linalg.solve(gram, target) @ design


def _compute_penalty(sum_of_squares: float, row_count: int) -> float:
    penalty = REGRESSION.approximate_shrinkage * sum_of_squares / (row_count + 1)
    return penalty + REGRESSION.min_penalty


def _estimate_ridge_effects_sparsely(
    masks: np.ndarray, scores: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Solve by LSQR, in time and memory proportional to the masks' nonzero count."""
    _, labels, counts = np.unique(strata, return_inverse=True, return_counts=True)
    design = _to_sparse(masks)
    transposed = design.T

    def subtract_means(values: np.ndarray) -> np.ndarray:
        return values - (np.bincount(labels, values) / counts)[labels]

    operator = LinearOperator(
        masks.shape,
        matvec=lambda effects: subtract_means(design @ effects),
        rmatvec=lambda values: transposed @ subtract_means(values),
        dtype=float,
    )
    totals = transposed @ np.eye(len(counts))[labels]
    penalty = _compute_penalty(design.nnz - (totals**2 / counts).sum(), len(masks))
    tolerances = dict.fromkeys(["atol", "btol"], REGRESSION.lsqr_tolerance)
    return lsqr(operator, subtract_means(scores), np.sqrt(penalty), **tolerances)[0]
