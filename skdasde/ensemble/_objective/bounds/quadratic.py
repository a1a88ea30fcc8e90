"""The bound on a value that is quadratic in the mask, which reads no sample."""

from functools import partial
from typing import Self

import numpy as np

from ...._metrics import Metric
from ...._utils.arrays import write_indices
from ...._utils.jit import kernel
from ..._combiners import CombinationRule
from ..._search.base import BoundFunction
from ..gram import evaluate_quadratic_forms
from ..score import SubsetScorer
from .base import ScoreBound, list_sizes


@kernel
def _sum_rows(
    mask: np.ndarray, matrix: np.ndarray, row_sums: np.ndarray
) -> tuple[int, float]:
    """Write ``s M`` into `row_sums`, and return the size of the mask s and ``s M s``."""
    members = np.empty(len(mask), np.uint64)
    size = write_indices(mask, members)
    row_sums[:] = 0.0
    for member in members[:size]:
        row = matrix[member]
        for other in range(len(row_sums)):
            row_sums[other] += row[other]
    form = 0.0
    for member in members[:size]:
        form += row_sums[member]
    return size, form


@kernel
def _bound_candidates(
    matrix: np.ndarray,
    offsets: np.ndarray,
    scales: np.ndarray,
    suffix_tree: np.ndarray,
    suffix_forms: np.ndarray,
    prefixes: np.ndarray,
) -> np.ndarray:
    """Evaluate each candidate.

    `suffix_tree` has each suffix's size, its first member, and the suffix without that.
    """
    sizes = suffix_tree[0]
    first_members = suffix_tree[1]
    parents = suffix_tree[2]
    bounds = np.empty((len(prefixes), len(suffix_forms)))
    row_sums = np.empty(len(matrix))
    cross_terms = np.zeros(len(suffix_forms))
    for prefix in range(len(prefixes)):
        prefix_size, prefix_form = _sum_rows(prefixes[prefix], matrix, row_sums)
        size_offsets = offsets[prefix_size:]
        size_scales = scales[prefix_size:]
        out = bounds[prefix]
        for suffix in range(len(suffix_forms)):
            if suffix:
                cross_terms[suffix] = (
                    cross_terms[parents[suffix]] + row_sums[first_members[suffix]]
                )
            form = prefix_form + 2 * cross_terms[suffix] + suffix_forms[suffix]
            size = sizes[suffix]
            out[suffix] = size_offsets[size] + size_scales[size] * form
    return bounds


@kernel
def _bound_sizes(
    matrix: np.ndarray,
    offsets: np.ndarray,
    scales: np.ndarray,
    max_forms: np.ndarray,
    prefixes: np.ndarray,
) -> np.ndarray:
    """Bound each suffix size by the block's largest cross terms, and its `max_forms`."""
    block_size = len(max_forms) - 1
    bounds = np.empty((len(prefixes), len(max_forms)))
    row_sums = np.empty(len(matrix))
    terms = row_sums[len(matrix) - block_size :]
    descending = np.empty(block_size)
    for prefix in range(len(prefixes)):
        prefix_size, form = _sum_rows(prefixes[prefix], matrix, row_sums)
        for index in range(block_size):
            rank = 0
            for other in range(block_size):
                is_earlier_tie = (terms[other] == terms[index]) & (other < index)
                rank += (terms[other] > terms[index]) | is_earlier_tie
            descending[rank] = terms[index]
        for suffix_size in range(block_size + 1):
            size = prefix_size + suffix_size
            max_form = form + max_forms[suffix_size]
            bounds[prefix, suffix_size] = offsets[size] + scales[size] * max_form
            form += 2 * descending[min(suffix_size, block_size - 1)]
    return bounds


class QuadraticBound(ScoreBound):
    """Bounds ``offsets[k] + scales[k] * s M s``, for a mask s of size k.

    `scales` must not be negative. Its default, ``1 / k**2``, gives minus the squared
    error of a mean from the error matrix.
    """

    block_size = 12

    def __init__(
        self,
        matrix: np.ndarray,
        offsets: np.ndarray | float = 0.0,
        scales: np.ndarray | None = None,
    ) -> None:
        self.matrix = matrix
        self.scales = 1 / list_sizes(len(matrix)) ** 2 if scales is None else scales
        self.offsets = np.full(len(self.scales), offsets)

    @classmethod
    def from_pairs(cls, matrix: np.ndarray) -> Self:
        """Bound the mean of `matrix`, whose diagonal is zero, over a subset's pairs."""
        sizes = list_sizes(len(matrix))
        return cls(matrix, scales=1 / np.maximum(sizes * (sizes - 1), 1))

    @staticmethod
    def supports_metric(rule: CombinationRule, metric: Metric) -> bool:
        return metric.loss == "squared_error" and rule.is_average

    @classmethod
    def from_scorer(
        cls, scorer: SubsetScorer, metric: Metric, penalty: float
    ) -> Self | None:
        if scorer.error_matrix is None:
            return None
        return cls(scorer.error_matrix, -penalty / list_sizes(scorer.n_members))

    @staticmethod
    def estimate_seconds(n_values: int) -> float:
        return 3.6e-9

    def prepare_suffixes(self, suffixes: np.ndarray) -> BoundFunction:
        sizes = suffixes.sum(axis=1)
        block_size = sizes[-1]
        parents = np.zeros(len(suffixes), int)
        if block_size > 1:
            codes = suffixes[:, -block_size:] @ (1 << np.arange(block_size))
            parents = np.argsort(codes)[codes & (codes - 1)]  # Without the lowest bit.
        tree = np.array([sizes, suffixes.argmax(axis=1), parents], np.uint32)
        forms = evaluate_quadratic_forms(suffixes, self.matrix, False)
        return partial(
            _bound_candidates, self.matrix, self.offsets, self.scales, tree, forms
        )

    def prepare_suffix_sizes(self, suffixes: np.ndarray) -> BoundFunction | None:
        if suffixes[-1].sum() == 1:
            return None
        sizes = suffixes.sum(axis=1)
        forms = evaluate_quadratic_forms(suffixes, self.matrix, False)
        # The suffixes are in order of size.
        max_forms = np.maximum.reduceat(forms, sizes.searchsorted(range(sizes[-1] + 1)))
        return partial(_bound_sizes, self.matrix, self.offsets, self.scales, max_forms)
