"""Metrics of the order of the samples: ROC AUC and average precision."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from .._utils.arrays import divide_safely
from .._utils.jit import kernel
from .base import Binarizer, BinaryProblem, Curve, Metric, Response, Targets

TINY = float(np.finfo(float).tiny)
MAGNITUDE_BITS = 2**63 - 1


@kernel
def _make_sort_keys(bits: np.ndarray, index_mask: int) -> np.ndarray:
    """Return integers in the order of the floats `bits`, with the index in the low bits."""
    keys = np.empty_like(bits)
    for batch_index in range(len(bits)):
        for i in range(bits.shape[1]):
            key = bits[batch_index, i]
            if key < 0:
                key = -(key & MAGNITUDE_BITS)
            keys[batch_index, i] = key & ~index_mask | i
    return keys


@kernel
def _extract_indices(keys: np.ndarray, y_score: np.ndarray, index_mask: int) -> bool:
    """Reduce sorted `keys` to their indices, and return whether those sort `y_score`."""
    is_sorted = True
    for batch_index in range(len(keys)):
        order = keys[batch_index]
        values = y_score[batch_index]
        previous = -np.inf
        for rank in range(len(order)):
            order[rank] &= index_mask
            value = values[np.uint64(order[rank])]
            is_sorted &= previous <= value
            previous = value
    return is_sorted


def _argsort_scores(y_score: np.ndarray) -> np.ndarray:
    """Return indices that sort each row of `y_score`.

    `sort` is three times as fast as `argsort`, so the indices replace the scores' low
    bits. `argsort` is the fallback where those bits decide the order.
    """
    index_mask = 2 ** y_score.shape[1].bit_length() - 1
    keys = _make_sort_keys(y_score.view(np.int64), index_mask)
    keys.sort(axis=1)
    if _extract_indices(keys, y_score, index_mask):
        return keys
    return y_score.argsort(axis=1)


@kernel
def _integrate_curves(
    y_score: np.ndarray,
    order: np.ndarray,
    positive_weights: np.ndarray,
    negative_weights: np.ndarray,
    is_roc: bool,
) -> np.ndarray:
    """Return each row's ROC AUC if `is_roc`, and otherwise its average precision."""
    areas = np.empty(len(y_score))
    for batch_index in range(len(y_score)):
        roc_area = precision_sum = 0.0
        # The true and false positives, at this threshold and at the previous one.
        tp = fp = previous_tp = previous_fp = 0.0
        values = y_score[batch_index]
        indices = order[batch_index].view(np.uint64)
        for rank in range(len(indices) - 1, -1, -1):
            i = indices[rank]
            tp += positive_weights[i]
            fp += negative_weights[i]
            if rank == 0 or values[indices[rank - 1]] != values[i]:
                roc_area += (fp - previous_fp) * (tp + previous_tp) / 2
                precision_sum += (tp - previous_tp) * tp / max(tp + fp, TINY)
                previous_tp = tp
                previous_fp = fp
        areas[batch_index] = roc_area / (tp * fp) if is_roc else precision_sum / tp
    return areas


def _score_mean_area(
    curve: Curve, binarize: Binarizer, decision_scores: np.ndarray, targets: Targets
) -> np.ndarray:
    """Return the mean area under `curve`, or NaN if `targets` has only one class."""
    total = np.zeros(len(decision_scores))
    total_weight = 0.0
    for label, sample_weights, weight in binarize(targets):
        y_score = np.ascontiguousarray(decision_scores[:, label], float)
        positive_weights = sample_weights * (targets.y == label)
        negative_weights = sample_weights - positive_weights
        order = _argsort_scores(y_score)
        total += weight * _integrate_curves(
            y_score, order, positive_weights, negative_weights, curve == "roc"
        )
        total_weight += weight
    return total / total_weight if total_weight else np.full(len(total), np.nan)


def _binarize_ovr(
    targets: Targets, *, weighted: bool = False, use_pos_label: bool = False
) -> Iterator[BinaryProblem]:
    """Yield each class in `targets` against the rest; of two classes, only one."""
    class_weights = targets.sum_class_weights()
    labels = np.flatnonzero(class_weights).tolist()
    if len(labels) < 2:
        return
    if targets.n_classes == 2:
        labels = [targets.positive if use_pos_label else 1]
    for label in labels:
        weight = class_weights[label] if weighted else 1
        yield BinaryProblem(label, targets.weights, weight)


def _binarize_ovo(
    targets: Targets, *, weighted: bool = False
) -> Iterator[BinaryProblem]:
    """Yield each class against the rest, reweighted to give its mean one-vs-one AUC."""
    if targets.n_classes == 2:
        yield from _binarize_ovr(targets)
        return
    class_weights = targets.sum_class_weights()
    for label, sample_weights, _ in _binarize_ovr(targets):
        prevalences = class_weights + class_weights[label] if weighted else 1.0
        pair_weights = np.where(class_weights > 0, prevalences, 0.0)
        factors = divide_safely(pair_weights, class_weights)[targets.y]
        pair_weights[label] = 0
        yield BinaryProblem(label, sample_weights * factors, pair_weights.sum())


def _make_area_metric(
    binarize: Binarizer, response: Response = "proba", curve: Curve = "roc"
) -> Metric:
    score = partial(_score_mean_area, curve, binarize)
    return Metric(response, score, curve=curve, binarize=binarize)


METRICS = {
    "roc_auc": _make_area_metric(_binarize_ovr, "decision_scores")._replace(
        multiclass_name="roc_auc_ovr"
    ),
    "roc_auc_ovr": _make_area_metric(_binarize_ovr),
    "roc_auc_ovr_weighted": _make_area_metric(partial(_binarize_ovr, weighted=True)),
    "roc_auc_ovo": _make_area_metric(_binarize_ovo),
    "roc_auc_ovo_weighted": _make_area_metric(partial(_binarize_ovo, weighted=True)),
    "average_precision": _make_area_metric(
        partial(_binarize_ovr, use_pos_label=True),
        "decision_scores",
        "precision_recall",
    )._replace(uses_pos_label=True),
}
