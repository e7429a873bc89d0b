"""The model registry. A new model is one file and one entry here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from lacunary.fusion.alignment.masks import Masking
from lacunary.fusion.models.base import FusionModel, ModelShape
from lacunary.fusion.models.boosted import Boosted
from lacunary.fusion.models.forest import Forest
from lacunary.fusion.models.kernel import Kernel
from lacunary.fusion.models.linear import Lasso, LinearModel
from lacunary.runtime.extras import require_extras


class NetworkBuilder:
    """Builds a neural model, and imports PyTorch only then."""

    def __init__(self, class_name: str, **options: bool) -> None:
        self.class_name = class_name
        self.options = options

    def __call__(self, shape: ModelShape) -> FusionModel:
        require_extras("neural")
        from lacunary.fusion.models.neural import anchored, base, concat_gru, experts, reliability

        classes = (anchored.Anchored, concat_gru.ConcatGRU, experts.Experts, reliability.ReliabilityFusion)
        network_class = {candidate.__name__: candidate for candidate in classes}[self.class_name]
        return base.NeuralModel(network_class(shape, **self.options))


@dataclass(frozen=True)
class ModelSpec:
    build: Callable[[ModelShape], FusionModel]
    masking: Masking = "spans"
    distil: bool = False
    """Also learn from a teacher model that is trained and run on unmasked inputs."""
    worst_group: bool = False
    """Train with group DRO over the degree of missingness."""
    ablates: str | None = None
    """The parent model, if this one is an ablation."""

    @property
    def is_neural(self) -> bool:
        return isinstance(self.build, NetworkBuilder)


MODELS = {
    "linear": ModelSpec(LinearModel),
    "lasso": ModelSpec(Lasso),
    "kernel": ModelSpec(Kernel),
    "forest": ModelSpec(Forest),
    "boosted": ModelSpec(Boosted),
    "boosted-random-splits": ModelSpec(partial(Boosted, random_splits=True), ablates="boosted"),
    "concat-gru": ModelSpec(NetworkBuilder("ConcatGRU")),
    "experts": ModelSpec(NetworkBuilder("Experts")),
    "reliability": ModelSpec(NetworkBuilder("ReliabilityFusion")),
    "reliability-no-penalty": ModelSpec(NetworkBuilder("ReliabilityFusion", penalty=False), ablates="reliability"),
    "reliability-no-reconstruction": ModelSpec(
        NetworkBuilder("ReliabilityFusion", reconstruct=False), ablates="reliability"
    ),
    "reliability-point-masks": ModelSpec(NetworkBuilder("ReliabilityFusion"), masking="points", ablates="reliability"),
    "reliability-distilled": ModelSpec(NetworkBuilder("ReliabilityFusion"), distil=True, ablates="reliability"),
    "reliability-worst-group": ModelSpec(NetworkBuilder("ReliabilityFusion"), worst_group=True, ablates="reliability"),
    "anchored": ModelSpec(NetworkBuilder("Anchored")),
    "anchored-no-pairs": ModelSpec(NetworkBuilder("Anchored", pairs=False), ablates="anchored"),
    "anchored-attention": ModelSpec(NetworkBuilder("Anchored", attention=True), ablates="anchored"),
    "unanchored": ModelSpec(NetworkBuilder("Anchored", anchor=False), ablates="anchored"),
}
