"""Finds the strongest real paths between two nodes, in the user's ids and relation names."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lacunary.graph import Graph
from lacunary.links.features.chains import plan_chains
from lacunary.links.features.propagation import Prefix
from lacunary.links.features.snapshot import Hop
from lacunary.links.features.view import View
from lacunary.links.pairs import Pairs


@dataclass(frozen=True)
class GraphPath:
    edges: tuple[tuple[str, str, str], ...]
    """Each edge as (source id, relation, target id), in the direction that the graph stores."""
    strength: float
    """The product of the edges' degree-normalised weights."""
    text: str


def find_strongest_paths(view: View, max_chains: int, pairs: Pairs, max_paths: int) -> Iterator[list[GraphPath]]:
    """Yield up to `max_paths` paths of different meta-paths for each pair.

    Longer ones are tried only if too few are found.
    """
    chains = [chain for chain in plan_chains(view, max_chains) if chain.family != "directed paths"]
    meta_paths = [chain.hops for chain in chains if chain.norm == "symmetric"]
    meta_paths = [
        hops for hops in meta_paths if not any(view.graph.relations[hop.step.relation].is_derived for hop in hops)
    ]
    for source, targets in zip(pairs.sources.tolist(), pairs.to_lists(), strict=True):
        search = _PathSearch(view, source)
        for target in targets.tolist():
            paths: list[GraphPath] = []
            for length in (3, 4, 5):
                if len(paths) < (max_paths if length == 3 else 1):
                    tried = [hops for hops in meta_paths if max(len(hops), 3) == length]
                    paths += filter(None, (search.find_path(hops, target) for hops in tried))
            yield sorted(paths, key=lambda path: -path.strength)[:max_paths]


class _PathSearch:
    """Propagates from one source once, then walks back from each target along the steps with the most mass."""

    def __init__(self, view: View, source: int) -> None:
        self.view, self.source = view, source
        self.reached: dict[Prefix, np.ndarray] = {(): np.eye(1, view.shape[0], source, np.float32)[0]}

    def find_path(self, hops: Prefix, target: int) -> GraphPath | None:
        nodes, strength = [(hops[-1].step.end, target)], 1.0
        for depth in reversed(range(len(hops))):
            hop = hops[depth]
            incoming = self.view.snapshot.get_operator(Hop(hop.step.reverse()))
            row = slice(*incoming.indptr[nodes[0][1] : nodes[0][1] + 2])
            predecessors, weights = incoming.indices[row], incoming.data[row]
            mass = self._propagate(hops[:depth])[predecessors] * weights
            for node_type, node in nodes:
                mass[(predecessors == node) & (node_type == hop.step.start)] = 0
            if not mass.any():
                return None
            nodes.insert(0, (hop.step.start, int(predecessors[mass.argmax()])))
            strength *= float(weights[mass.argmax()])
        return _describe_path(self.view.graph, hops, nodes, strength)

    def _propagate(self, hops: Prefix) -> np.ndarray:
        if hops not in self.reached:
            previous = self._propagate(hops[:-1])
            rows = np.flatnonzero(previous)
            self.reached[hops] = previous[rows] @ self.view.snapshot.get_operator(hops[-1])[rows]
            if hops[-1].step.end == self.view.task.step.start:
                self.reached[hops][self.source] = 0
        return self.reached[hops]


def _describe_path(graph: Graph, hops: Prefix, nodes: list[tuple[str, int]], strength: float) -> GraphPath:
    edges, text, subject = [], "", None
    for hop, (start, end) in zip(hops, pairwise(nodes), strict=True):
        relation = graph.relations[hop.step.relation]
        is_forward = hop.step.direction == "forward" or (
            hop.step.direction == "both" and relation.matrix[start[1], end[1]]
        )
        ends = (start, end) if is_forward else (end, start)
        left, right = (graph.ids[node_type][node] for node_type, node in ends)
        edges.append((left, relation.name, right))
        opening = ", which" if ends[0] == subject else f"{'; ' if text else ''}{ends[0][0]} {left}"
        text += f"{opening} {relation.name} {ends[1][0]} {right}"
        subject = ends[1]
    return GraphPath(tuple(edges), strength, text)
