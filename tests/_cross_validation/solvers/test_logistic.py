"""The logistic solver gives the converged model, or leaves the fold to a refit."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)
from subset_helpers import (
    assert_matches_cross_val_score,
    count_fits,
    ignore_reference_warnings,
    make_ill_conditioned_dataset,
    record_fits,
)

from skdasde import cross_val_subsets
from skdasde._cross_validation import CrossValidationSpec, Evaluator, resolve_scorer
from skdasde._cross_validation.solvers import (
    FoldData,
    SubsetBatch,
    find_solver,
    logistic,
    newton,
)
from skdasde._utils.jit import kernel
from skdasde._utils.splits import Split

pytestmark = ignore_reference_warnings
HAS_ALPHA = "alpha" in LogisticRegression().get_params()
SCALER = [StandardScaler()]
LOG_LOSS = {"scoring": "neg_log_loss", "cv": 3}
CONVERGED = {"solver": "newton-cholesky", "tol": 1e-12}


def make_model(alpha=1.0, **params):
    penalty = {"alpha": alpha} if HAS_ALPHA else {"C": 1 / alpha if alpha else np.inf}
    return LogisticRegression(**penalty, **params)


def predict_subsets(model, X, y, masks, weights=None):
    """Return the solver's predictions for all of `X`, which is also the training set."""
    fold = FoldData(X, y, weights, X, np.unique(y))
    solver = logistic.LogisticSolver(model, fold, None)
    return solver.predict(SubsetBatch.from_masks(np.array(masks, bool)))


def assert_is_refitted(model, X, y, steps=SCALER):
    masks = np.ones((1, X.shape[1]), bool)
    assert count_fits(model, X, y, masks, steps, **LOG_LOSS) == 3
    assert_matches_cross_val_score(
        make_pipeline(*steps, model), X, y, masks, **LOG_LOSS
    )


@pytest.mark.parametrize(
    ("n_rows", "n_classes"), [(50, 2), (1100, 2), (90, 3), (600, 5)]
)
@pytest.mark.parametrize(
    "params",
    [{}, {"alpha": 30.0, "fit_intercept": False}, {"class_weight": "balanced"}],
    ids=str,
)
def test_responses_match_the_converged_model(n_rows, n_classes, params):
    X, y = make_dataset(n_rows, 8, n_classes)
    X[:, 6] = X[:, 0] - X[:, 1]
    X[:, 7] = 0
    X = StandardScaler().fit_transform(X)
    weights = np.arange(n_rows) % 4 * (1.0 + y)
    masks = [np.ones(8, bool), np.arange(8) % 3 == 0]
    actual = predict_subsets(make_model(**params), X, y, masks, weights)
    assert actual.is_exact.all()
    for index, mask in enumerate(masks):
        model = make_model(**params, **CONVERGED).fit(X[:, mask], y, weights)
        assert_allclose(
            actual.values[index].T, model.predict_proba(X[:, mask]), atol=1e-6
        )
        scores = actual.decision_scores[index]
        scores = scores[1] if n_classes == 2 else scores.T
        assert_allclose(scores, model.decision_function(X[:, mask]), atol=1e-5)


@pytest.mark.parametrize(
    "scaler",
    [StandardScaler(), MinMaxScaler(), MaxAbsScaler(), RobustScaler()],
    ids=str,
)
@pytest.mark.parametrize(("n_classes", "dtype"), [(2, np.float32), (3, np.float64)])
def test_default_scores_are_close_without_a_refit(scaler, n_classes, dtype):
    X, y, masks = make_ill_conditioned_dataset(n_classes, 0)
    X, masks = X.astype(dtype), masks[:2]
    X[::7, 2] = np.nan
    model, steps = make_model(), [SimpleImputer(), scaler]
    pipeline = make_pipeline(*steps, model)
    assert_matches_cross_val_score(pipeline, X, y, masks, rtol=3e-3, **LOG_LOSS)
    assert count_fits(model, X, y, masks, steps, **LOG_LOSS) == 0


