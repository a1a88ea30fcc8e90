"""Trial fits that show whether a parameter of an unknown class refers to columns.

Only a value that could do so is probed: indices in range, or a value for each column.
"""

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from .._utils.arrays import select_evenly_spaced
from .._utils.dataframes import get_column_names, take_columns, take_rows
from .._utils.estimators import clone_with_seed
from .._utils.libraries import Role
from .column_mapping import ColumnMapping, convert_like

N_SAMPLES = 120
# After a step that adds columns, their number is unknown, and assumed to be below this.
MAX_UNTRACKED_COLUMNS = 1000
# scikit-learn's API fixes their meaning for every estimator.
CONVENTIONAL_PARAMETERS = ("class_weight", "n_jobs", "random_state", "verbose")
RESPONSE_METHODS = ("transform", "predict_proba", "decision_function", "predict")


def is_sequence(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, list | tuple | range | pd.Index | pd.Series)


def infer_column_role(
    estimator: BaseEstimator,
    name: str,
    value: Any,
    mapping: ColumnMapping,
    *,
    in_fit: bool,
) -> Role | None:
    """Return how `value` refers to the columns, or None if it does not.

    It does if rotating the columns changes the output, and rotating `value` with them
    restores it. This test fails for a model whose randomness depends on the column
    order, so a list also counts as indices if `n_columns` is its exact upper bound.
    """
    n_columns = mapping.n_columns
    if isinstance(value, slice):  # Its remapped columns may not form a slice.
        return None if value == slice(None) else Role.UNSUPPORTED
    indices = _list_indices(value)
    if mapping.untracked_after and indices and max(indices) < MAX_UNTRACKED_COLUMNS:
        n_columns = max(n_columns, max(indices) + 2)
        mapping = mapping._replace(names=None)
    roles = list(_iter_possible_roles(estimator, value, n_columns))
    if not roles or n_columns < 2 or name in CONVENTIONAL_PARAMETERS:
        return None
    compute_output = partial(_compute_output, estimator, name, in_fit=in_fit)
    for X, y in _iter_datasets(mapping, n_columns):
        if (expected := compute_output(value, X, y)) is not None:
            break
    else:
        if Role.COLUMN_LIST not in roles:
            return None
        raise ValueError(
            f"{name}={value!r} of {type(estimator).__name__} may hold column indices, and "
            "the trial fits that check this failed. Select the columns by name or with a "
            "ColumnTransformer."
        )
    X_rotated = take_columns(X, np.roll(np.arange(n_columns), 1))

    def is_output_restored(candidate: Any) -> bool:
        actual = compute_output(candidate, X_rotated, y)
        if actual is None or actual.shape != expected.shape:
            return False
        return np.allclose(actual, expected)

    def accepts_index(index: int) -> bool:
        items = [index if item == max(indices) else item for item in indices]
        return compute_output(convert_like(value, items), X, y) is not None

    is_invariant = is_output_restored(value)
    if is_invariant and Role.COLUMN_LIST not in roles:
        return None
    restoring_roles = [
        r for r in roles if is_output_restored(_rotate_value(value, r, n_columns))
    ]
    if restoring_roles and not is_invariant:
        return restoring_roles[0]
    # Integer column names have the same bound, but do not change with the subset.
    if Role.COLUMN_LIST not in roles or _list_indices(get_column_names(X)):
        return None
    if is_invariant and Role.COLUMN_LIST not in restoring_roles:
        return None
    is_bounded = accepts_index(n_columns - 1) and not accepts_index(n_columns)
    return Role.COLUMN_LIST if is_bounded else None


def _list_indices(value: Any) -> list[int]:
    """Return the integer, its items or its keys; an empty list unless all are integers."""
    is_container = is_sequence(value) or isinstance(value, set | Mapping)
    items = list(value) if is_container else [value]
    are_integers = all(isinstance(i, Integral) and type(i) is not bool for i in items)
    return items if are_integers else []


def _iter_possible_roles(
    estimator: BaseEstimator, value: Any, n_columns: int
) -> Iterator[Role]:
    indices = _list_indices(value)
    if indices and -n_columns <= min(indices) and max(indices) < n_columns:
        if isinstance(value, Mapping):
            yield Role.COLUMN_VALUES
        elif isinstance(value, Collection):
            yield Role.COLUMN_LIST
        elif hasattr(estimator, "transform"):  # Nearly every predictor has an integer.
            yield Role.COLUMN_INDEX
    if is_sequence(value) and len(value) == n_columns:
        yield Role.COLUMN_VALUES


def _rotate_value(value: Any, role: Role, n_columns: int) -> Any:
    """Return `value` for a table in which every column has moved right by one."""
    if role is Role.COLUMN_INDEX:
        return (value + 1) % n_columns
    if isinstance(value, Mapping):
        return {(index + 1) % n_columns: item for index, item in value.items()}
    if role is Role.COLUMN_LIST:
        return convert_like(value, [(index + 1) % n_columns for index in value])
    *items, last = value
    return convert_like(value, [last, *items])


def _iter_datasets(
    mapping: ColumnMapping, n_columns: int
) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield tables to try: integers, valid as numbers or categories, then samples of X.

    Each comes with a binary target, and then with values of the real one.
    """
    rng = np.random.default_rng(0)
    X = rng.integers(1, 6, (N_SAMPLES, n_columns)).astype(float)
    scores = X @ rng.normal(size=n_columns)
    y = (scores > np.median(scores)).astype(int)
    tables = [pd.DataFrame(X, columns=mapping.names), X] if mapping.names else [X]
    # Evenly spaced samples include every class of a sorted target.
    indices = np.resize(select_evenly_spaced(len(mapping.y), N_SAMPLES), N_SAMPLES)
    if mapping.X is not None:
        tables.append(take_rows(mapping.X, indices))
    for target in (y, mapping.y[indices]):
        for table in tables:
            yield table, target


def _compute_output(
    estimator: BaseEstimator,
    name: str,
    value: Any,
    X: Any,
    y: np.ndarray,
    *,
    in_fit: bool,
) -> np.ndarray | None:
    """Return sorted checksums of the output's columns, or None if the model raises."""
    copy_X = partial(take_rows, X, np.arange(len(y)))  # The model may overwrite X.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        model = clone_with_seed(estimator, 0)
        fit_params = {name: value} if in_fit else {}
        if not in_fit:
            model.set_params(**{name: value})
        if hasattr(model, "fit_resample"):
            output, _ = model.fit_resample(copy_X(), y.copy(), **fit_params)
        else:
            model.fit(copy_X(), y.copy(), **fit_params)
            method = next(filter(partial(hasattr, model), RESPONSE_METHODS))
            output = getattr(model, method)(copy_X())
        if not sparse.issparse(output):
            output = np.asarray(output)
            values = pd.to_numeric(output.ravel(), errors="coerce")
            values = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
            output = values.reshape(len(output), -1)
        return np.sort(output.T @ np.random.default_rng(0).random(output.shape[0]))
    return None
