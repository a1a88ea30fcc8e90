"""Caching and sharing a fold's work changes the cost of a score, but not its value."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_dataset
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from subset_helpers import (
    assert_matches_cross_val_score,
    count_fits,
    get_loss_name,
    ignore_reference_warnings,
    make_ill_conditioned_dataset,
    record_fits,
)

from skdasde import cross_val_subsets
from skdasde._cross_validation import evaluator, folds, plan

pytestmark = ignore_reference_warnings
MODELS = [
    GaussianNB(),
    BernoulliNB(),
    LinearDiscriminantAnalysis(),
    KNeighborsClassifier(),
    Ridge(),
    LinearRegression(),
    PLSRegression(1),
]
parametrize_model = pytest.mark.parametrize("model", MODELS, ids=str)


@pytest.fixture
def disable_fold_cache(monkeypatch):
    limits = replace(plan.LIMITS, cached_values=0, cached_copies=0)
    monkeypatch.setattr(folds, "LIMITS", limits)


def make_dataset_for(model):
    X, y, masks = make_ill_conditioned_dataset(3 if is_classifier(model) else 0, 0)
    return X, y, np.vstack([masks, np.eye(12, dtype=bool)[:3]])


@parametrize_model
@pytest.mark.parametrize("is_weighted", [False, True])
def test_uncached_folds_give_identical_scores_for_any_batch_size(
    model, is_weighted, disable_fold_cache, monkeypatch
):
    X, y, masks = make_dataset_for(model)
    steps = [VarianceThreshold(), StandardScaler()]
    pipeline = make_pipeline(*steps, model)
    options = {"scoring": get_loss_name(model), "cv": 3}
    if is_weighted:
        options["params"] = {"standardscaler__sample_weight": 1 + np.cos(X[:, 0])}
    assert_matches_cross_val_score(pipeline, X, y, masks, **options)
    assert count_fits(model, X, y, masks, steps, **options) == 0
    scores = []
    for n_values in (1, 10**6):
        limits = replace(plan.LIMITS, batch_values=n_values)
        monkeypatch.setattr(evaluator, "LIMITS", limits)
        scores.append(cross_val_subsets(pipeline, X, y, masks, **options))
    assert_array_equal(*scores)


def test_a_list_of_subsets_builds_each_fold_once(disable_fold_cache):
    X, y = make_dataset(60, 8)
    model = make_pipeline(StandardScaler(), GaussianNB())
    with record_fits(StandardScaler) as fits:
        cross_val_subsets(model, X, y, ~np.eye(8, dtype=bool), cv=3)
    assert len(fits) == 3


def test_uncached_preprocessing_is_refitted(disable_fold_cache):
    X, y, masks = make_ill_conditioned_dataset(2, 0)
    assert_matches_cross_val_score(make_pipeline(StandardScaler(), SVC()), X, y, masks)


@parametrize_model
@pytest.mark.parametrize("steps", [[], [SimpleImputer(), StandardScaler()]], ids=len)
@pytest.mark.parametrize("value", [np.inf, 1e200])
def test_a_non_finite_column_does_not_disable_the_solver_for_other_subsets(
    model, steps, value
):
    X, y = make_dataset(60, 4)
    X[7, 1] = value
    masks = [[1, 0, 1, 1], [1, 0, 0, 1]]
    assert_matches_cross_val_score(
        make_pipeline(*steps, model), X, y, masks, scoring=get_loss_name(model)
    )
    assert count_fits(model, X, y, masks, steps, scoring=get_loss_name(model)) == 0


@pytest.mark.parametrize(
    ("model", "dtype", "n_subsets", "size", "is_refitted"),
    [
        (Ridge(), float, 1, 150, True),
        (Ridge(), float, 1, 10, False),
        (Ridge(), float, 2, 150, False),
        (Ridge(), "float32", 2, 150, True),
        (Ridge(), "float32", 12, 150, False),
        (PLSRegression(), "float32", 2, 150, False),
    ],
)
def test_few_large_subsets_are_refitted(model, dtype, n_subsets, size, is_refitted):
    X, y = make_dataset(1200, 200)
    masks = [np.roll(np.arange(200) < size, 50 * index) for index in range(n_subsets)]
    n_fits = count_fits(model, X.astype(dtype), y, masks, cv=2)
    assert n_fits == (2 * n_subsets if is_refitted else 0)


@parametrize_model
def test_a_nan_that_passes_through_a_scaler_fails_its_subsets(model):
    X, y = make_dataset(60, 4)
    X[7, 1] = np.nan
    pipeline = make_pipeline(StandardScaler(), model)
    with pytest.warns(FitFailedWarning, match="1 of 2"):
        scores = cross_val_subsets(pipeline, X, y, [[1, 0, 1, 1], [1, 1, 0, 1]])
    assert np.isnan(scores[1]).all()


def test_an_error_gives_the_column_index_in_the_original_x():
    X, y = make_dataset(60, 1000)
    X[5, 700] = np.nan
    masks = np.eye(1000)[[3, 700]]
    with pytest.warns(FitFailedWarning, match="Column 700 of X"):
        cross_val_subsets(GaussianNB(), X, y, masks)
    with pytest.raises(ValueError, match="Column 700 of X"):
        cross_val_subsets(GaussianNB(), X, y, masks, error_score="raise")


@parametrize_model
def test_small_subsets_of_a_wide_table(model):
    X, y = make_dataset(30, 2500)
    masks = np.arange(2500) % 100 == np.c_[:2]
    assert_matches_cross_val_score(model, X, y, masks, scoring=get_loss_name(model))


def make_sparse_counts(max_count):
    X, y = make_dataset(90, 12)
    return (
        sparse.csr_array(X.clip(0, max_count).astype(int)),
        y,
        ~np.eye(3, 12, dtype=bool),
    )


@pytest.mark.parametrize("steps", [[], [VarianceThreshold(0.1)]], ids=len)
@pytest.mark.parametrize(("max_count", "threshold"), [(1, 0), (1, None), (3, 1.5)])
@pytest.mark.parametrize("dtype", [int, "float32"])
def test_sparse_binary_and_count_features_need_no_refit(
    steps, max_count, threshold, dtype
):
    X, y, masks = make_sparse_counts(max_count)
    model = BernoulliNB(binarize=threshold)
    X = X.astype(dtype)
    assert_matches_cross_val_score(
        make_pipeline(*steps, model), X, y, masks, 1e-6, scoring="neg_log_loss"
    )
    assert count_fits(model, X, y, masks, steps) == 0


@pytest.mark.parametrize("limit", ["dense_bytes", "dense_bytes_per_subset"])
def test_sparse_input_stays_sparse_above_the_dense_size_limits(limit, monkeypatch):
    X, y, masks = make_sparse_counts(1)
    monkeypatch.setattr(plan, "LIMITS", replace(plan.LIMITS, **{limit: 300}))
    assert count_fits(BernoulliNB(), X, y, masks, cv=2) == 6


@pytest.mark.parametrize(
    "model", [GaussianNB(), make_pipeline(StandardScaler(), BernoulliNB())], ids=str
)
def test_a_dense_only_model_raises_for_sparse_input(model):
    with pytest.raises((TypeError, ValueError), match=r"[Ss]parse"):
        cross_val_subsets(model, *make_sparse_counts(1))
