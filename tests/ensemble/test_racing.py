"""Racing: which members finish, and what does not affect that."""

from collections import Counter

import numpy as np
import pytest
from helpers import make_dataset
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, PredefinedSplit, TimeSeriesSplit
from sklearn.tree import DecisionTreeClassifier

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
    cross_validate_selection,
)

FIT_COUNTS = Counter()
N_MEMBERS = 24


class ColumnRegressor(RegressorMixin, BaseEstimator):
    """Predicts one column of X."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y, sample_weight=None):
        FIT_COUNTS[self.column] += 1
        self.mean_ = X[:, self.column].mean()
        return self

    def predict(self, X):
        return X[:, self.column]


class ColumnClassifier(ClassifierMixin, BaseEstimator):
    """Takes one column of X as the log-odds."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y, sample_weight=None):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X[:, self.column]

    def predict(self, X):
        return self.classes_[(X[:, self.column] > 0) * 1]


rng = np.random.default_rng(0)
y = rng.normal(size=300)
# The noise rises with the column.
X = y[:, None] + rng.normal(size=(300, N_MEMBERS)) * np.geomspace(0.5, 20, N_MEMBERS)
POOL = [ColumnRegressor(column) for column in range(N_MEMBERS)]
CLASSIFIERS = [ColumnClassifier(column) for column in range(N_MEMBERS)]


def make_colony(pool=POOL, **settings):
    is_classifier = isinstance(pool[0], ColumnClassifier)
    colony_type = (
        AntColonyEnsembleSelector if is_classifier else AntColonyEnsembleRegressor
    )
    return colony_type(pool, **{"random_state": 0, "max_iter": 3} | settings)


@pytest.fixture(autouse=True)
def reset_fit_counts():
    FIT_COUNTS.clear()


@pytest.mark.parametrize(("pool", "target"), [(POOL, y), (CLASSIFIERS, y > 0)])
def test_the_result_is_that_of_the_finalists_alone(pool, target):
    colony = make_colony(pool).fit(X, target)
    is_finalist = colony.member_folds_ == 5
    assert colony.member_folds_.min() == 1 and colony.member_folds_.mean() < 3
    assert is_finalist[:2].all()
    assert_array_equal(np.isnan(colony.member_scores_), ~is_finalist)
    finalists = [pool[index] for index in np.flatnonzero(is_finalist)]
    expected = make_colony(finalists).fit(X, target)
    assert_array_equal(colony.member_scores_[is_finalist], expected.member_scores_)
    assert_array_equal(colony.support_[is_finalist], expected.support_)
    assert_array_equal(colony.member_outputs(X), expected.member_outputs(X))
    assert not colony.pheromone_[~is_finalist].any()
    assert {"selected", "best_member"} <= set(colony.report(X + 0.1, target).index)


def test_member_folds_counts_the_fits():
    colony = make_colony().fit(X, y)
    counts = [FIT_COUNTS[column] for column in range(N_MEMBERS)]
    assert_array_equal(counts, colony.member_folds_ + colony.support_)


def test_a_weak_member_that_cancels_an_error_survives():
    error = rng.normal(size=300)
    X_biased = y[:, None] + error[:, None] + 0.1 * rng.normal(size=X.shape)
    X_biased[:, -1] = y - 3 * error
    assert make_colony().fit(X_biased, y).support_[-1]


def test_min_size_members_finish():
    assert (make_colony(min_size=15).fit(X, y).member_folds_ == 5).sum() == 15


@pytest.mark.parametrize(
    ("settings", "target"),
    [
        ({"pool": POOL[:19]}, y),
        ({"racing": False}, y),
        ({"scoring": "r2"}, y),
        ({"combiner": "median"}, y),
        ({"cv": 11}, y),
        ({"cv": TimeSeriesSplit(5)}, y),
        ({"cv": KFold(5)}, np.sort(y)),
        ({"pool": CLASSIFIERS, "diversity": "disagreement", "min_score": None}, y > 0),
        ({"pool": CLASSIFIERS}, y > 1.3),
        ({"pool": CLASSIFIERS, "cv": KFold(5)}, np.sort(y) > 0),
    ],
)
def test_when_auto_does_not_race(settings, target):
    folds = make_colony(**settings).fit(X, target).member_folds_
    assert folds.min() == folds.max() >= 5
    folds = make_colony(**settings | {"racing": True}).fit(X, target).member_folds_
    assert folds.min() < folds.max()


def test_the_exhaustive_search_races_only_on_request():
    selector = ExhaustiveEnsembleRegressor(POOL, max_size=2)
    assert selector.fit(X, y).member_folds_.min() == 5
    with pytest.raises(ValueError, match="max_subsets"):
        ExhaustiveEnsembleRegressor(POOL, max_subsets=100).fit(X, y)
    selector = ExhaustiveEnsembleRegressor(POOL, max_subsets=100, racing=True).fit(X, y)
    assert_array_equal(selector.support_, make_colony().fit(X, y).support_)


