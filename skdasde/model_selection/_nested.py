"""Nested cross-validation of a whole selection, and of its baselines."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import cross_validate
from sklearn.utils import Bunch, Tags, get_tags

from .._cross_validation.scoring import ModelResponses, list_response_kinds
from .._utils.base import SELECTED, ComparedModel, SubsetSearch
from .._utils.dataframes import copy_table, count_samples, make_indexable, take_rows
from .._utils.estimators import has_tags, is_estimator
from .._utils.invalid_values import annotate_errors
from .._utils.routing import (
    Params,
    is_routing_enabled,
    make_fit_params,
    requests_groups,
    uses_groups,
)
from .._utils.splits import Split, make_splits, take_params
from .._utils.validation import (
    check_groups,
    check_number,
    check_target,
    check_weights,
    make_scorer_target,
)
from .._utils.warning_scope import deduplicate_warnings, warn_once
from ._outer_scores import MultiMetricScorer, summarize_metric

# The rows of `scores` that the selectors make themselves.
RESERVED_NAMES = (SELECTED, "all_features", "best_member", "whole_pool")


def cross_validate_selection(
    selector: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = 5,
    scoring: Any = None,
    baselines: Mapping[str, Any] | None = None,
    params: dict[str, Any] | None = None,
    n_jobs: int | None = None,
) -> Bunch:
    """Evaluate a selection by repeating all of it in each outer fold.

    A search's own `best_score_` is optimistic, and one held-out split is noisy. This returns
    out-of-sample scores of the selection and its baselines, with their standard errors,
    and the stability of the selection.

    Parameters
    ----------
    selector : estimator
        Any of this package's estimators. A feature estimator is scored with the model
        that it wraps. Members that are already fitted are not fitted again.
    X : array-like, dataframe or sparse matrix of shape (n_samples, n_features)
        The input of the selector's `fit`, in any form that it accepts.
    y : array-like of shape (n_samples,)
        The target.
    groups : array-like of shape (n_samples,), default=None
        Labels, such as scaffolds, for the outer folds and for the selector's own.
    cv : int, splitter or iterable, default=5
        The outer folds. An integer means the :ref:`default folds <default-folds>`, which
        keep each of any `groups` whole.
    scoring : str, callable, list, dict or None, default=None
        One metric or several, as in `cross_validate`. None is accuracy or R², or the model's
        `score` for a structured `y`. Named metrics follow the selector's `pos_label`.
    baselines : dict of estimators, default=None
        Further models to compare, by name, such as a hyperparameter search. A clone of each
        is fitted and scored on the same folds, on all columns of X.
    params : dict, default=None
        Arguments for the selector's `fit`. `sample_weight` also weights the scores, and the
        fits of `baselines`.
    n_jobs : int, default=None
        The number of outer folds that run at once.

    Returns
    -------
    scores : pandas.DataFrame
        Rows "selected" and "all_features", or else "selected", "best_member" and
        "whole_pool", and then `baselines`. For each metric, the columns ``<metric>`` (the
        mean over folds), ``<metric>_se``, ``<metric>_difference`` (the row's score minus
        the selection's) and ``<metric>_difference_se``. If a fold tests only one class or
        one value, each metric is that of all folds' predictions together, with the
        jackknife's errors. A scorer that is a plain function is never pooled, and its NaN
        folds are left out.
    fold_scores : pandas.DataFrame
        A row for each "model" of `scores` and each "fold", and a column for each metric.
        A pooled metric has the jackknife's pseudo-values, from which its errors come.
    frequency : pandas.Series
        The fraction of folds that selected each feature or member, in the order of X or
        the pool.
    stability : float
        1 if all folds selected the same subset, and about 0 if they selected at random.
        It is also near 0 if they kept almost everything, and NaN if they kept all.
    predictions : pandas.DataFrame or pandas.Series
        The selection's out-of-fold predictions, in the order of X: a column of
        probabilities for each class, or else labels or values. Repeats are averaged, and
        untested samples are NaN.

    Notes
    -----
    The five results are the attributes of one `Bunch`. Training sets overlap, so a variance
    over `k` folds is multiplied by ``1 / k + n_test / n_train``.

    References
    ----------
    C. Nadeau and Y. Bengio, "Inference for the Generalization Error", 2003.

    S. Nogueira, K. Sechidis and G. Brown, "On the Stability of Feature Selection
    Algorithms", 2018.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skdasde import CoveringArrayFeatureSelector, cross_validate_selection
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> selector = CoveringArrayFeatureSelector(GaussianNB(), max_features=2)
    >>> result = cross_validate_selection(selector, X, y)
    >>> list(result.scores.index)
    ['selected', 'all_features']
    >>> float(result.frequency["petal width (cm)"])
    1.0
    """
    if not isinstance(selector, SubsetSearch):
        raise TypeError(
            f"selector must be one of skdasde's estimators, got {selector!r}. Put any "
            "preprocessing inside its model or its members."
        )
    if isinstance(cv, str | float | int):
        check_number("cv", cv, 2, integer=True)
    X = make_indexable(X)
    classifier = selector._is_classification()
    _check_baselines(baselines, classifier=classifier)
    original_y = y
    y = check_target(
        y,
        count_samples(X),
        classifier=classifier,
        allow_structured=selector._allows_structured_target,
    )
    metadata = dict(params or {})
    groups = check_groups(metadata.get("groups") if groups is None else groups, len(y))
    weights = check_weights(metadata.get("sample_weight"), len(y))
    inner_groups = None if _has_only_outer_groups(selector, cv) else groups
    metadata |= {"groups": inner_groups, "sample_weight": weights}
    split_params = {} if groups is None else {"groups": groups}
    with deduplicate_warnings():
        scorer = MultiMetricScorer(
            scoring,
            make_scorer_target(y, original_y, scoring),
            weights,
            classifier=classifier,
            pos_label=getattr(selector, "pos_label", None),
        )
        splits = make_splits(cv, X, y, split_params, classifier=classifier, seed=None)
        inner_y = make_scorer_target(y, original_y, selector.scoring)
        pooled_metrics = scorer.list_pooled_metrics(splits)
        baseline_fits = {
            name: (baseline, make_fit_params(baseline, metadata | {"groups": groups}))
            for name, baseline in (baselines or {}).items()
        }
        folds = cross_validate(
            _OuterFold(
                selector, baseline_fits, inner_y, metadata, scorer, pooled_metrics
            ),
            X,
            np.arange(len(y)),
            cv=splits,
            scoring=_OuterFold.evaluate_models,
            n_jobs=n_jobs,
            return_estimator=True,
            error_score="raise",
        )["estimator"]
        for fold in folds:
            for message in fold.warning_messages_:
                warn_once(message)

    masks = np.array([fold.support_ for fold in folds])
    names = pd.Index(folds[0].candidate_names_, tupleize_cols=False)
    is_pandas = isinstance(X, pd.DataFrame | pd.Series)
    index = X.index if is_pandas else pd.RangeIndex(len(y))
    scores, fold_scores = _summarize_scores(folds, splits, scorer, pooled_metrics)
    return Bunch(
        scores=scores,
        fold_scores=fold_scores,
        frequency=pd.Series(masks.mean(axis=0), names, name="frequency"),
        stability=compute_stability(masks),
        predictions=_average_predictions(folds, index),
    )


def _check_baselines(baselines: Any, *, classifier: bool) -> None:
    if not isinstance(baselines, Mapping | None):
        raise TypeError(f"baselines must be a dict of estimators, got {baselines!r}.")
    for name, baseline in (baselines or {}).items():
        if not isinstance(name, str) or name in RESERVED_NAMES:
            raise ValueError(
                f"The names in baselines must be strings other than {RESERVED_NAMES}, got "
                f"{name!r}."
            )
        is_model = is_estimator(baseline) and hasattr(baseline, "fit")
        if not is_model or (
            has_tags(baseline) and is_classifier(baseline) != classifier
        ):
            expected = "classifier" if classifier else "regressor"
            raise ValueError(f"baselines[{name!r}] is not a {expected}: {baseline!r}.")


class _OuterFold(BaseEstimator):
    """One outer fold, as an estimator for `cross_validate`.

    In place of y it gets the sample indices, with which it indexes `y` and `metadata`.
    """

    def __init__(
        self,
        selector: SubsetSearch,
        baselines: dict[str, tuple[BaseEstimator, Params]],
        y: Any,
        metadata: Params,
        scorer: MultiMetricScorer,
        pooled_metrics: list[str],
    ) -> None:
        self.selector = selector
        self.baselines = baselines  # Each with the arguments of its `fit`.
        self.y = y
        self.metadata = metadata
        self.scorer = scorer
        self.pooled_metrics = pooled_metrics

    def __sklearn_clone__(self) -> Self:
        return type(self)(**self.get_params(deep=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.selector).input_tags
        return tags

    def fit(self, X: Any, train: np.ndarray) -> Self:
        selector = clone(self.selector)
        y = take_rows(self.y, train)
        metadata = take_params(self.metadata, train, len(self.y))
        with deduplicate_warnings(is_silent=True) as messages:
            self.models_ = selector._fit_with_baselines(X, y, metadata)
            for name, (baseline, params) in self.baselines.items():
                model, params = clone(baseline), take_params(params, train, len(self.y))
                with annotate_errors(X, f"baselines[{name!r}] failed to fit. "):
                    model.fit(copy_table(X), y.copy(), **params)
                self.models_[name] = ComparedModel(model)
        self.warning_messages_ = messages
        self.support_: np.ndarray = selector.support_
        self.candidate_names_: list[Hashable] = selector._get_candidate_names()
        return self

    def evaluate_models(self, X: Any, test: np.ndarray) -> float:
        """Replace the models, which may be large, with their scores and predictions."""
        metrics = [
            name for name in self.scorer.specs if name not in self.pooled_metrics
        ]
        self.scores_ = {}
        self.responses_ = {}
        for name, compared in self.models_.items():
            model, classes = compared.model, self.scorer.classes
            if len(classes):  # Prefitted members may have classes that y lacks.
                classes = np.union1d(classes, model.classes_)
            # A baseline may overwrite its input.
            get_input = (
                copy_table if name in self.baselines else compared.select_columns
            )
            responses = ModelResponses(model, partial(get_input, X), classes)
            self.scores_[name] = self.scorer.score_model(responses, test, metrics)
            if self.pooled_metrics:
                self.responses_[name] = {
                    kind: responses.get_response(kind)[0]
                    for kind in list_response_kinds(model, classes)
                }
            if name == SELECTED:
                self._store_predictions(responses, test)
        del self.models_
        return 0.0  # `cross_validate` requires a number.

    def _store_predictions(self, responses: ModelResponses, test: np.ndarray) -> None:
        """Store a row for each test sample. Labels are one-hot, so repeats can average."""
        self.classes_ = classes = responses.classes
        self.has_only_labels_ = False
        if not len(classes):
            y_pred = responses.get_response("values").reshape(len(test), -1)
        elif hasattr(responses.model, "predict_proba"):
            y_pred = responses.get_response("proba")[0].T
        else:
            y_pred = np.eye(len(classes))[responses.get_response("labels")[0]]
            self.has_only_labels_ = True
        self.predictions_ = pd.DataFrame(
            y_pred, test, classes if len(classes) else None
        )


def _has_only_outer_groups(selector: Any, cv: Any) -> bool:
    """Return whether metadata routing sends groups to the outer `cv` alone."""
    if not is_routing_enabled() or not uses_groups(cv):
        return False
    return not uses_groups(selector.cv) and not requests_groups(selector, "fit")


def _summarize_scores(
    folds: list[_OuterFold],
    splits: list[Split],
    scorer: MultiMetricScorer,
    pooled_metrics: list[str],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the results `scores` and `fold_scores`."""
    fold_scores = {}  # By model, with a row for each fold and a column for each metric.
    pooled_scores = {}
    for name in folds[0].scores_:
        fold_scores[name] = pd.DataFrame([fold.scores_[name] for fold in folds])
        if pooled_metrics:
            responses = [fold.responses_[name] for fold in folds]
            pooled_scores[name], fold_scores[name][pooled_metrics] = (
                scorer.score_pooled(
                    responses, splits, folds[0].classes_, pooled_metrics
                )
            )
    pooled = pd.DataFrame(pooled_scores, index=pooled_metrics).T
    summaries = []
    for metric in scorer.specs:
        scores = pd.DataFrame({name: fold_scores[name][metric] for name in fold_scores})
        summaries.append(summarize_metric(metric, scores, pooled.get(metric), splits))
    stacked = pd.concat(fold_scores, names=["model", "fold"])[list(scorer.specs)]
    return pd.concat(summaries, axis="columns"), stacked


def compute_stability(masks: np.ndarray) -> float:
    """Compute Nogueira, Sechidis and Brown's index of (n_folds, n_candidates) masks."""
    fraction = masks.mean()
    if len(masks) < 2 or fraction == 1:
        return np.nan
    return float(1 - masks.var(axis=0, ddof=1).mean() / (fraction * (1 - fraction)))


def _average_predictions(
    folds: list[_OuterFold], index: pd.Index
) -> pd.DataFrame | pd.Series:
    """Average each sample's predictions, and label the rows with the `index` of X."""
    means = pd.concat([fold.predictions_ for fold in folds]).groupby(level=0).mean()
    if folds[0].has_only_labels_:
        means = means.idxmax(axis="columns").rename("prediction")
    elif means.shape[1] == 1:
        means = means[0].rename("prediction")
    return means.reindex(range(len(index))).set_axis(index)
