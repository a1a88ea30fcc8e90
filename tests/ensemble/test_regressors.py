"""Ensembles of regressors, against brute force and scikit-learn."""

import io
import pickle
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import spearmanr
from sklearn import metrics
from sklearn.cross_decomposition import PLSRegression
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    BaggingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingRegressor,
)
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from skdasde import (
    AntColonyEnsembleRegressor,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)
from skdasde.ensemble._objective import EnsembleObjective

Regressor = partial(ExhaustiveEnsembleRegressor, final_estimator=None)
SCORES = {
    "neg_mean_squared_error": lambda *data, **params: (
        -metrics.mean_squared_error(*data, **params)
    ),
    "neg_root_mean_squared_error": lambda *data, **params: (
        -metrics.root_mean_squared_error(*data, **params)
    ),
    "neg_mean_absolute_error": lambda *data, **params: (
        -metrics.mean_absolute_error(*data, **params)
    ),
    "r2": metrics.r2_score,
    "explained_variance": metrics.explained_variance_score,
}


def make_member_values(n_members, n_samples=80, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=n_samples)
    errors = rng.normal(size=(n_samples, n_members)) * rng.uniform(0.4, 1, n_members)
    return y[:, None] + errors + rng.normal(0, 0.3, (n_samples, 1)), y


def make_regression_dataset(seed):
    X = make_dataset(200, 4, seed=seed)[0]
    return X, X[:, 0] + np.abs(X[:, 1]) + np.random.default_rng(seed + 9).normal(
        0, 0.5, 200
    )


def make_regressors():
    return [
        Ridge(),
        PLSRegression(1),
        KNeighborsRegressor(),
        DecisionTreeRegressor(random_state=0),
    ]


X, y = make_regression_dataset(0)
X_train, y_train = make_regression_dataset(1)


@pytest.mark.parametrize("scoring", ["auto", *SCORES])
@pytest.mark.parametrize("combiner", ["mean", "median"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_search_matches_brute_force(scoring, combiner, weighted):
    P, y_true = make_member_values(6)
    weights = np.random.default_rng(0).integers(1, 4, 80) if weighted else np.ones(80)
    score = partial(
        SCORES.get(scoring, SCORES["neg_mean_squared_error"]), sample_weight=weights
    )
    penalty = (
        60
        * max(score(y_true, y_pred) for y_pred in P.T)
        / weights.sum()
        * (scoring == "auto")
    )
    candidates = []
    for size in range(1, 7):
        for members in combinations(range(6), size):
            value = score(y_true, getattr(np, combiner)(P[:, members], axis=1))
            candidates.append(
                (value + penalty / size, value, tuple(f"x{i}" for i in members))
            )
    objectives, scores, members = zip(
        *sorted(candidates, reverse=True)[:10], strict=True
    )
    for make_regressor in (
        Regressor,
        partial(AntColonyEnsembleRegressor, final_estimator=None, random_state=0),
    ):
        regressor = make_regressor("precomputed", scoring=scoring, combiner=combiner)
        results = regressor.fit(P, y_true, sample_weight=weights).results_
        assert results["members"][0] == members[0]
        assert score(y_true, regressor.predict(P)) == pytest.approx(
            regressor.best_score_
        )
        if make_regressor is Regressor:
            assert tuple(results["members"]) == members
            assert_allclose(results[["objective", "score"]].T, [objectives, scores])


@pytest.mark.parametrize("scoring", ["auto", "r2", "neg_root_mean_squared_error"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e4)])
def test_the_unit_of_the_target_changes_nothing(scoring, scale, shift, monkeypatch):
    scored = []
    keys = EnsembleObjective.compute_keys
    monkeypatch.setattr(
        EnsembleObjective,
        "compute_keys",
        lambda self, masks: scored.append(len(masks)) or keys(self, masks),
    )
    P, y_true = make_member_values(18, 300)
    P = P**3
    for make_regressor in (
        ExhaustiveEnsembleRegressor,
        partial(AntColonyEnsembleRegressor, random_state=0),
    ):
        plain = make_regressor("precomputed", scoring=scoring).fit(P, y_true)
        rescaled = make_regressor("precomputed", scoring=scoring).fit(
            P * scale + shift, y_true * scale + shift
        )
        assert list(rescaled.results_["members"]) == list(plain.results_["members"])
        assert_allclose(
            (rescaled.predict(P * scale + shift) - shift) / scale,
            plain.predict(P),
            atol=1e-6,
        )
    assert sum(scored) < 2**18 / 10  # The bounds still rule out nearly everything.


@pytest.mark.parametrize("combiner", ["mean", "median"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-20, 0), (1, 1e15)])
def test_bounds_on_the_absolute_error_allow_for_rounding(
    combiner, scale, shift, monkeypatch
):
    P, y_true = (array * scale + shift for array in make_member_values(11, 250))
    regressor = Regressor(
        "precomputed", scoring="neg_mean_absolute_error", combiner=combiner
    )
    with_bounds = regressor.fit(P, y_true).results_
    monkeypatch.setattr(EnsembleObjective, "bound", None)
    assert with_bounds.equals(regressor.fit(P, y_true).results_)


