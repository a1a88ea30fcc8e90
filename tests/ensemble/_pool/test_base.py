"""With `memory`, no member is fitted twice on the same samples."""

from collections import Counter

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier, ExtraTreeRegressor

from skdasde import (
    AntColonyEnsembleSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)

X, y = make_dataset()
FIT_COUNTS = Counter()


class CountingTree(DecisionTreeClassifier):
    def fit(self, X, y, sample_weight=None):
        FIT_COUNTS[self.max_depth] += 1
        return super().fit(X, y, sample_weight)


POOL = [CountingTree(max_depth=depth, random_state=0) for depth in (1, 2, 3, None)]


@pytest.fixture(autouse=True)
def reset_fit_counts():
    FIT_COUNTS.clear()


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_a_grid_fits_each_member_as_often_as_one_setting(tmp_path, output):
    colony = AntColonyEnsembleSelector(POOL, memory=tmp_path, random_state=0)
    pipeline = make_pipeline(StandardScaler().set_output(transform=output), colony)
    settings = {"n_ants": [2, 4], "alpha": [0, 1], "min_size": [1, 4]}
    grid = {
        f"antcolonyensembleselector__{name}": values
        for name, values in settings.items()
    }
    GridSearchCV(pipeline, grid, cv=2).fit(X, y)
    # Two outer folds and the refit, each with five inner folds and one fit on all rows.
    assert set(FIT_COUNTS.values()) == {3 * 6}


@pytest.mark.parametrize(
    "settings",
    [{}, {"combiner": "majority"}, {"diversity": "entropy", "min_score": None}],
)
@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.filterwarnings("ignore:The members seem")
def test_a_second_objective_fits_nothing_and_changes_nothing(
    tmp_path, settings, fitted
):
    pool = [clone(member).fit(X, y) for member in POOL] if fitted else POOL
    expected = ExhaustiveEnsembleSelector(pool, **settings).fit(X, y)
    memory = joblib.Memory(tmp_path, verbose=0)
    ExhaustiveEnsembleSelector(pool, min_size=4, memory=memory).fit(X, y)
    FIT_COUNTS.clear()
    actual = ExhaustiveEnsembleSelector(pool, memory=memory, **settings).fit(X, y)
    assert not FIT_COUNTS
    assert_frame_equal(actual.results_, expected.results_)
    assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    ("settings", "data"),
    [
        ({}, {"X": X[::-1]}),
        ({}, {"y": y[::-1]}),
        ({}, {"sample_weight": 1.0 + 9 * y}),
        ({}, {"groups": np.arange(len(y)) % 11}),
        ({"cv": KFold(3)}, {}),
        ({"ridge__alpha": 50}, {}),
        ({"scaled__functiontransformer__func": lambda X: X**2}, {}),
    ],
)
@pytest.mark.filterwarnings(
    "ignore::joblib.memory.CacheWarning"
)  # A lambda is not stored.
def test_any_change_misses_the_cache(tmp_path, settings, data):
    pool = [
        ("ridge", Ridge()),
        ("scaled", make_pipeline(FunctionTransformer(), Ridge())),
    ]
    regressor = ExhaustiveEnsembleRegressor(pool, min_size=2, memory=str(tmp_path))
    before = regressor.fit(X, y).member_scores_
    data = {"X": X, "y": y} | data
    actual = regressor.set_params(**settings).fit(**data)
    expected = clone(regressor).set_params(memory=None).fit(**data)
    assert_array_equal(actual.member_scores_, expected.member_scores_)
    assert_array_equal(actual.predict(X), expected.predict(X))
    assert (actual.member_scores_ != before).any()


def test_members_that_differ_only_in_their_columns(tmp_path):
    frame = pd.DataFrame(X).add_prefix("d")
    pool = [Ridge().fit(frame[[name]], y) for name in ("d0", "d7")]
    scores = (
        ExhaustiveEnsembleRegressor(pool, cv=3, memory=tmp_path)
        .fit(frame, y)
        .member_scores_
    )
    assert scores[0] > scores[1]


@pytest.fixture
def seed_numpy():
    """Return the function that seeds unseeded members, and restore the global state."""
    state = np.random.get_state()  # noqa: NPY002
    yield np.random.seed
    np.random.set_state(state)  # noqa: NPY002


def test_unseeded_members_with_equal_parameters_stay_distinct(tmp_path, seed_numpy):
    regressor = ExhaustiveEnsembleRegressor([ExtraTreeRegressor()] * 4, min_size=4)
    target = X[:, 0] + X[:, 1]
    seed_numpy(0)
    expected = clone(regressor).fit(X, target)
    assert len(set(expected.member_scores_)) == 4
    seed_numpy(0)
    for _ in ("empty cache", "filled cache"):
        actual = regressor.set_params(memory=tmp_path).fit(X, target)
        assert_array_equal(actual.member_scores_, expected.member_scores_)
        assert_array_equal(actual.member_outputs(-X), expected.member_outputs(-X))


def test_clones_of_unseeded_fitted_members_stay_distinct(tmp_path, seed_numpy):
    scores = []
    for memory in (None, tmp_path):
        seed_numpy(0)
        pool = [ExtraTreeClassifier().fit(X, y) for _ in range(4)]
        with pytest.warns(UserWarning, match="inflated"):
            selector = ExhaustiveEnsembleSelector(pool, memory=memory).fit(X, y)
        scores.append(selector.member_scores_)
    assert len(set(scores[0])) > 1
    assert_array_equal(*scores)


def test_an_edit_to_the_pool_fits_only_the_new_member(tmp_path):
    ExhaustiveEnsembleSelector(POOL[1:], min_size=3, memory=tmp_path).fit(X, y)
    FIT_COUNTS.clear()
    ExhaustiveEnsembleSelector(POOL, min_size=4, memory=tmp_path).fit(X, y)
    assert FIT_COUNTS == {1: 6}
