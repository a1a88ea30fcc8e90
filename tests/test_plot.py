import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset, make_predictions
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import LeaveOneOut
from sklearn.naive_bayes import GaussianNB

from skdasde import (
    AntColonyEnsembleRegressor,
    AntColonyEnsembleSelector,
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    cross_validate_selection,
    ensemble_diversity,
    plot,
)

NAMES = ["$\\broken{$", "cost in $ per $", "a very long name " * 9, "d", "e"]
P, y = make_predictions(5)
LABELS = pd.DataFrame(P.argmax(axis=2), columns=NAMES)


@pytest.fixture(scope="module")
def colony():
    settings = {"diversity": "entropy", "min_score": None, "n_iter_no_change": 60}
    return AntColonyEnsembleSelector("precomputed", random_state=0, **settings).fit(
        LABELS, y
    )


@pytest.fixture(scope="module")
def ranker():
    X, y = make_dataset(n_columns=5)
    return CAVariableImportance(GaussianNB()).fit(pd.DataFrame(X, columns=NAMES), y)


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()  # Fails if a name is read as math.
    plt.close("all")


def test_convergence(colony, ax):
    assert plot.plot_convergence(colony, ax=ax) is ax
    assert_allclose(ax.lines[2].get_ydata(), colony.history_["best_objective"])


