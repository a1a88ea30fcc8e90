"""The default final step: its invariants, its optimum, and the cases that it must not harm."""

import pickle
from functools import partial

import numpy as np
import pytest
from helpers import compute_brier_score, make_predictions
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.optimize import minimize
from scipy.special import expit, softmax
from scipy.stats import spearmanr
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.metrics import log_loss, mean_absolute_error
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)
from skdasde.ensemble import _weighting
from skdasde.ensemble._weighting import WeightingSettings

Selector = partial(ExhaustiveEnsembleSelector, "precomputed")
Regressor = partial(ExhaustiveEnsembleRegressor, "precomputed")
CLASS_LOSSES = ["auto", "neg_brier_score", "neg_log_loss"]
VALUE_LOSSES = [
    "auto",
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
    "r2",
    "neg_mean_absolute_error",
]


def make_probabilities(n_classes, sharpness, n_samples=600, seed=0):
    """Return three members whose logits are the true ones times `sharpness`, and y."""
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(n_samples, 1, n_classes))
    y = (logits[:, 0] + rng.gumbel(size=(n_samples, n_classes))).argmax(axis=1)
    noise = rng.normal(size=(n_samples, 3, n_classes)) * [[0.2], [0.5], [1.0]]
    return softmax(sharpness * (logits + noise), axis=2), y


def make_values(n_samples=400, seed=0, degrees_of_freedom=30):
    """Return five members' predictions, of unequal quality, and y."""
    rng = np.random.default_rng(seed)
    y = 3 * rng.normal(size=n_samples)
    errors = rng.standard_t(degrees_of_freedom, (n_samples, 5)) * [0.6, 0.8, 1, 1, 1.2]
    return y[:, None] + errors, y


def draw_model(rng, seed, colony_class, exhaustive_class, losses):
    settings = {
        "scoring": rng.choice(losses).item(),
        "min_size": int(rng.integers(1, 5)),
    }
    if seed % 2:
        return colony_class("precomputed", random_state=seed, **settings)
    return exhaustive_class("precomputed", **settings)


def fit_on_arbitrary_members(seed, n_classes):
    """Fit on members that are biased, anti-correlated, certain or useless."""
    rng = np.random.default_rng(seed)
    n_samples = rng.choice([12, 60, 400])
    P, y = make_predictions(5, n_samples, n_classes, seed, coarse=seed % 3 == 0)
    match seed % 4:
        case 1:
            y = (y + 1) % n_classes
        case 2:
            y = np.where((rng.random(n_samples) < 0.9) & (y > 0), 0, y)
            y[:n_classes] = np.arange(n_classes)
        case 3:
            P = 0.99 / n_classes + 0.01 * np.eye(n_classes)[y][:, None] * np.ones(
                (5, 1)
            )
    classes = (AntColonyEnsembleSelector, ExhaustiveEnsembleSelector)
    weights = rng.exponential(size=n_samples) * rng.choice([1, 1000])
    model = draw_model(rng, seed, *classes, CLASS_LOSSES).fit(
        P, y, sample_weight=weights
    )
    assert model.correction_["temperature"] > 0
    assert (model.weights_ >= 0).all() and model.weights_.sum() == pytest.approx(1)
    return model, rng


@pytest.mark.parametrize("seed", range(16))
def test_a_class_that_all_members_prefer_is_predicted(seed):
    n_classes = 2 + seed % 5
    model, rng = fit_on_arbitrary_members(seed, n_classes)
    scales = 10.0 ** rng.uniform(-4, 3, (2000, 1, 1))
    logits = scales * rng.normal(size=(2000, 5, n_classes))
    expected = rng.integers(n_classes, size=2000)
    logits[np.arange(2000), :, expected] = logits.max(axis=2) + 0.01 * scales[:, 0]
    P = softmax(logits, axis=2)
    assert_array_equal(model.predict(P), expected)
    assert_allclose(model.predict_proba(P).sum(axis=1), 1)


@pytest.mark.parametrize("seed", range(16))
def test_a_probability_rises_if_those_of_all_members_do(seed):
    model, rng = fit_on_arbitrary_members(seed, 2)
    positive = expit(
        np.sort(rng.standard_cauchy((2000, 5)), axis=0) + rng.normal(size=5)
    )
    proba = model.predict_proba(np.dstack([1 - positive, positive]))[:, 1]
    assert np.diff(proba).min() > -1e-11
    assert proba[-1] > proba[0]


