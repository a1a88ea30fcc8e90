"""The axes, labels and two kinds of chart that the plots share."""

from collections.abc import Hashable, Sequence
from math import ceil
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from sklearn.utils.validation import check_is_fitted

from .._utils.validation import check_number

# Limits for the axis of a figure of the default size.
MAX_NAME_LENGTH = 28
MAX_TICK_COUNT = 30
MAX_SMALL_FONT_TICK_COUNT = 20
SELECTED_COLOR = "C0"
UNSELECTED_COLOR = "0.7"
# Users' names are never read as math.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

LOSS_PREFIX = "neg_"
# Names that capitals and spaces alone do not make readable.
TITLES = {
    "brier_score": "Brier loss",
    "root_mean_squared_error": "RMSE",
    "matthews_corrcoef": "MCC",
    "r2": "R²",
    "roc_auc_ovr": "ROC AUC",
}
WORDS = {
    "roc": "ROC",
    "auc": "AUC",
    "f1": "F1",
    "ovr": "(one against the rest)",
    "ovo": "(one against one)",
}


def check_fitted_attribute(estimator: Any, attribute: str, owner: str) -> None:
    """Raise if `estimator` is unfitted or lacks `attribute`, which an `owner` has."""
    check_is_fitted(estimator)
    if not hasattr(estimator, attribute):
        raise TypeError(
            f"This plot needs a fitted {owner}, got {type(estimator).__name__}."
        )


def get_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or else the axes of a new figure."""
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    return ax


def add_legend(ax: Axes, **style: Any) -> None:
    """Add a legend if there are several labelled series."""
    handles, _ = ax.get_legend_handles_labels()
    if len(handles) > 1:
        ax.legend(**style)


def _truncate_name(name: Hashable) -> str:
    """Return `name` on one line. A long one keeps both ends, where names tend to differ."""
    text = " ".join(str(name).split())
    if len(text) <= MAX_NAME_LENGTH:
        return text
    n_head = MAX_NAME_LENGTH // 2
    n_tail = MAX_NAME_LENGTH - n_head - 1
    return f"{text[:n_head]}…{text[-n_tail:]}"


def set_tick_names(axis: Axis, names: Sequence[Hashable], **style: Any) -> None:
    """Label up to `MAX_TICK_COUNT` evenly spaced ticks with truncated `names`."""
    shown = range(0, len(names), ceil(len(names) / MAX_TICK_COUNT))
    texts = [_truncate_name(names[index]) for index in shown]
    size = "small" if len(shown) <= MAX_SMALL_FONT_TICK_COUNT else "x-small"
    axis.set_ticks(shown, texts, fontsize=size, **PLAIN_TEXT, **style)


def draw_bars(
    ax: Axes | None,
    values: np.ndarray,
    names: Sequence[Hashable],
    is_selected: np.ndarray,
    top: int | None,
    axis_label: str,
    errors: np.ndarray | None = None,
) -> Axes:
    """Draw the `top` largest `values` as horizontal bars, in descending order."""
    check_number("top", top, 1, integer=True, also=[None])
    ax = get_axes(ax)
    order = np.lexsort([~is_selected, -values])[:top]  # The selected win ties.
    if errors is not None:
        errors = np.where(np.isinf(errors), np.nan, errors)  # These get no error bar.
    error_width = min(1, MAX_TICK_COUNT / len(order))
    series = [
        (is_selected, SELECTED_COLOR, "selected"),
        (~is_selected, UNSELECTED_COLOR, "not selected"),
    ]
    for mask, color, label in series:
        bar_indices = np.flatnonzero(mask[order])
        if not len(bar_indices):
            continue
        value_indices = order[bar_indices]
        ax.barh(
            bar_indices,
            values[value_indices],
            xerr=None if errors is None else errors[value_indices],
            color=color,
            label=label,
            error_kw={"lw": error_width},
        )
    set_tick_names(ax.yaxis, [names[index] for index in order])
    ax.locator_params("x", nbins=5)
    ax.set_ylim(len(order) - 0.5, -0.5)
    if len(order) < len(values):
        axis_label += f" (top {len(order)} of {len(values)})"
    ax.set_ylabel(axis_label)
    add_legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def draw_heat_map(
    ax: Axes | None,
    matrix: np.ndarray,
    names: Sequence[Hashable],
    label: str,
    **style: Any,
) -> Axes:
    """Draw a matrix of pairs, with a blank diagonal."""
    ax = get_axes(ax)
    off_diagonal = np.where(np.eye(len(matrix)), np.nan, matrix)
    image = ax.imshow(off_diagonal, interpolation="nearest", **style)
    set_tick_names(ax.xaxis, names, rotation=90)
    set_tick_names(ax.yaxis, names)
    ax.figure.colorbar(image, ax=ax, label=label)
    return ax


class ScoreAxis(NamedTuple):
    """An axis named `title`, which shows the scores times `sign`."""

    title: str
    sign: int = 1

    @classmethod
    def from_scoring(cls, scoring: Any) -> ScoreAxis:
        """Describe the axis for a scorer's name, or for a callable."""
        if not isinstance(scoring, str):
            name = getattr(scoring, "__name__", "")
            return cls.from_scoring(name if name.isidentifier() else "score")
        name = scoring.removeprefix(LOSS_PREFIX)
        title = TITLES.get(name) or " ".join(
            WORDS.get(word, word) for word in name.split("_")
        )
        return cls(
            title[:1].upper() + title[1:], -1 if scoring.startswith(LOSS_PREFIX) else 1
        )

    @property
    def gain_title(self) -> str:
        """The title of an axis that shows improvements of the score."""
        first_word = self.title.split()[0]
        is_proper = first_word.isupper() or first_word == "Brier"
        name = self.title if is_proper else self.title[0].lower() + self.title[1:]
        return f"Gain in {name}" if self.sign > 0 else f"Drop in {name}"
