"""One call of an ensemble's `fit`, from the checked data to the fitted attributes."""

from copy import copy

import numpy as np
from sklearn.base import BaseEstimator

from .._metrics import Scorer
from .._utils.base import TrainingData
from .._utils.dataframes import take_rows
from .._utils.progress import ProgressBar
from .._utils.routing import route_metadata
from .._utils.splits import DEFAULT_FOLDS, make_splits, take_params
from .._utils.validation import draw_seed
from ._combiners import COMBINERS
from ._costs import make_budget, measure_costs, read_costs
from ._importances import fit_importances
from ._leakage import remove_leakage
from ._objective import (
    CandidateScorer,
    compute_smoothed_accuracies,
    estimate_subset_seconds,
)
from ._outputs import ResponseMethod
from ._pool.base import EstimatorPool, FitContext, MemberCache, Pool, ValidationSet
from ._pool.entries import list_entries_to_fit
from ._pool.estimator_list import ListPool
from ._pool.folds import CrossValidator
from ._racing import Race, is_racing_safe
from ._report import make_training_sketch
from ._search import Budget, SizeRange
from ._selection import Search, SelectionProblem
from ._weighting import FinalStep, FinalStepFitter, supports_weighting


class EnsembleFitter:
    """Fits `selector`, a `BaseEnsemble` that has checked its parameters and built its pool.

    With `fits_baselines`, it also fits the members that only a baseline uses.
    """

    def __init__(
        self,
        selector: BaseEstimator,
        search: Search,
        data: TrainingData,
        progress: ProgressBar,
        fits_baselines: bool,
    ) -> None:
        self.selector = selector
        self.search = search
        self.progress = progress
        self.fits_baselines = fits_baselines
        self.pool: Pool = selector._pool
        self.rule = COMBINERS[selector.combiner]
        self.measures: list[str] = selector._get_measures()
        self.scorer_spec = selector._resolve_scoring()
        self.is_active = self.pool.get_fitted_mask()  # False for "drop".
        self.sizes = self._check_sizes()
        self.routed_params = route_metadata(
            selector, selector._list_consumers(), data.metadata
        )
        self.context = self._make_context(data)
        self.needs_fit = np.array(
            [name in self.context.member_params for name in self.pool.names]
        )
        self.fitted_clones: dict[int, BaseEstimator] = {}  # On all samples, by index.

    def fit_selection(self) -> tuple[np.ndarray, FinalStep]:
        """Set the selector's fitted attributes; return the mask and step to select."""
        selector = self.selector
        budget = self._make_budget()
        race = self._make_race(budget)
        if race is None:  # This can raise before any member is cross-validated.
            self._check_search_size(self.is_active, budget)
        validation, full_validation = self._predict_validation_sets(race)
        if race is not None:
            self._check_search_size(validation.member_mask, budget)

        step_fitter = self._make_step_fitter(validation)
        selector._accuracies = self._compute_accuracies(full_validation)
        mask = self._search_subsets(validation, budget, step_fitter)

        self._refit_members(self.is_active if self.fits_baselines else mask)
        X = self.context.data.X
        selector._importances = fit_importances(selector._pool, mask, X, validation)
        step = step_fitter.fit_step(mask)
        self._fit_baseline_steps(full_validation, mask, step)
        return mask, step

    def _check_sizes(self) -> SizeRange:
        min_size, n_members = self.selector.min_size, int(self.is_active.sum())
        max_size = int(min(self.selector.max_size or n_members, n_members))
        if min_size > max_size:
            raise ValueError(
                f"min_size={min_size} is above max_size={self.selector.max_size}, or above "
                f"the size of the pool, {n_members}."
            )
        return SizeRange(int(min_size), max_size)

    def _check_search_size(self, mask: np.ndarray, budget: Budget | None) -> None:
        """Reject a search with too many subsets of the members in `mask`."""
        n_members = int(mask.sum())
        max_size = min(self.sizes.max_size, n_members)
        if budget is not None:
            max_size = min(max_size, budget.select_members(mask).count_affordable())
        n_values = len(self.context.data.y) * self.pool.target_info.n_outputs
        subset_seconds = estimate_subset_seconds(
            self.rule, self.scorer_spec.metric, self.measures, n_values, max_size
        )
        sizes = SizeRange(self.sizes.min_size, max_size)
        self.search.check_size(n_members, sizes, subset_seconds)

    def _make_context(self, data: TrainingData) -> FitContext:
        selector, params = self.selector, self.routed_params
        classifier = selector._is_classification()
        targets = self.pool.target_info.make_targets(data.y, data.weights)
        entries = list_entries_to_fit(selector.estimators, selector.cv)
        splits = None
        if entries:
            cv = DEFAULT_FOLDS if isinstance(selector.cv, str) else selector.cv
            random_state = getattr(selector, "random_state", None)
            seed = None if random_state is None else draw_seed(random_state)
            splits = make_splits(
                cv, data.X, data.y, params.split, classifier=classifier, seed=seed
            )
        methods = ResponseMethod.PREDICT_PROBA
        needs_labels = self.measures or self.rule.counts_votes
        # Cached predictions must also serve a later objective that needs the labels.
        if needs_labels or (classifier and selector.memory is not None):
            methods |= ResponseMethod.PREDICT
        member_params = {entry.name: params.fit[i] for i, entry in enumerate(entries)}
        cache = MemberCache(selector.memory, data)
        return FitContext(
            data, targets, methods, splits, member_params, cache, selector.n_jobs
        )

    def _make_budget(self) -> Budget | None:
        selector, names = self.selector, self.pool.names
        if selector.member_costs is None:
            return None
        if isinstance(selector.member_costs, str):
            costs = self._measure_costs(selector.member_costs)
        else:
            costs = read_costs(selector.member_costs, names, self.is_active)
        selector.member_costs_ = costs
        return make_budget(costs, selector.max_cost, self.sizes.min_size, names)

    def _measure_costs(self, kind: str) -> np.ndarray:
        """Measure the very models that `predict` would call, fitted on all samples."""
        pool, methods = self.pool, self.rule.response_methods
        if not isinstance(pool, EstimatorPool):
            raise ValueError(
                f"member_costs={kind!r} measures the members, which a precomputed pool "
                "lacks. Pass a cost for each member."
            )
        if isinstance(pool, ListPool):
            self._fit_clones(pool, self.is_active)
            pool = pool.replace_estimators(self.fitted_clones)
        if self.selector._has_final_estimator():
            methods = ResponseMethod.PREDICT_PROBA
        return measure_costs(kind, pool, self.context.data.X, methods, self.progress)

    def _make_race(self, budget: Budget | None) -> Race | None:
        selector, splits = self.selector, self.context.splits
        if splits is None or not selector.racing:
            return None
        if selector.racing == "auto" and not (
            selector._has_default_objective()
            and selector.combiner == "mean"
            and is_racing_safe(self.needs_fit.sum(), splits, self.context.targets)
        ):
            return None
        return Race(
            is_racing=self.needs_fit,
            test_sizes=[len(split.test) for split in splits],
            min_size=self.sizes.min_size,
            costs=None if budget is None else budget.costs,
            metric=self.scorer_spec.metric,
            prepare_validation=self._prepare_validation,
        )

    def _predict_validation_sets(
        self, race: Race | None
    ) -> tuple[ValidationSet, ValidationSet]:
        """Return the predictions for the search, and those for the baselines."""
        selector, pool, context = self.selector, self.pool, self.context
        selector.member_folds_ = np.zeros(len(pool), int)
        prefit = None
        if (self.is_active & ~self.needs_fit).any():
            prefit = pool.predict_validation_set(context, self.progress)
            if not (isinstance(selector.cv, str) and selector.cv == "prefit"):
                prefit = remove_leakage(pool, selector.estimators, prefit, context)
            if context.splits is None:
                validation = self._prepare_validation(prefit)
                return validation, validation

        assert isinstance(pool, ListPool)
        validator = CrossValidator(pool, context)
        if prefit is not None:
            validator.add_frozen_members(prefit)
        select_survivors = None if race is None else race.select_survivors
        validation = validator.predict_folds(self.progress, select_survivors)
        validation = self._prepare_validation(validation)
        selector.member_folds_ = validator.count_folds()
        if race is None or not self.fits_baselines:
            return validation, validation
        return validation, self._prepare_validation(
            validator.predict_folds(self.progress)
        )

    def _prepare_validation(self, validation: ValidationSet) -> ValidationSet:
        """Drop the samples without weight, and apply any loss that the members declare."""
        indices = np.flatnonzero(validation.targets.weights)
        validation = validation.select_samples(indices)
        if self.selector._has_default_objective():
            return self.selector._apply_declared_loss(validation)
        return validation

    def _compute_accuracies(self, validation: ValidationSet) -> np.ndarray:
        if not self.rule.needs_accuracies:
            return np.full(len(self.pool), 0.5)
        y_pred = self.rule.get_labels(validation.predictions)
        accuracies = compute_smoothed_accuracies(
            y_pred, validation.targets, validation.n_effective
        )
        return validation.expand_values(accuracies, 0.5)

    def _search_subsets(
        self, validation: ValidationSet, budget: Budget | None, fitter: FinalStepFitter
    ) -> np.ndarray:
        """Run the search, store its tables, and return the best mask."""
        selector = self.selector
        problem = self._make_problem(validation, budget)
        result = selector._run_search(self.search, problem, fitter, self.progress)
        selector._results_ = problem.compute_results(result.masks)
        selector.best_score_ = float(selector._results_["score"][0])
        selector.member_scores_ = problem.get_member_scores()
        selector.n_evaluations_ = result.n_evaluations
        if result.front_masks is not None:
            selector._pareto_front_ = problem.compute_front(result.front_masks)
        if result.history is not None:
            selector.pheromone_ = result.pheromone
            selector.n_iter_ = len(result.history["iteration"])
            selector._history_ = result.history
        return result.masks[0].copy()

    def _make_problem(
        self, validation: ValidationSet, budget: Budget | None
    ) -> SelectionProblem:
        scorer, metric = self.scorer_spec.scorer, self.scorer_spec.metric
        return SelectionProblem(
            validation=validation,
            rule=self.rule,
            accuracies=self.selector._accuracies,
            scoring=self.selector.scoring,
            metric=metric or self._make_candidate_scorer(scorer, validation),
            measures=self.measures,
            min_score=getattr(self.selector, "min_score", None),
            sizes=self.sizes,
            budget=budget,
            deadline=self.search.deadline,
        )

    def _make_candidate_scorer(
        self, scorer: Scorer, validation: ValidationSet
    ) -> CandidateScorer:
        template = copy(self.selector)
        if validation.is_out_of_fold and isinstance(self.pool, ListPool):
            template._pool = self.pool.disable_prediction()
        data, indices = self.context.data, validation.sample_indices
        is_all_samples = np.array_equal(indices, np.arange(len(data.y)))
        return CandidateScorer(
            scorer=scorer,
            X=data.X if is_all_samples else take_rows(data.X, indices),
            y=take_rows(data.scorer_y, indices),
            params=take_params(self.routed_params.score, indices, len(data.y)),
            classes=self.pool.target_info.classes,
            make_ensemble=template._copy_with_selection,
        )

    def _make_step_fitter(self, validation: ValidationSet) -> FinalStepFitter:
        selector = self.selector
        inputs = (validation, self.pool.target_info.classes, self.context.data.y)
        if selector._has_final_estimator():
            fit_params = self.routed_params.fit[-1]
            return FinalStepFitter(*inputs, None, selector.final_estimator, fit_params)
        metric = selector._get_weighting_metric(self.scorer_spec)
        learns_weights = (
            selector.final_estimator == "auto"
            and selector.combiner == "mean"
            and selector.scoring is not None
            and not self.measures
            and supports_weighting(metric)
        )
        return FinalStepFitter(*inputs, metric if learns_weights else None)

    def _fit_clones(self, pool: ListPool, mask: np.ndarray) -> None:
        """Add the members in `mask` to `fitted_clones`, unless they are frozen or there."""
        is_missing = mask & self.needs_fit
        is_missing[list(self.fitted_clones)] = False
        if is_missing.any():
            indices = np.flatnonzero(is_missing)
            self.fitted_clones |= pool.fit_members(indices, self.context, self.progress)

    def _refit_members(self, mask: np.ndarray) -> None:
        """Give the selector a pool that has no clones but those in `mask`, all fitted."""
        if self.context.splits is None or not isinstance(self.pool, ListPool):
            return
        self._fit_clones(self.pool, mask)
        self.selector._pool = self.pool.replace_estimators(
            {
                index: self.fitted_clones[index] if mask[index] else None
                for index in np.flatnonzero(self.needs_fit).tolist()
            }
        )
        data = self.context.data
        self.selector._training_sketch = make_training_sketch(data.X, data.y)

    def _fit_baseline_steps(
        self, validation: ValidationSet, mask: np.ndarray, step: FinalStep
    ) -> None:
        """Store a step for each baseline whose members are fitted; `step` is for `mask`."""
        selector = self.selector
        scores = selector.member_scores_
        if np.isnan(scores[validation.member_mask]).any():  # Racing dropped some.
            scores = self._make_problem(validation, None).get_member_scores()
        is_best = np.arange(len(scores)) == np.nanargmax(scores)
        selector._baseline_masks = {
            "best_member": is_best,
            "whole_pool": self.is_active,
        }
        fitter = self._make_step_fitter(validation)
        is_member_fitted = selector._pool.get_fitted_mask()
        for name, baseline in selector._baseline_masks.items():
            if np.array_equal(baseline, mask):
                selector._baseline_steps[name] = step._asdict()
            elif is_member_fitted[baseline].all():
                limit_size = not self.fits_baselines
                fitted = fitter.fit_baseline_step(name, baseline, limit_size=limit_size)
                selector._baseline_steps[name] = fitted._asdict()
