"""The exhaustive search's size limits."""

from dataclasses import replace
from functools import partial
from itertools import count

import pytest
from helpers import assert_top_results, make_predictions, search_brute_force

from skdasde import AntColonyEnsembleSelector, ExhaustiveEnsembleSelector
from skdasde.ensemble._search import exhaustive

make_exhaustive = partial(ExhaustiveEnsembleSelector, "precomputed")
make_colony = partial(AntColonyEnsembleSelector, "precomputed", random_state=0)


@pytest.mark.parametrize(
    ("n_members", "min_size", "max_size"),
    [(8, 3, 5), (8, 7, 99), (30, 1, 2), (30, 29, 30), (1, 1, 1)],
)
@pytest.mark.parametrize("scoring", ["auto", "accuracy"])
def test_size_limits(n_members, min_size, max_size, scoring):
    y_proba, y = make_predictions(n_members, 30)
    expected = search_brute_force(
        y_proba, y, scoring, sizes=range(min_size, min(max_size, n_members) + 1)
    )
    selector = make_exhaustive(
        scoring=scoring, min_size=min_size, max_size=max_size
    ).fit(y_proba, y)
    assert_top_results(selector, expected)
    assert selector.n_evaluations_ == len(expected)
    colony_selector = make_colony(
        scoring=scoring, min_size=min_size, max_size=max_size
    ).fit(y_proba, y)
    assert colony_selector.results_["members"][0] == expected[0][0]
    assert colony_selector.results_["size"].between(min_size, max_size).all()
    assert min_size > 1 or colony_selector.n_evaluations_ <= len(expected)


def test_too_many_subsets_raise():
    y_proba, y = make_predictions(300, 20)
    with pytest.raises(ValueError, match=r"2.04e\+90 subsets.*max_size.*AntColony"):
        make_exhaustive().fit(y_proba, y)
    with pytest.raises(ValueError, match="45,150 subsets"):
        make_exhaustive(max_size=2, max_subsets=1000).fit(y_proba, y)


def test_a_search_with_too_long_an_estimated_time_raises(monkeypatch):
    """On this clock a trial takes a minute, and so the whole search takes days."""
    monkeypatch.setattr(
        exhaustive, "SETTINGS", replace(exhaustive.SETTINGS, trial_seconds=0)
    )
    monkeypatch.setattr(exhaustive, "thread_time", count(step=60).__next__)
    y_proba, y = make_predictions(18, 30)
    with pytest.raises(ValueError, match=r"hours of one core.*max_subsets=262143"):
        ExhaustiveEnsembleSelector("precomputed", combiner="min").fit(y_proba, y)
    forced = ExhaustiveEnsembleSelector(
        "precomputed", combiner="min", max_subsets=262143
    )
    expected = forced.fit(y_proba, y).results_

    monkeypatch.setattr(exhaustive, "thread_time", count(step=1e-6).__next__)
    actual = (
        ExhaustiveEnsembleSelector("precomputed", combiner="min")
        .fit(y_proba, y)
        .results_
    )
    assert actual.equals(expected)
