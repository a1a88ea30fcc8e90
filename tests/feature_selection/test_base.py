"""The parameters, metadata and tables that both estimators accept."""

import inspect
import re
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from subset_helpers import Ranker, Selector, for_both_estimators

from skdasde import cross_val_subsets

X, y = make_dataset(n_columns=5)
FRAME = pd.DataFrame(X, columns=list("abcde"))


@for_both_estimators
@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_the_splitter(make, routing):
    groups = np.arange(120) // 6
    for cv, splitter in [(GroupKFold(3), GroupKFold(3)), (3, StratifiedGroupKFold(3))]:
        expected = cross_val_score(
            GaussianNB(), X, y, groups=groups, cv=splitter
        ).mean()
        with config_context(enable_metadata_routing=routing):
            results = (
                make(cv=cv, scoring="accuracy").fit(X, y, groups=groups).cv_results_
            )
        assert results["mean_test_score"][0] == pytest.approx(expected)


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_fit_and_the_score(routing):
    weights = 1.0 + np.arange(120) % 5
    with config_context(enable_metadata_routing=True):
        model = GaussianNB().set_fit_request(sample_weight=True)
        scorer = make_scorer(recall_score).set_score_request(sample_weight=True)
        expected = cross_val_score(
            model, X, y, scoring=scorer, params={"sample_weight": weights}
        ).mean()
    for scoring in ("recall", scorer):
        with config_context(enable_metadata_routing=routing):
            selector = Selector(estimator=make_pipeline(model), scoring=scoring).fit(
                X, y, sample_weight=weights
            )
        assert selector.baseline_score_ == pytest.approx(expected)


def test_subsets_share_their_folds_and_model_seed():
    X_duplicates = np.c_[X[:, 0], X[:, 0]]
    selector = Selector(
        estimator=ExtraTreeClassifier(max_depth=2),
        cv=KFold(shuffle=True),
        random_state=None,
        max_features=1,
    )
    with pytest.warns(UserWarning, match="all zero"):
        first, second = selector.fit(X_duplicates, y).cv_results_["mean_test_score"]
    assert first == second


@for_both_estimators
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": SVC(kernel="precomputed")}, "precomputed"),
        ({"estimator": StandardScaler()}, "classifier or regressor"),
        ({"feature_groups": [[0, 1], [1]]}, "disjoint"),
        ({"feature_groups": [[]]}, "empty"),
        ({"feature_groups": {"a": [0]}}, "list of lists"),
        ({"always_keep": ["z"]}, "'z'"),
        ({"always_keep": [0, 1], "max_features": 1}, "always_keep"),
        ({"memory": "cache_directory", "random_state": None}, "integer random_state"),
    ],
)
def test_invalid_parameters_raise(make, settings, message):
    with pytest.raises(ValueError, match=message):
        make(**settings).fit(FRAME, y)


def test_ambiguous_and_oversized_tables():
    with pytest.raises(ValueError, match="name of one column and the index"):
        Selector(always_keep=[1]).fit(FRAME.set_axis(range(1, 6), axis=1), y)
    for make, n_features in [(Selector, 20_001), (Ranker, 5001)]:
        with pytest.raises(ValueError, match="limit"):
            make().fit(np.zeros((10, n_features)), np.arange(10) % 2)


@for_both_estimators
def test_a_failed_fit_clears_the_previous_results(make):
    estimator = make().fit(X, y)
    with pytest.raises(ValueError, match="one class"):
        estimator.fit(X, np.zeros(len(y)))
    assert not hasattr(estimator, "cv_results_")


@pytest.mark.parametrize("request_", [True, False, "other"])
def test_the_score_method_gets_its_requested_metadata(request_):
    params = {"sample_weight": 1.0 + np.arange(120) % 7}
    if request_ == "other":
        params["other"] = params["sample_weight"][::-1] ** 3
    with config_context(enable_metadata_routing=True):
        model = GaussianNB().set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=request_)
        expected = cross_val_score(model, X, y, params=params)
        selector = Selector(estimator=model, scoring=None).fit(X, y, **params)
        actual = cross_val_subsets(model, X, y, np.ones((1, 5)), params=params)
    assert_allclose(actual[0], expected)
    assert selector.baseline_score_ == pytest.approx(expected.mean())


@for_both_estimators
@pytest.mark.parametrize(
    "target",
    [np.c_[y, 1 - y], sparse.csr_array(np.c_[y, y]), pd.Series([[0, 1], [1]] * 60)],
    ids=["columns", "sparse", "lists"],
)
def test_multilabel_targets_raise(make, target):
    with pytest.raises(ValueError, match="Multilabel targets are not supported"):
        make().fit(X, target)
    with pytest.raises(ValueError, match="Multilabel targets are not supported"):
        cross_val_subsets(GaussianNB(), X, target, np.ones((1, 5)))


@for_both_estimators
def test_missing_targets_raise(make):
    with pytest.raises(ValueError, match="y is None"):
        make().fit(X, None)
    with pytest.raises(ValueError, match="missing value, first at row 7"):
        make().fit(X, pd.Series(y).mask(np.arange(120) == 7))


