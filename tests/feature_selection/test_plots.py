"""Plots of screened subsets and of non-significant pairs."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from subset_helpers import Ranker, Selector

from skdasde import plot


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_pairs_within_two_standard_errors_are_grey():
    X = np.random.default_rng(0).normal(size=(300, 4))
    ranker = Ranker(estimator=KNeighborsClassifier()).fit(X, X[:, 0] * X[:, 1] > 0)
    pairs, errors = ranker.interaction_effects(range(4), return_se=True)
    ax = plot.plot_interactions(ranker, features=range(4))
    is_grey = np.asarray(ax.images[-1].get_array())[:, :, 3] > 0
    assert_array_equal(is_grey, (pairs.abs() <= 2 * errors) & ~np.eye(4, dtype=bool))
    assert is_grey[2, 3] and not is_grey[0, 1]


@pytest.mark.parametrize(("n_features", "scale"), [(10, "linear"), (70, "log")])
def test_the_size_path_is_drawn_with_its_errors(n_features, scale):
    X, y = make_dataset(n_columns=n_features)
    selector = Selector(estimator=LogisticRegression()).fit(X, y)
    path, ax = selector.size_path_, plot.plot_score_vs_size(selector)
    assert_allclose(ax.lines[0].get_xydata(), np.c_[path["size"], -path["score"]])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx((path["score_se"] - path["score"]).max())
    assert ax.get_xscale() == scale
    stages = pd.Series(selector.cv_results_["stage"])
    assert (
        len(ax.collections[1].get_offsets()) == stages.isin(["full", "finalist"]).sum()
    )
