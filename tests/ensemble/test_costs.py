"""`member_costs`, `max_cost` and the Pareto front, against brute force."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import (
    compute_brier_score,
    fit_classifiers,
    make_classifiers,
    make_dataset,
    make_predictions,
    search_brute_force,
)
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge

from skdasde import (
    AntColonyEnsembleSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)
from skdasde.ensemble import _costs
from skdasde.ensemble._search import exhaustive, pruner

X, y = make_dataset()
SELECTORS = [ExhaustiveEnsembleSelector, AntColonyEnsembleSelector]


def draw_costs(kind, n_members, rng):
    return {
        "real": rng.lognormal(size=n_members),
        "tied": rng.integers(0, 4, n_members) / 10,
        "equal": np.ones(n_members),
        "zero": np.zeros(n_members),
    }[kind]


def sum_costs(costs, members):
    return round(sum(costs[int(name[1:])] for name in members), 9)


def find_front(ranking, costs):
    """From (members, objective) pairs, best first, return the front's members."""
    front, best = [], -np.inf
    for members, value in sorted(ranking, key=lambda pair: sum_costs(costs, pair[0])):
        if value > best + 1e-10:
            front.append(members)
            best = value
    return front


@pytest.mark.parametrize("kind", ["real", "tied", "equal", "zero"])
@pytest.mark.parametrize(
    "settings",
    [
        {"scoring": "neg_brier_score"},
        {"scoring": "accuracy"},
        {"scoring": "neg_log_loss", "combiner": "median"},
    ],
)
def test_a_small_search_equals_brute_force(settings, kind):
    rng = np.random.default_rng(len(kind))
    P, labels = make_predictions(6, 30, seed=len(kind), coarse=True)
    costs, min_size = draw_costs(kind, 6, rng), int(rng.integers(1, 3))
    max_cost = np.sort(costs)[1:5].sum()
    ranking = [
        pair
        for pair in search_brute_force(P, labels, **settings, sizes=range(min_size, 7))
        if sum_costs(costs, pair[0]) <= max_cost + 1e-9
    ]
    selector = ExhaustiveEnsembleSelector(
        "precomputed",
        member_costs=costs,
        max_cost=max_cost,
        min_size=min_size,
        **settings,
    ).fit(P, labels)
    assert list(selector.results_["members"]) == [pair[0] for pair in ranking[:10]]
    front = selector.pareto_front_
    assert list(front) == ["members", "size", "cost", "objective", "score"]
    assert list(front["members"]) == find_front(ranking, costs)
    assert_allclose(front["score"], [dict(ranking)[m] for m in front["members"]])
    assert_allclose(front["cost"], [sum_costs(costs, m) for m in front["members"]])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scoring": "accuracy"},
        {"scoring": "roc_auc"},
        {"diversity": "disagreement"},
    ],
)
@pytest.mark.filterwarnings("ignore:No ensemble of two or more")
def test_bounds_change_no_result(settings, seed, monkeypatch):
    """The reference lists every subset, so that no bound applies to it."""
    rng = np.random.default_rng(seed)
    P, labels = make_predictions(10, 24, seed=seed, coarse=seed % 2)
    costs = draw_costs(["real", "tied", "equal", "zero"][seed % 4], 10, rng)
    selector = ExhaustiveEnsembleSelector(
        "precomputed", min_size=1 + seed % 3, max_size=[10, 3][seed > 8], **settings
    )
    table = clone(selector).set_params(n_top=2**10).fit(P, labels).results_
    max_cost = costs.sum() * [1, 0.5][seed > 3]
    ranking = [
        pair
        for pair in zip(table["members"], table["objective"], strict=True)
        if sum_costs(costs, pair[0]) <= max_cost + 1e-9
    ]
    monkeypatch.setattr(pruner, "MAX_SCORED_TIES", 0)
    if seed % 2:
        search_settings = exhaustive.ExhaustiveSettings(0, batch_candidates=64)
        monkeypatch.setattr(exhaustive, "SETTINGS", search_settings)
    selector.set_params(member_costs=costs, max_cost=max_cost, n_top=2).fit(P, labels)
    assert list(selector.results_["members"]) == [pair[0] for pair in ranking[:2]]
    assert list(selector.pareto_front_["members"]) == find_front(ranking, costs)


