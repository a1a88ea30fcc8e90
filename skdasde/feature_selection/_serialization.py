"""A feature estimator's pickled state, and the migrations from earlier formats.

A state holds only arrays, plain data and the user's estimators. Formats 1 to 4 have no
version, and are told apart by their keys.
"""

import zlib
from typing import Any

import numpy as np

from .._utils.base import FORMAT_VERSION, check_format_version
from ._problem import EFFECT
from ._size_table import tabulate_best_subsets
from ._uncertainty import compute_variance_factor

# Masks of small subsets are mostly zeros, which the fastest level compresses well.
COMPRESSION_LEVEL = 1
# The attributes of CAVariableImportance that format 5 renamed.
FORMAT_4_NAMES = {
    "_unit": "_group_indices",
    "_rows": "_array_entries",
    "_splits": "_split_indices",
    "_fold_factor": "_variance_factor",
}

type State = dict[str, Any]


def pack_state(attributes: State) -> State:
    """Return the state to pickle. Unpacked, its masks would take megabytes."""
    state: State = attributes | {"_format_version": FORMAT_VERSION}
    if "covering_array_" in state:
        state["_packed_array"] = _compress_masks(state.pop("covering_array_"))
    subsets = state.get("cv_results_", {}).get("subset")
    if isinstance(subsets, list):
        state["_packed_subsets"] = _compress_masks(np.array(subsets))
        state["cv_results_"] = state["cv_results_"] | {"subset": None}
    return state


def unpack_state(state: State) -> State:
    """Return an estimator's attributes, from a state in any format."""
    state = dict(state)
    version = state.pop("_format_version", 4)
    check_format_version(version)
    # Formats 1 and 2 hold their masks unpacked.
    if "_packed_array" in state:
        state["covering_array_"] = _decompress_masks(**state.pop("_packed_array"))
    if "_packed_subsets" in state:
        subsets = list(_decompress_masks(**state.pop("_packed_subsets")))
        state["cv_results_"] = state["cv_results_"] | {"subset": subsets}
    if version < 5:
        if "_rows" in state and "_fold_factor" not in state:
            _migrate_format_1(state)
        state = {FORMAT_4_NAMES.get(name, name): value for name, value in state.items()}
    if version < 6:
        _migrate_format_5(state)
    return state


def _migrate_format_5(state: State) -> None:
    """Add the relevance test's parameter and p-values, or the selector's size path."""
    if "threshold" in state:
        state["max_fdr"] = 0.1
    if "support_" not in state:
        return
    if "threshold" in state:
        state["pvalues_"], state["qvalues_"] = np.full(
            (2, len(state["support_"])), np.nan
        )
    else:
        state["_size_table"] = tabulate_best_subsets(state["cv_results_"])


def _migrate_format_1(state: State) -> None:
    """Add what the standard errors of pairs need, assuming the fold sizes of k-fold."""
    results = state["cv_results_"]
    splits = [results[name] for name in results if name.startswith("split")]
    is_counted = [np.isfinite(scores[state["_rows"]]).all() for scores in splits]
    test_train_ratio = 1 / max(len(splits) - 1, 1)
    state["_splits"] = np.flatnonzero(is_counted)
    state["_fold_factor"] = compute_variance_factor(sum(is_counted), test_train_ratio)
    state["_is_default_design"] = state["strength"] == "auto"
    state["_criterion"] = EFFECT


def _compress_masks(masks: np.ndarray) -> State:
    bits = zlib.compress(np.packbits(masks).tobytes(), COMPRESSION_LEVEL)
    return {"shape": masks.shape, "bits": bits}


def _decompress_masks(shape: tuple[int, int], bits: bytes) -> np.ndarray:
    packed = np.frombuffer(zlib.decompress(bits), np.uint8)
    return np.unpackbits(packed, count=shape[0] * shape[1]).view(bool).reshape(shape)
