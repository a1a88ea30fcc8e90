"""Metrics of predicted values."""

from functools import partial

import numpy as np

from .._utils.arrays import divide_safely
from .base import Metric, ScoreFunction, Targets


def _average_losses(losses: np.ndarray, targets: Targets) -> np.ndarray:
    return (losses * targets.weights).sum(axis=1) / targets.weights.sum()


def _score_mae(y_pred: np.ndarray, targets: Targets) -> np.ndarray:
    return -_average_losses(np.abs(y_pred - targets.y), targets)


def _score_pinball(quantile: float, y_pred: np.ndarray, targets: Targets) -> np.ndarray:
    errors = targets.y - y_pred
    losses = np.maximum(quantile * errors, (quantile - 1) * errors)
    return -_average_losses(losses, targets)


def make_pinball_metric(quantile: float) -> Metric:
    """Return minus scikit-learn's `mean_pinball_loss`, which has no named scorer."""
    score = partial(_score_pinball, quantile)
    slopes = (quantile, 1 - quantile)
    return Metric("values", score, loss="absolute_error", slopes=slopes)


def _score_mse(y_pred: np.ndarray, targets: Targets) -> np.ndarray:
    return -_average_losses((y_pred - targets.y) ** 2, targets)


def _convert_to_rmse(neg_mse: np.ndarray, targets: Targets) -> np.ndarray:
    # Where errors cancel, a quadratic form can round to the wrong side of 0.
    return -np.sqrt(np.abs(neg_mse))


def _convert_to_r2(neg_mse: np.ndarray, targets: Targets) -> np.ndarray:
    """Return R². For a constant target, it is 1 if `neg_mse` is 0, and otherwise 0."""
    mean = np.average(targets.y, weights=targets.weights)
    baseline = _score_mse(np.array([[mean]]), targets)
    return 1 - divide_safely(neg_mse, baseline, otherwise=neg_mse != 0)


def _score_converted_mse(
    convert_loss: ScoreFunction, y_pred: np.ndarray, targets: Targets
) -> np.ndarray:
    return convert_loss(_score_mse(y_pred, targets), targets)


def _make_mse_metric(convert_loss: ScoreFunction) -> Metric:
    score = partial(_score_converted_mse, convert_loss)
    return Metric("values", score, loss="squared_error", convert_loss=convert_loss)


METRICS = {
    "neg_mean_absolute_error": Metric("values", _score_mae, loss="absolute_error"),
    "neg_mean_squared_error": Metric("values", _score_mse, loss="squared_error"),
    "neg_root_mean_squared_error": _make_mse_metric(_convert_to_rmse),
    "r2": _make_mse_metric(_convert_to_r2)._replace(min_samples=2),
}
