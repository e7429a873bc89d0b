"""Plans what `auto` trains. Costs are estimated from sizes, so the plan is the same on any machine."""

from dataclasses import dataclass
from typing import NamedTuple

from lacunary.fusion.alignment.inputs import EMBEDDING_WIDTH
from lacunary.fusion.models import forest
from lacunary.fusion.models.base import Modalities, ModelShape
from lacunary.fusion.models.statistics import count_statistics

NEURAL_MODELS = ("anchored", "concat-gru", "experts")
_MIN_STEPS = 100


class Candidate(NamedTuple):
    name: str
    reads: Modalities
    """The modalities to train it on."""
    log_score: bool = False


@dataclass(frozen=True)
class TrainingPlan:
    """The candidates to try, the optimizer steps for each neural one, and the estimated seconds."""

    pooled: list[Candidate]
    networks: list[Candidate]
    steps: int
    seconds: float


def estimate_seconds(candidate: Candidate, shape: ModelShape, sample_count: int, steps: int) -> float:
    """Return the approximate training time on two laptop cores, from measured coefficients."""
    shape = shape.select_modalities(candidate.reads)
    inputs = list(zip(shape.channels, shape.kinds, strict=True))
    if candidate.name == "forest":
        return 1 + min(3 * sample_count, forest.MAX_ROWS_PER_TREE) * (1e-3 + 1e-4 * shape.task.output_count)
    if candidate.name.startswith("boosted"):
        width = sum(count_statistics(shape.slots, *modality) for modality in inputs)
        return 0.3 + sample_count * (1e-4 + 6e-7 * width) * max(1, shape.task.output_count / 3)
    if candidate.name in ("linear", "lasso", "kernel"):
        rows = sample_count if shape.kinds == ("static",) else min(4 * sample_count, max(2 * sample_count, 10_000))
        cells = sum(width * (1 if kind == "static" else shape.slots) for width, kind in inputs)
        return 0.5 + rows * (5e-4 if candidate.name == "kernel" else 2e-4) + rows * cells * 3e-9
    return steps * sum(
        0.002 if kind == "static" else (0.007 + 0.006 * min(width, 32) / 32 + 1.5e-5 * width) * shape.slots / 50
        for width, kind in inputs
    )


def plan_candidates(shape: ModelShape, sample_count: int, steps: int, budget: float) -> TrainingPlan:
    """Return the pooled models, and as many neural models as fit in `budget` seconds."""
    all_modalities = tuple(range(len(shape.channels)))
    pooled = _list_pooled_candidates(shape)
    total_seconds = sum(estimate_seconds(candidate, shape, sample_count, steps) for candidate in pooled)
    # On large data, one network with fewer epochs is better than none.
    max_steps = int(
        (budget - total_seconds) / estimate_seconds(Candidate("anchored", all_modalities), shape, sample_count, 1)
    )
    steps = min(steps, max(max_steps, _MIN_STEPS))
    networks = []
    for name in list_neural_candidates(shape):
        candidate = Candidate(name, all_modalities)
        cost = estimate_seconds(candidate, shape, sample_count, steps)
        if total_seconds + cost <= budget:
            networks.append(candidate)
            total_seconds += cost
    return TrainingPlan(pooled, networks, steps, total_seconds)


def list_neural_candidates(shape: ModelShape) -> tuple[str, ...]:
    """Return the networks to try: none for a plain table, which must give the same result without PyTorch."""
    return NEURAL_MODELS if set(shape.kinds) != {"static"} else ()


def _list_pooled_candidates(shape: ModelShape) -> list[Candidate]:
    all_modalities = tuple(range(len(shape.channels)))
    candidates = [Candidate("linear", all_modalities), Candidate("kernel", all_modalities)]
    candidates += [Candidate("kernel", (index,)) for index in all_modalities if len(all_modalities) > 1]
    # Trees perform poorly on sequences of embeddings, where no single feature is informative.
    tree_modalities = tuple(
        index for index in all_modalities if shape.channels[index] <= EMBEDDING_WIDTH or shape.kinds[index] == "static"
    )
    is_tabular = set(shape.kinds) != {"signal"}
    if tree_modalities and len(shape.task.classes) <= forest.MAX_TREE_CLASSES:
        names = ["boosted", "boosted-random-splits"] if is_tabular else ["boosted"]
        names += ["forest"] * ("signal" in shape.select_modalities(tree_modalities).kinds)
        candidates += [Candidate(name, tree_modalities) for name in names]
    if tree_modalities and is_tabular:
        candidates.append(Candidate("lasso", tree_modalities))
    return candidates
