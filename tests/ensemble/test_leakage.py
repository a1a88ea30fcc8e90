"""The detection of members that were trained on the selection samples."""

import numpy as np
import pandas as pd
import pytest
from helpers import ConstantClassifier, fit_classifiers, make_dataset
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier

from skdasde import AntColonyEnsembleSelector, ExhaustiveEnsembleRegressor
from skdasde import ExhaustiveEnsembleSelector as Selector

X, y = make_dataset(200)
X_train, y_train = make_dataset(200, seed=1)


@pytest.mark.parametrize("frozen", [False, True])
def test_training_samples_are_detected(frozen):
    pool = [
        *fit_classifiers(X, y),
        KNeighborsClassifier(1).fit(X, y),
        ConstantClassifier(),
    ]
    pool = [FrozenEstimator(member) for member in pool] if frozen else pool
    assert Selector(pool, cv="prefit").fit(X, y).support_.tolist() == [0, 0, 0, 0, 1, 0]
    with pytest.warns(UserWarning, match="inflated"):
        selector = Selector(pool).fit(
            X, y, sample_weight=1 + y, groups=np.arange(200) // 2
        )
    assert selector.support_[:2].any() and selector.member_scores_[4] < -0.1
    assert all(
        any(estimator is member for member in pool)
        for estimator in selector.estimators_
    )


def test_a_vote_without_errors_is_detected():
    bootstraps = np.random.default_rng(0).integers(200, size=(25, 200))
    pool = [DecisionTreeClassifier(random_state=0).fit(X[i], y[i]) for i in bootstraps]
    with pytest.warns(UserWarning, match="inflated"):
        AntColonyEnsembleSelector(pool).fit(X, y)
    with pytest.raises(ValueError, match=r"held-out samples.*prefit"):
        Selector(RandomForestClassifier(20, random_state=0).fit(X, y)).fit(X, y)


def test_easy_samples_give_no_warning():
    pool = fit_classifiers(X_train + 9 * y_train[:, None])
    assert (
        Selector(pool, scoring="accuracy").fit(X + 9 * y[:, None], y).best_score_ == 1
    )


def make_noisy_dataset(seed, n_samples=400):
    """Flip a tenth of the labels, which caps the out-of-sample accuracy at 0.9."""
    X_data, y_data = make_dataset(n_samples, seed=seed)
    return X_data, np.where(
        np.random.default_rng(seed).random(n_samples) < 0.1, 1 - y_data, y_data
    )


def add_conflicting_duplicates(X_data, y_data):
    return np.vstack([X_data, X_data[:25]]), np.concatenate([y_data, 1 - y_data[:25]])


BOOSTER = GradientBoostingClassifier(n_estimators=40, learning_rate=0.2, random_state=0)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize(
    ("member", "data"),
    [
        (BOOSTER, make_noisy_dataset(0)),
        (DecisionTreeClassifier(max_depth=8, random_state=0), make_noisy_dataset(0)),
        (KNeighborsClassifier(1), add_conflicting_duplicates(*make_noisy_dataset(0))),
        (
            RandomForestClassifier(15, random_state=0),
            add_conflicting_duplicates(*make_noisy_dataset(0)),
        ),
    ],
)
def test_a_member_that_makes_errors_is_detected(member, data, convert):
    X_data, y_data = data
    pool = [
        clone(estimator).fit(convert(X_data), y_data)
        for estimator in (member, LogisticRegression())
    ]
    assert 0.9 < pool[0].score(convert(X_data), y_data) < 0.98
    with pytest.warns(UserWarning, match="inflated"):
        selector = Selector(pool, max_size=1).fit(convert(X_data), y_data)
    assert selector.support_.tolist() == [False, True]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("max_depth", [5, 6])
