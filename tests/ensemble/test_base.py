"""What the four estimators share: compact copies, parameters, clones and HTML."""

import inspect
import pickle
import re
from html import unescape

import joblib
import pandas as pd
import pytest
from helpers import fit_classifiers, make_classifiers, make_dataset, make_predictions
from numpy.testing import assert_allclose
from optional_libraries import imblearn, requires_imblearn
from pandas.testing import assert_frame_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_html_repr

import skdasde
from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)

X, y = make_dataset(200)
X_train, y_train = make_dataset(200, seed=1)
FRAME, FRAME_TRAIN = (
    pd.DataFrame(data, columns=list("abcdefgh")) for data in (X, X_train)
)


def make_selector(forest, size):
    return ExhaustiveEnsembleSelector(forest, cv="prefit", min_size=size, max_size=size)


def count_pickled_bytes(selector):
    return len(pickle.dumps(selector.fit(X, y).compact()))


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    "forest",
    [
        BaggingClassifier(n_estimators=6, bootstrap_features=True, random_state=0),
        # A bagger counts the votes of these members, and ignores their margins.
        BaggingClassifier(SVC(), 6, max_features=4, random_state=0),
        # The trees do not know the names, and so the order, of the forest's columns.
        RandomForestClassifier(6, random_state=0),
    ],
)
def test_a_clone_of_a_compact_forest_has_the_same_members(forest, frozen):
    forest = clone(forest).fit(FRAME_TRAIN[list("hgfedcba")], y_train)
    selector = make_selector(FrozenEstimator(forest) if frozen else forest, 3)
    compact = pickle.loads(pickle.dumps(selector.fit(FRAME, y).compact().compact()))
    actual = clone(compact).fit(FRAME, y)
    assert_allclose(actual.member_scores_, selector.member_scores_[selector.support_])
    assert_allclose(actual.predict_proba(FRAME), selector.predict_proba(FRAME))
    assert len(forest.estimators_) == forest.n_estimators == 6
    assert type(forest).__name__ in estimator_html_repr(compact)


@pytest.mark.parametrize("cloned", [False, True])
@pytest.mark.parametrize("requester", ["selector", "forest"])
def test_a_metadata_request_does_not_retain_the_pool(requester, cloned):
    forest = RandomForestClassifier(30, random_state=0).fit(X_train, y_train)
    expected = count_pickled_bytes(make_selector(forest, 1))
    selector = make_selector(forest, 1)
    with config_context(enable_metadata_routing=True):
        owner = selector if requester == "selector" else forest
        owner.set_score_request(sample_weight=True)
    selector = clone(selector) if cloned else selector
    assert (
        count_pickled_bytes(selector) < 1.5 * expected < len(pickle.dumps(forest)) / 4
    )


def test_a_compact_selector_keeps_its_metadata_requests():
    selector = make_selector(RandomForestClassifier(3, random_state=0).fit(X, y), 1)
    with config_context(enable_metadata_routing=True):
        compact = selector.set_score_request(sample_weight="weight").fit(X, y).compact()
        assert compact.get_metadata_routing().consumes("score", ["weight"]) == {
            "weight"
        }


def test_out_of_bag_predictions_are_dropped():
    forest = RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, y)
    compact = make_selector(forest, 1).fit(X, y).compact()
    assert b"oob_decision_function_" not in pickle.dumps(compact)


@requires_imblearn
def test_the_pipelines_of_a_balanced_forest_are_pruned():
    forest = imblearn.ensemble.BalancedRandomForestClassifier(30, random_state=0)
    selector = make_selector(forest.fit(X_train, y_train), 1)
    assert count_pickled_bytes(selector) < len(pickle.dumps(forest)) / 5


def test_grid_search_does_not_modify_a_fitted_pool():
    pool = fit_classifiers()
    before = joblib.hash(pool[:3])  # A k-d tree counts its own queries.
    grid = {
        "n_ants": [2, 4],
        "alpha": [0, 1],
        "beta": [2],
        "evaporation_rate": [0.1, 0.5],
    }
    search = GridSearchCV(
        AntColonyEnsembleSelector(pool), grid, cv=2, error_score="raise"
    )
    selected = search.fit(X, y).best_estimator_.estimators_
    assert all(any(estimator is member for member in pool) for estimator in selected)
    assert (
        cross_val_score(
            ExhaustiveEnsembleSelector(list(zip("abcd", pool, strict=True))), X, y
        ).min()
        > 0.7
    )
    assert joblib.hash(pool[:3]) == before


def test_a_grid_over_pools_needs_frozen_members():
    search = GridSearchCV(
        ExhaustiveEnsembleSelector([], cv="prefit"), {}, cv=2, error_score="raise"
    )
    with pytest.raises(ValueError, match="FrozenEstimator"):
        search.set_params(param_grid={"estimators": [fit_classifiers()]}).fit(X, y)
    frozen = [FrozenEstimator(member) for member in fit_classifiers()]
    assert (
        search.set_params(param_grid={"estimators": [frozen]}).fit(X, y).best_score_
        > 0.7
    )


