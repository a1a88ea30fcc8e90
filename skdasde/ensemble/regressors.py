"""The two ensemble selectors for regression, and their base class."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.utils import column_or_1d

from .._metrics import (
    METRICS,
    Scorer,
    ScorerSpec,
    get_default_score_name,
    make_pinball_metric,
    resolve_scoring,
)
from .._utils.base import TrainingData
from .._utils.progress import ProgressBar
from .._utils.routing import Params
from .._utils.validation import check_option
from ._base import BaseEnsemble, make_history_frame
from ._combiners import COMBINERS
from ._declared_loss import (
    MEDIAN,
    ROBUST,
    RegressionLoss,
    clip_outliers,
    find_common_regression_loss,
)
from ._outputs import MemberPredictions, ResponseMethod
from ._pool.base import ValidationSet
from ._report import compute_regression_report
from ._selection import (
    AntColonySearch,
    ExhaustiveSearch,
    Search,
    SearchResult,
    SelectionProblem,
)
from ._targets import TargetInfo
from ._weighting import FinalStepFitter

ABSOLUTE_ERROR = "neg_mean_absolute_error"
SQUARED_ERROR = "neg_mean_squared_error"
PINBALL_LOSS = "neg_mean_pinball_loss"


class BaseRegressorEnsemble(RegressorMixin, BaseEnsemble):
    _declared_loss: RegressionLoss  # By all members. None unless scoring="auto".

    def predict(
        self, X: Any, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the ensemble's prediction. Only the selected members are called.

        With `return_std`, also return the standard deviation of their predictions. It
        shows where they disagree, and is not a calibrated error bar.
        """
        if not return_std:
            methods = ResponseMethod.PREDICT_PROBA
            return self._predict_combined(X, methods, self._combine_values)
        predictions = self._predict_selected(X)
        return self._combine_values(predictions), predictions.table[:, 0].std(axis=0)

    def member_outputs(self, X: Any) -> np.ndarray:
        """Return the selected members' predictions, of shape (n_samples, n_selected)."""
        return self._predict_selected(X).table[:, 0].T.copy()

    def _combine_values(self, predictions: MemberPredictions) -> np.ndarray:
        return self._combine_members(predictions).table[0, 0]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        names = [name for name, rule in COMBINERS.items() if rule.supports_regression]
        check_option("combiner", self.combiner, names)

    def _check_fit_input(self, X: Any, y: Any, params: Params) -> TrainingData:
        if np.asarray(y).shape[1:] == (1,):
            column_or_1d(y, warn=True)  # Only for its warning.
        return super()._check_fit_input(X, y, params)

    def _initialize_state(self, data: TrainingData) -> None:
        super()._initialize_state(data)
        self._declared_loss = None
        if self._has_default_objective():
            self._declared_loss = find_common_regression_loss(self._list_members())

    def _infer_target_info(self, y: np.ndarray) -> TargetInfo:
        return TargetInfo(classes=np.empty(0))

    def _get_score_name(self) -> str | Scorer:
        if self._declared_loss not in (None, ROBUST):
            return ABSOLUTE_ERROR if self._declared_loss == MEDIAN else PINBALL_LOSS
        if self.scoring == "auto":
            return SQUARED_ERROR
        return self.scoring or get_default_score_name(classifier=False)

    def _resolve_scoring(self) -> ScorerSpec:
        quantile = self._declared_loss
        if quantile is None or isinstance(quantile, str) or quantile == MEDIAN:
            return resolve_scoring(self._get_score_name(), classifier=False)
        scorer = make_scorer(mean_pinball_loss, greater_is_better=False, alpha=quantile)
        return ScorerSpec(scorer, make_pinball_metric(quantile))

    def _apply_declared_loss(self, validation: ValidationSet) -> ValidationSet:
        return (
            clip_outliers(validation) if self._declared_loss == ROBUST else validation
        )

    def _run_search(
        self,
        search: Search,
        problem: SelectionProblem,
        step_fitter: FinalStepFitter,
        progress: ProgressBar,
    ) -> SearchResult:
        if step_fitter.metric is None or self.scoring != ABSOLUTE_ERROR:
            return problem.run_search(search, progress)
        # The plain mean's absolute error favors too few members for the weights and the
        # median. So the default objective's subset is selected unless it is clearly worse.
        default = replace(problem, scoring="auto", metric=METRICS[SQUARED_ERROR])
        default_mask = default.run_search(search, progress).masks[0]
        del default  # Free its objective's tables.
        result = problem.run_search(search, progress)
        if step_fitter.has_lower_absolute_error(result.masks[0], default_mask):
            return result
        others = result.masks[(result.masks != default_mask).any(axis=1)]
        return result._replace(masks=np.vstack([default_mask, others])[: self.n_top])

    def _compute_report(
        self, ensembles: list[MemberPredictions], y: np.ndarray
    ) -> dict[str, np.ndarray]:
        targets = self._pool.target_info.make_targets(y)
        return compute_regression_report(ensembles, targets)


