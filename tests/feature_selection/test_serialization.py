import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_equal
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from subset_helpers import Ranker, for_both_estimators

X, y = make_dataset(n_columns=5)


def test_a_model_of_format_1_gets_errors_for_its_pairs():
    ranker = Ranker().fit(*make_dataset())
    state = ranker.__getstate__()
    state["_rows"] = state.pop("_array_entries")
    state["_unit"] = state.pop("_group_indices")
    del state["_format_version"], state["_criterion"], state["_is_default_design"]
    del state["_split_indices"], state["_variance_factor"]
    old = Ranker()
    old.__setstate__(state)
    assert_allclose(
        old.interaction_effects(return_se=True),
        ranker.interaction_effects(return_se=True),
    )


@for_both_estimators
def test_source_and_pickles_name_a_public_module(make):
    kind = type(make())
    assert f"class {kind.__name__}" in inspect.getsource(kind)
    assert not any(part.startswith("_") for part in kind.__module__.split("."))
    assert pickle.dumps(make().fit(X, y)).count(b"skdasde") == 1


@for_both_estimators
def test_the_state_has_a_version_and_a_later_one_raises(make):
    estimator = make().fit(X, y)
    state = estimator.__getstate__()
    assert state["_format_version"] == 6
    assert vars(pickle.loads(pickle.dumps(estimator))).keys() == vars(estimator).keys()
    with pytest.raises(ValueError, match=r"format 7.*Upgrade"):
        make().__setstate__(state | {"_format_version": 7})


def copy_with_skops(estimator):
    """Save and load `estimator`, trusting no class but its own."""
    estimator_type = type(estimator)
    trusted = [f"{estimator_type.__module__}.{estimator_type.__name__}"]
    return skops.io.loads(skops.io.dumps(estimator), trusted=trusted)


@for_both_estimators
@pytest.mark.parametrize(
    ("model", "n_features"), [(GaussianNB(), 6), (LogisticRegression(), 70)], ids=str
)
def test_skops_round_trip(make, model, n_features):
    values, labels = make_dataset(60, n_features)
    frame = pd.DataFrame(values).add_prefix("d")
    original = make(
        estimator=model, cv=2, feature_groups=[["d1", "d3"]], always_keep=["d4"]
    ).set_output(transform="pandas")
    text_labels = pd.Series(labels).map({0: "inactive", 1: "active"})
    original.fit(frame, text_labels, groups=np.arange(60) // 3)
    loaded = copy_with_skops(original)
    assert vars(loaded).keys() == vars(original).keys()
    for name in vars(original).keys() - {"estimator", "estimator_"}:
        assert_equal(getattr(loaded, name), getattr(original, name), err_msg=name)
    X_selected = loaded.transform(frame)
    pd.testing.assert_frame_equal(X_selected, original.transform(frame))
    if make is Ranker:
        assert_equal(
            np.array(loaded.interaction_effects(return_se=True)),
            np.array(original.interaction_effects(return_se=True)),
        )
    else:
        expected = original.estimator_.predict(X_selected)
        assert_equal(loaded.estimator_.predict(X_selected), expected)


@for_both_estimators
def test_skops_round_trip_before_fit(make):
    assert repr(copy_with_skops(make(cv=3))) == repr(make(cv=3))
