"""Metrics of predicted labels and of predicted probabilities."""

from functools import partial
from operator import attrgetter

import numpy as np

from .._utils.arrays import divide_safely
from .._utils.jit import kernel
from .base import ClassCounts, CountScoreFunction, Metric, Targets

# scikit-learn's log loss clips probabilities to [EPSILON, 1 - EPSILON].
EPSILON = float(np.finfo(float).eps)
# A product above this does not underflow with one more factor of EPSILON.
MIN_PRODUCT = 1e-280


@kernel
def find_top_class(y_proba: np.ndarray) -> np.ndarray:
    """Return the first most probable class, as (batch_size, n_samples)."""
    batch_size, n_classes, n_samples = y_proba.shape
    y_pred = np.zeros((batch_size, n_samples), np.int64)
    maxima = np.empty(n_samples)
    for batch_index in range(batch_size):
        labels = y_pred[batch_index]
        for label in range(n_classes):
            values = y_proba[batch_index, label]
            for i in range(n_samples):
                is_higher = (label == 0) | (values[i] > maxima[i])
                labels[i] += label - labels[i] if is_higher else 0
                maxima[i] = (values[i] if is_higher else maxima[i]) + 0.0
    return y_pred


@kernel
def _count_by_class(
    y_pred: np.ndarray, y: np.ndarray, weights: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return the two fields of `ClassCounts`, stacked."""
    counts = np.zeros((2, len(y_pred), n_classes))
    for batch_index in range(len(y_pred)):
        labels = y_pred[batch_index]
        for i in range(len(y)):
            label = np.uint64(labels[i])
            counts[0, batch_index, label] += weights[i] * (labels[i] == y[i])
            counts[1, batch_index, label] += weights[i]
    return counts


def count_predictions(y_pred: np.ndarray, targets: Targets) -> ClassCounts:
    counts = _count_by_class(y_pred, targets.y, targets.weights, targets.n_classes)
    return ClassCounts(counts[0], counts[1])


def _score_accuracy(counts: ClassCounts, targets: Targets) -> np.ndarray:
    return counts.true_positives.sum(axis=1) / targets.sum_class_weights().sum()


def _score_balanced_accuracy(counts: ClassCounts, targets: Targets) -> np.ndarray:
    actual = targets.sum_class_weights()
    recalls = divide_safely(counts.true_positives, actual)
    return recalls.sum(axis=1) / np.count_nonzero(actual)


def _get_balanced_weights(targets: Targets) -> np.ndarray:
    return targets.weights / targets.sum_class_weights()[targets.y]


def _score_matthews(counts: ClassCounts, targets: Targets) -> np.ndarray:
    true_positives, predicted = counts
    actual = targets.sum_class_weights()
    total = predicted.sum(axis=1, keepdims=True)
    covariance = (true_positives * total - predicted * actual).sum(axis=1)
    predicted_variance = (predicted * (total - predicted)).sum(axis=1)
    actual_variance = actual @ (actual.sum() - actual)
    return divide_safely(covariance, np.sqrt(predicted_variance * actual_variance))


def _score_f_measure(
    precision_weight: float, average: str, counts: ClassCounts, targets: Targets
) -> np.ndarray:
    """Return the precision, F1 or recall, for a `precision_weight` of 1, 0.5 or 0."""
    true_positives, predicted = counts
    actual = targets.sum_class_weights()
    scores = divide_safely(
        true_positives, precision_weight * predicted + (1 - precision_weight) * actual
    )
    if average == "binary":
        return scores[:, targets.positive]
    if average == "macro":
        return scores.sum(axis=1) / np.count_nonzero(predicted + actual, axis=1)
    return (scores * actual).sum(axis=1) / actual.sum()


def _score_labels(
    score_counts: CountScoreFunction, y_pred: np.ndarray, targets: Targets
) -> np.ndarray:
    return score_counts(count_predictions(y_pred, targets), targets)


def _make_count_metric(score_counts: CountScoreFunction) -> Metric:
    score = partial(_score_labels, score_counts)
    return Metric("labels", score, score_counts=score_counts)


def _make_f_measures(name: str, precision_weight: float) -> dict[str, Metric]:
    """Return the metric `name` with each of scikit-learn's averages."""
    score = partial(_score_f_measure, precision_weight)
    return {
        name: _make_count_metric(partial(score, "binary"))._replace(
            uses_pos_label=True, multiclass_name=f"{name}_macro"
        ),
        f"{name}_macro": _make_count_metric(partial(score, "macro")),
        f"{name}_weighted": _make_count_metric(partial(score, "weighted")),
        f"{name}_micro": ACCURACY,
    }


@kernel
def _sum_squared_errors(
    y_proba: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    totals = np.zeros(len(y_proba))
    for batch_index in range(len(y_proba)):
        total = 0.0
        for label in range(y_proba.shape[1]):
            for i in range(len(y)):
                error = y_proba[batch_index, label, i] - (y[i] == label)
                total += weights[i] * error**2
        totals[batch_index] = total
    return totals


def _score_brier(y_proba: np.ndarray, targets: Targets) -> np.ndarray:
    """Return minus the Brier loss: of one class of two, or else summed over classes."""
    total_weight = targets.weights.sum()
    if targets.n_classes == 2:
        total_weight *= 2
    return -_sum_squared_errors(y_proba, targets.y, targets.weights) / total_weight


@kernel
def _sum_log_likelihoods(
    y_proba: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    totals = np.zeros(len(y_proba))
    for batch_index in range(len(y_proba)):
        # Consecutive samples of equal weight take one logarithm, of their product.
        product = 1.0
        weight = weights[0]
        for i in range(len(y)):
            if weights[i] != weight or product < MIN_PRODUCT:
                totals[batch_index] += weight * np.log(product)
                product = 1.0
                weight = weights[i]
            product *= min(max(y_proba[batch_index, y[i], i], EPSILON), 1 - EPSILON)
        totals[batch_index] += weight * np.log(product)
    return totals


def _score_log_loss(y_proba: np.ndarray, targets: Targets) -> np.ndarray:
    totals = _sum_log_likelihoods(y_proba, targets.y, targets.weights)
    return totals / targets.weights.sum()


ACCURACY = _make_count_metric(_score_accuracy)._replace(
    get_accuracy_weights=attrgetter("weights"), needs_every_class=False
)

METRICS = {
    "accuracy": ACCURACY,
    "balanced_accuracy": _make_count_metric(_score_balanced_accuracy)._replace(
        get_accuracy_weights=_get_balanced_weights
    ),
    "matthews_corrcoef": _make_count_metric(_score_matthews),
    **_make_f_measures("precision", precision_weight=1.0),
    **_make_f_measures("f1", precision_weight=0.5),
    **_make_f_measures("recall", precision_weight=0.0),
    "neg_brier_score": Metric("proba", _score_brier, loss="squared_error"),
    "neg_log_loss": Metric(
        "proba", _score_log_loss, loss="log_loss", needs_float64=True
    ),
}
