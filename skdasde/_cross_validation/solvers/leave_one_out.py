"""Leave-one-out predictions of least-squares and ridge regression, from one fit.

A sample's left-out residual is its residual in the fit of all samples, divided by its
residual factor: one minus its leverage. That holds only if leaving the sample out changes
nothing else in the model. There are two exceptions:

- `LinearRegression` may drop other singular values. `svd_downdate` handles that.
- After a `StandardScaler`, each column's ridge penalty is in effect proportional to its
  variance without the sample. `_add_penalty_series` corrects for that.

A singleton column is one that is nonzero in exactly one sample.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from sklearn.base import BaseEstimator
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.preprocessing import StandardScaler

from ..._utils.arrays import generate_batches
from ..._utils.jit import kernel
from .base import SubsetBatch, Workload
from .columns import (
    compute_scales,
    find_finite_columns,
    find_noise_columns,
    gather_rows,
    sum_weighted,
)
from .gram import (
    ABOVE_CUTOFF,
    Gram,
    GramArrays,
    GramSolver,
    compute_block,
    factorize_block,
)
from .linear import (
    MIN_LSTSQ_EIGENVALUE,
    MIN_RIDGE_EIGENVALUE,
    solve_least_squares,
    solve_ridge,
)
from .svd_downdate import MIN_RESIDUAL_FACTOR, SVDDowndate

NOT_SINGLETON = -1
# A series ends once its remainder is provably below this fraction of ``y.std()``.
SERIES_RTOL = 1e-9
MAX_SERIES_TERMS = 40
# Converged samples are removed from the arrays once a smaller fraction is still active.
MIN_ACTIVE_FRACTION = 0.6


class CenteredData(NamedTuple):
    """All samples, centered, and scaled if the pipeline has a scaler."""

    XT: np.ndarray
    y: np.ndarray
    Xy: np.ndarray
    singleton_samples: (
        np.ndarray
    )  # For each column, its nonzero sample or NOT_SINGLETON.


class FullFit(NamedTuple):
    """The fit of all samples on one subset."""

    coefs: np.ndarray
    residuals: np.ndarray
    residual_factors: np.ndarray
    influence: np.ndarray  # The inverse of the penalized Gram matrix times XT.


class Penalty(NamedTuple):
    """Without sample i, column j has the penalty ``base - correction * X[i, j] ** 2``."""

    base: float
    correction: float = 0.0
    series_atol: float = 0.0


def make_leave_one_out_solver(
    estimator: BaseEstimator,
    transformers: Sequence[BaseEstimator],
    X: np.ndarray,
    y: np.ndarray,
    workload: Workload,
) -> LeaveOneOutSolver | None:
    """Return a solver for `estimator` after the pipeline steps `transformers`, if any.

    `find_solver` must accept `estimator`, and there must be no fit parameters.
    """
    solver = {LinearRegression: LeastSquaresLOO, Ridge: RidgeLOO}.get(type(estimator))
    if solver is None or not estimator.fit_intercept:
        return None
    match transformers:
        case [] | [StandardScaler(with_std=True)]:
            return solver(estimator, X, y, workload, is_scaled=bool(transformers))
    return None


class LeaveOneOutSolver(ABC):
    """Predicts every left-out sample, trying the cheapest method first.

    The methods are a kernel for small subsets, `_fill_missing` for one subset, and a
    separate solve for one sample. What is still NaN then needs a refit.
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        X: np.ndarray,
        y: np.ndarray,
        workload: Workload,
        *,
        is_scaled: bool,
    ) -> None:
        self.estimator = estimator
        self.is_scaled = is_scaled
        self.X_original = X
        self.y_mean = y.mean(dtype=float)
        is_finite = find_finite_columns(X)
        X = np.where(is_finite, X, 0).astype(float, copy=False)
        self.has_variance = np.ptp(X, axis=0) > 0
        is_nonzero = X != 0
        is_singleton = is_nonzero.sum(axis=0) == 1
        X_centered = X - X.mean(axis=0)
        is_noise = self.has_variance & find_noise_columns(X, X_centered)
        self.needs_refit = ~is_finite | is_noise
        # Center again: the rounding error of a large mean would add a singular value.
        X_centered -= X_centered.mean(axis=0)
        if is_scaled:
            X_centered /= compute_scales(X_centered)
        min_shared_size = GramSolver.choose_min_shared_size(workload)
        self.gram = Gram(X_centered, min_shared_size, keep_X=True)
        y = y.astype(float) - self.y_mean
        self.data = CenteredData(
            np.ascontiguousarray(self.gram.XT),
            y,
            sum_weighted(X_centered, y),
            np.where(is_singleton, is_nonzero.argmax(axis=0), NOT_SINGLETON),
        )

    @property
    def penalty(self) -> Penalty | None:
        """The ridge penalty, or None for least squares."""
        return None

    @property
    def rcond(self) -> float | None:
        """The relative cutoff of the singular values, or None for ridge regression."""
        return None

    def predict(self, subsets: SubsetBatch) -> np.ndarray:
        """Return predictions of shape (n_subsets, n_samples). NaN needs a refit."""
        needs_refit = subsets.contains_any(self.needs_refit)
        subsets = subsets.clear_subsets(needs_refit).filter_columns(self.has_variance)
        y, sizes = self.data.y, subsets.sizes
        y_pred = np.full((len(subsets), len(y)), np.nan)
        y_pred[sizes == 0] = -y / (len(y) - 1)  # The mean of the other samples.
        is_small = sizes <= min(self.gram.max_kernel_size, len(y) - 2)
        max_size = sizes[is_small].max(initial=-1)
        _predict_small_subsets(
            self.data,
            self.gram.get_arrays(max_size),
            subsets.columns,
            subsets.starts,
            max_size,
            self.penalty,
            self.rcond,
            y_pred,
        )
        for index in np.flatnonzero(np.isnan(y_pred).any(axis=1)):
            if np.isnan(y_pred[index]).sum() > 1:
                self._fill_missing(subsets[index], y_pred[index])
            for sample in np.flatnonzero(np.isnan(y_pred[index])).tolist():
                y_pred[index, sample] = self._predict_sample(subsets[index], sample)
        y_pred[needs_refit] = np.nan
        y_pred += self.y_mean
        return y_pred

    @abstractmethod
    def _fill_missing(self, columns: np.ndarray, y_pred: np.ndarray) -> None:
        """Replace as many NaN of one subset as one factorization allows."""

    @abstractmethod
    def _solve_centered(self, X: np.ndarray, y: np.ndarray) -> np.ndarray | None:
        """Return the estimator's coefficients for centered data, or None if unsafe."""

    def _predict_sample(self, columns: np.ndarray, sample: int) -> float:
        """Solve without `sample`, from the original values, which no outlier has shifted."""
        XT_all = self.X_original[:, columns].T.astype(float, order="C")
        XT = np.delete(XT_all, sample, axis=1)
        y = np.delete(self.data.y, sample)
        has_variance = np.ptp(XT, axis=1) > 0
        if not has_variance.any():
            return float(y.mean())
        origin = XT[has_variance, 0]  # So that a large mean leaves no rounding error.
        XT = XT[has_variance] - origin[:, None]
        means = XT.mean(axis=1)
        XT -= means[:, None]
        scales = XT.std(axis=1) if self.is_scaled else np.ones(len(XT))
        coefs = self._solve_centered(XT.T / scales, y - y.mean())
        if coefs is None:
            return np.nan
        x = (XT_all[has_variance, sample] - origin - means) / scales
        return float(y.mean() + x @ coefs)


