"""Cross-validation of subsets, and of a whole selection."""

from ._nested import cross_validate_selection
from ._subsets import cross_val_subsets

__all__ = ["cross_val_subsets", "cross_validate_selection"]
