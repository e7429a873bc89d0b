"""Imputes a node type that has no attributes, in the columns of the nearest type that has some."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from scipy import sparse

from lacunary.attrs.data.codec import EncodedBlock
from lacunary.attrs.data.operators import GraphOperators
from lacunary.graph import Graph
from lacunary.graph.metapaths import list_steps
from lacunary.kernels.linalg import multiply_sparse


def find_attribute_source_types(graph: Graph) -> dict[str, tuple[str, str]]:
    """Map each type with no attributes, nearest first, to (neighbour type to average, type whose columns it gets).

    Ties go to the relation with the most edges. A type with no path to attributes is omitted.
    """
    source_types = {name: name for name, features in graph.features.items() if features.present.any()}
    assignments: dict[str, tuple[str, str]] = {}
    steps_by_edge_count = sorted(list_steps(graph), key=lambda step: -graph.relations[step.relation].edge_count)
    while frontier := [
        step for step in steps_by_edge_count if step.end in source_types and step.start not in source_types
    ]:
        for step in frontier:
            assignments.setdefault(step.start, (step.end, source_types[step.end]))
        source_types |= {name: source_type for name, (_, source_type) in assignments.items()}
    return assignments


class NeighbourMean:
    """Averages over each node's neighbours of one other type."""

    def __init__(self, operators: GraphOperators, node_type: str, neighbour_type: str) -> None:
        steps = [step for step in list_steps(operators.graph) if (step.start, step.end) == (node_type, neighbour_type)]
        adjacency = reduce(lambda left, right: left + right, map(operators.get_step_matrix, steps))
        self.weights = sparse.csr_array(adjacency / np.maximum(adjacency.sum(axis=1), 1e-30)[:, None])

    def estimate_blocks(self, blocks: Iterator[EncodedBlock]) -> Iterator[np.ndarray]:
        """Yield the neighbour means of each of `blocks`, with shape (nodes, block columns)."""
        return (multiply_sparse(self.weights, block.values) for block in blocks)

    def compute_confidence(self, block: EncodedBlock, neighbour_confidence: np.ndarray, group_count: int) -> np.ndarray:
        """Return confidences of shape (nodes, group_count), from the number and the agreement of the neighbours.

        No value can be held out for this type. `neighbour_confidence` is the confidence in each neighbour's row.
        """
        membership = (block.groups[:, None] == np.arange(group_count)).astype(np.float32)
        squares = np.square(block.values) @ membership
        variance = (
            multiply_sparse(self.weights, squares) - np.square(multiply_sparse(self.weights, block.values)) @ membership
        )
        neighbour_count = np.diff(self.weights.indptr)[:, None].astype(np.float32)
        # One pseudo-neighbour with the overall variance keeps a single neighbour from giving full confidence.
        disagreement = (neighbour_count * variance / (squares.mean(axis=0) + 1e-12) + 1) / (neighbour_count + 1)
        return (1 - disagreement).clip(0, 0.99) * multiply_sparse(self.weights, neighbour_confidence[:, None])