def test_a_fitted_pool_has_no_folds():
    X_train, y_train = make_dataset(seed=1)
    pool = [DecisionTreeClassifier(max_depth=1).fit(X_train, y_train)]
    selector = ExhaustiveEnsembleSelector(pool, racing=True).fit(*make_dataset())
    assert list(selector.member_folds_) == [0]


def test_jobs_memory_and_the_colony_do_not_change_the_race(tmp_path, always_parallel):
    expected = make_colony().fit(X, y)
    other = make_colony(n_ants=3, alpha=2, random_state=1, max_time=0).fit(X, y)
    assert_array_equal(other.member_folds_, expected.member_folds_)
    for settings in [{"n_jobs": 2}, {"memory": tmp_path}, {"memory": tmp_path}]:
        with parallel_config(backend="threading"):
            actual = make_colony(**settings).fit(X, y)
        assert_array_equal(actual.member_folds_, expected.member_folds_)
        assert_frame_equal(actual.results_, expected.results_)


def test_memory_fits_only_the_missing_folds(tmp_path):
    raced = make_colony(memory=tmp_path).fit(X, y)
    full = make_colony(memory=tmp_path, racing=False).fit(X, y)
    counts = [FIT_COUNTS[column] for column in range(N_MEMBERS)]
    assert_array_equal(counts, 5 + (raced.support_ | full.support_))


@pytest.mark.parametrize("racing", [True, False])
def test_a_member_that_fails_raises(racing):
    with pytest.raises(IndexError) as error:
        make_colony([*POOL, ColumnRegressor(99)], racing=racing).fit(X, y)
    assert "'columnregressor-25' failed to fit" in error.value.__notes__[0]


def test_samples_without_weight_do_not_rank_the_members():
    weights = np.arange(300) % 2
    X_misleading = np.where(weights[:, None], X, 100 * X[:, ::-1])
    colony = make_colony().fit(X_misleading, y, sample_weight=weights)
    assert (colony.member_folds_[:3] == 5).all()


def test_a_declared_quantile_ranks_the_members():
    class ShiftedQuantile(DummyRegressor):
        def predict(self, X):
            return np.full(len(X), self.constant)

    constants = np.linspace(-2, 2.6, N_MEMBERS)
    pool = [
        ShiftedQuantile(strategy="quantile", quantile=0.9, constant=c)
        for c in constants
    ]
    colony = make_colony(pool).fit(X, y)
    assert colony.member_folds_.min() == 1
    assert constants[colony.member_folds_ == 5].mean() == pytest.approx(1.3, abs=0.4)


def test_cheap_members_race_only_against_those_that_cost_no_more():
    plain = make_colony().fit(X, y)
    assert_array_equal(
        make_colony(member_costs=1).fit(X, y).member_folds_, plain.member_folds_
    )
    costs = np.where(np.arange(N_MEMBERS) < 12, 10, 1)
    colony = make_colony(member_costs=costs, max_cost=3).fit(X, y)
    expected = clone(colony).set_params(racing=False).fit(X, y)
    assert plain.member_folds_[12:].max() < 5 and colony.member_folds_.min() < 5
    assert_array_equal(colony.support_, expected.support_)


def test_frozen_members_finish_and_dropped_ones_never_start():
    pool = [*POOL[:-1], FrozenEstimator(ColumnRegressor(23).fit(X, y)), "drop"]
    colony = make_colony(pool).fit(X, y)
    assert list(colony.member_folds_[-3:]) == [1, 5, 0]


def test_a_scorer_sees_masks_over_the_whole_pool():
    def score(model, X, y):
        assert_allclose(model.predict(X), X[:, model.support_].mean(axis=1))
        return model.score(X, y)

    assert make_colony(scoring=score, racing=True).fit(X[:, ::-1], y).support_[-1]


def test_the_nested_baselines_use_every_member():
    raced, full = (
        cross_validate_selection(make_colony(racing=racing), X, y, cv=2)
        for racing in ("auto", False)
    )
    rows = ["best_member", "whole_pool"]
    assert_allclose(raced.scores["r2"][rows], full.scores["r2"][rows])
    expected = [
        make_colony().fit(X[train], y[train]).score(X[test], y[test])
        for train, test in KFold(2).split(X)
    ]
    assert_allclose(raced.fold_scores["r2"]["selected"], expected)


def test_a_small_first_fold_drops_fewer_members():
    survivor_counts = []
    for first_size in (20, 60):
        folds = np.append(np.zeros(first_size), 1 + np.arange(300 - first_size) % 4)
        colony = make_colony(cv=PredefinedSplit(folds)).fit(X, y)
        survivor_counts.append((colony.member_folds_ > 1).sum())
    assert N_MEMBERS > survivor_counts[0] > survivor_counts[1]
