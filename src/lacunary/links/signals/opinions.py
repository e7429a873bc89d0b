"""Rating statistics: how well a target is liked, and how often a source likes what it rates."""

from collections.abc import Iterator

import numpy as np

from lacunary.links.features import rows
from lacunary.links.features.context import Arrays, TrainingContext
from lacunary.links.features.histories import get_all_histories
from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import CompositeSignal, Feature, FeatureGroup, PairBlock
from lacunary.links.signals.vectors import pad_rows


class Opinions(CompositeSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters | None:
        has_ratings = view.relation.events is not None and view.relation.events.ratings is not None
        return {"prior": 5.0} if has_ratings or view.relation.disliked is not None else None

    @classmethod
    def train(cls, view: View, parameters: Parameters, context: TrainingContext) -> Arrays:
        size, prior = view.shape[1], parameters["prior"]
        dislike_counts = np.bincount(get_all_histories(view).get_channel("disliked").indices, minlength=size)
        opinion_counts = dislike_counts + view.target_degrees
        liked = (view.target_degrees + prior * view.source_matrix.nnz / max(opinion_counts.sum(), 1)) / (
            opinion_counts + prior
        )
        rating_offsets = np.zeros(size)
        events = view.relation.get_events()
        if events.ratings is not None:
            events = events.take(~np.isnan(events.ratings))
            source_means = np.bincount(events.sources, events.ratings) / np.bincount(events.sources).clip(1)
            offset_sums = np.bincount(events.targets, events.ratings - source_means[events.sources], size)
            rating_offsets = offset_sums / (np.bincount(events.targets, minlength=size) + prior)
        return {"targets": np.stack([dislike_counts, liked, rating_offsets], axis=1).astype(np.float32)}

    def iter_groups(self) -> Iterator[FeatureGroup]:
        targets = pad_rows(self.learned["targets"], self.view.shape[1])
        names = ("sources against it", "share that like it", "rating above its sources' habit")
        features = [Feature(f"target: {name}", "opinions", is_score=index > 0) for index, name in enumerate(names)]
        yield FeatureGroup(features, lambda pairs: targets[pairs.targets].T)
        yield FeatureGroup([Feature("source: share that it likes", "opinions")], self._compute_source_features)

    def _compute_source_features(self, pairs: PairBlock) -> list[np.ndarray]:
        opinion_counts = pairs.histories.degrees + rows.count_degrees(pairs.histories.get_channel("disliked"))
        return [((pairs.histories.degrees + 1) / (opinion_counts + 2))[pairs.groups]]
