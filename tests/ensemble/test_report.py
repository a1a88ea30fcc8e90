"""The baselines' final steps, and the warning for training samples."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import compute_brier_score, fit_classifiers, make_classifiers, make_dataset
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from skdasde import ExhaustiveEnsembleRegressor, cross_validate_selection
from skdasde import ExhaustiveEnsembleSelector as Selector

X, y = make_dataset(300)
X_test, y_test = make_dataset(300, seed=2)
for_each_final_step = pytest.mark.parametrize(
    "final_estimator", ["auto", LogisticRegression()]
)


@for_each_final_step
def test_a_pool_of_one_member_has_equal_rows(final_estimator):
    selector = Selector([GaussianNB()], final_estimator=final_estimator)
    scores = cross_validate_selection(selector, X, y, scoring="neg_brier_score").scores
    for table in (scores["neg_brier_score"], selector.fit(X, y).report(X_test, y_test)):
        assert len(table) == 3 and len(table.drop_duplicates()) == 1


@for_each_final_step
def test_a_reports_baselines_are_selections_of_their_members(final_estimator):
    selector = Selector(
        fit_classifiers(), min_size=2, max_size=3, final_estimator=final_estimator
    )
    report = pickle.loads(pickle.dumps(selector.fit(X, y))).report(X_test, y_test)
    for name, size in [("best_member", 1), ("whole_pool", 4)]:
        baseline = clone(selector).set_params(min_size=size, max_size=size).fit(X, y)
        expected = -compute_brier_score(y_test, baseline.predict_proba(X_test))
        assert report["brier_loss"][name] == pytest.approx(expected)


def test_a_baseline_that_the_final_estimator_cannot_take_is_a_plain_vote():
    final_estimator = make_pipeline(PCA(2), LogisticRegression())
    selector = Selector(fit_classifiers(), min_size=2, final_estimator=final_estimator)
    with pytest.warns(UserWarning, match="'best_member' is a plain vote.*n_components"):
        selector.fit(X, y)
    assert_allclose(
        selector.report(X, y)["brier_loss"]["best_member"],
        -selector.member_scores_.max(),
    )


def make_texts(X):
    return [" ".join(f"w{value}" for value in row) for row in (9 * X + 50).astype(int)]


@pytest.mark.parametrize(
    ("convert", "member"),
    [
        (np.asarray, DecisionTreeClassifier()),
        (np.ndarray.tolist, DecisionTreeClassifier()),
        (pd.DataFrame, DecisionTreeClassifier()),
        (
            lambda X: pl.DataFrame({"first": X[:, 0], "embedding": X}),
            make_pipeline(
                make_column_transformer(("passthrough", ["first"])), GaussianNB()
            ),
        ),
        (
            lambda X: X.reshape(-1, 2, 4),
            make_pipeline(
                FunctionTransformer(lambda X: X[:, 0]), DecisionTreeClassifier()
            ),
        ),
        (sparse.csr_array, DecisionTreeClassifier()),
        (make_texts, make_pipeline(CountVectorizer(), MultinomialNB())),
    ],
)
def test_a_report_on_the_training_samples_warns(convert, member):
    selector = Selector([member]).fit(convert(X), y)
    with pytest.warns(UserWarning, match="cross_validate_selection"):
        selector.report(convert(X), y)
    assert selector.report(convert(X_test), y_test)["accuracy"]["selected"] < 0.9


def test_a_report_on_mostly_training_samples_warns():
    X_all, y_all = make_dataset(4000)
    pool = [DecisionTreeRegressor(max_depth=2)]
    model = ExhaustiveEnsembleRegressor(pool).fit(X_all[:3000], y_all[:3000])
    model = pickle.loads(pickle.dumps(model.compact()))
    for indices in (slice(None), slice(200, 0, -1)):
        with pytest.warns(UserWarning, match="cross_validate_selection"):
            model.report(X_all[indices], y_all[indices])


def test_held_out_samples_of_discrete_features_get_no_warning():
    selector = Selector(make_classifiers()).fit(X[:, :5] > 0, y)
    assert selector.report(X_test[:, :5] > 0, y_test)["accuracy"]["selected"] > 0.7
