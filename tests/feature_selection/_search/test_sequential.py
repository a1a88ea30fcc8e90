import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from sklearn.cross_decomposition import PLSRegression
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import cross_val_score
from subset_helpers import (
    Selector,
)

from skdasde import cross_val_subsets

WIDE, y_wide = make_dataset(150, 80)


@pytest.mark.parametrize("seed", range(3))
def test_the_score_is_at_least_that_of_forward_selection(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 6)) @ rng.normal(size=(6, 20)) + rng.normal(size=(60, 20))
    target = X[:, :9] @ rng.normal(size=9) + rng.normal(size=60)
    options = {"scoring": "r2", "cv": 2}
    model = LinearRegression()
    sequential = SequentialFeatureSelector(model, n_features_to_select=4, **options)
    forward = cross_val_score(
        model, sequential.fit_transform(X, target), target, **options
    )
    selector = Selector(estimator=model, max_features=4, **options).fit(X, target)
    results = pd.DataFrame(selector.cv_results_)
    assert any((mask == sequential.support_).all() for mask in results["subset"])
    assert (results["stage"] == "forward").sum() <= 4
    assert selector.best_score_ >= forward.mean() - 1e-12


def test_no_single_swap_improves_the_result():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(80, 10)) @ rng.normal(size=(10, 150)) + rng.normal(
        size=(80, 150)
    )
    target = X[:, :30] @ rng.normal(size=30)
    selector = Selector(estimator=Ridge(), max_features=5).fit(X, target)
    selected = selector.support_
    swaps = np.tile(selected, (5, 145, 1))
    swaps[np.arange(5), :, np.flatnonzero(selected)] = False
    swaps[:, np.arange(145), np.flatnonzero(~selected)] = True
    scores = cross_val_subsets(
        Ridge(), X, target, swaps.reshape(-1, 150), scoring="neg_mean_absolute_error"
    )
    assert selector.best_score_ >= scores.mean(axis=1).max()


@pytest.mark.parametrize("error_score", [np.nan, "raise"])
def test_failures_of_small_forward_steps_are_ignored(error_score):
    selector = Selector(
        estimator=PLSRegression(), max_features=12, cv=2, error_score=error_score
    )
    assert selector.fit(WIDE, WIDE[:, 70:77].sum(axis=1)).support_[70:77].all()
