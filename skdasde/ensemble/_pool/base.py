"""The interface of a pool, and the implementation that lists and forests share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from ..._metrics import Targets
from ..._utils.base import TrainingData
from ..._utils.cache import hash_object, open_cache
from ..._utils.dataframes import count_samples
from ..._utils.estimators import unwrap_frozen
from ..._utils.parallel import BatchExecutor
from ..._utils.progress import ProgressBar
from ..._utils.routing import Params
from ..._utils.splits import Split
from .._one_sample import is_one_valid_sample
from .._outputs import MemberPredictions, ResponseMethod, check_outputs, check_size
from .._targets import TargetInfo
from .member import Member, MemberResponse

MAX_MEMBERS = 10_000

# From the members' predictions to a new array that has the samples on its first axis.
type Reducer = Callable[[MemberPredictions], np.ndarray]


def check_member_count(n_members: int) -> None:
    if not n_members:
        raise ValueError("The pool is empty: estimators must hold at least one member.")
    if n_members > MAX_MEMBERS:
        raise ValueError(
            f"The pool has {n_members:,} members, over the limit of {MAX_MEMBERS:,}."
        )


class MemberCache:
    """Stores the members' fits and predictions in `memory`, unless that is None."""

    _member_keys: dict[str, tuple[str, int]]

    def __init__(self, memory: Any, data: TrainingData) -> None:
        self._is_enabled = memory is not None
        if self._is_enabled:
            self._get_or_compute = open_cache(memory)
            self._data_key = hash_object([data.X, data.y])

    def bind_members(self, members: list[Member]) -> Self:
        """Return a copy that has a key for each of `members`, the whole pool.

        Unseeded members with equal parameters fit different models, so each key counts the
        equal members before it. Unlike a name, that count survives other edits to the pool.
        """
        if not self._is_enabled:
            return self
        bound = copy(self)
        bound._member_keys = {}
        counts = Counter[str]()
        for member in members:
            estimator = clone(unwrap_frozen(member.estimator), safe=False)
            key = hash_object([estimator, member.columns, member.takes_1d_input])
            bound._member_keys[member.name] = (key, counts[key])
            counts[key] += 1
        return bound

    def get_or_compute[Result](
        self, compute: Callable[[], Result], member: Member, *inputs: object
    ) -> Result:
        """Return ``compute()``, which may depend on the data, `member` and `inputs`."""
        if not self._is_enabled:
            return compute()
        key = hash_object([self._data_key, self._member_keys[member.name], inputs])
        return self._get_or_compute(key, compute)


@dataclass(frozen=True)
class FitContext:
    """The inputs of one call of `fit` that a pool needs. Workers get a copy."""

    data: TrainingData
    targets: Targets
    methods: ResponseMethod
    splits: list[Split] | None  # None if the members are used without refitting.
    # For each member whose clones are fitted, by name.
    member_params: dict[str, Params]
    cache: MemberCache
    n_jobs: int | None


