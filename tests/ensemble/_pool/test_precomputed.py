"""Tables of predictions, in the formats that spreadsheets and libraries write."""

import io
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import make_predictions
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.metrics import f1_score, roc_auc_score

from skdasde import ExhaustiveEnsembleSelector

Selector = partial(ExhaustiveEnsembleSelector, "precomputed")
P, codes = make_predictions(4)
TEXT_LABELS = np.array(["inactive", "active"])
y = TEXT_LABELS[codes]
ACTIVE = pd.DataFrame(P[:, :, 1].round(4), columns=list("abcd"))
LABELS = pd.DataFrame(TEXT_LABELS[P.argmax(axis=2)], columns=list("abcd"))
PREDICT = pd.DataFrame(P.argmax(axis=2), columns=list("abcd"))


def test_pos_label_applies_to_the_table_and_the_metric():
    for table, settings in [(ACTIVE, {}), (LABELS, {"scoring": "f1"})]:
        with pytest.raises(ValueError, match="pos_label"):
            Selector(**settings).fit(table, y)
    with_text_labels = Selector(scoring="f1", pos_label="active").fit(ACTIVE, y)
    assert with_text_labels.best_score_ == pytest.approx(
        f1_score(y, with_text_labels.predict(ACTIVE), pos_label="active")
    )
    assert_frame_equal(
        with_text_labels.results_, Selector(scoring="f1").fit(ACTIVE, codes).results_
    )
    assert Selector(scoring="roc_auc").fit(LABELS, y).best_score_ > 0.6
    ratio = Selector(
        scoring="positive_likelihood_ratio", pos_label="active", max_size=1
    )
    y_pred = ratio.fit(ACTIVE, y).predict(ACTIVE) == "active"
    assert ratio.best_score_ == pytest.approx(
        y_pred[codes == 1].mean() / y_pred[codes == 0].mean()
    )


def test_the_three_formats_agree():
    votes = np.eye(2)[PREDICT.to_numpy()]
    actual = [
        Selector().fit(table, codes).predict_proba(table)
        for table in (PREDICT, votes[:, :, 1], votes)
    ]
    assert_array_equal(actual[0], actual[1])
    assert_array_equal(actual[0], actual[2])
    with pytest.raises(ValueError, match="same format"):
        Selector().fit(P, codes).predict(P[:, :, 1])
    with pytest.raises(ValueError, match="not one of the classes"):
        Selector().fit(PREDICT, codes).predict(ACTIVE)


def iter_frame_variants(frame):
    yield from (frame.convert_dtypes(), frame.convert_dtypes(dtype_backend="pyarrow"))
    yield from (frame.astype(dtype) for dtype in ("category", object, str))
    yield frame.set_axis(np.random.default_rng(0).permutation(len(frame)))
    yield pl.from_pandas(frame)


@pytest.mark.parametrize(
    ("clean", "target", "variants"),
    [
        (
            ACTIVE,
            y,
            [
                pd.read_csv(
                    io.StringIO(ACTIVE.to_csv(sep=";", decimal=",", index=False)),
                    sep=";",
                )
            ],
        ),
        (LABELS, y, [LABELS.map(lambda text: f" {text.upper()}\xa0")]),
        (
            PREDICT,
            codes,
            [
                PREDICT.astype(bool),
                PREDICT.astype(float),
                PREDICT.astype(bool).astype(str),
            ],
        ),
    ],
)
def test_equivalent_tables_give_the_clean_result(clean, target, variants):
    make_selector = partial(Selector, pos_label=target[codes.argmax()], max_size=3)
    expected = make_selector().fit(clean, target)
    for variant in [*iter_frame_variants(clean), *variants]:
        selector = make_selector().fit(variant, pd.Series(target).convert_dtypes())
        assert_frame_equal(selector.results_, expected.results_)
        assert_array_equal(selector.predict(variant), expected.predict(clean))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (ACTIVE.assign(id=np.arange(60)), "'id' has 2.0 at row 2.*ids"),
        (ACTIVE.assign(id="CHEMBL1"), "'id' has the text 'CHEMBL1'"),
        (LABELS.assign(id=np.arange(60)), "'id' has 0 at row 0"),
        (LABELS.replace({"b": {"active": "maybe"}}), "'b' has 'maybe'"),
        (ACTIVE * 100, "'a'.*row 0.*percentages"),
        (
            ACTIVE.mask(ACTIVE.index.to_series() == 7, axis=0),
            "'a' has a missing value.*row 7",
        ),
        (
            LABELS.assign(c=LABELS["c"].where(LABELS.index != 9)),
            "'c' has a missing value.*row 9",
        ),
        (ACTIVE.set_axis(list("abca"), axis=1), r"duplicate column names: \['a'\]"),
        (np.ones((60, 2, 3)) / 3, "3 classes, but y has 2"),
        (np.ones(60), "shape"),
    ],
)
def test_errors_name_the_invalid_value(table, message):
    with pytest.raises(ValueError, match=message):
        Selector(pos_label="active").fit(table, y)


@pytest.mark.filterwarnings("ignore:y has the labels")
def test_classes_that_differ_only_by_case_stay_distinct():
    target = np.array(["a", "A"])[codes]
    assert Selector().fit(target[:, None], target).score(target[:, None], target) == 1
    with pytest.raises(ValueError, match="' a'"):
        Selector().fit(np.char.add(" ", np.sort(target)[::-1, None]), target)


def test_integer_names_keep_their_order():
    table = ACTIVE.set_axis([3, 2, 1, 0], axis=1)
    selector = Selector().fit(table, codes)
    with pytest.raises(ValueError, match="order"):
        selector.predict(table[[0, 1, 2, 3]])


def test_unselected_columns_are_not_validated():
    for table in (ACTIVE.to_numpy(copy=True), P.copy()):
        selector = Selector(max_size=2).fit(table, codes)
        expected = selector.predict_proba(table)
        table[:, ~selector.support_] = np.inf
        assert_array_equal(selector.compact().predict_proba(table), expected)


@pytest.mark.parametrize("combiner", ["mean", "product", "median"])
@pytest.mark.parametrize(("target", "positive"), [(codes, 1), (y, "active")])
def test_tiny_scores_keep_their_order(combiner, target, positive):
    table = ACTIVE[["a", "b"]] * (1e-5 if combiner == "product" else 1e-10)
    selector = Selector(
        scoring="roc_auc", combiner=combiner, min_size=2, pos_label=positive
    )
    combined = table.prod(axis=1) if combiner == "product" else table.mean(axis=1)
    assert_allclose(
        selector.fit(table, target).best_score_,
        roc_auc_score(codes, combined),
        atol=2e-3,
    )


def test_perfect_duplicate_and_single_members():
    table = np.c_[codes, codes, PREDICT]
    assert Selector().fit(table, codes).support_.tolist() == [1, 0, 0, 0, 0, 0]
    diverse = Selector(diversity="q_statistic", min_score=None).fit(table, codes)
    assert (
        np.isfinite(diverse.results_["diversity"]).all()
        and not diverse.support_[:2].all()
    )
    assert Selector().fit(table[:, :1], codes).best_score_ == 0


def test_too_many_outputs_raise():
    with pytest.raises(ValueError, match="over the limit"):
        Selector().fit(np.broadcast_to(0, (10**5, 1000)), np.arange(10**5) % 300)
