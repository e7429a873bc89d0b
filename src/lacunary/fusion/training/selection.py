"""Selects and weights models by their loss on held-out groups under fixed masks."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lacunary.console import format_count, print_note, track
from lacunary.fusion.models import MODELS
from lacunary.fusion.models.base import FusionModel, Modalities
from lacunary.fusion.models.ensemble import Member, average_outputs
from lacunary.fusion.task import Targets, TargetSpec
from lacunary.fusion.training import budget
from lacunary.fusion.training.budget import Candidate
from lacunary.fusion.training.calibration import apply_temperature, fit_output_temperature
from lacunary.fusion.training.job import Job
from lacunary.fusion.training.trainer import train_model

SELECTION_STEPS = 6
MIN_SELECTION_SAMPLES = 500
"""With fewer validation samples, no pooled model is discarded after the first replica."""

Predictor = tuple[Candidate, Modalities]
"""A candidate, and the modalities that it receives."""
ValidationOutput = tuple[np.ndarray, np.ndarray]
"""A predictor's outputs on the validation rows, and whether it had any input in each."""


@dataclass
class Replica:
    """Candidates trained with one seed, on one split."""

    job: Job
    networks: dict[Candidate, FusionModel] = field(default_factory=dict)
    _outputs: dict[Predictor, ValidationOutput] = field(default_factory=dict)

    def train(self, candidates: Iterable[Candidate]) -> Replica:
        for candidate in track(list(candidates), "Models"):
            job = self.job.select_modalities(candidate.reads)
            network = train_model(MODELS[candidate.name], job.to_log_scale() if candidate.log_score else job)
            network.log_score = candidate.log_score
            self.networks[candidate] = network
        return self

    def predict_validation(self, predictor: Predictor) -> ValidationOutput:
        """Return the predictor's validation outputs, cached."""
        if predictor not in self._outputs:
            candidate, modalities = predictor
            valid_slots, _, valid_masks = self.job.validation_set
            reads = candidate.reads
            views = valid_masks[:, list(reads)] & np.array([index in modalities for index in reads])[:, None, None]
            outputs = self.networks[candidate].predict(valid_slots.select_modalities(reads), views)
            self._outputs[predictor] = outputs, views.any(axis=3).any(axis=1).ravel().astype(np.float32)
        return self._outputs[predictor]

    def compute_loss(self, candidate: Candidate) -> float:
        return self.job.shape.task.compute_mean_loss(
            self.predict_validation((candidate, candidate.reads))[0], _gather_validation_targets([self])
        )


def fit_named(name: str, jobs: Sequence[Job]) -> list[Member]:
    """Train the model `name` once per job, and return equally weighted members."""
    candidate = Candidate(name, tuple(range(len(jobs[0].shape.channels))))
    return _build_members({(candidate, candidate.reads): 1}, [Replica(job).train([candidate]) for job in jobs])


def fit_auto(jobs: Sequence[Job], seconds: float) -> list[Member]:
    """Select candidates on the first job, then train them on further jobs within `seconds`."""
    shape = jobs[0].shape
    samples = int((~jobs[0].valid).sum())
    plan = budget.plan_candidates(shape, samples, jobs[0].steps, seconds)
    first = Replica(replace(jobs[0], steps=plan.steps))
    selected = _try_candidates(first, plan)
    if "signal" not in shape.kinds and int(jobs[0].valid.sum()) < MIN_SELECTION_SAMPLES:
        selected = list(dict.fromkeys([*selected, *(c for c in first.networks if c.name not in budget.NEURAL_MODELS)]))
    spent_seconds, replica_seconds = (
        sum(budget.estimate_seconds(c, shape, samples, plan.steps) for c in candidates)
        for candidates in (first.networks, selected)
    )
    extra_jobs = jobs[1 : 1 + max(0, int((seconds - spent_seconds) / replica_seconds))]
    replicas = [first, *(Replica(replace(job, steps=plan.steps)).train(selected) for job in extra_jobs)]
    tried = format_count(len(first.networks), "model")
    print_note(
        f"auto tried {tried}, and validated the selected models on {format_count(len(replicas), 'set')} of groups."
    )
    return _build_members(_select_predictors(replicas), replicas)