@pytest.mark.parametrize("seed", range(20))
def test_a_value_is_within_the_members_range_and_rises_with_them(seed):
    rng = np.random.default_rng(seed)
    P, y = make_values(rng.choice([8, 60, 400]), seed, degrees_of_freedom=2)
    y = [y, -y, 10 * y + 50, y**3, y + 1000 * (rng.random(len(y)) < 0.02)][seed % 5]
    classes = (AntColonyEnsembleRegressor, ExhaustiveEnsembleRegressor)
    model = draw_model(rng, seed, *classes, VALUE_LOSSES).fit(P, y)
    median_weight = model.correction_["median_weight"]
    assert model.weights_.sum() + median_weight == pytest.approx(1)
    assert min(*model.weights_, median_weight) >= 0

    distant = rng.normal(size=(2000, 5)) * 10.0 ** rng.uniform(-2, 9, (2000, 5))
    predictions = model.predict(distant)
    selected = distant[:, model.support_]
    assert (selected.min(axis=1) <= predictions).all()
    assert (predictions <= selected.max(axis=1)).all()
    assert np.diff(model.predict(np.sort(distant, axis=0))).min() >= 0


def test_counts_stay_non_negative():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3300, 3))
    y = rng.poisson(np.exp(1.5 * X[:, 0] - 1))
    pool = [
        PoissonRegressor(),
        KNeighborsRegressor(),
        DecisionTreeRegressor(max_depth=4),
    ]
    model = ExhaustiveEnsembleRegressor(pool, min_size=3).fit(X[:300], y[:300])
    assert model.predict(3 * X[300:]).min() >= 0


def test_monotone_members_extrapolate_in_order():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, size=(400, 1))
    y = np.tanh(4 * X[:, 0]) + rng.normal(0, 0.1, 400)
    booster = HistGradientBoostingRegressor(max_iter=10, monotonic_cst=[1])
    model = ExhaustiveEnsembleRegressor([Ridge(), booster], min_size=2).fit(X, y)
    grid = np.linspace(-30, 30, 500)
    assert spearmanr(grid, model.predict(grid[:, None])).statistic == pytest.approx(1)


@pytest.fixture
def tight_tolerance(monkeypatch):
    settings = WeightingSettings(gradient_tolerance=1e-7, relative_tolerance=1e-14)
    monkeypatch.setattr(_weighting, "SETTINGS", settings)


@pytest.mark.parametrize("scoring", CLASS_LOSSES)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_weights_are_the_posterior_mode(n_classes, scoring, tight_tolerance):
    P, y = make_probabilities(n_classes, 0.5, 200)
    smoothing = 0.01 * np.bincount(y).min() / len(y)

    def predict(parameters):
        mean = np.einsum("imc,m->ic", P, softmax(parameters[:3])) + smoothing
        return softmax(np.log(mean) / np.exp(parameters[3]), axis=1)

    def compute_objective(parameters):
        loss = log_loss(y, predict(parameters))
        if scoring == "neg_brier_score":
            loss = (
                compute_brier_score(y, predict(parameters))
                / compute_brier_score(y, P.mean(axis=1))
                / 2
            )
        return len(y) * loss + [1, 1, 1, 4] @ parameters**2 / 2

    expected = minimize(compute_objective, np.zeros(4)).x
    model = Selector(scoring=scoring, min_size=3).fit(P, y)
    assert_allclose(model.weights_, softmax(expected[:3]), atol=1e-4)
    assert_allclose(model.correction_["temperature"], np.exp(expected[3]), rtol=1e-4)
    assert_allclose(model.predict_proba(P), predict(expected), atol=1e-4)


