"""Solvers match `cross_val_score`, and leave numerically unsafe folds to a refit."""

import sys

import numpy as np
import pytest
from helpers import make_dataset, run_python
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler
from subset_helpers import (
    assert_matches_cross_val_score,
    count_fits,
    get_loss_name,
    ignore_reference_warnings,
    make_ill_conditioned_dataset,
)

from skdasde import cross_val_subsets
from skdasde._cross_validation.solvers import SOLVERS, base, find_solver

pytestmark = ignore_reference_warnings
LDA = LinearDiscriminantAnalysis
MODELS = [
    GaussianNB(),
    LDA(),
    BernoulliNB(alpha=0.3, binarize=0.1),
    KNeighborsClassifier(4),
    KNeighborsRegressor(3),
    Ridge(0.3),
    Ridge(fit_intercept=False),
    LinearRegression(),
    PLSRegression(),
    PLSRegression(3, scale=False),
]
STEPS = [
    [],
    [StandardScaler()],
    [SimpleImputer(), MinMaxScaler()],
    [VarianceThreshold(), RobustScaler()],
]
# The datasets of this module have 60 samples, of which the first 40 are for training.
TRAIN = np.arange(40)
SPLIT = [(TRAIN, np.arange(40, 60))]


def test_every_solver_is_tested_and_enabled():
    models = [*MODELS, KNeighborsClassifier(metric="jaccard"), LogisticRegression()]
    assert set(map(find_solver, models)) == set(SOLVERS)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="Lazy imports are new in 3.15.")
def test_solvers_are_found_under_lazy_imports():
    # scikit-learn, pandas and numba fail if their own imports are lazy.
    script = """
        import sys
        sys.set_lazy_imports_filter(lambda importer, *_: importer.startswith("skdasde"))
        from sklearn.naive_bayes import GaussianNB
        from skdasde._cross_validation.solvers import find_solver
        print(find_solver(GaussianNB()).__name__)
        """
    assert run_python(script, options=["-X", "lazy_imports=all"]) == "GaussianNBSolver"


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_ill_conditioned_columns_need_no_refit(model, seed):
    X, y, masks = make_ill_conditioned_dataset(
        2 + seed % 3 if is_classifier(model) else 0, seed
    )
    if seed == 2:
        X[::7, 2] = np.nan
        X[:, 5] = np.nan
    options = {"scoring": get_loss_name(model), "cv": 3}
    assert_matches_cross_val_score(
        make_pipeline(*STEPS[seed], model), X, y, masks, **options
    )
    assert count_fits(model, X, y, masks, STEPS[seed], **options) == 0


def make_normal_data(n_features=3, n_classes=2):
    X = np.random.default_rng(0).normal(size=(60, n_features))
    return X, np.arange(60) % n_classes


def add_regression_target(X):
    return X, X[:, 0] + np.cos(np.arange(60))


def make_data_with_column(values):
    X, y = make_normal_data()
    X[:, 2] = values
    return X, y


def make_bits_except_at(sample_index):
    X, y = make_normal_data(9)
    X = 1.0 * (X > 0)
    X[sample_index, 0] = 0.5
    return X, y


def make_orthonormal_data(n_classes=1):
    """Return three columns, orthonormal and centered in each class when training."""
    X, y = make_normal_data(3, n_classes)
    basis, _ = np.linalg.qr(np.c_[np.eye(n_classes)[y], X][TRAIN])
    X[TRAIN] = basis[:, n_classes:]
    return X, y


def make_singular_ratio_data(ratio):
    return add_regression_target(make_orthonormal_data()[0] * [1, 1, ratio])


def make_correlated_data(value):
    """Return two columns whose within-class correlation has the eigenvalue `value`."""
    X, y = make_orthonormal_data(2)
    correlated = (1 - value) * X[:, 0] + np.sqrt(value * (2 - value)) * X[:, 1]
    return np.c_[X[:, 0] + y, correlated + 1.001 * y], y


def find_lda_cutoff():
    """Return the eigenvalue at LDA's cutoff, whichever divisor its covariance has."""
    near_cutoff = make_correlated_data(0.97e-8)
    scalings = LDA().fit(near_cutoff[0][TRAIN], near_cutoff[1][TRAIN]).scalings_
    return 1e-8 * (38 / 40 if np.abs(scalings).max() > 1e3 else 1)


def make_collinear_means_data():
    X, y = make_orthonormal_data(3)
    X[:, 0] += y
    X[:, 1] += 1e-5 * (y == 1)
    return X, y


def make_boundary_sample_data():
    X, y = make_normal_data(1)
    X[1:40:2] = -X[0:40:2]
    X[50] = 0
    return X, y


def find_least_squares_cutoff():
    probe = LinearRegression(fit_intercept=False).fit([[1, 0], [0, 1e-9]], [1, 1])
    return probe.tol if probe.rank_ == 1 else len(TRAIN) * np.finfo(float).eps


