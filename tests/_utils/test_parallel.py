"""When work runs in parallel, on a simulated clock, and that this changes no result."""

import threading

import joblib
import pytest
from fit_cases import assert_same_fit, for_each_fit
from sklearn.base import clone

from skdasde._utils import parallel
from skdasde._utils.backends import Backend
from skdasde._utils.parallel import BatchExecutor


class Simulation:
    """Simulates the clock and the workers, which give `speedup`."""

    def __init__(self):
        self.now = 0.0
        self.speedup = 2.0
        self.parallel_items = []
        self.calls = []  # The number of tasks in each call of the backend.
        self._is_parallel = False

    def process_items(self, costs, items):
        seconds = sum(costs[item] for item in items)
        if self._is_parallel:
            self.parallel_items += items
            seconds /= self.speedup
        self.now += seconds
        return items

    def run_tasks(self, tasks, costs):
        self.calls.append(0)
        for task in tasks:
            self.calls[-1] += 1
            self._is_parallel = True
            outcome = task(costs)
            self._is_parallel = False
            yield outcome._replace(seconds=outcome.seconds * 2)

    def map_items(self, executor, stop=lambda: False):
        batches = executor.map(self.process_items, len(executor.shared), range, stop)
        return [item for batch in batches for item in batch]


@pytest.fixture
def simulation(monkeypatch):
    simulation = Simulation()
    monkeypatch.setattr(parallel, "perf_counter", lambda: simulation.now)
    monkeypatch.setattr(parallel, "process_time", lambda: simulation.now)
    monkeypatch.setattr(
        Backend,
        "run_tasks",
        lambda self, tasks: simulation.run_tasks(tasks, self._shared),
    )
    return simulation


def use_backend(backend):
    if backend is None:
        return joblib.parallel_config()
    return joblib.parallel_config(backend=backend)


@pytest.mark.parametrize("backend", [None, "loky", "threading", "multiprocessing"])
@pytest.mark.parametrize("threads", [True, False])
def test_short_steps_stay_in_this_process(simulation, backend, threads):
    with (
        use_backend(backend),
        BatchExecutor([1e-4] * 50, 2, threads=threads) as executor,
    ):
        for _ in range(2000):
            assert simulation.map_items(executor) == list(range(50))
    assert not simulation.calls


@pytest.mark.parametrize("backend", [None, "loky", "threading", "multiprocessing"])
@pytest.mark.parametrize("threads", [True, False])
def test_long_work_runs_in_parallel(simulation, backend, threads):
    with (
        use_backend(backend),
        BatchExecutor([0.01] * 2000, 2, threads=threads) as executor,
    ):
        assert simulation.map_items(executor) == list(range(2000))
    assert simulation.now == pytest.approx(10, rel=0.01)


@pytest.mark.parametrize(("planned", "is_parallel"), [(0, False), (1000, True)])
def test_processes_start_for_the_whole_plan(simulation, planned, is_parallel):
    with BatchExecutor([0.01] * 100, 2, threads=False) as executor:
        executor.n_planned_items = planned
        simulation.map_items(executor)
    assert bool(simulation.calls) == is_parallel


def test_compiling_is_not_taken_for_slow_work(simulation):
    with BatchExecutor([10.0] + [1e-4] * 99, 2, threads=False) as executor:
        simulation.map_items(executor)
    assert not simulation.calls


def test_slow_items_after_quick_ones_run_in_parallel(simulation):
    with BatchExecutor([1e-3] * 2 + [5.0] * 12, 2, threads=False) as executor:
        simulation.map_items(executor)
    assert len(simulation.parallel_items) >= 10


def test_threads_that_slow_the_work_are_dropped(simulation):
    simulation.speedup = 0.5
    with (
        use_backend("threading"),
        BatchExecutor([0.01] * 6000, 2, threads=False) as executor,
    ):
        assert simulation.map_items(executor) == list(range(6000))
    assert len(simulation.calls) > 1  # The trial is repeated.
    assert simulation.now < 1.05 * 60


def test_threads_that_keep_cores_busy_are_kept(simulation, monkeypatch):
    monkeypatch.setattr(parallel, "process_time", lambda: 2 * simulation.now)
    costs = [0.1] * 2 + [1.0] * 60
    with use_backend("threading"), BatchExecutor(costs, 2, threads=False) as executor:
        simulation.map_items(executor)
    assert len(simulation.parallel_items) >= 59


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_stop_ends_the_work_within_a_batch(simulation, n_jobs):
    with BatchExecutor([0.01] * 9000, n_jobs, threads=True) as executor:
        completed = simulation.map_items(executor, stop=lambda: simulation.now > 5)
        assert completed == list(range(len(completed)))
        assert 5 < simulation.now < 5 + 1.1 * parallel.SETTINGS.batch_seconds
        assert simulation.map_items(executor, stop=lambda: True)


def test_a_backend_that_does_not_stream_gets_short_calls(simulation, monkeypatch):
    monkeypatch.setattr(joblib.parallel.LokyBackend, "supports_return_generator", False)
    with BatchExecutor([0.01] * 2000, 2, threads=False) as executor:
        assert simulation.map_items(executor) == list(range(2000))
    assert max(simulation.calls) <= 2 * (parallel.SETTINGS.rounds_per_call + 1)


def test_an_interrupt_inside_a_kernel_stays_an_interrupt():
    with pytest.raises(KeyboardInterrupt), BatchExecutor(None, 1, threads=True):
        raise SystemError from KeyboardInterrupt()
    with pytest.raises(SystemError), BatchExecutor(None, 1, threads=True):
        raise SystemError from ValueError()


@for_each_fit
@pytest.mark.parametrize("backend", [None, "loky", "threading", "multiprocessing"])
def test_results_do_not_depend_on_workers(
    estimator, data, backend, always_parallel, monkeypatch
):
    expected = clone(estimator).fit(*data)
    calls = []
    run = Backend.run_tasks

    def record_run(self, tasks):
        calls.append(self)
        return run(self, tasks)

    monkeypatch.setattr(Backend, "run_tasks", record_run)
    with use_backend(backend):
        actual = clone(estimator).set_params(n_jobs=2).fit(*data)
    assert calls
    assert_same_fit(actual, expected)


def test_the_configured_number_of_jobs_gives_threads(always_parallel):
    def get_thread_name(shared, batch):
        return threading.current_thread().name

    with (
        joblib.parallel_config(n_jobs=2),
        BatchExecutor(None, None, threads=True) as executor,
    ):
        names = set(executor.map(get_thread_name, 20, range))
    assert names - {threading.current_thread().name}
