"""The diversity measures, against published values and their formulas."""

import numpy as np
import pandas as pd
import pytest
from helpers import MEASURES, compute_diversity, make_predictions
from numpy.testing import assert_allclose

from skdasde import ensemble_diversity

# 15 samples by 10 members, 1 meaning correct, after Kuncheva and Whitaker (2003).
IS_CORRECT = """
1000001000 0100101000 1011010110 1001110011 1101110001 1111010000 1010001011 0000100001
0010011001 0100100000 0000010011 1011000001 0101100110 1011111010 1111001001
"""
PUBLISHED = {
    "q_statistic": 0.0231,
    "correlation": 0.0156,
    "disagreement": 0.4889,
    "double_fault": 0.3156,
    "entropy": 0.7200,
    "kohavi_wolpert": 0.2200,
    "interrater_agreement": 0.0079,
    "difficulty": 0.0264,
    "generalized": 0.4365,
    "coincident_failure": 0.4889,
}
DERIVED = {
    "disagreement_ratio": 0.7148,
    "distinct_failure": 0.4889,
    "overall": 0.2252,
    "variability": 1,
}


@pytest.mark.parametrize("name", MEASURES)
def test_known_values(name):
    labels = [[int(bit) for bit in row] for row in IS_CORRECT.split()]
    value = ensemble_diversity(np.ones(15, int), labels, measure=name)
    assert value == pytest.approx((PUBLISHED | DERIVED)[name], abs=6e-5)


@pytest.mark.parametrize("name", MEASURES)
@pytest.mark.parametrize(("n_members", "n_classes"), [(2, 2), (5, 4), (300, 3)])
def test_measures_match_their_formulas(name, n_members, n_classes):
    y_proba, y = make_predictions(n_members, 80, n_classes)
    labels = y_proba.argmax(axis=2)
    if n_members > 100 and name not in ("entropy", "distinct_failure"):
        labels = labels[:, :20]
    actual = [
        ensemble_diversity(y, labels, measure=name, standardize=standardize)
        for standardize in (False, True)
    ]
    assert_allclose(actual, compute_diversity(name, y, labels), atol=1e-12)


@pytest.mark.parametrize("name", MEASURES)
def test_degenerate_members(name):
    y = np.arange(10) % 2
    y_pred = np.where(np.arange(10) < 3, 1 - y, y)
    for member in (y, 1 - y, y_pred):
        value = ensemble_diversity(
            y, np.c_[member, member, member], measure=name, standardize=True
        )
        # Double fault ignores similarity: it only counts common errors.
        assert value == pytest.approx(
            np.mean(member == y) if name == "double_fault" else 0
        )
    assert (
        0
        <= ensemble_diversity(y, np.c_[y, y_pred], measure=name, standardize=True)
        <= 1
    )


def test_diversity_reads_malformed_and_unseen_labels():
    frame = pd.DataFrame({"a": ["x", " X", "z"], "b": ["y", "x ", "w"]})
    assert ensemble_diversity(
        ["x", "x", "y"], frame, measure="variability"
    ) == pytest.approx(2 / 3)
    with pytest.raises(ValueError, match="classes"):
        ensemble_diversity(["no", "yes"], [[0, 1], [1, 1]], measure="entropy")
    with pytest.raises(ValueError, match="two or more"):
        ensemble_diversity([0, 1], [[0], [1]], measure="entropy")
    with pytest.raises(ValueError, match="standardize"):
        ensemble_diversity([0, 1], [[0, 1], [1, 1]], measure=["entropy", "overall"])
