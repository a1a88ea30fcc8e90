"""Racing: after each fold, drop the members least likely to improve the ensemble.

A member's rank is the number of times that greedy selection adds it, over bootstrap
replicates of the samples so far. So a member survives if it complements the others under
some plausible outcome of the remaining folds, and not only if its own loss is low.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from .._metrics import Metric, Targets
from .._utils.arrays import divide_safely, draw_indices
from .._utils.splits import Split
from ._objective import select_scored_columns
from ._pool.base import ValidationSet


@dataclass(frozen=True)
class RacingSettings:
    # When racing="auto" applies.
    min_members: int = 20
    max_folds: int = 10
    min_samples: int = 50  # For classes, outside the largest class.
    min_class_samples: int = 20
    # The fraction of the samples that the first split must train or test on. That of a
    # time series has only the earliest, on which simple models do best.
    min_coverage: float = 0.9
    # The first fold's fraction of each class, over its fraction of all samples.
    min_class_ratio: float = 0.25
    # How far the first fold's mean percentile of a regression target may be from 0.5.
    max_rank_shift: float = 0.25

    # The number of survivors after these fractions of the folds, of `reference_members`.
    fold_fractions: tuple[float, ...] = (0.2, 0.4, 0.6, 0.8)
    classifier_counts: tuple[int, ...] = (13, 9, 7, 6)
    regressor_counts: tuple[int, ...] = (12, 8, 6, 5)
    reference_members: int = 36
    # A larger pool has more near-duplicates, so the counts grow more slowly than it does.
    growth_exponent: float = 0.75
    # If fewer samples account for the loss, up to `max_factor` times as many survive.
    min_effective_samples: float = 10
    max_factor: float = 2

    n_replicates: int = 128
    n_greedy_steps: int = 5
    # Of the gamma distribution of a replicate's weights. Below 1, the replicates vary more
    # than a plain bootstrap's, since folds also differ in their training sets.
    weight_shape: float = 0.3
    # The ranking reads a random part of the samples, with at most this many outputs.
    max_outputs: int = 6000
    min_ranked_samples: int = 200


SETTINGS = RacingSettings()


def is_racing_safe(n_members: int, splits: list[Split], targets: Targets) -> bool:
    """Return whether the pool is large, and the first folds can stand for the others."""
    if (
        n_members < SETTINGS.min_members
        or not 1 < len(splits) <= SETTINGS.max_folds
        or sum(map(len, splits[0])) < SETTINGS.min_coverage * len(targets.y)
    ):
        return False
    is_weighted = targets.weights > 0
    tests = [split.test[is_weighted[split.test]] for split in splits]
    y, n_first = targets.y[np.concatenate(tests)], len(tests[0])
    y_distinct = targets.y[np.unique(np.concatenate(tests))]
    if not n_first:
        return False
    if not targets.n_classes:
        rank_shift = abs((rankdata(y)[:n_first].mean() - 0.5) / len(y) - 0.5)
        return (
            len(y_distinct) >= SETTINGS.min_samples
            and rank_shift < SETTINGS.max_rank_shift
        )
    classes, counts = np.unique(y_distinct, return_counts=True)
    first_counts = np.bincount(y[:n_first], minlength=targets.n_classes)[classes]
    expected_counts = n_first * counts / counts.sum()
    return bool(
        counts.min() >= SETTINGS.min_class_samples
        and counts.sum() - counts.max() >= SETTINGS.min_samples
        and (first_counts >= SETTINGS.min_class_ratio * expected_counts).all()
    )


@dataclass(frozen=True)
class Race:
    """Selects the survivors of each fold. The masks and `costs` are over the whole pool."""

    # The members to fit. The others are frozen, cost no fit, and always survive.
    is_racing: np.ndarray
    test_sizes: list[int]  # For each fold.
    min_size: int
    costs: np.ndarray | None
    # Members are ranked by its absolute or pinball loss, or else by the squared error.
    metric: Metric | None
    # Applies the sample weights and any declared loss, as the search does.
    prepare_validation: Callable[[ValidationSet], ValidationSet]

    def select_survivors(self, validation: ValidationSet, n_done: int) -> np.ndarray:
        """Return a mask of the members of `validation`, which covers `n_done` folds."""
        is_racing = self.is_racing[validation.member_mask]
        n_survivors = self._count_survivors(n_done, validation.targets)
        if is_racing.sum() <= n_survivors or not validation.targets.weights.any():
            return np.ones_like(is_racing)
        ranking = _BootstrapRanking(self.prepare_validation(validation), self.metric)
        factor = np.sqrt(SETTINGS.min_effective_samples / ranking.n_effective)
        n_survivors = round(n_survivors * np.clip(factor, 1, SETTINGS.max_factor))
        order = ranking.order[is_racing[ranking.order]]
        costs = np.zeros(len(is_racing))
        if self.costs is not None:
            costs = self.costs[validation.member_mask]
        is_survivor = ~is_racing
        is_survivor[order] = _count_cheaper_predecessors(costs[order]) < n_survivors
        return is_survivor

    def _count_survivors(self, n_done: int, targets: Targets) -> int:
        n_members = self.is_racing.sum()
        size_ratio = max(n_members / SETTINGS.reference_members, 1)
        growth = size_ratio**SETTINGS.growth_exponent
        counts = SETTINGS.classifier_counts
        if not targets.n_classes:
            counts = SETTINGS.regressor_counts
        log_counts = np.log([n_members, *(growth * np.array(counts))])
        fractions = [0, *SETTINGS.fold_fractions]
        # A small fold, as groups can give, counts as less than a whole one.
        sizes = self.test_sizes
        fraction = min(n_done / len(sizes), sum(sizes[:n_done]) / sum(sizes))
        count = np.exp(np.interp(fraction, fractions, log_counts))
        return max(round(count), self.min_size)


def _count_cheaper_predecessors(costs: np.ndarray) -> np.ndarray:
    """Return, for each index, the number of earlier `costs` that are no higher."""
    return np.array(
        [np.count_nonzero(costs[:i] <= cost) for i, cost in enumerate(costs)]
    )


class _BootstrapRanking:
    """`order` has the member with the lowest loss first, and then the others by rank.

    `n_effective` is the number of equal terms that would give the ensemble's total loss
    the same relative error. It is small if a few outliers or mistakes dominate that loss.
    """

    def __init__(self, validation: ValidationSet, metric: Metric | None) -> None:
        is_absolute = metric is not None and metric.loss == "absolute_error"
        self._slopes = metric.slopes if metric is not None and is_absolute else None
        table, y_true = select_scored_columns(
            validation.predictions, validation.targets
        )
        weights = validation.targets.weights
        losses = np.array([self._compute_losses(y - y_true) @ weights for y in table])

        n_samples = max(
            SETTINGS.max_outputs // len(y_true), SETTINGS.min_ranked_samples
        )
        indices = draw_indices(len(weights), n_samples)
        errors, weights = table[:, :, indices] - y_true[:, indices], weights[indices]
        counts = self._count_selections(errors, weights)
        self.order = np.lexsort([losses, -counts, losses > losses.min()])

        ensemble_errors = np.tensordot(counts / counts.sum(), errors, 1)
        terms = weights * self._compute_losses(ensemble_errors)
        terms = divide_safely(terms, terms.sum())
        self.n_effective = float(divide_safely(1, terms @ terms, otherwise=1))

    def _compute_losses(self, errors: np.ndarray) -> np.ndarray:
        """Convert (..., n_outputs, n_samples) errors to a loss for each sample."""
        if self._slopes is None:
            return (errors**2).sum(axis=-2)
        below, above = self._slopes
        return np.maximum(-below * errors, above * errors).sum(axis=-2)

    def _count_selections(self, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Run greedy selection with replacement on all replicates at once."""
        n_members, n_outputs, n_samples = errors.shape
        shape = (SETTINGS.n_replicates, n_samples)
        rng = np.random.default_rng(0)
        weights = weights * rng.gamma(SETTINGS.weight_shape, size=shape)
        own_losses = weights @ self._compute_losses(errors).T
        sums = np.zeros((len(weights), n_outputs, n_samples))
        counts = np.zeros(n_members)
        for _ in range(SETTINGS.n_greedy_steps):
            # Each replicate's loss with each member added, up to a factor and a constant.
            if self._slopes is None:
                weighted_sums = (weights[:, None] * sums).reshape(len(weights), -1)
                products = weighted_sums @ errors.reshape(n_members, -1).T
                losses = own_losses + 2 * products
            else:
                losses = np.transpose(
                    [np.vecdot(weights, self._compute_losses(sums + e)) for e in errors]
                )
            selected = losses.argmin(axis=1)
            sums += errors[selected]
            counts += np.bincount(selected, minlength=n_members)
        return counts
