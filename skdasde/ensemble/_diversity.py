"""The diversity of a table of predicted labels."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._metrics import Targets
from .._utils.dataframes import get_column_names
from .._utils.validation import check_option, check_target
from ._objective import MEASURES, DiversityScorer, check_measures
from ._outputs import ResponseMethod
from ._pool.precomputed import PrecomputedPool, read_labels, to_table
from ._targets import infer_classes


def ensemble_diversity(
    y_true: ArrayLike,
    predictions: ArrayLike,
    *,
    measure: str | Sequence[str],
    standardize: bool = False,
    pos_label: Hashable = None,
) -> float:
    """Measure how differently the members of an ensemble fail.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    predictions : array-like of shape (n_samples, n_members[, n_classes])
        The labels that two or more members predict, or their probabilities, in any
        format of a precomputed pool. A member then predicts its most probable class.
    measure : str or list of str
        "q_statistic", "correlation", "disagreement", "double_fault",
        "disagreement_ratio", "entropy", "kohavi_wolpert", "interrater_agreement",
        "difficulty", "generalized", "coincident_failure", "distinct_failure",
        "overall" or "variability". A list is averaged, and needs `standardize`.
    standardize : bool, default=False
        Whether to map the measure's range onto [0, 1], with 1 the most diverse.
    pos_label : label, default=None
        The class whose probabilities a 2-D table holds. It is required unless the
        labels are 0/1, -1/1 or booleans.

    Returns
    -------
    float
        The measure's value, which is always finite.

    Examples
    --------
    >>> from skdasde import ensemble_diversity
    >>> predictions = [[0, 0], [1, 0], [1, 1], [0, 1]]
    >>> ensemble_diversity([0, 0, 1, 1], predictions, measure="disagreement")
    0.5
    """
    names = _check_measure(measure)
    if len(names) > 1 and not standardize:
        raise ValueError("Averaging several measures needs standardize=True.")
    y_pred, targets = _encode_inputs(y_true, predictions, pos_label)
    scorer = DiversityScorer(y_pred, targets, names, standardize=standardize)
    return float(scorer.score_subsets(np.ones((1, len(y_pred)), bool))[0])


def compute_pairwise_diversity(
    y_true: ArrayLike,
    predictions: ArrayLike,
    measure: str | Sequence[str],
    pos_label: Hashable,
) -> np.ndarray:
    """Return the standardized measure of each pair of members, with a zero diagonal."""
    names = _check_measure(measure)
    y_pred, targets = _encode_inputs(y_true, predictions, pos_label)
    scorer = DiversityScorer(y_pred, targets, names)
    if scorer.pairwise_matrix is not None:
        return np.clip(scorer.pairwise_matrix, 0, 1)
    singletons = np.eye(len(y_pred), dtype=bool)
    lower_triangle = np.zeros(singletons.shape)
    for index in range(1, len(singletons)):
        pairs = singletons[:index] | singletons[index]
        lower_triangle[index, :index] = scorer.score_subsets(pairs)
    return lower_triangle + lower_triangle.T


def _check_measure(measure: str | Sequence[str]) -> list[str]:
    if not isinstance(measure, list | tuple):
        check_option("measure", measure, MEASURES)
    return check_measures(measure)


def _encode_inputs(
    y_true: ArrayLike, predictions: ArrayLike, pos_label: Hashable
) -> tuple[np.ndarray, Targets]:
    """Return (n_members, n_samples) class indices, and the targets.

    A predicted label that `y_true` lacks is an additional class.
    """
    table = to_table(predictions)
    if len(table.shape) not in (2, 3) or table.shape[1] < 2:
        raise ValueError(
            "predictions must be (n_samples, n_members) or (n_samples, n_members, "
            f"n_classes), with two or more members, got shape {table.shape}."
        )
    y = check_target(y_true, table.shape[0], classifier=True)
    target_info = infer_classes(y, {}, pos_label)
    pool = PrecomputedPool.from_table(table, target_info)
    if pool.prediction_format == "labels":
        names = get_column_names(table) or range(len(pool))
        y_pred = read_labels(table, names, target_info.classes, allow_new=True)
    else:
        indices = np.arange(len(pool))
        y_pred = pool.predict_members(
            table, indices, ResponseMethod.PREDICT
        ).get_labels()
    n_classes = max(int(y_pred.max()) + 1, len(target_info.classes))
    return y_pred, target_info.make_targets(y)._replace(n_classes=n_classes)
