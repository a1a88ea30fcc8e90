"""The pre-filter that keeps the best groups of a huge table, for an explicit design."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import is_classifier
from sklearn.feature_selection import r_regression
from sklearn.impute import SimpleImputer

from ..._cross_validation import (
    CrossValidationSpec,
)
from ..._utils.arrays import generate_batches
from ..._utils.dataframes import to_float_array
from ..._utils.validation import is_structured
from .._designs import DESIGN
from .._evaluator import GroupEvaluator, SearchDeadline
from .._groups import FeatureGroups


@dataclass(frozen=True)
class PrefilterSettings:
    n_retained: int = 2000
    # Rows times groups of a design that includes each group once. A larger design takes
    # more time and memory than its scores.
    max_design_size: int = 2**24


PREFILTER = PrefilterSettings()


def can_prefilter(groups: FeatureGroups) -> bool:
    """Return whether it would drop most groups, and leave enough for `min_columns`."""
    return groups.count > 2 * PREFILTER.n_retained > 4 * groups.min_columns


def needs_prefilter(groups: FeatureGroups) -> bool:
    min_design_size = groups.count * groups.count_parts(groups.max_columns)
    return can_prefilter(groups) and min_design_size > PREFILTER.max_design_size


def prefilter_groups(
    evaluator: GroupEvaluator, deadline: SearchDeadline, rng: np.random.Generator
) -> np.ndarray:
    """Return the mask of the `n_retained` best groups."""
    groups, spec = evaluator.groups, evaluator.cv.reduced_spec
    scores = _score_partition(evaluator, deadline, rng)
    train = np.unique(np.concatenate([split.train for split in spec.splits]))
    if (correlations := compute_squared_correlations(spec, train)) is not None:
        indices = groups.group_indices[evaluator.cv.included_columns]
        totals = np.bincount(indices[indices >= 0], correlations[indices >= 0])
        # Reciprocal ranks keep the top of either ranking near the top.
        scores = 1 / rankdata(-scores) + 1 / rankdata(-totals)
    retained_groups = groups.sort_by_score(scores)[: PREFILTER.n_retained]
    return np.isin(np.arange(groups.count), retained_groups)


def _score_partition(
    evaluator: GroupEvaluator, deadline: SearchDeadline, rng: np.random.Generator
) -> np.ndarray:
    """Return, for each group, the score of its part in a random partition.

    All splits are used, because the noise of one could drop even the best group.
    """
    groups = evaluator.groups
    part_size = max(DESIGN.sparse_subset_size, groups.min_columns)
    parts = np.arange(groups.count_parts(min(part_size, groups.max_columns)))
    part_indices = rng.permutation(groups.count) % len(parts)
    evaluator.start_stage("Pre-filtering features", len(parts))
    scores = np.full(groups.count, -np.inf)
    for batch in generate_batches(len(parts), groups.count):
        if deadline.should_stop():
            break
        masks = groups.make_feasible(part_indices == parts[batch, None], rng)
        scored = evaluator.score_masks(masks, "array", deadline)
        entries, group_indices = np.divmod(np.flatnonzero(scored.masks), groups.count)
        np.maximum.at(scores, group_indices, scored.scores[entries])
    return scores


def compute_squared_correlations(
    spec: CrossValidationSpec, sample_indices: np.ndarray
) -> np.ndarray | None:
    """Return each column's squared correlations, summed over classes or targets.

    Return None if y is structured, or X has text or infinite values.
    """
    if is_structured(spec.y):
        return None
    X = spec.X.tocsc() if sparse.issparse(spec.X) else to_float_array(spec.X)
    if X is None or np.isinf(X.data if sparse.issparse(X) else X).any():
        return None
    if is_classifier(spec.estimator):
        targets = spec.y[:, None] == spec.find_classes()
    else:
        targets = spec.y.reshape(len(spec.y), -1)
    indices = sample_indices[spec.get_score_weights()[sample_indices] > 0]
    totals = np.zeros(X.shape[1])
    for batch in generate_batches(X.shape[1], len(indices)):
        with np.errstate(all="ignore"):  # A constant or huge column scores 0.
            X_batch = _impute_means(X[:, batch][indices].astype(float))
            for target in targets[indices].T.astype(float):
                squares = r_regression(X_batch, target) ** 2
                totals[batch] += np.nan_to_num(squares, posinf=0)
    return totals


def _impute_means(X: np.ndarray) -> np.ndarray:
    if not sparse.issparse(X):
        X = X - np.fmin.reduce(X)  # A large offset would cancel the variance's digits.
        if not np.isnan(X).any():
            return X
    return SimpleImputer(keep_empty_features=True).fit_transform(X)
