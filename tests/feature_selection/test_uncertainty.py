import numpy as np
import pytest
from helpers import make_dataset
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from subset_helpers import Ranker

from skdasde import CAVariableImportance


def make_linear_dataset(seed, n_features=16):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, n_features))
    return X, X[:, :3] @ [1.5, 1, 0.7] + rng.normal(size=200) > 0


def test_unidentified_pairs_raise():
    ranker = CAVariableImportance(GaussianNB(), strength=2, random_state=0).fit(
        *make_dataset(n_columns=20)
    )
    with pytest.raises(ValueError, match="cannot identify"):
        ranker.interaction_effects(range(8))


@pytest.mark.parametrize("n_features", [16, 80])
def test_errors_cover_how_effects_vary_between_data_sets(n_features):
    rankers = [
        Ranker().fit(*make_linear_dataset(seed, n_features)) for seed in range(25)
    ]
    effects = np.array([ranker.effects_ for ranker in rankers])
    errors = np.array([ranker.effects_se_ for ranker in rankers])
    is_covered = np.abs(effects - effects.mean(axis=0)) <= 2 * errors
    assert is_covered[:, :3].mean() > 0.85
    assert np.median(errors[:, :3]) < 2 * effects[:, :3].std(axis=0).mean()
    selected = np.mean([ranker.support_ for ranker in rankers], axis=0)
    assert selected[:2].min() > 0.8 and selected[3:].mean() < 0.1


def test_a_true_pair_is_significant_and_unreliable_pairs_raise():
    X = np.random.default_rng(0).normal(size=(300, 12))
    ranker = Ranker(estimator=KNeighborsClassifier()).fit(X, X[:, 0] * X[:, 1] > 0)
    pairs, errors = ranker.interaction_effects(range(7), return_se=True)
    is_significant = pairs > 2 * errors
    assert is_significant.loc["x0", "x1"] and is_significant.to_numpy().sum() <= 4
    # The same design raises, regardless of the effects.
    for fitted in (ranker, Ranker().fit(*make_linear_dataset(0, 12))):
        with pytest.raises(ValueError, match="reliably"):
            fitted.interaction_effects(range(12))


@pytest.mark.parametrize("n_features", [2, 3, 30, 100, 700])
def test_two_features_and_the_default_never_raise(n_features):
    ranker = Ranker(cv=2).fit(*make_dataset(60, n_features))
    pairs, errors = ranker.interaction_effects([0, n_features - 1], return_se=True)
    assert np.isfinite(pairs.to_numpy()).all()
    if n_features in (30, 100):
        assert 0 < errors.iloc[0, 1] < np.inf
    assert len(ranker.interaction_effects()) >= min(n_features - 1, 6)


def test_the_top_pairs_of_a_wide_table():
    gains = np.zeros(70)
    gains[:6] = 1

    def score_game(model, X, y):
        present = np.isin(np.arange(70), X[0])
        return gains @ present + 0.3 * present[0] * present[1]

    X = np.arange(70) + np.arange(20)[:, None] % 2
    ranker = Ranker(scoring=score_game, cv=2).fit(X, np.arange(20) % 2)
    pairs = ranker.interaction_effects()
    assert pairs.loc["x0", "x1"] == pytest.approx(0.3)
    assert np.abs(pairs.to_numpy()).sum() == pytest.approx(0.6)


def test_an_outlier_inflates_only_its_features_error():
    X, _ = make_linear_dataset(0)
    target = X[:, :3].sum(axis=1) + X[:, 3] ** 2
    ranker = Ranker(estimator=LinearRegression())
    errors_without_outlier = ranker.fit(X, target).effects_se_
    X[0, 9] = 1e3
    errors = ranker.fit(X, target).effects_se_
    assert errors[9] > 10 * errors_without_outlier[9] and errors[9] > 5 * np.median(
        errors
    )
