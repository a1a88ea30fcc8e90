"""Successive halving of the groups, and then a genetic search with a surrogate model."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from .._designs import make_balanced_design
from .._effects import estimate_ridge_effects
from .._evaluator import GroupEvaluator, SearchDeadline
from .._history import ScoreHistory


@dataclass(frozen=True)
class RefinementSettings:
    # Halving. A round's row count is proportional to its group count to this power.
    halving_budget_fraction: float = 0.45
    round_exponent: float = 0.3
    min_round_rows: int = 4
    # Groups in the last round. With a tolerance, very small subsets are of interest.
    min_groups: int = 10
    min_groups_with_tolerance: int = 3
    # Groups in the first round after a sparse design, which has already ranked them.
    max_groups_after_sparse: int = 96

    # Breeding. With these probabilities of a first and a second mutation, most children
    # differ from a parent in two groups, slightly more often by addition.
    n_parents: int = 8
    n_children: int = 256
    n_crossovers: int = 64
    drop_probabilities: tuple[float, ...] = (0.65, 0.25)
    add_probabilities: tuple[float, ...] = (0.75, 0.3)
    # A group is added with a probability proportional to 1 / (effect rank + offset).
    rank_offset: int = 10
    # Random masks that supplement too few new children.
    n_random_masks: int = 64

    # The surrogate is trained on the best subsets, and selects each batch of children.
    n_training_subsets: int = 128
    surrogate_noise: float = 0.02
    min_batch_size: int = 16
    max_batches: int = 100
    # With a tolerance, this final fraction of the budget searches for a smaller subset.
    shrinking_budget_fraction: float = 0.25


REFINEMENT = RefinementSettings()


@dataclass(frozen=True)
class Refinement:
    """Extends `history`, which holds the scores of a design."""

    evaluator: GroupEvaluator
    deadline: SearchDeadline
    rng: np.random.Generator
    tolerance: float | str
    history: ScoreHistory

    def refine_subsets(self, budget: int, *, is_sparse: bool) -> None:
        """Score up to `budget` further subsets."""
        history, deadline = self.history, self.deadline
        end = len(history) + budget
        halving_budget = int(budget * REFINEMENT.halving_budget_fraction)
        effects = self._run_halving(halving_budget, self._plan_group_counts(is_sparse))
        ranks = np.argsort(np.argsort(-effects, kind="stable"))
        sampling_weights = 1 / (ranks + REFINEMENT.rank_offset)
        addition_cdf = sampling_weights.cumsum() / sampling_weights.sum()
        batch_size = max(REFINEMENT.min_batch_size, budget // REFINEMENT.max_batches)
        shrinking_budget = REFINEMENT.shrinking_budget_fraction * budget
        while (n_remaining := end - len(history)) > 0 and not deadline.should_stop():
            max_columns = self.evaluator.groups.max_columns
            if self.tolerance and n_remaining < shrinking_budget:
                best_index = history.find_best_entry(self.tolerance)
                max_columns = history.column_counts[best_index]
            children = self._propose_children(max_columns, addition_cdf)
            if not len(children):
                break
            batch = children[: min(batch_size, n_remaining)]
            self.evaluator.add_candidates(history, batch, "surrogate", deadline)

    def _plan_group_counts(self, is_sparse: bool) -> list[int]:
        """Return the number of active groups in each halving round."""
        groups = self.evaluator.groups
        min_count = REFINEMENT.min_groups
        if self.tolerance:
            min_count = REFINEMENT.min_groups_with_tolerance
        min_count = max(min_count, int(2 * groups.min_columns / groups.sizes.mean()))
        count = int((groups.sizes <= groups.max_columns).sum())
        if is_sparse:
            count = min(count, 2 * max(REFINEMENT.max_groups_after_sparse, min_count))
        counts = []
        while (count := ceil(count / 2)) >= min_count:
            counts.append(count)
        return counts

    def _run_halving(self, budget: int, group_counts: list[int]) -> np.ndarray:
        """Score a balanced design of the top groups in each round. Return the effects."""
        history, groups = self.history, self.evaluator.groups
        end = len(history) + budget
        active = np.flatnonzero(groups.sizes <= groups.max_columns)
        weights = np.array(group_counts) ** REFINEMENT.round_exponent
        fractions = weights / max(weights.sum(), 1)
        round_starts: list[int] = []
        for count, fraction in zip(group_counts, fractions, strict=True):
            row_count = int(budget * fraction)
            if row_count < REFINEMENT.min_round_rows or self.deadline.should_stop():
                break
            scores = self._estimate_effects(round_starts) / np.sqrt(groups.sizes)
            active = active[np.argsort(-scores[active], kind="stable")[:count]]
            # Each active group must fit into at least one row.
            capacity = row_count * groups.max_columns
            active = active[groups.sizes[active].cumsum() <= capacity]
            design = make_balanced_design(groups, active, row_count, self.rng)
            masks = np.vstack([np.isin(np.arange(groups.count), active), design.array])
            masks = groups.filter_feasible(masks)[: max(end - len(history), 0)]
            round_starts.append(len(history))
            self.evaluator.add_candidates(history, masks, "halving", self.deadline)
        return self._estimate_effects(round_starts)

    def _estimate_effects(self, round_starts: list[int]) -> np.ndarray:
        """Fit an intercept for each round, because later rounds have better groups."""
        history = self.history
        entries = np.flatnonzero(history.is_valid & ~history.masks.all(axis=1))
        rounds = np.searchsorted(round_starts, entries, side="right")
        scores = history.effect_scores[entries]
        return estimate_ridge_effects(history.masks[entries], scores, rounds)

    def _propose_children(
        self, max_columns: int, addition_cdf: np.ndarray
    ) -> np.ndarray:
        """Return new masks near the best within `max_columns`, by descending prediction."""
        history, groups, rng = self.history, self.evaluator.groups, self.rng
        order = history.rank_entries()
        order = order[history.is_valid[order]]
        is_small = history.column_counts[order] <= max_columns
        parents = history.masks[order[is_small][: REFINEMENT.n_parents]]
        children = _breed_children(parents, addition_cdf, rng)
        children = history.filter_new(groups.make_feasible(children, rng))
        small_children = children[groups.count_columns(children) <= max_columns]
        if len(small_children):
            children = small_children
        if len(children) < REFINEMENT.min_batch_size:  # The neighborhood is exhausted.
            random_masks = rng.random((REFINEMENT.n_random_masks, groups.count)) < 0.5
            random_masks = groups.make_feasible(random_masks, rng)
            children = history.filter_new(np.vstack([children, random_masks]))
        order = np.append(order[is_small], order[~is_small])
        train = order[: REFINEMENT.n_training_subsets]
        scores = _predict_scores(history.masks[train], history.scores[train], children)
        return children[np.argsort(-scores, kind="stable")]


def _breed_children(
    parents: np.ndarray, addition_cdf: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Apply uniform crossover and mutation to `parents`, which are sorted best first."""
    n_children, n_crossovers = REFINEMENT.n_children, REFINEMENT.n_crossovers
    # Squaring favors the first parents.
    first, second = (rng.random((2, n_children)) ** 2 * len(parents)).astype(int)
    children = parents[first]
    crossed = children[:n_crossovers]
    is_from_second = rng.random(crossed.shape) < 0.5
    np.copyto(crossed, parents[second[:n_crossovers]], where=is_from_second)
    _drop_random_groups(children, rng)
    for probability in REFINEMENT.add_probabilities:
        mutated = np.flatnonzero(rng.random(n_children) < probability)
        added_groups = addition_cdf.searchsorted(rng.random(len(mutated)))
        children[mutated, np.minimum(added_groups, parents.shape[1] - 1)] = True
    return children


