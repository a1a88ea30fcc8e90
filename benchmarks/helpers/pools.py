"""Pools of fitted models, as their precomputed outputs."""

from functools import cache
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import cross_val_predict

from .data import Dataset, load_dataset
from .models import (
    make_mixed_classifiers,
    make_mixed_regressors,
    make_strong_classifiers,
)

MAX_TRAIN_SAMPLES = 600
MAX_HELD_OUT_SAMPLES = 1200


class Pool(NamedTuple):
    """Member outputs on the samples that select an ensemble, and on those that test it.

    X has shape (n_samples, n_members, n_classes), or (n_samples, n_members) in regression.
    """

    validation: Dataset
    test: Dataset


@cache
def build_mixed_pool(
    name: str, seed: int, positive_fraction: float | None = None
) -> Pool:
    """Fit 64 classifiers or 24 regressors on half of the samples, and split the rest."""
    dataset = load_dataset(name)
    if positive_fraction is not None:
        order = np.random.default_rng(seed).permutation(len(dataset.y))
        dataset = dataset.select_samples(order).undersample_positives(positive_fraction)
    train, held_out = dataset.split_train_test(
        0.5, seed, MAX_TRAIN_SAMPLES, MAX_HELD_OUT_SAMPLES
    )
    if dataset.is_regression:
        members = make_mixed_regressors(24, train.X.shape[1], seed)
    else:
        members = make_mixed_classifiers(64, train.X.shape[1], seed)
    outputs = predict_members(members, train, held_out)
    return Pool(*outputs.split_train_test(0.5, seed))


def build_strong_pool(name: str, seed: int) -> Pool:
    """Return ten classifiers' out-of-fold outputs on 70% of the samples, and test outputs."""
    train, test = load_dataset(name).split_train_test(
        0.3, seed, MAX_TRAIN_SAMPLES, MAX_HELD_OUT_SAMPLES
    )
    members = make_strong_classifiers(seed)
    folds = train.make_folds(seed)
    out_of_fold = [
        cross_val_predict(member, train.X, train.y, cv=folds, method="predict_proba")
        for member in members
    ]
    validation = train._replace(X=np.stack(out_of_fold, axis=1))
    return Pool(validation, predict_members(members, train, test))


def predict_members(members: list, train: Dataset, test: Dataset) -> Dataset:
    """Fit `members` on `train`, and return `test` with their outputs as X."""
    method = "predict" if train.is_regression else "predict_proba"
    outputs = [
        getattr(member.fit(train.X, train.y), method)(test.X) for member in members
    ]
    return test._replace(X=np.stack(outputs, axis=1))
