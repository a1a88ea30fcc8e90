"""Scores that one test fold cannot define are computed from the pooled predictions."""

import numpy as np
import pytest
from helpers import make_dataset
from sklearn import metrics
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import (
    LeaveOneGroupOut,
    LeaveOneOut,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from subset_helpers import (
    Ranker,
    Selector,
    for_both_estimators,
    ignore_reference_warnings,
)

pytestmark = ignore_reference_warnings
LOO = LeaveOneOut()
X, labels = make_dataset(24, 3)
y_continuous = X[:, 0] - X[:, 1] + np.cos(np.arange(24))
LINEAR = [
    LinearRegression(),
    Ridge(3.0),
    make_pipeline(StandardScaler(), LinearRegression()),
    make_pipeline(StandardScaler(), Ridge(3.0)),
]


def assert_matches_pooled_score(
    selector, model, X, y, metric, method="predict", **options
):
    results = selector.cv_results_
    for mask, score in zip(results["subset"], results["mean_test_score"], strict=True):
        y_pred = cross_val_predict(model, X[:, mask], y, method=method, **options)
        y_pred = y_pred[:, 1] if y_pred.ndim == 2 else y_pred
        assert score == pytest.approx(metric(y, y_pred))
    assert np.isnan(results["split0_test_score"]).all()
    assert np.isnan(results["std_test_score"]).all()


@pytest.mark.parametrize(
    "model",
    [
        *LINEAR,
        Ridge(fit_intercept=False),
        make_pipeline(MinMaxScaler(), Ridge()),
        DecisionTreeRegressor(max_depth=2, random_state=0),
    ],
    ids=str,
)
def test_r2_becomes_q2(model):
    selector = Selector(estimator=model, scoring="r2", cv=LOO).fit(
        X[:, :2], y_continuous
    )
    assert_matches_pooled_score(
        selector, model, X[:, :2], y_continuous, metrics.r2_score, cv=LOO
    )
    assert selector.best_score_ == selector.cv_results_["mean_test_score"].max()
    assert "split23_test_score" in selector.cv_results_


@pytest.mark.parametrize("model", [GaussianNB(), LogisticRegression()], ids=str)
@pytest.mark.parametrize(
    ("scoring", "metric", "method"),
    [
        ("matthews_corrcoef", metrics.matthews_corrcoef, "predict"),
        ("balanced_accuracy", metrics.balanced_accuracy_score, "predict"),
        ("roc_auc", metrics.roc_auc_score, "predict_proba"),
        ("jaccard", metrics.jaccard_score, "predict"),
    ],
)
def test_classification_scores_are_pooled(model, scoring, metric, method):
    ranker = Ranker(estimator=model, scoring=scoring, cv=LOO).fit(X[:, :2], labels)
    assert_matches_pooled_score(ranker, model, X[:, :2], labels, metric, method, cv=LOO)
    assert np.isinf(ranker.effects_se_).all()


def test_groups_of_one_class_are_pooled():
    groups = labels * 3 + np.arange(24) % 3
    options = {"cv": LeaveOneGroupOut()}
    selector = Selector(scoring="f1", **options).fit(X, labels, groups=groups)
    assert_matches_pooled_score(
        selector, GaussianNB(), X, labels, metrics.f1_score, groups=groups, **options
    )


def test_other_regression_scorers_are_pooled_only_if_they_must_be():
    options = {"estimator": Ridge(), "cv": LOO}
    selector = Selector(scoring="explained_variance", **options).fit(X, y_continuous)
    assert_matches_pooled_score(
        selector, Ridge(), X, y_continuous, metrics.explained_variance_score, cv=LOO
    )
    scoring = "neg_median_absolute_error"
    selector = Selector(scoring=scoring, **options).fit(X, y_continuous)
    expected = cross_val_score(Ridge(), X, y_continuous, scoring=scoring, cv=LOO)
    assert selector.cv_results_["split5_test_score"][0] == pytest.approx(expected[5])


def test_one_standard_error_raises_only_where_scores_are_pooled():
    selector = Selector(estimator=Ridge(), cv=LOO, tolerance="one_se")
    assert selector.fit(X, y_continuous).support_[:2].all()
    with pytest.raises(ValueError, match=r"one_se.*pooled"):
        selector.set_params(scoring="r2").fit(X, y_continuous)


@for_both_estimators
def test_a_failure_on_one_sample_fails_the_subset(make):
    class FailingRegressor(DecisionTreeRegressor):
        def predict(self, X_test):
            if X_test.shape[1] == 2 and X[3, 2] in X_test and X[3, 1] in X_test:
                raise RuntimeError("predict failed")
            return super().predict(X_test)

    selector = make(estimator=FailingRegressor(max_depth=2), scoring="r2", cv=LOO)
    with pytest.warns(FitFailedWarning, match="1 of 7.*predict failed"):
        assert (
            np.isnan(selector.fit(X, y_continuous).cv_results_["mean_test_score"]).sum()
            == 1
        )
