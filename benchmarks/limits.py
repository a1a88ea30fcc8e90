"""Time and memory at the documented limits, with two jobs, and on the first fit."""

import os
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import clone

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleSelector,
)

from .helpers.data import load_dataset
from .helpers.models import ESTIMATORS, convert_target
from .helpers.simulation import (
    simulate_probabilities,
    simulate_regression_outputs,
    simulate_table,
)
from .helpers.tables import format_table, limit_cases
from .helpers.timing import measure_seconds, profile_call, run_in_subprocess

N_SIGNAL_FEATURES = 3
PROFILE_FORMATS = {"Seconds": ".1f", "Peak GB": ".1f", "Ctrl-C delay, s": ".1f"}
FIRST_FIT_SCRIPT = """
from time import perf_counter
import numpy as np
from sklearn.naive_bayes import GaussianNB
from skdasde import *
X, y = np.random.default_rng(0).random((200, 20)), np.arange(200) % 2
start = perf_counter()
{estimator}.fit(X, y)
print(perf_counter() - start)
"""


def format_params(params: dict) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in params.items())
    return f"``{arguments}``".replace("'", '"') if params else "Default"


def simulate_sliding_pool(n_members: int, n_samples: int, n_classes: int) -> tuple:
    """Return a huge pool as a view: each member reads one array at another offset."""
    window_size = (n_members - 1) * n_classes + 1
    indices = np.arange(n_samples + window_size - 1)
    y_proba = np.random.default_rng(0).random((len(indices), n_classes), np.float32)
    y_proba[indices, indices % n_classes] += 0.3
    y_proba /= y_proba.sum(axis=1, keepdims=True)
    windows = sliding_window_view(y_proba, window_size, axis=0)
    X = windows[:, :, ::n_classes].swapaxes(1, 2)
    return X[:, :, 1] if n_classes == 2 else X, indices[:n_samples] % n_classes


def profile_colony(simulate_pool, shape: tuple, params: dict) -> dict:
    is_regression = simulate_pool is simulate_regression_outputs
    colony_type = (
        AntColonyEnsembleRegressor if is_regression else AntColonyEnsembleSelector
    )
    colony = colony_type("precomputed", random_state=0, **params)
    # A small fit loads the kernels.
    small_shape = (50, 1000, *np.minimum(shape[2:], 3))
    clone(colony).set_params(max_time=None).fit(*simulate_pool(*small_shape))
    X, y = simulate_pool(*shape)
    n_classes = "Regression" if is_regression else f"{y.max() + 1:,}"
    return {
        "Members": shape[0],
        "Samples": shape[1],
        "Classes": n_classes,
        "Parameters": format_params(params),
    } | profile_call(partial(colony.fit, X, y))


def profile_ensemble_limits(quick: bool) -> str:
    """Measure colonies at the limits on members and outputs. This needs 12 GB."""
    cases = [
        (simulate_probabilities, (10_000, 1000), {}),
        (simulate_regression_outputs, (10_000, 1000), {}),
        (simulate_probabilities, (10_000, 1000), {"diversity": "disagreement"}),
        (simulate_probabilities, (10_000, 1000), {"max_time": 1}),
        (simulate_probabilities, (1000, 100_000), {}),
        (simulate_probabilities, (1000, 100_000), {"max_time": 1}),
        (simulate_sliding_pool, (1000, 1_000_000, 2), {"max_size": 20}),
        (simulate_sliding_pool, (5, 10_000, 10_000), {}),
    ]
    if quick:
        cases = [(simulate_sliding_pool, (20, 1000, 3), {})]
    records = [run_in_subprocess(profile_colony, *case) for case in cases]
    return format_table(records, PROFILE_FORMATS)


