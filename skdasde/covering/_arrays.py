"""The catalogue of constructions, and the smallest covering array for a request."""

import json
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from .._utils.arrays import deduplicate_masks
from .._utils.validation import check_number, check_option
from ._constructions import (
    NORDSTROM_ROBINSON_STRENGTH,
    count_cyclic_rows,
    count_pairwise_rows,
    count_power_points,
    derive_array,
    is_prime,
    make_constant_rows,
    make_cyclic_array,
    make_doubled_paley_array,
    make_full_factorial,
    make_nordstrom_robinson_array,
    make_pairwise_array,
    make_paley_array,
    make_parity_array,
    make_power_array,
    make_roux_array,
)

MAX_STRENGTH = 6
MAX_COLUMNS = 20_000


class Construction(NamedTuple):
    """An array's shape, and the function that builds it."""

    n_rows: int
    n_columns: int
    build: Callable[[], np.ndarray]


class PaleyFamily(NamedTuple):
    """The primes whose Paley arrays, in one form, have one strength."""

    strength: int
    doubled: bool
    ones: bool  # Whether a row of ones is added.
    primes: tuple[int, ...]

    def make_construction(self, prime: int) -> Construction:
        n_rows = prime + 1 if self.ones else prime
        if self.doubled:
            build = partial(make_doubled_paley_array, prime, self.ones)
            return Construction(2 * n_rows, prime + 1, build)
        return Construction(n_rows, prime, partial(make_paley_array, prime, self.ones))


# Coverage is not monotone in the prime, so only these are used. tools/verify_paley.py
# checks them.
PALEY_FAMILIES = [
    PaleyFamily(3, doubled=False, ones=True, primes=(11, 17)),
    PaleyFamily(3, doubled=False, ones=False, primes=(19, 23)),
    PaleyFamily(4, doubled=True, ones=True, primes=(11, 19)),
    PaleyFamily(4, doubled=True, ones=False, primes=(23, 29, 31)),
    PaleyFamily(4, doubled=False, ones=False, primes=(
        67, 71, 79, 83, 89, 97, 101, 107, 109, 113, 127, 131,
        137, 139, 149, 151, 157, 163, 167, 173, 179, 181, 191,
    )),
    PaleyFamily(5, doubled=True, ones=True, primes=(67, 71, 79, 83)),
    PaleyFamily(5, doubled=True, ones=False, primes=(89, 101)),
    PaleyFamily(5, doubled=False, ones=False, primes=(359, 431, 463, 503)),
    PaleyFamily(6, doubled=True, ones=True, primes=(359,)),
    PaleyFamily(6, doubled=True, ones=False, primes=(499,)),
    PaleyFamily(6, doubled=False, ones=False, primes=(1231, 2003)),
]  # fmt: skip
# The powers to which the power construction is tried.
DEGREES = (2, 3, 4)


@cache
def find_smallest_construction(n_columns: int, strength: int) -> Construction:
    """Return the first construction with the least `n_rows`, truncated to `n_columns`."""
    if n_columns <= strength:
        return Construction(
            2**n_columns, n_columns, partial(make_full_factorial, n_columns)
        )
    if strength == 1:
        return Construction(2, n_columns, partial(make_constant_rows, n_columns))
    if strength == 2:
        n_rows = count_pairwise_rows(n_columns)
        return Construction(n_rows, n_columns, partial(make_pairwise_array, n_columns))
    constructions = [
        *list_direct_constructions(strength),
        *_iter_recursive_constructions(n_columns, strength),
    ]
    candidates = (
        construction
        for construction in constructions
        if construction.n_columns >= n_columns
    )
    best = min(candidates, key=lambda construction: construction.n_rows)
    return Construction(best.n_rows, n_columns, lambda: best.build()[:, :n_columns])


@cache
def list_direct_constructions(strength: int) -> tuple[Construction, ...]:
    """List the arrays that are built from no smaller array of this strength."""
    return (
        Construction(2**strength, strength + 1, partial(make_parity_array, strength)),
        _make_nordstrom_robinson_construction(strength),
        _make_nordstrom_robinson_construction(NORDSTROM_ROBINSON_STRENGTH),
        *_iter_paley_constructions(strength),
        *_iter_cyclic_constructions(strength),
    )


