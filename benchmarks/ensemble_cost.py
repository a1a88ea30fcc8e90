"""What an ensemble costs to predict, and what a budget on that cost loses."""

from functools import partial
from tempfile import TemporaryDirectory
from time import thread_time

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression, Ridge

from skdasde import ExhaustiveEnsembleRegressor, ExhaustiveEnsembleSelector, make_pool

from .helpers.data import CLASSIFICATION_SETS, REGRESSION_SETS, Dataset, load_dataset
from .helpers.pools import build_mixed_pool
from .helpers.searches import (
    SEARCH_SETS,
    compute_loss,
    compute_outputs,
    make_colony,
    make_search,
    split_dataset,
)
from .helpers.tables import format_table, limit_cases

BUDGET_FRACTIONS = (1, 0.5, 0.25)
N_TIMED_SAMPLES = 5000
LARGE_SAMPLE_COUNT = 100_000


def time_alternately(functions: list, X: np.ndarray, n_rounds: int) -> np.ndarray:
    """Return each function's shortest CPU time on X, over rounds that call each in turn."""
    seconds = np.empty((n_rounds, len(functions)))
    for round_index, index in np.ndindex(seconds.shape):
        start = thread_time()
        functions[index](X)
        seconds[round_index, index] = thread_time() - start
    return seconds.min(axis=0)


def repeat_samples(X: np.ndarray, count: int) -> np.ndarray:
    return X[np.random.default_rng(0).integers(len(X), size=count)]


def measure_budget_losses(quick: bool) -> str:
    """Limit an ensemble to a fraction of the default's prediction time."""
    records = []
    for seed, name in enumerate(limit_cases(SEARCH_SETS, quick)):
        train, test = split_dataset(load_dataset(name), seed, quick)
        pool = make_pool(make_search(train, seed))
        X_timed = repeat_samples(test.X, N_TIMED_SAMPLES)
        with TemporaryDirectory() as directory:
            default = make_colony(
                train, pool, cv=train.make_folds(seed), memory=directory
            )
            default.fit(train.X, train.y)
            colony = clone(default).set_params(member_costs="predict_time")
            costs = colony.fit(train.X, train.y).member_costs_
            default_loss = compute_loss(test.y, compute_outputs(default, test.X))
            for fraction in BUDGET_FRACTIONS:
                max_cost = max(fraction * costs[default.support_].sum(), costs.min())
                colony.set_params(member_costs=costs, max_cost=max_cost)
                colony.fit(train.X, train.y)
                loss = compute_loss(test.y, compute_outputs(colony, test.X))
                functions = [partial(compute_outputs, m) for m in (colony, default)]
                seconds, default_seconds = time_alternately(functions, X_timed, 1)
                records.append(
                    {
                        "Task": "Regression" if train.is_regression else "Classes",
                        "Budget": str(fraction),
                        "Loss": loss / default_loss,
                        "Time": seconds / default_seconds,
                        "Time over budget": seconds / N_TIMED_SAMPLES / max_cost,
                        "Members": colony.support_.sum(),
                    }
                )
    grouped = pd.DataFrame(records).groupby(["Task", "Budget"], sort=False)
    table = grouped.mean()
    table.insert(1, "SE", grouped["Loss"].sem())
    table.insert(4, "Highest", grouped["Time over budget"].max())
    formats = {"Loss": ".3f", "SE": ".3f", "Members": ".1f"}
    return format_table(table.reset_index(), formats, ".2f")


def count_budget_optima(quick: bool) -> str:
    """Count the colonies that find the exhaustive search's result within a budget."""
    records = []
    for name in limit_cases([*CLASSIFICATION_SETS[:8], *REGRESSION_SETS[:8]], quick):
        validation = build_mixed_pool(name, 0).validation
        exhaustive_type = ExhaustiveEnsembleSelector
        if validation.is_regression:
            exhaustive_type = ExhaustiveEnsembleRegressor
        for seed, fraction in enumerate([0.1, 0.2, 0.35] * 3):
            rng = np.random.default_rng(seed)
            X = validation.X[:, rng.permutation(validation.X.shape[1])[:20]]
            costs = rng.lognormal(size=20)
            settings = {"member_costs": costs, "max_cost": fraction * costs.sum()}
            exact = exhaustive_type("precomputed", **settings).fit(X, validation.y)
            colony = make_colony(validation, "precomputed", **settings).fit(
                X, validation.y
            )
            objectives = [model.results_["objective"][0] for model in (colony, exact)]
            colony_front = set(colony.pareto_front_["members"])
            records.append(
                {
                    "Budget": str(fraction),
                    "Runs": 1,
                    "Optimal": int(np.isclose(*objectives, rtol=1e-9, atol=0)),
                    "Front points": len(exact.pareto_front_),
                    "Found": exact.pareto_front_["members"].isin(colony_front).sum(),
                }
            )
    return format_table(pd.DataFrame(records).groupby("Budget").sum().reset_index())


def make_voting_pair(train: Dataset, members: list) -> tuple:
    """Return a colony that selects all `members`, and the voting estimator of them."""
    pool = [(f"member{index}", member) for index, member in enumerate(members)]
    if train.is_regression:
        peer = ensemble.VotingRegressor(pool)
    else:
        peer = ensemble.VotingClassifier(pool, voting="soft")
    colony = make_colony(train, pool, min_size=len(pool), cv=2)
    return colony.fit(train.X, train.y), peer.fit(train.X, train.y)


def make_forest_pair(train: Dataset, test: Dataset) -> tuple:
    """Return a colony that selects 20 of a forest's 100 trees, and the forest."""
    forest_type = ensemble.RandomForestClassifier
    if train.is_regression:
        forest_type = ensemble.RandomForestRegressor
    forest = forest_type(random_state=0).fit(train.X, train.y)
    colony = make_colony(train, forest, min_size=20, max_size=20, cv="prefit")
    return colony.fit(test.X, test.y), forest


def time_predictions(quick: bool) -> str:
    """Time predictions beside a voting estimator of the same members, or a whole forest."""
    rows = []
    for name in limit_cases(["german", "wine_quality"], quick):
        train, test = split_dataset(load_dataset(name), 0, quick)
        linear_model = Ridge() if train.is_regression else LogisticRegression()
        candidates = [member for _, member in make_pool(make_search(train, 0))]
        by_family = {type(member[-1]): member for member in candidates}
        pairs = {
            "5 linear models": make_voting_pair(train, [linear_model] * 5),
            "Mixed families": make_voting_pair(train, list(by_family.values())),
            "20 of 100 trees": make_forest_pair(train, test),
        }
        X_large = repeat_samples(test.X, 1000 if quick else LARGE_SAMPLE_COUNT)
        for members, models in pairs.items():
            method = "predict_proba" if is_classifier(models[0]) else "predict"
            functions = [getattr(model, method) for model in models]
            small = time_alternately(functions, test.X[:1], 50)
            # A short call varies more, and is cheap to repeat.
            n_rounds = 21 if "linear" in members else 4
            large = time_alternately(functions, X_large, n_rounds)
            rows.append(
                {
                    "Task": "Regression" if train.is_regression else "Classes",
                    "Members": members,
                    "1 sample, ms": 1000 * small[0],
                    "Ratio, 1": small[0] / small[1],
                    "100,000 samples, ms": 1000 * large[0],
                    "Ratio, 100,000": large[0] / large[1],
                }
            )
    return format_table(rows)
