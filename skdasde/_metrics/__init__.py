"""From a model's responses to a score."""

from .base import Metric, Response, Targets
from .classification import count_predictions, find_top_class
from .regression import make_pinball_metric
from .responses import (
    PrecomputedClassifier,
    PrecomputedRegressor,
    compute_response,
    encode_labels,
    make_targets,
)
from .scorer import (
    METRICS,
    Scorer,
    ScorerSpec,
    check_scoring,
    get_default_score_name,
    resolve_scoring,
)

__all__ = [
    "METRICS",
    "Metric",
    "PrecomputedClassifier",
    "PrecomputedRegressor",
    "Response",
    "Scorer",
    "ScorerSpec",
    "Targets",
    "check_scoring",
    "compute_response",
    "count_predictions",
    "encode_labels",
    "find_top_class",
    "get_default_score_name",
    "make_pinball_metric",
    "make_targets",
    "resolve_scoring",
]
