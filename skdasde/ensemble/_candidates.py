"""`make_pool`: the candidates of a hyperparameter search, as named members."""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import ParameterGrid, ParameterSampler
from sklearn.pipeline import Pipeline

from .._utils.cache import hash_object
from .._utils.estimators import is_estimator, unwrap_frozen
from .._utils.routing import BaseSearchCV, Params
from .._utils.validation import check_number, check_seed
from ._pool.entries import number_repeated_names

# As in RandomizedSearchCV.
DEFAULT_CANDIDATE_COUNT = 10
MAX_VALUE_LENGTH = 60


def make_pool(
    estimator: Any,
    param_grid: Any = None,
    *,
    n_candidates: int | None = None,
    random_state: int | np.random.RandomState | None = None,
) -> list[tuple[str, BaseEstimator]]:
    """Make a pool from the candidates of a hyperparameter search.

    Parameters
    ----------
    estimator : estimator or search
        A classifier, regressor or pipeline, to which `param_grid` applies. Or one of
        scikit-learn's grid, randomized or halving searches. An unfitted search gives the
        candidates that it would try. A fitted one gives those that it tried, best first,
        without those that failed. The search's `cv` and `scoring` are not passed on.
    param_grid : dict or list of dicts, default=None
        For each parameter, a list of values or a distribution, as in
        ``RandomizedSearchCV``. None gives `estimator` alone. It must be None for a search.
    n_candidates : int, default=None
        The number of candidates to draw, or to take from the top of a fitted search. None
        is a search's own number, all of a grid, or 10 for distributions.
    random_state : int, RandomState or None, default=None
        Seeds the draws. None uses a search's own `random_state`.

    Returns
    -------
    list of (str, estimator)
        Unfitted clones, with names that show their parameters. Add pools with ``+``.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.svm import SVR
    >>> from skdasde import make_pool
    >>> pool = make_pool(Ridge(), {"alpha": [0.1, 10]}) + make_pool(SVR(), {"C": [3]})
    >>> [name for name, _ in pool]
    ['Ridge(alpha=0.1)', 'Ridge(alpha=10)', 'SVR(C=3)']
    """
    estimator = unwrap_frozen(estimator)
    if not is_estimator(estimator):
        raise ValueError(
            f"estimator must be an estimator or a search, got {estimator!r}."
        )
    check_number("n_candidates", n_candidates, 1, integer=True, also=[None])
    check_seed(random_state)
    if not isinstance(estimator, BaseSearchCV):
        grid = {} if param_grid is None else param_grid
        candidates = _draw_candidates(grid, n_candidates, random_state)
    elif param_grid is None:
        candidates = _list_search_candidates(estimator, n_candidates, random_state)
        estimator = estimator.estimator
    else:
        raise ValueError(
            f"param_grid must be None for a {type(estimator).__name__}, which has its own."
        )
    members = [
        clone(estimator).set_params(**clone(params, safe=False))
        for params in candidates
    ]
    names = number_repeated_names(map(_make_name, members, candidates, strict=True))
    return list(zip(names, members, strict=True))


def _draw_candidates(grid: Any, count: int | None, random_state: Any) -> list[Params]:
    sampler = ParameterSampler(
        grid, count or DEFAULT_CANDIDATE_COUNT, random_state=random_state
    )
    distributions = sampler.param_distributions  # Validated, and always a list.
    if not any(hasattr(v, "rvs") for part in distributions for v in part.values()):
        full_grid = ParameterGrid(grid)
        if count is None:
            return list(full_grid)
        sampler.n_iter = min(count, len(full_grid))
    return list(sampler)


def _list_search_candidates(
    search: BaseSearchCV, count: int | None, random_state: Any
) -> list[Params]:
    # A halving search may vary a parameter, such as n_estimators. Members get its last value.
    resource = getattr(search, "resource", "n_samples")
    if hasattr(search, "cv_results_"):
        candidates = _rank_candidates(search, resource)[:count]
        amount = getattr(search, "n_resources_", [None])[-1]
    else:
        candidates = _draw_search_candidates(search, count, random_state)
        amount = getattr(search, "max_resources", None)
    if resource == "n_samples" or not isinstance(amount, Integral):
        return candidates
    return [params | {resource: amount} for params in candidates]


def _draw_search_candidates(
    search: BaseSearchCV, count: int | None, random_state: Any
) -> list[Params]:
    if random_state is None:  # A copy leaves the search the same draws.
        random_state = deepcopy(getattr(search, "random_state", None))
    if hasattr(search, "param_grid"):
        return _draw_candidates(search.param_grid, count, random_state)
    count = count or getattr(search, "n_iter", getattr(search, "n_candidates", None))
    if not hasattr(search, "param_distributions") or not isinstance(count, Integral):
        raise ValueError(
            f"The candidates of this {type(search).__name__} depend on the data. Fit it "
            "first, or pass its estimator, its distributions and n_candidates."
        )
    return _draw_candidates(search.param_distributions, int(count), random_state)


def _rank_candidates(search: BaseSearchCV, resource: str) -> list[Params]:
    """Return a fitted search's candidates that never failed, best first."""
    # From scikit-learn 1.10, a halving search's cv_results_ has only its last iteration.
    results = getattr(search, "all_cv_results_", search.cv_results_)
    metrics = [
        name.removeprefix("mean_test_") for name in results if "mean_test_" in name
    ]
    metric = search.refit if search.refit in metrics else metrics[0]
    scores = np.asarray(results[f"mean_test_{metric}"], float)
    has_failed = ~np.isfinite(scores)
    if isinstance(search.error_score, Real):
        for split in range(search.n_splits_):
            has_failed |= results[f"split{split}_test_{metric}"] == search.error_score

    # A halving search has a row for each candidate in each iteration that it reached.
    iterations = np.asarray(results.get("iter", np.zeros(len(scores))))
    best_params = getattr(search, "best_params_", None)  # A callable refit selects any.
    is_best = np.array([params is best_params for params in results["params"]])
    order = np.lexsort([-scores, -iterations, ~is_best])
    if "iter" in results:
        keys = pd.Series([hash_object(p | {resource: None}) for p in results["params"]])
        has_failed = keys.isin(keys[has_failed]).to_numpy()
        order = order[~keys[order].duplicated()]
    return [results["params"][index] for index in order if not has_failed[index]]


def _make_name(member: BaseEstimator, params: Mapping[str, Any]) -> str:
    """Return the class of the last step, with the values of `params`."""
    model = member
    while isinstance(model, Pipeline):
        model = model.steps[-1][1]
    short_keys = Counter(key.rpartition("__")[2] for key in params)
    member_params = member.get_params()
    texts = []
    for key, value in params.items():
        is_tuned = any(other.startswith(f"{key}__") for other in params)
        text = type(value).__name__ if is_tuned else _format_value(value)
        title = type(model).__name__
        if member_params.get(key) is model and text in (title, f"{title}()"):
            continue
        short_key = key.rpartition("__")[2]
        texts.append(f"{short_key if short_keys[short_key] == 1 else key}={text}")
    # A double underscore would separate the name from a parameter in `set_params`.
    return f"{type(model).__name__}({', '.join(texts)})".replace("__", ".")


def _format_value(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return repr(float(f"{value:.4g}"))
    # The text of a function has its address, which would change between runs.
    text = " ".join(str(getattr(value, "__name__", None) or repr(value)).split())
    if " at 0x" in text or len(text) > MAX_VALUE_LENGTH:
        return type(value).__name__
    return text
