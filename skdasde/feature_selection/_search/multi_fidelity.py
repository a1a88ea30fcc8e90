"""Screening, which ranks the groups for an estimator that is slow to score.

Each subset is scored on one fold group, with fewer trees if the estimator has any.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np
from sklearn.base import BaseEstimator

from ..._cross_validation import estimate_screening_speedup
from ..._utils.arrays import divide_safely
from .._designs import DESIGN, Design, make_balanced_design, make_sparse_design
from .._effects import estimate_ridge_effects
from .._evaluator import GroupEvaluator, SearchDeadline


@dataclass(frozen=True)
class MultiFidelitySettings:
    # Up to this many subsets, an exhaustive search costs no more than screening.
    max_exhaustive: int = 63
    # The sizes of the size path.
    n_sizes: int = 8

    # The design. Verifying a higher strength would slow a short search noticeably.
    # A quick screening, which does not decide the result, has `min_rows`.
    rows_per_group: int = 10
    min_rows: int = 40
    max_rows: int = 260
    min_occurrences: int = 2
    max_verified_strength: int = 3
    # A group's effect has the weight of its prior after this many occurrences.
    prior_occurrences: int = 24

    # Elimination, under a small limit. It starts from a multiple of the final size.
    initial_size_factor: int = 4
    survival_fraction: float = 0.7
    rows_per_round: int = 70


def select_settings(estimator: BaseEstimator) -> MultiFidelitySettings:
    if estimate_screening_speedup(estimator) == 1:
        return MultiFidelitySettings()
    # The prior, which comes from trees too, does most of the ranking.
    return MultiFidelitySettings(
        max_exhaustive=15,
        n_sizes=6,
        min_rows=20,
        max_rows=60,
        rows_per_round=30,
    )


class Screening:
    """Combines the groups' effects with `priors`, their importances in a forest."""

    def __init__(
        self,
        evaluator: GroupEvaluator,
        deadline: SearchDeadline,
        rng: np.random.Generator,
        priors: np.ndarray,
    ) -> None:
        self.evaluator = evaluator
        self.deadline = deadline
        self.rng = rng
        self.priors = priors
        self.groups = evaluator.groups
        self.settings = select_settings(evaluator.cv.spec.estimator)
        self.history = evaluator.make_history()
        self.round_starts: list[int] = []  # Indices into `history`.

    def rank_groups(
        self, *, is_sparse: bool, is_quick: bool
    ) -> tuple[np.ndarray, Design]:
        """Return the groups, best first, and the design."""
        groups = self.groups
        design = self._make_design(is_sparse, is_quick)
        self.evaluator.start_stage("Screening subsets", len(design.array))
        with self.evaluator.use_fewer_trees() as screener:
            self._screen_design(screener, design, "array")
            screener.cv.failures.raise_if_all_failed()
            screener.check_required_features(self.history)
            order = self._sort_groups()
            if groups.max_columns <= min(
                groups.n_columns - 1, DESIGN.sparse_subset_size
            ):
                order = self._eliminate_groups(screener, order)
        return order, design

    def estimate_importances(self) -> np.ndarray:
        """Return a weighted mean of each group's relative effect and relative prior."""
        history = self.history
        rounds = np.searchsorted(self.round_starts, np.arange(len(history)), "right")
        strata = rounds * self.evaluator.n_fold_groups + history.fold_groups
        is_valid = history.is_valid
        masks, scores = history.masks[is_valid], history.effect_scores[is_valid]
        effects = estimate_ridge_effects(masks, scores, strata[is_valid])
        occurrences = masks.sum(axis=0)
        weights = occurrences / (occurrences + self.settings.prior_occurrences)
        effects = divide_safely(effects, np.abs(effects).sum())
        priors = divide_safely(self.priors, self.priors.sum())
        return weights * effects + (1 - weights) * priors

    def _sort_groups(self) -> np.ndarray:
        scores = self.estimate_importances() / np.sqrt(self.groups.sizes)
        return self.groups.sort_by_score(scores)

    def _make_design(self, is_sparse: bool, is_quick: bool) -> Design:
        groups, settings = self.groups, self.settings
        row_count = max(settings.rows_per_group * groups.count, settings.min_rows)
        row_count = settings.min_rows if is_quick else min(row_count, settings.max_rows)
        if is_sparse:
            n_parts = ceil(groups.n_columns / DESIGN.sparse_subset_size)
            row_count = max(row_count, settings.min_occurrences * n_parts)
            return make_sparse_design(groups, row_count, self.rng)
        design = make_balanced_design(
            groups, np.arange(groups.count), row_count, self.rng
        )
        return design.verify_strength(settings.max_verified_strength)

    def _screen_design(
        self, screener: GroupEvaluator, design: Design, stage: str
    ) -> None:
        fold_groups = design.assign_fold_groups(screener.n_fold_groups)
        self.round_starts.append(len(self.history))
        scored = screener.score_masks(design.array, stage, self.deadline, fold_groups)
        self.history.add_entries(scored)

    def _eliminate_groups(
        self, screener: GroupEvaluator, order: np.ndarray
    ) -> np.ndarray:
        """Improve the top of `order`, by screening fewer of its groups in each round."""
        groups, settings = self.groups, self.settings
        n_final = max(int(groups.select_top_groups(order, groups.max_columns).sum()), 1)
        n_active = min(
            settings.initial_size_factor * n_final,
            ceil(settings.survival_fraction * groups.count),
        )
        while n_active > n_final and not self.deadline.should_stop():
            active = order[:n_active]
            design = make_balanced_design(
                groups, active, settings.rows_per_round, self.rng
            )
            self._screen_design(screener, design, "halving")
            new_order = self._sort_groups()
            order[:n_active] = new_order[np.isin(new_order, active)]
            n_active = int(settings.survival_fraction * n_active)
        return order