class ExhaustiveEnsembleRegressor(BaseRegressorEnsemble):
    """Find the best subset of a pool of regressors, by considering every one.

    It suits pools of up to about 30 members, or larger ones with a small `max_size`.

    Parameters
    ----------
    estimators : list, forest or "precomputed"
        A list of regressors, of ``(name, regressor)`` pairs as from :func:`make_pool`, or
        of ``(name, regressor, columns)`` with columns as in ``ColumnTransformer``. They
        are all fitted or all unfitted, apart from any ``FrozenEstimator``, and "drop"
        disables one. Or a fitted forest or bagging regressor, whose members are the pool.
        With "precomputed", X holds the members' predictions, as (n_samples, n_members).
    combiner : {"mean", "median"}, default="mean"
        The rule that combines the members.
    scoring : str, callable or None, default="auto"
        Any scikit-learn scorer; None is R². "auto" is minus the mean squared error, with
        outliers clipped if every member is robust, or else the pinball loss of a quantile
        that every member estimates. Its objective favors larger ensembles when samples are
        few, and counts members with identical predictions once.
    min_size : int, default=1
        The minimum number of selected members.
    max_size : int, default=None
        The maximum number of selected members. None, or more than the pool, is no limit.
    cv : "auto", "prefit", int, splitter or iterable, default="auto"
        "prefit" uses the members as they are. Folds select on out-of-fold predictions of
        clones, and then fit the selected ones on all samples. An integer means the
        :ref:`default folds <default-folds>`. "auto" is 5 for an unfitted pool, and
        otherwise "prefit" with a check that the members were not trained on these samples.
    final_estimator : "auto", regressor or None, default="auto"
        The step from the selected members' predictions to the ensemble's. None is the
        plain vote. "auto" learns convex weights for the members and their median, if
        `combiner` is "mean" and `scoring` is "auto", "r2", or the name of the squared
        error, its root or the absolute error; otherwise it is None. A regressor is fitted
        on the members' predictions.
    n_top : int, default=10
        The number of ensembles in `results_`.
    racing : "auto" or bool, default=False
        Whether to drop, after each fold, the unfitted members that are least likely to
        improve the ensemble, which saves their remaining fits. "auto" races 20 or more
        such members with the default `scoring` and `combiner`, and up to 10 folds that
        resemble each other; see :ref:`racing`.
    member_costs : str, number, sequence, dict or None, default=None
        What each member costs: one number for all, or one for each, in order or by name.
        Or a measurement: "latency" (seconds for one sample), "predict_time" (seconds per
        sample of a batch) or "model_size" (pickled bytes). A measurement first fits each
        unfitted member on all samples.
    max_cost : float, default=None
        The maximum sum of the selected members' costs. None is no limit.
    max_subsets : int or "auto", default="auto"
        A search with more subsets raises ``ValueError``. "auto" allows about an hour of
        one core, and raises within seconds if the measured rate predicts much longer.
    memory : str, path or joblib.Memory, default=None
        Where to cache the members' fits and out-of-fold predictions, so that another
        search on the same samples fits no member again.
    n_jobs : int, default=None
        The number of joblib workers. It does not affect the result.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    support_ : ndarray of bool of shape (n_members,)
        The mask of the selected members.
    estimators_ : list of regressors
        The selected members, fitted. Empty for a precomputed pool.
    named_estimators_ : Bunch
        The selected members, by name.
    final_estimator_ : regressor or None
        The fitted clone of `final_estimator`, if that is an estimator.
    weights_ : ndarray of shape (n_selected,)
        The selected members' weights. With the median's weight, they sum to 1.
    correction_ : dict or None
        The learned "median_weight", or None if no weights were learned.
    best_score_ : float
        The plain vote's score on the selection samples, before any final step. It is
        optimistic, since the search maximized it.
    results_ : pandas.DataFrame
        The best ensembles that the search found, best first.
    member_scores_ : ndarray of shape (n_members,)
        Each member's own score. NaN if it is "drop", or if racing dropped it.
    member_folds_ : ndarray of shape (n_members,)
        The number of folds that each member completed. 0 without cross-validation.
    member_costs_ : ndarray of shape (n_members,)
        Each member's cost. Only with `member_costs`.
    pareto_front_ : pandas.DataFrame
        The ensembles within the limits on size and cost that are better than every cheaper
        one. Only with `member_costs`.
    feature_importances_ : ndarray of shape (n_features,)
        The weighted mean of the selected members' importances. Not for a precomputed pool.
    n_evaluations_ : int
        The number of subsets scored, or ruled out by an upper bound.
    n_features_in_ : int
        The number of columns of X, if it is a table.
    feature_names_in_ : ndarray of str of shape (n_features,)
        The column names of X, if they are all strings.

    See Also
    --------
    AntColonyEnsembleRegressor : The same objective, for larger pools.

    Examples
    --------
    >>> from skdasde import ExhaustiveEnsembleRegressor
    >>> y = [1, 2, 3]
    >>> X = [[0, 2, 9], [1, 3, 9], [2, 4, 9]]
    >>> regressor = ExhaustiveEnsembleRegressor("precomputed", scoring="r2").fit(X, y)
    >>> regressor.support_
    array([ True,  True, False])
    >>> regressor.predict([[4, 6, 9]], return_std=True)
    (array([5.]), array([1.]))
    """

    _search_type = ExhaustiveSearch

    def __init__(
        self,
        estimators: Any,
        *,
        combiner: str = "mean",
        scoring: str | Scorer | None = "auto",
        min_size: int = 1,
        max_size: int | None = None,
        cv: Any = "auto",
        final_estimator: Any = "auto",
        n_top: int = 10,
        racing: str | bool = False,
        member_costs: Any = None,
        max_cost: float | None = None,
        max_subsets: str | int = "auto",
        memory: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimators = estimators
        self.combiner = combiner
        self.scoring = scoring
        self.min_size = min_size
        self.max_size = max_size
        self.cv = cv
        self.final_estimator = final_estimator
        self.n_top = n_top
        self.racing = racing
        self.member_costs = member_costs
        self.max_cost = max_cost
        self.max_subsets = max_subsets
        self.memory = memory
        self.n_jobs = n_jobs
        self.verbose = verbose


class AntColonyEnsembleRegressor(BaseRegressorEnsemble):
    """Search a pool of regressors for its best subset, with an ant colony.

    Parameters
    ----------
    estimators : list, forest or "precomputed"
        A list of regressors, of ``(name, regressor)`` pairs as from :func:`make_pool`, or
        of ``(name, regressor, columns)`` with columns as in ``ColumnTransformer``. They
        are all fitted or all unfitted, apart from any ``FrozenEstimator``, and "drop"
        disables one. Or a fitted forest or bagging regressor, whose members are the pool.
        With "precomputed", X holds the members' predictions, as (n_samples, n_members).
    combiner : {"mean", "median"}, default="mean"
        The rule that combines the members.
    scoring : str, callable or None, default="auto"
        Any scikit-learn scorer; None is R². "auto" is minus the mean squared error, with
        outliers clipped if every member is robust, or else the pinball loss of a quantile
        that every member estimates. Its objective favors larger ensembles when samples are
        few, and counts members with identical predictions once.
    min_size : int, default=1
        The minimum number of selected members.
    max_size : int, default=None
        The maximum number of selected members. None, or more than the pool, is no limit.
    cv : "auto", "prefit", int, splitter or iterable, default="auto"
        "prefit" uses the members as they are. Folds select on out-of-fold predictions of
        clones, and then fit the selected ones on all samples. An integer means the
        :ref:`default folds <default-folds>`. "auto" is 5 for an unfitted pool, and
        otherwise "prefit" with a check that the members were not trained on these samples.
    final_estimator : "auto", regressor or None, default="auto"
        The step from the selected members' predictions to the ensemble's. None is the
        plain vote. "auto" learns convex weights for the members and their median, if
        `combiner` is "mean" and `scoring` is "auto", "r2", or the name of the squared
        error, its root or the absolute error; otherwise it is None. A regressor is fitted
        on the members' predictions.
    n_top : int, default=10
        The number of ensembles in `results_`.
    racing : "auto" or bool, default="auto"
        Whether to drop, after each fold, the unfitted members that are least likely to
        improve the ensemble, which saves their remaining fits. "auto" races 20 or more
        such members with the default `scoring` and `combiner`, and up to 10 folds that
        resemble each other; see :ref:`racing`.
    member_costs : str, number, sequence, dict or None, default=None
        What each member costs: one number for all, or one for each, in order or by name.
        Or a measurement: "latency" (seconds for one sample), "predict_time" (seconds per
        sample of a batch) or "model_size" (pickled bytes). A measurement first fits each
        unfitted member on all samples.
    max_cost : float, default=None
        The maximum sum of the selected members' costs. None is no limit.
    n_ants : int, default=16
        The number of subsets built in each iteration.
    max_iter : int, default=300
        The maximum number of iterations.
    alpha : float, default=1.0
        The exponent of the pheromone. At 0 the ants ignore it.
    beta : float, default=0.5
        The exponent of the heuristic. At 0 the ants ignore it.
    evaporation_rate : float, default=0.2
        The fraction of each trail that an iteration replaces, from 0 to 1.
    heuristic : {"both", "score", "diversity"}, default="both"
        What makes an ant prefer a member: its own score, how much its errors differ from
        those of the members already added, or both.
    local_search : bool, default=True
        Whether to improve the best ants by adding, dropping and swapping members.
    n_iter_no_change : int, "auto" or None, default="auto"
        Stop after this many iterations without a better subset. "auto" is 100 without
        local search. With it, it falls from 45 for small pools to 15 for large ones, and
        is 5 for the squared error of a mean, which has few local optima.
    max_time : float, default=None
        Seconds from the start of `fit`, after which the search returns its best subset so
        far. The members' own fits and predictions always finish.
    memory : str, path or joblib.Memory, default=None
        Where to cache the members' fits and out-of-fold predictions, so that another
        search on the same samples fits no member again.
    n_jobs : int, default=None
        The number of joblib workers. It does not affect the result.
    random_state : int, RandomState or None, default=None
        Seeds the ants, and a `cv` splitter that shuffles without a seed of its own.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    support_ : ndarray of bool of shape (n_members,)
        The mask of the selected members.
    estimators_ : list of regressors
        The selected members, fitted. Empty for a precomputed pool.
    named_estimators_ : Bunch
        The selected members, by name.
    final_estimator_ : regressor or None
        The fitted clone of `final_estimator`, if that is an estimator.
    weights_ : ndarray of shape (n_selected,)
        The selected members' weights. With the median's weight, they sum to 1.
    correction_ : dict or None
        The learned "median_weight", or None if no weights were learned.
    best_score_ : float
        The plain vote's score on the selection samples, before any final step. It is
        optimistic, since the search maximized it.
    results_ : pandas.DataFrame
        The best ensembles that the search found, best first.
    member_scores_ : ndarray of shape (n_members,)
        Each member's own score. NaN if it is "drop", or if racing dropped it.
    member_folds_ : ndarray of shape (n_members,)
        The number of folds that each member completed. 0 without cross-validation.
    member_costs_ : ndarray of shape (n_members,)
        Each member's cost. Only with `member_costs`.
    pareto_front_ : pandas.DataFrame
        The ensembles within the limits on size and cost that are better than every cheaper
        one, among those that the search found. Only with `member_costs`.
    feature_importances_ : ndarray of shape (n_features,)
        The weighted mean of the selected members' importances. Not for a precomputed pool.
    n_evaluations_ : int
        The number of distinct subsets scored, or ruled out by a bound or an approximation.
    pheromone_ : ndarray of shape (n_members,)
        The fraction of each member's final trail that favors selecting it.
    history_ : pandas.DataFrame
        The colony's statistics for each iteration.
    n_iter_ : int
        The number of iterations run.
    n_features_in_ : int
        The number of columns of X, if it is a table.
    feature_names_in_ : ndarray of str of shape (n_features,)
        The column names of X, if they are all strings.

    See Also
    --------
    ExhaustiveEnsembleRegressor : The exact search, for small pools.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.ensemble import RandomForestRegressor
    >>> from skdasde import AntColonyEnsembleRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> forest = RandomForestRegressor(random_state=0).fit(X[::2], y[::2])
    >>> regressor = AntColonyEnsembleRegressor(forest, max_size=7, random_state=0)
    >>> len(regressor.fit(X[1::2], y[1::2]).estimators_)
    7
    """

    _search_type = AntColonySearch

    def __init__(
        self,
        estimators: Any,
        *,
        combiner: str = "mean",
        scoring: str | Scorer | None = "auto",
        min_size: int = 1,
        max_size: int | None = None,
        cv: Any = "auto",
        final_estimator: Any = "auto",
        n_top: int = 10,
        racing: str | bool = "auto",
        member_costs: Any = None,
        max_cost: float | None = None,
        n_ants: int = 16,
        max_iter: int = 300,
        alpha: float = 1.0,
        beta: float = 0.5,
        evaporation_rate: float = 0.2,
        heuristic: str = "both",
        local_search: bool = True,
        n_iter_no_change: int | str | None = "auto",
        max_time: float | None = None,
        memory: Any = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimators = estimators
        self.combiner = combiner
        self.scoring = scoring
        self.min_size = min_size
        self.max_size = max_size
        self.cv = cv
        self.final_estimator = final_estimator
        self.n_top = n_top
        self.racing = racing
        self.member_costs = member_costs
        self.max_cost = max_cost
        self.n_ants = n_ants
        self.max_iter = max_iter
        self.alpha = alpha
        self.beta = beta
        self.evaporation_rate = evaporation_rate
        self.heuristic = heuristic
        self.local_search = local_search
        self.n_iter_no_change = n_iter_no_change
        self.max_time = max_time
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    history_ = property(make_history_frame)
