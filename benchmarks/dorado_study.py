"""Dorado's study: covering arrays against other wrappers, and against other rankings."""

from functools import cache
from itertools import product
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from skdasde import (
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    cross_val_subsets,
    subset_effects,
)

from .helpers.data import Dataset, load_dataset
from .helpers.models import add_scaler
from .helpers.peers import SubsetScorer, run_genetic_search, run_swarm_search
from .helpers.scores import score_features
from .helpers.tables import format_table, limit_cases

DATASETS = ["wine", "glass", "ionosphere", "vehicle", "wdbc", "zoo"]
# Each entry has an estimator, its parameter grid, and its number of splits.
TUNING_CASES = [
    (add_scaler(GaussianNB()), {"gaussiannb__var_smoothing": [1e-9, 1e-3, 0.1]}, 2),
    (
        add_scaler(KNeighborsClassifier()),
        {"kneighborsclassifier__n_neighbors": [1, 3, 5, 9]},
        2,
    ),
    (
        DecisionTreeClassifier(criterion="entropy", random_state=0),
        {"min_samples_leaf": [1, 3, 8]},
        1,
    ),
]
PEER_BUDGET = 400
TOP_FRACTIONS = [0.1, 0.25, 0.5, 0.75]
BASELINE = "All features"
BEST_ARRAY = "Plain 6"


def run_wrappers(estimator, train: Dataset, folds: list, seed: int) -> dict:
    """Return the masks that each wrapper scores, and their cross-validated accuracy."""
    scorer = SubsetScorer(estimator, train, folds)
    scorer.score_masks(np.ones((1, scorer.n_features), bool))
    logs = {BASELINE: scorer.get_log()}
    with TemporaryDirectory() as cache_directory:
        for design, strength in product(["Plain", "Incremental"], range(2, 7)):
            ranker = CAVariableImportance(
                estimator,
                strength=strength,
                incremental=design == "Incremental",
                scoring="accuracy",
                cv=folds,
                memory=cache_directory,
                random_state=seed,
            )
            results = ranker.fit(train.X, train.y).cv_results_
            # The first subset is the baseline, with all features.
            logs[f"{design} {strength}"] = (
                np.array(results["subset"][1:]),
                np.array(results["mean_test_score"][1:]),
            )
    for label, search in [("Genetic", run_genetic_search), ("Swarm", run_swarm_search)]:
        logs[label] = search(SubsetScorer(estimator, train, folds), PEER_BUDGET, seed)
    return logs


def compute_filter_importances(train: Dataset) -> dict[str, np.ndarray]:
    """Return forest importances, and information measures on ten equal-frequency bins."""
    deciles = np.arange(1, 10) / 10
    binned = [np.unique(np.quantile(x, deciles)).searchsorted(x) for x in train.X.T]
    gains = np.array([mutual_info_score(train.y, bins) for bins in binned])
    entropies = [stats.entropy(np.bincount(bins)) for bins in binned]
    forest = RandomForestClassifier(random_state=0).fit(train.X, train.y)
    return {
        "Forest importance": forest.feature_importances_,
        "Information gain": gains,
        "Gain ratio": gains / np.maximum(entropies, 1e-9),
    }


def score_ranking(estimator, train, test, importances, best_mask) -> dict:
    """Return the test accuracy of the top features, and their overlap with `best_mask`."""
    n_features = len(importances)
    order = np.argsort(-importances, kind="stable")
    prefix_masks = np.argsort(order) < np.arange(1, n_features + 1)[:, None]
    X, y = np.vstack([train.X, test.X]), np.concatenate([train.y, test.y])
    split = np.split(np.arange(len(y)), [len(train.y)])
    curve = cross_val_subsets(estimator, X, y, prefix_masks, cv=[split])[:, 0]
    return {
        # A prefix of only constant features has no score.
        "Mean accuracy": np.nanmean(curve),
        "Overlap": best_mask[order[: best_mask.sum()]].mean(),
    } | {
        f"Top {fraction:.0%}": curve[max(round(fraction * n_features), 1) - 1]
        for fraction in TOP_FRACTIONS
    }


