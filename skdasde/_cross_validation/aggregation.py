"""Aggregation of the folds' predictions into cross-validated scores."""

import warnings
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context

from .._metrics import (
    PrecomputedClassifier,
    PrecomputedRegressor,
    Response,
    ScorerSpec,
    make_targets,
)
from .._utils.dataframes import take_columns
from .._utils.splits import take_params
from .folds import Folds
from .plan import LIMITS
from .scoring import FoldScorer, PrecomputedResponses, Responses, list_response_kinds
from .solvers import Predictions, SubsetBatch
from .spec import CrossValidationSpec

# What an aggregator collects: scores by scorer name, or responses by kind.
type Outputs = dict[Any, np.ndarray]


class CVScores(NamedTuple):
    """The scores, by scorer name, of the masks at `subset_indices`.

    `by_split` and `has_failed` have shape (n_subsets, n_splits), or (n_subsets, 1) for a
    pooled score. A failure scores `error_score`, and a split that was not requested NaN.
    """

    subset_indices: np.ndarray
    by_split: dict[str, np.ndarray]
    means: dict[str, np.ndarray]  # Over the requested splits that are counted.
    has_failed: np.ndarray

    @property
    def is_valid(self) -> np.ndarray:
        """Whether no split failed, and every mean is finite."""
        is_finite = np.isfinite(list(self.means.values())).all(axis=0)
        return is_finite & ~self.has_failed.any(axis=1)

    def select_subsets(self, indices: np.ndarray) -> CVScores:
        return CVScores(
            self.subset_indices[indices],
            {name: scores[indices] for name, scores in self.by_split.items()},
            {name: means[indices] for name, means in self.means.items()},
            self.has_failed[indices],
        )

    @classmethod
    def concatenate(cls, batches: list[CVScores]) -> CVScores:
        """Join several batches, sorted by `subset_indices`."""
        if len(batches) == 1:
            return batches[0]
        names = batches[0].means
        indices = np.concatenate([batch.subset_indices for batch in batches])
        scores = cls(
            indices,
            {name: np.vstack([b.by_split[name] for b in batches]) for name in names},
            {name: np.concatenate([b.means[name] for b in batches]) for name in names},
            np.vstack([batch.has_failed for batch in batches]),
        )
        is_sorted = (indices[:-1] < indices[1:]).all()
        return scores if is_sorted else scores.select_subsets(indices.argsort())