@pytest.mark.parametrize("scoring", VALUE_LOSSES)
def test_value_weights_are_the_posterior_mode(scoring, tight_tolerance):
    P, y = make_values(degrees_of_freedom=3)
    terms = np.column_stack([P, np.median(P, axis=1)])
    vote_errors = P.mean(axis=1) - y

    def compute_objective(logits):
        errors = terms @ softmax(logits) - y
        loss = (errors**2).sum() / (vote_errors**2).mean() / 2
        if scoring == "neg_mean_absolute_error":
            loss = np.hypot(errors / np.abs(vote_errors).mean(), 0.02).sum()
        return loss + logits @ logits / 2

    expected = softmax(minimize(compute_objective, np.zeros(6)).x)
    model = Regressor(scoring=scoring, min_size=5).fit(P, y)
    assert_allclose(
        [*model.weights_, model.correction_["median_weight"]], expected, atol=1e-4
    )
    assert_allclose(model.predict(P), terms @ expected, atol=1e-3)


@pytest.mark.parametrize(("n_classes", "sharpness"), [(2, 0.3), (5, 3)])
def test_it_improves_a_miscalibrated_vote(n_classes, sharpness):
    P, y = make_probabilities(n_classes, sharpness)
    P_test, y_test = make_probabilities(n_classes, sharpness, 3000, seed=1)
    model, plain = (Selector(final_estimator=step).fit(P, y) for step in ("auto", None))
    assert_frame_equal(model.results_, plain.results_)
    proba = model.predict_proba(P_test)
    assert log_loss(y_test, proba) < 0.9 * log_loss(y_test, plain.predict_proba(P_test))
    report = model.report(P_test, y_test)
    assert report["brier_loss"]["selected"] == pytest.approx(
        -compute_brier_score(y_test, proba)
    )
    loaded = pickle.loads(pickle.dumps(model.compact()))
    assert_array_equal(loaded.predict_proba(P_test), proba)


def test_the_probabilities_of_a_rare_class_stay_calibrated():
    rng = np.random.default_rng(0)
    logits = rng.normal(-7, 2, 40_000)
    y = rng.random(len(logits)) < expit(logits)
    P = expit(logits[:, None] + rng.normal(0, 0.1, (len(y), 3)))
    ratios = Selector().fit(P, y).predict_proba(P)[:, 1] / expit(logits)
    assert_allclose(np.quantile(ratios, [0.1, 0.9]), 1, atol=0.4)


@pytest.mark.parametrize(
    "settings",
    [
        {"scoring": "accuracy"},
        {"scoring": None},
        {"scoring": "roc_auc"},
        {"combiner": "median"},
        {"diversity": "entropy", "min_score": None},
        {"final_estimator": None},
    ],
)
def test_other_objectives_get_the_plain_vote(settings):
    P, y = make_probabilities(2, 0.3)
    model = Selector(min_size=2, **settings).fit(P, y)
    assert model.correction_ is None
    assert_allclose(model.weights_, 1 / model.support_.sum())
    combine = np.median if "combiner" in settings else np.mean
    assert_allclose(model.predict_proba(P), combine(P[:, model.support_], axis=1))


def test_perfect_members_stay_perfect():
    y = np.arange(200) % 2
    assert_allclose(
        Selector().fit(y[:, None], y).predict_proba(y[:, None])[:, 1], y, atol=1e-3
    )
    P = np.column_stack([y + 1, y - 1, y])
    assert_allclose(Regressor(min_size=3).fit(P, y).predict(P), y, atol=1e-15)


@pytest.mark.parametrize(
    ("make_model", "data"),
    [(Selector, make_predictions(8, 300, 4)), (Regressor, make_values())],
)
def test_repeated_samples_equal_integer_weights(make_model, data):
    P, y = data
    for counts in (np.full(len(y), 2), np.arange(len(y)) % 3 + 1):
        weighted = make_model().fit(P, y, sample_weight=counts)
        repeated = make_model().fit(P.repeat(counts, axis=0), y.repeat(counts))
        assert_array_equal(repeated.support_, weighted.support_)
        assert_allclose(repeated.weights_, weighted.weights_, rtol=1e-6)
        assert repeated.correction_ == pytest.approx(weighted.correction_)


def test_the_order_of_samples_and_of_classes_does_not_matter():
    for n_classes in (2, 3):
        P, y = make_probabilities(n_classes, 0.5)
        expected = Selector().fit(P, y).predict_proba(P)
        order = np.argsort(y)
        assert_allclose(Selector().fit(P[order], y[order]).predict_proba(P), expected)
        reversed_model = Selector().fit(P[:, :, ::-1], n_classes - 1 - y)
        assert_allclose(reversed_model.predict_proba(P[:, :, ::-1])[:, ::-1], expected)


