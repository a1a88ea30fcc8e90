"""The evaluator's disk cache of scores."""

from functools import partial

import numpy as np
import pytest
from helpers import make_dataset
from sklearn.naive_bayes import GaussianNB
from subset_helpers import Ranker, Selector

X, y = make_dataset(n_columns=12)
N_PROBES = 4


class PatchableNB(GaussianNB):
    """Counts its fits, and can be interrupted or altered without changing its hash."""

    n_fits = 0
    max_fits = np.inf
    shift = staticmethod(lambda X: 0)

    def fit(self, X, y):
        PatchableNB.n_fits += 1
        if PatchableNB.n_fits > PatchableNB.max_fits:
            raise KeyboardInterrupt
        return super().fit(X + self.shift(X), y)


@pytest.fixture
def options(tmp_path):
    PatchableNB.n_fits = 0
    return {"estimator": PatchableNB(), "memory": tmp_path, "cv": 2, "strength": 3}


def assert_same_results(actual, expected):
    np.testing.assert_equal(actual.cv_results_, expected.cv_results_)


def test_a_higher_strength_scores_only_new_rows(options):
    ranker = Ranker(
        incremental=True, scoring=lambda model, X, y: model.score(X, y), **options
    )
    n_subsets_before = len(ranker.fit(X, y).cv_results_["stage"])
    PatchableNB.n_fits = 0
    n_subsets_after = len(ranker.set_params(strength=4).fit(X, y).cv_results_["stage"])
    assert PatchableNB.n_fits == 2 * (n_subsets_after - n_subsets_before + N_PROBES)


def test_an_interrupted_fit_resumes(options, tmp_path, monkeypatch):
    make_estimator = partial(Selector, refinement_budget=40, **options)
    expected = make_estimator(memory=None).fit(X, y)
    n_total_fits = PatchableNB.n_fits
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PatchableNB, "max_fits", n_total_fits + 80)
        make_estimator().fit(X, y)
    next(tmp_path.rglob("output.pkl")).write_bytes(b"\x80")  # A truncated entry.
    PatchableNB.n_fits = 0
    assert_same_results(make_estimator().fit(X, y), expected)
    assert PatchableNB.n_fits < n_total_fits - 20


def test_changed_data_misses_the_cache(options):
    make_estimator = partial(Ranker, scoring="accuracy", **options)
    make_estimator().fit(X, y)
    X_shifted = X.copy()
    X_shifted[0] += 0.2  # Too little to change the accuracy of the probes.
    PatchableNB.n_fits = 0
    n_subsets = len(make_estimator().fit(X_shifted, y).cv_results_["stage"])
    assert PatchableNB.n_fits == 2 * (n_subsets + N_PROBES)


@pytest.mark.parametrize(
    "shift",
    [lambda X: 0.7, lambda X: 0.7 * (X.shape[1] < 12)],
    ids=["everywhere", "not on the full set"],
)
def test_edited_code_misses_the_cache(options, monkeypatch, shift):
    make_estimator = partial(Ranker, **options)
    make_estimator().fit(X, y)
    monkeypatch.setattr(PatchableNB, "shift", staticmethod(shift))
    assert_same_results(
        make_estimator().fit(X, y), make_estimator(memory=None).fit(X, y)
    )