class LeastSquaresLOO(LeaveOneOutSolver):
    """Scaling changes no prediction unless the estimator drops a singular value."""

    @property
    def rcond(self) -> float:
        return self.estimator.tol

    def _solve_centered(self, X: np.ndarray, y: np.ndarray) -> np.ndarray | None:
        return solve_least_squares(X, y, self.rcond)

    def _fill_missing(self, columns: np.ndarray, y_pred: np.ndarray) -> None:
        svd = SVDDowndate(self.data.XT[columns].T, self.data.y, self.rcond)
        svd.fill_unchanged_rank(y_pred)
        samples = np.flatnonzero(np.isnan(y_pred))
        if len(samples) and not self.is_scaled:
            y_pred[samples] = svd.predict_truncated(samples)
            samples = np.flatnonzero(np.isnan(y_pred))
        if self.is_scaled and len(columns) > len(y_pred):
            return  # Rescaling needs directions that the thin SVD lacks.
        for batch in generate_batches(len(samples), len(columns) * (svd.n_weak + 1)):
            variances = self._compute_variance_ratios(columns, samples[batch])
            y_pred[samples[batch]] = svd.predict_rescaled(samples[batch], variances)

    def _compute_variance_ratios(
        self, columns: np.ndarray, samples: np.ndarray
    ) -> np.ndarray:
        """Return the scaler's variances without each sample, relative to those with it."""
        n_train = len(self.data.y) - 1
        ratios = np.ones((len(samples), len(columns)))
        if self.is_scaled:
            ratios -= self.data.XT[np.ix_(columns, samples)].T ** 2 / n_train
            ratios *= (n_train + 1) / n_train
        # Without its sample, a singleton column is zero, and its scale is irrelevant.
        ratios[self.data.singleton_samples[columns] == samples[:, None]] = 1
        return ratios


