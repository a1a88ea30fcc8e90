"""The test of whether a feature is related to the target, and a ranking of the features.

`table.py` and `samples.py` convert the data to ranks, and `forest.py` grows small
randomized trees on them. `shadows.py` permutes rows, and `pvalues.py` compares each feature
with the permuted ones. `analysis.py` joins these steps. `correlations.py` supplements the
test for the selector.
"""

from .analysis import Relevance, RelevanceAnalysis
from .correlations import SampledTable

__all__ = ["Relevance", "RelevanceAnalysis", "SampledTable"]
