"""Leave-one-out least squares where the estimator drops small singular values.

Which directions `LinearRegression` drops depends on the left-out sample. `SVDDowndate`
derives them from one SVD of all samples, and returns NaN wherever rounding could matter.
"""

import numpy as np
from scipy.linalg import svd

from ..._utils.jit import kernel
from .gram import ABOVE_CUTOFF, BELOW_CUTOFF
from .linear import MIN_SINGULAR_VALUE

# Below this residual factor, one sample nearly determines a coefficient: digits are lost.
MIN_RESIDUAL_FACTOR = 1e-4
# The same for the more accurate factors of `predict_rescaled`.
MIN_REFINED_RESIDUAL_FACTOR = 1e-8
# The ratio to the cutoff beyond which a singular value is clearly kept or dropped.
CUTOFF_MARGIN = 3.0
# Singular values up to this multiple of the cutoff are weak. The effect of the others on a
# dropped direction is inversely proportional to its square.
WEAK_MARGIN = 1e3
# A singular value below this fraction of the largest is zero up to rounding.
ZERO_SINGULAR_VALUE = 1e-14
# Within this relative distance of the cutoff, an eigenvalue's side is ambiguous.
CUTOFF_RTOL = 1e-6
# An eigenvalue is inaccurate if its product with the larger ones is below this fraction of
# the product of their poles.
MIN_DETERMINANT_RATIO = 1e-7
# Newton steps for all samples at once, and then for each sample that has not converged.
VECTORIZED_STEPS = 4
VECTORIZED_RTOL = 1e-10
MAX_SCALAR_STEPS = 100
SCALAR_RTOL = 1e-13


