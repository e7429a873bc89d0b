"""Fits an HGNN-AC model, and runs inference with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lacunary.attrs.data.codec import Codec, fit_codec
from lacunary.attrs.data.labels import NodeLabels
from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.data.paths import list_encoder_paths
from lacunary.attrs.data.schema import GraphSchema, get_observed_features
from lacunary.attrs.data.source_types import find_attribute_source_types
from lacunary.attrs.data.sources import NodeVectors
from lacunary.attrs.neural.inputs import TOPOLOGY_WIDTH, AttributeSpace, train_topology_embeddings
from lacunary.attrs.neural.model import GraphTensors, HgnnAcArchitecture, HgnnAcModel
from lacunary.attrs.neural.parameters import export_parameters, load_parameters
from lacunary.attrs.neural.settings import PRESETS, NeuralSettings, deserialize_settings, serialize_settings
from lacunary.attrs.neural.training import ValidationLogits, train
from lacunary.attrs.settings import check_method
from lacunary.attrs.storage import stored
from lacunary.errors import InputError
from lacunary.estimators import logistic
from lacunary.graph import Features, Graph, GraphSource, read_graph
from lacunary.io import limits

MAX_NODES = 300_000
MAX_EDGES = 1_000_000


@stored("NeuralWeights", "settings", "schema", "spaces", "lenders", "topology", "architecture", "parameters")
@dataclass(frozen=True)
class NeuralWeights:
    """The stored state of a trained network."""

    settings: dict[str, Any]
    schema: GraphSchema
    spaces: dict[str, AttributeSpace]
    source_types: dict[str, str]
    topology: NodeVectors
    architecture: HgnnAcArchitecture
    parameters: dict[str, np.ndarray]

    def bind(self, graph: Graph) -> FittedHgnnAc:
        """Return the network bound to `graph`. A new node's topology embedding is the mean of its neighbours'."""
        graph = self.schema.align(graph)
        operators = GraphOperators(graph)
        _check_size(operators)
        data = GraphTensors.from_graph(
            graph, operators, self.spaces, self.source_types, self.topology.embed_all_nodes(operators)
        )
        with torch.random.fork_rng(devices=[]):
            model = HgnnAcModel(data, self.architecture, deserialize_settings(self.settings))
        load_parameters(model, self.parameters)
        return FittedHgnnAc(model.eval(), data, graph, self)


@dataclass(frozen=True)
class FittedHgnnAc:
    """A trained network bound to one graph, as returned by `fit`."""

    model: HgnnAcModel
    data: GraphTensors
    graph: Graph
    weights: NeuralWeights
    validation: ValidationLogits | None = None

    def embed(self, node_type: str) -> np.ndarray:
        """Return the encoder's output for each node, centred and scaled to unit overall variance."""
        rows = self._encode(node_type).numpy()
        rows = rows - rows.mean(axis=0)
        return rows / (rows.std() + np.float32(1e-12))

    @torch.no_grad()
    def _encode(self, node_type: str) -> torch.Tensor:
        return self.model.encode(self.data, self.model.complete(self.data)[0], [node_type])[node_type]

    @torch.no_grad()
    def predict_logits(self, node_type: str) -> np.ndarray:
        """Return logits of shape (nodes, classes). `node_type` must be the type of the training labels."""
        return self.model.head(self._encode(node_type)).double().numpy()

    def predict_probabilities(self, node_type: str, labels: NodeLabels) -> np.ndarray:
        """Return probabilities of shape (nodes, classes), for the training `node_type` and `labels`."""
        return logistic.compute_probabilities(self.predict_logits(node_type), labels.is_multilabel)

    @torch.no_grad()
    def estimate_blocks(self, node_type: str) -> Iterator[np.ndarray]:
        """Yield an estimate for each block of the attribute space in which `node_type` is imputed."""
        data = self.data
        source_type = self.data.spaces[node_type]
        space = self.weights.spaces[source_type]
        completer = self.model.completers[source_type]
        if completer.mlp is not None:
            yield from space.decode(self.model.complete(data)[0][node_type])
            return
        # A weighted mean needs no decoder: the learned weights apply to the user's own columns.
        has_attributes = HgnnAcModel.pad_to_all_nodes(data, source_type, data.contents[source_type].known).any(dim=1)
        pooling = completer.build_pooling(data.all_edges, data.topology, has_attributes)
        for block in space.codec.iter_blocks(self.graph.features[source_type]):
            cells = (
                HgnnAcModel.pad_to_all_nodes(data, source_type, torch.tensor(array))
                for array in (block.values, block.known)
            )
            yield pooling(*cells)[0][data.operators.type_slices[node_type]].numpy()

    def complete(self, graph: GraphSource, node_type: str) -> Features:
        """Fill a type's attributes in one forward pass, with no training.

        Args:
            graph: The graph of the fit, which may have gained nodes or edges.
            node_type: A type that has attributes, or reaches some.

        Returns:
            Its features, with known values unchanged.
        """
        if node_type not in self.data.spaces:
            raise InputError(f"{node_type!r} cannot be completed. Choose from: {', '.join(self.data.spaces)}.")
        with self.weights.schema.use_for_reading():
            bound = self.weights.bind(read_graph(graph))
        codec = self.weights.spaces[self.data.spaces[node_type]].codec
        features = bound.graph.features.get(node_type) or codec.create_empty(bound.graph.count_nodes(node_type))
        return codec.fill_missing(features, bound.estimate_blocks(node_type))


