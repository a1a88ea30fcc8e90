"""Kernels that minimize the penalized log loss of a column subset.

Newton's method reuses each Hessian for several steps, with L-BFGS corrections. The Hessian
only chooses directions, so it is float32. The gradient, which decides the result, is float64.

Class 0 has the logit 0, so `coefs` has shape (n_classes - 1, n_inputs). The inputs are the
subset's columns and then, for an intercept, ones. Samples are in tiles that fit the CPU cache.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.jit import kernel
from .gram import factorize_block, solve_cholesky

# The exponential of a lower logit is below the rounding error of 1.
MIN_LOGIT = -40.0
# For a quadratic loss, a step with a ratio of 1 between its end slopes gains nothing.
MAX_SLOPE_RATIO = 0.8
# A smaller curvature counts as zero, since subnormal float32 products are slow.
MIN_CURVATURE = 1e-18
# Up to this many inputs for each pair of logits, `_add_blocks_together` is faster.
MAX_INPUTS_PER_PAIR = 3


class LogLoss(NamedTuple):
    """One fold's objective. `weights` sum to 1, and are 0 for the padding samples."""

    tiles: np.ndarray  # (n_features, n_tiles, tile_size)
    weights: np.ndarray  # (n_tiles, tile_size)
    targets: np.ndarray  # Weighted indicators: (n_tiles, n_classes - 1, tile_size)
    # Each input's penalty is ``penalty * coefs @ metric @ coefs / 2``.
    penalty: float
    metric: np.ndarray
    fit_intercept: bool
    prior_logits: np.ndarray  # The intercepts of a model without features.


class NewtonLimits(NamedTuple):
    """When the iteration converges, computes a new Hessian, and fails."""

    # It converges if a step changes no logit by `logit_tol`, for inputs up to `max_inputs`.
    logit_tol: float
    max_inputs: np.ndarray
    # A Hessian is stale once `coefs` has changed by this fraction of its norm.
    max_drift: float
    min_hessian_steps: int
    max_hessian_steps: int
    max_gradients: int
    # The upper bounds of `_estimate_condition` and `_estimate_logit_error`.
    max_condition: float
    max_logit_error: float
    # Random gradients at which the estimator would stop: (max_n_params, n_gradients)
    final_gradients: np.ndarray


@kernel
def fit_subsets(
    loss: LogLoss,
    limits: NewtonLimits,
    all_columns: np.ndarray,
    starts: np.ndarray,
    all_coefs: np.ndarray,
    intercepts: np.ndarray,
    is_solved: np.ndarray,
) -> None:
    """Write `all_coefs`, aligned with `all_columns`, and each subset's other results."""
    _, n_tiles, tile_size = loss.tiles.shape
    for index in range(len(is_solved)):
        columns = all_columns[starts[index] : starts[index + 1]]
        if not len(columns):
            continue
        n_inputs = len(columns) + loss.fit_intercept
        inputs = np.ones((n_tiles, n_inputs, tile_size))
        max_inputs = np.ones(n_inputs)
        for j, column in enumerate(columns):
            max_inputs[j] = limits.max_inputs[column]
            for tile in range(n_tiles):
                for i in range(tile_size):
                    inputs[tile, j, i] = loss.tiles[column, tile, i]
        coefs = np.zeros((len(loss.metric), n_inputs))
        if loss.fit_intercept:
            for label in range(len(coefs)):
                coefs[label, -1] = loss.prior_logits[label]
        is_solved[index] = _minimize_loss(loss, limits, inputs, max_inputs, coefs)
        if not is_solved[index]:
            continue
        for label in range(len(coefs)):
            for j in range(len(columns)):
                all_coefs[label, starts[index] + j] = coefs[label, j]
            if loss.fit_intercept:
                intercepts[index, label] = coefs[label, -1]


@kernel
def _minimize_loss(
    loss: LogLoss,
    limits: NewtonLimits,
    inputs: np.ndarray,
    max_inputs: np.ndarray,
    coefs: np.ndarray,
) -> bool:
    """Update `coefs` in place. Return whether it converged within `limits`."""
    params = coefs.reshape(coefs.size)
    y_proba = np.empty(loss.targets.shape)
    gradient = _compute_gradient(loss, inputs, coefs, y_proba)
    upper = np.empty((len(params), len(params)))
    hessian_params = params.copy()
    # The changes of `params` and `gradient` in the `n_steps` since the last Hessian.
    steps = np.empty((limits.max_hessian_steps, len(params)))
    changes = np.empty(steps.shape)
    n_steps = len(steps)
    n_gradients = 1
    while n_gradients < limits.max_gradients:
        drift = params - hessian_params
        is_stale = drift @ drift > limits.max_drift**2 * (params @ params)
        if n_steps == len(steps) or (is_stale and n_steps >= limits.min_hessian_steps):
            hessian = _compute_hessian(loss, inputs, y_proba)
            if not factorize_block(hessian, np.zeros(len(params)), upper):
                return False
            if _estimate_condition(loss, coefs, hessian, upper) > limits.max_condition:
                return False
            hessian_params = params.copy()
            n_steps = 0
        step = _compute_step(gradient, upper, steps[:n_steps], changes[:n_steps])
        start_params = params.copy()
        _add_multiple(params, 1.0, step)
        if _bound_logit_change(step, max_inputs) < limits.logit_tol:
            error = _estimate_logit_error(loss, inputs, upper, limits.final_gradients)
            return error <= limits.max_logit_error
        # Halve the step while the slope at its end shows that it is far too long.
        while True:
            new_gradient = _compute_gradient(loss, inputs, coefs, y_proba)
            n_gradients += 1
            is_accepted = new_gradient @ step <= -MAX_SLOPE_RATIO * (gradient @ step)
            if is_accepted or n_gradients == limits.max_gradients:
                break
            step *= 0.5
            _add_multiple(params, -1.0, step)
        for i in range(len(params)):
            steps[n_steps, i] = params[i] - start_params[i]
            changes[n_steps, i] = new_gradient[i] - gradient[i]
        n_steps += 1
        gradient = new_gradient
    return False


