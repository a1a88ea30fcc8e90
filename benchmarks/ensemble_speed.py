"""The time of whole ensemble searches, beside AutoGluon and NumPy."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    ExhaustiveEnsembleSelector,
)

from .helpers.data import Dataset, load_dataset
from .helpers.models import make_boosters, make_mixed_classifiers, make_trees
from .helpers.peers import get_fastest_metric, prepare_greedy_selection
from .helpers.pools import predict_members
from .helpers.simulation import (
    simulate_probabilities,
    simulate_regression_outputs,
    simulate_scenario,
)
from .helpers.tables import format_table, limit_cases
from .helpers.timing import measure_seconds

N_MEMBERS = 100
N_SAMPLES = 5000
N_TRAIN_SAMPLES = 1500
SCENARIOS = [
    {"shared_noise": 0.1, "member_noise": 2.0},
    {"shared_noise": 1.0, "member_noise": 0.3},
    {"signal": 0.4},
    {"signal": 3.0},
    {"positive_fraction": 0.1},
    {"positive_fraction": 0.02},
    {"n_dominant": 3},
    {"n_families": 12},
]
LARGE_SETS = ["compactiv", "sylva", "ccpp", "puma32h"]
METRIC_LABELS = {
    "neg_log_loss": "Log loss",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
}
LONG_SEARCH_N_ITER_NO_CHANGE = 10

make_colony = partial(AntColonyEnsembleSelector, "precomputed", random_state=0)


def get_pool_shape(quick: bool) -> tuple[int, int]:
    return (10, 1000) if quick else (N_MEMBERS, N_SAMPLES)


def time_with_autogluon(colony, X, y, metric_name: str, min_total_seconds: float):
    """Return the milliseconds of `colony.fit` and of AutoGluon, and their ratio."""
    fit_peer = prepare_greedy_selection(X, y, get_fastest_metric(metric_name))
    seconds = measure_seconds(partial(colony.fit, X, y), min_total_seconds)
    peer_seconds = measure_seconds(fit_peer, min_total_seconds, warm_up=False)
    return {
        "skdasde, ms": 1e3 * seconds,
        "AutoGluon, ms": 1e3 * peer_seconds,
        "Speed-up": peer_seconds / seconds,
    }


def time_colony(quick: bool) -> str:
    """Time a default colony beside AutoGluon's greedy selection."""
    classification = simulate_probabilities(*get_pool_shape(quick))
    regression = simulate_regression_outputs(*get_pool_shape(quick))
    regressor = AntColonyEnsembleRegressor("precomputed", random_state=0)
    plain_vote = make_colony(final_estimator=None)
    cases = [
        ("Default", make_colony(), classification, "neg_log_loss"),
        ("Plain vote", plain_vote, classification, "neg_log_loss"),
        ("Accuracy", make_colony(scoring="accuracy"), classification, "accuracy"),
        ("Regression", regressor, regression, "rmse"),
    ]
    records = [
        {"Colony": label}
        | time_with_autogluon(colony, X, y, metric_name, 0 if quick else 1)
        for label, colony, (X, y), metric_name in cases
    ]
    return format_table(records)


def build_real_pool(name: str, make_members, seed: int, quick: bool) -> tuple:
    """Return fitted members' probabilities, for a target that is split at a quantile."""
    n_members, n_samples = get_pool_shape(quick)
    rng = np.random.default_rng(seed)
    dataset = load_dataset(name)
    indices = rng.permutation(len(dataset.y))[: n_samples + N_TRAIN_SAMPLES]
    X, y, _ = dataset.select_samples(indices)
    y = (y > np.quantile(y, rng.uniform(0.5, 0.85))).astype(int)
    train = Dataset(X[n_samples:], y[n_samples:])
    test = Dataset(X[:n_samples], y[:n_samples])
    outputs = predict_members(make_members(n_members, X.shape[1], seed), train, test)
    return outputs.X[:, :, 1].copy(), test.y