def profile_feature_fit(selector_type: type, name: str, shape: tuple, params: dict):
    estimator = ESTIMATORS[name]
    X, y, _ = simulate_table(*shape, coefficients=[1] * N_SIGNAL_FEATURES)
    y = convert_target(y, estimator)
    # A small fit loads the kernels.
    selector_type(estimator, cv=2).fit(X[:100, :4], y[:100])
    selector = selector_type(estimator, random_state=0, **params)
    is_importance = selector_type is CAVariableImportance
    record = {
        "Estimator": name,
        "Samples": shape[0],
        "Features": shape[1],
        "Parameters": "Importance" if is_importance else format_params(params),
    } | profile_call(partial(selector.fit, X, y))
    return record | {"Found": selector.support_[-N_SIGNAL_FEATURES:].sum()}


def profile_feature_limits(quick: bool) -> str:
    """Measure the feature estimators at the limits on features."""
    widest = (200, 20_000)
    ten_features = {"max_features": 10}
    selector_cases = [
        ("Naive Bayes", widest, {}),
        ("Naive Bayes", widest, ten_features),
        ("Naive Bayes", (1000, 20_000), ten_features),
        ("Nearest neighbours", widest, ten_features),
        ("Logistic regression", widest, ten_features),
        ("Random forest", widest, ten_features),
        ("Ridge", (10_000, 2000), ten_features),
        ("LDA", (2000, 2048), {"max_time": 1}),
        ("Random forest", (2000, 2048), {"max_time": 1}),
    ]
    cases = [(CoveringArrayFeatureSelector, *case) for case in selector_cases]
    cases.append((CAVariableImportance, "Naive Bayes", (200, 5000), {}))
    if quick:
        cases = [(CoveringArrayFeatureSelector, "Naive Bayes", (200, 20), {})]
    records = [run_in_subprocess(profile_feature_fit, *case) for case in cases]
    return format_table(records, PROFILE_FORMATS)


def time_two_jobs(quick: bool) -> str:
    """Time fits with n_jobs=2 beside n_jobs=1."""
    wdbc = load_dataset("wdbc")[:2]
    make_selector = partial(CoveringArrayFeatureSelector, random_state=0)
    cases = [
        ("Feature search, naive Bayes", make_selector(ESTIMATORS["Naive Bayes"]), wdbc),
        (
            "Feature search, SVM, ``refinement_budget=300``",
            make_selector(ESTIMATORS["SVM"], refinement_budget=300),
            wdbc,
        ),
        (
            "Exhaustive, accuracy, 28 members, 1,000 samples",
            ExhaustiveEnsembleSelector("precomputed", scoring="accuracy"),
            simulate_probabilities(28, 1000),
        ),
        (
            "Colony, ROC AUC, 300 members, 100,000 samples",
            AntColonyEnsembleSelector("precomputed", scoring="roc_auc", random_state=0),
            simulate_probabilities(300, 100_000),
        ),
    ]
    records = []
    for label, estimator, (X, y) in limit_cases(cases, quick):
        # The warm-up run with two jobs also starts the workers.
        parallel_seconds, serial_seconds = (
            measure_seconds(
                partial(clone(estimator).set_params(n_jobs=n_jobs).fit, X, y),
                warm_up=n_jobs == 2,
            )
            for n_jobs in (2, 1)
        )
        records.append(
            {
                "Fit": label,
                "One job, s": serial_seconds,
                "Two jobs, s": parallel_seconds,
                "Speed-up": serial_seconds / parallel_seconds,
            }
        )
    return format_table(records)


def time_first_fit(quick: bool) -> str:
    """Time a first fit, which compiles its kernels."""
    estimators = [
        "CoveringArrayFeatureSelector(GaussianNB())",
        'AntColonyEnsembleSelector("precomputed")',
        'ExhaustiveEnsembleSelector("precomputed", scoring="accuracy")',
    ]
    records = []
    for estimator in limit_cases(estimators, quick):
        with TemporaryDirectory() as cache_directory:
            output = subprocess.check_output(
                [sys.executable, "-c", FIRST_FIT_SCRIPT.format(estimator=estimator)],
                env=os.environ | {"NUMBA_CACHE_DIR": cache_directory},
            )
        records.append({"Estimator": f"``{estimator}``", "Seconds": float(output)})
    return format_table(records, default_format=".1f")
