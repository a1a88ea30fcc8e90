"""The searches need only masks and keys: here, those of a knapsack problem."""

from itertools import product

import numpy as np
import pytest

from skdasde._utils.deadline import Deadline
from skdasde._utils.progress import ProgressBar
from skdasde.ensemble._search import (
    ColonyParameters,
    SizeRange,
    search_ant_colony,
    search_exhaustive,
)
from skdasde.ensemble._search.base import UpperBound


class KnapsackObjective:
    """Has integer gains, so that many subsets tie, and a penalty on the size."""

    releases_gil = True
    approximation = None
    last_key_bound = None
    rtol = np.full(1, 1e-14)
    atol = np.zeros(1)

    def __init__(self, gains):
        self.gains = gains
        self.n_members = len(gains)
        self.bound = KnapsackBound(gains)

    def compute_keys(self, masks):
        return (masks @ self.gains - masks.sum(axis=1) // 2)[:, None] / 64

    def convert_keys(self, keys):
        return keys[:, 0]

    def compute_error_matrix(self, deadline):
        return None


class KnapsackBound(UpperBound):
    """Omits the penalty."""

    block_size = 3

    def __init__(self, gains):
        self.gains = gains

    def prepare_suffixes(self, suffixes):
        suffix_gains = suffixes @ self.gains
        return lambda prefixes: np.add.outer(prefixes @ self.gains, suffix_gains) / 64


def rank_subsets(objective, min_size, max_size):
    """Sort the feasible masks by key, then by fewer members, then by earlier members."""
    masks = np.array(list(product([True, False], repeat=objective.n_members)))
    masks = masks[(min_size <= masks.sum(axis=1)) & (masks.sum(axis=1) <= max_size)]
    return masks[np.lexsort([masks.sum(axis=1), -objective.compute_keys(masks)[:, 0]])]


@pytest.mark.parametrize("sizes", [SizeRange(1, 10), SizeRange(1, 2), SizeRange(4, 6)])
@pytest.mark.parametrize("seed", range(3))
def test_both_searches_follow_the_order_of_ties(sizes, seed):
    objective = KnapsackObjective(np.random.default_rng(seed).integers(-2, 4, 10))
    expected = rank_subsets(objective, *sizes)
    options = {"n_jobs": 1, "progress": ProgressBar()}
    top = search_exhaustive(objective, sizes, n_top=20, **options)
    assert top.unpack_masks(10).tolist() == expected[:20].tolist()

    parameters = ColonyParameters(
        n_ants=16,
        max_iter=30,
        alpha=1.0,
        beta=0.5,
        evaporation_rate=0.2,
        heuristic="diversity",
        local_search=True,
        n_iter_no_change=None,
        seed=seed,
    )
    result = search_ant_colony(
        objective, sizes, parameters, n_top=1, deadline=Deadline(), **options
    )
    assert result.masks.tolist() == expected[:1].tolist()
