"""The members' predictions, and their validation."""

from collections.abc import Hashable, Sequence
from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from .._utils.arrays import CACHE_VALUE_COUNT, generate_batches

MAX_VALUES = 2 * 10**9
MAX_ABS_VALUE = 1e140
NOT_IMPLIED = -1
ALL_INDICES = slice(None)
# A probability may be this far outside [0, 1].
RANGE_TOLERANCE = 1e-6
# Each may be off by this much, since tables are often saved with two or three decimals.
ROUNDING_TOLERANCE = 0.0051
MAX_SUM_ERROR = 0.2
# A sum that is off by less is not rescaled, so that clean probabilities keep every bit.
FLOAT_SUM_ERROR = 1e-14
# A tile that is transposed at once fits the CPU cache.
TILE_SAMPLE_COUNT = 512
# The first tile allocates all pages of these columns, which bounds the latency of Ctrl-C.
TILE_COLUMN_COUNT = 128

type Index = slice | np.ndarray


class ResponseMethod(Flag):
    """The methods to call on each member."""

    PREDICT_PROBA = auto()
    PREDICT = auto()


class MemberPredictions(NamedTuple):
    """The predictions of several members.

    `table` holds (n_members, n_classes, n_samples) probabilities, or (n_members, 1,
    n_samples) regression values. For two classes it may hold one of them: the class at
    index `implied` then has one minus those values. `labels` holds the (n_members,
    n_samples) class indices from the members' `predict`, if that was called.
    """

    table: np.ndarray
    implied: int = NOT_IMPLIED
    labels: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        n_members, n_stored_classes, n_samples = self.table.shape
        return n_members, n_stored_classes + (self.implied != NOT_IMPLIED), n_samples

    def select_members(self, members: Index) -> MemberPredictions:
        labels = None if self.labels is None else self.labels[members]
        return MemberPredictions(self.table[members], self.implied, labels)

    def select_samples(self, samples: np.ndarray) -> MemberPredictions:
        labels = None if self.labels is None else self.labels.take(samples, axis=1)
        return MemberPredictions(self.table.take(samples, axis=2), self.implied, labels)

    def expand_classes(
        self, members: Index = ALL_INDICES, samples: Index = ALL_INDICES
    ) -> np.ndarray:
        """Return part of the table, including any implied class."""
        values = self.table[members][:, :, samples]
        if self.implied == NOT_IMPLIED:
            return np.ascontiguousarray(values)
        class_columns = (
            [1 - values, values] if self.implied == 0 else [values, 1 - values]
        )
        return np.concatenate(class_columns, axis=1)

    def get_labels(self) -> np.ndarray:
        """Return the predicted class indices, as (n_members, n_samples)."""
        return self.find_top_classes() if self.labels is None else self.labels

    def find_top_classes(self) -> np.ndarray:
        """Return the most probable class indices, as (n_members, n_samples)."""
        if self.implied != NOT_IMPLIED:
            stored = self.table[:, 0]
            return (stored > 0.5 if self.implied == 0 else stored < 0.5).astype(
                np.int16
            )
        n_members, n_classes, n_samples = self.shape
        labels = np.empty((n_members, n_samples), np.int16)
        for batch in generate_batches(n_members, n_classes * n_samples):
            labels[batch] = self.expand_classes(batch).argmax(axis=1)
        return labels


def move_samples_last(array: np.ndarray) -> np.ndarray:
    """Transpose (n_samples, n_members, n_classes) into floats with the samples last."""
    n_samples, n_members, n_classes = array.shape
    table = np.empty((n_members, n_classes, n_samples))
    for members in generate_batches(n_members, n_classes, TILE_COLUMN_COUNT):
        for samples in generate_batches(n_samples, 1, TILE_SAMPLE_COUNT):
            table[members, :, samples] = array[samples, members].transpose(1, 2, 0)
    return table


def encode_one_hot(labels: np.ndarray, n_classes: int) -> np.ndarray:
    """Convert (n_members, n_samples) class indices to one-hot votes, on axis 1."""
    return (labels[:, None] == np.arange(n_classes)[:, None]).astype(float, order="C")


def check_size(n_members: int, n_samples: int, n_classes: int) -> None:
    n_values = n_members * n_samples * n_classes
    if n_values > MAX_VALUES:
        raise ValueError(
            f"{n_members:,} members by {n_samples:,} rows by {n_classes:,} classes is "
            f"{n_values:,} outputs, over the limit of {MAX_VALUES:,}. Use a sample of "
            "the rows."
        )


def check_no_missing(name: Hashable, missing: np.ndarray) -> None:
    if missing.any():
        raise ValueError(
            f"Member {name!r} has a missing value (NaN) at row {missing.argmax()}. "
            "Drop empty rows, and members that did not predict every row."
        )


def check_probability_range(table: np.ndarray, names: Sequence[Hashable]) -> None:
    """Require all probabilities to be from 0 to 1, and clip `table` in place."""
    if 0 <= table.min() <= table.max() <= 1:
        return
    for name, values in zip(names, table, strict=True):
        check_no_missing(name, np.isnan(values).any(axis=0))
        is_out_of_range = np.abs(values.T - 0.5) > 0.5 + RANGE_TOLERANCE
        if is_out_of_range.any():
            raise ValueError(
                f"Member {name!r} has {values.T[is_out_of_range][0]} at row "
                f"{is_out_of_range.any(axis=1).argmax()}, which is not a probability from 0 "
                "to 1. Divide percentages by 100, and drop any column of ids."
            )
    np.clip(table, 0, 1, out=table)


def check_probabilities(table: np.ndarray, names: Sequence[Hashable]) -> None:
    """Also require each sample's probabilities to sum to about 1, and rescale in place."""
    check_probability_range(table, names)
    tolerance = min(ROUNDING_TOLERANCE * table.shape[1], MAX_SUM_ERROR)
    for batch in generate_batches(len(table), table.shape[2], CACHE_VALUE_COUNT):
        values = table[batch]
        totals = values.sum(axis=1, keepdims=True)
        if max(totals.max() - 1, 1 - totals.min()) <= FLOAT_SUM_ERROR:
            continue
        errors = np.abs(totals - 1)
        if errors.max() > tolerance:
            index, _, row = np.argwhere(errors > tolerance)[0]
            raise ValueError(
                f"Member {names[batch][index]!r} has probabilities that sum to "
                f"{totals[index, 0, row]:.6g} at row {row}, not to 1."
            )
        np.divide(values, totals, out=values, where=errors > FLOAT_SUM_ERROR)


def check_outputs(table: np.ndarray, names: Sequence[Hashable]) -> None:
    """Check the members' regression values, or the probabilities of all their classes."""
    (check_values if table.shape[1] == 1 else check_probabilities)(table, names)


def check_values(table: np.ndarray, names: Sequence[Hashable]) -> None:
    """Require regression values, and their squares, to be finite."""
    if -MAX_ABS_VALUE < table.min() <= table.max() < MAX_ABS_VALUE:
        return
    for name, (values,) in zip(names, table, strict=True):
        check_no_missing(name, np.isnan(values))
        row = np.abs(values).argmax()
        if abs(values[row]) >= MAX_ABS_VALUE:
            raise ValueError(
                f"Member {name!r} has {values[row]} at row {row}, which is infinite or "
                "too large."
            )
