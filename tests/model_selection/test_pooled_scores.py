"""Nested scores where an outer fold tests one sample, one class or one value."""

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import (
    cohen_kappa_score,
    f1_score,
    jaccard_score,
    log_loss,
    make_scorer,
    matthews_corrcoef,
    r2_score,
    roc_auc_score,
    root_mean_squared_error,
)
from sklearn.model_selection import (
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB

from skdasde import (
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
    cross_validate_selection,
)

GROUPS = np.arange(60) // 6
NOISE = np.random.default_rng(0).normal(size=(60, 3))
WEIGHTS = 1.0 + np.arange(60) % 3
BY_GROUP = {"groups": GROUPS, "cv": LeaveOneGroupOut()}


@pytest.mark.parametrize(
    ("y", "cv"), [(GROUPS % 2, LeaveOneGroupOut()), (GROUPS < 3, 5)]
)
def test_perfect_classifier_scores_one(y, cv):
    scoring = ["accuracy", "f1", "recall", "matthews_corrcoef", "roc_auc"]
    selector = ExhaustiveEnsembleSelector([GaussianNB()], cv=2)
    X = NOISE + 20 * y[:, None]
    result = cross_validate_selection(
        selector, X, y, groups=GROUPS, cv=cv, scoring=scoring
    )
    assert result.scores[scoring].to_numpy() == pytest.approx(1)


def test_single_class_folds_give_the_weighted_score_of_pooled_predictions():
    y = np.where(GROUPS % 2, "active", "inactive")
    X = NOISE + (y == "active")[:, None]
    options = {"params": {"sample_weight": WEIGHTS}, **BY_GROUP}
    y_proba = cross_val_predict(GaussianNB(), X, y, method="predict_proba", **options)
    pair = (y == "active", y_proba[:, 0] > 0.5)
    expected = {
        "f1": f1_score(*pair, sample_weight=WEIGHTS),
        "jaccard": jaccard_score(*pair, sample_weight=WEIGHTS),
        "matthews_corrcoef": matthews_corrcoef(*pair, sample_weight=WEIGHTS),
        "roc_auc": roc_auc_score(pair[0], y_proba[:, 0], sample_weight=WEIGHTS),
        "neg_log_loss": -log_loss(y, y_proba, sample_weight=WEIGHTS),
    }
    scoring = {name: name for name in expected} | {
        "kappa": make_scorer(cohen_kappa_score)
    }
    expected["kappa"] = cohen_kappa_score(*pair, sample_weight=WEIGHTS)
    selector = ExhaustiveEnsembleSelector(
        [GaussianNB()], cv=2, final_estimator=None, pos_label="active"
    )
    scores = cross_validate_selection(selector, X, y, scoring=scoring, **options).scores
    assert scores.loc["selected", list(expected)].to_dict() == pytest.approx(expected)


def test_decision_function_is_pooled():
    y = GROUPS % 2
    X = NOISE + y[:, None]
    model = RidgeClassifier()
    decisions = cross_val_predict(model, X, y, method="decision_function", **BY_GROUP)
    selector = CoveringArrayFeatureSelector(model, cv=2, random_state=0)
    methods = ("predict_proba", "decision_function")
    scoring = {
        "name": "roc_auc",
        "scorer": make_scorer(roc_auc_score, response_method=methods),
    }
    result = cross_validate_selection(selector, X, y, scoring=scoring, **BY_GROUP)
    actual = result.scores.loc["all_features", list(scoring)].to_numpy()
    assert actual == pytest.approx(roc_auc_score(y, decisions))


@pytest.mark.parametrize("n_targets", [1, 2])
def test_leave_one_out_gives_q2_with_jackknife_errors(n_targets):
    X = NOISE[:20]
    y = (X[:, :n_targets] + 0.5 * NOISE[20:40, :n_targets]).squeeze()
    selector = CoveringArrayFeatureSelector(Ridge(), cv=2, random_state=0)
    result = cross_validate_selection(selector, X, y, cv=LeaveOneOut())
    selected = result.predictions.to_numpy()
    baseline = cross_val_predict(Ridge(), X, y, cv=LeaveOneOut())

    def compute_scores(indices):
        score = r2_score(y[indices], baseline[indices])
        return [score, score - r2_score(y[indices], selected[indices])]

    scores = compute_scores(np.arange(20))
    partial_scores = [compute_scores(train) for train, _ in LeaveOneOut().split(X)]
    errors = 19 * np.std(partial_scores, axis=0, ddof=1) * np.sqrt(1 / 20 + 1 / 19)
    expected = [scores[0], errors[0], scores[1], errors[1]]
    assert result.scores.loc["all_features"].tolist() == pytest.approx(expected)


def test_jackknife_error_of_a_mean_is_that_of_the_fold_scores():
    y = NOISE[:20, 0]
    options = {"cv": LeaveOneOut(), "scoring": "neg_mean_absolute_error"}
    scores = cross_val_score(DummyRegressor(), NOISE[:20], y, **options)
    selector = ExhaustiveEnsembleRegressor(
        [DummyRegressor()], cv=2, final_estimator=None
    )
    result = cross_validate_selection(selector, NOISE[:20], y, **options)
    expected = [scores.mean(), scores.std(ddof=1) * np.sqrt(1 / 20 + 1 / 19), 0, 0]
    assert result.scores.loc["selected"].tolist() == pytest.approx(expected)


def test_folds_of_replicates_with_one_value_are_pooled():
    y = NOISE[GROUPS, 0]
    X = NOISE + 2 * y[:, None]
    y_pred = cross_val_predict(Ridge(), X, y, **BY_GROUP)
    selector = CoveringArrayFeatureSelector(
        Ridge(), scoring="r2", cv=LeaveOneGroupOut()
    )
    selector.fit(X, y, groups=GROUPS)
    assert selector.baseline_score_ == pytest.approx(r2_score(y, y_pred))
    scoring = ["r2", "neg_root_mean_squared_error"]
    scores = cross_validate_selection(
        selector, X, y, scoring=scoring, **BY_GROUP
    ).scores
    assert scores.loc["all_features", scoring].tolist() == pytest.approx(
        [r2_score(y, y_pred), -root_mean_squared_error(y, y_pred)]
    )


def test_scorer_that_may_read_the_model_is_not_pooled():
    def score_by_coefficient(model, X, y):
        return model.coef_[0] * len(X)

    y = NOISE[GROUPS, 0]
    X = NOISE + 2 * y[:, None]
    selector = CoveringArrayFeatureSelector(Ridge(), cv=2, random_state=0)
    scoring = {"coefficient": score_by_coefficient, "r2": "r2"}
    result = cross_validate_selection(selector, X, y, cv=KFold(10), scoring=scoring)
    expected = cross_val_score(Ridge(), X, y, cv=10, scoring=score_by_coefficient)
    assert result.scores["coefficient"]["all_features"] == pytest.approx(
        expected.mean()
    )
    assert result.scores["r2"]["selected"] == pytest.approx(
        r2_score(y, result.predictions)
    )
