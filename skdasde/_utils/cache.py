"""The disk cache behind the `memory` parameter."""

import os
import pickle
from collections.abc import Callable
from typing import Any

import joblib
from sklearn.utils.validation import check_memory


def _call_function[Result](key: Any, compute: Callable[[], Result]) -> Result:
    return compute()


def open_cache(memory: Any) -> Callable[[Any, Callable[[], Any]], Any]:
    """Return ``get_or_compute(key, compute)``, which stores results in `memory` by `key`."""
    location = os.fspath(memory) if isinstance(memory, os.PathLike) else memory
    return check_memory(location).cache(_call_function, ignore=["compute"], verbose=0)


def hash_object(value: Any) -> str:
    try:
        return joblib.hash(value)
    except pickle.PicklingError, AttributeError:  # A lambda or a local function.
        return joblib.hash(joblib.wrap_non_picklable_objects(value, keep_wrapper=False))
