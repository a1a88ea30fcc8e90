"""The selection of members: the problem to solve, and the two searches that solve it."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from functools import cached_property, partial
from math import fsum
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from .._metrics import Metric, Scorer
from .._utils.arrays import round_mantissa, select_evenly_spaced
from .._utils.deadline import Deadline
from .._utils.progress import ProgressBar
from .._utils.validation import (
    check_number,
    check_option,
    check_seed,
    draw_seed,
    warn_user,
)
from ._combiners import CombinationRule, Combiner
from ._objective import (
    CandidateScorer,
    EnsembleObjective,
    SubsetSummary,
    make_objective,
)
from ._pool.base import ValidationSet
from ._search import (
    MAX_SUBSETS,
    Budget,
    ColonyParameters,
    SizeRange,
    search_ant_colony,
    search_exhaustive,
)

# The single-core time that max_subsets="auto" allows.
MAX_SECONDS = 3600
# A running search raises an error if its projected time exceeds that by this factor.
MAX_OVERRUN_FACTOR = 1.5
# An error message shows a larger count in scientific notation.
MAX_EXACT_COUNT = 10**18
# Predictions for this many samples distinguish most members, without hashing the rest.
N_PROBE_SAMPLES = 64


class SearchResult(NamedTuple):
    """The best subsets as (n_top, n_members) masks, best first."""

    masks: np.ndarray
    n_evaluations: int
    front_masks: np.ndarray | None  # With costs, the Pareto front by rising cost.
    # Only the ant colony has these.
    pheromone: np.ndarray | None = None
    history: dict[str, np.ndarray] | None = None


class ExhaustiveSearch:
    """The exhaustive search, with the parameters of `selector`."""

    def __init__(self, selector: BaseEstimator) -> None:
        check_number("max_subsets", selector.max_subsets, 1, also=["auto"])
        self.selector = selector
        self.deadline = Deadline()
        colony_name = type(selector).__name__.replace("Exhaustive", "AntColony")
        self._hint = f"Lower max_size, or use the ant colony, {colony_name}."

    def check_size(
        self, n_members: int, sizes: SizeRange, subset_seconds: float
    ) -> None:
        """Reject a search with too many subsets, before any member is called."""
        limit = self.selector.max_subsets
        if limit == "auto":
            limit = round(MAX_SECONDS / subset_seconds)
        limit = min(limit, MAX_SUBSETS)
        count = sizes.count_subsets(n_members)
        if count > limit:
            text = f"{count:,}" if count < MAX_EXACT_COUNT else f"{Decimal(count):.2e}"
            raise ValueError(
                f"{n_members} members have {text} subsets within the size limits, more "
                f"than max_subsets allows here ({limit:,}). {self._hint}"
            )

    def run(
        self,
        objective: EnsembleObjective,
        sizes: SizeRange,
        budget: Budget | None,
        progress: ProgressBar,
    ) -> SearchResult:
        n_subsets = sizes.count_subsets(objective.n_members)
        is_timed = self.selector.max_subsets == "auto"
        top = search_exhaustive(
            objective,
            sizes,
            n_top=self.selector.n_top,
            n_jobs=self.selector.n_jobs,
            progress=progress,
            check_seconds=partial(self._check_seconds, n_subsets) if is_timed else None,
            budget=budget,
        )
        front_masks = None if top.front is None else top.front.masks
        return SearchResult(
            top.unpack_masks(objective.n_members), n_subsets, front_masks
        )

    def _check_seconds(self, n_subsets: int, seconds: float) -> None:
        if seconds > MAX_OVERRUN_FACTOR * MAX_SECONDS:
            raise ValueError(
                f"At its measured rate, this search takes {seconds / 3600:,.1f} hours of "
                f"one core, and max_subsets='auto' allows about one. {self._hint} To run "
                f"it anyway, set max_subsets={n_subsets}."
            )


class AntColonySearch:
    """The ant colony, with the parameters of `selector`. `max_time` counts from now."""

    def __init__(self, selector: BaseEstimator) -> None:
        check_number("n_ants", selector.n_ants, 1, integer=True)
        check_number("max_iter", selector.max_iter, 1, integer=True)
        check_number("alpha", selector.alpha, 0)
        check_number("beta", selector.beta, 0)
        check_number("evaporation_rate", selector.evaporation_rate, 0, 1)
        check_option("heuristic", selector.heuristic, ("score", "diversity", "both"))
        check_option("local_search", selector.local_search, (False, True))
        n_iter = selector.n_iter_no_change
        check_number("n_iter_no_change", n_iter, 1, integer=True, also=["auto", None])
        check_seed(selector.random_state)
        self.selector = selector
        self.deadline = Deadline(selector.max_time)

    def check_size(
        self, n_members: int, sizes: SizeRange, subset_seconds: float
    ) -> None:
        """Accept any number of subsets."""

    def run(
        self,
        objective: EnsembleObjective,
        sizes: SizeRange,
        budget: Budget | None,
        progress: ProgressBar,
    ) -> SearchResult:
        names = [
            field.name for field in fields(ColonyParameters) if field.name != "seed"
        ]
        values = {name: getattr(self.selector, name) for name in names}
        result = search_ant_colony(
            objective,
            sizes,
            ColonyParameters(**values, seed=draw_seed(self.selector.random_state)),
            n_top=self.selector.n_top,
            n_jobs=self.selector.n_jobs,
            progress=progress,
            deadline=self.deadline,
            budget=budget,
        )
        rows = result.history
        history = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        n_evaluations = int(history["n_evaluations"][-1])
        return SearchResult(
            result.masks, n_evaluations, result.front_masks, result.pheromone, history
        )


type Search = ExhaustiveSearch | AntColonySearch


@dataclass(frozen=True)
class SelectionProblem:
    """The objective on a validation set. Its methods use masks over the whole pool.

    The objective itself is over the candidates: the members of `validation`, except that
    the default objective counts those with identical predictions once.
    """

    validation: ValidationSet
    rule: CombinationRule
    accuracies: np.ndarray  # For each member of the pool, if `rule` weights them.
    scoring: str | Scorer | None
    metric: Metric | CandidateScorer
    measures: list[str]
    min_score: str | float | None
    sizes: SizeRange
    budget: Budget | None
    deadline: Deadline

    def run_search(self, search: Search, progress: ProgressBar) -> SearchResult:
        indices, inverse = self._candidates
        max_size = min(self.sizes.max_size, len(indices))
        budget = self.budget and self.budget.select_members(self._pool_indices)
        if budget is not None:
            max_size = min(max_size, budget.count_affordable())
        sizes = SizeRange(self.sizes.min_size, max_size)
        result = search.run(self._objective, sizes, budget, progress)
        expand_masks = partial(_expand_masks, self._pool_indices, len(self.accuracies))
        result = result._replace(masks=expand_masks(result.masks))
        if result.front_masks is not None:
            result = result._replace(front_masks=expand_masks(result.front_masks))
        if result.pheromone is not None:
            pheromone = self.validation.expand_values(result.pheromone[inverse], 0)
            result = result._replace(pheromone=pheromone)
        return result

    def get_member_scores(self) -> np.ndarray:
        """Return each member's own score, or NaN if `validation` lacks it."""
        scores = self._objective.member_scores[self._candidates[1]]
        return self.validation.expand_values(scores, np.nan)

    def compute_results(self, masks: np.ndarray) -> dict[str, np.ndarray]:
        """Return "mask" and the numeric columns of `results_`, for the best `masks`."""
        candidate_masks = masks.take(self._pool_indices, axis=1)
        summary = self._objective.summarize_subsets(candidate_masks)
        has_failed = summary.score[0] == -np.inf
        if isinstance(scorer := self._objective.metric, CandidateScorer):
            if has_failed:  # This raises the scorer's error, if there was one.
                combined = self._objective.combiner(candidate_masks[:1])
                scorer.call_scorer(candidate_masks[0], combined[0])
            scorer.warn_if_any_failed()
        if has_failed:
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every ensemble.")
        if not summary.meets_min_score[0]:
            warn_user(
                "No ensemble of two or more members scores above min_score, so the "
                "best-scoring subset is the result.",
            )
        best_member_score = round_mantissa(self._objective.member_scores).max()
        return self._make_columns(masks, summary) | {
            "diversity": summary.diversity,
            "beats_best_member": round_mantissa(summary.score) > best_member_score,
        }

    def compute_front(self, masks: np.ndarray) -> dict[str, np.ndarray]:
        """Return "mask" and the numeric columns of `pareto_front_`, without failures."""
        summary = self._objective.summarize_subsets(masks.take(self._pool_indices, 1))
        columns = self._make_columns(masks, summary)
        return {
            name: column[summary.score > -np.inf] for name, column in columns.items()
        }

    def _make_columns(
        self, masks: np.ndarray, summary: SubsetSummary
    ) -> dict[str, np.ndarray]:
        columns = {"mask": masks, "size": masks.sum(axis=1)}
        if self.budget is not None:
            # The sum may be above `max_cost` by a rounding error.
            costs = [fsum(self.budget.costs[mask]) for mask in masks]
            columns["cost"] = np.minimum(costs, self.budget.max_cost)
        return columns | {"objective": summary.objective, "score": summary.score}

    @cached_property
    def _candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """The candidates' indices in `validation`, and its members' candidate indices."""
        predictions = self.validation.predictions
        originals = np.arange(len(predictions.table))
        if self.scoring == "auto" and not self.measures:
            labels = [predictions.get_labels()] if self.rule.counts_votes else []
            order = originals
            if self.budget is not None:  # The cheapest duplicate is the candidate.
                costs = self.budget.costs[self.validation.member_mask]
                order = np.argsort(costs, kind="stable")
            originals = _find_originals(
                [predictions.table, *labels], order, self.sizes.min_size
            )
            if not self._can_afford(np.unique(originals)):
                originals[order[: self.sizes.min_size]] = order[: self.sizes.min_size]
        return np.unique(originals, return_inverse=True)

    def _can_afford(self, indices: np.ndarray) -> bool:
        """Return whether these members of `validation` have a feasible subset."""
        if self.budget is None:
            return True
        pool_indices = np.flatnonzero(self.validation.member_mask)[indices]
        budget = self.budget.select_members(pool_indices)
        return budget.count_affordable() >= self.sizes.min_size

    @cached_property
    def _pool_indices(self) -> np.ndarray:
        """The candidates' indices in the pool."""
        return np.flatnonzero(self.validation.member_mask)[self._candidates[0]]

    @cached_property
    def _objective(self) -> EnsembleObjective:
        validation, (indices, inverse) = self.validation, self._candidates
        predictions, metric = validation.predictions, self.metric
        if len(indices) < len(inverse):
            predictions = predictions.select_members(indices)
        if isinstance(metric, CandidateScorer):
            expand_masks = partial(
                _expand_masks, self._pool_indices, len(self.accuracies)
            )
            metric = replace(
                metric,
                make_ensemble=partial(
                    _make_ensemble, metric.make_ensemble, expand_masks
                ),
            )
        return make_objective(
            Combiner(predictions, self.rule, self.accuracies[self._pool_indices]),
            validation.targets,
            metric,
            self.deadline,
            penalty_n_samples=validation.n_effective
            if self.scoring == "auto"
            else None,
            measures=self.measures,
            min_score=self.min_score,
        )


