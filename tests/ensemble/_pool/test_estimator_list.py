"""Pools that are a list of models, fitted or not."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import (
    ConstantClassifier,
    compute_score,
    fit_classifiers,
    make_classifiers,
    make_dataset,
)
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context, metrics
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    ShuffleSplit,
    StratifiedGroupKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skdasde import CoveringArrayFeatureSelector
from skdasde import ExhaustiveEnsembleSelector as Selector

X, y = make_dataset(200)
X_train, y_train = make_dataset(200, seed=1)
FRAME, FRAME_TRAIN = (
    pd.DataFrame(data, columns=list("abcdefgh")) for data in (X, X_train)
)
TEXT_LABELS = np.array(["inactive", "active"])


@pytest.mark.parametrize("groups", [None, np.arange(200) // 4])
def test_selection_is_out_of_fold(groups):
    pool, cv = make_classifiers(), 5 if groups is None else StratifiedGroupKFold(5)
    P = [
        cross_val_predict(member, X, y, cv=cv, groups=groups, method="predict_proba")
        for member in pool
    ]
    expected = Selector("precomputed").fit(np.stack(P, axis=1), y)
    selector = Selector(pool).fit(X, y, groups=groups)
    assert_allclose(selector.results_["score"], expected.results_["score"])
    refitted = [
        clone(pool[i]).fit(X, y).predict_proba(X)
        for i in np.flatnonzero(selector.support_)
    ]
    assert_allclose(selector.member_outputs(X), np.stack(refitted, axis=1), atol=1e-11)
    assert_allclose(selector.weights_, expected.weights_)
    assert not hasattr(pool[0], "classes_")


def test_folds_need_not_be_a_partition():
    cv = ShuffleSplit(3, test_size=0.5, random_state=0)
    selector = Selector(make_classifiers(), cv=cv, scoring="accuracy").fit(X, y)
    expected = [
        cross_val_score(model, X, y, cv=cv).mean() for model in make_classifiers()
    ]
    assert_allclose(selector.member_scores_, expected)


def test_classes_align_over_their_union():
    pool = [
        ConstantClassifier((0.2, 0.8), (0, 1)),
        ConstantClassifier((0.6, 0.4), (1, 2)),
    ]
    selector = Selector(pool, min_size=2, final_estimator=None).fit(
        X, np.arange(200) % 3
    )
    assert_allclose(selector.predict_proba(X[:1]), [[0.1, 0.7, 0.2]])
    rare = np.where(np.arange(200) == 0, 2, y)
    splits = [
        (np.arange(100, 200), np.arange(100)),
        (np.arange(100), np.arange(100, 200)),
    ]
    assert Selector([GaussianNB()], cv=splits).fit(X, rare).predict_proba(X).shape == (
        200,
        3,
    )


@pytest.mark.parametrize("cv", ["auto", 3])
def test_members_get_their_own_columns(cv):
    member_columns = [["c", "a"], ["b", "h", "d"]]
    pool = [
        DecisionTreeClassifier(max_depth=2).fit(FRAME_TRAIN[columns], y_train)
        for columns in member_columns
    ]
    selector = Selector(pool, cv=cv, min_size=2, final_estimator=None).fit(FRAME, y)
    pairs = list(zip(selector.estimators_, member_columns, strict=True))
    assert_allclose(
        selector.member_outputs(FRAME),
        np.stack(
            [member.predict_proba(FRAME[columns]) for member, columns in pairs], 1
        ),
    )
    importances = (
        pd.concat(
            [
                pd.Series(member.feature_importances_, columns)
                for member, columns in pairs
            ]
        )
        / 2
    )
    assert_allclose(
        selector.feature_importances_, importances.reindex(FRAME.columns, fill_value=0)
    )
    with pytest.raises(ValueError, match="order"):
        selector.predict(FRAME.iloc[:, ::-1])
    with pytest.raises(ValueError, match=r"decisiontreeclassifier-2.*lacks: \['h'\]"):
        selector.fit(FRAME.drop(columns="h"), y)


def test_texts_and_sparse_matrices():
    texts = ["good fine" if label else "bad fine" for label in y]
    assert (
        Selector([make_pipeline(CountVectorizer(), MultinomialNB())])
        .fit(texts, y)
        .score(texts, y)
        == 1
    )
    matrix = sparse.coo_array(X)
    actual = Selector([LinearSVC(), SVC()], min_size=2).fit(matrix, y)
    expected = Selector([LinearSVC(), SVC()], min_size=2).fit(X, y)
    assert_allclose(
        actual.member_outputs(matrix), expected.member_outputs(X), atol=0.01
    )


def test_weights_reach_every_fit():
    weights = np.where(y == 1, 9.0, 1.0)
    pool = [make_pipeline(StandardScaler(), GaussianNB())]
    selector = Selector(pool, final_estimator=GaussianNB()).fit(
        X, y, sample_weight=weights
    )
    assert_allclose(selector.estimators_[0][-1].class_prior_, [0.1, 0.9])
    assert_allclose(selector.final_estimator_.class_prior_, [0.1, 0.9])
    with pytest.raises(
        ValueError, match="KNeighborsClassifier cannot take sample_weight"
    ):
        Selector(make_classifiers()).fit(X, y, sample_weight=weights)
    with pytest.raises(ValueError, match="has no sample_weight"):
        Selector(fit_classifiers(), scoring=lambda model, X, y: 0).fit(
            X, y, sample_weight=weights
        )
    selector = Selector(fit_classifiers(), final_estimator=None).fit(
        X, y, sample_weight=weights
    )
    assert selector.best_score_ == pytest.approx(
        compute_score("auto", y, selector.predict_proba(X), weights)
    )


def test_metadata_routing():
    groups, weights = np.arange(200) // 4, np.where(y == 1, 9.0, 1.0)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        Selector(make_classifiers()).fit(X, y, extra=weights)
    with config_context(enable_metadata_routing=True):
        inner = CoveringArrayFeatureSelector(
            GaussianNB(), cv=GroupKFold(3), random_state=0
        )
        member = make_pipeline(inner, GaussianNB())
        nested = (
            make_pipeline(Selector([member]))
            .fit(X, y, groups=groups)[-1]
            .estimators_[0][0]
        )
        assert nested.best_score_ == clone(inner).fit(X, y, groups=groups).best_score_
        without_request = GaussianNB().set_fit_request(sample_weight=None)
        with pytest.raises(ValueError, match="sample_weight"):
            Selector([without_request]).fit(X, y, sample_weight=weights)
        pool = [
            GaussianNB().set_fit_request(sample_weight=request)
            for request in ("mine", False)
        ]
        selected = clone(Selector(pool, min_size=2)).fit(X, y, mine=weights).estimators_
        assert_allclose([member.class_prior_[1] for member in selected], [0.9, 0.5])


@pytest.mark.parametrize(
    ("pool", "settings", "message"),
    [
        ([], {}, "empty"),
        ("table", {}, "estimators must be"),
        ([GaussianNB()] * 10_001, {}, "limit of 10,000"),
        (
            [GaussianNB(), LinearRegression()],
            {},
            "'linearregression' is not a classifier",
        ),
        ([("cv", GaussianNB())], {}, "name 'cv'"),
        ([GaussianNB(), *fit_classifiers()], {}, "mixes"),
        ([FrozenEstimator(ConstantClassifier())], {"cv": 3}, "frozen"),
        ("precomputed", {"cv": 3}, "precomputed"),
        (RandomForestClassifier(), {}, "not fitted"),
        (fit_classifiers(X_train[:, :3]), {}, "expects 3 features, but X has 8"),
        (
            fit_classifiers(y=TEXT_LABELS[y_train]),
            {},
            r"\['active', 'inactive'\].*\[0, 1\]",
        ),
        (fit_classifiers(y=y_train + 1), {}, r"\[1, 2\].*\[0, 1\]"),
        ([ConstantClassifier((np.nan, 1))], {}, "'constantclassifier'.*NaN.*row 0"),
        (
            [ConstantClassifier((np.inf, 1))],
            {},
            "'constantclassifier' has inf at row 0",
        ),
        ([ConstantClassifier((30, 70))], {}, "percentages"),
        ([ConstantClassifier((0.2, 0.2))], {}, "sum to 0.4"),
        ([ConstantClassifier((0.2, 0.4, 0.4))], {}, "shape"),
        (make_classifiers(), {"min_size": 5}, "min_size"),
        (make_classifiers(), {"pos_label": 2}, "pos_label"),
        (make_classifiers(), {"scoring": metrics.f1_score}, "make_scorer"),
    ],
)
def test_invalid_pools_raise(pool, settings, message):
    with pytest.raises(ValueError, match=message):
        Selector(pool, **settings).fit(X, y)


@pytest.mark.parametrize("lengths", [(3, 3), (2, 5)])
def test_lists_of_tokens(lengths):
    documents = [["good" if label else "bad"] * lengths[label] for label in y]
    member = make_pipeline(CountVectorizer(analyzer=list), MultinomialNB())
    new = [["good"] * 7, ["bad"], []]
    expected = clone(member).fit(documents, y).predict_proba(new)
    for pool in ([member], [clone(member).fit(documents, y)]):
        selector = Selector(pool, final_estimator=None).fit(documents, y)
        assert_allclose(selector.predict_proba(new), expected, atol=1e-11)


@pytest.mark.parametrize(
    ("train_labels", "labels"),
    [
        ([0, 1], [1, 2]),
        ([0, 1], [-1, 1]),
        ([0, 1, 2], [0, 1, 3]),
        (range(10), range(1, 11)),
    ],
)
def test_a_member_in_another_encoding_raises(train_labels, labels):
    train_labels, labels = list(train_labels), list(labels)
    X_data, y_codes = make_dataset(n_classes=len(labels))
    pool = [
        GaussianNB().fit(X_data, np.array(classes)[y_codes])
        for classes in (labels, train_labels)
    ]
    with pytest.raises(
        ValueError, match=re.escape(f"{train_labels}, but y has {labels}")
    ):
        Selector(pool).fit(X_data, np.array(labels)[y_codes])


def test_samples_and_members_may_each_lack_a_class():
    X_data, y_codes = make_dataset(n_classes=4)
    pool = [
        GaussianNB().fit(X_data, y_codes),
        GaussianNB().fit(X_data[y_codes != 2], y_codes[y_codes != 2]),
    ]
    assert list(
        Selector(pool, cv="prefit")
        .fit(X_data[y_codes != 3], y_codes[y_codes != 3])
        .classes_
    ) == [
        0,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize(
    "member", [SVC(kernel="precomputed"), KNeighborsClassifier(metric="precomputed")]
)
def test_folds_slice_the_rows_and_columns_of_a_kernel(member):
    matrix = X @ X.T if isinstance(member, SVC) else metrics.pairwise_distances(X)
    selector = Selector([member], scoring="accuracy")
    expected = cross_val_score(member, matrix, y)
    assert selector.fit(matrix, y).best_score_ == pytest.approx(expected.mean())
    assert_allclose(cross_val_score(selector, matrix, y), expected)
    with pytest.raises(ValueError, match="square X"):
        selector.fit(matrix[:, :50], y)
    trained = clone(member).fit(matrix[:100, :100], y[:100])
    X_test = matrix[100:, :100]
    scores = cross_val_score(Selector([trained], combiner="majority"), X_test, y[100:])
    assert scores.mean() == pytest.approx(trained.score(X_test, y[100:]))


@pytest.mark.parametrize("copy_input", [np.copy, lambda X: X[:]])
@pytest.mark.parametrize("cv", [5, "auto"])
@pytest.mark.filterwarnings("ignore:The members seem")
def test_a_scorer_never_gets_in_sample_predictions(copy_input, cv):
    pool = [KNeighborsClassifier(1).fit(X, y)]
    with pytest.raises(ValueError, match="out of fold"):
        Selector(
            pool, cv=cv, scoring=lambda model, X, y: model.score(copy_input(X), y)
        ).fit(X, y)
    with pytest.raises(NotFittedError):
        Selector(
            pool, cv=cv, scoring=lambda model, X, y: model.estimators_[0].score(X, y)
        ).fit(X, y)
    assert (
        Selector(pool, cv=cv, scoring=lambda model, X, y: model.score(X, y))
        .fit(X, y)
        .best_score_
        < 0.9
    )


@pytest.mark.parametrize(
    "settings", [{}, {"combiner": "choquet"}, {"final_estimator": LogisticRegression()}]
)
def test_repeated_folds_count_each_sample_once(settings):
    splits = list(KFold(3).split(X))
    once, repeated = (
        Selector(
            [*make_classifiers(), LinearSVC()], cv=splits * n_repeats, **settings
        ).fit(X, y)
        for n_repeats in (1, 4)
    )
    assert_allclose(repeated.results_["objective"], once.results_["objective"])
    assert_allclose(repeated.predict_proba(X), once.predict_proba(X), atol=1e-9)
