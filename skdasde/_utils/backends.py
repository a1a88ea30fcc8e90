"""Running tasks on joblib's active backend."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

from joblib import effective_n_jobs, parallel_config
from joblib.parallel import (
    LokyBackend,
    MultiprocessingBackend,
    ThreadingBackend,
    get_active_backend,
)
from sklearn.utils.parallel import Parallel, delayed

if TYPE_CHECKING:  # Dask is optional.
    from distributed import Client, Future


class Backend:
    """Calls tasks with the data that they share. Workers start on the first call."""

    is_cluster = False
    is_inside_cluster = False

    def __init__(self, shared: Any, n_jobs: int | None, *, threads: bool) -> None:
        self.n_workers = effective_n_jobs(n_jobs)
        self._shared = shared
        # An explicit prefer=None would override the user's parallel_config.
        hints = {"prefer": "threads"} if threads else {}
        self._backend, _ = get_active_backend(**hints)
        if type(self._backend) is MultiprocessingBackend:
            # It forks, and a fork hangs in any model that has already used OpenMP here.
            substitute = ThreadingBackend if threads else LokyBackend
            self._backend = substitute(nesting_level=self._backend.nesting_level)
        elif type(self._backend) is LokyBackend:
            # Any other call on the user's instance would end by closing it.
            self._backend = copy(self._backend)
        self.uses_threads = getattr(self._backend, "uses_threads", False)
        # Whether results arrive one by one, and not all together at the end.
        self.supports_streaming = self._backend.supports_return_generator
        self._forces_serial_models = self.n_workers > 1 and effective_n_jobs(None) > 1
        self._parallel: Parallel | None = None
        self._resources = ExitStack()

    def disable_nested_jobs(self) -> AbstractContextManager[Any]:
        """Return a context for work in this process, in which models ignore the backend.

        Under the user's ``parallel_config``, a forest would make a task of each tree.
        """
        if self._forces_serial_models:
            return parallel_config(backend="sequential")
        return nullcontext()

    def run_tasks[Result](
        self, tasks: Iterable[Callable[[Any], Result]]
    ) -> Iterator[Result]:
        """Return the result of each ``task(shared)``, in order."""
        if self._parallel is None:
            self._parallel = self._create_parallel()
        return iter(self._parallel(self._wrap_task(task) for task in tasks))

    def close(self, *error: Any) -> None:
        self._parallel = None
        self._resources.__exit__(*error)

    def _create_parallel(self) -> Parallel:
        parallel = Parallel(
            self.n_workers,
            backend=self._backend,
            return_as="generator" if self.supports_streaming else "list",
            batch_size=1,
            mmap_mode="c",  # Writable, so that kernels need not compile again.
        )
        if isinstance(self._backend, LokyBackend):
            # Its processes outlive a call anyway, and a model may replace them in between.
            return parallel
        return self._resources.enter_context(parallel)

    def _wrap_task(self, task: Callable[[Any], Any]) -> tuple[Any, ...]:
        return delayed(_call_task)(task, self._shared)


def _call_task[Result](task: Callable[[Any], Result], shared: Any) -> Result:
    return task(shared)


class DaskBackend(Backend):
    """joblib's Dask backend, which sends the shared data to each worker ahead of the tasks.

    It never waits for the cluster, because this process may be one of its workers, and
    changes no setting, because the cluster may have other clients.
    """

    is_cluster = True

    def __init__(self, shared: Any, n_jobs: int | None, client: Client) -> None:
        super().__init__(shared, n_jobs, threads=False)
        self.is_inside_cluster = _is_dask_worker()
        # A model that waits for tasks of its own yields its thread to another task. If
        # that task needs a lock that the first holds, they deadlock.
        self._forces_serial_models |= self.is_inside_cluster
        self._client = client
        self._futures: list[Future] = []  # The data, and then the requests for copies.

    def _create_parallel(self) -> Parallel:
        # Dask recomputes a task's result if its worker dies, but not scattered data.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            data = self._client.submit(partial(_get_value, self._shared), pure=False)
        self._futures.append(data)
        self._resources.callback(self._futures.clear)
        # Tasks are scheduled where their data is, so make each worker fetch a copy.
        submit = partial(self._client.submit, pure=False, allow_other_workers=True)
        for worker in self._client.nthreads():
            self._futures.append(submit(id, data, workers=worker))
        return super()._create_parallel()

    def _wrap_task(self, task: Callable[[Any], Any]) -> tuple[Any, ...]:
        return delayed(_call_on_cluster)(
            _OpaqueTask(task, self._shared), self._futures[0]
        )


class _OpaqueTask:
    """A task, with the shared data until it is pickled.

    joblib scatters a large argument, which is then lost if its worker dies. It does not
    inspect this object, so Dask can run the task again.
    """

    def __init__(self, task: Callable[[Any], Any], shared: Any = None) -> None:
        self.task = task
        self.shared = shared

    def __reduce__(self) -> tuple[Any, ...]:
        return _OpaqueTask, (self.task,)


def _call_on_cluster(wrapper: _OpaqueTask, shared: Any) -> Any:
    from distributed import Future

    if isinstance(shared, Future):  # With one thread left, joblib runs tasks locally.
        shared = wrapper.shared
    # Otherwise each tree of a wrapped forest would become a task on the cluster.
    with parallel_config(backend="sequential"):
        return wrapper.task(shared)


def _is_dask_worker() -> bool:
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


def _get_value[Value](value: Value) -> Value:
    return value


def create_backend(shared: Any, n_jobs: int | None, *, threads: bool) -> Backend:
    """Wrap the backend of ``parallel_config``, or else use threads or processes."""
    client = getattr(get_active_backend()[0], "client", None)
    if client is None:
        return Backend(shared, n_jobs, threads=threads)
    return DaskBackend(shared, n_jobs, client)
