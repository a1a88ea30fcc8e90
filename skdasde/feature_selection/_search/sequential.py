"""Forward selection and swaps, for small subsets that are fast to score."""

from dataclasses import dataclass, replace

import numpy as np

from .._evaluator import GroupEvaluator, SearchDeadline
from .._groups import FeatureGroups
from .._history import ScoreHistory


@dataclass(frozen=True)
class SequentialSettings:
    # The limit on groups times `max_columns`, about the subsets of forward selection.
    max_forward_subsets: int = 10_000
    # Passes over a subset's groups. Each costs about as much as forward selection.
    max_swap_passes: int = 3


SEQUENTIAL = SequentialSettings()


def estimate_sequential_subsets(groups: FeatureGroups) -> int:
    """Estimate how many subsets the search scores. Return 0 if it is too expensive."""
    n_forward = groups.count * groups.max_columns
    if n_forward > SEQUENTIAL.max_forward_subsets:
        return 0
    return n_forward * (1 + SEQUENTIAL.max_swap_passes)


def search_sequentially(
    evaluator: GroupEvaluator, deadline: SearchDeadline, history: ScoreHistory
) -> None:
    """Run forward selection, and then swaps from the previous best and from its result.

    Only each step's best mask is added to `history`. Fit failures are not reported: a
    subset with a single constant feature can fail while its supersets succeed.
    """
    evaluator.start_stage(
        "Swapping features", estimate_sequential_subsets(evaluator.groups)
    )
    evaluator = replace(evaluator, cv=evaluator.cv.copy_ignoring_failures())
    groups = evaluator.groups

    def add_best_mask(
        masks: np.ndarray, stage: str, min_score: float = -np.inf
    ) -> tuple[np.ndarray, float]:
        """Return the best mask and its score. Record it if it exceeds `min_score`."""
        scored = evaluator.score_masks(masks, stage, deadline, are_candidates=True)
        if not len(scored):
            return masks[0], -np.inf
        best = scored.select_entries(scored.scores.argmax(keepdims=True))
        is_recordable = len(history.filter_new(groups.filter_feasible(best.masks))) > 0
        if best.scores[0] > min_score and is_recordable:
            history.add_entries(best)
        return best.masks[0], best.scores[0]

    def select_forward(fallback_mask: np.ndarray) -> tuple[np.ndarray, float]:
        """Add the best group until `max_columns`, and return the best feasible step."""
        mask = np.zeros(groups.count, bool)
        best_mask, best_score = mask, -np.inf
        while (
            len(masks := _list_supersets(groups, mask)) and not deadline.should_stop()
        ):
            mask, score = add_best_mask(masks, "forward")
            if score == -np.inf:  # The subsets are still too small for the estimator.
                mask = masks[(masks & fallback_mask).sum(axis=1).argmax()]
            if score > best_score and groups.is_feasible(mask):
                best_mask, best_score = mask, score
        return best_mask, best_score

    def swap_groups(mask: np.ndarray, score: float) -> None:
        """Replace each group by the best other, until a full pass brings no gain."""
        is_checked = np.zeros_like(mask)
        for _ in range(SEQUENTIAL.max_swap_passes * mask.sum()):
            unchecked = np.flatnonzero(mask & ~is_checked)
            if not len(unchecked) or deadline.should_stop():
                return
            remainder = mask.copy()
            remainder[unchecked[0]] = False
            masks = groups.filter_feasible(_list_supersets(groups, remainder))
            new_mask, new_score = add_best_mask(masks, "swap", min_score=score)
            if new_score > score:
                is_checked = new_mask & ~remainder
                mask, score = new_mask, new_score
            else:
                is_checked[unchecked[0]] = True

    best_index = history.find_best_entry()
    forward_result = select_forward(history.masks[best_index])
    swap_groups(history.masks[best_index], history.scores[best_index])
    swap_groups(*forward_result)


def _list_supersets(groups: FeatureGroups, mask: np.ndarray) -> np.ndarray:
    """Return the masks that add one group to `mask`, within `max_columns`."""
    capacity = groups.max_columns - groups.count_columns(mask)
    added_groups = np.flatnonzero(~mask & (groups.sizes <= capacity))
    masks = np.tile(mask, (len(added_groups), 1))
    masks[np.arange(len(added_groups)), added_groups] = True
    return masks
