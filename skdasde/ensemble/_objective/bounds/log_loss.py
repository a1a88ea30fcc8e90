"""The bound on the log loss of a mean, which reads only the true class's probability."""

from functools import partial
from typing import Self

import numpy as np

from ...._metrics import Metric, Targets
from ...._metrics.classification import EPSILON
from ...._utils.arrays import CACHE_VALUE_COUNT, generate_batches
from ...._utils.jit import kernel
from ..._combiners import CombinationRule
from ..._outputs import MemberPredictions
from ..._search.base import BoundFunction
from ..score import SubsetScorer
from .base import (
    ScoreBound,
    choose_block_size,
    gather_probabilities,
    round_up,
    sum_suffixes,
)

VECTOR_WIDTH = 32
# The suffixes' sums for this many samples stay in the CPU cache for all prefixes.
BATCH_SAMPLES = 512
# Below these limits, a product with one more factor does not overflow.
MAX_FLOAT32_PRODUCT = 1e21
MAX_FLOAT64_PRODUCT = 1e200
# The relative error of a float32 operation, and their number for a sample besides its sum.
FLOAT32_ERROR = 6e-8
N_OPERATIONS = 8


@kernel
def _sum_logarithms(
    probabilities: np.ndarray,
    weights: np.ndarray,
    suffix_sums: np.ndarray,
    suffix_sizes: np.ndarray,
    prefixes: np.ndarray,
) -> np.ndarray:
    """Return the weighted sum of ``log(p + s)``, for prefix sums p and suffix sums s.

    `suffix_sums` is (n_samples, n_suffixes), with padding. Samples of equal weight take
    one logarithm, of the product of their ``p * (1 + s / p)``.
    """
    totals = np.zeros((len(prefixes), len(suffix_sizes)))
    max_suffix_size = suffix_sizes[-1]
    products = np.ones(suffix_sums.shape[1], np.float32)
    for start in range(0, len(suffix_sums), BATCH_SAMPLES):
        batch_sums = suffix_sums[start : start + BATCH_SAMPLES]
        batch_weights = weights[start : start + BATCH_SAMPLES]
        n_samples = len(batch_sums)
        prefix_sums = np.empty(n_samples, np.float32)
        inverses = np.empty(n_samples, np.float32)
        for prefix in range(len(prefixes)):
            prefix_sums[:] = 0
            size = 0
            for member in range(prefixes.shape[1]):
                if prefixes[prefix, member]:
                    size += 1
                    values = probabilities[member, start:]
                    for i in range(n_samples):
                        prefix_sums[i] += values[i]
            for i in range(n_samples):
                prefix_sums[i] += np.float32(EPSILON * (size + max_suffix_size))
                inverses[i] = np.float32(1) / prefix_sums[i]
            out = totals[prefix]
            prefix_product = max_product = 1.0
            for i in range(n_samples):
                inverse = inverses[i]
                for suffix in range(len(products)):
                    products[suffix] *= np.float32(1) + batch_sums[i, suffix] * inverse
                prefix_product *= np.float64(prefix_sums[i])
                max_product *= 1 + max_suffix_size * np.float64(inverse)
                if (
                    i == n_samples - 1
                    or batch_weights[i + 1] != batch_weights[i]
                    or max_product > MAX_FLOAT32_PRODUCT
                    or not 1 / MAX_FLOAT64_PRODUCT
                    < prefix_product
                    < MAX_FLOAT64_PRODUCT
                ):
                    for suffix in range(len(out)):
                        product = np.float64(products[suffix]) * prefix_product
                        out[suffix] += batch_weights[i] * np.log(product)
                    products[:] = 1
                    prefix_product = max_product = 1.0
    return totals


class LogLossBound(ScoreBound):
    """Computes the score in float32, and adds the largest rounding error."""

    def __init__(self, terms: MemberPredictions, targets: Targets) -> None:
        order = np.argsort(targets.weights, kind="stable")
        self._weights = targets.weights[order] / targets.weights.sum()
        self._probabilities = gather_probabilities(
            terms.table, terms.implied, targets.y[order], order
        )
        self.block_size = choose_block_size(len(order), max_values=2**25, max_size=8)

    @staticmethod
    def supports_metric(rule: CombinationRule, metric: Metric) -> bool:
        return metric.loss == "log_loss" and rule.is_average

    @classmethod
    def from_scorer(cls, scorer: SubsetScorer, metric: Metric, penalty: float) -> Self:
        return cls(scorer.combiner.terms, scorer.targets)

    def prepare_suffixes(self, suffixes: np.ndarray) -> BoundFunction:
        n_samples, n_suffixes = len(self._weights), len(suffixes)
        sums = np.zeros((n_samples, round_up(n_suffixes, VECTOR_WIDTH)), np.float32)
        for batch in generate_batches(n_samples, n_suffixes, CACHE_VALUE_COUNT):
            probabilities = self._probabilities[:, batch]
            sums[batch, :n_suffixes] = sum_suffixes(probabilities, suffixes).T
        return partial(self._bound_candidates, sums, suffixes.sum(axis=1))

    def _bound_candidates(
        self, suffix_sums: np.ndarray, suffix_sizes: np.ndarray, prefixes: np.ndarray
    ) -> np.ndarray:
        bounds = _sum_logarithms(
            self._probabilities, self._weights, suffix_sums, suffix_sizes, prefixes
        )
        sizes = np.maximum(prefixes.sum(axis=1)[:, None] + suffix_sizes, 1)
        bounds += (sizes + N_OPERATIONS) * FLOAT32_ERROR - np.log(sizes)
        return bounds
