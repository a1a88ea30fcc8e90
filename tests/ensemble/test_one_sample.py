"""One sample gets the result, and the errors, that it gets in a batch."""

import numpy as np
import pytest
from helpers import ConstantClassifier, make_classifiers, make_dataset
from numpy.testing import assert_allclose, assert_array_equal

from skdasde import ExhaustiveEnsembleSelector as Selector


@pytest.mark.parametrize("n_classes", [2, 4])
def test_one_sample_is_predicted_as_in_a_batch(n_classes):
    X, y = make_dataset(60, n_classes=n_classes)
    selector = Selector(make_classifiers()[2:], min_size=2).fit(X, y)
    actual = np.vstack([selector.predict_proba(sample[None]) for sample in X])
    expected = selector.predict_proba(X)
    assert_allclose(actual, expected, rtol=1e-11)
    assert (actual == expected).mean() > 0.95
    assert_array_equal(
        [selector.predict(sample[None])[0] for sample in X], selector.predict(X)
    )


@pytest.mark.parametrize(
    ("proba", "message"),
    [
        ((0.5, np.nan), "NaN"),
        ((np.nan, 0.5), "NaN"),
        ((-1, 2), "-1"),
        ((0.2, 0.2), "sum to"),
    ],
)
def test_one_invalid_sample_raises(proba, message):
    X, y = make_dataset()
    member = ConstantClassifier()
    selector = Selector([member], cv="prefit").fit(X, y)
    member.proba = proba
    with pytest.raises(ValueError, match=message):
        selector.predict_proba(X[:1])
