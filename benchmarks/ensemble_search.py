"""An ensemble of a search's candidates: its loss, its CPU time, and what racing changes."""

from functools import partial
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import HalvingRandomSearchCV, TimeSeriesSplit
from sklearn.preprocessing import scale

from skdasde import make_pool

from .helpers.data import Dataset, load_dataset
from .helpers.peers import compute_greedy_weights
from .helpers.pools import predict_members
from .helpers.searches import (
    SEARCH_SETS,
    compute_loss,
    compute_outputs,
    make_colony,
    make_search,
    split_dataset,
)
from .helpers.tables import format_table, limit_cases

BINARY_SETS = ["ada", "sylva", "yeast1", "german", "australian", "mammographic"]
SMALL_SETS = [
    *("australian", "mammographic", "pima", "german", "ionosphere", "yeast1"),
    *("fish_toxicity", "concrete", "auto_mpg", "diabetes", "airfoil", "ccpp"),
]
N_CLUSTERS = 40


def measure_cpu_seconds(function, *args) -> tuple:
    """Return the result of the call, and its CPU time."""
    start = process_time()
    return function(*args), process_time() - start


def compare_with_searches(quick: bool) -> str:
    """Compare the colony on a search's candidates with two searches and AutoGluon."""
    records = []
    for seed, name in enumerate(limit_cases(SEARCH_SETS, quick)):
        train, test = split_dataset(load_dataset(name), seed, quick)
        results = run_methods(train, test, seed)
        search_loss, search_seconds, _ = results["RandomizedSearchCV"]
        records += [
            {
                "Task": "Regression" if train.is_regression else "Classes",
                "Method": method,
                "Loss": loss / search_loss,
                "CPU": seconds / search_seconds,
                "Members": n_members,
            }
            for method, (loss, seconds, n_members) in results.items()
        ]
    grouped = pd.DataFrame(records).groupby(["Task", "Method"], sort=False)
    table = grouped.mean()
    table.insert(1, "SE", grouped["Loss"].sem())
    table.insert(3, "Highest", grouped["CPU"].max())
    formats = {"CPU": ".2f", "Highest": ".2f", "Members": ".1f"}
    return format_table(table.reset_index(), formats, ".3f")


def run_methods(train: Dataset, test: Dataset, seed: int) -> dict[str, tuple]:
    """Return each method's test loss, CPU seconds and number of members."""
    folds = train.make_folds(seed)
    search = make_search(train, seed).set_params(cv=folds)
    pool = make_pool(search)
    halving = HalvingRandomSearchCV(
        search.estimator,
        search.param_distributions,
        n_candidates=search.n_iter,
        min_resources="exhaust",
        scoring=search.scoring,
        cv=folds,
        random_state=seed,
    )
    fold_outputs = []

    def record_outputs(model, X, y) -> float:
        """Score as the search does, and keep the outputs for AutoGluon."""
        fold_outputs.append(compute_outputs(model, X))
        return -compute_loss(y, fold_outputs[-1])

    colony = make_colony(train, pool, cv=folds)
    clone(colony).set_params(estimators=pool[:2]).fit(train.X, train.y)  # Load kernels.
    models = {
        "RandomizedSearchCV": search.set_params(scoring=record_outputs),
        "HalvingRandomSearchCV": halving,
        "skdasde, racing=False": clone(colony).set_params(racing=False),
        "skdasde, default": colony,
    }
    results = {}
    for method, model in models.items():
        _, seconds = measure_cpu_seconds(model.fit, train.X, train.y)
        loss = compute_loss(test.y, compute_outputs(model, test.X))
        results[method] = loss, seconds, len(getattr(model, "estimators_", [model]))

    outputs = np.concatenate(fold_outputs)
    outputs = outputs.reshape(len(pool), -1, *outputs.shape[1:]).swapaxes(0, 1)
    validation = Dataset(outputs, train.y[np.concatenate([part for _, part in folds])])
    compute_greedy_weights(validation._replace(X=outputs[:, :1]))  # Import AutoGluon.
    weights, seconds = measure_cpu_seconds(compute_greedy_weights, validation)
    members = [pool[index][1] for index in np.flatnonzero(weights)]
    _, refit_seconds = measure_cpu_seconds(
        predict_members, members, train, test.select_samples(slice(1))
    )
    outputs = np.array([compute_outputs(member, test.X) for member in members])
    loss = compute_loss(test.y, np.tensordot(weights[weights > 0], outputs, 1))
    seconds += refit_seconds + results["RandomizedSearchCV"][1] - search.refit_time_
    return results | {"AutoGluon": (loss, seconds, len(members))}


def make_rare_case(fraction: float, name: str, seed: int, quick: bool) -> tuple:
    dataset = load_dataset(name)
    order = np.random.default_rng(seed).permutation(len(dataset.y))
    dataset = dataset.select_samples(order).undersample_positives(fraction)
    return *split_dataset(dataset, seed, quick), 5


def make_sorted_case(name: str, seed: int, quick: bool, cv=5) -> tuple:
    """Sort by a regression target, or else by the first principal component."""
    train, test = split_dataset(load_dataset(name), seed, quick)
    keys = (
        train.y if train.is_regression else PCA(1).fit_transform(scale(train.X))[:, 0]
    )
    return train.select_samples(np.argsort(keys, kind="stable")), test, cv


def make_grouped_case(name: str, seed: int, quick: bool) -> tuple:
    dataset = load_dataset(name)
    groups = KMeans(N_CLUSTERS, random_state=seed).fit_predict(scale(dataset.X))
    return *split_dataset(dataset._replace(groups=groups), seed, quick), 5


def make_time_series_case(name: str, seed: int, quick: bool) -> tuple:
    return *split_dataset(load_dataset(name), seed, quick), TimeSeriesSplit(5)


def check_racing(quick: bool) -> str:
    """Compare the default with racing=False, where the first folds could mislead."""
    cases = {
        "5% positives": (partial(make_rare_case, 0.05), BINARY_SETS),
        "15% positives": (partial(make_rare_case, 0.15), BINARY_SETS),
        "Sorted samples": (make_sorted_case, SMALL_SETS),
        "Groups": (make_grouped_case, SMALL_SETS),
        "TimeSeriesSplit": (make_time_series_case, SMALL_SETS[::2]),
    }
    rows = []
    for case, (make_case, names) in cases.items():
        records = pd.DataFrame(
            compare_racing_settings(*make_case(name, seed, quick), seed)
            for seed, name in enumerate(limit_cases(names, quick))
        )
        rows.append(
            {
                "Case": case,
                "Sets": len(records),
                "Raced": records["is_raced"].sum(),
                "Loss, default": records["auto"].mean(),
                "Highest": records["auto"].max(),
                "Loss, racing=True": records["forced"].mean(),
            }
        )
    return format_table(rows, default_format=".3f")


def compare_racing_settings(train: Dataset, test: Dataset, cv, seed: int) -> dict:
    """Return the test losses over that without racing. The settings share their fits."""
    with TemporaryDirectory() as directory:
        pool = make_pool(make_search(train, seed))
        colony = make_colony(train, pool, cv=cv, memory=directory)
        losses = []
        for racing in (False, True, "auto"):
            colony.set_params(racing=racing).fit(train.X, train.y, groups=train.groups)
            losses.append(compute_loss(test.y, compute_outputs(colony, test.X)))
    return {
        "forced": losses[1] / losses[0],
        "auto": losses[2] / losses[0],
        "is_raced": bool(np.ptp(colony.member_folds_)),
    }