def _drop_random_groups(masks: np.ndarray, rng: np.random.Generator) -> None:
    mask_indices, group_indices = np.divmod(np.flatnonzero(masks), masks.shape[1])
    if not len(group_indices):
        return
    counts = np.bincount(mask_indices, minlength=len(masks))
    starts = counts.cumsum() - counts
    for probability in REFINEMENT.drop_probabilities:
        mutated = np.flatnonzero((rng.random(len(masks)) < probability) & (counts > 0))
        dropped_groups = group_indices[starts[mutated] + rng.integers(counts[mutated])]
        masks[mutated, dropped_groups] = False


def _predict_scores(
    train_masks: np.ndarray, scores: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    """Predict centered scores, by kernel ridge regression on the Hamming distance."""
    n_train = len(train_masks)
    masks = np.vstack([train_masks, candidates])
    masks = masks.compress(masks.any(axis=0), axis=1).astype(np.float32)
    sizes = masks.sum(axis=1)
    distances = sizes[:, None] + sizes[:n_train] - 2 * masks @ masks[:n_train].T
    length_scale = max(float(distances[:n_train].mean()), 1.0)
    kernel_by_distance = np.exp(-np.arange(masks.shape[1] + 1) / length_scale)
    kernel = kernel_by_distance[distances.astype(np.intp)]
    gram = kernel[:n_train] + REFINEMENT.surrogate_noise * np.eye(n_train)
    weights = cho_solve(cho_factor(gram, check_finite=False), scores - scores.mean())
    return kernel[n_train:] @ weights
