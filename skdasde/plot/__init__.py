"""Plots of fitted estimators. They need matplotlib, from the `plot` extra."""

from ._ensemble import (
    plot_convergence,
    plot_pairwise_diversity,
    plot_pareto_front,
    plot_pheromone,
    plot_score_vs_diversity,
)
from ._features import plot_effects, plot_interactions, plot_score_vs_size
from ._selection import plot_selection

__all__ = [
    "plot_convergence",
    "plot_effects",
    "plot_interactions",
    "plot_pairwise_diversity",
    "plot_pareto_front",
    "plot_pheromone",
    "plot_score_vs_diversity",
    "plot_score_vs_size",
    "plot_selection",
]
