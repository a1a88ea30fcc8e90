"""Feature selection and importance among noise columns, beside RFECV and BorutaPy."""

import warnings
from collections.abc import Iterator
from itertools import product
from time import process_time

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import RFECV
from sklearn.model_selection import TimeSeriesSplit
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from skdasde import CAVariableImportance, CoveringArrayFeatureSelector

from .feature_quality import FIRST_SEED, MAX_TRAIN_SAMPLES
from .helpers.data import Dataset, load_dataset
from .helpers.models import ESTIMATORS, LIGHTGBM_OPTIONS, add_scaler
from .helpers.scores import compute_brier_loss
from .helpers.tables import format_table, limit_cases

SETS = [
    *("australian", "german", "spectfheart", "ada", "vehicle", "solubility_class"),
    *("sylva", "ionosphere", "communities", "concrete"),
]
NOISE_COUNT = 150
# A classifier, and the regressor that stands in for it.
MODELS = {
    "LightGBM": (
        ESTIMATORS["LightGBM"],
        LGBMRegressor(random_state=0, **LIGHTGBM_OPTIONS),
    ),
    "Random forest": (
        ESTIMATORS["Random forest"],
        RandomForestRegressor(max_features=0.3, random_state=0),
    ),
    "SVM": (
        add_scaler(CalibratedClassifierCV(SVC(), cv=3, ensemble=False)),
        add_scaler(TransformedTargetRegressor(SVR(), transformer=StandardScaler())),
    ),
    "Logistic regression": (ESTIMATORS["Logistic regression"], ESTIMATORS["Ridge"]),
    "LDA": (ESTIMATORS["LDA"], ESTIMATORS["Ridge"]),
}


def split_with_noise(name: str, noise_count: int, seed: int) -> tuple[Dataset, Dataset]:
    """Append row-permuted copies of random columns, and split off the test samples."""
    X, y, _ = load_dataset(name)
    rng = np.random.default_rng(seed)
    noise = rng.permuted(X[:, rng.integers(X.shape[1], size=noise_count)], axis=0)
    dataset = Dataset(np.hstack([X, noise]), y)
    return dataset.split_train_test(0.3, seed, MAX_TRAIN_SAMPLES, 2000)


def compute_loss(estimator, train: Dataset, test: Dataset, columns) -> float:
    """Return the Brier loss or, for regression, half of the unexplained variance."""
    fitted = clone(estimator).fit(train.X[:, columns], train.y)
    if train.is_regression:
        return (1 - fitted.score(test.X[:, columns], test.y)) / 2
    return compute_brier_loss(test.y, fitted.predict_proba(test.X[:, columns]))


def fit_timed(selector, dataset: Dataset) -> tuple[np.ndarray, float]:
    """Return the selected columns' mask, and the CPU seconds."""
    start = process_time()
    selector.fit(dataset.X, dataset.y)
    return selector.support_, process_time() - start


def load_kernels() -> None:
    train, _ = split_with_noise("australian", NOISE_COUNT, FIRST_SEED)
    for model in (*MODELS["Logistic regression"], ESTIMATORS["LDA"]):
        CoveringArrayFeatureSelector(model).fit(train.X, train.y)
        CAVariableImportance(model).fit(train.X, train.y)


def get_coefficients(pipeline) -> np.ndarray:
    return pipeline[-1].coef_