def compute_mean_response(y_true, response):
    return np.mean(response, axis=0).flat[0]


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "scoring",
    [
        None,
        "neg_log_loss",
        make_scorer(compute_mean_response, response_method="decision_function"),
    ],
    ids=["accuracy", "log_loss", "decision_function"],
)
def test_class_weights_by_label_with_sample_weights(n_classes, scoring):
    X, y = make_dataset(60, 3, n_classes)
    y = np.array(["c", "a", "b"])[y]
    model, masks = make_model(class_weight={"c": 3}, **CONVERGED), [[1, 0, 1]]
    params = {"logisticregression__sample_weight": np.arange(60) % 3}
    options = {"scoring": scoring, "params": params}
    assert_matches_cross_val_score(
        make_pipeline(*SCALER, model), X, y, masks, **options
    )
    assert count_fits(model, X, y, masks, SCALER, **options) == 0


def test_leave_one_out_with_a_class_of_one_sample():
    X, y = make_dataset(12, 2)
    y[0] = 2
    model = make_model(**CONVERGED)
    pipeline = make_pipeline(*SCALER, model)
    assert_matches_cross_val_score(pipeline, X, y, [[1, 1]], cv=LeaveOneOut())
    assert count_fits(model, X, y, [[1, 1]], SCALER, cv=LeaveOneOut()) == 0


@pytest.mark.parametrize("n_classes", [2, 3])
def test_interpreted_kernels_match_the_compiled_ones(n_classes, monkeypatch):
    X, y = make_dataset(30, 4, n_classes)
    # A rare class with outliers makes the first step too long.
    y[4:] = 0
    y[:n_classes] = range(n_classes)
    X[y > 0] += 3
    masks = [[1, 1, 1, 1], [0, 0, 0, 0]]
    expected = predict_subsets(make_model(), X, y, masks)
    for name, value in vars(newton).items():
        if isinstance(value, kernel) and value.__module__ == newton.__name__:
            monkeypatch.setattr(newton, name, value.function)
    monkeypatch.setattr(logistic, "fit_subsets", newton.fit_subsets)
    actual = predict_subsets(make_model(), X, y, masks)
    assert actual.is_exact.tolist() == expected.is_exact.tolist() == [True, False]
    assert_allclose(actual.values, expected.values, atol=1e-7)


def test_tied_labels_are_refitted():
    X, y = np.ones((12, 1)), np.arange(12) % 2
    assert count_fits(make_model(), X, y, [[1]], SCALER, cv=3) == 3
    assert count_fits(make_model(), X, y, [[1]], SCALER, **LOG_LOSS) == 0


@pytest.mark.parametrize("n_classes", [2, 4])
def test_results_do_not_depend_on_the_batch_or_other_columns(n_classes, monkeypatch):
    X, y = make_dataset(70, 6, n_classes)
    masks = np.array([[1, 1, 1, 0, 0, 1], [0, 1, 0, 1, 0, 0], [1, 0, 1, 0, 1, 1]], bool)
    expected = predict_subsets(make_model(), X, y, masks).values
    for mask, y_proba in zip(masks, expected, strict=True):
        X_subset = X.compress(mask, axis=1)
        actual = predict_subsets(make_model(), X_subset, y, [mask[mask]])
        assert_array_equal(actual.values[0], y_proba)
    settings = replace(logistic.SETTINGS, max_call_nanoseconds=1)
    monkeypatch.setattr(logistic, "SETTINGS", settings)
    assert_array_equal(predict_subsets(make_model(), X, y, masks).values, expected)


@pytest.mark.parametrize(
    "params",
    [
        {"solver": "liblinear"},
        {"solver": "saga"},
        {"solver": "newton-cd"},
        {"l1_ratio": 0.5},
        {"alpha": 0},
        {"alpha": -1},
        {"tol": 1e-3},
        {"tol": "small"},
        {"max_iter": 99},
        {"verbose": 1},
    ],
    ids=str,
)
def test_unsupported_parameters_have_no_solver(params):
    assert find_solver(make_model(**params)) is None


