"""Batches of work, which run in parallel once that is faster."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import ceil
from time import perf_counter, process_time
from typing import Any, NamedTuple, Self

from .backends import create_backend
from .validation import check_number

# Called as function(shared, batch), and as make_batch(start, stop).
type BatchFunction = Callable[[Any, Any], Any]
type BatchFactory = Callable[[int, int], Any]


@dataclass(frozen=True)
class ExecutorSettings:
    """When work runs in parallel, and in batches of what duration."""

    # Long enough to hide the cost of a task, and short enough for Ctrl-C and max_time.
    batch_seconds: float = 0.2
    # The least work for one joblib call, which polls every 10 ms, and for a cluster call.
    min_call_seconds: float = 0.04
    min_cluster_call_seconds: float = 0.2
    # The least total work for starting processes, and for a trial of threads.
    min_process_seconds: float = 3.0
    min_trial_seconds: float = 1.0
    # A function's first call may load or compile kernels, but never for this long.
    max_compile_seconds: float = 30.0
    # Threads pass a trial with this speed-up, or by keeping this many cores busy.
    min_speedup: float = 1.1
    min_busy_cores: float = 1.5
    # After a failed trial, work is serial for this many times the trial's duration.
    backoff_factor: int = 20
    # Batches for each worker in one call, if results arrive only at the call's end.
    rounds_per_call: int = 4


SETTINGS = ExecutorSettings()


class _TimedResult(NamedTuple):
    result: Any
    n_items: int
    seconds: float


def _run_batch(
    function: BatchFunction, batch: Any, n_items: int, shared: Any
) -> _TimedResult:
    start_time = perf_counter()
    result = function(shared, batch)
    return _TimedResult(result, n_items, perf_counter() - start_time)


@dataclass
class _Throughput:
    """The measured speed of one function."""

    is_warm: bool = False
    n_timed_items: int = 0
    item_seconds: float = 0.0  # In the latest batch, or 0 if none is timed yet.
    serial_item_seconds: float = 0.0  # In the latest serial batch.

    @property
    def batch_size(self) -> int:
        if not self.item_seconds:
            return 1
        return max(1, int(SETTINGS.batch_seconds / self.item_seconds))

    def record_batch(self, timed: _TimedResult) -> None:
        self.n_timed_items += timed.n_items
        self.item_seconds = timed.seconds / timed.n_items


class _ThreadTrials:
    """Measures whether threads speed up work that may hold the GIL.

    They speed up a forest, and slow down a small model. So they get one round of
    batches, and twice as many rounds after each trial that they pass.
    """

    def __init__(self) -> None:
        self.n_rounds = 1
        self._next_trial_time = 0.0

    def is_due(self) -> bool:
        return perf_counter() >= self._next_trial_time

    def measure_results(
        self, results: Iterator[_TimedResult], throughput: _Throughput
    ) -> Iterator[_TimedResult]:
        """Yield `results`, and then compare their duration with that of serial work."""
        start_time, cpu_start_time = perf_counter(), process_time()
        serial_seconds = 0.0
        for timed in results:
            serial_seconds += timed.n_items * throughput.serial_item_seconds
            yield timed
        seconds = perf_counter() - start_time
        is_faster = serial_seconds > SETTINGS.min_speedup * seconds
        # This holds also if the items are slower than those of the serial batch.
        is_busy = process_time() - cpu_start_time > SETTINGS.min_busy_cores * seconds
        if is_faster or is_busy:
            self.n_rounds *= 2
        else:
            self.n_rounds = 1
            self._next_trial_time = perf_counter() + SETTINGS.backoff_factor * seconds


class BatchExecutor:
    """Runs ``function(shared, batch)`` over batches of items. A context manager.

    Results must not depend on batch sizes, since the clock decides those. `threads` says
    that the work releases the GIL. Set `n_planned_items` to the item count of all calls
    of `map`, if it is known, so that workers start sooner. `min_batch_size` applies with
    one job, and suits work without a deadline.
    """

    def __init__(self, shared: Any, n_jobs: int | None, *, threads: bool) -> None:
        check_number("n_jobs", n_jobs, integer=True, also=[None])
        self.shared = shared
        self.n_planned_items = 0
        self.min_batch_size = 1
        self._backend = backend = create_backend(shared, n_jobs, threads=threads)
        self._trials = _ThreadTrials() if backend.uses_threads and not threads else None
        # A cluster gets the first work, however short, so that a misconfigured cluster
        # fails a small fit, and not only a long one.
        self._must_use_cluster = backend.is_cluster and not backend.is_inside_cluster
        self._has_started_workers = False
        self._throughputs: dict[BatchFunction, _Throughput] = defaultdict(_Throughput)
        self._serial_seconds = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._backend.close(*error)
        # numba wraps a Ctrl-C that arrives while a kernel returns several arrays.
        cause = error[1]
        while isinstance(cause, SystemError):
            cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None

    def map(
        self,
        function: BatchFunction,
        n_items: int,
        make_batch: BatchFactory,
        stop: Callable[[], bool] = lambda: False,
    ) -> Iterator[Any]:
        """Yield each batch's result in order, until the items end or `stop` is true.

        `make_batch` is called as late as possible. The first batch always runs.
        """
        n_completed = 0
        while n_completed < n_items and not (n_completed and stop()):
            items = range(n_completed, n_items)
            if self._should_run_parallel(self._throughputs[function], len(items)):
                results = self._run_parallel(function, items, make_batch, stop)
            else:
                results = iter([self._run_serial(function, items, make_batch)])
            for timed in results:
                n_completed += timed.n_items
                yield timed.result

    def _should_run_parallel(self, throughput: _Throughput, n_items: int) -> bool:
        backend, item_seconds = self._backend, throughput.item_seconds
        if backend.n_workers == 1 or n_items == 1 or not item_seconds:
            return False
        if self._must_use_cluster and not self._has_started_workers:
            return True
        if self._trials and not self._trials.is_due():
            return False
        seconds = item_seconds * n_items
        if backend.is_cluster and seconds <= SETTINGS.min_cluster_call_seconds:
            return False
        if seconds <= SETTINGS.min_call_seconds:
            return False
        if self._has_started_workers or (backend.uses_threads and not self._trials):
            return True
        total_seconds = max(
            self._serial_seconds + seconds, item_seconds * self.n_planned_items
        )
        if self._trials:
            return total_seconds > SETTINGS.min_trial_seconds
        return total_seconds > SETTINGS.min_process_seconds

    def _run_serial(
        self, function: BatchFunction, items: range, make_batch: BatchFactory
    ) -> _TimedResult:
        """Run one batch from the start of `items`, in this thread."""
        throughput = self._throughputs[function]
        if self._backend.n_workers == 1:
            size = max(throughput.batch_size, self.min_batch_size)
        else:
            # A fast item may precede slow ones, which should run in parallel.
            size = min(throughput.batch_size, max(1, 2 * throughput.n_timed_items))
        size = min(size, len(items))
        batch = make_batch(items.start, items.start + size)
        with self._backend.disable_nested_jobs():
            timed = _run_batch(function, batch, size, self.shared)
        is_slow = timed.seconds > SETTINGS.max_compile_seconds
        if throughput.is_warm or is_slow or self._must_use_cluster:
            throughput.record_batch(timed)
            throughput.serial_item_seconds = throughput.item_seconds
            self._serial_seconds += timed.seconds
        throughput.is_warm = True
        return timed

    def _run_parallel(
        self,
        function: BatchFunction,
        items: range,
        make_batch: BatchFactory,
        stop: Callable[[], bool],
    ) -> Iterator[_TimedResult]:
        """Make one call of the backend, for all of `items` or for a prefix."""
        self._has_started_workers = True
        throughput = self._throughputs[function]
        round_size = throughput.batch_size * self._backend.n_workers
        if self._trials:
            items = items[: self._trials.n_rounds * round_size]
        elif not self._backend.supports_streaming:
            items = items[: SETTINGS.rounds_per_call * round_size]

        def generate_tasks() -> Iterator[Callable[[Any], _TimedResult]]:
            for start, end in self._split_items(items, throughput):
                if start > items.start and stop():
                    return
                yield partial(_run_batch, function, make_batch(start, end), end - start)

        results = self._backend.run_tasks(generate_tasks())
        if self._trials:
            results = self._trials.measure_results(results, throughput)
        for timed in results:
            throughput.record_batch(timed)
            yield timed

    def _split_items(
        self, items: range, throughput: _Throughput
    ) -> Iterator[tuple[int, int]]:
        """Yield each batch's start and end: rounds of equal batches, at the latest speed."""
        n_workers = self._backend.n_workers
        while items:
            n_rounds = ceil(len(items) / (throughput.batch_size * n_workers))
            round_size = ceil(len(items) / n_rounds)
            n_batches = min(round_size, n_workers)
            yield from pairwise(
                items.start + round_size * index // n_batches
                for index in range(n_batches + 1)
            )
            items = items[round_size:]