@for_both_estimators
def test_mixed_frames(make):
    frame = FRAME[["a", "d"]].assign(
        kind=pd.Categorical(np.where(X[:, 1] > 0.5, "p", "q")), day=pd.Timestamp(0)
    )
    frame.loc[4, "a"] = np.nan
    for numeric in (
        ["a", "d"],
        slice("a", "d"),
        make_column_selector(dtype_include="float"),
    ):
        steps = make_column_transformer(
            (SimpleImputer(), numeric), (OneHotEncoder(), ["kind"])
        )
        estimator = make(
            estimator=make_pipeline(steps, LogisticRegression()),
            always_keep=["day", "d"],
            cv=2,
        )
        selected = estimator.set_output(transform="pandas").fit_transform(frame, y)
        pd.testing.assert_frame_equal(selected, frame.loc[:, estimator.support_])
        assert estimator.support_[0] and estimator.feature_importances_[2] > 0


@for_both_estimators
@pytest.mark.parametrize("model", [GaussianNB(), DecisionTreeClassifier(max_depth=2)])
def test_dtypes_and_frame_libraries_do_not_change_results(make, model):
    clean = FRAME[["a", "b", "d"]].assign(
        b=FRAME["b"] > 0.5, d=FRAME["d"].round().astype(int)
    )
    make = partial(make, estimator=model, cv=2)
    expected = make().fit(clean.astype(float).to_numpy(), y)
    for variant in [
        clean.convert_dtypes(),
        clean.convert_dtypes(dtype_backend="pyarrow"),
        clean.astype(object),
        clean.astype({"d": "category", "a": str}),
        clean.set_axis(np.arange(120)[::-1]).set_axis([5, 1, 0], axis=1),
        pl.from_pandas(clean),
        pa.Table.from_pandas(clean),
    ]:
        actual = make().fit(variant, pd.Series(y, dtype="Int64"))
        assert_allclose(
            actual.cv_results_["mean_test_score"],
            expected.cv_results_["mean_test_score"],
        )
        assert_allclose(
            actual.transform(variant).astype(float),
            expected.transform(clean.astype(float).to_numpy()),
        )


@for_both_estimators
@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (
            FRAME.assign(c=FRAME["c"].astype(str).str.replace(".", ",")),
            "'c'.*decimal comma",
        ),
        (
            FRAME.assign(c=FRAME["c"].astype(object).mask(FRAME.index == 8, "#DIV/0!")),
            "'c'.*row 8.*DIV",
        ),
        (
            FRAME.mask(FRAME.index.to_series() == 7, axis=0).convert_dtypes(),
            "'a'.*row 7.*missing",
        ),
        (FRAME.assign(c=(FRAME["c"] * 1e6).map("{:,.2f}".format)), "'c'.*thousands"),
        (FRAME[[]], "no columns.*separator"),
        (FRAME.set_axis(list("abcda"), axis=1), "duplicate column names"),
    ],
)
def test_malformed_tables_raise_with_the_column_name(make, frame, message):
    with pytest.raises(ValueError, match=message):
        make().fit(frame, y)


@for_both_estimators
def test_transform_returns_the_configured_container(make):
    estimator = make(estimator=RidgeClassifier(), cv=2).fit(
        sparse.csr_array(X[:, :3]), y
    )
    assert sparse.issparse(estimator.transform(sparse.coo_array(X[:, :3])))
    estimator = make().fit(FRAME, y)
    expected = FRAME.loc[:, estimator.support_]
    assert isinstance(estimator.transform(FRAME), np.ndarray)
    for output, kind in [("pandas", pd.DataFrame), ("polars", pl.DataFrame)]:
        for frame in (FRAME, pl.from_pandas(FRAME), pa.Table.from_pandas(FRAME)):
            selected = estimator.set_output(transform=output).transform(frame)
            assert isinstance(selected, kind) and list(selected.columns) == list(
                expected
            )
            assert_array_equal(selected, expected)


@for_both_estimators
def test_multiindex_column_names(make):
    names = pd.MultiIndex.from_product([["x"], list("abcde")])
    estimator = make(
        always_keep=[("x", "e")], feature_groups=[[("x", "a"), ("x", "d")]]
    )
    assert estimator.fit(FRAME.set_axis(names, axis=1), y).support_[[0, 3, 4]].all()


@pytest.mark.parametrize(
    ("estimator", "n_features", "stage"),
    [
        (Selector(max_features=3), 20, "Searching subsets"),
        (Selector(estimator=LogisticRegression(), cv=2), 10, "Screening subsets"),
        (Ranker(), 8, "Scoring subsets"),
        (Ranker(), 70, "Scoring subsets"),
    ],
)
def test_the_progress_bar_names_its_stage_and_ends_full(
    estimator, n_features, stage, capsys
):
    clone(estimator).set_params(verbose=1).fit(*make_dataset(60, n_features))
    bars = [line.split("\r")[-1] for line in capsys.readouterr().err.split("\n")[:-1]]
    assert all(": 100%" in bar for bar in bars)
    assert any(bar.startswith(stage) for bar in bars)


@pytest.mark.filterwarnings("ignore:max_time stopped", "ignore:No feature has")
def test_the_progress_bar_of_a_truncated_search_is_not_full(capsys):
    Selector(max_time=0, verbose=1).fit(X, y)
    assert "1/31" in capsys.readouterr().err.split("\r")[-1]


@for_both_estimators
def test_each_parameter_and_attribute_has_a_docstring_entry(make):
    estimator = make().fit(FRAME, y)
    public_names = {name for name in vars(estimator) if not name.startswith("_")}
    assert (
        set(re.findall(r"^(\w+) : ", inspect.getdoc(estimator), re.M)) >= public_names
    )
