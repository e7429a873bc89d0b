"""DeepWalk and Node2Vec embeddings over different parts of the graph, and their agreement."""

from dataclasses import replace
from functools import partial

import numpy as np

from lacunary.kernels.similarity import compute_pair_distances
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.learned import DeepWalk, Node2Vec
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import Feature, PairBlock
from lacunary.links.signals.trained import EmbeddingSignal
from lacunary.links.signals.vectors import NeighbourSimilarity, plan_history_limits

_MEASURES = ("dot", "cosine", "distance", "Manhattan distance", "spread of the product", "size of the product")
_AGREEMENT = ("mean", "spread", "least", "largest")


class WalkEmbeddings(EmbeddingSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters:
        predicted = [view.relation.name]
        relations = view.graph.drop_derived_relations().relations
        sides = [name for name, relation in relations.items() if name not in predicted and relation.edge_count]
        relations_by_scope = {"predicted": predicted, "sides": sides or predicted, "all": predicted + sides}
        models = [
            block.model_dump(exclude={"over"})
            | {"relations": relations_by_scope[block.over], "seed": settings.seed + index}
            for index, block in enumerate(settings.walks)
        ]
        return {"models": models} | plan_history_limits(view)

    @classmethod
    def build_model(cls, fields: Parameters) -> DeepWalk | Node2Vec:
        if fields["p"] == fields["q"] == 1:
            return DeepWalk(**{name: value for name, value in fields.items() if name not in ("p", "q")})
        return Node2Vec(**fields)

    def prepare(self) -> list[Feature]:
        self.blocks = []
        features = []
        for index, embedding in enumerate(self.build_embeddings(), 1):
            targets = partial(getattr, embedding, "targets")
            likeness = NeighbourSimilarity(
                f"walks {index}: likeness to the history", "walks", targets, self.parameters
            ).build_history_group()
            self.blocks.append((embedding, likeness))
            features += [Feature(f"walks {index}: {name}", "walks", name == "cosine", index) for name in _MEASURES]
            features += [replace(feature, walk_block=index) for feature in likeness.features]
        return features + [
            Feature(f"walks: {statistic} {name}", "walks", walk_block=len(self.blocks))
            for statistic in _AGREEMENT
            for name in ("cosine", "top-3 likeness")
        ]

    def compute(self, pairs: PairBlock) -> list[np.ndarray]:
        rows = []
        block_scores = []
        for embedding, likeness in self.blocks:
            dot, cosine = embedding.compute(pairs)
            distances = compute_pair_distances(
                embedding.get_sources(pairs.histories), pairs.groups, embedding.targets, pairs.targets
            )
            to_history = likeness.compute(pairs)
            rows += [dot, cosine, *np.where(np.isnan(cosine), np.nan, distances), *to_history]
            block_scores.append([cosine, to_history[1]])
        masked = np.ma.masked_invalid(np.array(block_scores))
        agreement = (masked.mean(axis=0), masked.std(axis=0), masked.min(axis=0), masked.max(axis=0))
        return rows + [row for statistic in agreement for row in statistic.filled(np.nan)]
