"""The rules that combine the members' predictions, and their table.

Each rule has a NumPy definition, with which a loaded model predicts without compiling. A
search uses the rule's kernel if it has one, which is twice as fast for each subset.
"""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._outputs import MemberPredictions, ResponseMethod, encode_one_hot
from .kernels import (
    CHOQUET,
    MEDIAN,
    SUGENO,
    combine_by_extreme,
    combine_by_rank,
    combine_by_sum,
    solve_lambda,
)

# The least probability in a product, so that one zero does not exclude a class.
MIN_PRODUCT_FACTOR = 1e-15


class Statistic(Enum):
    """The statistics of a class's terms for which the searches have upper bounds."""

    SUM = auto()
    PRODUCT = auto()
    MEDIAN = auto()
    MIN = auto()
    MAX = auto()


class CombinationRule(NamedTuple):
    """How the members' predictions become the ensemble's scores for each class.

    `encode` turns predictions into terms, if these differ. `reduce` takes (n_members,
    n_classes, n_samples) terms, and returns non-negative (n_classes, n_samples) scores.
    These are then normalized. In regression, n_classes is 1 and the result is the value.
    `kernel` does the same for many subsets: it takes the terms' `table` and `implied`,
    and the masks. Both also take `densities` if `uses_densities`.
    """

    reduce: Callable[..., Any]
    kernel: Callable[..., np.ndarray] | None = None
    statistic: Statistic | None = None
    encode: Callable[[MemberPredictions], np.ndarray] | None = None
    is_weighted: bool = False  # Each member's terms are scaled by its log-odds.
    uses_densities: bool = False
    supports_regression: bool = False

    @property
    def is_average(self) -> bool:
        """Whether the result is the unweighted mean of the terms."""
        return self.statistic is Statistic.SUM and not self.is_weighted

    @property
    def is_additive(self) -> bool:
        """Whether the class with the largest sum of terms is predicted."""
        return self.statistic in (Statistic.SUM, Statistic.PRODUCT)

    @property
    def counts_votes(self) -> bool:
        return self.encode is _encode_votes

    @property
    def needs_accuracies(self) -> bool:
        return self.is_weighted or self.uses_densities

    @property
    def response_methods(self) -> ResponseMethod:
        """The members' methods that the rule needs."""
        if not self.counts_votes:
            return ResponseMethod.PREDICT_PROBA
        if self.is_weighted:  # If all weights are zero, the mean probability is used.
            return ResponseMethod.PREDICT | ResponseMethod.PREDICT_PROBA
        return ResponseMethod.PREDICT

    def get_labels(self, predictions: MemberPredictions) -> np.ndarray:
        """Return the class indices from which the members' accuracies are computed."""
        if self.counts_votes:
            return predictions.get_labels()
        return predictions.find_top_classes()


def _encode_votes(predictions: MemberPredictions) -> np.ndarray:
    return encode_one_hot(predictions.get_labels(), predictions.shape[1])


def _encode_borda_points(predictions: MemberPredictions) -> np.ndarray:
    """Give 1 point for each less probable class and 0.5 for a tie, scaled to sum to 1."""
    proba = predictions.expand_classes()
    n_classes = proba.shape[1]
    net_wins = sum(np.sign(proba - proba[:, [index]]) for index in range(n_classes))
    return (net_wins + n_classes - 1) / (n_classes * (n_classes - 1))


def _encode_logarithms(predictions: MemberPredictions) -> np.ndarray:
    return np.log(np.maximum(predictions.expand_classes(), MIN_PRODUCT_FACTOR))


def _compute_scaled_exp(log_sums: np.ndarray) -> np.ndarray:
    """Exponentiate (..., n_classes, n_samples) in place, with a maximum of 1 a sample."""
    log_sums -= log_sums.max(axis=-2, keepdims=True)
    return np.exp(log_sums, out=log_sums)


def _reduce_product(logarithms: np.ndarray) -> np.ndarray:
    return _compute_scaled_exp(logarithms.sum(axis=0))


def _combine_by_product(
    table: np.ndarray, implied: int, masks: np.ndarray
) -> np.ndarray:
    return _compute_scaled_exp(combine_by_sum(table, implied, masks))


def _combine_by_median(
    table: np.ndarray, implied: int, masks: np.ndarray
) -> np.ndarray:
    return combine_by_rank(table, implied, masks, np.ones(len(table)), MEDIAN)


def _compute_fuzzy_measures(
    terms: np.ndarray, densities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms in descending order, and the λ-measure of each prefix."""
    order = np.argsort(-terms, axis=0)
    root = solve_lambda.function(densities)
    measures = densities[order] if len(terms) > 1 else np.ones_like(terms)
    for previous, current in pairwise(measures):
        current *= 1 + root * previous
        current += previous
    return np.take_along_axis(terms, order, axis=0), measures


def _reduce_sugeno(terms: np.ndarray, densities: np.ndarray) -> np.ndarray:
    return np.minimum(*_compute_fuzzy_measures(terms, densities)).max(axis=0)


def _reduce_choquet(terms: np.ndarray, densities: np.ndarray) -> np.ndarray:
    descending, measures = _compute_fuzzy_measures(terms, densities)
    return (descending * np.diff(measures, axis=0, prepend=0)).sum(axis=0)


_make_sum_rule = partial(
    CombinationRule, partial(np.sum, axis=0), combine_by_sum, Statistic.SUM
)
COMBINERS = {
    "mean": _make_sum_rule(supports_regression=True),
    "majority": _make_sum_rule(_encode_votes),
    "weighted_majority": _make_sum_rule(_encode_votes, is_weighted=True),
    "product": CombinationRule(
        _reduce_product, _combine_by_product, Statistic.PRODUCT, _encode_logarithms
    ),
    "min": CombinationRule(
        partial(np.min, axis=0),
        partial(combine_by_extreme, is_max=False),
        Statistic.MIN,
    ),
    "max": CombinationRule(
        partial(np.max, axis=0), partial(combine_by_extreme, is_max=True), Statistic.MAX
    ),
    "median": CombinationRule(
        partial(np.median, axis=0),
        _combine_by_median,
        Statistic.MEDIAN,
        supports_regression=True,
    ),
    "borda": _make_sum_rule(_encode_borda_points),
    "weighted_borda": _make_sum_rule(_encode_borda_points, is_weighted=True),
    "sugeno": CombinationRule(
        _reduce_sugeno, partial(combine_by_rank, rule=SUGENO), uses_densities=True
    ),
    "choquet": CombinationRule(
        _reduce_choquet, partial(combine_by_rank, rule=CHOQUET), uses_densities=True
    ),
}
