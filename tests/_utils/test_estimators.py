"""`random_state` reaches every source of randomness in the wrapped model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from subset_helpers import Selector

from skdasde._cross_validation import clone_with_seed

rng = np.random.default_rng(0)
y = rng.integers(2, size=120)
X = rng.integers(6, size=(120, 2)) + y[:, None].astype(float)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(TargetEncoder(), GaussianNB()),
        make_pipeline(TargetEncoder(target_type="continuous", cv=3), Ridge()),
        GridSearchCV(
            DecisionTreeClassifier(), {"max_depth": [1, 6]}, cv=ShuffleSplit(1)
        ),
        RidgeCV(np.geomspace(1, 300, 6), cv=RepeatedKFold(n_splits=2, n_repeats=1)),
        GridSearchCV(
            Pipeline([("model", GaussianNB())]),
            {"model": [ExtraTreeClassifier(max_depth=2)]},
            cv=2,
        ),
        make_pipeline(SelectKBest(mutual_info_classif, k=1), GaussianNB()),
    ],
    ids=["encoder", "regression", "search", "repeats", "grid", "score function"],
)
def test_a_seeded_selector_draws_nothing_from_the_global_generator(model):
    state = np.random.get_state(legacy=False)  # noqa: NPY002
    description = repr(model)
    first, second = (Selector(estimator=model, cv=2).fit(X, y) for _ in range(2))
    np.testing.assert_equal(np.random.get_state(legacy=False), state)  # noqa: NPY002
    assert_array_equal(
        first.cv_results_["mean_test_score"], second.cv_results_["mean_test_score"]
    )
    assert repr(model) == description


@pytest.mark.parametrize(
    "cv", [KFold(3), KFold(3, shuffle=True, random_state=5)], ids=str
)
def test_a_deterministic_splitter_is_unchanged(cv):
    model = make_pipeline(TargetEncoder(cv=cv), GaussianNB())
    options = {"cv": 2, "scoring": "neg_log_loss"}
    assert_allclose(
        cross_val_score(clone_with_seed(model, 1), X, y, **options),
        cross_val_score(model, X, y, **options),
    )


def test_a_frozen_estimator_is_not_modified():
    tree = DecisionTreeClassifier().fit(X, y)
    clone_with_seed(make_pipeline(FrozenEstimator(tree)), 1)
    assert tree.random_state is None
