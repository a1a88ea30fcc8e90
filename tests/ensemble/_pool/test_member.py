"""A member's own predictions are used unchanged."""

import pickle
import warnings
from inspect import signature
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from optional_libraries import (
    QUIET_CATBOOST,
    catboost,
    imblearn,
    requires_catboost,
)
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier, KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import all_estimators, get_tags
from xgboost import XGBClassifier

from skdasde import ExhaustiveEnsembleSelector as Selector
from skdasde import ensemble_diversity

X, y = make_dataset(200, 4)
X_train, y_train = make_dataset(200, 4, seed=1)
TEXT_LABELS = np.array(["inactive", "active"])
CATBOOST = catboost and catboost.CatBoostClassifier(iterations=5, **QUIET_CATBOOST)
XGBOOST = XGBClassifier(n_estimators=4, n_jobs=1)


def make_fast_estimator(estimator_type):
    """Return an instance that fits in a few milliseconds."""
    values = {
        "estimator": LogisticRegression(),
        "estimators": [("bayes", GaussianNB()), ("ridge", RidgeClassifier())],
    }
    parameters = signature(estimator_type).parameters
    required = [name for name, spec in parameters.items() if spec.default is spec.empty]
    if estimator_type.__name__ == "SelfTrainingClassifier":
        required = ["estimator"]
    model = estimator_type(**{name: values[name] for name in required})
    fast_params = {
        "n_estimators": 3,
        "max_iter": 20,
        "random_state": 0,
        "radius": 9,
        "Cs": 2,
        "min_categories": 7,
        "thresholds": 5,
    }
    return model.set_params(
        **{name: fast_params[name] for name in fast_params.keys() & parameters.keys()}
    )


def list_classifiers():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimator_types = all_estimators("classifier")
        if imblearn:
            module = imblearn.ensemble
            estimator_types += [
                (name, getattr(module, name)) for name in module.__all__
            ]
        several_targets = ("ClassifierChain", "MultiOutputClassifier")
        results = [
            make_fast_estimator(estimator_type)
            for name, estimator_type in estimator_types
            if name not in several_targets
        ]
    if imblearn:
        sampler = imblearn.over_sampling.RandomOverSampler(random_state=0)
        results.append(imblearn.pipeline.make_pipeline(sampler, GaussianNB()))
    if catboost:
        results.append(CATBOOST)
    return [
        *results,
        FixedThresholdClassifier(LinearSVC(), threshold=0.3),
        SVC(decision_function_shape="ovo"),
        LGBMClassifier(n_estimators=4, verbose=-1, n_jobs=1),
        XGBOOST,
    ]


CASES = [
    (np.array(["inactive", "active"], object), np.float32),
    ([7, -1, 2], pd.DataFrame),
    ([False, True], lambda X: pd.DataFrame(X.astype(int), columns=list("abcd"))),
    ([3.0, 1.0], np.asarray),
    (np.array(["c", "a", "b"], object), np.asarray),
]


# These models warn of their few iterations, and of deprecations.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model", list_classifiers(), ids=lambda model: type(model).__name__
)
def test_a_single_member_under_majority_predicts_as_before(model):
    for seed, (labels, convert) in enumerate(CASES):
        if len(labels) > 2 and not get_tags(model).classifier_tags.multi_class:
            continue
        if len(labels) > 2 and "Threshold" in type(model).__name__:
            continue
        X_data, codes = make_dataset(90, 4, len(labels), seed)
        X_data = convert(np.clip(X_data + 3, 0, 6))
        classes, codes = np.unique(np.array(labels)[codes], return_inverse=True)
        y_data = classes[codes]
        needs_codes = model is XGBOOST
        member = clone(model).fit(X_data, codes if needs_codes else y_data)
        predicted = np.ravel(member.predict(X_data))
        expected = classes[predicted] if needs_codes else predicted

        selector = Selector([model], combiner="majority", cv=2).fit(X_data, y_data)
        assert_array_equal(selector.predict(X_data), expected)
        if not needs_codes:
            selector = Selector([member], combiner="majority", cv="prefit").fit(
                X_data, y_data
            )
            assert_array_equal(selector.predict(X_data), expected)


def fit_threshold_members(*thresholds):
    return [
        FixedThresholdClassifier(LogisticRegression(), threshold=threshold).fit(
            X_train, y_train
        )
        for threshold in thresholds
    ]


