"""Normal equations of any column subset, from blocks of the Gram matrix ``X.T @ X``.

In this package, `XT` is the transpose of X, of shape (n_features, n_samples).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..._utils.jit import kernel
from .base import SubsetBatch, SubsetSolver, Workload
from .columns import copy_transposed, gather_rows, sum_squares

# Between these multiples of an estimator's cutoff, rounding decides a value's side.
BELOW_CUTOFF = 0.999
ABOVE_CUTOFF = 1.001
# A `min_shared_size` that no subset reaches.
NEVER_SHARED = 2**62


@dataclass(frozen=True)
class GramSettings:
    """The cost model. A cost is a number of multiplications within BLAS."""

    # Larger subsets are factorized by LAPACK, one call each.
    max_kernel_size: int = 96
    # With more features, the full Gram matrix is too large to cache for each fold.
    max_shared_features: int = 3000
    # If the subset sizes are unknown, every subset uses the full Gram matrix up to this
    # many features. Beyond, only subsets with `large_subset_fraction` of them do.
    max_cheap_features: int = 512
    large_subset_fraction: float = 0.25
    # The cost of copying one value.
    copy_cost: int = 64
    # A full Gram matrix up to this cost is cheaper than one fit of any estimator.
    negligible_cost: int = 2 * 10**7
    # Up to this cost, a refit spends most of its time on input validation.
    refit_overhead: int = 4 * 10**6
    # How many times as fast as a solver an estimator multiplies in float32.
    float32_speedup: int = 2


SETTINGS = GramSettings()


class GramArrays(NamedTuple):
    """A `Gram` as a kernel argument. An array that no subset needs is empty."""

    XT: np.ndarray
    full_matrix: np.ndarray
    min_shared_size: int


class DiagonalShifts(NamedTuple):
    """The `penalty` to add to a block's diagonal, and the margins of a safe solve.

    A block is safe if it stays positive definite after subtracting from its diagonal the
    `margins` of its columns and `trace_fraction` of its trace. That proves that no
    eigenvalue is near the estimator's cutoff.
    """

    margins: np.ndarray
    trace_fraction: float = 0.0
    penalty: float = 0.0


class Gram:
    """The Gram matrix of X, by blocks.

    A subset with at least `min_shared_size` columns reads its block from the full matrix,
    which is computed on first use. A smaller subset multiplies its own columns.
    """

    def __init__(self, X: np.ndarray, min_shared_size: int, *, keep_X: bool) -> None:
        self.n_samples, n_features = X.shape
        self.min_shared_size = min_shared_size
        self.max_kernel_size = min(SETTINGS.max_kernel_size, self.n_samples - 1)
        self.diagonal = sum_squares(X)
        self.XT = X.T
        if min_shared_size > 0:  # Only unshared blocks repay a C-ordered copy.
            self.XT = copy_transposed(X)
        elif not keep_X and n_features < self.n_samples:
            self.full_matrix = X.T @ X
            self.XT = np.empty((0, self.n_samples))

    @cached_property
    def full_matrix(self) -> np.ndarray:
        return self.XT @ self.XT.T

    def get_arrays(self, max_size: int) -> GramArrays:
        """Return what a kernel needs for subsets of up to `max_size` columns."""
        unused = np.empty((0, 0))
        return GramArrays(
            self.XT if self.min_shared_size > 0 else unused,
            self.full_matrix if max_size >= self.min_shared_size else unused,
            self.min_shared_size,
        )

    def get_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return ``XT[columns]``, which the caller must not modify."""
        if len(columns) == len(self.XT):
            return self.XT
        if self.min_shared_size > 0:
            return self.XT[columns]
        return self.XT.T.take(columns, axis=1).T

    def compute_block(self, columns: np.ndarray) -> np.ndarray:
        """Return the Gram matrix of `columns`, as a new array."""
        if len(columns) >= self.min_shared_size:
            return compute_block(self.get_arrays(len(columns)), columns)
        XT = self.get_columns(columns)
        return XT @ XT.T

    def solve_subsets(
        self,
        subsets: SubsetBatch,
        targets: np.ndarray,
        shifts: DiagonalShifts,
        solve_singular: Callable[[np.ndarray], np.ndarray | None],
    ) -> tuple[np.ndarray, np.ndarray]:
        """Solve each subset's block for `targets`, of shape (n_targets, n_features).

        For an unsafe block, or one with at least `n_samples` columns, call
        ``solve_singular(columns)``, which returns (n_columns, n_targets) or None.
        Return the coefficients, aligned with ``subsets.columns``, and `is_solved`.
        """
        coefs = np.zeros((len(targets), len(subsets.columns)))
        is_solved = np.zeros(len(subsets), bool)
        max_size = subsets.sizes[subsets.sizes <= self.max_kernel_size].max(initial=-1)
        _solve_small_subsets(
            self.get_arrays(max_size),
            subsets.columns,
            subsets.starts,
            max_size,
            targets,
            shifts,
            coefs,
            is_solved,
        )
        for index in np.flatnonzero((subsets.sizes > 0) & ~is_solved):
            columns = subsets[index]
            upper = None
            if max_size < len(columns) < self.n_samples:
                block = self.compute_block(columns)
                margins = (
                    shifts.margins[columns] + shifts.trace_fraction * block.trace()
                )
                upper = factorize_large_block(block, margins, shifts.penalty)
            if upper is not None:
                solution = lapack.dpotrs(upper, targets[:, columns].T)[0]
            elif (solution := solve_singular(columns)) is None:
                continue
            coefs[:, subsets.get_span(index)] = solution.T
            is_solved[index] = True
        return coefs, is_solved


