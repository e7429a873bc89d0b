"""`embed`: unsupervised node embeddings."""

from pathlib import Path

import numpy as np
import polars as pl

from lacunary.attrs.data.labels import NodeLabels
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.schema import get_observed_features
from lacunary.attrs.data.sources import fit_node_sources
from lacunary.attrs.data.views import fit_principal_projection
from lacunary.attrs.settings import (
    CLASSIFICATION_METHODS,
    NEURAL_METHODS,
    FitSettings,
    SettingsSource,
    resolve_settings,
)
from lacunary.errors import InputError
from lacunary.graph import Graph, GraphSource, read_graph
from lacunary.io.output import check_output_table, write_table


def embed(
    graph: GraphSource,
    node_type: str,
    output: str | Path | None = None,
    *,
    method: str | None = None,
    dimensions: int = 128,
    seed: int | None = None,
    settings: SettingsSource = None,
) -> pl.DataFrame:
    """Describe every node of a type by a vector. No labels are used.

    Args:
        graph: A graph directory, one table of edges, or a `Graph`.
        node_type: The type to embed. It needs no attributes.
        output: A .csv or .parquet file to write the result to.
        method: auto (the default), hgnn-ac or hgnn-ac-edges.
        dimensions: The embedding dimension, from 1 to 512.
        seed: The random seed.
        settings: `FitSettings`, a mapping of its fields, or a TOML file. `method` and `seed` take precedence.

    Returns:
        A row for each node: `id`, then `e0`, `e1` and so on.

    Example:
        >>> embed("graph", "author", dimensions=32)
    """
    resolved = resolve_settings(FitSettings, settings, CLASSIFICATION_METHODS, method=method, seed=seed)
    if not 1 <= dimensions <= 512:
        raise InputError(f"dimensions must be between 1 and 512; got {dimensions}.")
    graph = read_graph(graph)
    if output is not None:
        check_output_table(output, *graph.files)
    graph.find_indices(node_type, pl.Series([], dtype=pl.String))
    vectors = compute_embeddings(graph, node_type, None, resolved.method, dimensions, resolved.seed)
    result = pl.DataFrame(vectors, [f"e{index}" for index in range(dimensions)], orient="row")
    result.insert_column(0, graph.ids[node_type].rename("id"))
    if output is not None:
        write_table(result, output)
    return result


def compute_embeddings(
    graph: Graph, node_type: str, labels: NodeLabels | None, method: str, dimensions: int, seed: int
) -> np.ndarray:
    """Return embeddings of shape (nodes, dimensions).

    Only the neural methods use `labels`, excluding the validation ones.
    """
    if method in NEURAL_METHODS:
        from lacunary.attrs.neural import fit

        return fit(graph, method, node_type, labels, dimensions=dimensions, final_epochs=0, seed=seed).embed(node_type)
    operators = GraphOperators(graph)
    features = get_observed_features(graph)
    sources = fit_node_sources(operators, features, node_type, seed)
    vectors = fit_principal_projection(operators, features, sources, node_type, dimensions, seed)(operators, features)
    return np.pad(vectors, ((0, 0), (0, dimensions - vectors.shape[1])))
