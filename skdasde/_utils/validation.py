"""Checks of parameters, targets and weights."""

import os
import unicodedata
import warnings
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .jit import PACKAGE_DIRECTORY

MAX_SEED = 2**32 - 1
MULTILABEL_MESSAGE = (
    "Multilabel targets are not supported: y should be a 1d array. Select for one target "
    "at a time."
)


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points to the first caller outside this package."""
    prefix = f"{PACKAGE_DIRECTORY}{os.sep}"
    warnings.warn(message, category, skip_file_prefixes=(prefix,))


def check_number(
    name: str,
    value: Any,
    low: float = -np.inf,
    high: float = np.inf,
    *,
    integer: bool = False,
    also: Collection[str | None] = (),
) -> None:
    """Require a finite number from `low` to `high`, or one of `also`."""
    if isinstance(value, str | None) and value in also:
        return
    is_number = isinstance(value, Integral if integer else Real)
    is_finite = is_number and not isinstance(value, bool) and abs(value) < np.inf
    if is_finite and low <= value <= high:
        return
    expected = "an integer" if integer else "a finite number"
    if high < np.inf:
        expected += f" from {low:,} to {high:,}"
    elif low > -np.inf:
        expected += f" of at least {low}"
    expected += "".join(f" or {option!r}" for option in also)
    raise ValueError(f"{name} must be {expected}, got {value!r}.")


def check_option(name: str, value: Any, options: Collection[Any]) -> None:
    """Require one of `options`."""
    if not isinstance(value, str | bool | np.bool_) or value not in options:
        raise ValueError(f"{name} must be one of {list(options)}, got {value!r}.")


def check_verbose(verbose: Any) -> None:
    """Require a flag or a level."""
    if not isinstance(verbose, bool):
        check_number("verbose", verbose, 0, integer=True)


def check_seed(random_state: Any) -> None:
    if not isinstance(random_state, np.random.RandomState):
        check_number(
            "random_state", random_state, 0, MAX_SEED, integer=True, also=[None]
        )


def draw_seed(random_state: Any) -> int:
    """Return the integer seed of all of one fit's randomness."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def is_structured(values: np.ndarray) -> bool:
    """Return whether it has named fields, like a survival target's event and time."""
    return values.dtype.names is not None


def check_per_row(
    name: str,
    values: Any,
    n_samples: int,
    hint: str = "Drop such rows, and any empty ones.",
) -> np.ndarray:
    """Return one value per row as a plain array. `hint` is for a missing value."""
    array = np.asarray(values)
    if array.ndim == 0:
        raise ValueError(f"{name} must have a value for each row, got {values!r}.")
    if len(array) != n_samples:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: X has {n_samples} rows "
            f"and {name} has {len(array)}."
        )
    if is_structured(array):
        return array
    missing = pd.isna(array)
    if missing.any():
        raise ValueError(
            f"Input {name} contains NaN or another missing value, first at row "
            f"{np.argwhere(missing)[0, 0]}. {hint}"
        )
    if array.dtype == object:
        array = pd.Series(array.ravel()).infer_objects().to_numpy().reshape(array.shape)
    return array


def check_groups(groups: Any, n_samples: int) -> np.ndarray | None:
    if groups is None:
        return None
    hint = "Give such rows a group: acyclic molecules have an empty scaffold."
    return check_per_row("groups", groups, n_samples, hint)


def check_target(
    y: Any, n_samples: int, *, classifier: bool, allow_structured: bool = False
) -> np.ndarray:
    """Return `y` as an array: one column of labels, columns of numbers, or records."""
    if y is None:
        raise ValueError("This requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError(f"y is a sparse matrix. {MULTILABEL_MESSAGE}")
    y = check_per_row("y", y, n_samples)
    if is_structured(y):
        if allow_structured and not classifier:
            return y
        raise ValueError(
            f"y is a structured array with the fields {y.dtype.names}. Only feature "
            "selection takes one, with an estimator such as a survival model."
        )
    return _check_labels(y) if classifier else _check_values(y)


def make_scorer_target(y: np.ndarray, original_y: Any, scoring: Any) -> Any:
    """Return the checked `y` with the pandas labels of `original_y`, for a scorer to read.

    A named `scoring` reads none, and is faster on an array.
    """
    if isinstance(scoring, str) or not isinstance(original_y, pd.Series | pd.DataFrame):
        return y
    if y.ndim > 1:
        return pd.DataFrame(y, original_y.index, original_y.columns)
    is_series = isinstance(original_y, pd.Series)
    name = original_y.name if is_series else original_y.columns[0]
    return pd.Series(y, original_y.index, name=name)


def _check_labels(y: np.ndarray) -> np.ndarray:
    has_lists = y.dtype == object and pd.api.types.is_list_like(y.flat[0])
    if has_lists or np.prod(y.shape[1:]) > 1:
        raise ValueError(f"y has several values for each row. {MULTILABEL_MESSAGE}")
    y = column_or_1d(y, warn=True)
    if y.dtype.kind == "f":
        check_classification_targets(check_array(y, ensure_2d=False, input_name="y"))
    if y.dtype.kind in "OU":
        labels = set(y.tolist())
        if not all(isinstance(label, str) for label in labels):
            raise ValueError(
                f"Unknown label type: y mixes text with other values: {labels}."
            )
        check_spelling(sorted(labels), "y has")
    return y


def _find_equivalent_labels(labels: list[str], normalize: Callable[[str], str]) -> str:
    """Describe the first two labels that are equal after `normalize`, or return ""."""
    seen: dict[str, str] = {}
    for label in labels:
        if seen.setdefault(normalize(label), label) != label:
            return f"{seen[normalize(label)]!r} and {label!r}"
    return ""


def _normalize_label(label: str) -> str:
    """Map all encodings of the same visible text to one string."""
    words = unicodedata.normalize("NFKC", label).split()
    return " ".join("".join(filter(str.isprintable, word)) for word in words)


def check_spelling(labels: list[str], subject: str) -> None:
    """Raise for labels that look the same. Case only warns: it can denote genotypes."""
    if pair := _find_equivalent_labels(labels, _normalize_label):
        raise ValueError(
            f"{subject} the labels {pair}, which differ only in spaces or encoding. "
            "Clean them, or rename one if they are two classes."
        )
    if pair := _find_equivalent_labels(
        labels, lambda label: label.strip().rstrip(".").casefold()
    ):
        warn_user(
            f"{subject} the labels {pair}, which differ only in case or a full stop. "
            "They count as two classes.",
        )


def _check_values(y: np.ndarray) -> np.ndarray:
    try:
        y = check_array(y, ensure_2d=False, dtype=float, input_name="y")
    except ValueError as error:
        raise ValueError(f"A regressor's y must hold numbers: {error}") from error
    return y[:, 0] if y.shape[1:] == (1,) else y


def check_several_classes(y: np.ndarray) -> None:
    """Require more than one class, since nothing can be compared on a single one."""
    if (y == y[0]).all():
        raise ValueError(
            f"y has only one class, {y[:1].tolist()[0]!r}, among the rows that count. "
            "Selection needs at least two classes."
        )


def check_weights(sample_weight: Any, n_samples: int) -> np.ndarray | None:
    """Return finite, non-negative weights that are not all zero."""
    if sample_weight is None:
        return None
    weights = check_per_row("sample_weight", sample_weight, n_samples).astype(float)
    if weights.ndim != 1 or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be one finite number >= 0 for each row.")
    if not weights.any():
        raise ValueError("sample_weight is zero for all rows: some must be non-zero.")
    return weights
