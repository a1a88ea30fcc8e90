"""The plot of a nested cross-validation."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.utils import Bunch

from .._utils.base import SELECTED
from .._utils.validation import check_number, check_option
from ..model_selection._nested import RESERVED_NAMES
from ._draw import PLAIN_TEXT, SELECTED_COLOR, ScoreAxis, draw_bars, set_tick_names

FIGURE_SIZE = (9, 4)
BASELINE_COLOR = "0.4"


def plot_selection(
    result: Bunch,
    *,
    metric: str | None = None,
    top: int | None = 20,
    ax: Sequence[Axes] | None = None,
) -> np.ndarray:
    """Plot the nested scores of a selection, and how often each candidate was selected.

    Parameters
    ----------
    result : Bunch
        The result of :func:`skdasde.cross_validate_selection`.
    metric : str, default=None
        The metric to show with one standard error. None shows the first.
    top : int or None, default=20
        The number of features or members to show. None shows all.
    ax : pair of matplotlib.axes.Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    ndarray of shape (2,)
        The axes of the scores and of the frequencies.
    """
    scores = result.scores
    metrics = [name for name in scores if f"{name}_difference_se" in scores]
    metric = metrics[0] if metric is None else metric
    check_option("metric", metric, metrics)
    check_number("top", top, 1, integer=True, also=[None])
    if ax is None:
        ax = plt.subplots(1, 2, figsize=FIGURE_SIZE, layout="constrained")[1]
    score_ax, frequency_ax = ax

    score_axis = ScoreAxis.from_scoring(metric)
    for index, (name, row) in enumerate(scores.iterrows()):
        color = SELECTED_COLOR if name == SELECTED else BASELINE_COLOR
        score_ax.errorbar(
            score_axis.sign * row[metric],
            index,
            xerr=row[f"{metric}_se"],
            fmt="o",
            color=color,
            capsize=4,
        )
    labels = [
        name.replace("_", " ").capitalize() if name in RESERVED_NAMES else name
        for name in scores.index
    ]
    set_tick_names(score_ax.yaxis, labels)
    score_ax.set_ylim(len(scores) - 0.5, -0.5)
    score_ax.locator_params("x", nbins=5)
    score_ax.set_xlabel(f"{score_axis.title}, ± one standard error", **PLAIN_TEXT)

    frequencies = result.frequency.to_numpy()
    if top is not None and top < len(frequencies):
        top = min(top, int(np.count_nonzero(frequencies)))
    axis_label = "Feature" if "all_features" in scores.index else "Member"
    draw_bars(
        frequency_ax,
        frequencies,
        list(result.frequency.index),
        np.ones(len(frequencies), bool),
        top,
        axis_label,
    )
    stability = (
        "" if np.isnan(result.stability) else f" (stability {result.stability:.2f})"
    )
    frequency_ax.set(xlabel=f"Selection frequency{stability}", xlim=(0, 1))
    return np.array([score_ax, frequency_ax])
