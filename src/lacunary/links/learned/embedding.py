"""The base class of the trained models: a vector per node, and pair scores from two vectors."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import polars as pl

from lacunary.errors import InputError
from lacunary.graph import Graph, GraphSource, Relation, read_graph
from lacunary.graph.content import normalize_rows
from lacunary.graph.union import get_type_slices
from lacunary.io.tables import TableSource
from lacunary.links.inputs.id_tables import read_all_pairs
from lacunary.runtime.threads import limit_blas_threads
from lacunary.settings import Settings

_BATCH_PAIRS = 20_000


class EmbeddingModel[S: Settings](ABC):
    """Takes a settings object, its fields as keywords, or both; the keywords take precedence."""

    settings_class: type[S]
    cosine = False
    """Whether `score` is the cosine of the two vectors, rather than their dot product."""

    def __init__(self, settings: S | None = None, **fields: Any) -> None:
        defaults = settings.model_dump() if settings else {}
        self.settings = self.settings_class.parse(defaults | fields, type(self).__name__)
        self.vectors: dict[str, np.ndarray] = {}
        """For each node type, float32 rows in the order of `Graph.ids`. Zero where nothing is known."""

    @abstractmethod
    def _train(self, graph: Graph, relation: Relation) -> np.ndarray:
        """Return a row for each node, in the global numbering of `graph.union`."""

    def fit(self, graph: GraphSource, relation: str | None = None) -> Self:
        """Learn to predict `relation`, by default the graph's first."""
        graph = read_graph(graph)
        predicted = graph.get_relation(relation)
        if not predicted.edge_count:
            raise InputError(f"Relation {predicted.name!r} has no edges to learn from. Choose another.")
        with limit_blas_threads():
            rows = self._train(graph, predicted)
        self.vectors = {node_type: rows[span] for node_type, span in get_type_slices(graph).items()}
        self._nodes, self._relation = Graph(graph.ids, {}), predicted
        return self

    def score(self, pairs: TableSource) -> pl.DataFrame:
        """Each pair in order, with its `score`. A pair with an unknown id scores 0.

        The columns are matched to the relation's by name where the names agree; else the first two count.
        """
        self._require_fit()
        pair_rows = read_all_pairs(pairs, self._nodes, self._relation)
        sources, targets = self.vectors[self._relation.source], self.vectors[self._relation.target]
        scores = np.zeros(pair_rows.ids.height, np.float32)
        known = np.flatnonzero((pair_rows.sources >= 0) & (pair_rows.targets >= 0))
        for first in range(0, len(known), _BATCH_PAIRS):
            rows = known[first : first + _BATCH_PAIRS]
            left, right = sources[pair_rows.sources[rows]], targets[pair_rows.targets[rows]]
            if self.cosine:
                left, right = normalize_rows(left), normalize_rows(right)
            scores[rows] = np.einsum("ij,ij->i", left, right)
        return pair_rows.ids.with_columns(score=scores)

    def embeddings(self, node_type: str) -> pl.DataFrame:
        """The column `id`, then `e0`, `e1` and so on."""
        self._require_fit()
        if node_type not in self.vectors:
            raise InputError(f"The graph has no node type {node_type!r}. Choose from: {', '.join(self.vectors)}.")
        vectors = self.vectors[node_type]
        frame = pl.DataFrame(vectors, [f"e{index}" for index in range(vectors.shape[1])], orient="row")
        return frame.insert_column(0, self._nodes.ids[node_type].rename("id"))

    def _require_fit(self) -> None:
        if not self.vectors:
            raise InputError(f"This {type(self).__name__} is not fitted yet. Call fit(graph) first.")
