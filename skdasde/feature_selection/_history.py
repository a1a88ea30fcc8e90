"""The record of scored subsets."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from .._cross_validation import ALL_SPLITS
from .._utils.arrays import deduplicate_masks, pack_masks

# A score exactly `tolerance` below the best must not miss the threshold by rounding.
TOLERANCE_ATOL = 1e-15
# Closer scores are tied. The errors of a target with a large mean have about 9 digits.
TIE_RTOL = 1e-9


@dataclass(eq=False)
class ScoreHistory:
    """Masks over groups and their scores, with one entry per mask in each array."""

    masks: np.ndarray
    column_counts: np.ndarray
    stages: np.ndarray
    # The index of the fold group that scored the mask, or ALL_SPLITS.
    fold_groups: np.ndarray
    # The means by which masks are ranked and effects estimated; -inf for a failure.
    scores: np.ndarray
    effect_scores: np.ndarray
    # What `cv_results_` reports, with `error_score` for a failure. `split_scores` has a
    # column per split, with NaN outside the fold group, or one for a pooled score.
    mean_scores: np.ndarray
    split_scores: np.ndarray

    def __post_init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.masks)

    @cached_property
    def _keys(self) -> set[bytes]:
        return set(pack_masks(self.masks))

    @property
    def is_valid(self) -> np.ndarray:
        return np.isfinite(self.scores)

    def add_entries(self, other: ScoreHistory) -> None:
        """Append in amortized constant time: each array is a view of a larger buffer."""
        self._keys.update(pack_masks(other.masks))
        start, end = len(self), len(self) + len(other)
        for name in (field.name for field in fields(self)):
            array = getattr(self, name)
            buffer = self._buffers.get(name, array)
            if len(buffer) < end:
                buffer = np.empty((2 * end, *array.shape[1:]), array.dtype)
                buffer[:start] = array
                self._buffers[name] = buffer
            buffer[start:end] = getattr(other, name)
            setattr(self, name, buffer[:end])

    def select_entries(self, indices: np.ndarray) -> ScoreHistory:
        arrays = (getattr(self, field.name) for field in fields(self))
        return ScoreHistory(*(array[indices] for array in arrays))

    def filter_new(self, masks: np.ndarray) -> np.ndarray:
        """Return the distinct masks that are not in the history."""
        return deduplicate_masks(masks, self._keys)

    def select_candidates(self) -> ScoreHistory:
        """Return the valid entries that were scored on every split."""
        return self.select_entries(self.is_valid & (self.fold_groups == ALL_SPLITS))

    def select_mask(self, mask: np.ndarray) -> ScoreHistory:
        """Return the candidate with this `mask`, or no entry."""
        return self.select_entries((self.masks == mask).all(axis=1)).select_best()

    def find_array_entries(self) -> np.ndarray:
        """Return the indices of the design's rows that have a valid score."""
        return np.flatnonzero((self.stages == "array") & self.is_valid)

    def rank_entries(self) -> np.ndarray:
        """Return indices from best to worst. Ties go to fewer columns, then to the first."""
        order = np.argsort(-self.scores, kind="stable")
        scores = self.scores[order]
        is_lower = ~np.isclose(scores[1:], scores[:-1], rtol=TIE_RTOL, atol=0)
        ranks = np.zeros(len(order), int)
        ranks[order[1:]] = is_lower.cumsum()
        return np.lexsort((self.column_counts, ranks))

    def select_best(self, tolerance: float | str = 0) -> ScoreHistory:
        """Return the best valid entry that was scored on every split, or no entry."""
        candidates = self.select_candidates()
        if not len(candidates):
            return candidates
        return candidates.select_entries(
            np.array([candidates.find_best_entry(tolerance)])
        )

    def find_best_entry(self, tolerance: float | str = 0) -> int:
        """Return the index of the smallest subset within `tolerance` of the best score."""
        order = self.rank_entries()
        best_index = int(order[0])
        if isinstance(tolerance, str):  # "one_se"
            scores = self.split_scores[best_index]
            n_splits = len(scores)
            tolerance = scores.std(ddof=1) / np.sqrt(n_splits) if n_splits > 1 else 0
        if not tolerance:
            return best_index
        threshold = self.scores[best_index] - float(tolerance) - TOLERANCE_ATOL
        close_indices = order[self.scores[order] >= threshold]
        return int(close_indices[self.column_counts[close_indices].argmin()])
