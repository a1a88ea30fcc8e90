"""Nearest neighbors by Euclidean distance.

One float32 matrix product gives approximate squared distances, and only the samples that
its error leaves ambiguous get exact ones. With few columns and many samples, a k-d tree
finds the same neighbors. It is faster than SciPy's, which also has no rule for ties.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from ..._utils.arrays import generate_batches
from ..._utils.jit import kernel
from .base import FoldData, Workload
from .columns import compute_max_abs, copy_transposed
from .neighbors import Neighbors, NeighborsSolver, is_nearer, replace_farthest

# Values are scaled to at most this, so that their squares fit a float32.
MAX_SCALED_VALUE = 2.0**50
MIN_DIVISOR = 1e-200
# The error that each term adds to a product, in rounding units of the squared norms.
ULPS_PER_TERM = 8
# Roundings besides one for each column: of the inputs, the norms and the last sum.
EXTRA_TERMS = 4
# Smaller values are flushed to zero, because products that underflow are slow. Beyond the
# relative error, that changes a term by less than ``(FLUSH_MARGIN * threshold) ** 2``.
FLUSH_THRESHOLDS = {np.float32: 2.0**-60, np.float64: 2.0**-500}
FLUSH_MARGIN = 2.0**30
MAX_TREE_DEPTH = 64
PADDING_INDEX = 2**62


@dataclass(frozen=True)
class EuclideanSettings:
    # Distances in one matrix product, so that they stay in the CPU cache.
    max_batch_distances: int = 2**18
    min_batch_samples: int = 64
    # If float32 leaves a larger fraction of the pairs ambiguous, float64 is faster.
    max_ambiguous_fraction: float = 1 / 16
    # A column's center is the median of this many samples, which no outlier can move.
    n_center_samples: int = 15
    # The limits within which a tree is faster than the matrix product.
    max_tree_columns: int = 15
    min_tree_samples_per_column: int = 1000
    min_tree_queries: int = 64
    leaf_size: int = 48
    # Pairs in one tree search, which bounds the delay of a KeyboardInterrupt.
    max_pairs_per_call: int = 2**26


SETTINGS = EuclideanSettings()


class Points(NamedTuple):
    """A fold's samples, a subset's `columns`, and the training samples to consider."""

    XT_train: np.ndarray
    XT_test: np.ndarray
    columns: np.ndarray
    candidates: np.ndarray


class KDTree(NamedTuple):
    """Node `i` has the children ``2 * i + 1`` and ``2 * i + 2``. Leaves are equally large."""

    XT: np.ndarray  # The samples, in the order of the leaves.
    indices: np.ndarray  # Their original indices, or PADDING_INDEX.
    lower_bounds: np.ndarray  # (n_nodes, n_columns)
    upper_bounds: np.ndarray
    min_indices: np.ndarray  # Of each node, the sample that would win a tie.
    split_columns: np.ndarray  # (n_inner_nodes,)


class EuclideanNeighborsSolver(NeighborsSolver):
    free_params = ("algorithm", "leaf_size", "n_jobs", "metric")

    def __init__(
        self, estimator: BaseEstimator, fold: FoldData, workload: Workload | None
    ) -> None:
        super().__init__(estimator, fold, workload)
        X = np.asarray(fold.X_train[self.order], float)
        X_test = np.asarray(fold.X_test, float)
        self.XT_train, self.XT_test = copy_transposed(X), copy_transposed(X_test)
        sample = np.sort(self.XT_train[:, : SETTINGS.n_center_samples])
        self.centers = sample[:, sample.shape[1] // 2].copy()
        max_abs = np.maximum(compute_max_abs(X), compute_max_abs(X_test))
        self.max_deviations = max_abs + np.abs(self.centers)
        self.max_tree_columns = self.n_train // SETTINGS.min_tree_samples_per_column
        if estimator.algorithm not in ("ball_tree", "kd_tree"):
            self.max_tree_columns = min(
                self.max_tree_columns, SETTINGS.max_tree_columns
            )
        if self.n_test < SETTINGS.min_tree_queries:
            self.max_tree_columns = 0

    @classmethod
    def supports_params(cls, estimator: BaseEstimator) -> bool:
        is_supported = super().supports_params(estimator)
        return is_supported and estimator.metric in ("minkowski", "euclidean")

    @classmethod
    def estimate_memory_usage(cls, workload: Workload) -> int:
        return (workload.n_train + workload.n_test) * (workload.n_features + 2)

    def _find_neighbors(self, columns: np.ndarray, neighbors: Neighbors) -> None:
        candidates = _drop_excess_duplicates(self.XT_train, columns, self.n_neighbors)
        points = Points(self.XT_train, self.XT_test, columns, candidates)
        if len(columns) <= self.max_tree_columns:
            tree = _build_tree(self.XT_train[columns], candidates)
            X_test = copy_transposed(self.XT_test[columns])
            max_pairs = SETTINGS.max_pairs_per_call
            for batch in generate_batches(self.n_test, self.n_train, max_pairs):
                _search_tree(tree, X_test[batch], neighbors.slice_samples(batch))
        elif not self._search_all_pairs(points, neighbors, np.float32):
            neighbors.distances[:] = np.inf
            self._search_all_pairs(points, neighbors, np.float64)

    def _search_all_pairs(
        self, points: Points, neighbors: Neighbors, dtype: type[np.floating]
    ) -> bool:
        """Fill `neighbors`. Return False if float32 leaves too many pairs ambiguous."""
        n_columns, n_candidates = len(points.columns), len(points.candidates)
        max_deviation = max(self.max_deviations[points.columns].max(), MIN_DIVISOR)
        threshold = FLUSH_THRESHOLDS[dtype]
        train = np.empty((n_columns + 1, n_candidates), dtype)
        test = np.empty((n_columns + 1, self.n_test), dtype)
        test_norms = _write_distance_factors(
            points,
            self.centers,
            MAX_SCALED_VALUE / max_deviation,
            threshold,
            train,
            test,
        )
        n_terms = n_columns + EXTRA_TERMS
        rtol = n_terms * ULPS_PER_TERM * float(np.finfo(dtype).eps)
        atol = n_terms * (FLUSH_MARGIN * threshold) ** 2
        batch_size = SETTINGS.max_batch_distances // n_candidates
        batch_size = min(max(SETTINGS.min_batch_samples, batch_size), self.n_test)
        fraction = SETTINGS.max_ambiguous_fraction if dtype is np.float32 else 1.0
        return all(
            _select_neighbors(
                train.T @ test[:, batch],
                test_norms[batch],
                points,
                batch.start,
                rtol,
                atol,
                fraction * self.n_train * batch_size,
                neighbors.slice_samples(batch),
            )
            for batch in generate_batches(self.n_test, 1, batch_size)
        )


@kernel
def _drop_excess_duplicates(
    XT: np.ndarray, columns: np.ndarray, n_neighbors: int
) -> np.ndarray:
    """Return the sample indices, without most that follow `n_neighbors` equal samples."""
    n_samples = XT.shape[1]
    keys = np.zeros(n_samples)
    for j in range(len(columns)):
        values = XT[columns[j]]
        weight = np.sqrt(j + np.pi)
        for i in range(n_samples):
            keys[i] += weight * values[i]
    # A hash table in which each slot counts the duplicates of its first sample.
    n_slots = 2 * n_samples + 1
    slots = keys.view(np.uint64) % np.uint64(n_slots)
    first_indices = np.full(n_slots, -1)
    counts = np.zeros(n_slots, np.int64)
    kept_indices = np.empty(n_samples, np.int64)
    n_kept = 0
    for i in range(n_samples):
        slot = slots[i]
        if first_indices[slot] < 0:
            first_indices[slot] = i
        first = first_indices[slot]
        is_equal = keys[i] == keys[first]
        if is_equal and i != first:
            for column in columns:
                is_equal &= XT[column, i] == XT[column, first]
        counts[slot] += is_equal
        kept_indices[n_kept] = i
        n_kept += not is_equal or counts[slot] <= n_neighbors
    return kept_indices[:n_kept]


@kernel
def _write_distance_factors(
    points: Points,
    centers: np.ndarray,
    scale: float,
    flush_threshold: float,
    train: np.ndarray,
    test: np.ndarray,
) -> np.ndarray:
    """Fill two arrays of shape (n_columns + 1, n_samples). Return the squared test norms.

    ``train.T @ test`` plus those norms gives the scaled squared distances.
    """
    train_norms = train[-1]
    train_norms[:] = 0
    test[-1] = 1
    test_norms = np.zeros(test.shape[1])
    for j, column in enumerate(points.columns):
        center = centers[column]
        source, target = points.XT_train[column], train[j]
        if len(points.candidates) < len(source):
            source = source[points.candidates]
        for i in range(len(source)):
            value = (source[i] - center) * scale
            value = value if abs(value) > flush_threshold else 0.0
            target[i] = value
            train_norms[i] += value * value
        source, target = points.XT_test[column], test[j]
        for i in range(len(source)):
            value = (source[i] - center) * scale
            value = value if abs(value) > flush_threshold else 0.0
            target[i] = -2 * value
            test_norms[i] += value * value
    return test_norms


@kernel
def _select_neighbors(
    approximate: np.ndarray,
    test_norms: np.ndarray,
    points: Points,
    test_offset: int,
    rtol: float,
    atol: float,
    max_ambiguous: float,
    neighbors: Neighbors,
) -> bool:
    """Fill `neighbors`. Return False once more than `max_ambiguous` pairs are ambiguous.

    `approximate` is (n_candidates, n_test): the squared distances minus `test_norms`.
    """
    n_candidates, n_test = approximate.shape
    k = neighbors.indices.shape[1]
    # This count balances the cost of ranking the groups with that of searching them.
    n_groups = min(n_candidates, max(4 * k, int(0.7 * np.sqrt(n_candidates * k))))
    minima = _compute_group_minima(approximate, n_groups)
    # At least k samples are as near as the k-th smallest group minimum.
    radii = _find_kth_smallest(minima, k)
    near_groups = np.empty(n_groups, np.int64)
    near = np.empty(n_candidates + 1, np.int64)
    n_ambiguous = 0
    for test in range(n_test):
        # A near sample's squared norm is at most twice the test's plus its distance.
        error = (
            rtol * (2 * test_norms[test] + abs(radii[test] + test_norms[test])) + atol
        )
        limit = radii[test] + error
        n_near_groups = 0
        for group in range(n_groups):
            near_groups[n_near_groups] = group
            n_near_groups += minima[group, test] <= limit
        n_near = 0
        for i in range(n_near_groups):
            for candidate in range(near_groups[i], n_candidates, n_groups):
                near[n_near] = candidate
                n_near += approximate[candidate, test] <= limit
        radius = limit
        if n_near > k:  # Shrink the radius to the k-th smallest approximate distance.
            for i in range(n_near):
                if approximate[near[i], test] < neighbors.distances[test, 0]:
                    replace_farthest(neighbors, test, approximate[near[i], test], 0)
            radius = neighbors.distances[test, 0]
            n_previous, n_near = n_near, 0
            for i in range(n_previous):
                near[n_near] = near[i]
                n_near += approximate[near[i], test] <= radius + error
        if n_near == k:
            for rank in range(k):
                neighbors.indices[test, rank] = points.candidates[near[rank]]
            continue
        n_ambiguous += n_near - k
        if n_ambiguous > max_ambiguous:
            return False
        # Samples that are certainly inside the radius need no exact distance.
        neighbors.distances[test] = np.inf
        n_boundary = 0
        for i in range(n_near):
            index = points.candidates[near[i]]
            if approximate[near[i], test] < radius - error:
                replace_farthest(neighbors, test, -1.0, index)
            else:
                near[n_boundary] = index
                n_boundary += 1
        _insert_exact(points, near[:n_boundary], test_offset, test, neighbors)
    return True


@kernel
def _insert_exact(
    points: Points,
    indices: np.ndarray,
    test_offset: int,
    test: int,
    neighbors: Neighbors,
) -> None:
    """Update the heap of sample `test` with the exact distances of samples `indices`."""
    XT_train = points.XT_train
    distances = np.zeros(len(indices))
    for column in points.columns:
        value = points.XT_test[column, test_offset + test]
        for i in range(len(indices)):
            distances[i] += (XT_train[column, indices[i]] - value) ** 2
    for i in range(len(indices)):
        max_distance = neighbors.distances[test, 0]
        if is_nearer(
            distances[i], indices[i], max_distance, neighbors.indices[test, 0]
        ):
            replace_farthest(neighbors, test, distances[i], indices[i])


@kernel
def _compute_group_minima(values: np.ndarray, n_groups: int) -> np.ndarray:
    """Return the column minima of each group ``values[group::n_groups]``."""
    minima = np.full((n_groups, values.shape[1]), np.inf, values.dtype)
    zero = np.float32(0)
    for i in range(len(values)):
        group_minima = minima[i % n_groups]
        row = values[i]
        for j in range(len(row)):
            minimum, value = group_minima[j], row[j]
            group_minima[j] = (minimum if minimum < value else value) + zero
    return minima


@kernel
def _find_kth_smallest(values: np.ndarray, k: int) -> np.ndarray:
    """Return each column's k-th smallest value, by a vectorized insertion sort."""
    n_columns = values.shape[1]
    smallest = np.full((k, n_columns), np.inf, values.dtype)
    pending = np.empty(n_columns, values.dtype)
    zero = np.float32(0)
    for i in range(len(values)):
        for j in range(n_columns):
            pending[j] = values[i, j]
        for rank in range(k):
            row = smallest[rank]
            for j in range(n_columns):
                current, value = row[j], pending[j]
                row[j] = (current if current < value else value) + zero
                pending[j] = (current if current > value else value) + zero
    return smallest[k - 1]


