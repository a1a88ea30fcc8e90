"""Test scores of the selected and ranked features, and the accuracy of their effects."""

from itertools import product

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.feature_selection import RFECV

from skdasde import (
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    cross_val_subsets,
    subset_effects,
)

from .helpers.data import Dataset, load_dataset
from .helpers.models import ESTIMATORS, SOLVER_CLASSIFIERS, convert_target
from .helpers.peers import SubsetScorer, run_forward_selection, run_genetic_search
from .helpers.scores import score_features
from .helpers.simulation import simulate_table
from .helpers.tables import format_table, limit_cases, summarize_methods

NARROW_SETS = ["ionosphere", "wdbc", "german", "spectfheart", "ada"]
WIDE_SETS = [
    "freesolv_class",
    "solubility_class",
    "communities_class",
    "libras",
    "splice",
]
WIDE_REGRESSION_SETS = ["solubility", "freesolv", "communities", "residential"]
MAX_TRAIN_SAMPLES = 500
# About as many subsets as a search with refinement_budget=300 scores.
PEER_BUDGET = 400
# The searches' constants were tuned on the splits of smaller seeds.
FIRST_SEED = 100


def split_dataset(name: str, seed: int = FIRST_SEED) -> tuple[Dataset, Dataset, list]:
    """Return training samples, test samples, and five folds of the training samples."""
    train, test = load_dataset(name).split_train_test(0.3, seed, MAX_TRAIN_SAMPLES)
    return train, test, train.make_folds(seed)


def make_rfecv(estimator, folds: list) -> RFECV:
    return RFECV(estimator, step=0.1, cv=folds, scoring="neg_brier_score")


def run_searches(estimator, train: Dataset, folds: list) -> dict[str, tuple]:
    """Return each search's mask, and the number of distinct subsets that it scored."""
    results = {"All features": (np.ones(train.X.shape[1], bool), 1)}
    scorer = SubsetScorer(estimator, train, folds)
    results["Forward"] = run_forward_selection(scorer), len(scorer.scores)
    scorer = SubsetScorer(estimator, train, folds)
    masks, scores = run_genetic_search(scorer, PEER_BUDGET, seed=0)
    results["Genetic"] = masks[scores.argmax()], len(masks)
    selector = CoveringArrayFeatureSelector(estimator, cv=folds, random_state=0)
    for label, params in [
        ("skdasde", {}),
        ("skdasde, budget 300", {"refinement_budget": 300}),
    ]:
        selector.set_params(**params).fit(train.X, train.y)
        results[label] = selector.support_, len(selector.cv_results_["stage"])
    return results


def compare_feature_searches(quick: bool) -> str:
    """Compare test accuracy on wide tables with forward and genetic searches."""
    cases = list(product(WIDE_SETS, SOLVER_CLASSIFIERS))
    records = []
    for name, estimator_name in limit_cases(cases, quick):
        estimator = ESTIMATORS[estimator_name]
        train, test, folds = split_dataset(name)
        for method, (mask, n_subsets) in run_searches(estimator, train, folds).items():
            records.append(
                {
                    "Search": method,
                    "dataset": name,
                    "Accuracy": score_features(estimator, train, test, mask),
                    "Features": mask.mean(),
                    "Subsets": n_subsets,
                }
            )
    summary = summarize_methods(records, ["Search"], "Accuracy", "skdasde")
    formats = {"Difference": "+.3f", "Features": ".0%", "Subsets": ",.0f"}
    return format_table(summary, formats, ".3f")


def score_rankings(name: str, seed: int):
    """Yield the test score of each ranking's top features, for each estimator."""
    train, test, folds = split_dataset(name, seed)
    if train.is_regression:
        estimator_names = ["Ridge"]
        forest = RandomForestRegressor(random_state=seed)
    else:
        # Estimators that need refits are slow to rank for, so they get one split.
        refitted = ["SVM", "Random forest"] if seed == FIRST_SEED else []
        estimator_names = SOLVER_CLASSIFIERS + refitted
        forest = RandomForestClassifier(random_state=seed)
    forest_importances = forest.fit(train.X, train.y).feature_importances_
    for estimator_name in estimator_names:
        estimator = ESTIMATORS[estimator_name]
        ranker = CAVariableImportance(estimator, cv=folds, random_state=seed)
        importances = {
            "``effects_``": ranker.fit(train.X, train.y).effects_,
            "Forest": forest_importances,
        }
        for n_top in (5, 10, 20):
            scores = {
                ranking: score_features(
                    estimator, train, test, np.argsort(-values, kind="stable")[:n_top]
                )
                for ranking, values in importances.items()
            }
            labels = {"Estimator": estimator_name, "Top": n_top, "dataset": name}
            yield labels | scores


