"""The ensembles' round trip through skops, and the migration of their tables."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import skops.io
from helpers import make_dataset
from numpy.testing import assert_equal
from pandas.testing import assert_frame_equal
from saved_models import SAVED_DIRECTORY, collect_outputs
from sklearn.base import clone, is_classifier
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    ExhaustiveEnsembleRegressor,
    ExhaustiveEnsembleSelector,
)


def make_frame(classifier, seed):
    X, codes = make_dataset(80, 4, seed=seed)
    y = (
        np.array(["inactive", "active"], object)[codes]
        if classifier
        else X[:, 0] + codes
    )
    return pd.DataFrame(X, columns=list("abcd")), y


def fit_selector(selector, pool_kind):
    """Return the selector, fitted with that kind of pool, and its X and y."""
    classifier = is_classifier(selector)
    X, y = make_frame(classifier, seed=0)
    X_train, y_train = make_frame(classifier, seed=1)
    if classifier:
        members = [GaussianNB(), RidgeClassifier(), DecisionTreeClassifier(max_depth=2)]
        forest = RandomForestClassifier(4, max_depth=2, random_state=0)
        bagger = BaggingClassifier(GaussianNB(), 4, max_features=3, random_state=0)
    else:
        members = [Ridge(), Ridge(50), DecisionTreeRegressor(max_depth=2)]
        forest = RandomForestRegressor(4, max_depth=2, random_state=0)
        bagger = BaggingRegressor(Ridge(), 4, max_features=3, random_state=0)
    selector.set_params(
        estimators=members, min_size=2, max_size=2, n_top=3, member_costs=1
    )
    if pool_kind == "stacked list":
        selector.final_estimator = LogisticRegression() if classifier else Ridge()
    elif pool_kind in ("forest", "bagger"):
        pool = forest if pool_kind == "forest" else bagger
        selector.estimators = pool.fit(X_train, y_train)
    elif pool_kind == "fitted list":
        for member in members:
            member.fit(X_train[["c", "a"]], y_train)
    elif pool_kind == "precomputed":
        columns = [member.fit(X_train, y_train).predict(X) for member in members]
        X = pd.DataFrame(dict(zip("pqr", columns, strict=True)))
        selector.estimators = "precomputed"
    return selector.fit(X, y), X, y


@pytest.mark.parametrize(
    "pool_kind",
    ["list", "fitted list", "stacked list", "forest", "bagger", "precomputed"],
)
@pytest.mark.parametrize(
    "make_selector",
    [
        partial(ExhaustiveEnsembleSelector, pos_label="active"),
        partial(AntColonyEnsembleSelector, pos_label="active", random_state=0),
        partial(ExhaustiveEnsembleRegressor),
        partial(AntColonyEnsembleRegressor, random_state=0),
    ],
    ids=lambda make_selector: make_selector.func.__name__,
)
def test_a_round_trip_through_skops_changes_nothing(make_selector, pool_kind):
    selector, X, y = fit_selector(make_selector(None), pool_kind)
    for model in (selector, selector.compact()):
        data = skops.io.dumps(model)
        untrusted_types = skops.io.get_untrusted_types(data=data)
        assert not [name for name in untrusted_types if name.startswith("pandas")]
        own_types = [name for name in untrusted_types if name.startswith("skdasde")]
        assert own_types and not [name for name in own_types if "._" in name]
        loaded = skops.io.loads(data, trusted=untrusted_types)
        assert_equal(collect_outputs(loaded, X, y), collect_outputs(model, X, y))
        assert_frame_equal(loaded.results_, model.results_)
        assert list(loaded.named_estimators_) == list(model.named_estimators_)


@pytest.mark.parametrize(
    "names", [[3, 2, 1, 0], [(1, "a"), (1, "b"), (2, "a"), (2, "b")]]
)
def test_skops_keeps_column_names_that_are_not_strings(names):
    X, y = make_frame(classifier=False, seed=0)
    X.columns = pd.Index(names)
    model = ExhaustiveEnsembleRegressor("precomputed").fit(X, y)
    data = skops.io.dumps(model)
    loaded = skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
    assert_frame_equal(loaded.results_, model.results_)
    assert_equal(loaded.predict(X), model.predict(X))


class StateRecorder:
    """Replaces an estimator's class in a pickle, and keeps its state unmigrated."""


class StateUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        if name == "AntColonyEnsembleSelector":
            return StateRecorder
        return super().find_class(module, name)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("version", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["list-fitted", "list-fitted-compact"])
def test_stored_frames_are_migrated_without_loss(name, version):
    path = SAVED_DIRECTORY / f"format-{version}" / f"{name}.pickle"
    with path.open("rb") as file:
        stored = StateUnpickler(file).load()[0]
    model = pickle.loads(path.read_bytes())[0]
    # The dtype of the column index depends on the version of pandas.
    assert_frame_equal(model.results_, stored.results_, check_column_type=False)
    assert_frame_equal(model.history_, stored.history_, check_column_type=False)
    assert model.__getstate__()["_format_version"] == 6


def load_format_4_state():
    with (SAVED_DIRECTORY / "format-4" / "list-fitted.pickle").open("rb") as file:
        model, X, y, _ = StateUnpickler(file).load()
    return vars(model), X, y


def restore_state(state):
    model = AntColonyEnsembleSelector.__new__(AntColonyEnsembleSelector)
    model.__setstate__(state)
    return model


def test_a_migration_does_not_modify_the_steps_that_copies_share():
    state, X, y = load_format_4_state()
    copy_state = load_format_4_state()[0] | {
        "_baseline_steps": state["_baseline_steps"]
    }
    assert state["_baseline_steps"]
    assert_frame_equal(
        restore_state(state).report(X, y), restore_state(copy_state).report(X, y)
    )


def test_a_stored_model_whose_fit_failed_can_be_fitted():
    state, X, y = load_format_4_state()
    del state["support_"]
    assert restore_state(state).fit(X, y).support_.any()


def test_a_migration_keeps_a_member_that_is_named_nan():
    state, _, _ = load_format_4_state()
    index = state["support_"].argmax()
    member = state["_pool"]["members"][index]
    old_name, member["name"] = member["name"], float("nan")
    state["results_"]["members"] = [
        tuple(float("nan") if name == old_name else name for name in members)
        for members in state["results_"]["members"]
    ]
    assert len(restore_state(state).results_["members"][0]) == state["support_"].sum()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
@pytest.mark.parametrize(
    ("name", "n_folds", "racing"),
    [
        ("list-cross-validated", 5, False),
        ("list-text-labels", 5, "auto"),
        ("list-fitted-compact", 0, "auto"),
        ("bagger", 0, False),
        ("table-labels", 0, False),
    ],
)
def test_a_model_from_before_racing_and_costs(name, n_folds, racing, version):
    path = SAVED_DIRECTORY / f"format-{version}" / f"{name}.pickle"
    model, X, y, _ = pickle.loads(path.read_bytes())
    assert (model.racing, model.member_costs, model.max_cost) == (racing, None, None)
    assert list(model.member_folds_) == [n_folds] * len(model.support_)
    assert not hasattr(model, "member_costs_") and not hasattr(model, "pareto_front_")
    refitted = clone(model).set_params(member_costs=1).fit(X, y)
    assert_equal(refitted.member_folds_, model.member_folds_)
    assert len(refitted.pareto_front_)
