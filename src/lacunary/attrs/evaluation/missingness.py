"""Simulates missingness patterns, and measures attribute coverage."""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse, stats

from lacunary.attrs.data.codec import get_known_mask
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.source_types import find_attribute_source_types
from lacunary.graph import Features, Graph, MatrixFeatures, TableFeatures

MISSING_FRACTIONS = (0.1, 0.3, 0.5, 0.7, 0.9)
ROW_PATTERNS = ("at random", "low degree first")
CELL_PATTERNS = ("single cells", "all but a field or two")
MISSING_CELL_FRACTION = 0.5
ROW_COVERAGE_BUCKETS = ("own row: none", "own row: under half", "own row: half or more")
NEIGHBOUR_COVERAGE_BUCKETS = ("none", "under 1/3", "1/3 to 2/3", "over 2/3")


def sample_hidden_rows(degree: np.ndarray, present: np.ndarray, fraction: float, pattern: str, seed: int) -> np.ndarray:
    """Return sorted indices of `fraction` of the `present` nodes.

    The biased pattern weights the lowest degree 20 times the highest.
    """
    known = np.flatnonzero(present)
    weights = np.ones(len(known)) if pattern == ROW_PATTERNS[0] else 20 ** -(stats.rankdata(degree[known]) / len(known))
    size = int(np.clip(round(fraction * len(known)), 1, len(known) - 1))
    return np.sort(np.random.default_rng(seed).choice(known, size, replace=False, p=weights / weights.sum()))


def sample_hidden_cells(degree: np.ndarray, known: np.ndarray, fraction: float, pattern: str, seed: int) -> np.ndarray:
    """Return the mask of cells to hide under `pattern`: shape (nodes, columns), or (nodes, 1) for whole rows."""
    rng = np.random.default_rng(seed)
    if pattern == CELL_PATTERNS[0]:
        return known & (rng.random(known.shape) < fraction)
    rows = sample_hidden_rows(
        degree,
        known.sum(axis=1) > 0,
        fraction,
        ROW_PATTERNS[0] if pattern == ROW_PATTERNS[0] else ROW_PATTERNS[1],
        seed,
    )
    row_mask = np.isin(np.arange(len(known)), rows)[:, None]
    if pattern in ROW_PATTERNS:
        return row_mask
    ranks = (rng.random(known.shape) + ~known).argsort(axis=1).argsort(axis=1)
    visible_counts = np.minimum(rng.integers(1, 3, size=len(known)), known.shape[1] - 1)
    return row_mask & known & (ranks >= visible_counts[:, None])


def mask_features(features: Features, hidden: np.ndarray) -> Features:
    """Return `features` with the `hidden` cells missing."""
    if hidden.shape[1] == 1:
        return features.take(np.where(hidden[:, 0], -1, np.arange(len(hidden))))
    if isinstance(features, TableFeatures):
        columns = [
            column.set(pl.Series(column_mask), None)
            for column, column_mask in zip(features.frame, hidden.T, strict=True)
        ]
        return replace(features, frame=pl.DataFrame(columns))
    values = features.values if isinstance(features.values, np.ndarray) else features.values.toarray()
    return MatrixFeatures.from_values(np.where(hidden, np.nan, values))


def assign_coverage_buckets(operators: GraphOperators, node_type: str, source: str, present: np.ndarray) -> np.ndarray:
    """Return each node's index into NEIGHBOUR_COVERAGE_BUCKETS, by the fraction of `source` nodes within two hops that
    are `present`.

    Neighbours are weighted by random-walk probability, and the node itself is excluded.
    """
    transition = sparse.csr_array(operators.adjacency / np.maximum(operators.degree.astype(np.float64), 1e-30)[:, None])
    indicators = operators.pad_to_all_nodes(source, np.column_stack([present, np.ones(len(present))]))
    one_hop = transition @ indicators
    two_hop = (one_hop + transition @ one_hop - transition.multiply(transition.T).sum(axis=1)[:, None] * indicators)[
        operators.type_slices[node_type]
    ]
    return np.digitize(two_hop[:, 0] / np.maximum(two_hop[:, 1], 1e-6), [1e-6, 1 / 3, 2 / 3])


def compute_coverage(graph: Graph) -> pl.DataFrame:
    """Return the number of complete, partial and empty rows of each node type."""
    rows = []
    source_types = find_attribute_source_types(graph)
    for name in graph.ids:
        fractions = np.zeros(graph.count_nodes(name))
        column_count = 0
        if features := graph.features.get(name):
            fractions = get_known_mask(features).mean(axis=1)
            column_count = features.frame.width if isinstance(features, TableFeatures) else features.values.shape[1]
        complete_count = int((fractions == 1).sum())
        empty_count = int((fractions == 0).sum())
        rows.append(
            (
                name,
                len(fractions),
                column_count,
                complete_count,
                len(fractions) - complete_count - empty_count,
                empty_count,
                source_types.get(name, ("", ""))[1],
            )
        )
    return pl.DataFrame(
        rows, ["type", "nodes", "columns", "complete", "partial", "empty", "borrows from"], orient="row"
    )
