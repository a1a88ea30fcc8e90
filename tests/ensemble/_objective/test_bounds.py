"""No bound may be below the exact value, and so none changes a result."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from helpers import (
    SCORES,
    assert_top_results,
    compute_brier_score,
    make_predictions,
    search_brute_force,
)
from pandas.testing import assert_frame_equal

from skdasde import AntColonyEnsembleSelector, ExhaustiveEnsembleSelector
from skdasde.ensemble._objective import EnsembleObjective, objectives
from skdasde.ensemble._objective.bounds import make_score_bound
from skdasde.ensemble._objective.bounds.sample_loss import SampleLossBound
from skdasde.ensemble._search.grid import CandidateGrid

make_exhaustive = partial(ExhaustiveEnsembleSelector, "precomputed")
make_colony = partial(AntColonyEnsembleSelector, "precomputed", random_state=0)
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.UndefinedMetricWarning"
)


@pytest.mark.parametrize("seed", range(70))
def test_bounds_change_no_result(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    scoring, n_classes = (
        SCORES[:11][seed % 11] if seed % 4 else ("balanced_accuracy", 4)
    )
    y_proba, y = make_predictions(
        17 if scoring == "auto" else 11, 70, n_classes, seed, coarse=seed % 3 == 0
    )
    y_proba[:, 1] = y_proba[:, 0]
    weights = [None, rng.integers(0, 3, 70), rng.random(70)][rng.integers(3)]
    additive = ["majority", "weighted_majority", "product", "borda", "weighted_borda"]
    parameters = {"scoring": scoring, "combiner": rng.choice(["mean"] * 5 + additive)}
    if seed % 5 == 0:
        parameters |= {"diversity": ["disagreement", "correlation"], "min_score": -0.8}

    def fit_selectors():
        return [
            make_selector(**parameters).fit(y_proba, y, sample_weight=weights)
            for make_selector in (make_exhaustive, make_colony)
        ]

    bounded = fit_selectors()
    monkeypatch.setattr(EnsembleObjective, "bound", None)
    for actual, expected in zip(bounded, fit_selectors(), strict=True):
        assert_frame_equal(actual.results_, expected.results_)
        assert actual.n_evaluations_ == expected.n_evaluations_


def make_tied_pool(kind, n_members):
    y_proba, y = make_predictions(n_members, 60)
    duplicates = y_proba[:, :1, 1].repeat(n_members, axis=1)
    pools = {
        "identical": duplicates,
        "nearly identical": duplicates * (1 - 1e-11 * y_proba[:, :, 1]),
        "two kinds": y_proba[:, np.arange(n_members) % 2, 1],
        "all nearly certain": np.abs(y[:, None] - 1e-8 * y_proba[:, :, 1]),
        "all certain": np.abs(y[:, None] - 0 * duplicates),
    }
    return pools[kind], y


TIED_PARAMETERS = [
    {},
    {"scoring": "neg_brier_score", "min_size": 6},
    {"scoring": "accuracy", "min_size": 5, "max_size": 9},
    {"scoring": "f1", "combiner": "majority"},
    {"diversity": "disagreement"},
    {"diversity": "q_statistic", "scoring": "accuracy"},
    {"diversity": "correlation", "min_score": None, "max_size": 3},
]


@pytest.mark.filterwarnings("ignore:No ensemble of two")
@pytest.mark.parametrize(
    "parameters", [*TIED_PARAMETERS, {"scoring": "average_precision"}]
)
@pytest.mark.parametrize(
    "kind",
    ["identical", "nearly identical", "two kinds", "all nearly certain", "all certain"],
)
def test_ties_keep_their_order(kind, parameters, monkeypatch):
    y_proba, y = make_tied_pool(kind, 14)
    bounded = make_exhaustive(n_top=25, **parameters).fit(y_proba, y)
    monkeypatch.setattr(EnsembleObjective, "bound", None)
    unbounded = make_exhaustive(n_top=25, **parameters).fit(y_proba, y)
    assert_frame_equal(bounded.results_, unbounded.results_, check_exact=True)


@pytest.fixture
def scored_counts(monkeypatch):
    """Record how many candidates each of a grid's rounds scores exactly."""
    recorded = []
    make_masks = CandidateGrid.make_masks

    def record_count(grid, prefixes, indices):
        recorded.append(len(indices))
        return make_masks(grid, prefixes, indices)

    monkeypatch.setattr(CandidateGrid, "make_masks", record_count)
    return recorded


