"""How far scores without refits and covering arrays are from their references."""

from itertools import product

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.model_selection import cross_val_score

from skdasde import covering_array, cross_val_subsets

from .helpers.data import load_dataset
from .helpers.models import ESTIMATORS, add_scaler, convert_target
from .helpers.simulation import draw_subsets
from .helpers.tables import format_table, limit_cases

ARRAY_WIDTHS = [10, 13, 16, 18, 20, 30, 34, 50, 60, 100, 200, 500, 1000]
# For each strength, the rows of the smallest known binary array at each of ARRAY_WIDTHS.
# From C. J. Colbourn's covering array tables, November 2024.
BEST_KNOWN_ROW_COUNTS = {
    2: [6, 7, 8, 8, 8, 8, 8, 9, 10, 10, 11, 13, 14],
    3: [12, 16, 17, 18, 18, 23, 24, 28, 31, 33, 43, 52, 55],
    4: [24, 32, 35, 36, 39, 56, 63, 67, 67, 98, 154, 184, 196],
    5: [56, 64, 98, 99, 99, 134, 134, 136, 136, 202, 359, 503, 615],
    6: [116, 128, 179, 260, 300, 440, 479, 599, 660, 720, 720, 998, 1231],
}
CLASSIFICATION_METRICS = {
    "accuracy": "Accuracy",
    "roc_auc": "ROC AUC",
    "neg_log_loss": "Log loss",
}
REGRESSION_METRICS = {"neg_mean_absolute_error": "MAE"}


def compare_array_sizes(quick: bool) -> str:
    """Compare the rows of covering arrays with those of the smallest known."""
    records = []
    for strength in limit_cases(list(BEST_KNOWN_ROW_COUNTS), quick):
        row_counts = [len(covering_array(width, strength)) for width in ARRAY_WIDTHS]
        ratios = np.divide(row_counts, BEST_KNOWN_ROW_COUNTS[strength])
        records.append(
            {
                "Strength": strength,
                "Geometric mean": np.exp(np.log(ratios).mean()),
                "Largest": ratios.max(),
            }
        )
    return format_table(records, default_format=".2f")


def compute_fold_differences(estimator, name: str, input_kind: str, scoring: str):
    """Return each fold score's distance from cross_val_score, relative if above 1."""
    dataset = load_dataset(name)
    X, y = dataset.X, convert_target(dataset.y, estimator)
    options = {"scoring": scoring, "cv": dataset.make_folds(seed=0)}
    if input_kind == "float32":
        X = X.astype(np.float32)
    elif input_kind == "Weights":
        weights = np.random.default_rng(0).exponential(size=len(y))
        options["params"] = {"sample_weight": weights}
    n_features = X.shape[1]
    masks = np.vstack([draw_subsets(3, n, n_features) for n in (6, n_features // 2)])
    # With only a few large subsets, cross_val_subsets would refit the estimator.
    actual = cross_val_subsets(estimator, X, y, np.tile(masks, (8, 1)), **options)
    expected = [cross_val_score(estimator, X[:, mask], y, **options) for mask in masks]
    scale = np.maximum(np.abs(expected), 1)
    return (np.abs(actual[: len(masks)] - expected) / scale).ravel()


def measure_solver_precision(quick: bool) -> str:
    """Measure how far cross_val_subsets is from cross_val_score."""
    estimators = ESTIMATORS | {
        "Scaled naive Bayes": add_scaler(ESTIMATORS["Naive Bayes"])
    }
    weighted = ["Naive Bayes", "Bernoulli naive Bayes"]
    weighted += ["Unscaled ridge", "Linear regression"]
    cases = [
        *product(["float32"], [*weighted, "Ridge", "PLS", "LDA"]),
        *product(["Weights"], weighted),
        ("float64", "Scaled naive Bayes"),
        *product(["float64", "float32"], ["Logistic regression"]),
    ]
    names = limit_cases(["wdbc", "freesolv_class", "solubility_class"], quick)
    records = []
    for input_kind, estimator_name in cases[:: 4 if quick else 1]:
        estimator = estimators[estimator_name]
        is_regressor = not is_classifier(estimator)
        metrics = REGRESSION_METRICS if is_regressor else CLASSIFICATION_METRICS
        differences = {
            label: [
                compute_fold_differences(estimator, name, input_kind, scoring)
                for name in names
            ]
            for scoring, label in metrics.items()
        }
        records.append(
            {"Input": input_kind, "Estimator": estimator_name}
            | {"Median": np.nanmedian(list(differences.values()))}
            | {label: np.nanmax(values) for label, values in differences.items()}
        )
    table = pd.DataFrame(records).replace(0.0, "0")
    return format_table(table, default_format=".0e")
