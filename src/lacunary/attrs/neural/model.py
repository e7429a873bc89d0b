"""The HGNN-AC network: attribute completers, followed by the meta-path encoder."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from lacunary.attrs.data.operators import GraphOperators
from lacunary.attrs.neural.attention import EdgeIndex
from lacunary.attrs.neural.completer import Completer
from lacunary.attrs.neural.encoder import MetaPathEncoder
from lacunary.attrs.neural.inputs import TOPOLOGY_WIDTH, AttributeSpace, MaskedRows
from lacunary.attrs.neural.settings import NeuralSettings
from lacunary.attrs.storage import stored
from lacunary.graph import Graph
from lacunary.graph.metapaths import MetaPath, Step, list_steps

_CELL_DROP_RATIO = 0.3


@dataclass(frozen=True)
class GraphTensors:
    """A graph's attributes, topology embeddings and edges as tensors."""

    operators: GraphOperators
    contents: dict[str, MaskedRows]
    spaces: dict[str, str]
    """For each type that reaches attributes, the type in whose columns it is completed."""
    topology: Tensor
    all_edges: EdgeIndex
    step_edges: dict[Step, EdgeIndex]

    @staticmethod
    def from_graph(
        graph: Graph,
        operators: GraphOperators,
        spaces: dict[str, AttributeSpace],
        source_types: dict[str, str],
        topology: np.ndarray,
    ) -> GraphTensors:
        return GraphTensors(
            operators,
            {name: space.encode(graph.features[name]) for name, space in spaces.items()},
            {name: name for name in spaces} | source_types,
            torch.tensor(topology),
            EdgeIndex.from_matrix(operators.adjacency),
            {step: EdgeIndex.from_matrix(operators.get_step_matrix(step)) for step in list_steps(graph)},
        )


@stored("Architecture", "paths", "flags", "outputs", "placed")
@dataclass(frozen=True)
class HgnnAcArchitecture:
    """The parts of the network's shape that depend on the training graph."""

    paths: dict[str, list[MetaPath]]
    mask_widths: dict[str, int]
    """For each type with attributes, the number of columns of its known mask."""
    output_width: int
    topology_types: list[str]
    """The types whose topology embedding is an encoder input."""


class HgnnAcModel(nn.Module):
    """The completers, the encoder, a linear head and an edge decoder."""

    def __init__(self, data: GraphTensors, architecture: HgnnAcArchitecture, settings: NeuralSettings) -> None:
        super().__init__()
        self.drop_rate = settings.drop
        self.topology_types = architecture.topology_types
        widths = {name: content.values.shape[1] for name, content in data.contents.items()}
        self.completers = {
            name: Completer(width, architecture.mask_widths[name], settings) for name, width in widths.items()
        }
        self.registered = nn.ModuleList(self.completers.values())
        # A type that reaches no attributes is described by its topology embedding.
        widths = {
            name: widths[data.spaces[name]] if name in data.spaces else TOPOLOGY_WIDTH
            for name in data.operators.type_slices
        }
        self.encoder = MetaPathEncoder(widths, architecture.paths, settings)
        self.head = nn.Linear(settings.dimensions, architecture.output_width)
        self.edge_scale = nn.Parameter(torch.ones(settings.dimensions))
        self.edge_bias = nn.Parameter(torch.zeros(()))

    def get_stored_members(self) -> dict[str, nn.Module | nn.Parameter]:
        return {
            "edge_scale": self.edge_scale,
            "edge_bias": self.edge_bias,
            "registered": self.registered,
            "encoder": self.encoder,
            "head": self.head,
        }

    def complete(self, data: GraphTensors) -> tuple[dict[str, Tensor], Tensor]:
        """Return each type's imputed rows and, in training, the reconstruction error on dropped values."""
        type_slices = data.operators.type_slices
        rows = {name: data.topology[span] for name, span in type_slices.items()}
        error = torch.zeros(())
        for space, content in data.contents.items():
            visible = content.known & ~self._sample_drop_mask(content) if self.training else content.known
            values, known = (
                self.pad_to_all_nodes(data, space, tensor) for tensor in (content.values * visible, visible)
            )
            members = [name for name in type_slices if data.spaces.get(name) == space]
            missing_masks = [
                torch.ones(type_slices[name].stop - type_slices[name].start, dtype=torch.bool) for name in members
            ]
            missing_masks[members.index(space)] = ~visible.all(dim=1)
            missing_rows = [mask.nonzero()[:, 0] for mask in missing_masks]
            node_indices = torch.cat(
                [row_indices + type_slices[name].start for name, row_indices in zip(members, missing_rows, strict=True)]
            )
            estimates = self.completers[space](data.all_edges, data.topology, values, known, node_indices)
            for name, row_indices, estimate in zip(
                members, missing_rows, estimates.split([*map(len, missing_rows)]), strict=True
            ):
                rows[name] = estimate
                if name == space:
                    truth = content.values[row_indices]
                    hidden = (content.known & ~visible)[row_indices]
                    error = error + ((estimate - truth) * hidden).square().sum() / hidden.expand_as(truth).sum().clamp(
                        min=1
                    )
                    rows[name] = content.values.index_copy(
                        0, row_indices, torch.where(content.known[row_indices], truth, estimate)
                    )
        return rows, error

    def encode(self, data: GraphTensors, rows: dict[str, Tensor], output_types: list[str]) -> dict[str, Tensor]:
        """Return the embeddings of each of `output_types`."""
        topology = {name: data.topology[data.operators.type_slices[name]] for name in self.topology_types}
        return self.encoder(rows, topology, data.step_edges, output_types)

    def _sample_drop_mask(self, content: MaskedRows) -> Tensor:
        """Return a random mask of whole rows, and of single fields if the data has missing cells."""
        rows = torch.rand(len(content.known), 1) < self.drop_rate
        if content.known.shape[1] == 1:
            return rows
        return (
            rows
            | (torch.rand(len(rows), int(content.fields.max()) + 1) < _CELL_DROP_RATIO * self.drop_rate)[
                :, content.fields
            ]
        )

    @staticmethod
    def pad_to_all_nodes(data: GraphTensors, node_type: str, rows: Tensor) -> Tensor:
        """Return a tensor with a row for every node: `rows` for `node_type`, and zeros elsewhere."""
        span = data.operators.type_slices[node_type]
        return nn.functional.pad(rows, (0, 0, span.start, data.operators.node_count - span.stop))

    def score_edges(self, vectors: Tensor, pairs: Tensor) -> Tensor:
        """Return the logits of an edge between the first node of each row of `pairs` and each of the others."""
        ends = vectors.index_select(0, pairs.flatten()).unflatten(0, pairs.shape)
        return (ends[:, :1] * self.edge_scale * ends[:, 1:]).sum(dim=2) + self.edge_bias
