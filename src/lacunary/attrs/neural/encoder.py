"""A heterogeneous encoder: a projection for each type, then attention within and across meta-paths.

A meta-path is followed one sparse hop at a time, so its instances are never listed. Parameters belong to
node types, and none to a relation or a path.
"""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from lacunary.attrs.neural.attention import EdgeIndex
from lacunary.attrs.neural.inputs import TOPOLOGY_WIDTH
from lacunary.attrs.neural.settings import NeuralSettings
from lacunary.graph.metapaths import MetaPath, Step

_MAX_UNNORMALIZED_WIDTH = 32


class _TypeLayers(nn.Module):
    """The encoder's parameters for one node type."""

    def __init__(self, width: int, heads: int, hidden: int, dimensions: int) -> None:
        super().__init__()
        self.input_projection = nn.Linear(width, hidden)
        self.topology_projection = nn.Linear(TOPOLOGY_WIDTH, hidden, bias=False)
        self.receiver_attention, self.sender_attention = (nn.Linear(hidden, heads, bias=False) for _ in range(2))
        self.self_weight = nn.Parameter(torch.zeros(()))
        """Starts at zero, since a node's own features make it easy to memorize its label."""
        self.path_score = nn.Sequential(nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, 1, bias=False))
        self.output_projection = nn.Linear(hidden, dimensions)

    def get_stored_members(self) -> dict[str, nn.Module | nn.Parameter]:
        return {
            "own_share": self.self_weight,
            "project": self.input_projection,
            "place": self.topology_projection,
            "as_receiver": self.receiver_attention,
            "as_sender": self.sender_attention,
            "path_score": self.path_score,
            "out": self.output_projection,
        }


class MetaPathEncoder(nn.Module):
    """Encodes nodes by attention within each meta-path, and then across meta-paths."""

    def __init__(self, widths: dict[str, int], paths: dict[str, list[MetaPath]], settings: NeuralSettings) -> None:
        super().__init__()
        self.paths = paths
        self.heads = settings.heads
        self.dropout = settings.dropout
        hidden = -(-settings.dimensions // self.heads) * self.heads
        self._layers = {
            name: _TypeLayers(width, self.heads, hidden, settings.dimensions) for name, width in widths.items()
        }
        self.registered = nn.ModuleList(self._layers.values())

    def get_stored_members(self) -> dict[str, nn.Module | nn.Parameter]:
        return {"registered": self.registered}

    def forward(
        self,
        inputs: dict[str, Tensor],
        topology: dict[str, Tensor],
        step_edges: dict[Step, EdgeIndex],
        output_types: list[str],
    ) -> dict[str, Tensor]:
        """Return embeddings of shape (nodes, dimensions) for each of `output_types`."""
        hidden_states = {
            name: self._layers[name].input_projection(_normalize_wide_rows(rows)) for name, rows in inputs.items()
        }
        hidden_states |= {
            name: hidden_states[name] + self._layers[name].topology_projection(rows) for name, rows in topology.items()
        }
        hidden_states = {name: self._apply_dropout(rows) for name, rows in hidden_states.items()}

        @cache
        def aggregate_path(path: MetaPath) -> Tensor:
            """An attention-weighted mean over the path's instances, of the nodes after the first."""
            step = path[0]
            rest = path[1:]
            sent = (
                (hidden_states[step.end] + len(rest) * aggregate_path(rest)) / len(path)
                if rest
                else hidden_states[step.end]
            )
            edges = step_edges[step]
            receiving = (
                self._layers[step.start].receiver_attention(hidden_states[step.start]).index_select(0, edges.rows)
            )
            sending = self._layers[step.end].sender_attention(sent).index_select(0, edges.columns)
            weights = edges.normalize_scores(functional.leaky_relu(receiving + sending, 0.2))
            weights = weights * self._apply_dropout(torch.ones(len(edges.rows), 1))
            messages = sent.index_select(0, edges.columns).unflatten(1, (self.heads, -1)) * weights[:, :, None]
            return edges.sum_by_row(messages.flatten(1))

        def compute_view(path: MetaPath) -> Tensor:
            """Interpolate the path's aggregate with the node's state. A node with no edge on the path keeps its
            state.
            """
            name = path[0].start
            edges = step_edges[path[0]]
            is_isolated = edges.sum_by_row(torch.ones(len(edges.rows), 1)) == 0
            return torch.lerp(
                aggregate_path(path), hidden_states[name], torch.where(is_isolated, 1, self._layers[name].self_weight)
            )

        vectors = {}
        for name in output_types:
            views = functional.elu(torch.stack([compute_view(path) for path in self.paths[name]]))
            path_weights = self._layers[name].path_score(views).mean(dim=1, keepdim=True).softmax(dim=0)
            vectors[name] = self._layers[name].output_projection((path_weights * views).sum(dim=0))
        aggregate_path.cache_clear()
        return vectors

    def _apply_dropout(self, rows: Tensor) -> Tensor:
        return functional.dropout(rows, self.dropout, self.training)


def _normalize_wide_rows(rows: Tensor) -> Tensor:
    """Return wide `rows` at unit length, so that averaged rows have the same norm as observed ones."""
    return functional.normalize(rows) if rows.shape[1] > _MAX_UNNORMALIZED_WIDTH else rows
