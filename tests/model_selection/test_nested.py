"""`cross_validate_selection`, against loops of scikit-learn's own tools."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset, make_predictions
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn import config_context, metrics
from sklearn.base import clone, is_classifier
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedGroupKFold,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
    cross_validate_selection,
)
from skdasde.model_selection._nested import compute_stability

X, y = make_dataset(n_columns=5)
FRAME = pd.DataFrame(X, columns=list("abcde"), index=np.arange(len(y))[::-1])
GROUPS = np.arange(len(y)) % 20
WEIGHTS = 1.0 + np.arange(len(y)) % 3
CLASSIFIERS = [
    ("bayes", GaussianNB()),
    ("logistic", LogisticRegression()),
    ("stump", DecisionTreeClassifier(max_depth=1, random_state=0)),
]
REGRESSORS = [Ridge(), Ridge(300), DecisionTreeRegressor(max_depth=2, random_state=0)]
SELECTORS = [
    ExhaustiveEnsembleSelector(CLASSIFIERS, cv=2),
    AntColonyEnsembleSelector(CLASSIFIERS, cv=2, random_state=0),
    ExhaustiveEnsembleRegressor(REGRESSORS, cv=2),
    AntColonyEnsembleRegressor(REGRESSORS, cv=2, random_state=0),
    CoveringArrayFeatureSelector(GaussianNB(), cv=2, random_state=0),
    CAVariableImportance(Ridge(), cv=2, random_state=0),
]


@pytest.mark.parametrize(
    "selector", SELECTORS, ids=lambda selector: type(selector).__name__
)
def test_each_selector_with_groups_weights_and_jobs(selector):
    model = getattr(selector, "estimator", selector)
    splitter = (StratifiedGroupKFold if is_classifier(model) else GroupKFold)(3)
    scores = []
    masks = []
    for train, test in splitter.split(X, y, GROUPS):
        data = {"y": y[train], "sample_weight": WEIGHTS[train]}
        fitted = clone(selector).fit(X[train], groups=GROUPS[train], **data)
        masks.append(fitted.support_)
        columns = slice(None)
        if model is not selector:
            columns = fitted.support_
            fitted = clone(model).fit(X[train][:, columns], **data)
        scores.append(
            fitted.score(X[test][:, columns], y[test], sample_weight=WEIGHTS[test])
        )

    options = {"groups": GROUPS, "cv": 3, "params": {"sample_weight": WEIGHTS}}
    result = cross_validate_selection(selector, X, y, **options)
    error = np.std(scores, ddof=1) * np.sqrt(1 / 3 + 1 / 2)
    assert_allclose(result.scores.loc["selected"], [np.mean(scores), error, 0, 0])
    assert_allclose(result.frequency, np.mean(masks, axis=0))
    assert not hasattr(selector, "support_")
    parallel = cross_validate_selection(selector, X, y, n_jobs=2, **options)
    assert_frame_equal(parallel.scores, result.scores)


def test_selected_features_are_compared_with_all_features():
    selector = CoveringArrayFeatureSelector(
        GaussianNB(), max_features=2, random_state=0
    )
    pipeline = make_pipeline(selector, GaussianNB())
    scoring = {
        "auc": "roc_auc",
        "kappa": metrics.make_scorer(metrics.cohen_kappa_score),
    }
    result = cross_validate_selection(selector, FRAME, y, scoring=scoring)
    selected_scores, baseline_scores = (
        cross_validate(estimator, X, y, scoring=scoring)
        for estimator in (pipeline, GaussianNB())
    )
    for name in scoring:
        differences = baseline_scores[f"test_{name}"] - selected_scores[f"test_{name}"]
        row = result.scores.loc["all_features"]
        assert row[name] == pytest.approx(baseline_scores[f"test_{name}"].mean())
        assert row[f"{name}_difference"] == pytest.approx(differences.mean())
        assert row[f"{name}_difference_se"] ** 2 == pytest.approx(
            differences.var(ddof=1) * 0.45
        )
    expected = cross_val_predict(pipeline, X, y, method="predict_proba")
    assert_frame_equal(
        result.predictions, pd.DataFrame(expected, FRAME.index, np.arange(2))
    )
    assert list(result.frequency.index) == list("abcde")


@pytest.mark.parametrize("final_estimator", ["auto", None])
def test_an_ensemble_is_compared_with_its_best_member_and_whole_pool(final_estimator):
    selector = ExhaustiveEnsembleSelector(
        CLASSIFIERS, max_size=2, final_estimator=final_estimator
    )
    result = cross_validate_selection(selector, X, y, cv=3, scoring="neg_log_loss")
    best = clone(selector).set_params(max_size=1)
    whole = clone(selector).set_params(min_size=3, max_size=3)
    if final_estimator is None:
        whole = VotingClassifier(CLASSIFIERS, voting="soft")
    expected = [
        cross_val_score(estimator, X, y, cv=3, scoring="neg_log_loss").mean()
        for estimator in (selector, best, whole)
    ]
    assert list(result.scores.index) == ["selected", "best_member", "whole_pool"]
    assert_allclose(result.scores["neg_log_loss"], expected)
    assert list(result.frequency.index) == ["bayes", "logistic", "stump"]


def test_fitted_pools_are_not_fitted_again():
    forest = RandomForestClassifier(6, random_state=0).fit(
        *make_dataset(n_columns=5, seed=1)
    )
    for pool in (forest, forest.estimators_):
        selector = ExhaustiveEnsembleSelector(pool, final_estimator=None)
        result = cross_validate_selection(selector, X, y, cv=3)
        assert result.scores["accuracy"]["whole_pool"] == pytest.approx(
            forest.score(X, y)
        )


def test_text_labels_follow_pos_label():
    P, codes = make_predictions(4, 120)
    labels = np.array(["inactive", "active"])[codes]
    options = {"scoring": ["f1", "average_precision", "jaccard"], "cv": KFold(3)}
    selector = ExhaustiveEnsembleSelector("precomputed", pos_label="active")
    actual = cross_validate_selection(selector, P[:, :, 1], labels, **options)
    expected = cross_validate(
        ExhaustiveEnsembleSelector("precomputed"), P[:, :, 1], codes, **options
    )
    for name in options["scoring"]:
        assert actual.scores[name]["selected"] == pytest.approx(
            expected[f"test_{name}"].mean()
        )
    assert list(actual.predictions) == ["active", "inactive"]
    with pytest.raises(ValueError, match="pos_label"):
        cross_validate_selection(SELECTORS[4], X, labels, **options)


def test_repeats_are_averaged_and_untested_samples_are_nan():
    cv = ShuffleSplit(4, test_size=0.3, random_state=0)
    selector = ExhaustiveEnsembleRegressor(REGRESSORS)
    fold_predictions = [
        pd.Series(clone(selector).fit(X[train], y[train]).predict(X[test]), test)
        for train, test in cv.split(X)
    ]
    expected = pd.concat(fold_predictions, axis=1).mean(axis=1).reindex(range(len(y)))
    predictions = cross_validate_selection(selector, X, y, cv=cv).predictions
    assert_allclose(predictions, expected)
    assert predictions.isna().any()


def test_a_model_without_probabilities_gives_labels():
    labels = np.array(["no", "yes"])[y]
    selector = CoveringArrayFeatureSelector(RidgeClassifier(), cv=2, random_state=0)
    expected = cross_val_predict(
        make_pipeline(selector, RidgeClassifier()), X[:, :3], labels, cv=2
    )
    assert_array_equal(
        cross_validate_selection(selector, X[:, :3], labels, cv=2).predictions, expected
    )


def test_folds_without_a_score_still_give_predictions():
    selector = CoveringArrayFeatureSelector(Ridge(), random_state=0)
    result = cross_validate_selection(selector, X[:20, :2], y[:20], cv=LeaveOneOut())
    expected = metrics.r2_score(y[:20], result.predictions)
    assert result.scores["r2"]["selected"] == pytest.approx(expected)
    assert result.predictions.notna().all()


def test_all_features_leaves_out_those_that_the_model_rejects():
    X_with_nan = FRAME.assign(e=np.where(np.arange(len(y)) % 7, 1.0, np.nan))
    with pytest.warns(FitFailedWarning, match="'e'"):
        result = cross_validate_selection(SELECTORS[4], X_with_nan, y)
    expected = cross_val_score(GaussianNB(), X[:, :4], y).mean()
    assert result.scores["accuracy"]["all_features"] == pytest.approx(expected)


def test_a_kernel_and_routed_metadata():
    svm = SVC(kernel="precomputed")
    result = cross_validate_selection(ExhaustiveEnsembleSelector([svm]), X @ X.T, y)
    assert result.scores["accuracy"]["whole_pool"] == pytest.approx(
        cross_val_score(svm, X @ X.T, y).mean()
    )
    with config_context(enable_metadata_routing=True):
        model = GaussianNB().set_fit_request(sample_weight="mine")
        params = {"mine": 1.0 + 9 * y}
        result = cross_validate_selection(
            ExhaustiveEnsembleSelector([model]), X, y, params=params
        )
    expected = cross_val_score(
        GaussianNB(), X, y, params={"sample_weight": params["mine"]}
    )
    assert result.scores["accuracy"]["whole_pool"] == pytest.approx(expected.mean())


def test_on_noise_the_nested_score_is_at_chance_unlike_best_score():
    noise = np.random.default_rng(0).normal(size=(120, 60))
    selector = CoveringArrayFeatureSelector(
        GaussianNB(), scoring="accuracy", random_state=0
    )
    result = cross_validate_selection(selector, noise, y)
    accuracy, error, *_ = result.scores.loc["selected"]
    assert abs(accuracy - 0.5) < 2 * error < selector.fit(noise, y).best_score_ - 0.5
    assert abs(result.stability) < 0.3


def test_stability_matches_a_manual_calculation():
    # Frequencies are 1, 2/3, 1/3, 0 and 1/3, so the variances 3/2 p (1 - p) average 1/5.
    # The sets hold 7/3 of 5 features on average: 1 - (1/5) / (7/15 * 8/15) = 11/56.
    masks = np.array([[1, 1, 0, 0, 0], [1, 1, 1, 0, 0], [1, 0, 0, 0, 1]], bool)
    assert compute_stability(masks) == pytest.approx(11 / 56)
    assert compute_stability(masks[[0, 0, 0]]) == 1
    # The minimum for two sets, -1 / (M - 1).
    assert compute_stability(np.eye(2, dtype=bool)) == -1
    assert np.isnan(compute_stability(np.ones((3, 2), bool)))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"selector": make_pipeline(SELECTORS[0])}, TypeError, "one of skdasde's"),
        ({"scoring": []}, ValueError, "empty"),
        ({"scoring": [len]}, ValueError, "dict"),
        ({"scoring": "auto"}, ValueError, "scoring"),
        ({"scoring": "roc_auc", "y": np.arange(len(y)) % 3}, ValueError, "roc_auc_ovr"),
        ({"cv": 1}, ValueError, "cv"),
    ],
)
def test_invalid_arguments_raise(arguments, error, message):
    with pytest.raises(error, match=message):
        cross_validate_selection(
            **{"selector": SELECTORS[0], "X": X, "y": y} | arguments
        )


def test_each_model_predicts_its_test_samples_once():
    selector = CoveringArrayFeatureSelector(Ridge(), cv=2, random_state=0)
    with patch.object(
        Ridge, "predict", autospec=True, side_effect=Ridge.predict
    ) as spy:
        cv = [(np.arange(7, len(y)), np.arange(7))]
        cross_validate_selection(selector, X, X[:, 0] + y, cv=cv)
    sizes = [len(call.args[1]) for call in spy.call_args_list]
    assert sizes.count(7) == 2  # The selection's model, and that of all features.


def test_a_model_that_overwrites_x_gets_a_copy_for_each_response():
    results = []
    for copies in (True, False):
        model = make_pipeline(StandardScaler(copy=copies), GaussianNB())
        selector = CoveringArrayFeatureSelector(model, cv=2, random_state=0)
        scoring = ["accuracy", "roc_auc"]
        results.append(cross_validate_selection(selector, X + 5, y, scoring=scoring))
    assert_frame_equal(results[0].scores, results[1].scores)
    assert_frame_equal(results[0].predictions, results[1].predictions)


@pytest.mark.parametrize("routing", [False, True])
def test_baselines_are_scored_on_the_same_folds(routing):
    X, y = make_dataset(90, 4)
    groups, weights = np.arange(90) // 3, 1.0 + y
    with config_context(enable_metadata_routing=routing):
        model = GaussianNB()
        if routing:
            model.set_fit_request(sample_weight=True).set_score_request(
                sample_weight=True
            )
        search = GridSearchCV(model, {"var_smoothing": [1e-9, 1]}, cv=GroupKFold(2))
        result = cross_validate_selection(
            ExhaustiveEnsembleSelector([model]),
            X,
            y,
            groups=groups,
            cv=GroupKFold(3),
            scoring=["neg_log_loss", "accuracy"],
            baselines={"search": search},
            params={"sample_weight": weights},
        )
        expected = []
        for train, test in GroupKFold(3).split(X, y, groups):
            search.fit(
                X[train], y[train], groups=groups[train], sample_weight=weights[train]
            )
            y_proba = search.predict_proba(X[test])
            expected.append(
                -metrics.log_loss(y[test], y_proba, sample_weight=weights[test])
            )
    assert list(result.scores.index) == [
        "selected",
        "best_member",
        "whole_pool",
        "search",
    ]
    assert_allclose(result.fold_scores.loc["search", "neg_log_loss"], expected)
    means = result.fold_scores.groupby("model", sort=False).mean()
    assert_allclose(means, result.scores[["neg_log_loss", "accuracy"]])


@pytest.mark.parametrize(
    ("baselines", "message"),
    [
        ([GaussianNB()], "must be a dict"),
        ({"selected": GaussianNB()}, "got 'selected'"),
        ({"ridge": Ridge()}, r"baselines\['ridge'\] is not a classifier"),
        ({"class": GaussianNB}, "is not a classifier"),
    ],
)
def test_invalid_baselines_raise(baselines, message):
    selector = ExhaustiveEnsembleSelector([GaussianNB()])
    with pytest.raises((TypeError, ValueError), match=message):
        cross_validate_selection(selector, *make_dataset(), baselines=baselines)
