"""What a fitted selector predicts, reports and keeps."""

import pickle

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
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from skdasde import AntColonyEnsembleSelector
from skdasde import ExhaustiveEnsembleSelector as Selector

X, y = make_dataset(200)
X_train, y_train = make_dataset(200, seed=1)
TEXT_LABELS = np.array(["inactive", "active"])


@pytest.mark.parametrize(
    "labels", [["inactive", "active"], [-1, 1], [False, True], [3, 1, 2]]
)
@pytest.mark.parametrize("kind", ["fitted", "unfitted", "forest", "bagger"])
def test_labels_are_preserved(labels, kind):
    (X_data, y_data), (X_other, y_other) = (
        make_dataset(n_classes=len(labels), seed=seed) for seed in (0, 1)
    )
    y_data, y_other = np.array(labels)[y_data], np.array(labels)[y_other]
    pool = {
        "fitted": lambda: fit_classifiers(X_other, y_other),
        "unfitted": make_classifiers,
        "forest": lambda: RandomForestClassifier(6, random_state=0).fit(
            X_other, y_other
        ),
        "bagger": lambda: BaggingClassifier(
            make_pipeline(GaussianNB()), 5, random_state=0
        ).fit(X_other, y_other),
    }[kind]()
    selector = Selector(pool).fit(X_data, pd.Series(y_data, dtype="category"))
    assert (
        selector.score(X_data, y_data) > 0.55
        and selector.predict(X_data).dtype.kind in y_data.dtype.kind + "O"
    )
    assert all(
        set(member.predict(X_data)) == set(labels) for member in selector.estimators_
    )


def test_an_unselected_member_is_never_called():
    pool = [*fit_classifiers(), ConstantClassifier((0.0, 1.0))]
    selector = Selector(pool).fit(X, y)
    expected, pool[-1].proba = selector.predict_proba(X), None
    assert_array_equal(selector.predict_proba(X), expected)


def test_final_estimator_replaces_the_combiner():
    selector = Selector(
        fit_classifiers(), final_estimator=LogisticRegression(), min_size=2
    ).fit(X, y)
    features = selector.member_outputs(X)[:, :, 1]
    expected = LogisticRegression().fit(features, y).predict_proba(features)
    assert_allclose(selector.predict_proba(X), expected)
    assert selector.report(X, y)["accuracy"]["selected"] == selector.score(X, y)


def test_report_of_two_classes():
    selector = Selector(fit_classifiers(y=TEXT_LABELS[y_train]), n_top=3).fit(
        X, TEXT_LABELS[y]
    )
    with pytest.raises(ValueError, match="pos_label"):
        selector.report(X, TEXT_LABELS[y])
    report = (
        selector.set_params(pos_label="active")
        .fit(X, TEXT_LABELS[y])
        .report(X, TEXT_LABELS[y])
    )
    assert list(report.index) == [
        "selected",
        "rank_2",
        "rank_3",
        "best_member",
        "whole_pool",
    ]
    y_proba, y_pred = selector.predict_proba(X)[:, 0], selector.predict(X) == "active"
    tn, fp, fn, tp = metrics.confusion_matrix(y, y_pred).ravel()
    rates = [tp / (tp + fn), tn / (tn + fp), fp / (tn + fp), tp / (tp + fp)]
    expected = [(tp + tn) / 200, (fp + fn) / 200, np.mean(rates[:2]), *rates]
    expected += [
        metrics.matthews_corrcoef(y, y_pred),
        metrics.roc_auc_score(y, y_proba),
    ]
    expected += [
        metrics.average_precision_score(y, y_proba),
        metrics.brier_score_loss(y, y_proba),
    ]
    assert_allclose(report.loc["selected"], [*expected, tp, fp, tn, fn])
    assert_allclose(-report["brier_loss"][1:3], selector.results_["score"][1:])
    with pytest.raises(ValueError, match="'other'"):
        selector.report(X[:2], ["active", "other"])


def test_report_of_more_classes_has_only_fitted_members():
    X_data, y_data = make_dataset(n_classes=3)
    selector = Selector(make_classifiers(), max_size=1).fit(
        *make_dataset(n_classes=3, seed=1)
    )
    report, proba = selector.report(X_data, y_data), selector.predict_proba(X_data)
    assert list(report.index) == ["selected", "best_member"]
    names = {
        "sensitivity": "recall_macro",
        "precision": "precision_macro",
        "roc_auc": "roc_auc_ovr",
    }
    assert_allclose(
        report.loc["selected", list(names)],
        [compute_score(scoring, y_data, proba) for scoring in names.values()],
    )


def test_compact_holds_only_the_selected():
    pool = [
        *zip("abcd", fit_classifiers(), strict=True),
        ("unselected", ConstantClassifier((0.0, 1.0))),
    ]
    selector = AntColonyEnsembleSelector(pool, combiner="choquet", max_size=2).fit(X, y)
    compact = selector.compact()
    assert_array_equal(compact.predict_proba(X), selector.predict_proba(X))
    assert not any(
        name in pickle.dumps(compact) for name in (b"unselected", b"Constant")
    )
    assert (
        list(compact.report(X, y).index) == ["selected"] and len(selector.support_) == 5
    )
