"""Pickles of earlier releases, and what today's pickles hold."""

import inspect
import io
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from helpers import COMBINERS, make_dataset, make_predictions, run_python
from numpy.testing import assert_allclose, assert_equal
from saved_models import SAVED_DIRECTORY, collect_outputs, iter_cases
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB
from sklearn.utils import estimator_html_repr

from skdasde import CAVariableImportance, ExhaustiveEnsembleSelector

SAVED = sorted(SAVED_DIRECTORY.glob("*/*.pickle"))


def contains_floats(value):
    while isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, float)


@pytest.fixture(params=SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def saved(request):
    return pickle.loads(request.param.read_bytes())


@pytest.fixture(scope="module")
def fitted():
    return list(iter_cases())


pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


@pytest.mark.parametrize(
    ("directory", "count"),
    [
        ("format-1", 23),
        ("format-2", 33),
        ("format-3", 33),
        ("format-4", 33),
        ("format-5", 33),
        ("format-6", 37),
    ],
)
def test_each_format_is_kept(directory, count):
    assert sum(path.parent.name == directory for path in SAVED) == count


def test_a_saved_model_gives_its_stored_outputs(saved):
    model, X, y, expected = saved
    actual = collect_outputs(model, X, y)
    for name, value in expected.items():
        if contains_floats(value):
            assert np.shape(actual[name]) == np.shape(value), name
            assert_allclose(actual[name], value, atol=1e-9, err_msg=name)
        else:
            assert actual[name] == value, name


def test_a_saved_model_clones_and_prints(saved):
    model, *_ = saved
    assert repr(clone(model)) == repr(model)
    assert type(model).__name__ in estimator_html_repr(model)


def test_a_new_process_gives_the_same_outputs(fitted, tmp_path):
    path = tmp_path / "models"
    joblib.dump(fitted, path)
    script = """
import sys, joblib, saved_models
cases = joblib.load(sys.argv[1])
joblib.dump([saved_models.collect_outputs(*case[1:]) for case in cases], sys.argv[1])
"""
    command = [sys.executable, "-c", script, path]
    subprocess.run(command, cwd=Path(__file__).parent, check=True)
    assert_equal(joblib.load(path), [collect_outputs(*case[1:]) for case in fitted])


def test_loading_and_predicting_compile_nothing(fitted, tmp_path):
    X, y = make_predictions(4, n_classes=3)
    cases = [case[1:3] for case in fitted]
    for combiner in COMBINERS:
        selector = ExhaustiveEnsembleSelector(
            "precomputed", combiner=combiner, min_size=3
        )
        cases.append((selector.fit(X, y), X))
    joblib.dump(cases, tmp_path / "models")
    script = f"""
        import pathlib, pickle, sys, warnings, joblib
        from sklearn.exceptions import InconsistentVersionWarning
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        cases = joblib.load({str(tmp_path / "models")!r})
        for path in pathlib.Path("saved").glob("*/*.pickle"):
            cases.append(pickle.loads(path.read_bytes())[:2])
        for model, X in cases:
            for method in ("predict", "predict_proba", "transform"):
                if hasattr(model, method):
                    getattr(model, method)(X)
        print(len(cases), "numba" in sys.modules)
        """
    assert (
        run_python(script, SAVED_DIRECTORY.parent) == f"{len(cases) + len(SAVED)} False"
    )


def test_the_cases_hold_each_kind_of_final_step(fitted):
    models = {name: model for name, model, _, _ in fitted}
    assert models["corrected-calibration"].correction_["temperature"] < 0.5
    assert models["corrected-values"].correction_["median_weight"] > 0
    member = models["list-encoded-member"].estimators_[0]
    assert type(member).__name__ == "LabelEncodedClassifier"


@pytest.mark.parametrize("version", [2, 3])
def test_old_formats_hold_each_kind_of_kernel_correction(version):
    for name, part in [
        ("calibration", "calibration"),
        ("classes", "landmarks"),
        ("values", "landmarks"),
    ]:
        path = SAVED_DIRECTORY / f"format-{version}" / f"corrected-{name}.pickle"
        model = pickle.loads(path.read_bytes())[0]
        assert model.correction_[part].size
        assert_allclose(model.weights_, 1 / model.support_.sum())


def test_a_saved_model_can_be_saved_again(saved):
    model, X, y, _ = saved
    assert_equal(
        collect_outputs(pickle.loads(pickle.dumps(model)), X, y),
        collect_outputs(model, X, y),
    )


def test_a_later_format_raises():
    selector = ExhaustiveEnsembleSelector("precomputed")
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        selector.__setstate__(selector.__getstate__() | {"_format_version": 99})


def list_pickled_globals(model):
    paths = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            paths.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(model))).load()
    return paths


def test_a_pickle_names_only_public_paths(fitted):
    for name, model, _, _ in fitted:
        own_paths = [
            path for path in list_pickled_globals(model) if path.startswith("skdasde.")
        ]
        assert own_paths, name
        assert not [path for path in own_paths if "._" in path], name


def test_each_estimators_source_can_be_found(fitted):
    for estimator_type in {type(model) for _, model, _, _ in fitted}:
        assert inspect.getsource(estimator_type).startswith(
            f"class {estimator_type.__name__}("
        )


def test_masks_are_compressed_in_a_pickle():
    X, y = make_dataset(40, 300)
    ranker = CAVariableImportance(GaussianNB(), cv=2, random_state=0).fit(X, y)
    pickled = pickle.dumps(ranker)
    assert len(pickled) < np.size(ranker.cv_results_["subset"]) / 3
    loaded = pickle.loads(pickled)
    assert_equal(loaded.covering_array_, ranker.covering_array_)
    assert_equal(loaded.cv_results_, ranker.cv_results_)
    assert list(loaded.cv_results_) == list(ranker.cv_results_)
