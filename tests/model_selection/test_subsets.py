"""Every path of `cross_val_subsets` must match `cross_val_score`."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.model_selection import KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, PowerTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from subset_helpers import (
    Selector,
    assert_matches_cross_val_score,
    ignore_reference_warnings,
    make_ill_conditioned_dataset,
    record_fits,
)

from skdasde import cross_val_subsets

pytestmark = ignore_reference_warnings
CLASSIFIERS = [GaussianNB(), LinearDiscriminantAnalysis(), KNeighborsClassifier(4)]
NAMES = "accuracy balanced_accuracy f1_macro precision_weighted matthews_corrcoef neg_log_loss"


@pytest.mark.parametrize("model", [*CLASSIFIERS, LogisticRegression()], ids=str)
def test_classification_scores(model):
    for n_classes, names in [
        (2, "f1 recall roc_auc neg_brier_score jaccard"),
        (3, "roc_auc_ovr roc_auc_ovo"),
    ]:
        X, y = make_dataset(60, 4, n_classes)
        for scoring in [
            None,
            make_scorer(cohen_kappa_score),
            *f"{NAMES} {names} average_precision".split(),
        ]:
            assert_matches_cross_val_score(
                model, X, y + 1, [[1, 0, 1, 1]], scoring=scoring, cv=2
            )


@pytest.mark.parametrize(
    "scoring",
    [
        None,
        "neg_root_mean_squared_error",
        "neg_mean_squared_error",
        "explained_variance",
    ],
)
def test_regression_scores(scoring):
    X, y, masks = make_ill_conditioned_dataset(0, 0)
    assert_matches_cross_val_score(Ridge(), X, y, masks[:2], scoring=scoring)
    assert_matches_cross_val_score(
        Ridge(), X, np.c_[y, y**2], masks[:2], scoring=scoring
    )


@pytest.mark.parametrize("model", [*CLASSIFIERS, LogisticRegression()], ids=str)
@pytest.mark.parametrize(
    "scoring", ["accuracy", "balanced_accuracy", "f1_macro", "neg_log_loss"]
)
def test_folds_that_lack_a_class(model, scoring):
    X, y = make_dataset(60, 4, 4)
    # Only the last fold has every class, in both its training and test sets.
    indices = np.arange(60)
    tests = [indices[y == 0], indices[y < 2][:20], indices[:20]]
    splits = [(np.setdiff1d(indices, test), test) for test in tests]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitFailedWarning)
        assert_matches_cross_val_score(
            model, X, y, [[1, 1, 0, 1]], scoring=scoring, cv=splits
        )


def test_other_models_and_inputs():
    X, y, masks = make_ill_conditioned_dataset(2, 0)
    tree = DecisionTreeClassifier(random_state=0)
    assert_matches_cross_val_score(
        make_pipeline(StandardScaler(), SVC()),
        pd.DataFrame(X),
        y,
        masks,
        scoring="roc_auc",
    )
    assert_matches_cross_val_score(
        make_pipeline(Normalizer(), GaussianNB()), X, y, masks
    )
    assert_matches_cross_val_score(
        KNeighborsClassifier(weights="distance", p=1), X, y, masks
    )
    assert_matches_cross_val_score(
        GaussianNB(), X, y, masks, params={"sample_weight": 1.0 + 5 * y}
    )
    assert_matches_cross_val_score(
        make_pipeline(StandardScaler(), tree),
        X,
        y,
        masks,
        params={"standardscaler__sample_weight": 1.0 + y},
    )
    assert_matches_cross_val_score(
        GaussianNB(),
        X,
        y,
        masks,
        scoring=lambda model, X, y: X.sum(),
    )
    assert_matches_cross_val_score(tree, sparse.csr_array(X), y, masks)


@pytest.mark.parametrize(
    ("scoring", "labels"),
    [("f1", ["a", "b"]), ("f1", [0, 1, 2]), ("roc_auc", [0, 1, 2])],
)
def test_a_metric_that_does_not_support_the_labels_raises(scoring, labels):
    X, y = make_dataset(60, 3, len(labels))
    with pytest.raises(ValueError, match=r"pos_label|multi_?class"):
        cross_val_subsets(
            GaussianNB(), X, np.array(labels)[y], [[1, 1, 1]], scoring=scoring
        )


def test_r2_of_one_sample_is_undefined():
    X, y, masks = make_ill_conditioned_dataset(0, 0)
    scores = cross_val_subsets(Ridge(), X[:9], y[:9], masks[:1], cv=KFold(9))
    assert np.isnan(scores).all()


def test_a_test_fold_with_zero_weight_uses_the_python_scorer():
    X, y = make_dataset(60, 3)
    weights = np.where(np.arange(60) < 20, 0.0, 1.0)
    with config_context(enable_metadata_routing=True):
        model = GaussianNB().set_fit_request(sample_weight=False)
        with pytest.warns(FitFailedWarning, match="(?i)weight"):
            cross_val_subsets(
                model,
                X,
                y,
                [[1, 1, 1]],
                scoring="accuracy",
                cv=KFold(3),
                params={"sample_weight": weights},
            )


def test_log_loss_clips_float32_as_scikit_learn_does():
    class Float32NB(GaussianNB):
        def predict_proba(self, X):
            return super().predict_proba(X).round().astype("float32")

    assert_matches_cross_val_score(
        Float32NB(), *make_dataset(60, 3), [[1, 1, 1]], scoring="neg_log_loss"
    )


def test_a_scorer_that_needs_another_method_gets_a_fitted_model():
    scorer = make_scorer(
        lambda y, logs: logs.mean(), response_method=["predict_log_proba"]
    )
    assert_matches_cross_val_score(
        GaussianNB(), *make_dataset(60, 3, 3), [[1, 1, 1]], scoring=scorer
    )


def test_a_step_that_fails_on_one_column_does_not_fail_other_subsets():
    X, y = make_dataset(60, 3)
    X[5, 2] = np.inf
    assert_matches_cross_val_score(
        make_pipeline(StandardScaler(), GaussianNB()), X, y, [[1, 1, 0]]
    )


def test_an_imputer_that_adds_columns_is_refitted():
    X, y = make_dataset(60, 3)
    X[y == 1, 2] = np.where(np.arange(30) % 2, np.nan, 0)
    model = make_pipeline(SimpleImputer(add_indicator=True), LogisticRegression())
    assert_matches_cross_val_score(model, X, y, [[0, 1, 1]], scoring="neg_log_loss")


def test_failures():
    X, y = make_dataset(n_columns=2)
    X[5, 1] = np.nan
    with pytest.warns(
        FitFailedWarning, match="1 of 2 subsets.*Column 1 of X has, at row 5"
    ):
        scores = cross_val_subsets(GaussianNB(), X, y, np.eye(2), error_score=-1)
    assert (scores[0] > 0).all() and (scores[1] == -1).all()
    for masks, options in [([[0, 1]], {}), (np.eye(2), {"error_score": "raise"})]:
        with pytest.raises(ValueError, match="NaN"):
            cross_val_subsets(GaussianNB(), X, y, masks, **options)
    for masks, message in [
        ([[0, 0]], "empty"),
        ([[1, 0, 1]], "3 columns"),
        ([[0, 2]], "mask"),
    ]:
        with pytest.raises(ValueError, match=message):
            cross_val_subsets(GaussianNB(), X, y, masks)
    with pytest.raises(ValueError, match="n_neighbors"):
        cross_val_subsets(KNeighborsClassifier(0), X, y, [[1, 0]])


class OverwritingNB(GaussianNB):
    """Overwrites each input array after using it."""

    def fit(self, X, y, sample_weight=None):
        super().fit(X, y, sample_weight)
        for array in (X, y, sample_weight):
            if array is not None:
                array[:] = 0
        return self

    def predict_proba(self, X):
        proba = super().predict_proba(X)
        X[:] = 0
        return proba


def test_every_fit_gets_a_copy_of_the_data():
    X, y = make_dataset(60, 3)
    params = {"sample_weight": 1.0 + np.arange(60) % 3}
    options = {"scoring": "neg_log_loss", "params": params}
    expected = cross_val_score(GaussianNB(), X, y, **options)
    actual = cross_val_subsets(OverwritingNB(), X, y, np.ones((3, 3)), **options)
    assert_allclose(actual, [expected] * 3)
    selector = Selector(estimator=OverwritingNB()).fit(X, y, **params)
    assert selector.support_[0]
    assert_allclose(np.c_[X, y], np.column_stack(make_dataset(60, 3)))
    assert params["sample_weight"].all()


def test_each_response_gets_a_copy_of_the_test_samples():
    X, y = make_dataset(60, 3)
    results = [
        Selector(estimator=make_pipeline(PowerTransformer(copy=copy), SVC()), cv=2)
        .fit(5 + X, y)
        .feature_importances_
        for copy in (True, False)
    ]
    assert_allclose(*results)


def test_a_scorer_gets_a_copy_of_the_target():
    def score_and_overwrite(y, labels):
        score = np.mean(y == labels)
        y[:] = 0
        return score

    X, y = make_dataset(60, 3)
    scorer = make_scorer(score_and_overwrite)
    actual = cross_val_subsets(GaussianNB(), X, y, np.ones((2, 3)), scoring=scorer)
    assert_allclose(actual, [cross_val_score(GaussianNB(), X, y)] * 2)


@pytest.mark.parametrize("dtype", ["category", bool, "float32", "Int64", object])
@pytest.mark.parametrize("model_type", [HistGradientBoostingRegressor, Ridge])
def test_the_model_gets_the_original_dtypes(model_type, dtype):
    X, y = make_dataset(60, 2)
    frame = pd.DataFrame({"code": np.arange(60) % 2, "x": X[:, 0]}).astype(
        {"code": dtype}
    )
    model = Ridge(solver="svd") if model_type is Ridge else model_type(max_iter=2)
    with record_fits(model_type) as fits:
        cross_val_subsets(model, frame, y, [[1, 0]], cv=2)
    fit_dtype = np.asarray(pd.DataFrame(fits[0][1]).dtypes)[0]
    # scikit-learn's models convert integers to floats themselves.
    assert fit_dtype == (float if dtype == "Int64" else frame["code"].dtype)


def test_category_codes_stay_categories():
    rng = np.random.default_rng(0)
    codes = rng.integers(40, size=300)
    frame = pd.DataFrame({"scaffold": pd.Categorical(codes), "x": rng.normal(size=300)})
    model = HistGradientBoostingRegressor(max_iter=5, max_depth=2, min_samples_leaf=3)
    assert_matches_cross_val_score(
        model, frame, rng.normal(size=40)[codes], [[1, 1], [1, 0]]
    )
