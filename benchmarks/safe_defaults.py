"""What the defaults prevent: optimistic scores, leakage, ignored losses and bad folds."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, neighbors, tree
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skdasde import (
    AntColonyEnsembleSelector,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
    cross_validate_selection,
)

from .helpers.data import CLASSIFICATION_SETS, REGRESSION_SETS, Dataset, load_dataset
from .helpers.models import LIGHTGBM_OPTIONS, add_scaler
from .helpers.pools import build_mixed_pool, predict_members
from .helpers.scores import score_features
from .helpers.tables import format_table, limit_cases

BOOSTER_OPTIONS = {"n_estimators": 40, "max_bin": 63, **LIGHTGBM_OPTIONS}
MAX_TRAIN_SAMPLES = 400
MAX_TEST_SAMPLES = 1500
# Leakage is harmful if it costs this much test accuracy or R².
HARMFUL_LOSS = 0.02


def get_ensemble_type(dataset: Dataset) -> type:
    if dataset.is_regression:
        return ExhaustiveEnsembleRegressor
    return ExhaustiveEnsembleSelector


def split_dataset(name: str, seed: int = 0) -> tuple[Dataset, Dataset]:
    """Return training and test samples, ignoring scaffolds."""
    dataset = load_dataset(name)._replace(groups=None)
    return dataset.split_train_test(0.4, seed, MAX_TRAIN_SAMPLES, MAX_TEST_SAMPLES)


def compute_score_biases(train: Dataset, test: Dataset, selects_members: bool) -> dict:
    """Return best_score_ and the nested score, each minus the test accuracy."""
    params = {"scoring": "accuracy", "random_state": 0}
    if selects_members:
        selector = AntColonyEnsembleSelector("precomputed", **params)
    else:
        selector = CoveringArrayFeatureSelector(GaussianNB(), max_features=10, **params)
    X, y, groups = train
    scores = cross_validate_selection(selector, X, y, groups=groups).scores
    selector.fit(X, y, groups=groups)
    if selects_members:
        test_score = selector.score(test.X, test.y)
    else:
        test_score = score_features(GaussianNB(), train, test, selector.support_)
    return {
        "``best_score_``": selector.best_score_ - test_score,
        "Nested score": scores.loc["selected", "accuracy"] - test_score,
    }


def measure_score_bias(quick: bool) -> str:
    """Measure the bias of best_score_ and of cross_validate_selection."""
    cases = []
    for seed in limit_cases(range(20), quick):
        rng = np.random.default_rng(seed)
        train, test = (
            Dataset(rng.random((n_samples, 100)), rng.permutation(n_samples) % 2)
            for n_samples in (100, 2000)
        )
        cases += [("Noise", job, train, test) for job in ("Members", "Features")]
    for name in limit_cases(CLASSIFICATION_SETS, quick):
        cases.append(("Real", "Members", *build_mixed_pool(name, 0)))
        cases.append(("Real", "Features", *split_dataset(name)))
    records = [
        {"Data": kind, "Selection": job, "Estimate": estimate, "bias": bias}
        for kind, job, *samples in cases
        for estimate, bias in compute_score_biases(*samples, job == "Members").items()
    ]
    grouped = pd.DataFrame(records).groupby(["Data", "Selection", "Estimate"])["bias"]
    summary = grouped.agg(Bias="mean", SE="sem").reset_index()
    return format_table(summary, {"Bias": "+.3f"}, ".3f")


def make_leakage_members(is_regression: bool) -> list:
    """Return members that memorise their training samples to different degrees."""
    if is_regression:
        return [
            ensemble.RandomForestRegressor(20, max_features=0.3, random_state=0),
            LGBMRegressor(**BOOSTER_OPTIONS),
            tree.DecisionTreeRegressor(max_depth=8, random_state=0),
            add_scaler(neighbors.KNeighborsRegressor()),
            add_scaler(linear_model.Ridge(10)),
        ]
    return [
        ensemble.RandomForestClassifier(20, random_state=0),
        ensemble.RandomForestClassifier(20, min_samples_leaf=3, random_state=0),
        LGBMClassifier(**BOOSTER_OPTIONS),
        tree.DecisionTreeClassifier(random_state=0),
        tree.DecisionTreeClassifier(max_depth=8, random_state=0),
        add_scaler(neighbors.KNeighborsClassifier(1)),
        add_scaler(neighbors.KNeighborsClassifier(5)),
        add_scaler(SVC(C=10)),
        add_scaler(linear_model.LogisticRegression(C=0.3)),
        GaussianNB(),
    ]


def add_conflicting_duplicates(dataset: Dataset) -> Dataset:
    """Repeat one sample in fourteen, with the next class as its label."""
    n_samples = len(dataset.y)
    extended = dataset.select_samples(np.r_[:n_samples, : n_samples // 14])
    extended.y[n_samples:] = (extended.y[n_samples:] + 1) % (dataset.y.max() + 1)
    return extended


def detect_leakage(selector, dataset: Dataset) -> bool:
    """Fit `selector`, and return whether it warned that its members saw the samples."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        selector.fit(dataset.X, dataset.y)
    return any("trained on these" in str(warning.message) for warning in caught)


