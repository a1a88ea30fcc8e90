"""Linear regressors: ridge, least squares and partial least squares."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.linalg import lapack, lstsq
from sklearn.base import BaseEstimator
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LinearRegression, Ridge

from ..._utils.jit import kernel
from .base import FoldData, Predictions, SubsetBatch, Workload
from .columns import (
    ROUNDING_RTOL,
    compute_scales,
    copy_transposed,
    find_noise_columns,
    sum_weighted,
)
from .gram import (
    ABOVE_CUTOFF,
    BELOW_CUTOFF,
    SETTINGS,
    DiagonalShifts,
    GramArrays,
    GramSolver,
    apply_coefs,
    factorize_large_block,
)

# With an eigenvalue below this fraction of the diagonal, rounding shows in the solution.
MIN_RIDGE_EIGENVALUE = 1e-10
# The same for least squares, where the Gram matrix squares the condition number that
# the estimator's SVD sees.
MIN_LSTSQ_EIGENVALUE = 1e-7
# A singular value below this fraction of the largest is mostly rounding error.
MIN_SINGULAR_VALUE = 1e-10

# With less than this fraction of the squared covariances left, a component is noise.
MIN_RESIDUAL_FRACTION = 1e-14
# A component whose columns cancel to this fraction of their squares is inaccurate.
MIN_SCORE_FRACTION = 1e-7


class LinearSolver(GramSolver):
    """Centers, scales and weights the samples as the regressor would."""

    # Whether the estimator fits float32 input in float32.
    preserves_float32: ClassVar[bool] = True

    def __init__(
        self,
        estimator: BaseEstimator,
        fold: FoldData,
        workload: Workload | None,
        *,
        center: bool,
        scale: bool = False,
    ) -> None:
        super().__init__(estimator, fold, workload)
        X = np.asarray(fold.X_train, float)
        X_test = np.asarray(fold.X_test, float)
        weights = fold.get_weights()
        self.y_mean = 0.0
        self.is_noise = np.zeros(X.shape[1], bool)
        if center:
            self.y_mean = np.average(fold.y_train, weights=fold.sample_weight)
            means = sum_weighted(X, weights) / weights.sum()
            if scale:
                self.is_noise = find_noise_columns(X, X - means)
            X -= means
            X_test -= means
        self.y = fold.y_train - self.y_mean
        if scale:
            scales = compute_scales(X)
            X /= scales
            X_test /= scales
        if fold.sample_weight is not None:
            sqrt_weights = np.sqrt(weights)
            X *= sqrt_weights[:, None]
            self.y *= sqrt_weights
        self.gram = self._make_gram(X, workload)
        self.Xy = sum_weighted(X, self.y)[None]
        self.XT_test = copy_transposed(X_test)

    @classmethod
    def is_faster_than_refit(cls, workload: Workload, dtype: np.dtype) -> bool:
        """Compare costs: without sharing, the solver repeats the estimator's products."""
        n_train, _, n_features, sizes = workload
        if sizes is None:
            return True
        refit_cost = n_train * (sizes @ np.minimum(sizes, n_train).astype(float))
        if len(sizes) == 1:  # An inexact result would double the cost.
            return refit_cost <= SETTINGS.refit_overhead
        if dtype != np.float32 or not cls.preserves_float32:
            return True
        cost = refit_cost
        if n_features <= SETTINGS.max_shared_features:
            cost = min(cost, n_features * (n_train * n_features + float(sizes @ sizes)))
        overhead = len(sizes) * SETTINGS.refit_overhead
        return SETTINGS.float32_speedup * cost <= refit_cost + overhead

    def _make_predictions(
        self, subsets: SubsetBatch, coefs: np.ndarray, is_exact: np.ndarray
    ) -> Predictions:
        y_pred = apply_coefs(subsets.columns, subsets.starts, coefs, self.XT_test)[:, 0]
        y_pred += self.y_mean
        return Predictions(y_pred, is_exact)


