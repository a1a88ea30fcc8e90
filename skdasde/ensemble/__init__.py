"""Ensemble selection: find the subset of a pool of models with the best combined score."""

from ._candidates import make_pool
from ._combiners import combine_probabilities
from ._diversity import ensemble_diversity
from .classifiers import AntColonyEnsembleSelector, ExhaustiveEnsembleSelector
from .regressors import AntColonyEnsembleRegressor, ExhaustiveEnsembleRegressor

__all__ = [
    "AntColonyEnsembleRegressor",
    "AntColonyEnsembleSelector",
    "ExhaustiveEnsembleRegressor",
    "ExhaustiveEnsembleSelector",
    "combine_probabilities",
    "ensemble_diversity",
    "make_pool",
]
