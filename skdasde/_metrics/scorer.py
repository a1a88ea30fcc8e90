"""Validation and resolution of the `scoring` parameter."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import sklearn.metrics
from sklearn.metrics import get_scorer, get_scorer_names

from . import classification, ranking, regression
from .base import Metric
from .responses import PrecomputedClassifier

# Called as scorer(estimator, X, y, **params).
type Scorer = Callable[..., float]

# The compiled metrics, by the name of scikit-learn's scorer.
METRICS = classification.METRICS | ranking.METRICS | regression.METRICS
# The scorers that depend on the positive class and have no compiled metric.
POS_LABEL_SCORERS = (
    "jaccard",
    "positive_likelihood_ratio",
    "neg_negative_likelihood_ratio",
)

# `get_scorer` makes a deep copy on each call, and this package modifies no scorer.
_get_cached_scorer = cache(get_scorer)


class ScorerSpec(NamedTuple):
    """A scorer, and the equivalent compiled metric if there is one."""

    scorer: Scorer
    metric: Metric | None = None
    uses_pos_label: bool = False
    # Use `metric` also where `scorer` would raise or give another value.
    always_compiled: bool = False
    # Leave splits whose test samples have one class out of the cross-validated mean.
    skips_single_class_splits: bool = False

    @classmethod
    def from_metric(
        cls, name: str, *, skips_single_class_splits: bool = False
    ) -> ScorerSpec:
        """Return a spec that always uses the compiled metric called `name`."""
        return cls(
            _get_cached_scorer(name),
            METRICS[name],
            always_compiled=True,
            skips_single_class_splits=skips_single_class_splits,
        )

    @property
    def uses_only_predictions(self) -> bool:
        """Whether it is a named scorer or from `make_scorer`, and so never inspects X."""
        is_from_make_scorer = type(self.scorer) is type(_get_cached_scorer("accuracy"))
        return is_from_make_scorer or self.uses_pos_label

    def check_classes(self, name: Any, n_classes: int) -> None:
        """Raise if the metric is binary and `n_classes` is above 2."""
        if n_classes > 2 and self.metric and self.metric.multiclass_name:
            raise ValueError(
                f"scoring={name!r} is for two classes, and there are {n_classes}. Use "
                f"{self.metric.multiclass_name!r}."
            )


def check_scoring(scoring: Any, *, auto: bool = True) -> None:
    """Require a scorer, a scorer's name, None or, if `auto` is true, "auto"."""
    if scoring is None or (auto and scoring == "auto"):
        return
    if callable(scoring):
        if scoring is vars(sklearn.metrics).get(getattr(scoring, "__name__", "")):
            raise ValueError(
                f"scoring is the metric {scoring}. Wrap it in make_scorer."
            )
    elif not isinstance(scoring, str) or scoring not in get_scorer_names():
        raise ValueError(
            "scoring must be a callable, None, or a name from "
            f"sklearn.metrics.get_scorer_names(), got {scoring!r}."
        )


def get_default_score_name(*, classifier: bool) -> str:
    """Return the name of the metric that scikit-learn's `score` methods compute."""
    return "accuracy" if classifier else "r2"


def resolve_scoring(
    scoring: str | Scorer | None, *, classifier: bool, pos_label: Any = None
) -> ScorerSpec:
    """Resolve a callable, a name, or None for the accuracy or R².

    `pos_label` applies to `POS_LABEL_SCORERS`. A compiled metric reads the positive
    class from its `Targets`.
    """
    if callable(scoring):
        return ScorerSpec(scoring)
    name = scoring or get_default_score_name(classifier=classifier)
    scorer = _get_cached_scorer(name)
    if name in POS_LABEL_SCORERS:
        if pos_label is not None:
            scorer = partial(_score_binarized, scorer, pos_label)
        return ScorerSpec(scorer, uses_pos_label=True)
    metric = METRICS.get(name)
    if metric is None or metric.is_for_regression == classifier:
        return ScorerSpec(scorer)
    return ScorerSpec(scorer, metric, metric.uses_pos_label)


def _score_binarized(
    scorer: Scorer, pos_label: Any, estimator: Any, X: Any, y: np.ndarray, **params: Any
) -> float:
    """Call a scorer of labels with `pos_label` encoded as 1, and the other class as 0."""
    y_pred = np.asarray(estimator.predict(X) == pos_label, int)
    model = PrecomputedClassifier(np.arange(2), labels=y_pred)
    return scorer(model, X, (y == pos_label).astype(int), **params)
