"""A fitted ensemble's pickled state, and the migrations from earlier formats.

A state holds only built-in types, arrays and the user's estimators. So the package's
private classes can change, and skops can save a model.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.model_selection import check_cv
from sklearn.tree import BaseDecisionTree

from .._utils.arrays import generate_batches
from .._utils.base import FORMAT_VERSION, check_format_version
from .._utils.splits import DEFAULT_FOLDS
from ._combiners import normalize_probabilities
from ._pool.base import EstimatorPool, Pool
from ._pool.entries import list_entries_to_fit
from ._pool.estimator_list import ListPool
from ._pool.forest import ForestPool
from ._pool.member import Member
from ._pool.precomputed import PrecomputedPool
from ._targets import TargetInfo
from .encoded import LabelEncodedClassifier

POOL_TYPES = {"list": ListPool, "forest": ForestPool, "precomputed": PrecomputedPool}
# From format 4 to format 5.
RENAMED_ATTRIBUTES = {
    "_asks_for_votes": "_uses_member_labels",
    "_final_scale": "_final_decision_scale",
    "_quantile": "_declared_loss",
    "_whole": "_has_whole_pool",
}

# Constants of the kernel correction, which formats 2 and 3 can hold.
VOTE_SMOOTHING = 0.02
MIN_SLOPE = 0.01
MIN_VOTE_FRACTION = 0.2

type State = dict[str, Any]


def pack_state(attributes: State) -> State:
    """Return the state to pickle, from an estimator's attributes."""
    state: State = attributes | {"_format_version": FORMAT_VERSION}
    if "_pool" in state:
        state["_pool"] = _pack_pool(state["_pool"])
    return state


def unpack_state(state: State) -> State:
    """Return an estimator's attributes, from a state in any format."""
    state = dict(state)
    # Formats 1 to 3 have no version. Formats 2 and 3 are the same for an ensemble.
    version = state.pop("_format_version", 1 if "_form" in state else 3)
    check_format_version(version)
    state.setdefault("memory", None)  # Format 1 has no such parameter.
    if version <= 5:
        racing = "auto" if "n_ants" in state else False  # The colony's default, or not.
        state = {"racing": racing, "member_costs": None, "max_cost": None} | state
    if "support_" in state:
        if version <= 1:
            _migrate_format_1(state)
        if version <= 3:
            _migrate_format_3(state)
        if version <= 4:
            _migrate_format_4(state)
        if version <= 5:
            _migrate_format_5(state)
    elif version < FORMAT_VERSION:
        for name in ("_pool", "_task", "results_", "history_"):
            state.pop(name, None)  # Only a fit that failed can have left these.
    if "_pool" in state:
        state["_pool"] = _unpack_pool(state["_pool"])
    return state


def _pack_pool(pool: Pool) -> State:
    kind = next(name for name, cls in POOL_TYPES.items() if isinstance(pool, cls))
    state = vars(pool) | {"kind": kind, "target_info": pool.target_info._asdict()}
    if isinstance(pool, EstimatorPool):
        state["members"] = [member._asdict() for member in pool.members]
    return state


def _unpack_pool(state: State) -> Pool:
    fields: State = state | {"target_info": TargetInfo(**state["target_info"])}
    if "members" in fields:
        fields["members"] = [Member(**member) for member in fields["members"]]
    return POOL_TYPES[fields.pop("kind")](**fields)


def _migrate_format_1(state: State) -> None:
    """Convert to format 3, with no correction and each vote the most probable class."""
    form, members = state.pop("_form"), state.pop("_members")
    if form in ("list", "forest"):
        for member in members:
            estimator, labels = member["estimator"], member.pop("labels")
            if labels is not None and not np.array_equal(labels, estimator.classes_):
                member["estimator"] = LabelEncodedClassifier.from_fitted(
                    estimator, labels
                )
            member["margin_scale"] = None
        state["_pool"] = {"kind": form, "members": members, "takes_array": True}
    else:
        names = [member["name"] for member in members]
        state["_pool"] = {"kind": "table", "names": names, "form": form}
    state["_task"] = {"classes": state["classes_"], "positive": state.pop("_positive")}
    state.update(_final_scale=None, _asks_for_votes=False, correction_=None)


def _migrate_format_3(state: State) -> None:
    """Convert to format 4, with equal weights and baselines that are plain votes."""
    n_selected = state["support_"].sum()
    state["weights_"] = np.full(n_selected, 1 / n_selected)
    state.update(_baseline_steps={}, _quantile=None, _training_sketch=None)


