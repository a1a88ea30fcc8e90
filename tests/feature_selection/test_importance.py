import numpy as np
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from subset_helpers import Ranker

from skdasde import CAVariableImportance, is_covering_array


def make_linear_dataset(seed, n_features=16):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, n_features))
    return X, X[:, :3] @ [1.5, 1, 0.7] + rng.normal(size=200) > 0


@pytest.mark.parametrize("n_features", [5, 14])
def test_known_effects_are_recovered(n_features):
    gains = np.linspace(1, -0.5, n_features)

    def score_game(model, X, y):
        present = np.isin(np.arange(n_features), X[0])
        return gains @ present + 0.3 * (present[0] - 0.5) * (present[1] - 0.5)

    X, y = (
        np.tile(np.arange(n_features), (20, 1)) + np.arange(20)[:, None] % 2,
        np.arange(20) % 2,
    )
    ranker = CAVariableImportance(
        GaussianNB(), scoring=score_game, cv=2, threshold=0.2
    ).fit(X, y)
    assert_allclose(ranker.effects_, gains, atol=1e-12)
    assert_array_equal(ranker.ranking_, np.arange(n_features) + 1)
    assert_array_equal(ranker.support_, gains > 0.2)
    assert_allclose(
        ranker.feature_importances_, gains.clip(0) / gains.clip(0).sum(), atol=1e-12
    )
    pairs = ranker.interaction_effects([1, 0, 3])
    assert_allclose(pairs, [[0, 0.3, 0], [0.3, 0, 0], [0, 0, 0]], atol=1e-12)
    assert is_covering_array(ranker.covering_array_, ranker.strength_)
    assert ranker.set_params(threshold=9).fit(X, y).get_support(
        indices=True
    ).tolist() == [0]


@pytest.mark.parametrize("seed", range(5))
def test_xor_features_rank_first(seed):
    X = np.random.default_rng(seed).normal(size=(400, 12))
    ranker = CAVariableImportance(KNeighborsClassifier(), random_state=seed)
    ranker.fit(X, X[:, 3] * X[:, 7] > 0)
    assert set(ranker.ranking_[[3, 7]]) == {1, 2}
    assert set(ranker.interaction_effects().abs().stack().idxmax()) == {"x3", "x7"}


@pytest.mark.parametrize("incremental", [False, True])
def test_correlated_signal_outranks_noise(incremental):
    rng = np.random.default_rng(0)
    y, X = np.arange(400) % 2, rng.normal(size=(400, 16))
    X[:, :6] = 0.4 * X[:, :6] + (y + rng.normal(size=400))[:, None]
    ranker = CAVariableImportance(
        GaussianNB(), incremental=incremental, random_state=0
    ).fit(X, y)
    assert ranker.ranking_[:6].max() == 6 and np.isfinite(ranker.effects_se_).all()


@pytest.mark.parametrize("n_classes", [3, 4])
def test_ovo_and_ovr_decision_scores_give_equal_effects(n_classes):
    X, y = make_dataset(n_columns=4, n_classes=n_classes)
    ovo_effects, ovr_effects = (
        CAVariableImportance(SVC(decision_function_shape=shape), random_state=0, cv=2)
        .fit(X, y)
        .effects_
        for shape in ("ovo", "ovr")
    )
    assert_allclose(ovo_effects, ovr_effects)


def test_the_automatic_threshold_without_the_relevance_test():
    X, y = make_linear_dataset(0)
    ranker = Ranker(max_fdr=None).fit(X, y)
    assert np.isnan([ranker.pvalues_, ranker.qvalues_]).all()
    assert_array_equal(ranker.support_, ranker.effects_ > 2 * ranker.effects_se_)
    assert (ranker.effects_ > 0).sum() > ranker.support_.sum()
    for settings in [{"max_features": 16}, {"strength": 2}, {"cv": ShuffleSplit(1)}]:
        ranker = Ranker(max_fdr=None, **settings).fit(X, y)
        assert_array_equal(ranker.support_, ranker.effects_ > 0)


def test_a_kept_column_has_no_pairs():
    ranker = Ranker(always_keep=[0]).fit(*make_dataset())
    with pytest.raises(ValueError, match="always kept"):
        ranker.interaction_effects([0, 1])


def test_the_pairs_are_empty_if_all_columns_are_always_kept():
    with pytest.warns(UserWarning, match="all zero"):
        ranker = Ranker(always_keep=[0, 1]).fit(*make_dataset(60, 2))
    assert ranker.interaction_effects().empty
