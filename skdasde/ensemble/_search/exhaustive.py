"""The exact search over every feasible subset."""

from collections.abc import Callable
from dataclasses import dataclass
from time import thread_time

import numpy as np

from ..._utils.arrays import generate_batches
from ..._utils.deadline import Deadline
from ..._utils.jit import kernel
from ..._utils.parallel import BatchExecutor
from ..._utils.progress import ProgressBar
from .base import Objective, SizeRange, TopK, UpperBound
from .budget import Budget, ParetoFront
from .grid import CandidateGrid
from .local_search import LocalSearch
from .pareto import search_pareto_front
from .pruner import Pruner

# Subsets have 64-bit indices.
MAX_SUBSETS = 2**62


@dataclass(frozen=True)
class ExhaustiveSettings:
    # Above this many subsets, a local search fills the top list first, within a timeout.
    warm_start_subsets: int = 10**5
    warm_start_seconds: float = 2.0
    # A scan that has done under `trial_fraction` after `trial_seconds` estimates its
    # duration from random ranges of prefixes, within the same two limits.
    trial_seconds: float = 2.0
    trial_fraction: float = 0.02
    n_trial_ranges: int = 64
    # The ranges grow to this duration, which hides the cost of starting one.
    trial_range_seconds: float = 0.003
    # The prefixes' values, and the candidates, in a batch that stays in the CPU cache.
    batch_prefix_values: int = 2**17
    batch_candidates: int = 2**15
    # The cost of a prefix, in candidates.
    prefix_cost: int = 100


SETTINGS = ExhaustiveSettings()


@kernel
def _unrank_subsets(
    start: int, stop: int, min_size: int, binomials: np.ndarray, mask_length: int
) -> np.ndarray:
    """Return the masks from index `start` to `stop`, in order of size from `min_size`."""
    n_members = len(binomials) - 1
    masks = np.zeros((stop - start, mask_length), np.bool_)
    size = min_size
    size_start = 0
    for index in range(start, stop):
        while index - size_start >= binomials[n_members, size]:
            size_start += binomials[n_members, size]
            size += 1
        rank = index - size_start
        n_missing = size
        for member in range(n_members):
            n_without_member = binomials[n_members - member - 1, n_missing]
            is_selected = rank >= n_without_member
            masks[index - start, member] = is_selected
            rank -= n_without_member * is_selected
            n_missing -= is_selected
    return masks


class _SubsetEnumerator:
    """The subsets of the first `n_members` members that are within `sizes`."""

    def __init__(self, n_members: int, sizes: SizeRange, mask_length: int) -> None:
        self.count = sizes.count_subsets(n_members)
        self._min_size = max(sizes.min_size, 0)
        self._mask_length = mask_length
        max_size = min(sizes.max_size, n_members)
        self._binomials = np.zeros((n_members + 1, max_size + 1), np.int64)
        self._binomials[:, 0] = 1
        for row in range(n_members):
            previous = np.minimum(self._binomials[row], MAX_SUBSETS - 1)
            self._binomials[row + 1, 1:] = previous[1:] + previous[:-1]

    def make_masks(self, start: int, stop: int) -> np.ndarray:
        return _unrank_subsets(
            start, stop, self._min_size, self._binomials, self._mask_length
        )


