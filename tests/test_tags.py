"""An estimator's input tags follow those of the models that it wraps."""

import numpy as np
import pytest
from helpers import make_dataset
from optional_libraries import QUIET_CATBOOST, catboost, requires_catboost
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import get_tags

from skdasde import (
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleSelector,
)


class TaggedModel:
    """Has the tags of `model`, and does not inherit from `BaseEstimator`."""

    def __init__(self, model):
        self.model = model

    def __sklearn_tags__(self):
        return get_tags(self.model)


@requires_catboost
def test_missing_values_reach_catboost_through_a_meta_estimator():
    X, y = make_dataset(40, 2)
    X[::7, 0] = np.nan
    model = catboost.CatBoostClassifier(iterations=2, **QUIET_CATBOOST)
    selector = ExhaustiveEnsembleSelector([model], cv=2)
    outer = SequentialFeatureSelector(selector, n_features_to_select=1, cv=2)
    assert outer.fit_transform(X, y).shape == (40, 1)
    assert get_tags(CoveringArrayFeatureSelector(model)).input_tags.sparse


@pytest.mark.parametrize(
    "model", [DecisionTreeClassifier(), MultinomialNB(), GaussianNB()]
)
@pytest.mark.parametrize(
    "make_estimator",
    [
        lambda model: ExhaustiveEnsembleSelector([model]),
        CoveringArrayFeatureSelector,
        CAVariableImportance,
    ],
)
def test_tags_are_read_without_base_estimator(make_estimator, model):
    actual = get_tags(make_estimator(TaggedModel(model))).input_tags
    assert actual == get_tags(make_estimator(model)).input_tags
    assert actual.sparse == get_tags(model).input_tags.sparse
