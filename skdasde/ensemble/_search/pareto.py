"""Pareto local search: an approximate front, from the neighbors of its own subsets."""

from dataclasses import dataclass

import numpy as np

from .base import TopK, list_neighbors
from .budget import ParetoFront
from .local_search import LocalSearch


@dataclass(frozen=True)
class ParetoSettings:
    # Each kind of move stops after this many neighborhoods, or this many candidates.
    max_neighborhoods: int = 400
    max_candidates: int = 20_000
    # A candidate of a quadratic objective reads no sample.
    max_quadratic_candidates: int = 10**7


SETTINGS = ParetoSettings()
# Each kind of move includes those before it.
REMOVALS, ADDITIONS, SWAPS = range(3)


def search_pareto_front(search: LocalSearch, top: TopK) -> TopK:
    """Return `top` with a front that has the subsets near it, and near the cheapest one.

    The cheaper kinds of move come first, so that the front covers every cost early.
    """
    budget, sizes = search.budget, search.sizes
    assert budget is not None
    front = ParetoFront.make_empty(budget, len(top.best.keys))
    cheapest_mask = budget.find_cheapest_mask(sizes.min_size)
    seeds = [*top.subsets, *search.score_masks(cheapest_mask[None])]
    top = top._replace(front=front).merge_subsets(seeds)
    prefixes, is_valid = list_neighbors(cheapest_mask, *sizes)
    top = search.search_exactly(prefixes, is_valid, top)
    max_candidates = SETTINGS.max_candidates
    if search.objective.is_quadratic:
        max_candidates = SETTINGS.max_quadratic_candidates
    rng = np.random.default_rng(0)
    for move in (REMOVALS, ADDITIONS, SWAPS):
        visited: set[bytes] = set()
        n_candidates = 0
        while (
            len(visited) < SETTINGS.max_neighborhoods
            and n_candidates < max_candidates
            and not search.deadline.is_expired()
        ):
            assert top.front is not None
            pending = [
                mask for mask in top.front.masks if mask.tobytes() not in visited
            ]
            if not pending:
                break
            mask = pending[rng.integers(len(pending))]
            visited.add(mask.tobytes())
            prefixes, is_valid = list_neighbors(mask, *sizes)
            if move != SWAPS:
                is_valid[1 if move == ADDITIONS else 0 :, 1:] = False
            n_candidates += int(is_valid.sum())
            top = search.search_exactly(prefixes, is_valid, top)
    return top
