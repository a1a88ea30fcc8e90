"""Algebraic constructions. Each returns a boolean array of (rows, columns)."""

from itertools import combinations, count, islice, product
from math import comb, isqrt

import numpy as np
from scipy.linalg import circulant

NORDSTROM_ROBINSON_STRENGTH = 7


def is_prime(number: int) -> bool:
    divisors = range(2, isqrt(number) + 1)
    return number > 1 and all(number % divisor for divisor in divisors)


def make_full_factorial(n_columns: int) -> np.ndarray:
    """Return every pattern once."""
    bits = (np.arange(2**n_columns)[:, None] >> np.arange(n_columns)) & 1
    return bits.astype(bool)


def make_constant_rows(n_columns: int) -> np.ndarray:
    """Return a row of zeros and a row of ones, which have strength 1."""
    return make_full_factorial(1).repeat(n_columns, axis=1)


def make_parity_array(strength: int) -> np.ndarray:
    """Return every pattern, with its parity as one more column."""
    rows = make_full_factorial(strength)
    return np.column_stack([rows, rows.sum(axis=1) % 2 == 1])


def count_pairwise_rows(n_columns: int) -> int:
    """Return the minimum row count for strength 2 (Kleitman and Spencer; Katona)."""
    return next(n for n in count(4) if comb(n - 1, (n + 1) // 2) >= n_columns)


def make_pairwise_array(n_columns: int) -> np.ndarray:
    """Return the optimum for strength 2: a zero row above distinct columns of equal weight."""
    n_rows = count_pairwise_rows(n_columns)
    ones = np.array(list(combinations(range(1, n_rows), (n_rows + 1) // 2)))
    # Evenly spaced combinations keep the rows about half full.
    ones = ones[np.arange(n_columns) * len(ones) // n_columns]
    array = np.zeros((n_rows, n_columns), bool)
    array[ones.T, np.arange(n_columns)] = True
    return array


def make_paley_array(prime: int, ones: bool = False) -> np.ndarray:
    """Return True where column - row is a non-zero square; `ones` adds a row of ones."""
    squares = np.zeros(prime, bool)
    squares[np.arange(1, prime) ** 2 % prime] = True
    array = np.ascontiguousarray(circulant(squares).T)
    return np.vstack([array, np.ones(prime, bool)]) if ones else array


def make_doubled_paley_array(prime: int, ones: bool = False) -> np.ndarray:
    """Return a Paley array with a zero column, above its complement."""
    half = np.pad(make_paley_array(prime, ones), [(0, 0), (0, 1)])
    return np.vstack([half, ~half])


def make_orthogonal_foldover(n_columns: int, min_rows: int = 0) -> np.ndarray:
    """Return Hadamard rows and their complements, with strength 3 or more.

    The columns are orthogonal to each other and to every product of two columns.
    One column is spare, so the rest stay independent without one pair of rows.
    """
    start = max(n_columns, min_rows // 2 - 1)
    prime = next(q for q in count(start) if q % 4 == 3 and is_prime(q))
    return make_doubled_paley_array(prime, ones=True)[:, :n_columns]


def derive_array(array: np.ndarray) -> np.ndarray:
    """Keep the rows that end in 1, less that column: one strength lower."""
    return array[array[:, -1], :-1]


def make_nordstrom_robinson_array(strength: int) -> np.ndarray:
    """Return the Nordstrom-Robinson code (256 by 16, strength 7), derived to `strength`."""
    # The words of the octacode, which is cyclic modulo 4, at two Gray-coded bits a digit.
    basis = np.column_stack([circulant([3, 1, 2, 1, 0, 0, 0]).T[:4], np.ones(4, int)])
    words = np.array(list(product(range(4), repeat=4))) @ basis % 4
    array = np.hstack([words >= 2, (words == 1) | (words == 2)])
    for _ in range(NORDSTROM_ROBINSON_STRENGTH - strength):
        array = derive_array(array)
    return array


def count_cyclic_rows(n_starters: int, width: int, mirrored: bool) -> int:
    n_rows = n_starters * width + 1
    return 2 * n_rows if mirrored else n_rows


def make_cyclic_array(starters: list[str], mirrored: bool) -> np.ndarray:
    """Return all shifts of each bit string, a zero row and, if `mirrored`, complements."""
    shifts = [circulant([bit == "1" for bit in starter]).T for starter in starters]
    array = np.pad(np.vstack(shifts), [(1, 0), (0, 0)])
    return np.vstack([array, ~array]) if mirrored else array


def make_roux_array(array: np.ndarray) -> np.ndarray:
    """Double the columns of an array of strength 3."""
    below = make_pairwise_array(array.shape[1])
    return np.block([[array, array], [below, ~below]])


def count_power_points(strength: int, degree: int) -> int:
    """Return the number of points at which a power construction evaluates polynomials."""
    return (degree - 1) * (strength**2 // 4) + 1


def make_power_array(
    base: np.ndarray, strength: int, degree: int, n_columns: int
) -> np.ndarray:
    """Raise a prime number of columns to the power `degree`.

    Columns are polynomials. A pattern splits its columns into zeros and ones, at
    most ``strength**2 // 4`` pairs, and each pair agrees on under `degree` points.
    So some point separates all the pairs, and the copy of `base` indexed by the
    values there shows the pattern. That takes at most ``prime + 1`` points.
    """
    prime = base.shape[1]
    base = base == base[0]  # All copies then share their first row.
    polynomials = islice(product(range(prime), repeat=degree), n_columns)
    coefficients = np.array(list(polynomials))
    points = np.arange(count_power_points(strength, degree) - 1)
    values = coefficients @ np.vander(points, degree).T % prime
    at_infinity = coefficients[:, 0]
    copies = [base[1:, at_point] for at_point in values.T]
    return np.vstack([base[:, at_infinity], *copies])
