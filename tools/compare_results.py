"""Check that a change alters no result, over some hundreds of seeded fits.

    python tools/compare_results.py record DIRECTORY   # Before the change.
    python tools/compare_results.py compare DIRECTORY  # After it.

`compare` repeats each fit. It also opens, clones and prints the recorded models, and
checks their results. Numbers must be equal to the last bit, or the exit status is 1.
"""

import argparse
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from comparison_cases import CASE_GENERATORS
from sklearn.base import clone, is_classifier

ATTRIBUTES = [
    "baseline_score_",
    "best_score_",
    "correction_",
    "covering_array_",
    "cv_results_",
    "effects_",
    "effects_se_",
    "feature_importances_",
    "history_",
    "member_scores_",
    "n_evaluations_",
    "pheromone_",
    "ranking_",
    "results_",
    "strength_",
    "support_",
    "weights_",
]


def collect_model_results(model, X, y):
    """Return what a user can read from a fitted model, by name."""
    results = {name: getattr(model, name, None) for name in ATTRIBUTES}
    if not hasattr(model, "compact"):
        return results | {"transform": model.transform(X)}
    method = "predict_proba" if is_classifier(model) else "predict"
    return results | {
        "predict": model.predict(X),
        method: getattr(model, method)(X),
        "compact": getattr(model.compact(), method)(X),
        "member_outputs": model.member_outputs(X),
        "report": model.report(X, y),
    }


def run_case(case):
    """Fit the case's model or call its function, and return the results by name."""
    if case.function is None:
        case.model.fit(case.X, case.y, **case.params)
        return collect_model_results(case.model, case.X, case.y)
    result = case.function(case.model, case.X, case.y, **case.params)
    return {"scores": result} if isinstance(result, np.ndarray) else dict(result)


def is_equal(actual, expected):
    try:
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(actual, expected, check_exact=True)
        elif isinstance(expected, pd.Series):
            pd.testing.assert_series_equal(actual, expected, check_exact=True)
        else:
            np.testing.assert_equal(actual, expected)
    except AssertionError:
        return False
    return True


def record_results(cases, path):
    records = [(case.model, run_case(case)) for case in cases]
    path.write_bytes(pickle.dumps(records))
    print(f"{path.stem}: recorded {len(records)} cases")


def count_differences(cases, path):
    """Print each result that differs from the recorded one, and return their count."""
    records = pickle.loads(path.read_bytes())
    difference_count = 0
    for index, (case, (saved, expected)) in enumerate(zip(cases, records, strict=True)):
        title = " ".join(repr(clone(saved)).split())
        sources = {"fit": run_case(case)}
        if case.function is None:
            sources["saved model"] = collect_model_results(saved, case.X, case.y)
        for source, actual in sources.items():
            names = [
                key for key in expected if not is_equal(actual[key], expected[key])
            ]
            if names:
                difference_count += 1
                print(
                    f"{path.stem} {index}: {source} differs in {names}: {title[:300]}"
                )
    print(f"{path.stem}: {difference_count} differences in {len(records)} cases")
    return difference_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "--only", nargs="+", choices=CASE_GENERATORS, default=list(CASE_GENERATORS)
    )
    options = parser.parse_args()
    options.directory.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    difference_count = 0
    for name in options.only:
        cases, path = CASE_GENERATORS[name](), options.directory / f"{name}.pickle"
        if options.action == "record":
            record_results(cases, path)
        else:
            difference_count += count_differences(cases, path)
    sys.exit(difference_count > 0)


if __name__ == "__main__":
    main()
