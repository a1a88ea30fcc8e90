"""Greedy forward selection, and local search by additions, removals and swaps."""

from dataclasses import dataclass

import numpy as np

from ..._utils.arrays import generate_batches, pack_masks
from ..._utils.deadline import Deadline
from ..._utils.parallel import BatchExecutor
from .base import (
    ScoreApproximation,
    ScoredSubset,
    SizeRange,
    TopK,
    list_neighbors,
    make_scored_subsets,
)
from .budget import Budget
from .counter import SubsetCounter
from .grid import CandidateGrid


@dataclass(frozen=True)
class LocalSearchSettings:
    # Up to this many members, greedy selection runs to `max_size`, and nothing is estimated.
    small_pool_size: int = 40
    # On a larger pool, greedy selection ends after this many steps without a gain.
    greedy_n_iter_no_change: int = 10
    approximate_greedy_n_iter_no_change: int = 3
    # The candidates that local search may evaluate in an iteration of the colony.
    iteration_budget: int = 5000
    # An approximate step estimates this many swaps: those with the best predictions.
    n_estimated_swaps: int = 30
    # The values in a batch of masks.
    batch_mask_values: int = 2**22
    # Above these limits the stored subsets are discarded.
    max_stored_subsets: int = 2**20
    max_stored_mask_values: int = 2**29


SETTINGS = LocalSearchSettings()


def _compute_batch_keys(grid: CandidateGrid, masks: np.ndarray) -> np.ndarray:
    return grid.objective.compute_keys(masks)


def _search_batch(
    grid: CandidateGrid, batch: tuple[np.ndarray, np.ndarray, TopK]
) -> TopK:
    return grid.search_candidates(*batch)


