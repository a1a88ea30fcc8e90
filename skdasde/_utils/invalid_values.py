"""The cells of a table that numeric models reject, and errors that point to them."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .dataframes import is_frame, iter_columns

DECIMAL_COMMA = re.compile(r"\s*[-+]?[\d., ]*,\d+(\.\d+)?([eE][-+]?\d+)?\s*")
FLOAT32_MAX = float(np.finfo(np.float32).max)


class InvalidValueKind(IntEnum):
    """In ascending order of how likely the value is a mistake."""

    TEXT = 1  # Some models encode a column of text or dates.
    MISSING = 2  # A missing or infinite value, which some models take.
    PARSE_ERROR = 3  # Text in a column of numbers.


class InvalidValue(NamedTuple):
    kind: InvalidValueKind
    column: Hashable
    row: int
    cause: str

    def __str__(self) -> str:
        return f"Column {self.column!r} of X has, at row {self.row}, {self.cause}."


def _is_non_numeric(value: Any) -> bool:
    if isinstance(value, np.datetime64 | np.timedelta64):  # float() takes some units.
        return True
    if not pd.api.types.is_scalar(value):
        return False
    try:
        float(value)
    except TypeError, ValueError:
        return True
    return False


def _find_non_numeric(column: Hashable, values: np.ndarray) -> InvalidValue | None:
    non_missing = np.flatnonzero(~pd.isna(values))
    rows = [row for row in non_missing.tolist() if _is_non_numeric(values[row])]
    if not rows:
        return None
    for row in rows:
        if DECIMAL_COMMA.fullmatch(str(values[row])):
            cause = (
                f"{str(values[row])!r}, text with a decimal comma or a thousands "
                "separator. Read the file with decimal=',' or thousands=','"
            )
            return InvalidValue(InvalidValueKind.PARSE_ERROR, column, row, cause)
    mostly_numbers = len(rows) < len(non_missing) / 2
    kind = InvalidValueKind.PARSE_ERROR if mostly_numbers else InvalidValueKind.TEXT
    value = values[rows[0]]
    type_name = "text" if isinstance(value, str) else f"of type {type(value).__name__}"
    cause = (
        f"{str(value)!r}, which is {type_name}, not a number. Correct it, or encode or "
        "drop the column"
    )
    return InvalidValue(kind, column, rows[0], cause)


def find_invalid_in_column(column: Hashable, values: np.ndarray) -> InvalidValue | None:
    """Find the first cell of a column that a numeric model might reject."""
    if values.dtype.kind in "OUMm" and (
        invalid_value := _find_non_numeric(column, values)
    ):
        return invalid_value
    missing = pd.isna(values)
    if missing.any():
        cause = (
            "a missing value (NaN). Drop empty rows, or put an imputer inside the "
            "estimator"
        )
        return InvalidValue(
            InvalidValueKind.MISSING, column, int(missing.argmax()), cause
        )
    if values.dtype.kind == "f" and float(np.abs(values).max()) > FLOAT32_MAX:
        row = int(np.abs(values).argmax())
        cause = f"{values[row]}, which is infinite or too large for float32"
        return InvalidValue(InvalidValueKind.MISSING, column, row, cause)
    return None


def _is_dense_table(X: Any) -> bool:
    return is_frame(X) or (isinstance(X, np.ndarray) and X.ndim == 2)


def has_container_cells(X: Any) -> bool:
    """Return whether a cell of a dense table is a list, a dict or the like."""
    if not _is_dense_table(X):
        return False
    columns = (values for _, values in iter_columns(X) if values.dtype == object)
    return not all(pd.api.types.is_scalar(cell) for cells in columns for cell in cells)


def find_invalid_value(X: Any) -> InvalidValue | None:
    """Find the cell of a dense table that is most likely a mistake, if there is one."""
    if not _is_dense_table(X):
        return None
    invalid_values = (
        find_invalid_in_column(name, values) for name, values in iter_columns(X)
    )
    return max(
        filter(None, invalid_values),
        key=lambda invalid_value: invalid_value.kind,
        default=None,
    )


def add_input_note(error: Exception, X: Any, context: str = "") -> Exception:
    """Return the error for a model that failed on `X`, naming any invalid value."""
    invalid_value = (
        find_invalid_value(X) if isinstance(error, ValueError | TypeError) else None
    )
    if invalid_value is not None:
        message = " ".join(str(error).split()).rstrip(".")
        return ValueError(f"{context}{message}. A possible cause: {invalid_value}")
    if context:
        error.add_note(context.strip())
    return error


@contextmanager
def annotate_errors(X: Any, context: str = "") -> Iterator[None]:
    """Apply `add_input_note` to any error that is raised in this context."""
    try:
        yield
    except Exception as error:
        annotated = add_input_note(error, X, context)
        if annotated is error:
            raise
        raise annotated from error
