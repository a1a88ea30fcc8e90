"""The check and the weighting of one sample's probabilities, on Python floats.

On so few values, NumPy's calls would add a quarter to the time of two linear members.
Each function takes an (n_members, n_classes, n_samples) table.
"""

from math import floor, frexp, ldexp, sumprod
from sys import float_info

import numpy as np

from .._utils.arrays import DROPPED_BITS
from ._outputs import FLOAT_SUM_ERROR

KEPT_BITS = float_info.mant_dig - DROPPED_BITS


def is_one_valid_sample(table: np.ndarray) -> bool:
    """Return whether it has one sample, which `check_probabilities` would not change."""
    if table.shape[2] > 1 or table.shape[1] == 1:
        return False
    return all(
        0 <= min(row) <= max(row) <= 1 and abs(sum(row) - 1) <= FLOAT_SUM_ERROR
        for row in table[:, :, 0].tolist()
    )


def weight_one_sample(
    weights: np.ndarray, correction: dict[str, float], table: np.ndarray
) -> np.ndarray:
    """Return the result of `apply_weighting`, up to a rounding error."""
    smoothing, exponent = correction["smoothing"], 1 / correction["temperature"]
    factors = weights.tolist()
    scores = [
        (sumprod(factors, values) + smoothing) ** exponent
        for values in table[:, :, 0].T.tolist()
    ]
    total = sum(scores)
    proba = [_round_mantissa(score / total) for score in scores]
    if len(proba) == 2:  # As in `normalize_probabilities`.
        second = proba[1] if proba[1] <= proba[0] else 1 - proba[0]
        proba = [1 - second, second]
    return np.array(proba)[:, None]


def _round_mantissa(value: float) -> float:
    mantissa, exponent = frexp(value)
    return ldexp(floor(ldexp(mantissa, KEPT_BITS) + 0.5), exponent - KEPT_BITS)