class ScoreAggregator:
    """Scores the predictions of each split, and averages the scores.

    It takes a solver's predictions where they are exact, and fits a model for the rest.
    `counted_splits` holds a mask, for each scorer, of the splits in its mean.
    """

    def __init__(self, folds: Folds, error_score: float | str) -> None:
        self.folds = folds
        self.spec = spec = folds.spec
        self.error_score = error_score
        self.n_scores = 1 if spec.is_pooled else len(spec.splits)
        self.counted_splits = {
            name: spec.find_multiclass_splits()
            if scorer.skips_single_class_splits
            else np.ones(self.n_scores, bool)
            for name, scorer in spec.scorers.items()
        }
        self._scorers: dict[int, dict[str, FoldScorer]] = {}
        self._has_valid_params = False

    def get_max_batch_size(self) -> int:
        """Return the number of subsets that one call of `score_subsets` may get."""
        if self.folds.leave_one_out_solver is not None:
            return LIMITS.predicted_values // len(self.spec.splits)
        outputs = self._allocate_outputs(1).values()
        return LIMITS.batch_values // sum(values.size for values in outputs)

    def score_subsets(
        self,
        subset_indices: np.ndarray,
        subsets: SubsetBatch,
        split_indices: np.ndarray,
    ) -> tuple[CVScores, list[Exception]]:
        """Return the scores on these splits, and the first error of each failed subset."""
        outputs, has_failed, errors = self._compute_outputs(subsets, split_indices)
        scores = self._aggregate_outputs(
            subset_indices, split_indices, outputs, has_failed
        )
        return scores, errors

    def _compute_outputs(
        self, subsets: SubsetBatch, split_indices: np.ndarray
    ) -> tuple[Outputs, np.ndarray, list[Exception]]:
        if solver := self.folds.leave_one_out_solver:
            outputs, is_solved = self._collect_leave_one_out(solver.predict(subsets))
        else:
            predictions = self.folds.iter_predictions(subsets, split_indices.tolist())
            outputs, is_solved = self._collect_predictions(predictions, len(subsets))
        needs_fit = np.zeros(is_solved.shape, bool)
        needs_fit[:, split_indices] = ~is_solved[:, split_indices]
        return outputs, *self._fit_subsets(subsets, needs_fit, outputs)

    def _collect_predictions(
        self, batches: Iterable[tuple[int, int, Predictions]], n_subsets: int
    ) -> tuple[Outputs, np.ndarray]:
        """Return the outputs of exact predictions, and their (subset, split) mask."""
        outputs = self._allocate_outputs(n_subsets)
        is_solved = np.zeros((n_subsets, len(self.spec.splits)), bool)
        for split_index, offset, predictions in batches:
            kinds = self._list_compiled_responses(split_index)
            is_exact = predictions.is_exact
            if predictions.has_ties is not None and (not kinds or "labels" in kinds):
                is_exact = is_exact & ~predictions.has_ties
            indices = offset + np.flatnonzero(is_exact)
            responses = PrecomputedResponses(
                _select_responses(predictions, is_exact),
                self.folds.classes,
                self.folds.get_train_classes(split_index),
            )
            try:
                self._store_outputs(outputs, indices, split_index, responses)
            except Exception:
                if kinds:
                    raise
                continue  # A Python scorer may need a fitted model.
            is_solved[indices, split_index] = True
        return outputs, is_solved

    def _collect_leave_one_out(self, y_pred: np.ndarray) -> tuple[Outputs, np.ndarray]:
        """Collect predictions of shape (n_subsets, n_samples), with NaN if inexact."""
        ((name, scorer),) = self.spec.scorers.items()
        is_exact = ~np.isnan(y_pred)
        metric = scorer.metric
        if metric is None or metric.min_samples > 1 or self.spec.score_params:
            batches = (
                (index, 0, Predictions(y_pred[:, [index]], is_exact[:, index]))
                for index in range(y_pred.shape[1])
            )
            return self._collect_predictions(batches, len(y_pred))
        # The metric is a function of the residual, so one call scores every split.
        residuals = (y_pred - self.spec.y).reshape(-1, 1)
        zero = make_targets(np.zeros(1), None, self.folds.classes)
        return {name: metric.score(residuals, zero).reshape(y_pred.shape)}, is_exact

    def _fit_subsets(
        self, subsets: SubsetBatch, needs_fit: np.ndarray, outputs: Outputs
    ) -> tuple[np.ndarray, list[Exception]]:
        """Complete `outputs`. Return a mask of failures, and each subset's first error."""
        has_failed = np.zeros(needs_fit.shape, bool)
        errors: dict[int, Exception] = {}
        for index in np.flatnonzero(needs_fit.any(axis=1)).tolist():
            columns = subsets[index]
            X_subset = take_columns(self.folds.plan.X, columns)
            for split_index in np.flatnonzero(needs_fit[index]).tolist():
                # None leaves the user's setting unchanged.
                skip_validation = self._has_valid_params or None
                try:
                    with config_context(skip_parameter_validation=skip_validation):
                        responses = self.folds.fit_model(X_subset, columns, split_index)
                        self._has_valid_params = True
                        self._store_outputs(outputs, [index], split_index, responses)
                except Exception as error:
                    if self.error_score == "raise":
                        raise
                    has_failed[index, split_index] = True
                    errors.setdefault(index, error.with_traceback(None))
        return has_failed, list(errors.values())

    def _allocate_outputs(self, n_subsets: int) -> Outputs:
        shape = (n_subsets, len(self.spec.splits))
        return {name: np.full(shape, np.nan) for name in self.spec.scorers}

    def _list_compiled_responses(self, split_index: int) -> list[Response]:
        """Return the responses that a split's scorers use; none if one runs in Python."""
        scorers = self._get_scorers(split_index).values()
        kinds = [scorer.metric.response for scorer in scorers if scorer.metric]
        return kinds if len(kinds) == len(scorers) else []

    def _store_outputs(
        self,
        outputs: Outputs,
        indices: np.ndarray | list[int],
        split_index: int,
        responses: Responses,
    ) -> None:
        for name, scorer in self._get_scorers(split_index).items():
            outputs[name][indices, split_index] = scorer.score_responses(responses)

    def _aggregate_outputs(
        self,
        subset_indices: np.ndarray,
        split_indices: np.ndarray,
        outputs: Outputs,
        has_failed: np.ndarray,
    ) -> CVScores:
        means = {}
        for name, scores in outputs.items():
            if has_failed.any():
                scores[has_failed] = self.error_score
            counted_indices = split_indices[self.counted_splits[name][split_indices]]
            with np.errstate(invalid="ignore"):  # Scores may be infinite.
                means[name] = scores.take(counted_indices, axis=1).mean(axis=1)
        return CVScores(subset_indices, outputs, means, has_failed)

    def _get_scorers(self, split_index: int) -> dict[str, FoldScorer]:
        if split_index not in self._scorers:
            test = self.spec.splits[split_index].test
            train_classes = self.folds.get_train_classes(split_index)
            self._scorers[split_index] = self._make_scorers(test, train_classes)
        return self._scorers[split_index]

    def _make_scorers(
        self, test: np.ndarray, train_classes: np.ndarray
    ) -> dict[str, FoldScorer]:
        y_true = self.spec.take_scorer_y(test)
        params = take_params(self.spec.score_params, test, len(self.spec.y))
        classes = self.folds.classes
        return {
            name: FoldScorer(
                scorer, y_true, params, classes=classes, train_classes=train_classes
            )
            for name, scorer in self.spec.scorers.items()
        }


