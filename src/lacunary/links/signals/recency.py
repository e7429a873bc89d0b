"""How recently each end has gained edges, if edges have times."""

from collections.abc import Iterator

import numpy as np

from lacunary.links.features.plan import Parameters
from lacunary.links.features.view import View
from lacunary.links.settings import LinkSettings
from lacunary.links.signals.base import CompositeSignal, Feature, FeatureGroup, PairBlock


class Recency(CompositeSignal):
    @classmethod
    def plan(cls, view: View, settings: LinkSettings) -> Parameters | None:
        return None if view.relation.times is None else {"half_lives": [0.02, 0.1]}

    def iter_groups(self) -> Iterator[FeatureGroup]:
        ages = ["age of the latest edge", "age of the first edge"]
        decayed = [f"faded degree, half-life {half_life:.0%}" for half_life in self.parameters["half_lives"]]
        yield FeatureGroup(
            [Feature(f"source: {name}", "recency") for name in ages + decayed], self._compute_source_features
        )
        yield FeatureGroup(
            [Feature(f"target: {name}", "recency", is_score=name in decayed) for name in ages + decayed],
            self._compute_target_features,
        )

    def _compute_source_features(self, pairs: PairBlock) -> np.ndarray:
        relation = pairs.histories.get_relation(self.view.relation.name)
        return self._compute_statistics(relation.get_endpoints()[0], relation.times, len(pairs.sources))[
            :, pairs.groups
        ]

    def _compute_target_features(self, pairs: PairBlock) -> np.ndarray:
        relation = self.view.relation
        statistics = self.view.get_or_compute(
            self, lambda: self._compute_statistics(relation.matrix.indices, relation.times, self.view.shape[1])
        )
        return statistics[:, pairs.targets]

    def _compute_statistics(self, ends: np.ndarray, times: np.ndarray | None, size: int) -> np.ndarray:
        ages = self.view.snapshot.compute_ages(self.view.relation.name, times)
        latest, earliest = np.full((2, size), np.nan, np.float32)
        np.fmin.at(latest, ends, ages)
        np.fmax.at(earliest, ends, ages)
        decayed = (np.bincount(ends, np.exp2(-ages / half_life), size) for half_life in self.parameters["half_lives"])
        return np.array([latest, earliest, *decayed], np.float32)
