"""The Max-Min Ant System, with one include-or-exclude choice for each member."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import CACHE_VALUE_COUNT, generate_batches, round_mantissa
from ..._utils.deadline import Deadline
from ..._utils.jit import kernel
from ..._utils.parallel import BatchExecutor
from ..._utils.progress import ProgressBar
from .base import Objective, ScoredSubset, SizeRange, TopK
from .budget import Budget
from .grid import CandidateGrid
from .local_search import ApproximateSearch, LocalSearch
from .pareto import search_pareto_front

# Odds up to exp(300) can be added and divided without overflow.
MAX_LOGIT = 300.0
# Bisection finds a shift of the logits within this range to 0.02.
MAX_SHIFT = MAX_LOGIT + 20
N_BISECTIONS = 14


@dataclass(frozen=True)
class ColonySettings:
    # The probability that an ant of a converged colony rebuilds the best subset.
    rebuild_probability: float = 0.05
    # Of the bias that an ant adds to all its logits, which varies the ants' sizes.
    size_bias_std: float = 0.7
    # The heuristic odds of adding a duplicate of the selected members.
    duplicate_odds: float = 0.05
    # Every so many iterations, the best subset since the last reset deposits pheromone.
    restart_best_interval: int = 5
    # The iterations without a gain after which the pheromone is reset.
    reset_interval: int = 8
    reset_interval_without_local_search: int = 30
    # Local search always runs to convergence. Evaluations above an iteration's budget are
    # deducted from at most this many later iterations.
    max_deficit_iterations: int = 4

    # The values of n_iter_no_change="auto". Ants alone improve slowly.
    n_iter_without_local_search: int = 100
    n_iter_if_approximate: int = 3
    n_iter_if_quadratic: int = 5
    # Otherwise it is this over n_members, since a small pool's iterations are cheap.
    n_iter_times_members: int = 1200
    n_iter_range: tuple[int, int] = (15, 45)
    # With an approximation, "auto" ignores a smaller gain, which is within its error.
    min_approximate_gain: float = 2e-4


SETTINGS = ColonySettings()


@dataclass(frozen=True)
class ColonyParameters:
    """The estimator's parameters of the same names, and a seed from `random_state`."""

    n_ants: int
    max_iter: int
    alpha: float
    beta: float
    evaporation_rate: float
    heuristic: str
    local_search: bool
    n_iter_no_change: int | str | None
    seed: int


class ColonyResult(NamedTuple):
    masks: np.ndarray  # Best first.
    # The fraction of each member's pheromone that is on including it.
    pheromone: np.ndarray
    history: list[dict[str, float]]  # One record for each iteration.
    front_masks: np.ndarray | None  # With a budget, by rising cost.


def _compute_rank_logits(member_scores: np.ndarray) -> np.ndarray:
    """Return the logarithm of each member's percentile rank, with ties averaged."""
    scores = round_mantissa(member_scores)
    ordered = np.sort(scores)
    twice_ranks = ordered.searchsorted(scores) + ordered.searchsorted(scores, "right")
    return np.log(twice_ranks / (2 * len(scores)))


def _write_pair_logits(error_matrix: np.ndarray, logits: np.ndarray) -> None:
    """Write the centered logarithm of the cosine distance between two members' errors."""
    norms = np.sqrt(np.maximum(-np.diag(error_matrix), np.finfo(float).tiny))
    for batch in generate_batches(len(logits), len(logits), CACHE_VALUE_COUNT):
        distances = 1 + error_matrix[batch] / norms / norms[batch, None]
        logits[batch] = np.log(np.maximum(distances, 0) + SETTINGS.duplicate_odds)
    logits -= logits.mean(dtype=float)


@kernel
def _find_logit_shift(logits: np.ndarray, size: float) -> float:
    """Return the shift of all `logits` at which an ant's expected size is `size`."""
    odds = np.exp(np.minimum(np.maximum(logits, -MAX_LOGIT), MAX_LOGIT))
    low = -MAX_SHIFT
    high = MAX_SHIFT
    for _ in range(N_BISECTIONS):
        middle = (low + high) / 2
        odds_against = np.exp(-middle)
        expected_size = 0.0
        for member in range(len(odds)):
            expected_size += odds[member] / (odds[member] + odds_against)
        if expected_size < size:
            low = middle
        else:
            high = middle
    return (low + high) / 2


