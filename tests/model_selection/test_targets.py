"""Targets with an index, with several columns, or with a structured dtype."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdasde import (
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
    cross_val_subsets,
    cross_validate_selection,
    plot,
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
INDEX = [f"compound_{number}" for number in RNG.permutation(60)]
VALUES = pd.Series(X.sum(axis=1) + RNG.normal(0, 0.5, 60), INDEX, name="activity")
LABELS = (VALUES > 0).map({True: "active", False: "inactive"})
PRICES = pd.Series(RNG.uniform(1, 5, 60), sorted(INDEX))


def compute_cost(y_true, y_pred):
    """Return the errors, weighted by prices that only the index can look up."""
    is_numeric = y_pred.dtype.kind == "f"
    errors = np.abs(y_true - y_pred) if is_numeric else y_true != y_pred
    return np.mean(errors.mul(PRICES[y_true.index], axis="index").to_numpy())


def score_by_cost(estimator, X, y_true):
    return -compute_cost(y_true, estimator.predict(X))


COST_SCORER = make_scorer(compute_cost, greater_is_better=False)


@pytest.mark.parametrize("scoring", [COST_SCORER, score_by_cost])
@pytest.mark.parametrize(
    ("ensemble_class", "model", "y"),
    [
        (ExhaustiveEnsembleRegressor, Ridge(), VALUES),
        (ExhaustiveEnsembleSelector, GaussianNB(), LABELS),
    ],
)
def test_scorer_reads_the_index_of_y(ensemble_class, model, y, scoring):
    expected = cross_val_score(model, X, y, scoring=scoring)
    actual = cross_val_subsets(model, X, y, [[True] * 3], scoring=scoring)
    assert_allclose(actual[0], expected)

    selector = CoveringArrayFeatureSelector(model, scoring=scoring, random_state=0)
    assert selector.fit(X, y).baseline_score_ == pytest.approx(expected.mean())
    ranker = CAVariableImportance(model, scoring=scoring, random_state=0).fit(X, y)
    results = pd.DataFrame(ranker.cv_results_)
    mask, score = results.loc[0, ["subset", "mean_test_score"]]
    assert score == pytest.approx(
        cross_val_score(model, X[:, mask], y, scoring=scoring).mean()
    )
    ensemble = ensemble_class([model], scoring=scoring, final_estimator=None)
    assert ensemble.fit(X, y).best_score_ == pytest.approx(
        -compute_cost(y, cross_val_predict(model, X, y))
    )

    for estimator in (selector, ensemble):
        nested = cross_validate_selection(estimator, X, y, scoring=scoring)
        assert nested.scores["score"].iloc[-1] == pytest.approx(expected.mean())


def test_scorer_reads_the_index_under_leave_one_out():
    def compute_priced_r2(y_true, y_pred):
        variance = np.var(y_true.to_numpy())
        return 1 - compute_cost(y_true, y_pred) / variance if variance else np.nan

    y_pred = cross_val_predict(Ridge(), X, VALUES, cv=LeaveOneOut())
    for scoring, expected in [
        (COST_SCORER, -compute_cost(VALUES, y_pred)),
        (make_scorer(compute_priced_r2), compute_priced_r2(VALUES, y_pred)),
    ]:
        selector = CoveringArrayFeatureSelector(
            Ridge(), scoring=scoring, cv=LeaveOneOut()
        )
        assert selector.fit(X, VALUES).baseline_score_ == pytest.approx(expected)


def test_scorer_reads_the_columns_of_y():
    y = pd.DataFrame({"activity": VALUES, "toxicity": X[:, 0] ** 2})
    scoring = make_scorer(lambda y, y_pred: -compute_cost(y["toxicity"], y_pred[:, 1]))
    actual = cross_val_subsets(Ridge(), X, y, [[True] * 3], scoring=scoring)
    assert_allclose(actual[0], cross_val_score(Ridge(), X, y, scoring=scoring))


def test_memory_distinguishes_indices_of_y(tmp_path):
    selector = CoveringArrayFeatureSelector(
        Ridge(), scoring=COST_SCORER, random_state=0
    )
    for y in (VALUES, VALUES.set_axis(sorted(INDEX))):
        cached = clone(selector).set_params(memory=tmp_path).fit(X, y)
        assert cached.best_score_ == selector.fit(X, y).best_score_


def make_two_targets():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 10))
    y = np.column_stack([X[:, :2].sum(axis=1), X[:, 2:4].sum(axis=1)])
    return X, y + rng.normal(size=y.shape) * [1, 0.1]


@pytest.mark.parametrize(
    "selector",
    [
        CoveringArrayFeatureSelector(
            Ridge(), max_features=4, refinement_budget=60, cv=3
        ),
        CAVariableImportance(Ridge(), strength=3, max_features=4, cv=3),
    ],
)
def test_default_score_ignores_the_unit_of_each_target(selector):
    X, y = make_two_targets()
    selector = clone(selector).set_params(random_state=0)
    expected = clone(selector).fit(X, y).cv_results_["mean_test_score"]
    selector.fit(X, y * [1000, 0.01] + [0, 5])
    assert selector.get_support(indices=True).tolist() == [0, 1, 2, 3]
    assert_allclose(selector.cv_results_["mean_test_score"], expected)


def test_default_score_with_weights_and_a_constant_target():
    X, y = make_two_targets()
    weights = np.arange(200.0) % 3
    deviations = np.abs(y - np.average(y, axis=0, weights=weights))
    scaled_y = y / np.average(deviations, axis=0, weights=weights)
    errors = []
    for train, test in KFold().split(X):
        model = Ridge().fit(X[train, :3], scaled_y[train], weights[train])
        y_pred = model.predict(X[test, :3])
        errors.append(
            mean_absolute_error(scaled_y[test], y_pred, sample_weight=weights[test])
        )
    selector = CoveringArrayFeatureSelector(Ridge(), random_state=0)
    selector.fit(
        X[:, :3], np.column_stack([y, np.full(200, 0.1)]), sample_weight=weights
    )
    assert selector.baseline_score_ == pytest.approx(-np.mean(errors) * 2 / 3)


SURVIVAL_DTYPE = np.dtype([("event", bool), ("time", float)])


class SurvivalModel(BaseEstimator):
    """Predicts a risk from the uncensored times, and scores it by concordance."""

    def fit(self, X, y, sample_weight=None):
        assert y.dtype == SURVIVAL_DTYPE
        weights = y["event"] * (1.0 if sample_weight is None else sample_weight)
        self.coef_ = -(weights * np.log(y["time"])) @ X
        return self

    def predict(self, X):
        return X @ self.coef_

    def score(self, X, y):
        risks = self.predict(X)
        is_earlier = y["event"][:, None] & (y["time"][:, None] < y["time"])
        return (risks[:, None] > risks)[is_earlier].mean()


def make_survival_dataset(n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, n_features))
    y = np.empty(150, SURVIVAL_DTYPE)
    y["event"] = rng.random(150) < 0.8
    y["time"] = rng.exponential(np.exp(-2 * (X[:, 0] + X[:, 2])))
    return X, y


@pytest.mark.parametrize("scoring", ["auto", None])
@pytest.mark.parametrize("n_features", [4, 70])
def test_structured_target_is_scored_by_the_model(scoring, n_features):
    X, y = make_survival_dataset(n_features)
    options = {"scoring": scoring, "max_features": 2, "random_state": 0}
    selector = CoveringArrayFeatureSelector(SurvivalModel(), **options).fit(X, y)
    assert selector.get_support(indices=True).tolist() == [0, 2]
    expected = cross_val_score(SurvivalModel(), X[:, [0, 2]], y)
    assert selector.best_score_ == pytest.approx(expected.mean())
    actual = cross_val_subsets(SurvivalModel(), X, y, [selector.support_])
    assert_allclose(actual[0], expected)
    ranker = CAVariableImportance(SurvivalModel(), **options).fit(X, y)
    assert_array_equal(ranker.support_, selector.support_)


def test_plots_name_the_default_score_of_such_targets():
    X, y = make_survival_dataset(4)
    for model, target, expected in [
        (SurvivalModel(), y, "Gain in score"),
        (Ridge(), X[:, :2], "Drop in scaled mean absolute error"),
    ]:
        ranker = CAVariableImportance(model, random_state=0).fit(X, target)
        ax = plot.plot_effects(ranker, ax=Figure().subplots())
        assert ax.get_xlabel().startswith(expected)


def test_structured_target_in_a_weighted_nested_pipeline():
    X, y = make_survival_dataset(3)
    weights = 1.0 + np.arange(150) % 3
    model = make_pipeline(StandardScaler(), SurvivalModel())
    selector = CoveringArrayFeatureSelector(model, cv=2)
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        actual = cross_validate_selection(
            selector, X, y, params={"sample_weight": weights}
        )
    params = {"survivalmodel__sample_weight": weights}
    expected = cross_val_score(model, X, y, params=params).mean()
    assert actual.scores["score"]["all_features"] == pytest.approx(expected)
    assert actual.predictions.shape == (150,)


@pytest.mark.parametrize(
    "estimator",
    [
        ExhaustiveEnsembleRegressor([Ridge()]),
        ExhaustiveEnsembleSelector([GaussianNB()]),
        CoveringArrayFeatureSelector(GaussianNB()),
    ],
)
def test_structured_target_raises_for_ensembles_and_classifiers(estimator):
    X, y = make_survival_dataset(3)
    with pytest.raises(ValueError, match="y is a structured array"):
        estimator.fit(X, y)
    with pytest.raises(ValueError, match="y is a structured array"):
        cross_validate_selection(estimator, X, y)
