"""All six estimators and their nested scores, on tables with a meaningful row order."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    KFold,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
    cross_val_subsets,
    cross_validate_selection,
)

AMBIGUOUS_ORDER = "The level of y follows the row order"
N_TRAIN = 300
REGRESSORS = [Ridge(), ExtraTreeRegressor(random_state=0), KNeighborsRegressor(10)]
CLASSIFIERS = [
    GaussianNB(),
    ExtraTreeClassifier(random_state=0),
    KNeighborsClassifier(),
]
REGRESSION_SELECTORS = [
    ExhaustiveEnsembleRegressor(REGRESSORS),
    AntColonyEnsembleRegressor(REGRESSORS, max_iter=3, random_state=0),
    CoveringArrayFeatureSelector(Ridge(), random_state=0),
    CAVariableImportance(Ridge(), random_state=0),
]
CLASSIFICATION_SELECTORS = [
    ExhaustiveEnsembleSelector(CLASSIFIERS),
    AntColonyEnsembleSelector(CLASSIFIERS, max_iter=3, random_state=0),
]
parametrize_selector = partial(
    pytest.mark.parametrize, "selector", ids=lambda selector: type(selector).__name__
)


def make_dataset(n_samples, selector):
    """Return X, the selector's kind of target, and the activity that it is made from."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, 8))
    activity = X[:, :4].sum(axis=1) + rng.normal(size=n_samples)
    y = (activity > 0) * 1 if selector in CLASSIFICATION_SELECTORS else activity
    return X, y, activity


def make_series():
    """Return lags and the day of a trending series, and its values, indexed by date."""
    days = np.arange(207)
    trend = np.random.default_rng(0).normal(0.3, 1, len(days)).cumsum()
    dates = pd.date_range("2022-01-01", periods=len(days))
    y = pd.Series(trend + 3 * np.sin(days * 2 * np.pi / 7), dates)
    X = pd.DataFrame({f"lag_{lag}": y.shift(lag) for lag in (1, 2, 7)}).assign(day=days)
    return X[7:], y[7:]


def compute_test_and_nested_scores(selector, order):
    X, y, _ = make_dataset(3000, selector)
    model = clone(selector)
    if hasattr(selector, "transform"):
        model = make_pipeline(model, selector.estimator)
    test_score = clone(model).fit(X[order], y[order]).score(X[N_TRAIN:], y[N_TRAIN:])
    nested = cross_validate_selection(selector, X[order], y[order])
    return test_score, nested.scores.iloc[0, 0]


def assert_same_fit(actual, expected):
    assert_array_equal(actual.support_, expected.support_)
    if hasattr(expected, "results_"):
        assert_frame_equal(actual.results_, expected.results_)
    else:
        assert_array_equal(
            actual.cv_results_["mean_test_score"],
            expected.cv_results_["mean_test_score"],
        )


@parametrize_selector(REGRESSION_SELECTORS + CLASSIFICATION_SELECTORS)
def test_sorted_rows_score_like_shuffled_rows(selector):
    _, y, activity = (values[:N_TRAIN] for values in make_dataset(3000, selector))
    related_assay = activity + np.random.default_rng(1).normal(0, 1.5, N_TRAIN)
    is_inactive = y < np.quantile(y, 0.7)
    expected = compute_test_and_nested_scores(selector, np.arange(N_TRAIN))
    for sort_key in (y, related_assay, is_inactive):
        order = np.argsort(sort_key, kind="stable")
        actual = compute_test_and_nested_scores(selector, order)
        assert actual[0] == pytest.approx(expected[0], abs=0.02)
        assert actual[1] == pytest.approx(expected[1], abs=0.05)


@parametrize_selector(REGRESSION_SELECTORS)
def test_inner_folds_of_sorted_rows_are_interleaved(selector):
    X, y, _ = make_dataset(250, selector)
    X, y = X[y.argsort()], np.sort(y)

    def make_interleaved_splits(n_samples):
        fold_indices = np.arange(n_samples) // (n_samples // 50) % 5
        return [
            (np.flatnonzero(fold_indices != k), np.flatnonzero(fold_indices == k))
            for k in range(5)
        ]

    explicit = clone(selector).set_params(cv=make_interleaved_splits(200))
    expected = cross_validate_selection(explicit, X, y, cv=make_interleaved_splits(250))
    actual = cross_validate_selection(selector, X, y)
    assert_frame_equal(actual.scores, expected.scores)


@parametrize_selector(REGRESSION_SELECTORS + CLASSIFICATION_SELECTORS)
def test_adjacent_replicates_get_contiguous_folds(selector):
    X, y, _ = (values.repeat(3, axis=0) for values in make_dataset(60, selector))
    cv = KFold(5) if selector in REGRESSION_SELECTORS else StratifiedKFold(5)
    explicit = clone(selector).set_params(cv=cv)
    assert_same_fit(clone(selector).fit(X, y), explicit.fit(X, y))
    assert_frame_equal(
        cross_validate_selection(selector, X, y).scores,
        cross_validate_selection(explicit, X, y, cv=cv).scores,
    )


@parametrize_selector(REGRESSION_SELECTORS)
@pytest.mark.parametrize("has_index", [False, True])
def test_trending_series_gets_contiguous_folds_and_one_warning(selector, has_index):
    if (
        "max_fdr" in selector.get_params()
    ):  # The relevance test has a warning of its own.
        selector = clone(selector).set_params(max_fdr=None)
    X, y = make_series() if has_index else map(np.asarray, make_series())
    explicit = clone(selector).set_params(cv=KFold(5))
    with pytest.warns(UserWarning, match=AMBIGUOUS_ORDER) as fit_warnings:
        fitted = clone(selector).fit(X, y)
    assert_same_fit(fitted, explicit.fit(X, y))
    with pytest.warns(UserWarning, match=AMBIGUOUS_ORDER) as nested_warnings:
        actual = cross_validate_selection(selector, X, y)
    expected = cross_validate_selection(explicit, X, y, cv=KFold(5))
    assert_frame_equal(actual.scores, expected.scores)
    for caught in (fit_warnings, nested_warnings):
        assert [warning.filename for warning in caught] == [__file__]


@parametrize_selector(CLASSIFICATION_SELECTORS)
def test_trending_classes_get_stratified_folds_and_no_warning(selector):
    X, y = make_series()
    explicit = clone(selector).set_params(cv=StratifiedKFold(5))
    labels = y > y.median()
    assert_same_fit(clone(selector).fit(X, labels), explicit.fit(X, labels))


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_inner_folds_alone_give_one_warning(n_jobs):
    with pytest.warns(UserWarning, match=AMBIGUOUS_ORDER) as caught:
        cross_validate_selection(
            REGRESSION_SELECTORS[0],
            *make_series(),
            cv=TimeSeriesSplit(3),
            n_jobs=n_jobs,
        )
    assert len(caught) == 1


def test_selector_inside_a_member_adds_no_warning():
    member = make_pipeline(REGRESSION_SELECTORS[2], Ridge())
    ensemble = ExhaustiveEnsembleRegressor([member])
    with pytest.warns(UserWarning, match=AMBIGUOUS_ORDER) as caught:
        for _ in range(2):
            ensemble.fit(*make_series())
    assert len(caught) == 2


def test_cross_val_subsets_keeps_contiguous_folds_on_sorted_rows():
    X, y, _ = make_dataset(100, None)
    X, y = X[y.argsort()], np.sort(y)
    actual = cross_val_subsets(Ridge(), X, y, [[True] * 8])
    assert_allclose(actual[0], cross_val_score(Ridge(), X, y))
