from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from numpy.testing import assert_array_equal
from subset_helpers import for_both_estimators

from skdasde.feature_selection._groups import FeatureGroups

WIDE, y_wide = make_dataset(200, 40)


@pytest.mark.parametrize(
    ("min_features", "max_features"), [(1, 1), (3, 5), (9, 10), (1, 10)]
)
def test_masks_are_enumerated_in_binary_order(min_features, max_features):
    groups = FeatureGroups(
        np.array([0, 1, 1, 2, 3, 3, 3, 4, 5, 5]), min_features, max_features
    )
    masks = np.array(list(product([False, True], repeat=6)))[:, ::-1]
    column_counts = masks @ [1, 2, 1, 3, 1, 2]
    expected = masks[(min_features <= column_counts) & (column_counts <= max_features)]
    assert_array_equal(groups.enumerate_masks(len(expected) + 20), expected)
    assert groups.enumerate_masks(len(expected) - 1) is None


@for_both_estimators
@pytest.mark.parametrize("max_features", [None, 9])
def test_groups_and_kept_columns(make, max_features):
    frame = pd.DataFrame(WIDE).add_prefix("d")
    groups = [["d0", "d9", 10], list(range(20, 32))]
    estimator = make(
        feature_groups=groups, always_keep=["d5", 6], max_features=max_features
    ).fit(frame, y_wide)
    masks = np.vstack([estimator.cv_results_["subset"], estimator.support_])
    assert masks[:, [5, 6]].all() and (masks[:, 0] == masks[:, [9, 10]].T).all()
    assert estimator.support_[0] and estimator.support_.sum() <= (max_features or 40)
    importances = estimator.feature_importances_
    assert importances[0] == importances[9] > importances[
        5
    ] == 0 and importances.sum() == pytest.approx(1)