@pytest.mark.filterwarnings("ignore:No ensemble of two")
@pytest.mark.parametrize("parameters", TIED_PARAMETERS[:-1])
@pytest.mark.parametrize("kind", ["identical", "all nearly certain", "all certain"])
def test_ties_are_ruled_out_without_a_score(kind, parameters, scored_counts):
    if (
        not parameters and kind != "all nearly certain"
    ):  # "auto" drops identical members.
        parameters = {"scoring": "neg_brier_score"}
    selector = make_exhaustive(**parameters).fit(*make_tied_pool(kind, 20))
    assert 0 < sum(scored_counts) < selector.n_evaluations_ / 100


@pytest.mark.parametrize(
    "parameters",
    [{"diversity": "disagreement", "min_score": None}, {"scoring": "accuracy"}],
)
def test_bounds_stay_tight_with_the_rtol_of_a_large_pool(
    parameters, scored_counts, monkeypatch
):
    rtol = objectives.compute_sum_rtol(10_000)
    monkeypatch.setattr(objectives, "compute_sum_rtol", lambda n_terms: rtol)
    y_proba, y = make_predictions(16, 30)
    if "scoring" in parameters:  # Every subset is correct on every sample.
        y_proba = 0.6 * np.eye(2)[y][:, None] + 0.4 * y_proba
    selector = make_exhaustive(**parameters).fit(y_proba, y)
    assert 0 < sum(scored_counts) < selector.n_evaluations_ / 20


def test_no_counter_overflows():
    y = np.arange(140_000) % 2
    labels = np.column_stack([y, 1 - y, np.where(np.arange(len(y)) < 70_000, y, 0)])
    selector = make_exhaustive(
        scoring="accuracy", combiner="majority", min_size=2, n_top=1
    ).fit(labels, y)
    assert selector.best_score_ == 0.75 and selector.support_[0]
    y_proba, y = make_predictions(300, 40)
    selector = make_exhaustive(
        scoring="accuracy", combiner="majority", min_size=300
    ).fit(y_proba, y)
    assert selector.best_score_ == np.mean(
        (y_proba.argmax(axis=2).sum(axis=1) > 150) == y
    )
    y_proba, y = make_predictions(4, 600, 300)
    assert_top_results(
        make_exhaustive(scoring="accuracy", n_top=2).fit(y_proba, y),
        search_brute_force(y_proba, y, "accuracy"),
    )


def assert_bounds_hold(bounds, keys):
    """Compare (n_keys, n_candidates) arrays in lexicographic order."""
    is_tied = np.ones(bounds.shape[1], bool)
    for bound, key in zip(bounds, keys, strict=False):
        assert (bound >= key - 1e-11)[is_tied].all()
        is_tied &= bound <= key + 1e-11


BOUNDED_CASES = [
    ({}, 3),
    ({"combiner": "borda"}, 3),
    ({"combiner": "median"}, 2),
    ({"combiner": "median"}, 4),
    ({"combiner": "weighted_majority"}, 2),
    ({"combiner": "weighted_majority"}, 3),
    ({"combiner": "product"}, 2),
    ({"combiner": "product"}, 3),
    ({"combiner": "min"}, 2),
    ({"combiner": "max"}, 3),
    ({"scoring": "accuracy", "combiner": "max"}, 2),
    ({"scoring": "accuracy", "combiner": "median"}, 3),
    ({"scoring": "balanced_accuracy", "combiner": "max"}, 4),
    ({"combiner": "weighted_borda", "diversity": "entropy"}, 2),
    ({"scoring": "neg_log_loss"}, 3),
    ({"scoring": "neg_log_loss", "combiner": "majority"}, 2),
    ({"scoring": "roc_auc"}, 2),
    ({"scoring": "roc_auc", "pos_label": 0}, 2),
    ({"scoring": "average_precision"}, 2),
    ({"scoring": "average_precision", "pos_label": 0}, 2),
    ({"scoring": "f1"}, 2),
    ({"scoring": "precision", "combiner": "product"}, 2),
    ({"scoring": "matthews_corrcoef", "combiner": "majority"}, 2),
    ({"scoring": "balanced_accuracy"}, 4),
    ({"scoring": "accuracy"}, 2),
    ({"scoring": "accuracy", "combiner": "majority"}, 3),
    ({"scoring": "accuracy", "combiner": "weighted_borda"}, 4),
    ({"diversity": "q_statistic", "min_score": None}, 2),
    ({"diversity": "disagreement"}, 2),
    ({"diversity": "entropy", "scoring": "accuracy"}, 3),
]


