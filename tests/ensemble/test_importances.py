"""Importances are credited to the columns of X that a member reads."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    MaxAbsScaler,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skdasde import ExhaustiveEnsembleRegressor, ExhaustiveEnsembleSelector
from skdasde.ensemble._importances import trace_outputs

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(200, 3)), columns=list("abc"))
y = (FRAME.sum(axis=1) > 0).astype(int).to_numpy()
# It predicts the members' outputs better than any column that they read.
FRAME["unused"] = FRAME.sum(axis=1) + RNG.normal(scale=0.3, size=200)
KEEP_ABC = make_column_transformer(("passthrough", ["a", "b", "c"]))
SVM = make_pipeline(KEEP_ABC, SVC())
NEIGHBORS = make_pipeline(KEEP_ABC, KNeighborsClassifier())
CATEGORIES = pd.DataFrame(
    {
        "a": RNG.choice(4, 200, p=[0.5, 0.4, 0.05, 0.05]),
        "a_1": RNG.choice(2, 200),
        "a__1": RNG.choice(3, 200),
    },
    dtype=float,
)


def compute_importances(pool, X=FRAME, labels=y):
    selector = ExhaustiveEnsembleSelector(
        pool, cv=2, min_size=len(pool), final_estimator=None
    )
    return selector.fit(X, labels).feature_importances_


def score_first_three(X, y):
    return np.arange(X.shape[1]) < 3


@pytest.mark.parametrize(
    "pool",
    [
        [SVM, NEIGHBORS],
        [SVM, DummyClassifier()],
        [make_pipeline(StandardScaler(), SelectKBest(score_first_three, k=3), SVC())],
        [
            make_pipeline(
                make_column_transformer((PCA(), slice(3))), LogisticRegression()
            )
        ],
        [make_pipeline(make_union(make_pipeline(KEEP_ABC, PCA()), KEEP_ABC), SVC())],
        [CalibratedClassifierCV(SVM, cv=2)],
        [VotingClassifier([("svm", SVM), ("neighbors", NEIGHBORS)])],
        [StackingClassifier([("svm", SVM), ("neighbors", NEIGHBORS)], cv=2)],
    ],
)
def test_a_dropped_column_has_no_importance(pool):
    importances = compute_importances(pool)
    assert importances[3] == 0
    assert importances[:3].min() > 0.1


def test_a_column_that_a_bagger_did_not_draw_has_no_importance():
    bagger = BaggingClassifier(GaussianNB(), 2, max_features=1, random_state=0)
    drawn = np.unique(clone(bagger).fit(FRAME, y).estimators_features_)
    assert_array_equal(np.flatnonzero(compute_importances([bagger])), drawn)


def test_each_member_is_credited_with_only_its_own_columns():
    pool = [
        make_pipeline(make_column_transformer(("passthrough", columns)), GaussianNB())
        for columns in (["a"], ["unused"])
    ]
    assert_allclose(compute_importances(pool), [0.5, 0, 0, 0.5])


@pytest.mark.parametrize("model", [SVC(), DecisionTreeClassifier(random_state=0)])
def test_a_transformer_whose_names_fail_gets_an_estimate(model):
    step = FunctionTransformer(np.asarray)
    step.get_feature_names_out = lambda input_features: input_features
    member = make_pipeline(KEEP_ABC, FrozenEstimator(step.fit(np.zeros((1, 3)))), model)
    importances = compute_importances([member])
    assert importances[3] == 0 and importances.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(),
        make_column_transformer((OneHotEncoder(), ["dose"]), remainder="passthrough"),
        make_column_transformer(
            (OneHotEncoder(), ["dose"]),
            remainder="passthrough",
            verbose_feature_names_out="{feature_name} ({transformer_name})",
        ),
    ],
)
@pytest.mark.parametrize("model", [DecisionTreeClassifier(), LogisticRegression()])
def test_a_category_is_not_credited_to_a_column_with_a_similar_name(encoder, model):
    X = pd.DataFrame(
        {"dose": np.where(y, "mg_high", "mg_low"), "dose_mg": CATEGORIES["a_1"]}
    )
    assert compute_importances([make_pipeline(encoder, model)], X)[0] > 0.9


def test_words_are_credited_to_their_text_column():
    X = FRAME[["a"]].assign(text=np.where(y, "very active", "very inert"))
    encoder = make_column_transformer(
        (CountVectorizer(), "text"), remainder="passthrough"
    )
    member = make_pipeline(encoder, DecisionTreeClassifier())
    assert_array_equal(compute_importances([member], X), [0, 1])


@pytest.mark.parametrize(
    "step",
    [
        OneHotEncoder(),
        OneHotEncoder(drop="if_binary", min_frequency=30),
        OneHotEncoder(drop="first", max_categories=3),
        KBinsDiscretizer([4, 2, 3], strategy="uniform"),
        SplineTransformer(n_knots=2, degree=1),
        TargetEncoder(target_type="multiclass"),
        SimpleImputer(missing_values=2, strategy="most_frequent", add_indicator=True),
        MissingIndicator(missing_values=2),
        make_union(OneHotEncoder(), "passthrough", "drop"),
        make_column_transformer(
            (OneHotEncoder(), make_column_selector("1")),
            (make_pipeline(StandardScaler(), OneHotEncoder()), [True, False, True]),
            (StandardScaler(), []),
            ("drop", [0]),
            ("passthrough", slice("a", "a_1")),
            (StandardScaler(), [-1, 0]),
        ),
    ],
)
def test_an_output_changes_only_with_the_column_that_it_is_traced_to(step):
    step = clone(step).fit(CATEGORIES, np.arange(200) % 3)

    def transform_dense(X):
        outputs = step.transform(X)
        return outputs.toarray() if hasattr(outputs, "toarray") else outputs

    origins = trace_outputs(step)
    for index, name in enumerate(CATEGORIES):
        shifted = CATEGORIES.assign(**{name: np.roll(CATEGORIES[name], 1)})
        is_changed = (transform_dense(shifted) != transform_dense(CATEGORIES)).any(
            axis=0
        )
        assert_array_equal(origins == index, is_changed)


def test_inputs_with_the_names_of_components_are_not_taken_for_them():
    pool = [make_pipeline(PCA(), LogisticRegression())]
    renamed = FRAME.set_axis([f"pca{index}" for index in range(4)], axis=1)
    assert_allclose(compute_importances(pool, renamed), compute_importances(pool))


@pytest.mark.parametrize(
    ("make_selector", "make_model"),
    [
        (ExhaustiveEnsembleSelector, LGBMClassifier),
        (ExhaustiveEnsembleRegressor, LGBMRegressor),
    ],
)
def test_a_binary_feature_in_lightgbm_ranks_first(make_selector, make_model):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc")).assign(flag=y)
    target = np.where(rng.random(200) < 0.1, 1 - y, y)
    model = make_model(n_estimators=10, verbose=-1, n_jobs=1)
    selector = make_selector([make_pipeline(model)], cv=2).fit(X, target)
    gains = model.set_params(importance_type="gain").fit(X, target).feature_importances_
    assert_allclose(selector.feature_importances_, gains / gains.sum())
    assert selector.feature_importances_.argmax() == 3


X_dataset, y_dataset = make_dataset(200)
DATASET_FRAME = pd.DataFrame(X_dataset, columns=list("abcdefgh"))


def test_importances_map_through_pipelines():
    frame = DATASET_FRAME.assign(kind_of=np.where(y_dataset == 1, "a_1", "b"))
    tree = DecisionTreeClassifier(max_depth=2)
    encode = make_column_transformer(
        (OneHotEncoder(), ["kind_of"]), (StandardScaler(), ["a"])
    )
    assert (
        ExhaustiveEnsembleSelector([make_pipeline(encode, tree)])
        .fit(frame, y_dataset)
        .feature_importances_[-1]
        == 1
    )
    selecting_member = make_pipeline(StandardScaler(), SelectKBest(k=1), tree)
    assert (
        ExhaustiveEnsembleSelector([selecting_member])
        .fit(X_dataset[:, [7, 6, 0]], y_dataset)
        .feature_importances_[-1]
        == 1
    )


def make_planted_dataset(n_columns, n_classes=2):
    """Make the last three columns informative, with scales over eight orders."""
    X_scaled, labels = make_dataset(400, n_columns, n_classes)
    return X_scaled[:, ::-1] * 10.0 ** np.random.default_rng(0).uniform(
        -4, 4, n_columns
    ), labels


def make_scaled_pipeline(*steps):
    return make_pipeline(StandardScaler(), *steps)


@pytest.mark.parametrize(("n_columns", "n_classes"), [(10, 2), (60, 2), (10, 8)])
@pytest.mark.parametrize(
    "member",
    [
        make_scaled_pipeline(LogisticRegression()),
        make_scaled_pipeline(SVC()),
        make_scaled_pipeline(KNeighborsClassifier(25)),
        make_scaled_pipeline(PCA(), LogisticRegression()),
        LinearDiscriminantAnalysis(),
        GaussianNB(var_smoothing=0),
    ],
)
def test_planted_features_come_first_for_any_member(member, n_columns, n_classes):
    importances = (
        ExhaustiveEnsembleSelector([member], cv=3)
        .fit(*make_planted_dataset(n_columns, n_classes))
        .feature_importances_
    )
    assert importances[-3:].min() > importances[:-3].max()
    assert importances.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "convert", [np.asarray, sparse.csr_array, pd.DataFrame, np.ndarray.tolist]
)
def test_coefficients_count_times_the_standard_deviations(convert):
    X_scaled = X_dataset * np.arange(1, 9)
    member = make_pipeline(MaxAbsScaler(), LogisticRegression()).fit(
        convert(X_scaled), y_dataset
    )
    magnitudes = np.abs(member[-1].coef_[0]) * member[0].transform(X_scaled).std(axis=0)
    selector = ExhaustiveEnsembleSelector([member], cv="prefit").fit(
        convert(X_scaled), y_dataset
    )
    assert_allclose(selector.feature_importances_, magnitudes / magnitudes.sum())


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_an_estimate_sees_a_product_of_two_features(unit):
    values = unit * X_dataset[:, 4] * X_dataset[:, 6]
    regressor = ExhaustiveEnsembleRegressor([KNeighborsRegressor()]).fit(
        X_dataset[:, 3:], values
    )
    assert set(regressor.feature_importances_.argsort()[-2:]) == {1, 3}


def test_an_estimate_uses_only_the_members_columns_and_stores_no_samples():
    with_duplicate = DATASET_FRAME.assign(h=DATASET_FRAME["a"])
    selector = ExhaustiveEnsembleSelector(
        [GaussianNB().fit(with_duplicate[["h", "d"]], y_dataset)], cv="prefit"
    ).fit(with_duplicate, y_dataset)
    assert selector.feature_importances_[[7, 3]].sum() == pytest.approx(1)
    assert with_duplicate["h"][5].tobytes() not in pickle.dumps(selector)


def test_a_bagger_of_linear_and_opaque_members():
    for member in (LogisticRegression(), GaussianNB()):
        bagger = BaggingClassifier(member, 6, max_features=6, random_state=0).fit(
            DATASET_FRAME, y_dataset
        )
        importances = (
            ExhaustiveEnsembleSelector(bagger, cv="prefit")
            .fit(DATASET_FRAME, y_dataset)
            .feature_importances_
        )
        assert importances[:3].min() > importances[3:].max()


def test_a_threshold_around_a_fitted_model_has_its_importances():
    tree = DecisionTreeClassifier(max_depth=2).fit(X_dataset, y_dataset)
    member = FixedThresholdClassifier(FrozenEstimator(tree)).fit(X_dataset, y_dataset)
    assert_allclose(
        ExhaustiveEnsembleSelector([member], cv="prefit")
        .fit(X_dataset, y_dataset)
        .feature_importances_,
        tree.feature_importances_,
    )