def test_selected_members_come_first_among_equal_bars(colony, ax, monkeypatch):
    monkeypatch.setattr(colony, "pheromone_", np.ones(5))
    monkeypatch.setattr(colony, "support_", np.arange(5) >= 3)
    plot.plot_pheromone(colony, top=2, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["d", "e"]


def test_pheromone(colony, ax):
    assert plot.plot_pheromone(colony, ax=ax) is ax
    assert_allclose(
        sorted(bar.get_width() for bar in ax.patches), sorted(colony.pheromone_)
    )
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert NAMES[0] in labels and max(map(len, labels)) < 30


@pytest.mark.parametrize("measure", ["q_statistic", "entropy"])
def test_pairwise_diversity(measure, ax):
    assert plot.plot_pairwise_diversity(y, LABELS, measure=measure, ax=ax) is ax
    expected = ensemble_diversity(
        y, LABELS[["d", "e"]], measure=measure, standardize=True
    )
    assert ax.images[0].get_array()[3, 4] == pytest.approx(expected)


def test_score_against_diversity_and_size(colony, ranker, ax):
    assert plot.plot_score_vs_diversity(colony, ax=ax) is ax
    results = colony.results_.assign(loss=-colony.results_["score"])
    assert_allclose(ax.collections[0].get_offsets(), results[["diversity", "loss"]])
    assert ax.get_ylabel() == "Brier loss on the selection samples"
    by_size = plot.plot_score_vs_size(colony)
    assert_allclose(by_size.collections[0].get_offsets(), results[["size", "loss"]])
    assert_allclose(by_size.lines[0].get_ydata(), results.groupby("size")["loss"].min())
    assert len(plot.plot_score_vs_size(ranker).collections[0].get_offsets()) == 31
    with pytest.raises(ValueError, match="diversity="):
        plot.plot_score_vs_diversity(AntColonyEnsembleSelector("precomputed").fit(P, y))


def test_effects(ranker, colony, ax):
    assert plot.plot_effects(ranker, top=3, ax=ax) is ax
    assert_allclose(
        [bar.get_width() for bar in ax.patches], np.sort(ranker.effects_)[:1:-1]
    )
    with pytest.raises(TypeError, match="CAVariableImportance"):
        plot.plot_effects(colony)


def test_interactions(ranker, ax):
    assert plot.plot_interactions(ranker, ax=ax) is ax
    assert_allclose(ax.images[0].get_array().filled(0), ranker.interaction_effects())


def test_the_diversity_plot_takes_probabilities(ax):
    expected = plot.plot_pairwise_diversity(y, LABELS, ax=ax).images[0].get_array()
    for predictions in (P, P[:, :, 1]):
        actual = plot.plot_pairwise_diversity(y, predictions).images[0].get_array()
        assert_allclose(actual, expected)


def test_a_regressors_plots_show_its_loss(ax):
    colony = AntColonyEnsembleRegressor(
        "precomputed", scoring="neg_root_mean_squared_error", random_state=0
    ).fit(P[:, :, 1], y + 0.5)
    plot.plot_convergence(colony, ax=ax)
    assert ax.get_ylabel() == "RMSE"
    assert_allclose(ax.lines[2].get_ydata(), -colony.history_["best_objective"])
    assert (
        plot.plot_score_vs_size(colony).get_ylabel() == "RMSE on the selection samples"
    )
    assert len(plot.plot_pheromone(colony).patches) == 5


@pytest.mark.parametrize(
    ("model", "settings", "choice", "effect"),
    [
        (GaussianNB(), {}, "Brier loss", "Gain in ROC AUC"),
        (GaussianNB(), {"cv": LeaveOneOut()}, "Brier loss", "Drop in Brier loss"),
        (RidgeClassifier(), {}, "Accuracy", "Gain in ROC AUC"),
        (Ridge(), {}, "Mean absolute error", "Drop in mean absolute error"),
        (Ridge(), {"scoring": None}, "R²", "Gain in R²"),
        (
            Ridge(),
            {"scoring": make_scorer(mean_absolute_error)},
            "Score",
            "Gain in score",
        ),
    ],
)
def test_feature_plots_name_the_metric(model, settings, choice, effect, ax):
    X, y = make_dataset(n_rows=30, n_columns=3)
    selector = CoveringArrayFeatureSelector(model, **settings).fit(X, y)
    plot.plot_score_vs_size(selector, ax=ax)
    assert ax.get_ylabel() == f"{choice}, cross-validated"
    assert ax.lines[1].get_ydata() == pytest.approx(abs(selector.best_score_))
    ranker = CAVariableImportance(model, threshold=0, **settings).fit(X, y)
    assert plot.plot_effects(ranker).get_xlabel().startswith(f"{effect},")


def test_no_legend_has_one_entry(ranker, ax):
    assert plot.plot_effects(ranker, top=1, ax=ax).get_legend() is None
    assert len(plot.plot_effects(ranker).get_legend().get_texts()) == 2


def test_selection():
    scoring = ["accuracy", "neg_log_loss"]
    selector = AntColonyEnsembleSelector("precomputed", random_state=0)
    result = cross_validate_selection(selector, LABELS, y, cv=3, scoring=scoring)
    scores, frequency = plot.plot_selection(result, metric="neg_log_loss", top=3)
    scores.figure.canvas.draw()
    assert scores.get_xlabel() == "Log loss, ± one standard error"
    for bar, (_, row) in zip(scores.containers, result.scores.iterrows(), strict=True):
        (ends,) = bar.lines[2][0].get_segments()
        assert ends[:, 0].mean() == pytest.approx(-row["neg_log_loss"])
        assert np.ptp(ends[:, 0]) == pytest.approx(2 * row["neg_log_loss_se"])
    widths = [bar.get_width() for bar in frequency.patches]
    assert_allclose(widths, result.frequency.nlargest(3))
    assert frequency.get_legend() is None
    result.frequency.iloc[:] = [0, 0, 1, 0, 0.5]
    assert len(plot.plot_selection(result, top=3)[1].patches) == 2
    with pytest.raises(ValueError, match="metric"):
        plot.plot_selection(result, metric="f1")
    plt.close("all")


@pytest.mark.parametrize(
    ("costs", "scale"),
    [
        ([1, 2, 3, 4, 5], "linear"),
        ([0, 0, 0, 0, 0], "linear"),
        ([1e-3, 2, 3, 4, 5], "log"),
    ],
)
def test_pareto_front(costs, scale, ax):
    colony = AntColonyEnsembleSelector("precomputed", member_costs=costs, max_cost=9)
    assert plot.plot_pareto_front(colony.fit(P, y), ax=ax) is ax
    front, selected, budget = ax.lines
    assert_allclose(
        front.get_xydata(), colony.pareto_front_[["cost", "objective"]] * [1, -1]
    )
    assert_allclose(selected.get_xdata(), np.array(costs)[colony.support_].sum())
    assert budget.get_xdata()[0] == 9 and ax.get_xscale() == scale


def test_the_pareto_front_needs_costs(colony, ranker):
    with pytest.raises(ValueError, match="member_costs"):
        plot.plot_pareto_front(colony)
    with pytest.raises(TypeError, match="ensemble selector"):
        plot.plot_pareto_front(ranker)


def test_the_names_of_baselines_are_shown_unchanged(ax):
    selector = AntColonyEnsembleSelector("precomputed", random_state=0)
    baselines = {"kNN_$5{$": GaussianNB()}
    result = cross_validate_selection(selector, LABELS, y, cv=2, baselines=baselines)
    score_ax, _ = plot.plot_selection(result, ax=[ax, ax.twinx()])
    labels = [label.get_text() for label in score_ax.get_yticklabels()]
    assert labels == ["Selected", "Best member", "Whole pool", "kNN_$5{$"]
