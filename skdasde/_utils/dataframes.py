"""Indexing and numeric conversion of any container that users pass as X."""

from collections import Counter
from collections.abc import Hashable, Iterator
from copy import copy
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.exceptions import DuplicateError
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array

NUMERIC_KINDS = "fiub"

# Trees work in float32.
MAX_ABS_VALUE = 1e38
# Datetimes, timedeltas and complex numbers, whose conversion to float loses meaning.
NON_REAL_KINDS = "Mmc"

type NumericMatrix = np.ndarray | sparse.csr_array


def is_frame(X: Any) -> bool:
    # narwhals takes 10 µs to rule out each library, and arrays come in loops.
    return not isinstance(X, np.ndarray) and nw.dependencies.is_into_dataframe(X)


def to_frame(X: Any) -> nw.DataFrame:
    """Return one interface to the frames of pandas, polars and pyarrow."""
    try:
        return nw.from_native(X, eager_only=True)
    except DuplicateError as error:
        names = X.columns if isinstance(X, pd.DataFrame) else X.column_names
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(
            f"X has duplicate column names: {repeated}. Make them unique."
        ) from error


def make_indexable(X: Any) -> Any:
    """Return X, or its array if it supports nothing but ``__array__``."""
    if hasattr(X, "__array__") and not hasattr(X, "shape"):
        return np.asarray(X)
    return X


def count_samples(X: Any) -> int:
    shape = getattr(X, "shape", None)
    if shape:
        n_samples = shape[0]
    elif shape is None and hasattr(X, "__len__"):
        n_samples = len(X)
    else:
        raise ValueError(f"X must hold a row for each sample, got {X!r}.")
    if not n_samples:
        raise ValueError("X has 0 samples, and at least one is required.")
    return n_samples


def count_columns(X: Any) -> int | None:
    """Return the width of a table, or None for rows that are texts, tokens or other objects."""
    if hasattr(X, "shape"):
        return X.shape[1] if len(X.shape) > 1 else None
    if not isinstance(X, list | tuple):
        return None
    if not all(isinstance(row, list | tuple | np.ndarray) for row in X):
        return None
    widths = {len(row) for row in X}
    # Documents can be equally long by chance.
    has_only_words = all(isinstance(cell, str) for row in X for cell in row)
    return widths.pop() if len(widths) == 1 and not has_only_words else None


def make_no_columns_error(X: Any) -> ValueError:
    return ValueError(
        f"X has no columns: 0 feature(s) (shape={np.shape(X)}) while a minimum of 1 is "
        "required. If it comes from a file, check the separator."
    )


def get_column_names(X: Any) -> list[Hashable] | None:
    """Return a frame's column names, which must be distinct."""
    if isinstance(X, pd.DataFrame) and X.columns.is_unique:
        return X.columns.tolist()  # Several times as fast as through narwhals.
    return list(to_frame(X).columns) if is_frame(X) else None


def get_names_or_default(names: list[Hashable] | None, count: int) -> list[Hashable]:
    """Return `names`, or else scikit-learn's default names for `count` columns."""
    return names or [f"x{index}" for index in range(count)]


def copy_table(X: Any) -> Any:
    """Return a copy whose cells can be overwritten, in X's own layout."""
    return X.copy() if sparse.issparse(X) or isinstance(X, pd.DataFrame) else copy(X)


def take_rows(X: Any, rows: np.ndarray) -> Any:
    if isinstance(X, np.ndarray):
        return X[rows]
    if is_frame(X):
        return to_frame(X)[rows].to_native()
    return _safe_indexing(X.tocsr() if sparse.issparse(X) else X, rows)


def take_columns(X: Any, columns: np.ndarray) -> Any:
    """Take columns by index, keeping a frame's names and dtypes."""
    if isinstance(X, pd.DataFrame):
        # narwhals takes five times as long, which slows a pool of fast members.
        return X.take(columns, axis=1)
    if is_frame(X):
        return to_frame(X)[:, columns.tolist()].to_native()
    if sparse.issparse(X):
        return X.tocsr()[:, columns]
    if type(X) is np.ndarray and X.flags.c_contiguous:
        return X.take(columns, axis=1)  # Indexing would transpose the layout.
    return (X if hasattr(X, "shape") else np.asarray(X))[:, columns]


def take_column(X: Any, index: int) -> Any:
    """Take one column of a dense table, as a series or a 1-D array."""
    if is_frame(X):
        return to_frame(X)[:, index].to_native()
    return np.asarray(X)[:, index]