def _make_nordstrom_robinson_construction(strength: int) -> Construction:
    """Start from 256 by 16: each lower strength has half the rows and one column less."""
    n_steps = NORDSTROM_ROBINSON_STRENGTH - strength
    build = partial(make_nordstrom_robinson_array, strength)
    return Construction(256 // 2**n_steps, 16 - n_steps, build)


def _iter_paley_constructions(strength: int) -> Iterator[Construction]:
    for family in PALEY_FAMILIES:
        constructions = map(family.make_construction, family.primes)
        if family.strength == strength:
            yield from constructions
        elif family.strength == strength + 1 and not family.ones:
            yield from map(_derive_construction, constructions)


def _derive_construction(paley: Construction) -> Construction:
    """Derive from a Paley array, each of whose columns has ``n_rows // 2`` ones."""
    return Construction(
        paley.n_rows // 2, paley.n_columns - 1, lambda: derive_array(paley.build())
    )


def _iter_cyclic_constructions(strength: int) -> Iterator[Construction]:
    # tools/search_cyclic.py writes this table.
    for entry in json.loads((files(__package__) / "cyclic.json").read_text()):
        if entry["strength"] == strength:
            starters = entry["starters"]
            width = len(starters[0])
            n_rows = count_cyclic_rows(len(starters), width, entry["mirrored"])
            build = partial(make_cyclic_array, starters, entry["mirrored"])
            yield Construction(n_rows, width, build)


def _iter_recursive_constructions(
    n_columns: int, strength: int
) -> Iterator[Construction]:
    """Yield the arrays that are built from a narrower one of this strength."""
    if strength == 3 and n_columns > 4:
        half = find_smallest_construction((n_columns + 1) // 2, strength)
        n_rows = half.n_rows + count_pairwise_rows(half.n_columns)
        yield Construction(
            n_rows, 2 * half.n_columns, lambda: make_roux_array(half.build())
        )
    for degree in DEGREES:
        prime = count_power_points(strength, degree) - 1
        while prime**degree < n_columns or not is_prime(prime):
            prime += 1
        if prime < n_columns:
            yield _make_power_construction(
                find_smallest_construction(prime, strength), strength, degree, n_columns
            )


def _make_power_construction(
    base: Construction, strength: int, degree: int, n_columns: int
) -> Construction:
    n_rows = count_power_points(strength, degree) * (base.n_rows - 1) + 1
    return Construction(
        n_rows,
        n_columns,
        lambda: make_power_array(base.build(), strength, degree, n_columns),
    )


def covering_array(
    n_columns: int, strength: int, *, incremental: bool = False
) -> np.ndarray:
    """Build a small array in which every `strength` columns show all patterns.

    Parameters
    ----------
    n_columns : int
        From 1 to 20,000.
    strength : int
        From 1 to 6. With fewer columns than that, the array lists every pattern.
    incremental : bool, default=False
        Whether the array starts with the incremental array of each lower strength.
        That costs more rows, but raising the strength later only adds to them.

    Returns
    -------
    ndarray of bool of shape (n_rows, n_columns)
        Distinct rows, the first of them all True. The same on every call.

    See Also
    --------
    is_covering_array : Check an array.

    Examples
    --------
    >>> from skdasde import covering_array
    >>> covering_array(10, 3).shape
    (12, 10)
    >>> [len(covering_array(10, t, incremental=True)) for t in (1, 2, 3, 4)]
    [2, 7, 13, 24]
    """
    check_number("n_columns", n_columns, 1, integer=True)
    check_number("strength", strength, 1, MAX_STRENGTH, integer=True)
    check_option("incremental", incremental, (False, True))
    n_columns = int(n_columns)
    strength = int(strength)
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"An array of {n_columns:,} columns at strength {strength} is too large: it "
            f"has at least {count_array_rows(MAX_COLUMNS, strength):,} rows, and the limit "
            f"is {MAX_COLUMNS:,} columns. Group or filter the features first."
        )
    if not incremental:
        return deduplicate_masks(_build_plain_array(n_columns, strength))
    layers = [
        _build_layer(n_columns, layer_strength)
        for layer_strength in range(1, strength + 1)
    ]
    return deduplicate_masks(np.vstack(layers))


def count_array_rows(n_columns: int, strength: int) -> int:
    """Return an upper bound on a plain array's rows, without building it."""
    return find_smallest_construction(n_columns, strength).n_rows


def _build_plain_array(n_columns: int, strength: int) -> np.ndarray:
    """Build the smallest array, with columns flipped so that the first row is all True."""
    array = find_smallest_construction(n_columns, strength).build()
    return array == array[0]


def _build_layer(n_columns: int, strength: int) -> np.ndarray:
    """Build the rows that an incremental array adds at this strength."""
    if strength not in (2, 3, 4) or not 6 <= n_columns <= 11:
        return _build_plain_array(n_columns, strength)
    # These nest in the Hadamard matrix of order 12 and its complement.
    rows = make_paley_array(11)
    if strength == 4:
        return ~rows[:, :n_columns]
    if strength == 2 and n_columns < 11:
        # The five rows with a one in the last column have strength 2 on the other ten.
        return rows[rows[:, -1], :n_columns]
    return rows[:, :n_columns]
