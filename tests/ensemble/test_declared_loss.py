"""A loss that every member declares is the objective of the search and of the weights."""

from functools import partial
from itertools import combinations

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from lightgbm.basic import _ConfigAliases
from numpy.testing import assert_allclose
from optional_libraries import (
    QUIET_CATBOOST,
    catboost,
    imblearn,
    requires_catboost,
    requires_imblearn,
)
from scipy.stats import uniform
from sklearn import ensemble, linear_model, svm
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_classification
from sklearn.dummy import DummyRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import (
    balanced_accuracy_score,
    brier_score_loss,
    mean_pinball_loss,
    r2_score,
)
from sklearn.model_selection import GridSearchCV, HalvingRandomSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import compute_sample_weight
from xgboost import XGBClassifier, XGBRegressor

from skdasde import (
    AntColonyEnsembleRegressor,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)
from skdasde.ensemble._declared_loss import (
    LOSS_PARAMETERS,
    WEIGHT_PARAMETERS,
    find_common_class_weights,
    find_common_regression_loss,
)

Logistic = linear_model.LogisticRegression
Quantile = partial(linear_model.QuantileRegressor, alpha=0)
Booster = partial(ensemble.GradientBoostingRegressor, n_estimators=30, random_state=0)
BALANCED = Logistic(class_weight="balanced")


class UnknownRegressor(BaseEstimator):
    def __init__(self, loss, alpha):
        self.loss = loss
        self.alpha = alpha


def compute_weight_ratio(*members):
    """Return the weight of a class of 10 samples over that of a class of 90."""
    weights = find_common_class_weights(members, np.arange(2), np.array([90.0, 10.0]))
    return None if weights is None else pytest.approx(weights[1] / weights[0])


@pytest.mark.parametrize(
    ("member", "expected"),
    [
        (BALANCED, 9),
        (Logistic(class_weight={1: 4}), 4),
        (ensemble.RandomForestClassifier(class_weight="balanced_subsample"), 9),
        (GaussianNB(priors=[0.5, 0.5]), 9),
        (LGBMClassifier(is_unbalance=True), 9),
        (LGBMClassifier(class_weight={1: 2}, scale_pos_weight=3), 6),
        (XGBClassifier(scale_pos_weight=5), 5),
        (make_pipeline(StandardScaler(), BALANCED), 9),
        (GridSearchCV(ensemble.BaggingClassifier(BALANCED), {}), 9),
        (ensemble.VotingClassifier([("a", BALANCED), ("b", "drop")]), 9),
        (GridSearchCV(Logistic(), {"class_weight": ["balanced"], "C": [1, 2]}), 9),
        (HalvingRandomSearchCV(BALANCED, {"C": uniform()}), 9),
        (ExhaustiveEnsembleSelector([BALANCED]), 9),
        (ExhaustiveEnsembleSelector([BALANCED], final_estimator=Logistic()), None),
        (GridSearchCV(BALANCED, {"class_weight": ["balanced", None]}), None),
        (Logistic(), None),
        (LGBMClassifier(is_unbalance=False), None),
        (XGBClassifier(scale_pos_weight=1), None),
        (XGBClassifier(class_weight="balanced"), None),  # XGBoost ignores it.
        (CalibratedClassifierCV(BALANCED), None),
        (ensemble.BaggingClassifier(), None),
    ],
)
def test_class_weights_of_one_member(member, expected):
    assert compute_weight_ratio(member) == expected


def test_class_weights_must_be_declared_by_all():
    assert compute_weight_ratio(BALANCED, XGBClassifier(scale_pos_weight=4)) == 6
    assert compute_weight_ratio(BALANCED, Logistic()) is None


