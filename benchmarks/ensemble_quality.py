"""Test scores of the selected ensembles, and how often the colony finds the optimum."""

from itertools import product

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, RidgeCV

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    ExhaustiveEnsembleSelector,
)

from .helpers.data import CLASSIFICATION_SETS, REGRESSION_SETS
from .helpers.peers import compute_greedy_weights
from .helpers.pools import Pool, build_mixed_pool, build_strong_pool
from .helpers.scores import compute_brier_loss
from .helpers.tables import format_table, limit_cases, summarize_methods

DEFAULT = "skdasde, default"
PLAIN_VOTE = "skdasde, plain vote"
FORMATS = {"Difference": "+.4f", "Members": ".1f"}

# Each predict_with_* function returns test predictions, and the number of members used.


def predict_with_colony(pool: Pool, **params) -> tuple[np.ndarray, int]:
    X, y, groups = pool.validation
    if pool.validation.is_regression:
        colony = AntColonyEnsembleRegressor("precomputed", random_state=0, **params)
        predict = colony.fit(X, y, groups=groups).predict
    else:
        colony = AntColonyEnsembleSelector("precomputed", random_state=0, **params)
        predict = colony.fit(X, y, groups=groups).predict_proba
    return predict(pool.test.X), colony.support_.sum()


def predict_with_autogluon(pool: Pool) -> tuple[np.ndarray, int]:
    weights = compute_greedy_weights(pool.validation)
    return np.tensordot(weights, pool.test.X, (0, 1)), np.count_nonzero(weights)


def predict_with_stacking(pool: Pool) -> tuple[np.ndarray, int]:
    """Fit the default final estimator of scikit-learn's stacking on all members."""
    X, y, _ = pool.validation
    if pool.validation.is_regression:
        return RidgeCV().fit(X, y).predict(pool.test.X), X.shape[1]

    def make_meta_features(outputs):
        is_binary = outputs.shape[2] == 2
        return outputs[:, :, 1] if is_binary else outputs.reshape(len(outputs), -1)

    stacker = LogisticRegression(max_iter=1000).fit(make_meta_features(X), y)
    return stacker.predict_proba(make_meta_features(pool.test.X)), X.shape[1]


def predict_with_best_member(pool: Pool) -> tuple[np.ndarray, int]:
    X, y, _ = pool.validation
    is_regression = pool.validation.is_regression
    losses = (X.T - y) ** 2 if is_regression else y != X.argmax(axis=2).T
    return pool.test.X[:, losses.sum(axis=1).argmin()], 1


def predict_with_all_methods(pool: Pool) -> dict[str, tuple[np.ndarray, int]]:
    return {
        "Best member": predict_with_best_member(pool),
        "Whole pool": (pool.test.X.mean(axis=1), pool.test.X.shape[1]),
        "AutoGluon": predict_with_autogluon(pool),
        "Stacking": predict_with_stacking(pool),
        PLAIN_VOTE: predict_with_colony(pool, final_estimator=None),
        DEFAULT: predict_with_colony(pool),
    }


def compare_classifier_ensembles(quick: bool) -> str:
    """Compare test scores with AutoGluon's and stacking's, in classification."""
    names = limit_cases(CLASSIFICATION_SETS, quick)
    cases = [
        ("Mixed", build_mixed_pool, *case)
        for case in product(names, limit_cases(range(3), quick))
    ]
    cases += [("Strong", build_strong_pool, name, 0) for name in names]
    records = []
    for kind, build_pool, name, seed in cases:
        pool = build_pool(name, seed)
        y = pool.test.y
        for method, (y_proba, n_members) in predict_with_all_methods(pool).items():
            labels = np.arange(y_proba.shape[1])
            records.append(
                {
                    "Pools": kind,
                    "Method": method,
                    "dataset": name,
                    "Brier loss": compute_brier_loss(y, y_proba),
                    "Log loss": metrics.log_loss(y, y_proba.clip(0, 1), labels=labels),
                    "Accuracy": np.mean(y_proba.argmax(axis=1) == y),
                    "Members": n_members,
                }
            )
    summary = summarize_methods(records, ["Pools", "Method"], "Brier loss", DEFAULT)
    return format_table(summary, FORMATS, ".4f")


