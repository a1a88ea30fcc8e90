"""Cross-validation of given subsets of the columns."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._cross_validation import (
    CrossValidationSpec,
    Evaluator,
    check_cv_parameters,
    check_masks,
    clone_with_seed,
    get_routable_scoring,
    make_split_sequence,
    resolve_scorer,
)
from .._metrics import check_scoring
from .._utils.dataframes import check_table
from .._utils.routing import (
    Consumers,
    Params,
    RoutedParams,
    is_routing_enabled,
    route_metadata,
)
from .._utils.validation import check_target, draw_seed, make_scorer_target

# Up to this size of X, building a fold takes less time than one fit of any model.
SMALL_TABLE_VALUES = 2**15


def cross_val_subsets(
    estimator: Any,
    X: Any,
    y: Any,
    subsets: Any,
    *,
    scoring: Any = None,
    cv: Any = 5,
    groups: Any = None,
    params: dict[str, Any] | None = None,
    error_score: float | str = np.nan,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Compute `cross_val_score` for many subsets of the columns, sharing their work.

    Every subset gets the same splits and the same model seed. Gaussian and Bernoulli
    naive Bayes, LDA, nearest neighbours, ridge, linear regression and PLS are not
    refitted, also behind scalers and imputers. Nor is logistic regression with an L2
    penalty, behind a scaler.

    Parameters
    ----------
    estimator : classifier or regressor
        The model, which is not modified.
    X : array-like, dataframe or sparse matrix of shape (n_samples, n_features)
        The features.
    y : array-like of shape (n_samples,)
        The target.
    subsets : array-like of bool of shape (n_subsets, n_features)
        A mask of columns in each row, none of them empty.
    scoring : str, callable or None, default=None
        A scorer's name, a callable ``scorer(estimator, X, y)``, or None for the
        estimator's `score` method.
    cv : int, splitter or iterable, default=5
        An integer means the folds of `cross_val_score` or, with `groups`, folds that
        keep each group whole.
    groups : array-like of shape (n_samples,), default=None
        Labels for the splitter.
    params : dict, default=None
        Arguments for the estimator's `fit`, or metadata to route. Validation data and
        lists of categorical features are restricted to each subset's columns.
    error_score : float or "raise", default=np.nan
        The score of a fold that fails. If all subsets fail, the first error is raised.
    n_jobs : int, default=None
        The number of joblib workers.

    Returns
    -------
    ndarray of shape (n_subsets, n_splits)
        The test scores.

    Notes
    -----
    Training samples at the same distance are taken as neighbours in one fixed
    pseudo-random order. scikit-learn leaves the order unspecified, so scores can differ
    on such ties. With float32 input, they can also differ by the rounding error of the
    model's fit. Logistic regression is solved to convergence, whereas scikit-learn stops
    at `tol`, so a fold's log loss typically differs by about that much.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skdasde import cross_val_subsets
    >>> X, y = load_iris(return_X_y=True)
    >>> subsets = [[1, 1, 0, 0], [0, 0, 1, 1]]
    >>> cross_val_subsets(GaussianNB(), X, y, subsets).mean(axis=1).round(2)
    array([0.79, 0.96])
    """
    check_cv_parameters(estimator, cv, error_score)
    check_scoring(scoring, auto=False)
    classifier = is_classifier(estimator)
    X = check_table(X)
    original_y = y
    y = check_target(y, X.shape[0], classifier=classifier, allow_structured=True)
    masks = _check_subsets(subsets, X.shape[1])
    consumers = Consumers([estimator], get_routable_scoring(estimator, scoring), cv)
    routed = _route_params(consumers, groups, params or {})
    seed = draw_seed(None)
    spec = CrossValidationSpec(
        estimator=clone_with_seed(estimator, seed),
        X=X,
        y=y,
        splits=make_split_sequence(
            cv,
            X,
            y,
            routed.split,
            classifier=classifier,
            seed=seed,
            checks_row_order=False,
        ),
        scorers={"score": resolve_scorer(estimator, scoring, routed.score)},
        fit_params=routed.fit[0],
        score_params=routed.score,
        scorer_y=make_scorer_target(y, original_y, scoring),
    )
    evaluator = Evaluator(
        spec,
        error_score=error_score,
        n_jobs=n_jobs,
        excluded_columns=_find_unused_columns(masks, len(y)),
        subset_sizes=np.array([np.count_nonzero(mask) for mask in masks]),
    )
    evaluator.failures.X = X  # Errors give column indices in X, not in the reduced X.
    with evaluator:
        scores = evaluator.score_subsets(masks)
    if scores.has_failed.all():
        evaluator.failures.raise_if_all_failed()
    evaluator.failures.warn_if_any_failed()
    return scores.by_split["score"]


def _check_subsets(subsets: Any, n_columns: int) -> np.ndarray:
    masks = check_masks(subsets)
    if masks.shape[1] != n_columns:
        raise ValueError(
            f"subsets has {masks.shape[1]} columns, but X has {n_columns}."
        )
    has_columns = masks.any(axis=1)
    if not has_columns.all():
        raise ValueError(f"subsets[{has_columns.argmin()}] is empty.")
    return masks


def _find_unused_columns(masks: np.ndarray, n_samples: int) -> list[int]:
    """Return the columns that no mask selects, if X is large enough for them to matter."""
    if n_samples * masks.shape[1] <= SMALL_TABLE_VALUES:
        return []
    return np.flatnonzero(~masks.any(axis=0)).tolist()


def _route_params(consumers: Consumers, groups: Any, params: Params) -> RoutedParams:
    """Route like `cross_val_score`: without routing, `params` go only to `fit`."""
    if is_routing_enabled():
        return route_metadata(None, consumers, {"groups": groups, **params})
    split = {} if groups is None else {"groups": groups}
    return RoutedParams(fit=[params], score={}, split=split)
