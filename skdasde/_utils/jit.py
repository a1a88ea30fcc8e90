"""The decorator that compiles a function with numba."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, update_wrapper
from pathlib import Path
from typing import Any

import numpy as np

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# Taken at import: an upgrade on disk must not relabel the code that is in memory.
SOURCE_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")))
).hexdigest()[:16]


class kernel:
    """Compile a function on its first call: serial, without the GIL, cached on disk.

    Each new dtype, layout or read-only flag of an argument compiles again, so
    callers pass writable C-ordered arrays. ``fastmath`` stays off because it changes
    ties and NaN, and ``parallel`` because it crashes under threads and forks.

    Kernels add zero to a running minimum or maximum. Otherwise the compiler stores
    only the elements that change, which is several times slower. They cast a narrow
    integer before an operation that could overflow: numba widens it, but under
    ``NUMBA_DISABLE_JIT=1`` NumPy does not.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.dispatcher(*args, **kwargs)

    @cached_property
    def dispatcher(self) -> Any:
        # Importing numba takes a fifth as long as scikit-learn, and predict needs none.
        import numba

        function = self.function
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]  # Set at run time.
            return np.errstate(divide="ignore", invalid="ignore")(function)
        # numba names the cache file after __qualname__. It copies other modules' kernels
        # and constants into compiled code, but detects edits only in the kernel's file.
        function.__qualname__ = f"{function.__name__}_{SOURCE_DIGEST}"
        dispatcher = numba.njit(function, nogil=True, error_model="numpy")
        # If no directory is writable, each process compiles.
        with suppress(RuntimeError):
            dispatcher.enable_caching()
        # numba refers to a dispatcher weakly, so racing threads must agree on one.
        return vars(self).setdefault("dispatcher", dispatcher)

    @property
    def _numba_type_(self) -> Any:
        """The type that numba reads when one kernel calls another."""
        return self.dispatcher._numba_type_

    def __reduce__(self) -> str:
        """Pickle by name, like a function."""
        return self.__qualname__  # type: ignore[attr-defined]  # From update_wrapper.
