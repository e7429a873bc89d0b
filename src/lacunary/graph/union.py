"""A global numbering of the nodes of all types, and the relations as one undirected graph over it."""

from collections.abc import Iterable
from itertools import accumulate

import numpy as np
from scipy import sparse

from lacunary.graph.core import Graph


def get_type_slices(graph: Graph) -> dict[str, slice]:
    """Return the rows of each node type in the global numbering."""
    stops = accumulate(map(graph.count_nodes, graph.ids))
    return {name: slice(stop - graph.count_nodes(name), stop) for name, stop in zip(graph.ids, stops, strict=True)}


def embed_block(graph: Graph, matrix: sparse.csr_array, source: str, target: str) -> sparse.csr_array:
    """Return a matrix from type `source` to type `target` as a block of the square matrix over all nodes."""
    rows, total = get_type_slices(graph), sum(map(graph.count_nodes, graph.ids))
    indptr = np.pad(matrix.indptr, (rows[source].start, total - rows[source].stop), mode="edge")
    return sparse.csr_array((matrix.data, matrix.indices + rows[target].start, indptr), (total, total))


def build_adjacency(graph: Graph, names: Iterable[str] | None = None, *, weighted: bool = True) -> sparse.csr_array:
    """Return the symmetrized sum of the named relations (by default all).

    Each relation's weights are scaled to a mean of 1, so that its unit does not matter.
    """
    size = sum(map(graph.count_nodes, graph.ids))
    total = sparse.csr_array((size, size), dtype=np.float32)
    for relation in map(graph.get_relation, graph.relations if names is None else names):
        if relation.edge_count:
            block = embed_block(graph, relation.matrix, relation.source, relation.target)
            block.data = block.data / block.data.mean() if weighted else np.ones_like(block.data)
            total += block.maximum(block.T)
    total.sort_indices()
    return total


def normalize_adjacency(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return D^-1/2 A D^-1/2 of a symmetric matrix. Its eigenvalues lie in [-1, 1]."""
    scale = np.maximum(matrix.sum(axis=1), 1e-30) ** -0.5
    data = matrix.data * np.repeat(scale, np.diff(matrix.indptr)) * scale[matrix.indices]
    return sparse.csr_array((data.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)