class GramSolver(SubsetSolver):
    """The base class of solvers that hold a `Gram` and the transposed test samples."""

    # Whether a subset may need X_train even if it has its block.
    needs_X: ClassVar[bool] = False

    @classmethod
    def estimate_unshared_cost(cls, sizes: np.ndarray, n_samples: int) -> float:
        """Estimate the cost per sample that the full Gram matrix saves these subsets."""
        sizes = sizes[sizes < n_samples]
        return sizes @ (sizes + SETTINGS.copy_cost)

    @classmethod
    def choose_min_shared_size(cls, workload: Workload | None) -> int:
        """Return the subset size from which to use the full Gram matrix."""
        if workload is None or workload.n_features > SETTINGS.max_shared_features:
            return NEVER_SHARED
        n_train, _, n_features, sizes = workload
        if sizes is None:
            is_cheap = n_features <= SETTINGS.max_cheap_features
            return 0 if is_cheap else int(SETTINGS.large_subset_fraction * n_features)
        shared_cost = n_features * (n_features + SETTINGS.copy_cost)
        unshared_cost = cls.estimate_unshared_cost(sizes, n_train)
        max_cost = max(unshared_cost, SETTINGS.negligible_cost / n_train)
        return 0 if shared_cost <= max_cost else NEVER_SHARED

    @classmethod
    def estimate_memory_usage(cls, workload: Workload) -> int:
        min_shared_size = cls.choose_min_shared_size(workload)
        n_train, row_count, n_features, _ = workload
        if min_shared_size > 0 or cls.needs_X or n_features >= n_train:
            row_count += n_train
        if min_shared_size < NEVER_SHARED:
            row_count += n_features
        return row_count * n_features

    def _make_gram(self, X: np.ndarray, workload: Workload | None) -> Gram:
        return Gram(X, self.choose_min_shared_size(workload), keep_X=self.needs_X)


def factorize_large_block(
    block: np.ndarray, margins: np.ndarray | float, penalty: float = 0.0
) -> np.ndarray | None:
    """Return the penalized block's Cholesky factor if it is safe. Overwrite `block`."""
    diagonal = np.diag_indices_from(block)
    block[diagonal] += penalty
    if np.any(margins):
        shifted = block.copy()
        shifted[diagonal] -= margins
        if lapack.dpotrf(shifted.T, overwrite_a=True, clean=False)[1]:
            return None
    upper, failed = lapack.dpotrf(block.T, overwrite_a=True, clean=False)
    return None if failed else upper


