"""Screening, for estimators that must be refitted."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from optional_libraries import (
    catboost,
    requires_catboost,
)
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from subset_helpers import (
    Selector,
    record_fits,
    score_brier,
)
from xgboost import XGBClassifier

from skdasde import is_covering_array
from skdasde._cross_validation import (
    estimate_screening_speedup,
    reduce_tree_counts,
)

WIDE, y_wide = make_dataset(150, 80)
LOGISTIC = LogisticRegression(random_state=0)
NARROW, y_narrow = make_dataset(150, 12)


@pytest.fixture(scope="module")
def screened_selector():
    return Selector(estimator=LOGISTIC).fit(WIDE, y_wide)


def get_split_scores(estimator):
    return pd.DataFrame(estimator.cv_results_).filter(like="split").to_numpy()


def compute_split_scores(model, X, y_narrow, mask, **options):
    return cross_val_score(model, X[:, mask], y_narrow, scoring=score_brier, **options)


def test_screening_finds_the_signal_with_small_subsets(screened_selector):
    assert (
        screened_selector.support_[:3].all() and screened_selector.support_.sum() < 20
    )
    assert screened_selector.feature_importances_.argmax() == 0
    array = screened_selector.covering_array_
    assert array.shape[1] == 80 and array.any(axis=0).sum() < 20
    assert is_covering_array(array[:, array.any(axis=0)], 2)
    assert screened_selector.strength_ == 0


def test_screened_subsets_report_one_split_score(screened_selector):
    results = pd.DataFrame(screened_selector.cv_results_)
    scores = get_split_scores(screened_selector)
    n_folds = pd.Series(np.isfinite(scores).sum(axis=1)).groupby(results["stage"]).max()
    assert n_folds.to_dict() == {"array": 1, "size": 1, "full": 5, "finalist": 5}
    assert_allclose(results["mean_test_score"], np.nanmean(scores, axis=1))
    for row in (0, 20, 50):
        expected = compute_split_scores(LOGISTIC, WIDE, y_wide, results["subset"][row])
        assert np.nanmax(np.abs(scores[row] - expected)) < 1e-9


def test_a_forest_screens_with_few_trees_and_reports_only_full_scores():
    forest = RandomForestClassifier(30, max_depth=2, random_state=0)
    with record_fits(RandomForestClassifier) as fits:
        selector = Selector(estimator=forest, cv=3).fit(NARROW, y_narrow)
    sizes = pd.Series([model.n_estimators for model, _ in fits]).value_counts()
    assert sizes[8] == len(selector.covering_array_) and sizes[30] <= 22
    for score, mask in [
        (selector.best_score_, selector.support_),
        (selector.baseline_score_, np.ones(12, bool)),
    ]:
        assert score == pytest.approx(
            compute_split_scores(forest, NARROW, y_narrow, mask, cv=3).mean()
        )
    assert selector.estimator_.n_estimators == 30 and selector.support_[0]


@pytest.mark.parametrize(
    ("model", "name", "expected"),
    [
        (RandomForestClassifier(oob_score=True), "oob_score", False),
        (LGBMClassifier(learning_rate=0.01), "learning_rate", 0.125),
        (LGBMClassifier(num_iterations=50), "num_iterations", 8),
        (XGBClassifier(), "n_estimators", 8),
        pytest.param(
            catboost and catboost.CatBoostClassifier(),
            "n_estimators",
            8,
            id="catboost-default",
            marks=requires_catboost,
        ),
        pytest.param(
            catboost and catboost.CatBoostClassifier(iterations=50),
            "iterations",
            8,
            id="catboost-iterations",
            marks=requires_catboost,
        ),
        (HistGradientBoostingClassifier(), "learning_rate", 0.3),
        (
            make_pipeline(StandardScaler(), HistGradientBoostingClassifier()),
            "histgradientboostingclassifier__max_iter",
            8,
        ),
    ],
)
def test_reduced_estimator_parameters(model, name, expected):
    before = model.get_params()
    assert reduce_tree_counts(model, 8).get_params()[name] == expected
    assert model.get_params() == before


@pytest.mark.parametrize(
    ("model", "speedup"),
    [
        (LogisticRegression(), 1),
        (RandomForestClassifier(5), 1),
        (make_pipeline(StandardScaler(), RandomForestClassifier(400)), 50),
        (XGBClassifier(), 12.5),
    ],
)
def test_only_an_estimator_with_many_trees_is_reduced(model, speedup):
    assert estimate_screening_speedup(model) == speedup
    assert (repr(reduce_tree_counts(model)) == repr(model)) == (speedup == 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_features": 4},
        {"max_features": 40, "min_features": 10},
        {"min_features": 70},
        {"tolerance": "one_se"},
        {"feature_groups": [[0, 9], list(range(20, 60))], "always_keep": [5]},
        {"cv": ShuffleSplit(1, test_size=0.5)},
        {"cv": KFold(30)},
    ],
    ids=str,
)
def test_screening_respects_the_constraints(settings):
    selector = Selector(estimator=LOGISTIC, **settings).fit(WIDE, y_wide)
    masks = np.array([*selector.cv_results_["subset"], selector.support_])
    assert masks.sum(axis=1).min() >= settings.get("min_features", 1)
    assert masks.sum(axis=1).max() <= settings.get("max_features", 80)
    assert masks[:, settings.get("always_keep", [])].all()
    path = selector.size_path_
    assert (
        path["size"]
        .between(settings.get("min_features", 1), settings.get("max_features", 80))
        .all()
    )
    assert len(path) >= min(6, settings.get("max_features", 80))
    assert path["size"].tolist() == sorted(set(path["features"].map(len)))
    assert selector.support_[0]
    if "tolerance" in settings:
        assert selector.support_.sum() <= 4


def test_screening_resumes_from_memory(tmp_path):
    selector = Selector(estimator=LOGISTIC, memory=tmp_path, cv=2)
    expected = selector.fit(NARROW, y_narrow).cv_results_
    with record_fits(LogisticRegression) as fits:
        np.testing.assert_equal(selector.fit(NARROW, y_narrow).cv_results_, expected)
    assert len(fits) == 4 * 2 + 1  # The cache's probes, and the last fit.


def test_pooled_scores_are_screened_on_all_samples():
    selector = Selector(estimator=Ridge(solver="svd"), scoring="r2", cv=LeaveOneOut())
    X = NARROW[:10, :7]
    assert_array_equal(selector.fit(X, X[:, 2] + X[:, 4]).support_[[2, 4]], True)


def test_groups_over_max_features_do_not_enter_the_elimination_rounds():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(150, 42))
    features[:, :24] += y_narrow[:, None]
    groups = np.arange(24).reshape(8, 3).tolist()
    selector = Selector(
        estimator=RandomForestClassifier(9, max_depth=1),
        max_features=2,
        feature_groups=groups,
        cv=2,
    )
    results = pd.DataFrame(selector.fit(features, y_narrow).cv_results_)
    masks = np.array(results["subset"][results["stage"] == "halving"].tolist())
    # A round of such groups alone would be repaired to random single columns.
    assert masks[:10].sum(axis=1).max() == 2
