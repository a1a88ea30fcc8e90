"""The folds that an integer `cv` gives, by the order of the rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold

from skdasde._utils.splits import make_splits

N_SAMPLES = 200
AMBIGUOUS_ORDER = r"is sorted, pass cv=KFold.*time series, pass cv=TimeSeriesSplit"
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(N_SAMPLES, 3))
SORTED_Y = np.sort(RNG.normal(size=N_SAMPLES))
INTERLEAVED = np.arange(N_SAMPLES) // 4 % 5


def get_fold_indices(X, y, cv=5, *, classifier=False, **params):
    splits = make_splits(cv, X, y, params, classifier=classifier, seed=None)
    fold_indices = np.full(len(y), -1)
    for fold_index, (train, test) in enumerate(splits):
        assert sorted([*train, *test]) == list(range(len(y)))
        fold_indices[test] = fold_index
    return fold_indices.tolist()


def assert_contiguous(X, y, n_splits=5):
    assert get_fold_indices(X, y, n_splits) == get_fold_indices(X, y, KFold(n_splits))


def make_texts(X):
    return [f"{value + 1000:09.4f} units" for value in X[:, 0]]


def make_mixed_frame(X):
    return pd.DataFrame(
        {
            "text": make_texts(X),
            "category": pd.Categorical(np.where(X[:, 1] > 0, "a", None)),
            "nullable": pd.array(np.where(X[:, 2] > 0, 1, None), "Int64"),
            "constant": 1.0,
            "empty": np.nan,
        }
    )


# Each keeps the order of the values in column 0.
CONVERTERS = {
    "array": np.asarray,
    "list": np.ndarray.tolist,
    "vector": lambda X: X[:, 0],
    "infinite": lambda X: np.where(X * [0, 1, 0] > 1, np.inf, X),
    "missing": lambda X: np.where((X[:, [1]] > 0.5) & [True, False, False], np.nan, X),
    "csr": sparse.csr_matrix,
    "coo": lambda X: sparse.coo_array(np.where(X[:, [1]] * [0, 0, 1] > 1, np.nan, X)),
    "texts": make_texts,
    "mixed frame": make_mixed_frame,
    "polars": lambda X: pl.DataFrame({"text": make_texts(X), "number": X[:, 1]}),
    "dates": lambda X: pd.DataFrame({"date": pd.to_datetime(X[:, 0], unit="D")}),
    "kernel": lambda X: rbf_kernel(X[:, :1], gamma=0.01),
}
for_each_input = pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)


@for_each_input
def test_sorted_table_gets_interleaved_blocks(convert):
    assert get_fold_indices(convert(NOISE), SORTED_Y) == INTERLEAVED.tolist()


@for_each_input
@pytest.mark.parametrize("replicate_count", [3, 10])
def test_replicates_of_sorted_table_stay_in_one_block(convert, replicate_count):
    X = convert(NOISE.repeat(replicate_count, axis=0))
    actual = get_fold_indices(X, SORTED_Y.repeat(replicate_count))
    assert actual == INTERLEAVED.repeat(replicate_count).tolist()


@for_each_input
def test_smooth_column_keeps_contiguous_folds_and_warns(convert):
    X = np.column_stack([np.arange(N_SAMPLES), NOISE[:, 1:]])
    with pytest.warns(UserWarning, match=AMBIGUOUS_ORDER) as caught:
        assert_contiguous(convert(X), SORTED_Y)
    assert [warning.filename for warning in caught] == [__file__]


def test_smooth_column_alone_does_not_warn():
    assert_contiguous(SORTED_Y[:, None], NOISE[:, 0])


def test_mostly_missing_column_is_not_smooth():
    X = np.column_stack([NOISE, np.full(N_SAMPLES, np.nan)])
    X[:4, -1] = [1, 2, 3, 4]
    assert get_fold_indices(X, SORTED_Y) == INTERLEAVED.tolist()


def test_objects_are_not_ranked_by_address():
    objects = sorted((object() for _ in range(N_SAMPLES)), key=id)
    for X in (objects, pd.DataFrame({"molecule": objects})):
        assert get_fold_indices(X, SORTED_Y) == INTERLEAVED.tolist()


def test_wide_sparse_table_is_not_densified():
    X = sparse.random_array((N_SAMPLES, 10**6), density=1e-5, rng=0, format="csr")
    assert get_fold_indices(X, SORTED_Y) == INTERLEAVED.tolist()


@pytest.mark.parametrize("n_samples", [5, 6, 10, 20, 40])
@pytest.mark.parametrize("replicate_count", [1, 8])
def test_small_shuffled_table_keeps_contiguous_folds(n_samples, replicate_count):
    for seed in range(30):
        table = np.random.default_rng(seed).normal(size=(n_samples, 3))
        table = table.repeat(replicate_count, axis=0)
        assert_contiguous(table[:, 1:], table[:, 0])


@pytest.mark.parametrize(("shift", "is_sorted"), [(0.9, False), (1.5, True)])
def test_threshold_is_a_quarter_of_the_rank_variance(shift, is_sorted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    y = rng.normal(size=2000) + shift * (np.arange(2000) < 800)
    ranks = y.argsort().argsort()
    explained_variance = ranks.reshape(5, -1).mean(axis=1).var() / ranks.var()
    assert (explained_variance > 0.25) == is_sorted
    assert (get_fold_indices(X, y) != get_fold_indices(X, y, KFold())) == is_sorted


def test_degenerate_inputs_keep_contiguous_folds():
    assert_contiguous(NOISE, np.ones(N_SAMPLES))
    assert_contiguous(np.ones((N_SAMPLES, 2)), SORTED_Y)
    assert_contiguous(NOISE[:20], SORTED_Y[:20], n_splits=20)


def test_short_sorted_table_gets_blocks_of_one_row():
    assert get_fold_indices(NOISE[:21], SORTED_Y[:21], 3) == [0, 1, 2] * 7


def test_one_sorted_target_of_several_is_enough():
    y = np.column_stack([NOISE[:, 0], SORTED_Y])
    assert get_fold_indices(NOISE, y) == INTERLEAVED.tolist()


def test_classes_groups_and_splitters_have_no_exception():
    labels = SORTED_Y > 0
    assert get_fold_indices(NOISE, labels, classifier=True) == get_fold_indices(
        NOISE, labels, StratifiedKFold()
    )
    groups = np.arange(N_SAMPLES) // 40
    assert get_fold_indices(NOISE, SORTED_Y, groups=groups) == get_fold_indices(
        NOISE, SORTED_Y, GroupKFold(), groups=groups
    )
    assert get_fold_indices(NOISE, SORTED_Y, KFold()) == groups.tolist()
