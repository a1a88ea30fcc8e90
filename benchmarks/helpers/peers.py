"""Other libraries' ensemble and feature selection. Each is imported on first use."""

import logging
import random
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.dummy import DummyRegressor

from skdasde import cross_val_subsets

from .data import Dataset

N_GREEDY_STEPS = 25
N_PARTICLES = 30


def get_fastest_metric(name: str):
    """Return TabArena's compiled scorer for AutoGluon if there is one, else AutoGluon's."""
    from autogluon.core.metrics import accuracy, average_precision
    from tabarena.metrics._fast_log_loss import fast_log_loss
    from tabarena.metrics._fast_rmse import fast_rmse
    from tabarena.metrics._fast_roc_auc import fast_roc_auc_cpp

    return {
        "accuracy": accuracy,
        "average_precision": average_precision,
        "neg_log_loss": fast_log_loss,
        "rmse": fast_rmse,
        "roc_auc": fast_roc_auc_cpp,
    }[name]


def prepare_greedy_selection(X: np.ndarray, y: np.ndarray, metric) -> Callable:
    """Return a function that fits AutoGluon's greedy selection on converted outputs."""
    from autogluon.core.models.greedy_ensemble.ensemble_selection import (
        EnsembleSelection,
    )

    if y.dtype.kind == "f":
        problem_type = "regression"
    else:
        problem_type = "binary" if X.ndim == 2 else "multiclass"
    outputs = X.swapaxes(0, 1).copy()
    if hasattr(metric, "preprocess_bulk"):
        y, outputs = metric.preprocess_bulk(y, outputs)
    return lambda: EnsembleSelection(N_GREEDY_STEPS, problem_type, metric).fit(
        outputs, y
    )


def compute_greedy_weights(validation: Dataset) -> np.ndarray:
    """Return AutoGluon's member weights, for its default log loss or RMSE."""
    from autogluon.core.metrics import log_loss, root_mean_squared_error

    metric = root_mean_squared_error if validation.is_regression else log_loss
    return prepare_greedy_selection(validation.X, validation.y, metric)().weights_


class SubsetScorer:
    """Cross-validated accuracy of feature subsets, with a log of the distinct subsets.

    The peers' searches call this in place of `cross_val_score`. They make the same
    choices, in far less time.
    """

    def __init__(self, estimator, train: Dataset, folds: list):
        self.estimator = estimator
        self.train = train
        self.folds = folds
        self.n_features = train.X.shape[1]
        self.n_requests = 0
        self.scores: dict[bytes, float] = {}

    def score_masks(self, masks: np.ndarray) -> np.ndarray:
        """Return the mean accuracy of each mask, or 0 if it is empty or its fit fails."""
        self.n_requests += len(masks)
        new_masks = [
            mask for mask in masks if mask.any() and mask.tobytes() not in self.scores
        ]
        if new_masks:
            X, y, _ = self.train
            scores = cross_val_subsets(self.estimator, X, y, new_masks, cv=self.folds)
            for mask, score in zip(new_masks, scores.mean(axis=1), strict=True):
                self.scores[mask.tobytes()] = np.nan_to_num(score)
        return np.array([self.scores.get(mask.tobytes(), 0.0) for mask in masks])

    def get_log(self, max_subsets: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the first `max_subsets` distinct masks, and their scores."""
        masks = np.array([np.frombuffer(key, bool) for key in self.scores])
        return masks[:max_subsets], np.array(list(self.scores.values()))[:max_subsets]


def run_genetic_search(scorer: SubsetScorer, max_subsets: int, seed: int) -> tuple:
    """Run sklearn-genetic-opt's feature selection, and return the scorer's log."""
    from sklearn_genetic import GAFeatureSelectionCV
    from sklearn_genetic.callbacks.base import BaseCallback

    class BudgetCallback(BaseCallback):
        def on_step(self, record=None, logbook=None, estimator=None):
            # A narrow table has too few distinct subsets, so repeats are limited too.
            return (
                len(scorer.scores) >= max_subsets
                or scorer.n_requests >= 3 * max_subsets
            )

    # The peer gets a table of column indices, from which its scorer reads the subset.
    column_indices = np.arange(scorer.n_features, dtype=float)

    def score_columns(estimator, X, y):
        return scorer.score_masks(np.isin(column_indices, X[0])[None])[0]

    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002 (the peer uses the global generators)
    search = GAFeatureSelectionCV(
        DummyRegressor(),
        cv=[(np.array([0, 1]), np.array([2, 3]))],
        scoring=score_columns,
        generations=200,
        verbose=False,
    )
    with redirect_stdout(None):
        X = np.tile(column_indices, (4, 1))
        search.fit(X, np.arange(4.0), callbacks=BudgetCallback())
    return scorer.get_log(max_subsets)


def run_swarm_search(scorer: SubsetScorer, max_subsets: int, seed: int) -> tuple:
    """Run pyswarms' binary particle swarm, and return the scorer's log."""
    logging.disable()
    # pyswarms creates report.log in the working directory.
    with TemporaryDirectory() as directory, chdir(directory):
        from pyswarms.discrete import BinaryPSO

        np.random.seed(seed)  # noqa: NPY002 (the peer uses the global generator)
        options = {"c1": 2.0, "c2": 2.0, "w": 0.9, "k": N_PARTICLES, "p": 2}
        search = BinaryPSO(
            N_PARTICLES, scorer.n_features, options, velocity_clamp=(-4, 4)
        )
    search.optimize(
        lambda positions: -scorer.score_masks(positions > 0),
        iters=-(-max_subsets // N_PARTICLES),
        verbose=False,
    )
    return scorer.get_log(max_subsets)


def run_forward_selection(scorer: SubsetScorer) -> np.ndarray:
    """Return the mask of `SequentialFeatureSelector`'s algorithm, scoring steps in batches.

    It selects half of the features, as that class does by default. Above 60 features it
    stops once a step gains less than 1e-4, as with `tol=1e-4`.
    """
    min_gain = 1e-4 if scorer.n_features > 60 else -np.inf
    mask, best_score = np.zeros(scorer.n_features, bool), -np.inf
    for _ in range(scorer.n_features // 2):
        candidates = mask | np.eye(scorer.n_features, dtype=bool)[~mask]
        scores = scorer.score_masks(candidates)
        if scores.max() - best_score < min_gain:
            break
        mask, best_score = candidates[scores.argmax()], scores.max()
    return mask
