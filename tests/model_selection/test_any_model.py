"""`cross_val_subsets` equals `cross_val_score`, whatever the model, labels and dtypes."""

import inspect
import warnings
import zlib

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from optional_libraries import (
    QUIET_CATBOOST,
    catboost,
    imblearn,
)
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils import all_estimators, get_tags
from subset_helpers import select_columns
from xgboost import XGBClassifier, XGBRegressor

from skdasde import cross_val_subsets

N_SAMPLES = 60
MASKS = [[1, 1, 1, 1, 1], [1, 0, 0, 1, 1]]
FAST_PARAMS = {
    "alphas": np.array([0.01, 0.1]),
    "cv": 2,
    "hidden_layer_sizes": (3,),
    "max_iter": 5,
    "max_subpopulation": 20,
    "max_trials": 3,
    "n_estimators": 3,
    "random_state": 0,
}
# These settings are what the classes need in order to fit one target at all.
REQUIRED_PARAMS = {
    "CCA": {"n_components": 1},
    "OrthogonalMatchingPursuitCV": {"max_iter": 2},
    "PLSCanonical": {"n_components": 1},
    "RadiusNeighborsClassifier": {"radius": 30.0},
    "RadiusNeighborsRegressor": {"radius": 30.0},
    "SelfTrainingClassifier": {"estimator": GaussianNB()},
    "CategoricalNB": {"min_categories": 20},
    "QuadraticDiscriminantAnalysis": {"reg_param": 0.1},
}
# They take several targets, or a single column.
EXCLUDED_NAMES = ("Chain", "MultiOutput", "MultiTask", "Isotonic")
LABELS = [
    [0, 1],
    [-1, 1],
    ["active", "inactive"],
    [3, 7, 11],
    [False, True],
    [1.0, 2.0],
]


def make_fast_model(model_type):
    params = inspect.signature(model_type).parameters
    inner = LogisticRegression() if "Classifier" in model_type.__name__ else Ridge()
    settings = {name: value for name, value in FAST_PARAMS.items() if name in params}
    if "estimators" in params:
        settings["estimators"] = [("inner", inner)]
    if "estimator" in params and params["estimator"].default is inspect.Parameter.empty:
        settings["estimator"] = inner
    return model_type(**settings | REQUIRED_PARAMS.get(model_type.__name__, {}))


def list_models():
    model_types = all_estimators(["classifier", "regressor"])
    models = [
        make_fast_model(model_type)
        for name, model_type in model_types
        if not any(text in name for text in EXCLUDED_NAMES)
    ]
    boosting = {"n_estimators": 3, "random_state": 0}
    lightgbm = {"verbose": -1, "n_jobs": 1, "min_child_samples": 3, **boosting}
    models += [
        XGBClassifier(n_jobs=1, **boosting),
        XGBRegressor(n_jobs=1, **boosting),
        LGBMClassifier(**lightgbm),
        LGBMRegressor(**lightgbm),
    ]
    if catboost:
        models += [
            catboost.CatBoostClassifier(**QUIET_CATBOOST, **boosting),
            catboost.CatBoostRegressor(**QUIET_CATBOOST, **boosting),
        ]
    if imblearn:
        sampler = imblearn.over_sampling.SMOTE(k_neighbors=2, random_state=0)
        models += [
            imblearn.ensemble.BalancedBaggingClassifier(**boosting),
            imblearn.ensemble.BalancedRandomForestClassifier(**boosting),
            imblearn.ensemble.EasyEnsembleClassifier(n_estimators=1, random_state=0),
            imblearn.ensemble.RUSBoostClassifier(**boosting),
            imblearn.pipeline.make_pipeline(sampler, GaussianNB()),
        ]
    return models


def draw_features(rng, codes):
    """Draw positive features in a random container and dtype. Column 0 has no ties."""
    frame = pd.DataFrame(
        {
            "real": codes + 3 * rng.random(N_SAMPLES),
            "other": 3 * rng.random(N_SAMPLES),
            "third": rng.random(N_SAMPLES),
            "count": rng.integers(4, size=N_SAMPLES) + codes,
            "flag": rng.integers(2, size=N_SAMPLES),
        }
    )
    variants = [
        frame,
        frame.to_numpy(),
        frame.to_numpy("float32"),
        frame.astype({"flag": bool}),
        frame.astype({"real": "float32", "count": "uint8"}),
        frame.convert_dtypes(),
    ]
    return variants[rng.integers(len(variants))]


def draw_target(rng, model):
    """Draw class codes and a target, and list the scorings that apply to them."""
    if not is_classifier(model):
        codes = np.arange(N_SAMPLES) % 3
        y = 1 + codes + rng.random(N_SAMPLES)
        return codes, y, [None, "r2", "neg_mean_absolute_error", "explained_variance"]
    labels = LABELS[rng.integers(len(LABELS))]
    if not get_tags(model).classifier_tags.multi_class or "Threshold" in repr(model):
        labels = labels[:2]
    if isinstance(model, XGBClassifier):
        labels = range(len(labels))  # XGBoost accepts no other labels.
    codes = (np.arange(N_SAMPLES) % 5) % len(labels)
    scorings = [None, "balanced_accuracy", "f1_macro", "matthews_corrcoef"]
    if hasattr(model, "predict_proba"):
        scorings += ["neg_log_loss", "roc_auc_ovr"]
    if len(labels) == 2 and hasattr(model, "decision_function"):
        scorings.append("roc_auc")
    return codes, np.array(labels)[codes], scorings


with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # Some classes are deprecated.
    MODELS = list_models()


@pytest.mark.filterwarnings("ignore")  # Few of these small models converge.
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("draw", range(2))
def test_any_model(model, draw):
    rng = np.random.default_rng([zlib.crc32(type(model).__name__.encode()), draw])
    codes, y, scorings = draw_target(rng, model)
    X = draw_features(rng, codes)
    if draw % 2:
        scaler = MinMaxScaler(clip=True) if "NB" in repr(model) else StandardScaler()
        model = make_pipeline(scaler, model)
    options = {
        "scoring": scorings[rng.integers(len(scorings))],
        "cv": 2,
        "error_score": "raise",
    }
    expected = [
        cross_val_score(model, select_columns(X, m), y, **options) for m in MASKS
    ]
    actual = cross_val_subsets(model, X, y, MASKS, **options)
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)
