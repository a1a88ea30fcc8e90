"""The bound on the ROC AUC or average precision of a mean, for two classes.

It bins the samples by margin, with the positives rounded up and the negatives down.
"""

from functools import partial
from typing import Self

import numpy as np

from ...._metrics import Metric, Targets
from ...._utils.arrays import CACHE_VALUE_COUNT, generate_batches
from ...._utils.jit import kernel
from ..._combiners import CombinationRule
from ..._outputs import MemberPredictions
from ..._search.base import BoundFunction
from ..score import SubsetScorer
from .base import (
    MARGIN_BITS,
    ScoreBound,
    choose_block_size,
    quantize_margins,
    sum_suffixes,
    update_sums,
)

# Twice the sum of the members' margins must fit an int32.
MAX_MEMBERS = 2**12 - 1
# Weights become integers of about this sum, which fits an int32 once rounded up.
TOTAL_WEIGHT = 2**29
# There are n_samples + EXTRA_BINS bins, up to a number that stays in the CPU cache.
EXTRA_BINS = 256
MAX_BINS = 2**14


@kernel
def _accumulate_weights(bins: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Write into `out` the weight of the samples in each bin or a lower one."""
    out[:] = 0
    for i in range(len(bins)):
        out[bins[i]] += weights[i]
    total = 0
    for index in range(len(out)):
        total += out[index]
        out[index] = total


@kernel
def _sum_ordered_pairs(
    bins: np.ndarray, weights: np.ndarray, cumulative_negatives: np.ndarray
) -> float:
    """Sum the weight of the pairs whose positive's bin is no lower than the negative's."""
    total = 0
    for i in range(len(bins)):
        total += weights[i] * np.int64(cumulative_negatives[bins[i]])
    return total


@kernel
def _sum_precisions(
    bins: np.ndarray,
    weights: np.ndarray,
    cumulative_negatives: np.ndarray,
    cumulative_positives: np.ndarray,
) -> float:
    """Sum the weighted precision at each positive; only higher bins' negatives count.

    The positives that may tie with it, and so are true positives, reach one bin lower.
    """
    _accumulate_weights(bins, weights, cumulative_positives[2:])
    total = 0.0
    for i in range(len(bins)):
        true_positives = cumulative_positives[-1] - cumulative_positives[bins[i]]
        false_positives = cumulative_negatives[-1] - cumulative_negatives[bins[i]]
        total += (
            np.int64(weights[i])
            * true_positives
            / max(true_positives + false_positives, 1)
        )
    return total


@kernel
def _bound_candidates(
    margins: np.ndarray,
    weights: np.ndarray,
    n_negatives: int,
    is_roc: bool,
    divisor: float,
    suffix_margins: np.ndarray,
    max_suffix_size: int,
    prefixes: np.ndarray,
) -> np.ndarray:
    """Bound each candidate. The negatives come first on the last axis of the margins."""
    bounds = np.empty((len(prefixes), len(suffix_margins)))
    n_samples = len(weights)
    n_bins = min(n_samples + EXTRA_BINS, MAX_BINS)
    prefix_margins = np.zeros(n_samples, np.int32)
    summed_mask = np.zeros(prefixes.shape[1], np.bool_)
    bins = np.empty(n_samples, np.uint16)
    positive_bins = bins[n_negatives:]
    positive_weights = weights[n_negatives:]
    negatives = np.empty(n_bins + 2, np.int32)
    positives = np.zeros(n_bins + 4, np.int32)
    for prefix in range(len(prefixes)):
        size = update_sums(prefix_margins, summed_mask, prefixes[prefix], margins)
        max_margin = np.int32((size + max_suffix_size) << MARGIN_BITS)
        scale = np.float32(n_bins / 2 / max_margin)
        for suffix in range(len(suffix_margins)):
            added = suffix_margins[suffix]
            for i in range(n_samples):
                shifted = np.int32(prefix_margins[i] + added[i] + max_margin)
                bins[i] = np.int32(np.float32(shifted) * scale)
            _accumulate_weights(bins[:n_negatives], weights, negatives)
            if is_roc:
                total = _sum_ordered_pairs(positive_bins, positive_weights, negatives)
            else:
                total = _sum_precisions(
                    positive_bins, positive_weights, negatives, positives
                )
            bounds[prefix, suffix] = min(total / divisor, 1.0)
    return bounds


class RankingBound(ScoreBound):
    """Bounds the ROC AUC if `is_roc`, and otherwise the average precision."""

    def __init__(
        self, terms: MemberPredictions, targets: Targets, is_roc: bool
    ) -> None:
        n_members, _, n_samples = terms.shape
        is_positive = targets.y == targets.positive
        order = np.argsort(is_positive, kind="stable")
        signs = np.where(is_positive[order], 1, -1).astype(np.int32)
        self._margins = np.empty((n_members, n_samples), np.int32)
        for batch in generate_batches(n_members, 2 * n_samples, CACHE_VALUE_COUNT):
            y_proba = terms.expand_classes(batch)
            margins = y_proba[:, targets.positive] - y_proba[:, 1 - targets.positive]
            self._margins[batch] = signs * quantize_margins(signs * margins[:, order])

        n_negatives = n_samples - int(is_positive.sum())
        scale = 2 ** np.floor(np.log2(TOTAL_WEIGHT / targets.weights.sum()))
        weights = targets.weights[order] * scale
        integer_weights = np.ceil(weights).astype(np.int32)
        divisor = weights[n_negatives:].sum()
        if is_roc:
            divisor *= weights[:n_negatives].sum()
        else:
            integer_weights[:n_negatives] = weights[:n_negatives]  # Rounds down.
        self._arguments = self._margins, integer_weights, n_negatives, is_roc, divisor
        self.block_size = choose_block_size(n_samples, max_values=2**25, max_size=6)

    @staticmethod
    def supports_metric(rule: CombinationRule, metric: Metric) -> bool:
        # Recoded terms, such as votes, tie too often for bins to tell subsets apart.
        return metric.curve is not None and rule.is_average and not rule.encode

    @classmethod
    def from_scorer(
        cls, scorer: SubsetScorer, metric: Metric, penalty: float
    ) -> Self | None:
        if scorer.targets.n_classes != 2 or scorer.n_members > MAX_MEMBERS:
            return None
        return cls(scorer.combiner.terms, scorer.targets, metric.curve == "roc")

    def prepare_suffixes(self, suffixes: np.ndarray) -> BoundFunction:
        suffix_margins = sum_suffixes(self._margins, suffixes)
        max_size = int(suffixes[-1].sum())
        return partial(_bound_candidates, *self._arguments, suffix_margins, max_size)
