"""The arrays, verified by the check that test_coverage.py compares with brute force."""

from math import comb

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skdasde import covering_array, is_covering_array
from skdasde.covering import (
    _arrays,
    _constructions,
    count_array_rows,
    make_orthogonal_foldover,
)


def verify_coverage(array, strength):
    """Check all column sets if that is fast, and otherwise samples of the columns."""
    n = array.shape[1]
    if comb(n, strength) < 2e6:
        return is_covering_array(array, strength)
    rng = np.random.default_rng(0)
    samples = [rng.permutation(n)[:18] for _ in range(5)] + [np.arange(18)]
    return all(is_covering_array(array[:, columns], strength) for columns in samples)


@pytest.mark.parametrize("strength", range(3, 7))
def test_every_listed_construction(strength):
    for construction in _arrays.list_direct_constructions(strength):
        array = construction.build()
        assert array.shape == (construction.n_rows, construction.n_columns)
        assert verify_coverage(array, strength), construction


@pytest.mark.parametrize("strength", range(1, 7))
def test_every_kind_of_width(strength):
    for n in [*range(1, 40), 50, 61, 100, 122, 200, 365, 500, 1000, 1400, 4500, 20_000]:
        array = covering_array(n, strength)
        assert array.dtype == bool
        assert array.shape[1] == n
        assert array[0].all()
        assert len(array) <= count_array_rows(n, strength)
        assert verify_coverage(array, strength), n


@pytest.mark.parametrize(
    ("prime", "strength", "degree"), [(5, 3, 3), (5, 4, 2), (7, 5, 2)]
)
def test_power_construction_in_full(prime, strength, degree):
    base = covering_array(prime, strength)
    assert is_covering_array(
        _constructions.make_power_array(base, strength, degree, prime**degree), strength
    )


def test_sizes():
    optimal = {3: 4, 4: 5, 10: 6, 11: 7, 35: 8, 36: 9, 126: 10, 1716: 14, 1717: 15}
    assert {n: len(covering_array(n, 2)) for n in optimal} == optimal
    records = {(11, 3): 12, (12, 4): 24, (14, 5): 64, (15, 6): 128, (360, 6): 720}
    assert {key: len(covering_array(*key)) for key in records} == records


@pytest.mark.parametrize("n", [1, 3, 5, 6, 9, 10, 11, 12, 30, 300])
def test_incremental_arrays_nest(n):
    previous = np.zeros((0, n), bool)
    for strength in range(1, 7):
        array = covering_array(n, strength, incremental=True)
        assert_array_equal(array[: len(previous)], previous)
        assert len({row.tobytes() for row in array}) == len(array)
        assert verify_coverage(array, strength)
        previous = array


@pytest.mark.parametrize("n", [3, 8, 11, 12, 70])
def test_foldover_is_orthogonal(n):
    array = make_orthogonal_foldover(n)
    signs = 2 * array - 1
    assert_array_equal(signs.T @ signs, len(array) * np.eye(n))
    assert not np.einsum("ri,rj,rk->ijk", signs, signs, signs).any()
    assert is_covering_array(array, 3)
    assert len(make_orthogonal_foldover(n, min_rows=200)) >= 200


@pytest.mark.parametrize(
    ("n_columns", "strength", "message"),
    [
        (10**9, 6, "1,000,000,000 columns.*rows"),
        (0, 2, "n_columns"),
        (5, 7, "strength"),
        (5, 2.0, "strength"),
    ],
)
def test_invalid_arguments_raise(n_columns, strength, message):
    with pytest.raises(ValueError, match=message):
        covering_array(n_columns, strength)
