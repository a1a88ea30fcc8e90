"""The bound for rules that can add one member at a time, by each sample's loss.

It summarizes a prefix once, after which a candidate takes one pass over the samples,
whatever its size. A class's *summary* is (N_SUMMARY_ROWS, BATCH_SAMPLES).
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ...._metrics import Metric
from ...._metrics.classification import EPSILON
from ...._utils.arrays import write_indices
from ...._utils.jit import kernel
from ..._combiners import CombinationRule, Combiner
from ..._combiners.kernels import locate_class, sort_descending
from ..._combiners.rules import MIN_PRODUCT_FACTOR, Statistic
from ..._outputs import NOT_IMPLIED
from ..._search.base import BoundFunction
from ..gram import select_scored_columns
from ..score import SubsetScorer
from .base import ScoreBound, compute_sum_rtol, list_sizes

SUM = Statistic.SUM.value
PRODUCT = Statistic.PRODUCT.value
MEDIAN = Statistic.MEDIAN.value
MIN = Statistic.MIN.value
MAX = Statistic.MAX.value
SQUARED, ABSOLUTE, ZERO_ONE = range(3)
# A summary's rows: the prefix's statistic and, for a median, the values on either side.
VALUE, ABOVE, BELOW = range(3)
N_SUMMARY_ROWS = 3

# Enough to hide the cost of a candidate's calls, and few enough for the CPU cache.
BATCH_SAMPLES = 500
# The inverse of a smaller sum over classes can overflow.
MIN_TOTAL = 1e-300
# The rounding error of a combined value, relative to the largest, is below this.
COMBINER_ERROR = 1e-11
# A product of k members, as a sum of logarithms, adds this times k**2.
PRODUCT_ERROR = -float(np.log(MIN_PRODUCT_FACTOR) * EPSILON)


class _Terms(NamedTuple):
    """The members' terms. Output c is the class ``first_label + c`` of `table`."""

    table: np.ndarray
    implied: int
    first_label: int


class _Loss(NamedTuple):
    kind: int
    y_true: np.ndarray  # (n_outputs, n_samples)
    weights: np.ndarray
    slopes: tuple[float, float]  # At most 1.
    tolerances: np.ndarray  # For each size, the rounding error of a combined value.


@kernel
def _take_min(first: float, second: float) -> float:
    return (first if first < second else second) + 0.0


@kernel
def _take_max(first: float, second: float) -> float:
    return (first if first > second else second) + 0.0


@kernel
def _add_member(
    summary: np.ndarray,
    size: int,
    values: np.ndarray,
    offset: float,
    sign: float,
    statistic: int,
    out: np.ndarray,
) -> None:
    """Write the statistic of `size` members and one with terms ``offset + sign * values``."""
    current = summary[VALUE]
    if statistic == SUM:
        for i in range(len(out)):
            out[i] = current[i] + (offset + sign * values[i])
    elif statistic == PRODUCT:
        for i in range(len(out)):
            out[i] = current[i] * _take_max(
                offset + sign * values[i], MIN_PRODUCT_FACTOR
            )
    elif statistic == MIN:
        for i in range(len(out)):
            out[i] = _take_min(current[i], offset + sign * values[i])
    elif statistic == MAX:
        for i in range(len(out)):
            out[i] = _take_max(current[i], offset + sign * values[i])
    else:
        for i in range(len(out)):
            value = _take_max(offset + sign * values[i], summary[BELOW, i])
            value = _take_min(value, summary[ABOVE, i])
            out[i] = (value + current[i]) / 2 if size % 2 else value


@kernel
def _summarize_median(buffer: np.ndarray, size: int, summary: np.ndarray) -> None:
    """Sort the `size` rows of `buffer` that follow its first, and write their summary."""
    sort_descending(buffer[1:], np.empty((len(buffer), 0)), size)
    buffer[0] = np.inf
    buffer[size + 1] = -np.inf
    above = size // 2
    below = size + 1 - above
    for i in range(summary.shape[1]):
        summary[VALUE, i] = (buffer[above + 1, i] + buffer[below - 1, i]) / 2
        summary[ABOVE, i] = buffer[above, i]
        summary[BELOW, i] = buffer[below, i]


