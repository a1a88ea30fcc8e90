"""Logistic regression with an L2 penalty, solved to convergence.

The estimator stops at `tol` or `max_iter`. A fold on which that could leave it far from the
converged model is refitted.
"""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_class_weight

from ..._utils.arrays import generate_batches
from .base import (
    FoldData,
    Predictions,
    SubsetBatch,
    SubsetSolver,
    Workload,
    find_tied_subsets,
)
from .columns import compute_max_abs, copy_transposed, write_transposed
from .gram import apply_coefs
from .newton import LogLoss, NewtonLimits, fit_subsets


@dataclass(frozen=True)
class LogisticSettings:
    """The values of `NewtonLimits`, which describes them, and the limits on time."""

    # The loosest supported parameters, which are scikit-learn's defaults.
    max_tol: float = 1e-4
    min_max_iter: int = 100
    # `logit_tol` is the estimator's `tol`, clipped to this range.
    min_logit_tol: float = 1e-10
    max_logit_tol: float = 1e-5
    max_drift: float = 0.2
    min_hessian_steps: int = 5
    max_hessian_steps: int = 16
    max_gradients: int = 80
    # The estimator's logit error, over sqrt(n_train) since a score averages over samples.
    max_scaled_logit_error: float = 0.03
    # The number of random gradients from which that error is estimated.
    n_final_gradients: int = 3
    # L-BFGS needs iterations in proportion to the square root of the condition number.
    max_condition_per_squared_iteration: float = 0.5
    max_tile_size: int = 512
    # Each row of a tile fills whole SIMD registers.
    tile_alignment: int = 16
    # Ctrl-C waits for a kernel call, which fits several subsets or at least one.
    max_call_nanoseconds: int = 5 * 10**7
    max_subset_nanoseconds: int = 5 * 10**8
    # A long search needs this speed-up on half-size subsets, up to `max_search_size`
    # columns. With a smaller penalty, many of its folds would be refitted.
    min_search_speedup: float = 3.0
    max_search_size: int = 32
    min_search_penalty: float = 0.25


SETTINGS = LogisticSettings()
# With an L2 penalty, "auto" means "lbfgs". The coordinate descent solvers stop further
# from convergence than these.
SOLVER_NAMES = ("auto", "lbfgs", "newton-cg", "newton-cholesky")


