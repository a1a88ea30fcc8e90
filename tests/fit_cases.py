"""A small fit of each kind, for the tests of workers, clusters and progress."""

import numpy as np
import pytest
from helpers import make_classifiers, make_dataset, make_predictions
from pandas.testing import assert_frame_equal
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor

from skdasde import (
    AntColonyEnsembleSelector,
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)

DATASET = make_dataset(n_columns=12)
POOL = make_predictions(14)
FITS = {
    "exhaustive-compiled": (
        ExhaustiveEnsembleSelector("precomputed", scoring="accuracy"),
        POOL,
    ),
    "exhaustive-members": (
        ExhaustiveEnsembleSelector(make_classifiers(), scoring="jaccard"),
        DATASET,
    ),
    "colony-exact": (
        AntColonyEnsembleSelector(
            "precomputed", combiner="min", max_iter=2, random_state=0
        ),
        POOL,
    ),
    "colony-bounded": (
        AntColonyEnsembleSelector("precomputed", max_iter=1, n_ants=2, random_state=0),
        POOL,
    ),
    "regressor": (
        ExhaustiveEnsembleRegressor(
            [Ridge(), Ridge(99), *map(KNeighborsRegressor, (1, 3, 9))],
            scoring="explained_variance",
        ),
        DATASET,
    ),
    "selector": (
        CoveringArrayFeatureSelector(
            GaussianNB(), refinement_budget=40, random_state=0
        ),
        DATASET,
    ),
    "importance": (CAVariableImportance(GaussianNB(), random_state=0), DATASET),
}
for_each_fit = pytest.mark.parametrize(("estimator", "data"), FITS.values(), ids=FITS)


def assert_same_fit(actual, expected):
    np.testing.assert_array_equal(actual.support_, expected.support_)
    if hasattr(expected, "results_"):
        assert_frame_equal(actual.results_, expected.results_, check_exact=True)
        assert actual.n_evaluations_ == expected.n_evaluations_
    else:
        np.testing.assert_equal(actual.cv_results_, expected.cv_results_)