@pytest.mark.parametrize(("parameters", "n_classes"), BOUNDED_CASES)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("block_size", [None, 1, 4])
def test_every_candidate_is_at_most_its_bound(
    capture_objective, parameters, n_classes, seed, block_size
):
    y_proba, y = make_predictions(9, 150, n_classes, seed, coarse=seed % 2)
    weights = np.random.default_rng(seed).random(150) if seed > 1 else None
    objective = capture_objective(parameters, y_proba, y, weights)
    all_masks = np.array(list(product([False, True], repeat=9)))
    if block_size is None:
        prefixes = all_masks[1::5].copy()
        suffixes = np.eye(10, 9, k=-1, dtype=bool)
    else:
        block_size = min(block_size, objective.bound.block_size)
        prefixes = all_masks[2**block_size :: 2**block_size].copy()
        suffixes = np.array(sorted(all_masks[: 2**block_size], key=sum))
    prefix, suffix = np.nonzero(~(prefixes[:, None] & suffixes).any(axis=2))
    keys = objective.compute_keys(prefixes[prefix] | suffixes[suffix]).T

    bounds = np.array(objective.bound.prepare_suffixes(suffixes)(prefixes), ndmin=3)[
        :, prefix, suffix
    ]
    assert_bounds_hold(bounds, keys)
    if bound_sizes := objective.bound.prepare_suffix_sizes(suffixes):
        size_bounds = np.array(bound_sizes(prefixes), ndmin=3)
        assert_bounds_hold(size_bounds[:, prefix, suffixes.sum(axis=1)[suffix]], keys)
    # A bound of infinity would pass the above, and rule nothing out.
    needs_single_suffixes = isinstance(
        make_score_bound(objective.scorer), SampleLossBound
    )
    assert np.median(bounds[0] - keys[0]) < 0.05 or (
        needs_single_suffixes and block_size == 4
    )


@pytest.mark.parametrize("combiner", ["median", "min", "max", "product"])
@pytest.mark.parametrize("scoring", ["neg_brier_score", "accuracy"])
@pytest.mark.parametrize("pos_label", [0, 1, None])
def test_bounds_are_tight_for_rules_other_than_the_mean(
    capture_objective, combiner, scoring, pos_label
):
    y_proba, y = make_predictions(7, 1100, 3 if pos_label is None else 2)
    parameters = {"combiner": combiner, "scoring": scoring, "pos_label": pos_label}
    objective = capture_objective(
        parameters, y_proba if pos_label is None else y_proba[..., pos_label], y
    )
    prefixes = np.tri(7, 7, -1, dtype=bool)
    bounds = objective.bound.prepare_suffixes(np.eye(8, 7, k=-1, dtype=bool))(prefixes)
    statistic = getattr(np, combiner.replace("product", "prod"))

    def score_members(members):
        combined = statistic(y_proba[:, members], axis=1)
        if scoring == "accuracy":
            return np.mean(combined.argmax(axis=1) == y)
        return compute_brier_score(y, combined / combined.sum(axis=1, keepdims=True))

    expected = [score_members([*range(size), 6]) for size in range(7)]
    expected += [score_members(range(size)) for size in range(1, 7)]
    excesses = np.append(bounds[:, -1], bounds[1:, 0]) - expected
    max_excess = 0.01 if (combiner, scoring) == ("product", "accuracy") else 1e-9
    assert (excesses > -1e-15).all() and (excesses < max_excess).all()


@pytest.mark.parametrize("combiner", ["median", "min", "max", "product"])
@pytest.mark.parametrize("scoring", ["auto", "balanced_accuracy"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_tied_or_all_zero_probabilities_change_no_result(
    combiner, scoring, n_classes, monkeypatch
):
    y_proba, y = make_predictions(10, 60, n_classes, coarse=True)
    y_proba[:, :5] = np.eye(n_classes)[y_proba[:, :5].argmax(axis=2)]
    y_proba[:3, :5] += 1e-320
    parameters = {"combiner": combiner, "scoring": scoring, "n_top": 30}
    searches = [make_exhaustive(**parameters), make_colony(max_iter=3, **parameters)]
    bounded = [search.fit(y_proba, y).results_ for search in searches]
    monkeypatch.setattr(EnsembleObjective, "bound", None)
    for search, results in zip(searches, bounded, strict=True):
        assert_frame_equal(results, search.fit(y_proba, y).results_, check_exact=True)
