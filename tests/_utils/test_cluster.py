"""Searches on a local Dask cluster of two workers, with a thread each."""

import os
from concurrent.futures import Future
from threading import Thread

import joblib
import pytest
from distributed import Client, LocalCluster, wait
from fit_cases import DATASET, assert_same_fit, for_each_fit
from helpers import make_classifiers, make_predictions
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from skdasde import (
    AntColonyEnsembleSelector,
    CAVariableImportance,
    CoveringArrayFeatureSelector,
    ExhaustiveEnsembleSelector,
)
from skdasde._utils import parallel
from skdasde._utils.backends import create_backend
from skdasde._utils.parallel import BatchExecutor

# Sockets of the killed worker, and Dask's own deprecations.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore:::distributed"
)
# Only a deadlock takes this long.
TIMEOUT_SECONDS = 120


@pytest.fixture(scope="module")
def cluster_client():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=50,
    )
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2)
    return cluster_client


def call_on_dask(function, *args):
    """Call `function` under the Dask backend, and fail where it would hang."""
    outcome = Future()

    def run_in_thread():
        try:
            with joblib.parallel_config(backend="dask"):
                outcome.set_result(function(*args))
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run_in_thread, daemon=True).start()
    return outcome.result(TIMEOUT_SECONDS)


def count_batches(client):
    """Count the batches in the cluster's log of finished tasks."""
    stream = client.get_task_stream()
    return sum(task["key"].startswith("batch_of__call") for task in stream)


@for_each_fit
def test_dask_gives_the_local_result(client, estimator, data):
    before = count_batches(client)
    actual = call_on_dask(clone(estimator).fit, *data)
    assert count_batches(client) > before
    assert_same_fit(actual, clone(estimator).fit(*data))


def test_only_the_first_short_step_goes_to_the_cluster(client, monkeypatch):
    settings = parallel.ExecutorSettings(min_cluster_call_seconds=TIMEOUT_SECONDS)
    monkeypatch.setattr(parallel, "SETTINGS", settings)

    def get_process_id(shared, batch):
        return os.getpid()

    def run_search():
        with BatchExecutor(None, None, threads=True) as executor:
            return [set(executor.map(get_process_id, 9, range)) for _ in range(3)]

    first, *later = call_on_dask(run_search)
    assert first - {os.getpid()}
    assert later == [{os.getpid()}] * 2


def test_models_make_no_tasks_of_their_own(client):
    def get_model_job_count(shared, batch):
        return joblib.effective_n_jobs(None)

    def run_search(n_jobs):
        with BatchExecutor(None, n_jobs, threads=False) as executor:
            return set(executor.map(get_model_job_count, 9, range))

    assert call_on_dask(run_search, None) == {1}
    serial_searches = [joblib.delayed(run_search)(1)] * 2
    assert call_on_dask(lambda: joblib.Parallel()(serial_searches)) == [{1}, {1}]


def test_each_worker_gets_a_copy_and_no_task_stays_pending(client):
    with joblib.parallel_config(backend="dask"):
        backend = create_backend(b"data", None, threads=False)
        assert list(backend.run_tasks([len, len])) == [4, 4]
    _, *copy_requests = backend._futures
    wait(copy_requests, timeout=TIMEOUT_SECONDS)
    assert len({worker for (worker,) in client.who_has(copy_requests).values()}) == 2
    backend.close(None, None, None)
    assert not backend._futures
    assert client.amm.running()


def test_tasks_run_in_place_when_one_thread_is_left(client, monkeypatch):
    with joblib.parallel_config(backend="dask"):
        backend = create_backend(b"data", None, threads=False)
        monkeypatch.setattr(client, "ncores", lambda: {"the last worker": 1})
        actual = list(backend.run_tasks([lambda shared: (shared, os.getpid())]))
        backend.close(None, None, None)
    assert actual == [(b"data", os.getpid())]


def make_fatal_scorer(log_directory):
    """Return a scorer that logs each time that it is unpickled, and kills the first worker."""
    client_pid = os.getpid()

    class Scorer:
        def __reduce__(self):
            return record_unpickling, (type(self),)

        def __call__(self, model, X, y):
            if os.getpid() != client_pid:
                try:
                    (log_directory / "killed").touch(exist_ok=False)
                except FileExistsError:
                    return model.score(X, y)
                os._exit(1)
            return model.score(X, y)

    def record_unpickling(kind):
        if os.getpid() != client_pid:
            with (log_directory / f"{os.getpid()}.arrivals").open("a") as log:
                log.write(".")
        return kind()

    return Scorer()


for_both_searches = pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (CAVariableImportance(GaussianNB(), strength=3, random_state=0), DATASET),
        (
            AntColonyEnsembleSelector("precomputed", max_iter=1, random_state=0),
            make_predictions(7),
        ),
    ],
    ids=["features", "ensemble"],
)


@for_both_searches
def test_the_data_reaches_each_worker_once(client, tmp_path, estimator, data, request):
    client.amm.stop()  # It may drop an idle copy, which the worker then fetches again.
    request.addfinalizer(client.amm.start)
    (tmp_path / "killed").touch()  # The scorer then kills no worker.
    estimator = clone(estimator).set_params(scoring=make_fatal_scorer(tmp_path))
    call_on_dask(estimator.fit, *data)
    assert {path.read_text() for path in tmp_path.glob("*.arrivals")} == {"."}


@for_both_searches
def test_a_search_survives_a_killed_worker(client, tmp_path, estimator, data):
    estimator = clone(estimator).set_params(scoring=make_fatal_scorer(tmp_path))
    actual = call_on_dask(clone(estimator).fit, *data)
    assert (tmp_path / "killed").exists()
    assert_same_fit(actual, estimator.fit(*data))


@pytest.fixture(params=["serial", "parallel"])
def inner_execution(request, client):
    """Whether a search inside a worker's task is long enough to make tasks too."""

    def set_settings(settings):
        from skdasde._utils import parallel

        parallel.SETTINGS = settings

    seconds = 0.0 if request.param == "parallel" else TIMEOUT_SECONDS
    settings = parallel.ExecutorSettings(
        min_call_seconds=seconds,
        min_cluster_call_seconds=seconds,
        min_process_seconds=seconds,
    )
    client.run(set_settings, settings)
    yield request.param
    client.run(set_settings, parallel.SETTINGS)


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (ExhaustiveEnsembleSelector(make_classifiers()), {"combiner": ["mean", "max"]}),
        (
            make_pipeline(
                CoveringArrayFeatureSelector(
                    GaussianNB(), refinement_budget=9, random_state=0
                ),
                GaussianNB(),
            ),
            {"coveringarrayfeatureselector__strength": [2, 3]},
        ),
    ],
    ids=["ensemble", "features"],
)
def test_a_selector_inside_a_grid_search(client, inner_execution, model, grid):
    search = GridSearchCV(model, grid, cv=2, refit=False, error_score="raise")
    before = count_batches(client)
    actual = call_on_dask(clone(search).fit, *DATASET).cv_results_
    assert (count_batches(client) > before) == (inner_execution == "parallel")
    assert client.amm.running()
    expected = search.fit(*DATASET).cv_results_
    assert_array_equal(actual["mean_test_score"], expected["mean_test_score"])
