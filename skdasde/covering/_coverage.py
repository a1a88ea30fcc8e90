"""The coverage check."""

from itertools import combinations
from math import ceil, comb

import numpy as np
from numpy.typing import ArrayLike

from .._utils.jit import kernel
from .._utils.validation import check_number

MAX_COLUMN_SETS = 10**11
# Patterns that one call of the kernel checks, which bounds the latency of Ctrl-C.
PATTERNS_PER_CALL = 10**8
WORD_BITS = 64


def is_covering_array(array: ArrayLike, strength: int) -> bool:
    """Check whether every `strength` columns show all their patterns.

    Parameters
    ----------
    array : array-like of shape (n_rows, n_columns)
        Booleans, or zeros and ones.
    strength : int
        The size of the column sets. With fewer columns than that, all the columns
        together must show every pattern.

    Returns
    -------
    bool
        The result of a full check. More than 10**11 column sets raise `ValueError`.

    Examples
    --------
    >>> from skdasde import is_covering_array
    >>> rows = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    >>> is_covering_array(rows, 2), is_covering_array(rows, 3)
    (True, False)
    """
    check_number("strength", strength, 1, integer=True)
    array = np.asarray(array)
    is_binary = array.dtype == bool or ((array == 0) | (array == 1)).all()
    if array.ndim != 2 or not array.shape[1] or not is_binary:
        raise ValueError("array must be 2-D, with columns of booleans or of 0 and 1.")
    n_rows, n_columns = array.shape
    strength = min(int(strength), n_columns)
    if n_rows < 2**strength:
        return False
    n_sets = comb(n_columns, strength)
    if n_sets > MAX_COLUMN_SETS:
        raise ValueError(
            f"Strength {strength} on {n_columns} columns means {n_sets:,} column sets, "
            f"over the limit of {MAX_COLUMN_SETS:.0e}. Check samples of the columns."
        )
    return check_coverage(array.astype(bool), strength)


def check_coverage(array: np.ndarray, strength: int, n_fixed: int = 0) -> bool:
    """Check the column sets that hold the first `n_fixed` columns."""
    n_columns = array.shape[1]
    bits = _pack_rows(array)
    # The kernel chooses the last `n_free` columns of a set, and Python those before.
    n_free = strength - n_fixed
    while n_free > 1 and comb(n_columns, n_free) * 2**strength > PATTERNS_PER_CALL:
        n_free -= 1
    n_middle = strength - n_fixed - n_free
    for middle in combinations(range(n_fixed, n_columns - n_free), n_middle):
        prefix = np.array([*range(n_fixed), *middle], np.int64)
        if not _check_sets_with_prefix(bits, prefix, strength):
            return False
    return True


def _pack_rows(array: np.ndarray) -> np.ndarray:
    """Return (2, n_columns, n_words) bits: the rows where a column is 0, and where it is 1."""
    n_rows, n_columns = array.shape
    n_bytes = ceil(n_rows / WORD_BITS) * WORD_BITS // 8
    packed = np.zeros((2, n_bytes, n_columns), np.uint8)
    for bit in range(8):
        rows = array[bit::8]
        packed[0, : len(rows)] |= (~rows).view(np.uint8) << bit
        packed[1, : len(rows)] |= rows.view(np.uint8) << bit
    return packed.transpose(0, 2, 1).copy().view(np.uint64)


@kernel
def _check_sets_with_prefix(
    bits: np.ndarray, prefix: np.ndarray, strength: int
) -> bool:
    """Check the column sets that start with `prefix`, depth first."""
    _, n_columns, n_words = bits.shape
    # A binary heap of the rows that show each pattern of the chosen columns: node i
    # splits into 2i and 2i + 1, by whether the next column has a 0 or a 1.
    rows = np.full((1 << strength, n_words), ~np.uint64(0))
    set_columns = np.zeros(strength, np.int64)
    depth = 0
    column = 0
    while True:
        if depth < len(prefix):
            column = prefix[depth]
        if depth == strength - 1:
            if not _has_both_values(rows[1 << depth :], bits, column):
                return False
        elif column + strength - depth <= n_columns:
            for node in range(2 << depth, 4 << depth):
                parent = node >> 1
                bit_value = node & 1
                for word in range(n_words):
                    rows[node, word] = (
                        rows[parent, word] & bits[bit_value, column, word]
                    )
            set_columns[depth] = column
            depth += 1
            column += 1
            continue
        # Backtrack: this depth is exhausted, so increment the previous column.
        if depth == len(prefix):
            return True
        depth -= 1
        column = set_columns[depth] + 1


@kernel
def _has_both_values(row_sets: np.ndarray, bits: np.ndarray, first_column: int) -> bool:
    """Return whether each column from `first_column` has a 0 and a 1 in each row set."""
    _, n_columns, n_words = bits.shape
    for row_set in range(len(row_sets)):
        for column in range(first_column, n_columns):
            zeros = np.uint64(0)
            ones = np.uint64(0)
            for word in range(n_words):
                zeros |= row_sets[row_set, word] & bits[0, column, word]
                ones |= row_sets[row_set, word] & bits[1, column, word]
                if (zeros != 0) & (ones != 0):
                    break
            else:
                return False
    return True
