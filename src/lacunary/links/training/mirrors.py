"""Finds relations that duplicate the predicted one, whose edges must be hidden together with it.

A reversed copy, a subset, and the other half of a list that holds both directions all leak a hidden edge. Views
before buys, or follows that are often returned, do not: many of them have no matching edge.
"""

from dataclasses import dataclass

import numpy as np

from lacunary.graph import Graph, Relation

_MIN_OVERLAP = 0.95


@dataclass(frozen=True)
class Mirror:
    relation: str
    is_reversed: bool


def find_mirrors(graph: Graph, relation: Relation) -> list[Mirror]:
    """Return the relations, including the predicted one reversed, of which nearly every edge is also in `relation`."""
    mirrors = []
    for other in graph.drop_derived_relations().relations.values():
        sources, targets = other.get_endpoints()
        overlaps = {}
        if other.name != relation.name and (other.source, other.target) == (relation.source, relation.target):
            overlaps[False] = relation.contains(sources, targets)
        if (other.target, other.source) == (relation.source, relation.target) and (
            relation.directed or other.name != relation.name
        ):
            overlaps[True] = relation.contains(targets, sources)
        # An undirected copy holds each edge in both directions, of which the relation may have one.
        matches_either_way = (
            not other.directed and len(overlaps) == 2 and _is_nearly_all(overlaps[False] | overlaps[True])
        )
        mirrors += [
            Mirror(other.name, is_reversed)
            for is_reversed, overlap in overlaps.items()
            if matches_either_way or _is_nearly_all(overlap)
        ]
    return mirrors


def remove_mirrored_pairs(
    graph: Graph, name: str, mirrors: list[Mirror], sources: np.ndarray, targets: np.ndarray
) -> Graph:
    """Remove the mirror images of these pairs, which the relation `name` no longer has."""
    for mirror in mirrors:
        other = graph.relations[mirror.relation]
        # An undirected copy keeps a pair as long as the relation has it the other way round.
        is_removed = (
            np.ones(len(sources), bool) if other.directed else ~graph.relations[name].contains(targets, sources)
        )
        ends = (
            (targets[is_removed], sources[is_removed])
            if mirror.is_reversed
            else (sources[is_removed], targets[is_removed])
        )
        graph = graph.with_relation(other.remove_pairs(*ends))
    return graph


def _is_nearly_all(mask: np.ndarray) -> bool:
    return len(mask) > 0 and mask.mean() >= _MIN_OVERLAP
