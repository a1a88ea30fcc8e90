"""The subsets that importance scores, and the effects that follow from their scores."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.stats import rankdata

from .._cross_validation import estimate_screening_speedup
from .._utils.splits import compute_test_train_ratio
from ..covering import make_full_factorial
from ._designs import Design, make_partition_design, make_sparse_design
from ._effects import Effects, estimate_ridge_effects
from ._evaluator import GroupEvaluator, SearchDeadline
from ._uncertainty import Observations, compute_variance_factor, estimate_main_effects


@dataclass(frozen=True)
class ExperimentSettings:
    """The settings for wide tables."""

    rows_per_group: int = 2
    # Each later round keeps this fraction of the groups, down to `n_final_groups`.
    survival_fraction: float = 0.25
    n_final_groups: int = 48
    max_leading_groups: int = 512
    # Leading groups are often redundant, so their subsets are smaller.
    round_subset_size: int = 6
    # The last round has half-size subsets, in which a redundant group gains less.
    n_last_round_groups: int = 24
    round_rows_per_group: float = 2.5
    min_round_rows: int = 600
    max_round_rows: int = 5000
    # Small subsets seldom contain a given pair, so the top groups get a full factorial.
    n_paired_groups: int = 6


def select_settings(evaluator: GroupEvaluator) -> ExperimentSettings:
    if evaluator.cv.has_solver:
        return ExperimentSettings()
    if estimate_screening_speedup(evaluator.cv.spec.estimator) == 1:
        return ExperimentSettings(
            n_final_groups=32,
            max_leading_groups=128,
            round_rows_per_group=1,
            min_round_rows=300,
        )
    # Even a few trees take several times as long to fit as most other models.
    return ExperimentSettings(
        rows_per_group=1,
        n_final_groups=32,
        max_leading_groups=32,
        round_rows_per_group=0.25,
        min_round_rows=100,
    )


class Experiment:
    """Scores subsets on every split or, if `is_screened`, on one fold group each."""

    def __init__(self, evaluator: GroupEvaluator, *, is_screened: bool = False) -> None:
        self.evaluator = evaluator
        self.is_screened = is_screened
        self.history = evaluator.make_history()
        self._round_starts: list[int] = []
        cv = evaluator.cv
        self.split_indices = np.flatnonzero(cv.counted_splits[evaluator.criterion])
        n_splits = len(self.split_indices)
        splits = (cv.spec.splits[index] for index in self.split_indices.tolist())
        factor = compute_variance_factor(n_splits, compute_test_train_ratio(splits))
        # The mean of a fold group varies less than a single split.
        scale = n_splits / evaluator.n_fold_groups if is_screened else 1
        self.variance_factor = factor * scale

    def run_dense_design(self, design: Design) -> tuple[Effects, np.ndarray]:
        """Return the groups' effects, and the entries of `history` that they use."""
        self.evaluator.start_stage("Scoring subsets", len(design.array))
        self._score_array(design)
        entries = self.history.find_array_entries()
        effects, is_used = estimate_main_effects(
            self._make_observations(entries), is_sparse=False
        )
        return effects, entries[is_used]

    def run_sparse_design(
        self, settings: ExperimentSettings, priors: np.ndarray, rng: np.random.Generator
    ) -> tuple[Effects, Design]:
        """Score small subsets of all groups, and then of fewer and fewer leading ones.

        `priors` are a forest's importances, which help to choose the first leaders.
        """
        groups = self.evaluator.groups
        design = make_sparse_design(groups, settings.rows_per_group * groups.count, rng)
        rounds = _plan_rounds(groups.count, settings)
        n_round_rows = sum(
            n_parts * n_partitions for _, n_parts, n_partitions in rounds
        )
        n_pair_rows = 2**settings.n_paired_groups
        self.evaluator.start_stage(
            "Scoring subsets", len(design.array) + n_round_rows + n_pair_rows
        )
        self._score_array(design)

        active = np.arange(groups.count)
        for n_active, n_parts, n_partitions in rounds:
            scores = self._estimate_rough_effects()[active]
            if len(active) == groups.count and priors.any():
                # Reciprocal ranks keep the top of either ranking near the top.
                scores = 1 / rankdata(-scores) + 1 / rankdata(-priors)
            active = active[np.argsort(-scores, kind="stable")[:n_active]]
            self._round_starts.append(len(self.history))
            round_design = make_partition_design(
                groups.count, active, n_parts, n_partitions, rng
            )
            self._score_design(round_design, "halving")
        entries = np.flatnonzero(self.history.is_valid)
        result, _ = estimate_main_effects(
            self._make_observations(entries), is_sparse=True
        )

        top_groups = np.argsort(-result.effects, kind="stable")[
            : settings.n_paired_groups
        ]
        masks = np.zeros((n_pair_rows, groups.count), bool)
        masks[:, top_groups] = make_full_factorial(len(top_groups))
        self.history.add_entries(
            self.evaluator.score_masks(masks, "pairs", SearchDeadline())
        )
        return result, design

    def _score_array(self, design: Design) -> None:
        self._score_design(design, "array")
        self.evaluator.cv.failures.raise_if_all_failed()
        self.evaluator.check_required_features(self.history)

    def _score_design(self, design: Design, stage: str) -> None:
        evaluator, deadline = self.evaluator, SearchDeadline()
        if self.is_screened:
            fold_groups = design.assign_fold_groups(evaluator.n_fold_groups)
            self.history.add_entries(
                evaluator.score_masks(design.array, stage, deadline, fold_groups)
            )
        else:
            evaluator.add_candidates(self.history, design.array, stage, deadline)

    def _get_rounds(self, entries: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._round_starts, entries, side="right")

    def _estimate_rough_effects(self) -> np.ndarray:
        history = self.history
        entries = np.flatnonzero(history.is_valid)
        strata = (
            self._get_rounds(entries) * self.evaluator.n_fold_groups
            + history.fold_groups[entries]
        )
        return estimate_ridge_effects(
            history.masks[entries], history.scores[entries], strata
        )

    def _make_observations(self, entries: np.ndarray) -> Observations:
        history = self.history
        return Observations(
            history.masks[entries],
            history.scores[entries],
            history.split_scores[entries].take(self.split_indices, axis=1),
            self.variance_factor,
            self._get_rounds(entries),
        )


def _plan_rounds(
    n_groups: int, settings: ExperimentSettings
) -> list[tuple[int, int, int]]:
    """Return each round's counts of groups, of parts in a partition, and of partitions."""
    row_count = max(settings.round_rows_per_group * n_groups, settings.min_round_rows)
    row_count = min(row_count, settings.max_round_rows)
    rounds = []
    while n_groups > settings.n_final_groups:
        n_groups = min(
            int(settings.survival_fraction * n_groups), settings.max_leading_groups
        )
        n_groups = max(n_groups, settings.n_final_groups)
        n_parts = ceil(n_groups / settings.round_subset_size)
        n_partitions = ceil(row_count / n_parts)
        rounds.append((n_groups, n_parts, n_partitions))
    return [*rounds, (settings.n_last_round_groups, 2, ceil(row_count / 2))]
