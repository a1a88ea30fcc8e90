"""Ensemble selection and covering-array feature selection for scikit-learn."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .covering import covering_array, is_covering_array
    from .ensemble import (
        AntColonyEnsembleRegressor,
        AntColonyEnsembleSelector,
        ExhaustiveEnsembleRegressor,
        ExhaustiveEnsembleSelector,
        combine_probabilities,
        ensemble_diversity,
        make_pool,
    )
    from .feature_selection import (
        CAVariableImportance,
        CoveringArrayFeatureSelector,
        subset_effects,
    )
    from .model_selection import cross_val_subsets, cross_validate_selection

__version__ = "0.1.0"

__all__ = [
    "AntColonyEnsembleRegressor",
    "AntColonyEnsembleSelector",
    "CAVariableImportance",
    "CoveringArrayFeatureSelector",
    "ExhaustiveEnsembleRegressor",
    "ExhaustiveEnsembleSelector",
    "combine_probabilities",
    "covering_array",
    "cross_val_subsets",
    "cross_validate_selection",
    "ensemble_diversity",
    "is_covering_array",
    "make_pool",
    "subset_effects",
]

# A program that needs one subpackage does not wait for the others to import. Python 3.14
# has no lazy import statement for this.
_SUBPACKAGES = {
    "covering": ("covering_array", "is_covering_array"),
    "ensemble": (
        "AntColonyEnsembleRegressor",
        "AntColonyEnsembleSelector",
        "ExhaustiveEnsembleRegressor",
        "ExhaustiveEnsembleSelector",
        "combine_probabilities",
        "ensemble_diversity",
        "make_pool",
    ),
    "feature_selection": (
        "CAVariableImportance",
        "CoveringArrayFeatureSelector",
        "subset_effects",
    ),
    "model_selection": ("cross_val_subsets", "cross_validate_selection"),
}


def __getattr__(name: str) -> Any:
    for subpackage, names in _SUBPACKAGES.items():
        if name in (subpackage, *names):
            module = import_module(f"{__name__}.{subpackage}")
            return module if name == subpackage else getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_SUBPACKAGES})
