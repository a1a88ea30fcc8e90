"""The members' costs, the limit on their sum, and the Pareto front of keys against cost."""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import round_mantissa

# A sum may exceed `max_cost` by this fraction, as 0.1 + 0.2 exceeds 0.3.
COST_RTOL = 1e-13


class Budget(NamedTuple):
    """A subset is affordable if the sum of its `costs` is at most `max_cost`."""

    costs: np.ndarray
    max_cost: float = np.inf

    def sum_costs(self, masks: np.ndarray) -> np.ndarray:
        # Unlike a BLAS product, einsum rounds a mask's sum the same way in any batch.
        return np.einsum("...i,i->...", masks, self.costs)

    def is_affordable(self, costs: np.ndarray) -> np.ndarray:
        return costs <= self.max_cost * (1 + COST_RTOL)

    def select_members(self, indices: np.ndarray) -> Budget:
        return Budget(self.costs[indices], self.max_cost)

    def count_affordable(self) -> int:
        """Return the size of the largest affordable subset."""
        return int(self.is_affordable(np.sort(self.costs).cumsum()).sum())

    def find_cheapest_mask(self, size: int) -> np.ndarray:
        mask = np.zeros(len(self.costs), bool)
        mask[np.argsort(self.costs, kind="stable")[:size]] = True
        return mask

    def mark_affordable(self, prefixes: np.ndarray, min_size: int) -> np.ndarray:
        """Mark the affordable candidates of a grid whose suffixes are single members.

        A candidate below `min_size` must also afford the cheapest members that it lacks.
        """
        prefix_costs = self.sum_costs(prefixes)
        n_missing = min_size - 1 - prefixes.sum(axis=1)
        for index in np.flatnonzero(n_missing > 0):
            other_costs = np.sort(self.costs[~prefixes[index]])
            prefix_costs[index] += other_costs[: n_missing[index]].sum()
        return self.is_affordable(np.add.outer(prefix_costs, np.append(0, self.costs)))

    def repair_mask(self, mask: np.ndarray, order: np.ndarray, min_size: int) -> None:
        """Make `mask` affordable, by removing its members in `order`.

        At `min_size`, replace the most expensive member with the cheapest other one.
        """
        members = order[mask[order]]
        remaining_costs = self.costs[members][::-1].cumsum()
        n_kept = max(int(self.is_affordable(remaining_costs).sum()), min_size)
        mask[members[: len(members) - n_kept]] = False
        for _ in range(min_size):
            if self.is_affordable(self.sum_costs(mask)):
                return
            mask[np.where(mask, self.costs, -np.inf).argmax()] = False
            mask[np.where(mask, np.inf, self.costs).argmin()] = True


def list_tie_breakers(masks: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """Return the order of `ScoredSubset` for `np.lexsort`: least significant first."""
    return [*np.packbits(masks, axis=1).T[::-1], -masks.sum(axis=1), *keys.T[::-1]]


class ParetoFront(NamedTuple):
    """The subsets so far that are better than every cheaper one, by rising cost.

    "Better" ignores the last key, which only selects one of the subsets with equal costs.
    `costs` are rounded, so that the order of summation decides no tie.
    """

    budget: Budget
    masks: np.ndarray
    keys: np.ndarray
    costs: np.ndarray

    @classmethod
    def make_empty(cls, budget: Budget, n_keys: int) -> ParetoFront:
        masks = np.empty((0, len(budget.costs)), bool)
        return cls(budget, masks, np.empty((0, n_keys)), np.empty(0))

    def merge_front(self, other: ParetoFront) -> ParetoFront:
        """Merge a front that has most of its subsets in common with this one."""
        if not len(self.costs):
            return other
        indices = np.minimum(self.costs.searchsorted(other.costs), len(self.costs) - 1)
        is_new = (other.masks != self.masks[indices]).any(axis=1)
        return self.merge_masks(other.masks[is_new], other.keys[is_new])

    def merge_masks(self, masks: np.ndarray, keys: np.ndarray) -> ParetoFront:
        costs = round_mantissa(self.budget.sum_costs(masks))
        if len(self.costs):  # This cheap test rules out most masks.
            indices = self.costs.searchsorted(costs, "right") - 1
            is_worse = (indices >= 0) & (keys[:, 0] < self.keys[indices, 0])
            masks, keys, costs = masks[~is_worse], keys[~is_worse], costs[~is_worse]
        if not len(masks):
            return self
        masks = np.concatenate([self.masks, masks])
        keys = np.concatenate([self.keys, keys])
        costs = np.concatenate([self.costs, costs])
        # From the best to the worst, a subset stays if it is cheaper than all before it.
        order = np.lexsort([keys[:, -1], -costs, *keys.T[-2::-1]])[::-1]
        is_cheapest = costs[order] <= np.minimum.accumulate(costs[order])
        order = order[is_cheapest]
        # Packed masks are slow to sort by, so they only break the remaining ties.
        if len(np.unique(costs[order])) < len(order):
            tie_breakers = list_tie_breakers(masks[order], keys[order])
            order = order[np.lexsort(tie_breakers)[::-1]]
        order = order[np.unique(costs[order], return_index=True)[1]]
        return ParetoFront(self.budget, masks[order], keys[order], costs[order])
