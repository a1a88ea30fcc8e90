"""Libraries that are installed for the tests on Python 3.14 only.

Each name is None where its library is absent. A test that needs the library takes the
``requires_`` mark, and a list of models leaves that library's models out. A parameter
that can be None needs an explicit ``id``, by which CI matches it across environments.
"""

from importlib import import_module
from importlib.util import find_spec

import pytest

catboost = import_module("catboost") if find_spec("catboost") else None
imblearn = import_module("imblearn") if find_spec("imblearn") else None

requires_catboost = pytest.mark.skipif(not catboost, reason="CatBoost is absent.")
requires_imblearn = pytest.mark.skipif(
    not imblearn, reason="imbalanced-learn is absent."
)

# Keyword arguments for a CatBoost model that prints nothing and writes no files.
QUIET_CATBOOST = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