def _expand_masks(indices: np.ndarray, n_members: int, masks: np.ndarray) -> np.ndarray:
    """Convert masks over the members at `indices` to masks over the whole pool."""
    expanded = np.zeros((*masks.shape[:-1], n_members), bool)
    expanded[..., indices] = masks
    return expanded


def _make_ensemble(
    make_from_pool_mask: Callable[[np.ndarray], BaseEstimator],
    expand_mask: Callable[[np.ndarray], np.ndarray],
    mask: np.ndarray,
) -> BaseEstimator:
    return make_from_pool_mask(expand_mask(mask))


def _find_originals(
    tables: list[np.ndarray], order: np.ndarray, min_count: int
) -> np.ndarray:
    """Return, for each member, the index of the first in `order` that predicts the same.

    Duplicates count as originals as far as needed to have `min_count` of them. Each of
    `tables` has the members on its first axis, and the samples on its last.
    """
    probe_indices = select_evenly_spaced(tables[0].shape[-1], N_PROBE_SAMPLES)
    keys = [probe.tobytes() for probe in tables[0][..., probe_indices]]
    counts = Counter(keys)
    first_indices: dict[bytes, int] = {}
    originals = np.arange(len(keys))
    for index in order.tolist():
        if counts[keys[index]] > 1:
            digest = hashlib.sha256(
                b"".join(table[index].tobytes() for table in tables)
            )
            originals[index] = first_indices.setdefault(digest.digest(), index)
    duplicates = order[originals[order] != order]
    n_missing = max(min_count - (len(keys) - len(duplicates)), 0)
    originals[duplicates[:n_missing]] = duplicates[:n_missing]
    return originals