@kernel
def _construct_subsets(
    logits: np.ndarray,
    pair_logits: np.ndarray,
    pair_weight: float,
    order: np.ndarray,
    noise: np.ndarray,
    min_size: int,
    max_size: int,
) -> np.ndarray:
    """Return a mask for each ant, which visits the members in its row of `order`.

    An ant includes a member if its logit, plus `pair_weight` times its mean pair logit
    with the members so far, exceeds the logistic `noise`.
    """
    n_ants, n_members = order.shape
    masks = np.zeros((n_ants, n_members), np.bool_)
    pair_sums = np.empty(n_members)
    for ant in range(n_ants):
        size = 0
        pair_sums[:] = 0.0
        for step in range(n_members):
            member = order[ant, step]
            logit = logits[member] + pair_weight * pair_sums[member] / max(size, 1)
            is_drawn = logit > noise[ant, step]
            is_required = size + n_members - step <= min_size
            if size < max_size and (is_drawn or is_required):
                masks[ant, member] = True
                size += 1
                for other in range(n_members):
                    pair_sums[other] += pair_logits[member, other]
    return masks


class _Colony:
    """The state between iterations. It starts from the result of greedy selection."""

    def __init__(
        self, search: LocalSearch, parameters: ColonyParameters, n_top: int
    ) -> None:
        self._search = search
        self._parameters = parameters
        self._rng = np.random.default_rng(parameters.seed)
        objective = search.objective
        n_members = objective.n_members
        self._min_pheromone = min(
            1.0, SETTINGS.rebuild_probability ** (-1 / n_members) - 1
        )
        self._reset_pheromone()

        self._rank_logits = np.zeros(n_members)
        if parameters.heuristic != "diversity":
            self._rank_logits = _compute_rank_logits(objective.member_scores)
        self._pair_logits = np.zeros((n_members, n_members), np.float32)
        if parameters.heuristic != "score":
            error_matrix = objective.compute_error_matrix(search.deadline)
            if error_matrix is not None:
                _write_pair_logits(error_matrix, self._pair_logits)
            del error_matrix  # It can be large, and the search below does not read it.

        if parameters.local_search:
            # Continuing past a loss is far cheaper in greedy steps than in local search.
            top = TopK(n_top).merge_subsets(search.select_greedily())
            self.top = top.merge_subsets(search.find_local_optimum(top.best))
        else:
            self.top = TopK(n_top).merge_subsets(search.select_greedily(1))
        # With an approximation, the start counts against the first iterations' budgets: a
        # long greedy path ends in a large ensemble, near which local optima are few.
        is_approximate = isinstance(search, ApproximateSearch)
        self._candidate_limit = 0 if is_approximate else search.n_candidates

    def _reset_pheromone(self) -> None:
        # The pheromone on excluding each member, and on including it.
        self.pheromone = np.ones((2, self._search.n_members))
        self._restart_best: ScoredSubset | None = None
        self._n_stagnant = 0

    def run_iteration(self, iteration: int) -> dict[str, float]:
        """Construct and improve the ants' subsets, and return a record for the history."""
        has_local_search = self._parameters.local_search
        is_reset = self._n_stagnant >= (
            SETTINGS.reset_interval
            if has_local_search
            else SETTINGS.reset_interval_without_local_search
        )
        if is_reset:
            self._reset_pheromone()
        masks = self._draw_masks()
        ants = self._search.score_masks(masks)
        subsets = ants + self._improve_ants(ants) if has_local_search else ants
        best = max(subsets)
        self._deposit_pheromone(best, iteration)
        self.top = self.top.merge_subsets(subsets)

        keys = np.array([subset.keys for subset in (self.top.best, best, *ants)])
        values = self._search.objective.convert_keys(keys)
        counts = masks.sum(axis=0)
        excluding, including = self.pheromone
        return {
            "iteration": iteration,
            "best_objective": values[0],
            "iteration_objective": values[1],
            "mean_objective": values[2:].sum() / len(ants),
            "mean_size": counts.sum() / len(masks),
            "spread": 2 * counts @ (len(masks) - counts) / len(masks) ** 2,
            "convergence": np.abs(including - excluding).sum() / len(including),
            "n_evaluations": self._search.distinct_subsets.count,
            "reset": is_reset,
        }

    def _draw_masks(self) -> np.ndarray:
        """Return a mask for each ant, on average as large as the best since the reset."""
        parameters = self._parameters
        n_members = self._search.n_members
        excluding, including = self.pheromone
        logits = parameters.alpha * np.log(including / excluding)
        logits += parameters.beta * self._rank_logits
        size = (self._restart_best or self.top.best).size
        # No finite logits have the whole pool as their expected size.
        logits += _find_logit_shift(logits, min(size, n_members - 0.5))
        noise = self._rng.logistic(size=(parameters.n_ants, n_members))
        noise += self._rng.normal(0, SETTINGS.size_bias_std, (parameters.n_ants, 1))
        order = np.tile(np.arange(n_members), (parameters.n_ants, 1))
        order = self._rng.permuted(order, axis=1)
        pair_weight = float(parameters.beta)
        sizes, budget = self._search.sizes, self._search.budget
        masks = _construct_subsets(
            logits, self._pair_logits, pair_weight, order, noise, *sizes
        )
        if budget is not None:
            for ant in np.flatnonzero(~budget.is_affordable(budget.sum_costs(masks))):
                budget.repair_mask(masks[ant], order[ant], sizes.min_size)
        return masks

    def _improve_ants(self, ants: list[ScoredSubset]) -> list[ScoredSubset]:
        """Run local search from the best ants first, within the iteration's budget."""
        search = self._search
        deficit = max(search.n_candidates - self._candidate_limit, 0)
        deficit = min(
            deficit, SETTINGS.max_deficit_iterations * search.iteration_budget
        )
        self._candidate_limit = search.n_candidates - deficit + search.iteration_budget
        subsets = []
        for ant in sorted(set(ants), reverse=True):
            if search.n_candidates >= self._candidate_limit:
                break
            subsets += search.find_local_optimum(ant)
        return subsets

    def _deposit_pheromone(self, best: ScoredSubset, iteration: int) -> None:
        """Move the pheromone towards the iteration's `best`, or the best since the reset."""
        if self._restart_best is None or best > self._restart_best:
            self._restart_best = best
            self._n_stagnant = 0
        else:
            self._n_stagnant += 1
        if iteration % SETTINGS.restart_best_interval == 0:
            best = self._restart_best
        mask = best.unpack_mask(self._search.n_members)
        change = np.array([~mask, mask]) - self.pheromone
        self.pheromone += self._parameters.evaporation_rate * change
        np.maximum(self.pheromone, self._min_pheromone, out=self.pheromone)


