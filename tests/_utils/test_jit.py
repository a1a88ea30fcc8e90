"""The disk cache of compiled code."""

import pickle
import shutil
from textwrap import dedent

import pytest
from helpers import run_python

from skdasde._utils.arrays import write_indices
from skdasde._utils.jit import PACKAGE_DIRECTORY

SOURCES = {
    "constants.py": """
        from typing import NamedTuple

        STEP = 1

        class Pair(NamedTuple):
            low: int
            top: int
        """,
    "inner.py": """
        from ._utils.jit import kernel
        from .constants import STEP

        @kernel
        def scale_value(x):
            return x * STEP + 10
        """,
    "outer.py": """
        from ._utils.jit import kernel
        from .inner import scale_value

        @kernel
        def add_top(x, pair):
            return scale_value(x) + pair.top + 1 / x
        """,
}
SCRIPT = """
    from package.constants import Pair
    from package.outer import add_top
    print(add_top({x}, Pair(low=100, top=200)), len(add_top.dispatcher.stats.cache_hits))
    """


@pytest.fixture
def package(tmp_path):
    """A package of two kernels, with its own copy of the decorator."""
    directory = tmp_path / "package"
    (directory / "_utils").mkdir(parents=True)
    shutil.copy(PACKAGE_DIRECTORY / "_utils" / "jit.py", directory / "_utils")
    for name, source in SOURCES.items():
        (directory / name).write_text(dedent(source))
    return directory


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("constants.py", "STEP = 1", "STEP = 2", "213.0 0"),
        ("constants.py", "low: int\n    top: int", "top: int\n    low: int", "212.0 0"),
        ("inner.py", "+ 10", "+ 20", "222.0 0"),
    ],
)
def test_an_edit_in_another_file_invalidates_the_cache(
    package, name, old, new, expected
):
    script = SCRIPT.format(x=1)
    assert run_python(script, package.parent, NUMBA_CACHE_DIR="") == "212.0 0"
    replace_text(package / name, old, new)
    assert run_python(script, package.parent, NUMBA_CACHE_DIR="") == expected


def test_an_edit_of_the_jit_options_invalidates_the_cache(package):
    script = SCRIPT.format(x=0)
    assert run_python(script, package.parent) == "inf 0"
    replace_text(package / "_utils/jit.py", '"numpy"', '"python"')
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        run_python(script, package.parent)


@pytest.mark.parametrize("cache_directory", ["", "cache"])
def test_unchanged_sources_load_from_the_cache(package, cache_directory):
    for expected in ("212.0 0", "212.0 1"):
        output = run_python(
            SCRIPT.format(x=1), package.parent, NUMBA_CACHE_DIR=cache_directory
        )
        assert output == expected
    directory = package.parent / (cache_directory or "package/__pycache__")
    assert list(directory.rglob("outer.add_top_*.nbi"))


def test_runs_where_no_directory_is_writable(package):
    script = """
    import os, tempfile
    import numba

    def deny_access(*args, **kwargs):
        raise PermissionError

    os.makedirs = tempfile.TemporaryFile = deny_access
    """
    assert run_python(script + SCRIPT.format(x=1), package.parent) == "212.0 0"
    assert not list(package.rglob("*.nbi"))


def test_a_kernel_is_pickled_by_name():
    assert write_indices.dispatcher
    assert pickle.loads(pickle.dumps(write_indices)) is write_indices


def test_import_loads_no_compiler():
    script = "import sys; from skdasde import *; print('numba' in sys.modules)"
    assert run_python(script) == "False"