class LocalSearch:
    """Scores subsets and improves them, until `deadline`.

    `executor` shares a grid whose suffixes are single members.
    """

    iteration_budget = SETTINGS.iteration_budget
    greedy_n_iter_no_change = SETTINGS.greedy_n_iter_no_change

    def __init__(
        self,
        executor: BatchExecutor,
        sizes: SizeRange,
        deadline: Deadline,
        budget: Budget | None = None,
    ) -> None:
        self.executor = executor
        self.budget = budget
        self.sizes = sizes
        self.deadline = deadline
        self.grid: CandidateGrid = executor.shared
        self.objective = self.grid.objective
        self.n_members = self.objective.n_members
        self.distinct_subsets = SubsetCounter(self.n_members)
        self.n_candidates = 0  # The candidates evaluated, including repeats.
        self._scored: dict[bytes, ScoredSubset] = {}
        self._best_neighbors: dict[ScoredSubset, ScoredSubset] = {}

    def score_masks(self, masks: np.ndarray) -> list[ScoredSubset]:
        """Score each mask exactly, omitting those not reached before the deadline."""
        max_stored = SETTINGS.max_stored_mask_values // self.n_members
        if len(self._scored) > min(SETTINGS.max_stored_subsets, max_stored):
            self._scored.clear()
        packed = pack_masks(masks)
        indices = {bits: i for i, bits in enumerate(packed) if bits not in self._scored}
        new_masks = masks[list(indices.values())]
        n_done = 0
        for keys in self.executor.map(
            _compute_batch_keys,
            len(new_masks),
            lambda start, stop: new_masks[start:stop],
            self.deadline.is_expired,
        ):
            batch = new_masks[n_done : n_done + len(keys)]
            n_done += len(keys)
            self.distinct_subsets.add_masks(batch)
            for subset in make_scored_subsets(batch, keys):
                self._scored[subset.bits] = subset
        return [self._scored[bits] for bits in packed if bits in self._scored]

    def select_greedily(
        self, n_iter_no_change: int | None = None
    ) -> list[ScoredSubset]:
        """Add the best member repeatedly, and return the feasible subsets on the path."""
        n_recent = n_iter_no_change or self.greedy_n_iter_no_change
        can_stop_early = self.n_members > SETTINGS.small_pool_size
        mask = np.zeros(self.n_members, bool)
        path = []
        for size in range(1, self.sizes.max_size + 1):
            if size <= self.sizes.min_size and self.deadline.is_expired():
                return self.score_masks(self._fill_to_min_size(mask)[None])
            is_valid = np.concatenate([[False], ~mask])
            is_valid = self._exclude_unaffordable(mask[None], is_valid[None])
            if not is_valid.any():
                break
            subset = self._search_candidates(mask[None], is_valid, TopK(1)).best
            mask = subset.unpack_mask(self.n_members)
            if size < self.sizes.min_size:
                continue
            path.append(subset)
            is_stagnant = max(path[:-n_recent], default=subset) > max(path[-n_recent:])
            if (is_stagnant and can_stop_early) or self.deadline.is_expired():
                break
        return path

    def search_neighbors(self, subset: ScoredSubset, top: TopK) -> TopK:
        """Merge the neighbors of `subset` into `top`."""
        mask = subset.unpack_mask(self.n_members)
        prefixes, is_valid = list_neighbors(mask, *self.sizes)
        is_valid = self._exclude_unaffordable(prefixes, is_valid)
        return self._search_candidates(prefixes, is_valid, top)

    def search_exactly(
        self, prefixes: np.ndarray, is_valid: np.ndarray, top: TopK
    ) -> TopK:
        """Merge the valid, affordable candidates into `top`, with no approximation."""
        is_valid = self._exclude_unaffordable(prefixes, is_valid)
        return LocalSearch._search_candidates(self, prefixes, is_valid, top)

    def find_local_optimum(self, subset: ScoredSubset) -> list[ScoredSubset]:
        """Move to the best neighbor until none is better, and return the path."""
        path = [subset]
        while not self.deadline.is_expired():
            if subset not in self._best_neighbors:
                top = self.search_neighbors(subset, TopK(1, (subset,)))
                self._best_neighbors[subset] = top.best
            if self._best_neighbors[subset] == subset:
                break
            subset = self._best_neighbors[subset]
            path.append(subset)
        return path

    def _fill_to_min_size(self, mask: np.ndarray) -> np.ndarray:
        """Add the members with the best own scores to `mask`, until it is feasible."""
        n_missing = self.sizes.min_size - int(mask.sum())
        order = np.argsort(-self.objective.member_scores, kind="stable")
        mask[order[~mask[order]][:n_missing]] = True
        if self.budget is not None:
            self.budget.repair_mask(mask, order, self.sizes.min_size)
        return mask

    def _exclude_unaffordable(
        self, prefixes: np.ndarray, is_valid: np.ndarray
    ) -> np.ndarray:
        if self.budget is None or self.budget.max_cost == np.inf:
            return is_valid
        return is_valid & self.budget.mark_affordable(prefixes, self.sizes.min_size)

    def _search_candidates(
        self, prefixes: np.ndarray, is_valid: np.ndarray, top: TopK
    ) -> TopK:
        """Merge the valid candidates into `top`."""
        self.n_candidates += is_valid.size
        if self.objective.bound is None:
            return self._score_candidates(prefixes, np.flatnonzero(is_valid), top)

        def make_batch(start: int, stop: int) -> tuple[np.ndarray, np.ndarray, TopK]:
            batch = prefixes[start:stop], is_valid[start:stop]
            self.distinct_subsets.add_candidates(*batch)
            return *batch, top

        for result in self.executor.map(
            _search_batch, len(prefixes), make_batch, self.deadline.is_expired
        ):
            top = top.merge_top(result)
        return top

    def _score_candidates(
        self, prefixes: np.ndarray, indices: np.ndarray, top: TopK
    ) -> TopK:
        """Score the candidates at `indices` exactly, and merge them into `top`."""
        batch_size = SETTINGS.batch_mask_values
        for batch in generate_batches(len(indices), self.n_members, batch_size):
            masks = self.grid.make_masks(prefixes, indices[batch])
            top = top.merge_subsets(self.score_masks(masks))
            if self.deadline.is_expired():
                break
        return top


