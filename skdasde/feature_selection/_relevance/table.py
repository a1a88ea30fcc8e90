"""The conversion of any table to one-byte ranks."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from ..._utils.arrays import generate_batches, select_evenly_spaced
from ..._utils.dataframes import (
    is_frame,
    iter_columns,
    to_dense,
    to_frame,
    to_numeric_array,
)
from ..._utils.jit import kernel


@dataclass(frozen=True)
class TableSettings:
    n_quantiles: int = 64
    # A categorical column gets an indicator for each of its most frequent levels.
    max_levels: int = 64
    # Text with more distinct values than this fraction of its cells has no categories.
    max_level_fraction: float = 0.5
    # Text with this fraction of numbers is numeric, and its other cells are missing.
    min_numeric_fraction: float = 0.9


TABLE = TableSettings()
MAX_RANK = 2 * TABLE.n_quantiles


class RankTable(NamedTuple):
    """A column of X has one column in `ranks`, several if categorical, or none."""

    # Of shape (n_samples, n_rank_columns). Missing values rank lowest.
    ranks: np.ndarray
    source_columns: np.ndarray  # The index in X of each column of `ranks`.
    row_hashes: np.ndarray  # Equal for the rows whose readable values are equal.


def make_rank_table(X: Any) -> RankTable:
    """Rank the columns of a dense, sparse or mixed table, in batches."""
    n_samples = X.shape[0]
    quantile_indices = select_evenly_spaced(n_samples, TABLE.n_quantiles)
    row_hashes = np.zeros(n_samples, np.uint64)
    ranks, source_columns = [np.zeros((0, n_samples), np.uint8)], [np.zeros(0, int)]
    for sources, batch in _iter_numeric_batches(X):
        # Adding zero converts -0.0, which has other bits than 0.0.
        columns = np.add(batch.T, 0.0, dtype=float, order="C")
        columns[np.isnan(columns)] = -np.inf
        quantiles = np.sort(columns).take(quantile_indices, axis=1)
        ranks.append(_compute_ranks(columns, quantiles))
        source_columns.append(sources)
        row_hashes += hash_rows(columns, seed=len(ranks))
    return RankTable(np.vstack(ranks).T, np.concatenate(source_columns), row_hashes)


def hash_rows(columns: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return a hash of each row. `columns` is the transposed table."""
    multipliers = np.random.default_rng(seed).integers(
        2**63, size=len(columns), dtype=np.uint64
    )
    hashes = np.zeros(columns.shape[1], np.uint64)
    for batch in generate_batches(*columns.shape):
        cell_hashes = pd.util.hash_array(columns[batch].ravel()).reshape(
            -1, len(hashes)
        )
        hashes += np.einsum("j,ji->i", 2 * multipliers[batch] + 1, cell_hashes)
    return hashes


def _iter_numeric_batches(X: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices in X of some columns, and their values as (n_samples, n)."""
    n_samples, n_features = X.shape
    is_categorical = np.zeros(n_features, bool)
    matrix = None
    if is_frame(X):
        dtypes = to_frame(X).schema.dtypes()
        is_categorical[:] = [isinstance(d, nw.Categorical | nw.Enum) for d in dtypes]
    if not is_categorical.any():
        matrix = X.tocsc() if sparse.issparse(X) else to_numeric_array(X)
    if matrix is not None:
        for batch in generate_batches(n_features, n_samples):
            yield np.arange(n_features)[batch], to_dense(matrix[:, batch])
        return
    for index, (_, values) in enumerate(iter_columns(X)):
        encoded = _encode_column(values, is_categorical[index])
        yield np.full(encoded.shape[1], index), encoded


def _encode_column(values: np.ndarray, is_categorical: bool) -> np.ndarray:
    """Return the numbers, the indicators of the levels, or no column for free text."""
    is_missing = pd.isna(values)
    n_present = len(values) - is_missing.sum()
    if not is_categorical:
        if pd.api.types.infer_dtype(values).startswith("date"):
            values = pd.to_datetime(values, utc=True).to_numpy("datetime64[us]")
        with suppress(TypeError, ValueError):
            numbers = np.full((len(values), 1), np.nan)
            numbers[~is_missing, 0] = values[~is_missing].astype(float)
            return numbers
    texts = np.where(is_missing, "", np.array(list(map(str, values)), object))
    codes, levels = pd.factorize(texts, sort=True)
    if not is_categorical:
        numbers = pd.to_numeric(levels, errors="coerce").astype(float)[codes, None]
        if np.isfinite(numbers).sum() >= TABLE.min_numeric_fraction * n_present:
            return numbers
        if len(levels) > TABLE.max_level_fraction * n_present:
            return np.zeros((len(values), 0))
    frequent_codes = np.argsort(-np.bincount(codes), kind="stable")[: TABLE.max_levels]
    return codes[:, None] == frequent_codes


@kernel
def _compute_ranks(columns: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Return twice each value's mid-rank among its column's quantiles."""
    ranks = np.zeros(columns.shape, np.uint8)
    for index in range(len(columns)):
        values, counts = columns[index], ranks[index]
        for quantile in quantiles[index]:
            for row in range(len(values)):
                counts[row] += int(quantile < values[row]) + int(
                    quantile <= values[row]
                )
    return ranks
