"""The two ensemble selectors for classification, and their base class."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from .._metrics import (
    METRICS,
    Metric,
    Scorer,
    ScorerSpec,
    get_default_score_name,
    resolve_scoring,
)
from .._utils.validation import check_number, check_option
from ._base import BaseEnsemble, make_history_frame
from ._combiners import COMBINERS
from ._declared_loss import apply_class_weights, find_common_class_weights
from ._objective import check_measures
from ._outputs import MemberPredictions, ResponseMethod
from ._pool import find_prefit_estimators
from ._pool.base import ValidationSet
from ._report import compute_classification_report
from ._selection import AntColonySearch, ExhaustiveSearch
from ._targets import TargetInfo, infer_classes


class BaseClassifierEnsemble(ClassifierMixin, BaseEnsemble):
    diversity: str | list[str] | None
    min_score: str | float | None
    pos_label: Hashable

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the ensemble's probabilities, of shape (n_samples, n_classes).

        Only the selected members are called.
        """
        return self._predict_combined(
            X, self._get_member_methods(), self._combine_proba
        )

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each sample; the first, in a tie.

        With an estimator as `final_estimator`, return the result of its ``predict``.
        """
        indices = self._predict_combined(
            X, self._get_member_methods(), self._combine_labels
        )
        return self.classes_[indices]

    def member_outputs(self, X: Any) -> np.ndarray:
        """Return the members' probabilities, of shape (n_samples, n_selected, n_classes)."""
        return self._predict_selected(X).expand_classes().transpose(2, 0, 1).copy()

    def _get_member_methods(self) -> ResponseMethod:
        self._check_is_fitted()
        if self.final_estimator_ is None:
            return self._get_combiner_methods()
        return ResponseMethod.PREDICT_PROBA

    def _combine_proba(self, predictions: MemberPredictions) -> np.ndarray:
        return self._combine_members(predictions).table[0].T.copy()

    def _combine_labels(self, predictions: MemberPredictions) -> np.ndarray:
        return self._combine_members(predictions, ResponseMethod.PREDICT).get_labels()[
            0
        ]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("combiner", self.combiner, COMBINERS)
        check_measures(self.diversity)
        check_number("min_score", self.min_score, also=["best_member", None])

    def _get_measures(self) -> list[str]:
        return check_measures(self.diversity)

    def _infer_target_info(self, y: np.ndarray) -> TargetInfo:
        prefit_estimators = find_prefit_estimators(self.estimators, self.cv)
        target_info = infer_classes(y, prefit_estimators, self.pos_label)
        self.classes_ = target_info.classes
        return target_info

    def _get_score_name(self) -> str | Scorer:
        if self.scoring == "auto":
            return "neg_brier_score"
        return self.scoring or get_default_score_name(classifier=True)

    def _resolve_scoring(self) -> ScorerSpec:
        name, target_info = self._get_score_name(), self._pool.target_info
        scorer_spec = resolve_scoring(name, classifier=True)
        if len(self.classes_) == 2 and scorer_spec.uses_pos_label:
            index = target_info.require_positive_index(f"scoring={self.scoring!r}")
            return resolve_scoring(
                name, classifier=True, pos_label=self.classes_[index]
            )
        scorer_spec.check_classes(self.scoring, len(self.classes_))
        return scorer_spec

    def _get_weighting_metric(self, scorer_spec: ScorerSpec) -> Metric | None:
        return METRICS["neg_log_loss"] if self.scoring == "auto" else scorer_spec.metric

    def _apply_declared_loss(self, validation: ValidationSet) -> ValidationSet:
        totals = validation.targets.sum_class_weights()
        weights = find_common_class_weights(self._list_members(), self.classes_, totals)
        return (
            validation if weights is None else apply_class_weights(validation, weights)
        )

    def _compute_report(
        self, ensembles: list[MemberPredictions], y: np.ndarray
    ) -> dict[str, np.ndarray]:
        target_info = self._pool.target_info
        if len(self.classes_) == 2:
            target_info.require_positive_index("report")
        return compute_classification_report(ensembles, target_info.make_targets(y))


