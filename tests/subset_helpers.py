"""Data sets, reference scores and fit counters for the tests of column subsets."""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from helpers import compute_brier_score, make_dataset
from numpy.testing import assert_allclose
from sklearn.base import is_classifier
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from skdasde import (
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    cross_val_subsets,
)

Selector = partial(CoveringArrayFeatureSelector, estimator=GaussianNB(), random_state=0)
Ranker = partial(CAVariableImportance, estimator=GaussianNB(), random_state=0)
for_both_estimators = pytest.mark.parametrize(
    "make", [Selector, Ranker], ids=["selector", "importance"]
)
# The reference implementation warns about ill-conditioned columns and small folds.
ignore_reference_warnings = pytest.mark.filterwarnings(
    "ignore:::sklearn", "ignore:::scipy"
)


def score_brier(model, X, y):
    return compute_brier_score(y, model.predict_proba(X))


def make_ill_conditioned_dataset(n_classes, seed):
    """Return X, y and masks. X has rescaled, duplicate, collinear and constant columns.

    With ``n_classes=0``, y is a regression target.
    """
    X, y = make_dataset(90, 12, n_classes or 5, seed)
    X[:, 3:6] *= [1e3, 1e-2, 30]
    X[:, 6] = X[:, 0]
    X[:, 7] = X[:, 1] - 2 * X[:, 2]
    X[:, 8] = 0
    X[:, 9] = np.arange(90) == 3
    X[:, 10] = X[:, 10].round()
    masks = np.random.default_rng(seed).random((6, 12)) < 0.6
    masks[0] = True
    masks[np.arange(6), np.arange(6) % 3] = True
    masks[:, [4, 11]] = True
    return X, y if n_classes else y + X[:, 11], masks


def select_columns(X, mask):
    columns = np.flatnonzero(mask)
    return X.iloc[:, columns] if isinstance(X, pd.DataFrame) else X[:, columns]


def assert_matches_cross_val_score(model, X, y, masks, rtol=1e-7, **options):
    """Assert that `cross_val_subsets` gives the scores of `cross_val_score`."""
    options.setdefault("cv", 3)
    expected = [
        cross_val_score(model, select_columns(X, m), y, **options) for m in masks
    ]
    actual = cross_val_subsets(model, X, y, masks, **options)
    assert_allclose(actual, expected, rtol=rtol, atol=1e-9)


@contextmanager
def record_fits(estimator_type):
    """Yield a list that collects the (model, X) of each call of the class's `fit`."""
    calls = []
    original = estimator_type.fit

    def fit(self, X, y=None, **params):
        calls.append((self, X))
        return original(self, X, y, **params)

    with patch.object(estimator_type, "fit", fit):
        yield calls


def get_loss_name(model):
    return "neg_log_loss" if is_classifier(model) else "neg_mean_absolute_error"


def count_fits(model, X, y, masks, steps=(), **options):
    """Count the fits of `model` in `cross_val_subsets`, after the one-time checks."""
    pipeline = make_pipeline(*steps, model)
    cross_val_subsets(pipeline, X, y, masks, **options)
    with record_fits(type(model)) as fits:
        cross_val_subsets(pipeline, X, y, masks, **options)
    return len(fits)
