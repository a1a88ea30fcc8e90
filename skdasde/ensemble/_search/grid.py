"""Bound, then score exactly: the best candidates of a grid.

Only the candidates whose bounds could enter the top list get an exact score. The result
is that of scoring every candidate. `base` defines the terms.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..._utils.arrays import generate_batches
from .base import Objective, TopK
from .pruner import Pruner


@dataclass(frozen=True)
class GridSettings:
    # Each round of exact scores raises the threshold less, so it takes more candidates.
    round_growth: int = 4
    # If bounds leave more than this fraction and this count of a call's candidates, as
    # they can where subsets tie, the next `n_unbounded_calls` calls skip them.
    max_scored_fraction: float = 0.9
    max_scored_count: int = 4000
    n_unbounded_calls: int = 16
    # The sum of n_members * size over a batch of masks. It limits memory and Ctrl-C latency.
    batch_pair_count: int = 2**25


SETTINGS = GridSettings()


class CandidateGrid:
    """An objective with fixed suffixes, which scores the candidates of any prefixes."""

    def __init__(self, objective: Objective, suffixes: np.ndarray) -> None:
        self.objective = objective
        self.suffixes = suffixes
        # Threads may race on this count, since it changes no result.
        self._n_unbounded_calls = 0

    @classmethod
    def from_single_members(cls, objective: Objective) -> Self:
        """Return the grid whose candidates add one member, or none, to a prefix."""
        n_members = objective.n_members
        return cls(objective, np.eye(n_members + 1, n_members, k=-1, dtype=bool))

    @cached_property
    def _pruner(self) -> Pruner:
        return Pruner(self.objective, self.suffixes)

    def make_masks(self, prefixes: np.ndarray, indices: np.ndarray) -> np.ndarray:
        prefix_indices, suffix_indices = np.divmod(indices, len(self.suffixes))
        return prefixes[prefix_indices] | self.suffixes[suffix_indices]

    def search_candidates(
        self, prefixes: np.ndarray, is_valid: np.ndarray, top: TopK
    ) -> TopK:
        """Merge the valid candidates into `top`; `is_valid` is (n_prefixes, n_suffixes)."""
        pruner = self._pruner
        if self._n_unbounded_calls or pruner.compute_bounds is None:
            self._n_unbounded_calls = max(self._n_unbounded_calls - 1, 0)
            return self._score_candidates(prefixes, np.flatnonzero(is_valid), top)
        bounds = pruner.compute_bounds(prefixes).reshape(-1, is_valid.size)
        indices = pruner.select_candidates(prefixes, bounds, is_valid, top)
        round_size = top.capacity
        if len(indices) <= round_size:
            return self._score_candidates(prefixes, indices, top)

        # The highest bounds go first. With one key, argsort is several times as fast.
        negated = -bounds.take(indices, axis=1)
        order = negated[0].argsort() if len(bounds) == 1 else np.lexsort(negated[::-1])
        indices = indices[order]
        n_scored = 0
        while len(indices):
            top = self._score_candidates(prefixes, indices[:round_size], top)
            n_scored += min(len(indices), round_size)
            indices = indices[round_size:]
            is_pending = np.zeros(is_valid.shape, bool)
            is_pending.put(indices, True)
            selected = pruner.select_candidates(prefixes, bounds, is_pending, top)
            indices = indices[np.isin(indices, selected)] if len(selected) else selected
            round_size *= SETTINGS.round_growth
        if (
            n_scored > SETTINGS.max_scored_count
            and n_scored > SETTINGS.max_scored_fraction * is_valid.sum()
        ):
            self._n_unbounded_calls = SETTINGS.n_unbounded_calls
        return top

    def _score_candidates(
        self, prefixes: np.ndarray, indices: np.ndarray, top: TopK
    ) -> TopK:
        n_pairs = prefixes.shape[1] * (np.count_nonzero(prefixes[-1]) + 1)
        for batch in generate_batches(len(indices), n_pairs, SETTINGS.batch_pair_count):
            masks = self.make_masks(prefixes, indices[batch])
            top = top.merge_masks(masks, self.objective.compute_keys(masks))
        return top
