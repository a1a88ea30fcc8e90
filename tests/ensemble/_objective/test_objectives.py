"""The objectives, against brute force."""

from functools import partial

import numpy as np
import pytest
from helpers import (
    COMBINERS,
    MEASURES,
    SCORES,
    assert_top_results,
    compute_score,
    make_predictions,
    search_brute_force,
)
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.metrics import cohen_kappa_score, make_scorer

from skdasde import AntColonyEnsembleSelector, ExhaustiveEnsembleSelector

make_exhaustive = partial(ExhaustiveEnsembleSelector, "precomputed")
make_colony = partial(AntColonyEnsembleSelector, "precomputed", random_state=0)
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.UndefinedMetricWarning"
)


@pytest.mark.parametrize(("scoring", "n_classes"), SCORES)
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_match_brute_force(scoring, n_classes, weighted):
    y_proba, y = make_predictions(5, 50, n_classes, coarse=weighted)
    weights = np.random.default_rng(0).integers(1, 4, 50) * 1.0 if weighted else None
    selector = make_exhaustive(scoring=scoring).fit(y_proba, y, sample_weight=weights)
    assert_top_results(
        selector, search_brute_force(y_proba, y, scoring, weights=weights)
    )


@pytest.mark.parametrize("combiner", COMBINERS)
@pytest.mark.parametrize(
    ("scoring", "n_classes"), [("auto", 3), ("accuracy", 2), ("accuracy", 4)]
)
def test_combiners_match_brute_force(combiner, scoring, n_classes):
    y_proba, y = make_predictions(6, 40, n_classes, seed=1, coarse=True)
    selector = make_exhaustive(scoring=scoring, combiner=combiner).fit(y_proba, y)
    assert_top_results(selector, search_brute_force(y_proba, y, scoring, combiner))


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(
    ("scoring", "min_score"),
    [("auto", None), ("auto", "best_member"), ("accuracy", 0.6)],
)
def test_diversity_matches_brute_force(measure, scoring, min_score):
    y_proba, y = make_predictions(5, 60, 3)
    selector = make_exhaustive(
        scoring=scoring, diversity=measure, min_score=min_score, n_top=28
    ).fit(y_proba, y)
    assert_top_results(
        selector,
        search_brute_force(y_proba, y, scoring, measure=measure, floor=min_score),
    )
    assert selector.results_["objective"].is_monotonic_decreasing


@pytest.mark.parametrize("combiner", COMBINERS)
def test_the_search_scores_what_predict_gives(combiner):
    for scoring, n_classes in [
        *SCORES,
        ("roc_auc_ovo", 3),
        ("roc_auc_ovo_weighted", 3),
    ]:
        y_proba, y = make_predictions(4, 50, n_classes, coarse=True)
        selector = make_exhaustive(
            scoring=scoring, combiner=combiner, min_size=2, final_estimator=None
        ).fit(y_proba, y)
        proba = selector.predict_proba(y_proba)
        assert selector.best_score_ == pytest.approx(
            compute_score(scoring, y, proba), abs=1e-10
        )
        assert_array_equal(selector.predict(y_proba), proba.argmax(axis=1))


def test_no_subset_above_min_score():
    y_proba, y = make_predictions()
    with pytest.warns(UserWarning, match="min_score"):
        selector = make_exhaustive(
            scoring="accuracy", diversity="entropy", min_score=2
        ).fit(y_proba, y)
    assert_top_results(selector, search_brute_force(y_proba, y, "accuracy"))


@pytest.mark.parametrize(
    "parameters",
    [{}, {"scoring": "roc_auc"}, {"combiner": "sugeno"}, {"diversity": "overall"}],
)
def test_weights_are_repeated_samples(parameters):
    y_proba, y = make_predictions()
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = make_exhaustive(**parameters).fit(y_proba, y, sample_weight=weights)
    repeated = make_exhaustive(**parameters).fit(
        y_proba.repeat(weights, axis=0), y.repeat(weights)
    )
    assert_frame_equal(weighted.results_, repeated.results_)


def test_any_callable_is_a_scorer():
    y_proba, y = make_predictions(5)
    selector = make_colony(scoring=make_scorer(cohen_kappa_score)).fit(y_proba, y)
    assert selector.best_score_ == pytest.approx(
        cohen_kappa_score(y, selector.predict(y_proba))
    )

    def score_first_samples(model, X, y):
        return np.mean(model.predict(X[:20]) == y[:20]) - model.support_.sum()

    selector = make_exhaustive(scoring=score_first_samples).fit(y_proba, y)
    assert (
        selector.best_score_
        == (y[:20] == y_proba[:20].argmax(axis=2).T).mean(axis=1).max() - 1
    )
    with pytest.raises(ValueError, match="NaN"):
        make_exhaustive(scoring=lambda *_: np.nan).fit(y_proba, y)
