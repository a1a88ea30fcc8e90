"""The order of the groups by relevance, on all samples or on one split's."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import combine_pvalues, rankdata

from .._evaluator import SearchDeadline
from .._groups import FeatureGroups
from .._relevance import Relevance, RelevanceAnalysis, SampledTable

# The tiers of a ranking, best first.
RELEVANT, PROXY, OTHER, TOO_LARGE = range(4)


@dataclass(frozen=True)
class RankingSettings:
    # The groups up to this q-value are relevant.
    max_fdr: float = 0.1
    # The level at which the other groups, taken together, are related to the target.
    max_remainder_pvalue: float = 0.02
    # The forest for all samples, and the smaller one for each split.
    n_trees: int = 80
    n_shadows: int = 8
    n_split_trees: int = 32
    n_split_shadows: int = 2


RANKING = RankingSettings()


@dataclass(frozen=True)
class Ranking:
    """`order` starts with the relevant groups, and then their proxies."""

    order: np.ndarray
    importances: np.ndarray
    relevant_size: int  # The column count of those groups.
    other_pvalues: np.ndarray  # The marginal p-values of the other groups.

    @property
    def has_weak_groups(self) -> bool:
        """Whether many other groups are related to the target, each too weakly to pass."""
        pvalues = self.other_pvalues
        return (
            len(pvalues) > 0
            and combine_pvalues(pvalues).pvalue < RANKING.max_remainder_pvalue
        )


@dataclass(frozen=True)
class GroupRanker:
    """Without `runs_test`, it ranks by the forest's importances alone."""

    analysis: RelevanceAnalysis
    groups: FeatureGroups
    deadline: SearchDeadline
    runs_test: bool

    def rank_groups(self, train_indices: np.ndarray | None = None) -> Ranking:
        groups = self.groups
        n_trees, n_shadows = RANKING.n_trees, RANKING.n_shadows
        if train_indices is not None:
            n_trees, n_shadows = RANKING.n_split_trees, RANKING.n_split_shadows
        relevance = self.analysis.test_groups(
            n_trees,
            n_shadows * self.runs_test,
            train_indices,
            self.deadline.should_stop,
        )
        table = self.analysis.sample_table(train_indices)
        if self.runs_test:
            tiers, importances = _assign_tiers(relevance, table)
        else:
            tiers, importances = (
                np.full(groups.count, RELEVANT),
                _get_importances(relevance),
            )
        # The analysis goes on with the always-kept columns.
        tiers, importances = tiers[: groups.count], importances[: groups.count]
        pvalues = relevance.marginal_pvalues[: groups.count]
        tiers[groups.sizes > groups.max_columns] = TOO_LARGE

        scores = importances / np.sqrt(groups.sizes)
        # Among weak groups, the p-values are less noisy than the importances.
        fused_ranks = 1 / rankdata(-scores) + 1 / rankdata(pvalues)
        order = np.lexsort((-np.where(tiers == RELEVANT, scores, fused_ranks), tiers))
        n_relevant = (tiers == RELEVANT).sum()
        order[:n_relevant] = table.demote_redundant(order[:n_relevant], scores)
        relevant_size = int(groups.sizes[tiers <= PROXY].sum()) * self.runs_test
        return Ranking(order, importances, relevant_size, pvalues[tiers == OTHER])


def _get_importances(relevance: Relevance) -> np.ndarray:
    """Return a copy in which an unreadable group ranks first."""
    importances = relevance.importances
    return np.where(
        np.isnan(relevance.pvalues), importances.max(initial=0), importances
    )


def _assign_tiers(
    relevance: Relevance, table: SampledTable
) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's tier, and its importance."""
    importances = _get_importances(relevance)
    is_relevant = ~(relevance.qvalues > RANKING.max_fdr)  # NaN is unreadable.
    # The forest underrates the groups that it misses.
    typical = (
        np.median(importances[is_relevant]) if is_relevant.any() else importances.max()
    )
    for find_groups in (table.find_pairs, table.find_complements):
        new_groups = find_groups(np.flatnonzero(is_relevant))
        importances[new_groups] = np.maximum(importances[new_groups], typical)
        is_relevant[new_groups] = True
    tiers = np.where(is_relevant, RELEVANT, OTHER)
    order = np.argsort(-importances, kind="stable")
    tiers[table.find_proxies(order[is_relevant[order]])] = PROXY
    return tiers, importances