class _Scan:
    """Covers each feasible subset once, as a candidate of a grid.

    The suffixes are the subsets of a block. Under a tight `max_size`, most of those
    candidates would be infeasible, and the suffixes are single members instead.
    """

    def __init__(
        self, objective: Objective, sizes: SizeRange, budget: Budget | None
    ) -> None:
        n_members = objective.n_members
        # A block of over half the members would take longer to tabulate than to scan.
        max_block_size = min((n_members + 3) // 2, n_members)
        block_size = min((objective.bound or UpperBound).block_size, max_block_size)
        # The sizes of the prefixes, for each kind of suffix.
        single_sizes = SizeRange(sizes.min_size - 1, sizes.max_size - 1)
        block_sizes = SizeRange(sizes.min_size - block_size, sizes.max_size)
        single_cost = single_sizes.count_subsets(n_members - 1)
        single_cost *= n_members + SETTINGS.prefix_cost
        block_cost = block_sizes.count_subsets(n_members - block_size)
        block_cost *= 2**block_size + SETTINGS.prefix_cost
        self._has_single_suffixes = single_cost < block_cost
        if self._has_single_suffixes:
            self.prefixes = _SubsetEnumerator(n_members - 1, single_sizes, n_members)
            self._grid = CandidateGrid.from_single_members(objective)
        else:
            n_leading = n_members - block_size
            self.prefixes = _SubsetEnumerator(n_leading, block_sizes, n_members)
            block = _SubsetEnumerator(block_size, SizeRange(0, block_size), n_members)
            suffixes = block.make_masks(0, block.count)[:, ::-1].copy()
            self._grid = CandidateGrid(objective, suffixes)
        self._size_pruner = Pruner(objective, self._grid.suffixes, by_size=True)
        self._suffix_counts = np.bincount(self._grid.suffixes.sum(axis=1))
        self._budget = budget if budget and budget.max_cost < np.inf else None
        if budget is not None:
            self._suffix_costs = budget.sum_costs(self._grid.suffixes)
        # Indexed by the size of the prefix, and then of the suffix.
        self._is_feasible = sizes.contains_sizes(
            np.add.outer(np.arange(n_members + 1), np.arange(len(self._suffix_counts)))
        )

    def search_range(self, start: int, stop: int, top: TopK) -> TopK:
        """Merge into `top` the candidates of the prefixes from `start` to `stop`."""
        n_suffixes, n_members = self._grid.suffixes.shape
        step = max(1, SETTINGS.batch_prefix_values // n_members)
        for first in range(start, stop, step):
            prefixes = self.prefixes.make_masks(first, min(first + step, stop))
            is_feasible = self._is_feasible[prefixes.sum(axis=1)]
            if self._budget is not None:
                costs = self._size_pruner.compute_column_costs(self._budget)
                is_feasible &= self._mark_affordable(prefixes, costs)
            indices = self._select_prefixes(prefixes, is_feasible, top)
            batch_size = SETTINGS.batch_candidates
            for batch in generate_batches(len(indices), n_suffixes, batch_size):
                selected = prefixes[indices[batch]]
                is_valid = self._mark_valid(selected, is_feasible[indices[batch]])
                top = self._grid.search_candidates(selected, is_valid, top)
        return top

    def _select_prefixes(
        self, prefixes: np.ndarray, is_feasible: np.ndarray, top: TopK
    ) -> np.ndarray:
        """Return the indices of the prefixes that the bounds by size do not rule out."""
        pruner = self._size_pruner
        if pruner.compute_bounds is None:
            return np.flatnonzero(is_feasible.any(axis=1))
        bounds = pruner.compute_bounds(prefixes)
        indices = pruner.select_candidates(prefixes, bounds, is_feasible, top)
        return np.unique(indices // is_feasible.shape[1])

    def _mark_valid(self, prefixes: np.ndarray, is_feasible: np.ndarray) -> np.ndarray:
        """Expand `is_feasible` from suffix sizes to suffixes, without duplicate subsets."""
        is_valid = is_feasible.repeat(self._suffix_counts, axis=1)
        if self._has_single_suffixes:  # A suffix must follow the prefix's last member.
            is_up_to_last = np.logical_or.accumulate(prefixes[:, ::-1], axis=1)[:, ::-1]
            is_valid[:, 0] = False
            is_valid[:, 1:] &= ~is_up_to_last
        if self._budget is not None:
            is_valid &= self._mark_affordable(prefixes, self._suffix_costs)
        return is_valid

    def _mark_affordable(self, prefixes: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Mark the sums of a prefix's cost and one of `costs` that are within the budget."""
        assert self._budget is not None
        prefix_costs = self._budget.sum_costs(prefixes)
        return self._budget.is_affordable(np.add.outer(prefix_costs, costs))

    def estimate_seconds(self, top: TopK) -> float:
        """Estimate the CPU time of the whole scan, from random ranges of prefixes."""
        n_prefixes = self.prefixes.count
        starts = np.random.default_rng(0).choice(n_prefixes, SETTINGS.n_trial_ranges)
        length = 1
        n_timed = 0
        total_seconds = 0.0
        for start in starts.tolist():
            stop = min(start + length, n_prefixes)
            start_time = thread_time()
            top = self.search_range(start, stop, top)
            seconds = thread_time() - start_time
            total_seconds += seconds
            n_timed += stop - start
            if (
                total_seconds > SETTINGS.trial_seconds
                or n_timed > SETTINGS.trial_fraction * n_prefixes
            ):
                break
            if seconds < SETTINGS.trial_range_seconds:
                length *= 2
        return total_seconds * n_prefixes / n_timed


def _search_batch(scan: _Scan, batch: tuple[int, int, TopK]) -> tuple[int, int, TopK]:
    start, stop, top = batch
    return start, stop, scan.search_range(start, stop, top)


def _warm_start(
    objective: Objective, sizes: SizeRange, budget: Budget | None, top: TopK
) -> TopK:
    """Fill `top` by local search, so that bounds rule out most subsets from the start."""
    grid = CandidateGrid.from_single_members(objective)
    with BatchExecutor(grid, 1, threads=True) as executor:
        search = LocalSearch(
            executor, sizes, Deadline(SETTINGS.warm_start_seconds), budget
        )
        optimum = search.find_local_optimum(max(search.select_greedily()))[-1]
        top = search.search_neighbors(optimum, top.merge_subsets([optimum]))
        return top if budget is None else search_pareto_front(search, top)


def search_exhaustive(
    objective: Objective,
    sizes: SizeRange,
    *,
    n_top: int,
    n_jobs: int | None,
    progress: ProgressBar,
    check_seconds: Callable[[float], None] | None = None,
    budget: Budget | None = None,
) -> TopK:
    """Return the `n_top` best feasible subsets and, with a `budget`, their Pareto front.

    A long search soon calls `check_seconds`, which may raise, with its estimated CPU time.
    """
    n_subsets = sizes.count_subsets(objective.n_members)
    progress.start_stage("Searching subsets", n_subsets, "subsets")
    top = TopK(
        n_top, (), budget and ParetoFront.make_empty(budget, len(objective.rtol))
    )
    if objective.bound and n_subsets > SETTINGS.warm_start_subsets:
        top = _warm_start(objective, sizes, budget, top)
    scan = _Scan(objective, sizes, budget)
    n_prefixes = scan.prefixes.count
    trial_deadline = Deadline(SETTINGS.trial_seconds)

    def make_batch(start: int, stop: int) -> tuple[int, int, TopK]:
        return start, stop, top

    with BatchExecutor(scan, n_jobs, threads=objective.releases_gil) as executor:
        for start, stop, result in executor.map(_search_batch, n_prefixes, make_batch):
            top = top.merge_top(result)
            count = n_subsets * stop // n_prefixes - n_subsets * start // n_prefixes
            best_value = None
            if top.subsets:
                best_value = objective.convert_keys(np.array([top.best.keys]))[0]
            progress.add_count(count, best_value)
            is_early = stop < SETTINGS.trial_fraction * n_prefixes
            if check_seconds and is_early and trial_deadline.is_expired():
                # The first estimate may include the compilation of a kernel.
                check_seconds(min(scan.estimate_seconds(top) for _ in range(2)))
                check_seconds = None
    return top
