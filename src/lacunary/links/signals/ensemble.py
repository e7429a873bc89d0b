"""The signals of a LightGCN ensemble, and of BPR matrix factorization."""

from functools import cached_property

import numpy as np

from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.learned import BPR, LightGCN
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import Feature, PairBlock
from lacunary.links.signals.trained import EmbeddingSignal
from lacunary.links.signals.vectors import EmbeddingPair

_READOUTS = ("standardised dot", "cosine")


class StandardizedScores:
    """A cosine, and a dot product as a z-score over all targets, whose scale is stable across fits."""

    def __init__(self, name: str, family: str, embedding: EmbeddingPair) -> None:
        self.embedding = embedding
        self.features = [Feature(f"{name}: {readout}", family, is_score=True) for readout in _READOUTS]

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        targets = self.embedding.targets
        sample = targets[:: len(targets) // 20_000 + 1].astype(np.float64)
        return sample.mean(axis=0), np.atleast_2d(np.cov(sample.T, bias=True))

    def compute(self, pairs: PairBlock) -> list[np.ndarray]:
        dot, cosine = self.embedding.compute(pairs)
        sources = self.embedding.get_sources(pairs.histories).astype(np.float64)
        centre, covariance = self._moments
        means = (sources * centre).sum(axis=1)
        deviations = np.sqrt((np.einsum("ij,jk->ik", sources, covariance) * sources).sum(axis=1).clip(0)) + 1e-9
        return [(dot - means[pairs.groups]) / deviations[pairs.groups], cosine]


class LightGCNEnsemble(EmbeddingSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters:
        members = enumerate(settings.lightgcn)
        return {
            "models": [member.model_dump() | {"seed": settings.seed + member.seed + index} for index, member in members]
        }

    @classmethod
    def build_model(cls, fields: Parameters) -> LightGCN:
        return LightGCN(**fields)

    def prepare(self) -> list[Feature]:
        embeddings = enumerate(self.build_embeddings(), 1)
        self.members = [
            StandardizedScores(f"LightGCN {index}", "LightGCN", embedding) for index, embedding in embeddings
        ]
        return [feature for member in self.members for feature in member.features] + [
            Feature(f"LightGCN: {statistic} {readout}", "LightGCN", is_score=statistic == "mean")
            for statistic in ("mean", "spread of")
            for readout in _READOUTS
        ]

    def compute(self, pairs: PairBlock) -> list[np.ndarray]:
        scores = np.array([member.compute(pairs) for member in self.members])
        return [*scores.reshape(2 * len(scores), -1), *scores.mean(axis=0), *scores.std(axis=0)]


class BPRSignal(EmbeddingSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters:
        return {"models": [settings.bpr.model_dump() | {"seed": settings.seed + settings.bpr.seed}]}

    @classmethod
    def build_model(cls, fields: Parameters) -> BPR:
        return BPR(**fields)

    def prepare(self) -> list[Feature]:
        self.scores = StandardizedScores("BPR", "BPR", self.build_embeddings()[0])
        return self.scores.features

    def compute(self, pairs: PairBlock) -> list[np.ndarray]:
        return self.scores.compute(pairs)