def select_among_noise(quick: bool) -> str:
    """Select from tables with and without 150 noise columns, beside RFECV."""
    load_kernels()
    names = ["LightGBM", "Random forest", "SVM", "Logistic regression"]
    cases = product(names[::-1] if quick else names, [NOISE_COUNT, 0], SETS)
    records = []
    for model_name, noise_count, name in limit_cases(list(cases), quick):
        train, test = split_with_noise(name, noise_count, FIRST_SEED)
        estimator = MODELS[model_name][train.is_regression]
        selector = CoveringArrayFeatureSelector(estimator, random_state=0)
        mask, seconds = fit_timed(selector, train)
        record = {
            "Estimator": model_name,
            "Noise": noise_count,
            "All": compute_loss(estimator, train, test, slice(None)),
            "skdasde": compute_loss(estimator, train, test, mask),
            "Real kept": mask[: len(mask) - noise_count].mean(),
            "Noise kept": mask[-noise_count:].mean() if noise_count else np.nan,
            "CPU, s": seconds,
        }
        if model_name != "SVM":  # An RBF kernel has no importances for RFECV.
            getter = get_coefficients if model_name == "Logistic regression" else "auto"
            scoring = (
                "neg_mean_absolute_error" if train.is_regression else "neg_brier_score"
            )
            peer = RFECV(estimator, step=0.1, scoring=scoring, importance_getter=getter)
            peer_mask, record["``RFECV``, s"] = fit_timed(peer, train)
            record["``RFECV``"] = compute_loss(estimator, train, test, peer_mask)
        records.append(record)
    means = pd.DataFrame(records).groupby(["Estimator", "Noise"], sort=False).mean()
    means.insert(2, "``RFECV``", means.pop("``RFECV``"))
    formats = dict.fromkeys(["All", "skdasde", "``RFECV``"], ".4f")
    return format_table(
        means.reset_index(), formats | {"Real kept": ".0%", "Noise kept": ".1%"}
    )


def compare_with_boruta(quick: bool) -> str:
    """Count the real and noise columns that importance and BorutaPy keep."""
    from boruta import BorutaPy

    load_kernels()
    records = []
    for name in limit_cases(SETS[2:], quick):
        train, _ = split_with_noise(name, NOISE_COUNT, FIRST_SEED)
        lda, forest = (
            MODELS[key][train.is_regression] for key in ("LDA", "Random forest")
        )
        selectors = {
            "skdasde, LDA": CAVariableImportance(lda, random_state=0),
            "skdasde, random forest": CAVariableImportance(forest, random_state=0),
            "BorutaPy": BorutaPy(
                clone(forest).set_params(max_depth=5, max_features="sqrt"),
                n_estimators="auto",
                max_iter=3 if quick else 100,
                random_state=0,
            ),
        }
        for method, selector in selectors.items():
            mask, seconds = fit_timed(selector, train)
            real_count, noise_count = map(np.sum, np.split(mask, [-NOISE_COUNT]))
            records.append(
                {
                    "Method": method,
                    "Real": real_count,
                    "Noise": noise_count,
                    "CPU, s": seconds,
                }
            )
    return format_table(
        pd.DataFrame(records).groupby("Method", sort=False).mean().reset_index()
    )


