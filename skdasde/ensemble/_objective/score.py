"""The exact score of a subset, by a compiled metric or by a scorer in Python."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ..._metrics import (
    METRICS,
    Metric,
    PrecomputedClassifier,
    PrecomputedRegressor,
    Scorer,
    Targets,
    find_top_class,
)
from ..._utils.arrays import CACHE_VALUE_COUNT, generate_batches
from ..._utils.deadline import Deadline
from ..._utils.routing import Params
from ..._utils.validation import warn_user
from .._combiners import Combiner
from .gram import compute_error_matrix, evaluate_quadratic_forms

# After this many failures and no score, the scorer's error is raised.
MAX_INITIAL_FAILURES = 1000


def compute_smoothed_accuracies(
    y_pred: np.ndarray, targets: Targets, n_samples: float
) -> np.ndarray:
    """Return each member's accuracy with add-one smoothing, so that it is never 0 or 1."""
    correct = np.array([targets.weights[row == targets.y].sum() for row in y_pred])
    total = targets.weights.sum()
    sample_weight = total / n_samples
    return (correct + sample_weight) / (total + 2 * sample_weight)


class SubsetScorer:
    """Scores the combined predictions of subsets of the members.

    If the combiner is a plain mean, the squared error comes from `error_matrix`, unless
    `deadline` expired before that was complete.
    """

    def __init__(
        self,
        combiner: Combiner,
        targets: Targets,
        metric: Metric | CandidateScorer,
        deadline: Deadline,
    ) -> None:
        self.combiner = combiner
        self.targets = targets
        self.metric = metric
        self.n_members = combiner.outputs.shape[0]
        self.error_matrix = None
        if combiner.rule.is_average:
            self.error_matrix = compute_error_matrix(combiner.terms, targets, deadline)
        # Whether the score follows from the squared error, and so from `error_matrix`.
        self.is_squared = isinstance(metric, Metric) and metric.loss == "squared_error"
        self.is_quadratic = self.is_squared and self.error_matrix is not None
        self.member_scores, self.member_squared_scores = self.score_subsets(
            np.eye(self.n_members, dtype=bool)
        )

    def score_subsets(self, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each mask's score, with -inf for NaN, and minus its squared error."""
        scores = np.empty(len(masks))
        if self.error_matrix is None:
            squared_scores = np.empty(len(masks))
        else:
            squared_scores = evaluate_quadratic_forms(masks, self.error_matrix, True)
        if self.is_quadratic:
            return self.convert_loss(squared_scores), squared_scores

        _, n_outputs, n_samples = self.combiner.outputs.shape
        squared_metric = METRICS[
            "neg_brier_score" if self.targets.n_classes else "neg_mean_squared_error"
        ]
        n_values = 2 * n_outputs * n_samples  # The predictions, and a temporary array.
        for batch in generate_batches(len(masks), n_values, CACHE_VALUE_COUNT):
            combined = self.combiner(masks[batch])
            if self.error_matrix is None:
                squared_scores[batch] = self._apply_metric(squared_metric, combined)
            if not isinstance(self.metric, Metric):
                scores[batch] = list(
                    map(self.metric, masks[batch], combined, strict=True)
                )
            elif not self.is_squared:
                scores[batch] = self._apply_metric(self.metric, combined)
        if self.is_squared:
            return self.convert_loss(squared_scores), squared_scores
        return np.where(np.isnan(scores), -np.inf, scores), squared_scores

    def convert_loss(self, values: np.ndarray) -> np.ndarray:
        """Convert minus the mean loss to the score, if the metric has such a conversion."""
        if isinstance(self.metric, Metric) and self.metric.convert_loss:
            return self.metric.convert_loss(values, self.targets)
        return values

    def _apply_metric(self, metric: Metric, combined: np.ndarray) -> np.ndarray:
        match metric.response:
            case "labels":
                return metric.score(find_top_class(combined), self.targets)
            case "values":
                return metric.score(combined[:, 0], self.targets)
        return metric.score(combined, self.targets)


@dataclass
class CandidateScorer:
    """Calls a Python `scorer` on a subset, presented as a fitted estimator.

    `make_ensemble` returns the selector that has a given mask as its result.
    """

    scorer: Scorer
    X: Any
    y: Any
    params: Params
    classes: np.ndarray
    make_ensemble: Callable[[np.ndarray], BaseEstimator]
    has_score: bool = False
    failure_count: int = 0
    first_failure: str = ""
    owner_pid: int = field(default_factory=os.getpid)

    def __call__(self, mask: np.ndarray, combined: np.ndarray) -> float:
        """Return the score, or NaN if the scorer raises."""
        try:
            score = self.call_scorer(mask, combined)
        except Exception as error:
            self.failure_count += 1
            if not self.has_score and self.failure_count >= MAX_INITIAL_FAILURES:
                raise
            if not self.first_failure:
                self.first_failure = f"{type(error).__name__}: {error}"
                if os.getpid() != self.owner_pid:  # The owner never sees this copy.
                    self.warn_if_any_failed()
            return np.nan
        self.has_score = True
        return score

    def warn_if_any_failed(self) -> None:
        if self.first_failure:
            warn_user(
                "scoring raised for some ensembles, which rank last. The first error "
                f"was {self.first_failure}"
            )

    def call_scorer(self, mask: np.ndarray, combined: np.ndarray) -> float:
        """Score `mask`, whose (n_outputs, n_samples) predictions for X are `combined`."""
        proxy: _ProxyEstimator
        if len(self.classes):
            proxy = _ProxyClassifier(self.classes, combined)
        else:
            proxy = _ProxyRegressor(combined[0])
        proxy.X_validation = self.X
        proxy.make_ensemble = partial(self.make_ensemble, mask)
        return float(self.scorer(proxy, self.X, self.y, **self.params))


class _ProxyEstimator:
    """Has stored predictions for `X_validation`, and delegates all else to the ensemble."""

    X_validation: Any
    make_ensemble: Callable[[], BaseEstimator]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("decision_function", "make_ensemble"):
            raise AttributeError(name)
        return getattr(self.make_ensemble(), name)


class _ProxyClassifier(_ProxyEstimator, PrecomputedClassifier):
    def predict_proba(self, X: Any) -> np.ndarray:
        if X is self.X_validation:
            return super().predict_proba(X)
        return self.make_ensemble().predict_proba(X)


class _ProxyRegressor(_ProxyEstimator, PrecomputedRegressor):
    def predict(self, X: Any) -> np.ndarray:
        if X is self.X_validation:
            return super().predict(X)
        return self.make_ensemble().predict(X)
