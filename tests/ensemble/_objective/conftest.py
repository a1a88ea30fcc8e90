import pytest

from skdasde import ExhaustiveEnsembleSelector
from skdasde.ensemble._objective import EnsembleObjective


@pytest.fixture
def capture_objective(monkeypatch):
    """Return a function that returns the objective of a selector with `parameters`."""

    class ObjectiveCaptured(Exception):
        pass

    def raise_objective(objective, masks):
        raise ObjectiveCaptured(objective)

    def fit_and_capture(parameters, X, y, weights=None):
        selector = ExhaustiveEnsembleSelector("precomputed", max_size=1, **parameters)
        with pytest.raises(ObjectiveCaptured) as error:
            selector.fit(X, y, sample_weight=weights)
        return error.value.args[0]

    monkeypatch.setattr(EnsembleObjective, "summarize_subsets", raise_objective)
    return fit_and_capture
