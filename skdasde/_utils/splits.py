"""Splits of the samples: the default folds, and the metadata of each part."""

from collections.abc import Iterable, Sequence
from copy import copy
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import betaincc
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    StratifiedGroupKFold,
    check_cv,
)

from .arrays import divide_safely, generate_batches
from .dataframes import (
    NUMERIC_KINDS,
    NumericMatrix,
    encode_table,
    make_indexable,
    take_rows,
    to_dense,
)
from .routing import Params
from .validation import check_groups
from .warning_scope import warn_once

DEFAULT_FOLDS = 5

# Contiguous folds explain up to 5% of the variance of the target's ranks in unsorted
# tables, and 29% or more in sorted ones.
MAX_EXPLAINED_VARIANCE = 0.25
MAX_P_VALUE = 1e-4
# A column is smooth if the lag-1 autocorrelation of its ranks is above this.
MAX_AUTOCORRELATION = 0.85
# Fewer pairs of adjacent non-missing values reach that autocorrelation by chance.
MIN_PAIR_COUNT = 8
BLOCKS_PER_FOLD = 10
AMBIGUOUS_ORDER = (
    "The level of y follows the row order, and so does a column of X. The integer cv "
    "gives contiguous folds, which must extrapolate. If the table is sorted, pass "
    "cv=KFold(5, shuffle=True, random_state=0). If it is a time series, pass "
    "cv=TimeSeriesSplit(5), or cv=KFold(5) to keep contiguous folds."
)


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray


def make_splits(
    cv: Any,
    X: Any,
    y: np.ndarray,
    params: Params,
    *,
    classifier: bool,
    seed: int | None,
    checks_row_order: bool = True,
) -> list[Split]:
    """List the splits once. `seed` fixes a shuffling splitter that has none.

    Without `checks_row_order`, an integer `cv` gives contiguous folds of a sorted table too.
    """
    groups = check_groups(params.get("groups"), len(y))
    if groups is not None:
        params = params | {"groups": groups}
    if cv is None or isinstance(cv, Integral):
        n_splits = int(cv or DEFAULT_FOLDS)
        if groups is not None:
            cv = (StratifiedGroupKFold if classifier else GroupKFold)(n_splits)
        elif checks_row_order and not classifier:
            cv = choose_regression_splitter(n_splits, X, y)
    splitter = check_cv(cv, y, classifier=classifier)
    is_unseeded = hasattr(splitter, "random_state") and splitter.random_state is None
    if is_unseeded and seed is not None:
        splitter = copy(splitter)
        splitter.random_state = seed
    sample_indices = np.arange(len(y))
    parts = splitter.split(X, y, **params)
    splits = [
        Split(sample_indices[train], sample_indices[test]) for train, test in parts
    ]
    if not splits:
        raise ValueError(
            "cv gave no splits. A generator of splits serves only one fit."
        )
    return splits


def compute_test_train_ratio(splits: Iterable[Split]) -> float:
    """Return the ratio that corrects a variance for the overlap of training sets."""
    sizes = [(len(split.train), len(split.test)) for split in splits]
    n_train, n_test = np.sum(sizes, axis=0)
    return float(n_test / n_train)


def assign_folds(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Assign a fold to each sample, deterministically and without failing on any input.

    Groups stay whole. They are assigned round-robin, by size and then by stratum,
    which balances both. `StratifiedGroupKFold` takes 0.2 ms a group.
    """
    codes = pd.factorize(groups)[0]
    sizes = np.bincount(codes)
    group_strata = np.empty(len(sizes), strata.dtype)
    group_strata[codes] = strata
    tie_breakers = np.random.default_rng(0).random(len(sizes))
    folds = np.empty(len(sizes), np.int64)
    folds[np.lexsort([tie_breakers, group_strata, -sizes])] = (
        np.arange(len(sizes)) % DEFAULT_FOLDS
    )
    return folds[codes]


def take_params(params: Params, sample_indices: np.ndarray, n_samples: int) -> Params:
    """Select `sample_indices` from the arguments that have a value for each sample."""
    return {
        name: take_rows(make_indexable(value), sample_indices)
        if _is_per_row(value, n_samples)
        else value
        for name, value in params.items()
    }


def _is_per_row(value: Any, n_samples: int) -> bool:
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return len(value) == n_samples
    return getattr(make_indexable(value), "shape", ())[:1] == (n_samples,)


def choose_regression_splitter(
    n_splits: int, X: Any, y: np.ndarray
) -> KFold | PredefinedSplit:
    """Return contiguous folds, or interleaved blocks if the table is sorted by `y`.

    Warn if the table may be either sorted or a time series.
    """
    contiguous = KFold(n_splits)
    if y.dtype.kind not in NUMERIC_KINDS:
        return contiguous
    explained_variance = _compute_explained_variance(y, contiguous)
    # An unsorted table returns here, before X is read.
    if not _is_significant(explained_variance, n_splits, len(y)):
        return contiguous
    table = encode_table(X)
    # A run of adjacent equal rows holds replicates, and counts as one observation.
    is_run_start = _find_run_starts(table)
    run_count = int(is_run_start.sum())
    if not _is_significant(explained_variance, n_splits, run_count):
        return contiguous
    if _has_smooth_column(table[is_run_start]):
        warn_once(AMBIGUOUS_ORDER)
        return contiguous
    block_count = min(BLOCKS_PER_FOLD * n_splits, run_count)
    block_indices = (is_run_start.cumsum() - 1) * block_count // run_count
    return PredefinedSplit(block_indices % n_splits)


def _compute_explained_variance(y: np.ndarray, splitter: KFold) -> float:
    """Return the largest fraction of a target's rank variance that is between folds."""
    ranks = pd.DataFrame(y.reshape(len(y), -1)).rank().to_numpy() - (len(y) + 1) / 2
    between = sum(
        ranks[test].sum(axis=0) ** 2 / len(test) for _, test in splitter.split(y)
    )
    total = (ranks**2).sum(axis=0)
    return float(np.max(divide_safely(between, total)))


def _is_significant(explained_variance: float, n_splits: int, n_samples: int) -> bool:
    """Apply the threshold, and the F-test of a one-way analysis of variance."""
    if explained_variance <= MAX_EXPLAINED_VARIANCE or n_samples <= n_splits:
        return False
    p_value = betaincc(
        (n_splits - 1) / 2, (n_samples - n_splits) / 2, min(explained_variance, 1)
    )
    return bool(p_value < MAX_P_VALUE)


def _find_run_starts(table: NumericMatrix) -> np.ndarray:
    """Return a mask of the rows that differ from the previous row. NaN equals NaN."""
    is_different = table[1:] != table[:-1]
    is_missing = table != table
    is_different = is_different > is_missing[1:] * is_missing[:-1]
    return np.append(True, is_different.sum(axis=1) > 0)


def _has_smooth_column(table: NumericMatrix) -> bool:
    if sparse.issparse(table):
        # A column is not smooth if most of its non-zero values are followed by a zero.
        is_nonzero = table != 0
        pair_counts = (is_nonzero[1:] * is_nonzero[:-1]).sum(axis=0)
        table = sparse.csc_array(table[:, 2 * pair_counts > is_nonzero.sum(axis=0)])
    for columns in generate_batches(table.shape[1], table.shape[0]):
        ranks = pd.DataFrame(to_dense(table[:, columns])).rank()
        previous_ranks = ranks.shift()
        is_smooth = ranks.corrwith(previous_ranks) > MAX_AUTOCORRELATION
        if (is_smooth & ((ranks + previous_ranks).count() >= MIN_PAIR_COUNT)).any():
            return True
    return False
