"""The importance estimator."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._utils.base import TrainingData
from .._utils.validation import check_number, warn_user
from .._utils.warning_scope import warn_once
from ._base import BaseCoveringEstimator, MemoryLike, Seed
from ._designs import EMPTY_DESIGN, Design, make_covering_design, make_separating_design
from ._effects import Effects
from ._evaluator import GroupEvaluator, SearchDeadline
from ._experiment import Experiment, select_settings
from ._groups import ColumnKeys, FeatureGroups, find_column_indices
from ._problem import CHOICE, EFFECT, Scoring
from ._relevance import RelevanceAnalysis
from ._search.strategy import needs_sparse_design
from ._threshold import (
    find_relevant_groups,
    find_significant_effects,
    select_within_limits,
)
from ._uncertainty import (
    Observations,
    PairRegression,
    count_reliable_groups,
    fit_reliable_pairs,
)

DEPENDENT_ROWS = (
    "Adjacent samples look dependent, which makes pvalues_ too small and lets noise pass "
    "max_fdr. Pass groups if they are replicates or series of compounds, or "
    "cv=TimeSeriesSplit() if they are in time order."
)


@dataclass(frozen=True)
class ImportanceSettings:
    # With more groups, least squares takes too much time and memory.
    max_groups: int = 5000
    # The relevance test's forest, and its shadows of each feature.
    n_trees: int = 256
    n_shadows: int = 20


IMPORTANCE = ImportanceSettings()


class CAVariableImportance(BaseCoveringEstimator):
    """Rank features by what including each one does to a model's score.

    Each row of a covering array is a subset, scored by cross-validation. A feature's
    effect is the least-squares gain from its presence, which estimates its Banzhaf
    value: its mean contribution over all subsets of the others. A separate test, which
    does not use the model, gives each feature a p-value for being related to the target.

    Parameters
    ----------
    estimator : classifier or regressor
        The model that is cross-validated on each subset. It may be a pipeline.
    strength : int or "auto", default="auto"
        From 1 to 6. "auto" takes an orthogonal array that separates the effects, with
        about twice as many rows as features, and at least 128. Past 64 features it takes
        subsets of about 12 to 24, and an effect is the gain in such a subset. Later
        rounds refine the leading effects, in subsets of those features. A model that must
        be refitted then scores each on one fold, with fewer trees if it has them, and the
        effects describe that smaller model.
    incremental : bool, default=False
        Whether to use an array that starts with those of lower strengths.
    scoring : str, callable or None, default="auto"
        Any scikit-learn scorer. "auto" is ROC AUC for a classifier (balanced accuracy
        if it gives only labels), and the mean absolute error for a regressor. With
        several targets, each one's error is relative to its mean absolute deviation.
    cv : int, splitter or iterable, default=5
        The splits that all subsets share. An integer means the
        :ref:`default folds <default-folds>`, which keep each of any `groups` whole.
    threshold : float or "auto", default="auto"
        `transform` keeps the features or groups whose effect is above this, and
        always at least one. "auto" keeps those with ``qvalues_ <= max_fdr``, and warns
        if there are none. It adds the effects above two standard errors if the model
        scores clearly better on all features or, up to 64 features, with that addition.
        With `max_features`, "auto" is 0.
    max_fdr : float or None, default=0.1
        The false discovery rate of the relevance test: the expected fraction of noise
        among the features that pass it. It must be above 0 and below 1. None skips the
        test, and ``threshold="auto"`` then keeps the effects above two standard errors,
        or above 0 where the errors are infinite.
    max_features : int, default=None
        The maximum number of columns that `transform` keeps. It does not affect the
        effects.
    feature_groups : list of lists, default=None
        Disjoint groups of column names or indices. Each group has one effect, and is
        kept or dropped whole.
    always_keep : list, default=None
        Names or indices of columns that are in every subset, with their groups. Their
        effect is 0, and `transform` keeps them.
    memory : str, path or joblib.Memory, default=None
        Where to cache scores, so that a run can resume. It needs an integer
        `random_state`.
    error_score : float or "raise", default=np.nan
        What `cv_results_` shows for a fold that fails. The effects omit such a subset.
    n_jobs : int, default=None
        The number of joblib workers. It does not affect the result.
    random_state : int, RandomState or None, default=None
        Seeds the design, and any splitter or model that has no seed of its own.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    effects_ : ndarray of shape (n_features,)
        The signed gain in score. A group's columns share its effect equally. It is NaN
        for a column that was excluded, because the model fails on its missing or
        non-numeric values.
    effects_se_ : ndarray of shape (n_features,)
        The standard error, from how an effect varies between folds and between subsets.
        It is infinite where it cannot be estimated, as with one split or a pooled score.
    pvalues_ : ndarray of shape (n_features,)
        The p-values of the null hypothesis that a feature is unrelated to the target.
        They are conservative, and never 0. A group's columns have the group's value. It
        is NaN for an excluded column, for free text, and with ``max_fdr=None``.
    qvalues_ : ndarray of shape (n_features,)
        The p-values after Benjamini and Hochberg's adjustment: the lowest `max_fdr` at
        which each feature passes.
    ranking_ : ndarray of int of shape (n_features,)
        Each column's rank by effect, 1 being the best.
    feature_importances_ : ndarray of shape (n_features,)
        The positive effects, scaled to sum to 1.
    support_ : ndarray of bool of shape (n_features,)
        The columns that `transform` keeps.
    cv_results_ : dict
        Columns for `pandas.DataFrame`, with a row for each subset: `subset` (a list of
        masks), `stage` ("array", "halving" or "pairs"), `mean_test_score`,
        `std_test_score` and `split<i>_test_score`. A screened subset has NaN for the folds
        that did not score it, and its mean is over the others.
    covering_array_ : ndarray of bool
        The array, with a column for each feature or group that is not always kept.
    strength_ : int
        The strength of `covering_array_`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        The column names of X, if they are all strings.

    See Also
    --------
    CoveringArrayFeatureSelector : Search for the best subset.
    subset_effects : The same effects, from any wrapper's log.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> from skdasde import CAVariableImportance
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ranker = CAVariableImportance(LinearRegression(), max_features=2, random_state=0)
    >>> ranker.fit(X, y).get_feature_names_out().tolist()
    ['bmi', 's5']
    """

    def __init__(
        self,
        estimator: Any,
        *,
        strength: int | str = "auto",
        incremental: bool = False,
        scoring: Scoring = "auto",
        cv: Any = 5,
        threshold: float | str = "auto",
        max_fdr: float | None = 0.1,
        max_features: int | None = None,
        feature_groups: Iterable[ColumnKeys] | None = None,
        always_keep: ColumnKeys | None = None,
        memory: MemoryLike = None,
        error_score: float | str = np.nan,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.strength = strength
        self.incremental = incremental
        self.scoring = scoring
        self.cv = cv
        self.threshold = threshold
        self.max_fdr = max_fdr
        self.max_features = max_features
        self.feature_groups = feature_groups
        self.always_keep = always_keep
        self.memory = memory
        self.error_score = error_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.threshold not in (-np.inf, np.inf):
            check_number("threshold", self.threshold, also=["auto"])
        max_fdr = self.max_fdr
        if max_fdr is not None and not (
            isinstance(max_fdr, Real) and 0 < float(max_fdr) < 1
        ):
            raise ValueError(
                f"max_fdr must be a number above 0 and below 1, or None, got {max_fdr!r}."
            )

    def _select_groups(
        self,
        evaluator: GroupEvaluator,
        data: TrainingData,
        deadline: SearchDeadline,
        rng: np.random.Generator,
    ) -> np.ndarray:
        limited_groups = evaluator.groups  # max_features applies only to `transform`.
        groups = FeatureGroups(limited_groups.group_indices)
        self._group_indices = groups.group_indices
        self._criterion = EFFECT if EFFECT in evaluator.cv.spec.scorers else CHOICE
        self._is_default_design = self.strength == "auto"
        if self._is_default_design and groups.count > IMPORTANCE.max_groups:
            raise ValueError(
                f"Separating {groups.count:,} effects takes {2 * groups.count:,} subsets, "
                f"and the limit is {IMPORTANCE.max_groups:,} features. Use feature_groups, "
                "filter the features first, or pass a strength for approximate effects."
            )
        evaluator = replace(evaluator, groups=groups, criterion=self._criterion)
        priors = np.zeros(groups.count)
        self.pvalues_, self.qvalues_ = np.full((2, self.n_features_in_), np.nan)
        if self.max_fdr is not None:
            analysis = RelevanceAnalysis(
                evaluator.cv.spec, data, groups, rng.spawn(1)[0]
            )
            relevance = analysis.test_groups(IMPORTANCE.n_trees, IMPORTANCE.n_shadows)
            priors = relevance.importances[: groups.count]
            self.pvalues_ = analysis.to_column_values(relevance.pvalues)
            self.qvalues_ = analysis.to_column_values(relevance.qvalues)
            if analysis.has_undeclared_dependence():
                warn_once(DEPENDENT_ROWS)

        is_automatic = self._is_default_design and not self.incremental
        is_sparse = is_automatic and needs_sparse_design(evaluator)
        is_screened = is_sparse and not evaluator.cv.has_solver
        settings = select_settings(evaluator)
        context = evaluator.use_fewer_trees() if is_screened else nullcontext(evaluator)
        with context as evaluator:
            experiment = Experiment(evaluator, is_screened=is_screened)
            if is_sparse:
                result, design = experiment.run_sparse_design(settings, priors, rng)
                entries = experiment.history.find_array_entries()
            else:
                design = self._make_dense_design(groups.count, rng)
                result, entries = experiment.run_dense_design(design)
            self._store_results(experiment, design, result, entries)

            if not isinstance(self.threshold, str):
                is_eligible = result.effects > self.threshold
            elif self.max_features is not None:
                is_eligible = result.effects > 0
            elif self.max_fdr is None:
                is_eligible = find_significant_effects(result)
            else:
                is_eligible = find_relevant_groups(
                    evaluator, analysis, relevance, result, self.max_fdr
                )
                if groups.count and not is_eligible.any():
                    self._warn_about_no_relevance(groups)
        return select_within_limits(limited_groups, result.effects, is_eligible)

    def _make_dense_design(self, n_groups: int, rng: np.random.Generator) -> Design:
        if not n_groups:
            return EMPTY_DESIGN
        if self.strength == "auto":
            design = make_separating_design(n_groups, self.incremental)
        else:
            design = make_covering_design(n_groups, self.strength, self.incremental)
        return design.shuffle_columns(rng)

    def _store_results(
        self,
        experiment: Experiment,
        design: Design,
        result: Effects,
        entries: np.ndarray,
    ) -> None:
        """Set the attributes, and store what `interaction_effects` needs."""
        groups = experiment.evaluator.groups
        self._split_indices = experiment.split_indices
        self._variance_factor = experiment.variance_factor
        self._array_entries = entries
        self.cv_results_ = experiment.evaluator.make_cv_results(experiment.history)
        self.covering_array_ = design.array
        self.strength_ = design.strength
        self._set_importances(groups, result.effects)
        self.effects_ = groups.divide_among_columns(result.effects)
        self.effects_se_ = groups.divide_among_columns(result.standard_errors)
        self.ranking_ = np.argsort(np.argsort(-self.effects_, kind="stable")) + 1

    def _warn_about_no_relevance(self, groups: FeatureGroups) -> None:
        kept = "always_keep" if groups.n_kept else "the top-ranked one"
        warn_user(
            f"No feature is relevant at max_fdr={self.max_fdr}, so transform keeps only "
            f"{kept}."
        )

    def interaction_effects(
        self, features: ColumnKeys | None = None, *, return_se: bool = False
    ) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
        """Estimate what pairs of features add to their separate effects.

        It uses the stored scores, and fits no model. Interactions of the omitted features
        can bias the requested ones.

        Parameters
        ----------
        features : list, default=None
            Column names or indices. By default, as many of the top features as the
            design determines reliably. A column stands for its whole group.
        return_se : bool, default=False
            Whether to return the standard errors too.

        Returns
        -------
        effects : pandas.DataFrame
            Symmetric, with a zero diagonal. Positive values mark complementary features,
            and negative values redundant ones.
        standard_errors : pandas.DataFrame
            Only with `return_se`. Like `effects_se_`, they include the variation between
            data sets.

        Raises
        ------
        ValueError
            If a pair's standard error is at least twice that in an orthogonal design.
            This is never raised by default, nor for two features under
            ``strength="auto"``: an unidentified pair then has the effect 0 and an
            infinite standard error.
        """
        check_is_fitted(self)
        indices, first_columns = np.unique(self._group_indices, return_index=True)
        first_columns = first_columns[indices >= 0]
        designs = self._load_observations(first_columns)
        if features is None:
            order = np.argsort(self.ranking_[first_columns])
            n_reliable = count_reliable_groups(designs[0], order)
            columns = first_columns[order[:n_reliable]].tolist()
        else:
            columns = find_column_indices(
                "features", features, self._columns, self.n_features_in_
            )
        all_names = self._get_candidate_names()
        names = [all_names[column] for column in columns]
        paired = self._group_indices[columns]
        if (paired < 0).any() or len(set(paired)) < len(paired):
            raise ValueError(
                f"The subsets cannot identify the pairs of {names}, since one of them is "
                "always kept or excluded, or two are in one group."
            )
        regressions = (fit_reliable_pairs(design, paired) for design in designs)
        regression = next(filter(None, regressions), None)
        is_single_pair = self._is_default_design and len(paired) <= 2
        if regression is None and features is not None and not is_single_pair:
            raise ValueError(
                f"The {len(self._array_entries)} subsets cannot identify the pairs of "
                f"{names} reliably. Pass fewer features, or raise the strength."
            )
        regression = regression or PairRegression(designs[-1], paired)
        matrices = regression.estimate_effects()
        effects, errors = (pd.DataFrame(matrix, names, names) for matrix in matrices)
        return (effects, errors) if return_se else effects

    def _load_observations(self, first_columns: np.ndarray) -> list[Observations]:
        """Return the scores of the design for pairs, if any, and then of the array."""
        results = self.cv_results_
        masks = np.asarray(results["subset"])[:, first_columns]
        means = np.asarray(results["mean_test_score"])
        split_scores = np.column_stack(
            [results[f"split{i}_test_score"] for i in self._split_indices]
        )
        is_pair = (results["stage"] == "pairs") & np.isfinite(means)
        entry_sets = [np.flatnonzero(is_pair)] if is_pair.any() else []
        return [
            Observations(
                masks[entries],
                means[entries],
                split_scores[entries],
                self._variance_factor,
            )
            for entries in [*entry_sets, self._array_entries]
        ]