def compare_rankings(quick: bool) -> str:
    """Compare the top features of wide tables with those of a forest's importances."""
    names = WIDE_SETS + WIDE_REGRESSION_SETS
    cases = limit_cases(list(product(names, range(FIRST_SEED, FIRST_SEED + 3))), quick)
    results = pd.DataFrame(
        [record for case in cases for record in score_rankings(*case)]
    )
    results["Difference"] = results["``effects_``"] - results["Forest"]
    results = pd.concat([results.assign(Estimator="All"), results])
    keys = ["Estimator", "Top"]
    dataset_means = results.groupby([*keys, "dataset"], sort=False).mean()
    grouped = dataset_means.groupby(keys, sort=False)
    summary = grouped.mean().assign(SE=grouped["Difference"].sem())
    return format_table(summary.reset_index(), {"Difference": "+.3f"}, ".3f")


def compare_effect_estimates(quick: bool) -> str:
    """Compare the error of effects_ with that of as many random subsets."""
    n_pairs, n_repeats = (300, 1) if quick else (2000, 4)
    records = []
    for name, estimator_name in limit_cases(
        list(product(NARROW_SETS, ["Naive Bayes", "LDA"])), quick
    ):
        estimator = ESTIMATORS[estimator_name]
        (X, y, _), _, folds = split_dataset(name)
        masks = np.random.default_rng(0).random((n_pairs, X.shape[1])) < 0.5
        masks = masks[masks.any(axis=1) & ~masks.all(axis=1)]
        masks = np.vstack([masks, ~masks])
        scores = cross_val_subsets(
            estimator, X, y, masks, scoring="roc_auc_ovr", cv=folds
        ).mean(axis=1)
        banzhaf_values = subset_effects(masks, scores).effects
        for seed in range(n_repeats):
            ranker = CAVariableImportance(estimator, cv=folds, random_state=seed)
            n_subsets = len(ranker.fit(X, y).cv_results_["stage"])
            batch = slice(seed * n_subsets, (seed + 1) * n_subsets)
            included, excluded = masks[batch], ~masks[batch]
            estimates = {
                "``effects_``": ranker.effects_,
                "Least squares": subset_effects(included, scores[batch]).effects,
                "Difference of means": scores[batch]
                @ (included / included.sum(axis=0) - excluded / excluded.sum(axis=0)),
            }
            for method, effects in estimates.items():
                error = np.linalg.norm(effects - banzhaf_values)
                records.append(
                    {
                        "Estimate": method,
                        "dataset": name,
                        "Relative error": error / np.linalg.norm(banzhaf_values),
                    }
                )
    summary = summarize_methods(records, ["Estimate"], "Relative error", "``effects_``")
    return format_table(summary, {"Difference": "+.2f"}, ".2f")


def evaluate_standard_errors(estimator, shape: tuple, coefficients, n_tables: int):
    """Return the coverage of effects_se_ and the default threshold's results."""

    def simulate_dataset(n_samples, seed):
        dataset = simulate_table(n_samples, shape[1], coefficients, FIRST_SEED + seed)
        return dataset._replace(y=convert_target(dataset.y, estimator))

    test = simulate_dataset(1000, n_tables)
    rankers, scores = [], []
    for seed in range(n_tables):
        train = simulate_dataset(shape[0], seed)
        ranker = CAVariableImportance(estimator, random_state=seed)
        rankers.append(ranker.fit(train.X, train.y))
        masks = ranker.support_, ranker.effects_ > 0
        scores.append([score_features(estimator, train, test, mask) for mask in masks])
    effects = np.array([ranker.effects_ for ranker in rankers])
    standard_errors = np.array([ranker.effects_se_ for ranker in rankers])
    expected_effects = (effects.sum(axis=0) - effects) / (n_tables - 1)
    is_covered = np.abs(effects - expected_effects) <= 2 * standard_errors
    n_noise = shape[1] - len(coefficients)
    default_score, zero_threshold_score = np.mean(scores, axis=0)
    return {
        "Signal covered": is_covered[:, n_noise:].mean(),
        "Noise covered": is_covered[:, :n_noise].mean(),
        "Noise kept": np.mean([ranker.support_[:n_noise] for ranker in rankers]),
        "Default score": default_score,
        "``threshold=0`` score": zero_threshold_score,
    }


def check_standard_errors(quick: bool) -> str:
    """Measure the coverage of effects_se_, and what the default threshold keeps."""
    cases = product(
        [(200, 20), (600, 20), (400, 100)],
        [*SOLVER_CLASSIFIERS, "Ridge"],
        [[1.0] * 6, [1.0, 0.8, 0.6, 0.5, 0.4, 0.3]],
    )
    records = [
        {"Samples": shape[0], "Features": shape[1]}
        | evaluate_standard_errors(ESTIMATORS[name], shape, coefficients, n_tables=10)
        for shape, name, coefficients in limit_cases(list(cases), quick)
    ]
    means = pd.DataFrame(records).groupby(["Samples", "Features"], sort=False).mean()
    formats = {"Signal covered": ".0%", "Noise covered": ".0%", "Noise kept": ".1%"}
    return format_table(means.reset_index(), formats, ".3f")