@dataclass(frozen=True)
class ValidationSet:
    """The members' predictions that a search selects on, with their targets.

    `member_mask` marks the members of the pool that have predictions: all but those that
    are "drop", or that racing dropped.
    Out of fold, `sample_indices` has a sample of X once for each split that tests it.
    `efficiency` is the factor by which class weights reduce `n_effective`.
    """

    predictions: MemberPredictions
    targets: Targets
    sample_indices: np.ndarray
    member_mask: np.ndarray
    is_out_of_fold: bool = False
    efficiency: float = 1.0

    @property
    def n_effective(self) -> float:
        """The number of distinct samples, or their total weight if that is larger."""
        weights = self.targets.weights[self._find_first_occurrences()]
        return self.efficiency * float(max(weights.sum(), np.count_nonzero(weights)))

    def select_samples(self, indices: np.ndarray) -> Self:
        """Return the entries at `indices`, which are distinct and ascending."""
        if len(indices) == len(self.sample_indices):
            return self
        return replace(
            self,
            predictions=self.predictions.select_samples(indices),
            targets=self.targets.select_samples(indices),
            sample_indices=self.sample_indices[indices],
        )

    def select_members(self, mask: np.ndarray) -> Self:
        """Return the predictions of the pool's members in `mask`, with each sample once."""
        predictions, is_selected = self.predictions, mask[self.member_mask]
        if not is_selected.all():  # Indexing would copy the whole pool's predictions.
            predictions = predictions.select_members(np.flatnonzero(is_selected))
        selected = replace(self, predictions=predictions, member_mask=mask)
        return selected.select_samples(self._find_first_occurrences())

    def expand_values(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        """Convert a value for each member with predictions to one for each of the pool."""
        expanded = np.full(len(self.member_mask), fill_value, values.dtype)
        expanded[self.member_mask] = values
        return expanded

    def _find_first_occurrences(self) -> np.ndarray:
        if not self.is_out_of_fold:
            return np.arange(len(self.sample_indices))
        return np.sort(np.unique(self.sample_indices, return_index=True)[1])


class Pool(ABC):
    """Named members. In every method, `indices` are member indices."""

    target_info: TargetInfo

    @property
    @abstractmethod
    def names(self) -> list[Hashable]: ...

    def __len__(self) -> int:
        return len(self.names)

    @abstractmethod
    def predict_validation_set(
        self, context: FitContext, progress: ProgressBar
    ) -> ValidationSet:
        """Return the fitted members' predictions for all samples of `context`."""

    @abstractmethod
    def predict_members(
        self, X: Any, indices: np.ndarray, methods: ResponseMethod
    ) -> MemberPredictions:
        """Return the predictions of the members at `indices` for new samples."""

    def predict_combined(
        self, X: Any, indices: np.ndarray, methods: ResponseMethod, combine: Reducer
    ) -> np.ndarray:
        """Return `combine` of the members' predictions, or of those for parts of X."""
        return combine(self.predict_members(X, indices, methods))

    @abstractmethod
    def get_fitted_mask(self) -> np.ndarray:
        """Return which members `predict_members` accepts."""

    @abstractmethod
    def get_estimators(self, indices: np.ndarray) -> dict[str, BaseEstimator]:
        """Return the estimators of the members at `indices`, by name."""

    @abstractmethod
    def select_members(self, indices: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the smallest pool that has these members, and the indices it keeps."""

    @abstractmethod
    def make_parameter(self, estimators: Any, indices: np.ndarray) -> Any:
        """Return the `estimators` parameter that describes ``select_members(indices)``."""


def _run_batch[Result](function: Callable[[int], Result], batch: range) -> list[Result]:
    return [function(index) for index in batch]


def map_members[Result](
    function: Callable[[int], Result],
    n_members: int,
    progress: ProgressBar,
    stage: str,
    n_jobs: int | None,
    *,
    threads: bool = False,
) -> Iterator[Result]:
    """Yield ``function(index)`` for each member. Each worker gets `function` once."""
    progress.start_stage(stage, n_members, "members")
    with BatchExecutor(function, n_jobs, threads=threads) as executor:
        for results in executor.map(_run_batch, n_members, range):
            progress.add_count(len(results))
            yield from results


@dataclass(eq=False)
class EstimatorPool(Pool):
    """A pool whose members are estimators."""

    target_info: TargetInfo
    members: list[Member]

    @property
    def names(self) -> list[Hashable]:
        return [member.name for member in self.members]

    def prepare_input(self, members: list[Member], X: Any) -> tuple[list[Member], Any]:
        """Return X as `members` take it, and the members with their columns in that X."""
        return members, X

    def predict_validation_set(
        self, context: FitContext, progress: ProgressBar
    ) -> ValidationSet:
        is_prefit = [name not in context.member_params for name in self.names]
        mask = self.get_fitted_mask() & is_prefit
        members = list(compress(self.members, mask))
        members, X = self.prepare_input(members, context.data.X)
        classes = self.target_info.classes
        predict = partial(_predict_member, members, X, classes, context.methods)
        # A prediction is too fast to repay sending the estimators to other processes.
        responses = map_members(
            predict, len(members), progress, "Predicting", context.n_jobs, threads=True
        )
        return self.collect_validation_set(
            responses, mask, replace(context, splits=None)
        )

    def predict_members(
        self, X: Any, indices: np.ndarray, methods: ResponseMethod
    ) -> MemberPredictions:
        members = [self.members[index] for index in indices.tolist()]
        return self.predict_prepared(*self.prepare_input(members, X), methods)

    def predict_prepared(
        self, members: list[Member], X: Any, methods: ResponseMethod
    ) -> MemberPredictions:
        """Return the predictions for `members` and X, which come from `prepare_input`."""
        classes, n_samples = self.target_info.classes, count_samples(X)
        predictions = self._allocate_predictions(len(members), n_samples, methods)
        for index, member in enumerate(members):
            response = member.compute_raw_response(X, classes, methods)
            member.write_predictions([response], predictions, index)
        self._check_predictions(members, predictions)
        return predictions

    def _check_predictions(
        self, members: list[Member], predictions: MemberPredictions
    ) -> None:
        if not is_one_valid_sample(predictions.table):
            check_outputs(predictions.table, [member.name for member in members])

    def get_fitted_mask(self) -> np.ndarray:
        return np.array([member.estimator is not None for member in self.members])

    def get_estimators(self, indices: np.ndarray) -> dict[str, BaseEstimator]:
        members = [self.members[index] for index in indices]
        return {member.name: member.estimator for member in members}

    def select_members(self, indices: np.ndarray) -> tuple[Self, np.ndarray]:
        members = [self.members[index] for index in indices]
        return replace(self, members=members), indices

    def make_parameter(self, estimators: Any, indices: np.ndarray) -> Any:
        return list(self.get_estimators(indices).items())

    def collect_validation_set(
        self,
        responses: Iterable[list[MemberResponse]],
        mask: np.ndarray,
        context: FitContext,
    ) -> ValidationSet:
        """Collect the responses by split of each member in `mask`, and calibrate it."""
        targets = context.targets
        sample_indices = np.arange(len(targets.y))
        if context.splits is not None:
            sample_indices = np.concatenate([split.test for split in context.splits])
            targets = targets.select_samples(sample_indices)
        indices = np.flatnonzero(mask)
        predictions = self._allocate_predictions(
            len(indices), len(sample_indices), context.methods
        )
        validation = ValidationSet(
            predictions, targets, sample_indices, mask, context.splits is not None
        )
        n_effective = validation.n_effective
        for row, (index, parts) in enumerate(zip(indices, responses, strict=True)):
            member = self.members[index].calibrate_scores(parts, targets, n_effective)
            member.write_predictions(parts, predictions, row)
            self.members[index] = member
        return validation

    def _allocate_predictions(
        self, n_members: int, n_samples: int, methods: ResponseMethod
    ) -> MemberPredictions:
        n_outputs = self.target_info.n_outputs
        check_size(n_members, n_samples, n_outputs)
        y_pred = None
        if ResponseMethod.PREDICT in methods:
            y_pred = np.empty((n_members, n_samples), np.int16)
        table = np.empty((n_members, n_outputs, n_samples))
        return MemberPredictions(table, labels=y_pred)


def _predict_member(
    members: list[Member],
    X: Any,
    classes: np.ndarray,
    methods: ResponseMethod,
    index: int,
) -> list[MemberResponse]:
    return [members[index].compute_response(X, classes, methods)]
