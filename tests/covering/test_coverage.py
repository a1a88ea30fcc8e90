"""The coverage check, against a plain count of patterns."""

from itertools import combinations

import numpy as np
import pytest

from skdasde import covering_array, is_covering_array
from skdasde.covering import _coverage


def has_every_pattern(array, column_sets):
    return all(
        len(np.unique(array[:, columns], axis=0)) == 2 ** len(columns)
        for columns in column_sets
    )


def generate_random_arrays(strength):
    """Some that cover and some that do not; at strength 4, over a word of rows."""
    rng = np.random.default_rng(strength)
    for n_rows in rng.integers(1, 7 * 2**strength, size=60):
        yield rng.random((n_rows, 6)) < 0.5


@pytest.mark.parametrize("patterns_per_call", [1, 100, 10**8])
@pytest.mark.parametrize("strength", range(1, 5))
def test_check_matches_a_plain_count(strength, patterns_per_call, monkeypatch):
    monkeypatch.setattr(_coverage, "PATTERNS_PER_CALL", patterns_per_call)
    results = set()
    for array in generate_random_arrays(strength):
        expected = has_every_pattern(array, combinations(range(6), strength))
        assert is_covering_array(array.astype(int), strength) == expected
        results.add(expected)
    assert results == {True, False}


def test_fixed_columns_limit_the_check():
    column_sets = [(0, 1, *rest) for rest in combinations(range(2, 6), 2)]
    n_partly_covered = 0
    for array in generate_random_arrays(4):
        expected = has_every_pattern(array, column_sets)
        assert _coverage.check_coverage(array, 4, n_fixed=2) == expected
        n_partly_covered += expected and not is_covering_array(array, 4)
    assert n_partly_covered


@pytest.mark.parametrize("column_index", [0, 150, 359])
def test_check_finds_one_missing_pattern_in_a_wide_array(column_index):
    array = covering_array(360, 3)
    assert is_covering_array(array, 3)
    assert not is_covering_array(np.column_stack([array, array[:, column_index]]), 3)


def test_too_few_columns_must_show_every_pattern():
    rows = [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert is_covering_array(rows, 5)
    assert not is_covering_array([*rows[1:], rows[1]], 5)


@pytest.mark.parametrize(
    ("array", "strength", "message"),
    [
        ([[0, 2]], 1, "booleans"),
        ([0, 1], 1, "2-D"),
        ([[0], [1]], 0, "strength"),
        (np.ones((64, 5000)), 6, "limit"),
    ],
)
def test_invalid_arguments_raise(array, strength, message):
    with pytest.raises(ValueError, match=message):
        is_covering_array(array, strength)
