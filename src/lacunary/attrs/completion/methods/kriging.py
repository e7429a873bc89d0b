"""Feature propagation and kriging: two cases of one sparse system.

    (diag(diagonal + data_weight M) - A) x = data_weight M y

A is the adjacency of all relations together, and M marks the known cells of a column y.
"""

from dataclasses import replace

import numpy as np

from lacunary.attrs.data.codec import EncodedBlock
from lacunary.attrs.data.operators import GraphOperators
from lacunary.kernels.relax import run_relaxation_sweep
from lacunary.kernels.rows import allocate_aligned

_DAMPING = 0.97
_NOISE_RATIO = 1.0
_MAX_SWEEPS = 40
_TOLERANCE = 0.01


def propagate(operators: GraphOperators, node_type: str, block: EncodedBlock) -> np.ndarray:
    """Return the feature propagation estimate: known values stay fixed, and other nodes converge to their neighbours'
    mean.
    """
    return solve(operators, node_type, block, operators.degree + 1e-4, 1e4 * operators.degree, spectral_radius=0.85)


def estimate_by_kriging(operators: GraphOperators, node_type: str, block: EncodedBlock) -> np.ndarray:
    """Return the posterior mean of a Gaussian process, with known values as noisy observations.

    The kernel is the diffusion (D / damping - A)^-1, scaled so that every node has about the same variance.
    """
    variance = approximate_prior_variance(operators)
    deviation = np.sqrt(variance[operators.type_slices[node_type], None])
    scaled = replace(block, values=block.values * deviation)
    diagonal = operators.degree / _DAMPING + 1e-4
    return solve(operators, node_type, scaled, diagonal, 1 / (_NOISE_RATIO * variance), spectral_radius=0.9) / deviation


def approximate_prior_variance(operators: GraphOperators) -> np.ndarray:
    """Approximate the diagonal of (D / damping - A)^-1, from two-step return probabilities and component volumes."""
    inverse = 1 / np.maximum(operators.degree, 0.1)
    returns = np.minimum(inverse * (operators.adjacency.power(2) @ inverse), 1)
    return (1 + 3 * returns) * inverse + _DAMPING / (1 - _DAMPING) / np.maximum(operators.component_volume, 0.1)


def solve(
    operators: GraphOperators,
    node_type: str,
    block: EncodedBlock,
    diagonal: np.ndarray,
    data_weight: np.ndarray,
    spectral_radius: float,
) -> np.ndarray:
    """Return the solution at `node_type`, by Chebyshev-accelerated Jacobi sweeps.

    `spectral_radius` is an estimate for plain Jacobi.
    """
    matrix = operators.adjacency
    type_slice = operators.type_slices[node_type]
    current, previous = (allocate_aligned(operators.node_count, block.values.shape[1]) for _ in range(2))
    system = (
        matrix.indptr,
        matrix.indices,
        matrix.data,
        diagonal,
        data_weight,
        type_slice.start,
        block.values,
        block.known,
    )
    omega = 1.0
    max_change = 0.0
    for sweep in range(_MAX_SWEEPS):
        change = run_relaxation_sweep(*system, current, previous, omega)
        # The first sweep only inserts the known values, so it is excluded from the convergence test.
        current, previous, max_change = previous, current, max(max_change, change) if sweep else 0.0
        if sweep > 1 and change <= _TOLERANCE**2 * max_change:
            break
        omega = 1 / (1 - spectral_radius**2 * (omega / 4 if sweep else 1 / 2))
    return current[type_slice]
