"""Pools that are a fitted forest or bagger."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from optional_libraries import (
    imblearn,
    requires_imblearn,
)
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skdasde import ExhaustiveEnsembleSelector as Selector

X, y = make_dataset(200)
X_train, y_train = make_dataset(200, seed=1)
FRAME, FRAME_TRAIN = (
    pd.DataFrame(data, columns=list("abcdefgh")) for data in (X, X_train)
)
TEXT_LABELS = np.array(["inactive", "active"])


@pytest.mark.parametrize("data", [(X_train, X), (FRAME_TRAIN[list("fabc")], FRAME)])
def test_a_whole_forest_or_bagger_predicts_as_before(data):
    train, X_test = data
    X_forest = X_test[train.columns] if hasattr(train, "columns") else X_test
    bagger = BaggingClassifier(max_features=3, bootstrap_features=True, random_state=0)
    for forest in (bagger, RandomForestClassifier(10, random_state=0)):
        forest.fit(train, TEXT_LABELS[y_train])
        selector = clone(Selector(forest, min_size=10, final_estimator=None)).fit(
            X_test, TEXT_LABELS[y]
        )
        assert_allclose(
            selector.predict_proba(X_test), forest.predict_proba(X_forest), atol=1e-11
        )
        assert_array_equal(selector.compact().predict(X_test), selector.predict(X_test))
    assert_allclose(
        np.sort(selector.feature_importances_)[-4:],
        np.sort(forest.feature_importances_)[-4:],
    )


BOOSTER = AdaBoostClassifier(n_estimators=4)
VOTERS = [("bayes", GaussianNB()), ("tree", DecisionTreeClassifier(max_depth=2))]


@pytest.mark.filterwarnings(
    "ignore:divide by zero"
)  # AdaBoost, on samples without weight.
@pytest.mark.parametrize("labels", [["b", "a"], [1, 2], [-1, 1], [5, 3, 4]])
@pytest.mark.parametrize(
    "bagger",
    [
        BaggingClassifier(BOOSTER, 3),
        BaggingClassifier(VotingClassifier(VOTERS), 3, bootstrap=False, max_features=4),
        BaggingClassifier(make_pipeline(SVC()), 3),
        BaggingClassifier(RandomForestClassifier(3), 3),
        pytest.param(
            imblearn and imblearn.ensemble.EasyEnsembleClassifier(3, estimator=BOOSTER),
            marks=requires_imblearn,
            id="imblearn",
        ),
    ],
)
def test_a_baggers_members_are_called_and_not_modified(bagger, labels):
    (X_data, y_codes), (X_other, y_other) = (
        make_dataset(n_classes=len(labels), seed=seed) for seed in (0, 1)
    )
    bagger = (
        clone(bagger).set_params(random_state=0).fit(X_other, np.array(labels)[y_other])
    )
    before = joblib.hash(bagger)
    selector = Selector(bagger, min_size=3, final_estimator=None).fit(
        X_data, np.array(labels)[y_codes]
    )
    assert_allclose(
        selector.predict_proba(X_data), bagger.predict_proba(X_data), atol=1e-11
    )
    assert joblib.hash(bagger) == before
    compact = pickle.loads(pickle.dumps(selector.compact()))
    assert_array_equal(compact.predict_proba(X_data), selector.predict_proba(X_data))
    columns = bagger.estimators_features_[0]
    codes = bagger.estimators_[0].predict(X_data[:, columns]).astype(int)
    assert_array_equal(
        selector.estimators_[0].predict(X_data[:, columns]), bagger.classes_[codes]
    )


def add_categorical_column(frame):
    return frame[["a", "d"]].assign(
        kind=pd.Categorical(np.where(frame["b"] > 0.5, "p", "q"))
    )


def test_a_bagger_of_pipelines_on_text_columns():
    encode = make_column_transformer((OneHotEncoder(), [2]), remainder="passthrough")
    bagger = BaggingClassifier(make_pipeline(encode, GaussianNB()), 3, random_state=0)
    bagger.fit(add_categorical_column(FRAME_TRAIN), y_train)
    X_test = add_categorical_column(FRAME)
    selector = Selector(bagger, min_size=3, final_estimator=None).fit(X_test, y)
    assert_allclose(
        selector.predict_proba(X_test), bagger.predict_proba(X_test), atol=1e-11
    )


@pytest.mark.skipif(
    "categorical_features" not in RandomForestClassifier().get_params(),
    reason="Forests take categories from scikit-learn 1.10 on.",
)
@pytest.mark.filterwarnings("ignore:X does not have valid")  # The forest's own fit.
def test_a_forest_with_categories():
    forest = RandomForestClassifier(
        4, categorical_features="from_dtype", random_state=0
    )
    forest.fit(add_categorical_column(FRAME_TRAIN), TEXT_LABELS[y_train])
    X_test = add_categorical_column(FRAME)
    selector = Selector(forest, min_size=4, final_estimator=None).fit(
        X_test, TEXT_LABELS[y]
    )
    for model in (selector, pickle.loads(pickle.dumps(selector.compact()))):
        assert_allclose(
            model.predict_proba(X_test), forest.predict_proba(X_test), atol=1e-11
        )
    assert_allclose(selector.feature_importances_, forest.feature_importances_)


@pytest.mark.parametrize(
    "convert", [np.asarray, np.asfortranarray, sparse.csr_array, pd.DataFrame]
)
@pytest.mark.parametrize("combiner", ["mean", "majority"])
def test_trees_predict_many_samples_as_they_do_themselves(convert, combiner):
    forest = RandomForestClassifier(3, max_depth=4, random_state=0).fit(
        X_train, y_train
    )
    selector = Selector(forest, min_size=3, combiner=combiner, final_estimator=None)
    X_large = make_dataset(33_000, seed=2)[0]
    if convert is not sparse.csr_array:
        X_large[::9, 0] = np.nan
    expected = forest.predict_proba(X_large)[:, 1]
    if combiner == "majority":
        expected = np.mean([tree.predict(X_large) for tree in forest], axis=0)
    actual = selector.fit(convert(X), y).predict_proba(convert(X_large))
    assert_allclose(actual[:, 1], expected, atol=1e-11)


def test_an_infinite_value_is_reported_with_its_row():
    forest = RandomForestClassifier(3, random_state=0).fit(X_train, y_train)
    X_large = make_dataset(33_000, seed=2)[0]
    X_large[32_900, 1] = np.inf
    with pytest.raises(ValueError, match="Column 1 of X has, at row 32900"):
        Selector(forest).fit(X, y).predict(X_large)
