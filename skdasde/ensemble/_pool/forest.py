"""A pool that is the members of a fitted forest or bagger."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import ensemble
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_array, get_tags

from ..._utils.arrays import generate_batches
from ..._utils.dataframes import count_samples, take_columns
from ..._utils.estimators import copy_estimator, may_overwrite_input, unwrap_frozen
from .._outputs import MemberPredictions, ResponseMethod
from .._targets import TargetInfo
from ..encoded import LabelEncodedClassifier
from .base import EstimatorPool, Reducer, check_member_count
from .columns import ColumnSelector
from .entries import list_entries
from .member import TREE_CLASSIFIERS, Member, MemberResponse, is_fitted, is_plain_tree

FOREST_TYPES = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
BAGGER_TYPES = (ensemble.BaggingClassifier, ensemble.BaggingRegressor)
# Trees predict X in parts of this many values, which stay in the CPU cache between trees.
BATCH_VALUE_COUNT = 2**20
BATCH_SIZE_BOUNDS = (2**12, 2**15)
# These describe the training samples of the whole forest. Prediction needs none of them.
TRAINING_ATTRIBUTES = (
    "oob_score_",
    "oob_prediction_",
    "oob_decision_function_",
    "_sample_weight",
    "_seeds",
)


class _UncheckedTree(Member):
    """A tree whose X is already validated and float32, as a forest passes it."""

    def compute_raw_response(
        self, X: Any, classes: np.ndarray, methods: ResponseMethod
    ) -> MemberResponse:
        # It reads out of bounds unless X has the tree's columns, as `prepare_input` ensures.
        values = self.estimator.tree_.predict(self.select_columns(X))
        if not len(classes):
            return MemberResponse(values.T)
        y_proba = self.align_probabilities(values, classes)[0]
        needs_labels = ResponseMethod.PREDICT in methods
        return MemberResponse(y_proba, y_proba.argmax(axis=0) if needs_labels else None)


@dataclass(eq=False)
class ForestPool(EstimatorPool):
    """Each member has its own columns of X, and predicts the user's labels."""

    # False for categorical features, which only a forest can encode for its trees. Each
    # member is then a forest of one tree.
    takes_array: bool

    @classmethod
    def from_forest(cls, estimator: Any, X: Any, target_info: TargetInfo) -> Self:
        forest_columns = make_forest_member(estimator, X).columns
        forest = unwrap_frozen(estimator)
        takes_array = getattr(forest, "is_categorical_", None) is None
        members = []
        may_overwrite = may_overwrite_input(forest)
        for index, (name, model, _) in enumerate(list_entries(forest.estimators_)):
            columns = forest_columns
            if hasattr(forest, "estimators_features_"):
                drawn = forest.estimators_features_[index]
                columns = drawn if columns is None else columns[drawn]
            if not takes_array:
                model = _prune_forest(forest, [index]).set_params(
                    n_jobs=None, verbose=0
                )
            elif is_classifier(forest):
                model = _restore_labels(model, forest.classes_)
            # As in the bagger, a member without probabilities casts one-hot votes.
            members.append(
                Member(
                    name,
                    model,
                    columns,
                    decision_scale=None,
                    may_overwrite_input=may_overwrite,
                )
            )
        return cls(target_info, members, takes_array)

    def prepare_input(self, members: list[Member], X: Any) -> tuple[list[Member], Any]:
        """Convert only the columns that `members` use to an array, as the forest does."""
        if not self.takes_array:
            return members, X
        drawn = [member.columns for member in members if member.columns is not None]
        if drawn:
            used_columns = np.unique(np.concatenate(drawn))
            X = take_columns(X, used_columns)
            members = [
                member._replace(columns=used_columns.searchsorted(columns))
                for member, columns in zip(members, drawn, strict=True)
            ]
        if all(is_plain_tree(member.estimator) for member in members):
            # Invalid input goes on to a tree, whose error names the member and the cell.
            with suppress(ValueError, TypeError):
                X = _convert_for_trees(members, X)
                return list(map(_UncheckedTree._make, members)), X
        return members, check_array(
            X, accept_sparse="csr", dtype=None, ensure_all_finite=False, order="C"
        )

    def predict_combined(
        self, X: Any, indices: np.ndarray, methods: ResponseMethod, combine: Reducer
    ) -> np.ndarray:
        members = [self.members[index] for index in indices.tolist()]
        members, X = self.prepare_input(members, X)
        if not isinstance(members[0], _UncheckedTree) or sparse.issparse(X):
            return combine(self.predict_prepared(members, X, methods))
        batch_size = np.clip(BATCH_VALUE_COUNT // X.shape[1], *BATCH_SIZE_BOUNDS)
        batches = generate_batches(count_samples(X), 1, int(batch_size))
        return np.concatenate(
            [
                combine(self.predict_prepared(members, X[batch], methods))
                for batch in batches
            ]
        )

    def _check_predictions(
        self, members: list[Member], predictions: MemberPredictions
    ) -> None:
        # A tree's leaves are valid, and checking them would add a tenth to its time.
        if not isinstance(members[0], _UncheckedTree):
            super()._check_predictions(members, predictions)

    def make_parameter(self, estimators: Any, indices: np.ndarray) -> Any:
        """Return a pruned forest, since a list would lose the members' columns."""
        forest = unwrap_frozen(estimators)
        # It is a list in compact selectors of formats 1 to 3, and possibly after set_params.
        if is_forest(forest) and len(getattr(forest, "estimators_", ())) == len(self):
            return _prune_forest(forest, indices.tolist())
        return super().make_parameter(estimators, indices)


def _convert_for_trees(members: list[Member], X: Any) -> Any:
    """Return X as float32, or raise an error if the trees cannot take it."""
    model, columns = members[0].estimator, members[0].columns
    allows_nan = not sparse.issparse(X) and get_tags(model).input_tags.allow_nan
    X = check_array(
        X,
        accept_sparse="csr",
        accept_large_sparse=False,
        dtype=np.float32,
        ensure_all_finite="allow-nan" if allows_nan else True,
    )
    if columns is None and X.shape[1] != model.n_features_in_:
        raise ValueError(f"X has {X.shape[1]} features, not {model.n_features_in_}.")
    return X


def is_forest(estimators: Any) -> bool:
    return isinstance(unwrap_frozen(estimators), FOREST_TYPES + BAGGER_TYPES)


def check_forest(forest: BaseEstimator) -> None:
    if not is_fitted(forest):
        raise ValueError(
            "estimators is a forest or bagger that is not fitted. Fit it on other samples "
            "first. In a grid over estimators, wrap it in FrozenEstimator."
        )
    if getattr(forest, "n_outputs_", 1) != 1:
        raise ValueError(
            "estimators is a forest with several outputs; one is supported."
        )
    check_member_count(len(forest.estimators_))


def make_forest_member(forest: BaseEstimator, X: Any) -> Member:
    """Return the whole forest as a single member."""
    columns = ColumnSelector(X).make_locator().find_columns("estimators", forest)
    return Member("estimators", forest, columns)


def _restore_labels(estimator: BaseEstimator, classes: np.ndarray) -> BaseEstimator:
    """Make an estimator that was fitted on indices into `classes` predict the labels."""
    labels = classes[np.asarray(estimator.classes_, int)]
    if type(estimator) not in TREE_CLASSIFIERS:
        return LabelEncodedClassifier.from_fitted(estimator, labels)
    # A tree only indexes `classes_`. Unlike a wrapper, a copy works with plot_tree.
    relabeled = copy(estimator)
    relabeled.classes_ = labels
    return relabeled


def _prune_forest(forest: BaseEstimator, indices: list[int]) -> BaseEstimator:
    """Return a copy of a fitted forest or bagger with only the members at `indices`."""
    pruned = copy_estimator(forest)
    for name, value in vars(forest).items():
        is_fitted_list = name.endswith("_") and isinstance(value, list)
        if name in TRAINING_ATTRIBUTES:
            delattr(pruned, name)
        # Besides estimators_: a bagger's columns, and imbalanced-learn's pipelines.
        elif is_fitted_list and len(value) == len(forest):
            setattr(pruned, name, [value[index] for index in indices])
    pruned.n_estimators = len(indices)
    return pruned
