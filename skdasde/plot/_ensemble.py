"""Plots of ensemble selection."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._utils.dataframes import get_column_names, get_names_or_default
from ..ensemble._diversity import compute_pairwise_diversity
from ._draw import (
    PLAIN_TEXT,
    SELECTED_COLOR,
    UNSELECTED_COLOR,
    ScoreAxis,
    add_legend,
    check_fitted_attribute,
    draw_bars,
    draw_heat_map,
    get_axes,
)

COST_TITLES = {
    "latency": "Latency, seconds",
    "predict_time": "Prediction time, seconds per sample",
    "model_size": "Model size, bytes",
}
# Positive costs that span a larger ratio get a logarithmic axis.
MAX_LINEAR_RATIO = 30


def _make_objective_axis(selector: Any) -> ScoreAxis:
    if selector._get_measures():
        return ScoreAxis("Diversity, standardised (negative below min_score)")
    score_axis = ScoreAxis.from_scoring(selector._get_score_name())
    if selector.scoring == "auto":
        return score_axis._replace(title=f"{score_axis.title}, plus the size penalty")
    return score_axis


def plot_convergence(colony: Any, *, ax: Axes | None = None) -> Axes:
    """Plot an ant colony's objective by iteration.

    Parameters
    ----------
    colony : AntColonyEnsembleSelector or AntColonyEnsembleRegressor
        A fitted colony.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.
    """
    check_fitted_attribute(colony, "history_", "ant colony")
    ax = get_axes(ax)
    history = colony.history_.set_index("iteration")
    score_axis = _make_objective_axis(colony)
    shown = score_axis.sign * history.filter(like="objective")
    ax.plot(
        shown["mean_objective"], ".-", color=UNSELECTED_COLOR, label="mean of the ants"
    )
    ax.plot(
        shown["iteration_objective"], ".", color="C1", label="best of the iteration"
    )
    ax.plot(
        shown["best_objective"],
        color=SELECTED_COLOR,
        drawstyle="steps-post",
        label="best so far",
    )
    for count, iteration in enumerate(history.index[history["reset"]]):
        ax.axvline(
            iteration,
            color="0.4",
            ls=":",
            lw=1,
            label=None if count else "trails reset",
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Iteration", ylabel=score_axis.title)
    add_legend(ax)
    return ax


def plot_pheromone(
    colony: Any, *, top: int | None = 25, ax: Axes | None = None
) -> Axes:
    """Plot the members' pheromone at the end of the search.

    Parameters
    ----------
    colony : AntColonyEnsembleSelector or AntColonyEnsembleRegressor
        A fitted colony.
    top : int or None, default=25
        The number of members to show, by descending pheromone. None shows all.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.
    """
    check_fitted_attribute(colony, "pheromone_", "ant colony")
    names = colony._get_candidate_names()
    ax = draw_bars(ax, colony.pheromone_, names, colony.support_, top, "Member")
    ax.set(xlabel="Fraction of the pheromone on selecting the member", xlim=(0, 1))
    return ax


def plot_pareto_front(selector: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the objective of each ensemble in `pareto_front_` against its cost.

    Parameters
    ----------
    selector : estimator
        An ensemble estimator that was fitted with `member_costs`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.
    """
    check_fitted_attribute(selector, "member_scores_", "ensemble selector")
    if not hasattr(selector, "member_costs_"):
        raise ValueError("selector has no pareto_front_. Fit it with member_costs.")
    ax = get_axes(ax)
    front, selected = selector.pareto_front_, selector.results_.iloc[0]
    score_axis = _make_objective_axis(selector)
    costs, values = front["cost"], score_axis.sign * front["objective"]
    ax.plot(
        costs,
        values,
        ".-",
        color=SELECTED_COLOR,
        drawstyle="steps-post",
        label="Pareto front",
    )
    value = score_axis.sign * selected["objective"]
    ax.plot(selected["cost"], value, "r*", markersize=14, label="selected")
    if selector.max_cost is not None and selector.max_cost < np.inf:
        ax.axvline(selector.max_cost, color="0.4", ls="--", label="max_cost")
    if 0 < MAX_LINEAR_RATIO * costs.min() < costs.max():
        ax.set_xscale("log")
    kind = selector.member_costs
    title = COST_TITLES.get(kind, "Cost") if isinstance(kind, str) else "Cost"
    ax.set_xlabel(title)
    ax.set_ylabel(score_axis.title, **PLAIN_TEXT)
    add_legend(ax)
    return ax


def plot_pairwise_diversity(
    y_true: Any,
    predictions: Any,
    *,
    measure: str | Sequence[str] = "disagreement",
    pos_label: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the standardised diversity of each pair of members.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    predictions : array-like or DataFrame
        Any table that a precomputed pool takes. A frame's columns name the members.
    measure : str or sequence of str, default="disagreement"
        A measure of :func:`skdasde.ensemble_diversity`, or several to average.
    pos_label : label, default=None
        The class whose probabilities a two-dimensional table holds.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.
    """
    matrix = compute_pairwise_diversity(y_true, predictions, measure, pos_label)
    names = get_names_or_default(get_column_names(predictions), len(matrix))
    title = (
        ScoreAxis.from_scoring(measure).title
        if isinstance(measure, str)
        else "Mean diversity"
    )
    return draw_heat_map(ax, matrix, names, f"{title}, standardised")


def plot_score_vs_diversity(selector: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the score of each ensemble in `results_` against its diversity.

    Parameters
    ----------
    selector : ExhaustiveEnsembleSelector or AntColonyEnsembleSelector
        A selector fitted with `diversity`. Increase its `n_top` to see more ensembles.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.
    """
    check_fitted_attribute(selector, "results_", "ensemble selector")
    results = selector.results_
    if results["diversity"].isna().all():
        raise ValueError("results_ has no diversity. Fit with a measure as diversity=.")
    ax = get_axes(ax)
    score_axis = ScoreAxis.from_scoring(selector._get_score_name())
    scores = score_axis.sign * results["score"]
    points = ax.scatter(results["diversity"], scores, c=results["size"], s=20)
    ax.plot(results["diversity"][0], scores[0], "r*", markersize=14, label="selected")
    best_member = score_axis.sign * np.nanmax(selector.member_scores_)
    ax.axhline(best_member, color="0.4", ls="--", label="best member")
    ax.figure.colorbar(points, ax=ax, label="Members", ticks=MaxNLocator(integer=True))
    ax.set(
        xlabel="Diversity, standardised",
        ylabel=f"{score_axis.title} on the selection samples",
    )
    add_legend(ax)
    return ax
