"""What an ensemble predicts: its classes and the positive one, or continuous values."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from .._metrics import Targets, make_targets
from .._utils.validation import check_spelling

MAX_CLASSES = 10_000


class TargetInfo(NamedTuple):
    """The sorted `classes`, which are empty for regression.

    `positive_index` is None if `pos_label` was not given and has no default.
    """

    classes: np.ndarray
    positive_index: int | None = None

    @property
    def is_regression(self) -> bool:
        return not len(self.classes)

    @property
    def n_outputs(self) -> int:
        """The number of values that a member predicts for one sample."""
        return max(len(self.classes), 1)

    def make_targets(self, y: np.ndarray, weights: np.ndarray | None = None) -> Targets:
        if y.ndim != 1:
            raise ValueError(
                f"y must be one target, got {y.shape[1]}. Fit an ensemble for each."
            )
        index = self.positive_index
        pos_label = None if index is None else self.classes[index]
        return make_targets(y, weights, self.classes, pos_label)

    def require_positive_index(self, subject: str) -> int:
        """Return `positive_index`, or raise an error that names `subject`."""
        if self.positive_index is None:
            raise ValueError(
                f"{subject} needs pos_label, to tell which of {self.classes.tolist()} is "
                "the positive class."
            )
        return self.positive_index


def infer_classes(
    y: np.ndarray, prefit_members: Mapping[str, BaseEstimator], pos_label: Hashable
) -> TargetInfo:
    """Return the union of the classes of `y` and of `prefit_members`."""
    classes = _merge_classes(np.unique(y), prefit_members)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, over the limit of {MAX_CLASSES:,}."
        )
    labels = classes.tolist()
    if pos_label is None:
        return TargetInfo(classes, 1 if labels in ([0, 1], [-1, 1]) else None)
    if pos_label not in labels:
        raise ValueError(f"pos_label={pos_label!r} is not one of the classes {labels}.")
    return TargetInfo(classes, labels.index(pos_label))


def _merge_classes(
    y_classes: np.ndarray, members: Mapping[str, BaseEstimator]
) -> np.ndarray:
    y_labels = set(y_classes.tolist())
    member_labels = {
        name: set(np.asarray(member.classes_).tolist())
        for name, member in members.items()
    }
    for name, labels in member_labels.items():
        if not _is_same_encoding(labels, y_labels, member_labels.values()):
            raise ValueError(
                f"Member {name!r} was trained on the classes {sorted(labels)}, but y has "
                f"{sorted(y_labels)}. Use the same labels for both."
            )
    extra_labels = set().union(*member_labels.values()) - y_labels
    if not extra_labels:
        return y_classes
    dtype = object if y_classes.dtype == object else None
    classes = np.union1d(y_classes, np.array(sorted(extra_labels), dtype))
    if classes.dtype.kind in "OU":
        check_spelling([str(label) for label in classes], "The members and y have")
    return classes


def _is_same_encoding(labels: set, y_labels: set, all_labels: Iterable[set]) -> bool:
    """Return whether a member's `labels` and `y_labels` differ only by absent classes.

    A partial overlap of numbers, such as 0/1 and 1/2, counts as another encoding, unless
    one of `all_labels`, the label sets of the pool, contains both.
    """
    if labels <= y_labels or y_labels <= labels:
        return True
    if any(labels | y_labels <= other for other in all_labels):
        return True
    return sum(isinstance(label, str) for label in labels & y_labels) > 1
