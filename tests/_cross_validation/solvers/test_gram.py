"""The way in which a Gram block is computed and factorized changes no score."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, Ridge
from subset_helpers import (
    assert_matches_cross_val_score,
    count_fits,
    get_loss_name,
    ignore_reference_warnings,
    make_ill_conditioned_dataset,
)

from skdasde._cross_validation.solvers import gram

pytestmark = ignore_reference_warnings
MODELS = [LinearDiscriminantAnalysis(), Ridge(), LinearRegression(), PLSRegression(1)]


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("max_shared_features", [0, 3000], ids=["unshared", "shared"])
def test_subsets_too_large_for_a_kernel(model, max_shared_features, monkeypatch):
    settings = replace(
        gram.SETTINGS, max_kernel_size=2, max_shared_features=max_shared_features
    )
    monkeypatch.setattr(gram, "SETTINGS", settings)
    X, y, masks = make_ill_conditioned_dataset(3 if is_classifier(model) else 0, 0)
    masks = np.vstack([masks, np.eye(3, 12, dtype=bool)])
    assert_matches_cross_val_score(model, X, y, masks, scoring=get_loss_name(model))
    assert count_fits(model, X, y, masks, scoring=get_loss_name(model)) == 0