@kernel
def _summarize_prefix(
    terms: _Terms,
    members: np.ndarray,
    start: int,
    statistic: int,
    buffer: np.ndarray,
    summaries: np.ndarray,
) -> None:
    """Write each output's summary from sample `start`; `buffer` has two rows to spare."""
    n_samples = min(summaries.shape[2], terms.table.shape[2] - start)
    # A product's terms are logarithms.
    step = SUM if statistic == PRODUCT else statistic
    for output in range(len(summaries)):
        summary = summaries[output]
        summary[VALUE] = np.inf if statistic == MIN else 0.0
        column, offset, sign = locate_class(terms.implied, terms.first_label + output)
        for rank in range(len(members)):
            values = terms.table[members[rank], column, start:]
            if statistic == MEDIAN:
                out = buffer[rank + 1]
                for i in range(n_samples):
                    out[i] = offset + sign * values[i]
            else:
                out = buffer[0, :n_samples]  # In place, the loop would not vectorize.
                _add_member(summary, rank, values, offset, sign, step, out)
                for i in range(n_samples):
                    summary[VALUE, i] = out[i]
        if statistic == MEDIAN:
            _summarize_median(buffer, len(members), summary)
    if statistic == PRODUCT:  # Scale each sample's largest product to 1.
        for i in range(n_samples):
            maximum = -np.inf
            for output in range(len(summaries)):
                maximum = max(maximum, summaries[output, VALUE, i])
            for output in range(len(summaries)):
                logarithm = summaries[output, VALUE, i]
                summaries[output, VALUE, i] = np.exp(logarithm - maximum)


@kernel
def _write_scales(combined: np.ndarray, n_samples: int, scales: np.ndarray) -> None:
    """Write the inverse of each sum over classes. Near 0 it is NaN, which gives no loss."""
    scales[:] = 0.0
    for output in range(len(combined)):
        for i in range(n_samples):
            scales[i] += combined[output, i]
    for i in range(n_samples):
        scales[i] = 1 / scales[i] if scales[i] > MIN_TOTAL else np.nan


@kernel
def _add_distance_losses(
    combined: np.ndarray,
    scales: np.ndarray,
    y_true: np.ndarray,
    weights: np.ndarray,
    tolerance: float,
    is_squared: bool,
    slopes: tuple[float, float],
    sums: np.ndarray,
) -> None:
    below, above = slopes
    for output in range(len(combined)):
        for i in range(len(weights)):
            error = combined[output, i] * scales[i] - y_true[output, i]
            error *= above if error > 0 else -below
            error = _take_max(error - tolerance, 0.0)
            sums[i] += weights[i] * error * (error if is_squared else 1.0)


@kernel
def _add_zero_one_losses(
    combined: np.ndarray,
    scales: np.ndarray,
    y_true: np.ndarray,
    weights: np.ndarray,
    tolerance: float,
    sums: np.ndarray,
) -> None:
    """Add the certain errors. `combined` is exact, and a tie goes to the earlier class."""
    maxima = np.full(len(weights), -1.0)
    earlier_maxima = np.zeros(len(weights))
    true_values = np.zeros(len(weights))
    for output in range(len(combined)):
        for i in range(len(weights)):
            earlier_maxima[i] += y_true[output, i] * maxima[i]
            true_values[i] += y_true[output, i] * combined[output, i]
            maxima[i] = _take_max(combined[output, i], maxima[i])
    for i in range(len(weights)):
        loses_to_earlier = (earlier_maxima[i] - true_values[i]) * scales[i] >= 0
        loses_clearly = (maxima[i] - true_values[i]) * scales[i] > 2 * tolerance
        sums[i] += weights[i] * (loses_to_earlier | loses_clearly)


@kernel
def _sum_losses(
    terms: _Terms,
    added: _Terms,
    statistic: int,
    member_weights: np.ndarray,
    loss: _Loss,
    n_suffixes: int,
    prefixes: np.ndarray,
) -> np.ndarray:
    """Return a lower bound on each candidate's loss; the suffixes are the last members.

    A prefix is summarized from `terms`, and a suffix is read from `added`.
    """
    n_members = prefixes.shape[1]
    n_outputs, n_samples = loss.y_true.shape
    totals = np.empty((len(prefixes), n_suffixes))
    members = np.empty(n_members, np.int64)
    buffer = np.zeros((n_members + 2, BATCH_SAMPLES))
    summaries = np.zeros((n_outputs, N_SUMMARY_ROWS, BATCH_SAMPLES))
    combined = np.empty((n_outputs, BATCH_SAMPLES))
    y_true = np.empty((n_outputs, BATCH_SAMPLES))
    scales = np.ones(BATCH_SAMPLES)
    # With a sum for each sample of a batch, the additions vectorize.
    sums = np.empty((n_suffixes, BATCH_SAMPLES))
    for prefix in range(len(prefixes)):
        size = write_indices(prefixes[prefix], members)
        prefix_weight = member_weights[members[:size]].sum()
        tolerance = loss.tolerances[size + 1]
        sums[:] = 0.0
        for start in range(0, n_samples, BATCH_SAMPLES):
            weights = loss.weights[start : start + BATCH_SAMPLES]
            length = len(weights)
            _summarize_prefix(
                terms, members[:size], start, statistic, buffer, summaries
            )
            for output in range(n_outputs):
                for i in range(length):
                    y_true[output, i] = loss.y_true[output, start + i]
                    combined[output, i] = summaries[output, VALUE, i]
            for suffix in range(n_suffixes):
                member = n_members - n_suffixes + suffix
                total_weight = prefix_weight
                if suffix:
                    if prefixes[prefix, member]:
                        continue
                    total_weight += member_weights[member]
                    for output in range(n_outputs):
                        label = added.first_label + output
                        column, offset, sign = locate_class(added.implied, label)
                        values = added.table[member, column, start:]
                        summary = summaries[output]
                        out = combined[output, :length]
                        _add_member(summary, size, values, offset, sign, statistic, out)
                if n_outputs > 1:
                    _write_scales(combined, length, scales)
                elif statistic == SUM:
                    scales[:] = 1 / total_weight if total_weight else np.nan
                batch = combined, scales, y_true, weights, tolerance
                if loss.kind == ZERO_ONE:
                    _add_zero_one_losses(*batch, sums[suffix])
                else:
                    is_squared = loss.kind == SQUARED
                    _add_distance_losses(*batch, is_squared, loss.slopes, sums[suffix])
        for suffix in range(n_suffixes):
            totals[prefix, suffix] = sums[suffix].sum()
    return totals