class SVDDowndate:
    """The thin SVD ``U @ diag(s) @ Vt`` of a centered X, with a centered target `y`."""

    def __init__(self, X: np.ndarray, y: np.ndarray, rcond: float) -> None:
        self.U, self.s, self.Vt = svd(X, full_matrices=False, check_finite=False)
        self.y = y
        self.rcond = rcond
        # Removing a sample moves the mean away from it, which scales it by this factor.
        self.sample_scale = np.sqrt(len(y) / (len(y) - 1))
        weak_limit = WEAK_MARGIN * max(rcond, MIN_SINGULAR_VALUE) * self.s[0]
        self.n_weak = int((self.s[1:] < weak_limit).sum())

    def fill_unchanged_rank(self, y_pred: np.ndarray) -> None:
        """Predict the samples without which the estimator keeps the same directions."""
        y = self.y
        ratios = self.s / self.s[0]
        # Smaller ones are clearly dropped, and too small to rotate a kept direction.
        rank = (ratios > min(self.rcond / CUTOFF_MARGIN, MIN_SINGULAR_VALUE)).sum()
        min_kept = max(CUTOFF_MARGIN * self.rcond, MIN_SINGULAR_VALUE)
        # Removing a sample scales a singular value by at least sqrt(residual factor).
        min_factor = max((min_kept / ratios[rank - 1]) ** 2, MIN_RESIDUAL_FACTOR)
        if min_factor >= 1:
            return
        U = self.U[:, :rank]
        factors = 1 - 1 / len(y) - np.einsum("ij,ij->i", U, U)
        residuals = y - U @ (y @ U)
        is_safe = factors > min_factor
        y_pred[is_safe] = y[is_safe] - residuals[is_safe] / factors[is_safe]

    def predict_truncated(self, samples: np.ndarray) -> np.ndarray:
        """Predict `samples` from the exact eigenvectors without each, if X is unscaled.

        In the basis `Vt`, the Gram matrix is ``diag(poles)``, and removing a sample
        subtracts ``outer(z, z)``. Each new eigenvalue x is a root of the secular equation
        ``1 - sum(z**2 / (poles - x))`` between two poles, and its eigenvector is
        ``z / (poles - x)`` (Bunch, Nielsen and Sorensen, 1978).
        """
        y, scale = self.y, self.sample_scale
        UT = scale * self.U.T.take(samples, axis=1)
        sums = _sum_kept_terms(self.s, UT, y @ self.U, scale * y[samples], self.rcond)
        return scale * sums - y[samples] / (len(y) - 1)

    def predict_rescaled(
        self, samples: np.ndarray, variances: np.ndarray
    ) -> np.ndarray:
        """Predict `samples` where removing each multiplies the column variances.

        `variances` is (len(samples), n_columns), and is overwritten. The estimator's
        directions solve ``gram @ v = eigenvalue * variances * v``. Only weak ones can be
        dropped, and they lie almost exactly in the span of the weak directions of X and the
        sample's influence. So each sample needs only a small Rayleigh-Ritz problem.
        """
        y, s, Vt, scale = self.y, self.s, self.Vt, self.sample_scale
        is_outlier = (variances < MIN_RESIDUAL_FACTOR).any(axis=1)
        variances[is_outlier] = 1
        n_strong = len(s) - self.n_weak
        # Center U: the rounding error of the column means would enter a weak direction.
        U = self.U - self.U.mean(axis=0)
        U *= s > ZERO_SINGULAR_VALUE * s[0]
        U_samples = scale * U[samples]
        Uy = y @ U
        factors = _compute_residual_factors(U, samples)

        # Among the strong directions, only the fit along the sample's influence changes.
        strong_inverse = Vt[:n_strong] / s[:n_strong, None]
        u_norm = np.linalg.norm(U_samples[:, :n_strong], axis=1, keepdims=True)
        u_unit = U_samples[:, :n_strong] / u_norm
        u_y = u_unit @ Uy[:n_strong, None]
        influence = u_unit @ strong_inverse
        fixed_coefs = Uy[:n_strong] @ strong_inverse - u_y * influence
        influence_s = 1 / np.linalg.norm(influence, axis=1, keepdims=True)

        # The small problem. The first axis of each array is the sample.
        basis = _append_per_sample(Vt[n_strong:], (influence * influence_s)[:, None])
        basis_s = _append_per_sample(s[n_strong:], influence_s)
        u = np.hstack([U_samples[:, n_strong:], u_norm])
        basis_y = _append_per_sample(Uy[n_strong:], u_y) - scale * u * y[samples, None]
        weighted_basis = basis * variances[:, None]
        mass_matrix = weighted_basis @ basis.swapaxes(1, 2)
        whitener = np.linalg.inv(np.linalg.cholesky(mass_matrix))
        u_shrunk = u / (1 + np.sqrt(factors))[:, None]
        downdate_sqrt = np.eye(u.shape[1]) - u[:, :, None] * u_shrunk[:, None]
        rotations, ritz_s, _ = np.linalg.svd(
            (whitener * basis_s[:, None]) @ downdate_sqrt
        )
        ritz_vectors = rotations.swapaxes(1, 2) @ whitener

        # Bounds on the largest singular value without each sample.
        retained = np.maximum(1 - U_samples[:, 0] ** 2, 0) / (variances @ Vt[0] ** 2)
        s_min = s[0] * np.sqrt(retained)
        growth = np.maximum(1 - np.sqrt(variances), 0)
        s_max = s[0] + np.sqrt(len(y)) * np.linalg.norm(growth, axis=1)
        min_kept = max(ABOVE_CUTOFF * self.rcond, MIN_SINGULAR_VALUE)
        is_dropped = ritz_s < BELOW_CUTOFF * self.rcond * s_min[:, None]
        is_kept = ritz_s > min_kept * s_max[:, None]

        # The coefficients must be orthogonal to the dropped Ritz vectors.
        ritz_y = _multiply_each(ritz_vectors, basis_s * basis_y)
        overlaps = ritz_vectors @ weighted_basis
        dropped_y = _multiply_each(overlaps.swapaxes(1, 2), ritz_y * is_dropped)
        correction = dropped_y @ strong_inverse.T
        correction -= u_unit * (u_unit * correction).sum(axis=1, keepdims=True)
        fixed_coefs -= correction @ strong_inverse
        kept_coefs = ritz_y / np.where(is_kept, ritz_s, 1) ** 2
        ritz_coefs = np.where(
            is_kept, kept_coefs, -_multiply_each(overlaps, fixed_coefs)
        )
        ritz_x = _multiply_each(ritz_vectors, basis_s * u)
        y_pred = scale * (ritz_x * ritz_coefs).sum(axis=1) - y[samples] / (len(y) - 1)

        is_exact = (is_dropped | is_kept).all(axis=1) & ~is_outlier
        is_exact &= s_min**2 > MIN_RESIDUAL_FACTOR * s[0] ** 2
        loses_rank = is_dropped.sum(axis=1) > (s < self.rcond * s[0]).sum()
        is_exact &= (factors > MIN_REFINED_RESIDUAL_FACTOR) | loses_rank
        return np.where(is_exact, y_pred, np.nan)