def _estimate_batch(
    grid: CandidateGrid, batch: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    assert grid.objective.approximation
    return grid.objective.approximation.estimate_scores(*batch)


def _estimate_nonsmooth_batch(
    grid: CandidateGrid, batch: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    approximation = grid.objective.approximation
    assert approximation and approximation.nonsmooth_term
    return approximation.nonsmooth_term.estimate_scores(*batch)


class ApproximateSearch(LocalSearch):
    """Estimates few neighbors, and scores exactly only the best of those.

    It can miss a better neighbor, but every subset that it returns has exact keys.
    """

    greedy_n_iter_no_change = SETTINGS.approximate_greedy_n_iter_no_change

    def __init__(
        self,
        executor: BatchExecutor,
        sizes: SizeRange,
        deadline: Deadline,
        approximation: ScoreApproximation,
        budget: Budget | None = None,
    ) -> None:
        super().__init__(executor, sizes, deadline, budget)
        self.approximation = approximation
        self.iteration_budget = approximation.n_steps * self.n_members

    def search_neighbors(self, subset: ScoredSubset, top: TopK) -> TopK:
        """Estimate each addition and removal, and then the swaps that they predict best."""
        if subset.size == 1:  # It has no removals to predict from, and few swaps.
            return super().search_neighbors(subset, top)
        mask = subset.unpack_mask(self.n_members)
        prefixes, is_valid = list_neighbors(mask, *self.sizes)
        is_valid = self._exclude_unaffordable(prefixes, is_valid)
        is_toggle = np.zeros_like(is_valid)
        is_toggle[:, 0] = True
        is_toggle[0, 1:] = ~mask
        scores = np.full(is_valid.shape, -np.inf)
        self._write_estimates(prefixes, is_toggle, scores)
        if self.deadline.is_expired():
            return self._score_best(prefixes, is_valid, scores, top)

        nonsmooth_scores = None
        if self.approximation.nonsmooth_term:  # It has few samples, so it is cheap.
            nonsmooth_scores = np.zeros(is_valid.shape)
            self._write_estimates(
                prefixes, is_valid | is_toggle, nonsmooth_scores, nonsmooth=True
            )
        predictions, optimum = self.approximation.predict_neighbors(
            mask, scores, nonsmooth_scores, self.sizes
        )
        is_swap = is_valid & ~is_toggle
        is_best_swap = select_largest(predictions, is_swap, SETTINGS.n_estimated_swaps)
        self._write_estimates(prefixes, is_best_swap, scores)
        budget = self.budget
        if budget is None or budget.is_affordable(budget.sum_costs(optimum)):
            top = top.merge_subsets(self.score_masks(optimum[None]))
        return self._score_best(prefixes, is_valid, scores, top)

    def _search_candidates(
        self, prefixes: np.ndarray, is_valid: np.ndarray, top: TopK
    ) -> TopK:
        scores = np.full(is_valid.shape, -np.inf)
        if prefixes.any():
            self._write_estimates(prefixes, is_valid, scores)
        else:
            scores[0, 1:] = self.objective.member_scores
            self.distinct_subsets.add_candidates(prefixes, is_valid)
        return self._score_best(prefixes, is_valid, scores, top)

    def _write_estimates(
        self,
        prefixes: np.ndarray,
        is_selected: np.ndarray,
        scores: np.ndarray,
        *,
        nonsmooth: bool = False,
    ) -> None:
        """Estimate the selected candidates into `scores`, until the deadline.

        Estimates of the `nonsmooth` term alone do not count as evaluations.
        """
        indices = np.flatnonzero(is_selected)
        if not nonsmooth:
            self.n_candidates += len(indices)
            self.distinct_subsets.add_candidates(prefixes, is_selected)
        n_done = 0
        for estimates in self.executor.map(
            _estimate_nonsmooth_batch if nonsmooth else _estimate_batch,
            len(indices),
            lambda start, stop: (prefixes, indices[start:stop]),
            self.deadline.is_expired,
        ):
            scores.put(indices[n_done : n_done + len(estimates)], estimates)
            n_done += len(estimates)

    def _score_best(
        self, prefixes: np.ndarray, is_valid: np.ndarray, scores: np.ndarray, top: TopK
    ) -> TopK:
        """Score exactly the candidates with the best estimated `scores`, with any ties."""
        indices = np.flatnonzero(is_valid & (scores > -np.inf))
        if len(indices) > top.capacity:
            estimates = scores.take(indices)
            threshold = np.partition(estimates, -top.capacity)[-top.capacity]
            indices = indices[estimates >= threshold]
        return self._score_candidates(prefixes, indices, top)


def select_largest(values: np.ndarray, is_valid: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of the `count` largest valid `values`."""
    indices = np.flatnonzero(is_valid)
    if len(indices) <= count:
        return is_valid
    is_largest = np.zeros_like(is_valid)
    is_largest.put(indices[values.take(indices).argpartition(-count)[-count:]], True)
    return is_largest
