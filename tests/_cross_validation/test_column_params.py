"""Parameters that refer to columns, compared with models configured for the subset."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from optional_libraries import (
    QUIET_CATBOOST,
    catboost,
    imblearn,
    requires_catboost,
    requires_imblearn,
)
from sklearn import config_context
from sklearn.compose import (
    ColumnTransformer,
    TransformedTargetRegressor,
    make_column_selector,
)
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    BaggingRegressor,
    HistGradientBoostingRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from subset_helpers import Selector, select_columns
from xgboost import XGBRegressor

from skdasde import cross_val_subsets

# The boosters warn about parameter aliases, and about arrays without feature names.
pytestmark = pytest.mark.filterwarnings(
    "ignore:::lightgbm", "ignore:.*eval_set.*", "ignore:X does not have valid feature"
)

rng = np.random.default_rng(0)
# Columns a and c are category codes. The target rises with b and falls with d.
FRAME = pd.DataFrame(
    {
        "a": rng.integers(3, size=200),
        "b": rng.normal(size=200),
        "c": rng.integers(8, size=200),
        "d": rng.normal(size=200),
    }
)
X = FRAME.to_numpy()
y = X[:, 1] - X[:, 3] + 2 * (X[:, 2] % 2) + 0.3 * rng.normal(size=200)
BCD = [0, 1, 1, 1]
BD = [0, 1, 0, 1]

Hist = partial(HistGradientBoostingRegressor, max_iter=4, max_depth=2)
Tree = partial(DecisionTreeRegressor, max_depth=3, random_state=0)
XGB = partial(XGBRegressor, n_estimators=4, max_depth=2, n_jobs=1)
LGBM = partial(
    LGBMRegressor, n_estimators=4, n_jobs=1, verbose=-1, min_data_per_group=3
)


def make_catboost(**params):
    return catboost and catboost.CatBoostRegressor(
        iterations=3, **QUIET_CATBOOST, **params
    )


catboost_case = partial(pytest.param, marks=requires_catboost)


def assert_remapped(model, subset_model, X_input, mask, target=y):
    expected = cross_val_score(
        subset_model, select_columns(X_input, mask), target, cv=2, error_score="raise"
    )
    actual = cross_val_subsets(
        model, X_input, target, [mask], cv=2, error_score="raise"
    )
    assert_allclose(actual[0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "name", "X_input", "original", "for_bcd", "for_bd"),
    [
        (Hist, "categorical_features", X, [0, 2], [1], None),
        (Hist, "categorical_features", X, (0, 2), [1], None),
        (Hist, "categorical_features", X, np.array([1, 0, 1, 0], bool), [1], None),
        (Hist, "categorical_features", FRAME, ["a", "c"], ["c"], None),
        (Hist, "monotonic_cst", X, [0, -1, 0, 1], [-1, 0, 1], [-1, 1]),
        (Hist, "monotonic_cst", FRAME, {"a": 1, "c": -1}, {"c": -1}, None),
        (Tree, "monotonic_cst", X, [0, -1, 0, 0], [-1, 0, 0], [-1, 0]),
        (XGB, "monotone_constraints", X, (0, -1), (-1,), (-1,)),
        (XGB, "monotone_constraints", X, (1,), None, None),
        (XGB, "monotone_constraints", X, "(0,0,0,1)", (0, 0, 1), (0, 1)),
        (XGB, "monotone_constraints", FRAME, {"a": 1, "c": -1}, {"c": -1}, None),
        (
            partial(XGB, enable_categorical=True),
            "feature_types",
            X,
            list("cqcq"),
            list("qcq"),
            list("qq"),
        ),
        (LGBM, "monotone_constraints", X, [0, -1, 0, 1], [-1, 0, 1], [-1, 1]),
        (LGBM, "mc", X, "0,-1,0,1", [-1, 0, 1], [-1, 1]),
        (LGBM, "categorical_feature", X, [0, 2], [1], None),
        (LGBM, "cat_feature", X, "0,2", "1", None),
        catboost_case(make_catboost, "cat_features", FRAME, (0, 2), (1,), None),
        catboost_case(make_catboost, "cat_features", FRAME, ("a", "c"), ("c",), None),
        catboost_case(
            make_catboost, "monotone_constraints", X, "(0,-1,0,1)", "(-1,0,1)", "(-1,1)"
        ),
        catboost_case(
            make_catboost, "monotone_constraints", X, "0:1,2:-1", "1:-1", None
        ),
    ],
)
def test_column_parameters_are_remapped(make, name, X_input, original, for_bcd, for_bd):
    for mask, value in [(BCD, for_bcd), (BD, for_bd)]:
        subset_model = make() if value is None else make(**{name: value})
        assert_remapped(make(**{name: original}), subset_model, X_input, mask)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline(SimpleImputer(), StandardScaler(), model),
        lambda model: make_pipeline(make_pipeline(StandardScaler()), None, model),
        lambda model: TransformedTargetRegressor(model, transformer=StandardScaler()),
        lambda model: VotingRegressor([("tree", model), ("ridge", Ridge())]),
        lambda model: BaggingRegressor(model, 2, random_state=0),
        lambda model: GridSearchCV(model, {"max_depth": [1, 2]}, cv=2),
        lambda model: StackingRegressor(
            [("tree", model)], Tree(monotonic_cst=[1]), cv=2
        ),
    ],
)
def test_parameters_of_nested_estimators_are_remapped(wrap):
    model = wrap(Tree(monotonic_cst=[0, -1, 0, 0]))
    before = repr(model)
    assert_remapped(model, wrap(Tree(monotonic_cst=[-1, 0, 0])), X, BCD)
    assert repr(model) == before


def test_a_parameter_for_generated_columns_is_unchanged():
    model = make_pipeline(PCA(2), Tree(monotonic_cst=[1, -1]))
    assert_remapped(model, model, X, BCD)


def make_encoding_pipeline(selection, encoder=None, model=None, **options):
    encoder = encoder or OneHotEncoder(sparse_output=False)
    step = ColumnTransformer(
        [("codes", encoder, selection)], remainder="passthrough", **options
    )
    return make_pipeline(step, model or Ridge())


@pytest.mark.parametrize(
    ("X_input", "selection"),
    [
        (X, [0, 2]),
        (X, [-4, -2]),
        (X, slice(0, 3, 2)),
        (X, [True, False, True, False]),
        (FRAME, np.array([0, 2])),
        (FRAME, pd.Index(["a", "c"])),
        (FRAME, make_column_selector(dtype_include="integer")),
    ],
)
def test_column_transformers_and_their_encoders_are_remapped(X_input, selection):
    def make_encoder(*categories):
        return OneHotEncoder(categories=list(categories), sparse_output=False)

    model = make_encoding_pipeline(selection, make_encoder(np.arange(3), np.arange(8)))
    assert_remapped(
        model, make_encoding_pipeline([1], make_encoder(np.arange(8))), X_input, BCD
    )
    assert_remapped(model, Ridge(), X_input, BD)


def test_a_scalar_selection_stays_one_dimensional():
    as_column = FunctionTransformer(lambda vector: vector[:, None] ** 2)
    assert_remapped(
        make_encoding_pipeline(2, as_column),
        make_encoding_pipeline(1, as_column),
        X,
        BCD,
    )
    assert_remapped(make_encoding_pipeline(2, as_column), Ridge(), X, BD)


def test_parameters_after_a_column_transformer_are_remapped():
    def make_model(selection, categorical):
        booster = Hist(categorical_features=categorical)
        pipeline = make_encoding_pipeline(selection, OrdinalEncoder(), booster)
        return pipeline.set_output(transform="pandas")

    subset_model = make_model(["c"], [0])
    assert_remapped(make_model(["a", "c"], [0, 1]), subset_model, FRAME, BCD)
    assert_remapped(
        make_model(["a", "c"], ["codes__a", "codes__c"]), subset_model, FRAME, BCD
    )


@pytest.mark.parametrize(
    ("name_format", "name"),
    [
        (False, "c"),
        (True, "remainder__c"),
        ("{feature_name}", "c"),
        ("{feature_name}-{transformer_name}", "c-remainder"),
        (lambda transformer_name, feature_name: feature_name.upper(), "C"),
    ],
)
@pytest.mark.parametrize(
    "encoder", [OrdinalEncoder(), OneHotEncoder(sparse_output=False)]
)
def test_names_are_remapped_in_any_output_format(name_format, name, encoder):
    def make_model(categorical):
        booster = Hist(categorical_features=categorical)
        pipeline = make_encoding_pipeline(
            ["a"], encoder, booster, verbose_feature_names_out=name_format
        )
        return pipeline.set_output(transform="pandas")

    assert_remapped(make_model([name]), make_model([name]), FRAME, [1, 1, 1, 0])
    assert_remapped(make_model([name]), make_model(None), FRAME, [1, 1, 0, 1])


def test_names_that_are_generated_from_indices_are_rejected():
    model = make_pipeline(StandardScaler(), Hist(categorical_features=["x2"]))
    with pytest.raises(ValueError, match=r"categorical_features of Hist.*name 'x2'"):
        cross_val_subsets(model.set_output(transform="pandas"), X, y, [BCD])


@pytest.mark.parametrize(
    ("final_estimator", "for_bcd"),
    [
        (Hist(categorical_features=[2, 4]), Hist(categorical_features=[3])),
        (Tree(monotonic_cst=[1, 1, 0, -1, 0, 1]), Tree(monotonic_cst=[1, 1, -1, 0, 1])),
        (make_encoding_pipeline([2]), Ridge()),
    ],
)
def test_a_final_estimator_with_passthrough_is_remapped(final_estimator, for_bcd):
    members = [("ridge", Ridge()), ("dropped", "drop"), ("stump", Tree(max_depth=1))]
    make_stack = partial(StackingRegressor, members, cv=2, passthrough=True)
    assert_remapped(make_stack(final_estimator), make_stack(for_bcd), X, BCD)


def test_indices_after_an_unknown_number_of_class_columns_are_rejected():
    final_estimator = DecisionTreeClassifier(monotonic_cst=[1, 0, 1, 0, 0])
    members = [("linear", LogisticRegression())]
    stack = StackingClassifier(members, final_estimator, passthrough=True)
    with pytest.raises(ValueError, match=r"monotonic_cst of .*past StackingClassifier"):
        cross_val_subsets(stack, X, y > 1, [BCD])


def test_bin_counts_are_remapped():
    def make_binning(n_bins):
        return make_pipeline(KBinsDiscretizer(n_bins, strategy="uniform"), Ridge())

    assert_remapped(make_binning([2, 3, 8, 5]), make_binning([3, 8, 5]), X, BCD)


@requires_imblearn
def test_sampler_parameters_are_remapped():
    def make_sampling(columns):
        sampler = imblearn.over_sampling.SMOTENC(columns, random_state=0)
        return imblearn.pipeline.make_pipeline(sampler, LogisticRegression())

    assert_remapped(make_sampling([0, 2]), make_sampling([1]), X, BCD, target=y > 2)


def test_the_refitted_estimator_is_remapped():
    selector = Selector(
        estimator=Hist(categorical_features=[0, 2]), max_features=2, cv=2
    )
    assert selector.fit(X, 1.0 * (X[:, 2] % 2) + 0.5 * X[:, 3]).support_[2:].all()
    assert selector.estimator_.is_categorical_.tolist() == [True, False]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Hist(interaction_cst=[[0, 1]]), "interaction_cst of HistGradient"),
        (XGB(interaction_constraints="[[0, 1]]"), "interaction_constraints of XGB"),
        (LGBM(feature_contri=[1, 1, 0, 1]), "feature_contri of LGBM"),
        (LGBM(fp=[1, 1, 0, 1]), "fp of LGBM"),
        catboost_case(
            make_catboost(ignored_features=(0,)),
            "ignored_features of CatBoost",
            id="catboost",
        ),
        (KNeighborsRegressor(metric_params={"w": np.ones(4)}), "metric_params"),
        (Hist(categorical_features=[4]), "index 4"),
        (XGB(monotone_constraints=(0,) * 5), "5 values, for 4 columns"),
        (XGB(monotone_constraints="up"), "monotone_constraints of XGB"),
        (
            make_pipeline(SelectKBest(k=2), Tree(monotonic_cst=[1, 0])),
            "monotonic_cst of DecisionTreeRegressor.*past SelectKBest",
        ),
        (
            make_encoding_pipeline([0], model=Hist(categorical_features=[0])),
            "past ColumnTransformer",
        ),
        (
            BaggingRegressor(Tree(monotonic_cst=[1, 0]), max_features=2),
            "past BaggingRegressor",
        ),
        (
            GridSearchCV(Tree(), {"monotonic_cst": [None, [0, 1, 0, 0]]}),
            "monotonic_cst in a parameter grid",
        ),
    ],
)
def test_an_unsupported_parameter_raises_with_its_name(model, message):
    with pytest.raises(ValueError, match=message):
        cross_val_subsets(model, X, y, [BCD])


def test_indices_are_untracked_after_an_imputer_drops_a_column():
    model = make_pipeline(SimpleImputer(), Tree(monotonic_cst=[0, 1, 0]))
    with pytest.raises(ValueError, match="past SimpleImputer"):
        cross_val_subsets(model, X * [np.nan, 1, 1, 1], y, [BCD])


class ValidatingRidge(Ridge):
    """Takes validation data under a custom name, and corrects its intercept on it."""

    def fit(self, X, y, holdout):
        super().fit(X, y)
        self.intercept_ += np.mean(holdout[1] - self.predict(holdout[0]))
        return self


@pytest.mark.parametrize("X_input", [X, FRAME], ids=["array", "frame"])
@pytest.mark.parametrize(
    ("model", "make_params"),
    [
        (LGBM(early_stopping_round=1), lambda *pair: {"eval_set": [pair]}),
        (
            XGB(early_stopping_rounds=1),
            lambda *pair: {"eval_set": [pair, pair], "verbose": False},
        ),
        catboost_case(make_catboost(), lambda *pair: {"eval_set": pair}, id="catboost"),
        (ValidatingRidge(), lambda *pair: {"holdout": pair}),
        (
            Pipeline([("model", LGBM(early_stopping_round=1))]),
            lambda *pair: {"model__eval_set": [pair]},
        ),
    ],
)
def test_validation_data_gets_the_columns_of_the_subset(model, make_params, X_input):
    subset = select_columns(X_input, BD)
    params = make_params(subset[150:], y[150:])
    expected = cross_val_score(model, subset[:150], y[:150], cv=2, params=params)
    params = make_params(X_input[150:], y[150:])
    actual = cross_val_subsets(model, X_input[:150], y[:150], [BD], cv=2, params=params)
    assert_allclose(actual[0], expected, rtol=1e-6)


def test_routed_validation_data_reaches_the_refitted_estimator():
    with config_context(enable_metadata_routing=True):
        model = LGBM(early_stopping_round=1).set_fit_request(eval_set=True)
        selector = Selector(estimator=model, max_features=1, cv=2)
        selector.fit(X[:150], X[:150, 3], eval_set=[(X[150:], X[150:, 3])])
    assert selector.support_[3]
    assert selector.estimator_.best_iteration_ == 4


TRANSFORMED_INPUT_CASES = [
    (
        make_encoding_pipeline([0], StandardScaler())[0],
        make_encoding_pipeline([], StandardScaler())[0],
    ),
    (
        make_encoding_pipeline([3], StandardScaler())[0],
        make_encoding_pipeline([2], StandardScaler())[0],
    ),
    (PCA(2), PCA(2)),
]


def assert_validation_data_remapped(make_model, steps, x_key, y_key):
    def compute_scores(function, step, X_input, *masks):
        params = {x_key: X_input[150:], y_key: y[150:]}
        options = {"cv": 2, "params": params, "error_score": "raise"}
        return function(make_model(step), X_input[:150], y[:150], *masks, **options)

    expected = compute_scores(cross_val_score, steps[1], X[:, 1:])
    assert_allclose(compute_scores(cross_val_subsets, steps[0], X, [BCD])[0], expected)


def make_early_stopping():
    return Hist(max_iter=30, learning_rate=0.5, early_stopping=True, n_iter_no_change=1)


@pytest.mark.skipif(
    not Pipeline([]).transform_input,
    reason="X_val is transformed from scikit-learn 1.10.",
)
@pytest.mark.parametrize("steps", TRANSFORMED_INPUT_CASES)
def test_validation_data_that_a_pipeline_transforms_by_default_is_remapped(steps):
    def make_model(step):
        return Pipeline([("first", step), ("model", make_early_stopping())])

    assert_validation_data_remapped(make_model, steps, "model__X_val", "model__y_val")


@pytest.mark.parametrize("steps", TRANSFORMED_INPUT_CASES)
@pytest.mark.parametrize("key", ["X_val", "holdout"])
def test_validation_data_in_transform_input_is_remapped_under_any_alias(steps, key):
    def make_model(step):
        booster = make_early_stopping().set_fit_request(X_val=key, y_val=True)
        return make_pipeline(step, booster, transform_input=["X_val"])

    with config_context(enable_metadata_routing=True):
        assert_validation_data_remapped(make_model, steps, key, "y_val")


@pytest.mark.parametrize("key", ["categorical_feature", "codes"])
def test_routed_categorical_features_are_remapped_in_a_meta_estimator(key):
    with config_context(enable_metadata_routing=True):
        booster = LGBM().set_fit_request(categorical_feature=key)
        model = VotingRegressor([("ridge", Ridge()), ("booster", booster)])
        expected = cross_val_score(model, X[:, 1:], y, cv=2, params={key: [1]})
        actual = cross_val_subsets(model, X, y, [BCD], cv=2, params={key: [0, 2]})
    assert_allclose(actual[0], expected)


def test_categorical_features_in_fit_are_remapped():
    expected = cross_val_score(LGBM(), X[:, 1:], y, params={"categorical_feature": [1]})
    actual = cross_val_subsets(
        LGBM(), X, y, [BCD], params={"categorical_feature": [0, 2]}
    )
    assert_allclose(actual[0], expected)


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        catboost_case(
            make_catboost(),
            {"eval_set": catboost and catboost.Pool(X, y)},
            "eval_set holds a Pool",
            id="catboost",
        ),
        (LGBM(), {"eval_set": [(X[:, :3], y)]}, "eval_set has 3 columns"),
        (LGBM(), {"feature_name": list("abcd")}, "feature_name of LGBM"),
        (
            make_pipeline(PCA(2), LGBM()),
            {"lgbmregressor__eval_set": [(X[:, :2], y)]},
            "transform_input",
        ),
    ],
)
def test_unsupported_fit_parameters_raise(model, params, message):
    with pytest.raises(ValueError, match=message):
        cross_val_subsets(model, X, y, [BCD], params=params)
