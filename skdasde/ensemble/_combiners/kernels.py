"""Kernels that combine the members of each mask into (n_masks, n_classes, n_samples).

`table` and `implied` are those of `MemberPredictions`.
"""

import numpy as np

from ..._utils.arrays import write_indices
from ..._utils.jit import kernel

MEDIAN, SUGENO, CHOQUET = range(3)
# Samples that are sorted together. With a dozen members, they fit the L1 cache.
SORT_BATCH_SIZE = 200
MAX_NEWTON_STEPS = 1000
NEWTON_TOLERANCE = 1e-14


@kernel
def count_classes(table: np.ndarray, implied: int) -> int:
    return table.shape[1] if implied < 0 else 2


@kernel
def locate_class(implied: int, class_index: int) -> tuple[int, float, float]:
    """Return the terms of ``offset + sign * table[:, column]``, a class's probabilities."""
    if implied < 0:
        return class_index, 0.0, 1.0
    if class_index == implied:
        return 0, 1.0, -1.0
    return 0, 0.0, 1.0


@kernel
def combine_by_sum(table: np.ndarray, implied: int, masks: np.ndarray) -> np.ndarray:
    combined = np.zeros((len(masks), count_classes(table, implied), table.shape[2]))
    members = np.empty(len(table), np.uint64)
    for subset_index in range(len(masks)):
        size = write_indices(masks[subset_index], members)
        for first in range(0, size, 4):
            for class_index in range(combined.shape[1]):
                column, offset, sign = locate_class(implied, class_index)
                total = combined[subset_index, class_index]
                if first + 4 <= size:  # Four at once take a quarter of the stores.
                    a = table[members[first], column]
                    b = table[members[first + 1], column]
                    c = table[members[first + 2], column]
                    d = table[members[first + 3], column]
                    for sample_index in range(len(total)):
                        partial_sum = (offset + sign * a[sample_index]) + (
                            offset + sign * b[sample_index]
                        )
                        partial_sum += offset + sign * c[sample_index]
                        total[sample_index] += partial_sum + (
                            offset + sign * d[sample_index]
                        )
                else:
                    for member in members[first:size]:
                        values = table[member, column]
                        for sample_index in range(len(total)):
                            total[sample_index] += offset + sign * values[sample_index]
    return combined


@kernel
def combine_by_extreme(
    table: np.ndarray, implied: int, masks: np.ndarray, is_max: bool
) -> np.ndarray:
    shape = (len(masks), count_classes(table, implied), table.shape[2])
    combined = np.full(shape, 0.0 if is_max else np.inf)
    members = np.empty(len(table), np.uint64)
    for subset_index in range(len(masks)):
        size = write_indices(masks[subset_index], members)
        for class_index in range(combined.shape[1]):
            column, offset, sign = locate_class(implied, class_index)
            extreme = combined[subset_index, class_index]
            for member in members[:size]:
                values = table[member, column]
                for sample_index in range(len(extreme)):
                    value = offset + sign * values[sample_index]
                    current = extreme[sample_index]
                    maximum = value if value > current else current
                    minimum = value if value < current else current
                    extreme[sample_index] = (maximum if is_max else minimum) + 0.0
    return combined


@kernel
def normalize_in_place(combined: np.ndarray) -> bool:
    """Scale each sample to sum to 1. Return whether any sum was 0, which gives NaN."""
    totals = np.empty(combined.shape[2])
    zero_total_count = 0
    for subset_index in range(len(combined)):
        totals[:] = 0.0
        for values in combined[subset_index]:
            for sample_index in range(len(totals)):
                totals[sample_index] += values[sample_index]
        for sample_index in range(len(totals)):
            zero_total_count += totals[sample_index] == 0
        for class_index in range(combined.shape[1]):
            values = combined[subset_index, class_index]
            for sample_index in range(len(totals)):
                values[sample_index] /= totals[sample_index]
    return zero_total_count > 0


@kernel
def complement_in_place(combined: np.ndarray) -> None:
    """Derive both of two probabilities from the smaller, which has more precision.

    scikit-learn's scorers read only the second column, so it must determine the first.
    """
    for subset_index in range(len(combined)):
        first = combined[subset_index, 0]
        second = combined[subset_index, 1]
        for sample_index in range(len(first)):
            value = (
                second[sample_index]
                if second[sample_index] <= first[sample_index]
                else 1 - first[sample_index]
            )
            first[sample_index] = 1 - value
            second[sample_index] = value


