"""The base class of the nearest-neighbors solvers, and the Jaccard (Tanimoto) solver.

Ties between training samples at the same distance are broken in one fixed pseudo-random
order: the samples are shuffled once, and the lower index wins.
"""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from ..._utils.arrays import generate_batches
from ..._utils.jit import kernel
from .base import FoldData, Predictions, SubsetBatch, SubsetSolver, Workload
from .columns import copy_transposed

# Training samples that one vectorized pass can rule out.
CHUNK_SIZE = 64
# Up to this subset size, a sample's bits fit one integer, which identifies duplicates.
MAX_KEY_BITS = 63
# Counting in one byte is four times as fast as in an int32.
MAX_BYTE_COUNT = 255
# Distinct similarities of fewer than a million bits differ by more than this.
SIMILARITY_STEP = 1e-13
# Bits that one kernel call compares, which bounds the delay of a KeyboardInterrupt.
MAX_BITS_PER_CALL = 2**32


class Neighbors(NamedTuple):
    """Arrays of shape (n_test, n_neighbors). Each row is a max-heap by distance."""

    indices: np.ndarray
    distances: np.ndarray

    def slice_samples(self, batch: slice) -> Neighbors:
        return Neighbors(self.indices[batch], self.distances[batch])


class NeighborsSolver(SubsetSolver):
    """Averages the targets of the neighbors that a subclass finds."""

    estimator_types = (KNeighborsClassifier, KNeighborsRegressor)
    positive_params = ("n_neighbors",)

    def __init__(
        self, estimator: BaseEstimator, fold: FoldData, workload: Workload | None
    ) -> None:
        super().__init__(estimator, fold, workload)
        self.n_neighbors = int(estimator.n_neighbors)
        self.is_weighted = estimator.weights == "distance"
        self.is_classifier = is_classifier(estimator)
        self.n_outputs = fold.y_train.max() + 1 if self.is_classifier else 1
        self.n_train, self.n_test = len(fold.X_train), len(fold.X_test)
        # Without shuffling, ties would favor the first class of sorted data.
        self.order = np.random.default_rng(0).permutation(self.n_train)
        self.y = fold.y_train[self.order].astype(float)

    @abstractmethod
    def _find_neighbors(self, columns: np.ndarray, neighbors: Neighbors) -> None:
        """Fill `neighbors` with indices into `order`. Its distances start as infinite."""

    def _predict_subsets(self, subsets: SubsetBatch) -> Predictions:
        means = np.zeros((len(subsets), self.n_outputs, self.n_test))
        is_exact = (subsets.sizes > 0) & (self.n_neighbors <= self.n_train)
        shape = (self.n_test, self.n_neighbors)
        for index in np.flatnonzero(is_exact):
            neighbors = Neighbors(np.zeros(shape, np.int64), np.full(shape, np.inf))
            self._find_neighbors(subsets[index], neighbors)
            _average_targets(
                neighbors, self.y, self.is_weighted, self.is_classifier, means[index]
            )
        return Predictions(means if self.is_classifier else means[:, 0], is_exact)


@kernel
def is_nearer(distance: float, index: int, other: float, other_index: int) -> bool:
    """Compare two samples by distance, and then by index."""
    return distance < other or (distance == other and index < other_index)


@kernel
def replace_farthest(
    neighbors: Neighbors, test: int, distance: float, index: int
) -> None:
    """Replace the root of the heap of sample `test` with training sample `index`."""
    indices, distances = neighbors
    size = indices.shape[1]
    node = 0
    while 2 * node + 1 < size:
        child = 2 * node + 1
        right = min(child + 1, size - 1)
        if is_nearer(
            distances[test, child],
            indices[test, child],
            distances[test, right],
            indices[test, right],
        ):
            child = right
        if not is_nearer(distance, index, distances[test, child], indices[test, child]):
            break
        indices[test, node] = indices[test, child]
        distances[test, node] = distances[test, child]
        node = child
    indices[test, node] = index
    distances[test, node] = distance


@kernel
def _average_targets(
    neighbors: Neighbors,
    y: np.ndarray,
    is_weighted: bool,
    is_classifier: bool,
    means: np.ndarray,
) -> None:
    """Fill `means` with (n_classes, n_test) probabilities or (1, n_test) predictions."""
    n_test, n_neighbors = neighbors.indices.shape
    for test in range(n_test):
        # Neighbors at distance zero take all the weight.
        has_duplicate = is_weighted and neighbors.distances[test].min() == 0
        total_weight = 0.0
        for rank in range(n_neighbors):
            distance = neighbors.distances[test, rank]
            weight = 1.0
            if is_weighted:
                weight = 1.0 * (distance == 0) if has_duplicate else 1 / distance
            target = y[neighbors.indices[test, rank]]
            if is_classifier:
                means[int(target), test] += weight
            else:
                means[0, test] += weight * target
            total_weight += weight
        for label in range(len(means)):
            means[label, test] /= total_weight


