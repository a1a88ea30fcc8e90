"""The test of the null hypothesis that a feature group is unrelated to the target."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from ..._cross_validation import CrossValidationSpec
from ..._utils.arrays import draw_indices, generate_batches
from ..._utils.base import TrainingData
from .._groups import ALWAYS_KEPT, EXCLUDED, FeatureGroups
from .correlations import SampledTable
from .forest import GAIN_POWER, Forest
from .pvalues import compute_pvalues
from .samples import RankedSamples
from .shadows import (
    append_shadows,
    draw_permutations,
    draw_shifts,
    has_dependent_rows,
    remove_autocorrelation,
)
from .table import make_rank_table


@dataclass(frozen=True)
class RelevanceSettings:
    # The correlations use at most this many rows.
    max_sampled_rows: int = 2000
    # The limit on the trees times the values that they score, with the shadows'.
    max_tree_values: int = 2**32
    min_trees: int = 32
    # Outside this range of features, the shadows of each are scaled to keep their total.
    null_feature_range: tuple[int, int] = (100, 4000)
    max_shadows: int = 200
    # The row orders that the shadows draw from, for each shadow of a feature.
    row_maps_per_shadow: int = 9
    max_row_maps: int = 300
    # With more features, so many correlated ones would share each order that the count
    # of discoveries would vary tenfold between seeds. Each shadow then gets orders with a
    # total of `row_map_values` indices.
    max_sharing_features: int = 500
    row_map_values: int = 2**14
    # The columns and shadows that are scored at once.
    batch_columns: int = 512


RELEVANCE = RelevanceSettings()


class Relevance(NamedTuple):
    """Values for each group, and then for each always-kept column. NaN is unreadable."""

    importances: np.ndarray  # The forest's, which redundant features share.
    pvalues: np.ndarray
    # From the roots alone. Under the null hypothesis they are uniform.
    marginal_pvalues: np.ndarray

    @property
    def qvalues(self) -> np.ndarray:
        """The p-values, adjusted by Benjamini and Hochberg's method."""
        qvalues = self.pvalues.copy()
        is_tested = ~np.isnan(qvalues)
        qvalues[is_tested] = false_discovery_control(qvalues[is_tested])
        return qvalues


