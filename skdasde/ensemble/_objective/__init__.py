"""The objectives of an ensemble search: from masks of members to their sort keys."""

from .diversity import MEASURES, DiversityScorer, check_measures
from .gram import select_scored_columns
from .objectives import (
    EnsembleObjective,
    SubsetSummary,
    estimate_subset_seconds,
    make_objective,
)
from .score import CandidateScorer, compute_smoothed_accuracies

__all__ = [
    "MEASURES",
    "CandidateScorer",
    "DiversityScorer",
    "EnsembleObjective",
    "SubsetSummary",
    "check_measures",
    "compute_smoothed_accuracies",
    "estimate_subset_seconds",
    "make_objective",
    "select_scored_columns",
]
