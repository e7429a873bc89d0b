"""Explains a classifier by permutation importance, and one prediction by its most influential neighbours."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from lacunary.attrs.data.labels import NodeLabels
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.paths import format_relation_names, list_encoder_paths
from lacunary.attrs.importance import normalize_importances
from lacunary.console import track
from lacunary.graph import Graph, TableFeatures

_MAX_PERMUTED_COLUMNS = 40


def compute_permutation_importance(graph: Graph, predict: Callable[[Graph], np.ndarray]) -> pl.DataFrame:
    """Return the mean total variation distance of the predictions when each column, matrix or relation is permuted."""
    probabilities = predict(graph)
    changes = {
        name: float(np.abs(predict(permuted) - probabilities).sum(axis=1).mean() / 2)
        for name, permuted in track(_iter_permuted_graphs(graph), "Shuffling")
    }
    rows = [(name, fraction, changes[name]) for name, fraction in normalize_importances(changes).items()]
    return pl.DataFrame(rows, {"input": str, "share": float, "change": float}, orient="row")


def find_influential_neighbours(
    graph: Graph, node_type: str, node: int, labels: NodeLabels, probabilities: np.ndarray, max_count: int
) -> pl.DataFrame:
    """Return up to `max_count` nodes of the same type, ranked by random-walk probability from `node` times belief in
    its class.

    Each meta-path is weighted by the autocorrelation of that belief along it, over the whole graph.
    """
    operators = GraphOperators(graph)
    beliefs = probabilities.copy()
    beliefs[labels.nodes] = labels.truth
    predicted_class = int(probabilities[node].argmax())
    centred_belief = beliefs[:, predicted_class] - beliefs[:, predicted_class].mean()
    paths = list_encoder_paths(operators, node_type)
    weights = np.zeros((len(paths), len(centred_belief)))
    for index, path in enumerate(paths):
        walk = (np.arange(len(centred_belief)) == node).astype(np.float32)
        neighbour_belief = centred_belief[:, None]
        for forward, backward in zip(path, reversed(path), strict=True):
            matrix = operators.get_step_matrix(forward)
            walk = (walk / np.maximum(matrix.sum(axis=1), 1e-30)) @ matrix
            neighbour_belief = operators.average_neighbours(backward, neighbour_belief)
        weights[index] = (
            walk * max(neighbour_belief[:, 0] @ centred_belief, 0) / (centred_belief @ centred_belief + 1e-12)
        )
    weights[:, node] = 0
    support = weights.sum(axis=0) * centred_belief
    top_nodes = np.argsort(-np.abs(support), kind="stable")[: min(max_count, np.count_nonzero(support))]
    return pl.DataFrame(
        {
            "neighbour": graph.ids[node_type].gather(top_nodes),
            "through": pl.Series([format_relation_names(path) for path in paths]).gather(
                weights[:, top_nodes].argmax(axis=0)
            ),
            "label": pl.Series(labels.classes).gather(beliefs[top_nodes].argmax(axis=1)),
            "given": np.isin(top_nodes, labels.nodes),
            "support": support[top_nodes] / max(np.abs(support).sum(), 1e-30),
        }
    )


def _iter_permuted_graphs(graph: Graph) -> Iterator[tuple[str, Graph]]:
    """Yield the name of each input, and the graph with that input permuted among the nodes."""
    rng = np.random.default_rng(0)
    for node_type, features in graph.features.items():
        order = rng.permutation(graph.count_nodes(node_type))
        if isinstance(features, TableFeatures) and features.frame.width <= _MAX_PERMUTED_COLUMNS:
            changed = {
                f"{node_type}.{column.name}": replace(features, frame=features.frame.with_columns(column[order]))
                for column in features.frame
            }
            yield from (
                (name, replace(graph, features=graph.features | {node_type: permuted}))
                for name, permuted in changed.items()
            )
        else:
            yield (
                f"attributes of {node_type}",
                replace(graph, features=graph.features | {node_type: features.take(order)}),
            )
    for name, relation in graph.relations.items():
        sources = rng.permutation(graph.count_nodes(relation.source))
        targets = sources if relation.is_within_type else rng.permutation(graph.count_nodes(relation.target))
        matrix = relation.matrix[sources][:, targets].sorted_indices()
        yield f"relation {name}", graph.with_relation(replace(relation, matrix=matrix))
