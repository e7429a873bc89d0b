"""The column mean, and means over neighbours."""

import numpy as np

from lacunary.attrs.data.codec import EncodedBlock
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.paths import list_closed_paths
from lacunary.graph.metapaths import MetaPath
from lacunary.kernels.linalg import multiply_sparse


def estimate_column_mean(operators: GraphOperators, node_type: str, block: EncodedBlock) -> np.ndarray:
    """Return the column means, which are zero in an encoded block."""
    return np.zeros_like(block.values)


def estimate_neighbour_mean(operators: GraphOperators, node_type: str, block: EncodedBlock) -> np.ndarray:
    """Return the mean over known neighbours of the same type, falling back to those two steps away."""
    estimate = np.zeros_like(block.values)
    is_unresolved = np.ones_like(block.known)
    for length in (1, 2):
        total = np.zeros_like(estimate)
        votes = np.zeros_like(estimate)
        for path in list_closed_paths(operators, node_type):
            if len(path) == length:
                values, reached = compute_path_mean(operators, path, block)
                total += values
                votes += reached
        np.divide(total, votes, out=estimate, where=is_unresolved & (votes > 0))
        is_unresolved &= votes == 0
    return estimate


def compute_path_mean(
    operators: GraphOperators, path: MetaPath, block: EncodedBlock, pseudo_count: float = 1e-20
) -> tuple[np.ndarray, np.ndarray]:
    """Return the iterated neighbour mean along `path`, and the weight of observed data in each value.

    Each mean includes `pseudo_count` neighbours that hold the column mean.
    """
    whole_rows = (block.known == block.known[:, :1]).all()
    values = block.values
    mass = block.known[:, :1] if whole_rows else block.known
    for step in reversed(path):
        values = multiply_sparse(operators.get_step_matrix(step), values)
        mass = multiply_sparse(operators.get_step_matrix(step), mass)
        total = mass + np.float32(pseudo_count)
        values /= total
        mass /= total
    return values, mass


def compute_shrunk_path_mean(operators: GraphOperators, path: MetaPath, block: EncodedBlock) -> np.ndarray:
    """Return the mean along `path`, shrunk toward the column mean where few neighbours are known."""
    return compute_path_mean(operators, path, block, pseudo_count=0.5)[0]
