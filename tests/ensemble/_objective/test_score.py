"""A scorer that raises for some ensembles, or for all."""

import numpy as np
import pytest
from helpers import make_predictions
from sklearn.linear_model import PoissonRegressor, Ridge

from skdasde import (
    AntColonyEnsembleSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)

Y_PROBA, Y = make_predictions(6)
parametrize_searches = pytest.mark.parametrize(
    "make_selector", [ExhaustiveEnsembleSelector, AntColonyEnsembleSelector]
)


def test_a_negative_prediction_ranks_last_on_the_poisson_deviance():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    y_count = np.exp(X[:, 0] + 0.5 * rng.normal(size=100))
    model = ExhaustiveEnsembleRegressor(
        [Ridge(), PoissonRegressor()], scoring="neg_mean_poisson_deviance"
    )
    with pytest.warns(UserWarning, match="rank last.*strictly positive") as records:
        model.fit(X, y_count)
    assert len(records) == 1
    assert list(model.named_estimators_) == ["poissonregressor"]
    assert model.member_scores_[0] == -np.inf


@parametrize_searches
def test_a_scorer_that_raises_for_every_single_member(make_selector):
    def score_pairs(model, X, y):
        return {2: model.score(X, y)}[model.support_.sum()]

    with pytest.warns(UserWarning, match="rank last.*KeyError") as records:
        selector = make_selector("precomputed", scoring=score_pairs).fit(Y_PROBA, Y)
    expected = ExhaustiveEnsembleSelector(
        "precomputed", scoring="accuracy", min_size=2, max_size=2
    )
    assert len(records) == 1
    assert selector.best_score_ == expected.fit(Y_PROBA, Y).best_score_


@parametrize_searches
@pytest.mark.parametrize("n_members", [3, 18])
def test_the_error_is_raised_if_all_ensembles_fail(make_selector, n_members):
    calls = []

    def raise_error(model, X, y):
        calls.append(None)
        raise LookupError("a misspelt key")

    with pytest.raises(LookupError, match="a misspelt key"):
        make_selector("precomputed", scoring=raise_error).fit(
            *make_predictions(n_members)
        )
    assert len(calls) <= 1000