def test_a_shallow_regression_tree_is_detected_only_on_its_training_samples(
    max_depth, seed
):
    X_data, y_data = make_friedman1(2400, noise=1, random_state=seed)
    tree = DecisionTreeRegressor(max_depth=max_depth, random_state=0)
    pool = [member.fit(X_data[:400], y_data[:400]) for member in (Ridge(), tree)]
    regressor = ExhaustiveEnsembleRegressor(pool, max_size=1, final_estimator=None)
    with pytest.warns(UserWarning, match="inflated"):
        regressor.fit(X_data[:400], y_data[:400])
    assert regressor.support_.tolist() == [True, False]
    regressor.set_params(scoring="r2").fit(X_data[400:800], y_data[400:800])
    assert regressor.member_scores_[1] == pytest.approx(
        tree.score(X_data[400:800], y_data[400:800])
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classification_tree_with_large_leaves_is_detected(n_classes):
    X_data, y_data = make_dataset(400, n_classes=n_classes)
    tree = DecisionTreeClassifier(min_samples_leaf=5, random_state=0).fit(
        X_data, y_data
    )
    with pytest.warns(UserWarning, match="inflated"):
        Selector([tree]).fit(X_data, y_data)


class CountingClassifier(GaussianNB):
    fit_count = 0

    def fit(self, X, y):
        CountingClassifier.fit_count += 1
        return super().fit(X, y)


def test_held_out_samples_cause_no_fit():
    member = CountingClassifier().fit(X_train + 0.6 * y_train[:, None], y_train)
    X_test = X + 0.6 * y[:, None]
    assert 0.9 < member.score(X_test, y) < 0.98
    before = CountingClassifier.fit_count
    Selector([member]).fit(X_test, y)
    assert CountingClassifier.fit_count == before


def test_a_member_with_far_more_training_samples_gives_no_warning():
    X_data = np.random.default_rng(0).random((4300, 2))
    y_data = (X_data * 5).astype(int).sum(axis=1) % 2
    member = KNeighborsClassifier(3).fit(X_data[300:], y_data[300:])
    selector = Selector([member], scoring="accuracy").fit(X_data[:300], y_data[:300])
    assert selector.best_score_ == member.score(X_data[:300], y_data[:300])
    assert (
        selector.best_score_
        > cross_val_score(member, X_data[:300], y_data[:300]).mean() + 0.1
    )


def fit_with_early_stopping(X_data, y_data):
    booster = XGBClassifier(
        n_estimators=20, learning_rate=1, early_stopping_rounds=20, n_jobs=1
    )
    return booster.fit(X_data, y_data, eval_set=[(X_data, y_data)], verbose=False)


def fit_grouped_search(X_data, y_data):
    search = GridSearchCV(KNeighborsClassifier(1), {}, cv=GroupKFold(2))
    return search.fit(X_data, y_data, groups=np.arange(len(y_data)) // 2)


@pytest.mark.parametrize("fit", [fit_with_early_stopping, fit_grouped_search])
@pytest.mark.parametrize(
    "others", [[], [KNeighborsClassifier(1), DecisionTreeClassifier()]]
)
def test_a_member_without_a_clone_is_named(fit, others):
    pool = [
        (str(index), clone(estimator).fit(X, y))
        for index, estimator in enumerate(others)
    ]
    pool.append(("uncloneable", fit(X, y)))
    with pytest.raises(
        ValueError, match=r"'uncloneable'.*held-out samples.*cv='prefit'"
    ):
        Selector(pool).fit(X, y)


def test_a_member_without_a_clone_passes_on_easy_samples():
    member = fit_with_early_stopping(X_train + 9 * y_train[:, None], y_train)
    assert (
        Selector([member], scoring="accuracy").fit(X + 9 * y[:, None], y).best_score_
        > 0.98
    )


def test_one_group_does_not_disable_the_check():
    with pytest.warns(UserWarning, match="inflated"):
        Selector([KNeighborsClassifier(1).fit(X, y)]).fit(X, y, groups=np.zeros(200))


def test_clones_get_the_groups():
    with pytest.warns(UserWarning, match="inflated"):
        Selector([fit_grouped_search(X, y)]).fit(X, y, groups=np.arange(200) // 2)