@pytest.mark.parametrize("groups", [None, np.arange(200) // 4])
def test_selection_is_out_of_fold_on_sorted_samples(groups):
    order = np.argsort(y)
    cv = PredefinedSplit(np.arange(200) // 4 % 5) if groups is None else GroupKFold()
    P = [
        cross_val_predict(model, X[order], y[order], cv=cv, groups=groups)
        for model in make_regressors()
    ]
    regressor = Regressor(make_regressors()).fit(X[order], y[order], groups=groups)
    assert_allclose(
        regressor.member_scores_, [-np.mean((y_pred - y[order]) ** 2) for y_pred in P]
    )


def test_predictions_their_std_and_the_report():
    pool = [model.fit(X_train, y_train) for model in make_regressors()]
    regressor = Regressor(pool, min_size=3).fit(X, y)
    outputs = np.column_stack([member.predict(X) for member in regressor.estimators_])
    assert_allclose(regressor.member_outputs(X), outputs)
    mean, std = regressor.predict(X, return_std=True)
    assert_allclose([mean, std], [outputs.mean(axis=1), outputs.std(axis=1)])
    report = regressor.report(X, y)
    assert list(report.index[[0, -2, -1]]) == ["selected", "best_member", "whole_pool"]
    expected = {
        "rmse": metrics.root_mean_squared_error(y, mean),
        "mae": metrics.mean_absolute_error(y, mean),
        "r2": metrics.r2_score(y, mean),
        "spearman": spearmanr(y, mean).statistic,
    }
    assert report.loc["selected"].to_dict() == pytest.approx(expected)
    assert_array_equal(pickle.loads(pickle.dumps(regressor.compact())).predict(X), mean)


def test_a_final_estimator_stacks():
    named = list(zip("abcd", make_regressors(), strict=True))
    stack = StackingRegressor(named, LinearRegression(), cv=KFold()).fit(X, y)
    regressor = Regressor(
        named, min_size=4, cv=KFold(), final_estimator=LinearRegression()
    )
    assert_allclose(regressor.fit(X, y).predict(X_train), stack.predict(X_train))


@pytest.mark.parametrize(
    "forest",
    [
        RandomForestRegressor(20, random_state=0),
        BaggingRegressor(max_features=3, random_state=0),
    ],
)
def test_a_whole_forest_or_bagger_predicts_as_before(forest):
    frame, train = (pd.DataFrame(data, columns=list("abcd")) for data in (X, X_train))
    forest.fit(train[list("dab")], y_train)
    regressor = Regressor(forest, min_size=len(forest.estimators_)).fit(frame, y)
    assert_allclose(regressor.predict(frame), forest.predict(frame[list("dab")]))
    with pytest.raises(ValueError, match="held-out samples"):
        regressor.fit(train, y_train)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_training_samples_are_detected(scale):
    pool = [KNeighborsRegressor(1).fit(X, scale * y), Ridge().fit(X, scale * y)]
    with pytest.warns(UserWarning, match="inflated"):
        assert Regressor(pool, max_size=1).fit(X, scale * y).support_.tolist() == [
            False,
            True,
        ]


def test_a_scorer_can_predict_other_samples():
    P, y_true = make_member_values(4)
    regressor = Regressor(
        "precomputed", scoring=lambda model, X, y: model.score(X[:20], y[:20])
    )
    assert regressor.fit(P, y_true).best_score_ == regressor.score(P[:20], y_true[:20])


def test_decimal_commas_are_read_unless_they_are_ambiguous():
    P, y_true = make_member_values(3)
    frame = pd.DataFrame(P.round(3), columns=list("abc"))
    text = pd.read_csv(
        io.StringIO(frame.to_csv(sep=";", decimal=",", index=False)), sep=";"
    )
    regressor = Regressor("precomputed", min_size=3).fit(text, y_true)
    assert_allclose(regressor.predict(text), frame.mean(axis=1))
    with pytest.raises(ValueError, match=r"'b' has '1,234' at row 0.*thousands"):
        regressor.fit(frame.assign(b="1,234"), y_true)


@pytest.mark.parametrize(
    ("estimator", "data", "message"),
    [
        (
            Regressor([Ridge(), GaussianNB()]),
            (X, y),
            "'gaussiannb'.*ExhaustiveEnsembleSelector",
        ),
        (Regressor(RandomForestClassifier()), (X, y), "AntColonyEnsembleSelector"),
        (ExhaustiveEnsembleSelector([Ridge()]), (X, y), "ExhaustiveEnsembleRegressor"),
        (Regressor([Ridge()], final_estimator=GaussianNB()), (X, y), "not a regressor"),
        (Regressor([Ridge()], combiner="majority"), (X, y), "combiner"),
        (Regressor([Ridge()]), (X, X), "one target"),
        (Regressor([Ridge().fit(X, X)]), (X, y), "'ridge' gave 800 values"),
        (Regressor([DummyRegressor().fit(X, 1e200 + y)]), (X, y), "too large"),
        (Regressor("precomputed"), (np.where(X > 2, np.nan, X), y), "missing value"),
        (Regressor("precomputed"), (X[:, :, None], y), "shape"),
    ],
)
def test_invalid_input_raises(estimator, data, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*data)
