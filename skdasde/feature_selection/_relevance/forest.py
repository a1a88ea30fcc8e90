"""A forest of small randomized trees, and the gain of any column at its nodes.

Each tree draws one threshold for each column. A column's gain at a node is a chi-squared
statistic of that split, whether or not the tree chose it. So a redundant feature loses
nothing to its duplicates, and shadows are scored without affecting the trees.
"""

from dataclasses import dataclass

import numpy as np

from ..._utils.jit import kernel

# Node i has the children 2i and 2i + 1. The root is node 1, and node 0 is unused.
DEPTH = 5
FIRST_LEAF = 2**DEPTH
NODE_COUNT = 2 * FIRST_LEAF
MIN_NODE_SAMPLES = 8
# Smaller deviations of a standardized target are rounding errors in a pure node.
MIN_DEVIATION = 1e-4
# The gains are raised to this power before they are summed, which emphasizes the
# largest: a feature that matters only with others has a gain at few nodes.
GAIN_POWER = 8
# A node's moments: its weight, mean, sum of squared deviations and largest deviation.
MOMENT_COUNT = 4
ZERO = np.float32(0)


@dataclass(frozen=True)
class ForestSettings:
    # A node chooses among a log-uniform fraction of the columns. Large fractions find
    # the strong features, and small ones give any feature a turn at the root.
    min_column_fraction: float = 0.01


FOREST = ForestSettings()


