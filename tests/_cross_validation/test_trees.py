"""The reduced model of a screened search has fewer trees and still fits, or is unchanged."""

from functools import partial

import lightgbm
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose
from optional_libraries import QUIET_CATBOOST, catboost, requires_catboost
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from subset_helpers import Selector

from skdasde._cross_validation import estimate_screening_speedup, reduce_tree_counts

X = np.random.default_rng(0).normal(size=(200, 5))
y = 2 * X[:, 0] + X[:, 1]
LGBM = partial(lightgbm.LGBMRegressor, n_jobs=1, verbose=-1)
ALIASES = lightgbm.basic._ConfigAliases.get

# LightGBM warns about parameter aliases, and about arrays without feature names.
pytestmark = pytest.mark.filterwarnings(
    "ignore:::lightgbm", "ignore:X does not have valid feature"
)


@pytest.mark.parametrize("name", sorted(ALIASES("num_iterations")))
def test_every_lightgbm_alias_of_the_tree_count_is_lowered(name):
    model = LGBM(**{name: 16})
    assert estimate_screening_speedup(model) == 2
    expected = LGBM(n_estimators=8, learning_rate=0.2).fit(X, y).predict(X)
    assert_allclose(reduce_tree_counts(model).fit(X, y).predict(X), expected)


@pytest.mark.parametrize("name", sorted(ALIASES("learning_rate")))
def test_every_lightgbm_alias_of_the_learning_rate_is_raised(name):
    model = LGBM(**{"learning_rate": None, name: 0.01})
    expected = LGBM(n_estimators=8, learning_rate=0.125).fit(X, y).predict(X)
    assert_allclose(reduce_tree_counts(model).fit(X, y).predict(X), expected)


@requires_catboost
@pytest.mark.parametrize(
    ("params", "speedup"),
    [
        ({}, 125),
        ({"l2_leaf_reg": 3}, 125),
        ({"loss_function": "MAE"}, 125),
        ({"num_trees": 400, "leaf_estimation_iterations": 1}, 50),
        ({"eta": 0.01}, 125),
    ],
    ids=str,
)
def test_a_reduced_catboost_model_still_fits(params, speedup):
    model = catboost.CatBoostRegressor(depth=3, **QUIET_CATBOOST, **params)
    reduced = reduce_tree_counts(model).fit(X[:150], y[:150])
    assert reduced.tree_count_ == 8 and reduced.score(X[150:], y[150:]) > 0.7
    assert estimate_screening_speedup(model) == speedup


def test_a_learning_rate_schedule_in_fit_is_screened_with_all_its_trees():
    schedule = lightgbm.reset_parameter(learning_rate=[0.2] * 10)
    with config_context(enable_metadata_routing=True):
        model = LGBM(n_estimators=10).set_fit_request(callbacks=True)
        selector = Selector(estimator=model, cv=2).fit(X, y, callbacks=[schedule])
    assert np.isfinite(selector.cv_results_["mean_test_score"]).all()
    assert selector.feature_importances_.argmax() == 0


class UnknownEnsemble(BaseEstimator):
    def __init__(self, n_estimators=100, learning_rate=0.001):
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(
            callbacks=[xgboost.callback.LearningRateScheduler([0.02] * 100)]
        ),
        GridSearchCV(LGBM(), {"n_estimators": [100, 200]}),
        GridSearchCV(LGBM(), [{"learning_rate": [0.01, 0.02]}]),
        FrozenEstimator(
            RandomForestRegressor(9, max_depth=1, random_state=0).fit(X, y)
        ),
        UnknownEnsemble(),
    ],
    ids=["schedule", "tuned count", "tuned rate", "frozen", "unknown"],
)
def test_a_model_that_cannot_be_reduced_is_unchanged(model):
    def get_settings(estimator):
        params = getattr(estimator, "estimator", estimator).get_params()
        return params["n_estimators"], params.get("learning_rate")

    expected = get_settings(model)
    assert get_settings(reduce_tree_counts(model)) == expected
    assert estimate_screening_speedup(model) == 1


def test_a_search_of_other_parameters_is_reduced():
    search = GridSearchCV(LGBM(), {"num_leaves": [4, 8]})
    assert reduce_tree_counts(search).estimator.n_estimators == 8
