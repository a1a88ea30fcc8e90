"""Upper bounds on a metric's score. Each declares the rules and metrics that it supports."""

from ...._metrics import Metric
from ..._combiners import CombinationRule
from ..score import SubsetScorer
from .base import ScoreBound, compute_sum_rtol
from .error_count import AccuracyBound, ClassCountBound
from .log_loss import LogLossBound
from .quadratic import QuadraticBound
from .ranking import RankingBound
from .sample_loss import SampleLossBound

__all__ = ["QuadraticBound", "compute_sum_rtol", "find_bound_type", "make_score_bound"]

# The first that supports a rule and a metric applies.
BOUND_TYPES: tuple[type[ScoreBound], ...] = (
    QuadraticBound,
    AccuracyBound,
    ClassCountBound,
    SampleLossBound,
    LogLossBound,
    RankingBound,
)


def find_bound_type(rule: CombinationRule, metric: Metric) -> type[ScoreBound] | None:
    return next((cls for cls in BOUND_TYPES if cls.supports_metric(rule, metric)), None)


def make_score_bound(scorer: SubsetScorer, penalty: float = 0.0) -> ScoreBound | None:
    """Return a bound on the score of k members less ``penalty / k``, if there is one."""
    if not isinstance(scorer.metric, Metric):
        return None
    bound_type = find_bound_type(scorer.combiner.rule, scorer.metric)
    return (
        bound_type.from_scorer(scorer, scorer.metric, penalty) if bound_type else None
    )
