"""Which search runs, for which estimator and table."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneOut
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from subset_helpers import (
    Ranker,
    Selector,
    for_both_estimators,
)

from skdasde import is_covering_array

NARROW, y_narrow = make_dataset(150, 12)
LOGISTIC = LogisticRegression(random_state=0)
WIDE, y_wide = make_dataset(150, 80)


def get_split_scores(estimator):
    return pd.DataFrame(estimator.cv_results_).filter(like="split").to_numpy()


def test_few_features_are_searched_exhaustively():
    selector = Selector(estimator=LOGISTIC).fit(NARROW[:, :4], y_narrow)
    assert get_split_scores(selector).shape == (15, 5)
    assert np.isfinite(get_split_scores(selector)).all()


@pytest.mark.parametrize(
    "settings", [{"refinement_budget": 20}, {"strength": 2}], ids=str
)
def test_a_budget_or_strength_scores_half_size_subsets_on_all_splits(settings):
    selector = Selector(estimator=Ridge(solver="svd"), cv=2, **settings).fit(
        WIDE, y_wide
    )
    assert np.isfinite(get_split_scores(selector)).all()
    assert np.median(selector.covering_array_.sum(axis=1)) > 30
    n_refined = (selector.cv_results_["stage"] != "array").sum()
    assert n_refined == settings.get("refinement_budget", 300)


@for_both_estimators
@pytest.mark.parametrize("error_score", [np.nan, "raise"])
@pytest.mark.filterwarnings(
    "ignore:.*subsets failed"
)  # The smallest sizes that are tried.
def test_a_model_that_needs_many_columns_gets_large_subsets(make, error_score):
    model = make_pipeline(PCA(20), GaussianNB())
    estimator = make(estimator=model, cv=2, error_score=error_score)
    if error_score == "raise" and make is Selector:
        estimator.set_params(min_features=20)
    assert np.median(estimator.fit(WIDE, y_wide).covering_array_.sum(axis=1)) >= 20


@pytest.mark.parametrize("model", [GaussianNB(), LOGISTIC], ids=str)
def test_a_sparse_design_ranks_redundant_features_first(model):
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 2
    X = rng.normal(size=(200, 100))
    X[:, :6] = 0.1 * X[:, :6] + (2 * labels + rng.normal(size=200))[:, None]
    ranker = Ranker(estimator=model).fit(X, labels)
    assert ranker.ranking_[:6].max() == 6 and ranker.support_[:6].all()
    assert ranker.support_[6:].mean() < 0.1
    assert ranker.strength_ == 2 and is_covering_array(ranker.covering_array_, 2)
    n_folds = np.isfinite(get_split_scores(ranker)[0]).sum()
    assert n_folds == (1 if model is LOGISTIC else 5)


@pytest.mark.parametrize(
    ("selector", "X"),
    [
        (Selector(estimator=LOGISTIC, cv=2), NARROW),
        (Selector(estimator=Ridge(), scoring="r2", cv=LeaveOneOut()), NARROW[:20, :4]),
        (Selector(scoring="roc_auc", cv=LeaveOneOut()), NARROW[:20, :4]),
    ],
    ids=["screened", "leverages", "pooled"],
)
def test_results_do_not_depend_on_workers(selector, X, always_parallel):
    expected = clone(selector).fit(X, y_narrow[: len(X)]).cv_results_
    actual = clone(selector).set_params(n_jobs=2).fit(X, y_narrow[: len(X)]).cv_results_
    np.testing.assert_equal(actual, expected)
