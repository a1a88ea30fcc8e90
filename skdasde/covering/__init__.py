"""Binary covering arrays."""

from ._arrays import MAX_COLUMNS, MAX_STRENGTH, count_array_rows, covering_array
from ._constructions import is_prime, make_full_factorial, make_orthogonal_foldover
from ._coverage import is_covering_array

__all__ = [
    "MAX_COLUMNS",
    "MAX_STRENGTH",
    "count_array_rows",
    "covering_array",
    "is_covering_array",
    "is_prime",
    "make_full_factorial",
    "make_orthogonal_foldover",
]
