"""joblib's local backends."""

import os
import subprocess
import sys

import joblib
import pytest
from joblib.parallel import ThreadingBackend

from skdasde._utils.backends import create_backend
from skdasde._utils.parallel import BatchExecutor


def test_multiprocessing_runs_a_lambda_that_has_used_openmp():
    script = """
import os, joblib
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingClassifier
from skdasde._utils.backends import create_backend

data = load_iris(return_X_y=True)
task = lambda data: HistGradientBoostingClassifier(max_iter=2).fit(*data) and os.getpid()
here = task(data)
with joblib.parallel_config(backend="multiprocessing"):
    backend = create_backend(data, 2, threads=False)
    assert here not in list(backend.run_tasks([task, task]))
    backend.close(None, None, None)
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    # The timeout turns a hang into a failure.
    result = subprocess.run(
        [sys.executable, "-c", script], env=environment, timeout=300
    )
    assert result.returncode == 0


def test_multiprocessing_gives_compiled_work_threads():
    with joblib.parallel_config(backend="multiprocessing"):
        backend = create_backend(None, 2, threads=True)
        assert list(backend.run_tasks([lambda shared: os.getpid()])) == [os.getpid()]
        backend.close(None, None, None)


def test_a_backend_that_does_not_stream():
    class NonStreamingBackend(ThreadingBackend):
        supports_return_generator = False

    with joblib.parallel_config(backend=NonStreamingBackend()):
        backend = create_backend(-3, 2, threads=False)
        assert list(backend.run_tasks([abs, str])) == [3, "-3"]
        backend.close(None, None, None)


@pytest.mark.parametrize("backend", ["threading", "loky", "multiprocessing"])
@pytest.mark.parametrize(("n_jobs", "expected"), [(None, 1), (1, 2)])
def test_models_get_the_configured_jobs_only_from_a_serial_search(
    backend, n_jobs, expected
):
    def get_model_job_count(shared, batch):
        return joblib.effective_n_jobs(None)

    with (
        joblib.parallel_config(backend=backend, n_jobs=2),
        BatchExecutor(None, n_jobs, threads=False) as executor,
    ):
        assert set(executor.map(get_model_job_count, 5, range)) == {expected}


def test_a_model_keeps_its_own_jobs():
    with BatchExecutor(None, 2, threads=False) as executor:
        assert list(executor.map(lambda *_: joblib.effective_n_jobs(3), 1, range)) == [
            3
        ]


@pytest.mark.parametrize("name", ["threading", "loky"])
def test_a_model_may_use_the_backend_between_two_calls(name):
    with joblib.parallel_config(backend=name, n_jobs=2):
        backend = create_backend(-3, None, threads=False)
        assert list(backend.run_tasks([abs])) == [3]
        assert joblib.Parallel()([joblib.delayed(abs)(-1)]) == [1]
        assert list(backend.run_tasks([abs])) == [3]
        backend.close(None, None, None)


@pytest.mark.parametrize(
    "config",
    [
        {"prefer": "threads"},
        {"prefer": "threads", "n_jobs": 2},
        {"require": "sharedmem"},
    ],
    ids=str,
)
def test_a_configured_hint_selects_threads(config):
    with joblib.parallel_config(**config):
        backend = create_backend(None, 2, threads=False)
        assert list(backend.run_tasks([lambda shared: os.getpid()])) == [os.getpid()]
        backend.close(None, None, None)


def test_a_configured_backend_overrides_the_hint():
    with joblib.parallel_config(backend="loky", prefer="threads"):
        assert not create_backend(None, 2, threads=False).uses_threads
