"""Targets and tables that every estimator refuses, or warns of."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from sklearn.naive_bayes import GaussianNB

from skdasde import CAVariableImportance, ExhaustiveEnsembleSelector

X, y = make_dataset(n_columns=3)
each_half = pytest.mark.parametrize(
    "estimator",
    [ExhaustiveEnsembleSelector([GaussianNB()]), CAVariableImportance(GaussianNB())],
)


def with_variant(variant, dtype):
    labels = np.array(["very active", "inactive", variant])
    return pd.Series(labels[np.where(np.arange(len(y)) < 10, 2, y)], dtype=dtype)


@each_half
@pytest.mark.parametrize(
    "variant",
    [
        "very active ",
        "\xa0very active",
        "very  active",
        "very active\u200b",
        "\uff56ery active",
    ],
)
@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_labels_that_look_the_same_raise(estimator, variant, dtype):
    with pytest.raises(ValueError, match="only in spaces") as caught:
        estimator.fit(X, with_variant(variant, dtype))
    assert repr(variant) in str(caught.value)
    assert "'very active'" in str(caught.value)


@each_half
@pytest.mark.parametrize("variant", ["Inactive", "inactive."])
def test_labels_that_nearly_match_get_a_warning(estimator, variant):
    with pytest.warns(UserWarning, match=repr(variant)):
        estimator.fit(X, with_variant(variant, object).to_numpy(str))


@pytest.mark.parametrize("pool", ["precomputed", [GaussianNB()]])
def test_a_table_read_with_the_wrong_separator(pool):
    frame = pd.read_csv(io.StringIO("a;b;label\n0;1;0\n1;1;1\n"))
    with pytest.raises(ValueError, match=r"X has no columns.*separator"):
        ExhaustiveEnsembleSelector(pool).fit(frame.iloc[:, :-1], frame.iloc[:, -1])


def test_a_warning_points_to_the_callers_line():
    with pytest.warns(UserWarning, match="differ only in case") as records:
        ExhaustiveEnsembleSelector([GaussianNB()]).fit(X, np.array(["a", "A"])[y])
    assert records[0].filename == __file__
