"""Nearest neighbors match a brute-force search that breaks ties in the same order."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from subset_helpers import (
    assert_matches_cross_val_score,
    count_fits,
    get_loss_name,
    ignore_reference_warnings,
)

from skdasde import cross_val_subsets
from skdasde._cross_validation.solvers import euclidean, neighbors

pytestmark = ignore_reference_warnings


def compute_squared_distances(left, right):
    return sum((a[:, None] - b) ** 2 for a, b in zip(left.T, right.T, strict=True))


def compute_reference_score(X, y, split, n_neighbors, compute_distances):
    train, test = split
    train = np.random.default_rng(0).permutation(train)  # The order that breaks ties.
    order = compute_distances(X[test], X[train]).argsort(axis=1, kind="stable")
    return -np.abs(y[train][order[:, :n_neighbors]].mean(axis=1) - y[test]).mean()


def assert_matches_reference_search(model, X, masks, compute_distances):
    y = np.random.default_rng(1).normal(size=len(X))
    splits = list(KFold(2).split(X))
    expected = [
        [
            compute_reference_score(
                X[:, m], y, split, model.n_neighbors, compute_distances
            )
            for split in splits
        ]
        for m in masks
    ]
    actual = cross_val_subsets(
        model, X, y, masks, cv=splits, scoring=get_loss_name(model)
    )
    assert_allclose(actual, expected, rtol=1e-12)


def make_grid(scale=1.0, jitter=0.0):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(1400, 5)) * [1, 1, 1, 1, scale]
    return X + jitter * rng.normal(size=X.shape)


def make_grid_with_outlier(value):
    X = make_grid(jitter=0.1)
    X[[0, -1], 2] = value
    return X


DATASETS = {
    "ties": make_grid(),
    "huge": make_grid(scale=2.0**40),
    "near": make_grid(jitter=1e-5),
    "far clusters": make_grid(scale=1e9, jitter=0.1),
    "outlier": make_grid_with_outlier(1e40),
    "equal keys": np.c_[np.full(1400, 1e30), make_grid()[:, 1:]],
}


@pytest.mark.parametrize("samples_per_column", [10**6, 1], ids=["product", "tree"])
@pytest.mark.parametrize("n_neighbors", [1, 6, 70])
@pytest.mark.parametrize("X", DATASETS.values(), ids=DATASETS)
def test_euclidean_ties_and_near_ties(X, n_neighbors, samples_per_column, monkeypatch):
    settings = replace(
        euclidean.SETTINGS,
        min_tree_samples_per_column=samples_per_column,
        max_pairs_per_call=10**5,
    )
    monkeypatch.setattr(euclidean, "SETTINGS", settings)
    masks = np.tri(5, dtype=bool)[::2]
    assert_matches_reference_search(
        KNeighborsRegressor(n_neighbors), X, masks, compute_squared_distances
    )


@pytest.mark.parametrize("density", [0.02, 0.3, 0.9])
@pytest.mark.parametrize("n_neighbors", [1, 5, 80])
def test_jaccard_ties_and_all_zero_samples(density, n_neighbors, monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_BITS_PER_CALL", 10**6)
    X = np.random.default_rng(0).random((300, 600)) < density
    masks = np.arange(600) < np.c_[[1, 6, 63, 70, 600]]
    model = KNeighborsRegressor(n_neighbors, metric="jaccard")
    assert_matches_reference_search(model, X, masks, partial(cdist, metric="jaccard"))


@pytest.mark.parametrize("dtype", [bool, "uint8", "float32", float])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("estimator_type", [KNeighborsClassifier, KNeighborsRegressor])
def test_jaccard_gives_the_scores_of_the_model(estimator_type, weights, dtype):
    rng = np.random.default_rng(0)
    X = rng.random((30, 40_000)) < 0.4  # So many bits that no distances tie,
    X[-3:] = X[:3]  # except for these duplicates.
    y = np.arange(30) % 3
    X = (
        X.astype(dtype)
        if dtype is bool
        else (X * rng.integers(1, 3, 40_000)).astype(dtype)
    )
    masks = rng.random((2, 40_000)) < 0.7
    model = estimator_type(4, metric="jaccard", weights=weights)
    assert_matches_cross_val_score(model, X, y, masks, scoring=get_loss_name(model))
    assert count_fits(model, X, y, masks, scoring=get_loss_name(model)) == 0


def test_jaccard_with_a_kd_tree_raises():
    model = KNeighborsClassifier(metric="jaccard", algorithm="kd_tree")
    with pytest.raises(ValueError, match="jaccard"):
        cross_val_subsets(model, make_grid() > 0, np.arange(1400) % 2, np.ones((1, 5)))


def test_tied_neighbors_favor_no_class_when_samples_are_sorted():
    y = np.repeat([0, 1], 500)
    # Twenty tied samples of each value, half in each class.
    X = np.c_[np.arange(1000) % 50]

    def compute_mean_proba(y, y_proba):
        return y_proba.mean()

    scorer = make_scorer(compute_mean_proba, response_method="predict_proba")
    mean_probabilities = cross_val_subsets(
        KNeighborsClassifier(), X, y, [[1]], scoring=scorer
    )
    assert mean_probabilities.mean() == pytest.approx(0.5, abs=0.06)
