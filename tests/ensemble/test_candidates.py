"""`make_pool`, against the candidates of scikit-learn's searches."""

import numpy as np
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose
from scipy.stats import loguniform
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    HalvingRandomSearchCV,
    RandomizedSearchCV,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skdasde import ExhaustiveEnsembleRegressor, make_pool

X, labels = make_dataset(100)
y = X[:, 0] + labels
DISTRIBUTIONS = {"alpha": loguniform(0.1, 100)}


def list_alphas(pool):
    return [member.alpha for _, member in pool]


@pytest.mark.parametrize("make_seed", [int, np.random.RandomState])
@pytest.mark.parametrize("space", [DISTRIBUTIONS, {"alpha": np.arange(1.0, 30)}])
def test_an_unfitted_search_gives_the_candidates_that_it_tries(space, make_seed):
    search = RandomizedSearchCV(
        Ridge(),
        space,
        n_iter=4,
        scoring="neg_mean_squared_error",
        random_state=make_seed(1),
    )
    pool = make_pool(search)
    assert list_alphas(pool) == list(search.fit(X, y).cv_results_["param_alpha"])
    drawn = make_pool(Ridge(), space, n_candidates=4, random_state=1)
    assert list_alphas(drawn) == list_alphas(pool)
    scores = ExhaustiveEnsembleRegressor(pool).fit(X, y).member_scores_
    assert_allclose(scores, search.cv_results_["mean_test_score"])


def test_the_number_of_candidates():
    grid = {"alpha": [1, 2, 3], "fit_intercept": [True, False]}
    assert (
        len(make_pool(Ridge(), grid))
        == len(make_pool(GridSearchCV(Ridge(), grid)))
        == 6
    )
    assert len(make_pool(GridSearchCV(Ridge(), grid), n_candidates=4)) == 4
    assert len(make_pool(Ridge(), grid, n_candidates=50)) == 6
    assert len(make_pool(Ridge(), DISTRIBUTIONS)) == 10
    assert (
        len(make_pool(HalvingRandomSearchCV(Ridge(), DISTRIBUTIONS, n_candidates=7)))
        == 7
    )
    assert [name for name, _ in make_pool(Ridge())] == ["Ridge()"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"error_score": 0},
        {"scoring": ["neg_max_error", "r2"], "refit": "r2"},
        {"refit": False},
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_fitted_search_gives_its_best_first_without_failures(settings):
    search = GridSearchCV(Ridge(), {"alpha": [300, -1, 1, 50]}, **settings).fit(X, y)
    assert list_alphas(make_pool(search)) == [1, 50, 300]
    assert list_alphas(make_pool(FrozenEstimator(search), n_candidates=2)) == [1, 50]
    assert not hasattr(make_pool(search)[0][1], "coef_")


def test_a_halving_search_gives_each_candidate_once_with_the_full_resource():
    search = HalvingGridSearchCV(
        RandomForestRegressor(random_state=0),
        {"max_depth": [1, 2, 3]},
        resource="n_estimators",
        max_resources=3,
        cv=2,
    )
    for pool in (make_pool(search), make_pool(search.fit(X, y))):
        assert sorted((m.max_depth, m.n_estimators) for _, m in pool) == [
            (1, 3),
            (2, 3),
            (3, 3),
        ]
    assert pool[0][1].max_depth == search.best_params_["max_depth"]


def test_candidates_share_no_object_and_their_names_show_the_parameters():
    pipeline = Pipeline([("scale", StandardScaler()), ("model", Ridge())])
    neighbors = KNeighborsRegressor()
    grid = [
        {"model": [neighbors], "model__n_neighbors": [np.int64(2), 3]},
        {"model": [Ridge(), Ridge(0.123456)], "scale": ["passthrough"]},
        {"scale": [FunctionTransformer()], "scale__func": [np.tanh]},
    ]
    pool = make_pool(pipeline, grid)
    assert [name for name, _ in pool] == [
        "KNeighborsRegressor(n_neighbors=2)",
        "KNeighborsRegressor(n_neighbors=3)",
        "Ridge(scale='passthrough')",
        "Ridge(model=Ridge(alpha=0.123456), scale='passthrough')",
        "Ridge(scale=FunctionTransformer, func=tanh)",
    ]
    assert [member[-1].n_neighbors for _, member in pool[:2]] == [2, 3]
    assert neighbors.n_neighbors == 5
    assert pool[0][1][0] is not pool[1][1][0] is not pipeline[0]


def test_pools_with_a_common_candidate_can_be_added():
    first = make_pool(Ridge(), {"alpha": [0.5, 0.500001]})
    regressor = ExhaustiveEnsembleRegressor(first + first, scoring="r2", min_size=4)
    names = ["Ridge(alpha=0.5)", *(f"Ridge(alpha=0.5) #{count}" for count in (2, 3, 4))]
    assert list(clone(regressor).fit(X, y).named_estimators_) == names
    regressor.set_params(**{f"{names[2]}__alpha": 7})
    assert list_alphas(regressor.estimators) == [0.5, 0.500001, 7, 0.500001]


def test_a_search_in_a_list_is_one_member():
    search = GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=2)
    assert len(ExhaustiveEnsembleRegressor([search], cv=2).fit(X, y).support_) == 1
    with pytest.raises(ValueError, match=r"make_pool\(search\)"):
        ExhaustiveEnsembleRegressor(search).fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ([Ridge], {}, "estimator must be"),
        ([Ridge(), {"beta": [1]}], {}, "Invalid parameter 'beta'"),
        ([Ridge(), {"alpha": 1}], {}, "'alpha'"),
        ([Ridge(), DISTRIBUTIONS], {"n_candidates": 0}, "n_candidates"),
        ([Ridge(), DISTRIBUTIONS], {"random_state": "0"}, "random_state"),
        ([GridSearchCV(Ridge(), {}), {"alpha": [1]}], {}, "param_grid must be None"),
        ([HalvingRandomSearchCV(Ridge(), DISTRIBUTIONS)], {}, "n_candidates"),
    ],
)
def test_invalid_arguments_raise(arguments, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_pool(*arguments, **settings)
