"""The diversity measures, from statistics of the samples that members misclassify."""

from collections.abc import Callable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np

from ..._metrics import Targets
from ..._utils.arrays import (
    CACHE_VALUE_COUNT,
    divide_safely,
    generate_batches,
    write_indices,
)
from ..._utils.deadline import Deadline
from ..._utils.jit import kernel
from ..._utils.validation import check_option
from .gram import compute_gram_matrix, evaluate_quadratic_forms

# A smaller fraction of the samples' weight is cancellation error, and counts as 0.
MIN_FRACTION = 1e-12


class PairTable(NamedTuple):
    """For pairs of members, the fraction of samples on which both, one or neither is right."""

    both: np.ndarray
    first: np.ndarray
    second: np.ndarray
    neither: np.ndarray

    @property
    def disagreement(self) -> np.ndarray:
        return self.first + self.second

    def normalize_covariance(self, divisor: np.ndarray) -> np.ndarray:
        """Divide the covariance. If `divisor` is 0, return 1 for duplicates, or else 0."""
        covariance = self.both * self.neither - self.first * self.second
        return divide_safely(covariance, divisor, otherwise=self.disagreement == 0)


class Histograms(NamedTuple):
    """Fractions of the samples' weight, by subset and by a count n from 0 to n_members."""

    failures: np.ndarray  # Of the samples that n members misclassify.
    wrong_votes: np.ndarray  # Of the pairs of a sample and a wrong label with n votes.
    root_votes: (
        np.ndarray
    )  # `failures`, times the sum of sqrt(votes) over wrong labels.


@kernel
def _compute_histograms(
    y_pred: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    masks: np.ndarray,
) -> np.ndarray:
    """Return the fields of `Histograms`, stacked, and not divided by the total weight."""
    n_members, n_samples = y_pred.shape
    result = np.zeros((3, len(masks), n_members + 1))
    members = np.empty(n_members, np.uint64)
    roots = np.sqrt(np.arange(n_members + 1))
    votes = np.empty(n_samples, np.uint16)
    n_failures = np.empty(n_samples, np.uint16)
    root_sums = np.empty(n_samples)
    for index in range(len(masks)):
        failures = result[0, index]
        wrong_votes = result[1, index]
        root_votes = result[2, index]
        size = write_indices(masks[index], members)
        n_failures[:] = 0
        root_sums[:] = 0.0
        for label in range(n_classes):
            narrow_label = np.int16(label)
            votes[:] = 0
            for member in members[:size]:
                labels = y_pred[member]
                for i in range(n_samples):
                    votes[i] += labels[i] == narrow_label
            for i in range(n_samples):
                if y[i] != label:
                    wrong_votes[votes[i]] += weights[i]
                    n_failures[i] += votes[i]
                    root_sums[i] += roots[votes[i]]
        for i in range(n_samples):
            failures[n_failures[i]] += weights[i]
            root_votes[n_failures[i]] += weights[i] * root_sums[i]
    return result


