"""The choice of a search strategy, from the estimator and the table."""

from enum import Enum, auto

import numpy as np

from .._designs import DESIGN, get_sparse_subset_sizes
from .._evaluator import GroupEvaluator
from .multi_fidelity import select_settings

# Trial fits that test whether the estimator accepts small subsets.
TRIAL_SUBSET_COUNT = 3


class Strategy(Enum):
    """The selector's automatic searches."""

    # The wrapper on all groups. The relevance test would cost more than the search.
    WRAPPER = auto()
    # The relevance test, and then the wrapper on the relevant groups.
    RELEVANCE_AND_WRAPPER = auto()
    # The relevance test, and then screening of the relevant groups.
    RELEVANCE_AND_SCREENING = auto()


def select_strategy(evaluator: GroupEvaluator) -> Strategy:
    groups, cv = evaluator.groups, evaluator.cv
    # The count includes the empty mask, which is not scored.
    max_count = select_settings(cv.spec.estimator).max_exhaustive + 1
    is_narrow = groups.count <= DESIGN.max_dense_groups
    if is_narrow and groups.enumerate_masks(max_count) is not None:
        return Strategy.WRAPPER
    # An iterative solver makes a long search slow, which only a size limit justifies.
    is_limited = groups.max_columns < groups.n_columns
    if not cv.has_solver or (cv.has_iterative_solver and not is_limited):
        return Strategy.RELEVANCE_AND_SCREENING
    return Strategy.WRAPPER if is_narrow else Strategy.RELEVANCE_AND_WRAPPER


def needs_sparse_design(evaluator: GroupEvaluator) -> bool:
    """Return whether the table is wide, and the limits and estimator allow small subsets.

    A pipeline with 30 principal components, for example, fails on every small subset.
    """
    groups = evaluator.groups
    if groups.count <= DESIGN.max_dense_groups:
        return False
    if groups.min_columns > DESIGN.tight_limit_fraction * groups.n_columns / 2:
        return False
    small_size, _ = get_sparse_subset_sizes(groups)
    keys = np.random.default_rng(0).random((TRIAL_SUBSET_COUNT, groups.count))
    cv = evaluator.cv.copy_ignoring_failures()
    for order in keys.argsort(axis=1):
        mask = groups.to_column_masks(groups.select_top_groups(order, small_size))
        if cv.probe_subsets(mask[None], 0).is_valid[0]:
            return True
    return False
