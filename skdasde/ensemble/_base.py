"""The base class of the four ensemble estimators."""

from abc import abstractmethod
from collections.abc import Hashable
from copy import copy
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter

from .._metrics import Metric, Scorer, ScorerSpec, check_scoring
from .._utils.base import SELECTED, ComparedModel, SubsetSearch, TrainingData
from .._utils.dataframes import count_samples
from .._utils.estimators import copy_estimator, has_tags, is_estimator
from .._utils.progress import ProgressBar
from .._utils.routing import Consumers, Params, make_router
from .._utils.validation import check_number, check_option, check_target, warn_user
from .._utils.warning_scope import deduplicate_warnings
from ._combiners import COMBINERS
from ._costs import check_cost_parameters
from ._fitting import EnsembleFitter
from ._importances import StoredImportances, average_importances
from ._outputs import ALL_INDICES, MemberPredictions, ResponseMethod
from ._pool import apply_member_params, build_pool, check_pool
from ._pool.base import Pool, Reducer, ValidationSet
from ._pool.entries import (
    clone_unfitted,
    list_active_entries,
    list_entries,
    list_entries_to_fit,
)
from ._pool.member import check_estimator_type, is_pairwise
from ._report import TrainingSketch, is_mostly_training_data, make_visual_block
from ._selection import Search, SearchResult, SelectionProblem
from ._serialization import pack_state, unpack_state
from ._targets import TargetInfo
from ._weighting import FinalStep, FinalStepFitter

# The fitted attributes that have a value for each member of the pool.
MEMBER_ATTRIBUTES = (
    "support_",
    "member_scores_",
    "member_folds_",
    "member_costs_",
    "pheromone_",
    "_accuracies",
)


