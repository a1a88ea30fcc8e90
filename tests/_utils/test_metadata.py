"""Weights and groups that a splitter, a scorer or a wrapped model may not take."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_friedman1
from sklearn.ensemble import (
    BaggingRegressor,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import make_scorer, max_error
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    KFold,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import metadata_routing

from skdasde import (
    AntColonyEnsembleSelector,
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleRegressor,
    cross_val_subsets,
    cross_validate_selection,
)

X, y = make_friedman1(90, 5, noise=1, random_state=0)
GROUPS = np.arange(len(y)) % 9
WEIGHTS = 1.0 + np.arange(len(y)) % 4
ALL_COLUMNS = [[True] * 5]
SELECTORS = [
    ExhaustiveEnsembleRegressor([Ridge()], cv=3, final_estimator=None),
    CoveringArrayFeatureSelector(Ridge(), cv=3, random_state=0),
    CAVariableImportance(Ridge(), cv=3, random_state=0),
]
for_each_selector = pytest.mark.parametrize(
    "selector", SELECTORS, ids=lambda selector: type(selector).__name__
)


@pytest.fixture
def enable_routing():
    with config_context(enable_metadata_routing=True):
        yield


@pytest.mark.usefixtures("enable_routing")
@pytest.mark.parametrize(
    "cv", [KFold(3), list(KFold(3).split(X))], ids=["KFold", "list"]
)
def test_routed_groups_without_a_consumer_raise(cv):
    expected_error = pytest.raises(TypeError, match=r"unexpected argument.*groups")
    with expected_error:
        cross_val_score(Ridge(), X, y, cv=cv, params={"groups": GROUPS})
    with pytest.raises(TypeError, match=r"cross_val_subsets.*unexpected.*groups"):
        cross_val_subsets(Ridge(), X, y, ALL_COLUMNS, cv=cv, groups=GROUPS)
    for selector in SELECTORS:
        with expected_error:
            clone(selector).set_params(cv=cv).fit(X, y, groups=GROUPS)


@pytest.mark.usefixtures("enable_routing")
@for_each_selector
def test_routed_groups_may_serve_only_the_outer_folds(selector):
    selector = clone(selector).set_params(cv=KFold(3))
    splits = list(GroupKFold(3).split(X, y, GROUPS))
    expected = cross_validate_selection(selector, X, y, cv=splits)
    for cv in (3, GroupKFold(3)):
        actual = cross_validate_selection(selector, X, y, cv=cv, groups=GROUPS)
        assert actual.scores.equals(expected.scores)
    with pytest.raises(TypeError, match=r"unexpected argument.*groups"):
        cross_validate_selection(selector, X, y, cv=splits, groups=GROUPS)
    scores = cross_validate(
        selector,
        X,
        y,
        cv=GroupKFold(3),
        params={"groups": GROUPS},
        scoring=lambda fitted, X, y: fitted.support_.mean(),
    )
    assert scores["test_score"].mean() == pytest.approx(expected.frequency.mean())


@pytest.mark.skipif(
    not hasattr(metadata_routing, "AutoRequestMixin"), reason="Needs scikit-learn 1.10."
)
@pytest.mark.usefixtures("enable_routing")
@pytest.mark.parametrize(
    ("ensemble", "member", "target"),
    [
        (SELECTORS[0], Ridge(), y),
        (
            AntColonyEnsembleSelector([GaussianNB()], cv=2, final_estimator=None),
            GaussianNB(),
            y > y.mean(),
        ),
    ],
)
def test_score_requests_weights_automatically(ensemble, member, target):
    options = {"cv": 2, "params": {"sample_weight": WEIGHTS}, "error_score": "raise"}
    assert_allclose(
        cross_val_score(ensemble, X, target, **options),
        cross_val_score(member, X, target, **options),
    )
    unweighted = clone(ensemble).set_score_request(sample_weight=False)
    member = clone(member).set_score_request(sample_weight=False)
    assert_allclose(
        cross_val_score(unweighted, X, target, **options),
        cross_val_score(member, X, target, **options),
    )
    with (
        config_context(enable_metadata_auto_requests=False),
        pytest.raises(UnsetMetadataPassedError),
    ):
        cross_val_score(ensemble, X, target, **options)


WEIGHT_CONTAINERS = {
    "tuple": tuple(WEIGHTS),
    "range": range(1, len(y) + 1),
    "arrow": pa.array(WEIGHTS),
    "chunked": pa.chunked_array([WEIGHTS[:40], WEIGHTS[40:]]),
    "polars": pl.Series(WEIGHTS),
}


@pytest.mark.parametrize("weights", WEIGHT_CONTAINERS.values(), ids=WEIGHT_CONTAINERS)
@pytest.mark.parametrize("model", [Ridge(), DecisionTreeRegressor(random_state=0)])
def test_weights_in_any_container(model, weights):
    params = {"sample_weight": np.asarray(weights)}
    expected = cross_val_score(model, X, y, params=params)
    params = {"sample_weight": weights}
    assert_allclose(
        cross_val_subsets(model, X, y, ALL_COLUMNS, params=params), [expected]
    )


@pytest.mark.parametrize("weights", WEIGHT_CONTAINERS.values(), ids=WEIGHT_CONTAINERS)
@pytest.mark.usefixtures("enable_routing")
def test_aliased_weights_in_any_container(weights):
    model = Ridge().set_fit_request(sample_weight="fit_weight")
    selector = ExhaustiveEnsembleRegressor([model], final_estimator=None)
    actual = cross_validate_selection(selector, X, y, params={"fit_weight": weights})
    expected = cross_val_score(model, X, y, params={"fit_weight": np.asarray(weights)})
    assert actual.scores["r2"]["selected"] == pytest.approx(expected.mean())


UNWEIGHTED_SCORERS = ["neg_max_error", make_scorer(max_error, greater_is_better=False)]
IGNORED_WEIGHTS = "does not support sample_weight"


def assert_fit_is_weighted_and_score_is_not(selector):
    options = {"cv": 3, "params": {"sample_weight": WEIGHTS}}
    with config_context(enable_metadata_routing=False):
        errors = np.abs(cross_val_predict(Ridge(), X, y, **options) - y)
    if hasattr(selector, "member_scores_"):
        assert selector.member_scores_[0] == pytest.approx(-errors.max())
    else:
        expected = -errors.reshape(3, -1).max(axis=1).mean()
        assert selector.baseline_score_ == pytest.approx(expected)


@pytest.mark.parametrize("selector", SELECTORS[:2])
@pytest.mark.parametrize("scoring", UNWEIGHTED_SCORERS)
def test_scorer_without_weights_warns(selector, scoring):
    selector = clone(selector).set_params(scoring=scoring)
    with pytest.warns(UserWarning, match=IGNORED_WEIGHTS):
        selector.fit(X, y, sample_weight=WEIGHTS)
    assert_fit_is_weighted_and_score_is_not(selector)


@pytest.mark.usefixtures("enable_routing")
@pytest.mark.parametrize("scoring", UNWEIGHTED_SCORERS)
def test_scorer_without_weights_is_skipped_by_routing(scoring):
    model = Ridge().set_fit_request(sample_weight=True)
    for selector in (
        ExhaustiveEnsembleRegressor([model], cv=3, scoring=scoring),
        CoveringArrayFeatureSelector(model, cv=3, scoring=scoring),
    ):
        assert_fit_is_weighted_and_score_is_not(
            selector.fit(X, y, sample_weight=WEIGHTS)
        )


def test_outer_scorer_without_weights_warns_once():
    selector = clone(SELECTORS[0]).set_params(scoring="neg_max_error")
    options = {"cv": 3, "params": {"sample_weight": WEIGHTS}}
    with pytest.warns(UserWarning, match=IGNORED_WEIGHTS) as caught:
        actual = cross_validate_selection(
            selector, X, y, scoring="neg_max_error", **options
        )
    assert len(caught) == 1
    expected = cross_val_score(Ridge(), X, y, scoring="neg_max_error", **options)
    assert actual.scores["neg_max_error"]["selected"] == pytest.approx(expected.mean())


GROUP_SEARCH = {"param_grid": {"alpha": [0.1, 10]}, "cv": GroupKFold(2)}
PIPELINE = make_pipeline(StandardScaler(), Ridge())


def transform_target(regressor):
    return TransformedTargetRegressor(regressor, func=np.log, inverse_func=np.exp)


@pytest.mark.parametrize(
    ("model", "name", "key"),
    [
        (transform_target(GridSearchCV(Ridge(), **GROUP_SEARCH)), "groups", "groups"),
        (
            HalvingGridSearchCV(Ridge(), random_state=0, **GROUP_SEARCH),
            "groups",
            "groups",
        ),
        (
            transform_target(make_pipeline(SELECTORS[1], Ridge())),
            "groups",
            "coveringarrayfeatureselector__groups",
        ),
        (transform_target(PIPELINE), "sample_weight", "ridge__sample_weight"),
        (
            BaggingRegressor(PIPELINE, 2, random_state=0),
            "sample_weight",
            "sample_weight",
        ),
    ],
)
def test_metadata_reaches_a_wrapped_model(model, name, key):
    values = {"groups": GROUPS, "sample_weight": WEIGHTS}[name]
    expected = clone(model).fit(X, y, **{key: values}).predict(X)
    ensemble = ExhaustiveEnsembleRegressor([model], cv=2).fit(X, y, **{name: values})
    assert_allclose(ensemble.estimators_[0].predict(X), expected)
    selector = CoveringArrayFeatureSelector(model, cv=2, always_keep=[0, 1, 2, 4])
    selector.fit(X, y, **{name: values})
    assert_allclose(selector.estimator_.predict(X), expected)


with config_context(enable_metadata_routing=True):
    WEIGHTED_PIPELINE = make_pipeline(
        StandardScaler().set_fit_request(sample_weight=False),
        Ridge()
        .set_fit_request(sample_weight=True)
        .set_score_request(sample_weight=True),
    )


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (
            VotingRegressor([("a", GridSearchCV(Ridge(), **GROUP_SEARCH))]),
            {"groups": GROUPS},
        ),
        (RidgeCV(cv=GroupKFold(2)), {"groups": GROUPS}),
        (VotingRegressor([("a", WEIGHTED_PIPELINE)]), {"sample_weight": WEIGHTS}),
        (
            StackingRegressor([("a", WEIGHTED_PIPELINE)], WEIGHTED_PIPELINE),
            {"sample_weight": WEIGHTS},
        ),
        (GridSearchCV(WEIGHTED_PIPELINE, {}, cv=2), {"sample_weight": WEIGHTS}),
    ],
)
def test_error_for_a_wrapped_model_names_metadata_routing(model, params):
    ensemble = ExhaustiveEnsembleRegressor([model], cv=2)
    for selector in (ensemble, CoveringArrayFeatureSelector(model)):
        with pytest.raises(
            ValueError, match=f"inside {type(model).__name__}.*enable_metadata_routing"
        ):
            selector.fit(X, y, **params)
    with config_context(enable_metadata_routing=True):
        actual = ensemble.fit(X, y, **params).estimators_[0].predict(X)
        assert_allclose(actual, clone(model).fit(X, y, **params).predict(X))


def test_frozen_selector_in_a_wrapped_model_needs_no_groups():
    frozen = FrozenEstimator(clone(SELECTORS[1]).fit(X, y))
    member = make_pipeline(frozen, Ridge())
    ensemble = ExhaustiveEnsembleRegressor([member], cv=2).fit(X, y, groups=GROUPS)
    assert_allclose(ensemble.estimators_[0].predict(X), member.fit(X, y).predict(X))
