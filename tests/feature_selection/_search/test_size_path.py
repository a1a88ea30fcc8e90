"""The size path, and the choices of the automatic search."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.datasets import make_regression
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from subset_helpers import Selector, score_brier

from skdasde._cross_validation import CrossValidationSpec
from skdasde._utils.splits import Split
from skdasde.feature_selection._groups import FeatureGroups
from skdasde.feature_selection._relevance import SampledTable
from skdasde.feature_selection._search.size_path import SizePath, partition_splits

WIDE, y_wide = make_dataset(150, 100)
LOGISTIC = make_pipeline(StandardScaler(), LogisticRegression())
FOREST = RandomForestClassifier(12, max_depth=3, random_state=0)
NOISE = np.array([-2, -1, 0, 1, 2]) / np.sqrt(0.5)  # Its standard error is 1.


def make_path(gains):
    """Return a path whose sizes differ from size 20 by these standard errors."""
    path = SizePath(FeatureGroups(np.arange(80)))
    path.add_size(20, np.zeros(5))
    for size, gain in gains.items():
        path.add_size(size, gain + NOISE)
    return path


@pytest.mark.parametrize("model", [GaussianNB(), LOGISTIC, FOREST], ids=str)
def test_noise_is_dropped_and_the_path_ends_with_all_features(model):
    selector = Selector(estimator=model).fit(WIDE, y_wide)
    assert selector.support_[:2].all() and selector.support_[3:].sum() <= 4
    path = selector.size_path_
    assert list(path) == ["size", "score", "score_se", "features"] and len(path) >= 6
    scores = cross_val_score(model, WIDE, y_wide, scoring=score_brier)
    assert_allclose(
        path.iloc[-1, :3].tolist(),
        [100, scores.mean(), pd.Series(scores).sem()],
        atol=1e-3,
    )
    features = path["features"].map(set)
    assert all(features[i] < features[i + 1] for i in range(len(path) - 1))


@pytest.mark.parametrize("n_features", [60, 300])
@pytest.mark.parametrize("model", [GaussianNB(), LOGISTIC], ids=str)
@pytest.mark.filterwarnings("ignore:No feature has a positive effect")
def test_the_path_is_at_chance_for_random_labels(model, n_features):
    labels = np.arange(40) % 2
    path_means, best_scores = [], []
    for seed in range(6):
        X = np.random.default_rng(seed).normal(size=(40, n_features))
        selector = Selector(estimator=model, scoring="roc_auc").fit(X, labels)
        path_means.append(selector.size_path_["score"].mean())
        best_scores.append(selector.best_score_)
    assert 0.35 < np.mean(path_means) < 0.58
    assert np.mean(best_scores) > 0.65


@pytest.mark.parametrize("model", [Ridge(), Ridge(solver="svd")], ids=str)
@pytest.mark.parametrize("cv", [KFold(3), KFold(12), LeaveOneOut()], ids=str)
def test_the_path_has_the_scores_of_a_certain_top_feature(model, cv):
    X = WIDE[:24, 3:6]
    y = X[:, 1] + 0.1 * WIDE[:24, 9]
    row = Selector(estimator=model, scoring="r2", cv=cv).fit(X, y).size_path_.iloc[0]
    if isinstance(cv, LeaveOneOut):
        expected = r2_score(y, cross_val_predict(model, X[:, [1]], y, cv=cv))
    else:
        expected = cross_val_score(model, X[:, [1]], y, cv=cv).mean()
    assert row["features"] == ["x1"] and row["score"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cv", "n_rankings"),
    [
        (KFold(5), 5),
        (LeaveOneOut(), 10),
        (ShuffleSplit(50, test_size=0.3, random_state=0), 50),
        (TimeSeriesSplit(15), 15),
    ],
    ids=str,
)
def test_no_ranking_sees_the_test_samples_of_its_splits(cv, n_rankings):
    splits = [Split(*split) for split in cv.split(WIDE)]
    spec = CrossValidationSpec(Ridge(), WIDE, y_wide, splits, {}, {}, {})
    parts, sample_sets = partition_splits(spec)
    assert len(parts) == n_rankings
    assert sorted(np.concatenate(parts)) == list(range(len(splits)))
    for part, samples in zip(parts, sample_sets, strict=True):
        assert all(set(samples) <= set(splits[index].train) for index in part)


@pytest.mark.filterwarnings("ignore:.*subsets failed")
def test_sizes_at_which_the_model_fails_are_replaced():
    selector = Selector(estimator=make_pipeline(PCA(10), GaussianNB()), cv=2)
    sizes = selector.fit(WIDE, y_wide).size_path_["size"]
    assert len(sizes) >= 6 and sizes.min() >= 10


@pytest.mark.parametrize(
    ("gains", "has_weak_groups", "expected"),
    [
        ({5: 1.9, 40: 2.7, 80: 2.7}, False, 20),
        ({5: 2.1, 10: 2.5, 80: 1}, False, 10),
        ({40: 1, 80: 3}, False, 80),
        ({40: 3, 80: 3}, False, 40),
        ({5: 9, 40: 0.1, 80: 0.2}, True, 80),
    ],
)
def test_another_size_must_beat_the_relevant_groups(gains, has_weak_groups, expected):
    assert make_path(gains).choose_size(20, has_weak_groups) == expected


def test_one_se_uses_paired_differences():
    path = make_path({2: -0.5, 5: -1.1, 10: -0.9})
    fold_levels = 100 * NOISE
    path.scores = {size: scores + fold_levels for size, scores in path.scores.items()}
    assert path.find_one_se_size(path.feasible_sizes) == 10


@pytest.mark.parametrize(
    ("model", "max_size"), [(GaussianNB(), 8), (FOREST, 20)], ids=str
)
def test_one_se_keeps_fewer_of_redundant_features(model, max_size):
    rng = np.random.default_rng(0)
    X = WIDE[:, np.arange(30) % 2] + 0.1 * rng.normal(size=(150, 30))
    selector = Selector(estimator=model, tolerance="one_se").fit(X, y_wide)
    selected = selector.get_support(indices=True)
    assert len(selected) <= max_size and set(selected % 2) == {0, 1}


def test_an_explicit_design_gives_the_best_subset_of_each_size():
    selector = Selector(strength=3, refinement_budget=0).fit(WIDE[:, :8], y_wide)
    results = pd.DataFrame(selector.cv_results_)
    expected = results.groupby(results["subset"].map(sum))["mean_test_score"].max()
    assert_allclose(selector.size_path_[["size", "score"]], expected.reset_index())


@pytest.mark.parametrize("n_features", [12, 200])
def test_pairs_that_matter_only_together_are_selected(n_features):
    X = np.random.default_rng(0).normal(size=(300, n_features))
    selector = Selector(estimator=KNeighborsClassifier()).fit(X, X[:, 3] * X[:, 7] > 0)
    assert selector.get_support(indices=True).tolist() == [3, 7]
    y = X[:, 7].copy()
    X[:, 7] = X[:, 3] + 0.1 * y
    selector = Selector(estimator=Lasso(0.005, max_iter=10_000)).fit(X, y)
    assert selector.support_[[3, 7]].all() and selector.support_.sum() <= 4


def test_weak_features_beside_strong_ones_are_selected():
    X, y, coefficients = make_regression(
        200, 150, n_informative=8, noise=5, coef=True, random_state=0
    )
    selector = Selector(estimator=Lasso()).fit(X, y)
    assert selector.support_[coefficients > 15].all()
    assert selector.support_[coefficients == 0].sum() <= 15


def test_rare_bits_are_not_mistaken_for_proxies_or_pairs():
    rng = np.random.default_rng(0)
    bits = (rng.random((400, 200)) < 0.02).astype(np.uint8)
    bits[:, 1] = np.arange(400) < 40
    bits[:, 50] = np.arange(400) < 30
    target = (rng.random(400) < 0.05) - 0.05
    table = SampledTable(bits, target.astype(np.float32), np.arange(200), 200)
    assert table.find_proxies(np.arange(50)).tolist() == [50]
    assert not len(table.find_pairs(np.arange(0)))


def test_many_weak_features_are_not_dropped():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 60))
    y = 0.3 * X.sum(axis=1) + rng.logistic(size=300) > 0
    assert Selector(estimator=LOGISTIC).fit(X, y).support_.sum() >= 30


def test_a_feature_that_cancels_a_relevant_ones_noise_is_kept():
    X = WIDE[:, 3:40].copy()
    y = X[:, 0].copy()
    X[:, 0] += X[:, 1]
    assert Selector(estimator=Lasso(0.01)).fit(X, y).support_[:2].all()


def test_predictions_come_from_the_fitted_estimator():
    frame = pd.DataFrame(WIDE[:, :8]).add_prefix("c")
    labels = np.array(["a", "b"])[y_wide]
    selector = Selector(estimator=LOGISTIC)
    with pytest.raises(NotFittedError):
        selector.predict(frame)
    columns = selector.fit(frame, labels).get_feature_names_out()
    expected = clone(LOGISTIC).fit(frame[columns], labels)
    for name in ("predict", "predict_proba", "decision_function"):
        assert_array_equal(
            getattr(selector, name)(frame), getattr(expected, name)(frame[columns])
        )
    weights = np.arange(150.0)
    assert selector.score(frame, labels, weights) == expected.score(
        frame[columns], labels, sample_weight=weights
    )
    assert is_classifier(selector) and selector.classes_.tolist() == ["a", "b"]
    regressor = Selector(estimator=Ridge())
    assert is_regressor(regressor) and not hasattr(regressor, "predict_proba")
