"""Kernels that run as Python, against the same kernels compiled."""

import os
import pickle
import subprocess
import sys
from itertools import chain
from unittest.mock import patch

import numpy as np
from helpers import COMBINERS, make_dataset, make_predictions
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import LeaveOneOut
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdasde import (
    AntColonyEnsembleSelector,
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
    covering_array,
    cross_val_subsets,
    is_covering_array,
)
from skdasde.feature_selection import importance


def generate_ensemble_cases():
    settings = [{"combiner": combiner} for combiner in COMBINERS]
    for scoring in ("accuracy", "matthews_corrcoef", "neg_log_loss", "roc_auc_ovr"):
        settings.append({"scoring": scoring})
    settings.append({"scoring": "accuracy", "combiner": "majority"})
    settings.append({"diversity": "q_statistic", "min_score": "best_member"})
    settings.append({"diversity": "overall"})
    for seed, setting in enumerate(settings):
        X, y = make_predictions(5, 24, n_classes=2 + seed % 2, seed=seed)
        yield ExhaustiveEnsembleSelector("precomputed", **setting), X, y

    # Enough subsets for the bounds, whose narrow types are what Python gets wrong.
    X, y = make_predictions(9, 60)
    for scoring in ("auto", "accuracy", "neg_log_loss", "roc_auc"):
        yield ExhaustiveEnsembleSelector("precomputed", scoring=scoring), X, y
        colony = AntColonyEnsembleSelector(
            "precomputed", scoring=scoring, n_ants=3, max_iter=2, random_state=0
        )
        yield colony, X, y

    small_dataset = make_predictions(5, 12, n_classes=3)
    for combiner in ("median", "min", "max", "product"):
        scoring = "accuracy" if combiner == "max" else "auto"
        yield (
            AntColonyEnsembleSelector(
                "precomputed",
                combiner=combiner,
                scoring=scoring,
                n_ants=1,
                max_iter=1,
                random_state=0,
            ),
            *small_dataset,
        )

    # Enough members and rows for estimates.
    small_search = {
        "max_size": 3,
        "n_top": 1,
        "n_ants": 1,
        "max_iter": 1,
        "random_state": 0,
    }
    colony = AntColonyEnsembleSelector(
        "precomputed", scoring="neg_log_loss", **small_search
    )
    yield colony, *make_predictions(41, 1000)

    for combiner, scoring in [("mean", "auto"), ("median", "neg_mean_absolute_error")]:
        selector = ExhaustiveEnsembleRegressor(
            "precomputed", combiner=combiner, scoring=scoring
        )
        yield selector, X[:, :5, 1], y + X[:, 5, 1]


def generate_weighted_cases():
    """Yield searches whose bounds multiply weights that are scaled to large integers."""
    X, y = make_predictions(9, 60)
    params = {"sample_weight": np.random.default_rng(0).lognormal(size=len(y))}
    for scoring in ("accuracy", "f1", "neg_log_loss", "roc_auc", "average_precision"):
        yield ExhaustiveEnsembleSelector("precomputed", scoring=scoring), X, y, params


def generate_feature_cases():
    X, y = make_dataset(30, 5)
    settings = {"strength": 2, "cv": 2, "random_state": 0}
    for model in (GaussianNB(), LinearDiscriminantAnalysis(), KNeighborsClassifier(3)):
        yield CoveringArrayFeatureSelector(model, refinement_budget=4, **settings), X, y
    for model in (Ridge(), LinearRegression(), PLSRegression(1)):
        yield CAVariableImportance(model, max_fdr=None, **settings), X, y + X[:, 0]


def generate_subset_cases():
    X, y = make_dataset(24, 4)
    for model in (BernoulliNB(), KNeighborsClassifier(3, metric="jaccard")):
        yield model, X > 0, y, {"scoring": "neg_brier_score", "cv": 2}

    # Enough common bits to overflow a count of 8 bits.
    X_wide, _ = make_dataset(24, 700)
    options = {"scoring": "neg_brier_score", "cv": 2}
    yield KNeighborsClassifier(3, metric="jaccard"), X_wide > -1, y, options

    # The small column is near the cut-off of least squares.
    options = {"scoring": "neg_mean_absolute_error", "cv": LeaveOneOut()}
    for model in (LinearRegression(), make_pipeline(StandardScaler(), Ridge())):
        yield model, X * [1, 1, 1, 1e-7], y + X[:, 0], options

    # Enough rows for the k-d tree.
    X, y = make_dataset(2100, 4)
    options = {"scoring": "neg_brier_score", "cv": [np.split(np.arange(2100), [2030])]}
    yield KNeighborsClassifier(3), X[:, :2], y, options


def collect_results():
    """What each estimator chooses, and the scores behind that."""
    array = covering_array(8, 3)
    actual = [([is_covering_array(array, 3), is_covering_array(array[3:], 3)], [])]
    for selector, X, y, params in chain(
        ((*case, {}) for case in generate_ensemble_cases()), generate_weighted_cases()
    ):
        best = selector.fit(X, y, **params).results_
        actual.append((list(map(str, best["members"])), best["score"].to_numpy()))
    for selector, X, y in generate_feature_cases():
        scores = selector.fit(X, y).cv_results_["mean_test_score"]
        actual.append((selector.support_, scores))
    with patch.object(
        importance, "IMPORTANCE", importance.ImportanceSettings(n_trees=2)
    ):
        ranker = CAVariableImportance(GaussianNB(), cv=2, threshold=0, random_state=0)
        actual.append((ranker.fit(*make_dataset(40, 3)).qvalues_ < 0.1, []))
    for model, X, y, options in generate_subset_cases():
        scores = cross_val_subsets(
            model, X, y, np.tri(X.shape[1])[1::2][-2:], **options
        )
        actual.append(([], scores))
    return actual


def test_every_estimator_gives_its_compiled_result(tmp_path):
    path = tmp_path / "results"
    script = """
import pathlib, pickle, runpy, sys
results = runpy.run_path(sys.argv[1])["collect_results"]()
pathlib.Path(sys.argv[2]).write_bytes(pickle.dumps(results))
"""
    variables = {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", script]
    subprocess.run([*command, __file__, path], env=os.environ | variables, check=True)
    for actual, expected in zip(
        pickle.loads(path.read_bytes()), collect_results(), strict=True
    ):
        assert_array_equal(actual[0], expected[0])
        assert_allclose(actual[1], expected[1], rtol=1e-9)
