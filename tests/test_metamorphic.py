"""No estimator's result depends on column names, `memory`, `n_jobs` or the target's unit."""

from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)
from skdasde._utils.backends import Backend

# The first rows are for fit, and the others for predict and transform.
TRAINING_ROW_COUNT = 120
X, LABELS = make_dataset(160, 6)
TARGET = X[:, 0] + np.abs(X[:, 1]) + np.random.default_rng(0).normal(0, 0.5, len(X))

BIN_FIRST_COLUMNS = make_column_transformer(
    (KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform"), [0, 1]),
    ("passthrough", [2, 3]),
)
CLASSIFIERS = [
    make_pipeline(BIN_FIRST_COLUMNS, LogisticRegression()),
    make_pipeline(PCA(), LogisticRegression()),
    DecisionTreeClassifier(max_depth=3, random_state=0),
    KNeighborsClassifier(),
    SVC(),
]
# Their predictions follow any affine map of the target.
TREE = DecisionTreeRegressor(max_depth=3, min_samples_leaf=8, random_state=0)
REGRESSORS = [
    make_pipeline(BIN_FIRST_COLUMNS, Ridge()),
    make_pipeline(PCA(), Ridge()),
    TREE,
    KNeighborsRegressor(),
    ExtraTreesRegressor(3, min_samples_leaf=5, random_state=0),
]
FEATURE_SEARCH = {"cv": 3, "random_state": 0}

CLASSIFICATION_CASES = {
    "exhaustive-classifier": ExhaustiveEnsembleSelector(CLASSIFIERS, cv=3, min_size=3),
    "colony-classifier": AntColonyEnsembleSelector(CLASSIFIERS, cv=3, random_state=0),
    "selector-bayes": CoveringArrayFeatureSelector(GaussianNB(), **FEATURE_SEARCH),
    "importance-tree": CAVariableImportance(CLASSIFIERS[2], **FEATURE_SEARCH),
}
# Ridge and neighbours are scored without refits, and the tree with them.
REGRESSION_CASES = {
    "exhaustive-regressor": ExhaustiveEnsembleRegressor(REGRESSORS, cv=3, min_size=3),
    "colony-regressor": AntColonyEnsembleRegressor(REGRESSORS, cv=3, random_state=0),
    "selector-ridge": CoveringArrayFeatureSelector(
        make_pipeline(StandardScaler(), Ridge()), **FEATURE_SEARCH
    ),
    "selector-regression-tree": CoveringArrayFeatureSelector(TREE, **FEATURE_SEARCH),
    "importance-ridge": CAVariableImportance(Ridge(), **FEATURE_SEARCH),
    "importance-neighbors": CAVariableImportance(
        KNeighborsRegressor(), **FEATURE_SEARCH
    ),
}
CASES = CLASSIFICATION_CASES | REGRESSION_CASES
SCORE_ATTRIBUTES = ("best_score_", "baseline_score_", "member_scores_", "effects_")


def collect_results(case, X=X, scale=1.0, shift=0.0, **params):
    """Fit on ``scale * y + shift``, and return the public results in the unit of y."""
    y = LABELS if case in CLASSIFICATION_CASES else scale * TARGET + shift
    estimator = clone(CASES[case]).set_params(**params)
    estimator.fit(X[:TRAINING_ROW_COUNT], y[:TRAINING_ROW_COUNT])
    X_test = X[TRAINING_ROW_COUNT:]
    is_feature_selector = hasattr(estimator, "transform")
    # By default these score the absolute error, and the ensembles the squared error.
    score_unit = scale if is_feature_selector else scale**2
    results = {
        name: getattr(estimator, name) / score_unit
        for name in SCORE_ATTRIBUTES
        if hasattr(estimator, name)
    }
    results["support_"] = estimator.support_
    results["feature_importances_"] = estimator.feature_importances_
    if is_feature_selector:
        results["transform"] = np.asarray(estimator.transform(X_test))
    else:
        results["predict"] = (estimator.predict(X_test) - shift) / scale
        if is_classifier(estimator):
            results["predict_proba"] = estimator.predict_proba(X_test)
    return results


@cache
def get_expected_results(case):
    return collect_results(case)


def assert_same_results(actual, case, atol=0.0):
    expected = get_expected_results(case)
    assert actual.keys() == expected.keys()
    assert_array_equal(actual["support_"], expected["support_"])
    for name, value in expected.items():
        assert_allclose(actual[name], value, rtol=0, atol=atol, err_msg=name)


@pytest.mark.parametrize(
    "names",
    [
        ["x5", "x4", "x3", "x2", "x1", "x0"],
        ["a", "a_1", "a_1.0", "a_0.0", "passthrough__a", "é b"],
        ["pca1", "pca0", "pca2", "pca3", "pca5", "pca4"],
        [5, 4, 3, 2, 1, 0],
    ],
    ids=["default-reversed", "like-outputs", "like-components", "integers"],
)
@pytest.mark.parametrize("case", CASES)
def test_column_names_do_not_change_the_result(case, names):
    # A frame has another memory layout, so the models round differently.
    actual = collect_results(case, pd.DataFrame(X, columns=names))
    assert_same_results(actual, case, atol=1e-8)


@pytest.mark.parametrize("case", CASES)
def test_memory_does_not_change_the_result(case, tmp_path):
    assert_same_results(collect_results(case, memory=tmp_path), case)
    assert any(tmp_path.rglob("output.pkl"))
    assert_same_results(collect_results(case, memory=tmp_path), case)


@pytest.mark.parametrize("case", CASES)
def test_n_jobs_does_not_change_the_result(case, always_parallel, monkeypatch):
    backends = []
    run = Backend.run_tasks

    def record_run(self, tasks):
        backends.append(self)
        return run(self, tasks)

    monkeypatch.setattr(Backend, "run_tasks", record_run)
    # Threads get the same batches as processes, and need not load the kernels again.
    with joblib.parallel_config(backend="threading"):
        assert_same_results(collect_results(case, n_jobs=2), case)
    assert backends


@pytest.mark.parametrize(
    ("scale", "shift"),
    [(1e-6, 0), (1e6, 0), (1, 273.15), (1, 1e4), (1e-6, 1e-3), (1e6, -1e9)],
)
@pytest.mark.parametrize("case", REGRESSION_CASES)
def test_the_unit_of_the_target_does_not_change_the_result(case, scale, shift):
    actual = collect_results(case, scale=scale, shift=shift)
    assert_same_results(actual, case, atol=1e-6)
