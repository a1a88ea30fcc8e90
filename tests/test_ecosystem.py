"""The four estimators among other libraries' tools, and on bad input."""

import numpy as np
import pandas as pd
import pytest
from helpers import make_classifiers, make_dataset
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from optional_libraries import (
    QUIET_CATBOOST,
    catboost,
    imblearn,
    requires_imblearn,
)
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.model_selection import TunedThresholdClassifierCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_html_repr
from xgboost import XGBClassifier

from skdasde import (
    AntColonyEnsembleSelector,
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleSelector,
)
from skdasde._utils import base

SELECTORS = [ExhaustiveEnsembleSelector, AntColonyEnsembleSelector]
TRANSFORMERS = [CoveringArrayFeatureSelector, CAVariableImportance]
ALL = [
    *(selector(make_classifiers()[:3]) for selector in SELECTORS),
    *(transformer(GaussianNB()) for transformer in TRANSFORMERS),
]
COLUMNS = ["log p", "b", "c", "d"]
X, y = make_dataset(n_columns=4)
X_train, y_train = make_dataset(n_columns=4, seed=1)
FRAME = pd.DataFrame(X, columns=COLUMNS)
FRAME_TRAIN = pd.DataFrame(X_train, columns=COLUMNS)


def make_boosters():
    estimators = [
        XGBClassifier(n_estimators=4, max_depth=2, n_jobs=1),
        LGBMClassifier(n_estimators=9, verbose=-1, n_jobs=1),
    ]
    if catboost:
        estimators.append(catboost.CatBoostClassifier(iterations=6, **QUIET_CATBOOST))
    return estimators


@pytest.mark.parametrize("transformer", TRANSFORMERS)
@pytest.mark.parametrize("selector", SELECTORS)
def test_pipelines_of_both(transformer, selector):
    trees = [
        DecisionTreeClassifier(max_depth=depth, random_state=0) for depth in (1, 2, 3)
    ]
    pipeline = make_pipeline(transformer(GaussianNB()), selector(trees)).fit(FRAME, y)
    assert [step.feature_importances_.argmax() for step in pipeline] == [0, 0]
    pool = [tree.fit(pipeline[0].transform(FRAME_TRAIN), y_train) for tree in trees]
    frozen = make_pipeline(FrozenEstimator(pipeline[0]), selector(pool))
    assert cross_val_score(frozen, FRAME, y, cv=2, error_score="raise").min() > 0.65
    with pytest.raises(ValueError, match="expects"):
        make_pipeline(transformer(GaussianNB(), max_features=1), selector(pool)).fit(
            FRAME, y
        )


@pytest.mark.parametrize("selector", SELECTORS)
def test_boosters_as_members(selector):
    member_columns = ["c", "log p"]
    pool = [
        model.fit(FRAME_TRAIN[member_columns], y_train) for model in make_boosters()
    ]
    result = selector(pool, min_size=2, final_estimator=None).fit(FRAME, y)
    expected = np.mean(
        [model.predict_proba(FRAME[member_columns]) for model in pool], axis=0
    )
    assert_allclose(result.predict_proba(FRAME), expected, atol=1e-7)
    assert result.feature_importances_[[1, 3]].sum() == 0


@pytest.mark.parametrize("selector", SELECTORS)
def test_unfitted_boosters_get_the_weights(selector):
    weights = 1.0 + 4 * y
    result = selector(
        make_boosters(), min_size=len(make_boosters()), final_estimator=None
    )
    result.fit(FRAME, y, sample_weight=weights)
    pool = [model.fit(FRAME, y, sample_weight=weights) for model in make_boosters()]
    expected = np.mean([model.predict_proba(FRAME) for model in pool], axis=0)
    assert_allclose(result.predict_proba(FRAME), expected, atol=1e-7)


@pytest.mark.parametrize("model", make_boosters())
def test_boosters_as_wrapped_models(model):
    result = CoveringArrayFeatureSelector(model, scoring="neg_log_loss", cv=2).fit(
        FRAME, y
    )
    X_selected = FRAME.loc[:, result.support_]
    assert result.best_score_ == pytest.approx(
        cross_val_score(model, X_selected, y, scoring="neg_log_loss", cv=2).mean()
    )


@requires_imblearn
@pytest.mark.parametrize("estimator", ALL)
def test_inside_other_tools(estimator):
    steps = [estimator] if hasattr(estimator, "predict") else [estimator, GaussianNB()]
    model = imblearn.pipeline.make_pipeline(
        imblearn.over_sampling.RandomOverSampler(random_state=0), *map(clone, steps)
    )
    for outer in (
        TunedThresholdClassifierCV(model, cv=2),
        CalibratedClassifierCV(model, cv=2),
    ):
        assert outer.fit(X, y).score(X_train, y_train) > 0.7
    result = permutation_importance(model.fit(X, y), X, y, n_repeats=2, random_state=0)
    assert result.importances_mean.argmax() == 0
    assert type(estimator).__name__ in estimator_html_repr(model)


@pytest.mark.parametrize("estimator", ALL)
def test_html_repr_links_to_the_built_manual(estimator, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "REFERENCE_DIRECTORY", tmp_path)
    page = tmp_path / f"skdasde.{type(estimator).__name__}.html"
    assert page.name not in estimator_html_repr(estimator)
    page.touch()
    assert f'href="{page.as_uri()}"' in estimator_html_repr(estimator)


def test_select_from_model():
    for inner in (
        CAVariableImportance(GaussianNB()),
        ExhaustiveEnsembleSelector(make_classifiers()[2:3]),
    ):
        assert SelectFromModel(inner, max_features=1).fit(X, y).get_support()[0]


@pytest.mark.parametrize("estimator", ALL)
def test_every_parameter_is_checked(estimator):
    for name in estimator.get_params(deep=False):
        with pytest.raises((ValueError, TypeError), match=name):
            clone(estimator).set_params(**{name: 1j}).fit(X, y)


@pytest.mark.parametrize("estimator", ALL)
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": y[1:]}, "X has 120 rows and y has 119"),
        ({"y": 0 * y}, "one class"),
        ({"y": pd.Series(y).astype(str).mask(y == 1)}, "y contains NaN"),
        ({"y": np.array([1, "a"] * 60, object)}, "mixes text"),
        ({"y": y, "sample_weight": y}, "one class"),
        ({"y": y, "sample_weight": -1 - y}, "sample_weight"),
        ({"y": y, "groups": np.where(y, np.nan, 1)}, "empty scaffold"),
        ({"y": y, "groups": y[1:]}, "groups has 119"),
    ],
)
def test_bad_data(estimator, data, message):
    with pytest.raises(ValueError, match=message):
        clone(estimator).fit(X, **data)
