"""What the searches maximize: a score, or a diversity subject to a minimum score."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..._metrics import Metric, Targets
from ..._utils.arrays import round_mantissa
from ..._utils.deadline import Deadline
from ..._utils.jit import kernel
from .._combiners import CombinationRule, Combiner
from .._search.base import BoundFunction, ScoreApproximation, UpperBound
from .._search.pruner import add_tolerance
from .approximation import make_approximation
from .bounds import QuadraticBound, compute_sum_rtol, find_bound_type, make_score_bound
from .diversity import MEASURES, DiversityScorer
from .gram import compute_error_matrix
from .score import CandidateScorer, SubsetScorer


@dataclass(frozen=True)
class ObjectiveSettings:
    # The default objective's penalty for k members is this times the best member's loss,
    # over n_samples * k.
    penalty_samples: int = 60
    # A bound adds its terms in another order than the exact key, and may be this much lower.
    bound_atol: float = 1e-10
    # A bound over samples sums integers, so its error does not grow with n_members.
    sample_bound_rtol: float = 1e-14
    # Each Lagrangian bound scales the score to such a multiple of the diversity's deviation.
    lagrangian_ratios: tuple[float, ...] = (1, 3)
    min_score_std: float = 1e-6


SETTINGS = ObjectiveSettings()


class SubsetSummary(NamedTuple):
    """What is reported for each subset. `diversity` is NaN where it has none."""

    objective: np.ndarray
    score: np.ndarray
    diversity: np.ndarray
    meets_min_score: np.ndarray


class EnsembleObjective(ABC):
    """Implements the searches' `Objective`. The last key is minus the squared error."""

    rtol: np.ndarray
    atol: np.ndarray
    is_quadratic = False

    def __init__(self, scorer: SubsetScorer) -> None:
        self.scorer = scorer
        self.combiner = scorer.combiner
        self.metric = scorer.metric
        self.n_members = scorer.n_members
        self.member_scores = scorer.member_scores
        self.releases_gil = isinstance(scorer.metric, Metric)
        self.last_key_bound: UpperBound | None = None
        if scorer.error_matrix is not None:
            self.last_key_bound = QuadraticBound(scorer.error_matrix)
        self._quadratic_rtol = compute_sum_rtol(self.n_members)
        # Errors of probabilities never cancel. Those of values do, and have any scale.
        self._squared_atol = 0.0
        if not scorer.targets.n_classes:
            typical_loss = float(np.median(-scorer.member_squared_scores))
            self._squared_atol = SETTINGS.bound_atol * typical_loss

    @cached_property
    def bound(self) -> UpperBound | None:
        return self._make_bound()

    @cached_property
    def approximation(self) -> ScoreApproximation | None:
        return self._make_approximation()

    def compute_keys(self, masks: np.ndarray) -> np.ndarray:
        return self._make_keys(masks, *self.scorer.score_subsets(masks))

    def compute_error_matrix(self, deadline: Deadline) -> np.ndarray | None:
        scorer = self.scorer
        if scorer.error_matrix is not None:
            return scorer.error_matrix
        return compute_error_matrix(scorer.combiner.outputs, scorer.targets, deadline)

    def summarize_subsets(self, masks: np.ndarray) -> SubsetSummary:
        scores, squared_scores = self.scorer.score_subsets(masks)
        values = self.convert_keys(self._make_keys(masks, scores, squared_scores))
        diversities = np.full(len(masks), np.nan)
        return SubsetSummary(values, scores, diversities, np.ones(len(masks), bool))

    @abstractmethod
    def convert_keys(self, keys: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _make_keys(
        self, masks: np.ndarray, scores: np.ndarray, squared_scores: np.ndarray
    ) -> np.ndarray: ...

    @abstractmethod
    def _make_bound(self) -> UpperBound | None: ...

    def _make_approximation(self) -> ScoreApproximation | None:
        return None


class ScoreObjective(EnsembleObjective):
    """The first key is the score, less any penalty for a small ensemble."""

    def __init__(self, scorer: SubsetScorer, penalty_n_samples: float | None) -> None:
        super().__init__(scorer)
        self.is_quadratic = scorer.is_quadratic
        self._penalty = 0.0
        if penalty_n_samples is not None:
            min_loss = -scorer.member_scores.max()
            self._penalty = SETTINGS.penalty_samples * min_loss / penalty_n_samples
        rtol = SETTINGS.sample_bound_rtol
        atol = SETTINGS.bound_atol if scorer.targets.n_classes else 0.0
        if scorer.is_quadratic:
            rtol, atol = self._quadratic_rtol, self._squared_atol
        self.rtol = np.array([rtol, self._quadratic_rtol])
        self.atol = np.array([atol, self._squared_atol])

    def convert_keys(self, keys: np.ndarray) -> np.ndarray:
        return self.scorer.convert_loss(keys[:, 0])

    def _make_keys(
        self, masks: np.ndarray, scores: np.ndarray, squared_scores: np.ndarray
    ) -> np.ndarray:
        # R² and the RMSE rank subsets as the squared error does, which has a bound.
        values = squared_scores if self.scorer.is_squared else scores
        penalties = self._penalty / masks.sum(axis=1)
        return round_mantissa([values - penalties, squared_scores]).T

    def _make_bound(self) -> UpperBound | None:
        bound = make_score_bound(self.scorer, self._penalty)
        # Scores of counts tie so often that it pays to always bound the second key too.
        has_ties = isinstance(self.metric, Metric) and self.metric.score_counts
        if bound and has_ties and self.last_key_bound:
            return _StackedBound(bound, self.last_key_bound)
        return bound

    def _make_approximation(self) -> ScoreApproximation | None:
        return make_approximation(self.scorer)


class DiversityObjective(EnsembleObjective):
    """The first key is whether a subset of two or more scores above `min_score`.

    The second is its diversity if so, and otherwise its score.
    """

    def __init__(
        self,
        scorer: SubsetScorer,
        diversity: DiversityScorer,
        min_score: str | float | None,
    ) -> None:
        super().__init__(scorer)
        self._diversity = diversity
        if isinstance(min_score, str):
            min_score = scorer.member_scores.max()
        self._min_score = -np.inf
        if min_score is not None:
            self._min_score = round_mantissa(min_score).item()
        self.rtol = np.array([0.0, self._quadratic_rtol, self._quadratic_rtol])
        self.atol = np.array([0.0, SETTINGS.bound_atol, self._squared_atol])

    def convert_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return the diversity, or below `min_score` a negative function of the score."""
        meets_min_score, values, _ = keys.T
        return np.where(meets_min_score > 0, values, -np.logaddexp(0, -values))

    def summarize_subsets(self, masks: np.ndarray) -> SubsetSummary:
        summary = super().summarize_subsets(masks)
        has_pairs = masks.sum(axis=1) > 1
        summary.diversity[has_pairs] = self._diversity.score_subsets(masks[has_pairs])
        meets_min_score = self._compare_with_min_score(masks, summary.score)
        return summary._replace(meets_min_score=meets_min_score)

    def _compare_with_min_score(
        self, masks: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        return (masks.sum(axis=1) > 1) & (round_mantissa(scores) > self._min_score)

    def _make_keys(
        self, masks: np.ndarray, scores: np.ndarray, squared_scores: np.ndarray
    ) -> np.ndarray:
        meets_min_score = self._compare_with_min_score(masks, scores)
        values = scores.copy()
        values[meets_min_score] = self._diversity.score_subsets(masks[meets_min_score])
        return round_mantissa([meets_min_score, values, squared_scores]).T

    def _make_bound(self) -> UpperBound | None:
        score_bound = diversity_bound = None
        # Without a minimum score, a bound that reads every sample does not pay.
        if self._min_score > -np.inf or self.scorer.is_quadratic:
            score_bound = make_score_bound(self.scorer)
        if self._diversity.pairwise_matrix is not None:
            diversity_bound = QuadraticBound.from_pairs(self._diversity.pairwise_matrix)
        if not score_bound and not diversity_bound:
            return None
        return _MinScoreBound(score_bound, diversity_bound, self._min_score)


class _StackedBound(UpperBound):
    """Bounds two keys, each by its own bound."""

    def __init__(self, first: UpperBound, second: UpperBound) -> None:
        self._bounds = [first, second]
        self.block_size = min(first.block_size, second.block_size)

    def prepare_suffixes(self, suffixes: np.ndarray) -> BoundFunction:
        functions = [bound.prepare_suffixes(suffixes) for bound in self._bounds]
        return partial(_stack_bounds, functions)


def _stack_bounds(functions: list[BoundFunction], prefixes: np.ndarray) -> np.ndarray:
    return np.array([function(prefixes) for function in functions])


@kernel
def _apply_min_score(
    scores: np.ndarray, diversities: np.ndarray, min_score: float, rtol: float
) -> np.ndarray:
    """Convert bounds on the score and the diversity into bounds on the first two keys."""
    keys = np.empty((2, len(scores)))
    for i in range(len(scores)):
        score = scores[i]
        diversity = diversities[i]
        may_meet_min_score = add_tolerance(score, rtol, 0.0) > min_score
        keys[0, i] = may_meet_min_score
        keys[1, i] = diversity if may_meet_min_score else score
    return keys


class _MinScoreBound(UpperBound):
    """Bounds the first two keys of a `DiversityObjective`. One of its parts may be None."""

    def __init__(
        self,
        score: UpperBound | None,
        diversity: QuadraticBound | None,
        min_score: float,
    ) -> None:
        self._score = score
        self._diversity = diversity
        self._min_score = min_score
        self.block_size = min(part.block_size for part in (score, diversity) if part)

    def prepare_suffixes(self, suffixes: np.ndarray) -> BoundFunction:
        parts = [self._score, self._diversity]
        functions = [
            part.prepare_suffixes(suffixes) if part else None for part in parts
        ]
        return partial(self._bound_keys, functions)

    def prepare_suffix_sizes(self, suffixes: np.ndarray) -> BoundFunction | None:
        if suffixes[-1].sum() == 1:  # The pool may be too large for another matrix.
            return None
        parts = [self._score, self._diversity, *self._make_lagrangian_bounds()]
        functions = [
            part.prepare_suffix_sizes(suffixes) if part else None for part in parts
        ]
        return partial(self._bound_keys, functions) if any(functions) else None

    def _make_lagrangian_bounds(self) -> Iterator[QuadraticBound]:
        """Bound ``diversity + multiplier * (score - min_score)``, if that is quadratic.

        It exceeds the diversity of any subset above `min_score`. It rules out the many
        prefixes for which some suffixes are diverse and only others accurate.
        """
        score, diversity = self._score, self._diversity
        is_constrained = self._min_score > -np.inf
        if not (diversity and isinstance(score, QuadraticBound) and is_constrained):
            return
        score_std = max(score.matrix.mean(axis=0).std(), SETTINGS.min_score_std)
        diversity_std = diversity.matrix.mean(axis=0).std()
        for ratio in SETTINGS.lagrangian_ratios:
            multiplier = ratio * diversity_std / score_std
            offsets = -multiplier * self._min_score * diversity.scales / score.scales
            matrix = diversity.matrix + multiplier * score.matrix
            yield QuadraticBound(matrix, offsets, diversity.scales)

    def _bound_keys(
        self, functions: list[BoundFunction | None], prefixes: np.ndarray
    ) -> np.ndarray:
        """Combine the bounds on the score, on the diversity and on any Lagrangians."""
        scores, diversities, *lagrangians = (
            function(prefixes) if function else None for function in functions
        )
        if scores is None:
            scores = np.full_like(diversities, np.inf)
        if diversities is None:
            diversities = np.full_like(scores, np.inf)
        for lagrangian in lagrangians:
            assert lagrangian is not None
            np.minimum(diversities, lagrangian, out=diversities)
        rtol = compute_sum_rtol(prefixes.shape[1])
        keys = _apply_min_score(
            scores.ravel(), diversities.ravel(), self._min_score, rtol
        )
        return keys.reshape(2, *scores.shape)


def make_objective(
    combiner: Combiner,
    targets: Targets,
    metric: Metric | CandidateScorer,
    deadline: Deadline,
    *,
    penalty_n_samples: float | None = None,
    measures: Sequence[str] = (),
    min_score: str | float | None = None,
) -> EnsembleObjective:
    """Return the objective over subsets of the members of `combiner`.

    With diversity `measures`, it is their mean, subject to `min_score`. Otherwise it is
    the score, with the default penalty for small ensembles if `penalty_n_samples` is given.
    """
    scorer = SubsetScorer(combiner, targets, metric, deadline)
    if not measures:
        return ScoreObjective(scorer, penalty_n_samples)
    y_pred = combiner.outputs.get_labels()
    diversity = DiversityScorer(y_pred, targets, measures, deadline=deadline)
    return DiversityObjective(scorer, diversity, min_score)


def estimate_subset_seconds(
    rule: CombinationRule,
    metric: Metric | None,
    measures: Sequence[str],
    n_values: int,
    max_size: int,
) -> float:
    """Return a fixed estimate of an exhaustive search's time for each subset.

    `n_values` is n_samples * n_classes, and a `metric` of None is a scorer in Python.
    """
    if metric is None:
        return 1e-3 + 1e-7 * n_values
    bound_type = find_bound_type(rule, metric)
    if bound_type and all(MEASURES[name].is_pairwise for name in measures):
        if seconds := bound_type.estimate_seconds(n_values):
            return seconds
    elif bound_type is QuadraticBound and not any(
        MEASURES[name].uses_histograms for name in measures
    ):
        return 3.6e-7  # The diversity has no bound, but reads no sample.
    return 4e-7 + 5e-10 * (n_values * max_size)