def test_votes_weights_and_diversity_follow_predict():
    pool = fit_threshold_members(0.1, 0.3, 0.9)
    y_pred = np.column_stack([member.predict(X) for member in pool])
    accuracies = ((y_pred == y[:, None]).sum(axis=0) + 1) / (len(y) + 2)
    weights = np.log(accuracies / (1 - accuracies))
    selector = Selector(pool, combiner="weighted_majority", min_size=3).fit(X, y)
    assert_allclose(selector.predict_proba(X)[:, 1], y_pred @ weights / weights.sum())
    assert_allclose(selector.member_outputs(X)[:, 0], pool[0].predict_proba(X))
    selector = Selector(pool, diversity="disagreement", min_score=None, min_size=3).fit(
        X, y
    )
    expected = ensemble_diversity(y, y_pred, measure="disagreement")
    assert selector.results_["diversity"][0] == pytest.approx(expected)
    assert_array_equal(selector.predict(X), pool[0].predict_proba(X).argmax(axis=1))


def test_a_final_estimator_uses_its_own_predict():
    final = FixedThresholdClassifier(LogisticRegression(), threshold=0.15)
    selector = Selector(fit_threshold_members(0.5), final_estimator=final).fit(X, y)
    assert_array_equal(selector.predict(X), selector.predict_proba(X)[:, 1] >= 0.15)
    assert selector.report(X, y)["accuracy"]["selected"] == selector.score(X, y)


@pytest.mark.parametrize("shift", [0.0, 20.0])
@pytest.mark.parametrize(
    "model",
    [SVC(), RidgeClassifier(), FixedThresholdClassifier(LinearSVC(), threshold=-0.4)],
)
def test_decision_scores_keep_their_order_and_their_decisions(model, shift):
    member = clone(model).fit(X_train + shift * y_train[:, None], y_train)
    selector = Selector([member], final_estimator=None).fit(X + shift * y[:, None], y)
    X_new = 3 * make_dataset(300, 4, seed=2)[0]
    _, first = np.unique(member.decision_function(X_new).round(6), return_index=True)
    assert (np.diff(selector.predict_proba(X_new)[first, 1]) > 0).all()
    assert_array_equal(selector.predict(X_new), member.predict(X_new))


def test_decision_scores_are_calibrated():
    X_data, y_data = make_dataset(3000, 4)
    selector = Selector([LinearSVC().fit(X_train, y_train)], final_estimator=None).fit(
        X_data, y_data
    )
    reference = LogisticRegression().fit(X_train, y_train).predict_proba(X)
    assert np.abs(selector.predict_proba(X) - reference).mean() < 0.03


@pytest.mark.parametrize("layout", ["ovr", "ovo"])
def test_decision_scores_of_several_classes_keep_the_decisions(layout):
    X_data, y_data = make_dataset(300, 4, 5)
    selector = Selector(
        [SVC(decision_function_shape=layout)], final_estimator=None
    ).fit(X_data, y_data)
    assert_array_equal(
        selector.predict(X_data), SVC().fit(X_data, y_data).predict(X_data)
    )


def test_decision_scores_rank_out_of_fold():
    decision_scores = cross_val_predict(SVC(), X, y, method="decision_function")
    selector = Selector([SVC()], scoring="roc_auc").fit(X, y)
    assert selector.best_score_ == pytest.approx(roc_auc_score(y, decision_scores))


def test_a_final_estimator_with_decision_scores_ranks_as_in_stacking():
    pool = [("bayes", GaussianNB()), ("logistic", LogisticRegression())]
    stack = StackingClassifier(pool, LinearSVC(random_state=0)).fit(X_train, y_train)
    selector = Selector(pool, min_size=2, final_estimator=stack.final_estimator).fit(
        X_train, y_train
    )
    assert roc_auc_score(y, selector.predict_proba(X)[:, 1]) == pytest.approx(
        roc_auc_score(y, stack.decision_function(X)), abs=1e-3
    )


def test_labels_are_encoded_only_for_a_member_that_needs_it():
    weighted = LogisticRegression(class_weight={"active": 5, "inactive": 1})
    selector = Selector([XGBOOST, weighted], min_size=2, final_estimator=XGBOOST).fit(
        X, TEXT_LABELS[y]
    )
    selector = pickle.loads(pickle.dumps(selector))
    expected = [clone(XGBOOST).fit(X, 1 - y), clone(weighted).fit(X, TEXT_LABELS[y])]
    assert_allclose(
        selector.member_outputs(X),
        np.stack([model.predict_proba(X) for model in expected], 1),
        atol=1e-7,
    )
    assert selector.estimators_[0].score(X, TEXT_LABELS[y]) == expected[0].score(
        X, 1 - y
    )
    assert selector.score(X, TEXT_LABELS[y]) > 0.7
    with pytest.raises(ValueError, match="class_weight"):
        Selector([LogisticRegression(class_weight={0: 5, 1: 1})]).fit(X, y + 5)