def evaluate_leakage_check(name: str, seed: int, n_pools: int):
    """Yield the outcome of the check for each random pool of 2 to 5 fitted members."""
    train, held_out = split_dataset(name, seed)
    validation, test = held_out.split_train_test(0.5, seed, MAX_TRAIN_SAMPLES)
    if seed % 2 and not train.is_regression:
        train = add_conflicting_duplicates(train)
    members = make_leakage_members(train.is_regression)
    members = [member.fit(train.X, train.y) for member in members]
    rng = np.random.default_rng(seed)
    for _ in range(n_pools):
        indices = rng.permutation(len(members))[: rng.integers(2, 6)]
        pool = [members[index] for index in indices]
        make_selector = partial(get_ensemble_type(train), pool, final_estimator=None)
        unchecked_score, leak_free_score = (
            make_selector(cv="prefit").fit(X, y).score(test.X, test.y)
            for X, y, _ in (train, validation)
        )
        selector = make_selector()
        is_detected = detect_leakage(selector, train)
        is_harmful = leak_free_score - unchecked_score >= HARMFUL_LOSS
        yield {
            "Members": "Regressors" if train.is_regression else "Classifiers",
            "Pools": 1,
            "False alarms": int(detect_leakage(make_selector(), validation)),
            "Harmful": int(is_harmful),
            "Detected": int(is_harmful and is_detected),
            "Default score": selector.score(test.X, test.y),
            "Unchecked score": unchecked_score,
        }


def check_leakage_detection(quick: bool) -> str:
    """Count how often cv="auto" detects selection on the members' training samples."""
    names = limit_cases(CLASSIFICATION_SETS, quick) + limit_cases(
        REGRESSION_SETS, quick
    )
    records = [
        record
        for seed, name in enumerate(names)
        for record in evaluate_leakage_check(name, seed, n_pools=4)
    ]
    summary = pd.DataFrame(records).groupby("Members", as_index=False).sum()
    for column in ("Default score", "Unchecked score"):
        summary[column] /= summary["Pools"]
    return format_table(summary, default_format=".3f")


def compute_gain_over_vote(members: list, train: Dataset, test: Dataset, metric):
    """Return `metric` of the default ensemble, minus that of all members' plain vote."""
    selector = get_ensemble_type(train)(members).fit(train.X, train.y)
    vote = predict_members(clone(members), train, test).X.mean(axis=1)
    y_vote = vote if train.is_regression else vote.argmax(axis=1)
    return metric(test.y, selector.predict(test.X)) - metric(test.y, y_vote)


def generate_imbalance_cases(name: str):
    train, test = split_dataset(name)
    train = train.undersample_positives(0.1)
    estimators = [
        linear_model.LogisticRegression(max_iter=200),
        LGBMClassifier(num_leaves=8, **BOOSTER_OPTIONS),
    ]
    metric = "Balanced accuracy", balanced_accuracy_score
    members = [
        add_scaler(clone(estimator).set_params(class_weight="balanced"))
        for estimator in estimators
    ]
    yield "Class weights", members, train, test, *metric
    for label, sampler in [
        ("Oversampling", RandomOverSampler(random_state=0)),
        ("Undersampling", RandomUnderSampler(random_state=0)),
    ]:
        members = [
            make_sampling_pipeline(StandardScaler(), sampler, estimator)
            for estimator in estimators
        ]
        yield label, members, train, test, *metric


