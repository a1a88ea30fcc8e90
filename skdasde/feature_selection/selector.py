"""The feature selector."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from .._utils.base import TrainingData
from .._utils.estimators import has_tags
from .._utils.validation import check_number, warn_user
from ._base import BaseCoveringEstimator, MemoryLike, Seed
from ._evaluator import GroupEvaluator, SearchDeadline
from ._groups import ColumnKeys, FeatureGroups
from ._problem import Scoring
from ._search.automatic import AutomaticSearch, SearchResult
from ._search.prefilter import needs_prefilter, prefilter_groups
from ._search.wrapper import WrapperSearch
from ._size_table import make_size_frame, tabulate_best_subsets


def _estimator_has(method_name: str) -> Callable[[Any], bool]:
    """Return a check of `estimator_` or, before `fit`, of `estimator`."""
    return lambda self: hasattr(
        getattr(self, "estimator_", self.estimator), method_name
    )


class CoveringArrayFeatureSelector(BaseCoveringEstimator):
    """Choose features by scoring the subsets that a covering array lists.

    By default a relevance test first drops the features that are unrelated to the target.
    The array's rows then try every combination of any `strength` of the others. Like
    scikit-learn's ``RFE``, the fitted selector both transforms and predicts.

    Parameters
    ----------
    estimator : classifier or regressor
        The model that is cross-validated on each subset. It may be a pipeline.
    strength : int or "auto", default="auto"
        From 1 to 6. "auto" is the highest that takes at most 128 rows, unless an
        automatic budget makes its own design.
    incremental : bool, default=False
        Whether to use an array that starts with those of lower strengths.
    refinement_budget : int or "auto", default="auto"
        How many subsets to score after the array's, each on every fold. If that covers
        them all, all are scored. With 0 the best row wins, which is Dorado's wrapper.
        "auto" fits the search to the model and the table, as the Notes say. With a
        `strength` or `incremental`, it means 300.
    scoring : str, callable or None, default="auto"
        Any scikit-learn scorer. "auto" finds effects by ROC AUC and chooses by the
        Brier score (accuracy, without probabilities); for a regressor, it does both
        by the mean absolute error, which for several targets is relative to each one's
        mean absolute deviation. A score that is undefined for one sample, such as R²
        under leave-one-out, is computed from the pooled predictions of all folds.
    cv : int, splitter or iterable, default=5
        The splits that all subsets share. An integer means the
        :ref:`default folds <default-folds>`, which keep each of any `groups` whole.
    min_features : int, default=1
        The minimum number of columns to keep.
    max_features : int, default=None
        The maximum number of columns to keep. No larger subset is searched.
    tolerance : float or "one_se", default=0.0
        Keep the smallest subset within this much of the best score. "one_se" takes the
        smallest size of `size_path_` within one paired standard error of the best size,
        or a larger one if its subset is further than that from the best subset. With
        an explicit design or budget, it takes the smallest subset within one standard
        error of the best subset.
    feature_groups : list of lists, default=None
        Disjoint groups of column names or indices, each kept or dropped whole.
    always_keep : list, default=None
        Names or indices of columns that are in every subset, with their groups.
    memory : str, path or joblib.Memory, default=None
        Where to cache scores, so that a run can resume. It needs an integer
        `random_state`.
    max_time : float, default=None
        Seconds from the start of `fit`, after which the best so far is kept, with a
        `ConvergenceWarning` that says how far the search got. One subset is always
        scored in full, and `estimator_` is fitted afterwards.
    error_score : float or "raise", default=np.nan
        What `cv_results_` shows for a fold that fails. Such a subset ranks last.
    n_jobs : int, default=None
        The number of joblib workers. It does not affect the result.
    random_state : int, RandomState or None, default=None
        Seeds the search, and any splitter or model that has no seed of its own.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    support_ : ndarray of bool of shape (n_features,)
        The kept columns.
    best_score_ : float
        The mean score of the kept columns. It is optimistic, since the search maximised it.
    baseline_score_ : float
        The mean score of all features; NaN if that fails, or would exceed `max_time`.
    size_path_ : pandas.DataFrame
        A row for each compared `size`, with the model's mean `score`, its standard error
        `score_se`, and the `features` that rank first on all samples. In the automatic
        search each fold is scored on features that were ranked without its test samples,
        so the scores are not optimistic. With an explicit design or budget, a row is the
        best subset of its size, and is as optimistic as `best_score_`.
    estimator_ : estimator
        A clone, fitted on the kept columns of all samples.
    classes_ : ndarray
        The class labels, if the estimator is a classifier.
    feature_importances_ : ndarray of shape (n_features,)
        Positive effects in the array's rows, scaled to sum to 1, and 0 for a feature
        that was not searched. They are approximate when the rows are fewer than the
        features. A screened search averages them with the relevance test's importances.
    cv_results_ : dict
        Columns for `pandas.DataFrame`, with a row for each subset: `subset` (a list of
        masks), `stage`, `mean_test_score`, `std_test_score` and `split<i>_test_score`.
        A screened subset has NaN for the folds that did not score it, and its mean is
        over the others.
    covering_array_ : ndarray of bool
        The array, with a column for each feature or group that is not always kept.
    strength_ : int
        The strength of `covering_array_`, which size limits can lower. It is 0 if the
        array omits features, such as those that the relevance test dropped.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        The column names of X, if they are all strings.

    See Also
    --------
    CAVariableImportance : More precise effects, with standard errors.

    Notes
    -----
    The automatic search starts from the relevant features, and from those that correlate
    with them. A larger size, such as all features, must score clearly better to win.

    A model that needs no refit then gets a long search, and with `max_features` also
    forward selection and swaps; up to 64 features, it skips the test. Any other model is
    screened: each of the array's subsets is scored on one fold, with fewer trees if the
    model has them. Past 4,000 features, at most the best 2,000 are searched.

    References
    ----------
    H. A. Dorado Betancourt, "Wrapper para la construcción de modelos de aprendizaje
    supervisado basado en arreglos de cobertura que permite la estimación de la
    importancia de las variables de entrada y la selección de atributos", Universidad
    del Cauca, 2019.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skdasde import CoveringArrayFeatureSelector
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> selector = CoveringArrayFeatureSelector(GaussianNB(), max_features=1).fit(X, y)
    >>> selector.get_feature_names_out().tolist()
    ['petal width (cm)']
    """

    def __init__(
        self,
        estimator: Any,
        *,
        strength: int | str = "auto",
        incremental: bool = False,
        refinement_budget: int | str = "auto",
        scoring: Scoring = "auto",
        cv: Any = 5,
        min_features: int = 1,
        max_features: int | None = None,
        tolerance: float | str = 0.0,
        feature_groups: Iterable[ColumnKeys] | None = None,
        always_keep: ColumnKeys | None = None,
        memory: MemoryLike = None,
        max_time: float | None = None,
        error_score: float | str = np.nan,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.strength = strength
        self.incremental = incremental
        self.refinement_budget = refinement_budget
        self.scoring = scoring
        self.cv = cv
        self.min_features = min_features
        self.max_features = max_features
        self.tolerance = tolerance
        self.feature_groups = feature_groups
        self.always_keep = always_keep
        self.memory = memory
        self.max_time = max_time
        self.error_score = error_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number(
            "refinement_budget", self.refinement_budget, 0, integer=True, also=["auto"]
        )
        check_number("min_features", self.min_features, 1, integer=True)
        check_number("tolerance", self.tolerance, 0, also=["one_se"])

    def _make_deadline(self) -> SearchDeadline:
        return SearchDeadline(self.max_time)

    def _make_groups(self, group_indices: np.ndarray) -> FeatureGroups:
        return FeatureGroups(group_indices, self.min_features, self.max_features)

    def _select_groups(
        self,
        evaluator: GroupEvaluator,
        data: TrainingData,
        deadline: SearchDeadline,
        rng: np.random.Generator,
    ) -> np.ndarray:
        spec, groups = evaluator.cv.spec, evaluator.groups
        if self.tolerance == "one_se" and spec.is_pooled:
            raise ValueError(
                "tolerance='one_se' needs a score for each split, but these folds are too "
                "small for that, and their predictions are pooled. Pass a number, or use "
                "larger folds."
            )
        if self.strength == self.refinement_budget == "auto" and not self.incremental:
            search = AutomaticSearch(evaluator, data, deadline, rng, self.tolerance)
            result = search.search_subsets()
        else:
            result = self._run_wrapper(evaluator, deadline, rng)
        (history, design, effects), best = result.log, result.best
        if not len(best):
            raise evaluator.cv.failures.first_error or ValueError(
                "No subset of whole feature_groups was found within the limits."
            )
        self.covering_array_ = design.array
        self.strength_ = design.strength
        self.best_score_ = float(best.scores[0])
        self.baseline_score_ = _compute_baseline_score(evaluator, deadline, result)
        self.cv_results_ = evaluator.make_cv_results(history)
        self._size_table = result.size_table or tabulate_best_subsets(
            evaluator.make_cv_results(history.select_entries(history.is_valid))
        )
        self._set_importances(groups, effects)
        if deadline.is_truncated:
            progress = evaluator.progress
            warn_user(
                f"max_time stopped the search after {progress.n_scored:,} of about "
                f"{progress.n_expected:,} subsets, and the best so far was kept.",
                ConvergenceWarning,
            )
        columns = np.flatnonzero(groups.to_column_masks(best.masks[0]))
        self.estimator_ = spec.fit_estimator(columns)
        return best.masks[0]

    def _run_wrapper(
        self,
        evaluator: GroupEvaluator,
        deadline: SearchDeadline,
        rng: np.random.Generator,
    ) -> SearchResult:
        """Search with the user's `strength`, `incremental` and `refinement_budget`."""
        options = (self.strength, self.incremental, self.refinement_budget)
        search = WrapperSearch(evaluator, deadline, rng, self.tolerance, *options)
        if needs_prefilter(evaluator.groups):
            is_retained = prefilter_groups(evaluator, deadline, rng)
            search = replace(search, evaluator=evaluator.select_groups(is_retained))
            log = search.search_subsets().expand_groups(is_retained)
        else:
            log = search.search_subsets()
        return SearchResult(log, log.history.select_best(self.tolerance))

    @property
    def size_path_(self) -> pd.DataFrame:
        """The score at each compared size. It builds a new frame on each access."""
        self._check_is_fitted()
        return make_size_frame(self._size_table, self._get_candidate_names())

    @property
    def classes_(self) -> np.ndarray:
        """The class labels of `estimator_`."""
        return self.estimator_.classes_

    @available_if(_estimator_has("predict"))
    def predict(self, X: Any, **params: Any) -> np.ndarray:
        """Predict with `estimator_`, from the selected columns.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The features, with the columns that `fit` had.
        **params : dict
            Passed to the `predict` of `estimator_`.

        Returns
        -------
        y_pred : ndarray
            The predictions.
        """
        X_selected = self._take_selected_columns(X)
        return self.estimator_.predict(X_selected, **params)

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities with `estimator_`, from the selected columns.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The features, with the columns that `fit` had.

        Returns
        -------
        y_proba : ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        X_selected = self._take_selected_columns(X)
        return self.estimator_.predict_proba(X_selected)

    @available_if(_estimator_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the decision function of `estimator_`, from the selected columns.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The features, with the columns that `fit` had.

        Returns
        -------
        decision_scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The values of the decision function.
        """
        X_selected = self._take_selected_columns(X)
        return self.estimator_.decision_function(X_selected)

    @available_if(_estimator_has("score"))
    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the `score` of `estimator_` on the selected columns, whatever `scoring` is.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The features, with the columns that `fit` had.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the score.

        Returns
        -------
        score : float
            Usually the accuracy or R².
        """
        X_selected = self._take_selected_columns(X)
        params = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.estimator_.score(X_selected, y, **params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if has_tags(self.estimator):
            inner = get_tags(self.estimator)
            tags.estimator_type = inner.estimator_type
            tags.classifier_tags = deepcopy(inner.classifier_tags)
            tags.regressor_tags = deepcopy(inner.regressor_tags)
            if tags.classifier_tags:
                tags.classifier_tags.multi_label = False
            tags.target_tags.multi_output = bool(
                inner.regressor_tags and inner.target_tags.multi_output
            )
        return tags


def _compute_baseline_score(
    evaluator: GroupEvaluator, deadline: SearchDeadline, result: SearchResult
) -> float:
    """Return the score of the full set, which a size limit excludes from the search."""
    mask = evaluator.groups.make_full_mask()
    entry = result.full_entry
    if entry is None:
        history = result.log.history
        entry = history.select_entries(history.masks.all(axis=1))
        if not len(entry) and evaluator.can_score_in_time(mask, deadline):
            entry = evaluator.score_masks(mask[None], "full", SearchDeadline())
    return float(entry.scores[0]) if entry.is_valid.any() else np.nan
