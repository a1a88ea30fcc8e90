"""The groups that importance keeps: the relevant ones, and those that the model needs."""

import numpy as np

from .._cross_validation import CrossValidationSpec, Evaluator
from .._utils.splits import DEFAULT_FOLDS, Split, assign_folds
from ._designs import DESIGN
from ._effects import Effects
from ._evaluator import GroupEvaluator
from ._groups import FeatureGroups
from ._relevance import Relevance, RelevanceAnalysis
from ._uncertainty import is_clearly_better

# The standard errors that a significant effect exceeds.
THRESHOLD_SE = 2
# Folds leak if more of their test samples have a replicate among the training samples.
MAX_LEAKED_FRACTION = 0.1


def find_significant_effects(result: Effects) -> np.ndarray:
    """Return their mask. An effect with an infinite error only needs to be positive."""
    effects, errors = result
    return effects > THRESHOLD_SE * np.where(np.isinf(errors), 0, errors)


def find_relevant_groups(
    evaluator: GroupEvaluator,
    analysis: RelevanceAnalysis,
    relevance: Relevance,
    result: Effects,
    max_fdr: float,
) -> np.ndarray:
    """Return the mask of the groups that pass the test, or that it has missed.

    The test can miss groups that matter only together. So the significant effects are
    added if the estimator is clearly better with them, or with all groups.
    """
    groups = evaluator.groups
    is_relevant = ~(relevance.qvalues[: groups.count] > max_fdr)  # NaN is unreadable.
    is_extended = is_relevant | find_significant_effects(result)
    if np.array_equal(is_extended, is_relevant):
        return is_relevant
    baseline_mask = is_relevant.copy()
    if not groups.has_columns(baseline_mask[None])[0]:
        baseline_mask[result.effects.argmax()] = True
    masks = [baseline_mask, groups.make_full_mask()]
    # Among more groups, significant effects improve the score by chance too.
    if groups.count <= DESIGN.max_dense_groups:
        masks.append(is_extended)
    baseline_scores, *scores = _score_independently(
        evaluator, analysis, np.array(masks)
    )
    needs_more = np.isnan(baseline_scores).any() or any(
        is_clearly_better(other_scores, baseline_scores) for other_scores in scores
    )
    return is_extended if needs_more else is_relevant


def _score_independently(
    evaluator: GroupEvaluator, analysis: RelevanceAnalysis, masks: np.ndarray
) -> np.ndarray:
    """Return the masks' scores on several splits that keep dependent samples together."""
    cv, criterion = evaluator.cv, evaluator.criterion
    column_masks = evaluator.groups.to_column_masks(masks)
    splits = _make_independent_splits(cv.spec, analysis)
    if splits is None:
        cv = cv.copy_ignoring_failures()
    else:
        spec = cv.spec._replace(splits=splits, is_pooled=False)
        excluded_columns = np.delete(
            np.arange(spec.X.shape[1]), cv.included_columns
        ).tolist()
        cv = Evaluator(
            spec, error_score=np.nan, n_jobs=1, excluded_columns=excluded_columns
        )
    scores = cv.score_subsets(column_masks)
    split_scores = np.where(scores.has_failed, np.nan, scores.by_split[criterion])
    return split_scores[:, cv.counted_splits[criterion]]


def _make_independent_splits(
    spec: CrossValidationSpec, analysis: RelevanceAnalysis
) -> list[Split] | None:
    """Return other splits if the user's leak, or give too few scores for an error."""
    ranked = analysis.samples
    samples, blocks = ranked.sample_indices, ranked.block_indices[ranked.row_indices]
    if ranked.is_time_series or blocks.max() + 1 < DEFAULT_FOLDS:
        return None
    if not spec.is_pooled and len(spec.splits) > 1 and not spec.is_leave_one_out():
        train, test = (blocks[np.isin(samples, part)] for part in spec.splits[0])
        if np.isin(test, train).sum() <= MAX_LEAKED_FRACTION * len(test):
            return None
    strata = np.zeros(len(samples)) if spec.y.ndim > 1 else spec.y[samples]
    folds = assign_folds(np.unique(strata, return_inverse=True)[1], blocks)
    return [
        Split(samples[folds != fold], samples[folds == fold])
        for fold in range(DEFAULT_FOLDS)
    ]


def select_within_limits(
    groups: FeatureGroups, effects: np.ndarray, is_eligible: np.ndarray
) -> np.ndarray:
    """Return the mask of the eligible groups with the largest effects that fit."""
    mask = np.zeros(groups.count, bool)
    column_count = 0
    for group in np.lexsort((-effects, ~is_eligible)):
        is_needed = is_eligible[group] or column_count < groups.min_columns
        if is_needed and column_count + groups.sizes[group] <= groups.max_columns:
            mask[group] = True
            column_count += groups.sizes[group]
    return mask
