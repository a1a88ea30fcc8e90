"""Applying a combination rule, for both the search and `predict`."""

import numpy as np
from numpy.typing import ArrayLike

from ..._utils.arrays import generate_batches, round_in_place, round_value
from ..._utils.validation import check_option
from .._outputs import (
    ALL_INDICES,
    NOT_IMPLIED,
    MemberPredictions,
    check_probability_range,
    move_samples_last,
)
from .kernels import combine_by_sum, complement_in_place, normalize_in_place
from .rules import COMBINERS, CombinationRule

# These keep the log-odds, and the λ of a fuzzy measure, finite.
ACCURACY_MARGIN = 1e-12
MIN_DENSITY = 1e-4


class Combiner:
    """One rule applied to the predictions of a pool's members."""

    def __init__(
        self, outputs: MemberPredictions, rule: CombinationRule, accuracies: np.ndarray
    ) -> None:
        n_members, n_classes, _ = outputs.shape
        accuracies = np.clip(accuracies, ACCURACY_MARGIN, 1 - ACCURACY_MARGIN)
        self.outputs = outputs
        self.rule = rule
        self.densities = np.maximum(accuracies / 2, MIN_DENSITY)
        self.weights = np.ones(n_members)
        if rule.is_weighted:
            self.weights = _compute_log_odds(accuracies, n_classes)
        self.terms = self._encode_terms()

    def __call__(self, masks: np.ndarray) -> np.ndarray:
        """Return each subset's predictions, as (n_masks, n_classes, n_samples)."""
        if self.rule.kernel is None:
            combined = np.array([self._reduce_terms(mask) for mask in masks])
        else:
            params = {"densities": self.densities} if self.rule.uses_densities else {}
            combined = self.rule.kernel(
                self.terms.table, self.terms.implied, masks, **params
            )
        if combined.shape[1] == 1:  # Regression.
            if self.rule.is_average:
                combined /= masks.sum(axis=1)[:, None, None]
            return combined
        has_zero_total = normalize_in_place(combined)
        if has_zero_total:
            mean = combine_by_sum(self.outputs.table, self.outputs.implied, masks)
            normalize_in_place(mean)
            np.copyto(combined, mean, where=np.isnan(combined))
        round_in_place(combined)  # So that summation order decides no tie.
        if combined.shape[1] == 2:
            complement_in_place(combined)
        return combined

    def combine_all(self) -> np.ndarray:
        """Return the predictions of all members together, as (n_classes, n_samples)."""
        combined = self._reduce_terms(ALL_INDICES)
        if len(combined) == 1:  # Regression.
            return combined / len(self.weights) if self.rule.is_average else combined
        all_zero = np.flatnonzero(~combined.any(axis=0))
        combined[:, all_zero] = self.outputs.expand_classes(samples=all_zero).sum(
            axis=0
        )
        return normalize_probabilities(combined)

    def _reduce_terms(self, members: slice | np.ndarray) -> np.ndarray:
        """Apply the rule's NumPy definition to the terms of `members`."""
        terms = self.terms.select_members(members)
        n_members, n_classes, n_samples = terms.shape
        params = (
            {"densities": self.densities[members]} if self.rule.uses_densities else {}
        )
        combined = np.empty((n_classes, n_samples))
        for batch in generate_batches(n_samples, n_members * n_classes):
            combined[:, batch] = self.rule.reduce(
                terms.expand_classes(samples=batch), **params
            )
        return combined

    def _encode_terms(self) -> MemberPredictions:
        if self.rule.encode is None:
            return self.outputs
        n_members, n_classes, n_samples = self.outputs.shape
        # Terms that sum to 1 can omit the class that the predictions omit.
        implied = self.outputs.implied if self.rule.is_average else NOT_IMPLIED
        if implied == NOT_IMPLIED:
            stored_classes, n_stored = ALL_INDICES, n_classes
        else:
            stored_classes, n_stored = slice(1 - implied, 2 - implied), 1
        table = np.empty((n_members, n_stored, n_samples))
        for batch in generate_batches(n_members, n_classes * n_samples):
            terms = self.rule.encode(self.outputs.select_members(batch))
            weights = self.weights[batch, None, None]
            np.multiply(terms[:, stored_classes], weights, out=table[batch])
        return MemberPredictions(table, implied)


def _compute_log_odds(accuracies: np.ndarray, n_classes: int) -> np.ndarray:
    """Return each member's weight, which is zero unless its accuracy is above chance."""
    odds = accuracies / (1 - accuracies) * (n_classes - 1)
    return np.where(odds > 1 + ACCURACY_MARGIN, np.log(odds), 0.0)


def normalize_probabilities(scores: np.ndarray) -> np.ndarray:
    """Scale (n_classes, n_samples) `scores` to sum to 1, rounded as in the search."""
    proba = round_value.function(scores / scores.sum(axis=0))
    if len(proba) == 2:
        first, second = proba
        second[:] = np.where(second <= first, second, 1 - first)
        first[:] = 1 - second
    return proba


def combine_probabilities(
    probabilities: ArrayLike,
    *,
    combiner: str = "mean",
    accuracies: ArrayLike | None = None,
) -> np.ndarray:
    """Combine the members' class probabilities, as the selectors do.

    Parameters
    ----------
    probabilities : array-like of shape (n_samples, n_members, n_classes)
        Each member's probability of each class, from 0 to 1.
    combiner : str, default="mean"
        One of "mean", "majority", "weighted_majority", "product", "min", "max",
        "median", "borda", "weighted_borda", "sugeno" and "choquet".
    accuracies : array-like of shape (n_members,), default=None
        The members' accuracies, which the weighted and fuzzy rules require.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        Probabilities that sum to 1, rounded to about 12 significant digits. A sample
        for which the rule gives every class 0 gets the members' mean.

    Examples
    --------
    >>> from skdasde import combine_probabilities
    >>> sample = [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8], [0.3, 0.7]]
    >>> combine_probabilities([sample], combiner="majority")
    array([[0.25, 0.75]])
    """
    check_option("combiner", combiner, COMBINERS)
    rule = COMBINERS[combiner]
    predictions = _read_probabilities(np.asarray(probabilities, float))
    n_members = len(predictions.table)
    if accuracies is None and rule.needs_accuracies:
        raise ValueError(f"combiner={combiner!r} needs the members' accuracies.")
    values = np.ones(n_members) if accuracies is None else np.asarray(accuracies, float)
    if values.shape != (n_members,) or not ((values >= 0) & (values <= 1)).all():
        raise ValueError(f"accuracies must be {n_members} numbers from 0 to 1.")
    return Combiner(predictions, rule, values).combine_all().T.copy()


def _read_probabilities(array: np.ndarray) -> MemberPredictions:
    if array.ndim != 3 or not array.size or array.shape[2] < 2:
        raise ValueError(
            "probabilities must have shape (n_samples, n_members, n_classes), with two or "
            f"more classes, got shape {array.shape}."
        )
    table = move_samples_last(array)
    check_probability_range(table, range(len(table)))
    is_nonzero = table.any(axis=1)
    if not is_nonzero.all():
        member_index, sample_index = np.argwhere(~is_nonzero)[0]
        raise ValueError(
            f"Member {member_index} has probabilities that sum to 0 at row "
            f"{sample_index}, not to 1."
        )
    return MemberPredictions(table)
