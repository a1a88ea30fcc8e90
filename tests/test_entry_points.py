"""Importing the package, and running two jobs from a script or a notebook."""

import subprocess
import sys

from helpers import run_python
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

# It has no ``if __name__ == "__main__"`` guard, which users seldom write.
PROGRAM = """
import os
import numpy as np
from sklearn.datasets import load_wine
from sklearn.naive_bayes import GaussianNB
from skdasde import CAVariableImportance, ExhaustiveEnsembleSelector
from skdasde._utils import parallel

# Start workers for any work.
parallel.SETTINGS = parallel.ExecutorSettings(min_process_seconds=0, min_call_seconds=0)

class RecordingBayes(GaussianNB):
    def fit(self, X, y):
        open(f"{os.getpid()}.pid", "a").close()
        return super().fit(X, y)

def fit_both(n_jobs):
    X, y = load_wine(return_X_y=True)
    pool = [RecordingBayes(var_smoothing=10.0**-power) for power in range(8)]
    ensemble = ExhaustiveEnsembleSelector(pool, n_jobs=n_jobs).fit(X, y)
    ranker = CAVariableImportance(RecordingBayes(), strength=2, random_state=0, n_jobs=n_jobs)
    return ensemble.predict_proba(X), ranker.fit(X, y).effects_

np.testing.assert_equal(fit_both(2), fit_both(1))
"""


def count_fitting_processes(directory):
    return len(list(directory.glob("*.pid")))


def test_two_jobs_from_a_script_give_the_serial_result(tmp_path):
    (tmp_path / "script.py").write_text(PROGRAM)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True)
    assert count_fitting_processes(tmp_path) > 1


def test_two_jobs_from_a_notebook_give_the_serial_result(tmp_path):
    notebook = new_notebook(cells=[new_code_cell(PROGRAM)])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert count_fitting_processes(tmp_path) > 1


def test_a_subpackage_is_imported_on_first_use():
    script = """
        import sys, skdasde
        assert set(skdasde.__all__) <= set(dir(skdasde)) and not hasattr(skdasde, "missing")
        assert skdasde.covering_array is skdasde.covering.covering_array
        print("skdasde.covering" in sys.modules, "skdasde.ensemble" in sys.modules)
        """
    assert run_python(script) == "True False"
