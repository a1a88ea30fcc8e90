"""The default objective counts members with identical outputs once."""

import numpy as np
import pytest
from helpers import make_dataset, make_predictions
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    ExhaustiveEnsembleSelector,
)


@pytest.mark.parametrize(
    "make_selector", [ExhaustiveEnsembleSelector, AntColonyEnsembleSelector]
)
@pytest.mark.parametrize("min_size", [1, 3])
def test_of_six_identical_members_min_size_are_selected(make_selector, min_size):
    selector = make_selector([GaussianNB()] * 6, min_size=min_size).fit(*make_dataset())
    assert_array_equal(selector.support_, np.arange(6) < min_size)


def test_duplicates_do_not_change_the_result():
    P, y = make_predictions(5, 200)
    P, y = P[:, :, 1], y + P[:, 0, 0]
    indices = [0, 0, 1, 2, 1, 3, 0, 4]
    expected, actual = (
        AntColonyEnsembleRegressor("precomputed", random_state=0).fit(X, y)
        for X in (P, P[:, indices])
    )
    assert_allclose(actual.predict(P[:, indices]), expected.predict(P))
    assert_allclose(actual.member_scores_, expected.member_scores_[indices])
    assert_allclose(actual.pheromone_, expected.pheromone_[indices])
    assert actual.results_["members"][0] == tuple(
        f"x{i}" for i in np.flatnonzero(actual.support_)
    )


def test_members_that_differ_on_one_sample_are_distinct():
    P, y = make_predictions(1, 500)
    P = P[:, [0, 0], 1]
    P[0, 1] /= 2
    assert ExhaustiveEnsembleSelector("precomputed").fit(P, y).n_evaluations_ == 3


@pytest.mark.parametrize(
    ("settings", "n_subsets"),
    [({}, 1), ({"combiner": "majority"}, 3), ({"scoring": "accuracy"}, 3)],
)
def test_thresholds_distinguish_members_where_votes_count(settings, n_subsets):
    pool = [
        FixedThresholdClassifier(GaussianNB(), threshold=value) for value in (0.2, 0.8)
    ]
    assert (
        ExhaustiveEnsembleSelector(pool, **settings).fit(*make_dataset()).n_evaluations_
        == n_subsets
    )