NOISE = 0.1 + 1e-17 * np.arange(60)
REFIT_CASES = {
    "other parameter": (KNeighborsClassifier(weights="distance"), *make_normal_data()),
    "no penalty": (Ridge(0), *add_regression_target(make_normal_data()[0])),
    "other metric": (KNeighborsClassifier(metric="manhattan"), *make_normal_data()),
    "float16": (
        GaussianNB(),
        make_normal_data()[0].astype("float16"),
        make_normal_data()[1],
    ),
    "Bernoulli, nonbinary training value": (
        BernoulliNB(binarize=None),
        *make_bits_except_at(0),
    ),
    "Bernoulli, nonbinary test value": (
        BernoulliNB(binarize=None),
        *make_bits_except_at(59),
    ),
    "Jaccard, other weights": (
        KNeighborsClassifier(metric="jaccard", weights=None),
        *make_bits_except_at([]),
    ),
    "Bernoulli, no smoothing": (BernoulliNB(alpha=1e-12), *make_normal_data()),
    "Bernoulli, tie": (BernoulliNB(), np.ones((60, 1)), make_normal_data()[1]),
    "huge training value": (
        GaussianNB(),
        *make_data_with_column(1e120 * (np.arange(60) == 0)),
    ),
    "huge test value": (
        LDA(),
        *make_data_with_column(np.arange(60.0) ** ([1] * 59 + [60])),
    ),
    "one class": (
        KNeighborsClassifier(),
        make_normal_data()[0],
        1 * (np.arange(60) > 50),
    ),
    "Bayes, constant": (GaussianNB(), NOISE[:, None], 1 * (np.arange(60) % 3 == 0)),
    "Bayes, tie": (GaussianNB(), *make_boundary_sample_data()),
    "LDA, tie": (LDA(), *make_boundary_sample_data()),
    "LDA, noise": (LDA(), *make_data_with_column(NOISE)),
    "LDA, at the cutoff": (LDA(), *make_correlated_data(find_lda_cutoff())),
    "LDA, rank of the means": (LDA(), *make_collinear_means_data()),
    "ridge, singular and wide": (
        Ridge(1e-11),
        *add_regression_target(make_normal_data(45)[0]),
    ),
    "ridge, singular and large": (
        Ridge(1e-11),
        *add_regression_target(np.tile(make_normal_data()[0], 13)),
    ),
    "ridge, singular": (
        Ridge(1e-11),
        *add_regression_target(make_normal_data()[0][:, [0, 1, 1]]),
    ),
    "least squares, at the cutoff": (
        LinearRegression(),
        *make_singular_ratio_data(find_least_squares_cutoff()),
    ),
    "least squares, noise": (
        LinearRegression(),
        *add_regression_target(np.c_[NOISE, NOISE]),
    ),
    "PLS, noise": (
        PLSRegression(),
        *add_regression_target(make_data_with_column(NOISE)[0]),
    ),
    "PLS, near duplicates": (
        PLSRegression(),
        *add_regression_target(make_normal_data(2)[0] @ [[1, 1], [0, 1e-5]]),
    ),
    "PLS, no residual": (
        PLSRegression(),
        *add_regression_target(make_orthonormal_data()[0]),
    ),
}


@pytest.mark.parametrize("case", REFIT_CASES)
def test_an_unsupported_or_unsafe_fold_is_refitted(case):
    model, X, y = REFIT_CASES[case]
    masks = np.ones((1, X.shape[1]))
    assert count_fits(model, X, y, masks, cv=SPLIT) == 1
    # On rounding noise, scikit-learn's result depends even on the memory layout.
    if "noise" not in case:
        assert_matches_cross_val_score(model, X, y, masks, cv=SPLIT)


NEARLY_SINGULAR = {
    "LDA, wide": (LDA(), *make_normal_data(45, 3)),
    "LDA, wide with duplicates": (
        LDA(),
        np.tile(make_normal_data(15)[0], 3),
        make_normal_data()[1],
    ),
    "ridge, wide": (Ridge(), *add_regression_target(make_normal_data(45)[0])),
    "least squares, wide": (
        LinearRegression(),
        *add_regression_target(make_normal_data(45)[0]),
    ),
    "PLS, very wide": (
        PLSRegression(),
        *add_regression_target(make_normal_data(3001)[0]),
    ),
    "LDA, below the cutoff": (LDA(), *make_correlated_data(1e-9)),
    "LDA, above the cutoff": (LDA(), *make_correlated_data(1e-6)),
    "least squares, small column": (
        LinearRegression(),
        *make_singular_ratio_data(1e-8),
    ),
    "least squares, near duplicates": (
        LinearRegression(),
        *add_regression_target(
            make_orthonormal_data()[0] @ [[1, 1, 0], [0, 4e-6, 0], [0, 0, 1]]
        ),
    ),
}