def fit(
    graph: GraphSource,
    method: str = "hgnn-ac",
    node_type: str | None = None,
    labels: NodeLabels | None = None,
    *,
    settings: NeuralSettings | Mapping[str, Any] | None = None,
    codecs: dict[str, Codec] | None = None,
    **changes: Any,
) -> FittedHgnnAc:
    """Train one of the two neural methods.

    Args:
        graph: A graph directory, or a `Graph`.
        method: hgnn-ac or hgnn-ac-edges.
        node_type: The type to classify or embed, if any.
        labels: The labels of some nodes of that type.
        settings: `NeuralSettings`, or their fields by name. Those that are set override the method's own.
        codecs: How to encode each type's attributes, where the caller has settled that.
        **changes: Fields of `NeuralSettings`, which override `settings`.

    Returns:
        The network, which can `embed` nodes and `complete` a graph with new nodes.

    Example:
        >>> fit("graph", "hgnn-ac-edges", epochs=50).complete("grown_graph", "paper")
    """
    check_method(method, PRESETS)
    explicit_settings = (
        settings.model_dump(exclude_unset=True) if isinstance(settings, NeuralSettings) else dict(settings or {})
    )
    settings = NeuralSettings.parse(PRESETS[method].model_dump() | explicit_settings | changes)
    graph = read_graph(graph)
    operators = GraphOperators(graph)
    _check_size(operators)
    observed = get_observed_features(graph)
    codecs = {name: fit_codec(features, operators.node_count) for name, features in observed.items()} | (codecs or {})
    spaces = {name: AttributeSpace.fit(features, codecs[name], settings.seed) for name, features in observed.items()}
    source_types = {name: source_type for name, (_, source_type) in find_attribute_source_types(graph).items()}
    embeddings = train_topology_embeddings(operators, settings.seed)
    data = GraphTensors.from_graph(graph, operators, spaces, source_types, embeddings)
    width = data.contents[data.spaces[node_type]].values.shape[1] if node_type in data.spaces else TOPOLOGY_WIDTH
    paths = {name: list_encoder_paths(operators, name) for name in operators.type_slices}
    mask_widths = {name: content.known.shape[1] for name, content in data.contents.items()}
    # If the target type has attributes, its neighbours' topology embeddings only cause overfitting.
    topology_types = [] if node_type in observed else list(source_types)
    architecture = HgnnAcArchitecture(paths, mask_widths, len(labels.classes) if labels else width, topology_types)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = HgnnAcModel(data, architecture, settings)
        validation = train(model, data, node_type, labels, settings)
    parameters = export_parameters(model)
    vectors = NodeVectors.from_global_vectors(operators, next(iter(operators.type_slices)), embeddings)
    weights = NeuralWeights(
        serialize_settings(settings),
        GraphSchema.from_graph(graph),
        spaces,
        source_types,
        vectors,
        architecture,
        parameters,
    )
    return FittedHgnnAc(model, data, graph, weights, validation)


def _check_size(operators: GraphOperators) -> None:
    limits.check_size("For a neural method, this graph", "the number of nodes", operators.node_count, MAX_NODES)
    limits.check_size("For a neural method, this graph", "the number of edges", operators.adjacency.nnz // 2, MAX_EDGES)
