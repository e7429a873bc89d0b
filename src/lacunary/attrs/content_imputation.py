"""Fast imputation of content vectors, for tools that need no decoded values."""

import numpy as np
from sklearn.preprocessing import normalize

from lacunary.attrs.completion.methods.kriging import estimate_by_kriging
from lacunary.attrs.data.codec import EncodedBlock
from lacunary.attrs.data.operators import GraphOperators
from lacunary.graph import Graph


def impute_zero_rows(graph: Graph, node_type: str, vectors: np.ndarray) -> np.ndarray:
    """Return the unit `vectors` with all-zero rows imputed by kriging.

    A row with no path to a nonzero row stays zero.
    """
    present = np.count_nonzero(vectors, axis=1) > 0
    if present.all() or not present.any():
        return vectors
    estimate = estimate_by_kriging(GraphOperators(graph), node_type, EncodedBlock.from_rows(vectors, present))
    return np.where(present[:, None], vectors, normalize(estimate))
