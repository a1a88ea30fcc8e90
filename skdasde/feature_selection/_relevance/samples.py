"""The samples that the relevance test uses, as the rows of a rank table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.base import is_classifier

from ..._cross_validation import CrossValidationSpec
from ..._utils.arrays import divide_safely
from ..._utils.base import TrainingData
from ..._utils.dataframes import NUMERIC_KINDS, encode_table, take_columns, take_rows
from ..._utils.splits import Split
from ..._utils.validation import is_structured
from .table import hash_rows, make_rank_table


@dataclass(frozen=True)
class SampleSettings:
    # A larger table is subsampled to `max_values`, within these sample counts.
    max_values: int = 2**25
    min_samples: int = 2000
    max_samples: int = 20_000
    # One heavy row would hide all others. So its weight is capped at this fraction of the
    # total, or at this multiple of the mean if that is more.
    max_weight_fraction: float = 0.01
    min_weight_cap: float = 5
    # With at most this many possible rows, equal rows are coincidences, not replicates.
    max_coincident_rows: int = 32


SAMPLES = SampleSettings()


class RankedSamples:
    """The ranks of some `columns` of X, and the target.

    Sample ``sample_indices[i]`` is in row ``row_indices[i]``. Repeated samples share a
    row, and so equal a weight. Unless they are a time series, the rows are sorted by their
    content, so that no result depends on the samples' order.

    Rows with equal `block_indices` are dependent: they are in one of the user's `groups`,
    or else have equal features.
    """

    def __init__(
        self,
        spec: CrossValidationSpec,
        data: TrainingData,
        columns: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.is_time_series = _is_time_ordered(spec.splits)
        self.has_groups = data.groups is not None
        is_labels = spec.y.dtype.kind not in NUMERIC_KINDS and not is_structured(spec.y)
        self._has_classes = is_classifier(spec.estimator) or is_labels
        y = _encode_target(spec.y, self._has_classes)
        weights = spec.get_score_weights() if data.weights is None else data.weights
        self.sample_indices = indices = self._draw_samples(
            y, weights, len(columns), rng
        )
        self._weights, y = weights[indices], y[indices]
        X = take_rows(spec.X, indices)
        X = X if len(columns) == X.shape[1] else take_columns(X, columns)

        table = make_rank_table(X)
        blocks = table.row_hashes
        self.row_indices = first_samples = np.arange(len(indices))
        if data.groups is not None:
            blocks = data.groups[indices]
        elif self.is_time_series or _has_few_possible_rows(table.ranks):
            blocks = first_samples
        else:
            keys = blocks + hash_rows(y.reshape(len(y), -1).T)
            _, first_samples, self.row_indices = np.unique(
                keys, return_index=True, return_inverse=True
            )
        ranks = table.ranks[first_samples]
        # Repeated samples have shifted the ranks.
        if len(first_samples) < len(indices):
            table = make_rank_table(take_rows(X, first_samples))
            ranks = table.ranks

        order = np.arange(len(ranks))
        if not self.is_time_series:
            order = np.lexsort(
                [*y[first_samples].reshape(len(ranks), -1).T, hash_rows(ranks.T)]
            )
        self.row_indices = order.argsort()[self.row_indices]
        self.block_indices = pd.factorize(blocks[first_samples[order]])[0]
        y = y[first_samples[order]]
        self._y = pd.factorize(y)[0] if self._has_classes else y
        column_order = rng.permutation(ranks.shape[1])  # A node reads adjacent columns.
        self.ranks = ranks[order].take(column_order, axis=1)
        self.source_columns = columns[table.source_columns[column_order]]

    def _draw_samples(
        self,
        y: np.ndarray,
        weights: np.ndarray,
        n_features: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return the sorted samples with a weight. A subsample keeps rare classes whole."""
        indices = np.flatnonzero(weights > 0)
        max_count = max(SAMPLES.max_values // n_features, SAMPLES.min_samples)
        max_count = min(max_count, SAMPLES.max_samples)
        if len(indices) <= max_count:
            return indices
        indices = rng.permutation(indices)
        if self._has_classes:
            counts = pd.Series(indices).groupby(y[indices]).cumcount().to_numpy()
            indices = indices[counts.argsort(kind="stable")]
        return np.sort(indices[:max_count])

    def find_rows(
        self, train_indices: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the samples at `train_indices`, or all, and their weights."""
        weights = self._weights
        if train_indices is not None:
            weights = weights * np.isin(self.sample_indices, train_indices)
        totals = np.bincount(self.row_indices, weights)
        rows = np.flatnonzero(totals)
        fraction = max(
            SAMPLES.max_weight_fraction, SAMPLES.min_weight_cap / max(len(rows), 1)
        )
        return rows, totals[rows].clip(max=fraction * totals.sum())

    def draw_targets(
        self, rows: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return standardized random combinations of the classes or the targets' ranks."""
        y = self._y[rows]
        if self._has_classes:
            targets = rng.normal(size=(count, self._y.max() + 1))[:, y]
        else:
            targets = rng.normal(size=(count, y.shape[1])) @ rankdata(y, axis=0).T
        targets -= targets[:, :1].copy()  # Makes a constant target exactly 0.
        targets -= targets.mean(axis=1, keepdims=True)
        targets = divide_safely(targets, targets.std(axis=1, keepdims=True))
        return np.ascontiguousarray(targets, np.float32)


def _encode_target(y: np.ndarray, has_classes: bool) -> np.ndarray:
    """Return class indices, or a column of numbers for each target or field."""
    if fields := y.dtype.names:
        return np.nan_to_num(np.hstack([encode_table(y[f][:, None]) for f in fields]))
    return pd.factorize(y, sort=True)[0] if has_classes else y.reshape(len(y), -1)


def _is_time_ordered(splits: Sequence[Split]) -> bool:
    """Return whether there are several splits, each testing on later samples only."""
    return len(splits) > 1 and all(
        split.train.max(initial=-1) < split.test.min() for split in splits
    )


def _has_few_possible_rows(ranks: np.ndarray) -> bool:
    count = 1
    for column in ranks.T:
        count *= len(np.unique(column))
        if count > SAMPLES.max_coincident_rows:
            return False
    return True
