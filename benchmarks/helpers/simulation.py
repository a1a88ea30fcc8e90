"""Simulated member outputs, tables and feature subsets."""

import numpy as np
from scipy.special import expit, logit

from .data import Dataset

# Large pools are generated in batches, which bounds the temporary arrays.
BATCH_SIZE = 2000


def simulate_probabilities(n_members: int, n_samples: int, seed: int = 0) -> tuple:
    """Return probabilities of class 1 from members with correlated errors, and y."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n_samples)
    signal = 1.2 * (2 * y - 1 + rng.normal(size=n_samples))
    factors = np.column_stack([signal, rng.normal(size=(n_samples, 5))])
    loadings = np.vstack(
        [rng.uniform(0.3, 1.5, n_members), rng.normal(0, 0.5, (5, n_members))]
    )
    noise_std = rng.uniform(0.7, 2, n_members)
    probabilities = np.empty((n_samples, n_members))
    for start in range(0, n_samples, BATCH_SIZE):
        batch = slice(start, start + BATCH_SIZE)
        logits = factors[batch] @ loadings
        probabilities[batch] = expit(logits + noise_std * rng.normal(size=logits.shape))
    return probabilities, y


def simulate_regression_outputs(n_members: int, n_samples: int) -> tuple:
    """Return predicted values from members with correlated errors, and y."""
    probabilities, labels = simulate_probabilities(n_members, n_samples)
    noise = np.random.default_rng(1).normal(0, 0.5, n_samples)
    return logit(probabilities), 2 * labels - 1 + noise


def simulate_scenario(
    n_members: int,
    n_samples: int,
    seed: int,
    *,
    signal: float = 1.5,
    shared_noise: float = 0.5,
    member_noise: float = 1.0,
    positive_fraction: float = 0.5,
    n_dominant: int = 0,
    n_families: int | None = None,
) -> tuple:
    """Return probabilities of class 1 from noisy copies of the true log-odds, and y.

    The first `n_dominant` members have a quarter of the error. Members of one of the
    `n_families` are near-duplicates.
    """
    n_families = n_families or n_members
    rng = np.random.default_rng(seed)
    y = (rng.random(n_samples) < positive_fraction).astype(int)
    evidence = signal * (signal * (y - 0.5) + rng.normal(size=n_samples))
    errors = rng.normal(size=(n_samples, 8)) @ rng.normal(size=(8, n_families))
    errors *= shared_noise / np.sqrt(8)
    noise_std = member_noise * rng.uniform(0.5, 1.5, n_families)
    errors += noise_std * rng.normal(size=errors.shape)
    errors[:, :n_dominant] /= 4
    errors = errors[:, np.arange(n_members) % n_families]
    errors += 0.05 * rng.normal(size=errors.shape)
    slopes = rng.uniform(0.5, 1.3, n_members)
    return expit(logit(positive_fraction) + slopes * (evidence[:, None] + errors)), y


def simulate_table(
    n_samples: int, n_features: int, coefficients=(1, 1, 1), seed: int = 0
) -> Dataset:
    """Return normal features, and a noisy linear function of the last ones as y."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    signal = X[:, -len(coefficients) :] @ coefficients
    return Dataset(X, signal + rng.normal(size=n_samples))


def draw_subsets(n_subsets: int, subset_size: int, n_features: int) -> np.ndarray:
    """Return random boolean masks of shape (n_subsets, n_features)."""
    masks = np.tile(np.arange(n_features) < subset_size, (n_subsets, 1))
    return np.random.default_rng(1).permuted(masks, axis=1)
