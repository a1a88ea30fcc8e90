"""The time of feature searches and of cross_val_subsets, beside scikit-learn."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.feature_selection import RFE, SequentialFeatureSelector
from sklearn.model_selection import LeaveOneOut, cross_val_score

from skdasde import CoveringArrayFeatureSelector, cross_val_subsets

from .feature_quality import make_rfecv, split_dataset
from .helpers.data import load_dataset, load_fingerprints
from .helpers.models import ESTIMATORS, SOLVER_CLASSIFIERS, convert_target
from .helpers.simulation import draw_subsets, simulate_table
from .helpers.tables import format_table, limit_cases
from .helpers.timing import measure_seconds

make_selector = partial(CoveringArrayFeatureSelector, random_state=0)


def time_single_fit(estimator, X, y) -> float:
    return measure_seconds(partial(estimator.fit, X, y), 0, warm_up=False)


def time_feature_search(quick: bool) -> str:
    """Time a default feature search beside SequentialFeatureSelector."""
    X, y, _ = load_dataset("wdbc")
    X = X[:, :6] if quick else X
    records = []
    for name in limit_cases(SOLVER_CLASSIFIERS, quick):
        seconds = measure_seconds(partial(make_selector(ESTIMATORS[name]).fit, X, y))
        peer = SequentialFeatureSelector(ESTIMATORS[name])
        peer_seconds = time_single_fit(peer, X, y)
        records.append(
            {
                "Estimator": name,
                "skdasde, ms": 1e3 * seconds,
                "Sequential, ms": 1e3 * peer_seconds,
                "Speed-up": peer_seconds / seconds,
            }
        )
    return format_table(records)


def time_tree_searches(quick: bool) -> str:
    """Time feature searches with a random forest and LightGBM, beside RFECV and RFE."""
    names = limit_cases(["ionosphere", "ada", "solubility_class", "sylva"], quick)
    records = []
    for estimator_name, name in product(["Random forest", "LightGBM"], names):
        estimator = clone(ESTIMATORS[estimator_name])
        if quick:
            estimator.set_params(n_estimators=5)
        (X, y, _), _, folds = split_dataset(name)
        if name == names[0]:
            make_selector(estimator, cv=folds).fit(X, y)  # Loads the kernels.
        for label, max_features, peer in [
            ("``RFECV``", None, make_rfecv(estimator, folds)),
            ("``RFE``", 10, RFE(estimator, step=0.1, n_features_to_select=10)),
        ]:
            selector = make_selector(estimator, max_features=max_features, cv=folds)
            records.append(
                {
                    "Estimator": estimator_name,
                    "Peer": label,
                    "skdasde, s": time_single_fit(selector, X, y),
                    "Peer, s": time_single_fit(peer, X, y),
                }
            )
    means = pd.DataFrame(records).groupby(["Estimator", "Peer"], sort=False).mean()
    means["Speed-up"] = means["Peer, s"] / means["skdasde, s"]
    return format_table(means.reset_index())


def time_subsets(estimator, X, y, masks: np.ndarray, **options) -> dict[str, float]:
    """Return the time per subset of cross_val_subsets, and its gain on cross_val_score."""
    y = convert_target(y, estimator)
    peer_masks = masks[:2]

    def score_in_loop():
        for mask in peer_masks:
            cross_val_score(estimator, X[:, mask], y, **options)

    score_together = partial(cross_val_subsets, estimator, X, y, masks, **options)
    seconds = measure_seconds(score_together, 0.2) / len(masks)
    peer_seconds = measure_seconds(score_in_loop, 0.2, warm_up=False) / len(peer_masks)
    return {"Per subset, ms": 1e3 * seconds, "Speed-up": peer_seconds / seconds}


def time_fingerprint_search(quick: bool) -> str:
    """Time a default feature search on 2,048 fingerprint bits."""
    X, y, _ = load_fingerprints("solubility")
    if quick:
        X, y = X[::10, :100], y[::10]
    masks = draw_subsets(100, X.shape[1] // 2, X.shape[1])
    records = []
    for name in ("Bernoulli naive Bayes", "Tanimoto neighbours"):
        estimator = ESTIMATORS[name]
        fit = partial(make_selector(estimator).fit, X, convert_target(y, estimator))
        records.append(
            {"Estimator": name, "Search, s": measure_seconds(fit)}
            | time_subsets(estimator, X, y, masks)
        )
    return format_table(records)


def generate_subset_cases():
    """Yield an estimator's name, a label, a data set, a subset count and options."""
    names = [*SOLVER_CLASSIFIERS, "Ridge", "Linear regression", "PLS"]
    for name in names:
        yield name, "wdbc", load_dataset("wdbc"), 1000, {}
    for name in names:
        yield name, "solubility", load_dataset("solubility"), 100, {}
    for label, n_subsets in [("wdbc", 1000), ("solubility", 100), ("vehicle", 100)]:
        yield "Logistic regression", label, load_dataset(label), n_subsets, {}
    yield "Logistic regression", "satimage", load_dataset("satimage"), 20, {}
    yield "SVM", "wdbc", load_dataset("wdbc"), 20, {}
    yield "Nearest neighbours", "Simulated", simulate_table(100_000, 10), 2, {}
    yield "Unscaled ridge", "Simulated", simulate_table(6400, 2900), 1, {}
    options = {"cv": LeaveOneOut(), "scoring": "neg_mean_absolute_error"}
    yield "Linear regression", "Leave-one-out", simulate_table(400, 200), 20, options


def time_cross_val_subsets(quick: bool) -> str:
    """Time cross_val_subsets beside a loop over cross_val_score."""
    records = []
    for name, label, (X, y, _), n_subsets, options in generate_subset_cases():
        n_samples, n_features = X.shape
        masks = draw_subsets(n_subsets, n_features // 2, n_features)
        records.append(
            {"Estimator": name, "Data": label}
            | {"Samples": n_samples, "Features": n_features, "Subsets": n_subsets}
            | time_subsets(ESTIMATORS[name], X, y, masks, **options)
        )
        if quick:
            break
    return format_table(records)
