"""The completer of one attribute space: attention over topology embeddings, and optionally an MLP on top."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from lacunary.attrs.neural.attention import EdgeIndex
from lacunary.attrs.neural.inputs import TOPOLOGY_WIDTH
from lacunary.attrs.neural.settings import NeuralSettings

_MAX_POOLING_ROUNDS = 3
_HEAD_WIDTH = 8
_HIDDEN_WIDTH = 128
_MAX_UNSCALED_WIDTH = 16


@dataclass(frozen=True)
class Pooling:
    """Rounds of weighted means. The first reads attributed nodes; each later one reaches one hop farther."""

    rounds: list[tuple[EdgeIndex, Tensor]]

    def __call__(self, values: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Return, for every node and column, the weighted mean of the nearest known values, and their total weight."""
        (edges, weights), *later_rounds = self.rounds
        sums = edges.aggregate(weights, values)
        masses = edges.aggregate(weights, known.float())
        for edges, weights in later_rounds:
            sums, masses = (edges.aggregate(weights, tensor).add_(tensor) for tensor in (sums, masses))
        return sums if known.shape[1] == 1 else sums / masses.clamp(min=1e-6), masses


class Completer(nn.Module):
    """Estimates missing attributes from attention-pooled neighbours."""

    def __init__(self, width: int, mask_width: int, settings: NeuralSettings) -> None:
        """`mask_width` is the number of columns of the known mask: 1, or `width`."""
        super().__init__()
        self.heads = settings.heads
        self.uses_attention = settings.attention
        self.mask_width = mask_width
        self.query, self.key = (nn.Linear(TOPOLOGY_WIDTH, settings.heads * _HEAD_WIDTH) for _ in range(2))
        self.mlp = None
        if settings.completer == "mlp":
            self.mlp = nn.Sequential(
                nn.Linear(2 * width + mask_width + 2, _HIDDEN_WIDTH), nn.ELU(), nn.Linear(_HIDDEN_WIDTH, width)
            )
            self.skip_weight = nn.Parameter(torch.tensor(0.5))

    def get_stored_members(self) -> dict[str, nn.Module | nn.Parameter]:
        if self.mlp is None:
            return {"query": self.query, "key": self.key}
        return {"trust": self.skip_weight, "query": self.query, "key": self.key, "mlp": self.mlp}

    def build_pooling(self, edges: EdgeIndex, topology: Tensor, has_attributes: Tensor) -> Pooling:
        """Return the pooling whose edge weights are the mean over heads of softmax(leaky_relu(h_v' W h_u))."""
        queries, keys = (layer(topology).view(len(topology), self.heads, -1) for layer in (self.query, self.key))
        rounds: list[tuple[EdgeIndex, Tensor]] = []
        senders = has_attributes
        reached = torch.zeros_like(has_attributes)
        for _ in range(_MAX_POOLING_ROUNDS):
            round_edges = edges.filter(senders[edges.columns] & ~reached[edges.rows])
            if rounds and not len(round_edges.rows):
                break
            scores = torch.zeros(len(round_edges.rows), 1)
            if self.uses_attention:
                scores = (queries.index_select(0, round_edges.rows) * keys.index_select(0, round_edges.columns)).sum(
                    dim=2
                )
            rounds.append((round_edges, round_edges.normalize_scores(functional.leaky_relu(scores, 0.2)).mean(dim=1)))
            senders = torch.zeros_like(reached).index_fill_(0, round_edges.rows, True)
            reached = reached | senders
        return Pooling(rounds)

    def forward(
        self, edges: EdgeIndex, topology: Tensor, values: Tensor, known: Tensor, node_indices: Tensor
    ) -> Tensor:
        """Return estimates for `node_indices`. `values` and `known` have a row for every node."""
        has_attributes = known.any(dim=1)
        pooled, mass = (
            tensor.index_select(0, node_indices)
            for tensor in self.build_pooling(edges, topology, has_attributes)(values, known)
        )
        if self.mlp is None:
            return pooled
        # The standard error of a mean. Unlike a count it is bounded, and hardly moves at a hub when nodes are dropped.
        standard_error = (edges.sum_by_row(has_attributes[edges.columns].float())[node_indices, None] + 1).rsqrt()
        known_mask = (
            known[node_indices].float().expand(-1, self.mask_width)
            if known.shape[1] <= self.mask_width
            else has_attributes[node_indices, None]
        )
        # Adam moves every weight by about the same amount, so a layer's step grows with the width of its input.
        gain = min(1, _MAX_UNSCALED_WIDTH / values.shape[1])
        mlp_inputs = [
            gain * values[node_indices],
            known_mask,
            gain * pooled,
            mass.mean(dim=1, keepdim=True),
            standard_error,
        ]
        has_evidence = mass.any(dim=1) | has_attributes[node_indices]
        return self.skip_weight * pooled + self.mlp(torch.cat(mlp_inputs, dim=1)) * has_evidence[:, None]