def generate_metric_pools(quick: bool):
    """Yield the label of each pool, its outputs and target, and the metrics to time."""
    simulate_pool = partial(simulate_scenario, *get_pool_shape(quick))
    names = limit_cases(LARGE_SETS, quick)
    all_metrics = list(METRIC_LABELS)
    for seed, scenario in enumerate(limit_cases(SCENARIOS, quick), 2000):
        yield "Typical", simulate_pool(seed, **scenario), all_metrics
    for make_members, name in product([make_boosters, make_mixed_classifiers], names):
        yield "Typical", build_real_pool(name, make_members, 1, quick), all_metrics
    # AutoGluon takes seconds on average precision, whatever the pool.
    fast_metrics = ["neg_log_loss", "roc_auc"]
    for seed, scenario in enumerate(limit_cases(SCENARIOS[:4], quick), 3000):
        pool = simulate_pool(seed, **scenario, positive_fraction=0.006)
        yield "0.6% positives", pool, fast_metrics
    for label, min_samples_leaf in [("Trees, leaves of 5", 5), ("Full trees", 1)]:
        make_members = partial(make_trees, min_samples_leaf=min_samples_leaf)
        for name in names:
            yield label, build_real_pool(name, make_members, 9, quick), fast_metrics


def time_colony_metrics(quick: bool) -> str:
    """Time colonies on log loss, ROC AUC and average precision beside AutoGluon."""
    records = []
    for label, (X, y), metric_names in generate_metric_pools(quick):
        for scoring in metric_names:
            colony = make_colony(scoring=scoring)
            times = time_with_autogluon(colony, X, y, scoring, 0 if quick else 0.2)
            long_search = make_colony(
                scoring=scoring, n_iter_no_change=LONG_SEARCH_N_ITER_NO_CHANGE
            )
            score_gap = long_search.fit(X, y).best_score_ - colony.best_score_
            labels = {"Pools": label, "Metric": METRIC_LABELS[scoring]}
            records.append(labels | times | {"score_gap": score_gap})
    aggregations = {
        "skdasde, ms": ("skdasde, ms", "median"),
        "Median speed-up": ("Speed-up", "median"),
        "Lowest": ("Speed-up", "min"),
        "Highest": ("Speed-up", "max"),
        "Score gap": ("score_gap", "max"),
    }
    grouped = pd.DataFrame(records).groupby(["Pools", "Metric"], sort=False)
    return format_table(grouped.agg(**aggregations).reset_index(), {"Score gap": ".5f"})


def time_colony_objectives(quick: bool) -> str:
    """Time colonies with the slow combiners and diversity measures."""
    X, y = simulate_probabilities(*get_pool_shape(quick), seed=1)
    settings = [
        *product(["combiner"], ["mean", "majority", "product", "median", "choquet"]),
        *product(["diversity"], ["disagreement", "entropy", "variability"]),
    ]
    records = []
    for parameter, value in limit_cases(settings, quick):
        fit = partial(make_colony(**{parameter: value}).fit, X, y)
        label = f'``{parameter}="{value}"``'
        records.append({"Setting": label, "Seconds": measure_seconds(fit)})
    return format_table(records)


def time_numpy_scan(probabilities: np.ndarray, y: np.ndarray) -> float:
    """Return the seconds per subset of accuracy by float32 matrix products."""
    margins = (probabilities - 0.5) * (2 * y[:, None] - 1)
    margins = margins.T.astype(np.float32, order="C")
    # Batches of 256 subsets fit the CPU cache.
    subset_codes = np.arange(2**16).reshape(-1, 256, 1)
    bit_indices = np.arange(len(margins))

    def scan_subsets():
        for batch in subset_codes:
            masks = (batch >> bit_indices & 1).astype(np.float32)
            (masks @ margins > 0).sum(axis=1).max()

    return measure_seconds(scan_subsets) / subset_codes.size


def time_exhaustive_search(quick: bool) -> str:
    """Time exhaustive searches beside a NumPy scan."""
    cases = [
        ("Default", 30, {}),
        ("Disagreement", 30, {"diversity": "disagreement"}),
        ("Accuracy", 24, {"scoring": "accuracy"}),
        ("Accuracy, ``majority``", 24, {"scoring": "accuracy", "combiner": "majority"}),
        ("Log loss", 18, {"scoring": "neg_log_loss"}),
    ]
    records = []
    for label, n_members, params in limit_cases(cases, quick):
        X, y = simulate_probabilities(n_members, 1000)
        search = ExhaustiveEnsembleSelector(
            "precomputed", final_estimator=None, **params
        )
        seconds = measure_seconds(partial(search.fit, X, y))
        records.append(
            {
                "Objective": label,
                "Members": n_members,
                "Seconds": seconds,
                "Per subset, ns": 1e9 * seconds / 2**n_members,
                "Speed-up": time_numpy_scan(X, y) * 2**n_members / seconds,
            }
        )
    return format_table(records)