def generate_noise_cases(rng: np.random.Generator) -> Iterator[tuple]:
    """Yield a label, 31 independent columns of 300 samples, `groups` and `cv`."""

    def draw_columns():
        return rng.normal(size=(300, 31))

    yield "Independent", draw_columns(), None, 5
    columns = draw_columns()
    columns[:, 1:16] = 2 * (columns[:, 1:16] > 0)
    yield "Continuous, beside binary", columns, None, 5
    columns = draw_columns()
    columns[:, 4:] = 0.3 * columns[:, 4:] + draw_columns()[:, :3].repeat(9, axis=1)
    yield "Correlated blocks", columns, None, 5
    columns, groups = draw_columns(), np.sqrt(rng.integers(1600, size=300)).astype(int)
    columns[:, 0] = columns[groups, 0]
    columns[:, 16:] = columns[groups, 16:]
    yield "Constant within groups", columns, groups, 5
    yield "Each row three times", draw_columns()[rng.permutation(300) // 3], None, 5
    for label, slope in [("Autocorrelation 0.9", 0.9), ("Random walks", 1)]:
        columns = lfilter([0.4], [1, -slope], draw_columns(), axis=0)
        yield label, columns, None, TimeSeriesSplit()


def find_discoveries(ranker, X, y, groups=None) -> np.ndarray:
    """Return the mask of the kept columns, without the one that is kept if none passes."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        ranker.fit(X, y, groups=groups)
    return ranker.support_ & all(
        "No feature is relevant" not in str(w.message) for w in caught
    )


def measure_false_discoveries(quick: bool) -> str:
    """Measure the fraction of noise that importance keeps, for dependent rows too."""
    records = []

    def add_record(label, ranker, X, y, null_y, real_count, groups=None):
        mask = find_discoveries(ranker, X, y, groups)
        records.append(
            {
                "Noise": label,
                "Real found": mask[:real_count].mean(),
                "False discovery rate": mask[real_count:].sum() / max(mask.sum(), 1),
                "Null runs without any": not find_discoveries(
                    ranker, X, null_y, groups
                ).any(),
            }
        )

    for seed in limit_cases(range(FIRST_SEED, FIRST_SEED + 40), quick):
        for label, columns, groups, cv in generate_noise_cases(
            np.random.default_rng(seed)
        ):
            ranker = CAVariableImportance(ESTIMATORS["Ridge"], cv=cv, random_state=seed)
            null_y, X = columns[:, 0], columns[:, 1:]
            add_record(
                label, ranker, X, null_y + X[:, :3].sum(axis=1), null_y, 3, groups
            )
    for seed, name in enumerate(limit_cases(SETS * 5, quick), FIRST_SEED):
        (X, y, _), _ = split_with_noise(name, NOISE_COUNT, seed)
        ranker = CAVariableImportance(
            MODELS["LDA"][y.dtype.kind == "f"], random_state=seed
        )
        null_y = np.random.default_rng(seed).permutation(y)
        add_record(
            "Permuted real columns", ranker, X, y, null_y, X.shape[1] - NOISE_COUNT
        )
    for seed in limit_cases(range(FIRST_SEED, FIRST_SEED + 5), quick):
        X, y = make_classification(
            *(2000, 500),
            n_informative=5,
            n_redundant=15,
            n_clusters_per_class=16,
            shuffle=False,
            random_state=seed,
        )
        ranker = CAVariableImportance(ESTIMATORS["LDA"], random_state=seed)
        add_record(
            "Madelon-like", ranker, X, y, np.random.default_rng(seed).permutation(y), 20
        )
    means = pd.DataFrame(records).groupby("Noise", sort=False).mean()
    return format_table(means.reset_index(), default_format=".1%")


def check_size_path(quick: bool) -> str:
    """Compare tolerance="one_se" with the default, and score the path on permuted labels."""
    models = {key: MODELS[key][0] for key in ("Logistic regression", "LDA", "LightGBM")}
    models["Naive Bayes"] = ESTIMATORS["Naive Bayes"]
    records = []
    for model_name, (seed, name) in limit_cases(
        list(product(models, enumerate(SETS[:8], FIRST_SEED))), quick
    ):
        train, test = split_with_noise(name, 0, seed)
        selector = CoveringArrayFeatureSelector(models[model_name], random_state=0)
        masks = [
            clone(selector)
            .set_params(tolerance=tolerance)
            .fit(train.X, train.y)
            .support_
            for tolerance in (0, "one_se")
        ]
        default_loss, loss = (
            compute_loss(selector.estimator, train, test, mask) for mask in masks
        )
        null_y = np.random.default_rng(seed).permutation(train.y)
        scores = (
            selector.set_params(scoring="roc_auc_ovr")
            .fit(train.X, null_y)
            .size_path_["score"]
        )
        records.append(
            {
                "Estimator": model_name,
                "Default": default_loss,
                '``"one_se"``': loss,
                "SE": loss - default_loss,
                "Size ratio": masks[1].sum() / masks[0].sum(),
            }
            | dict(enumerate(scores.iloc[:6]))
        )
    grouped = pd.DataFrame(records).groupby("Estimator", sort=False)
    means = grouped.mean().assign(SE=grouped["SE"].sem())
    null_scores = means.iloc[:, 4:]
    means = means.iloc[:, :4].assign(
        **{
            "Lowest AUC": null_scores.min(axis=1),
            "Highest AUC": null_scores.max(axis=1),
        }
    )
    return format_table(means.reset_index(), {"Size ratio": ".0%"}, ".3f")
