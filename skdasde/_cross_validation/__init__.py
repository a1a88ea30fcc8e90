"""Cross-validated scores for subsets of the columns.

`Evaluator` divides masks into batches, and sends each to a `ScoreAggregator`. That gets
predictions from `Folds`, which follows an `ExecutionPlan`: it uses a solver where one is
exact, and otherwise fits a model from `ModelFactory`.
"""

from .._utils.estimators import clone_with_seed
from .aggregation import CVScores, needs_pooling
from .evaluator import ALL_SPLITS, MAX_FOLD_GROUPS, Evaluator
from .scoring import get_routable_scoring, resolve_scorer
from .spec import (
    CrossValidationSpec,
    check_cv_parameters,
    check_masks,
    make_split_sequence,
)
from .trees import (
    estimate_screening_speedup,
    reduce_tree_counts,
)

__all__ = [
    "ALL_SPLITS",
    "MAX_FOLD_GROUPS",
    "CVScores",
    "CrossValidationSpec",
    "Evaluator",
    "check_cv_parameters",
    "check_masks",
    "clone_with_seed",
    "estimate_screening_speedup",
    "get_routable_scoring",
    "make_split_sequence",
    "needs_pooling",
    "reduce_tree_counts",
    "resolve_scorer",
]