class PooledAggregator(ScoreAggregator):
    """Concatenates the predictions of all splits, and computes one score from them."""

    def __init__(self, folds: Folds, error_score: float | str) -> None:
        super().__init__(folds, error_score)
        test_sets = self.spec.list_test_indices()
        bounds = accumulate(map(len, test_sets), initial=0)
        self._test_slices = [slice(*pair) for pair in pairwise(bounds)]
        scorers = self._make_scorers(np.concatenate(test_sets), folds.classes)
        ((self._name, self._scorer),) = scorers.items()
        self._kinds = list_response_kinds(self.spec.estimator, folds.classes)
        if self._scorer.metric is not None:
            self._kinds = [self._scorer.metric.response]

    def score_parts(self, batches: list[SubsetBatch], parts: list[np.ndarray]) -> float:
        """Pool the predictions of each batch's one subset for the splits of its part."""
        pooled = self._allocate_outputs(1)
        for subsets, split_indices in zip(batches, parts, strict=True):
            outputs, has_failed, _ = self._compute_outputs(subsets, split_indices)
            if has_failed.any():
                return np.nan
            samples = np.r_[tuple(self._test_slices[index] for index in split_indices)]
            for kind, values in pooled.items():
                values[..., samples] = outputs[kind][..., samples]
        return float(self._score_outputs(pooled)[0])

    def _collect_leave_one_out(self, y_pred: np.ndarray) -> tuple[Outputs, np.ndarray]:
        return {"values": y_pred}, ~np.isnan(y_pred)

    def _allocate_outputs(self, n_subsets: int) -> Outputs:
        n_samples = len(self._scorer.y_true)
        n_classes = len(self.folds.classes)
        return {
            kind: np.zeros((n_subsets, n_classes, n_samples))
            if kind in ("proba", "decision_scores")
            else np.zeros((n_subsets, n_samples), int if kind == "labels" else float)
            for kind in self._kinds
        }

    def _list_compiled_responses(self, split_index: int) -> list[Response]:
        return self._kinds

    def _store_outputs(
        self,
        outputs: Outputs,
        indices: np.ndarray | list[int],
        split_index: int,
        responses: Responses,
    ) -> None:
        test_slice = self._test_slices[split_index]
        for kind, values in outputs.items():
            values[indices, ..., test_slice] = responses.get_response(kind)

    def _aggregate_outputs(
        self,
        subset_indices: np.ndarray,
        split_indices: np.ndarray,
        outputs: Outputs,
        has_failed: np.ndarray,
    ) -> CVScores:
        is_complete = ~has_failed.any(axis=1)
        if not is_complete.all():
            outputs = {kind: values[is_complete] for kind, values in outputs.items()}
        scores = np.full((len(is_complete), 1), np.nan)
        scores[is_complete, 0] = self._score_outputs(outputs)
        return super()._aggregate_outputs(
            subset_indices, np.arange(1), {self._name: scores}, ~is_complete[:, None]
        )

    def _score_outputs(self, outputs: Outputs) -> np.ndarray:
        if metric := self._scorer.metric:
            return metric.score(outputs[metric.response], self._scorer.targets)
        classes = self.folds.classes
        return self._scorer.score_responses(
            PrecomputedResponses(outputs, classes, classes)
        )