@pytest.mark.skipif(not HAS_ALPHA, reason="alpha is new in scikit-learn 1.10.")
def test_the_deprecated_C_is_the_inverse_of_alpha():
    X, y = make_dataset(40, 2)
    model = LogisticRegression(C=0.25)
    assert find_solver(model) is logistic.LogisticSolver
    expected = predict_subsets(make_model(4), X, y, [[1, 1]]).values
    assert_array_equal(predict_subsets(model, X, y, [[1, 1]]).values, expected)
    assert find_solver(LogisticRegression(C=0.25, alpha=2)) is None


@pytest.mark.parametrize(
    "steps",
    [[], [StandardScaler(with_std=False)], [RobustScaler(with_scaling=False)]],
    ids=str,
)
def test_unscaled_columns_are_refitted(steps):
    assert_is_refitted(make_model(), *make_dataset(60, 3), steps)


def test_sparse_input_is_refitted():
    X, y = make_dataset(60, 3)
    assert_is_refitted(make_model(), sparse.csr_array(X), y, [MaxAbsScaler()])


def test_a_zero_class_weight_is_refitted():
    assert_is_refitted(make_model(class_weight={0: 0}), *make_dataset(60, 3, 3))


def test_an_unknown_class_in_class_weight_raises_the_error_of_fit():
    pipeline = make_pipeline(*SCALER, make_model(class_weight={7: 2}))
    with pytest.raises(ValueError, match="not in class_weight"):
        cross_val_subsets(pipeline, *make_dataset(60, 2), [[1, 1]])


def test_separable_classes_with_a_weak_penalty_are_refitted():
    assert_is_refitted(make_model(1e-3), *load_wine(return_X_y=True))


def test_an_ill_conditioned_fold_is_solved_only_with_a_larger_max_iter():
    X, y = make_dataset(90, 3)
    X *= [100, 1, 1]
    assert not predict_subsets(make_model(), X, y, [[1, 1, 1]]).is_exact[0]
    assert predict_subsets(make_model(max_iter=5000), X, y, [[1, 1, 1]]).is_exact[0]


def test_a_fold_that_does_not_converge_is_refitted(monkeypatch):
    monkeypatch.setattr(
        logistic, "SETTINGS", replace(logistic.SETTINGS, max_gradients=3)
    )
    assert_is_refitted(make_model(), *make_dataset(60, 3))


def test_only_large_subsets_are_refitted_and_they_share_the_scaler():
    X, y = make_dataset(60, 400)
    masks = np.arange(400) < np.array([[3], [398], [399], [400]])
    assert count_fits(make_model(), X, y, masks, SCALER, **LOG_LOSS) == 3 * 3
    with record_fits(StandardScaler) as fits:
        cross_val_subsets(make_pipeline(*SCALER, make_model()), X, y, masks, **LOG_LOSS)
    assert len(fits) == 2 * 3  # Once for each fold's solver, and once for its refits.


@pytest.mark.parametrize(
    ("n_rows", "n_classes", "alpha", "expected"),
    [
        (500, 2, 1, True),
        (500, 2, 0.01, False),
        (500, 15, 1, False),
        (20000, 2, 1, False),
    ],
)
def test_a_long_search_needs_a_fast_solver(n_rows, n_classes, alpha, expected):
    X, y = make_dataset(n_rows, 40, n_classes)
    model = make_pipeline(*SCALER, make_model(alpha))
    splits = [Split(np.arange(50, n_rows), np.arange(50))]
    scorers = {"score": resolve_scorer(model, None, {})}
    spec = CrossValidationSpec(model, X, y, splits, scorers, {}, {})
    assert Evaluator(spec, error_score="raise", n_jobs=1).has_solver is expected
