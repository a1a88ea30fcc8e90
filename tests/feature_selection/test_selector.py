from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from subset_helpers import Ranker, Selector, for_both_estimators, score_brier

from skdasde import covering_array, is_covering_array

X, y = make_dataset(n_columns=5)
WIDE, y_wide = make_dataset(200, 40)
FRAME = pd.DataFrame(X, columns=list("abcde"))


@pytest.mark.parametrize(
    ("model", "choice", "effect"),
    [
        (GaussianNB(), score_brier, "roc_auc"),
        (RidgeClassifier(), "accuracy", "roc_auc"),
        (Ridge(), "neg_mean_absolute_error", "neg_mean_absolute_error"),
    ],
)
def test_a_small_table_is_searched_exhaustively(model, choice, effect):
    subsets = [list(c) for size in (1, 2, 3) for c in combinations(range(3), size)]
    scores = [
        cross_val_score(model, X[:, c], y, scoring=choice).mean() for c in subsets
    ]
    selector = Selector(estimator=model).fit(X[:, :3], y)
    assert list(selector.get_support(indices=True)) == subsets[np.argmax(scores)]
    assert_allclose(
        [selector.best_score_, selector.baseline_score_], [max(scores), scores[-1]]
    )
    assert_allclose(np.sort(selector.cv_results_["mean_test_score"]), np.sort(scores))
    assert selector.estimator_.n_features_in_ == selector.support_.sum()
    results = Ranker(estimator=model).fit(X[:, :3], y).cv_results_
    expected = cross_val_score(
        model, X[:, :3][:, results["subset"][1]], y, scoring=effect
    )
    assert_allclose([results[f"split{i}_test_score"][1] for i in range(5)], expected)


def test_dorados_wrapper_takes_the_best_row():
    selector = Selector(strength=6, refinement_budget=0, scoring="accuracy").fit(
        WIDE[:, :12], y_wide
    )
    array, results = selector.covering_array_, selector.cv_results_
    assert is_covering_array(array, 6) and len(array) == len(covering_array(12, 6))
    assert_array_equal(results["subset"], array[array.any(axis=1)])
    assert selector.best_score_ == results["mean_test_score"].max()


@pytest.mark.parametrize(
    ("n_features", "min_features", "max_features"),
    [(3000, 1, 30), (40, 1, 1), (40, 5, 20), (40, 37, 40), (40, 20, 20), (40, 39, 99)],
)
def test_every_subset_is_within_the_size_limits(n_features, min_features, max_features):
    X_wide, y_true = make_dataset(200, n_features)
    selector = Selector(min_features=min_features, max_features=max_features).fit(
        X_wide, y_true
    )
    sizes = np.sum(selector.cv_results_["subset"], axis=1)
    assert (
        min_features <= sizes.min() <= sizes.max() <= max_features
        and selector.support_[0]
    )
    assert selector.baseline_score_ == pytest.approx(
        cross_val_score(GaussianNB(), X_wide, y_true, scoring=score_brier).mean()
    )
    assert not selector.strength_ or is_covering_array(
        selector.covering_array_, selector.strength_
    )


@for_both_estimators
def test_few_constant_and_duplicate_columns(make):
    assert make().fit(X[:, :1], y).feature_importances_.tolist() == [1]
    assert (make(strength=6).fit(X[:, :2], y).feature_importances_ > 0).all()
    degenerate = make(estimator=LogisticRegression()).fit(
        np.c_[X[:, 0], X[:, 0], np.ones(120)], y
    )
    assert (
        degenerate.support_[:2].any()
        and np.any(degenerate.cv_results_["subset"], axis=1).all()
    )
    with pytest.warns(UserWarning, match="all zero"):
        assert make(always_keep=[0, 1]).fit(X[:, :2], y).support_.all()


@for_both_estimators
def test_failures_rank_last_with_one_warning(make):
    def score_or_fail(model, X, y):
        if list(X.columns) == ["c", "d"]:
            raise RuntimeError("too good")
        return np.nan if list(X.columns) == ["b"] else model.score(X, y)

    with pytest.warns(FitFailedWarning, match="2 of 31.*too good") as caught:
        estimator = make(scoring=score_or_fail, error_score=9).fit(FRAME, y)
    assert len(caught) == 1
    assert np.nanmax(estimator.cv_results_["mean_test_score"]) == 9
    assert estimator.support_[0] and np.isfinite(estimator.feature_importances_).all()
    with pytest.raises(ValueError, match="NaN or infinite"):
        make(scoring=lambda *_: np.nan).fit(X, y)
    with pytest.raises(ValueError, match="'C' parameter"):
        make(estimator=LogisticRegression(C=-1)).fit(X, y)
