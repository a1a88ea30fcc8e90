"""Linear and ridge regression score each left-out sample without a refit."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from subset_helpers import (
    Selector,
    assert_matches_cross_val_score,
    ignore_reference_warnings,
    make_ill_conditioned_dataset,
    record_fits,
)

from skdasde import cross_val_subsets
from skdasde._cross_validation.solvers import LeaveOneOutSolver, gram

pytestmark = ignore_reference_warnings
LOO = LeaveOneOut()
OPTIONS = {"scoring": "neg_mean_absolute_error", "cv": LOO}
X, _ = make_dataset(24, 3)
y = X[:, 0] - X[:, 1] + np.cos(np.arange(24))
IS_FIRST = np.arange(24) == 0


def add_scaler(model):
    return make_pipeline(StandardScaler(), model)


LEAST_SQUARES = [LinearRegression(), add_scaler(LinearRegression())]
LINEAR = [*LEAST_SQUARES, Ridge(3.0), add_scaler(Ridge(3.0))]
for_each_model = pytest.mark.parametrize("model", LINEAR, ids=str)
RCOND = LinearRegression().tol


def assert_matches_and_count_fits(model, X, y, rtol=1e-7, atol=1e-8):
    """Compare with `cross_val_score` on all columns, and return the number of refits."""
    expected = cross_val_score(model, X, y, **OPTIONS)
    masks = np.ones((1, X.shape[1]))
    cross_val_subsets(model, X, y, masks, **OPTIONS)  # Runs the probes.
    with record_fits(type(model[-1] if hasattr(model, "steps") else model)) as fits:
        actual = cross_val_subsets(model, X, y, masks, **OPTIONS)
    assert_allclose(actual[0], expected, rtol=rtol, atol=atol)
    return len(fits)


@pytest.fixture
def separately_solved_samples(monkeypatch):
    """Record the index of each sample that needs a separate solve."""
    samples = []
    original = LeaveOneOutSolver._predict_sample

    def predict_sample(self, columns, sample):
        samples.append(sample)
        return original(self, columns, sample)

    monkeypatch.setattr(LeaveOneOutSolver, "_predict_sample", predict_sample)
    return samples


@for_each_model
@pytest.mark.parametrize(
    "scoring",
    ["neg_mean_absolute_error", "neg_mean_squared_error", "neg_median_absolute_error"],
)
@pytest.mark.parametrize("max_kernel_size", [96, 1])
def test_ill_conditioned_columns(model, scoring, max_kernel_size, monkeypatch):
    settings = replace(gram.SETTINGS, max_kernel_size=max_kernel_size)
    monkeypatch.setattr(gram, "SETTINGS", settings)
    X, y, masks = make_ill_conditioned_dataset(0, seed=len(scoring))
    assert_matches_cross_val_score(
        model, X[:30], y[:30], masks[:3], scoring=scoring, cv=LOO
    )


@for_each_model
@pytest.mark.parametrize(
    "X_case",
    [
        np.c_[X, X[:, 0], np.ones(24)],
        np.c_[X, 2.0 * IS_FIRST],
        np.c_[X, 2.0 * IS_FIRST, 3.0 * IS_FIRST, IS_FIRST[::-1], X[:, 0]],
        np.c_[X, X[:, 0] + IS_FIRST, X[:, 1] + IS_FIRST[::-1]],
        np.c_[2.0 * IS_FIRST],
        np.ones((24, 1)),
    ],
    ids=[
        "duplicates",
        "singleton",
        "singletons",
        "duplicates except in one sample",
        "only a singleton",
        "constant",
    ],
)
def test_duplicate_constant_and_singleton_columns_need_no_separate_solve(
    model, X_case, separately_solved_samples
):
    assert assert_matches_and_count_fits(model, X_case, y) == 0
    assert not separately_solved_samples


@for_each_model
@pytest.mark.parametrize("scale", [1e-4, 3e-6, 1.2e-6, 1e-6, 3e-7, 1e-9])
@pytest.mark.parametrize("base", [0, 1], ids=["small", "near duplicate"])
def test_a_direction_near_the_cutoff(model, scale, base):
    assert_matches_and_count_fits(
        model, np.c_[X[:, :2], base * X[:, 0] + scale * X[:, 2]], y, rtol=1e-5
    )


@for_each_model
@pytest.mark.parametrize("magnitude", [1e2, 1e4, 1e6, 1e9, 1e14])
@pytest.mark.parametrize("duplicate_factor", [0, 1])
def test_outliers(model, magnitude, duplicate_factor):
    X_case = np.c_[
        X + magnitude * np.c_[IS_FIRST, IS_FIRST[::-1], 0 * y],
        duplicate_factor * X[:, 2],
    ]
    assert_matches_and_count_fits(model, X_case, y, rtol=1e-5)


@pytest.mark.parametrize("magnitude", [1e7, 1e10, 1e14])
def test_a_single_outlier_that_dominates_the_other_columns(magnitude):
    assert_matches_and_count_fits(
        LinearRegression(), X + magnitude * np.outer(IS_FIRST, [1, 2, 0]), y, rtol=1e-5
    )


@for_each_model
def test_a_column_that_is_constant_without_one_sample(model):
    assert assert_matches_and_count_fits(model, np.c_[1.0 + IS_FIRST], y) == 0


@for_each_model
@pytest.mark.parametrize("n_samples", [2, 3])
def test_very_few_samples(model, n_samples):
    assert_matches_and_count_fits(model, X[:n_samples], y[:n_samples])


@for_each_model
def test_a_sample_with_leverage_near_one(model):
    for rest in 10.0 ** np.arange(-9, -1):
        last = X[:, 0] + IS_FIRST + rest * np.sin(np.arange(24))
        assert_matches_and_count_fits(
            model, np.c_[X, last, X[:, 1] + IS_FIRST[::-1]], y, rtol=1e-6
        )


@for_each_model
@pytest.mark.parametrize("shape", [(8, 12), (8, 7), (30, 300)])
def test_as_many_columns_as_samples(model, shape):
    X_wide = np.random.default_rng(0).normal(size=shape)
    X_wide[:, 0] = np.arange(len(X_wide)) == 2
    assert (
        assert_matches_and_count_fits(
            model, X_wide, X_wide[:, 1] + np.cos(np.arange(len(X_wide)))
        )
        == 0
    )


@pytest.mark.parametrize("model", LEAST_SQUARES, ids=str)
@pytest.mark.parametrize("seed", range(5))
def test_singular_values_on_both_sides_of_the_cutoff(model, seed):
    rng = np.random.default_rng(seed)
    scales = 10 ** np.r_[0, rng.uniform(-7.5, -4.5, 7), -2]
    X_case = rng.standard_t(3, size=(40, 9)) * scales
    X_case = X_case @ np.linalg.qr(rng.normal(size=(9, 9)))[0]
    assert (
        assert_matches_and_count_fits(model, X_case, rng.normal(size=40), atol=1e-7)
        == 0
    )


@pytest.mark.parametrize("model", LEAST_SQUARES, ids=str)
def test_a_rounded_sum_of_columns_needs_no_separate_solve(
    model, separately_solved_samples
):
    rng = np.random.default_rng(0)
    parts = rng.exponential(size=(60, 5))
    parts[:, 4] *= np.arange(60) == 3
    X_case = np.c_[parts, parts.sum(axis=1), rng.normal(size=(60, 3))].round(6)
    X_case[:, -1] = X_case[:, -2] + 1e-3 * X_case[:, -1] + (np.arange(60) == 9)
    assert (
        assert_matches_and_count_fits(
            model, X_case, rng.normal(size=60), rtol=1e-6, atol=1e-7
        )
        == 0
    )
    assert not separately_solved_samples


@pytest.mark.parametrize("model", LEAST_SQUARES, ids=str)
def test_a_split_with_a_singular_value_at_the_cutoff_is_refitted(model):
    rest = np.linalg.qr(np.c_[np.ones(23), X[1:, :2]])[0][:, 1:]
    near_duplicates = rest @ [[1, 1], [RCOND, -RCOND]]
    X_case = np.vstack([[0.1, 0.1 + RCOND], near_duplicates])
    with record_fits(LinearRegression) as fits:
        cross_val_subsets(model, X_case, y, [[1, 1]], **OPTIONS)
    assert any(len(X_train) == 23 for _, X_train in fits)


def make_random_case(seed):
    """Return a model, X and y, with random column scales, offsets and outliers."""
    rng = np.random.default_rng(seed)
    n_samples = rng.integers(2, 16)
    n_features = rng.integers(1, 6)
    X_case = rng.normal(size=(n_samples, n_features))
    X_case *= 10 ** (rng.uniform(-8, 0, n_features) * (rng.random(n_features) < 0.6))
    for _ in range(rng.integers(3)):
        X_case[rng.integers(n_samples), rng.integers(n_features)] += 10 ** rng.uniform(
            -7, 9
        )
    if rng.random() < 0.6:
        X_case = X_case @ rng.normal(size=(n_features, n_features + rng.integers(2)))
    X_case += (rng.random() < 0.3) * 10 ** rng.uniform(0, 4)
    model = Ridge(10 ** rng.uniform(-6, 3)) if seed % 4 == 3 else LinearRegression()
    is_scaled = seed % 4 > 1 or seed % 8 == 1
    return add_scaler(model) if is_scaled else model, X_case, rng.normal(size=n_samples)


@pytest.mark.parametrize("seed", range(20))
def test_random_ill_conditioned_cases(seed):
    assert_matches_and_count_fits(*make_random_case(seed), rtol=1e-4)


@pytest.mark.parametrize(
    "seed", [561, 1728, 2385, 3256, 4161, 4168, 5058, 6320, 8453, 9030, 9564]
)
def test_random_cases_that_each_need_one_rounding_safeguard(seed):
    assert_matches_and_count_fits(*make_random_case(seed), atol=1e-7)


@pytest.mark.parametrize(
    "wrap", [lambda model: model, add_scaler], ids=["unscaled", "scaled"]
)
@pytest.mark.parametrize("n_copies", [2, 10], ids=["narrow", "wide"])
def test_nearly_singular_ridge_is_refitted(wrap, n_copies):
    assert (
        assert_matches_and_count_fits(
            wrap(Ridge(1e-11)), np.tile(X, n_copies), y, rtol=1e-2, atol=1e-2
        )
        == 24
    )


@pytest.mark.parametrize("alpha", [1e-3, 1, 1e3])
def test_each_sample_gets_its_own_penalty_after_a_scaler(alpha):
    rng = np.random.default_rng(0)
    X_case = rng.standard_t(1.5, size=(40, 6))
    X_case[:, 5] = X_case[:, 0] + 0.01 * X_case[:, 5]
    assert (
        assert_matches_and_count_fits(
            add_scaler(Ridge(alpha)), X_case, rng.normal(size=40)
        )
        == 0
    )


@for_each_model
def test_a_column_of_rounding_errors_is_refitted(model):
    noise = 0.1 + 1e-17 * np.arange(24)
    with record_fits(type(model[-1] if hasattr(model, "steps") else model)) as fits:
        cross_val_subsets(model, np.c_[X, noise], y, [[1, 1, 1, 1]], **OPTIONS)
    assert len(fits) >= 24


@for_each_model
def test_a_missing_value_fails_only_its_subsets(model):
    X_case = np.c_[X, np.where(IS_FIRST, np.nan, y)]
    with pytest.warns(FitFailedWarning, match="1 of 2"):
        actual = cross_val_subsets(model, X_case, y, np.tri(4)[2:], **OPTIONS)
    assert_allclose(actual[0], cross_val_score(model, X, y, **OPTIONS))
    assert np.isnan(actual[1]).all()


@pytest.mark.parametrize(
    "model",
    [
        Ridge(fit_intercept=False),
        make_pipeline(MinMaxScaler(), Ridge()),
        make_pipeline(StandardScaler(with_std=False), Ridge()),
        make_pipeline(StandardScaler(), MinMaxScaler(), Ridge()),
    ],
    ids=str,
)
def test_models_without_a_leave_one_out_formula(model):
    assert assert_matches_and_count_fits(model, X * [1, 5, 0.1], y) == 0


def test_weights_and_splits_without_a_leave_one_out_formula():
    masks = [[1, 1, 1]]
    assert_matches_cross_val_score(
        Ridge(), X, y, masks, params={"sample_weight": 1 + y**2}, **OPTIONS
    )
    splits = list(LOO.split(X))
    shorter = [(train[1:], test) for train, test in splits]
    repeated = [(train, splits[0][1]) for train, _ in splits]
    for cv in (splits, splits[::-1], splits[1:], shorter, repeated):
        assert_matches_cross_val_score(Ridge(), X, y, masks, **OPTIONS | {"cv": cv})


@pytest.mark.filterwarnings("ignore:No feature has a positive effect")
def test_q2_uses_the_refit_of_an_unsafe_sample():
    model = Ridge(1e-11)
    X_case = X[:, [0, 0]]
    selector = Selector(estimator=model, scoring="r2", cv=LOO).fit(X_case, y)
    expected = r2_score(y, cross_val_predict(model, X_case, y, cv=LOO))
    assert selector.baseline_score_ == pytest.approx(expected, abs=1e-4)