@pytest.mark.parametrize(
    ("model", "X", "y"), NEARLY_SINGULAR.values(), ids=NEARLY_SINGULAR
)
def test_nearly_singular_columns_are_truncated_as_by_the_estimator(model, X, y):
    masks = np.ones((2, X.shape[1]))
    assert_matches_cross_val_score(
        model, X, y, masks, cv=SPLIT, scoring=get_loss_name(model)
    )
    assert count_fits(model, X, y, masks, cv=SPLIT) == 0


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KNeighborsClassifier(41), "n_neighbors"),
        (PLSRegression(4, scale=False), "n_components"),
        (BernoulliNB(binarize=-1), "binarize"),
    ],
)
def test_invalid_parameters_raise_the_estimators_error(model, message):
    # So collinear that PLS is left with rounding errors, which look like a component.
    X, y = make_normal_data()
    X = X @ [[1e6, 1e6, 1e6], [0, 1, 1], [0, 0, 1]]
    y = (
        y
        if is_classifier(model)
        else y - np.polyval(np.polyfit(X[:40, 0], y[:40], 1), X[:, 0])
    )
    with pytest.raises(ValueError, match=message):
        cross_val_subsets(model, X, y, [[1, 1, 1]], cv=SPLIT)


def test_a_changed_formula_disables_its_solver(monkeypatch, request):
    original = GaussianNB.predict_proba

    def predict_proba(self, X):
        proba = original(self, X)
        return 0.9 * proba + 0.1 / proba.shape[1]

    monkeypatch.setattr(GaussianNB, "predict_proba", predict_proba)
    base.matches_real_fit.cache_clear()
    request.addfinalizer(base.matches_real_fit.cache_clear)
    assert_matches_cross_val_score(
        GaussianNB(), *make_dataset(), np.ones((1, 8)), scoring="neg_log_loss"
    )


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_subset_that_preprocessing_empties_fails(model):
    X, y = make_data_with_column(1.0)
    pipeline = make_pipeline(VarianceThreshold(), model)
    with pytest.raises(ValueError, match="variance"):
        pipeline.fit(X[:, 2:], y)
    with pytest.raises(ValueError, match="variance"):
        cross_val_subsets(pipeline, X, y, [[0, 0, 1]])


def test_bernoulli_needs_no_refit_for_a_tie_if_the_score_ignores_labels():
    X = np.ones((60, 1))
    options = {"cv": SPLIT, "scoring": "neg_log_loss"}
    assert_matches_cross_val_score(
        BernoulliNB(), X, make_normal_data()[1], [[1]], **options
    )
    assert count_fits(BernoulliNB(), X, make_normal_data()[1], [[1]], **options) == 0


@pytest.mark.parametrize("dtype", [bool, "uint8", int, "float32", float])
@pytest.mark.parametrize(
    "model", [BernoulliNB(), BernoulliNB(binarize=None, fit_prior=False)], ids=str
)
def test_bernoulli_on_bits_of_any_type(model, dtype):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=90)
    X = (rng.random((90, 40)) < 0.1 + 0.05 * y[:, None]).astype(dtype)
    masks = rng.random((3, 40)) < 0.5
    assert_matches_cross_val_score(model, X, y, masks, scoring="neg_log_loss")
    assert count_fits(model, X, y, masks, scoring="neg_log_loss") == 0


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("steps", STEPS[:2], ids=["unscaled", "scaled"])
def test_float32_needs_no_refit(model, steps):
    X, y = make_dataset(90, 6, 3)
    X = X.astype("float32")
    y = y if is_classifier(model) else y + X[:, 0]
    masks = np.tri(6, k=2, dtype=bool)[:4]
    pipeline = make_pipeline(*steps, model)
    assert_matches_cross_val_score(
        pipeline, X, y, masks, scoring=get_loss_name(model), rtol=1e-4
    )
    assert count_fits(model, X, y, masks, steps, scoring=get_loss_name(model)) == 0


@pytest.mark.parametrize("model", [GaussianNB(), LDA()], ids=str)
def test_float32_probabilities_are_clipped_as_the_log_loss_clips_them(model):
    X, y = make_normal_data()
    X[:40, 0] += 30 * y[:40]  # Confidently wrong on half the test samples.
    options = {"cv": SPLIT, "scoring": "neg_log_loss", "rtol": 1e-4}
    assert_matches_cross_val_score(
        model, X.astype("float32"), y, [[1, 1, 1]], **options
    )


