"""The pre-filter, with its limits scaled down."""

import numpy as np
import pytest
from helpers import make_dataset
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from subset_helpers import (
    Selector,
    score_brier,
)

from skdasde import cross_val_subsets
from skdasde._cross_validation import (
    CrossValidationSpec,
)
from skdasde._utils.splits import Split
from skdasde.feature_selection._search import automatic, prefilter
from skdasde.feature_selection._search.prefilter import compute_squared_correlations

NARROW, y_narrow = make_dataset(150, 12)
X_SMALL, y_small = make_dataset(60, 5, 3)
SPLIT = Split(np.arange(40), np.arange(40, 60))
HUGE, y_huge = make_dataset(150, 300)
HUGE = HUGE[
    :, ::-1
]  # A pre-filter that ignores the scores would keep the first columns.


def compute_correlations(X, y=y_small, model=None, **score_params):
    spec = CrossValidationSpec(
        model or LogisticRegression(), X, y, [SPLIT], {}, {}, score_params
    )
    return compute_squared_correlations(spec, SPLIT.train)


def compute_reference(X, targets):
    return [sum(np.corrcoef(column, t)[0, 1] ** 2 for t in targets) for column in X.T]


@pytest.fixture
def small_limits(monkeypatch):
    settings = prefilter.PrefilterSettings(n_retained=70, max_design_size=300 * 20)
    for module in (prefilter, automatic):
        monkeypatch.setattr(module, "PREFILTER", settings)


def compute_mean_score(model, mask):
    return cross_val_score(
        model, HUGE[:, mask], y_huge, scoring=score_brier, cv=3
    ).mean()


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_correlations_use_training_samples_with_nonzero_weight(form):
    weights = np.arange(60) >= 10
    classes = [y_small[10:40] == label for label in range(3)]
    actual = compute_correlations(form(X_SMALL), sample_weight=weights)
    assert_allclose(actual, compute_reference(X_SMALL[10:40], classes))
    values = X_SMALL[:, :2] + y_small[:, None]
    actual = compute_correlations(form(X_SMALL), values, Ridge())
    assert_allclose(actual, compute_reference(X_SMALL[:40], values[:40].T))


def test_correlations_handle_offsets_missing_values_and_constants():
    with_nan = np.where(np.arange(60) == 3, np.nan, X_SMALL[:, 0])
    imputed = np.nan_to_num(with_nan, nan=np.nanmean(with_nan[:40]))
    constant = np.tile([0.1, np.nan], (60, 1))
    actual = compute_correlations(np.c_[X_SMALL[:, 1] + 1e9, with_nan, constant])
    assert_allclose(
        actual[:2], compute_correlations(np.c_[X_SMALL[:, 1], imputed]), rtol=1e-5
    )
    assert not actual[2:].any()


def test_only_finite_numbers_have_correlations():
    assert compute_correlations(np.full((60, 2), "text")) is None
    assert compute_correlations(np.c_[X_SMALL, np.full(60, np.inf)]) is None


def test_screening_finds_features_that_occur_in_few_subsets():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(150, 1500))
    labels = wide[:, -3:].sum(axis=1) + rng.normal(size=150) > 0
    selector = Selector(estimator=LogisticRegression(), max_features=12, cv=3)
    assert selector.fit(wide, labels).support_[-3:].all()


@pytest.mark.filterwarnings("ignore:No feature has a positive effect")
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_the_relevance_ranks_where_a_booster_cannot_split():
    narrow, labels = make_dataset(44, 12)
    booster = LGBMClassifier(n_jobs=1, verbose=-1)
    selector = Selector(estimator=booster, max_features=2)
    assert selector.fit(narrow[:, ::-1], labels).support_[-1]


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (GaussianNB(), {"max_features": 4}),
        (
            GaussianNB(),
            {
                "max_features": 4,
                "feature_groups": [[3, 299], [4, 5]],
                "always_keep": [9],
            },
        ),
        (LogisticRegression(), {"max_features": 3}),
    ],
    ids=str,
)
@pytest.mark.usefixtures("small_limits")
def test_a_prefiltered_search_reports_all_columns(model, settings):
    selector = Selector(estimator=model, cv=3, refinement_budget=50, **settings).fit(
        HUGE, y_huge
    )
    assert selector.support_[299] and selector.feature_importances_[299] > 0
    assert selector.support_.sum() <= settings.get("max_features", 300)
    assert selector.best_score_ == pytest.approx(
        compute_mean_score(model, selector.support_)
    )
    assert selector.baseline_score_ == pytest.approx(
        compute_mean_score(model, np.ones(300, bool))
    )
    n_units = 297 if "feature_groups" in settings else 300
    assert selector.covering_array_.shape[1] == n_units
    assert selector.covering_array_.any(axis=0).sum() == 70 and selector.strength_ == 0
    assert "full" not in selector.cv_results_["stage"]


