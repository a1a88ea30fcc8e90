"""The probabilities and labels of a classifier that has only decision scores."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from sklearn import linear_model, svm
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from ..._metrics import Targets
from ..._utils.estimators import unwrap_frozen

# Their `predict` returns the class with the highest decision score.
LINEAR_CLASSIFIERS = (
    linear_model.Perceptron,
    linear_model.RidgeClassifier,
    linear_model.RidgeClassifierCV,
    linear_model.SGDClassifier,
    svm.LinearSVC,
)


@dataclass(frozen=True)
class CalibrationSettings:
    """The constants of the map from decision scores to probabilities."""

    # If `predict` contradicts the scores, the predicted class leads by smaller log-odds.
    min_margin: float = 0.01
    # Larger log-odds grow logarithmically, so that outliers do not all round to 1.
    soft_limit: float = 6.0
    # Replaces the infinite score of a class that the member was not trained on.
    max_score: float = 1e100
    # The bounds of the median margin after scaling, in log-odds.
    margin_bounds: tuple[float, float] = (0.01, 100.0)
    log_scale_tolerance: float = 0.01


CALIBRATION = CalibrationSettings()


class DecisionScores:
    """Maps decision scores to probabilities, keeping their order and the predictions."""

    def __init__(self, scores: np.ndarray, y_pred: np.ndarray) -> None:
        """`scores` is (n_classes, n_samples), and `y_pred` holds class indices."""
        scores = np.clip(scores, -CALIBRATION.max_score, CALIBRATION.max_score)
        self.is_predicted = np.arange(len(scores))[:, None] == y_pred
        runner_up = np.where(self.is_predicted, -np.inf, scores).max(axis=0)
        self.margins = scores[y_pred, np.arange(len(y_pred))] - runner_up
        self.deficits = runner_up - scores

    def compute_proba(self, scale: float) -> np.ndarray:
        min_margin, soft_limit = CALIBRATION.min_margin, CALIBRATION.soft_limit
        # A smooth, strictly positive version of max(scale * margins, 0).
        margins = min_margin / 2 * np.exp(np.arcsinh(scale * self.margins / min_margin))
        deficits = np.where(self.is_predicted, 0.0, scale * self.deficits + margins)
        odds = np.exp(-soft_limit * np.arcsinh(deficits / soft_limit))
        return odds / odds.sum(axis=0)

    def fit_scale(self, targets: Targets, n_effective: float) -> float:
        """Return the scale that minimizes the log loss, with add-one smoothed targets."""
        counts = n_effective * targets.encode_y() + 1
        weights = counts / (n_effective + targets.n_classes) * targets.weights
        weights[self.deficits > CALIBRATION.max_score / 2] = 0
        magnitudes = np.abs(self.margins[self.margins != 0])
        median_margin = np.median(magnitudes) if len(magnitudes) else 1.0

        def compute_loss(log_margin: float) -> float:
            y_proba = self.compute_proba(np.exp(log_margin) / median_margin)
            return -np.sum(weights * np.log(np.maximum(y_proba, np.finfo(float).tiny)))

        result = minimize_scalar(
            compute_loss,
            bounds=np.log(CALIBRATION.margin_bounds),
            options={"xatol": CALIBRATION.log_scale_tolerance},
        )
        return float(np.exp(result.x) / median_margin)


def derive_labels(estimator: BaseEstimator, scores: np.ndarray) -> np.ndarray | None:
    """Return the class indices that `predict` would give, or None if its rule is unknown.

    That saves a second evaluation of the model. `scores` is (n_classes, n_samples).
    """
    model = unwrap_frozen(estimator)
    while type(model) is Pipeline:
        model = unwrap_frozen(model.steps[-1][1])
    if type(model) in LINEAR_CLASSIFIERS:
        return scores.argmax(axis=0)
    if type(model) not in (svm.SVC, svm.NuSVC):
        return None
    if len(model.classes_) == 2:  # libsvm gives a score of 0 to the second class.
        return len(scores) - 1 - scores[::-1].argmax(axis=0)
    # A score is the number of pairs won, plus a confidence term between -1/3 and 1/3.
    return (scores if model.break_ties else scores.round()).argmax(axis=0)