class Forest:
    """Grows one tree for each row of `targets`, on the columns of `ranks`.

    `importances` holds each column's reduction of the squared error, where it was chosen.
    """

    def __init__(
        self,
        ranks: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        n_trees, n_samples = targets.shape
        n_columns = ranks.shape[1]
        self._targets, self._weights = targets, weights
        lowest, highest = ranks.min(axis=0), ranks.max(axis=0)
        fractions = rng.random((n_trees, n_columns), np.float32)
        self._thresholds = lowest + (fractions * (highest - lowest)).astype(np.uint8)
        exponents = rng.random((n_trees, FIRST_LEAF))
        widths = np.ceil(n_columns * FOREST.min_column_fraction**exponents).astype(int)
        starts = rng.integers(1 - widths, n_columns)
        windows = np.stack([starts, starts + widths], axis=2).clip(0, n_columns)

        self._orders = np.tile(np.arange(n_samples, dtype=np.uint32), (n_trees, 1))
        self._bounds = np.zeros((n_trees, NODE_COUNT, 2), np.int64)
        self._moments = np.zeros((n_trees, NODE_COUNT, MOMENT_COUNT), np.float32)
        self.importances = np.zeros(n_columns)
        for tree in range(n_trees):
            _grow_tree(
                *(ranks, self._thresholds[tree], weights, targets[tree], windows[tree]),
                *(self._orders[tree], self._bounds[tree], self._moments[tree]),
                self.importances,
            )

    def compute_gains(self, table: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return two statistics for each column of `table`, each to the `GAIN_POWER`.

        They are the mean gain at the roots, and a norm of the gains at all nodes. The
        columns of `table` are split at the thresholds of the forest's `columns`.
        """
        gains = np.zeros((2, len(columns)))
        thresholds = self._thresholds.take(columns, axis=1)
        _add_gains(
            *(table, thresholds, self._weights, self._targets),
            *(self._orders, self._bounds, self._moments, gains),
        )
        gains[0] = (gains[0] / len(thresholds)) ** GAIN_POWER
        return gains


@kernel
def _sum_left_side(
    table: np.ndarray,
    rows: np.ndarray,
    first_column: int,
    thresholds: np.ndarray,
    weights: np.ndarray,
    target: np.ndarray,
    left_weights: np.ndarray,
    left_sums: np.ndarray,
) -> None:
    """For each threshold, sum the weights and weighted targets of the rows up to it."""
    n_columns = len(thresholds)
    for index in range(n_columns):
        left_weights[index] = left_sums[index] = ZERO
    for row in rows:
        values = table[row, first_column : first_column + n_columns]
        weight = weights[row]
        weighted_target = weight * target[row]
        for index in range(n_columns):
            is_left = values[index] <= thresholds[index]
            left_weights[index] += weight if is_left else ZERO
            left_sums[index] += weighted_target if is_left else ZERO


@kernel
def _compute_gain(
    left_weight: float,
    left_sum: float,
    weight: float,
    mean: float,
    sum_of_squares: float,
    max_deviation: float,
) -> np.float32:
    """Return the exponent of Bernstein's inequality, which tends to chi-squared.

    Chi-squared itself would be huge where a rare value meets a rare class by chance.
    """
    fraction = left_weight / weight
    excess = abs(left_sum - mean * left_weight)
    variance = (fraction - fraction * fraction) * sum_of_squares
    # The second term also keeps the divisor positive where one side is empty.
    correction = max_deviation * (excess / np.float32(3) + np.float32(MIN_DEVIATION))
    return np.float32(excess * excess / (abs(variance) + correction))


@kernel
def _write_moments(
    rows: np.ndarray, weights: np.ndarray, target: np.ndarray, moments: np.ndarray
) -> None:
    """Write the node's moments, unless it is pure."""
    weight = total = sum_of_squares = max_deviation = 0.0
    for row in rows:
        weight += weights[row]
        total += weights[row] * target[row]
    mean = total / weight
    for row in rows:
        deviation = weights[row] * (target[row] - mean)
        sum_of_squares += deviation * deviation
        max_deviation = max(max_deviation, abs(deviation))
    if max_deviation > MIN_DEVIATION:
        moments[0], moments[1] = weight, mean
        moments[2], moments[3] = sum_of_squares, max_deviation


@kernel
def _grow_tree(
    ranks: np.ndarray,
    thresholds: np.ndarray,
    weights: np.ndarray,
    target: np.ndarray,
    windows: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    moments: np.ndarray,
    importances: np.ndarray,
) -> None:
    """Sort `order` so that each node's rows are the slice that `bounds` gives.

    A node chooses among the columns of its window. One that is not split passes its rows
    to its left child. The moments stay 0 for such a child, and for a small or pure node.
    """
    left_weights = np.empty(ranks.shape[1], np.float32)
    gains = np.empty(ranks.shape[1], np.float32)
    bounds[1, 1] = len(order)
    for node in range(1, NODE_COUNT):
        start, end = bounds[node, 0], bounds[node, 1]
        rows = order[start:end]
        parent_count = bounds[node // 2, 1] - bounds[node // 2, 0]
        is_new = len(rows) != parent_count
        node_moments = np.zeros(MOMENT_COUNT, np.float32)
        if len(rows) >= MIN_NODE_SAMPLES:
            _write_moments(rows, weights, target, node_moments)
        for index in range(MOMENT_COUNT):
            moments[node, index] = node_moments[index] * is_new
        if node >= FIRST_LEAF:
            continue
        weight, mean, sum_of_squares, max_deviation = node_moments
        middle = end
        if weight > 0:
            first, last = windows[node, 0], windows[node, 1]
            window = thresholds[first:last]
            _sum_left_side(
                ranks, rows, first, window, weights, target, left_weights, gains
            )
            best = 0
            for index in range(len(window)):
                gains[index] = _compute_gain(
                    left_weights[index],
                    gains[index],
                    weight,
                    mean,
                    sum_of_squares,
                    max_deviation,
                )
                best = index if gains[index] > gains[best] else best
            column = first + best
            importances[column] += gains[best] * sum_of_squares / weight
            middle = start
            for index in range(start, end):
                row = order[index]
                order[index], order[middle] = order[middle], row
                is_left = ranks[row, column] <= thresholds[column]
                middle += is_left
        bounds[2 * node, 0], bounds[2 * node, 1] = start, middle
        bounds[2 * node + 1, 0], bounds[2 * node + 1, 1] = middle, end


@kernel
def _add_gains(
    table: np.ndarray,
    thresholds: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    orders: np.ndarray,
    bounds: np.ndarray,
    moments: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Add the roots' gains to ``gains[0]``, and the powers of all gains to ``gains[1]``."""
    n_columns = table.shape[1]
    left_weights = np.empty((NODE_COUNT, n_columns), np.float32)
    left_sums = np.empty((NODE_COUNT, n_columns), np.float32)
    root_gains, gain_powers = gains[0], gains[1]
    for tree in range(len(targets)):
        for node in range(NODE_COUNT - 1, 0, -1):
            node_weights, node_sums = left_weights[node], left_sums[node]
            if node >= FIRST_LEAF:
                rows = orders[tree, bounds[tree, node, 0] : bounds[tree, node, 1]]
                _sum_left_side(
                    table,
                    rows,
                    np.int64(0),
                    thresholds[tree],
                    weights,
                    targets[tree],
                    node_weights,
                    node_sums,
                )
            else:
                _add_children(left_weights, node)
                _add_children(left_sums, node)
            weight, mean, sum_of_squares, max_deviation = moments[tree, node]
            if weight == 0:
                continue
            for index in range(n_columns):
                gain = _compute_gain(
                    node_weights[index],
                    node_sums[index],
                    weight,
                    mean,
                    sum_of_squares,
                    max_deviation,
                )
                root_gains[index] += gain if node == 1 else ZERO
                gain_powers[index] += np.float64(gain) ** GAIN_POWER


@kernel
def _add_children(sums: np.ndarray, node: int) -> None:
    parent, left, right = sums[node], sums[2 * node], sums[2 * node + 1]
    for index in range(len(parent)):
        parent[index] = left[index] + right[index]
