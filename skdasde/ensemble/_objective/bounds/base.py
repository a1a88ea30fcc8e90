"""The interface of a bound on a score, and what its implementations share."""

from abc import abstractmethod
from typing import Self

import numpy as np

from ...._metrics import Metric
from ...._metrics.classification import EPSILON
from ...._utils.jit import kernel
from ..._combiners import CombinationRule
from ..._combiners.kernels import locate_class
from ..._search.base import UpperBound
from ..score import SubsetScorer

# The precision of a *margin*, which is one class's term less another's. Integers add
# exactly, so sums can be updated incrementally. The sum of 10,000 members fits an int32.
MARGIN_BITS = 17


class ScoreBound(UpperBound):
    """An upper bound on a compiled metric."""

    @staticmethod
    @abstractmethod
    def supports_metric(rule: CombinationRule, metric: Metric) -> bool:
        """Return whether it can bound `metric` for the combination `rule`."""

    @classmethod
    @abstractmethod
    def from_scorer(
        cls, scorer: SubsetScorer, metric: Metric, penalty: float
    ) -> Self | None:
        """Return the bound, or None if the data of `scorer` is outside its limits.

        The key is the score of k members less ``penalty / k``. A bound for a metric that
        is never the default objective may ignore `penalty`.
        """

    @staticmethod
    def estimate_seconds(n_values: int) -> float | None:
        """Return an exhaustive search's time for a subset, if it rules out nearly all.

        `n_values` is n_samples * n_classes.
        """
        return None


def list_sizes(n_members: int) -> np.ndarray:
    """Return each size that a candidate can have, as a divisor: with 1 in place of 0.

    The size of an invalid candidate, which counts a member twice, can exceed `n_members`.
    """
    return np.maximum(np.arange(n_members + 2), 1)


def compute_sum_rtol(n_terms: int) -> float:
    """Return the relative error of a sum without cancellation, and four more operations."""
    return (n_terms + 4) * EPSILON


def choose_block_size(suffix_values: int, *, max_values: int, max_size: int) -> int:
    """Return the largest block whose subsets, of `suffix_values` each, fit `max_values`."""
    return int(np.clip(np.log2(max_values / max(suffix_values, 1)), 1, max_size))


def round_up(length: int, multiple: int) -> int:
    """Round `length` up to a `multiple`, so that a vectorized loop has no remainder."""
    return -(-length // multiple) * multiple


def quantize_margins(margins: np.ndarray, unit: float = 1.0) -> np.ndarray:
    """Round `margins`, of at most `unit`, up to integers of `MARGIN_BITS` bits."""
    return np.ceil(margins * (2**MARGIN_BITS / unit)).astype(np.int32)


def sum_suffixes(values: np.ndarray, suffixes: np.ndarray) -> np.ndarray:
    """Sum the (n_members, n) `values` over each suffix, as (n_suffixes, n)."""
    block = suffixes[-1]
    if block.sum() == 1:  # After the empty mask, the suffixes are the last members.
        return np.vstack([np.zeros_like(values[:1]), values[1 - len(suffixes) :]])
    return (suffixes[:, block] @ values[block].astype(float)).astype(values.dtype)


@kernel
def update_sums(
    sums: np.ndarray, summed_mask: np.ndarray, mask: np.ndarray, values: np.ndarray
) -> int:
    """Change `sums` of `values` from being over `summed_mask` to being over `mask`.

    Copy `mask` into `summed_mask`, and return its size.
    """
    size = 0
    for member in range(len(mask)):
        size += mask[member]
        if summed_mask[member] != mask[member]:
            summed_mask[member] = mask[member]
            row = values[member]
            sign = np.int32(1 if mask[member] else -1)
            for i in range(len(sums)):
                sums[i] += sign * row[i]
    return size


@kernel
def gather_probabilities(
    table: np.ndarray, implied: int, labels: np.ndarray, sample_indices: np.ndarray
) -> np.ndarray:
    """Return the float32 probability of each label at its sample, as (n_members, n)."""
    probabilities = np.empty((len(table), len(labels)), np.float32)
    for member in range(len(table)):
        for i in range(len(labels)):
            column, offset, sign = locate_class(implied, labels[i])
            value = table[member, column, sample_indices[i]]
            probabilities[member, i] = offset + sign * value
    return probabilities