def select_greedily(
    predictions: Mapping[Predictor, ValidationOutput], task: TargetSpec, truth: Targets, views: int
) -> Counter[Predictor]:
    """Return Caruana's ensemble selection: each step adds the predictor that lowers the loss most, and the best step is
    kept.
    """

    def compute_loss(weights: Counter[Predictor]) -> float:
        outputs = _average_predictions(weights, predictions)
        return task.compute_mean_loss(
            apply_temperature(outputs, fit_output_temperature(outputs, task, truth, views)), truth
        )

    selected = Counter[Predictor]()
    best = Counter[Predictor]()
    best_loss = float("inf")
    for _ in range(SELECTION_STEPS):
        options = [selected + Counter([predictor]) for predictor in predictions]
        losses = [compute_loss(option) for option in options]
        selected = options[int(np.argmin(losses))]
        if min(losses) < best_loss:
            best = selected
            best_loss = min(losses)
    return best


def _try_candidates(replica: Replica, plan: budget.TrainingPlan) -> list[Candidate]:
    """Train the pooled models, then neural models until they are no longer selected. Return the selected candidates."""
    log_score = _prefers_log_scale(replica, plan.pooled)
    pooled = [candidate._replace(log_score=log_score) for candidate in plan.pooled]
    replica.train(candidate for candidate in pooled if candidate not in replica.networks)
    selected = _list_selected(replica)
    # Networks perform best on signals, so one rejected network does not end the search there.
    max_misses = 2 if "signal" in replica.job.shape.kinds else 1
    misses = 0
    for network in (candidate._replace(log_score=log_score) for candidate in plan.networks):
        selected = _list_selected(replica.train([network]))
        misses = 0 if network in selected else misses + 1
        if misses == max_misses:
            break
    return selected


def _prefers_log_scale(replica: Replica, pooled: Sequence[Candidate]) -> bool:
    """Return whether the better of the linear and boosted models improves on the logarithm of the score."""
    if not replica.job.shape.task.is_skewed:
        return False
    linear_scale = [candidate for candidate in pooled if candidate.name in ("linear", "boosted")]
    both = [*linear_scale, *(candidate._replace(log_score=True) for candidate in linear_scale)]
    return min(both, key=replica.train(both).compute_loss).log_score


def _list_selected(replica: Replica) -> list[Candidate]:
    return list(dict.fromkeys(candidate for candidate, _ in _select_predictors([replica])))


def _select_predictors(replicas: Sequence[Replica]) -> Counter[Predictor]:
    """Run ensemble selection over each candidate with all its modalities, each alone, and all but each."""
    predictions = {}
    for candidate in replicas[-1].networks:
        reads = candidate.reads
        subsets = [reads, *((index,) for index in reads), *(tuple(m for m in reads if m != index) for index in reads)]
        for modalities in filter(None, dict.fromkeys(subsets)):
            outputs, has_input = zip(
                *(replica.predict_validation((candidate, modalities)) for replica in replicas), strict=True
            )
            predictions[candidate, modalities] = np.concatenate(outputs), np.concatenate(has_input)
    job = replicas[0].job
    return select_greedily(
        predictions, job.shape.task, _gather_validation_targets(replicas), job.validation_set[2].shape[2]
    )


def _build_members(weights: Mapping[Predictor, int], replicas: Sequence[Replica]) -> list[Member]:
    votes: dict[Candidate, dict[Modalities, float]] = {}
    for (candidate, modalities), weight in weights.items():
        votes.setdefault(candidate, {})[modalities] = weight / sum(weights.values()) / len(replicas)
    return [
        Member(candidate.name, replica.networks[candidate], candidate.reads, subset_weights, index)
        for index, replica in enumerate(replicas)
        for candidate, subset_weights in votes.items()
    ]


def _gather_validation_targets(replicas: Sequence[Replica]) -> Targets:
    job = replicas[0].job
    rows = np.concatenate([np.flatnonzero(replica.job.valid) for replica in replicas])
    return job.targets[rows].repeat(job.validation_set[2].shape[2])


def _average_predictions(
    weights: Mapping[Predictor, int], predictions: Mapping[Predictor, ValidationOutput]
) -> np.ndarray:
    has_input = np.stack([weight * predictions[predictor][1] for predictor, weight in weights.items()])
    return average_outputs(np.stack([predictions[predictor][0] for predictor in weights]), has_input)
