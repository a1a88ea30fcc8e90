"""The progress bar, and the deadline."""

import pytest
from fit_cases import DATASET, POOL, for_each_fit
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB

from skdasde import AntColonyEnsembleSelector, CoveringArrayFeatureSelector
from skdasde._utils import deadline, progress


@for_each_fit
def test_only_verbose_shows_a_bar(estimator, data, capsys):
    clone(estimator).fit(*data)
    assert capsys.readouterr() == ("", "")
    clone(estimator).set_params(verbose=1).fit(*data)
    output = capsys.readouterr().err
    assert "best=" in output
    assert "<00:0" in output


def test_each_bar_ends_on_its_count_and_best_score(capsys):
    with progress.ProgressBar(verbose=1) as bar:
        bar.start_stage("Fitting", 4, "members")
        bar.add_count(4)
        bar.start_stage("Searching", 2_000_000, "subsets")
        bar.add_count(500_000, best=0.123456789)
    first, second, _ = capsys.readouterr().err.split("\n")
    assert "4/4" in first
    assert "500k/2.00M" in second
    assert "best=0.12346" in second


def test_the_deadline_counts_from_the_start(monkeypatch):
    monkeypatch.setattr(deadline, "perf_counter", lambda: 100.0)
    limited = deadline.Deadline(max_time=5)
    endless = deadline.Deadline()
    monkeypatch.setattr(deadline, "perf_counter", lambda: 104.9)
    assert not limited.is_expired()
    monkeypatch.setattr(deadline, "perf_counter", lambda: 105.0)
    assert limited.is_expired()
    assert not endless.is_expired()


def test_a_colony_out_of_time_returns_a_valid_ensemble():
    colony = AntColonyEnsembleSelector(
        "precomputed", max_time=0, max_iter=10**9, n_iter_no_change=None, min_size=3
    )
    colony.fit(*POOL)
    assert colony.support_.sum() >= 3
    assert colony.n_iter_ == 1


def test_a_feature_selector_out_of_time_returns_its_one_subset():
    selector = CoveringArrayFeatureSelector(GaussianNB(), max_time=0)
    with (
        pytest.warns(UserWarning, match="all zero"),
        pytest.warns(UserWarning, match="max_time stopped the search after 1 of"),
    ):
        selector.fit(*DATASET)
    assert selector.best_score_ == selector.cv_results_["mean_test_score"].item()