def _compute_residual_factors(U: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Return the residual factors relative to their maximum, accurate even near zero."""
    n_samples = len(U)
    factors = 1 - 1 / n_samples - (U[samples] ** 2).sum(axis=1)
    small = np.flatnonzero(factors < MIN_RESIDUAL_FACTOR)
    # A projection's diagonal entry is the squared norm of its row, which does not cancel.
    projection = U[samples[small]] @ U.T + 1 / n_samples
    projection[np.arange(len(small)), samples[small]] -= 1
    factors[small] = (projection**2).sum(axis=1)
    return factors * n_samples / (n_samples - 1)


def _append_per_sample(shared: np.ndarray, per_sample: np.ndarray) -> np.ndarray:
    """Repeat `shared` for each sample, and append that sample's entry."""
    repeated = np.broadcast_to(shared, (len(per_sample), *shared.shape))
    return np.concatenate([repeated, per_sample], axis=1)


def _multiply_each(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[:, :, None])[:, :, 0]


@kernel
def _sum_kept_terms(
    s: np.ndarray, UT: np.ndarray, Uy: np.ndarray, y: np.ndarray, rcond: float
) -> np.ndarray:
    """Return ``z @ pinv(gram) @ Xy`` without each sample, one term per kept eigenvalue.

    `UT`, of shape (n_poles, n_samples), and `y` are scaled by `sample_scale`.
    """
    n_poles, n_samples = UT.shape
    poles = s**2
    z = np.empty((n_poles, n_samples))
    Xy = np.empty((n_poles, n_samples))
    for j in range(n_poles):
        for i in range(n_samples):
            z[j, i] = s[j] * UT[j, i]
            Xy[j, i] = s[j] * Uy[j] - z[j, i] * y[i]
    largest, sums = _solve_secular_equations(poles, z, Xy, 0)
    determinant_ratios = largest / poles[0]
    min_cutoff = np.inf
    for i in range(n_samples):
        if determinant_ratios[i] > MIN_RESIDUAL_FACTOR:
            min_cutoff = min(min_cutoff, rcond**2 * largest[i])
        else:  # Without this outlier, directions matter that its rounding error hides.
            sums[i] = np.nan
    for rank in range(1, n_poles):
        if poles[rank] < (1 - CUTOFF_RTOL) * min_cutoff:
            break
        eigenvalues, terms = _solve_secular_equations(poles, z, Xy, rank)
        for i in range(n_samples):
            excess = eigenvalues[i] / (rcond**2 * largest[i]) - 1
            determinant_ratios[i] *= eigenvalues[i] / poles[rank]
            if excess > CUTOFF_RTOL and determinant_ratios[i] > MIN_DETERMINANT_RATIO:
                sums[i] += terms[i]
            elif not excess < -CUTOFF_RTOL:
                sums[i] = np.nan
    return sums


@kernel
def _solve_secular_equations(
    poles: np.ndarray, z: np.ndarray, Xy: np.ndarray, rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's eigenvalue below ``poles[rank]``, and its `_compute_term`.

    Most samples move the eigenvalue so little that a few vectorized Newton steps find it.
    """
    n_samples = z.shape[1]
    z_rank = z[rank]
    offsets = z_rank * z_rank
    steps = np.empty(n_samples)
    remainders = np.empty(n_samples)
    slopes = np.empty(n_samples)
    projections = np.empty(n_samples)
    for _ in range(VECTORIZED_STEPS):
        remainders[:] = 1.0
        slopes[:] = 0.0
        projections[:] = 0.0
        for j in range(len(poles)):
            if j == rank:
                continue
            distance = poles[j] - poles[rank]
            z_row, Xy_row = z[j], Xy[j]
            for i in range(n_samples):
                ratio = z_row[i] / (distance + offsets[i])
                remainders[i] -= z_row[i] * ratio
                slopes[i] += ratio * ratio
                projections[i] += ratio * Xy_row[i]
        for i in range(n_samples):
            offset = offsets[i]
            value = offset * remainders[i] - z_rank[i] ** 2
            steps[i] = value / (remainders[i] + offset * slopes[i])
            offsets[i] = offset - steps[i]
    spacing = poles[rank] - (poles[rank + 1] if rank + 1 < len(poles) else 0.0)
    eigenvalues = np.empty(n_samples)
    terms = np.empty(n_samples)
    for i in range(n_samples):
        offset = offsets[i]
        if 0 < offset < spacing / 2 and abs(steps[i]) < VECTORIZED_RTOL * offset:
            eigenvalues[i] = poles[rank] - offset
            norm = z_rank[i] ** 2 + offset**2 * slopes[i]
            projection = z_rank[i] * Xy[rank, i] + offset * projections[i]
            terms[i] = offset * projection / (norm * eigenvalues[i])
        else:
            z_sample = z[:, i].copy()
            origin, offset = _find_root(poles, z_sample, rank)
            eigenvalues[i] = poles[origin] - offset
            terms[i] = _compute_term(poles, z_sample, Xy[:, i].copy(), origin, offset)
    return eigenvalues, terms


@kernel
def _find_root(poles: np.ndarray, z: np.ndarray, rank: int) -> tuple[int, float]:
    """Find the eigenvalue below ``poles[rank]``, as ``poles[origin] - offset``.

    Return `origin`, the nearest pole, and `offset`, which is NaN without convergence.
    """
    origin = rank
    far = poles[rank]
    if rank + 1 < len(poles):
        far = (poles[rank] - poles[rank + 1]) / 2
        if _evaluate_secular(poles, z, rank, far)[0] < 0:
            origin = rank + 1
            far = -far
    # Newton's method, with bisection wherever it leaves the bracket from `near` to `far`.
    near = 0.0
    offset = 0.0
    for _ in range(MAX_SCALAR_STEPS):
        value, slope = _evaluate_secular(poles, z, origin, offset)
        if value > 0:
            far = offset
        else:
            near = offset
        proposal = offset - value / slope
        is_inside = min(near, far) <= proposal <= max(near, far)
        has_converged = abs(proposal - offset) <= SCALAR_RTOL * abs(offset)
        if is_inside and has_converged and offset != 0:
            return origin, proposal
        offset = proposal if is_inside and proposal != offset else (near + far) / 2
    return origin, np.nan


@kernel
def _evaluate_secular(
    poles: np.ndarray, z: np.ndarray, origin: int, offset: float
) -> tuple[float, float]:
    """Return `offset` times the function at ``poles[origin] - offset``, and its slope.

    Measuring from the nearest pole keeps the digits of a root that is very close to it.
    """
    remainder = 1.0
    slope = 0.0
    for j in range(len(poles)):
        if j != origin:
            ratio = z[j] / (poles[j] - poles[origin] + offset)
            remainder -= z[j] * ratio
            slope += ratio * ratio
    return offset * remainder - z[origin] ** 2, remainder + offset * slope


@kernel
def _compute_term(
    poles: np.ndarray, z: np.ndarray, Xy: np.ndarray, origin: int, offset: float
) -> float:
    """Return one eigenvector's term of ``z @ pinv(gram) @ Xy``."""
    norm = z[origin] ** 2
    projection = z[origin] * Xy[origin]
    for j in range(len(poles)):
        if j != origin:
            entry = offset * z[j] / (poles[j] - poles[origin] + offset)
            norm += entry * entry
            projection += entry * Xy[j]
    return offset * projection / (norm * (poles[origin] - offset))
