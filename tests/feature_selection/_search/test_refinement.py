import numpy as np
import pandas as pd
import pytest
from helpers import make_dataset
from subset_helpers import Selector

WIDE, y_wide = make_dataset(200, 40)


def test_refinement_uses_its_budget_and_improves_the_score():
    selector = Selector().fit(WIDE, y_wide)
    results = pd.DataFrame(selector.cv_results_)
    best = results.groupby("stage")["mean_test_score"].max()
    assert (
        best["surrogate"] > best["halving"] > best["array"] >= selector.baseline_score_
    )
    assert (results["stage"] != "array").sum() == 300 and results["subset"].map(
        bytes
    ).is_unique
    assert selector.support_[:3].all()


@pytest.mark.parametrize("tolerance", [0.02, "one_se"])
def test_tolerance_selects_the_smallest_subset_within_it(tolerance):
    selector = Selector(tolerance=tolerance).fit(WIDE, y_wide)
    results = selector.cv_results_
    scores = results["mean_test_score"]
    margin = (
        results["std_test_score"][scores.argmax()] / 2
        if tolerance == "one_se"
        else tolerance
    )
    assert (
        selector.support_.sum()
        == np.array(results["subset"])[scores >= scores.max() - margin]
        .sum(axis=1)
        .min()
        <= 5
    )