def _migrate_format_4(state: State) -> None:
    """Convert to format 5, which has arrays instead of frames, and new key names."""
    for old_name, new_name in RENAMED_ATTRIBUTES.items():
        state[new_name] = state.pop(old_name)
    # Copies of one model in a pickle share these dicts, so they must not be modified.
    steps = {name: dict(step) for name, step in state["_baseline_steps"].items()}
    for step in steps.values():
        step["decision_scale"] = step.pop("margin_scale")
    state["_baseline_steps"] = steps

    pool, task = state["_pool"], state.pop("_task")
    state["_importances"] = {}
    for member in pool.get("members", []):
        member["decision_scale"] = member.pop("margin_scale")
        if (importances := member.pop("importances", None)) is not None:
            state["_importances"][member["name"]] = importances
    if pool["kind"] == "table":
        names, form = pool["names"], pool["form"]
        pool = {"kind": "precomputed", "column_names": names, "prediction_format": form}
    else:
        names = [member["name"] for member in pool["members"]]
        if pool["kind"] == "list":
            pool.pop("takes_array", None)
    target_info = {"classes": task["classes"], "positive_index": task["positive"]}
    state["_pool"] = pool | {"target_info": target_info}

    results = {name: np.array(column) for name, column in state.pop("results_").items()}
    index = pd.Index(names, dtype=object, tupleize_cols=False)  # It can match NaN.
    masks = np.array([index.isin(members) for members in results.pop("members")])
    state["_results_"] = results | {"mask": masks}
    if "history_" in state:
        columns = state.pop("history_").items()
        state["_history_"] = {name: np.array(column) for name, column in columns}


def _migrate_format_5(state: State) -> None:
    """Convert to format 6, which stores the baselines' masks and the members' folds."""
    scores, members = state["member_scores_"], state["_pool"].get("members", [])
    state["_baseline_masks"] = {}
    if state.pop("_has_whole_pool"):
        is_best = np.arange(len(scores)) == scores.argmax()
        state["_baseline_masks"] = {
            "best_member": is_best,
            "whole_pool": np.ones_like(is_best),
        }
    for member in members:
        member["may_overwrite_input"] = not isinstance(
            member["estimator"], BaseDecisionTree
        )
    state["member_folds_"] = np.full(len(scores), _count_folds(state))


def _count_folds(state: State) -> int:
    """Return the number of folds of a fit, or 0 if it had none or the data decided it."""
    cv = state["cv"]
    if isinstance(cv, str):
        has_sketch = state["_training_sketch"] is not None
        is_unfitted = has_sketch or list_entries_to_fit(state["estimators"], cv)
        return DEFAULT_FOLDS if is_unfitted else 0
    try:
        return check_cv(cv).get_n_splits()
    except TypeError, ValueError:  # Leave-one-out, for one, needs the data.
        return 0


def is_kernel_correction(correction: dict[str, Any]) -> bool:
    return "landmarks" in correction


def apply_kernel_correction(
    correction: dict[str, np.ndarray], table: np.ndarray
) -> np.ndarray:
    """Return the (n_outputs, n_samples) prediction of a model stored in format 2 or 3.

    `table` has that for each member. The vote is calibrated, and then a ridge
    regression on a Gaussian kernel is added. An unused part has empty arrays.
    """
    corrected = vote = table.mean(axis=0)
    is_regression = len(vote) == 1
    if (calibration := correction["calibration"]).size:
        logits = np.log(vote + VOTE_SMOOTHING / len(vote))
        slope = max(calibration[0], MIN_SLOPE)
        corrected = softmax(slope * logits + calibration[1:, None], axis=0)
    if (landmarks := correction["landmarks"]).size:
        if is_regression:
            inputs = np.vstack([table[:, 0] - vote, vote])
        else:
            inputs = np.sqrt(table).reshape(-1, table.shape[2])
        points = (inputs - correction["centre"]) * correction["scale"]
        corrected = corrected.copy()
        for batch in generate_batches(table.shape[2], landmarks.shape[1]):
            distances = cdist(landmarks.T, points[:, batch].T, "sqeuclidean")
            corrected[:, batch] += correction["coefficients"] @ np.exp(-distances)
    if is_regression:
        return corrected
    projected = _project_onto_simplex(corrected)
    return normalize_probabilities(np.maximum(projected, MIN_VOTE_FRACTION * vote))


def _project_onto_simplex(scores: np.ndarray) -> np.ndarray:
    """Return the nearest probabilities to (n_outputs, n_samples) `scores`."""
    counts = np.arange(1, len(scores) + 1)[:, None]
    shifts = (np.sort(scores, axis=0)[::-1].cumsum(axis=0) - 1) / counts
    return np.maximum(scores - shifts.max(axis=0), 0)
