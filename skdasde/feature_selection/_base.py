"""The outline of `fit`, and `transform`, which both estimators share."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from numbers import Integral
from os import PathLike
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from joblib import Memory
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import check_is_fitted

from .._cross_validation import (
    CrossValidationSpec,
    Evaluator,
    check_cv_parameters,
    clone_with_seed,
    get_routable_scoring,
    make_split_sequence,
)
from .._metrics import check_scoring, get_default_score_name
from .._utils.base import SELECTED, ComparedModel, SubsetSearch, TrainingData
from .._utils.dataframes import (
    check_table,
    get_names_or_default,
    is_frame,
    take_columns,
    to_float_array,
    to_frame,
)
from .._utils.estimators import get_score_method, has_tags
from .._utils.progress import ProgressBar
from .._utils.routing import (
    Consumers,
    is_routing_enabled,
    make_router,
    make_score_params,
    route_metadata,
)
from .._utils.validation import (
    check_number,
    check_option,
    check_seed,
    draw_seed,
    is_structured,
    warn_user,
)
from .._utils.warning_scope import deduplicate_warnings
from ..covering import MAX_COLUMNS, MAX_STRENGTH
from ._designs import make_fingerprint_masks
from ._evaluator import GroupEvaluator, SearchDeadline, SearchProgress
from ._groups import ColumnKeys, FeatureGroups, assign_groups, find_column_indices
from ._problem import (
    CHOICE,
    Scoring,
    add_scorers,
    describe_rejected_columns,
    drop_zero_weight_splits,
    find_rejected_columns,
    get_auto_metric_names,
)
from ._serialization import pack_state, unpack_state

type MemoryLike = str | PathLike[str] | Memory | None
type Seed = int | np.random.RandomState | None


class BaseCoveringEstimator(SelectorMixin, MetaEstimatorMixin, SubsetSearch):
    """Subclasses score subsets and select groups, in `_select_groups`."""

    estimator: Any
    strength: int | str
    incremental: bool
    scoring: Scoring
    cv: Any
    max_features: int | None
    feature_groups: Iterable[ColumnKeys] | None
    always_keep: ColumnKeys | None
    memory: MemoryLike
    error_score: float | str
    n_jobs: int | None
    random_state: Seed
    verbose: int
    _allows_structured_target = True
    _criterion: str = CHOICE  # The key of the scorer that `cv_results_` reports.
    # The metric of scoring="auto", if the target determined it and not the estimator.
    _auto_score_name: str | None = None

    @abstractmethod
    def _select_groups(
        self,
        evaluator: GroupEvaluator,
        data: TrainingData,
        deadline: SearchDeadline,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Score subsets, set the fitted attributes, and return the selected groups' mask."""

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Score subsets of the columns by cross-validation, and choose among them.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The features, in any form that the estimator takes.
        y : array-like of shape (n_samples,)
            The target. Samples are matched by position. A structured array, such as a
            survival target, reaches the estimator unchanged, and ``scoring="auto"`` is
            then the estimator's `score`.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the score and for every fit.
        groups : array-like of shape (n_samples,), default=None
            Labels, such as scaffolds, that cross-validation keeps in one fold.
        **params : dict
            Other metadata, if metadata routing is enabled.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._reset_fitted_state()
        self._check_parameters()
        bar = ProgressBar(self.verbose)
        deadline = self._make_deadline()
        data = self._check_training_data(
            check_table(X), y, sample_weight=sample_weight, groups=groups, params=params
        )
        with deduplicate_warnings():
            self.support_ = self._select_columns(data, deadline, bar)
        return self

    def _select_columns(
        self, data: TrainingData, deadline: SearchDeadline, bar: ProgressBar
    ) -> np.ndarray:
        seed = draw_seed(self.random_state)
        spec = self._make_spec(data, seed)
        excluded_columns = self._find_excluded_columns(spec)
        groups = self._make_groups(self._assign_groups(excluded_columns))
        cv = Evaluator(
            spec,
            error_score=self.error_score,
            n_jobs=self.n_jobs,
            excluded_columns=excluded_columns,
        )
        with bar, cv:
            if self.memory is not None:
                fingerprint_masks = make_fingerprint_masks(groups)
                cv.enable_cache(self.memory, groups.to_column_masks(fingerprint_masks))
            evaluator = GroupEvaluator(cv, groups, CHOICE, SearchProgress(bar))
            rng = np.random.default_rng(seed)
            mask = self._select_groups(evaluator, data, deadline, rng)
            if not deadline.is_truncated:
                bar.mark_complete()
        if excluded_columns:
            message = describe_rejected_columns(spec.X, excluded_columns)
            warn_user(f"{message} Those columns were excluded.", FitFailedWarning)
        cv.failures.warn_if_any_failed()
        return groups.to_column_masks(mask)

    def _check_parameters(self) -> None:
        check_cv_parameters(self.estimator, self.cv, self.error_score)
        check_number(
            "strength", self.strength, 1, MAX_STRENGTH, integer=True, also=["auto"]
        )
        check_option("incremental", self.incremental, (False, True))
        check_scoring(self.scoring)
        check_number("max_features", self.max_features, 1, integer=True, also=[None])
        check_seed(self.random_state)
        if self.memory is not None and not isinstance(self.random_state, Integral):
            raise ValueError(
                "memory needs an integer random_state, so that the next run uses "
                "the same subsets and folds."
            )

    def _is_classification(self) -> bool:
        return is_classifier(self.estimator)

    def _get_score_name(self) -> Scoring:
        """Return `scoring`, with "auto" or None resolved to the reported metric's name."""
        if self._auto_score_name is not None:
            return self._auto_score_name
        if self.scoring == "auto":
            return get_auto_metric_names(self.estimator)[self._criterion]
        classifier = self._is_classification()
        return self.scoring or get_default_score_name(classifier=classifier)

    def _get_candidate_names(self) -> list[Hashable]:
        return get_names_or_default(self._columns, self.n_features_in_)

    def _fit_with_baselines(
        self, X: Any, y: Any, metadata: dict[str, Any]
    ) -> dict[str, ComparedModel]:
        self.fit(X, y, **metadata)
        data = TrainingData.from_validated(check_table(X), y, metadata)
        spec = self._make_spec(data, draw_seed(self.random_state))
        all_columns = np.arange(len(self.support_))
        columns_by_name = {
            SELECTED: all_columns[self.support_],
            "all_features": np.delete(all_columns, self._find_excluded_columns(spec)),
        }
        return {
            name: ComparedModel(spec.fit_estimator(columns), columns)
            for name, columns in columns_by_name.items()
        }

    def _make_deadline(self) -> SearchDeadline:
        return SearchDeadline()

    def _make_groups(self, group_indices: np.ndarray) -> FeatureGroups:
        return FeatureGroups(group_indices, max_features=self.max_features)

    def _find_kept_columns(self) -> list[int]:
        keys = [] if self.always_keep is None else self.always_keep
        return find_column_indices(
            "always_keep", keys, self._columns, self.n_features_in_
        )

    def _find_excluded_columns(self, spec: CrossValidationSpec) -> list[int]:
        if self.error_score == "raise":
            return []
        self._assign_groups([])  # Validates the parameters before any fit.
        columns = find_rejected_columns(spec)
        if conflicts := sorted(set(columns).intersection(self._find_kept_columns())):
            message = describe_rejected_columns(spec.X, conflicts)
            raise ValueError(f"always_keep cannot be met. {message}")
        return columns

    def _assign_groups(self, excluded_columns: list[int]) -> np.ndarray:
        is_usable = np.ones(self.n_features_in_, bool)
        is_usable[excluded_columns] = False
        group_indices = assign_groups(
            self.feature_groups, self._columns, is_usable, self._find_kept_columns()
        )
        if group_indices.max() >= MAX_COLUMNS:
            raise ValueError(
                f"X has {group_indices.max() + 1:,} features or groups, over the limit of "
                f"{MAX_COLUMNS:,}. Use feature_groups, or filter the features first."
            )
        return group_indices

    def _make_consumers(self, scoring: Scoring) -> Consumers:
        routable_scoring = get_routable_scoring(self.estimator, scoring)
        return Consumers([self.estimator], routable_scoring, self.cv)

    def _make_spec(self, data: TrainingData, seed: int) -> CrossValidationSpec:
        scoring = self.scoring
        self._auto_score_name = None
        if scoring == "auto" and is_structured(data.y):
            # Only the estimator's own score can interpret the fields of the target.
            scoring, self._auto_score_name = None, "score"
        elif scoring == "auto" and data.y.ndim > 1:
            self._auto_score_name = "neg_scaled_mean_absolute_error"
        routed = route_metadata(self, self._make_consumers(scoring), data.metadata)
        if scoring is None and routed.score and not is_routing_enabled():
            method = get_score_method(self.estimator)
            routed = routed._replace(score=make_score_params(method, data.weights))
        classifier = self._is_classification()
        splits = make_split_sequence(
            self.cv, data.X, data.y, routed.split, classifier=classifier, seed=seed
        )
        spec = CrossValidationSpec(
            estimator=clone_with_seed(self.estimator, seed),
            X=data.X,
            y=data.y,
            splits=splits,
            scorers={},
            fit_params=routed.fit[0],
            score_params=routed.score,
            scorer_y=data.scorer_y,
        )
        return add_scorers(drop_zero_weight_splits(spec), scoring)

    def _set_importances(self, groups: FeatureGroups, effects: np.ndarray) -> None:
        """Set `feature_importances_` from the groups' effects."""
        # A single feature has no subset to be compared with, and gets importance 1.
        is_single = groups.count == 1 and not groups.n_kept
        group_gains = np.ones(1) if is_single else effects.clip(min=0)
        gains = groups.divide_among_columns(group_gains, excluded_value=0)
        if not gains.any():
            warn_user(
                "No feature has a positive effect, so feature_importances_ is all zero."
            )
        self.feature_importances_ = gains / (gains.sum() or 1)

    def transform(self, X: Any) -> Any:
        """Reduce X to the selected columns.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The features, with the columns that `fit` had.

        Returns
        -------
        X_selected : array, frame or sparse matrix of shape (n_samples, n_selected)
            The selected columns. Under `set_output`, a frame keeps its dtypes.
        """
        X_selected = self._take_selected_columns(X)
        if not is_frame(X_selected):
            return X_selected
        # scikit-learn documents this attribute as the record of `set_output`.
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        output = output or get_config()["transform_output"]
        returns_frame = output != "default"
        library = nw.Implementation.from_string(output)
        if returns_frame and to_frame(X_selected).implementation is library:
            return X_selected
        X_numeric = to_float_array(X_selected)
        array = np.array(X_selected if X_numeric is None else X_numeric)
        # scikit-learn converts a frame of another library without losing its dtypes.
        return X_selected if returns_frame and array.dtype == object else array

    def _take_selected_columns(self, X: Any) -> Any:
        X = self._check_prediction_input(check_table(X))
        return take_columns(X, np.flatnonzero(self.support_))

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routes to the estimator, the scorer and the splitter."""
        return make_router(self, self._make_consumers(self.scoring))

    def __getstate__(self) -> dict[str, Any]:
        return pack_state(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(unpack_state(state))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        if has_tags(self.estimator):
            inner = get_tags(self.estimator).input_tags
            tags.input_tags.sparse = inner.sparse
            tags.input_tags.positive_only = inner.positive_only
        return tags