def _resolve_stopping_rule(
    objective: Objective, parameters: ColonyParameters
) -> tuple[int | None, float]:
    """Return `n_iter_no_change`, and the least gain in the first key that is a change."""
    if not isinstance(parameters.n_iter_no_change, str):
        return parameters.n_iter_no_change, 0.0
    if not parameters.local_search:
        return SETTINGS.n_iter_without_local_search, 0.0
    if objective.approximation:
        return SETTINGS.n_iter_if_approximate, SETTINGS.min_approximate_gain
    if objective.is_quadratic:
        return SETTINGS.n_iter_if_quadratic, 0.0
    n_iter = SETTINGS.n_iter_times_members // objective.n_members
    return int(np.clip(n_iter, *SETTINGS.n_iter_range)), 0.0


def search_ant_colony(
    objective: Objective,
    sizes: SizeRange,
    parameters: ColonyParameters,
    *,
    n_top: int,
    n_jobs: int | None,
    progress: ProgressBar,
    deadline: Deadline,
    budget: Budget | None = None,
) -> ColonyResult:
    """Search for the `n_top` best feasible subsets, until convergence or `deadline`."""
    progress.start_stage("Searching subsets", parameters.max_iter, "iterations")
    n_iter_no_change, min_gain = _resolve_stopping_rule(objective, parameters)
    grid = CandidateGrid.from_single_members(objective)
    with BatchExecutor(grid, n_jobs, threads=objective.releases_gil) as executor:
        search: LocalSearch
        if parameters.local_search and objective.approximation:
            search = ApproximateSearch(
                executor, sizes, deadline, objective.approximation, budget
            )
        else:
            search = LocalSearch(executor, sizes, deadline, budget)
        colony = _Colony(search, parameters, n_top)
        history = []
        n_unchanged = 0
        for iteration in range(1, parameters.max_iter + 1):
            previous = colony.top.best
            history.append(colony.run_iteration(iteration))
            progress.add_count(1, history[-1]["best_objective"])
            best = colony.top.best
            has_gain = best > previous and best.keys[0] >= previous.keys[0] + min_gain
            n_unchanged = 0 if has_gain else n_unchanged + 1
            if n_unchanged == n_iter_no_change:
                progress.mark_complete()
                break
            if deadline.is_expired():
                break
        top = colony.top
        if budget is not None:
            top = search_pareto_front(search, top)
        if parameters.local_search and not deadline.is_expired():
            # Most of the runners-up are neighbors of the best subset.
            top = search.search_neighbors(top.best, top)
    history[-1]["n_evaluations"] = search.distinct_subsets.count
    pheromone = colony.pheromone[1] / colony.pheromone.sum(axis=0)
    front_masks = None if top.front is None else top.front.masks
    masks = top.unpack_masks(objective.n_members)
    return ColonyResult(masks, pheromone, history, front_masks)
