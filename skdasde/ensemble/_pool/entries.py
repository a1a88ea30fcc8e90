"""The entries of a list that is passed as `estimators`: their parsing and their checks."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator

from ..._utils.estimators import unwrap_frozen
from .base import check_member_count
from .member import check_estimator_type, is_fitted

# A name from `make_pool`, with the number that it has if it is repeated.
GENERATED_NAME = re.compile(r"(\w+\(.*\))(?: #\d+)?")


class Entry(NamedTuple):
    """A member as the user gave it. `columns` is None for all columns."""

    name: str
    estimator: Any
    columns: Any = None

    @property
    def is_dropped(self) -> bool:
        return isinstance(self.estimator, str) and self.estimator == "drop"

    @property
    def is_frozen(self) -> bool:
        return isinstance(self.estimator, FrozenEstimator)

    def to_tuple(self) -> tuple:
        return self[:2] if self.columns is None else self[:]


def is_list(estimators: Any) -> bool:
    return isinstance(estimators, list | tuple)


def _is_named(item: Any) -> bool:
    return is_list(item) and len(item) in (2, 3) and isinstance(item[0], str)


def number_repeated_names(names: Iterable[str]) -> list[str]:
    """Append " #2" and so on to each name from `make_pool` that has occurred before.

    Two pools may have a candidate in common, or round two values to the same text.
    """
    unique_names: list[str] = []
    seen_names: set[str] = set()
    counts = Counter[str]()
    for name in names:
        while name in seen_names and (match := GENERATED_NAME.fullmatch(name)):
            counts[match[1]] += 1
            name = f"{match[1]} #{counts[match[1]] + 1}"
        unique_names.append(name)
        seen_names.add(name)
    return unique_names


def list_entries(estimators: Any) -> list[Entry]:
    """Return a list's entries, including "drop", or none for another kind of pool.

    Unnamed estimators get the names that ``make_pipeline`` would give them.
    """
    if not is_list(estimators):
        return []
    totals = Counter(map(_get_default_name, estimators))
    counts = Counter[str]()
    entries = []
    for item in estimators:
        if _is_named(item):
            entries.append(Entry(*item))
            continue
        name = _get_default_name(item)
        counts[name] += 1
        entries.append(
            Entry(f"{name}-{counts[name]}" if totals[name] > 1 else name, item)
        )
    names = number_repeated_names(entry.name for entry in entries)
    return [Entry(name, *entry[1:]) for name, entry in zip(names, entries, strict=True)]


def _get_default_name(item: Any) -> str:
    return item if isinstance(item, str) else type(unwrap_frozen(item)).__name__.lower()


def list_active_entries(estimators: Any) -> list[Entry]:
    return [entry for entry in list_entries(estimators) if not entry.is_dropped]


def list_entries_to_fit(estimators: Any, cv: Any) -> list[Entry]:
    """Return the entries whose clones `fit` fits: all but the frozen ones, or none."""
    entries = list_active_entries(estimators)
    is_prefit = isinstance(cv, str) and (
        cv != "auto" or all(is_fitted(entry.estimator) for entry in entries)
    )
    return [] if is_prefit else [entry for entry in entries if not entry.is_frozen]


def find_prefit_members(estimators: Any, cv: Any) -> dict[str, BaseEstimator]:
    """Return the members that `fit` uses without refitting, by name."""
    members = {name: member for name, member, _ in list_active_entries(estimators)}
    for entry in list_entries_to_fit(estimators, cv):
        del members[entry.name]
    return members


def clone_unfitted(value: Any) -> Any:
    """Clone the `estimators` parameter, or a part of it, but share fitted estimators."""
    if is_list(value):
        return type(value)(map(clone_unfitted, value))
    return value if is_fitted(value) else clone(value, safe=False)


def check_list(
    estimators: Any, cv: Any, reserved_names: list[str], *, classifier: bool
) -> None:
    check_member_count(len(estimators))
    entries = list_entries(estimators)
    name_counts = Counter([*reserved_names, *(entry.name for entry in entries)])
    for entry in entries:
        name = entry.name
        if name_counts[name] > 1 or "__" in name:
            raise ValueError(
                f"The member name {name!r} must be unique, without '__', and not the "
                "name of a parameter."
            )
        if not entry.is_dropped:
            subject = f"Member {name!r}"
            check_estimator_type(subject, entry.estimator, classifier=classifier)
    active = [entry for entry in entries if not entry.is_dropped]
    if not active:
        raise ValueError("The pool is empty: every member of estimators is 'drop'.")
    _check_cv(active, cv)


def _check_cv(entries: list[Entry], cv: Any) -> None:
    """Require members that are fitted, or that can be refitted, depending on `cv`."""
    others = [entry for entry in entries if not entry.is_frozen]
    fitted = {entry.name for entry in others if is_fitted(entry.estimator)}
    unfitted = [entry.name for entry in others if entry.name not in fitted]
    if not isinstance(cv, str):
        if not others:
            raise ValueError(f"cv={cv!r} refits members, but all of them are frozen.")
    elif unfitted and cv == "prefit":
        raise ValueError(
            f"cv='prefit' needs fitted members, but {unfitted} are not fitted. If a "
            "grid over estimators cloned them, wrap each in FrozenEstimator."
        )
    elif unfitted and fitted:
        raise ValueError(
            f"The pool mixes fitted members, {sorted(fitted)}, and unfitted ones, "
            f"{unfitted}. Wrap the fitted ones in FrozenEstimator to use them as they "
            "are, or pass cv=5 to refit them."
        )
