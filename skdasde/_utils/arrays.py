"""Small operations on arrays of numbers and of masks."""

from collections.abc import Container, Iterator

import numpy as np
from numpy.typing import ArrayLike

from .jit import kernel

# The number of values in a temporary array, and in one that must fit the CPU cache.
BATCH_VALUE_COUNT = 2**21
CACHE_VALUE_COUNT = 2**16
# Rounding keeps 40 of a float's 53 mantissa bits, or about 12 digits.
DROPPED_BITS = 13


def generate_batches(
    length: int, item_size: int, size: int = BATCH_VALUE_COUNT
) -> Iterator[slice]:
    """Yield slices of `length` items, of `item_size` values each, with about `size` values."""
    step = max(1, size // max(1, item_size))
    return (slice(start, start + step) for start in range(0, length, step))


def select_evenly_spaced(length: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices below `length`."""
    count = min(length, max_count)
    return (2 * np.arange(count) + 1) * length // (2 * count)


def draw_indices(length: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` sorted random indices, the same on every call."""
    if length <= max_count:
        return np.arange(length)
    return np.sort(np.random.default_rng(0).choice(length, max_count, replace=False))


def divide_safely(
    numerator: ArrayLike, denominator: ArrayLike, otherwise: ArrayLike = 0.0
) -> np.ndarray:
    """Divide, and return `otherwise` where the denominator is zero."""
    is_defined = np.not_equal(denominator, 0)
    return np.where(
        is_defined, numerator / np.where(is_defined, denominator, 1), otherwise
    )


def round_mantissa(values: ArrayLike) -> np.ndarray:
    """Return a copy without `DROPPED_BITS`, so that summation order decides no tie."""
    copy = np.array(values, float, order="C")
    round_in_place(copy)
    return copy


def round_in_place(values: np.ndarray) -> None:
    """Apply `round_mantissa` in place, to a C-ordered array of floats."""
    _round_each(values.reshape(-1))


@kernel
def round_value(value: float) -> float:
    """Apply `round_mantissa` to one number."""
    unit = 1 << DROPPED_BITS
    bits = np.float64(value).view(np.int64)
    return np.int64((bits + unit // 2) & -unit).view(np.float64)


@kernel
def _round_each(values: np.ndarray) -> None:
    for index in range(len(values)):
        values[index] = round_value(values[index])


def pack_masks(masks: np.ndarray) -> list[bytes]:
    """Return the packed bits of each boolean mask, as a hashable key."""
    packed = np.packbits(masks, axis=1)
    data = packed.tobytes()
    key_size = packed.shape[1]
    return [data[i * key_size : (i + 1) * key_size] for i in range(len(masks))]


def deduplicate_masks(
    masks: np.ndarray, seen_keys: Container[bytes] = ()
) -> np.ndarray:
    """Return the first occurrence of each mask whose key is not in `seen_keys`."""
    first_indices: dict[bytes, int] = {}
    for index, key in enumerate(pack_masks(masks)):
        if key not in seen_keys:
            first_indices.setdefault(key, index)
    return masks[list(first_indices.values())]


@kernel
def write_indices(mask: np.ndarray, indices: np.ndarray) -> int:
    """Write the true indices of `mask` to the start of `indices`, and return their count."""
    count = 0
    for index in range(len(mask)):
        indices[count] = index
        count += mask[index]
    return count
