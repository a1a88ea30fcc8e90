"""Warnings that a user's call issues once, however many inner fits repeat them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from .validation import warn_user


class _Scope(NamedTuple):
    messages: list[str]
    is_silent: bool


_current_scope = ContextVar[_Scope | None]("warning_scope", default=None)


@contextmanager
def deduplicate_warnings(*, is_silent: bool = False) -> Iterator[list[str]]:
    """Open a scope for `warn_once`, or join the current one, and yield its messages.

    With `is_silent`, open a new scope that only records them, so that a worker can
    return them to its caller.
    """
    scope = _current_scope.get()
    if scope is None or is_silent:
        scope = _Scope([], is_silent)
    with _current_scope.set(scope):
        yield scope.messages


def warn_once(message: str) -> None:
    """Warn, unless the current scope already has this message."""
    scope = _current_scope.get() or _Scope([], is_silent=False)
    if message not in scope.messages:
        scope.messages.append(message)
        if not scope.is_silent:
            warn_user(message)
