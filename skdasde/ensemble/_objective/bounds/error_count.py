"""Bounds for metrics of labels, which count the samples that are certainly misclassified.

They need a rule under which the class with the largest sum of terms wins. A *comparison*
is a sample and a competing class. A candidate loses it if its members' margins sum to
less than the winning margin. Margins are small integers, rounded up.
"""

from abc import abstractmethod
from functools import partial
from typing import Self

import numpy as np

from ...._metrics import Metric, Targets
from ...._metrics.base import ClassCounts, CountScoreFunction
from ...._utils.arrays import CACHE_VALUE_COUNT, generate_batches
from ...._utils.jit import kernel
from ..._combiners import CombinationRule, Combiner
from ..._search.base import BoundFunction
from ..score import SubsetScorer
from .base import (
    MARGIN_BITS,
    ScoreBound,
    choose_block_size,
    quantize_margins,
    round_up,
    sum_suffixes,
    update_sums,
)

# The outcome of a comparison for one prefix, over all suffixes.
ALWAYS_WON, UNDECIDED, ALWAYS_LOST = range(3)
VECTOR_WIDTH = 64
INT16_BITS = 15
# A smaller fraction of a class's weight is cancellation error, and counts as 0.
MIN_FRACTION = 1e-12


@kernel
def _count_losses(
    suffix_margins: np.ndarray,
    thresholds: np.ndarray,
    samples: np.ndarray,
    comparisons: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add to `counts[0]` the samples on which each suffix loses one of `comparisons`.

    `counts[1]` is zeros. It records a loss while a sample has further comparisons.
    """
    n_suffixes = suffix_margins.shape[1]
    index = 0
    sample_continues = False
    while index < len(comparisons):
        has_four_samples = index + 4 < len(comparisons) and not sample_continues
        if has_four_samples:
            for i in range(index, index + 4):
                has_four_samples &= (
                    samples[comparisons[i]] != samples[comparisons[i + 1]]
                )
        a = comparisons[index]
        threshold_a = thresholds[a]
        if has_four_samples:  # Four at once take a quarter of the stores.
            b = comparisons[index + 1]
            c = comparisons[index + 2]
            d = comparisons[index + 3]
            threshold_b = thresholds[b]
            threshold_c = thresholds[c]
            threshold_d = thresholds[d]
            for suffix in range(n_suffixes):
                count = counts[0, suffix]
                count = np.int16(count + (suffix_margins[a, suffix] < threshold_a))
                count = np.int16(count + (suffix_margins[b, suffix] < threshold_b))
                count = np.int16(count + (suffix_margins[c, suffix] < threshold_c))
                counts[0, suffix] = count + (suffix_margins[d, suffix] < threshold_d)
            index += 4
            continue
        index += 1
        sample_continues = (
            index < len(comparisons) and samples[comparisons[index]] == samples[a]
        )
        if sample_continues:
            for suffix in range(n_suffixes):
                counts[1, suffix] |= suffix_margins[a, suffix] < threshold_a
        else:
            for suffix in range(n_suffixes):
                is_lost = suffix_margins[a, suffix] < threshold_a
                counts[0, suffix] += counts[1, suffix] | is_lost
                counts[1, suffix] = 0


@kernel
def _sum_errors(
    comparisons: tuple[np.ndarray, np.ndarray, np.ndarray],
    runs: tuple[np.ndarray, np.ndarray, np.ndarray],
    tables: tuple[np.ndarray, np.ndarray, np.ndarray, int],
    shape: tuple[int, int],
    prefixes: np.ndarray,
) -> np.ndarray:
    """Return the weight of the certain errors, as (n_groups, n_prefixes, n_suffixes)."""
    samples, winning_margins, margins = comparisons
    run_ends, run_groups, run_weights = runs
    suffix_margins, min_margins, max_margins, dropped_bits = tables
    n_groups, n_suffixes = shape
    errors = np.zeros((n_groups, len(prefixes), n_suffixes))
    n_comparisons, padded_length = suffix_margins.shape
    prefix_margins = np.zeros(n_comparisons, np.int32)
    summed_mask = np.zeros(prefixes.shape[1], np.bool_)
    thresholds = np.empty(n_comparisons, suffix_margins.dtype)
    outcomes = np.empty(n_comparisons, np.uint8)
    undecided = np.empty(n_comparisons + 1, np.uint32)
    counts = np.zeros((2, padded_length), suffix_margins.dtype)
    limit = np.int32(np.iinfo(suffix_margins.dtype).max)
    shift = dropped_bits & 31  # So the compiler knows that it can shift 32-bit lanes.
    for prefix in range(len(prefixes)):
        update_sums(prefix_margins, summed_mask, prefixes[prefix], margins)
        for i in range(n_comparisons):
            deficit = np.int32(-prefix_margins[i]) >> shift
            threshold = np.int32(winning_margins[i] + deficit)
            thresholds[i] = max(min(threshold, limit), np.int32(-limit))
            may_lose = np.uint8(thresholds[i] > min_margins[i])
            outcomes[i] = may_lose + np.uint8(thresholds[i] > max_margins[i])
        start = np.uint64(0)
        for run in range(len(run_ends)):
            stop = np.uint64(run_ends[run])
            n_undecided = n_lost = 0
            for i in range(start, stop):
                undecided[np.uint64(n_undecided)] = i
                n_undecided += outcomes[i] == UNDECIDED
                n_lost += outcomes[i] == ALWAYS_LOST
            start = stop
            if n_undecided or n_lost:
                indices = undecided[:n_undecided]
                _count_losses(suffix_margins, thresholds, samples, indices, counts)
                out = errors[run_groups[run], prefix]
                weight = run_weights[run]
                for suffix in range(len(out)):
                    out[suffix] += weight * np.int32(
                        np.int64(counts[0, suffix]) + n_lost
                    )
                counts[0] = 0
    return errors


def _truncate_columns(array: np.ndarray, n_columns: int) -> np.ndarray:
    """Return the first `n_columns` of `array`, made contiguous within its own memory."""
    flat = array.reshape(-1)
    for index, row in enumerate(array):
        flat[index * n_columns : (index + 1) * n_columns] = row[:n_columns]
    return flat[: len(array) * n_columns].reshape(len(array), n_columns)


def _find_comparisons(
    combiner: Combiner, y: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the comparisons that some member does not win, for the samples in `order`.

    The arrays are each one's index in `order`; its winning margin, which is 1 if a tie
    goes to the competing class and otherwise 0; and the (n_members, n) margins.
    """
    n_members, n_classes, n_samples = combiner.terms.shape
    unit = 2 ** np.ceil(np.log2(max(np.ptp(combiner.terms.table), 1)))
    # If members have no weight, the mean may decide a sample, so a tie is no certain loss.
    can_lose_ties = combiner.weights.all()
    margins = np.empty((n_members, n_samples * (n_classes - 1)), np.int32)
    samples = []
    winning_margins = []
    count = 0
    for batch in generate_batches(n_samples, n_members * n_classes, CACHE_VALUE_COUNT):
        y_true = y[order[batch]]
        terms = combiner.terms.expand_classes(samples=order[batch])
        true_terms = terms[:, None, y_true, np.arange(len(y_true))]
        all_margins = quantize_margins(true_terms - terms, unit)
        # Later rounding must not save a sample that every member clearly misclassifies.
        all_margins[:, all_margins.max(axis=0) < 0] = -(2**MARGIN_BITS)
        is_competing = np.arange(n_classes) != y_true[:, None]
        indices, labels = np.nonzero((all_margins.min(axis=0).T <= 0) & is_competing)
        margins[:, count : count + len(indices)] = all_margins[:, labels, indices]
        count += len(indices)
        samples.append(indices + batch.start)
        winning_margins.append((labels < y_true[indices]) & can_lose_ties)
    return (
        np.concatenate(samples).astype(np.int32),
        np.concatenate(winning_margins).astype(np.int32),
        _truncate_columns(margins, count),
    )


class _ErrorCountBound(ScoreBound):
    """Sums the `weights` of the misclassified samples in each of their `groups`."""

    n_groups: int

    def __init__(
        self, combiner: Combiner, y: np.ndarray, weights: np.ndarray, groups: np.ndarray
    ) -> None:
        rule = combiner.rule
        self._has_integer_votes = rule.counts_votes and not rule.is_weighted
        self._dtype = np.int8 if self._has_integer_votes else np.int16
        order = np.lexsort([weights, groups])
        weights, groups = weights[order], groups[order]
        self._comparisons = _find_comparisons(combiner, y, order)
        samples = self._comparisons[0]
        self.block_size = choose_block_size(len(samples), max_values=2**26, max_size=9)

        # A *run* of samples has one group and one weight, and its length fits the dtype.
        is_start = np.arange(len(weights)) % np.iinfo(self._dtype).max == 0
        is_start[1:] |= (np.diff(weights) != 0) | (np.diff(groups) != 0)
        starts = np.flatnonzero(is_start)
        ends = samples.searchsorted(np.append(starts[1:], len(weights)))
        self._runs = ends, groups[starts], weights[starts]

    def prepare_suffixes(self, suffixes: np.ndarray) -> BoundFunction:
        dropped_bits = MARGIN_BITS
        if not self._has_integer_votes:
            dropped_bits += int(suffixes[-1].sum()).bit_length() - INT16_BITS
        samples, _, margins = self._comparisons
        n_suffixes = len(suffixes)
        sums = np.zeros((len(samples), round_up(n_suffixes, VECTOR_WIDTH)), self._dtype)
        for batch in generate_batches(len(samples), n_suffixes, CACHE_VALUE_COUNT):
            exact_sums = sum_suffixes(margins[:, batch], suffixes)
            sums[batch, :n_suffixes] = -(-exact_sums >> dropped_bits).T  # Rounds up.
        maxima = sums.max(axis=1)
        # A sample with several comparisons must not count once for each certain loss.
        maxima[np.bincount(samples)[samples] > 1] = np.iinfo(self._dtype).max
        tables = sums, sums.min(axis=1), maxima, dropped_bits
        return partial(self._bound_candidates, tables, (self.n_groups, n_suffixes))

    def _bound_candidates(
        self, tables: tuple, shape: tuple[int, int], prefixes: np.ndarray
    ) -> np.ndarray:
        errors = _sum_errors(self._comparisons, self._runs, tables, shape, prefixes)
        return self._score_errors(errors)

    @abstractmethod
    def _score_errors(self, errors: np.ndarray) -> np.ndarray:
        """Convert (n_groups, n_prefixes, n_suffixes) `errors` into scores."""


class AccuracyBound(_ErrorCountBound):
    """Bounds a weighted accuracy."""

    n_groups = 1

    @staticmethod
    def supports_metric(rule: CombinationRule, metric: Metric) -> bool:
        return rule.is_additive and metric.get_accuracy_weights is not None

    @classmethod
    def from_scorer(cls, scorer: SubsetScorer, metric: Metric, penalty: float) -> Self:
        assert metric.get_accuracy_weights
        weights = metric.get_accuracy_weights(scorer.targets)
        y = scorer.targets.y
        return cls(scorer.combiner, y, weights / weights.sum(), np.zeros_like(y))

    @staticmethod
    def estimate_seconds(n_values: int) -> float:
        return 4e-9 + 5e-12 * n_values

    def _score_errors(self, errors: np.ndarray) -> np.ndarray:
        return np.subtract(1, errors[0], out=errors[0])


class ClassCountBound(_ErrorCountBound):
    """Bounds any metric of the class counts, for two classes."""

    n_groups = 2

    def __init__(
        self, combiner: Combiner, targets: Targets, score_counts: CountScoreFunction
    ) -> None:
        super().__init__(combiner, targets.y, targets.weights, groups=targets.y)
        self._targets = targets
        self._score_counts = score_counts

    @staticmethod
    def supports_metric(rule: CombinationRule, metric: Metric) -> bool:
        return rule.is_additive and metric.score_counts is not None

    @classmethod
    def from_scorer(
        cls, scorer: SubsetScorer, metric: Metric, penalty: float
    ) -> Self | None:
        assert metric.score_counts
        if scorer.targets.n_classes != 2:
            return None
        return cls(scorer.combiner, scorer.targets, metric.score_counts)

    def _score_errors(self, errors: np.ndarray) -> np.ndarray:
        false_negatives = errors.reshape(2, -1)
        actual = self._targets.sum_class_weights()[:, None]
        correct = actual - false_negatives
        correct = np.where(correct > MIN_FRACTION * actual, correct, 0)
        counts = ClassCounts(correct.T, (correct + false_negatives[::-1]).T)
        scores = self._score_counts(counts, self._targets)
        return np.ascontiguousarray(scores).reshape(errors.shape[1:])