def test_a_cost_of_one_gives_the_best_ensemble_of_each_size():
    rng = np.random.default_rng(0)
    target = rng.normal(size=200)
    values = target[:, None] + rng.normal(size=(200, 7))
    regressor = ExhaustiveEnsembleRegressor("precomputed", member_costs=1)
    front = regressor.fit(values, target).pareto_front_
    expected = [
        -min(
            np.mean((values[:, members].mean(axis=1) - target) ** 2)
            for members in combinations(range(7), size)
        )
        for size in range(1, 8)
    ]
    assert_allclose(front["score"], expected)
    assert_array_equal(front["cost"], front["size"])


@pytest.mark.parametrize("seed", range(6))
def test_the_colony_finds_the_optimum_and_the_front(seed, always_parallel):
    P, labels = make_predictions(16, 100, seed=seed)
    costs = np.random.default_rng(seed).lognormal(size=16)
    settings = {
        "member_costs": costs,
        "max_cost": costs.sum() / 5,
        "min_size": 1 + seed % 3,
    }
    expected = ExhaustiveEnsembleSelector("precomputed", n_jobs=2, **settings).fit(
        P, labels
    )
    colony = AntColonyEnsembleSelector("precomputed", random_state=0, **settings)
    assert_array_equal(colony.fit(P, labels).support_, expected.support_)
    colony_front = set(colony.pareto_front_["members"])
    assert expected.pareto_front_["members"].isin(colony_front).mean() > 0.8


@pytest.mark.parametrize(
    "settings",
    [
        {"max_time": 0},
        {"local_search": False, "max_iter": 3},
        {"scoring": "neg_log_loss"},
        {"diversity": "disagreement", "min_score": None, "max_iter": 3},
    ],
)
@pytest.mark.parametrize("min_size", [1, 4])
def test_the_colony_never_exceeds_the_budget(settings, min_size):
    P, labels = make_predictions(45, 1000)
    scores = np.array([compute_brier_score(labels, P[:, i]) for i in range(45)])
    costs = 1.0 + scores.argsort().argsort()  # The better, the more expensive.
    colony = AntColonyEnsembleSelector(
        "precomputed", member_costs=costs, max_cost=24, min_size=min_size, **settings
    )
    colony.set_params(random_state=0).fit(P, labels)
    for members in [*colony.results_["members"], *colony.pareto_front_["members"]]:
        assert sum_costs(costs, members) <= 24 and len(members) >= min_size


def test_a_sum_may_exceed_the_budget_by_rounding():
    selector = ExhaustiveEnsembleSelector(
        "precomputed", member_costs=[0.1, 0.2], max_cost=0.3, min_size=2
    )
    assert selector.fit(*make_predictions(2)).results_["cost"][0] == 0.3


@pytest.mark.parametrize("selector_type", SELECTORS)
def test_the_cheapest_of_identical_members_is_selected(selector_type):
    P, labels = make_predictions(2)
    P = P[:, [0, 0, 0, 1]]
    selector = selector_type("precomputed", member_costs=[5, 1, 2, 9], max_cost=4)
    assert list(selector.fit(P, labels).support_) == [False, True, False, False]
    selector.set_params(min_size=2)
    assert list(selector.fit(P, labels).support_) == [False, True, True, False]


def test_a_budget_limits_the_size_of_an_exhaustive_search():
    selector = ExhaustiveEnsembleSelector("precomputed", member_costs=1, max_cost=2)
    assert selector.fit(*make_predictions(80)).n_evaluations_ == 80 + 80 * 79 // 2


POOL = list(zip("abcd", fit_classifiers(), strict=True))


