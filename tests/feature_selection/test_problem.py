import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from subset_helpers import Ranker, Selector, for_both_estimators

X, y = make_dataset(n_columns=5)
FRAME = pd.DataFrame(X, columns=list("abcde"))


def make_invalid_frame(n_invalid):
    """Return a clean frame, a copy with invalid columns, and the clean columns' mask."""
    clean = pd.DataFrame(make_dataset(n_columns=12)[0]).add_prefix("d")
    frame = clean.copy()
    for index in range(n_invalid):
        invalid = np.where(np.arange(120) == index, [np.nan, np.inf][index % 2], y)
        frame.insert(2 * index, f"invalid{index}", invalid)
    frame["smiles"] = ["CCO", "c1ccccc1"] * 60
    return clean, frame, frame.columns.isin(clean.columns)


def test_single_class_folds_are_omitted_from_the_effects():
    indices = np.arange(120)
    single_class, multiclass = indices[y == 0][:9], indices[60:]
    splits = [
        (np.setdiff1d(indices, test), test) for test in (single_class, multiclass)
    ]
    assert_allclose(
        Ranker(cv=splits).fit(X, y).effects_, Ranker(cv=splits[1:]).fit(X, y).effects_
    )
    assert Ranker(cv=LeaveOneOut()).fit(X, y).ranking_[0] == 1


@for_both_estimators
def test_a_zero_weight_test_fold_is_dropped(make):
    splits = list(KFold(4).split(X))
    weights = np.where(np.arange(120) < 30, 0, 1.0 + np.arange(120) % 3)
    for scoring in ("auto", "accuracy", "jaccard"):
        actual = make(cv=splits, scoring=scoring).fit(X, y, sample_weight=weights)
        expected = make(cv=splits[1:], scoring=scoring).fit(X, y, sample_weight=weights)
        np.testing.assert_equal(actual.cv_results_, expected.cv_results_)
    with pytest.raises(ValueError, match="zero for all the test samples"):
        make(cv=splits[:1]).fit(X, y, sample_weight=weights)


def test_check_scoring_of_the_estimator_is_a_scorer():
    selector = Selector(scoring=check_scoring(GaussianNB())).fit(X, y)
    expected = cross_val_score(GaussianNB(), X, y).mean()
    assert selector.baseline_score_ == pytest.approx(expected)


@for_both_estimators
@pytest.mark.parametrize("n_invalid", [1, 8])
def test_rejected_columns_are_excluded(make, n_invalid):
    clean, frame, is_clean = make_invalid_frame(n_invalid)
    expected = make(feature_groups=[["d3", "d4"]]).fit(clean, y)
    with pytest.warns(
        FitFailedWarning, match="'invalid0', .*'smiles'.*row 0"
    ) as caught:
        actual = make(feature_groups=[["d3", "invalid0", "d4"]]).fit(frame, y)
    assert len(caught) == 1
    assert_array_equal(actual.transform(frame), expected.transform(clean))
    assert_allclose(
        actual.feature_importances_[is_clean], expected.feature_importances_
    )
    assert not actual.feature_importances_[~is_clean].any()
    if hasattr(actual, "effects_"):
        assert_allclose(actual.effects_[is_clean], expected.effects_)
        assert np.isnan(actual.effects_[~is_clean]).all()
        assert_array_equal(actual.ranking_[is_clean], expected.ranking_)
        assert_allclose(actual.interaction_effects(), expected.interaction_effects())
    else:
        assert actual.baseline_score_ == pytest.approx(expected.baseline_score_)
        assert actual.estimator_.n_features_in_ == expected.support_.sum()


@for_both_estimators
def test_a_rejected_column_cannot_be_always_kept(make):
    with pytest.raises(ValueError, match=r"always_keep.*'invalid1'.*row 1, inf"):
        make(always_keep=["d0", "invalid1"]).fit(make_invalid_frame(2)[1], y)


def test_only_rejected_columns_are_excluded():
    frame = make_invalid_frame(2)[1][["d0", "invalid0", "invalid1", "smiles"]]
    model = make_pipeline(SimpleImputer(), GaussianNB())
    with pytest.warns(FitFailedWarning, match=r"\['invalid1', 'smiles'\]"):
        assert Ranker(estimator=model).fit(frame, y).ranking_[1] == 1
    booster = HistGradientBoostingClassifier(max_iter=2)
    assert Ranker(estimator=booster, cv=2).fit(frame.iloc[:, :2], y).ranking_[1] == 1


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_array_columns_with_missing_values_are_excluded(kind):
    X_missing = X[:, :3].copy()
    X_missing[4, 1] = np.nan
    with pytest.warns(FitFailedWarning, match=r"columns \[1\]"):
        actual = Ranker(estimator=LogisticRegression(), cv=2).fit(kind(X_missing), y)
    assert np.isnan(actual.effects_).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("values", "type_name"),
    [
        (pd.date_range("2020", periods=120, unit="s"), "datetime64"),
        (pd.date_range("2020", periods=120, unit="ns"), "datetime64"),
        (pd.date_range("2020", periods=120, tz="UTC"), "Timestamp"),
        (pd.date_range("2020", periods=120).date, "date"),
        (pd.to_timedelta(np.arange(120), unit="D"), "timedelta64"),
    ],
    ids=["seconds", "nanoseconds", "time zone", "date", "duration"],
)
def test_a_temporal_column_is_reported_with_its_type(values, type_name):
    with pytest.warns(FitFailedWarning, match=f"'time'.*of type {type_name}, not a"):
        selector = Selector(cv=2).fit(FRAME.assign(time=values), y)
    assert_array_equal(selector.support_, [*Selector(cv=2).fit(FRAME, y).support_, 0])
