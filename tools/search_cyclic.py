"""Search for cyclic covering arrays, and write the package's table of them.

    python tools/search_cyclic.py

An array is every shift of a few starter rows, a zero row and, if mirrored, their
complements. Tabu search flips the starters' bits until no pattern is missing. The
search is seeded and bounded in steps, so every run writes the same table.
"""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
from numba import njit

from skdasde.covering import _arrays, count_array_rows, is_covering_array
from skdasde.covering._constructions import count_cyclic_rows, make_cyclic_array

WIDTHS = {
    3: range(13, 53),
    4: range(14, 36),
    5: range(15, 27),
    6: [16, 17, 18, 19, 20, 21, 22, 23, 25, 27, 29, 31, 34, 37, 41],
}
MAX_STARTERS = 12
# Rows times column sets times steps, for one attempt, and the limits on its steps.
MAX_OPERATIONS = 3e9
MIN_STEPS = 300
MAX_STEPS = 15_000
# A flipped bit stays for this range of steps, which the cost of flipping it enforces.
TABU_STEPS = (2, 10)
TABU_COST = 1e9


def list_orbit_representatives(width, strength):
    """Return one column set of each class that shifts turn into one another."""
    rests = combinations(range(1, width), strength - 1)
    sets = np.array([(0, *rest) for rest in rests])
    # Each set as a number, after shifting each of its columns in turn to column 0.
    codes = [(1 << (sets - sets[:, [i]]) % width).sum(axis=1) for i in range(strength)]
    return sets[codes[0] == np.min(codes, axis=0)]


@njit
def make_shifted_columns(starters):
    """Return the (columns, rows) of all shifts of the starters."""
    n_starters, width = starters.shape
    columns = np.empty((width, n_starters * width), np.uint8)
    for column in range(width):
        for row in range(n_starters * width):
            columns[column, row] = starters[row // width, (column + row) % width]
    return columns


@njit
def evaluate_flips(starters, sets, mirrored):
    """Count missing patterns, and estimate how many more each flip would leave."""
    columns = make_shifted_columns(starters)
    strength = sets.shape[1]
    n_patterns = 1 << strength
    patterns = np.empty(columns.shape[1], np.uint8)
    counts = np.empty(n_patterns, np.int64)
    change = np.zeros(starters.shape)
    n_missing = 0
    for column_set in sets:
        patterns[:] = 0
        for bit in range(strength):
            values = columns[column_set[bit]]
            for row in range(len(patterns)):
                patterns[row] |= values[row] << bit
        counts[:] = 0
        counts[0] = 2  # The zero row shows this pattern, and no flip can lose it.
        for pattern in patterns:
            counts[pattern] += 1
        # In a mirrored array, a row shows a pattern and its complement.
        for pattern in range(n_patterns // 2 if mirrored else n_patterns):
            complement = n_patterns - 1 - pattern if mirrored else pattern
            count = (
                counts[pattern] + counts[complement] if mirrored else counts[pattern]
            )
            if count == 0:
                n_missing += 1
                subtract_covering_flips(
                    pattern, complement, patterns, column_set, change
                )
            elif count == 1:
                add_uncovering_flips(pattern, complement, patterns, column_set, change)
    return n_missing, change


@njit
def subtract_covering_flips(pattern, complement, patterns, column_set, change):
    """Credit each flip that makes a row show a missing pattern in `column_set` columns."""
    width = change.shape[1]
    for row in range(len(patterns)):
        for bit in range(len(column_set)):
            if patterns[row] ^ (1 << bit) in (pattern, complement):
                change[row // width, (column_set[bit] + row) % width] -= 1


@njit
def add_uncovering_flips(pattern, complement, patterns, column_set, change):
    """Charge each flip in the only row that shows a pattern in `column_set` columns."""
    width = change.shape[1]
    for row in range(len(patterns)):
        if patterns[row] == pattern or patterns[row] == complement:
            for column in column_set:
                change[row // width, (column + row) % width] += 1


def search_starters(sets, width, n_starters, mirrored):
    """Return starters that miss no pattern, or None."""
    rng = np.random.default_rng([width, n_starters])
    starters = rng.integers(2, size=(n_starters, width), dtype=np.uint8)
    tabu_until = np.zeros(starters.shape)
    n_steps = int(
        np.clip(MAX_OPERATIONS / starters.size / len(sets), MIN_STEPS, MAX_STEPS)
    )
    for step in range(n_steps):
        n_missing, change = evaluate_flips(starters, sets, mirrored)
        if not n_missing:
            return ["".join(map(str, row)) for row in starters]
        change += rng.random(change.shape) + TABU_COST * (tabu_until > step)
        flip = np.unravel_index(change.argmin(), change.shape)
        starters[flip] ^= 1
        tabu_until[flip] = step + rng.integers(*TABU_STEPS)
    return None


def find_smaller_array(width, strength, best_row_count):
    """Return the table's entry for a smaller array, or None, and the least row count."""
    sets = list_orbit_representatives(width, strength)
    entry = None
    forms = [True] if strength == 6 else [True, False]
    for mirrored in forms:
        for n_starters in range(MAX_STARTERS, 0, -1):
            n_rows = count_cyclic_rows(n_starters, width, mirrored)
            if n_rows >= best_row_count:
                continue
            starters = search_starters(sets, width, n_starters, mirrored)
            if starters is None:
                break
            assert is_covering_array(make_cyclic_array(starters, mirrored), strength)
            best_row_count = n_rows
            entry = {"strength": strength, "mirrored": mirrored, "starters": starters}
    return entry, best_row_count


def main():
    path = Path(_arrays.__file__).with_name("cyclic.json")
    path.write_text("[]")  # The arrays to beat are those of the other constructions.
    table = []
    for strength, widths in WIDTHS.items():
        record = np.inf  # A wider array serves a narrower width too.
        for width in reversed(widths):
            record = min(record, count_array_rows(width, strength))
            entry, record = find_smaller_array(width, strength, record)
            if entry:
                table.append(entry)
                print(
                    f"strength {strength}: {record} rows, {width} columns", flush=True
                )
    path.write_text("[\n" + ",\n".join(map(json.dumps, table)) + "\n]\n")


if __name__ == "__main__":
    main()
