"""Statistics and copies of the columns of X.

Unlike with NumPy and BLAS, the rounding of a column's sum does not depend on which other
columns are present.
"""

import numpy as np

from ..._utils.jit import kernel

# A smaller relative difference may be due to rounding alone.
ROUNDING_RTOL = 1e-9
# Products of a few values below this cannot overflow.
MAX_ABS_VALUE = 1e100
# Rows that are transposed together, so that each write fills whole cache lines.
TILE_ROWS = 16


def find_finite_columns(X: np.ndarray, *, allow_nan: bool = False) -> np.ndarray:
    """Return a mask of the columns whose values are all below `MAX_ABS_VALUE`."""
    if X.dtype.kind != "f":
        return np.ones(X.shape[1], bool)
    limit = min(MAX_ABS_VALUE, float(np.finfo(X.dtype).max))
    if -limit < X.min(initial=0) and X.max(initial=0) < limit:
        return np.ones(X.shape[1], bool)
    if allow_nan:
        return ~(np.abs(X) >= limit).any(axis=0)
    return (np.abs(X) < limit).all(axis=0)


def find_noise_columns(X: np.ndarray, X_centered: np.ndarray) -> np.ndarray:
    """Return a mask of the columns whose variance is rounding error."""
    deviations = compute_max_abs(X_centered)
    is_noise = deviations <= ROUNDING_RTOL * compute_max_abs(X)
    # Integers add exactly, so a constant one is centered to zero in any summation order.
    constant = np.flatnonzero(deviations == 0)
    is_noise[constant] = (np.rint(X[:, constant]) != X[:, constant]).any(axis=0)
    return is_noise


@kernel
def sum_squares(X: np.ndarray) -> np.ndarray:
    """Sum the squares of each column."""
    sums = np.zeros(X.shape[1])
    for i in range(len(X)):
        for j in range(len(sums)):
            sums[j] += X[i, j] * X[i, j]
    return sums


def compute_scales(X_centered: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, or 1 where that is 0."""
    stds = np.sqrt(sum_squares(X_centered) / len(X_centered))
    return np.where(stds > 0, stds, 1)


@kernel
def sum_by_class(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted sums, of shape (n_classes, n_features)."""
    sums = np.zeros((y.max() + 1, X.shape[1]))
    for i in range(len(X)):
        class_sums = sums[y[i]]
        weight = weights[i]
        for j in range(len(class_sums)):
            class_sums[j] += weight * X[i, j]
    return sums


def sum_weighted(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return ``weights @ X``."""
    return sum_by_class(X, np.zeros(len(X), np.int64), weights)[0]


def average_by_class(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted means, of shape (n_classes, n_features)."""
    return sum_by_class(X, y, weights) / np.bincount(y, weights)[:, None]


@kernel
def compute_max_abs(X: np.ndarray) -> np.ndarray:
    """Return each column's largest absolute value."""
    maxima = np.zeros(X.shape[1])
    for i in range(len(X)):
        for j in range(len(maxima)):
            value = abs(X[i, j])
            maxima[j] = (value if value > maxima[j] else maxima[j]) + 0.0
    return maxima


def copy_transposed(X: np.ndarray) -> np.ndarray:
    """Return a C-ordered copy of ``X.T``, several times as fast as NumPy."""
    XT = np.empty(X.shape[::-1], X.dtype)  # Unlike numba, NumPy requests huge pages.
    write_transposed(X, XT)
    return XT


@kernel
def write_transposed(X: np.ndarray, XT: np.ndarray) -> None:
    """Write ``X.T`` to the first ``len(X)`` columns of `XT`."""
    for start in range(0, len(X), TILE_ROWS):
        tile = X[start : start + TILE_ROWS]
        for j in range(len(XT)):
            target = XT[j, start : start + TILE_ROWS]
            for i in range(len(tile)):
                target[i] = tile[i, j]


@kernel
def gather_rows(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return ``array[indices]``, several times as fast as numba's indexing."""
    result = np.empty((len(indices), array.shape[1]), array.dtype)
    for i in range(len(indices)):
        source = array[indices[i]]
        target = result[i]
        for j in range(len(source)):
            target[j] = source[j]
    return result