def iter_columns(X: Any) -> Iterator[tuple[Hashable, np.ndarray]]:
    """Yield the name or index of each column of a table, and its values."""
    if not is_frame(X):
        yield from enumerate(X.T)
        return
    for column in to_frame(X).iter_columns():
        yield column.name, np.asarray(column.to_native())


def check_table(X: Any) -> Any:
    """Return a dataframe unchanged, and other input as a 2-D array or a CSR matrix."""
    X = make_indexable(X)
    count_samples(X)
    if count_columns(X) == 0:
        raise make_no_columns_error(X)
    if is_frame(X):
        return X
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)


def to_float_array(X: Any) -> np.ndarray | None:
    """Convert X as scikit-learn would, or return None unless it is dense and numeric."""
    array = to_numeric_array(X)
    if array is None or array.dtype.kind == "f":
        return array
    return array.astype(float)


def to_numeric_array(X: Any, *, parse_objects: bool = False) -> np.ndarray | None:
    """Convert X to an array of its common dtype, or return None if that is not numeric.

    With `parse_objects`, categories and strings that all parse as floats are numeric.
    """
    if sparse.issparse(X):
        return None
    if isinstance(X, pd.DataFrame):
        dtypes = set(X.dtypes)
        if any(
            isinstance(d, pd.SparseDtype) or d.kind in NON_REAL_KINDS for d in dtypes
        ):
            return None
        is_numeric = all(dtype.kind in NUMERIC_KINDS for dtype in dtypes)
        if is_numeric and all(isinstance(dtype, np.dtype) for dtype in dtypes):
            return X.to_numpy(np.result_type(*dtypes))
        parse_objects |= is_numeric  # Nullable dtypes convert through objects.
        if parse_objects:
            X = X.to_numpy(object, na_value=np.nan)
    array = np.asarray(X)
    if array.dtype.kind in NUMERIC_KINDS:
        return array
    if not parse_objects or array.dtype != object:
        return None
    try:
        return array.astype(float)
    except TypeError, ValueError:
        return None


def _encode_column(values: np.ndarray) -> np.ndarray:
    is_missing = pd.isna(values)
    try:
        return np.where(is_missing, np.nan, values).astype(float)
    except TypeError, ValueError:
        return np.where(is_missing, np.nan, _encode_as_text(values))


def _encode_as_text(values: np.ndarray) -> np.ndarray:
    """Return alphabetical codes. Codes in order of appearance would follow the row index."""
    texts = np.array(list(map(str, values)), object)
    if not any(" object at 0x" in text for text in texts):
        return pd.factorize(texts, sort=True)[0]
    # The text of an object such as a molecule is its address, which also follows the rows.
    codes, distinct_texts = pd.factorize(texts)
    return np.random.default_rng(0).permutation(len(distinct_texts))[codes]


def encode_table(X: Any) -> NumericMatrix:
    """Return floats, with NaN for a missing value and alphabetical codes for text.

    The result is for this package's auxiliary models. The user's models never get it.
    """
    if sparse.issparse(X):
        return sparse.csr_array(X, dtype=float, copy=True)
    if count_columns(X) is None:
        return _encode_column(np.array(list(map(str, X)), object))[:, None]
    table = np.asarray(X)
    table = table.reshape(len(table), -1)
    if table.dtype.kind in NUMERIC_KINDS:
        return np.asarray(table, float, order="C")
    columns = iter_columns(X if is_frame(X) else table)
    return np.column_stack([_encode_column(values) for _, values in columns])


def to_finite_matrix(X: Any) -> NumericMatrix:
    """Call `encode_table`, and replace non-finite values with their column's mean."""
    numbers = encode_table(X)
    if isinstance(numbers, sparse.csr_array):
        numbers.data[~(np.abs(numbers.data) < MAX_ABS_VALUE)] = 0
        return numbers
    if -MAX_ABS_VALUE < numbers.min() <= numbers.max() < MAX_ABS_VALUE:
        return numbers
    is_finite = np.abs(numbers) < MAX_ABS_VALUE
    means = numbers.sum(axis=0, where=is_finite) / np.maximum(is_finite.sum(axis=0), 1)
    return np.where(is_finite, numbers, means)


def to_dense(numbers: Any) -> np.ndarray:
    return numbers.toarray() if sparse.issparse(numbers) else np.asarray(numbers)