class RidgeSolver(LinearSolver):
    estimator_types = (Ridge,)
    free_params = ("fit_intercept", "copy_X", "random_state")
    positive_params = ("alpha",)
    supports_sample_weight = True

    def __init__(
        self, estimator: Ridge, fold: FoldData, workload: Workload | None
    ) -> None:
        super().__init__(estimator, fold, workload, center=estimator.fit_intercept)
        alpha = float(estimator.alpha)
        margins = _compute_ridge_margins(self.gram.diagonal, alpha)
        self.shifts = DiagonalShifts(margins, penalty=alpha)

    def _predict_subsets(self, subsets: SubsetBatch) -> Predictions:
        coefs, is_exact = self.gram.solve_subsets(
            subsets, self.Xy, self.shifts, self._solve_wide
        )
        return self._make_predictions(subsets, coefs, is_exact)

    def _solve_wide(self, columns: np.ndarray) -> np.ndarray | None:
        if len(columns) < len(self.y):
            return None
        return solve_ridge(self.gram.get_columns(columns), self.y, self.shifts.penalty)


def _compute_ridge_margins(diagonal: np.ndarray, alpha: float) -> np.ndarray:
    """Return each column's margin, or 0 where `alpha` alone guarantees it."""
    margins = MIN_RIDGE_EIGENVALUE * diagonal
    return margins * (margins > alpha)


def solve_ridge(XT: np.ndarray, y: np.ndarray, alpha: float) -> np.ndarray | None:
    """Solve the smaller of the primal and dual problems. Return None if it is unsafe."""
    is_wide = len(XT) >= len(y)
    products = XT.T @ XT if is_wide else XT @ XT.T
    margins = _compute_ridge_margins(products.diagonal(), alpha)
    upper = factorize_large_block(products, margins, alpha)
    if upper is None:
        return None
    if is_wide:
        return XT @ lapack.dpotrs(upper, y)[0]
    return lapack.dpotrs(upper, XT @ y)[0]


class LeastSquaresSolver(LinearSolver):
    estimator_types = (LinearRegression,)
    free_params = ("fit_intercept", "copy_X", "n_jobs")
    supports_sample_weight = True
    needs_X = True

    def __init__(
        self, estimator: LinearRegression, fold: FoldData, workload: Workload | None
    ) -> None:
        super().__init__(estimator, fold, workload, center=estimator.fit_intercept)
        # The estimator drops singular values below this fraction of the largest.
        self.rcond = float(estimator.tol)
        margins = MIN_LSTSQ_EIGENVALUE * self.gram.diagonal
        self.shifts = DiagonalShifts(margins, trace_fraction=self.rcond**2)
        self.is_nonzero = self.gram.diagonal > 0

    @cached_property
    def r_factor(self) -> np.ndarray:
        """R of the QR of [X, y]. Unlike the Gram matrix, it keeps small singular values."""
        return np.asarray(np.linalg.qr(np.vstack([self.gram.XT, self.y]).T, mode="r"))

    def _predict_subsets(self, subsets: SubsetBatch) -> Predictions:
        subsets = subsets.filter_columns(self.is_nonzero)
        coefs, is_exact = self.gram.solve_subsets(
            subsets, self.Xy, self.shifts, self._solve_svd
        )
        return self._make_predictions(subsets, coefs, is_exact)

    def _solve_svd(self, columns: np.ndarray) -> np.ndarray | None:
        n_features = len(self.is_nonzero)
        if self.gram.min_shared_size == 0 and len(columns) < n_features < len(self.y):
            X, y = self.r_factor[:, columns], self.r_factor[:, -1]
        else:
            X, y = self.gram.get_columns(columns).T, self.y
        return solve_least_squares(X, y, self.rcond)


def solve_least_squares(
    X: np.ndarray, y: np.ndarray, rcond: float
) -> np.ndarray | None:
    """Return the minimum-norm solution, or None if rounding could change the rank."""
    coefs, _, _, singular_values = lstsq(X, y, cond=rcond, check_finite=False)
    if not singular_values[0] > ROUNDING_RTOL * np.abs(y).max():
        return None
    ratios = singular_values / singular_values[0]
    min_kept = max(ABOVE_CUTOFF * rcond, MIN_SINGULAR_VALUE)
    is_ambiguous = (ratios > BELOW_CUTOFF * rcond) & (ratios < min_kept)
    return None if is_ambiguous.any() else coefs


