"""Only a classifier that is known to require the labels 0 to n - 1 is fitted on them."""

import numpy as np
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from optional_libraries import imblearn, requires_imblearn
from saved_members import PositionClassifier
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from skdasde import ExhaustiveEnsembleSelector
from skdasde.ensemble.encoded import LabelEncodedClassifier

X, y = make_dataset(120, 4)
# "active" sorts first, so its code is 0.
LABELS = np.array(["inactive", "active"])[y]
CODES = 1 - y
XGBOOST = XGBClassifier(n_estimators=4, n_jobs=1)


def fit_selector(member, labels=LABELS, **params):
    selector = ExhaustiveEnsembleSelector([member], cv=2, final_estimator=None)
    return selector.fit(X, labels, **params)


def make_threshold_tuner(model, scoring):
    return TunedThresholdClassifierCV(model, scoring=scoring, cv=2, thresholds=10)


@pytest.mark.parametrize(
    "model", [LogisticRegression(), XGBOOST], ids=["linear", "xgb"]
)
@pytest.mark.parametrize(
    "wrap_model",
    [
        lambda model: make_threshold_tuner(model, "f1"),
        lambda model: GridSearchCV(model, {}, scoring="recall", error_score="raise"),
    ],
    ids=["threshold", "search"],
)
def test_a_scorer_that_rejects_the_labels_raises_its_error(wrap_model, model):
    with pytest.raises(ValueError, match="pos_label=1 is not a valid label"):
        fit_selector(wrap_model(model))


def test_a_scorer_around_xgboost_keeps_its_positive_label():
    member = make_threshold_tuner(XGBOOST, make_scorer(f1_score, pos_label="active"))
    expected = make_threshold_tuner(XGBOOST, make_scorer(f1_score, pos_label=0)).fit(
        X, CODES
    )
    actual = fit_selector(member).estimators_[0]
    assert actual.best_threshold_ == expected.best_threshold_
    assert_array_equal(actual.predict(X) == "active", expected.predict(X) == 0)


@requires_imblearn
def test_a_sampler_before_xgboost_keeps_its_labels():
    def make_member(label):
        sampler = imblearn.over_sampling.RandomOverSampler(
            sampling_strategy={label: 60}, random_state=0
        )
        return imblearn.pipeline.make_pipeline(sampler, XGBOOST)

    expected = clone(make_member(0)).fit(X, CODES).predict_proba(X)
    actual = fit_selector(make_member("active")).predict_proba(X)
    assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    "member",
    [
        make_pipeline(StandardScaler(), XGBOOST),
        make_pipeline(SelectFromModel(XGBOOST), GaussianNB()),
        CalibratedClassifierCV(XGBOOST, cv=2),
        VotingClassifier([("xgb", XGBOOST), ("bayes", GaussianNB())], voting="soft"),
        GridSearchCV(XGBOOST, {"max_depth": [1, 2]}, cv=2),
        GridSearchCV(
            Pipeline([("model", GaussianNB())]),
            [{"model": [XGBOOST], "model__max_depth": [1, 2]}],
            cv=2,
        ),
    ],
    ids=lambda member: type(member).__name__,
)
def test_xgboost_is_fitted_on_codes_at_any_depth(member):
    before = repr(member)
    expected = clone(member).fit(X, CODES).predict_proba(X)
    assert_allclose(fit_selector(member).predict_proba(X), expected, atol=1e-6)
    assert repr(member) == before


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_xgboost_in_a_pipeline(routing):
    weights = 1.0 + 5 * y
    expected = clone(XGBOOST).fit(X, CODES, sample_weight=weights).predict_proba(X)
    with config_context(enable_metadata_routing=routing):
        model = clone(XGBOOST)
        if routing:
            model.set_fit_request(sample_weight=True)
        selector = fit_selector(make_pipeline(model), sample_weight=weights)
        assert_allclose(selector.predict_proba(X), expected, atol=1e-6)


def test_a_frozen_step_is_not_altered():
    step = SelectFromModel(XGBOOST).fit(X, y)
    fit_selector(make_pipeline(FrozenEstimator(step), GaussianNB()))
    assert step.estimator is XGBOOST


def test_an_unknown_classifier_gets_codes_only_if_the_user_wraps_it():
    with pytest.raises(ValueError, match="Invalid classes"):
        fit_selector(PositionClassifier())
    selector = fit_selector(LabelEncodedClassifier(PositionClassifier()))
    expected = PositionClassifier().fit(X, CODES).predict_proba(X)
    assert_allclose(selector.predict_proba(X), expected)
