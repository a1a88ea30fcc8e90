"""The p-values of the relevance test, and the features that importance keeps."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.signal import lfilter
from scipy.stats import false_discovery_control
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from subset_helpers import Ranker

from skdasde._cross_validation import CrossValidationSpec
from skdasde._utils.base import TrainingData
from skdasde._utils.splits import Split
from skdasde.feature_selection._groups import FeatureGroups
from skdasde.feature_selection._relevance import RelevanceAnalysis, samples
from skdasde.feature_selection._relevance.forest import Forest
from skdasde.feature_selection._relevance.shadows import draw_permutations

N_SAMPLES = 240
X = np.random.default_rng(3).normal(size=(N_SAMPLES, 10))
y = X[:, 0] + X[:, 1] + 0.5 * np.random.default_rng(2).normal(size=N_SAMPLES)


def make_analysis(X, y, seed=0, *, groups=None, cv=None, weights=None):
    model = Ridge() if y.dtype.kind == "f" else GaussianNB()
    splits = [Split(*split) for split in (cv or KFold(2)).split(y)]
    return RelevanceAnalysis(
        CrossValidationSpec(model, X, y, splits, {}, {}, {}),
        TrainingData(X, y, weights, groups, {}, y),
        FeatureGroups(np.arange(X.shape[1])),
        np.random.default_rng(seed),
    )


def run_test(X, y, seed=0, **options):
    return make_analysis(X, y, seed, **options).test_groups(n_trees=32, n_shadows=10)


def make_noise(kind, rng):
    """Return 21 columns of noise with dependent rows or columns, and options for them."""
    noise = rng.normal(size=(N_SAMPLES, 21))
    if kind == "blocks":
        noise[:, 1:] = 0.3 * noise[:, 1:] + noise[:, [1, 2]].repeat(10, axis=1)
    elif kind == "mixed cardinality":
        noise[:, 1:15] = noise[:, 1:15] > 1.5
    elif kind == "repeated rows":
        noise = noise[rng.permutation(N_SAMPLES) // 3]
    elif kind == "groups":
        groups = np.sqrt(rng.integers(900, size=N_SAMPLES)).astype(int)
        noise[:, :11] = noise[groups, :11]
        return noise, {"groups": groups}
    elif kind in ("autoregression", "random walk"):
        slope = 1 if kind == "random walk" else 0.9
        return lfilter([0.3], [1, -slope], noise, axis=0), {"cv": TimeSeriesSplit()}
    return noise, {}


@pytest.mark.parametrize(
    "kind",
    [
        *("independent", "blocks", "mixed cardinality", "repeated rows", "groups"),
        *("autoregression", "random walk"),
    ],
)
def test_noise_is_seldom_relevant_and_signal_is(kind):
    n_false_runs = 0
    for seed in range(20):
        noise, options = make_noise(kind, np.random.default_rng(seed))
        target, features = noise[:, 0], noise[:, 1:]
        n_false_runs += (
            run_test(features, target, seed, **options).qvalues <= 0.1
        ).any()
    assert n_false_runs <= 4
    assert (
        run_test(features, target + 2 * features[:, -1], **options).qvalues[-1] <= 0.1
    )


@pytest.mark.parametrize("kind", ["groups", "autoregression"])
def test_undeclared_dependence_lets_noise_pass(kind):
    noise, _ = make_noise(kind, np.random.default_rng(0))
    assert (run_test(noise[:, 1:], noise[:, 0]).qvalues <= 0.1).sum() >= 5


@pytest.mark.parametrize("n_features", [1, 30, 2000])
def test_one_strong_feature_is_found_with_outliers_in_sorted_rows(n_features):
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(200, n_features))
    target = wide[:, 0] + rng.normal(size=200)
    target[:2] = 1e6
    order = target.argsort()
    relevance = run_test(wide[order], target[order])
    assert relevance.qvalues[0] < 0.01 and (relevance.qvalues[1:] <= 0.1).sum() <= 1
    assert relevance.pvalues.min() > 0


def test_features_that_matter_only_together_are_found():
    table, labels = make_classification(
        *(1000, 100),
        n_informative=5,
        n_redundant=15,
        n_clusters_per_class=16,
        class_sep=2,
        shuffle=False,
        random_state=0,
    )
    is_relevant = run_test(table, labels).qvalues <= 0.1
    assert is_relevant[:20].sum() >= 18 and is_relevant[20:].sum() <= 4


def test_the_root_gain_is_chi_squared_on_many_samples():
    rng = np.random.default_rng(0)
    bits = (rng.random((20_000, 3)) < [0.5, 0.3, 0.7]).astype(np.uint8)
    target = 0.1 * bits.sum(axis=1) + rng.normal(size=20_000)
    target = ((target - target.mean()) / target.std()).astype(np.float32)
    forest = Forest(bits, target[None], np.ones(20_000, np.float32), rng)
    gains = forest.compute_gains(bits, np.arange(3))[0] ** (1 / 8)
    assert_allclose(gains, 20_000 * np.corrcoef(target, bits.T)[0, 1:] ** 2, rtol=0.15)


def test_permutations_take_each_group_from_one_group():
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(8), range(2, 10)))
    donors = groups[draw_permutations(groups, 50, np.random.default_rng(0))]
    assert (pd.DataFrame(donors.T).groupby(groups).nunique() == 1).all(axis=None)
    assert all(len(set(row)) == 8 for row in donors) and (donors != groups).mean() > 0.5


@pytest.mark.parametrize(
    "convert",
    [sparse.csr_array, pd.DataFrame, pl.DataFrame, np.exp, lambda X: X.astype(object)],
)
def test_pvalues_depend_only_on_the_ranks(convert):
    assert_array_equal(run_test(convert(X), y).pvalues, run_test(X, y).pvalues)


def test_zero_weights_drop_their_samples():
    weights = np.arange(N_SAMPLES) % 2.0
    expected = run_test(X[1::2], y[1::2]).pvalues
    assert_array_equal(run_test(X, y, weights=weights).pvalues, expected)


def test_repeated_samples_in_any_order_equal_weights():
    counts = np.arange(N_SAMPLES) % 4
    rows = np.random.default_rng(0).permutation(np.arange(N_SAMPLES).repeat(counts))
    expected = run_test(X, y, weights=counts.astype(float)).pvalues
    assert_array_equal(run_test(X[rows], y[rows]).pvalues, expected)


def test_one_row_that_is_repeated_very_often_hides_no_feature():
    rows = np.append(np.arange(N_SAMPLES), [0] * 300)
    assert run_test(X[rows], y[rows]).qvalues[:2].max() < 0.01


def test_weights_decide_which_samples_matter():
    is_first = np.arange(N_SAMPLES) % 2 == 0
    target = np.where(is_first, X[:, 0], X[:, 1])
    relevance = run_test(X, target, weights=np.where(is_first, 1, 1e-3))
    assert relevance.qvalues[0] < 0.01 and relevance.qvalues[1] > 0.1


def test_a_subsample_keeps_a_rare_class(monkeypatch):
    monkeypatch.setattr(samples, "SAMPLES", samples.SampleSettings(max_samples=50))
    labels = (X[:, 0] > 1.5).astype(int)
    indices = make_analysis(X, labels).samples.sample_indices
    assert len(indices) == 50 and labels[indices].sum() == labels.sum()


def test_equal_rows_of_few_binary_columns_are_not_replicates():
    bits = X[:, :3] > 0
    assert run_test(bits, y).qvalues[:2].max() < 0.01


def test_missing_values_categories_dates_and_text():
    rng = np.random.default_rng(0)
    levels = rng.integers(12, size=(2, N_SAMPLES))
    is_missing = rng.random(N_SAMPLES) < 0.3
    days = rng.permutation(N_SAMPLES)
    frame = pd.DataFrame(
        {
            "number": np.where(is_missing, np.nan, X[:, 0]),
            "level": pd.Categorical(levels[0]),
            "label": levels[1].astype(str).astype(object) + "a",
            "date": pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(days, "D"),
            "noise": pd.Categorical(rng.integers(200, size=N_SAMPLES)),
            "constant": 1,
            "empty": None,
            "text": [f"sample {index}" for index in range(N_SAMPLES)],
        }
    )
    target = is_missing + (levels == 5).sum(axis=0) * 2 + days / 100
    qvalues = run_test(frame, target).qvalues
    assert (qvalues[:4] < 0.05).all() and (qvalues[4:7] > 0.1).all()
    assert np.isnan(qvalues[7])


def test_a_cell_of_text_among_numbers_counts_as_missing():
    table, expected_table = X.astype(object), X.copy()
    table[5, 0], expected_table[5, 0] = "#DIV/0!", np.nan
    assert_array_equal(run_test(table, y).pvalues, run_test(expected_table, y).pvalues)


def test_qvalues_decide_what_importance_keeps():
    ranker = Ranker(estimator=Ridge()).fit(X, y)
    assert_allclose(ranker.qvalues_, false_discovery_control(ranker.pvalues_))
    assert_array_equal(ranker.support_, ranker.qvalues_ <= 0.1)
    assert ranker.get_support(indices=True).tolist() == [0, 1]
    without_test = Ranker(estimator=Ridge(), max_fdr=None).fit(X, y)
    assert_array_equal(ranker.effects_, without_test.effects_)


def test_a_group_is_tested_whole_and_kept_columns_stay():
    ranker = Ranker(
        estimator=Ridge(), feature_groups=[[1, 5, 6], [7, 8]], always_keep=[9]
    )
    assert ranker.fit(X, y).get_support(indices=True).tolist() == [0, 1, 5, 6, 9]
    assert len(set(ranker.pvalues_[[1, 5, 6]])) == 1 and ranker.qvalues_[9] > 0.1


def test_free_text_is_never_dropped():
    frame = pd.DataFrame(X[:, :3]).add_prefix("x")
    frame["text"] = [f"sample n{index}" for index in range(N_SAMPLES)]
    encoder = make_column_transformer(
        (CountVectorizer(), "text"), remainder="passthrough"
    )
    ranker = Ranker(estimator=make_pipeline(encoder, Ridge()), cv=2).fit(frame, y)
    assert ranker.get_feature_names_out().tolist() == ["x0", "x1", "text"]


@pytest.mark.filterwarnings("ignore:No feature has a positive effect")
def test_permuted_labels_warn_and_keep_one_feature():
    with pytest.warns(UserWarning, match="No feature is relevant at max_fdr=0.1"):
        ranker = Ranker(estimator=Ridge()).fit(X, np.roll(y, 1))
    assert ranker.transform(X).shape == (N_SAMPLES, 1)


def test_dependent_rows_warn_but_sorted_rows_do_not():
    series = X.cumsum(axis=0)
    with pytest.warns(UserWarning, match="Adjacent samples.*groups.*cv="):
        Ranker(estimator=Ridge(), cv=KFold()).fit(series, series[:, 0])
    Ranker(estimator=Ridge(), cv=TimeSeriesSplit()).fit(series, series[:, 0])
    assert not make_analysis(X[y.argsort()], np.sort(y)).has_undeclared_dependence()


@pytest.mark.parametrize(
    ("n_features", "options"),
    [(12, {}), (70, {}), (6, {"cv": LeaveOneOut(), "scoring": "r2"})],
)
def test_the_model_adds_a_difference_that_the_test_misses(n_features, options):
    table = np.random.default_rng(0).normal(size=(150, n_features))
    target = table[:, 4].copy()
    table[:, 4] = table[:, 3] + 0.05 * target
    model = (
        Ridge(1e-6)
        if options
        else Lasso(1e-3, max_iter=10**6, tol=1e-3, precompute=True)
    )
    ranker = Ranker(estimator=model, **options).fit(table, target)
    assert (ranker.qvalues_[[3, 4]] > 0.1).all() and ranker.support_[[3, 4]].all()


def test_a_model_that_memorizes_repeated_rows_adds_no_noise():
    rows = np.tile(np.arange(80), 3)
    ranker = Ranker(estimator=KNeighborsRegressor(1)).fit(X[rows].round(), y[rows])
    is_significant = ranker.effects_ > 2 * ranker.effects_se_
    assert is_significant[2:].all() and ranker.support_[2:].sum() <= 1
    assert_array_equal(ranker.support_, ranker.qvalues_ <= 0.1)


def test_an_excluded_column_has_no_pvalue():
    table = X.copy()
    table[0, 5] = np.nan
    with pytest.warns(FitFailedWarning, match="excluded"):
        ranker = Ranker(estimator=Ridge()).fit(table, y)
    assert_array_equal(np.isnan(ranker.pvalues_), np.arange(10) == 5)
    model = make_pipeline(SimpleImputer(), Ridge())
    assert np.isfinite(Ranker(estimator=model).fit(table, y).pvalues_).all()


@pytest.mark.parametrize("max_fdr", [0, 1, -0.1, 10, np.nan, "auto", True])
def test_an_invalid_max_fdr_is_named(max_fdr):
    with pytest.raises(ValueError, match="max_fdr must be"):
        Ranker(max_fdr=max_fdr).fit(X, y > 0)


def test_later_rounds_repeat_the_ranking_across_seeds():
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 2
    wide = rng.normal(size=(60, 400)) + labels[:, None] * 1.5 / np.arange(1, 401) ** 0.3
    rankers = [Ranker(random_state=seed).fit(wide, labels) for seed in (0, 1)]
    assert np.all([ranker.ranking_ <= 10 for ranker in rankers], axis=0).sum() >= 7
    results = pd.DataFrame(rankers[0].cv_results_)
    later_masks = np.array(results["subset"][results["stage"] == "halving"].tolist())
    assert later_masks.any(axis=0).sum() == 100
