"""Write the saved models that later releases must open.

    python tests/saved_models.py FORMAT

Run it once for each new stored format, on the oldest dependencies. It writes
tests/saved/format-FORMAT, with a file for each case of `iter_cases`: the fitted model, its
data and the result of `collect_outputs`. Extend either function, and keep the old files.
"""

import argparse
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import make_dataset, make_predictions
from saved_members import (
    CautiousClassifier,
    CentreClassifier,
    CentreMargins,
    CentreVoter,
    LineRegressor,
    PositionClassifier,
)
from sklearn.base import is_classifier
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)
from skdasde.ensemble.encoded import LabelEncodedClassifier

SAVED_DIRECTORY = Path(__file__).with_name("saved")
N_SAMPLES = 36
LABELS = np.array(["active", "inactive", "unclear"])
ALSO_COMPACT = [
    "list-final-estimator",
    "list-entries",
    "list-raced-costs",
    "list-fitted",
    "list-own-columns",
    "bagger",
    "table-labels",
    "table-positive",
    "corrected-classes",
    "regression-list",
]
ATTRIBUTES = [
    "support_",
    "weights_",
    "best_score_",
    "baseline_score_",
    "feature_importances_",
    "results_",
    "member_scores_",
    "member_folds_",
    "member_costs_",
    "pareto_front_",
    "pheromone_",
    "history_",
    "cv_results_",
    "covering_array_",
    "effects_",
    "effects_se_",
    "ranking_",
    "pvalues_",
    "qvalues_",
    "size_path_",
]


def make_frame(n_classes=2, seed=0):
    X, y = make_dataset(N_SAMPLES, 5, n_classes, seed)
    return pd.DataFrame(X, columns=list("abcde")), y


def make_exhaustive(pool, **settings):
    return ExhaustiveEnsembleSelector(pool, min_size=2, n_top=3, **settings)


def make_colony(pool, **settings):
    return AntColonyEnsembleSelector(
        pool, min_size=2, n_top=3, max_iter=2, random_state=0, **settings
    )


def make_unfitted_pool():
    return [CentreClassifier(power) for power in (0.5, 1, 2, 3)]


def iter_unfitted_list_cases():
    X, y = make_frame()
    yield "list-cross-validated", make_exhaustive(make_unfitted_pool()), X, y

    selector = make_exhaustive(make_unfitted_pool(), final_estimator=CentreClassifier())
    yield "list-final-estimator", selector, X, y

    selector = make_exhaustive(make_unfitted_pool(), final_estimator=CentreMargins())
    yield "list-final-margins", selector, X, y

    pool = [CentreVoter(), CentreMargins(1), CentreClassifier()]
    selector = ExhaustiveEnsembleSelector(pool, min_size=3)
    yield "list-no-probabilities", selector, X, y

    pool = [CautiousClassifier(), CautiousClassifier(1), CentreClassifier(3)]
    selector = ExhaustiveEnsembleSelector(pool, combiner="majority", min_size=3)
    yield "list-own-threshold", selector, X, y

    pool = [("near", CentreClassifier(1)), ("far", CentreClassifier(3))]
    selector = make_colony(pool, combiner="weighted_majority", pos_label="active")
    yield "list-text-labels", selector, X, LABELS[y]

    selector = make_exhaustive(
        [LabelEncodedClassifier(PositionClassifier()), CentreClassifier(1)],
        pos_label="active",
    )
    yield "list-encoded-member", selector, X, LABELS[y]

    frozen = FrozenEstimator(CentreClassifier().fit(*make_frame(seed=1)))
    pool = [
        ("own", CentreClassifier(), ["c", "a"]),
        ("off", "drop"),
        ("frozen", frozen),
    ]
    yield "list-entries", make_exhaustive(pool), X, y

    pool = [CentreClassifier(power / 4) for power in range(1, 17)]
    selector = make_colony(pool, racing=True, member_costs=[1, 2] * 8, max_cost=4)
    yield "list-raced-costs", selector, X, y


def iter_fitted_pool_cases():
    X, y = make_frame(n_classes=3)
    X_train, y_train = make_frame(n_classes=3, seed=1)
    pool = [member.fit(X_train.to_numpy(), y_train) for member in make_unfitted_pool()]
    yield "list-fitted", make_colony(pool, combiner="sugeno"), X.to_numpy(), y

    columns = [["c", "a"], ["b"], ["e", "d", "a"], ["d"]]
    pool = [CentreClassifier().fit(X_train[names], y_train) for names in columns]
    yield "list-own-columns", make_exhaustive(pool), X, y

    bagger = BaggingClassifier(CentreClassifier(), 5, max_features=3, random_state=0)
    bagger.fit(X_train, LABELS[y_train])
    yield "bagger", make_exhaustive(bagger), X, LABELS[y]


