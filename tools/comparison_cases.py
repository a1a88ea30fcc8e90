"""The seeded fits and calls that ``compare_results.py`` repeats."""

from collections.abc import Callable
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import make_classification
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.model_selection import LeaveOneOut
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import skdasde

COMBINERS = "mean majority weighted_majority product min max median borda"
COMBINERS += " weighted_borda sugeno choquet"
MEASURES = "q_statistic correlation disagreement double_fault disagreement_ratio"
MEASURES += " entropy kohavi_wolpert interrater_agreement difficulty generalized"
MEASURES += " overall coincident_failure distinct_failure variability"
SCORES = "auto accuracy balanced_accuracy f1_macro neg_log_loss roc_auc_ovr"
SCORES += " average_precision matthews_corrcoef"
REGRESSION_SCORES = "auto r2 neg_mean_absolute_error neg_median_absolute_error"


class Case(NamedTuple):
    """``model.fit(X, y, **params)``, or else ``function(model, X, y, **params)``."""

    model: Any
    X: Any
    y: np.ndarray
    params: dict[str, Any]
    function: Callable[..., Any] | None = None


def make_dataset(n_features, n_classes, seed, n_samples=240):
    """Return a frame and its target, which is continuous if `n_classes` is 0."""
    X, y = make_classification(
        n_samples,
        n_features,
        n_informative=4,
        n_classes=n_classes or 3,
        random_state=seed,
    )
    return pd.DataFrame(X).add_prefix("d"), y if n_classes else y + X[:, 0]


def make_probabilities(n_samples, n_members, n_classes, rng):
    y = rng.integers(n_classes, size=n_samples)
    odds = np.exp(rng.normal(size=(n_samples, n_members, n_classes)))
    odds *= 1 + 2 * np.eye(n_classes)[y][:, None]
    return odds / odds.sum(axis=2, keepdims=True), y


def make_selectors(pool, **params):
    return [
        skdasde.ExhaustiveEnsembleSelector(pool, **params),
        skdasde.AntColonyEnsembleSelector(pool, max_iter=6, random_state=0, **params),
    ]


def make_regressors(pool, **params):
    return [
        skdasde.ExhaustiveEnsembleRegressor(pool, **params),
        skdasde.AntColonyEnsembleRegressor(pool, max_iter=6, random_state=0, **params),
    ]


def scale_inputs(model):
    return make_pipeline(StandardScaler(), model)


def generate_precomputed_cases():
    """Yield precomputed pools, with each combiner, score and diversity measure."""
    pairs = product(COMBINERS.split(), SCORES.split())
    settings = [{"combiner": rule, "scoring": score} for rule, score in pairs]
    for measure, min_score in product(MEASURES.split(), [None, "best_member"]):
        settings.append({"diversity": measure, "min_score": min_score})
    for seed, setting in enumerate(settings):
        rng = np.random.default_rng(seed)
        n_classes = 2 if seed % 3 else 3
        n_members = 18 if setting.get("combiner", "mean") == "mean" else 9
        X, y = make_probabilities(90, n_members, n_classes, rng)
        if seed % 5 == 0:
            X = X.argmax(axis=2)
        elif n_classes == 2 and seed % 2:
            X = X[:, :, 1]
        params = {} if seed % 7 else {"sample_weight": rng.integers(4, size=90)}
        for selector in make_selectors("precomputed", **setting):
            yield Case(selector, X, y, params)


def generate_large_pool_cases():
    """Yield default colonies on pools that are large enough for approximate scores."""
    for seed, (scoring, n_classes) in enumerate(product(SCORES.split(), [2, 3])):
        X, y = make_probabilities(1500, 50, n_classes, np.random.default_rng(seed))
        colony = skdasde.AntColonyEnsembleSelector(
            "precomputed", scoring=scoring, random_state=seed
        )
        yield Case(colony, X, y, {})


