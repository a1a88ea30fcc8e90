"""Solvers: an estimator's predictions for any column subset, without refitting it.

To add a solver, subclass `SubsetSolver` and list the subclass in `SOLVERS`.
"""

from sklearn.base import BaseEstimator

from .base import (
    FoldData,
    Predictions,
    SubsetBatch,
    SubsetSolver,
    Workload,
    matches_real_fit,
)
from .columns import MAX_ABS_VALUE, find_finite_columns
from .euclidean import EuclideanNeighborsSolver
from .lda import LDASolver
from .leave_one_out import LeaveOneOutSolver, make_leave_one_out_solver
from .linear import LeastSquaresSolver, PLSSolver, RidgeSolver
from .logistic import LogisticSolver
from .naive_bayes import BernoulliNBSolver, GaussianNBSolver
from .neighbors import JaccardNeighborsSolver

__all__ = [
    "MAX_ABS_VALUE",
    "FoldData",
    "LeaveOneOutSolver",
    "Predictions",
    "SubsetBatch",
    "SubsetSolver",
    "Workload",
    "find_finite_columns",
    "find_solver",
    "make_leave_one_out_solver",
]

SOLVERS: tuple[type[SubsetSolver], ...] = (
    BernoulliNBSolver,
    EuclideanNeighborsSolver,
    GaussianNBSolver,
    JaccardNeighborsSolver,
    LDASolver,
    LeastSquaresSolver,
    LogisticSolver,
    PLSSolver,
    RidgeSolver,
)


def find_solver(estimator: BaseEstimator) -> type[SubsetSolver] | None:
    """Return the solver for the exact type and the parameters of `estimator`, if any."""
    estimator_type: type = type(estimator)
    for solver in SOLVERS:
        if estimator_type in solver.estimator_types and solver.supports_params(
            estimator
        ):
            return solver if matches_real_fit(solver, estimator_type) else None
    return None
