"""Pino Acosta's study: the colony against the exhaustive search, combiners and measures."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from skdasde import AntColonyEnsembleSelector, ExhaustiveEnsembleSelector

from .helpers.data import CLASSIFICATION_SETS
from .helpers.pools import build_mixed_pool
from .helpers.tables import format_table, limit_cases
from .helpers.timing import measure_seconds

COMBINERS = [
    *("mean", "majority", "weighted_majority", "product", "min", "max", "median"),
    *("borda", "weighted_borda", "sugeno", "choquet"),
]
MEASURES = [
    *("q_statistic", "correlation", "disagreement", "double_fault"),
    *("disagreement_ratio", "entropy", "kohavi_wolpert", "interrater_agreement"),
    *("difficulty", "generalized", "coincident_failure", "distinct_failure"),
    *("overall", "variability"),
]
OBJECTIVES = {
    "Most diverse": {"diversity": "disagreement", "min_score": None, "min_size": 5},
    "Most accurate": {"scoring": "accuracy"},
}
N_MEMBERS = 14


def time_searches(quick: bool) -> str:
    """Time the colony and the exhaustive search as the pool grows."""
    names = ["german", "vehicle", "ada", "solubility_class", "freesolv_class", "pima"]
    records = []
    for (label, params), n_members, name in product(
        OBJECTIVES.items(),
        limit_cases([8, 16, 20, 24, 28], quick),
        limit_cases(names, quick),
    ):
        outputs, y, _ = build_mixed_pool(name, 0).validation
        exhaustive = ExhaustiveEnsembleSelector("precomputed", **params)
        colony = AntColonyEnsembleSelector("precomputed", random_state=0, **params)
        record = {"Objective": label, "Members": n_members}
        for column, search in [("Exhaustive, ms", exhaustive), ("Colony, ms", colony)]:
            fit = partial(search.fit, outputs[:, :n_members], y)
            record[column] = 1e3 * measure_seconds(fit, min_total_seconds=0)
        optimum = exhaustive.results_["objective"][0]
        records.append(record | {"Optimal": colony.results_["objective"][0] == optimum})
    means = pd.DataFrame(records).groupby(["Objective", "Members"], sort=False).mean()
    return format_table(means.reset_index(), {"Optimal": ".0%"})


def score_selections(names: list[str], **params) -> np.ndarray:
    """Return the test accuracy of an exhaustive search with `params`, on each data set."""
    selector = ExhaustiveEnsembleSelector(
        "precomputed", scoring="accuracy", n_top=1, **params
    )
    scores = []
    for name in names:
        validation, test = build_mixed_pool(name, 0)
        selector.fit(validation.X[:, :N_MEMBERS], validation.y)
        scores.append(selector.score(test.X[:, :N_MEMBERS], test.y))
    return np.array(scores)


def format_gains(parameter: str, values: list, variants: dict, quick: bool) -> str:
    """Format the gain in test accuracy over the best member, for each value and variant."""
    names = limit_cases(CLASSIFICATION_SETS, quick)
    best_member_scores = score_selections(names, max_size=1)
    records = []
    for value in limit_cases(values, quick):
        record = {parameter.capitalize(): f"``{value}``"}
        for label, params in variants.items():
            scores = score_selections(names, **params, **{parameter: value})
            gains = pd.Series(scores - best_member_scores)
            record |= {label: f"{gains.mean():+.3f}", f"{label}, SE": gains.sem()}
        records.append(record)
    return format_table(records, default_format=".3f")


def compare_combiners(quick: bool) -> str:
    """Repeat Pino Acosta's comparison of combiners."""
    variants = {"Selected": {}, "Whole pool": {"min_size": N_MEMBERS}}
    return format_gains("combiner", COMBINERS, variants, quick)


def compare_measures(quick: bool) -> str:
    """Repeat Pino Acosta's comparison of diversity measures."""
    variants = {"Unconstrained": {"min_score": None, "min_size": 3}, "Default": {}}
    return format_gains("diversity", MEASURES, variants, quick)