@kernel
def sort_descending(values: np.ndarray, payload: np.ndarray, size: int) -> None:
    """Sort each column by Batcher's network, and permute any `payload` likewise."""
    run = 1
    while run < size:
        stride = run
        while stride:
            for start in range(stride & (run - 1), size - stride, 2 * stride):
                for rank in range(start, min(start + stride, size - stride)):
                    if rank ^ (rank + stride) >= 2 * run:  # Not in one merge.
                        continue
                    high = np.uint64(rank)
                    low = np.uint64(rank + stride)
                    for sample_index in range(payload.shape[1]):
                        upper = payload[high, sample_index]
                        lower = payload[low, sample_index]
                        is_swapped = (
                            values[high, sample_index] < values[low, sample_index]
                        )
                        # A conditional store would be several times slower.
                        change = lower - upper if is_swapped else 0.0
                        payload[high, sample_index] = upper + change
                        payload[low, sample_index] = lower - change
                    for sample_index in range(values.shape[1]):
                        upper = values[high, sample_index]
                        lower = values[low, sample_index]
                        values[high, sample_index] = (
                            upper if upper > lower else lower
                        ) + 0.0
                        values[low, sample_index] = (
                            upper if upper < lower else lower
                        ) + 0.0
            stride >>= 1
        run <<= 1


@kernel
def solve_lambda(densities: np.ndarray) -> float:
    """Find the root of prod(1 + λ density) = 1 + λ other than 0, by Newton's method."""
    if len(densities) < 2:
        return 0.0
    # The whole set's measure is convex and rising in λ, so steps converge from above.
    root = 0.0
    for _ in range(MAX_NEWTON_STEPS):
        measure = slope = 0.0
        for density in densities:
            slope += density * (measure + root * slope)
            measure += density + root * measure * density
        root = max(root - (measure - 1) / slope, -1.0)
        if abs(measure - 1) < NEWTON_TOLERANCE:
            break
    return root


@kernel
def _compute_fuzzy_integral(
    values: np.ndarray,
    densities: np.ndarray,
    root: float,
    rule: int,
    measure: np.ndarray,
    out: np.ndarray,
) -> None:
    """Integrate the sorted (n_members, n_samples) `values` into the zeroed `out`.

    `measure` is a buffer with a number for each sample.
    """
    # Blending the two rules by a factor keeps the loop free of branches.
    is_sugeno = 1.0 if rule == SUGENO else 0.0
    measure[:] = 0.0
    for rank in range(len(values)):
        for sample_index in range(len(out)):
            value = values[rank, sample_index]
            previous_measure = measure[sample_index]
            previous_integral = out[sample_index]
            gain = densities[rank, sample_index] * (1 + root * previous_measure)
            level = (
                previous_measure + gain if previous_measure + gain < value else value
            )
            sugeno = level if level > previous_integral else previous_integral
            choquet = previous_integral + value * gain
            out[sample_index] = is_sugeno * sugeno + (1 - is_sugeno) * choquet
            measure[sample_index] = previous_measure + gain


@kernel
def combine_by_rank(
    table: np.ndarray, implied: int, masks: np.ndarray, densities: np.ndarray, rule: int
) -> np.ndarray:
    """Compute the median or a fuzzy integral. `densities` has a value for each member."""
    n_samples = table.shape[2]
    combined = np.zeros((len(masks), count_classes(table, implied), n_samples))
    members = np.empty(len(table), np.uint64)
    subset_densities = np.empty(len(table))
    measure = np.empty(SORT_BATCH_SIZE)
    values = np.zeros((len(table), SORT_BATCH_SIZE))
    payload = np.zeros((len(table), 0 if rule == MEDIAN else SORT_BATCH_SIZE))
    for subset_index in range(len(masks)):
        size = write_indices(masks[subset_index], members)
        for rank in range(size):
            subset_densities[rank] = densities[members[rank]] if size > 1 else 1.0
        root = 0.0 if rule == MEDIAN else solve_lambda(subset_densities[:size])
        for class_index in range(combined.shape[1]):
            column, offset, sign = locate_class(implied, class_index)
            for start in range(0, n_samples, SORT_BATCH_SIZE):
                out = combined[
                    subset_index, class_index, start : start + SORT_BATCH_SIZE
                ]
                for rank in range(size):
                    source = table[members[rank], column, start:]
                    for sample_index in range(len(out)):
                        values[rank, sample_index] = (
                            offset + sign * source[sample_index]
                        )
                    density = subset_densities[rank]
                    for sample_index in range(payload.shape[1]):
                        payload[rank, sample_index] = density
                sort_descending(values, payload, size)
                if rule == MEDIAN:
                    upper = values[(size - 1) // 2]
                    lower = values[size // 2]
                    for sample_index in range(len(out)):
                        out[sample_index] = (
                            upper[sample_index] + lower[sample_index]
                        ) / 2
                else:
                    _compute_fuzzy_integral(
                        values[:size], payload, root, rule, measure, out
                    )
    return combined
