"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)

TREE = DecisionTreeClassifier(max_depth=3, random_state=0)
POOL = [LogisticRegression(max_iter=1000), TREE]
REGRESSORS = [Ridge(), DecisionTreeRegressor(max_depth=3, random_state=0)]


# The checks' targets are often noise, which no feature helps, and have tiny classes.
@pytest.mark.filterwarnings("ignore:No feature is relevant")
@pytest.mark.filterwarnings("ignore:No feature has a positive effect")
@pytest.mark.filterwarnings("ignore:The least populated class")
# Some pass the iris table, which is sorted by class, to regressors.
@pytest.mark.filterwarnings("ignore:The level of y follows the row order")
@parametrize_with_checks(
    [
        ExhaustiveEnsembleSelector(POOL),
        AntColonyEnsembleSelector(POOL, max_iter=2),
        ExhaustiveEnsembleRegressor(REGRESSORS),
        AntColonyEnsembleRegressor(REGRESSORS, max_iter=2),
        CoveringArrayFeatureSelector(TREE, strength=2, refinement_budget=3, cv=2),
        CoveringArrayFeatureSelector(REGRESSORS[1], cv=2),
        CAVariableImportance(
            DecisionTreeRegressor(max_depth=3, random_state=0), strength=2, cv=2
        ),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)
