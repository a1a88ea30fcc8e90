import pytest

from skdasde._utils import parallel


@pytest.fixture
def always_parallel(monkeypatch):
    """Run any work in parallel, in very small batches."""
    settings = parallel.ExecutorSettings(
        batch_seconds=1e-3,
        min_call_seconds=0,
        min_cluster_call_seconds=0,
        min_process_seconds=0,
        min_trial_seconds=0,
    )
    monkeypatch.setattr(parallel, "SETTINGS", settings)