class BaseEnsemble(SubsetSearch):
    """A subclass for each task implements the abstract methods.

    Each public estimator derives from one of those, and sets `_search_type`.
    """

    _search_type: ClassVar[type[Search]]

    estimators: Any
    combiner: str
    scoring: str | Scorer | None
    min_size: int
    max_size: int | None
    cv: Any
    final_estimator: Any
    n_top: int
    racing: str | bool
    member_costs: Any
    max_cost: float | None
    memory: Any
    n_jobs: int | None
    verbose: int

    # The private fitted state. It is part of the stored format; see `_serialization`.
    _pool: Pool
    _combiner: str  # As in `fit`, whatever `set_params` does later.
    _accuracies: np.ndarray  # Smoothed, for the combiners that weight members.
    _importances: StoredImportances
    _final_decision_scale: float | None
    _baseline_masks: dict[str, np.ndarray]  # Empty after `compact`.
    _baseline_steps: dict[str, dict[str, Any]]  # The fields of a FinalStep, by name.
    _training_sketch: TrainingSketch | None  # Only if `fit` fitted the members.
    _uses_member_labels: bool  # False in format 1, where a vote is the top probability.
    # The columns of the tables. The last underscore makes the next `fit` delete them.
    _results_: dict[str, np.ndarray]
    _pareto_front_: dict[str, np.ndarray]
    _history_: dict[str, np.ndarray]

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Select the ensemble.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            The members' input, or their predictions for a precomputed pool. A fitted
            pool should not have been trained on these samples.
        y : array-like of shape (n_samples,)
            The labels or target values. Samples are matched by position, not by index.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the score, the diversity and every estimator that is fitted.
        groups : array-like of shape (n_samples,), default=None
            Labels, such as scaffolds, that cross-validation keeps in one fold.
        **params : dict
            Other metadata, if metadata routing is enabled.

        Returns
        -------
        self
        """
        metadata = {"sample_weight": sample_weight, "groups": groups, **params}
        return self._fit(X, y, metadata)

    def _fit(
        self, X: Any, y: Any, metadata: Params, *, fits_baselines: bool = False
    ) -> Self:
        self._reset_fitted_state()
        with deduplicate_warnings(), ProgressBar(self.verbose) as progress:
            search = self._search_type(self)
            self._check_parameters()
            data = self._check_fit_input(X, y, dict(metadata))
            self._initialize_state(data)
            fitter = EnsembleFitter(self, search, data, progress, fits_baselines)
            return self._set_selection(*fitter.fit_selection())

    def _check_parameters(self) -> None:
        classifier = self._is_classification()
        check_scoring(self.scoring)
        check_number("min_size", self.min_size, 1, integer=True)
        check_number("max_size", self.max_size, 1, integer=True, also=[None])
        check_number("n_top", self.n_top, 1, integer=True)
        check_option("racing", self.racing, ("auto", True, False))
        check_cost_parameters(self.member_costs, self.max_cost)
        if isinstance(self.cv, str | float | int):
            check_number("cv", self.cv, 2, integer=True, also=["auto", "prefit"])
        check_pool(self.estimators, self.cv, list(vars(self)), classifier=classifier)
        if self._has_final_estimator():
            final = self.final_estimator
            check_estimator_type("final_estimator", final, classifier=classifier)

    def _check_fit_input(self, X: Any, y: Any, params: Params) -> TrainingData:
        weights, groups = params.pop("sample_weight", None), params.pop("groups", None)
        return self._check_training_data(
            X, y, sample_weight=weights, groups=groups, params=params
        )

    def _initialize_state(self, data: TrainingData) -> None:
        self._pool = build_pool(
            self.estimators, data.X, self._infer_target_info(data.y)
        )
        self._combiner = self.combiner
        self._importances = {}
        self._baseline_masks = {}
        self._baseline_steps = {}
        self._training_sketch = None
        self._uses_member_labels = True

    def _run_search(
        self,
        search: Search,
        problem: SelectionProblem,
        step_fitter: FinalStepFitter,
        progress: ProgressBar,
    ) -> SearchResult:
        return problem.run_search(search, progress)

    def _set_selection(self, mask: np.ndarray, step: FinalStep) -> Self:
        self.weights_ = step.weights
        self.correction_ = step.correction
        self.final_estimator_ = step.final_estimator
        self._final_decision_scale = step.decision_scale
        self.named_estimators_ = Bunch(
            **self._pool.get_estimators(np.flatnonzero(mask))
        )
        self.estimators_ = list(self.named_estimators_.values())
        self.support_ = mask
        return self

    # What differs between classification and regression.

    @abstractmethod
    def _infer_target_info(self, y: np.ndarray) -> TargetInfo:
        """Return the classes that the ensemble predicts, if any."""

    @abstractmethod
    def _get_score_name(self) -> str | Scorer:
        """Return `scoring`, or the scorer name that "auto" or None stands for."""

    @abstractmethod
    def _resolve_scoring(self) -> ScorerSpec:
        """Return the scorer that the search maximizes."""

    @abstractmethod
    def _apply_declared_loss(self, validation: ValidationSet) -> ValidationSet:
        """Adjust the targets to a loss that every member declares."""

    @abstractmethod
    def _compute_report(
        self, ensembles: list[MemberPredictions], y: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the columns of `report`, with a value for each of `ensembles`."""

    def _get_weighting_metric(self, scorer_spec: ScorerSpec) -> Metric | None:
        """Return the metric whose loss ``final_estimator="auto"`` minimizes."""
        return scorer_spec.metric

    def _get_measures(self) -> list[str]:
        """Return the diversity measures that the search maximizes."""
        return []

    # The fitted estimator.

    @property
    def results_(self) -> pd.DataFrame:
        """The best ensembles that the search found, best first.

        The columns are `members`, `size`, `cost` (with `member_costs`), `objective`,
        `score`, `diversity` (NaN without a measure) and `beats_best_member`. Each access
        builds a new frame.
        """
        self._check_is_fitted()
        return self._make_subset_frame(self._results_)

    @property
    def pareto_front_(self) -> pd.DataFrame:
        """The feasible ensembles that are better than every cheaper one, by rising cost.

        The columns are `members`, `size`, `cost`, `objective` and `score`. It needs
        `member_costs`. Each access builds a new frame.
        """
        self._check_is_fitted()
        if not hasattr(self, "_pareto_front_"):
            raise AttributeError("pareto_front_ needs a fit with member_costs.")
        return self._make_subset_frame(self._pareto_front_)

    def _make_subset_frame(self, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        columns, names = dict(columns), self._pool.names
        indices = map(np.flatnonzero, columns.pop("mask"))
        members = [tuple(names[index] for index in subset) for subset in indices]
        return pd.DataFrame({"members": members, **columns})

    @property
    def feature_importances_(self) -> np.ndarray:
        """The selected members' importances by column of X, averaged with `weights_`.

        They are a member's own, or a linear model's absolute coefficients times the
        standard deviations of its features. For any other member they are an estimate.
        A precomputed pool has none.
        """
        self._check_is_fitted()
        # The median's weight is divided equally.
        weights = self.weights_ + (1 - self.weights_.sum()) / len(self.weights_)
        return average_importances(
            self._pool, self.support_, self._importances, weights, self.n_features_in_
        )

    def report(self, X: Any, y: Any) -> pd.DataFrame:
        """Compare the ensemble with the runners-up and two baselines.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list of texts
            Held-out samples, in the format that `fit` got.
        y : array-like of shape (n_samples,)
            Their labels or target values.

        Returns
        -------
        pandas.DataFrame
            Rows "selected", "rank_2" onwards (the rest of `results_`), "best_member"
            and "whole_pool", as far as their members are fitted and stored. The last
            two get the same kind of final step as "selected", and the ranks are plain
            votes. With two classes the measures refer to `pos_label`. With more they are
            averaged over classes, except that the Brier loss is summed. A regression
            has "rmse", "mae", "r2" and "spearman".
        """
        X = self._check_prediction_input(X)
        y = check_target(y, count_samples(X), classifier=self._is_classification())
        if self._training_sketch and is_mostly_training_data(
            self._training_sketch, X, y
        ):
            warn_user(
                "report got mostly the samples that the members were fitted on, so its "
                "scores are inflated. Pass held-out samples, or use "
                "cross_validate_selection."
            )
        masks = self._make_report_masks()
        used = np.flatnonzero(np.any(list(masks.values()), axis=0))
        methods = self._get_combiner_methods() | ResponseMethod.PREDICT_PROBA
        predictions = self._pool.predict_members(X, used, methods)
        all_methods = ResponseMethod.PREDICT_PROBA | ResponseMethod.PREDICT
        ensembles = []
        for name, mask in masks.items():
            ensemble = (
                self if name == SELECTED else self._copy_with_selection(mask, name)
            )
            # Indexing with a mask would copy the predictions of the whole pool.
            members = ALL_INDICES if mask[used].all() else mask[used]
            selected = predictions.select_members(members)
            ensembles.append(ensemble._combine_members(selected, all_methods))
        columns = self._compute_report(ensembles, y)
        return pd.DataFrame(columns, pd.Index(masks, name="ensemble"))

    def compact(self) -> Self:
        """Return a fitted copy that holds only the selected members, for saving.

        It takes the same X and predicts the same. The members are shared, not copied.
        """
        self._check_is_fitted()
        compact = copy_estimator(self)
        compact._pool, kept = self._pool.select_members(np.flatnonzero(self.support_))
        compact.estimators = self._pool.make_parameter(self.estimators, kept)
        compact._baseline_masks = {}
        compact._baseline_steps = {}
        compact._results_ = _select_subsets(self._results_, slice(1), kept)
        for name in MEMBER_ATTRIBUTES:
            if hasattr(self, name):
                setattr(compact, name, getattr(self, name)[kept])
        if hasattr(self, "member_costs_"):
            front = self._pareto_front_
            is_kept = front["mask"][:, kept].sum(axis=1) == front["size"]
            compact._pareto_front_ = _select_subsets(front, is_kept, kept)
            if not isinstance(self.member_costs, str | Real | None):
                compact.member_costs = compact.member_costs_.tolist()
        return compact

    def _predict_selected(
        self, X: Any, methods: ResponseMethod = ResponseMethod.PREDICT_PROBA
    ) -> MemberPredictions:
        X = self._check_prediction_input(X)
        return self._pool.predict_members(X, np.flatnonzero(self.support_), methods)

    def _predict_combined(
        self, X: Any, methods: ResponseMethod, combine: Reducer
    ) -> np.ndarray:
        X = self._check_prediction_input(X)
        return self._pool.predict_combined(
            X, self.support_.nonzero()[0], methods, combine
        )

    def _get_combiner_methods(self) -> ResponseMethod:
        if not self._uses_member_labels:
            return ResponseMethod.PREDICT_PROBA
        return COMBINERS[self._combiner].response_methods

    def _combine_members(
        self,
        predictions: MemberPredictions,
        methods: ResponseMethod = ResponseMethod.PREDICT_PROBA,
    ) -> MemberPredictions:
        """Return the ensemble's predictions, as those of a single member."""
        step = FinalStep(
            self.weights_,
            self.correction_,
            self.final_estimator_,
            self._final_decision_scale,
        )
        return step.combine_members(
            predictions,
            COMBINERS[self._combiner],
            self._accuracies[self.support_],
            self._pool.target_info.classes,
            methods if self._uses_member_labels else ResponseMethod.PREDICT_PROBA,
        )

    def _make_report_masks(self) -> dict[str, np.ndarray]:
        masks = {SELECTED: self.support_}
        for rank, mask in enumerate(self._results_["mask"][1:], start=2):
            masks[f"rank_{rank}"] = mask
        masks |= self._baseline_masks
        is_member_fitted = self._pool.get_fitted_mask()
        return {name: m for name, m in masks.items() if is_member_fitted[m].all()}

    def _copy_with_selection(self, mask: np.ndarray, baseline_name: str = "") -> Self:
        """Return a copy that selects `mask`, with a baseline's step or the plain vote."""
        fields = self._baseline_steps.get(baseline_name)
        step = FinalStep(**fields) if fields else FinalStep.make_plain_vote(mask.sum())
        return copy(self)._set_selection(mask, step)

    def _fit_with_baselines(
        self, X: Any, y: np.ndarray, metadata: Params
    ) -> dict[str, ComparedModel]:
        self._fit(X, y, metadata, fits_baselines=True)
        baselines = {
            name: ComparedModel(self._copy_with_selection(mask, name))
            for name, mask in self._baseline_masks.items()
        }
        return {SELECTED: ComparedModel(self), **baselines}

    def _get_candidate_names(self) -> list[Hashable]:
        return self._pool.names

    # Parameters, and the protocols of scikit-learn and Python.

    def _is_classification(self) -> bool:
        return is_classifier(self)

    def _has_default_objective(self) -> bool:
        return self.scoring == "auto" and not self._get_measures()

    def _has_final_estimator(self) -> bool:
        return self.final_estimator is not None and self.final_estimator != "auto"

    def _list_members(self) -> list[Any]:
        """Return the members of a list, or else the value of `estimators` alone."""
        members = [entry.estimator for entry in list_active_entries(self.estimators)]
        return members or [self.estimators]

    def _list_consumers(self) -> Consumers:
        """List the members that are fitted, then any final estimator."""
        entries = list_entries_to_fit(self.estimators, self.cv)
        estimators = [entry.estimator for entry in entries]
        if self._has_final_estimator():
            estimators.append(self.final_estimator)
        return Consumers(estimators, self.scoring, self.cv)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routes to the members, final estimator, scorer and splitter."""
        return make_router(self, self._list_consumers())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with `deep` also as ``name`` and ``name__param``."""
        params = super().get_params(deep)
        for name, member, _ in list_entries(self.estimators) if deep else []:
            params.setdefault(name, member)
            if is_estimator(member):
                for key, value in member.get_params().items():
                    params[f"{name}__{key}"] = value
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Those of a member are set on a clone, which replaces it."""
        estimators = params.pop("estimators", self.estimators)
        parameter_names = list(super().get_params(deep=False))
        self.estimators, params = apply_member_params(
            estimators, params, parameter_names
        )
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        template = copy(self)
        template.estimators = None
        cloned = super(BaseEnsemble, template).__sklearn_clone__()
        cloned.estimators = clone_unfitted(self.estimators)
        return cloned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        members = self._list_members()
        if all(map(has_tags, members)):
            inputs = [get_tags(member).input_tags for member in members]
            tags.input_tags.allow_nan = all(tag.allow_nan for tag in inputs)
            tags.input_tags.sparse = all(tag.sparse for tag in inputs)
            tags.input_tags.positive_only = any(tag.positive_only for tag in inputs)
        # An outer cross-validation must slice a kernel's columns only if `fit` refits.
        tags.input_tags.pairwise = all(map(is_pairwise, members)) and bool(
            list_entries_to_fit(self.estimators, self.cv)
        )
        return tags

    def _sk_visual_block_(self) -> object:
        """Describe scikit-learn's HTML diagram, in which selected members are marked."""
        final = self.final_estimator if self._has_final_estimator() else None
        entries = list_entries(self.estimators)
        estimators: dict[Hashable, Any] = {
            entry.name: entry.estimator for entry in entries
        }
        if not self.__sklearn_is_fitted__():
            estimators = estimators or {"estimators": self.estimators}
            return make_visual_block(estimators, np.zeros(len(estimators), bool), final)
        fitted_indices = np.flatnonzero(self._pool.get_fitted_mask())
        estimators.update(self._pool.get_estimators(fitted_indices).items())
        members = {
            name: estimators.get(name, "predictions") for name in self._pool.names
        }
        return make_visual_block(members, self.support_, self.final_estimator_)

    def __copy__(self) -> Self:
        """Copy the attributes directly, without packing and unpacking the state."""
        duplicate = object.__new__(type(self))
        duplicate.__dict__ = self.__dict__.copy()
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        return pack_state(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(unpack_state(state))


def _select_subsets(
    columns: dict[str, np.ndarray], rows: slice | np.ndarray, members: np.ndarray
) -> dict[str, np.ndarray]:
    """Return these rows of a table, with masks over the members at these indices."""
    selected = {name: column[rows] for name, column in columns.items()}
    return selected | {"mask": selected["mask"][:, members]}


# The getter of both colonies' `history_`, so this docstring is public.
def make_history_frame(colony: BaseEnsemble) -> pd.DataFrame:
    """The colony's statistics for each iteration.

    The columns are `iteration`; the `best_objective` so far and the
    `iteration_objective`; the ants' `mean_objective`, `mean_size` and `spread` (their
    mean Hamming distance); the trails' `convergence` from 0 to 1; `n_evaluations` so
    far; and `reset`. Each access builds a new frame.
    """
    colony._check_is_fitted()
    return pd.DataFrame(colony._history_)
