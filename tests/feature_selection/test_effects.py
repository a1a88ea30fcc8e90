from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from skdasde import subset_effects
from skdasde.feature_selection import _effects


def test_effects_are_least_squares():
    rng = np.random.default_rng(0)
    masks, scores = rng.random((30, 12)) < 0.5, rng.random(30)
    design = np.c_[masks, np.ones(30)]
    coefs, residual, *_ = np.linalg.lstsq(design, scores, rcond=None)
    errors = np.sqrt(residual / 17 * np.diag(np.linalg.inv(design.T @ design)))
    assert_allclose(subset_effects(masks, scores), [coefs[:-1], errors[:-1]])
    log_with_duplicates = (
        np.vstack([masks, masks[:5], ~masks[:1]]),
        np.r_[scores, scores[:5], np.nan],
    )
    assert_allclose(subset_effects(*log_with_duplicates), [coefs[:-1], errors[:-1]])


def test_unidentified_effects_have_infinite_errors():
    rng = np.random.default_rng(0)
    masks = rng.random((20, 6)) < 0.5
    masks[:, 0], masks[:, 1] = True, masks[:, 2]
    effects, errors = subset_effects(masks, rng.random((20, 3)))
    assert effects[0] == 0 and np.isinf(errors).tolist() == [1, 1, 1, 0, 0, 0]
    effects, errors = subset_effects(rng.random((4, 9)) < 0.5, rng.random(4))
    assert np.isfinite(effects).all() and np.isinf(errors).all()
    for scores in ([1.0], [np.nan] * 20):
        with pytest.raises(ValueError, match="score"):
            subset_effects(masks, scores)


def test_a_large_log_gets_the_same_effects(monkeypatch):
    rng = np.random.default_rng(0)
    masks = rng.random((90, 30)) < 0.5
    masks[:, 0] = True
    masks[:, 1] = masks[:, 2]
    scores = rng.random(90)
    expected = subset_effects(masks, scores)
    settings = replace(_effects.REGRESSION, max_spectral_columns=10, gram_batch_size=40)
    monkeypatch.setattr(_effects, "REGRESSION", settings)
    monkeypatch.delattr(_effects, "SpectralRegression")
    actual = subset_effects(masks, scores)
    assert np.isinf(actual.standard_errors).sum() == 3
    assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("max_sparse_density", [0, 1])
def test_shrunken_effects_are_ridge_regression(max_sparse_density, monkeypatch):
    settings = replace(_effects.REGRESSION, max_sparse_density=max_sparse_density)
    monkeypatch.setattr(_effects, "REGRESSION", settings)
    rng = np.random.default_rng(0)
    masks = rng.random((60, 20)) < 0.3
    masks[:, 0] = False
    masks[:, 1] = masks[:, 2]
    scores = rng.random(60)
    penalty = 0.1 * len(masks) * masks.var(axis=0).mean()
    regression = _effects.RidgeRegression(masks, 0.1, 0.5)
    expected = Ridge(penalty).fit(masks, scores)
    assert_allclose(regression.compute_coefficients(scores), expected.coef_, atol=1e-9)
    assert_allclose(
        regression.compute_residuals(scores, expected.coef_),
        scores - expected.predict(masks),
    )
    by_row = Ridge(penalty).fit(masks, np.eye(60)).coef_
    assert_allclose(regression.variances[3:], (by_row**2).sum(axis=0)[3:])
    assert np.isinf(regression.variances[:3]).all()


@pytest.mark.parametrize("row_count", [20, 80])
def test_ridge_effects_match_between_solvers(row_count, monkeypatch):
    rng = np.random.default_rng(0)
    masks = rng.random((row_count, 40)) < 0.2
    groups = rng.choice([-1, 3, 7], row_count)
    scores = rng.random(row_count) + groups
    expected = _effects.estimate_ridge_effects(masks, scores, groups)
    monkeypatch.setattr(_effects, "BATCH_VALUE_COUNT", 0)
    assert_allclose(
        _effects.estimate_ridge_effects(masks, scores, groups), expected, atol=1e-8
    )
