"""Check the Paley arrays of the catalogue, which are too large for the test suite.

    python tools/verify_paley.py [largest prime, default 503]

The maps x -> ax + b, with a a square, permute the rows and columns of a Paley array.
They take any two columns to columns (0, 1) or (0, n), for one non-square n. So it is
enough to check the column sets that hold one of those pairs. If -1 is a non-square,
the pair (0, n) is (0, 1) in the other order.
"""

import argparse
import sys
import time

import numpy as np

from skdasde.covering._arrays import PALEY_FAMILIES, PaleyFamily
from skdasde.covering._coverage import check_coverage


def verify_prime(family: PaleyFamily, prime: int) -> bool:
    array = family.make_construction(prime).build()
    partners = [1]
    if prime % 4 == 1:  # Then -1 is a square.
        # The first row marks the squares, and its column 0 is neither kind.
        partners.append(int(np.flatnonzero(~array[0])[1]))
    for partner in partners:
        array[:, [1, partner]] = array[:, [partner, 1]]
        if not check_coverage(array, family.strength, n_fixed=2):
            return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("largest", type=int, nargs="?", default=503)
    largest = parser.parse_args().largest
    for family in PALEY_FAMILIES:
        form = f"doubled={family.doubled}, ones={family.ones}"
        for prime in family.primes:
            if prime > largest:
                continue
            title = f"Prime {prime}, strength {family.strength} ({form})"
            start = time.perf_counter()
            if not verify_prime(family, prime):
                sys.exit(f"{title} fails.")
            print(f"{title}: {time.perf_counter() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main()
