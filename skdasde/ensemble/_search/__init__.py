"""Searches over subsets. They depend only on boolean masks and their sort keys."""

from .ant_colony import ColonyParameters, search_ant_colony
from .base import SizeRange
from .budget import Budget
from .exhaustive import MAX_SUBSETS, search_exhaustive

__all__ = [
    "MAX_SUBSETS",
    "Budget",
    "ColonyParameters",
    "SizeRange",
    "search_ant_colony",
    "search_exhaustive",
]