def _compute_tolerances(combiner: Combiner) -> np.ndarray:
    """Return the largest rounding error of a combined value, for each size."""
    sizes = list_sizes(len(combiner.weights))
    if combiner.rule.statistic is Statistic.PRODUCT:
        return COMBINER_ERROR + PRODUCT_ERROR * sizes**2
    if combiner.outputs.shape[1] > 1:
        return np.full(len(sizes), COMBINER_ERROR)
    if combiner.rule.statistic is Statistic.MEDIAN:
        return np.zeros(len(sizes))
    table = combiner.terms.table
    return np.full(len(sizes), COMBINER_ERROR * max(table.max(), -table.min()))


class SampleLossBound(ScoreBound):
    """Bounds minus a squared or absolute error, or a weighted accuracy.

    It bounds only suffixes of one member, so an exhaustive search has two candidates for
    each prefix. Where that does not pay, it keeps the default block, and bounds nothing.
    """

    def __init__(self, scorer: SubsetScorer, metric: Metric, penalty: float) -> None:
        combiner, targets = scorer.combiner, scorer.targets
        statistic = combiner.rule.statistic
        assert statistic is not None
        self._offsets = -penalty / list_sizes(scorer.n_members)
        kind = SQUARED if metric.loss == "squared_error" else ABSOLUTE
        weights = targets.weights
        if metric.get_accuracy_weights:
            kind = ZERO_ONE
            weights = metric.get_accuracy_weights(targets)
            self._offsets += 1
        elif statistic is not Statistic.PRODUCT:
            self.block_size = 1
        weights = weights * ((1 - compute_sum_rtol(2 * len(weights))) / weights.sum())

        terms = _Terms(combiner.terms.table, combiner.terms.implied, 0)
        y_true = targets.encode_y()
        if targets.n_classes == 2 and kind == SQUARED:
            if statistic in (Statistic.SUM, Statistic.MEDIAN):
                # The two classes' values have a known sum, so the last column suffices.
                terms = _Terms(terms.table, NOT_IMPLIED, terms.table.shape[1] - 1)
                _, y_true = select_scored_columns(combiner.terms, targets)
            else:
                weights /= 2  # The Brier loss of two classes is that of either one.
        added = terms
        if statistic is Statistic.PRODUCT:  # A suffix is a factor, and not a logarithm.
            added = _Terms(combiner.outputs.table, combiner.outputs.implied, 0)
        tolerances = _compute_tolerances(combiner)
        loss = _Loss(kind, y_true.copy(), weights, metric.slopes, tolerances)
        self._arguments = terms, added, statistic.value, combiner.weights, loss

    @staticmethod
    def supports_metric(rule: CombinationRule, metric: Metric) -> bool:
        is_distance = metric.loss in ("squared_error", "absolute_error")
        is_accuracy = metric.get_accuracy_weights is not None
        return rule.statistic is not None and (is_distance or is_accuracy)

    @classmethod
    def from_scorer(cls, scorer: SubsetScorer, metric: Metric, penalty: float) -> Self:
        return cls(scorer, metric, penalty)

    def prepare_suffixes(self, suffixes: np.ndarray) -> BoundFunction:
        return partial(self._bound_candidates, suffixes.sum(axis=1))

    def _bound_candidates(
        self, suffix_sizes: np.ndarray, prefixes: np.ndarray
    ) -> np.ndarray:
        if suffix_sizes[-1] > 1:
            return np.full((len(prefixes), len(suffix_sizes)), np.inf)
        losses = _sum_losses(*self._arguments, len(suffix_sizes), prefixes)
        return self._offsets[prefixes.sum(axis=1)[:, None] + suffix_sizes] - losses
