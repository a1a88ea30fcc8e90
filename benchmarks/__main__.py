"""Run benchmarks, and print their tables as docs/benchmarks.rst and docs/studies.rst hold them.

Without names, list the benchmarks. "timed" and "quality" name whole groups.
"""

import argparse
import platform
import warnings
from importlib.metadata import PackageNotFoundError, version
from time import process_time

import joblib
from threadpoolctl import threadpool_limits

from . import (
    dasde_study,
    dorado_study,
    ensemble_cost,
    ensemble_quality,
    ensemble_search,
    ensemble_speed,
    feature_quality,
    feature_speed,
    limits,
    precision,
    relevance,
    safe_defaults,
)

# Each benchmark takes `quick`, and returns one table.
TIMED_BENCHMARKS = {
    "colony_speed": ensemble_speed.time_colony,
    "metric_speed": ensemble_speed.time_colony_metrics,
    "objective_speed": ensemble_speed.time_colony_objectives,
    "exhaustive_speed": ensemble_speed.time_exhaustive_search,
    "search_ensembles": ensemble_search.compare_with_searches,
    "budget_losses": ensemble_cost.measure_budget_losses,
    "predict_speed": ensemble_cost.time_predictions,
    "feature_speed": feature_speed.time_feature_search,
    "rfecv_speed": feature_speed.time_tree_searches,
    "fingerprint_speed": feature_speed.time_fingerprint_search,
    "subset_speed": feature_speed.time_cross_val_subsets,
    "ensemble_limits": limits.profile_ensemble_limits,
    "feature_limits": limits.profile_feature_limits,
    "two_jobs": limits.time_two_jobs,
    "first_fit": limits.time_first_fit,
    "dasde_speed": dasde_study.time_searches,
}
QUALITY_BENCHMARKS = {
    "classifier_ensembles": ensemble_quality.compare_classifier_ensembles,
    "regressor_ensembles": ensemble_quality.compare_regressor_ensembles,
    "final_estimator": ensemble_quality.compare_final_estimators,
    "colony_optimum": ensemble_quality.count_colony_optima,
    "budget_optimum": ensemble_cost.count_budget_optima,
    "racing_safety": ensemble_search.check_racing,
    "feature_searches": feature_quality.compare_feature_searches,
    "added_noise": relevance.select_among_noise,
    "boruta": relevance.compare_with_boruta,
    "false_discoveries": relevance.measure_false_discoveries,
    "size_path": relevance.check_size_path,
    "rankings": feature_quality.compare_rankings,
    "effect_error": feature_quality.compare_effect_estimates,
    "standard_errors": feature_quality.check_standard_errors,
    "solver_precision": precision.measure_solver_precision,
    "array_sizes": precision.compare_array_sizes,
    "score_bias": safe_defaults.measure_score_bias,
    "leakage": safe_defaults.check_leakage_detection,
    "member_losses": safe_defaults.check_member_losses,
    "sorted_samples": safe_defaults.check_sorted_samples,
    "dorado_wrappers": dorado_study.compare_wrappers,
    "dorado_rankings": dorado_study.compare_rankings,
    "dorado_tests": dorado_study.run_omnibus_tests,
    "dasde_combiners": dasde_study.compare_combiners,
    "dasde_measures": dasde_study.compare_measures,
}
BENCHMARKS = TIMED_BENCHMARKS | QUALITY_BENCHMARKS
GROUPS = {"timed": TIMED_BENCHMARKS, "quality": QUALITY_BENCHMARKS}
REPORTED_PACKAGES = [
    *("numpy", "scikit-learn", "numba", "lightgbm", "rdkit"),
    *("autogluon.core", "tabarena", "sklearn-genetic-opt", "pyswarms", "boruta"),
]


def describe_environment() -> str:
    versions = [f"Python {platform.python_version()}"]
    for package in REPORTED_PACKAGES:
        try:
            versions.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            versions.append(f"no {package}")
    return f"{platform.machine()}, {joblib.cpu_count()} cores, {', '.join(versions)}"


def print_benchmark_list() -> None:
    for group_name, benchmarks in GROUPS.items():
        print(f"{group_name}:")
        for name, benchmark in benchmarks.items():
            print(f"  {name:22}{benchmark.__doc__.splitlines()[0]}")


def run_benchmarks(names: list[str], quick: bool) -> None:
    """Print each table, with reStructuredText comments that name it and give its cost."""
    warnings.simplefilter("ignore")
    print(f".. {describe_environment()}")
    if quick:
        print(".. With --quick, the inputs are too small for the figures to be valid.")
    for name in names:
        print(f"\n.. {name}\n", flush=True)
        start = process_time()
        with threadpool_limits(1):
            table = BENCHMARKS[name](quick)
        print(f"{table}\n\n.. {process_time() - start:.0f} CPU seconds", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", choices=[*GROUPS, *BENCHMARKS], metavar="NAME"
    )
    parser.add_argument(
        "--quick", action="store_true", help="smoke test on few and small inputs"
    )
    arguments = parser.parse_args()
    if not arguments.names:
        print_benchmark_list()
        return
    names = [name for key in arguments.names for name in GROUPS.get(key, [key])]
    run_benchmarks(list(dict.fromkeys(names)), arguments.quick)


if __name__ == "__main__":
    main()