class SubsetStatistics:
    """Statistics of a batch of subsets of two or more members, computed when first read."""

    def __init__(self, scorer: DiversityScorer, masks: np.ndarray) -> None:
        self._scorer = scorer
        self._masks = masks
        self.sizes = masks.sum(axis=1)
        self.counts = np.arange(masks.shape[1] + 1)  # Those of the histograms.

    def average_pairs(self, matrix: np.ndarray) -> np.ndarray:
        """Return the mean of `matrix`, whose diagonal is zero, over each subset's pairs."""
        sums = evaluate_quadratic_forms(self._masks, matrix, False)
        return sums / (self.sizes * (self.sizes - 1))

    @cached_property
    def error_rate(self) -> np.ndarray:
        """The members' mean error rate."""
        return (self._masks * self._scorer.error_rates).sum(axis=1) / self.sizes

    @cached_property
    def bernoulli_variance(self) -> np.ndarray:
        """p (1 - p), for the members' mean error rate p."""
        rate = self.error_rate
        return np.where(rate < 1 - MIN_FRACTION, rate * (1 - rate), 0.0)

    @cached_property
    def disagreement(self) -> np.ndarray:
        return self.average_pairs(self._scorer.disagreements)

    @cached_property
    def kohavi_wolpert(self) -> np.ndarray:
        return self.disagreement * (self.sizes - 1) / (2 * self.sizes)

    @cached_property
    def histograms(self) -> Histograms:
        y, weights, n_classes, _ = self._scorer.targets
        y_pred = self._scorer.y_pred
        sums = _compute_histograms(y_pred, y, weights, n_classes, self._masks)
        return Histograms(*sums / weights.sum())

    def discount_by_count(self, values: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Sum `values` times ``(size - n) / (size - 1)`` for n >= 1, over that of `totals`."""
        factors = (self.sizes[:, None] - self.counts[1:]) / (self.sizes[:, None] - 1)
        sums = (factors * values[:, 1:]).sum(axis=1)
        return divide_safely(sums, totals[:, 1:].sum(axis=1))


def _compute_q_statistic(pairs: PairTable) -> np.ndarray:
    divisor = pairs.both * pairs.neither + pairs.first * pairs.second
    return pairs.normalize_covariance(divisor)


def _compute_correlation(pairs: PairTable) -> np.ndarray:
    first_variance = (pairs.both + pairs.first) * (pairs.second + pairs.neither)
    second_variance = (pairs.both + pairs.second) * (pairs.first + pairs.neither)
    return pairs.normalize_covariance(np.sqrt(first_variance * second_variance))


def _compute_disagreement_ratio(pairs: PairTable) -> np.ndarray:
    return divide_safely(pairs.disagreement, pairs.both + pairs.first + pairs.second)


def _compute_entropy(subsets: SubsetStatistics) -> np.ndarray:
    minority = np.minimum(subsets.counts, subsets.sizes[:, None] - subsets.counts)
    return (minority * subsets.histograms.failures).sum(axis=1) / (subsets.sizes // 2)


def _compute_interrater_agreement(subsets: SubsetStatistics) -> np.ndarray:
    return 1 - divide_safely(subsets.disagreement, 2 * subsets.bernoulli_variance)


def _compute_difficulty(subsets: SubsetStatistics) -> np.ndarray:
    return np.maximum(subsets.bernoulli_variance - subsets.kohavi_wolpert, 0)


def _compute_standardized_difficulty(subsets: SubsetStatistics) -> np.ndarray:
    return divide_safely(subsets.kohavi_wolpert, subsets.bernoulli_variance)


def _compute_generalized(subsets: SubsetStatistics) -> np.ndarray:
    return divide_safely(subsets.disagreement, 2 * subsets.error_rate)


def _compute_coincident_failure(subsets: SubsetStatistics) -> np.ndarray:
    failures = subsets.histograms.failures
    return subsets.discount_by_count(failures, failures)


def _compute_distinct_failure(subsets: SubsetStatistics) -> np.ndarray:
    wrong_votes = subsets.histograms.wrong_votes
    return subsets.discount_by_count(wrong_votes, wrong_votes)


def _compute_overall(subsets: SubsetStatistics) -> np.ndarray:
    failures, _, root_votes = subsets.histograms
    values = divide_safely(root_votes, subsets.counts)
    return subsets.discount_by_count(values, failures)


def _compute_variability(subsets: SubsetStatistics) -> np.ndarray:
    failures, wrong_votes, _ = subsets.histograms
    unanimously_wrong = wrong_votes[np.arange(len(subsets.sizes)), subsets.sizes]
    return failures[:, 1:].sum(axis=1) - unanimously_wrong


class Measure(NamedTuple):
    """A diversity measure.

    If `is_pairwise`, it is the mean over pairs of `compute`, which takes a `PairTable`.
    Otherwise `compute` takes `SubsetStatistics`.
    """

    compute: Callable[..., np.ndarray]
    is_pairwise: bool = False
    # Whether it reads `histograms`, and no other statistic.
    uses_histograms: bool = False
    # Its values at no diversity and at the most, which standardizing maps to 0 and 1.
    limits: tuple[float, float] = (0.0, 1.0)
    # What replaces that mapping, if the limits depend on the subset.
    compute_standardized: Callable[..., np.ndarray] | None = None


MEASURES = {
    "q_statistic": Measure(_compute_q_statistic, is_pairwise=True, limits=(1, -1)),
    "correlation": Measure(_compute_correlation, is_pairwise=True, limits=(1, -1)),
    "disagreement": Measure(attrgetter("disagreement"), is_pairwise=True),
    "double_fault": Measure(attrgetter("neither"), is_pairwise=True, limits=(1, 0)),
    "disagreement_ratio": Measure(_compute_disagreement_ratio, is_pairwise=True),
    "entropy": Measure(_compute_entropy, uses_histograms=True),
    "kohavi_wolpert": Measure(attrgetter("kohavi_wolpert"), limits=(0, 0.25)),
    "interrater_agreement": Measure(_compute_interrater_agreement, limits=(1, -1)),
    "difficulty": Measure(
        _compute_difficulty, compute_standardized=_compute_standardized_difficulty
    ),
    "generalized": Measure(_compute_generalized),
    "coincident_failure": Measure(_compute_coincident_failure, uses_histograms=True),
    "distinct_failure": Measure(_compute_distinct_failure, uses_histograms=True),
    "overall": Measure(_compute_overall, uses_histograms=True),
    "variability": Measure(_compute_variability, uses_histograms=True),
}


def check_measures(diversity: str | Sequence[str] | None) -> list[str]:
    """Validate a selector's `diversity` parameter, and return the names in it."""
    if diversity is None:
        return []
    is_list = isinstance(diversity, list | tuple) and len(diversity) > 0
    names = list(diversity) if is_list else [cast(str, diversity)]
    for name in names:
        check_option("diversity", name, MEASURES)
    return names


class DiversityScorer:
    """The mean of the measures in `names`, for the (n_members, n_samples) labels `y_pred`.

    If `deadline` expires before all pairs are tabulated, each subset tabulates its own.
    """

    def __init__(
        self,
        y_pred: np.ndarray,
        targets: Targets,
        names: Sequence[str],
        *,
        standardize: bool = True,
        deadline: Deadline | None = None,
    ) -> None:
        self.y_pred = y_pred
        self.targets = targets
        self._names = names
        self._standardize = standardize
        measures = [MEASURES[name] for name in names]
        self._pair_measures = [measure for measure in measures if measure.is_pairwise]
        self._subset_measures = [
            measure for measure in measures if not measure.is_pairwise
        ]
        # These three are computed only if a measure reads them.
        self.error_rates = np.empty(0)
        self.disagreements = np.empty((0, 0))
        self._pair_terms: np.ndarray | None = None  # The pairwise part of the mean.
        self._is_tabulated = self._tabulate_pairs(deadline or Deadline())

    @property
    def pairwise_matrix(self) -> np.ndarray | None:
        """The diversity of each pair, if that of a subset is the mean over its pairs."""
        return None if self._subset_measures else self._pair_terms

    def score_subsets(self, masks: np.ndarray) -> np.ndarray:
        """Return the diversity of each mask, which must have two or more members."""
        if not self._is_tabulated:
            return np.array([self._score_untabulated(mask) for mask in masks])
        values = np.zeros(len(masks))
        for batch in generate_batches(len(masks), masks.shape[1], CACHE_VALUE_COUNT):
            statistics = SubsetStatistics(self, masks[batch])
            if self._pair_terms is not None:
                values[batch] += statistics.average_pairs(self._pair_terms)
            for measure in self._subset_measures:
                values[batch] += self._compute_term(measure, statistics)
        return np.clip(values, 0, 1) if self._standardize else values

    def _score_untabulated(self, mask: np.ndarray) -> float:
        scorer = DiversityScorer(
            self.y_pred[mask], self.targets, self._names, standardize=self._standardize
        )
        return scorer.score_subsets(mask[None, mask])[0]

    def _compute_term(
        self, measure: Measure, statistics: PairTable | SubsetStatistics
    ) -> np.ndarray:
        """Return the term of `measure` in the mean over all measures."""
        if not self._standardize:
            values = measure.compute(statistics)
        elif measure.compute_standardized:
            values = measure.compute_standardized(statistics)
        else:
            low, high = measure.limits
            values = (measure.compute(statistics) - low) / (high - low)
        return values / len(self._names)

    def _tabulate_pairs(self, deadline: Deadline) -> bool:
        """Compute the matrices that the measures read, and return whether time sufficed."""
        uses_rates = not all(
            measure.uses_histograms for measure in self._subset_measures
        )
        if not uses_rates and not self._pair_measures:
            return True
        y, weights, _, _ = self.targets
        total = weights.sum()

        def get_errors(batch: slice) -> np.ndarray:
            return (self.y_pred[:, batch] != y[batch]).astype(float)

        def convert_weight(weight: np.ndarray) -> np.ndarray:
            return np.where(weight > MIN_FRACTION * total, weight / total, 0.0)

        # The weight of each pair's common errors. To save memory, results overwrite it.
        matrix = compute_gram_matrix(get_errors, len(self.y_pred), weights, deadline)
        if matrix is None:
            return False
        errors = np.diag(matrix).copy()
        if uses_rates:
            self.error_rates = convert_weight(errors)
            self.disagreements = matrix.copy() if self._pair_measures else matrix
        for batch in generate_batches(len(matrix), len(matrix), CACHE_VALUE_COUNT):
            if deadline.is_expired():
                return False
            pairs = PairTable(
                both=convert_weight(
                    total - errors - errors[batch, None] + matrix[batch]
                ),
                first=convert_weight(errors - matrix[batch]),
                second=convert_weight(errors[batch, None] - matrix[batch]),
                neither=convert_weight(matrix[batch]),
            )
            if uses_rates:
                self.disagreements[batch] = pairs.disagreement
            if self._pair_measures:
                matrix[batch] = sum(
                    self._compute_term(measure, pairs)
                    for measure in self._pair_measures
                )
        if self._pair_measures:
            np.fill_diagonal(matrix, 0)
            self._pair_terms = matrix
        return True
