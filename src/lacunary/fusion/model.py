"""The data of a fitted model. `api.Model` adds the methods that run it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lacunary.fusion.alignment.adapter import Adapter
from lacunary.fusion.data.dataset import Layout
from lacunary.fusion.intervals import Intervals
from lacunary.fusion.models.ensemble import ModelEnsemble
from lacunary.fusion.pretrained import Pretrained
from lacunary.fusion.settings import FitSettings
from lacunary.fusion.task import TargetSpec


@dataclass(frozen=True, repr=False)
class FusionState:
    """Everything that a model directory stores."""

    settings: FitSettings
    task: TargetSpec
    adapter: Adapter
    ensemble: ModelEnsemble
    encoder: Pretrained | None
    """The encoder of the `text` column, if it was embedded."""
    extractor: Mapping[str, Any] | None
    audit: Mapping[str, Mapping[str, int]]
    layouts: Mapping[str, Layout]
    targets: Mapping[str, str]
    """The columns that contain the `label` and the `score`, if the data was one wide table."""
    intervals: Intervals | None
    validation: Mapping[str, Any]
    """Scores on the held-out samples: `model` and `prior` by metric, `recall` by class, and `confusion`."""

    def __repr__(self) -> str:
        return f"<fusion model: {self.describe()}>"

    def describe(self) -> str:
        """Return the members and their weights, such as `boosted on labs+vitals (67%), linear on labs (33%)`."""
        names = list(self.adapter.inputs)
        weights = dict[str, float]()
        for member in self.ensemble.members:
            for subset, weight in member.subset_weights.items():
                name = f"{member.name} of the logarithm" if member.network.log_score else member.name
                label = f"{name} on {'+'.join(names[index] for index in subset)}"
                weights[label] = weights.get(label, 0) + weight
        return ", ".join(f"{label} ({weight:.0%})" for label, weight in weights.items())
