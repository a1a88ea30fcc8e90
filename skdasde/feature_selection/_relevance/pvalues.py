"""P-values from the statistics of the features and their shadows."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from ..._utils.arrays import divide_safely


@dataclass(frozen=True)
class PValueSettings:
    # The mean of a feature's shadows is shrunk toward that of all, with this weight.
    pooled_mean_weight: float = 2
    # The two statistics' means for a continuous noise column with independent rows.
    nominal_means: tuple[float, float] = (1, 10)
    # Multiplies the smaller p-value. Bonferroni's 2 would suffice, but the tail is only
    # estimated, and features shape the trees while their shadows do not.
    pvalue_factor: float = 4
    # The largest shadows, to which an exponential tail is fitted.
    tail_fraction: float = 0.05
    max_tail_count: int = 50


PVALUES = PValueSettings()


def compute_pvalues(gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the p-values from both of a forest's statistics, and from the roots' alone."""
    root, overall = map(
        _compare_with_shadows, gains, PVALUES.nominal_means, strict=True
    )
    return np.minimum(PVALUES.pvalue_factor * np.minimum(root, overall), 1), root


def _compare_with_shadows(statistics: np.ndarray, nominal_mean: float) -> np.ndarray:
    """Compare each row's first value with the other values, the shadows, of all rows.

    Each value is centered on the mean of its row's other shadows. Above `nominal_mean`
    it is also divided by it, since the null distribution is then wider, as for a column
    that is constant within groups.
    """

    def standardize_values(values: np.ndarray, means: np.ndarray) -> np.ndarray:
        return (values - means) / np.maximum(means, nominal_mean)

    pvalues = np.ones(len(statistics))
    is_varying = statistics.any(axis=1)
    observed, shadows = statistics[is_varying, 0], statistics[is_varying, 1:]
    if shadows.size < 2 or not shadows.any():
        return pvalues
    count = shadows.shape[1] + PVALUES.pooled_mean_weight
    totals = shadows.sum(axis=1) + PVALUES.pooled_mean_weight * shadows.mean()
    observed = standardize_values(observed, totals / count)
    null = standardize_values(shadows, (totals[:, None] - shadows) / (count - 1))
    null = np.sort(null, axis=None)
    n_above = len(null) - null.searchsorted(observed)
    # Counts alone cannot give a p-value below 1 / len(null).
    n_tail = min(ceil(PVALUES.tail_fraction * len(null)), PVALUES.max_tail_count)
    tail_start = null[-n_tail - 1]
    tail_scale = null[-n_tail:].mean() - tail_start
    exponents = divide_safely((observed - tail_start).clip(min=0), tail_scale)
    # A mixture of kinds of column has a heavier tail, which the counts show.
    tail_counts = np.maximum((n_tail + 1) * np.exp(-exponents), n_above)
    counts = np.where(observed > tail_start, tail_counts, n_above + 1)
    pvalues[is_varying] = np.maximum(counts / (len(null) + 1), np.finfo(float).tiny)
    return pvalues
