"""Scores on the outer folds of a nested cross-validation, and their standard errors."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from .._cross_validation.scoring import (
    DEFAULT_POS_LABEL,
    FoldScorer,
    ModelResponses,
    make_precomputed_model,
)
from .._metrics import (
    Response,
    ScorerSpec,
    check_scoring,
    get_default_score_name,
    resolve_scoring,
)
from .._utils.base import SELECTED
from .._utils.dataframes import take_rows
from .._utils.estimators import get_score_method
from .._utils.routing import make_score_params
from .._utils.splits import Split, compute_test_train_ratio, take_params
from .._utils.validation import is_structured


class MultiMetricScorer:
    """Computes the metrics in `scoring` on one outer fold, or pooled over all of them."""

    def __init__(
        self,
        scoring: Any,
        y: Any,
        weights: np.ndarray | None,
        *,
        classifier: bool,
        pos_label: Any,
    ) -> None:
        self.scorer_y = y
        self.y = np.asarray(y)
        self.has_weight = np.full(len(y), True) if weights is None else weights > 0
        self.classes = np.unique(self.y) if classifier else np.empty(0)
        self.pos_label = DEFAULT_POS_LABEL if pos_label is None else pos_label
        if scoring is None and is_structured(self.y):
            scoring = _call_score_method
        if scoring is None:
            scoring = get_default_score_name(classifier=classifier)
        scorings = _convert_to_dict(scoring)
        self.specs = {name: self._resolve_scoring(s) for name, s in scorings.items()}
        self.score_params = {
            name: make_score_params(s, weights) for name, s in scorings.items()
        }

    def list_pooled_metrics(self, splits: list[Split]) -> list[str]:
        """Return the metrics that use only predictions, if a test set is constant."""
        if len(splits) == 1 or not any(self._is_constant(s.test) for s in splits):
            return []
        return [name for name, spec in self.specs.items() if spec.uses_only_predictions]

    def score_model(
        self, responses: ModelResponses, test: np.ndarray, metrics: Iterable[str]
    ) -> dict[str, float]:
        """Compute `metrics` on the samples `test`, with NaN where one is undefined."""
        scores = dict.fromkeys(metrics, np.nan)
        if not self.has_weight[test].any():
            return scores
        for name in scores:
            spec = self.specs[name]
            if spec.metric is not None and len(test) < spec.metric.min_samples:
                continue
            scorer = FoldScorer(
                spec,
                take_rows(self.scorer_y, test),
                take_params(self.score_params[name], test, len(self.y)),
                classes=responses.classes,
                train_classes=responses.classes,
                pos_label=self.pos_label,
            )
            scores[name] = scorer.score_responses(responses).item()
        return scores

    def score_pooled(
        self,
        fold_responses: list[dict[Response, np.ndarray]],
        splits: list[Split],
        classes: np.ndarray,
        metrics: list[str],
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one model's pooled `metrics`, and their jackknife pseudo-values.

        The pseudo-values have shape (n_splits, n_metrics). For a mean over equal folds,
        they equal the folds' own scores.
        """

        def score_folds(indices: np.ndarray) -> np.ndarray:
            test = np.concatenate([splits[index].test for index in indices])
            if self._is_constant(test):
                return np.full(len(metrics), np.nan)
            pooled = {
                kind: np.concatenate(
                    [fold_responses[i][kind] for i in indices], axis=-1
                )
                for kind in set.intersection(*map(set, fold_responses))
            }
            if "values" in pooled:
                pooled["values"] = pooled["values"].reshape(self.y[test].shape)
            model = make_precomputed_model(pooled, classes)
            responses = ModelResponses(model, lambda: None, classes)
            return np.array(list(self.score_model(responses, test, metrics).values()))

        n_splits = len(splits)
        indices = np.arange(n_splits)
        scores = score_folds(indices)
        partial_scores = np.array([score_folds(np.delete(indices, i)) for i in indices])
        return scores, n_splits * scores - (n_splits - 1) * partial_scores

    def _is_constant(self, test: np.ndarray) -> bool:
        y = self.y[test[self.has_weight[test]]]
        return len(y) > 0 and bool((y == y[0]).all())

    def _resolve_scoring(self, scoring: Any) -> ScorerSpec:
        check_scoring(scoring, auto=False)
        labels = self.classes.tolist()
        pos_label = self.pos_label if len(labels) == 2 else None
        spec = resolve_scoring(scoring, classifier=bool(labels), pos_label=pos_label)
        if len(labels) == 2 and spec.uses_pos_label and pos_label not in labels:
            raise ValueError(
                f"scoring={scoring!r} needs to know which of {labels} is the positive "
                "class. Set the selector's pos_label, or use "
                "make_scorer(..., pos_label=...)."
            )
        spec.check_classes(scoring, len(labels))
        if self.y.ndim > 1:  # A compiled metric takes one target.
            return ScorerSpec(spec.scorer)
        return spec._replace(always_compiled=True)


def _convert_to_dict(scoring: Any) -> dict[str, Any]:
    """Return the scorers or scorer names in `scoring`, by the name of their column."""
    if isinstance(scoring, list | tuple | set):
        if not all(isinstance(name, str) for name in scoring):
            raise ValueError(
                f"A list for scoring must hold names, got {scoring!r}. Use a dict."
            )
        names = sorted(scoring) if isinstance(scoring, set) else scoring
        scoring = {name: name for name in names}
    if not isinstance(scoring, dict):
        return {scoring if isinstance(scoring, str) else "score": scoring}
    if not scoring:
        raise ValueError("scoring is empty.")
    return scoring


def _call_score_method(
    model: BaseEstimator, X: Any, y: Any, sample_weight: Any = None
) -> float:
    params = make_score_params(get_score_method(model), sample_weight)
    return model.score(X, y, **params)


def summarize_metric(
    metric: str,
    fold_scores: pd.DataFrame,
    pooled_scores: pd.Series | None,
    splits: list[Split],
) -> pd.DataFrame:
    """Return one metric's four result columns, with a row for each model.

    `fold_scores` has a column for each model. With `pooled_scores`, it holds jackknife
    pseudo-values.
    """
    test_train_ratio = compute_test_train_ratio(splits)

    def compute_standard_errors(scores: pd.DataFrame) -> pd.Series:
        """Apply Nadeau and Bengio's correction for overlapping training sets."""
        return np.sqrt(scores.var() * (1 / scores.count() + test_train_ratio))

    differences = fold_scores.sub(fold_scores[SELECTED], axis="index")
    if pooled_scores is None:
        means, mean_differences = fold_scores.mean(), differences.mean()
    else:
        means, mean_differences = pooled_scores, pooled_scores - pooled_scores[SELECTED]
    return pd.DataFrame(
        {
            metric: means,
            f"{metric}_se": compute_standard_errors(fold_scores),
            f"{metric}_difference": mean_differences,
            f"{metric}_difference_se": compute_standard_errors(differences),
        }
    )
