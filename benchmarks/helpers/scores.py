"""Scores on test samples."""

import numpy as np
from sklearn.base import clone

from .data import Dataset


def compute_brier_loss(y: np.ndarray, y_proba: np.ndarray) -> float:
    """Return the mean squared error of `y_proba`, summed over the classes."""
    one_hot = y[:, None] == np.arange(y_proba.shape[1])
    return ((y_proba - one_hot) ** 2).sum(axis=1).mean()


def score_features(estimator, train: Dataset, test: Dataset, columns) -> float:
    """Return the test accuracy or R² of a clone that is fitted on `columns`."""
    fitted = clone(estimator).fit(train.X[:, columns], train.y)
    return fitted.score(test.X[:, columns], test.y)