def test_member_parameters():
    pool = [("tree", DecisionTreeClassifier()), ("nb", GaussianNB())]
    selector = ExhaustiveEnsembleSelector(pool).set_params(
        tree__max_depth=1, nb=LogisticRegression(max_iter=7), n_top=2
    )
    assert (
        selector.get_params()["tree__max_depth"] == 1 and pool[0][1].max_depth is None
    )
    assert selector.get_params()["nb__max_iter"] == 7
    with pytest.raises(ValueError, match="no effect"):
        ExhaustiveEnsembleSelector(fit_classifiers()).set_params(
            logisticregression__max_iter=2
        )
    with pytest.raises(ValueError, match="no effect"):
        ExhaustiveEnsembleSelector(RandomForestClassifier(2).fit(X, y)).set_params(
            estimators__max_depth=2
        )


def list_html_labels(estimator):
    """Return the text of each box and label in scikit-learn's HTML diagram."""
    html = estimator_html_repr(estimator).partition("</style>")[2]
    return [unescape(text).strip() for text in re.findall(r">([^<>]+)<", html)]


@pytest.mark.parametrize("is_fitted", [False, True])
def test_the_html_marks_the_selected_members(is_fitted):
    members = fit_classifiers() if is_fitted else make_classifiers()
    pool = list(zip(["m0", "m1", "m2", "m3"], members, strict=True))
    selector = ExhaustiveEnsembleSelector(
        pool, min_size=2, max_size=2, final_estimator=GaussianNB()
    )
    assert {"m0", "m1", "m2", "m3", "final_estimator"} <= set(
        list_html_labels(selector)
    )
    labels = list_html_labels(selector.fit(X, y))
    for (name, _), is_selected in zip(pool, selector.support_, strict=True):
        assert (f"{name}: selected" in labels) == is_selected
        assert (name in labels) != is_selected


def test_the_html_shows_classes_that_were_passed_for_instances():
    selector = ExhaustiveEnsembleSelector([GaussianNB], final_estimator=GaussianNB)
    assert "GaussianNB" in selector._repr_html_()


def test_a_subclass_may_set_a_parameter_as_a_class_attribute():
    class FixedAlphaColony(AntColonyEnsembleSelector):
        alpha = 2.0

    params = {"estimators": "precomputed", "max_iter": 2, "random_state": 0}
    colony = FixedAlphaColony(**params)
    del colony.alpha
    expected = AntColonyEnsembleSelector(alpha=2.0, **params).fit(*make_predictions())
    assert colony.fit(*make_predictions()).history_.equals(expected.history_)


def test_the_html_summarizes_a_large_pool():
    forest = RandomForestClassifier(40, random_state=0).fit(X_train, y_train)
    selector = AntColonyEnsembleSelector(forest, min_size=15, max_size=15, max_iter=1)
    labels = list_html_labels(selector.fit(X, y))
    assert sum(label.endswith(": selected") for label in labels) == 6
    assert {"34 more", "9 selected"} <= set(labels)


@pytest.mark.parametrize("is_precomputed", [False, True])
def test_the_html_escapes_member_names(is_precomputed):
    name = '<b title="R&D">dose</b>'
    if is_precomputed:
        selector = ExhaustiveEnsembleSelector("precomputed").fit(
            pd.DataFrame({name: y}), y
        )
    else:
        selector = ExhaustiveEnsembleSelector([(name, GaussianNB())]).fit(X, y)
    assert "<b title" not in estimator_html_repr(selector)
    assert f"{name}: selected" in list_html_labels(selector)


@pytest.mark.parametrize("name", ["results_", "history_"])
def test_a_table_is_a_new_frame_of_the_latest_fit(name):
    selector = AntColonyEnsembleSelector(fit_classifiers(), random_state=0)
    assert not hasattr(selector, name)
    table = getattr(selector.fit(X, y), name)
    expected = table.copy()
    table.iloc[0, 1] = -1
    assert_frame_equal(getattr(selector, name), expected)
    with pytest.raises(ValueError, match="n_top"):
        selector.set_params(n_top=0).fit(X, y)
    assert not hasattr(selector, name)


@pytest.mark.parametrize(
    "selector_type",
    [
        AntColonyEnsembleRegressor,
        AntColonyEnsembleSelector,
        ExhaustiveEnsembleRegressor,
        ExhaustiveEnsembleSelector,
    ],
)
def test_each_parameter_and_attribute_has_a_docstring_entry(selector_type):
    selector = selector_type([DecisionTreeClassifier(max_depth=2, random_state=0)])
    if not is_classifier(selector):
        selector.set_params(estimators=[Ridge()])
    selector.set_params(member_costs=1).fit(FRAME, y)
    attributes = {name for name in dir(selector) if re.fullmatch("[a-z].*_", name)}
    documented = re.findall(r"(?m)^(\w+) : ", inspect.getdoc(selector_type))
    assert set(documented) - set(skdasde.__all__) == {
        *selector.get_params(deep=False),
        *attributes,
    }
