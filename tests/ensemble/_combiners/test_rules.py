"""The combiners, against their formulas."""

import numpy as np
import pytest
from helpers import COMBINERS, combine_reference, make_predictions
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from skdasde import ExhaustiveEnsembleSelector, combine_probabilities
from skdasde.ensemble._combiners import COMBINERS as RULES
from skdasde.ensemble._combiners import CombinationRule, Combiner
from skdasde.ensemble._combiners.kernels import solve_lambda
from skdasde.ensemble._outputs import MemberPredictions


@pytest.mark.parametrize("rule", COMBINERS)
@pytest.mark.parametrize("coarse", [False, True])
def test_combiners_match_their_formulas(rule, coarse):
    for n_members, n_classes in [(1, 2), (2, 3), (3, 2), (6, 4), (13, 2), (18, 3)]:
        P, _ = make_predictions(n_members, 150, n_classes, coarse=coarse)
        a = np.random.default_rng(n_members).uniform(0.3, 0.95, n_members)
        actual = combine_probabilities(P, combiner=rule, accuracies=a)
        assert_allclose(actual, combine_reference(P, rule, a), rtol=1e-9, atol=2e-16)
        # The search combines with kernels, and predict with NumPy.
        combiner = Combiner(
            MemberPredictions(P.transpose(1, 2, 0).copy()), RULES[rule], a
        )
        compiled = combiner(np.ones((1, n_members), bool))[0].T
        assert_allclose(compiled, combine_reference(P, rule, a), rtol=1e-9, atol=2e-16)
        assert_array_equal(compiled.argmax(axis=1), actual.argmax(axis=1))


@pytest.mark.parametrize("scoring", ["neg_brier_score", "accuracy"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_rule_without_a_kernel_uses_its_numpy_definition(
    scoring, n_classes, monkeypatch
):
    monkeypatch.setitem(RULES, "custom", CombinationRule(RULES["max"].reduce))
    P, y = make_predictions(7, n_classes=n_classes)
    actual, expected = (
        ExhaustiveEnsembleSelector("precomputed", combiner=name, scoring=scoring).fit(
            P, y
        )
        for name in ("custom", "max")
    )
    assert_frame_equal(actual.results_, expected.results_)
    assert_array_equal(actual.predict_proba(P), expected.predict_proba(P))


def test_published_lambda():
    assert solve_lambda(np.array([0.3, 0.4, 0.1])) == pytest.approx(0.99065, abs=1e-5)


def test_one_zero_probability_does_not_exclude_a_class():
    P = np.eye(3)[[[1] * 9 + [2]]]
    assert combine_probabilities(P, combiner="product").argmax() == 1


def test_the_order_of_a_sum_decides_no_tie():
    p = np.array([0.1, 0.2, 0.7, 0.9, 0.8, 0.3])
    P = np.array([np.c_[1 - np.roll(p, i), np.roll(p, i)] for i in range(6)])
    assert (combine_probabilities(P) == 0.5).all()


@pytest.mark.parametrize(
    ("P", "options", "message"),
    [
        ([[0.5, 0.5]], {}, "n_samples, n_members, n_classes"),
        ([[[50, 50]]], {}, "percentages"),
        ([[[0.5, 0.5]]], {"combiner": "sugeno"}, "accuracies"),
        ([[[0.5, 0.5]]], {"accuracies": [80]}, "from 0 to 1"),
        ([[[0.5, 0.5]]], {"combiner": "vote"}, "combiner"),
    ],
)
def test_bad_input(P, options, message):
    with pytest.raises(ValueError, match=message):
        combine_probabilities(P, **options)