class RelevanceAnalysis:
    """Ranks and tests the feature groups of one table, on any of its samples."""

    def __init__(
        self,
        spec: CrossValidationSpec,
        data: TrainingData,
        groups: FeatureGroups,
        rng: np.random.Generator,
    ) -> None:
        self._rng = rng
        is_kept = groups.group_indices == ALWAYS_KEPT
        # The index in a `Relevance` of each column of X.
        self._result_indices = np.where(
            is_kept, groups.count + is_kept.cumsum() - 1, groups.group_indices
        )
        self._n_results = groups.count + groups.n_kept
        columns = np.flatnonzero(groups.group_indices != EXCLUDED)
        self.samples = samples = RankedSamples(spec, data, columns, rng)
        self._owners = self._result_indices[samples.source_columns]
        self._unreadable = self._result_indices[
            np.setdiff1d(columns, samples.source_columns)
        ]

    def to_column_values(self, values: np.ndarray) -> np.ndarray:
        """Convert a field of `Relevance` to a value for each column; NaN if excluded."""
        return np.append(values, [np.nan, np.nan])[self._result_indices]

    def has_undeclared_dependence(self) -> bool:
        """Return whether adjacent rows look dependent, though the shadows assume not."""
        samples = self.samples
        if samples.has_groups or samples.is_time_series:
            return False
        rows = pd.unique(samples.row_indices)  # In the samples' order.
        rows = rows[~pd.Index(samples.block_indices[rows]).duplicated()]
        (target,) = samples.draw_targets(rows, 1, np.random.default_rng(0))
        return has_dependent_rows(samples.ranks[rows], target)

    def test_groups(
        self,
        n_trees: int,
        n_shadows: int,
        train_indices: np.ndarray | None = None,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> Relevance:
        """Analyze the samples at `train_indices`, or all.

        The p-values are 1 without shadows, and for the groups after `should_stop()`.
        """
        samples = self.samples
        rows, weights = samples.find_rows(train_indices)
        importances = np.zeros(self._n_results)
        pvalues, marginal_pvalues = np.ones((2, self._n_results))
        if len(rows) and len(self._owners):
            ranks = samples.ranks[rows]
            n_shadows = _count_shadows(n_shadows, self._n_results)
            max_trees = RELEVANCE.max_tree_values // (ranks.size * (n_shadows + 1))
            n_trees = min(n_trees, max(max_trees, RELEVANCE.min_trees))
            targets = samples.draw_targets(rows, n_trees, self._rng)
            blocks = pd.factorize(samples.block_indices[rows])[0]
            # A large block would otherwise dominate the gains of all shadows.
            weights = weights / np.sqrt(np.bincount(blocks)[blocks])
            weights = (weights / weights.mean()).astype(np.float32)
            forest = Forest(ranks, targets, weights, self._rng)
            np.add.at(importances, self._owners, forest.importances)
            if n_shadows:
                if samples.is_time_series:
                    ranks = make_rank_table(remove_autocorrelation(ranks)).ranks.copy()
                    targets = remove_autocorrelation(targets.T).T.copy()
                    forest = Forest(ranks, targets, weights, self._rng)
                gains = self._compute_gains(
                    forest, ranks, blocks, n_shadows, should_stop
                )
                pvalues, marginal_pvalues = compute_pvalues(gains)
        pvalues[self._unreadable] = np.nan
        return Relevance(importances, pvalues, marginal_pvalues)

    def sample_table(self, train_indices: np.ndarray | None = None) -> SampledTable:
        """Return some of the samples at `train_indices`, for correlations."""
        samples = self.samples
        rows, _ = samples.find_rows(train_indices)
        rows = rows[draw_indices(len(rows), RELEVANCE.max_sampled_rows)]
        target = (
            samples.draw_targets(rows, 1, self._rng)[0] if len(rows) else np.zeros(0)
        )
        return SampledTable(samples.ranks[rows], target, self._owners, self._n_results)

    def _compute_gains(
        self,
        forest: Forest,
        ranks: np.ndarray,
        blocks: np.ndarray,
        n_shadows: int,
        should_stop: Callable[[], bool],
    ) -> np.ndarray:
        """Return both statistics of each group and its shadows, in the last dimension."""
        rng = self._rng
        n_maps = min(RELEVANCE.row_maps_per_shadow * n_shadows, RELEVANCE.max_row_maps)
        if self._n_results > RELEVANCE.max_sharing_features:
            n_maps = max(n_maps, n_shadows * RELEVANCE.row_map_values // len(ranks))
        if self.samples.is_time_series:
            row_maps = draw_shifts(len(ranks), n_maps, rng)
        else:
            row_maps = draw_permutations(blocks, n_maps, rng)
        row_maps = np.ascontiguousarray(row_maps.T, np.uint32)
        # The columns of a group share their row orders, and so stay together.
        first_maps = rng.integers(n_maps - n_shadows + 1, size=self._n_results)
        gains = np.zeros((self._n_results, 2, n_shadows + 1))
        indices = np.arange(ranks.shape[1])
        for batch in generate_batches(
            len(indices), n_shadows + 1, RELEVANCE.batch_columns
        ):
            if should_stop():
                break
            owners = self._owners[batch]
            table = append_shadows(
                ranks[:, batch].T.copy(), row_maps, first_maps[owners], n_shadows
            )
            values = forest.compute_gains(table, indices[batch].repeat(n_shadows + 1))
            np.add.at(gains, owners, values.reshape(2, len(owners), -1).swapaxes(0, 1))
        return gains.swapaxes(0, 1) ** (1 / GAIN_POWER)


def _count_shadows(nominal_count: int, n_features: int) -> int:
    total = nominal_count * np.clip(n_features, *RELEVANCE.null_feature_range)
    return min(ceil(total / n_features), RELEVANCE.max_shadows)
