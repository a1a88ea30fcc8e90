"""max_time, on a clock that only fits advance, and required features."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from numpy.testing import assert_equal
from optional_libraries import imblearn, requires_imblearn
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.feature_selection import VarianceThreshold
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from subset_helpers import (
    Selector,
    for_both_estimators,
    record_fits,
    score_brier,
)

from skdasde._utils import deadline, parallel
from skdasde.feature_selection._evaluator import GroupEvaluator

pytestmark = pytest.mark.filterwarnings("ignore:No feature has a positive effect")

WIDE, y_wide = make_dataset(150, 80)
LOGISTIC = LogisticRegression(random_state=0)
NARROW, y_narrow = make_dataset(150, 12)
FOREST = RandomForestClassifier(32, max_depth=2, random_state=0)
X, y = make_dataset(n_columns=5)
FRAME = pd.DataFrame(X, columns=list("abcde"))


def fit_forest(monkeypatch, X, **settings):
    """Return the selector and each fit's seconds, at one per tree and column."""
    with record_fits(RandomForestClassifier) as fits:

        def list_costs():
            return [model.n_estimators * X_fit.shape[1] for model, X_fit in fits]

        monkeypatch.setattr(deadline, "perf_counter", lambda: sum(list_costs()))
        monkeypatch.setattr(
            parallel, "SETTINGS", parallel.ExecutorSettings(batch_seconds=0)
        )
        selector = Selector(estimator=FOREST, cv=2, **settings).fit(X, y_wide)
    return selector, list_costs()


@pytest.mark.parametrize("model", [GaussianNB(), LOGISTIC], ids=str)
@pytest.mark.parametrize("max_features", [None, 5])
@pytest.mark.parametrize("n_checks", [0, 4])
def test_a_truncated_search_warns(model, max_features, n_checks, monkeypatch):
    checks = iter(range(10**6))
    monkeypatch.setattr(
        deadline.Deadline, "is_expired", lambda self: next(checks) >= n_checks
    )
    selector = Selector(estimator=model, max_features=max_features, max_time=1)
    with pytest.warns(ConvergenceWarning, match=r"after \d+ of about [\d,]+ subsets"):
        selector.fit(WIDE, y_wide)
    selected = WIDE[:, selector.support_]
    expected = cross_val_score(model, selected, y_wide, scoring=score_brier).mean()
    assert selector.best_score_ == pytest.approx(expected)


@pytest.mark.parametrize(("max_time", "n_fits"), [(3, 1), (7, 6), (None, 5)])
def test_the_baseline_is_scored_only_within_the_deadline(max_time, n_fits, monkeypatch):
    selector = Selector(estimator=LOGISTIC, max_features=3, refinement_budget=0)
    with record_fits(LogisticRegression) as fits:

        def count_wide_fits():
            return sum(X.shape[1] == 12 for _, X in fits)

        monkeypatch.setattr(deadline, "perf_counter", count_wide_fits)
        selector.set_params(max_time=max_time, strength=1).fit(NARROW, y_narrow)
    assert count_wide_fits() == n_fits
    assert np.isnan(selector.baseline_score_) == (max_time == 3)


def test_a_single_split_is_not_timed_beforehand():
    cv = [(np.arange(100), np.arange(100, 150))]
    selector = Selector(estimator=LOGISTIC, max_features=3, cv=cv, max_time=10**6)
    with record_fits(LogisticRegression) as fits:
        selector.set_params(strength=1, refinement_budget=0).fit(NARROW, y_narrow)
    assert sum(X.shape[1] == 12 for _, X in fits) == 1


def test_skipping_the_full_set_warns(monkeypatch):
    monkeypatch.setattr(GroupEvaluator, "can_score_in_time", lambda *_: False)
    with pytest.warns(ConvergenceWarning, match="max_time stopped"):
        selector = Selector(max_time=1000).fit(WIDE, y_wide)
    assert set(selector.cv_results_["stage"]) >= {"array", "size"}
    assert np.isnan(selector.baseline_score_)


