"""Shared work skips neither scikit-learn's parameter validation nor its callbacks."""

import re

import numpy as np
import pytest
from helpers import make_dataset
from sklearn.callback import FitCallback
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from skdasde import cross_val_subsets

X, y = make_dataset(30, 4)
MASKS = np.ones((2, 4), bool)


@pytest.mark.parametrize(
    "model",
    [
        Ridge(fit_intercept="False"),
        Ridge(fit_intercept=1),
        PLSRegression(scale="no"),
        BernoulliNB(binarize=-1.0),
        KNeighborsClassifier(algorithm="kdtree"),
        make_pipeline(StandardScaler(with_mean="no"), Ridge()),
        make_pipeline(StandardScaler(), Ridge(), verbose="yes"),
        make_pipeline(StandardScaler(), Ridge(), transform_input=["holdout"]),
        Pipeline([("step", StandardScaler()), ("step", LogisticRegression())]),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("cv", [2, LeaveOneOut()], ids=str)
def test_an_invalid_parameter_raises_the_error_of_fit(model, cv):
    with pytest.raises(ValueError, match=r"parameter|not unique") as expected:
        model.fit(X, y)
    # The valid options are printed as a set, in any order.
    message = re.escape(str(expected.value).partition("{")[0])
    with pytest.raises(expected.type, match=message):
        cross_val_subsets(model, X, y, MASKS, cv=cv, scoring="neg_mean_squared_error")


class TaskCounter(FitCallback):
    task_count = 0

    def setup(self, estimator, context):
        pass

    def teardown(self, estimator, context):
        pass

    def on_fit_task_begin(self, estimator, context):
        self.task_count += 1

    def on_fit_task_end(self, estimator, context):
        return False


@pytest.mark.parametrize("model", [LogisticRegression(), GaussianNB()], ids=str)
@pytest.mark.parametrize("owner", ["pipeline", "scaler"])
def test_callbacks_run_for_every_subset(model, owner):
    def make_model(callback):
        pipeline = make_pipeline(StandardScaler(), model)
        (pipeline if owner == "pipeline" else pipeline[0]).set_callbacks(callback)
        return pipeline

    expected, actual = TaskCounter(), TaskCounter()
    for mask in MASKS:
        cross_val_score(make_model(expected), X[:, mask], y, cv=2)
    cross_val_subsets(make_model(actual), X, y, MASKS, cv=2)
    assert actual.task_count == expected.task_count > 0