def test_float32_bayes_ties_where_the_model_ties():
    X, y = make_normal_data(1)
    X[:40, 0] += 6 * y[:40]
    X[40:, 0] = np.linspace(4, 6, 20)  # Class 0's probability crosses 1e-7.
    unseen = 0.005 * (np.arange(60) >= 40)  # It makes the log-likelihoods large.
    X = np.c_[X, unseen].astype("float32")
    assert_matches_cross_val_score(
        GaussianNB(), X, y, [[1, 1]], cv=SPLIT, scoring="roc_auc"
    )


@pytest.mark.parametrize("priors", [None, [0.5, 0.5]], ids=["solver", "refit"])
def test_the_log_loss_of_two_classes_reads_only_the_second(priors):
    X, y = make_normal_data(1)
    X[:40, 0] += 6 * y[:40]
    X[40:, 0] = np.linspace(5, 6, 20)
    # With this unseen value, the probability of class 1 is rounded up to 1.
    X = np.c_[X, 100 * (np.arange(60) >= 40)]
    assert_matches_cross_val_score(
        GaussianNB(priors=priors), X, y, [[1, 1]], cv=SPLIT, scoring="neg_log_loss"
    )


WEIGHTED = [GaussianNB(), BernoulliNB(), Ridge(0.3), LinearRegression()]


@pytest.mark.parametrize("model", WEIGHTED, ids=str)
@pytest.mark.parametrize("weighted_steps", [[], ["standardscaler"]])
def test_weights_need_no_refit(model, weighted_steps):
    X, y, masks = make_ill_conditioned_dataset(3 if is_classifier(model) else 0, 0)
    weights = np.random.default_rng(0).integers(4, size=90) / 2
    names = [*weighted_steps, type(model).__name__.lower()]
    params = {f"{name}__sample_weight": weights for name in names}
    options = {"scoring": get_loss_name(model), "params": params}
    assert_matches_cross_val_score(
        make_pipeline(StandardScaler(), model), X, y, masks, **options
    )
    assert count_fits(model, X, y, masks, [StandardScaler()], **options) == 0


@pytest.mark.parametrize("model", WEIGHTED, ids=str)
def test_routed_weights_reach_the_scaler_the_solver_and_the_score(model):
    X, y, masks = make_ill_conditioned_dataset(3 if is_classifier(model) else 0, 0)
    params = {"sample_weight": np.random.default_rng(0).exponential(size=90)}
    with config_context(enable_metadata_routing=True):
        model = clone(model).set_fit_request(sample_weight=True)
        steps = [StandardScaler().set_fit_request(sample_weight=True)]
        scorer = get_scorer(get_loss_name(model)).set_score_request(sample_weight=True)
        options = {"scoring": scorer, "params": params}
        assert_matches_cross_val_score(
            make_pipeline(*steps, model), X, y, masks, **options
        )
        assert count_fits(model, X, y, masks, steps, **options) == 0


@pytest.mark.parametrize(
    ("model", "weights"),
    [
        (GaussianNB(), 1.0 * (np.arange(60) % 2)),
        (BernoulliNB(), np.where(np.arange(60) == 0, -0.5, 1)),
        (Ridge(), 2.0),
        (BernoulliNB(), np.full(60, 1e150)),
    ],
    ids=["zero for a class", "negative", "scalar", "huge"],
)
def test_unsupported_weights_are_refitted(model, weights):
    params = {f"{type(model).__name__.lower()}__sample_weight": weights}
    assert (
        count_fits(model, *make_normal_data(), [[1, 1, 1]], cv=SPLIT, params=params)
        == 1
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_weights_that_dominate_the_smoothing_are_refitted():
    params = {"bernoullinb__sample_weight": np.full(60, 1e20)}
    X, y = make_data_with_column(1.0)
    options = {"cv": SPLIT, "params": params, "scoring": "neg_brier_score"}
    with pytest.raises(ValueError, match="NaN"):
        count_fits(BernoulliNB(), X, y, [[1, 1, 1]], **options)


def test_weights_raise_if_the_estimator_has_no_sample_weight():
    with pytest.raises(TypeError, match="sample_weight"):
        cross_val_subsets(
            LDA(), *make_normal_data(), [[1, 1, 1]], params={"sample_weight": NOISE}
        )


def test_bayes_rounds_as_the_model_does_on_an_unseen_test_value():
    rng = np.random.default_rng(0)
    y = np.arange(1040) % 2
    is_test = np.arange(1040) >= 40
    X = np.c_[rng.normal(size=1040) + 0.5 * y, is_test & (rng.random(1040) < 0.5)]
    X[:40, 0] += 5 * y[:40]
    X[40:, 0] = 4.3 + 0.2 * X[40:, 0]
    split = [(np.flatnonzero(~is_test), np.flatnonzero(is_test))]
    assert_matches_cross_val_score(
        GaussianNB(), X * [1, 10], y, [[1, 1]], scoring="roc_auc", cv=split
    )
    assert count_fits(GaussianNB(), X * [1, 10], y, [[1, 1]], cv=split) == 0