class PLSSolver(LinearSolver):
    estimator_types = (PLSRegression,)
    free_params = ("scale", "copy")
    positive_params = ("n_components",)
    preserves_float32 = False

    def __init__(
        self, estimator: PLSRegression, fold: FoldData, workload: Workload | None
    ) -> None:
        super().__init__(estimator, fold, workload, center=True, scale=estimator.scale)
        self.n_components = int(estimator.n_components)

    @classmethod
    def estimate_unshared_cost(cls, sizes: np.ndarray, n_samples: int) -> float:
        """Count two passes over each subset's values, since PLS forms no block."""
        return 2 * SETTINGS.copy_cost * sizes.sum()

    def _predict_subsets(self, subsets: SubsetBatch) -> Predictions:
        is_exact = np.minimum(subsets.sizes, len(self.y) - 1) >= self.n_components
        is_exact &= ~subsets.contains_any(self.is_noise)
        coefs = np.zeros((1, len(subsets.columns)))
        _fit_subsets(
            self.gram.get_arrays(subsets.sizes.max()),
            subsets.columns,
            subsets.starts,
            self.Xy[0],
            self.gram.diagonal,
            self.n_components,
            coefs[0],
            is_exact,
        )
        return self._make_predictions(subsets, coefs, is_exact)


@kernel
def _fit_subsets(
    gram: GramArrays,
    all_columns: np.ndarray,
    starts: np.ndarray,
    Xy: np.ndarray,
    diagonal: np.ndarray,
    n_components: int,
    all_coefs: np.ndarray,
    is_exact: np.ndarray,
) -> None:
    """Fit the subsets in `is_exact` by the kernel PLS1 of Dayal and MacGregor.

    Clear `is_exact` for a subset that has an inaccurate component.
    """
    for index in np.flatnonzero(is_exact):
        columns = all_columns[starts[index] : starts[index + 1]]
        coefs = all_coefs[starts[index] : starts[index + 1]]
        rotations = np.empty((n_components, len(columns)))
        loadings = np.empty((n_components, len(columns)))
        residual = Xy[columns]
        max_norm = 0.0
        for component in range(n_components):
            rotation = rotations[component]
            loading = loadings[component]
            for j in range(len(columns)):
                rotation[j] = residual[j]
            for previous in range(component):
                overlap = _compute_dot(loadings[previous], residual)
                _add_multiple(rotation, -overlap, rotations[previous])
            _multiply_block(gram, columns, rotation, loading)
            norm = _compute_dot(residual, residual)
            score_norm = _compute_dot(rotation, loading)
            covariance = _compute_dot(rotation, residual)
            max_norm = max(max_norm, norm)
            squares = 0.0
            for j in range(len(columns)):
                squares += rotation[j] ** 2 * diagonal[columns[j]]
            is_exact[index] &= norm > MIN_RESIDUAL_FRACTION * max_norm
            is_exact[index] &= score_norm > MIN_SCORE_FRACTION * squares
            if not is_exact[index]:
                break
            for j in range(len(columns)):
                loading[j] /= score_norm
                residual[j] -= loading[j] * covariance
                coefs[j] += rotation[j] * covariance / score_norm


@kernel
def _multiply_block(
    gram: GramArrays, columns: np.ndarray, vector: np.ndarray, result: np.ndarray
) -> None:
    """Write the product of the subset's block and `vector`, without forming the block."""
    is_shared = len(columns) >= gram.min_shared_size
    matrix = gram.full_matrix if is_shared else gram.XT
    product = np.zeros(matrix.shape[1])
    for j in range(len(columns)):
        _add_multiple(product, vector[j], matrix[columns[j]])
    for j, column in enumerate(columns):
        result[j] = (
            product[column] if is_shared else _compute_dot(matrix[column], product)
        )


@kernel
def _compute_dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel
def _add_multiple(sums: np.ndarray, factor: float, values: np.ndarray) -> None:
    for i in range(len(sums)):
        sums[i] += factor * values[i]
