"""The stored node classifier, which predicts on any graph with the training schema."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from lacunary.attrs import storage
from lacunary.attrs.classification.ensemble import PooledClassifier, fit_ensemble
from lacunary.attrs.classification.explanation import compute_permutation_importance, find_influential_neighbours
from lacunary.attrs.classification.neural import NeuralEnsemble, fit_neural_ensemble
from lacunary.attrs.classification.scores import summarize_cross_validation
from lacunary.attrs.data.labels import NodeLabels
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.schema import GraphSchema, get_observed_features
from lacunary.attrs.loading import load_model
from lacunary.attrs.settings import NEURAL_METHODS
from lacunary.console import print_note
from lacunary.errors import InputError
from lacunary.graph import Graph, GraphSource, read_graph

KIND = "model of attrs classify"


@storage.stored("Classifier", "method", "node_type", "schema", "labels", "labelled", "estimator")
@dataclass(frozen=True, repr=False)
class Classifier:
    """What `classify(..., save=...)` stores. Its methods take a graph with the fit's relations and columns."""

    method: str
    node_type: str
    schema: GraphSchema
    labels: NodeLabels
    labelled_ids: pl.Series
    """The ids of the labelled nodes."""
    estimator: PooledClassifier | NeuralEnsemble

    @staticmethod
    def fit(graph: Graph, node_type: str, labels: NodeLabels, method: str, seed: int) -> tuple[Classifier, np.ndarray]:
        """Return the model and the probabilities, of shape (nodes, classes), on the training graph."""
        estimator: PooledClassifier | NeuralEnsemble
        if method in NEURAL_METHODS:
            estimator, probabilities = fit_neural_ensemble(graph, node_type, labels, method, seed)
        else:
            fitted = fit_ensemble(GraphOperators(graph), get_observed_features(graph), node_type, labels, seed)
            estimator = fitted.ensemble
            probabilities = fitted.probabilities
            print_note(
                "\n".join(
                    summarize_cross_validation(labels, fitted.validation_labels, fitted.out_of_fold_probabilities)
                )
            )
        labelled = graph.ids[node_type].gather(labels.nodes)
        return Classifier(method, node_type, GraphSchema.from_graph(graph), labels, labelled, estimator), probabilities

    @staticmethod
    def load(path: str | Path) -> Classifier:
        """Read a directory that `save` wrote. No code in it is run.

        Raises:
            InputError: If it holds another kind of model, a newer format, or a changed file.
        """
        return load_model(path, KIND)

    def save(self, path: str | Path) -> None:
        """Write the model to the directory `path` atomically. It contains the training labels."""
        storage.save(self, path, KIND)

    def classify(self, graph: GraphSource) -> pl.DataFrame:
        """Label every node of the type, new ones too, with no fitting.

        Args:
            graph: A graph directory, one table of edges, or a `Graph`.

        Returns:
            A row for each node: its id, `label`, and `p_CLASS` for each class.

        Example:
            >>> Classifier.load("model").classify("new_graph")
        """
        with self.schema.use_for_reading():
            aligned = self.schema.align(read_graph(graph))
        return self.build_result_table(aligned, self._predict_probabilities(aligned))

    def importance(self, graph: GraphSource) -> pl.DataFrame:
        """Return the permutation importance of each column and relation. Each costs one prediction pass.

        Args:
            graph: A graph directory, one table of edges, or a `Graph`.

        Returns:
            For each `input`, the mean `change` of a node's probabilities when it is shuffled, and its `share` of the
            total.
        """
        return compute_permutation_importance(self.schema.align(read_graph(graph)), self._predict_probabilities)

    def neighbours(self, graph: GraphSource, node: str, k: int = 10) -> pl.DataFrame:
        """Return the `k` neighbours with the most evidence for or against the predicted class of `node`.

        Args:
            graph: A graph directory, one table of edges, or a `Graph`.
            node: The id of a node of the labelled type.
            k: The maximum number of rows.

        Returns:
            Each `neighbour`, the relations `through` which it is reached, its `label`, whether that was `given`, and
            its fraction of the `support`: negative for evidence against the class.
        """
        with self.schema.use_for_reading():
            aligned = self.schema.align(read_graph(graph))
        node_index = int(aligned.lookup_indices(self.node_type, [str(node)])[0])
        if node_index < 0:
            raise InputError(f"The graph has no {self.node_type} {node!r}. Check the id's spelling.")
        labels = self._reindex_labels(aligned)
        return find_influential_neighbours(
            aligned, self.node_type, node_index, labels.take(labels.nodes >= 0), self._predict_probabilities(aligned), k
        )

    def build_result_table(self, graph: Graph, probabilities: np.ndarray) -> pl.DataFrame:
        """Return `probabilities` (nodes, classes) as the table that `classify` returns."""
        labels = self.labels
        nodes, classes = labels.select_classes(probabilities).nonzero()
        if unused := [repr(labels.classes[index]) for index in np.setdiff1d(np.arange(len(labels.classes)), classes)]:
            print_note(
                f"No node is predicted as {', '.join(unused[:10])}. To find a rare class, sort by its p_ column."
            )
        selected = pl.DataFrame({"node": nodes, "label": pl.Series(labels.classes).gather(classes)})
        joined_labels = selected.group_by("node", maintain_order=True).agg(pl.col("label").str.join("|"))["label"]
        result = pl.DataFrame(probabilities, [f"p_{name}" for name in labels.classes], orient="row").insert_column(
            0, joined_labels
        )
        return result.insert_column(
            0, graph.ids[self.node_type].rename("id" if labels.id_column in result else labels.id_column)
        )

    def _reindex_labels(self, graph: Graph) -> NodeLabels:
        """Return the training labels with node indices of `graph`; -1 for absent nodes."""
        return replace(self.labels, nodes=graph.find_indices(self.node_type, self.labelled_ids))

    def _predict_probabilities(self, graph: Graph) -> np.ndarray:
        if isinstance(self.estimator, PooledClassifier):
            return self.estimator.predict_probabilities(
                GraphOperators(graph), graph.features, self._reindex_labels(graph)
            )
        return self.estimator.predict_probabilities(graph, self._reindex_labels(graph))