def run_case(name: str, estimator, param_grid: dict, seed: int) -> tuple[list, list]:
    """Return a record for each wrapper, and a record for each ranking."""
    train, test = load_dataset(name).split_train_test(0.3, seed)
    X, y, _ = train
    folds = train.make_folds(seed, n_folds=3)
    estimator = GridSearchCV(estimator, param_grid, cv=folds).fit(X, y).best_estimator_
    logs = run_wrappers(estimator, train, folds, seed)
    selections = {
        method: (masks[np.nanargmax(scores)], np.nanmax(scores), len(masks))
        for method, (masks, scores) in logs.items()
    }
    params = {"cv": folds, "random_state": seed}
    selector = CoveringArrayFeatureSelector(estimator, refinement_budget=300, **params)
    n_subsets = len(selector.fit(X, y).cv_results_["stage"])
    selections["skdasde's search"] = selector.support_, np.nan, n_subsets
    wrapper_records = [
        {
            "dataset": name,
            "Method": method,
            "Test accuracy": score_features(estimator, train, test, mask),
            "CV accuracy": cv_score,
            "Features": mask.mean(),
            "Subsets": n_subsets,
        }
        for method, (mask, cv_score, n_subsets) in selections.items()
    ]
    rankings = {
        method: subset_effects(*logs[method]).effects
        for method in (BEST_ARRAY, "Incremental 6", "Plain 3", "Genetic", "Swarm")
    }
    ranker = CAVariableImportance(estimator, **params)
    rankings["skdasde's default"] = ranker.fit(X, y).effects_
    best_mask, _, _ = selections[BEST_ARRAY]
    ranking_records = [
        {"dataset": name, "Method": method}
        | score_ranking(estimator, train, test, importances, best_mask)
        for method, importances in (
            rankings | compute_filter_importances(train)
        ).items()
    ]
    return wrapper_records, ranking_records


@cache
def run_study(quick: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the records of the wrappers and of the rankings."""
    wrapper_records, ranking_records = [], []
    for name in DATASETS[: 2 if quick else None]:
        for estimator, param_grid, n_splits in limit_cases(TUNING_CASES, quick):
            for seed in limit_cases(range(n_splits), quick):
                wrappers, rankings = run_case(name, estimator, param_grid, seed)
                wrapper_records += wrappers
                ranking_records += rankings
    return pd.DataFrame(wrapper_records), pd.DataFrame(ranking_records)


def compute_aligned_ranks(scores: pd.DataFrame) -> np.ndarray:
    """Rank all scores together, after subtracting the mean of their data set's row."""
    aligned_scores = scores.sub(scores.mean(axis=1), axis=0).to_numpy()
    return stats.rankdata(-aligned_scores).reshape(scores.shape)


def compute_aligned_p_value(scores: pd.DataFrame) -> float:
    """Return the p value of Friedman's aligned-rank test on n data sets and k methods."""
    n, k = scores.shape
    ranks = compute_aligned_ranks(scores)
    between = (ranks.sum(axis=0) ** 2).sum() - k * n**2 / 4 * (k * n + 1) ** 2
    total = k * n * (k * n + 1) * (2 * k * n + 1) / 6
    within = total - (ranks.sum(axis=1) ** 2).sum() / k
    return stats.chi2.sf((k - 1) * between / within, k - 1)


def compute_holm_p_values(scores: pd.DataFrame, control: str) -> pd.Series:
    """Return Holm's p values for the mean aligned rank of each method against `control`."""
    n, k = scores.shape
    mean_ranks = pd.Series(compute_aligned_ranks(scores).mean(axis=0), scores.columns)
    standard_error = np.sqrt(k * (k * n + 1) / 6)
    z = (mean_ranks.drop(control) - mean_ranks[control]).abs() / standard_error
    p_values = pd.Series(2 * stats.norm.sf(z), z.index).sort_values()
    return (p_values * np.arange(k - 1, 0, -1)).cummax().clip(upper=1)


def format_results(results: pd.DataFrame, p_columns: dict, control: str) -> str:
    """Format each method's means, with a p value after each metric in `p_columns`."""
    summary = results.groupby("Method", sort=False).mean(numeric_only=True)
    for metric, p_column in p_columns.items():
        scores = results.pivot_table(metric, "dataset", "Method")
        p_values = compute_holm_p_values(scores, control)
        summary.insert(summary.columns.get_loc(metric) + 1, p_column, p_values)
    formats = {"Features": ".0%", "Subsets": ".0f", "Overlap": ".2f"}
    formats |= dict.fromkeys(p_columns.values(), ".2g")
    return format_table(summary.reset_index(), formats, ".3f")


def compare_wrappers(quick: bool) -> str:
    """Repeat Dorado's comparison of covering arrays with other wrappers."""
    p_columns = {"Test accuracy": "Test p", "CV accuracy": "CV p"}
    return format_results(run_study(quick)[0], p_columns, BASELINE)


def compare_rankings(quick: bool) -> str:
    """Repeat Dorado's comparison of feature rankings."""
    return format_results(run_study(quick)[1], {"Mean accuracy": "p"}, BEST_ARRAY)


def run_omnibus_tests(quick: bool) -> str:
    """Test whether any of Dorado's wrappers or rankings differ."""
    wrappers, rankings = run_study(quick)
    records = []
    for label, results, metric in [
        ("Wrappers", wrappers, "Test accuracy"),
        ("Wrappers", wrappers, "CV accuracy"),
        ("Rankings", rankings, "Mean accuracy"),
    ]:
        scores = results.pivot_table(metric, "dataset", "Method")
        records.append(
            {
                "Methods": label,
                "Score": metric,
                "Friedman p": stats.friedmanchisquare(*scores.T.to_numpy()).pvalue,
                "Aligned-rank p": compute_aligned_p_value(scores),
            }
        )
    return format_table(records, default_format=".2g")