def _build_tree(XT: np.ndarray, indices: np.ndarray) -> KDTree:
    """Build a tree of the samples `indices`, halving each node along its widest column."""
    n_samples = len(indices)
    depth = (n_samples // SETTINGS.leaf_size).bit_length()
    # Repeat some samples, so that all nodes of a level are equally large.
    indices = np.append(indices, indices[: -n_samples % 2**depth])
    XT = XT.take(indices, axis=1)
    indices[n_samples:] = PADDING_INDEX
    lower_bounds, upper_bounds, min_indices = [], [], []
    split_columns = [np.empty(0, np.int64)]
    for level in range(depth + 1):
        starts = np.arange(0, len(indices), len(indices) >> level)
        lower_bounds.append(np.minimum.reduceat(XT, starts, axis=1).T.copy())
        upper_bounds.append(np.maximum.reduceat(XT, starts, axis=1).T.copy())
        min_indices.append(np.minimum.reduceat(indices, starts))
        if level == depth:
            break
        widths = upper_bounds[-1] - lower_bounds[-1]
        split_columns.append(widths.argmax(axis=1))
        nodes = XT.reshape(len(XT), len(starts), -1)
        keys = nodes[split_columns[-1], np.arange(len(starts))]
        is_constant = ~widths.any(axis=1)  # Such a node is split by index.
        keys[is_constant] = indices.reshape(keys.shape)[is_constant]
        order = (keys.argpartition(keys.shape[1] // 2) + starts[:, None]).ravel()
        XT, indices = XT.take(order, axis=1), indices.take(order)
    node_arrays = (lower_bounds, upper_bounds, min_indices, split_columns)
    return KDTree(XT, indices, *map(np.concatenate, node_arrays))


@kernel
def _search_tree(tree: KDTree, X_test: np.ndarray, neighbors: Neighbors) -> None:
    """Fill `neighbors` by a depth-first search that visits the nearer child first."""
    XT, indices, lower_bounds, upper_bounds, min_indices, split_columns = tree
    n_inner_nodes = len(split_columns)
    leaf_size = len(indices) // (n_inner_nodes + 1)
    stack = np.empty(MAX_TREE_DEPTH, np.int64)
    distances = np.empty(leaf_size)
    for test in range(len(X_test)):
        max_distance, max_index = np.inf, 0
        stack[0] = 0
        stack_size = 1
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            # Rounding is monotonic, so no sample's distance is below its node's bound.
            bound = 0.0
            for j in range(len(XT)):
                value = X_test[test, j]
                below, above = (
                    lower_bounds[node, j] - value,
                    value - upper_bounds[node, j],
                )
                bound += max(below, above, 0.0) ** 2
            if not is_nearer(bound, min_indices[node], max_distance, max_index):
                continue
            if node < n_inner_nodes:
                left, j = 2 * node + 1, split_columns[node]
                is_right = X_test[test, j] > upper_bounds[left, j]
                stack[stack_size] = left + 1 - is_right
                stack[stack_size + 1] = left + is_right
                stack_size += 2
                continue
            start = (node - n_inner_nodes) * leaf_size
            distances[:] = 0.0
            for j in range(len(XT)):
                values = XT[j, start : start + leaf_size]
                value = X_test[test, j]
                for i in range(leaf_size):
                    distances[i] += (values[i] - value) ** 2
            for i in range(leaf_size):
                if distances[i] > max_distance:
                    continue
                index = indices[start + i]
                is_neighbor = is_nearer(distances[i], index, max_distance, max_index)
                if is_neighbor and index != PADDING_INDEX:
                    replace_farthest(neighbors, test, distances[i], index)
                    max_distance = neighbors.distances[test, 0]
                    max_index = neighbors.indices[test, 0]