def score_coverage(y: np.ndarray, y_pred: np.ndarray, quantile: float) -> float:
    return -abs(np.mean(y <= y_pred) - quantile)


def generate_regression_loss_cases(name: str):
    train, test = split_dataset(name)
    make_booster = partial(LGBMRegressor, num_leaves=8, **BOOSTER_OPTIONS)
    make_quantile_regressor = partial(linear_model.QuantileRegressor, alpha=0.01)
    for quantile in (0.1, 0.9):
        members = [
            add_scaler(make_quantile_regressor(quantile=quantile)),
            make_booster(objective="quantile", alpha=quantile),
        ]
        metric = "Minus coverage error", partial(score_coverage, quantile=quantile)
        yield f"Quantile {quantile}", members, train, test, *metric
    is_outlier = np.random.default_rng(0).random(len(train.y)) < 0.05
    train = train._replace(y=train.y + 10 * train.y.std() * is_outlier)
    for label, regressor in [
        ("Huber and absolute error", linear_model.HuberRegressor(alpha=1)),
        ("Absolute error", make_quantile_regressor()),
    ]:
        members = [add_scaler(regressor), make_booster(objective="l1")]
        yield label, members, train, test, "R²", r2_score


def check_member_losses(quick: bool) -> str:
    """Check that the default objective respects class weights, quantiles and robust losses."""
    binary_names = ["wdbc", "german", "ada", "pima", "yeast1", "mammographic"]
    binary_names += ["australian", "solubility_class"]
    # Quantile regression is slow on the two sets with hundreds of descriptors.
    regression_names = REGRESSION_SETS[:-2]
    case_groups = [
        *map(generate_imbalance_cases, limit_cases(binary_names, quick)),
        *map(generate_regression_loss_cases, limit_cases(regression_names, quick)),
    ]
    records = [
        {
            "Members": label,
            "Test score": metric_name,
            "gain": compute_gain_over_vote(members, train, test, metric),
        }
        for cases in case_groups
        for label, members, train, test, metric_name, metric in cases
    ]
    grouped = pd.DataFrame(records).groupby(["Members", "Test score"], sort=False)
    summary = grouped["gain"].agg(**{"Gain": "mean", "SE": "sem", "Worst set": "min"})
    return format_table(summary.reset_index(), {"SE": ".3f"}, "+.3f")


def check_sorted_samples(quick: bool) -> str:
    """Check the default folds on regression tables that are sorted."""
    members = [
        add_scaler(linear_model.Ridge(10)),
        add_scaler(neighbors.KNeighborsRegressor()),
        ensemble.ExtraTreesRegressor(10, max_features=0.3, random_state=0),
    ]
    records = []
    names = ["fish_toxicity", "aquatic_toxicity", "concrete", "solubility"]
    for name in limit_cases(names, quick):
        train, test = split_dataset(name)
        noise = np.random.default_rng(0).normal(0, train.y.std() / 2, len(train.y))
        for label, sort_keys, cv in [
            ("Shuffled", noise, 5),
            ("By the target", train.y, 5),
            ("By a related assay", train.y + noise, 5),
            ("Actives first", train.y < np.median(train.y), 5),
            ("By the target, ``cv=KFold(5)``", train.y, KFold(5)),
        ]:
            X, y, _ = train.select_samples(np.argsort(sort_keys, kind="stable"))
            regressor = ExhaustiveEnsembleRegressor(members, cv=cv).fit(X, y)
            scores = cross_validate_selection(regressor, X, y, cv=cv).scores
            records.append(
                {
                    "Order of the samples": label,
                    "Test R²": regressor.score(test.X, test.y),
                    "Nested R²": scores.loc["selected", "r2"],
                }
            )
    means = pd.DataFrame(records).groupby("Order of the samples", sort=False).mean()
    return format_table(means.reset_index(), default_format=".2f")
