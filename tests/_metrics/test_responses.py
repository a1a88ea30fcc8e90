"""A model's responses, with a column for each class."""

import numpy as np
import pytest
from helpers import make_dataset
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from skdasde._metrics import compute_response


@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda svm: svm,
        make_pipeline,
        RFE,
        OneVsRestClassifier,
        lambda svm: GridSearchCV(svm, {}),
    ],
)
def test_one_vs_one_columns_are_not_read_as_classes(n_classes, wrap):
    X, y = make_dataset(n_classes=n_classes)
    model = wrap(SVC(kernel="linear", decision_function_shape="ovo")).fit(X, y)
    expected = wrap(SVC(kernel="linear")).fit(X, y).decision_function(X)
    assert_allclose(
        compute_response(model, X, np.unique(y), "decision_scores")[0].T,
        expected,
        atol=1e-12,
    )
