"""Summaries of an ensemble: the table and the warning of `report`, and the HTML diagram."""

from collections.abc import Hashable
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import BaseEstimator

from .._metrics import METRICS, Targets, count_predictions
from .._utils.arrays import divide_safely, select_evenly_spaced
from .._utils.dataframes import NUMERIC_KINDS, count_columns, iter_columns, take_columns
from ._outputs import MemberPredictions

# The HTML diagram counts any further members in one box.
MAX_MEMBERS_SHOWN = 6
# A sketch holds the smallest hashes, which are a uniform sample of the distinct ones.
SKETCH_SIZE = 512
MAX_HASHED_COLUMNS = 128
# Fewer comparable samples can match by chance.
MIN_COMPARED_SAMPLES = 8
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compute_classification_report(
    ensembles: list[MemberPredictions], targets: Targets
) -> dict[str, np.ndarray]:
    """Return DASDE's columns. More than two classes are macro-averaged."""
    y_proba = np.concatenate([ensemble.table for ensemble in ensembles])
    y_pred = np.concatenate([ensemble.get_labels() for ensemble in ensembles])
    y_pred = y_pred.astype(np.int64)
    true_positives, predicted_positives = count_predictions(y_pred, targets)
    false_positives = predicted_positives - true_positives
    positives = targets.sum_class_weights()
    negatives = positives.sum() - positives
    is_counted = predicted_positives + positives > 0
    if targets.n_classes == 2:
        is_counted = np.broadcast_to(np.arange(2) == targets.positive, is_counted.shape)

    def average_ratios(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
        ratios = divide_safely(numerators, denominators)
        return (ratios * is_counted).sum(axis=1) / is_counted.sum(axis=1)

    accuracy = METRICS["accuracy"].score(y_pred, targets)
    columns = {
        "accuracy": accuracy,
        "error": 1 - accuracy,
        "balanced_accuracy": METRICS["balanced_accuracy"].score(y_pred, targets),
        "sensitivity": average_ratios(true_positives, positives),
        "specificity": average_ratios(negatives - false_positives, negatives),
        "false_positive_rate": average_ratios(false_positives, negatives),
        "precision": average_ratios(true_positives, predicted_positives),
        "mcc": METRICS["matthews_corrcoef"].score(y_pred, targets),
        "roc_auc": METRICS["roc_auc_ovr"].score(y_proba, targets),
        "average_precision": METRICS["average_precision"].score(y_proba, targets),
        "brier_loss": -METRICS["neg_brier_score"].score(y_proba, targets),
    }
    if targets.n_classes == 2:
        positive, negative = targets.positive, 1 - targets.positive
        columns["true_positives"] = true_positives[:, positive].astype(int)
        columns["false_positives"] = false_positives[:, positive].astype(int)
        columns["true_negatives"] = true_positives[:, negative].astype(int)
        columns["false_negatives"] = false_positives[:, negative].astype(int)
    return columns


def compute_regression_report(
    ensembles: list[MemberPredictions], targets: Targets
) -> dict[str, np.ndarray]:
    y_pred = np.concatenate([ensemble.table[:, 0] for ensemble in ensembles])
    ranks = rankdata(np.vstack([targets.y, y_pred]), axis=1)
    ranks -= ranks.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(ranks, axis=1)
    return {
        "rmse": -METRICS["neg_root_mean_squared_error"].score(y_pred, targets),
        "mae": -METRICS["neg_mean_absolute_error"].score(y_pred, targets),
        "r2": METRICS["r2"].score(y_pred, targets),
        "spearman": divide_safely(
            ranks[1:] @ ranks[0], norms[1:] * norms[0], otherwise=np.nan
        ),
    }


class TrainingSketch(TypedDict):
    """Enough about the training samples to recognize them, without storing them."""

    hashes: np.ndarray
    duplicate_fraction: float


def _list_columns(X: Any) -> list[np.ndarray]:
    n_columns = count_columns(X)
    if n_columns is None:
        return [np.fromiter(X, object)]
    if sparse.issparse(X):
        return [X.tocsr() @ np.random.default_rng(0).random(n_columns)]
    table = take_columns(X, select_evenly_spaced(n_columns, MAX_HASHED_COLUMNS))
    if isinstance(table, np.ndarray):
        parts = [table]
    else:
        parts = [values for _, values in iter_columns(table)]
    # A 3-D array, or a frame's column of arrays, has several values in a cell.
    columns = [values for part in parts for values in part.reshape(len(part), -1).T]
    return columns[:MAX_HASHED_COLUMNS]


def _hash_samples(X: Any, y: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(y), np.uint64)
    for values in [*_list_columns(X), y]:
        if values.dtype.kind in NUMERIC_KINDS:
            values = values.astype(float)
        else:
            values = np.fromiter(map(str, values), object)
        hashes = hashes * HASH_MULTIPLIER + pd.util.hash_array(values, categorize=False)
    return hashes


def make_training_sketch(X: Any, y: np.ndarray) -> TrainingSketch:
    """Return the smallest hashes, and the fraction of samples that equal another one."""
    hashes, counts = np.unique(_hash_samples(X, y), return_counts=True)
    return {
        "hashes": hashes[:SKETCH_SIZE].copy(),
        "duplicate_fraction": float(counts[counts > 1].sum() / len(y)),
    }


def is_mostly_training_data(sketch: TrainingSketch, X: Any, y: np.ndarray) -> bool:
    """Return whether most of the samples are among those that `sketch` was made from.

    New samples equal a training sample about as often as those equal one another. The
    fraction must be halfway from that rate to 1, and three standard errors above it.
    """
    hashes = _hash_samples(X, y)
    comparable = hashes[hashes <= sketch["hashes"][-1]]
    if len(comparable) < MIN_COMPARED_SAMPLES:
        return False
    match_fraction = np.isin(comparable, sketch["hashes"]).mean()
    base_rate = sketch["duplicate_fraction"]
    count = min(len(comparable), len(sketch["hashes"]))
    margin = max(
        (1 - base_rate) / 2, 3 * np.sqrt(2 * base_rate * (1 - base_rate) / count)
    )
    return bool(match_fraction > base_rate + margin)


def _replace_class(value: object) -> object:
    """Return a class as text, since scikit-learn would call its unbound methods."""
    return repr(value) if isinstance(value, type) else value


def make_visual_block(
    members: dict[Hashable, Any],
    mask: np.ndarray,
    final_estimator: BaseEstimator | None,
) -> object:
    """Lay out the members in `mask` first, and the final estimator below all members.

    scikit-learn escapes the labels, and takes the text before a colon as the name.
    """
    # If this private class moves, scikit-learn catches the error and draws a single box.
    from sklearn.utils._repr_html.estimator import _VisualBlock

    names, order = list(members), np.argsort(~mask, kind="stable")
    shown, hidden = order[:MAX_MEMBERS_SHOWN], order[MAX_MEMBERS_SHOWN:]
    labels = [f"{names[i]}: selected" if mask[i] else str(names[i]) for i in shown]
    estimators = [_replace_class(members[names[index]]) for index in shown]
    if len(hidden):
        n_selected = mask[hidden].sum()
        labels.append(f"{len(hidden):,} more")
        estimators.append(f"{n_selected:,} selected" if n_selected else "...")
    block = _VisualBlock("parallel", estimators, names=labels, dash_wrapped=False)
    if final_estimator is None:
        return block
    final_block = _VisualBlock(
        "parallel",
        [_replace_class(final_estimator)],
        names=["final_estimator"],
        dash_wrapped=False,
    )
    return _VisualBlock("serial", [block, final_block], dash_wrapped=False)