@pytest.mark.parametrize(
    ("member", "expected"),
    [
        (Quantile(quantile=0.8), 0.8),
        (Booster(loss="quantile", alpha=0.8), 0.8),
        (ensemble.HistGradientBoostingRegressor(loss="quantile", quantile=0.8), 0.8),
        (LGBMRegressor(objective="quantile"), 0.9),
        (LGBMRegressor(application="quantile", alpha=0.8), 0.8),
        (XGBRegressor(objective="reg:quantileerror", quantile_alpha=0.8), 0.8),
        (DummyRegressor(strategy="quantile", quantile=0.8), 0.8),
        (TransformedTargetRegressor(Quantile(quantile=0.8)), 0.8),
        (FrozenEstimator(Quantile(quantile=0.8).fit([[0], [1]], [0, 1])), 0.8),
        (linear_model.HuberRegressor(), "robust"),
        (Booster(loss="huber", alpha=0.8), "robust"),
        (DecisionTreeRegressor(criterion="absolute_error"), 0.5),
        (LGBMRegressor(objective="l1"), 0.5),
        (XGBRegressor(objective="reg:absoluteerror"), 0.5),
        (GridSearchCV(Quantile(), {"quantile": [0.8]}), 0.8),
        (ExhaustiveEnsembleRegressor([Quantile(quantile=0.8)]), 0.8),
        (UnknownRegressor(loss="quantile", alpha=0.8), None),
        (Booster(), None),
        (linear_model.Ridge(alpha=0.8), None),
        (LGBMRegressor(alpha=0.8), None),
        (XGBRegressor(), None),
        (svm.SVR(), None),
        ("precomputed", None),
    ],
)
def test_the_loss_of_one_member(member, expected):
    assert find_common_regression_loss([member]) == expected


def test_a_quantile_must_be_declared_by_all():
    assert (
        find_common_regression_loss([Quantile(quantile=0.8), Quantile(quantile=0.9)])
        is None
    )
    assert find_common_regression_loss([Quantile(), linear_model.Ridge()]) is None
    assert find_common_regression_loss([Quantile(), svm.SVR()]) == "robust"


def test_the_tables_have_all_of_lightgbms_aliases():
    assert set(LOSS_PARAMETERS["lightgbm"]) == _ConfigAliases.get("objective")
    aliases = _ConfigAliases.get("class_weight", "is_unbalance", "scale_pos_weight")
    assert set(WEIGHT_PARAMETERS["lightgbm"]) == aliases


@requires_catboost
def test_catboosts_parameters():
    for settings, expected in [
        ({"auto_class_weights": "Balanced"}, 9),
        ({"auto_class_weights": "SqrtBalanced"}, 3),
        ({"class_weights": [1, 4]}, 4),
        ({"scale_pos_weight": 5}, 5),
        ({}, None),
    ]:
        assert compute_weight_ratio(catboost.CatBoostClassifier(**settings)) == expected
    for settings, expected in [
        ({"loss_function": "Quantile:alpha=0.8"}, 0.8),
        ({"objective": "Quantile:delta=0.1;alpha=0.8"}, 0.8),
        ({"loss_function": "Huber:delta=1"}, "robust"),
        ({}, None),
    ]:
        member = catboost.CatBoostRegressor(**settings, **QUIET_CATBOOST)
        assert find_common_regression_loss([member]) == expected


def make_rare_classes(class_fractions):
    X, y = make_classification(
        6000,
        10,
        n_informative=5,
        n_classes=len(class_fractions),
        weights=class_fractions,
        random_state=0,
    )
    return X[:1000], y[:1000], X[1000:], y[1000:]


def assert_recall_is_kept(pool, class_fractions):
    X, y, X_test, y_test = make_rare_classes(class_fractions)
    vote = ensemble.VotingClassifier(
        list(zip("abc", pool, strict=False)), voting="soft"
    )
    actual, expected = (
        balanced_accuracy_score(y_test, model.fit(X, y).predict(X_test))
        for model in (ExhaustiveEnsembleSelector(pool), vote)
    )
    assert actual > expected - 0.01


@pytest.mark.parametrize("class_fractions", [[0.85, 0.1, 0.05], [0.95, 0.05]])
def test_class_weights_are_not_cancelled(class_fractions):
    tree = DecisionTreeClassifier(max_depth=4, class_weight="balanced", random_state=0)
    assert_recall_is_kept([BALANCED, tree], class_fractions)


@requires_imblearn
def test_resampling_is_not_cancelled():
    sampler = imblearn.over_sampling.RandomOverSampler(random_state=0)
    pool = [
        imblearn.pipeline.make_pipeline(sampler, Logistic()),
        imblearn.ensemble.BalancedBaggingClassifier(random_state=0),
    ]
    assert compute_weight_ratio(*pool) == 9
    assert_recall_is_kept(pool, [0.93, 0.07])


@requires_imblearn
def test_a_sampler_counts_for_the_ratio_that_it_gives():
    over, under = imblearn.over_sampling, imblearn.under_sampling
    for samplers, expected in [
        ([under.TomekLinks()], None),
        ([imblearn.FunctionSampler()], None),
        ([over.SMOTE(sampling_strategy=1 / 3)], 3),
        ([under.RandomUnderSampler(sampling_strategy={0: 45})], 2),
        ([over.SMOTE(), under.TomekLinks()], 9),
        ([over.SMOTE(sampling_strategy=0.2), under.RandomUnderSampler()], 9),
    ]:
        make_sampled = partial(imblearn.pipeline.make_pipeline, *samplers)
        assert compute_weight_ratio(make_sampled(Logistic())) == expected
        assert compute_weight_ratio(make_sampled(BALANCED)) == 9
        assert (
            find_common_regression_loss([make_sampled(Quantile(quantile=0.8))]) == 0.8
        )


