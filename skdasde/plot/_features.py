"""Plots of feature selection and importance."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from ._draw import (
    SELECTED_COLOR,
    UNSELECTED_COLOR,
    ScoreAxis,
    add_legend,
    check_fitted_attribute,
    draw_bars,
    draw_heat_map,
    get_axes,
)

MAX_LINEAR_FEATURES = 64


def plot_score_vs_size(selector: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the score against the subset size.

    The line is a feature selector's `size_path_`, with one standard error. For the other
    estimators it is the best score of each size. Above 64 features the axis is logarithmic.

    Parameters
    ----------
    selector : estimator
        A fitted feature estimator, or a fitted ensemble estimator for its `results_`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.
    """
    check_fitted_attribute(selector, "support_", "estimator of skdasde")
    score_axis = ScoreAxis.from_scoring(selector._get_score_name())
    if hasattr(selector, "results_"):
        unit = "Members"
        title = f"{score_axis.title} on the selection samples"
        sizes = selector.results_["size"]
        scores = selector.results_["score"]
        has_all_folds = np.ones(len(scores), bool)
    else:
        unit = "Features"
        title = f"{score_axis.title}, cross-validated"
        sizes = np.sum(selector.cv_results_["subset"], axis=1)
        scores = selector.cv_results_["mean_test_score"]
        has_all_folds = _has_all_fold_scores(selector.cv_results_)
    ax = get_axes(ax)
    if hasattr(selector, "size_path_"):
        # Scores on single folds would hide the path.
        sizes, scores = sizes[has_all_folds], scores[has_all_folds]
        path = selector.size_path_
        means = score_axis.sign * path["score"]
        lower, upper = means - path["score_se"], means + path["score_se"]
        ax.fill_between(
            path["size"], lower, upper, color=SELECTED_COLOR, alpha=0.2, lw=0
        )
        ax.plot(
            path["size"], means, "o-", color=SELECTED_COLOR, ms=4, label="size path"
        )
    else:
        best = pd.Series(scores[has_all_folds]).groupby(sizes[has_all_folds]).max()
        ax.plot(score_axis.sign * best, color=SELECTED_COLOR, label="best of each size")
    ax.scatter(
        sizes,
        score_axis.sign * scores,
        s=12,
        color=UNSELECTED_COLOR,
        label="subsets",
        zorder=0,
    )
    if hasattr(selector, "best_score_"):
        size = selector.support_.sum()
        ax.plot(
            size,
            score_axis.sign * selector.best_score_,
            "r*",
            markersize=14,
            label="selected",
        )
    if unit == "Features" and len(selector.support_) > MAX_LINEAR_FEATURES:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel=unit, ylabel=title)
    add_legend(ax)
    return ax


def _has_all_fold_scores(results: dict[str, Any]) -> np.ndarray:
    """Return a mask of the subsets with a score on every fold, which are comparable."""
    splits = [results[name] for name in results if name.startswith("split")]
    n_scored = np.isfinite(splits).sum(axis=0)
    return n_scored == n_scored.max()


def plot_effects(
    importance: Any, *, top: int | None = 25, ax: Axes | None = None
) -> Axes:
    """Plot the features' effects, with one standard error.

    Parameters
    ----------
    importance : CAVariableImportance
        A fitted estimator.
    top : int or None, default=25
        The number of features to show, by descending effect. None shows all.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.
    """
    check_fitted_attribute(importance, "effects_", "CAVariableImportance")
    effects = importance.effects_
    names = importance._get_candidate_names()
    ax = draw_bars(
        ax, effects, names, importance.support_, top, "Feature", importance.effects_se_
    )
    ax.axvline(0, color="0.2", lw=0.8)
    gain = ScoreAxis.from_scoring(importance._get_score_name()).gain_title
    ax.set_xlabel(f"{gain}, ± one standard error")
    return ax


def plot_interactions(
    importance: Any, *, features: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot the interaction effects of pairs of features.

    Pairs within two standard errors of zero are grey.

    Parameters
    ----------
    importance : CAVariableImportance
        A fitted estimator.
    features : list, default=None
        The features to pair, as ``importance.interaction_effects`` takes them.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the plot.
    """
    check_fitted_attribute(importance, "effects_", "CAVariableImportance")
    pairs, errors = importance.interaction_effects(features, return_se=True)
    matrix = pairs.to_numpy()
    limit = np.abs(matrix).max() or 1
    gain = ScoreAxis.from_scoring(importance._get_score_name()).gain_title
    label = f"{gain},\nbeyond the two effects\n(grey: within two standard errors)"
    ax = draw_heat_map(
        ax, matrix, list(pairs), label, cmap="RdBu", vmin=-limit, vmax=limit
    )
    is_insignificant = np.abs(matrix) <= 2 * errors.to_numpy()
    np.fill_diagonal(is_insignificant, False)
    grey = np.where(is_insignificant[:, :, None], to_rgba(UNSELECTED_COLOR), 0)
    ax.imshow(grey, interpolation="nearest")
    return ax