@pytest.mark.usefixtures("small_limits")
def test_the_automatic_search_has_at_most_the_retained_count():
    X = HUGE + y_huge[:, None]
    selector = Selector(cv=3).fit(X, y_huge)
    assert selector.covering_array_.any(axis=0).sum() == 70
    assert selector.size_path_["size"].iloc[-1] == 300


@pytest.mark.usefixtures("small_limits")
def test_the_best_single_feature_is_retained():
    noise = np.random.default_rng(0).normal(size=HUGE.shape)
    options = {"scoring": "neg_log_loss", "cv": 3}
    selector = Selector(max_features=1, refinement_budget=300, **options).fit(
        noise, y_huge
    )
    single_masks = np.eye(300, dtype=bool)
    scores = cross_val_subsets(
        GaussianNB(), noise, y_huge, single_masks, **options
    ).mean(axis=1)
    searched_scores = selector.cv_results_["mean_test_score"]
    assert_allclose(np.sort(searched_scores)[-30:], np.sort(scores)[-30:])
    assert selector.support_.argmax() == scores.argmax()


@pytest.mark.parametrize(
    "model", [KNeighborsClassifier(), RandomForestClassifier(9, max_depth=1)], ids=str
)
@pytest.mark.usefixtures("small_limits")
def test_the_most_correlated_features_are_retained(model):
    selector = Selector(
        estimator=model, max_features=10, cv=2, refinement_budget=0
    ).fit(HUGE, y_huge)
    correlations = np.abs(np.corrcoef(HUGE.T, y_huge)[-1, :-1])
    is_retained = selector.covering_array_.any(axis=0)
    assert is_retained[np.argsort(-correlations)[:10]].all()


@pytest.mark.parametrize(
    "model", [GaussianNB(), RandomForestClassifier(50, max_features=0.3)], ids=str
)
@pytest.mark.usefixtures("small_limits")
def test_an_informative_uncorrelated_feature_is_retained(model):
    X_heteroscedastic = HUGE.copy()
    X_heteroscedastic[:, 200] *= 1 + 9 * y_huge
    for label in (0, 1):
        X_heteroscedastic[y_huge == label, 200] -= X_heteroscedastic[
            y_huge == label, 200
        ].mean()
    selector = Selector(estimator=model, max_features=3, cv=2).fit(
        X_heteroscedastic, y_huge
    )
    assert selector.support_[200]


@pytest.mark.filterwarnings("ignore:No feature has a positive effect")
@pytest.mark.usefixtures("small_limits")
def test_the_deadline_can_expire_before_the_prefilter():
    with pytest.warns(ConvergenceWarning, match="max_time stopped"):
        selector = Selector(max_features=2, max_time=0, cv=3, strength=2).fit(
            HUGE, y_huge
        )
    assert selector.best_score_ == pytest.approx(
        compute_mean_score(GaussianNB(), selector.support_)
    )


@pytest.mark.usefixtures("small_limits")
def test_a_group_over_max_features_is_not_retained():
    group = list(range(295, 300))  # It has the informative columns.
    forest = RandomForestClassifier(9, max_depth=1)
    selector = Selector(
        estimator=forest,
        max_features=3,
        feature_groups=[group],
        cv=2,
        refinement_budget=0,
    )
    is_retained = selector.fit(HUGE, y_huge).covering_array_.any(axis=0)
    assert is_retained.sum() == 70 and not is_retained[-1]


@pytest.mark.usefixtures("small_limits")
def test_the_prefilter_has_its_own_progress_bar(capsys):
    Selector(cv=2, verbose=1, max_features=3, refinement_budget=0).fit(HUGE, y_huge)
    first, second, _ = capsys.readouterr().err.split("\n")
    assert "Pre-filtering features: 100%" in first
    assert "Searching subsets: 100%" in second
