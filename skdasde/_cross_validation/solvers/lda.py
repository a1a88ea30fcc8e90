"""Linear discriminant analysis with ``solver="svd"``, the default."""

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit, softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from .base import FoldData, Predictions, SubsetBatch, Workload, find_tied_subsets
from .columns import (
    average_by_class,
    copy_transposed,
    find_noise_columns,
    sum_squares,
    sum_weighted,
)
from .gram import (
    ABOVE_CUTOFF,
    BELOW_CUTOFF,
    DiagonalShifts,
    GramSolver,
    apply_coefs,
    factorize_large_block,
)

# An eigenvalue below this fraction of the largest is zero up to rounding.
ZERO_EIGENVALUE = 1e-14
MIN_DIVISOR = 1e-300


class LDASolver(GramSolver):
    """Its Gram matrix is the within-class correlation matrix."""

    estimator_types = (LinearDiscriminantAnalysis,)
    free_params = ("store_covariance",)

    def __init__(
        self,
        estimator: LinearDiscriminantAnalysis,
        fold: FoldData,
        workload: Workload | None,
    ) -> None:
        super().__init__(estimator, fold, workload)
        X = np.asarray(fold.X_train, float)
        self.y = y = fold.y_train
        self.priors = np.bincount(y) / len(y)
        self.cutoff = estimator.tol**2  # The estimator drops smaller eigenvalues.
        means = average_by_class(X, y, np.ones(len(y)))
        residuals = X - means[y]
        has_one_sample_per_class = len(y) <= len(means)
        self.needs_refit = find_noise_columns(X, residuals) | has_one_sample_per_class
        stds = np.sqrt(sum_squares(residuals) / len(y))
        self.has_variance = stds > 0
        stds[~self.has_variance] = 1
        residuals /= stds * np.sqrt(len(y))
        self.gram = self._make_gram(residuals, workload)
        self.shifts = DiagonalShifts(np.full(len(stds), ABOVE_CUTOFF * self.cutoff))
        center = sum_weighted(means, self.priors)
        self.means = (means - center) / stds
        self.means_transposed = copy_transposed(self.means)
        self.XT_test = copy_transposed((fold.X_test - center) / stds)

    def _predict_subsets(self, subsets: SubsetBatch) -> Predictions:
        subsets = subsets.clear_subsets(subsets.contains_any(self.needs_refit))
        subsets = subsets.filter_columns(self.has_variance)
        coefs, is_exact = self.gram.solve_subsets(
            subsets, self.means, self.shifts, self._solve_singular
        )
        columns, starts = subsets.columns, subsets.starts
        mean_products = apply_coefs(columns, starts, coefs, self.means_transposed)
        intercepts = np.log(self.priors) - np.einsum("bcc->bc", mean_products) / 2
        decision_scores = apply_coefs(columns, starts, coefs, self.XT_test)
        decision_scores += intercepts[:, :, None]
        if len(self.priors) == 2:
            log_odds = decision_scores[:, 1] - decision_scores[:, 0]
            decision_scores = np.stack([-log_odds, log_odds], axis=1)
            positive_proba = expit(log_odds)
            y_proba = np.stack([1 - positive_proba, positive_proba], axis=1)
        else:
            y_proba = softmax(decision_scores, axis=1)
            is_exact &= self._has_full_rank(mean_products)
        has_ties = find_tied_subsets(y_proba)
        return Predictions(y_proba, is_exact, decision_scores, has_ties)

    def _solve_singular(self, columns: np.ndarray) -> np.ndarray | None:
        """Multiply the class means by the pseudo-inverse of the subset's block."""
        means = self.means[:, columns].T
        if len(columns) < len(self.y):
            return self._apply_pseudo_inverse(
                self.gram.compute_block(columns), means, 1
            )
        # The samples' Gram matrix is smaller, and has the same nonzero eigenvalues. Each
        # class's residuals sum to zero: replace those known zero eigenvalues with ones.
        XT = self.gram.get_columns(columns)
        class_projection = (self.y == self.y[:, None]) / np.bincount(self.y)[self.y]
        products = XT.T @ XT + class_projection
        dual = XT.T @ means
        upper = factorize_large_block(products.copy(), ABOVE_CUTOFF * self.cutoff)
        if upper is not None:
            return XT @ lapack.dpotrs(upper, lapack.dpotrs(upper, dual)[0])[0]
        solution = self._apply_pseudo_inverse(products, dual, 2)
        return None if solution is None else XT @ solution

    def _apply_pseudo_inverse(
        self, matrix: np.ndarray, vectors: np.ndarray, power: int
    ) -> np.ndarray | None:
        """Return ``pinv(matrix)**power @ vectors``; None for an eigenvalue at `cutoff`."""
        eigenvalues, eigenvectors, count, _, failed = lapack.dsyevr(
            matrix, range="V", vl=-1.0, vu=ABOVE_CUTOFF * self.cutoff
        )
        if failed or (eigenvalues[:count] > BELOW_CUTOFF * self.cutoff).any():
            return None
        null_space = eigenvectors[:, :count]
        upper, failed = lapack.dpotrf(matrix + null_space @ null_space.T, clean=False)
        if failed:
            return None
        for _ in range(power):
            projected = vectors - null_space @ (null_space.T @ vectors)
            vectors = lapack.dpotrs(upper, projected)[0]
        return vectors

    def _has_full_rank(self, mean_products: np.ndarray) -> np.ndarray:
        """Return whether the estimator drops no nonzero direction of the class means."""
        weighted = mean_products * np.sqrt(np.outer(self.priors, self.priors))
        eigenvalues = np.linalg.eigvalsh(weighted)
        # The means are centered, so the smallest eigenvalue is always zero.
        ratios = eigenvalues[:, 1:] / np.maximum(eigenvalues[:, -1:], MIN_DIVISOR)
        return ~((ratios > ZERO_EIGENVALUE) & (ratios < 2 * self.cutoff)).any(axis=1)