@pytest.mark.parametrize("max_features", [None, 300])
def test_a_forest_without_time_for_large_subsets_keeps_a_small_one(
    max_features, monkeypatch
):
    X = np.hstack([WIDE, np.random.default_rng(0).normal(size=(150, 420))])
    with pytest.warns(ConvergenceWarning, match="max_time stopped"):
        selector, costs = fit_forest(
            monkeypatch, X, max_time=8000, max_features=max_features
        )
    assert selector.support_[0] and selector.support_.sum() < 30
    assert np.isnan(selector.baseline_score_)
    assert 32 * (max_features or 500) not in costs


def test_the_size_path_reserves_time_for_a_finalist(monkeypatch):
    with pytest.warns(ConvergenceWarning, match="max_time stopped"):
        selector, costs = fit_forest(monkeypatch, WIDE, max_time=9000)
    stages = set(selector.cv_results_["stage"])
    assert stages == {"array", "size", "finalist"}
    assert sum(costs[:-1]) < 9000


def test_the_size_path_is_skipped_after_the_deadline(monkeypatch):
    with pytest.warns(ConvergenceWarning, match="max_time stopped"):
        selector, costs = fit_forest(monkeypatch, WIDE, max_time=0, max_features=4)
    assert selector.support_[0] and max(costs) <= 32 * 4


def test_a_distant_deadline_does_not_change_results(monkeypatch):
    expected, _ = fit_forest(monkeypatch, WIDE)
    actual, _ = fit_forest(monkeypatch, WIDE, max_time=10**6)
    assert_equal(actual.cv_results_, expected.cv_results_)


@for_both_estimators
def test_required_features_are_named(make):
    ratio = FunctionTransformer(lambda X: X.assign(ratio=X["a"] / X["d"]))
    model = make_pipeline(ratio, GaussianNB())
    with pytest.raises(ValueError, match=r"without \['a', 'd'\].*always_keep"):
        make(estimator=model, cv=2).fit(FRAME, y)
    assert make(estimator=model, cv=2, always_keep=["a", "d"]).fit(FRAME, y).support_[3]


@pytest.mark.parametrize("n_features", [12, 80])
def test_a_required_feature_that_is_not_relevant_is_named(n_features):
    frame = pd.DataFrame(WIDE[:, :n_features]).add_prefix("x").assign(batch=1.0)
    scaler = FunctionTransformer(lambda X: X.div(X["batch"], axis=0))
    selector = Selector(estimator=make_pipeline(scaler, LOGISTIC), cv=2)
    with pytest.raises(ValueError, match=r"without \['batch'\].*always_keep"):
        selector.fit(frame, y_wide)


@for_both_estimators
def test_a_single_varying_feature_is_not_reported_as_required(make):
    estimator = make(estimator=make_pipeline(VarianceThreshold(), GaussianNB()))
    with pytest.warns(FitFailedWarning):
        assert estimator.fit(np.c_[X[:, 0], np.zeros(120)], y).support_[0]


@requires_imblearn
@pytest.mark.parametrize("categorical_features", ["auto", ["region"]])
def test_the_advice_for_a_required_categorical_column_works(categorical_features):
    frame = FRAME[["a", "d"]].assign(region=pd.Categorical(np.arange(120) % 4))
    sampler = imblearn.over_sampling.SMOTENC(categorical_features, random_state=0)
    model = imblearn.pipeline.make_pipeline(sampler, GaussianNB())
    selector = Selector(estimator=model, cv=2)
    message = r"without \['region'\]\. List those columns in always_keep\.$"
    with pytest.raises(ValueError, match=message):
        selector.fit(frame, y)
    selector.set_params(always_keep=["region"], min_features=2)
    assert selector.fit(frame, y).support_[[0, 2]].all()