def iter_table_cases():
    proba, y = make_predictions(5, N_SAMPLES, n_classes=3)
    yield (
        "table-probabilities",
        make_colony("precomputed", combiner="choquet"),
        proba,
        y,
    )

    labels = pd.DataFrame(LABELS[proba.argmax(axis=2)], columns=list("abcde"))
    selector = make_exhaustive("precomputed", diversity="disagreement")
    yield "table-labels", selector, labels, LABELS[y]

    proba, y = make_predictions(5, N_SAMPLES)
    selector = make_exhaustive("precomputed", combiner="majority")
    yield "table-two-labels", selector, proba.argmax(axis=2), y

    selector = make_exhaustive("precomputed", pos_label="active")
    yield "table-positive", selector, proba[:, :, 0], LABELS[y]


def iter_corrected_cases():
    """Use miscalibrated members, so that each final step differs from the plain vote."""
    proba, y = make_predictions(3, 90)
    yield "corrected-calibration", make_exhaustive("precomputed"), (proba + 2) / 5, y

    proba, y = make_predictions(3, 90, n_classes=3)
    yield "corrected-classes", make_exhaustive("precomputed"), proba, (y + 1) % 3

    values = proba[:, :, 0]
    selector = ExhaustiveEnsembleRegressor("precomputed", min_size=2, n_top=3)
    yield "corrected-values", selector, values, values.sum(axis=1)


def iter_regression_cases():
    X, labels = make_frame()
    y = X["a"].to_numpy() + labels
    pool = [LineRegressor(shrinkage) for shrinkage in (0.5, 1, 1.2)]
    settings = {"min_size": 2, "n_top": 3}
    yield "regression-list", ExhaustiveEnsembleRegressor(pool, **settings), X, y

    selector = ExhaustiveEnsembleRegressor(
        pool, final_estimator=LineRegressor(), **settings
    )
    yield "regression-final-estimator", selector, X, y

    bagger = BaggingRegressor(LineRegressor(), 5, max_features=3, random_state=0)
    X_train, labels = make_frame(seed=1)
    bagger.fit(X_train, X_train["a"] + labels)
    selector = AntColonyEnsembleRegressor(
        bagger, combiner="median", max_iter=2, random_state=0, **settings
    )
    yield "regression-bagger", selector, X, y

    selector = CoveringArrayFeatureSelector(LineRegressor(), cv=3, random_state=0)
    yield "regression-feature-selector", selector, X, y


def iter_feature_cases():
    X, y = make_frame()
    selector = CoveringArrayFeatureSelector(GaussianNB(), cv=3, random_state=0)
    yield "feature-selector", selector, X, y

    selector = CoveringArrayFeatureSelector(
        CentreClassifier(),
        feature_groups=[["b", "d"]],
        always_keep=["e"],
        cv=3,
        random_state=0,
    )
    yield "feature-selector-groups", selector, X, LABELS[y]

    ranker = CAVariableImportance(GaussianNB(), cv=3, random_state=0)
    yield "importance", ranker, X, y

    ranker = CAVariableImportance(
        CentreClassifier(), feature_groups=[[1, 3]], cv=3, random_state=0
    )
    yield "importance-groups", ranker, X.to_numpy(), y


def iter_cases():
    """Yield a name, a fitted model, X and y, for each layout of fitted state."""
    groups = [
        iter_unfitted_list_cases,
        iter_fitted_pool_cases,
        iter_table_cases,
        iter_corrected_cases,
        iter_regression_cases,
        iter_feature_cases,
    ]
    for group in groups:
        for name, model, X, y in group():
            yield name, model.fit(X, y), X, y
            if name in ALSO_COMPACT:
                yield f"{name}-compact", model.compact(), X, y


def collect_outputs(model, X, y):
    """Return a model's public attributes and predictions, as plain lists by name."""
    outputs = {
        name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)
    }
    if hasattr(model, "compact"):
        outputs["predict"] = model.predict(X)
        outputs["compact"] = model.compact().predict(X)
        outputs["member_outputs"] = model.member_outputs(X)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "report got mostly the samples")
            outputs["report"] = model.report(X, y).reset_index()
    else:
        outputs["transform"] = model.transform(X)
        outputs["get_feature_names_out"] = model.get_feature_names_out()
    if is_classifier(model):
        outputs["predict_proba"] = model.predict_proba(X)
    if hasattr(model, "interaction_effects"):
        outputs["interaction_effects"] = np.asarray(model.interaction_effects())

    # Each column is a separate output, so that a table may gain columns.
    plain = {}
    for name, value in outputs.items():
        if isinstance(value, dict | pd.DataFrame):
            for column in value:
                plain[f"{name}[{column}]"] = np.asarray(value[column]).tolist()
        else:
            plain[name] = np.asarray(value).tolist()
    return plain


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", type=int)
    directory = SAVED_DIRECTORY / f"format-{parser.parse_args().format}"
    directory.mkdir(parents=True)
    for name, model, X, y in iter_cases():
        saved = (model, X, y, collect_outputs(model, X, y))
        (directory / f"{name}.pickle").write_bytes(pickle.dumps(saved))


if __name__ == "__main__":
    main()
