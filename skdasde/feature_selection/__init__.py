"""Feature selection and importance, from the scores of designed subsets."""

from ._effects import subset_effects
from .importance import CAVariableImportance
from .selector import CoveringArrayFeatureSelector

__all__ = ["CAVariableImportance", "CoveringArrayFeatureSelector", "subset_effects"]
