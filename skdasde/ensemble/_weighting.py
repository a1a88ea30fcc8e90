"""The final step, from the selected members' predictions to the ensemble's.

It is the plain vote, the user's `final_estimator`, or by default convex member weights
and, for classification, a temperature. Those two cannot move a prediction outside what the
members agree on. Both are a posterior mode, under priors centered on the plain vote.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from sklearn.base import BaseEstimator

from .._metrics import Metric, Targets
from .._utils.arrays import draw_indices, generate_batches
from .._utils.routing import Params
from .._utils.splits import take_params
from .._utils.validation import warn_user
from ._combiners import CombinationRule, Combiner, normalize_probabilities
from ._objective import select_scored_columns
from ._one_sample import weight_one_sample
from ._outputs import NOT_IMPLIED, MemberPredictions, ResponseMethod
from ._pool.base import ValidationSet
from ._pool.member import Member
from ._serialization import apply_kernel_correction, is_kernel_correction

# `fit` fits no final estimator on a baseline with more members. That could take far longer
# than the selection, and only `report` would use it.
MAX_STACKED_BASELINE_SIZE = 100
FINAL_NAME = "final_estimator"  # Its member name in error messages.


@dataclass(frozen=True)
class WeightingSettings:
    """The priors, the limits and the optimizer's tolerances."""

    # Precisions of the normal priors on the weights' logits and on the log temperature.
    logit_precision: float = 1.0
    temperature_precision: float = 4.0
    # Beyond this factor, rounding would tie probabilities that the members order.
    max_temperature: float = 20.0
    max_logit: float = 500.0  # A larger logit could overflow.
    # This fraction of the rarest class's frequency is added to each probability, so that
    # its logarithm is finite.
    smoothing_fraction: float = 0.01
    # A quantile loss is smoothed over this fraction of the mean absolute error.
    corner_fraction: float = 0.02
    # Samples are drawn down to `max_outputs` values, but to no fewer than `min_samples`.
    max_outputs: int = 4 * 10**6
    min_samples: int = 1000
    # In units of the log posterior, for parameters with a standard error of about 1.
    gradient_tolerance: float = 0.02
    relative_tolerance: float = 1e-5  # Of the loss, from one iteration to the next.
    # Each member's values in a batch of samples, whose temporary arrays fit the CPU cache.
    batch_outputs: int = 8192
    # Where an insertion sort of the members' rows is the faster way to their median.
    max_insertion_members: int = 12
    min_insertion_samples: int = 1000


SETTINGS = WeightingSettings()

# The values of `weights_` and `correction_`.
type Weighting = tuple[np.ndarray, dict[str, float]]
# From the terms' weighted mean and the log temperature, to a negative log-likelihood and
# its gradients with respect to both.
type Loss = Callable[[np.ndarray, float], tuple[float, np.ndarray, float]]


def apply_weighting(
    weights: np.ndarray, correction: dict[str, float], outputs: MemberPredictions
) -> np.ndarray:
    """Return the ensemble's (n_outputs, n_samples) prediction."""
    _, n_outputs, n_samples = outputs.shape
    if n_samples == 1 and outputs.table.shape[1] > 1:
        return weight_one_sample(weights, correction, outputs.table)
    combined = np.empty((n_outputs, n_samples))
    for batch in generate_batches(n_samples, n_outputs, SETTINGS.batch_outputs):
        table = outputs.table[:, :, batch]
        if outputs.implied != NOT_IMPLIED:
            table = outputs.expand_classes(samples=batch)
        # Unlike a BLAS product, this rounds each sample the same way.
        mean = weights[0] * table[0]
        for weight, values in zip(weights[1:].tolist(), table[1:], strict=True):
            mean += weight * values
        if "median_weight" in correction:
            low, median, high = _compute_order_statistics(table[:, 0])
            mean += correction["median_weight"] * median
            combined[:, batch] = np.minimum(np.maximum(mean, low), high)
        else:
            mean += correction["smoothing"]
            mean **= 1 / correction["temperature"]
            combined[:, batch] = normalize_probabilities(mean)
    return combined


