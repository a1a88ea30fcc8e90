"""Rank correlations, which find redundant groups and those that the test can miss.

These tests assume independent rows, so they yield only a few candidates for the selector,
and no p-values.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from ..._utils.arrays import divide_safely, generate_batches
from .table import MAX_RANK

NORMAL_SCORES = ndtri((np.arange(MAX_RANK + 1) + 0.5) / (MAX_RANK + 1))


@dataclass(frozen=True)
class CorrelationSettings:
    # The probability that a given noise group is a proxy, or that a step finds any noise.
    max_pvalue: float = 0.01
    # With more groups, that probability falls, so that noise proxies stay few.
    max_uncorrected_groups: int = 400
    max_leading_groups: int = 128
    max_leading_columns: int = 512
    proxies_per_group: int = 2
    # The time for pairs is quadratic in the columns.
    max_paired_columns: int = 600
    max_new_groups: int = 8  # From the pairs, or from one step of complements.
    max_complement_steps: int = 4
    max_regressors: int = 64
    # The top groups that are reordered by redundancy.
    max_reordered_groups: int = 64
    # A smaller unexplained fraction of the variance is rounding error.
    min_residual_variance: float = 1e-4


CORRELATIONS = CorrelationSettings()


@dataclass(frozen=True)
class SampledTable:
    """Ranks, a centered target, and the index of each column's group."""

    ranks: np.ndarray
    target: np.ndarray
    owners: np.ndarray
    n_groups: int

    def find_proxies(self, relevant_groups: np.ndarray) -> np.ndarray:
        """Return the other groups that correlate most with the first `relevant_groups`.

        Such a group is probably related to the target too, if too weakly for the test, or
        else can cancel a relevant group's noise.
        """
        leading_groups = relevant_groups[: CORRELATIONS.max_leading_groups]
        columns = np.flatnonzero(np.isin(self.owners, leading_groups))
        if not len(columns) or not len(self.ranks):
            return np.zeros(0, int)
        leaders = _normalize_columns(
            self.ranks[:, columns[: CORRELATIONS.max_leading_columns]]
        )
        z_scores = self._score_groups(leaders)
        z_scores[relevant_groups] = 0
        max_count = CORRELATIONS.proxies_per_group * len(relevant_groups)
        factor = max(self.n_groups / CORRELATIONS.max_uncorrected_groups, 1) ** 2
        return _select_significant(z_scores, factor * leaders.shape[1], max_count)

    def _score_groups(self, others: np.ndarray) -> np.ndarray:
        """Return each group's highest z-score with any of the centered columns `others`."""
        z_scores = np.zeros(self.n_groups)
        for batch in generate_batches(len(self.owners), len(self.ranks)):
            scores = _score_products(others, _normalize_columns(self.ranks[:, batch]))
            np.maximum.at(z_scores, self.owners[batch], scores.max(axis=0))
        return z_scores

    def find_complements(self, relevant_groups: np.ndarray) -> np.ndarray:
        """Return other groups that correlate with what `relevant_groups` leave unexplained.

        Strong groups can hide a weak one, so each step adds those that it finds.
        """
        known_groups = relevant_groups
        # Normal scores are closer to linear in most measurements than ranks are.
        target = ndtri(rankdata(self.target) / (len(self.target) + 1))
        target -= target.mean() if len(target) else 0
        for _ in range(CORRELATIONS.max_complement_steps):
            columns = np.flatnonzero(np.isin(self.owners, known_groups))
            if len(columns) >= min(CORRELATIONS.max_regressors, len(self.ranks) // 4):
                break
            regressors = _normalize_columns(NORMAL_SCORES[self.ranks[:, columns]])
            residuals = target - regressors @ np.linalg.lstsq(regressors, target)[0]
            z_scores = self._score_groups(residuals[:, None].astype(np.float32))
            z_scores[known_groups] = 0
            new_groups = _select_significant(
                z_scores, len(self.owners), CORRELATIONS.max_new_groups
            )
            if not len(new_groups):
                break
            known_groups = np.append(known_groups, new_groups)
        return known_groups[len(relevant_groups) :]

    def demote_redundant(self, order: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Reorder the top of `order`, so that near-duplicates do not fill small subsets.

        Each step takes the group with the highest score times the fraction of its variance
        that the earlier groups leave unexplained. A group's first column represents it.
        """
        if not len(order) or not self.ranks.size:
            return order
        top = order[: CORRELATIONS.max_reordered_groups]
        first_columns = (self.owners == top[:, None]).argmax(axis=1)
        is_readable = np.isin(top, self.owners)
        columns = _normalize_columns(self.ranks[:, first_columns]) * is_readable
        gram = (columns.T @ columns).astype(float)
        np.fill_diagonal(gram, 1 + CORRELATIONS.min_residual_variance)
        is_remaining, indices = np.ones(len(top), bool), []
        for _ in top:
            index = np.where(is_remaining, scores[top] * gram.diagonal(), -1).argmax()
            gram -= np.outer(gram[index], gram[index] / gram[index, index])
            is_remaining[index] = False
            indices.append(index)
        return np.append(top[indices], order[len(top) :])

    def find_pairs(self, relevant_groups: np.ndarray) -> np.ndarray:
        """Return other groups that matter with a partner: in a product or a difference."""
        n_samples, n_columns = self.ranks.shape
        if not 1 < n_columns <= CORRELATIONS.max_paired_columns or not n_samples:
            return np.zeros(0, int)
        columns = _normalize_columns(self.ranks)
        target = _normalize_columns(self.target[:, None])
        product_scores = _score_products(columns * target, columns)
        # Each column's correlation with the target, after regression on the other column.
        gram, correlations = columns.T @ columns, columns.T @ target
        variances = np.maximum(1 - gram**2, CORRELATIONS.min_residual_variance)
        partial = np.abs(correlations - gram * correlations.T) / np.sqrt(variances)
        difference_scores = np.minimum(partial, partial.T) * np.sqrt(n_samples)
        pair_scores = np.maximum(product_scores, difference_scores)
        np.fill_diagonal(pair_scores, 0)
        z_scores = np.zeros(self.n_groups)
        np.maximum.at(z_scores, self.owners, pair_scores.max(axis=1))
        z_scores[relevant_groups] = 0
        return _select_significant(z_scores, n_columns**2, CORRELATIONS.max_new_groups)


def _normalize_columns(columns: np.ndarray) -> np.ndarray:
    centered = columns - columns.mean(axis=0, dtype=np.float32)
    norms = np.sqrt(np.einsum("ij,ij->j", centered, centered))
    centered /= np.where(norms > 0, norms, 1)
    return centered


def _score_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a z-score for each pair of columns, whose product has mean 0 under the null.

    It takes the larger of two variances. For rare values, that under independence is too
    small if they coincide, and the observed one is too small if they do not.
    """
    first_squares, second_squares = first**2, second**2
    expected = np.outer(first_squares.mean(axis=0), second_squares.sum(axis=0))
    variances = np.maximum(expected, first_squares.T @ second_squares)
    return divide_safely(np.abs(first.T @ second), np.sqrt(variances))


def _select_significant(
    z_scores: np.ndarray, n_tests: float, max_count: int
) -> np.ndarray:
    indices = np.argsort(-z_scores, kind="stable")[:max_count]
    return indices[z_scores[indices] > -ndtri(CORRELATIONS.max_pvalue / 2 / n_tests)]