def test_the_score_has_the_class_weights_unless_scoring_is_named():
    X, y, X_test, y_test = make_rare_classes([0.9, 0.1])
    forest = ensemble.RandomForestClassifier(4, class_weight="balanced", random_state=0)
    forest.fit(X, y)
    for scoring, weights in [
        ("auto", compute_sample_weight("balanced", y_test)),
        ("neg_brier_score", None),
    ]:
        model = ExhaustiveEnsembleSelector(forest, scoring=scoring).fit(X_test, y_test)
        vote = model.member_outputs(X_test).mean(axis=1)[:, 1]
        expected = -brier_score_loss(y_test, vote, sample_weight=weights)
        assert model.best_score_ == pytest.approx(expected)


def make_linear_data(n_samples, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 5))
    return X, X @ [2, 1, 0.5, 0, 0] + rng.normal(size=n_samples)


@pytest.mark.parametrize("quantile", [0.9, 0.2])
def test_a_quantile_keeps_its_coverage(quantile):
    X, y = make_linear_data(4000)
    pool = [Booster(loss="quantile", alpha=quantile), Quantile(quantile=quantile)]
    model = ExhaustiveEnsembleRegressor(pool).fit(X[:500], y[:500])
    assert np.mean(y[500:] <= model.predict(X[500:])) == pytest.approx(
        quantile, abs=0.04
    )


@pytest.mark.parametrize("combiner", ["mean", "median"])
def test_the_search_minimizes_the_pinball_loss(combiner):
    X, y = make_linear_data(500)
    pool = [
        Quantile(quantile=0.8).fit(X[start : start + 15], y[start : start + 15])
        for start in range(0, 150, 15)
    ]
    X, y = X[150:], y[150:]
    P = np.column_stack([member.predict(X) for member in pool])
    losses = {
        members: mean_pinball_loss(
            y, getattr(np, combiner)(P[:, members], axis=1), alpha=0.8
        )
        for size in range(1, 11)
        for members in combinations(range(10), size)
    }
    penalty = 60 * min(losses[(index,)] for index in range(10)) / len(y)
    ranking = sorted(
        losses, key=lambda members: losses[members] + penalty / len(members)
    )
    settings = {"combiner": combiner, "cv": "prefit"}
    model = ExhaustiveEnsembleRegressor(pool, **settings).fit(X, y)
    assert_allclose(
        -model.results_["score"], [losses[members] for members in ranking[:10]]
    )
    colony = AntColonyEnsembleRegressor(pool, random_state=0, **settings).fit(X, y)
    assert tuple(np.flatnonzero(colony.support_)) == ranking[0]


@pytest.mark.parametrize(("n_outliers", "shift"), [(3, 1000), (24, 15)])
def test_outliers_that_the_members_ignore_are_not_fitted(n_outliers, shift):
    for seed in range(3):
        X, y = make_linear_data(2300, seed)
        y[:n_outliers] += shift
        pool = [linear_model.HuberRegressor(), Booster(loss="absolute_error")]
        model = ExhaustiveEnsembleRegressor(pool).fit(X[:300], y[:300])
        vote = np.mean(
            [member.fit(X[:300], y[:300]).predict(X[300:]) for member in pool], axis=0
        )
        assert model.score(X[300:], y[300:]) > r2_score(y[300:], vote) - 0.01


def test_robust_members_are_scored_on_clipped_targets():
    X, y = make_linear_data(600)
    pool = [linear_model.HuberRegressor(), Booster(loss="huber")]
    pool = [member.fit(X[:299], y[:299]) for member in pool]
    X, y = X[299:], y[299:] + 1000 * (np.arange(301) < 3)
    P = np.column_stack([member.predict(X) for member in pool])
    margin = 4 * 1.4826 * np.median(np.abs(y - P.mean(axis=1)))
    clipped = np.clip(y, P.min(axis=1) - margin, P.max(axis=1) + margin)
    model = ExhaustiveEnsembleRegressor(pool, cv="prefit").fit(X, y)
    assert_allclose(-model.member_scores_, np.mean((P.T - clipped) ** 2, axis=1))