@pytest.mark.parametrize("pos_label", [0, 1])
def test_one_column_gives_the_result_of_two(pos_label):
    P, y = make_probabilities(2, 0.5)
    model = Selector(pos_label=pos_label).fit(P[:, :, pos_label], y)
    expected = Selector().fit(P, y).predict_proba(P)
    assert_allclose(model.predict_proba(P[:, :, pos_label]), expected)


def make_zero_inflated_values(n_samples, seed):
    """Half of the targets are 0, which most members then predict exactly."""
    P, y = make_values(n_samples, seed)
    is_exact = (y[:, None] < 0) & (np.random.default_rng(seed).random(P.shape) < 0.8)
    return np.where(is_exact, 0, np.abs(P)), np.maximum(y, 0)


@pytest.mark.parametrize(
    "make_data",
    [partial(make_values, degrees_of_freedom=1.5), make_zero_inflated_values],
)
def test_asking_for_the_absolute_error_lowers_it(make_data):
    errors = np.zeros(2)
    for seed in range(5):
        P, y = make_data(4000, seed)
        for index, scoring in enumerate(["neg_mean_absolute_error", "auto"]):
            model = Regressor(scoring=scoring).fit(P[:2000], y[:2000])
            errors[index] += mean_absolute_error(y[2000:], model.predict(P[2000:]))
    assert errors[0] <= errors[1]


def test_the_default_subset_is_first_in_results_if_its_absolute_error_is_no_higher():
    P, y = make_zero_inflated_values(2000, seed=0)
    model = Regressor(scoring="neg_mean_absolute_error").fit(P, y)
    plain = Regressor(scoring="neg_mean_absolute_error", final_estimator=None).fit(P, y)
    assert_array_equal(model.support_, Regressor().fit(P, y).support_)
    assert model.support_.sum() > plain.support_.sum()
    vote = P[:, model.support_].mean(axis=1)
    assert model.best_score_ == pytest.approx(-mean_absolute_error(y, vote))
    assert model.results_["members"][1] == plain.results_["members"][0]


def test_the_absolute_errors_own_subset_stays_where_it_is_clearly_better():
    rng = np.random.default_rng(0)
    y = rng.normal(size=2000)
    usually_exact = y + 30 * (rng.random(2000) < 0.01)
    P = np.column_stack([usually_exact, y + rng.normal(size=2000)])
    assert Regressor().fit(P, y).support_.tolist() == [False, True]
    assert Regressor(scoring="neg_mean_absolute_error").fit(P, y).support_[0]


def test_importances_use_the_weights():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4))
    y = X @ [3, 2, 1, 0]
    pool = [
        DecisionTreeRegressor(max_depth=depth, random_state=0) for depth in (1, 3, 6)
    ]
    model = ExhaustiveEnsembleRegressor(pool, min_size=3).fit(X, y)
    weights = model.weights_ + model.correction_["median_weight"] / 3
    importances = [tree.feature_importances_ for tree in model.estimators_]
    assert np.ptp(weights) > 0.3
    assert_allclose(model.feature_importances_, weights @ importances)


def test_a_large_table_is_sampled(monkeypatch):
    P, y = make_values(6000)
    expected = Regressor().fit(P, y).weights_
    monkeypatch.setattr(_weighting, "SETTINGS", WeightingSettings(max_outputs=10_000))
    assert 0 < np.abs(Regressor().fit(P, y).weights_ - expected).max() < 0.05


@pytest.mark.parametrize("n_members", [3, 4, 13])
def test_a_prediction_does_not_depend_on_the_number_of_samples(n_members):
    rng = np.random.default_rng(0)
    y = rng.normal(size=9000)
    X = y[:, None] + rng.standard_cauchy(size=(9000, n_members))
    regressor = Regressor(min_size=n_members).fit(X[:200], y[:200])
    median_term = regressor.correction_["median_weight"] * np.median(X, axis=1)
    y_pred = regressor.predict(X)
    assert_allclose(y_pred, X @ regressor.weights_ + median_term, atol=1e-9)
    assert_array_equal(regressor.predict(X[:5]), y_pred[:5])