def generate_member_cases():
    """Yield lists, forests and baggers."""
    settings = [
        {},
        {"combiner": "weighted_majority", "scoring": "accuracy"},
        {"scoring": make_scorer(cohen_kappa_score), "max_size": 2},
        {"final_estimator": LogisticRegression()},
    ]
    for n_classes, setting in product([2, 3], settings):
        X, y = make_dataset(8, n_classes, seed=n_classes)
        y = np.array(["a", "b", "c"])[y]
        models = [LogisticRegression(), GaussianNB(), SVC(), KNeighborsClassifier()]
        models.append(DecisionTreeClassifier(random_state=0))
        pools = [
            models,
            [LogisticRegression(class_weight="balanced"), SVC(class_weight="balanced")],
            [clone(model).fit(X[:120], y[:120]) for model in models],
            [clone(model).fit(X[120:], y[120:]) for model in models],
            [GaussianNB().fit(X[:120][[name]], y[:120]) for name in X],
            RandomForestClassifier(7, random_state=0).fit(X[:120], y[:120]),
            BaggingClassifier(max_features=4, random_state=0).fit(X[:120], y[:120]),
        ]
        params = {"groups": np.arange(120) // 3} if n_classes == 3 else {}
        for pool in pools:
            for selector in make_selectors(pool, pos_label="a", **setting):
                yield Case(selector, X[120:], y[120:], params)


def generate_regression_cases():
    X, y = make_dataset(8, 0, seed=0)
    noise = np.random.default_rng(0).standard_t(3, size=(len(y), 16))
    for scoring, combiner in product(REGRESSION_SCORES.split(), ["mean", "median"]):
        for model in make_regressors("precomputed", scoring=scoring, combiner=combiner):
            yield Case(model, y[:, None] + noise, y, {})
    booster = GradientBoostingRegressor(n_estimators=10, random_state=0)
    pools = [
        [Ridge(), KNeighborsRegressor(), DecisionTreeRegressor(random_state=0)],
        RandomForestRegressor(7, random_state=0).fit(X[:120], y[:120]),
        *(
            [clone(booster).set_params(loss=loss, max_depth=depth) for depth in (1, 3)]
            for loss in ("quantile", "huber")
        ),
    ]
    for pool in pools:
        for model in make_regressors(pool):
            yield Case(model, X[120:], y[120:], {})


def generate_ensemble_cases():
    return chain(
        generate_precomputed_cases(),
        generate_large_pool_cases(),
        generate_member_cases(),
        generate_regression_cases(),
    )


def generate_design_cases():
    """Yield both feature estimators, with an explicit budget."""
    models = [
        GaussianNB(),
        LinearDiscriminantAnalysis(),
        scale_inputs(KNeighborsClassifier()),
        Ridge(),
        LinearRegression(),
        PLSRegression(1),
        scale_inputs(SVC()),
        DecisionTreeClassifier(max_depth=3),
    ]
    settings = [
        {},
        {"strength": 2, "scoring": None},
        {"strength": 3, "incremental": True},
        {"strength": 3, "max_features": 4, "scoring": "compiled"},
        {"strength": 2, "feature_groups": [["d0", "d3"]], "always_keep": ["d1"]},
        {"strength": 4, "scoring": "uncompiled"},
    ]
    for seed, (model, setting) in enumerate(product(models, settings)):
        n_classes = 2 + seed % 2 if is_classifier(model) else 0
        X, y = make_dataset(14 + 26 * (seed % 4 == 3), n_classes, seed)
        scores = {"compiled": "f1_macro", "uncompiled": "jaccard_macro"}
        if not n_classes:
            scores = {"compiled": "r2", "uncompiled": "explained_variance"}
        setting = {"cv": 3, "random_state": seed, **setting}
        if setting.get("scoring"):
            setting["scoring"] = scores[setting["scoring"]]
        params = {} if seed % 5 else {"groups": np.arange(240) // 4}
        if seed % 7 == 1 and isinstance(model, GaussianNB | Ridge | LinearRegression):
            params = {"sample_weight": 1.0 + np.arange(240) % 3}
        tolerance = [0.0, 0.01, "one_se"][seed % 3]
        selector = skdasde.CoveringArrayFeatureSelector(
            model, refinement_budget=60, tolerance=tolerance, **setting
        )
        yield Case(selector, X, y, params)
        ranker = skdasde.CAVariableImportance(model, threshold=0, **setting)
        yield Case(ranker, X, y, params)


def generate_automatic_cases():
    """Yield the automatic searches, on narrow and wide tables."""
    models = [
        GaussianNB(),
        Ridge(),
        scale_inputs(KNeighborsClassifier()),
        scale_inputs(SVC()),
        scale_inputs(LogisticRegression()),
        RandomForestClassifier(30, max_depth=3),
    ]
    for seed, (model, n_features) in enumerate(product(models, [12, 90, 400])):
        X, y = make_dataset(n_features, 2 * is_classifier(model), seed, n_samples=120)
        setting = {"cv": 3, "random_state": seed}
        if n_features != 90 or seed < 9:
            yield Case(skdasde.CAVariableImportance(model, **setting), X, y, {})
        for limit in [{}, {"max_features": 5}]:
            selector = skdasde.CoveringArrayFeatureSelector(model, **setting, **limit)
            yield Case(selector, X, y, {})
    X, y = make_dataset(30, 0, seed=0, n_samples=60)
    for model in [LinearRegression(), scale_inputs(Ridge())]:
        selector = skdasde.CoveringArrayFeatureSelector(
            model, cv=LeaveOneOut(), random_state=0
        )
        yield Case(selector, X, y, {})


def generate_feature_cases():
    return chain(generate_design_cases(), generate_automatic_cases())


def generate_subset_cases():
    """Yield `cross_val_subsets` with each solver, and nested selections."""
    models = [
        GaussianNB(),
        BernoulliNB(),
        LinearDiscriminantAnalysis(),
        KNeighborsClassifier(),
        KNeighborsClassifier(metric="jaccard"),
        KNeighborsRegressor(weights="distance"),
        Ridge(),
        LinearRegression(),
        PLSRegression(1),
        DecisionTreeClassifier(max_depth=3, random_state=0),
    ]
    shapes = [(60, 90), (240, 12), (6000, 5)]
    for seed, (model, (n_samples, n_features)) in enumerate(product(models, shapes)):
        n_classes = 2 + seed % 2 if is_classifier(model) else 0
        X, y = make_dataset(max(n_features, 6), n_classes, seed, n_samples)
        X = X.to_numpy(copy=True)
        X[:, 1], X[:, 2], X[:, 3] = X[:, 0], X[:, 2].round(), 0
        masks = np.random.default_rng(seed).random((8, X.shape[1])) < 0.5
        masks[:, 4] = True
        scoring = "neg_log_loss" if n_classes else "neg_mean_squared_error"
        params = {"subsets": masks, "scoring": scoring}
        if getattr(model, "metric", None) == "jaccard":
            variants = [(model, X[:600] > 0)]
        else:
            variants = [(model, X), (scale_inputs(model), X.astype(np.float32))]
        if isinstance(model, BernoulliNB):
            variants.append((model, sparse.csr_array(X > 0)))
        for estimator, X_variant in variants:
            y_variant = y[: X_variant.shape[0]]
            yield Case(
                estimator, X_variant, y_variant, params, skdasde.cross_val_subsets
            )
        if isinstance(model, Ridge | LinearRegression) and n_samples < 1000:
            params = params | {"cv": LeaveOneOut()}
            for estimator in [model, scale_inputs(model)]:
                yield Case(estimator, X, y, params, skdasde.cross_val_subsets)

    for n_classes, pool in [(2, models[:4]), (0, models[5:8])]:
        X, y = make_dataset(8, n_classes, seed=0)
        searches = (make_selectors if n_classes else make_regressors)(pool)
        searches.append(skdasde.CoveringArrayFeatureSelector(pool[0], random_state=0))
        for search in searches:
            yield Case(search, X, y, {}, skdasde.cross_validate_selection)


CASE_GENERATORS = {
    "ensembles": generate_ensemble_cases,
    "features": generate_feature_cases,
    "subsets": generate_subset_cases,
}
