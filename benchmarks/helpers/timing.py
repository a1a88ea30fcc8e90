"""Wall time, interrupt latency and peak memory."""

import resource
import signal
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

MAX_REPEATS = 30
SIGNAL_INTERVAL_SECONDS = 0.02


def measure_seconds(
    function: Callable, min_total_seconds: float = 0.5, warm_up: bool = True
) -> float:
    """Return the shortest of the runs that fill `min_total_seconds`, and at least one.

    The warm-up run compiles or loads kernels. A slow peer needs none.
    """
    if warm_up:
        function()
    times: list[float] = []
    while not times or (sum(times) < min_total_seconds and len(times) < MAX_REPEATS):
        start = perf_counter()
        function()
        times.append(perf_counter() - start)
    return min(times)


def profile_call(function: Callable) -> dict[str, float]:
    """Return one call's seconds, its longest delay of a signal, and the process's peak."""
    times = [perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: times.append(perf_counter()))
    signal.setitimer(
        signal.ITIMER_REAL, SIGNAL_INTERVAL_SECONDS, SIGNAL_INTERVAL_SECONDS
    )
    try:
        function()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    times.append(perf_counter())
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak_bytes = bytes_per_unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "Seconds": times[-1] - times[0],
        "Peak GB": peak_bytes / 1e9,
        "Ctrl-C delay, s": np.diff(times).max(),
    }


def run_in_subprocess(function: Callable, *args):
    """Return `function(*args)` from a new process, whose peak memory starts afresh."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as executor:
        return executor.submit(_run_single_threaded, function, *args).result()


def _run_single_threaded(function: Callable, *args):
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return function(*args)
