"""Matrices over pairs of members, with which a subset's cost is independent of n_samples."""

from collections.abc import Callable
from itertools import combinations, combinations_with_replacement

import numpy as np

from ..._metrics import Targets
from ..._utils.arrays import CACHE_VALUE_COUNT, generate_batches, write_indices
from ..._utils.deadline import Deadline
from ..._utils.jit import kernel
from .._outputs import MemberPredictions

# A matrix product is efficient with at least this many values for each member.
MIN_BATCH_VALUES = 1024
# A product of two tiles of this many members is short enough for Ctrl-C and max_time.
TILE_MEMBERS = 1024


def compute_gram_matrix(
    get_values: Callable[[slice], np.ndarray],
    n_members: int,
    weights: np.ndarray,
    deadline: Deadline,
    n_outputs: int = 1,
) -> np.ndarray | None:
    """Return the members' weighted inner products, or None if `deadline` expires first.

    `get_values` maps a slice of samples to (n_members, n_outputs, n_samples) values.
    """
    gram = np.zeros((n_members, n_members))
    is_weighted = (weights != 1).any()
    tiles = list(generate_batches(n_members, 1, TILE_MEMBERS))
    batch_size = max(CACHE_VALUE_COUNT // n_members, MIN_BATCH_VALUES)
    for batch in generate_batches(len(weights), n_outputs, batch_size):
        values = get_values(batch)
        if is_weighted:
            values = values * np.sqrt(weights[batch])
        values = values.reshape(n_members, -1)
        for first, second in combinations_with_replacement(tiles, 2):
            if deadline.is_expired():
                return None
            gram[first, second] += values[first] @ values[second].T
    for first, second in combinations(tiles, 2):
        gram[second, first] = gram[first, second].T
    return gram


def select_scored_columns(
    predictions: MemberPredictions, targets: Targets
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns that the squared error reads, and their true values."""
    y_true = targets.encode_y()
    if targets.n_classes != 2:
        return predictions.table, y_true
    # The Brier loss of two classes is that of either one.
    y_true = y_true[:1] if predictions.implied == 1 else y_true[1:]
    return predictions.table[:, -1:], y_true


def compute_error_matrix(
    predictions: MemberPredictions, targets: Targets, deadline: Deadline
) -> np.ndarray | None:
    """Return minus the mean products of the members' errors, or None if out of time.

    With this matrix M, the mean of a mask s of size k has a squared error of
    ``-s M s / k**2``.
    """
    table, y_true = select_scored_columns(predictions, targets)
    n_members, n_outputs, _ = table.shape

    def get_errors(batch: slice) -> np.ndarray:
        return table[:, :, batch] - y_true[:, batch]

    gram = compute_gram_matrix(
        get_errors, n_members, targets.weights, deadline, n_outputs
    )
    if gram is not None:
        gram /= -targets.weights.sum()
    return gram


@kernel
def evaluate_quadratic_forms(
    masks: np.ndarray, matrix: np.ndarray, is_mean: bool
) -> np.ndarray:
    """Return ``s M s`` for each mask s, over its size squared if `is_mean`; M is symmetric."""
    forms = np.zeros(len(masks))
    members = np.empty(masks.shape[1], np.uint64)
    for index in range(len(masks)):
        size = write_indices(masks[index], members)
        form = 0.0
        for rank in range(size):
            row = matrix[members[rank]]
            cross_term = 0.0
            for earlier in range(rank):
                cross_term += row[members[earlier]]
            form += 2 * cross_term + row[members[rank]]
        forms[index] = 1 / size**2 * form if is_mean else form
    return forms
