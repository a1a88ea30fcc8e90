"""The estimators that the feature benchmarks wrap, and the members of the pools."""

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

LIGHTGBM_OPTIONS = {"n_jobs": 1, "verbose": -1}


def add_scaler(estimator) -> Pipeline:
    return make_pipeline(StandardScaler(), estimator)


ESTIMATORS = {
    "Naive Bayes": GaussianNB(),
    "Bernoulli naive Bayes": BernoulliNB(),
    "LDA": LinearDiscriminantAnalysis(),
    "Nearest neighbours": add_scaler(KNeighborsClassifier()),
    "Tanimoto neighbours": KNeighborsClassifier(metric="jaccard"),
    "Ridge": add_scaler(Ridge()),
    "Unscaled ridge": Ridge(),
    "Linear regression": LinearRegression(),
    "PLS": PLSRegression(),
    "Logistic regression": add_scaler(LogisticRegression()),
    "SVM": add_scaler(SVC()),
    "Random forest": RandomForestClassifier(random_state=0),
    "LightGBM": LGBMClassifier(random_state=0, **LIGHTGBM_OPTIONS),
}
# skdasde scores subsets for these classifiers without refitting them.
SOLVER_CLASSIFIERS = ["Naive Bayes", "LDA", "Nearest neighbours"]


def convert_target(y: np.ndarray, estimator) -> np.ndarray:
    """Return floats for a regressor. For a classifier, split a float y at its median."""
    if not is_classifier(estimator):
        return y.astype(float)
    return (y > np.median(y)).astype(int) if y.dtype.kind == "f" else y


def make_mixed_classifiers(n_members: int, n_features: int, seed: int) -> list:
    """Return classifiers of eight families, with random parameters and features."""
    rng = np.random.default_rng(seed)
    factories = [
        lambda: LogisticRegression(C=10 ** rng.uniform(-2, 1), max_iter=200),
        lambda: KNeighborsClassifier(int(rng.choice([1, 3, 5, 9, 15]))),
        lambda: DecisionTreeClassifier(max_depth=rng.choice([3, 5, 8, None])),
        lambda: RandomForestClassifier(15, min_samples_leaf=int(rng.integers(1, 6))),
        GaussianNB,
        lambda: ExtraTreesClassifier(15, min_samples_leaf=int(rng.integers(1, 4))),
        lambda: LinearDiscriminantAnalysis("lsqr", shrinkage=rng.uniform(0.02, 0.5)),
        lambda: MLPClassifier((16,), learning_rate_init=0.02, max_iter=30),
    ]
    return _make_subspace_members(factories, n_members, n_features, rng)


def make_mixed_regressors(n_members: int, n_features: int, seed: int) -> list:
    """Return regressors of nine families, with random parameters and features."""
    rng = np.random.default_rng(seed)

    def add_target_scaler(regressor):
        return TransformedTargetRegressor(regressor, transformer=StandardScaler())

    factories = [
        lambda: Ridge(10 ** rng.uniform(-1, 2)),
        lambda: KNeighborsRegressor(int(rng.choice([3, 5, 9, 15]))),
        lambda: DecisionTreeRegressor(max_depth=rng.choice([3, 5, 8, None])),
        lambda: RandomForestRegressor(20, max_features=0.4),
        lambda: add_target_scaler(SVR(C=10 ** rng.uniform(-0.5, 1))),
        lambda: ExtraTreesRegressor(20, min_samples_leaf=int(rng.integers(1, 4))),
        lambda: LGBMRegressor(
            num_leaves=int(rng.choice([4, 8, 31])), **LIGHTGBM_OPTIONS
        ),
        lambda: PLSRegression(2),
        lambda: add_target_scaler(
            MLPRegressor(hidden_layer_sizes=(32,), learning_rate_init=0.01, max_iter=40)
        ),
    ]
    return _make_subspace_members(factories, n_members, n_features, rng)


def _make_subspace_members(factories, n_members, n_features, rng) -> list:
    """Cycle through `factories`, giving each member 30 to 100% of the features."""
    members = []
    for index in range(n_members):
        estimator = factories[index % len(factories)]()
        seed_names = [
            name for name in estimator.get_params() if name.endswith("random_state")
        ]
        estimator.set_params(**dict.fromkeys(seed_names, index))
        n_selected = max(2, int(n_features * rng.uniform(0.3, 1)))
        columns = np.sort(rng.permutation(n_features)[:n_selected])
        scaler = make_column_transformer((StandardScaler(), columns))
        members.append(make_pipeline(scaler, estimator))
    return members


def make_strong_classifiers(seed: int) -> list:
    """Return two each of forests, boosters, SVMs, neighbours and linear models."""
    booster_options = {"learning_rate": 0.15, "max_bin": 63, **LIGHTGBM_OPTIONS}
    scale_sensitive = [
        CalibratedClassifierCV(SVC(), cv=3, ensemble=False),
        CalibratedClassifierCV(SVC(C=10), cv=3, ensemble=False),
        KNeighborsClassifier(5, weights="distance"),
        KNeighborsClassifier(15),
        LogisticRegression(C=0.3, max_iter=300),
        LinearDiscriminantAnalysis("lsqr", shrinkage=0.1),
    ]
    return [
        RandomForestClassifier(50, random_state=seed),
        ExtraTreesClassifier(50, random_state=seed),
        LGBMClassifier(n_estimators=40, **booster_options),
        LGBMClassifier(n_estimators=60, max_depth=3, **booster_options),
        *map(add_scaler, scale_sensitive),
    ]


def make_boosters(n_members: int, n_features: int, seed: int) -> list:
    """Return the candidates of a random search over LightGBM's parameters."""
    rng = np.random.default_rng(seed)
    return [
        LGBMClassifier(
            n_estimators=int(rng.integers(20, 60)),
            learning_rate=rng.uniform(0.05, 0.3),
            num_leaves=int(rng.integers(4, 24)),
            colsample_bytree=rng.uniform(0.3, 1),
            extra_trees=rng.random() < 0.3,
            max_bin=31,
            random_state=index,
            **LIGHTGBM_OPTIONS,
        )
        for index in range(n_members)
    ]


def make_trees(
    n_members: int, n_features: int, seed: int, min_samples_leaf: int = 1
) -> list:
    """Return randomised decision trees."""
    return [
        DecisionTreeClassifier(
            max_features="sqrt",
            min_samples_leaf=min_samples_leaf,
            random_state=seed * n_members + index,
        )
        for index in range(n_members)
    ]
