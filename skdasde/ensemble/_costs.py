"""`member_costs` and `max_cost`: their checks, and the measured kinds of cost."""

import pickle
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import compress
from numbers import Real
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from .._utils.arrays import select_evenly_spaced
from .._utils.dataframes import count_samples, take_rows
from .._utils.progress import ProgressBar
from .._utils.validation import check_number
from ._outputs import ResponseMethod
from ._pool.base import EstimatorPool
from ._pool.columns import MAX_NAMES_SHOWN
from ._pool.member import Member
from ._search import Budget

MEASURED_COSTS = ("latency", "predict_time", "model_size")


@dataclass(frozen=True)
class TimingSettings:
    # "predict_time" is the time for this many samples, divided by that number.
    batch_size: int = 1000
    # The shortest of a member's times counts. Each round calls every member once, as
    # `predict` does, so that no member is timed with only its own data in the CPU cache.
    n_batch_rounds: int = 3
    n_latency_rounds: int = 5


SETTINGS = TimingSettings()


def check_cost_parameters(member_costs: Any, max_cost: Any) -> None:
    """Run the checks that do not need the members' names."""
    if not (isinstance(max_cost, Real) and max_cost == np.inf):
        check_number("max_cost", max_cost, 0, also=[None])
    if member_costs is None:
        if max_cost is not None:
            raise ValueError(
                f"max_cost={max_cost!r} needs member_costs, which is None."
            )
    elif isinstance(member_costs, str | set) or not np.iterable(member_costs):
        check_number("member_costs", member_costs, 0, also=[*MEASURED_COSTS, None])


def _is_by_name(member_costs: Any) -> bool:
    """Return whether it is a mapping, or a series with an index of its own."""
    if isinstance(member_costs, pd.Series):
        return not member_costs.index.equals(pd.RangeIndex(len(member_costs)))
    return isinstance(member_costs, Mapping)


def read_costs(
    member_costs: Any, names: list[Hashable], mask: np.ndarray
) -> np.ndarray:
    """Return the given cost of each member in `mask`, and NaN for the others."""
    if _is_by_name(member_costs):
        _check_cost_names(member_costs.keys(), names)
        values = [member_costs.get(name) for name in names]
    elif np.iterable(member_costs):
        values = list(member_costs)
    else:
        values = [member_costs] * len(names)
    if len(values) != len(names):
        missing = names[len(values) :][:MAX_NAMES_SHOWN]
        raise ValueError(
            f"member_costs has {len(values)} costs for {len(names)} members"
            + (f", and none for {missing}." if missing else ".")
        )
    costs = np.full(len(names), np.nan)
    for index in np.flatnonzero(mask):
        if values[index] is None:
            raise ValueError(f"member_costs has no cost for member {names[index]!r}.")
        check_number(f"member_costs for member {names[index]!r}", values[index], 0)
        costs[index] = values[index]
    return costs


def _check_cost_names(keys: Iterable[Hashable], names: list[Hashable]) -> None:
    keys, known_names = dict.fromkeys(keys), set(names)
    unknown = [key for key in keys if key not in known_names]
    if not unknown:
        return
    message = f"member_costs has {unknown[:MAX_NAMES_SHOWN]}, which name no member."
    if missing := [name for name in names if name not in keys]:
        message += f" It has no cost for the members {missing[:MAX_NAMES_SHOWN]}."
    raise ValueError(message)


def measure_costs(
    kind: str,
    pool: EstimatorPool,
    X: Any,
    methods: ResponseMethod,
    progress: ProgressBar,
) -> np.ndarray:
    """Return each fitted member's cost in seconds or bytes, and NaN for the others."""
    mask = pool.get_fitted_mask()
    members = list(compress(pool.members, mask))
    costs = np.full(len(pool), np.nan)
    if kind == "model_size":
        costs[mask] = [_count_pickled_bytes(member) for member in members]
        return costs

    batch_size, n_rounds = SETTINGS.batch_size, SETTINGS.n_batch_rounds
    if kind == "latency":
        batch_size, n_rounds = 1, SETTINGS.n_latency_rounds
    indices = np.resize(select_evenly_spaced(count_samples(X), batch_size), batch_size)
    members, X = pool.prepare_input(members, take_rows(X, indices))
    progress.start_stage("Timing members", n_rounds * len(members), "calls")
    seconds = np.empty((n_rounds, len(members)))
    for round_index, index in np.ndindex(seconds.shape):
        start_time = perf_counter()
        pool.predict_prepared([members[index]], X, methods)
        seconds[round_index, index] = perf_counter() - start_time
        progress.add_count(1)
    costs[mask] = seconds.min(axis=0) / batch_size
    return costs


def _count_pickled_bytes(member: Member) -> int:
    try:
        return len(pickle.dumps(member.estimator))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise ValueError(
            f"member_costs='model_size' cannot pickle member {member.name!r}: {error}"
        ) from error


def make_budget(
    costs: np.ndarray, max_cost: float | None, min_size: int, names: list[Hashable]
) -> Budget:
    """Return the budget, or raise an error if no ensemble of `min_size` meets it."""
    budget = Budget(costs, np.inf if max_cost is None else float(max_cost))
    if budget.count_affordable() < min_size:
        indices = np.flatnonzero(budget.find_cheapest_mask(min_size))
        cheapest = [names[index] for index in indices[:MAX_NAMES_SHOWN]]
        raise ValueError(
            f"No ensemble meets max_cost={max_cost!r}. With min_size={min_size}, the "
            f"least cost is {costs[indices].sum():.15g}, for {cheapest}."
        )
    return budget