class RidgeLOO(LeaveOneOutSolver):
    @cached_property
    def penalty(self) -> Penalty:
        alpha = float(self.estimator.alpha)
        if not self.is_scaled:
            return Penalty(alpha)
        y = self.data.y
        base = alpha * len(y) / (len(y) - 1)
        return Penalty(base, base / (len(y) - 1), SERIES_RTOL * float(y.std()))

    def _solve_centered(self, X: np.ndarray, y: np.ndarray) -> np.ndarray | None:
        return solve_ridge(X.T, y, float(self.estimator.alpha))

    def _fill_missing(self, columns: np.ndarray, y_pred: np.ndarray) -> None:
        if not np.isnan(y_pred).all():
            return
        if len(columns) >= len(y_pred) - 1:
            self._fill_from_dual(columns, y_pred)
            return
        block = self.gram.compute_block(columns)
        inverse = _invert_large_block(block, self.penalty.base)
        if inverse is not None:
            _predict_ridge(self.data, columns, block, inverse, self.penalty, y_pred)

    def _fill_from_dual(self, columns: np.ndarray, y_pred: np.ndarray) -> None:
        """Use the Gram matrix of the samples, which are fewer than the columns."""
        XT, y, penalty = self.data.XT[columns], self.data.y, self.penalty
        # Centering makes one eigenvalue zero. Shift it, and undo that in the inverse.
        products = XT.T @ XT
        shift = products.trace() / len(y)
        products += shift / len(y)
        inverse = _invert_large_block(products, penalty.base)
        if inverse is None or _is_singular(products, inverse, MIN_RIDGE_EIGENVALUE):
            return
        inverse -= 1 / (len(y) * (shift + penalty.base))
        influence = XT @ inverse
        fit = FullFit(
            coefs=influence @ y,
            residuals=penalty.base * inverse @ y,
            residual_factors=penalty.base * inverse.diagonal(),
            influence=influence,
        )
        _write_predictions(fit, y, 0.0, y_pred)
        if penalty.correction:
            singletons = self.data.singleton_samples[columns]
            _add_penalty_series(np.empty((0, 0)), XT, singletons, fit, penalty, y_pred)


@kernel
def _predict_small_subsets(
    data: CenteredData,
    gram: GramArrays,
    all_columns: np.ndarray,
    starts: np.ndarray,
    max_size: int,
    penalty: Penalty | None,
    rcond: float | None,
    y_pred: np.ndarray,
) -> None:
    """Fill `y_pred` for the well-conditioned subsets of up to `max_size` columns.

    Either `penalty` or `rcond` is None, and numba does not compile its branch.
    """
    alpha = 0.0 if penalty is None else penalty.base
    for index in range(len(y_pred)):
        columns = all_columns[starts[index] : starts[index + 1]]
        if not 0 < len(columns) <= max_size:
            continue
        block = compute_block(gram, columns)
        inverse = np.empty_like(block)
        if not _invert_small_block(block, alpha, inverse):
            continue
        if penalty is not None:
            _predict_ridge(data, columns, block, inverse, penalty, y_pred[index])
        if rcond is not None:
            _predict_least_squares(data, columns, block, inverse, rcond, y_pred[index])


