"""Named scorers that have no compiled metric."""

import numpy as np
import pytest
from helpers import compute_score
from numpy.testing import assert_allclose

from skdasde import ExhaustiveEnsembleSelector


@pytest.mark.filterwarnings("ignore:::sklearn")
@pytest.mark.parametrize(
    "name", ["jaccard", "positive_likelihood_ratio", "neg_negative_likelihood_ratio"]
)
def test_pos_label_scorers_match_scikit_learn(name):
    y = np.array([1, 1, 1, 0, 0, 0, 0])
    # One has no false positive, one no true negative, and one has both.
    y_pred = np.array(
        [[1, 0, 0, 0, 0, 0, 0], [1, 1, 0, 1, 1, 1, 1], [1, 1, 0, 1, 0, 0, 0]]
    )
    labels = np.array(["inactive", "active"])
    selector = ExhaustiveEnsembleSelector(
        "precomputed", scoring=name, pos_label="active"
    )
    expected = np.array(
        [compute_score(name, y, np.eye(2)[member]) for member in y_pred]
    )
    expected[np.isnan(expected)] = -np.inf
    assert_allclose(selector.fit(labels[y_pred.T], labels[y]).member_scores_, expected)
