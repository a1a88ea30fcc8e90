"""Members with their own columns, dropped members, and frozen beside unfitted ones."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import ShuffleSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_html_repr

from skdasde import ExhaustiveEnsembleRegressor, cross_validate_selection
from skdasde import ExhaustiveEnsembleSelector as Selector

X, y = make_dataset(150, 4)
X_train, y_train = make_dataset(150, 4, seed=1)
FRAME = pd.DataFrame(X, columns=list("abcd"))


@pytest.mark.parametrize(
    "columns",
    [
        ["c", "a"],
        [2, -4],
        slice("b", "c"),
        slice(1, 3),
        np.array([True, False, True, False]),
        FRAME.columns[:2],
        make_column_selector("a|d"),
    ],
)
def test_columns_are_those_of_a_column_transformer(columns):
    actual = Selector([("m", LogisticRegression(), columns)]).fit(FRAME, y)
    transformer = make_column_transformer(("passthrough", columns))
    expected = Selector([make_pipeline(transformer, LogisticRegression())]).fit(
        FRAME, y
    )
    assert_allclose(actual.member_scores_, expected.member_scores_)
    assert_allclose(actual.feature_importances_, expected.feature_importances_)
    for model in (actual, clone(actual.compact()).set_params(cv=5).fit(FRAME, y)):
        assert_allclose(model.predict_proba(FRAME), expected.predict_proba(FRAME))


@pytest.mark.parametrize(
    "convert",
    [
        sparse.csr_array,
        np.ndarray.tolist,
        pl.DataFrame,
        lambda X: pa.table(dict(FRAME)),
    ],
)
def test_columns_of_any_table(convert):
    pool = [("first", Ridge(tol=1e-12), [0]), ("others", Ridge(tol=1e-12), [3, 1])]
    regressor = ExhaustiveEnsembleRegressor(pool, min_size=2)
    expected = clone(regressor).fit(X, y).predict(X)
    assert_allclose(regressor.fit(convert(X), y).predict(convert(X)), expected)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame])
def test_a_single_name_gives_one_dimension(convert):
    texts = ["good fine" if label else "bad fine" for label in y]
    frame = convert({"a": X[:, 3], "text": texts})
    member = make_pipeline(CountVectorizer(), MultinomialNB())
    pool = [("words", member, "text"), ("number", GaussianNB(), ["a"])]
    selector = pickle.loads(pickle.dumps(Selector(pool, min_size=2).fit(frame, y)))
    assert selector.score(frame, y) == 1
    assert selector.feature_importances_.argmax() == 1


def test_a_fitted_member_gets_its_columns_in_its_own_order():
    member = GaussianNB().fit(
        pd.DataFrame(X_train[:, [2, 0]], columns=["c", "a"]), y_train
    )
    unnamed = GaussianNB().fit(X_train[:, [2, 0]], y_train)
    expected = unnamed.predict_proba(X[:, [2, 0]])
    for entry, table in [
        (("m", member, ["a", "c"]), FRAME),
        (("m", unnamed, [2, 0]), X),
    ]:
        assert_allclose(
            Selector([entry]).fit(table, y).member_outputs(table)[:, 0], expected
        )


@pytest.mark.parametrize(
    ("columns", "table", "message"),
    [
        (["a", "z"], FRAME, "'m' has the columns.*'z'"),
        ([4], X, "'m'.*not among the 4 columns"),
        (["a"], X, "Names need a data frame"),
        ([], FRAME, "select no column"),
        (0, sparse.csr_array(X), "Pass a list"),
        ([0], ["text"] * 150, "not a table"),
    ],
)
def test_invalid_columns_raise(columns, table, message):
    with pytest.raises(ValueError, match=message):
        Selector([("m", GaussianNB(), columns)]).fit(table, y)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_dropped_member_changes_no_result(is_fitted):
    members = [GaussianNB(), KNeighborsClassifier(), LogisticRegression()]
    if is_fitted:
        members = [member.fit(X_train[:, :3], y_train) for member in members]
    pool = [
        (name, member, [0, 1, 2]) for name, member in zip("abc", members, strict=True)
    ]
    settings = {"combiner": "weighted_majority", "min_size": 2}
    actual = Selector(pool, **settings).set_params(b="drop")
    assert actual.get_params()["b"] == "drop" and actual.estimators[1][2] == [0, 1, 2]
    weights = 1.0 + y  # KNeighborsClassifier takes none.
    actual.fit(X, y, sample_weight=weights)
    expected = Selector(pool[::2], **settings).fit(X, y, sample_weight=weights)
    assert list(actual.support_) == [True, False, True]
    assert np.isnan(actual.member_scores_[1]) and actual.member_folds_[1] == 0
    assert actual.results_.equals(expected.results_)
    assert actual.report(X_train, y_train).equals(expected.report(X_train, y_train))
    assert "drop" in estimator_html_repr(actual)
    assert list(cross_validate_selection(actual, X, y, cv=2).frequency) == [1, 0, 1]
    with pytest.raises(ValueError, match="'b' is 'drop'"):
        actual.set_params(b__n_neighbors=3)
    with pytest.raises(ValueError, match="every member"):
        actual.set_params(a="drop", c="drop").fit(X, y)


@pytest.mark.parametrize("cv", ["auto", 5])
def test_a_frozen_member_is_used_as_it_is(cv):
    frozen = FrozenEstimator(KNeighborsClassifier(15).fit(X_train, y_train))
    selector = Selector([frozen, GaussianNB()], cv=cv, min_size=2).fit(X, y)
    out_of_fold = cross_val_predict(GaussianNB(), X, y, method="predict_proba")
    table = np.stack([frozen.predict_proba(X), out_of_fold], axis=1)
    expected = Selector("precomputed", min_size=2).fit(table, y)
    assert_allclose(selector.member_scores_, expected.member_scores_)
    assert_allclose(selector.weights_, expected.weights_)
    assert selector.estimators_[0] is frozen
    assert_array_equal(selector.estimators_[1].theta_, GaussianNB().fit(X, y).theta_)


@pytest.mark.parametrize("routing", [False, True])
def test_a_frozen_member_gets_no_metadata_and_is_not_cached(routing, tmp_path):
    with config_context(enable_metadata_routing=routing):
        unfitted = GaussianNB()
        if routing:
            unfitted.set_fit_request(sample_weight=True)
        scores = []
        for labels in (y_train, 1 - y_train):
            pool = [FrozenEstimator(LinearSVC().fit(X_train, labels)), unfitted]
            selector = Selector(
                pool,
                cv=ShuffleSplit(2, random_state=0),
                combiner="majority",
                memory=tmp_path,
            )
            scores.append(selector.fit(X, y, sample_weight=1.0 + y).member_scores_)
    assert scores[0][0] > scores[1][0] and scores[0][1] == scores[1][1]


@pytest.mark.parametrize("cv", ["auto", 3])
def test_a_frozen_member_is_checked_for_training_samples(cv):
    frozen = FrozenEstimator(DecisionTreeClassifier(random_state=0).fit(X, y))
    with pytest.warns(UserWarning, match="frozen members seem to have been trained"):
        selector = Selector([frozen, GaussianNB()], cv=cv, min_size=2).fit(X, y)
    assert selector.member_scores_[0] < selector.member_scores_[1]
    assert selector.estimators_[0] is frozen
