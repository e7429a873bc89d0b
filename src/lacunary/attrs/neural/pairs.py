"""Samples edges for the edge loss, each with two nearby non-edges as hard negatives."""

import numpy as np

from lacunary.attrs.data.operators import GraphOperators
from lacunary.graph.walks import build_node2vec_walker

NEGATIVES_PER_EDGE = 2
_EDGES_PER_BATCH = 2_048
_WALK_LENGTH = 5
_WALKS_PER_EDGE = 8


class HardNegativeSampler:
    def __init__(self, operators: GraphOperators) -> None:
        self._adjacency = operators.adjacency
        self._walker = build_node2vec_walker(operators.graph, None, _WALK_LENGTH)
        self._types = np.repeat(
            np.arange(len(operators.type_slices)), [operators.graph.count_nodes(name) for name in operators.type_slices]
        )

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Return rows of (node, neighbour, negative, negative), as global indices.

        Negatives are non-adjacent nodes of the neighbour's type that short walks reach. Edges with too few are
        omitted.
        """
        adjacency = self._adjacency
        entries = rng.integers(max(adjacency.nnz, 1), size=_EDGES_PER_BATCH if adjacency.nnz else 0)
        nodes = np.searchsorted(adjacency.indptr, entries, "right") - 1
        neighbours = adjacency.indices[entries]
        walks = self._walker.draw(np.repeat(nodes, _WALKS_PER_EDGE), int(rng.integers(2**62)))
        # Ordered by the step at which they were reached, so the nearest come first.
        visited = (
            walks.reshape(-1, _WALKS_PER_EDGE, _WALK_LENGTH)[:, :, 2:]
            .transpose(0, 2, 1)
            .reshape(-1, _WALKS_PER_EDGE * (_WALK_LENGTH - 2))
        )
        usable = (self._types[visited] == self._types[neighbours, None]) & (visited != nodes[:, None])
        rows, positions = usable.nonzero()
        if len(rows):
            usable[rows, positions] = adjacency[nodes[rows], visited[rows, positions]] == 0
        negative_positions = np.argsort(~usable, axis=1, kind="stable")[:, :NEGATIVES_PER_EDGE]
        samples = np.column_stack([nodes, neighbours, np.take_along_axis(visited, negative_positions, axis=1)])
        return samples[usable.sum(axis=1) >= NEGATIVES_PER_EDGE].astype(np.int64)