@kernel
def compute_block(gram: GramArrays, columns: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of `columns`."""
    size = len(columns)
    if size < gram.min_shared_size:
        XT = gather_rows(gram.XT, columns)
        return np.dot(XT, XT.T)
    block = np.empty((size, size))
    for i in range(size):
        source = gram.full_matrix[columns[i]]
        for j in range(size):
            block[i, j] = source[columns[j]]
    return block


@kernel
def factorize_block(block: np.ndarray, shift: np.ndarray, upper: np.ndarray) -> bool:
    """Write the Cholesky factor of ``block - diag(shift)``. Return whether it exists."""
    size = len(block)
    for i in range(size):
        row = upper[i, i:size]
        for j in range(len(row)):
            row[j] = block[i, i + j]
        row[0] -= shift[i]
        for k in range(i):
            previous_row = upper[k, i:size]
            multiplier = previous_row[0]
            for j in range(len(row)):
                row[j] -= multiplier * previous_row[j]
        if not row[0] > 0:
            return False
        scale = 1 / np.sqrt(row[0])
        for j in range(len(row)):
            row[j] *= scale
    return True


@kernel
def _factorize_if_safe(
    block: np.ndarray, shifts: DiagonalShifts, columns: np.ndarray, upper: np.ndarray
) -> bool:
    """Write the penalized block's Cholesky factor. Return whether the block is safe."""
    trace = np.trace(block)
    shift = np.empty(len(columns))
    has_margin = False
    for i in range(len(columns)):
        margin = shifts.margins[columns[i]] + shifts.trace_fraction * trace
        has_margin |= margin > 0
        shift[i] = margin - shifts.penalty
    if has_margin and not factorize_block(block, shift, upper):
        return False
    shift[:] = -shifts.penalty
    return factorize_block(block, shift, upper)


@kernel
def solve_cholesky(upper: np.ndarray, values: np.ndarray) -> None:
    """Overwrite `values` with the solution x of ``upper.T @ upper @ x = values``."""
    size = len(values)
    for i in range(size):
        values[i] /= upper[i, i]
        for j in range(i + 1, size):
            values[j] -= values[i] * upper[i, j]
    for i in range(size - 1, -1, -1):
        value = values[i]
        for j in range(i + 1, size):
            value -= upper[i, j] * values[j]
        values[i] = value / upper[i, i]


@kernel
def _solve_small_subsets(
    gram: GramArrays,
    all_columns: np.ndarray,
    starts: np.ndarray,
    max_size: int,
    targets: np.ndarray,
    shifts: DiagonalShifts,
    coefs: np.ndarray,
    is_solved: np.ndarray,
) -> None:
    for index in range(len(is_solved)):
        columns = all_columns[starts[index] : starts[index + 1]]
        size = len(columns)
        if not 0 < size <= max_size:
            continue
        upper = np.empty((size, size))
        if not _factorize_if_safe(compute_block(gram, columns), shifts, columns, upper):
            continue
        is_solved[index] = True
        for target in range(len(targets)):
            values = coefs[target, starts[index] : starts[index + 1]]
            for i in range(size):
                values[i] = targets[target, columns[i]]
            solve_cholesky(upper, values)


@kernel
def apply_coefs(
    columns: np.ndarray, starts: np.ndarray, coefs: np.ndarray, XT: np.ndarray
) -> np.ndarray:
    """Multiply each subset's `coefs` by its columns: (n_subsets, n_targets, n_samples).

    Unlike a BLAS product, this gives equal samples equal results, in any batch.
    """
    products = np.zeros((len(starts) - 1, len(coefs), XT.shape[1]))
    for index in range(len(products)):
        for target in range(len(coefs)):
            sums = products[index, target]
            for entry in range(starts[index], starts[index + 1]):
                coef = coefs[target, entry]
                values = XT[columns[entry]]
                for i in range(len(sums)):
                    sums[i] += coef * values[i]
    return products