@kernel
def _predict_least_squares(
    data: CenteredData,
    columns: np.ndarray,
    block: np.ndarray,
    inverse: np.ndarray,
    rcond: float,
    y_pred: np.ndarray,
) -> None:
    # The traces bound the condition number, which a sample's removal multiplies by at
    # most the inverse of its residual factor.
    min_factor = (ABOVE_CUTOFF * rcond) ** 2 * np.trace(block) * np.trace(inverse)
    if min_factor > 1 or _is_singular(block, inverse, MIN_LSTSQ_EIGENVALUE):
        return
    XT = gather_rows(data.XT, columns)
    fit = _fit_all_samples(inverse, XT, data.Xy[columns], data.y)
    _write_predictions(fit, data.y, max(min_factor, MIN_RESIDUAL_FACTOR), y_pred)
    # A singleton column fits its sample exactly, so the other columns ignore that sample.
    for j, sample in enumerate(data.singleton_samples[columns]):
        if sample != NOT_SINGLETON:
            value = XT[j, sample] - XT[j, sample - 1]
            y_pred[sample] = data.y[sample] - fit.coefs[j] * value


@kernel
def _predict_ridge(
    data: CenteredData,
    columns: np.ndarray,
    block: np.ndarray,
    inverse: np.ndarray,
    penalty: Penalty,
    y_pred: np.ndarray,
) -> None:
    if _is_singular(block, inverse, MIN_RIDGE_EIGENVALUE):
        return
    XT = gather_rows(data.XT, columns)
    fit = _fit_all_samples(inverse, XT, data.Xy[columns], data.y)
    _write_predictions(fit, data.y, MIN_RESIDUAL_FACTOR, y_pred)
    if penalty.correction:
        singletons = data.singleton_samples[columns]
        _add_penalty_series(inverse, XT, singletons, fit, penalty, y_pred)


@kernel
def _invert_small_block(block: np.ndarray, penalty: float, inverse: np.ndarray) -> bool:
    """Write the penalized block's inverse. Return whether it is positive definite."""
    size = len(block)
    upper = np.empty((size, size))
    if not factorize_block(block, np.full(size, -penalty), upper):
        return False
    lower_inverse = np.zeros((size, size))
    for i in range(size):
        row = lower_inverse[i]
        row[i] = 1.0
        for k in range(i):
            multiplier = upper[k, i]
            for j in range(k + 1):
                row[j] -= multiplier * lower_inverse[k, j]
        scale = 1 / upper[i, i]
        for j in range(i + 1):
            row[j] *= scale
    np.dot(lower_inverse.T, lower_inverse, inverse)
    return True


def _invert_large_block(block: np.ndarray, penalty: float) -> np.ndarray | None:
    """Return the penalized block's inverse, or None unless it is positive definite."""
    upper, failed = lapack.dpotrf(block + penalty * np.eye(len(block)))
    if failed:
        return None
    upper_inverse, _ = lapack.dtrtri(upper)
    return upper_inverse @ upper_inverse.T


@kernel
def _is_singular(block: np.ndarray, inverse: np.ndarray, min_eigenvalue: float) -> bool:
    """Return whether the block, scaled to a unit diagonal, may have a smaller eigenvalue."""
    variance_inflation = 0.0
    for j in range(len(block)):
        variance_inflation += block[j, j] * inverse[j, j]
    return variance_inflation * min_eigenvalue > 1


@kernel
def _fit_all_samples(
    inverse: np.ndarray, XT: np.ndarray, Xy: np.ndarray, y: np.ndarray
) -> FullFit:
    influence = np.dot(inverse, XT)
    coefs = np.zeros(len(XT))
    residuals = y.copy()
    residual_factors = np.full(len(y), 1 - 1 / len(y))
    for j in range(len(XT)):
        coef = 0.0
        for k in range(len(XT)):
            coef += inverse[j, k] * Xy[k]
        coefs[j] = coef
        values, column_influence = XT[j], influence[j]
        for i in range(len(y)):
            residuals[i] -= coef * values[i]
            residual_factors[i] -= column_influence[i] * values[i]
    return FullFit(coefs, residuals, residual_factors, influence)


