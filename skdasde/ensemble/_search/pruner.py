"""Which candidates of a grid could enter a top list or its front, given their bounds."""

from functools import cached_property

import numpy as np

from ..._utils.arrays import round_value
from ..._utils.jit import kernel
from .base import (
    BoundFunction,
    Objective,
    ScoredSubset,
    TopK,
    UpperBound,
    make_scored_subsets,
)
from .budget import Budget, ParetoFront

# A relative difference that exceeds any `rtol` and the rounding of a key.
MAX_RELATIVE_ERROR = 1e-10
# Up to this many ties with a threshold are faster to score than to rule out.
MAX_SCORED_TIES = 16


@kernel
def add_tolerance(bound: float, rtol: float, atol: float) -> float:
    """Return the highest rounded key under `bound`, given the bound's rounding error."""
    return round_value(bound * (1 + rtol if bound > 0 else 1 - rtol) + atol)


@kernel
def _compare_bounds(
    bounds: np.ndarray,
    threshold: np.ndarray,
    rtol: np.ndarray,
    atol: np.ndarray,
    is_valid: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the valid candidates that may exceed `threshold`, and those that at best tie.

    `bounds` is (n_keys, n_candidates).
    """
    above = np.empty(len(is_valid), np.int64)
    tied = np.empty(len(is_valid), np.int64)
    n_above = n_tied = 0
    min_first_key = threshold[0] - atol[0] - MAX_RELATIVE_ERROR * abs(threshold[0])
    for index in range(len(is_valid)):
        if bounds[0, index] < min_first_key or not is_valid[index]:
            continue
        for key in range(len(bounds)):
            if not add_tolerance(bounds[key, index], rtol[key], 0.0) <= threshold[key]:
                above[n_above] = index
                n_above += 1
                break
            if add_tolerance(bounds[key, index], rtol[key], atol[key]) < threshold[key]:
                break
        else:
            tied[n_tied] = index
            n_tied += 1
    return above[:n_above], tied[:n_tied]


@kernel
def _break_ties(
    indices: np.ndarray,
    prefixes: np.ndarray,
    suffixes: np.ndarray,
    suffix_sizes: np.ndarray,
    threshold_mask: np.ndarray,
) -> np.ndarray:
    """Return the `indices` with fewer members than `threshold_mask`, or earlier ones."""
    winners = np.empty_like(indices)
    n_winners = 0
    threshold_size = np.count_nonzero(threshold_mask)
    prefix = -1
    prefix_size = 0
    for index in indices:
        if not prefix * len(suffixes) <= index < (prefix + 1) * len(suffixes):
            prefix = index // len(suffixes)
            prefix_size = int(np.count_nonzero(prefixes[prefix]))
        suffix = index - prefix * len(suffixes)
        wins = prefix_size + suffix_sizes[suffix] < threshold_size
        if prefix_size + suffix_sizes[suffix] == threshold_size:
            for member in range(len(threshold_mask)):
                is_selected = prefixes[prefix, member] or suffixes[suffix, member]
                if is_selected != threshold_mask[member]:
                    wins = is_selected
                    break
        winners[n_winners] = index
        n_winners += wins
    return winners[:n_winners]


@kernel
def _compare_with_front(
    bounds: np.ndarray,
    prefix_costs: np.ndarray,
    column_costs: np.ndarray,
    front_costs: np.ndarray,
    min_keys: np.ndarray,
    is_valid: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the valid candidates that are not clearly dominated, with their thresholds.

    A threshold is the last subset of the front that costs no more. Its code is twice its
    index, plus 1 if it costs less; or negative if there is none. `min_keys` is (n_keys,
    n_front), and has the lowest bounds that could tie with the front's keys.
    """
    indices = np.empty(is_valid.size, np.int64)
    codes = np.empty(is_valid.size, np.int64)
    count = 0
    for prefix in range(len(prefix_costs)):
        for column in range(len(column_costs)):
            if not is_valid[prefix, column]:
                continue
            index = prefix * len(column_costs) + column
            cost = round_value(prefix_costs[prefix] + column_costs[column])
            low = -1
            high = len(front_costs)
            while high - low > 1:
                middle = (low + high) // 2
                if front_costs[middle] <= cost:
                    low = middle
                else:
                    high = middle
            is_dominated = False
            for key in range(len(min_keys) if low >= 0 else 0):
                is_dominated = bounds[key, index] < min_keys[key, low]
                if bounds[key, index] != min_keys[key, low]:
                    break
            if not is_dominated:
                indices[count] = index
                codes[count] = 2 * low + (front_costs[max(low, 0)] < cost)
                count += 1
    return indices[:count], codes[:count]


class Pruner:
    """Rules out the candidates that cannot beat the threshold: a full top list's last entry.

    For the list's front, a candidate's threshold is the best subset that costs no more.
    If `by_size`, each column of its grid stands for all the suffixes of one size.
    """

    def __init__(
        self, objective: Objective, suffixes: np.ndarray, *, by_size: bool = False
    ) -> None:
        self._objective = objective
        self._suffixes = suffixes
        self._by_size = by_size
        self._column_masks = suffixes
        self._column_costs: np.ndarray | None = None
        self._column_sizes = suffixes.sum(axis=1)
        if by_size:  # No suffix has earlier members than the whole block.
            self._column_sizes = np.unique(self._column_sizes)
            self._column_masks = np.tile(suffixes[-1], (len(self._column_sizes), 1))
        self.compute_bounds = self._prepare_bound(objective.bound)

    @cached_property
    def _compute_last_bounds(self) -> BoundFunction | None:
        return self._prepare_bound(self._objective.last_key_bound)

    def _prepare_bound(self, bound: UpperBound | None) -> BoundFunction | None:
        if bound is None:
            return None
        prepare = (
            bound.prepare_suffix_sizes if self._by_size else bound.prepare_suffixes
        )
        return prepare(self._suffixes)

    def select_candidates(
        self, prefixes: np.ndarray, bounds: np.ndarray, is_valid: np.ndarray, top: TopK
    ) -> np.ndarray:
        """Return the indices of the valid candidates whose `bounds` could enter `top`."""
        if len(top.subsets) < top.capacity:
            return np.flatnonzero(is_valid)
        bounds = bounds.reshape(-1, is_valid.size)
        indices = self._select_above(prefixes, bounds, is_valid, top.subsets[-1])
        if top.front is None:
            return indices
        return np.union1d(
            indices, self._select_for_front(prefixes, bounds, is_valid, top.front)
        )

    def compute_column_costs(self, budget: Budget) -> np.ndarray:
        """Return the cost of each column's suffix, or of its cheapest one."""
        if self._column_costs is None:
            costs = budget.sum_costs(self._suffixes)
            if self._by_size:
                starts = self._suffixes.sum(axis=1).searchsorted(self._column_sizes)
                costs = np.minimum.reduceat(costs, starts)
            self._column_costs = costs
        return self._column_costs

    def _select_for_front(
        self,
        prefixes: np.ndarray,
        bounds: np.ndarray,
        is_valid: np.ndarray,
        front: ParetoFront,
    ) -> np.ndarray:
        objective = self._objective
        n_keys = min(len(bounds), front.keys.shape[1] - 1)
        keys, atol = front.keys.T[:n_keys], objective.atol[:n_keys, None]
        # A key with no tolerance is exact, so that a tie defers to the next key.
        rtol = MAX_RELATIVE_ERROR * (objective.rtol[:n_keys, None] > 0)
        indices, codes = _compare_with_front(
            bounds,
            front.budget.sum_costs(prefixes),
            self.compute_column_costs(front.budget),
            front.costs,
            np.ascontiguousarray(keys - atol - rtol * np.abs(np.nan_to_num(keys))),
            is_valid,
        )
        # Among many candidates with one threshold, most may only tie with it.
        common_codes, counts = np.unique(codes[codes >= 0], return_counts=True)
        common_codes = common_codes[counts > MAX_SCORED_TIES]
        selected = [indices[~np.isin(codes, common_codes)]]
        for code in common_codes.tolist():
            index, is_cheaper = divmod(code, 2)
            threshold_keys = front.keys[[index]]
            if is_cheaper:  # It wins every tie.
                threshold_keys[0, -1] = np.inf
            (threshold,) = make_scored_subsets(front.masks[[index]], threshold_keys)
            has_threshold = np.zeros(is_valid.size, bool)
            has_threshold[indices[codes == code]] = True
            selected.append(
                self._select_above(prefixes, bounds, has_threshold, threshold)
            )
        return np.concatenate(selected)

    def _select_above(
        self,
        prefixes: np.ndarray,
        bounds: np.ndarray,
        is_valid: np.ndarray,
        threshold: ScoredSubset,
    ) -> np.ndarray:
        objective = self._objective
        keys = np.array(threshold.keys)
        above, tied = _compare_bounds(
            bounds, keys, objective.rtol, objective.atol, is_valid.ravel()
        )
        if len(tied) <= MAX_SCORED_TIES:
            return np.concatenate([above, tied]) if len(tied) else above

        if len(bounds) < len(keys):
            if keys[-1] == np.inf:
                return above
            if self._compute_last_bounds is None:
                return np.concatenate([above, tied])
            is_tied = np.zeros(is_valid.size, bool)
            is_tied[tied] = True
            bounds = self._compute_last_bounds(prefixes).reshape(1, -1)
            also_above, tied = _compare_bounds(
                bounds, keys[-1:], objective.rtol[-1:], objective.atol[-1:], is_tied
            )
            above = np.concatenate([above, also_above])
        mask = threshold.unpack_mask(objective.n_members)
        tied = _break_ties(tied, prefixes, self._column_masks, self._column_sizes, mask)
        return np.concatenate([above, tied])
