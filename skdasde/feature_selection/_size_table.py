"""The stored form of `size_path_`, and its conversion to a frame."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ._uncertainty import compute_standard_error

type SizeTable = dict[str, np.ndarray]


def tabulate_sizes(column_masks: np.ndarray, split_scores: np.ndarray) -> SizeTable:
    return {
        "masks": column_masks,
        "score": split_scores.mean(axis=1),
        "score_se": compute_standard_error(split_scores),
    }


def tabulate_best_subsets(cv_results: dict[str, Any]) -> SizeTable:
    """Return the best subset of each size, among those with a score on every split."""
    masks = np.array(cv_results["subset"])
    names = [name for name in cv_results if name.startswith("split")]
    scores = np.column_stack([cv_results[name] for name in names])
    if np.isnan(scores).all():  # The score is pooled.
        scores = cv_results["mean_test_score"][:, None]
    order = np.flatnonzero(np.isfinite(scores).all(axis=1))
    order = order[np.argsort(-scores[order].mean(axis=1), kind="stable")]
    indices = order[np.unique(masks.sum(axis=1)[order], return_index=True)[1]]
    return tabulate_sizes(masks[indices], scores[indices])


def make_size_frame(table: SizeTable, names: list[Hashable]) -> pd.DataFrame:
    features = [[names[i] for i in np.flatnonzero(mask)] for mask in table["masks"]]
    return pd.DataFrame(
        {
            "size": table["masks"].sum(axis=1),
            "score": table["score"],
            "score_se": table["score_se"],
            "features": pd.Series(features, dtype=object),
        }
    )