@kernel
def _write_predictions(
    fit: FullFit, y: np.ndarray, min_factor: float, y_pred: np.ndarray
) -> None:
    """Write each left-out prediction, or NaN if the residual factor is too small."""
    residuals, factors = fit.residuals, fit.residual_factors
    for i in range(len(y)):
        value = y[i] - residuals[i] / factors[i]
        y_pred[i] = value if factors[i] > min_factor else np.nan


@kernel
def _add_penalty_series(
    inverse: np.ndarray,
    XT: np.ndarray,
    singleton_samples: np.ndarray,
    fit: FullFit,
    penalty: Penalty,
    y_pred: np.ndarray,
) -> None:
    """Correct `y_pred` for each sample's own penalties, or set it to NaN.

    The corrections subtract a small diagonal from the penalized Gram matrix, so its inverse
    is a Neumann series that converges fast. `inverse` is empty in the dual problem.
    """
    n_columns, n_samples = XT.shape
    influence, factors = fit.influence, fit.residual_factors
    inverse_factors = 1 / factors
    left_out_residuals = fit.residuals * inverse_factors
    corrections = np.empty((n_columns, n_samples))
    # For each sample, its corrections times the last term of its coefficients.
    vectors = np.empty((n_columns, n_samples))
    sensitivities = np.zeros(n_samples)
    max_corrections = np.zeros(n_samples)
    for j in range(n_columns):
        correction, vector, column_influence = corrections[j], vectors[j], influence[j]
        for i in range(n_samples):
            correction[i] = penalty.correction * XT[j, i] ** 2
        if (
            singleton_samples[j] != NOT_SINGLETON
        ):  # A zero column's penalty is irrelevant.
            correction[singleton_samples[j]] = 0
        coef = fit.coefs[j]
        for i in range(n_samples):
            value, maximum = correction[i], max_corrections[i]
            vector[i] = value * (coef - column_influence[i] * left_out_residuals[i])
            sensitivities[i] += (value * column_influence[i]) ** 2
            max_corrections[i] = (maximum if maximum > value else value) + 0.0
    # A series' remainder is at most its sensitivity times the norm of its vector, over the
    # smallest eigenvalue of its matrix. No correction exceeds the base penalty.
    min_eigenvalue = 1 / np.trace(inverse) if len(inverse) else 0.0
    max_norms = np.empty(n_samples)
    for i in range(n_samples):
        eigenvalue = max(min_eigenvalue * factors[i], penalty.base) - max_corrections[i]
        max_norms[i] = (penalty.series_atol * eigenvalue * factors[i]) ** 2
        max_norms[i] /= sensitivities[i]
    samples = np.arange(n_samples)
    for n_terms in range(1, MAX_SERIES_TERMS + 1):
        terms = np.zeros(len(samples))
        norms = np.zeros(len(samples))
        for j in range(n_columns):
            vector, column_influence = vectors[j], influence[j]
            for i in range(len(samples)):
                terms[i] += column_influence[i] * vector[i]
                norms[i] += vector[i] ** 2
        active = np.empty(len(samples), np.uint64)
        n_active = 0
        for i, sample in enumerate(samples):
            terms[i] *= inverse_factors[sample]
            y_pred[sample] += terms[i]
            active[n_active] = i
            n_active += (norms[i] > max_norms[sample]) & ~np.isnan(y_pred[sample])
        active = active[:n_active]
        if not n_active or n_terms == MAX_SERIES_TERMS:
            y_pred[samples[active]] = np.nan
            return
        if n_active < MIN_ACTIVE_FRACTION * len(samples):
            samples, terms = samples[active], terms[active]
            vectors = _gather_columns(vectors, active)
            corrections = _gather_columns(corrections, active)
            influence = _gather_columns(influence, active)
        if len(inverse):
            vectors = np.dot(inverse, vectors)
        else:  # The Woodbury identity.
            projected = np.dot(fit.influence, np.dot(XT.T, vectors))
            vectors = (vectors - projected) / penalty.base
        for j in range(n_columns):
            correction, vector, column_influence = (
                corrections[j],
                vectors[j],
                influence[j],
            )
            for i in range(len(samples)):
                vector[i] = correction[i] * (vector[i] + column_influence[i] * terms[i])


@kernel
def _gather_columns(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    result = np.empty((len(array), len(indices)))
    for i in range(len(array)):
        for j in range(len(indices)):
            result[i, j] = array[i, indices[j]]
    return result
