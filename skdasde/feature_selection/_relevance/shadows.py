"""Shadows: copies of a column in a row order that is unrelated to the target.

They must keep the dependence between rows. Otherwise a noise column that has it would
look stronger than its shadows.
"""

from dataclasses import dataclass

import numpy as np

from ..._utils.arrays import divide_safely, draw_indices
from ..._utils.jit import kernel


@dataclass(frozen=True)
class ShadowSettings:
    # A shorter circular shift, as a fraction of the rows, would keep a slow signal.
    min_shift_fraction: float = 0.05
    # Groups are exchanged with groups of up to this many times their size.
    size_ratio: float = 2
    # A series with a lower lag-1 autocorrelation counts as having none.
    min_autocorrelation: float = 0.3

    # Adjacent rows look dependent if the target's autocorrelation also exceeds this many
    # standard errors, and this fraction of the columns is smooth.
    min_autocorrelation_se: float = 4
    min_smooth_fraction: float = 0.1
    # A smooth column's squared differences, relative to those in the target's order.
    max_difference_ratio: float = 0.6
    max_checked_columns: int = 200


SHADOWS = ShadowSettings()


def draw_shifts(n_samples: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` circular shifts of the row indices."""
    margin = int(SHADOWS.min_shift_fraction * n_samples)
    shifts = rng.integers(margin, n_samples - margin, (count, 1))
    return (np.arange(n_samples) + shifts) % n_samples


def remove_autocorrelation(series: np.ndarray) -> np.ndarray:
    """Return the residuals of each column's first-order autoregression.

    Shifts alone do not suffice for a series with a trend, which no shifted copy has.
    """
    centered = series - series.mean(axis=0, dtype=np.float32)
    products = np.einsum("ij,ij->j", centered[1:], centered[:-1])
    slopes = divide_safely(products, np.einsum("ij,ij->j", centered, centered))
    slopes = np.where(slopes > SHADOWS.min_autocorrelation, slopes, 0).astype(
        np.float32
    )
    return centered - slopes * np.vstack([centered[:1], centered[:-1]])


def draw_permutations(
    group_indices: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` arrays of row indices, each of which exchanges whole groups.

    A group takes the shuffled rows of one of a similar size, and repeats them if it is
    larger. So a column that is constant within the groups stays so.
    """
    n_samples = len(group_indices)
    sizes = np.bincount(group_indices)
    if len(sizes) == n_samples:
        return rng.permuted(np.tile(np.arange(n_samples), (count, 1)), axis=1)
    size_keys = sizes * SHADOWS.size_ratio ** rng.random((2, count, len(sizes)))
    receivers, donors = size_keys.argsort()
    donor_by_group = np.empty_like(donors)
    np.put_along_axis(donor_by_group, receivers, donors, axis=1)
    starts = sizes.cumsum() - sizes
    offsets = group_indices.argsort(kind="stable").argsort() - starts[group_indices]
    shuffled_rows = (group_indices + rng.random((count, n_samples))).argsort()
    row_donors = donor_by_group[:, group_indices]
    indices = starts[row_donors] + offsets % sizes[row_donors]
    return np.take_along_axis(shuffled_rows, indices, axis=1)


@kernel
def append_shadows(
    columns: np.ndarray, row_maps: np.ndarray, first_maps: np.ndarray, n_shadows: int
) -> np.ndarray:
    """Return a table in which each of `columns` is followed by its shadows.

    `row_maps` has a column for each row order. Column i takes consecutive orders, from
    ``first_maps[i]``.
    """
    n_columns, n_samples = columns.shape
    table = np.empty((n_samples, n_columns * (n_shadows + 1)), np.uint8)
    for row in range(n_samples):
        for index in range(n_columns):
            values, sources = columns[index], row_maps[row, first_maps[index] :]
            cells = table[row, index * (n_shadows + 1) :]
            cells[0] = values[row]
            for shadow in range(n_shadows):
                cells[shadow + 1] = values[sources[shadow]]
    return table


def has_dependent_rows(ranks: np.ndarray, target: np.ndarray) -> bool:
    """Return whether both the target and the columns are smooth in the row order.

    Sorting by the target makes related columns smooth too, but leaves the test valid. So
    the columns must be smoother than they are in the target's order.
    """
    centered = target - target.mean()
    min_autocorrelation = max(
        SHADOWS.min_autocorrelation,
        SHADOWS.min_autocorrelation_se / np.sqrt(len(target)),
    )
    if centered[1:] @ centered[:-1] <= min_autocorrelation * (centered @ centered):
        return False
    columns = draw_indices(ranks.shape[1], SHADOWS.max_checked_columns)
    table = ranks[:, columns].astype(np.float32)
    tie_breakers = np.random.default_rng(0).random(len(target))
    differences, sorted_differences = (
        (np.diff(rows, axis=0) ** 2).sum(axis=0)
        for rows in (table, table[np.lexsort([tie_breakers, target])])
    )
    is_smooth = differences < SHADOWS.max_difference_ratio * sorted_differences
    return bool(is_smooth.sum() > SHADOWS.min_smooth_fraction * len(columns))