def test_a_booster_in_a_fold_that_lacks_a_class():
    rare = np.concatenate([[1], 2 * y[1:]])
    selector = Selector([XGBOOST], cv=KFold(2), scoring="accuracy").fit(X, rare)
    assert selector.best_score_ > 0.7


@pytest.mark.parametrize(
    "model",
    [pytest.param(CATBOOST, marks=requires_catboost), XGBOOST],
    ids=["catboost", "xgboost"],
)
def test_a_booster_that_was_loaded_from_a_file(model, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    columns = ["d", "a"]
    trained = clone(model).fit(
        pd.DataFrame(X_train, columns=list("abcd"))[columns], y_train
    )
    trained.save_model(str(tmp_path / "model.ubj"))
    loaded = type(model)()
    loaded.load_model(str(tmp_path / "model.ubj"))
    selector = Selector([loaded], final_estimator=None).fit(frame, y)
    assert_allclose(
        selector.predict_proba(frame), trained.predict_proba(frame[columns]), atol=1e-7
    )
    importances = trained.feature_importances_ / trained.feature_importances_.sum()
    assert_allclose(selector.feature_importances_[[3, 0]], importances, atol=1e-6)
    with pytest.raises(ValueError, match="expects 2 features"):
        selector.fit(X, y)


@pytest.mark.parametrize("convert", [np.copy, pd.DataFrame])
@pytest.mark.parametrize("fitted", [False, True])
def test_a_member_that_writes_to_its_input_changes_no_result(convert, fitted):
    results = []
    for copies in (True, False):
        pool = [
            make_pipeline(MinMaxScaler(copy=copies), model)
            for model in (SVC(), LogisticRegression())
        ]
        if fitted:
            pool = [member.fit(convert(X_train.copy()), y_train) for member in pool]
        X_input = convert(X.copy())
        results.append(
            Selector(pool, min_size=2).fit(X_input, y).predict_proba(X_input)
        )
        assert_array_equal(X_input, X)
    assert_allclose(*results)


def overwrite_input(X):
    X[:] = 0
    return X


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (MinMaxScaler(), False),
        (FunctionTransformer(np.tanh), False),
        (FunctionTransformer(overwrite_input), True),
        (make_column_transformer((MinMaxScaler(copy=False), [0])), True),
        (type("CustomScaler", (MinMaxScaler,), {"__module__": "custom"})(), True),
    ],
)
def test_only_a_member_that_may_write_to_its_input_gets_a_copy(step, expected):
    selector = Selector([make_pipeline(step, LogisticRegression())], cv=2).fit(X, y)
    member, X_input = selector.estimators_[0], X.copy()
    with patch.object(member, "predict_proba", wraps=member.predict_proba) as method:
        selector.predict(X_input)
    assert (method.call_args.args[0] is not X_input) == expected
    assert_array_equal(X_input, X)


@pytest.mark.parametrize("n_classes", [2, 6])
@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVC(break_ties=True),
        SVC(decision_function_shape="ovo"),
        RidgeClassifier(),
    ],
)
def test_a_model_with_decision_scores_is_evaluated_once(model, n_classes):
    X_data, y_data = make_dataset(300, 4, n_classes)
    y_data = np.random.default_rng(0).permutation(y_data)  # Votes then often tie.
    member = make_pipeline(MinMaxScaler(), clone(model)).fit(X_data, y_data)
    selector = Selector([member], cv="prefit", final_estimator=None).fit(X_data, y_data)
    expected = member.predict(3 * X)
    with patch.object(type(model), "predict", side_effect=AssertionError):
        assert_array_equal(selector.predict(3 * X), expected)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
@pytest.mark.filterwarnings("ignore:overflow")
def test_simple_members_still_reject_invalid_values(value):
    pool = [DecisionTreeClassifier(max_depth=2), LogisticRegression()]
    selector = Selector(pool, min_size=2).fit(X, y)
    X_invalid = X.copy()
    X_invalid[7, 2] = value
    with pytest.raises(ValueError, match="Column 2 of X has, at row 7"):
        selector.predict(X_invalid)
