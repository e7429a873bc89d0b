"""Selects the entries of a list from ranked candidates: the best within quotas, and some cold-start targets."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lacunary.links.inference.query import Quota, RankedLists
from lacunary.links.pairs import Pairs

_MAX_COLD_START_FRACTION = 0.1
_GOLDEN = (5**0.5 - 1) / 2


def select_within_quotas(
    ranked: Pairs, k: int, quotas: Sequence[Quota], reserved: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask of up to `k` pairs per list: first the `reserved` ones, then the others in order."""
    order = np.arange(len(ranked)) if reserved is None else np.lexsort((~reserved, ranked.groups))
    selected = np.zeros(len(ranked), bool)
    if not quotas:
        selected[order[ranked.offsets < k]] = True
        return selected
    for list_rows in np.split(order, ranked.bounds[1:-1]):
        used: Counter[tuple[int, int]] = Counter()
        remaining = k
        for pair, target in zip(list_rows.tolist(), ranked.targets[list_rows].tolist(), strict=True):
            groups = [(index, group) for index, quota in enumerate(quotas) for group in _get_groups(quota, target)]
            if all(used[index, group] < quotas[index].limit for index, group in groups):
                used.update(groups)
                selected[pair] = True
                remaining -= 1
            if not remaining:
                break
    return selected


def reserve_cold_start_slots(
    lists: RankedLists, k: int, cold_start_targets: np.ndarray, target_count: int
) -> np.ndarray:
    """Return a mask of the best cold-start targets of each personal list, in proportion to their fraction of all
    targets.

    A fractional slot is rounded by a hash of the source's history, so a query always gets the same list.
    """
    edges = lists.histories.edges
    draws = (edges @ (np.arange(edges.shape[1]) + 1.0) * _GOLDEN) % 1
    slot_counts = (
        np.floor(k * min(len(cold_start_targets) / target_count, _MAX_COLD_START_FRACTION) + draws) * lists.is_personal
    )
    is_cold = np.isin(lists.pairs.targets, cold_start_targets)
    reserved = is_cold.copy()
    reserved[is_cold] = lists.pairs.filter(is_cold).offsets < slot_counts[lists.pairs.groups[is_cold]]
    return reserved


def _get_groups(quota: Quota, target: int) -> list[int]:
    return quota.groups.indices[quota.groups.indptr[target] : quota.groups.indptr[target + 1]].tolist()
