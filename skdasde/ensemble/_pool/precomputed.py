"""A pool whose predictions are the columns of X, and the parsing of those columns."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from ..._utils.dataframes import (
    NUMERIC_KINDS,
    get_column_names,
    get_names_or_default,
    is_frame,
    iter_columns,
    take_columns,
    to_dense,
)
from ..._utils.invalid_values import DECIMAL_COMMA
from ..._utils.progress import ProgressBar
from .._outputs import (
    MemberPredictions,
    ResponseMethod,
    check_no_missing,
    check_probabilities,
    check_probability_range,
    check_size,
    check_values,
    encode_one_hot,
    move_samples_last,
)
from .._targets import TargetInfo
from .base import FitContext, Pool, ValidationSet, check_member_count

# A column's first cells usually determine the format, without hashing the whole column.
N_PROBE_CELLS = 16
MAX_VALUES_SHOWN = 6
# The index of a label that matches no class, or two classes.
NO_CLASS = -1
THOUSANDS_SEPARATED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")

# "positive" is the probability of the positive class. "probabilities" is 3-D.
type PredictionFormat = Literal["values", "labels", "positive", "probabilities"]


@dataclass(eq=False)
class PrecomputedPool(Pool):
    """It has no estimators. Its members are named after the columns of X."""

    target_info: TargetInfo
    column_names: list[Hashable]
    prediction_format: PredictionFormat

    @classmethod
    def from_table(cls, X: Any, target_info: TargetInfo) -> Self:
        table = to_table(X)
        if len(table.shape) not in ((2,) if target_info.is_regression else (2, 3)):
            raise ValueError(
                "A precomputed X must be (n_samples, n_members) or, for classifiers, "
                f"(n_samples, n_members, n_classes), got shape {table.shape}."
            )
        n_samples, n_members = table.shape[:2]
        check_member_count(n_members)
        check_size(n_members, n_samples, target_info.n_outputs)
        names = get_names_or_default(get_column_names(table), n_members)
        return cls(target_info, names, _infer_format(table, target_info))

    @property
    def names(self) -> list[Hashable]:
        return self.column_names

    def predict_validation_set(
        self, context: FitContext, progress: ProgressBar
    ) -> ValidationSet:
        X, targets = context.data.X, context.targets
        predictions = self.predict_members(X, np.arange(len(self)), context.methods)
        sample_indices = np.arange(len(targets.y))
        return ValidationSet(
            predictions, targets, sample_indices, self.get_fitted_mask()
        )

    def predict_members(
        self, X: Any, indices: np.ndarray, methods: ResponseMethod
    ) -> MemberPredictions:
        """Read the columns at `indices`. The other columns are not validated."""
        table = to_table(X)
        n_dimensions = 3 if self.prediction_format == "probabilities" else 2
        if len(table.shape) != n_dimensions:
            raise ValueError(
                f"X has shape {table.shape}, but was {n_dimensions}-D in fit. Pass "
                "predictions in the same format."
            )
        names = indices.tolist()
        if is_frame(table):
            names = [self.names[index] for index in names]
        if len(indices) < table.shape[1]:
            table = take_columns(table, indices)
        return self._read_table(table, names)

    def get_fitted_mask(self) -> np.ndarray:
        return np.ones(len(self), bool)

    def get_estimators(self, indices: np.ndarray) -> dict[str, BaseEstimator]:
        return {}

    def select_members(self, indices: np.ndarray) -> tuple[Self, np.ndarray]:
        """Keep every member, since X keeps a column for each."""
        return self, np.arange(len(self))

    def make_parameter(self, estimators: Any, indices: np.ndarray) -> str:
        return "precomputed"

    def _read_table(self, table: Any, names: list[Hashable]) -> MemberPredictions:
        classes = self.target_info.classes
        match self.prediction_format:
            case "values":
                values = _read_numbers(table, names, are_probabilities=False)
                check_values(values, names)
                return MemberPredictions(values)
            case "labels":
                y_pred = read_labels(table, names, classes)
                if len(classes) == 2:
                    return MemberPredictions(y_pred[:, None].astype(float), implied=0)
                return MemberPredictions(encode_one_hot(y_pred, len(classes)))
            case "positive":
                subject = "A 2-D table of probabilities"
                positive_index = self.target_info.require_positive_index(subject)
                y_proba = _read_numbers(table, names, are_probabilities=True)
                check_probability_range(y_proba, names)
                return MemberPredictions(y_proba, implied=1 - positive_index)
            case "probabilities":
                if table.shape[2] != len(classes):
                    raise ValueError(
                        f"X has probabilities of {table.shape[2]} classes, but y has "
                        f"{len(classes)}: {classes.tolist()}."
                    )
                y_proba = move_samples_last(table)
                check_probabilities(y_proba, names)
                return MemberPredictions(y_proba)


def to_table(X: Any) -> Any:
    """Return a frame unchanged, and anything else as a dense array."""
    return X if is_frame(X) else to_dense(X)


def _infer_format(table: Any, target_info: TargetInfo) -> PredictionFormat:
    classes, positive_index = target_info
    if target_info.is_regression:
        return "values"
    if len(table.shape) == 3:
        return "probabilities"
    if len(classes) > 2:
        return "labels"
    labels = set(map(_parse_cell, classes.tolist()))
    values: set[float | str] = set()
    for _, cells in iter_columns(table):
        for part in (cells[:N_PROBE_CELLS], cells[N_PROBE_CELLS:]):
            values.update(map(_parse_cell, pd.unique(part[~pd.isna(part)]).tolist()))
            numbers = [value for value in values - labels if not isinstance(value, str)]
            if any(0 < number < 1 for number in numbers):
                return "positive"
    has_fractions = any(number % 1 for number in numbers if np.isfinite(number))
    if has_fractions and not values >= labels:
        return "positive"  # Percentages, for which the range check raises an error.
    if positive_index is None or not values <= {0, 1}:
        return "labels"
    # Floats 0 and 1 for the classes 0 and 1 are valid in both formats. Only "positive"
    # also accepts fractions in `predict`.
    is_ambiguous = cells.dtype.kind == "f" and classes[positive_index] == 1
    return "positive" if is_ambiguous or not values <= labels else "labels"


def _parse_cell(cell: Any) -> Any:
    """Return a cell as a number, or else as stripped, case-folded text."""
    if isinstance(cell, Real | np.bool_):
        return cell.item() if isinstance(cell, np.generic) else cell
    text = str(cell).strip().casefold()
    has_decimal_comma = DECIMAL_COMMA.fullmatch(text)
    try:
        number = float(text.replace(",", ".") if has_decimal_comma else text)
    except ValueError:
        return {"true": 1, "false": 0}.get(text, text)
    return number if np.isfinite(number) else text


class _LabelEncoder:
    """Maps a cell to a class index, by its exact value or else by its parsed value."""

    def __init__(self, classes: np.ndarray, allow_new: bool) -> None:
        self.allow_new = allow_new
        self.n_classes = len(classes)
        self.exact = {label: index for index, label in enumerate(classes.tolist())}
        self.parsed: dict[float | str, int] = {}
        for label, index in self.exact.items():
            value = _parse_cell(label)
            self.parsed[value] = NO_CLASS if value in self.parsed else index
        self.has_texts = any(isinstance(value, str) for value in self.parsed)
        self.has_numbers = not all(isinstance(value, str) for value in self.parsed)

    def encode_cell(self, cell: Any) -> int:
        if cell in self.exact:
            return self.exact[cell]
        value = _parse_cell(cell)
        if value not in self.parsed and self.allow_new and self._is_valid_label(value):
            self.parsed[value] = self.n_classes
            self.n_classes += 1
        return self.parsed.get(value, NO_CLASS)

    def _is_valid_label(self, value: float | str) -> bool:
        if isinstance(value, str):
            return self.has_texts
        return self.has_numbers and value % 1 == 0


def read_labels(
    table: Any,
    names: Sequence[Hashable],
    classes: np.ndarray,
    *,
    allow_new: bool = False,
) -> np.ndarray:
    """Return (n_members, n_samples) class indices.

    With `allow_new`, labels that are not in `classes` get the indices after theirs.
    """
    encoder = _LabelEncoder(classes, allow_new)
    y_pred = np.empty(table.shape[::-1], np.int16)
    for name, (_, cells), out in zip(names, iter_columns(table), y_pred, strict=True):
        codes, distinct = pd.factorize(cells)
        check_no_missing(name, codes < 0)
        class_indices = [encoder.encode_cell(cell) for cell in distinct.tolist()]
        if NO_CLASS in class_indices:
            code = class_indices.index(NO_CLASS)
            raise ValueError(
                f"Column {name!r} has {distinct.tolist()[code]!r} at row "
                f"{(codes == code).argmax()}, which is not one of the classes "
                f"{classes.tolist()}. Its values include "
                f"{distinct[:MAX_VALUES_SHOWN].tolist()}. Every column must hold one "
                "member's predicted labels, so drop any column of ids."
            )
        out[:] = np.take(class_indices, codes)
    return y_pred


def _read_numbers(
    table: Any, names: Sequence[Hashable], *, are_probabilities: bool
) -> np.ndarray:
    """Return a 2-D table as (n_members, 1, n_samples) floats."""
    array = np.asarray(table)
    if array.dtype.kind in NUMERIC_KINDS:
        return move_samples_last(array[:, :, None])
    del array  # A frame's object array is as large as the result.
    numbers = np.empty((table.shape[1], 1, table.shape[0]))
    for name, (_, cells), out in zip(names, iter_columns(table), numbers, strict=True):
        is_numeric = cells.dtype.kind in NUMERIC_KINDS
        out[:] = cells if is_numeric else _parse_numbers(name, cells, are_probabilities)
    return numbers


def _parse_numbers(
    name: Hashable, cells: np.ndarray, are_probabilities: bool
) -> np.ndarray:
    check_no_missing(name, pd.isna(cells))
    if not are_probabilities:
        _check_commas(name, cells)
    expected = "a probability from 0 to 1" if are_probabilities else "a number"
    numbers = [_parse_cell(cell) for cell in cells.tolist()]
    for row, number in enumerate(numbers):
        if isinstance(number, str):
            raise ValueError(
                f"Column {name!r} has the text {str(cells[row])!r} at row {row}, where "
                f"{expected} is expected. Drop any column of ids."
            )
    return np.array(numbers, float)


def _check_commas(name: Hashable, cells: np.ndarray) -> None:
    """Reject a column in which every comma could also be a thousands separator."""
    texts = [str(cell).strip() for cell in cells]
    with_comma = [text for text in texts if DECIMAL_COMMA.fullmatch(text)]
    if with_comma and all(THOUSANDS_SEPARATED.fullmatch(text) for text in with_comma):
        raise ValueError(
            f"Column {name!r} has {with_comma[0]!r} at row {texts.index(with_comma[0])}, "
            "with a decimal comma or a thousands separator. Read the file with "
            "decimal=',' or thousands=','."
        )