def _select_responses(
    predictions: Predictions, is_selected: np.ndarray
) -> dict[Response, np.ndarray]:
    """Return the predictions of the selected subsets, by kind of response."""
    selection = slice(None) if is_selected.all() else is_selected
    kind: Response = "values" if predictions.values.ndim == 2 else "proba"
    responses = {kind: predictions.values[selection]}
    if predictions.decision_scores is not None:
        responses["decision_scores"] = predictions.decision_scores[selection]
    return responses


def needs_pooling(spec: CrossValidationSpec, scorer: ScorerSpec) -> bool:
    """Return whether each test set has one class or value, which `scorer` cannot score."""
    if not scorer.uses_only_predictions or spec.y.ndim > 1:
        return False
    if len(spec.splits) == 1 or spec.find_multiclass_splits().any():
        return False
    metric = scorer.metric
    if metric is None:
        return not _can_score_one_sample(spec, scorer)
    if metric.is_for_regression:
        return metric.min_samples > 1
    # The accuracy and the Brier score are means over samples.
    return metric.needs_every_class and metric.loss != "squared_error"


def _can_score_one_sample(spec: CrossValidationSpec, scorer: ScorerSpec) -> bool:
    """Return whether a correct prediction of one sample outscores an incorrect one."""
    classes = spec.find_classes()
    cases: list[tuple[Any, Any, Any]] = []  # A correct model, an incorrect one, y_true.
    for class_index, label in enumerate(classes):
        y_proba = np.eye(len(classes))[:, [class_index]]
        correct = PrecomputedClassifier(classes, y_proba)
        incorrect = PrecomputedClassifier(classes, np.roll(y_proba, 1, axis=0))
        y_true = spec.take_scorer_y((spec.y == label).argmax(keepdims=True))
        cases.append((correct, incorrect, y_true))
    if not len(classes):
        one = np.ones(1)
        # A target of 1, with the pandas index of a real sample.
        y_true = 0 * spec.take_scorer_y(np.array([0])) + one
        cases.append((PrecomputedRegressor(one), PrecomputedRegressor(2 * one), y_true))
    score = scorer.scorer
    with warnings.catch_warnings(action="ignore"):  # The score may be undefined.
        try:
            return all(
                score(correct, None, y_true) > score(incorrect, None, y_true)
                for correct, incorrect, y_true in cases
            )
        except ValueError:
            return False
