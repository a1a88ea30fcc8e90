"""The score approximation, and the colony that uses it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import compute_score, make_predictions
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from skdasde import AntColonyEnsembleSelector
from skdasde._utils import parallel
from skdasde._utils.deadline import Deadline
from skdasde._utils.parallel import BatchExecutor
from skdasde.ensemble._objective import EnsembleObjective
from skdasde.ensemble._objective.approximation import MeanApproximation, _fit_surrogate
from skdasde.ensemble._search import ant_colony
from skdasde.ensemble._search.base import SizeRange, TopK, list_neighbors
from skdasde.ensemble._search.grid import CandidateGrid
from skdasde.ensemble._search.local_search import (
    ApproximateSearch,
    LocalSearch,
    select_largest,
)

make_colony = partial(AntColonyEnsembleSelector, "precomputed", random_state=0)
APPROXIMATED_CASES = [
    ("neg_log_loss", 2),
    ("neg_log_loss", 3),
    ("roc_auc", 2),
    ("average_precision", 2),
    ("average_precision", 3),
    ("roc_auc_ovr_weighted", 3),
]


@pytest.mark.parametrize(
    ("scoring", "n_classes"), [*APPROXIMATED_CASES, ("roc_auc_ovo", 3)]
)
@pytest.mark.parametrize("exponent", [0.02, 1, 4])
def test_estimates_are_near_scikit_learns(
    capture_objective, scoring, n_classes, exponent
):
    y_proba, y = make_predictions(42, 1500, n_classes)
    y_proba = y_proba**exponent / (y_proba**exponent).sum(axis=2, keepdims=True)
    rng = np.random.default_rng(0)
    weights = None if "ovo" in scoring else rng.uniform(0.2, 2, len(y)) * (1 + y)
    approximation = capture_objective(
        {"scoring": scoring}, y_proba, y, weights
    ).approximation
    prefixes = np.zeros((2, 42), bool)
    prefixes[0, 5:8] = True
    prefixes[1, 10:30] = True
    member_indices = [[5, 6, 7], [1, 5, 6, 7], [*range(10, 30), 41]]
    expected = [
        compute_score(scoring, y, y_proba[:, indices].mean(axis=1), weights)
        for indices in member_indices
    ]
    assert approximation.estimate_scores(
        prefixes, np.array([0, 2, 85])
    ) == pytest.approx(expected, abs=1e-3)


def test_estimates_follow_the_positive_class(capture_objective):
    y_proba, y = make_predictions(42, 1500)
    parameters = {"scoring": "average_precision", "pos_label": 0}
    approximation = capture_objective(parameters, y_proba[:, :, 0], y).approximation
    estimate = approximation.estimate_scores(np.zeros((1, 42), bool), np.array([1]))
    expected = compute_score("average_precision", 1 - y, y_proba[:, 0, ::-1])
    assert estimate == pytest.approx([expected], abs=1e-3)


def test_a_score_with_many_local_optima_has_no_approximation(capture_objective):
    def has_approximation(X, y, weights=None, **parameters):
        return capture_objective(parameters, X, y, weights).approximation is not None

    X, y = make_predictions(42, 1500)
    indices = np.flatnonzero((y == 0) | (np.arange(len(y)) % 25 == 0)).repeat(2)
    weights = np.where(np.arange(len(y)) < 12, 10_000.0, 1.0)
    for scoring in ("neg_log_loss", "roc_auc", "average_precision"):
        assert has_approximation(X, y, scoring=scoring)
        assert not has_approximation(X[:, :40], y, scoring=scoring)
        assert not has_approximation(X[:999], y[:999], scoring=scoring)
        assert not has_approximation(X, y, scoring=scoring, combiner="median")
    assert not has_approximation(1 - 1e-9 * X[:, :, 0], y, scoring="roc_auc")
    assert not has_approximation(X[indices], y[indices], scoring="average_precision")
    assert not has_approximation(X, y, weights, scoring="roc_auc")


def test_few_positives_give_roc_auc_more_steps(capture_objective):
    X, y = make_predictions(42, 2400)
    is_kept = (y == 0) | (np.cumsum(y) <= 30)
    imbalanced = capture_objective({"scoring": "roc_auc"}, X[is_kept], y[is_kept])
    balanced = capture_objective({"scoring": "roc_auc"}, X, y)
    assert imbalanced.approximation.n_steps > balanced.approximation.n_steps


def make_hard_predictions(seed):
    """Return probabilities of 0 or 1, of which most are wrong on some samples."""
    rng = np.random.default_rng(seed)
    y = np.arange(1000) % 2
    is_correct = rng.random((1000, 45)) < rng.beta(1.2, 0.3, (1000, 1))
    return (is_correct == y[:, None]).astype(float), y, is_correct


def test_nonsmooth_samples_are_estimated_separately(capture_objective):
    X, y, is_correct = make_hard_predictions(0)
    parameters = {"scoring": "neg_log_loss"}
    approximation = capture_objective(parameters, X, y).approximation
    is_nonsmooth = is_correct.any(axis=1) & (is_correct.mean(axis=1) < 0.5)
    true_proba = is_correct[is_nonsmooth][:, [0, 1, 2, 9]].mean(axis=1)
    expected = np.log(np.maximum(true_proba, np.finfo(float).eps)).sum() / len(y)
    actual = approximation.nonsmooth_term.estimate_scores(
        np.arange(45)[None] < 3, np.array([10])
    )
    assert actual == pytest.approx([expected], abs=1e-4)
    smooth = capture_objective(parameters, 0.1 + 0.8 * X, y).approximation
    assert smooth.nonsmooth_term is None and smooth.n_steps < approximation.n_steps


@pytest.mark.parametrize("seed", range(3))
def test_a_step_finds_the_best_swap_with_nonsmooth_samples(capture_objective, seed):
    X, y, _ = make_hard_predictions(seed)
    objective = capture_objective({"scoring": "neg_log_loss"}, X, y)
    sizes = SizeRange(12, 12)
    with BatchExecutor(
        CandidateGrid.from_single_members(objective), 1, threads=True
    ) as executor:
        exact = LocalSearch(executor, sizes, Deadline())
        search = ApproximateSearch(executor, sizes, Deadline(), objective.approximation)
        for subset in exact.find_local_optimum(
            exact.score_masks(np.arange(45)[None] < 12)[0]
        ):
            best = exact.search_neighbors(subset, TopK(1)).best
            assert (
                search.search_neighbors(subset, TopK(1)).best.keys[0]
                >= best.keys[0] - 1e-4
            )


@pytest.mark.parametrize(("scoring", "n_classes"), APPROXIMATED_CASES[:4])
@pytest.mark.parametrize("sizes", [(1, 45), (1, 1), (3, 6), (44, 45)])
def test_an_approximate_colony_is_exact_and_about_as_good(
    scoring, n_classes, sizes, monkeypatch
):
    y_proba, y = make_predictions(45, 1000, n_classes)
    selector = make_colony(scoring=scoring, min_size=sizes[0], max_size=sizes[1])
    results = selector.fit(y_proba, y).results_
    assert len(results) == 10 and results["size"].between(*sizes).all()
    for members, actual in zip(results["members"], results["score"], strict=True):
        member_indices = [int(name[1:]) for name in members]
        assert actual == pytest.approx(
            compute_score(scoring, y, y_proba[:, member_indices].mean(axis=1)),
            abs=1e-10,
        )

    monkeypatch.setattr(EnsembleObjective, "approximation", None)
    assert results["score"][0] >= selector.fit(y_proba, y).best_score_ - 5e-4


def test_a_perfect_ranking_leaves_the_choice_to_the_brier_score():
    y_proba, y = make_predictions(42, 1000)
    one_hot = np.eye(2)[y][:, None]
    true_fractions = np.linspace(0.6, 0.9, 42)[:, None]
    y_proba = true_fractions * one_hot + (1 - true_fractions) * y_proba
    selector = make_colony(scoring="roc_auc").fit(y_proba, y)
    assert selector.best_score_ == 1
    by_brier = make_colony(scoring="neg_brier_score").fit(y_proba, y)
    assert selector.support_.tolist() == by_brier.support_.tolist()


def test_no_result_depends_on_batches(monkeypatch):
    y_proba, y = make_predictions(45, 1000)
    expected = make_colony(scoring="roc_auc").fit(y_proba, y)
    monkeypatch.setattr(
        parallel, "SETTINGS", parallel.ExecutorSettings(batch_seconds=0)
    )
    actual = make_colony(scoring="roc_auc").fit(y_proba, y)
    assert_frame_equal(actual.results_, expected.results_, check_exact=True)
    assert_frame_equal(actual.history_, expected.history_, check_exact=True)


@pytest.mark.parametrize(
    ("scoring", "min_size", "has_local_search"),
    [("roc_auc", 1, True), ("roc_auc", 30, False), ("average_precision", 30, True)],
)
def test_a_long_greedy_path_uses_the_first_iterations_budget(
    scoring, min_size, has_local_search
):
    y_proba, y = make_predictions(45, 1000)
    sizes = {"min_size": min_size, "max_size": min_size + 2}
    history = make_colony(scoring=scoring, n_ants=4, **sizes).fit(y_proba, y).history_
    assert (history["n_evaluations"].diff()[1] > 4) == has_local_search


def test_only_auto_n_iter_no_change_ignores_small_gains(monkeypatch):
    settings = replace(ant_colony.SETTINGS, min_approximate_gain=1.0)
    monkeypatch.setattr(ant_colony, "SETTINGS", settings)
    y_proba, y = make_predictions(45, 1000, seed=26)
    explicit = make_colony(scoring="average_precision", n_iter_no_change=3).fit(
        y_proba, y
    )
    assert (
        make_colony(scoring="average_precision").fit(y_proba, y).n_iter_
        == 3
        < explicit.n_iter_
    )


RNG = np.random.default_rng(0)
ERRORS = RNG.normal(size=(12, 30))
GAINS = RNG.normal(size=12)


def compute_quadratic_score(mask):
    return GAINS[mask].mean() - 0.3 * (ERRORS[mask].mean(axis=0) ** 2).sum()


def score_neighbors(mask, sizes):
    prefixes, is_valid = list_neighbors(mask, *sizes)
    suffixes = np.eye(13, 12, k=-1, dtype=bool)
    scores = [
        [compute_quadratic_score(prefix | suffix) for suffix in suffixes]
        for prefix in prefixes
    ]
    return np.array(scores), is_valid


def predict_without_swap_scores(mask, sizes):
    scores, _ = score_neighbors(mask, sizes)
    scores[1:, 1:] = np.nan
    approximation = MeanApproximation([], -ERRORS @ ERRORS.T, n_steps=1)
    return approximation.predict_neighbors(mask, scores, None, sizes)


@pytest.mark.parametrize("size", [2, 5, 12])
def test_additions_and_removals_determine_a_quadratic_score(size):
    mask = np.arange(12) * 5 % 12 < size
    expected, is_valid = score_neighbors(mask, SizeRange(1, 12))
    _, curvature = _fit_surrogate(mask, expected, -ERRORS @ ERRORS.T)
    assert curvature == pytest.approx(0.3)
    predictions, _ = predict_without_swap_scores(mask, SizeRange(1, 12))
    assert_allclose(predictions[is_valid], expected[is_valid])
    is_best = select_largest(predictions, is_valid, 4)
    assert_allclose(np.sort(expected[is_best]), np.sort(expected[is_valid])[-4:])


@pytest.mark.parametrize("sizes", [SizeRange(2, 12), SizeRange(2, 3), SizeRange(3, 3)])
def test_the_predicted_optimum_is_a_feasible_local_optimum(sizes):
    start = np.arange(12) < 3
    _, optimum = predict_without_swap_scores(start, sizes)
    scores, is_valid = score_neighbors(optimum, sizes)
    assert sizes.min_size <= optimum.sum() <= sizes.max_size
    assert compute_quadratic_score(start) < compute_quadratic_score(optimum)
    assert scores[is_valid].max() < compute_quadratic_score(optimum)