@kernel
def _add_multiple(target: np.ndarray, factor: float, values: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] += factor * values[i]


@kernel
def _bound_logit_change(step: np.ndarray, max_inputs: np.ndarray) -> float:
    """Return the sum over classes of the largest change of a logit."""
    total = 0.0
    for start in range(0, len(step), len(max_inputs)):
        for j in range(len(max_inputs)):
            total += abs(step[start + j]) * max_inputs[j]
    return total


@kernel
def _compute_step(
    gradient: np.ndarray, upper: np.ndarray, steps: np.ndarray, changes: np.ndarray
) -> np.ndarray:
    """Return the L-BFGS step, for the initial Hessian ``upper.T @ upper``."""
    step = -gradient
    curvatures = np.empty(len(steps))
    factors = np.empty(len(steps))
    for k in range(len(steps) - 1, -1, -1):
        curvatures[k] = steps[k] @ changes[k]
        factors[k] = steps[k] @ step / curvatures[k]
        _add_multiple(step, -factors[k], changes[k])
    solve_cholesky(upper, step)
    for k in range(len(steps)):
        _add_multiple(step, factors[k] - changes[k] @ step / curvatures[k], steps[k])
    return step


@kernel
def _estimate_condition(
    loss: LogLoss, coefs: np.ndarray, hessian: np.ndarray, upper: np.ndarray
) -> float:
    """Return the trace times the mean inverse eigenvalue, weighted by `coefs` squared.

    The smallest eigenvalue would reject duplicate and constant columns. They are harmless,
    since an optimizer that starts at zero never moves along their eigenvectors.
    """
    direction = (loss.metric @ coefs).reshape(coefs.size)
    solution = direction.copy()
    solve_cholesky(upper, solution)
    squared_norm = direction @ coefs.reshape(coefs.size)
    if squared_norm == 0:
        return 1.0
    return np.trace(hessian) * (direction @ solution) / squared_norm


@kernel
def _estimate_logit_error(
    loss: LogLoss, inputs: np.ndarray, upper: np.ndarray, gradients: np.ndarray
) -> float:
    """Return the RMS error of the training logits of models that have these `gradients`."""
    n_tiles, n_inputs, tile_size = inputs.shape
    errors = gradients[: len(upper)].T.copy()
    for values in errors:
        solve_cholesky(upper, values)
    coef_errors = errors.reshape(-1, n_inputs)
    sums = np.zeros(tile_size)
    for tile in range(n_tiles):
        logit_errors = np.dot(coef_errors, inputs[tile])
        for row in range(len(logit_errors)):
            for i in range(tile_size):
                sums[i] += loss.weights[tile, i] * logit_errors[row, i] ** 2
    return np.sqrt(sums.sum() / len(coef_errors))


@kernel
def _compute_gradient(
    loss: LogLoss, inputs: np.ndarray, coefs: np.ndarray, y_proba: np.ndarray
) -> np.ndarray:
    """Return the flat gradient. Write `y_proba`, which has the shape of `loss.targets`."""
    weights, targets = loss.weights, loss.targets
    n_tiles, n_logits, tile_size = targets.shape
    gradient = loss.penalty * (loss.metric @ coefs)
    if loss.fit_intercept:
        gradient[:, -1] = 0
    residuals = np.empty((n_logits, tile_size))
    scratch = np.empty((2, tile_size))
    product = np.empty((coefs.shape[1], n_logits))
    for tile in range(n_tiles):
        values = y_proba[tile]
        np.dot(coefs, inputs[tile], values)
        _apply_softmax(values, scratch[0], scratch[1])
        for label in range(n_logits):
            for i in range(tile_size):
                expected = weights[tile, i] * values[label, i]
                residuals[label, i] = expected - targets[tile, label, i]
        np.dot(inputs[tile], residuals.T, product)
        for label in range(n_logits):
            for j in range(len(product)):
                gradient[label, j] += product[j, label]
    return gradient.reshape(gradient.size)


