"""Weights and groups, without metadata routing."""

import numpy as np
import pytest
from helpers import make_dataset
from optional_libraries import (
    imblearn,
    requires_imblearn,
)
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union

from skdasde import CoveringArrayFeatureSelector, ExhaustiveEnsembleSelector

X, y = make_dataset(n_columns=3)
GROUPS = np.arange(len(y)) % 17
INNER = CoveringArrayFeatureSelector(GaussianNB(), cv=3, random_state=0)
MEMBER = make_pipeline(INNER, GaussianNB())


@pytest.mark.parametrize(
    ("member", "find_selector"),
    [
        (MEMBER, lambda fitted: fitted[0]),
        (
            make_pipeline(make_pipeline(INNER), GaussianNB()),
            lambda fitted: fitted[0][0],
        ),
        (
            GridSearchCV(MEMBER, {}, cv=GroupKFold(2)),
            lambda fitted: fitted.best_estimator_[0],
        ),
        (
            CalibratedClassifierCV(MEMBER, cv=2, ensemble=False),
            lambda fitted: fitted.calibrated_classifiers_[0].estimator[0],
        ),
    ],
)
def test_groups_reach_a_selector_inside_a_member(member, find_selector):
    (fitted,) = (
        ExhaustiveEnsembleSelector([member], cv=2).fit(X, y, groups=GROUPS).estimators_
    )
    expected = clone(INNER).fit(X, y, groups=GROUPS).best_score_
    assert (
        find_selector(fitted).best_score_
        == expected
        != clone(INNER).fit(X, y).best_score_
    )


def test_a_selector_that_groups_cannot_reach_raises():
    member = make_pipeline(make_union(INNER), GaussianNB())
    with pytest.raises(ValueError, match=r"inside FeatureUnion.*metadata_routing"):
        ExhaustiveEnsembleSelector([member]).fit(X, y, groups=GROUPS)


@requires_imblearn
@pytest.mark.parametrize("routing", [False, True])
def test_weights_with_resampling_raise(routing):
    with config_context(enable_metadata_routing=True):
        last = GaussianNB().set_fit_request(sample_weight=True)
    model = imblearn.pipeline.make_pipeline(
        imblearn.over_sampling.RandomOverSampler(), last
    )
    for estimator in (
        ExhaustiveEnsembleSelector([model]),
        CoveringArrayFeatureSelector(model),
    ):
        with (
            config_context(enable_metadata_routing=routing),
            pytest.raises(ValueError, match="'randomoversampler' resamples"),
        ):
            estimator.fit(X, y, sample_weight=1.0 + y)


def test_annotations_that_only_a_type_checker_can_resolve():
    class AnnotatedBayes(GaussianNB):
        def fit(self, X: Undefined, y, sample_weight=None):  # noqa: F821
            return super().fit(X, y, sample_weight)

    def compute_score(estimator, X: Undefined, y, sample_weight=None):  # noqa: F821
        return estimator.score(X, y, sample_weight=sample_weight)

    options = {"cv": 2, "refinement_budget": 0, "random_state": 0}
    annotated = CoveringArrayFeatureSelector(
        AnnotatedBayes(), scoring=compute_score, **options
    )
    plain = CoveringArrayFeatureSelector(GaussianNB(), scoring="accuracy", **options)
    for selector in (annotated, plain):
        selector.fit(X, y, sample_weight=1.0 + y)
    assert annotated.best_score_ == pytest.approx(plain.best_score_)