def compare_regressor_ensembles(quick: bool) -> str:
    """Compare test errors with AutoGluon's and stacking's, in regression."""
    losses = {
        "RMSE": metrics.root_mean_squared_error,
        "MAE": metrics.mean_absolute_error,
    }
    records = []
    for name, seed in limit_cases(list(product(REGRESSION_SETS, range(2))), quick):
        pool = build_mixed_pool(name, seed)
        predictions = predict_with_all_methods(pool)
        predictions["skdasde, absolute error"] = predict_with_colony(
            pool, scoring="neg_mean_absolute_error"
        )
        y_baseline, _ = predictions["Best member"]
        for method, (y_pred, n_members) in predictions.items():
            relative_losses = {
                loss_name: loss(pool.test.y, y_pred) / loss(pool.test.y, y_baseline)
                for loss_name, loss in losses.items()
            }
            labels = {"Method": method, "dataset": name}
            records.append(labels | relative_losses | {"Members": n_members})
    summary = summarize_methods(records, ["Method"], "RMSE", DEFAULT)
    return format_table(summary, FORMATS | {"Difference": "+.3f"}, ".3f")


def generate_difficult_pools(quick: bool):
    """Yield the case, data set and pool where a learnt final estimator could overfit."""
    names = limit_cases(CLASSIFICATION_SETS, quick)
    for name, seed in product(names, range(2)):
        validation, test = build_mixed_pool(name, seed)
        small = validation.select_samples(slice(40))
        if len(set(small.y)) == validation.X.shape[2]:
            yield "40 samples", name, Pool(small, test)
    rng = np.random.default_rng(0)
    for name in names:
        shuffled = [
            part._replace(y=rng.permutation(part.y))
            for part in build_mixed_pool(name, 0)
        ]
        yield "Shuffled labels", name, Pool(*shuffled)
    binary_names = ["german", "ada", "pima", "yeast1", "mammographic", "australian"]
    for name in limit_cases(binary_names, quick):
        yield "8% positives", name, build_mixed_pool(name, 0, positive_fraction=0.08)


def compare_final_estimators(quick: bool) -> str:
    """Check the default final_estimator with few samples, noise and rare positives."""
    records = []
    for case, name, pool in generate_difficult_pools(quick):
        final_estimators = {"``None``": None, '``"auto"``': "auto"}
        if case == "8% positives":
            balanced = LogisticRegression(class_weight="balanced")
            final_estimators["Balanced logistic"] = balanced
        for label, final_estimator in final_estimators.items():
            y_proba, _ = predict_with_colony(pool, final_estimator=final_estimator)
            records.append(
                {
                    "Case": case,
                    "Final estimator": label,
                    "dataset": name,
                    "Brier loss": compute_brier_loss(pool.test.y, y_proba),
                    "Balanced accuracy": metrics.balanced_accuracy_score(
                        pool.test.y, y_proba.argmax(axis=1)
                    ),
                }
            )
    keys = ["Case", "Final estimator"]
    summary = summarize_methods(records, keys, "Brier loss", "``None``")
    return format_table(summary, FORMATS, ".4f")


def count_colony_optima(quick: bool) -> str:
    """Count the colony's runs that reach the exhaustive search's optimum."""
    objectives = [
        ("Default", 28, {}),
        ("Accuracy", 22, {"scoring": "accuracy"}),
        ("Disagreement", 22, {"diversity": "disagreement"}),
        (
            "Q statistic, ``min_score=None``",
            22,
            {"diversity": "q_statistic", "min_score": None},
        ),
    ]
    records = []
    for name, (label, n_members, params) in product(
        limit_cases(CLASSIFICATION_SETS, quick), objectives
    ):
        outputs, y, _ = build_mixed_pool(name, 0).validation
        X = outputs[:, :n_members]
        exhaustive = ExhaustiveEnsembleSelector("precomputed", **params).fit(X, y)
        optimum = exhaustive.results_["objective"][0]
        for seed in range(3):
            colony = AntColonyEnsembleSelector(
                "precomputed", random_state=seed, **params
            )
            is_optimal = colony.fit(X, y).results_["objective"][0] == optimum
            records.append(
                {
                    "Objective": label,
                    "Members": n_members,
                    "Runs": 1,
                    "Optimal": int(is_optimal),
                }
            )
    counts = pd.DataFrame(records).groupby(["Objective", "Members"], sort=False).sum()
    return format_table(counts.reset_index())