@kernel
def _apply_softmax(logits: np.ndarray, maxima: np.ndarray, sums: np.ndarray) -> None:
    """Convert `logits` to probabilities in place. The other arrays are overwritten."""
    n_logits, n_samples = logits.shape
    if n_logits == 1:
        for i in range(n_samples):
            odds = _compute_exp(-abs(logits[0, i]))
            logits[0, i] = (1.0 if logits[0, i] > 0 else odds) / (1 + odds)
        return
    maxima[:] = 0
    for label in range(n_logits):
        for i in range(n_samples):
            maxima[i] = max(maxima[i], logits[label, i]) + 0.0
    for i in range(n_samples):
        sums[i] = _compute_exp(-maxima[i])
    for label in range(n_logits):
        for i in range(n_samples):
            logits[label, i] = _compute_exp(logits[label, i] - maxima[i])
            sums[i] += logits[label, i]
    for i in range(n_samples):
        sums[i] = 1 / sums[i]
    for label in range(n_logits):
        for i in range(n_samples):
            logits[label, i] *= sums[i]


@kernel
def _compute_exp(value: float) -> float:
    """Return ``exp(value)`` within 1e-12, for ``value <= 0``. Unlike `exp`, it vectorizes."""
    x = max(value, MIN_LOGIT) / 2**8
    result = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    for _ in range(8):
        result *= result
    return result


@kernel
def _compute_hessian(
    loss: LogLoss, inputs: np.ndarray, y_proba: np.ndarray
) -> np.ndarray:
    """Return the Hessian's blocks on and above the diagonal, one for each class pair."""
    n_tiles, n_inputs, tile_size = inputs.shape
    n_logits = y_proba.shape[1]
    n_pairs = n_logits * (n_logits + 1) // 2
    blocks = np.zeros((n_pairs, n_inputs, n_inputs))
    values = np.empty((n_inputs, tile_size), np.float32)
    curvatures = np.empty((n_pairs, tile_size), np.float32)
    for tile in range(n_tiles):
        for j in range(n_inputs):
            for i in range(tile_size):
                values[j, i] = inputs[tile, j, i]
        _write_curvatures(y_proba[tile], loss.weights[tile], curvatures)
        if n_inputs > MAX_INPUTS_PER_PAIR * n_pairs:
            _add_blocks_separately(values, curvatures, blocks)
        else:
            _add_blocks_together(values, curvatures, blocks)
    hessian = np.zeros((n_logits * n_inputs, n_logits * n_inputs))
    pair = 0
    for first in range(n_logits):
        for second in range(first, n_logits):
            block = hessian[first * n_inputs :, second * n_inputs :]
            for j in range(n_inputs):
                for k in range(j, n_inputs):
                    block[j, k] = block[k, j] = blocks[pair, j, k]
            for j in range(n_inputs - loss.fit_intercept):
                block[j, j] += loss.penalty * loss.metric[first, second]
            pair += 1
    return hessian


@kernel
def _write_curvatures(
    y_proba: np.ndarray, weights: np.ndarray, curvatures: np.ndarray
) -> None:
    """Write the second derivatives of each sample's loss, for each pair of logits."""
    pair = 0
    for first in range(len(y_proba)):
        for second in range(first, len(y_proba)):
            identity = 1.0 if first == second else 0.0
            for i in range(len(weights)):
                value = weights[i] * y_proba[first, i] * (identity - y_proba[second, i])
                curvatures[pair, i] = value if abs(value) > MIN_CURVATURE else 0.0
            pair += 1


@kernel
def _add_blocks_separately(
    values: np.ndarray, curvatures: np.ndarray, blocks: np.ndarray
) -> None:
    """Add ``(values * curvatures[pair]) @ values.T`` to each block's upper triangle."""
    n_inputs, n_samples = values.shape
    weighted = np.empty(n_samples, np.float32)
    sums = np.empty(n_inputs, np.float32)
    for pair in range(len(blocks)):
        for j in range(n_inputs):
            for i in range(n_samples):
                weighted[i] = curvatures[pair, i] * values[j, i]
            np.dot(values[j:], weighted, sums[j:])
            for k in range(j, n_inputs):
                blocks[pair, j, k] += sums[k]


@kernel
def _add_blocks_together(
    values: np.ndarray, curvatures: np.ndarray, blocks: np.ndarray
) -> None:
    """Do the same in one matrix product, from the products of all pairs of inputs."""
    n_inputs, n_samples = values.shape
    products = np.empty((n_inputs * (n_inputs + 1) // 2, n_samples), np.float32)
    row = 0
    for j in range(n_inputs):
        for k in range(j, n_inputs):
            for i in range(n_samples):
                products[row, i] = values[j, i] * values[k, i]
            row += 1
    sums = np.dot(curvatures, products.T)
    for pair in range(len(blocks)):
        row = 0
        for j in range(n_inputs):
            for k in range(j, n_inputs):
                blocks[pair, j, k] += sums[pair, row]
                row += 1
