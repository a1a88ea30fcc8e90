"""The ant colony."""

from functools import partial

import pytest
from helpers import make_predictions

from skdasde import AntColonyEnsembleSelector, ExhaustiveEnsembleSelector

make_exhaustive = partial(ExhaustiveEnsembleSelector, "precomputed")
make_colony = partial(AntColonyEnsembleSelector, "precomputed", random_state=0)


@pytest.mark.parametrize("scoring", ["auto", "accuracy"])
def test_colony_finds_the_optimum(scoring):
    for seed in range(4):
        y_proba, y = make_predictions(18, 200, seed=seed)
        expected, actual = (
            make_selector(scoring=scoring).fit(y_proba, y)
            for make_selector in (make_exhaustive, make_colony)
        )
        assert actual.results_["objective"][0] == expected.results_["objective"][0]


def test_each_colony_parameter_shows_in_the_history():
    y_proba, y = make_predictions(60, 200)

    def fit_selector(**changes):
        parameters = {"local_search": False, "max_iter": 40, "n_iter_no_change": None}
        return make_colony(**parameters | changes).fit(y_proba, y)

    baseline = fit_selector()
    history = baseline.history_
    assert baseline.n_iter_ == 40 and history["best_objective"].is_monotonic_increasing
    assert (
        1 - 0.05 ** (1 / 60) - 1e-9
        <= baseline.pheromone_.min()
        < 0.5
        < baseline.pheromone_.max()
    )
    assert (
        fit_selector(alpha=0).history_["spread"].mean() > 1.3 * history["spread"].mean()
    )
    assert (
        fit_selector(evaporation_rate=0.02).history_["convergence"].max()
        < history["convergence"].max()
    )
    assert (
        fit_selector(n_ants=4).n_evaluations_
        < baseline.n_evaluations_
        < fit_selector(local_search=True).n_evaluations_
    )
    uniform_mean = fit_selector(alpha=0, beta=0).history_["mean_objective"].mean()
    assert (
        fit_selector(alpha=0, beta=3, heuristic="score")
        .history_["mean_objective"]
        .mean()
        > uniform_mean
    )
    assert (
        len(
            {
                fit_selector(heuristic=heuristic).history_["spread"].sum()
                for heuristic in ("score", "diversity", "both")
            }
        )
        == 3
    )
    assert fit_selector(max_iter=200).history_["reset"].any()
    assert fit_selector(n_iter_no_change=2).n_iter_ < 40


def test_the_progress_bar_ends_full_on_convergence(capsys):
    selector = make_colony(verbose=1, max_iter=100).fit(*make_predictions())
    assert selector.n_iter_ < 100
    last_line = capsys.readouterr().err.split("\r")[-1]
    assert last_line.startswith("Searching subsets: 100%")
