"""Dorado's wrapper and its refinement, which score every subset on every split."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._designs import (
    EMPTY_DESIGN,
    Design,
    apply_size_limits,
    make_covering_design,
    make_sparse_design,
)
from .._effects import estimate_ridge_effects, make_array_regression
from .._evaluator import GroupEvaluator, SearchDeadline
from .._groups import expand_masks
from .._history import ScoreHistory
from .refinement import Refinement


@dataclass(frozen=True)
class WrapperSettings:
    # Subsets after the design. Only on wide tables does a longer search gain.
    budget: int = 300
    sparse_budget: int = 1000
    # The effects of a larger sparse design would cost more than its scores.
    sparse_rows_per_group: int = 2
    max_sparse_rows: int = 1000
    # With more rows and more groups, least squares would cost more than the search.
    max_least_squares_size: int = 2048


WRAPPER = WrapperSettings()


class SearchLog(NamedTuple):
    """Every scored subset, the design that the search started from, and its effects."""

    history: ScoreHistory
    design: Design
    effects: np.ndarray

    def expand_groups(self, is_searched: np.ndarray) -> SearchLog:
        """Convert the log of a search of some groups to one over all groups."""
        if is_searched.all():
            return self
        history = replace(
            self.history, masks=expand_masks(self.history.masks, is_searched)
        )
        history.stages[history.stages == "full"] = "finalist"
        effects = np.zeros(len(is_searched))
        effects[is_searched] = self.effects
        return SearchLog(
            history,
            Design(expand_masks(self.design.array, is_searched)),
            effects,
        )


@dataclass(frozen=True)
class WrapperSearch:
    """The fields after `rng` are the selector's parameters."""

    evaluator: GroupEvaluator
    deadline: SearchDeadline
    rng: np.random.Generator
    tolerance: float | str
    strength: int | str = "auto"
    incremental: bool = False
    refinement_budget: int | str = "auto"

    def search_subsets(self, *, is_sparse: bool = False) -> SearchLog:
        """Score the design and then further subsets, all with the user's estimator."""
        evaluator, deadline, rng = self.evaluator, self.deadline, self.rng
        groups = evaluator.groups
        design = self._make_design(is_sparse)
        budget = self.refinement_budget
        if isinstance(budget, str):  # "auto"
            budget = WRAPPER.sparse_budget if is_sparse else WRAPPER.budget
        subset_count = len(design.array) + budget
        all_masks = groups.enumerate_masks(subset_count)
        if all_masks is not None:
            subset_count = len(all_masks)
        evaluator.start_stage("Searching subsets", subset_count)

        history = evaluator.make_history()
        array_masks = groups.filter_feasible(design.array)
        evaluator.add_candidates(history, array_masks, "array", deadline)
        self.add_full_set(history)
        if all_masks is not None:
            evaluator.add_candidates(history, all_masks, "exhaustive", deadline)
        evaluator.check_required_features(history)
        if all_masks is None and budget and history.is_valid.any():
            refinement = Refinement(evaluator, deadline, rng, self.tolerance, history)
            refinement.refine_subsets(budget, is_sparse=is_sparse)
        return SearchLog(history, design, _estimate_array_effects(history, is_sparse))

    def _make_design(self, is_sparse: bool) -> Design:
        groups, rng = self.evaluator.groups, self.rng
        if not groups.count:
            return EMPTY_DESIGN
        if is_sparse:
            row_count = WRAPPER.sparse_rows_per_group * groups.count
            return make_sparse_design(
                groups, min(row_count, WRAPPER.max_sparse_rows), rng
            )
        design = make_covering_design(groups.count, self.strength, self.incremental)
        return apply_size_limits(design.shuffle_columns(rng), groups, rng)

    def add_full_set(self, history: ScoreHistory) -> None:
        """Score it if feasible, unless that would delay a result past the deadline."""
        evaluator, deadline = self.evaluator, self.deadline
        mask = evaluator.groups.make_full_mask()
        if not len(history.filter_new(evaluator.groups.filter_feasible(mask[None]))):
            return
        has_result = evaluator.progress.has_result
        if has_result and not evaluator.can_score_in_time(mask, deadline):
            deadline.is_truncated = True
        else:
            evaluator.add_candidates(history, mask[None], "full", deadline)


def _estimate_array_effects(history: ScoreHistory, is_sparse: bool) -> np.ndarray:
    """Return the groups' effects in the design's rows, by least squares if applicable."""
    entries = history.find_array_entries()
    masks, scores = history.masks[entries], history.effect_scores[entries]
    is_large = min(masks.shape) > WRAPPER.max_least_squares_size
    if is_sparse or is_large or not masks.size:
        return estimate_ridge_effects(masks, scores, history.fold_groups[entries])
    regression, is_used = make_array_regression(masks)
    return regression.estimate_effects(scores[is_used]).effects