@pytest.mark.parametrize(
    "costs",
    [
        {"d": 4, "c": 3, "b": 2, "a": 1},
        pd.Series([4, 3, 2, 1], list("dcba")),
        pd.Series([1, 2, 3, 4]),
        (1, 2, 3, 4),
    ],
)
def test_costs_by_name_or_in_order(costs):
    selector = ExhaustiveEnsembleSelector(POOL, member_costs=costs, max_cost=np.inf)
    assert_array_equal(selector.fit(X, y).member_costs_, [1, 2, 3, 4])
    selector.set_params(b="drop")
    assert_array_equal(selector.fit(X, y).member_costs_, [1, np.nan, 3, 4])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"member_costs": [1, -2, 3, 4]}, "member 'b'.*-2"),
        ({"member_costs": [1, 2, np.nan, 4]}, "member 'c'.*nan"),
        ({"member_costs": [1, 2, 3, np.inf]}, "member 'd'.*inf"),
        ({"member_costs": ["1", 2, 3, 4]}, "member 'a'"),
        ({"member_costs": [1, 2, 3]}, r"3 costs for 4 members.*\['d'\]"),
        ({"member_costs": [1] * 5}, "5 costs for 4 members"),
        ({"member_costs": dict.fromkeys("abd", 1)}, "no cost for member 'c'"),
        ({"member_costs": dict.fromkeys("abCd", 1)}, r"\['C'\].*\['c'\]"),
        ({"member_costs": -1}, "member_costs must be"),
        ({"member_costs": "speed"}, "'latency'.*got 'speed'"),
        ({"max_cost": 1}, "needs member_costs"),
        ({"member_costs": 1, "max_cost": -1}, "max_cost must be"),
        (
            {"member_costs": [4, 3, 2, 1.5], "max_cost": 3, "min_size": 2},
            r"least cost is 3.5, for \['c', 'd'\]",
        ),
        ({"estimators": "precomputed", "member_costs": "latency"}, "precomputed pool"),
    ],
)
def test_invalid_costs_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        ExhaustiveEnsembleSelector(POOL).set_params(**settings).fit(X, y)


def test_model_size_is_that_of_the_members_that_predict():
    selector = ExhaustiveEnsembleSelector(make_classifiers(), member_costs="model_size")
    sizes = [len(pickle.dumps(member.fit(X, y))) for member in make_classifiers()]
    assert_allclose(selector.fit(X, y).member_costs_, sizes, rtol=0.02)
    selector.set_params(max_cost=sum(sizes[:3]) / 2).fit(X, y)
    assert sum(map(len, map(pickle.dumps, selector.estimators_))) <= selector.max_cost


class ClockRidge(Ridge):
    """Advances a fake clock by `alpha` for each call, and by 1 for each sample."""

    clock = 0.0

    def predict(self, X):
        ClockRidge.clock += self.alpha + len(X)
        return super().predict(X)


@pytest.mark.parametrize(
    ("kind", "expected"), [("latency", [101, 501]), ("predict_time", [1.1, 1.5])]
)
def test_times_are_per_sample(kind, expected, monkeypatch):
    monkeypatch.setattr(_costs, "perf_counter", lambda: ClockRidge.clock)
    pool = [ClockRidge(100), ClockRidge(500)]
    regressor = ExhaustiveEnsembleRegressor(pool, member_costs=kind).fit(X, X[:, 0])
    assert_allclose(regressor.member_costs_, expected)


@pytest.mark.parametrize("costs", ["predict_time", np.arange(1.0, 9)])
def test_a_compact_selector_keeps_its_costs_and_can_be_fitted(costs):
    forest = RandomForestClassifier(8, random_state=0).fit(*make_dataset(seed=1))
    selector = ExhaustiveEnsembleSelector(forest, max_size=3, member_costs=costs).fit(
        X, y
    )
    compact = pickle.loads(pickle.dumps(selector.compact()))
    assert_array_equal(compact.member_costs_, selector.member_costs_[selector.support_])
    assert_frame_equal(
        compact.pareto_front_.tail(1).reset_index(drop=True),
        selector.pareto_front_.tail(1).reset_index(drop=True),
    )
    assert len(clone(compact).fit(X, y).member_costs_) == 3


def test_a_fit_without_costs_has_no_front():
    selector = ExhaustiveEnsembleSelector(POOL, member_costs=1).fit(X, y)
    selector.set_params(member_costs=None).fit(X, y)
    assert not hasattr(selector, "pareto_front_") and not hasattr(
        selector, "member_costs_"
    )
    assert "cost" not in selector.results_
