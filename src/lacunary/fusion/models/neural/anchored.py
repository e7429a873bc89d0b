"""An additive model: the prior, one main effect per modality and one term per pair.

A term is zero without its inputs.
"""

from collections.abc import Sequence
from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn import functional

from lacunary.fusion.models.base import ModelShape
from lacunary.fusion.models.neural.base import FusionNetwork
from lacunary.fusion.models.neural.layers import HIDDEN_WIDTH, build_encoders, build_mlp, downsample
from lacunary.fusion.models.neural.tensors import KeyedModule, StoredParts

RANK = 4


class Anchored(FusionNetwork):
    """With `anchor=False`, an absent modality can have a nonzero main effect. That variant is a diagnostic."""

    def __init__(self, shape: ModelShape, pairs: bool = True, attention: bool = False, anchor: bool = True) -> None:
        super().__init__(shape)
        self.attention = attention
        self.is_anchored = anchor
        # For sentiment, the model outputs one intensity per sign instead of the score.
        self.width = shape.task.output_count + shape.task.is_sentiment
        self.encoders = build_encoders(shape)
        self.mains = nn.ModuleList(build_mlp(HIDDEN_WIDTH, self.width) for _ in shape.channels)
        self.pairs = list(combinations(range(len(shape.channels)), 2)) if pairs else []
        self.interactions = nn.ModuleList(_PairInteraction(self.width, attention) for _ in self.pairs)

    def get_stored_parts(self) -> StoredParts:
        return {"encoders": self.encoders, "mains": self.mains, "interactions": self.interactions}

    def encode(self, modality: int, values: Tensor, masks: Tensor) -> Tensor:
        """Return codes whose row 0 is the summary, followed by the steps if attention is on.

        The last column is the coverage.
        """
        summary, sequence = self.encoders[modality](values, masks)
        code = functional.pad(summary[:, None], (0, 1), value=1.0)
        if not self.attention:
            return code
        steps = torch.cat([sequence, downsample(masks.flatten(0, 1)[..., None].float())], dim=2)
        return torch.cat([code, steps], dim=1)

    def compute_terms(self, codes: Sequence[Tensor], present: Tensor) -> dict[tuple[int, ...], Tensor]:
        """Return each term, keyed by its modalities. Its logits are centred."""
        terms: dict[tuple[int, ...], Tensor] = {}
        for index, main in enumerate(self.mains):
            effect = main(codes[index][:, 0, :-1])
            terms[index,] = effect * present[:, index, None] if self.is_anchored else effect
        for (left, right), pair in zip(self.pairs, self.interactions, strict=True):
            terms[left, right] = pair(codes[left], codes[right]) * (present[:, left] & present[:, right])[:, None]
        class_count = len(self.shape.task.classes)
        is_logit = (torch.arange(self.width, device=present.device) < class_count).float()
        return {key: term - (term @ is_logit)[:, None] * is_logit / max(class_count, 1) for key, term in terms.items()}

    def fuse(self, codes: Sequence[Tensor], present: Tensor) -> Tensor:
        total = torch.stack(list(self.compute_terms(codes, present).values())).sum(dim=0)
        task = self.shape.task
        if not task.is_sentiment:
            return total
        # The expected score, P(+) I+ - P(-) I-, hedges an uncertain sign. Taking the likelier sign's
        # intensity instead would double the error of each wrong sign.
        probability = self.compute_logits(total[:, :-1]).softmax(dim=1)
        names = [name.lower() for name in task.classes]
        signs = probability[:, [names.index("positive"), names.index("negative")]]
        expected = (signs * functional.softplus(total[:, -2:] + 0.5)) @ total.new_tensor([1.0, -1.0])
        return torch.cat([total[:, :-2], expected[:, None] - (task.score_mean or 0) / task.score_std], dim=1)


class _PairInteraction(KeyedModule):
    """A rank-4 product of two summaries; optionally also of each with what it attends to in the other."""

    def __init__(self, outputs: int, attention: bool) -> None:
        super().__init__()
        self.factors = nn.ModuleList(nn.Linear(HIDDEN_WIDTH, RANK) for _ in range(2))
        self.queries = nn.ModuleList(nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH) for _ in range(2 * attention))
        self.values = nn.ModuleList(nn.Linear(HIDDEN_WIDTH, RANK) for _ in range(2 * attention))
        self.out = nn.Linear(RANK * (1 + 2 * attention), outputs, bias=False)

    def get_stored_parts(self) -> StoredParts:
        return {"factors": self.factors, "queries": self.queries, "values": self.values, "out": self.out}

    def forward(self, *codes: Tensor) -> Tensor:
        factors = [factor(code[:, 0, :-1]) for factor, code in zip(self.factors, codes, strict=True)]
        products = [factors[0] * factors[1]]
        for side, (query, value) in enumerate(zip(self.queries, self.values, strict=True)):
            steps = codes[1 - side][:, 1:, :-1]
            coverage = codes[1 - side][:, 1:, -1:]
            affinity = steps @ query(codes[side][:, 0, :-1])[..., None] / HIDDEN_WIDTH**0.5
            weights = affinity.masked_fill(coverage == 0, -1e9).softmax(dim=1)
            products.append(factors[side] * value((weights * steps).sum(dim=1)))
        return self.out(torch.cat(products, dim=1))
