"""The hyperparameter searches that the benchmarks turn into pools, and their losses."""

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import loguniform, randint, uniform
from sklearn import ensemble, linear_model, neighbors, neural_network, svm
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skdasde import AntColonyEnsembleRegressor, AntColonyEnsembleSelector

from .data import Dataset
from .models import LIGHTGBM_OPTIONS
from .pools import MAX_HELD_OUT_SAMPLES, MAX_TRAIN_SAMPLES
from .scores import compute_brier_loss

SEARCH_SETS = [
    *("australian", "mammographic", "solubility_class", "splice"),
    *("flare", "led7digit", "vowel"),
    *(
        "fish_toxicity",
        "concrete",
        "solubility",
        "freesolv",
        "communities",
        "residential",
    ),
]
N_CANDIDATES = 36

FOREST_SPACE = {"max_features": uniform(0.1, 0.6), "min_samples_leaf": randint(1, 8)}
BOOSTER_SPACE = {
    "learning_rate": loguniform(0.03, 0.3),
    "num_leaves": randint(4, 32),
    "min_child_samples": randint(3, 40),
    "colsample_bytree": uniform(0.3, 0.7),
    "extra_trees": [False, True],
}
NEIGHBORS_SPACE = {"n_neighbors": randint(2, 30), "weights": ["uniform", "distance"]}
SVM_SPACE = {"C": loguniform(0.1, 30), "gamma": loguniform(1e-3, 0.5)}
NETWORK_SPACE = {
    "alpha": loguniform(1e-3, 10),
    "learning_rate_init": loguniform(3e-3, 0.03),
}
NETWORK_OPTIONS = {"hidden_layer_sizes": (32,), "max_iter": 50, "random_state": 0}
FOREST_OPTIONS = {"n_estimators": 30, "random_state": 0}
BOOSTER_OPTIONS = {"n_estimators": 60, "max_bin": 63, **LIGHTGBM_OPTIONS}


def _add_prefix(prefix: str, space: dict) -> dict:
    return {f"{prefix}__{name}": values for name, values in space.items()}


def make_booster_space(is_regression: bool) -> tuple:
    """Return LightGBM, and the distributions of five of its parameters."""
    booster_type = LGBMRegressor if is_regression else LGBMClassifier
    return booster_type(**BOOSTER_OPTIONS), BOOSTER_SPACE


def make_mixed_space(is_regression: bool) -> tuple:
    """Return a pipeline, and distributions over seven families for its last step."""
    if is_regression:

        def scale_target(regressor, space: dict) -> tuple:
            wrapper = TransformedTargetRegressor(
                regressor, transformer=StandardScaler()
            )
            return wrapper, _add_prefix("regressor", space)

        families = [
            (linear_model.Ridge(), {"alpha": loguniform(0.01, 300)}),
            (neighbors.KNeighborsRegressor(), NEIGHBORS_SPACE),
            scale_target(svm.SVR(), SVM_SPACE),
            scale_target(neural_network.MLPRegressor(**NETWORK_OPTIONS), NETWORK_SPACE),
            (ensemble.RandomForestRegressor(**FOREST_OPTIONS), FOREST_SPACE),
            (ensemble.ExtraTreesRegressor(**FOREST_OPTIONS), FOREST_SPACE),
        ]
    else:
        calibrated = CalibratedClassifierCV(svm.SVC(), cv=2, ensemble=False)
        families = [
            (linear_model.LogisticRegression(), {"C": loguniform(0.003, 30)}),
            (neighbors.KNeighborsClassifier(), NEIGHBORS_SPACE),
            (calibrated, _add_prefix("estimator", SVM_SPACE)),
            (neural_network.MLPClassifier(**NETWORK_OPTIONS), NETWORK_SPACE),
            (ensemble.RandomForestClassifier(**FOREST_OPTIONS), FOREST_SPACE),
            (ensemble.ExtraTreesClassifier(**FOREST_OPTIONS), FOREST_SPACE),
        ]
    families.append(make_booster_space(is_regression))
    pipeline = Pipeline([("scaler", StandardScaler()), ("model", families[0][0])])
    return pipeline, [
        {"model": [model]} | _add_prefix("model", space) for model, space in families
    ]


def split_dataset(dataset: Dataset, seed: int, quick: bool) -> tuple[Dataset, Dataset]:
    max_train = MAX_TRAIN_SAMPLES // 3 if quick else MAX_TRAIN_SAMPLES
    return dataset.split_train_test(0.4, seed, max_train, MAX_HELD_OUT_SAMPLES)


def make_search(dataset: Dataset, seed: int) -> RandomizedSearchCV:
    """Return an unfitted search over the mixed space."""
    return RandomizedSearchCV(
        *make_mixed_space(dataset.is_regression),
        n_iter=N_CANDIDATES,
        scoring="neg_mean_squared_error"
        if dataset.is_regression
        else "neg_brier_score",
        random_state=seed,
    )


def make_colony(dataset: Dataset, pool, **settings):
    if dataset.is_regression:
        return AntColonyEnsembleRegressor(pool, random_state=0, **settings)
    return AntColonyEnsembleSelector(pool, random_state=0, **settings)


def compute_outputs(model, X: np.ndarray) -> np.ndarray:
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def compute_loss(y: np.ndarray, outputs: np.ndarray) -> float:
    """Return the mean squared error of values, or the Brier loss of probabilities."""
    if outputs.ndim == 1:
        return np.mean((outputs - y) ** 2)
    return compute_brier_loss(y, outputs)
