"""The selector's default search: the order of its steps, and the choice of a subset."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._cross_validation import ALL_SPLITS
from ..._utils.base import TrainingData
from .._evaluator import GroupEvaluator, SearchDeadline
from .._history import ScoreHistory
from .._relevance import RelevanceAnalysis
from .._size_table import SizeTable
from .._uncertainty import compute_gain
from .multi_fidelity import Screening, select_settings
from .prefilter import PREFILTER, can_prefilter
from .ranking import GroupRanker, Ranking
from .sequential import estimate_sequential_subsets, search_sequentially
from .size_path import SizePath, SizeScorer
from .strategy import Strategy, needs_sparse_design, select_strategy
from .wrapper import SearchLog, WrapperSearch


@dataclass(frozen=True)
class AutomaticSettings:
    # The top-ranked groups that a design has, if fewer are relevant.
    min_searched_groups: int = 4
    # The fraction of `max_time` that is reserved for the steps after the size path.
    reserved_time_fraction: float = 0.25


AUTOMATIC = AutomaticSettings()


class SearchResult(NamedTuple):
    log: SearchLog
    best: ScoreHistory  # The selected subset's entry; none if no subset was valid.
    size_table: SizeTable | None = None
    full_entry: ScoreHistory | None = None  # None if the search did not try all groups.


class AutomaticSearch:
    """Chooses a size on the size path, and searches the groups that rank within it."""

    def __init__(
        self,
        evaluator: GroupEvaluator,
        data: TrainingData,
        deadline: SearchDeadline,
        rng: np.random.Generator,
        tolerance: float | str,
    ) -> None:
        self.evaluator = evaluator
        self.deadline = deadline
        self.rng = rng
        self.tolerance = tolerance
        self.groups = groups = evaluator.groups
        self.settings = select_settings(evaluator.cv.spec.estimator)
        self.strategy = select_strategy(evaluator)
        analysis = RelevanceAnalysis(evaluator.cv.spec, data, groups, rng.spawn(1)[0])
        runs_test = self.strategy is not Strategy.WRAPPER
        self.ranker = GroupRanker(analysis, groups, deadline, runs_test)

    def search_subsets(self) -> SearchResult:
        ranking = self.ranker.rank_groups()
        if self.strategy is Strategy.WRAPPER:
            return self._search_all_groups(ranking)
        return self._search_relevant_groups(ranking)

    def _search_all_groups(self, ranking: Ranking) -> SearchResult:
        log = self._run_wrapper(self.evaluator)
        path = self._score_sizes(ranking).path
        path.add_entry(log.history.select_mask(self.groups.make_full_mask()))
        return self._make_result(log, path, ranking.order, self.groups.max_columns)

    def _search_relevant_groups(self, ranking: Ranking) -> SearchResult:
        groups = self.groups
        with self.deadline.reserve_fraction(AUTOMATIC.reserved_time_fraction):
            scorer = self._score_sizes(ranking)
            full_entry = self._score_full_set()
        path = scorer.path
        path.add_entry(full_entry)
        size = path.choose_size(ranking.relevant_size, ranking.has_weak_groups)
        if path.has_failures and not self._accepts_top_groups(ranking.order, size):
            size = groups.n_columns  # The search will name any required feature.
        evaluator = self._restrict_evaluator(ranking, size, path.min_valid_size)
        if self.strategy is Strategy.RELEVANCE_AND_WRAPPER:
            log, order = self._run_wrapper(evaluator), ranking.order
            # Any subset can win, but all groups must have won on the path.
            max_size = max(size, groups.n_columns - 1)
        else:
            log, order = self._run_screening(evaluator, ranking, size)
            max_size = size
        for entries in (scorer.history, full_entry):
            is_feasible = groups.is_feasible(entries.masks)
            log.history.add_entries(entries.select_entries(is_feasible))
        finalist_sizes = [size]
        # An estimator that loses by some relevant groups may gain from still fewer.
        is_reduced = size < min(ranking.relevant_size, groups.max_columns)
        if is_reduced or self._has_numeric_tolerance:
            finalist_sizes += [other for other in path.feasible_sizes if other < size]
        self._add_finalists(log.history, order, finalist_sizes)
        if self._is_limited and ranking.relevant_size < groups.max_columns:
            max_size = max(
                max_size, self._increase_size(log.history, path, order, size)
            )
        result = self._make_result(log, path, order, max_size)
        return result._replace(full_entry=full_entry)

    @property
    def _is_limited(self) -> bool:
        return self.groups.max_columns < self.groups.n_columns

    @property
    def _has_numeric_tolerance(self) -> bool:
        return self.tolerance not in (0, "one_se")

    def _score_sizes(self, ranking: Ranking) -> SizeScorer:
        scorer = SizeScorer(self.evaluator, self.ranker)
        # With a tolerance, the result is one of the sizes, so they must be close.
        n_sizes = self.settings.n_sizes * (2 if self.tolerance else 1)
        scorer.score_sizes(ranking, n_sizes)
        return scorer

    def _score_full_set(self) -> ScoreHistory:
        evaluator, deadline = self.evaluator, self.deadline
        mask = self.groups.make_full_mask()
        if evaluator.can_score_in_time(mask, deadline):
            return evaluator.score_masks(mask[None], "full", deadline)
        deadline.is_truncated |= bool(self.groups.is_feasible(mask))
        return evaluator.make_history()

    def _accepts_top_groups(self, order: np.ndarray, size: int) -> bool:
        mask = self.groups.to_column_masks(self.groups.select_top_groups(order, size))
        cv = self.evaluator.cv.copy_ignoring_failures()
        return bool(cv.probe_subsets(mask[None], 0).is_valid[0])

    def _restrict_evaluator(
        self, ranking: Ranking, size: int, min_size: int
    ) -> GroupEvaluator:
        """Return an evaluator of the relevant groups and the top `size` columns.

        If no group is relevant, it has all. Its subsets have at least `min_size` columns.
        """
        groups, order = self.groups, ranking.order
        # A design has subsets of half the groups.
        size = max(size, ranking.relevant_size or groups.n_columns, 2 * min_size)
        count = int(groups.sizes[order].cumsum().searchsorted(size)) + 1
        count = max(count, AUTOMATIC.min_searched_groups)
        if can_prefilter(groups):
            count = min(count, PREFILTER.n_retained)
        is_searched = groups.select_top_groups(order, min_size)
        if not groups.is_feasible(is_searched):  # Only other groups meet the limits.
            count = groups.count
        is_searched[order[:count]] = True
        return self.evaluator.select_groups(is_searched, min_size)

    def _run_wrapper(self, evaluator: GroupEvaluator) -> SearchLog:
        """Search the evaluator's groups. Under a limit, forward selection then tries all."""
        groups = self.groups
        search = WrapperSearch(evaluator, self.deadline, self.rng, self.tolerance)
        log = search.search_subsets(is_sparse=needs_sparse_design(evaluator))
        log = log.expand_groups(groups.find_shared_groups(evaluator.groups))
        if (
            self._is_limited
            and estimate_sequential_subsets(groups)
            and groups.enumerate_masks(len(log.history)) is None
            and log.history.is_valid.any()
        ):
            search_sequentially(self.evaluator, self.deadline, log.history)
        return log

    def _run_screening(
        self, evaluator: GroupEvaluator, ranking: Ranking, size: int
    ) -> tuple[SearchLog, np.ndarray]:
        """Return the log of screening the evaluator's groups, and the order of all groups.

        The estimator's own scores reorder the groups only if it cannot keep all that matter.
        """
        is_searched = self.groups.find_shared_groups(evaluator.groups)
        is_quick = not self._is_limited or ranking.relevant_size > 0
        is_quick &= ranking.relevant_size <= size <= self.groups.max_columns
        priors = ranking.importances[is_searched]
        screening = Screening(evaluator, self.deadline, self.rng, priors)
        is_sparse = needs_sparse_design(evaluator)
        top_order, design = screening.rank_groups(
            is_sparse=is_sparse, is_quick=is_quick
        )
        log = SearchLog(screening.history, design, screening.estimate_importances())
        order = ranking.order
        if not is_quick:
            order = np.append(
                np.flatnonzero(is_searched)[top_order], order[~is_searched[order]]
            )
        return log.expand_groups(is_searched), order

    def _add_finalists(
        self, history: ScoreHistory, order: np.ndarray, sizes: list[int]
    ) -> None:
        """Score the top groups at these sizes on every split."""
        masks = np.array([self.groups.select_top_groups(order, size) for size in sizes])
        candidates = history.select_entries(history.fold_groups == ALL_SPLITS)
        masks = candidates.filter_new(self.groups.filter_feasible(masks))
        history.add_entries(
            self.evaluator.score_masks(
                masks, "finalist", self.deadline, are_candidates=True
            )
        )

    def _make_result(
        self, log: SearchLog, path: SizePath, order: np.ndarray, max_size: int
    ) -> SearchResult:
        """Choose the best candidate of at most `max_size` columns, and apply `tolerance`."""
        if self._has_numeric_tolerance:
            best = log.history.select_best(self.tolerance)
        else:
            best = self._select_best(log.history, order, max_size)
        if self.tolerance == "one_se" and path.feasible_sizes and len(best):
            best = self._reduce_size(log.history, path, order, best)
        # The selected groups come first, so that the path leads through the result.
        order = order[np.argsort(~best.masks.any(axis=0)[order], kind="stable")]
        return SearchResult(log, best, path.make_table(order))

    def _select_best(
        self, history: ScoreHistory, order: np.ndarray, max_size: int
    ) -> ScoreHistory:
        """Return the best candidate within `max_size`, or of any size if there is none."""
        # Whole groups, or `min_columns`, can exceed it.
        top_size = self.groups.count_columns(
            self.groups.select_top_groups(order, max_size)
        )
        candidates = history.select_candidates()
        is_small = candidates.column_counts <= max(max_size, int(top_size))
        return candidates.select_entries(is_small | ~is_small.any()).select_best()

    def _increase_size(
        self, history: ScoreHistory, path: SizePath, order: np.ndarray, size: int
    ) -> int:
        """Return a larger size within the limit if its finalist is better than `size`'s.

        The path misses groups that only the ranking on all samples has near its top.
        """
        baseline = self._select_best(history, order, size)
        self._add_finalists(
            history, order, [size, *(s for s in path.feasible_sizes if s > size)]
        )
        best = history.select_best()
        if not len(baseline):
            return size
        gain, error = compute_gain(best.split_scores[0], baseline.split_scores[0])
        return int(best.column_counts[0]) if gain > error else size

    def _reduce_size(
        self,
        history: ScoreHistory,
        path: SizePath,
        order: np.ndarray,
        best: ScoreHistory,
    ) -> ScoreHistory:
        """Return the best candidate of the path's one-SE size.

        The path does not show what a search gains over the ranking. So the size increases
        until the candidate is within one paired error of `best` too.
        """
        min_size = path.find_one_se_size(path.feasible_sizes)
        for size in path.feasible_sizes:
            if min_size <= size < best.column_counts[0]:
                self._add_finalists(history, order, [size])
                entry = self._select_best(history, order, size)
                loss, error = compute_gain(best.split_scores[0], entry.split_scores[0])
                if loss <= error:
                    return entry
        return best