def _compute_order_statistics(table: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the minimum, median and maximum of (n_members, n_samples) values.

    A full sort is faster than `np.median`. For few members and many samples, an insertion
    sort of whole rows is several times as fast again.
    """
    n_members, n_samples = table.shape
    if (
        n_members > SETTINGS.max_insertion_members
        or n_samples < SETTINGS.min_insertion_samples
    ):
        by_sample = table.T.copy()
        by_sample.sort()
        ordered = list(by_sample.T)
    else:
        ordered = []
        for values in table:
            for index, smaller in enumerate(ordered):
                ordered[index] = np.minimum(smaller, values)
                values = np.maximum(smaller, values)
            ordered.append(values)
    median = (ordered[(n_members - 1) // 2] + ordered[n_members // 2]) / 2
    return ordered[0], median, ordered[-1]


def supports_weighting(metric: Metric | None) -> bool:
    """Return whether it is a squared error, an absolute error or the log loss."""
    losses = ("squared_error", "absolute_error", "log_loss")
    return metric is not None and metric.loss in losses


def fit_weighting(
    outputs: MemberPredictions, targets: Targets, n_effective: float, metric: Metric
) -> Weighting:
    """Fit the step for the loss of `metric`, on samples that count as `n_effective`."""
    n_members, n_classes, n_samples = outputs.shape
    max_samples = SETTINGS.max_outputs // (n_members * n_classes)
    max_samples = max(max_samples, SETTINGS.min_samples)
    if n_samples > max_samples:
        indices = draw_indices(n_samples, max_samples)
        outputs, targets = (
            outputs.select_samples(indices),
            targets.select_samples(indices),
        )
        n_effective *= max_samples / n_samples
    weights = targets.weights * (n_effective / targets.weights.sum())
    fit = _fit_classification if targets.n_classes else _fit_regression
    return fit(outputs, targets._replace(weights=weights), metric)


def _maximize_posterior(
    terms: np.ndarray, loss: Loss, n_effective: float
) -> tuple[np.ndarray, float]:
    """Return the weights of the rows of `terms`, and the log temperature."""
    precisions = np.full(len(terms) + 1, SETTINGS.logit_precision)
    precisions[-1] = SETTINGS.temperature_precision
    # L-BFGS needs far fewer steps in units of about each parameter's standard error.
    information = np.append(np.full(len(terms), 0.05 / len(terms) ** 2), 0.3)
    scales = 1 / np.sqrt(precisions + n_effective * information)

    def compute_weights(parameters: np.ndarray) -> np.ndarray:
        odds = np.exp(parameters[:-1] - parameters[:-1].max())
        return odds / odds.sum()

    def compute_objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = scaled * scales
        weights = compute_weights(parameters)
        value, mean_gradient, temperature_gradient = loss(
            weights @ terms, parameters[-1]
        )
        weight_gradient = terms @ mean_gradient
        gradient = precisions * parameters
        value += gradient @ parameters / 2
        gradient[:-1] += weights * (weight_gradient - weights @ weight_gradient)
        gradient[-1] += temperature_gradient
        return value, gradient * scales

    options = {"gtol": SETTINGS.gradient_tolerance, "ftol": SETTINGS.relative_tolerance}
    start = np.zeros(len(scales))
    result = minimize(
        compute_objective, start, jac=True, method="L-BFGS-B", options=options
    )
    parameters = result.x * scales
    return compute_weights(parameters), parameters[-1]


def _fit_regression(
    outputs: MemberPredictions, targets: Targets, metric: Metric
) -> Weighting:
    n_members = len(outputs.table)
    values = outputs.table[:, 0]
    # The median of one or two members is their mean.
    errors = np.empty((n_members + (n_members > 2), len(targets.y)))
    np.subtract(values, targets.y, out=errors[:n_members])
    for batch in generate_batches(len(targets.y), 1, SETTINGS.batch_outputs):
        errors[n_members:, batch] = _compute_order_statistics(
            errors[:n_members, batch]
        )[1]

    is_squared = metric.loss == "squared_error"
    low_slope, high_slope = metric.slopes
    asymmetry = (high_slope - low_slope) / (high_slope + low_slope)
    vote_errors = errors[:n_members].mean(axis=0)
    if is_squared:
        scale = np.sqrt(np.average(vote_errors**2, weights=targets.weights))
    else:
        scale = np.average(
            abs(vote_errors) + asymmetry * vote_errors, weights=targets.weights
        )

    def compute_loss(error: np.ndarray, _: float) -> tuple[float, np.ndarray, float]:
        """Assume normal errors, or else asymmetric Laplace errors, of width `scale`."""
        error /= scale
        if is_squared:
            losses, slopes = error**2 / 2, error
        else:
            magnitude = np.sqrt(error**2 + SETTINGS.corner_fraction**2)
            losses, slopes = (
                magnitude + asymmetry * error,
                error / magnitude + asymmetry,
            )
        return targets.weights @ losses, targets.weights * slopes / scale, 0.0

    weights = np.append(np.full(n_members, 1 / n_members), 0.0)
    if scale > 0 and n_members > 1:
        fitted, _ = _maximize_posterior(errors, compute_loss, targets.weights.sum())
        weights[: len(fitted)] = fitted
    return weights[:-1], {"median_weight": float(weights[-1])}


def _fit_classification(
    outputs: MemberPredictions, targets: Targets, metric: Metric
) -> Weighting:
    frequencies = targets.sum_class_weights() / targets.weights.sum()
    smoothing = float(SETTINGS.smoothing_fraction * frequencies[frequencies > 0].min())
    # Of two classes, one column determines both.
    table, y_true = select_scored_columns(outputs, targets)
    is_binary = targets.n_classes == 2
    is_brier = metric.loss == "squared_error"
    sample_weights = targets.weights
    if is_brier:  # Assume normal errors with the plain vote's variance.
        losses = ((table.mean(axis=0) - y_true) ** 2).sum(axis=0)
        variance = max(np.average(losses, weights=sample_weights), smoothing)
        sample_weights = sample_weights / variance

    def compute_loss(
        flat_mean: np.ndarray, log_temperature: float
    ) -> tuple[float, np.ndarray, float]:
        exponent = np.exp(-log_temperature)
        mean = flat_mean.reshape(y_true.shape) + smoothing
        # The logits are relative to the omitted class, if there is one.
        reference = 1 + 2 * smoothing - mean if is_binary else mean.max(axis=0)
        logits = np.minimum(exponent * np.log(mean / reference), SETTINGS.max_logit)
        proba = np.exp(logits)
        totals = proba.sum(axis=0) + is_binary
        proba /= totals
        errors = proba - y_true
        if is_brier:
            value = sample_weights @ (errors**2).sum(axis=0) / 2
            errors = proba * (errors - (proba * errors).sum(axis=0))
        else:
            value = sample_weights @ (np.log(totals) - (logits * y_true).sum(axis=0))
        logit_gradient = sample_weights * errors
        mean_gradient = logit_gradient / mean
        if is_binary:
            mean_gradient += logit_gradient / reference
        return value, exponent * mean_gradient.ravel(), -np.vdot(logit_gradient, logits)

    terms = table.reshape(len(table), -1)
    weights, log_temperature = _maximize_posterior(
        terms, compute_loss, targets.weights.sum()
    )
    limit = SETTINGS.max_temperature
    temperature = np.clip(np.exp(log_temperature), 1 / limit, limit)
    return weights, {"temperature": float(temperature), "smoothing": smoothing}


class FinalStep(NamedTuple):
    """A learned `correction`, a fitted `final_estimator`, or else the plain vote."""

    weights: np.ndarray
    correction: dict[str, Any] | None = None
    final_estimator: BaseEstimator | None = None
    decision_scale: float | None = None  # Of the final estimator; see `Member`.

    @classmethod
    def make_plain_vote(cls, n_members: int) -> Self:
        return cls(np.full(n_members, 1 / n_members))

    def combine_members(
        self,
        predictions: MemberPredictions,
        rule: CombinationRule,
        accuracies: np.ndarray,
        classes: np.ndarray,
        methods: ResponseMethod,
    ) -> MemberPredictions:
        """Return the ensemble's predictions, as those of a single member.

        The plain vote uses `rule` and `accuracies`; a final estimator uses the other two.
        """
        if self.final_estimator is not None:
            final = Member(FINAL_NAME, self.final_estimator, None, self.decision_scale)
            X = _make_meta_features(predictions)
            response = final.compute_response(X, classes, methods)
            y_pred = None if response.y_pred is None else response.y_pred[None]
            return MemberPredictions(
                final.convert_response(response)[None], labels=y_pred
            )
        if not self.correction:
            combined = Combiner(predictions, rule, accuracies).combine_all()
        elif is_kernel_correction(self.correction):
            table = predictions.expand_classes()
            combined = apply_kernel_correction(self.correction, table)
        else:
            combined = apply_weighting(self.weights, self.correction, predictions)
        return MemberPredictions(combined[None])


def _make_meta_features(predictions: MemberPredictions) -> np.ndarray:
    """Return a final estimator's X. Of two classes, it has only the second."""
    table = predictions.expand_classes()
    if table.shape[1] == 2:
        table = table[:, 1:]
    return np.ascontiguousarray(table.reshape(-1, table.shape[2]).T)


@dataclass(frozen=True)
class FinalStepFitter:
    """Fits the same kind of step for any mask over the pool.

    That is a clone of `final_estimator`, or else weights for the loss of `metric`, or else
    the plain vote. `y` and `fit_params` are for all samples of X.
    """

    validation: ValidationSet
    classes: np.ndarray
    y: np.ndarray
    metric: Metric | None = None
    final_estimator: BaseEstimator | None = None
    fit_params: Params | None = None

    def fit_step(self, mask: np.ndarray) -> FinalStep:
        if self.final_estimator is not None:
            return self._fit_final_estimator(self.validation.select_members(mask))
        if self.metric is None:
            return FinalStep.make_plain_vote(mask.sum())
        selected = self.validation.select_members(mask)
        weights, correction = fit_weighting(
            selected.predictions, selected.targets, selected.n_effective, self.metric
        )
        return FinalStep(weights, correction)

    def fit_baseline_step(
        self, name: str, mask: np.ndarray, *, limit_size: bool
    ) -> FinalStep:
        """Fit a step, or return the plain vote if `final_estimator` cannot be fitted."""
        is_too_large = limit_size and mask.sum() > MAX_STACKED_BASELINE_SIZE
        if self.final_estimator is None or not is_too_large:
            try:
                return self.fit_step(mask)
            except (ValueError, IndexError) as error:
                # A final estimator may require the selected number of columns.
                warn_user(f"The baseline {name!r} is a plain vote. {error}")
        return FinalStep.make_plain_vote(mask.sum())

    def has_lower_absolute_error(self, mask: np.ndarray, other: np.ndarray) -> bool:
        """Return whether `mask` is better by a standard error, once both have weights."""
        errors = []
        for candidate in (mask, other):
            selected = self.validation.select_members(candidate)
            weights, correction, *_ = self.fit_step(candidate)
            assert correction is not None
            y_pred = apply_weighting(weights, correction, selected.predictions)[0]
            errors.append(np.abs(y_pred - selected.targets.y))
        gains = errors[1] - errors[0]
        mean = np.average(gains, weights=selected.targets.weights)
        variance = np.average((gains - mean) ** 2, weights=selected.targets.weights)
        return bool(mean >= np.sqrt(variance / selected.n_effective))

    def _fit_final_estimator(self, selected: ValidationSet) -> FinalStep:
        X, indices = _make_meta_features(selected.predictions), selected.sample_indices
        fit_params = take_params(self.fit_params or {}, indices, len(self.y))
        final = Member(FINAL_NAME, self.final_estimator)
        final = final.fit_clone(X, self.y[indices], fit_params)
        response = final.compute_response(X, self.classes, ResponseMethod.PREDICT_PROBA)
        final = final.calibrate_scores(
            [response], selected.targets, selected.n_effective
        )
        return FinalStep.make_plain_vote(len(selected.predictions.table))._replace(
            final_estimator=final.estimator, decision_scale=final.decision_scale
        )
