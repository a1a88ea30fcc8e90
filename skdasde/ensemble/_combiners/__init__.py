"""From the members' predictions to the ensemble's."""

from .combiner import Combiner, combine_probabilities, normalize_probabilities
from .rules import COMBINERS, CombinationRule

__all__ = [
    "COMBINERS",
    "CombinationRule",
    "Combiner",
    "combine_probabilities",
    "normalize_probabilities",
]