class LogisticSolver(SubsetSolver):
    """Fits every subset from the same start, so that no result depends on the batch."""

    estimator_types = (LogisticRegression,)
    # `supports_params` checks those of the second row.
    free_params = (
        *("class_weight", "fit_intercept", "n_jobs", "random_state", "warm_start"),
        *("C", "alpha", "penalty", "solver", "tol"),
    )
    positive_params = ("max_iter",)
    probe_params: ClassVar[dict[str, Any]] = {"solver": "newton-cholesky", "tol": 1e-12}
    supports_sample_weight = True
    is_iterative = True
    requires_scaler = True
    shares_steps_with_refits = True

    def __init__(
        self, estimator: LogisticRegression, fold: FoldData, workload: Workload | None
    ) -> None:
        super().__init__(estimator, fold, workload)
        self.n_train = len(fold.y_train)
        self.n_classes = int(fold.y_train.max()) + 1
        weights = _compute_weights(estimator, fold)
        self.loss = None if weights is None else _make_loss(estimator, fold, weights)
        X_test = np.asarray(fold.X_test, float)
        self.XT_test = copy_transposed(X_test)
        tol, max_iter = float(estimator.tol), float(estimator.max_iter)
        max_n_params = (X_test.shape[1] + 1) * (self.n_classes - 1)
        # The first rows, which a subset uses, are the same for any `max_n_params`.
        shape = (max_n_params, SETTINGS.n_final_gradients)
        is_positive = np.random.default_rng(0).random(shape) < 0.5
        self.limits = NewtonLimits(
            logit_tol=min(max(tol, SETTINGS.min_logit_tol), SETTINGS.max_logit_tol),
            max_inputs=np.maximum(compute_max_abs(X_test), 1),
            max_drift=SETTINGS.max_drift,
            min_hessian_steps=SETTINGS.min_hessian_steps,
            max_hessian_steps=SETTINGS.max_hessian_steps,
            max_gradients=SETTINGS.max_gradients,
            max_condition=SETTINGS.max_condition_per_squared_iteration * max_iter**2,
            max_logit_error=SETTINGS.max_scaled_logit_error * self.n_train**0.5,
            final_gradients=np.where(is_positive, tol, -tol),
        )

    @classmethod
    def supports_params(cls, estimator: LogisticRegression) -> bool:
        return (
            super().supports_params(estimator)
            and estimator.solver in SOLVER_NAMES
            and getattr(estimator, "penalty", "l2") in ("l2", "deprecated")
            and 0 < _get_penalty(estimator) < np.inf
            and isinstance(estimator.tol, Real)
            and float(estimator.tol) <= SETTINGS.max_tol
            and estimator.max_iter >= SETTINGS.min_max_iter
        )

    @classmethod
    def estimate_memory_usage(cls, workload: Workload) -> int:
        # Refits hold a second copy of the fold.
        return 2 * (workload.n_train + workload.n_test) * workload.n_features

    @classmethod
    def is_faster_than_refit(cls, workload: Workload, dtype: np.dtype) -> bool:
        sizes = workload.subset_sizes
        return sizes is None or bool(_should_solve(workload.n_train, sizes, 2).any())

    @classmethod
    def supports_long_search(
        cls, estimator: LogisticRegression, workload: Workload, n_classes: int
    ) -> bool:
        sizes = np.array([min(workload.n_features // 2, SETTINGS.max_search_size)])
        speedup = SETTINGS.min_search_speedup
        is_fast = _should_solve(workload.n_train, sizes, n_classes, speedup).all()
        return bool(is_fast) and _get_penalty(estimator) >= SETTINGS.min_search_penalty

    def _predict_subsets(self, subsets: SubsetBatch) -> Predictions:
        should_solve = _should_solve(self.n_train, subsets.sizes, self.n_classes)
        subsets = subsets.clear_subsets(~should_solve)
        logits, is_exact = self._compute_logits(subsets)
        if self.n_classes == 2:
            decision_scores = np.concatenate([-logits, logits], axis=1)
            positive_proba = expit(logits)
            y_proba = np.concatenate([1 - positive_proba, positive_proba], axis=1)
        else:
            decision_scores = np.concatenate([0 * logits[:, :1], logits], axis=1)
            decision_scores -= decision_scores.mean(axis=1, keepdims=True)
            y_proba = softmax(decision_scores, axis=1)
        has_ties = find_tied_subsets(y_proba)
        return Predictions(y_proba, is_exact, decision_scores, has_ties)

    def _compute_logits(self, subsets: SubsetBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return the test logits against class 0, and which subsets were solved."""
        columns, starts = subsets.columns, subsets.starts
        coefs = np.zeros((self.n_classes - 1, len(columns)))
        intercepts = np.zeros((len(subsets), self.n_classes - 1))
        is_solved = np.zeros(len(subsets), bool)
        if self.loss is not None:
            cost = _estimate_solver_time(self.n_train, subsets.sizes, self.n_classes)
            max_cost = SETTINGS.max_call_nanoseconds
            for batch in generate_batches(len(subsets), int(cost.max()), max_cost):
                fit_subsets(
                    self.loss,
                    self.limits,
                    columns,
                    starts[batch.start : batch.stop + 1],
                    coefs,
                    intercepts[batch],
                    is_solved[batch],
                )
        logits = apply_coefs(columns, starts, coefs, self.XT_test)
        return logits + intercepts[:, :, None], is_solved


def _get_penalty(estimator: LogisticRegression) -> float:
    """Return `alpha`, which replaces ``1 / C`` in scikit-learn 1.10, or NaN if invalid."""
    alpha, C = getattr(estimator, "alpha", 1.0), getattr(estimator, "C", "deprecated")
    if not isinstance(alpha, Real):
        return np.nan
    if not isinstance(C, Real):
        return float(alpha)
    return 1 / float(C) if float(C) > 0 and alpha == 1 else np.nan


def _compute_weights(
    estimator: LogisticRegression, fold: FoldData
) -> np.ndarray | None:
    """Multiply sample and class weights. Return None unless the latter are positive."""
    weights = fold.get_weights()
    if estimator.class_weight is None or fold.classes is None:
        return weights
    try:
        class_weights = compute_class_weight(
            estimator.class_weight,
            classes=fold.classes,
            y=fold.classes[fold.y_train],
            sample_weight=weights,
        )
    except TypeError, ValueError:  # Each subset's own fit will report its error.
        return None
    is_valid = (class_weights > 0) & np.isfinite(class_weights)
    return weights * class_weights[fold.y_train] if is_valid.all() else None


def _make_loss(
    estimator: LogisticRegression, fold: FoldData, weights: np.ndarray
) -> LogLoss:
    total_weight = float(weights.sum())
    weights = weights / total_weight
    n_logits = fold.y_train.max()
    targets = (fold.y_train[:, None] == np.arange(1, n_logits + 1)) * weights[:, None]
    # With more than two classes, the estimator penalizes coefficients that sum to zero.
    metric = np.eye(n_logits) - (1 / (n_logits + 1) if n_logits > 1 else 0)
    priors = np.bincount(fold.y_train, weights)
    return LogLoss(
        tiles=_split_into_tiles(fold.X_train),
        weights=_split_into_tiles(weights[:, None])[0],
        targets=_split_into_tiles(targets).transpose(1, 0, 2).copy(),
        penalty=_get_penalty(estimator) / total_weight,
        metric=metric,
        fit_intercept=bool(estimator.fit_intercept),
        prior_logits=np.log(priors[1:] / priors[0]),
    )


def _split_into_tiles(X: np.ndarray) -> np.ndarray:
    """Return ``X.T``, padded with zeros, in shape (n_columns, n_tiles, tile_size)."""
    n_tiles = -(-len(X) // SETTINGS.max_tile_size)
    alignment = SETTINGS.tile_alignment
    tile_size = -(-len(X) // (n_tiles * alignment)) * alignment
    XT = np.zeros((X.shape[1], n_tiles * tile_size))
    write_transposed(X, XT)
    return XT.reshape(-1, n_tiles, tile_size)


def _estimate_solver_time(
    n_train: int, sizes: np.ndarray, n_classes: int
) -> np.ndarray:
    """Estimate the nanoseconds of `fit_subsets` for each size, from measured times."""
    n_params = (sizes + 1.0) * (n_classes - 1)
    time_per_sample = n_params * (7 + 0.1 * sizes + 0.01 * n_params)
    return n_train * time_per_sample + 0.15 * n_params**3


def _estimate_refit_time(n_train: int, sizes: np.ndarray, n_classes: int) -> np.ndarray:
    """Estimate the nanoseconds of the fastest refits, which are on uncorrelated columns."""
    n_params = (sizes + 1.0) * (n_classes - 1)
    return 2e6 + 2e5 * n_classes + n_train * (150 * n_classes + 4 * n_params)


def _should_solve(
    n_train: int, sizes: np.ndarray, n_classes: int, min_speedup: float = 1.0
) -> np.ndarray:
    """Return for each size whether the solver beats a refit, and does not block Ctrl-C."""
    max_time = _estimate_refit_time(n_train, sizes, n_classes) / min_speedup
    max_time = np.minimum(max_time, SETTINGS.max_subset_nanoseconds)
    return _estimate_solver_time(n_train, sizes, n_classes) < max_time
