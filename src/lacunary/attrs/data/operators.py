"""Cached sparse operators of one graph."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lacunary.graph import Graph
from lacunary.graph.metapaths import Step, list_steps
from lacunary.graph.union import build_adjacency, get_type_slices
from lacunary.kernels.linalg import multiply_sparse


class GraphOperators:
    """The adjacency matrices, degrees and components of a graph. Global node indices run over all types."""

    def __init__(self, graph: Graph) -> None:
        self.graph = Graph(graph.ids, graph.relations)
        """The structure without features, so that no method can read a held-out value through it."""
        self.type_slices = get_type_slices(graph)
        self.node_count = sum(map(graph.count_nodes, graph.ids))
        self._matrices: dict[Step, sparse.csr_array] = {}

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """The symmetric adjacency matrix of all relations, of shape (node_count, node_count)."""
        return build_adjacency(self.graph)

    @cached_property
    def degree(self) -> np.ndarray:
        return self.adjacency.sum(axis=1).astype(np.float32)

    @cached_property
    def component(self) -> np.ndarray:
        """Each node's connected component."""
        # In a symmetric matrix the strong components are the weak ones, and need no transpose.
        return connected_components(self.adjacency, connection="strong")[1]

    @cached_property
    def component_volume(self) -> np.ndarray:
        """For each node, the sum of the degrees in its connected component."""
        return np.bincount(self.component, self.degree)[self.component].astype(np.float32)

    def get_step_matrix(self, step: Step) -> sparse.csr_array:
        """Return the edge weights of `step`, scaled to a mean of 1."""
        if step not in self._matrices:
            matrix = step.build_matrix(self.graph)
            self._matrices[step] = matrix / matrix.data.mean() if matrix.nnz else matrix
        return self._matrices[step]

    def average_neighbours(self, step: Step, rows: np.ndarray) -> np.ndarray:
        """Return, for each start node of `step`, the weighted mean of its neighbours' `rows`."""
        matrix = self.get_step_matrix(step)
        return multiply_sparse(matrix, rows) / np.maximum(matrix.sum(axis=1), 1e-30)[:, None]

    def compute_log_degrees(self, node_type: str) -> np.ndarray:
        """Return log(1 + degree), with a row per node and a column per relation and direction of `node_type`."""
        steps = [step for step in list_steps(self.graph, directions=True) if step.start == node_type]
        degrees = np.array([np.diff(step.build_matrix(self.graph).indptr) for step in steps], np.float32)
        return np.log1p(degrees.reshape(len(steps), self.graph.count_nodes(node_type)).T)

    def pad_to_all_nodes(self, node_type: str, rows: np.ndarray) -> np.ndarray:
        """Return an array with a row for every node: `rows` for `node_type`, and zeros elsewhere."""
        padded = np.zeros((self.node_count, rows.shape[1]), np.float32)
        padded[self.type_slices[node_type]] = rows
        return padded