class JaccardNeighborsSolver(NeighborsSolver):
    """Treats any nonzero value as a set bit."""

    free_params = ("algorithm", "leaf_size", "n_jobs", "weights")

    def __init__(
        self, estimator: BaseEstimator, fold: FoldData, workload: Workload | None
    ) -> None:
        super().__init__(estimator, fold, workload)
        self.XT_train = copy_transposed((fold.X_train != 0)[self.order]).view(np.uint8)
        self.X_test = (fold.X_test != 0).view(np.uint8)

    @classmethod
    def supports_params(cls, estimator: BaseEstimator) -> bool:
        return (
            super().supports_params(estimator)
            and estimator.weights in ("uniform", "distance")
            and estimator.algorithm in ("auto", "ball_tree", "brute")
        )

    @classmethod
    def estimate_memory_usage(cls, workload: Workload) -> int:
        return (workload.n_train + workload.n_test) * (workload.n_features // 8 + 2)

    @classmethod
    def make_probe_estimator(cls, estimator_type: type) -> BaseEstimator:
        return estimator_type(metric="jaccard", weights="distance")

    @classmethod
    def make_probe_fold(cls, estimator: BaseEstimator) -> FoldData:
        """Return a fold with so many bits that no distances tie."""
        bits = np.random.default_rng(0).random((30, 200)) < 0.5
        fold = super().make_probe_fold(estimator)
        return fold._replace(X_train=bits[:20], X_test=bits[20:])

    def _find_neighbors(self, columns: np.ndarray, neighbors: Neighbors) -> None:
        bits_per_sample = self.n_train * max(len(columns), CHUNK_SIZE)
        for batch in generate_batches(self.n_test, bits_per_sample, MAX_BITS_PER_CALL):
            _search_bits(
                self.XT_train,
                self.X_test[batch],
                columns,
                neighbors.slice_samples(batch),
            )


@kernel
def _search_bits(
    XT_train: np.ndarray, X_test: np.ndarray, columns: np.ndarray, neighbors: Neighbors
) -> None:
    """Fill `neighbors`, searching once for all test samples with the same bits."""
    n_train = XT_train.shape[1]
    byte_counts = np.empty(n_train, np.uint8)
    bit_counts = np.empty(n_train, np.int32)
    shared_counts = np.empty(n_train, np.int32)
    _count_bits(XT_train, columns, byte_counts, bit_counts)
    keys = np.arange(len(X_test))
    if len(columns) <= MAX_KEY_BITS:
        for i in range(len(X_test)):
            keys[i] = 0
            for column in columns:
                keys[i] = 2 * keys[i] + X_test[i, column]
    set_columns = np.empty(len(columns) + 1, np.int64)
    previous = np.int64(-1)
    for test in np.argsort(keys):
        if previous >= 0 and keys[test] == keys[previous]:
            for rank in range(neighbors.indices.shape[1]):
                neighbors.indices[test, rank] = neighbors.indices[previous, rank]
                neighbors.distances[test, rank] = neighbors.distances[previous, rank]
            continue
        n_set = 0
        for column in columns:
            set_columns[n_set] = column
            n_set += 1 if X_test[test, column] else 0
        _count_bits(XT_train, set_columns[:n_set], byte_counts, shared_counts)
        _select_most_similar(shared_counts, bit_counts, n_set, neighbors, test)
        previous = test


@kernel
def _count_bits(
    XT: np.ndarray, columns: np.ndarray, byte_counts: np.ndarray, counts: np.ndarray
) -> None:
    """Write each sample's number of set bits in `columns`. `byte_counts` is a buffer."""
    counts[:] = 0
    for start in range(0, len(columns), MAX_BYTE_COUNT):
        byte_counts[:] = 0
        for column in columns[start : start + MAX_BYTE_COUNT]:
            bits = XT[column]
            for i in range(len(byte_counts)):
                byte_counts[i] += bits[i]
        for i in range(len(counts)):
            counts[i] += byte_counts[i]


@kernel
def _select_most_similar(
    shared_counts: np.ndarray,
    bit_counts: np.ndarray,
    n_set: int,
    neighbors: Neighbors,
    test: int,
) -> None:
    """Fill the neighbors of sample `test`, which has `n_set` set bits."""
    max_distance = np.inf
    for start in range(0, len(shared_counts), CHUNK_SIZE):
        shared = shared_counts[start : start + CHUNK_SIZE]
        counts = bit_counts[start : start + CHUNK_SIZE]
        # A later sample loses a tie, so it must be strictly more similar.
        min_similarity = 1 - max_distance + SIMILARITY_STEP
        n_nearer = 0
        for i in range(len(shared)):
            n_nearer += shared[i] >= min_similarity * (counts[i] + n_set - shared[i])
        if n_nearer == 0 and max_distance < np.inf:
            continue
        for i in range(len(shared)):
            union = counts[i] + n_set - shared[i]
            if shared[i] >= min_similarity * union or max_distance == np.inf:
                distance = (union - shared[i]) / union if union else 0.0
                if distance < max_distance:
                    replace_farthest(neighbors, test, distance, start + i)
                    max_distance = neighbors.distances[test, 0]
                    min_similarity = 1 - max_distance + SIMILARITY_STEP
        if max_distance == 0:
            return
