"""Matrices over pairs of members, and what a search does without them."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import MEASURES, compute_diversity, compute_score, make_predictions
from numpy.testing import assert_allclose

from skdasde import AntColonyEnsembleSelector
from skdasde._utils.deadline import Deadline
from skdasde.ensemble._objective import gram

make_colony = partial(AntColonyEnsembleSelector, "precomputed", random_state=0)


def test_the_tiled_product_equals_the_full_product(monkeypatch):
    monkeypatch.setattr(gram, "TILE_MEMBERS", 3)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(8, 2, 9000))
    weights = rng.random(9000)
    compute_matrix = partial(
        gram.compute_gram_matrix, lambda batch: values[:, :, batch], 8, weights
    )
    expected = np.einsum("acr,bcr,r->ab", values, values, weights)
    assert_allclose(compute_matrix(Deadline(), 2), expected)
    deadline = SimpleNamespace(is_expired=iter([False, False, True]).__next__)
    assert compute_matrix(deadline, 2) is None


@pytest.mark.parametrize("scoring", ["auto", "accuracy", "roc_auc"])
@pytest.mark.parametrize("measure", [None, *MEASURES])
def test_after_the_deadline_the_best_members_get_exact_values(scoring, measure):
    y_proba, y = make_predictions(12)
    selector = make_colony(
        scoring=scoring,
        diversity=measure,
        min_score=None,
        min_size=3,
        n_top=99,
        max_time=0,
    ).fit(y_proba, y)
    best = np.sort(np.argsort(-selector.member_scores_, kind="stable")[:3])
    results = selector.results_.set_index("members")
    row = results.loc[[tuple(f"x{member}" for member in best)]].iloc[0]
    assert row["score"] == pytest.approx(
        compute_score(scoring, y, y_proba[:, best].mean(axis=1))
    )
    if measure:
        expected = compute_diversity(measure, y, y_proba[:, best].argmax(axis=2))[1]
        assert row["diversity"] == pytest.approx(expected)