class ExhaustiveEnsembleSelector(BaseClassifierEnsemble):
    """Find the best subset of a pool of classifiers, by considering every one.

    It suits pools of up to about 30 members, or larger ones with a small `max_size`.

    Parameters
    ----------
    estimators : list, forest or "precomputed"
        A list of classifiers, of ``(name, classifier)`` pairs as from :func:`make_pool`, or
        of ``(name, classifier, columns)`` with columns as in ``ColumnTransformer``. They
        are all fitted or all unfitted, apart from any ``FrozenEstimator``, and "drop"
        disables one. Or a fitted forest or bagging classifier, whose members are the pool.
        With "precomputed", X holds the members' predictions: (n_samples, n_members) labels
        or probabilities of `pos_label`, or (n_samples, n_members, n_classes).
    combiner : str, default="mean"
        The rule that combines the members; see :func:`combine_probabilities`.
    scoring : str, callable or None, default="auto"
        Any scikit-learn scorer; None is accuracy. "auto" is the Brier score, with class
        weights if every member declares them. Its objective favors larger ensembles when
        samples are few, and counts members with identical predictions once.
    diversity : str or list of str, default=None
        Maximize this standardized measure, or the mean of several, instead of the score;
        see :func:`ensemble_diversity`.
    min_score : "best_member", float or None, default="best_member"
        With `diversity`, the score that an ensemble must exceed.
    min_size : int, default=1
        The minimum number of selected members.
    max_size : int, default=None
        The maximum number of selected members. None, or more than the pool, is no limit.
    cv : "auto", "prefit", int, splitter or iterable, default="auto"
        "prefit" uses the members as they are. Folds select on out-of-fold predictions of
        clones, and then fit the selected ones on all samples. "auto" is 5 folds for an
        unfitted pool, and otherwise "prefit" with a check that the members were not
        trained on these samples.
    final_estimator : "auto", classifier or None, default="auto"
        The step from the selected members' predictions to the ensemble's. None is the
        plain vote. "auto" learns convex weights and a temperature if `combiner` is "mean",
        there is no `diversity`, and `scoring` is "auto", "neg_brier_score" or
        "neg_log_loss"; otherwise it is None. A classifier is fitted on the members'
        probabilities, and replaces `combiner` in `predict`.
    pos_label : label, default=None
        The positive one of two classes, for a table of probabilities, `report`, and scores
        such as F1. Those require it unless the labels are 0/1, -1/1 or booleans.
    n_top : int, default=10
        The number of ensembles in `results_`.
    racing : "auto" or bool, default=False
        Whether to drop, after each fold, the unfitted members that are least likely to
        improve the ensemble, which saves their remaining fits. "auto" races 20 or more
        such members with the default `scoring` and `combiner`, no `diversity`, and up to
        10 folds that have enough samples of each class; see :ref:`racing`.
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
    estimators_ : list of classifiers
        The selected members, fitted. Empty for a precomputed pool.
    named_estimators_ : Bunch
        The selected members, by name.
    final_estimator_ : classifier or None
        The fitted clone of `final_estimator`, if that is an estimator.
    weights_ : ndarray of shape (n_selected,)
        The selected members' weights, which sum to 1. They are equal unless learned.
    correction_ : dict or None
        The learned "temperature", and the "smoothing" that is added to each probability
        before it. None if no weights were learned.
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
    classes_ : ndarray of shape (n_classes,)
        The classes of y and of the fitted members.
    n_features_in_ : int
        The number of columns of X, if it is a table.
    feature_names_in_ : ndarray of str of shape (n_features,)
        The column names of X, if they are all strings.

    See Also
    --------
    AntColonyEnsembleSelector : The same objective, for larger pools.

    Notes
    -----
    Equal objectives are ordered by Brier score, then fewer members, then member
    order. Memory does not grow with the number of subsets.

    References
    ----------
    G. Pino Acosta, "Herramienta Computacional DASDE para aplicaciones
    quimio-bioinformática usando Optimización de Colonias de Hormigas en la
    construcción de multiclasificadores", Universidad Central "Marta Abreu" de Las
    Villas, 2016.

    Examples
    --------
    >>> from skdasde import ExhaustiveEnsembleSelector
    >>> y = [1, 1, 1, 0, 0]
    >>> X = [[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]]
    >>> selector = ExhaustiveEnsembleSelector("precomputed", scoring="accuracy")
    >>> selector.fit(X, y).support_
    array([ True,  True,  True, False])
    >>> selector.best_score_, float(selector.member_scores_.max())
    (1.0, 0.8)
    """

    _search_type = ExhaustiveSearch

    def __init__(
        self,
        estimators: Any,
        *,
        combiner: str = "mean",
        scoring: str | Scorer | None = "auto",
        diversity: str | list[str] | None = None,
        min_score: str | float | None = "best_member",
        min_size: int = 1,
        max_size: int | None = None,
        cv: Any = "auto",
        final_estimator: Any = "auto",
        pos_label: Hashable = None,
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
        self.diversity = diversity
        self.min_score = min_score
        self.min_size = min_size
        self.max_size = max_size
        self.cv = cv
        self.final_estimator = final_estimator
        self.pos_label = pos_label
        self.n_top = n_top
        self.racing = racing
        self.member_costs = member_costs
        self.max_cost = max_cost
        self.max_subsets = max_subsets
        self.memory = memory
        self.n_jobs = n_jobs
        self.verbose = verbose


class AntColonyEnsembleSelector(BaseClassifierEnsemble):
    """Search a pool of classifiers for its best subset, with an ant colony.

    A Max-Min Ant System with local search, for pools of any size. The best single
    member and the greedy forward solution are always among its candidates. On a large
    pool, log loss, ROC AUC and average precision steer both by close approximations;
    the reported scores are exact.

    Parameters
    ----------
    estimators : list, forest or "precomputed"
        A list of classifiers, of ``(name, classifier)`` pairs as from :func:`make_pool`, or
        of ``(name, classifier, columns)`` with columns as in ``ColumnTransformer``. They
        are all fitted or all unfitted, apart from any ``FrozenEstimator``, and "drop"
        disables one. Or a fitted forest or bagging classifier, whose members are the pool.
        With "precomputed", X holds the members' predictions: (n_samples, n_members) labels
        or probabilities of `pos_label`, or (n_samples, n_members, n_classes).
    combiner : str, default="mean"
        The rule that combines the members; see :func:`combine_probabilities`.
    scoring : str, callable or None, default="auto"
        Any scikit-learn scorer; None is accuracy. "auto" is the Brier score, with class
        weights if every member declares them. Its objective favors larger ensembles when
        samples are few, and counts members with identical predictions once.
    diversity : str or list of str, default=None
        Maximize this standardized measure, or the mean of several, instead of the score;
        see :func:`ensemble_diversity`.
    min_score : "best_member", float or None, default="best_member"
        With `diversity`, the score that an ensemble must exceed.
    min_size : int, default=1
        The minimum number of selected members.
    max_size : int, default=None
        The maximum number of selected members. None, or more than the pool, is no limit.
    cv : "auto", "prefit", int, splitter or iterable, default="auto"
        "prefit" uses the members as they are. Folds select on out-of-fold predictions of
        clones, and then fit the selected ones on all samples. "auto" is 5 folds for an
        unfitted pool, and otherwise "prefit" with a check that the members were not
        trained on these samples.
    final_estimator : "auto", classifier or None, default="auto"
        The step from the selected members' predictions to the ensemble's. None is the
        plain vote. "auto" learns convex weights and a temperature if `combiner` is "mean",
        there is no `diversity`, and `scoring` is "auto", "neg_brier_score" or
        "neg_log_loss"; otherwise it is None. A classifier is fitted on the members'
        probabilities, and replaces `combiner` in `predict`.
    pos_label : label, default=None
        The positive one of two classes, for a table of probabilities, `report`, and scores
        such as F1. Those require it unless the labels are 0/1, -1/1 or booleans.
    n_top : int, default=10
        The number of ensembles in `results_`.
    racing : "auto" or bool, default="auto"
        Whether to drop, after each fold, the unfitted members that are least likely to
        improve the ensemble, which saves their remaining fits. "auto" races 20 or more
        such members with the default `scoring` and `combiner`, no `diversity`, and up to
        10 folds that have enough samples of each class; see :ref:`racing`.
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
        local search. With it, it falls from 45 for small pools to 15 for large ones. It is
        5 for the Brier score of a mean, which has few local optima, and 3 where
        approximations steer the search; gains under 0.0002 then do not count.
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
    estimators_ : list of classifiers
        The selected members, fitted. Empty for a precomputed pool.
    named_estimators_ : Bunch
        The selected members, by name.
    final_estimator_ : classifier or None
        The fitted clone of `final_estimator`, if that is an estimator.
    weights_ : ndarray of shape (n_selected,)
        The selected members' weights, which sum to 1. They are equal unless learned.
    correction_ : dict or None
        The learned "temperature", and the "smoothing" that is added to each probability
        before it. None if no weights were learned.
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
    classes_ : ndarray of shape (n_classes,)
        The classes of y and of the fitted members.
    n_features_in_ : int
        The number of columns of X, if it is a table.
    feature_names_in_ : ndarray of str of shape (n_features,)
        The column names of X, if they are all strings.

    See Also
    --------
    ExhaustiveEnsembleSelector : The exact search, for small pools.

    References
    ----------
    T. Stützle and H. H. Hoos, "MAX-MIN Ant System", 2000.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from skdasde import AntColonyEnsembleSelector
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> forest = RandomForestClassifier(random_state=0).fit(X[::2], y[::2])
    >>> selector = AntColonyEnsembleSelector(forest, max_size=7, random_state=0)
    >>> len(selector.fit(X[1::2], y[1::2]).estimators_)
    7
    """

    _search_type = AntColonySearch

    def __init__(
        self,
        estimators: Any,
        *,
        combiner: str = "mean",
        scoring: str | Scorer | None = "auto",
        diversity: str | list[str] | None = None,
        min_score: str | float | None = "best_member",
        min_size: int = 1,
        max_size: int | None = None,
        cv: Any = "auto",
        final_estimator: Any = "auto",
        pos_label: Hashable = None,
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
        self.diversity = diversity
        self.min_score = min_score
        self.min_size = min_size
        self.max_size = max_size
        self.cv = cv
        self.final_estimator = final_estimator
        self.pos_label = pos_label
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
