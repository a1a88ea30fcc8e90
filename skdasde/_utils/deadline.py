"""The time limit of a search."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from time import perf_counter

from .validation import check_number


class Deadline:
    """The moment `max_time` seconds from now. With None, it never expires."""

    def __init__(self, max_time: float | None = None) -> None:
        check_number("max_time", max_time, 0, also=[None])
        self._end_time = inf if max_time is None else perf_counter() + max_time

    @property
    def is_finite(self) -> bool:
        return self._end_time < inf

    def get_remaining_seconds(self) -> float:
        return self._end_time - perf_counter()

    def is_expired(self) -> bool:
        return self.get_remaining_seconds() <= 0

    def measure_seconds(self, function: Callable[[], object]) -> float:
        """Call `function`, and return its duration on the deadline's clock."""
        start_time = perf_counter()
        function()
        return perf_counter() - start_time

    @contextmanager
    def reserve_time(self, seconds: float) -> Iterator[None]:
        """Expire `seconds` earlier in this context, by at most half the remaining time."""
        end_time = self._end_time
        self._end_time -= min(seconds, max(self.get_remaining_seconds(), 0) / 2)
        try:
            yield
        finally:
            self._end_time = end_time
