"""Node features that do not depend on the attributes of the node's type."""

from dataclasses import dataclass

import numpy as np

from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.sources import fit_sources
from lacunary.attrs.data.views import ViewProjection, fit_principal_projection
from lacunary.attrs.storage import stored
from lacunary.graph import Features

_SOURCE_WIDTH = 32


@stored("Context", "mean_degrees", "degree_scales", "others")
@dataclass(frozen=True)
class ContextEncoder:
    """Encodes standardized log degrees and a projection of other types' attributes."""

    mean_degrees: np.ndarray
    degree_scales: np.ndarray
    other_types_projection: ViewProjection

    @staticmethod
    def fit(
        operators: GraphOperators, features: dict[str, Features], node_type: str, width: int, seed: int
    ) -> ContextEncoder:
        """Return the encoder for `node_type`, with at most `width` projected components."""
        degrees = operators.compute_log_degrees(node_type)
        other_features = {name: type_features for name, type_features in features.items() if name != node_type}
        sources = fit_sources(operators, other_features, _SOURCE_WIDTH, seed) if other_features else []
        projection = fit_principal_projection(operators, other_features, sources, node_type, width, seed)
        return ContextEncoder(degrees.mean(axis=0), (degrees.std(axis=0) + 1e-3) * degrees.shape[1] ** 0.5, projection)

    def __call__(self, operators: GraphOperators, features: dict[str, Features]) -> np.ndarray:
        """Return the context features, with one row per node."""
        degrees = (
            operators.compute_log_degrees(self.other_types_projection.node_type) - self.mean_degrees
        ) / self.degree_scales
        return np.hstack([degrees, 3 * self.other_types_projection(operators, features)])
