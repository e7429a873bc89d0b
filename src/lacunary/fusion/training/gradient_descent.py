"""Trains a neural model by AdamW, with random gaps in each batch."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lacunary.console import track
from lacunary.fusion.alignment.adapter import Slots
from lacunary.fusion.alignment.masks import apply_random_gaps
from lacunary.fusion.models import ModelSpec
from lacunary.fusion.models.neural.base import FusionNetwork, NeuralModel
from lacunary.fusion.task import HUBER_DELTA, Targets
from lacunary.fusion.training.job import CHECKPOINT_COUNT, Job, choose_batch_size
from lacunary.fusion.training.seeding import seed_training

_MISSINGNESS_GROUPS = 4
_LABEL_SMOOTHING = 0.05


class _AdamW(torch.optim.AdamW):
    def _accelerator_graph_capture_health_check(self) -> None:
        """Do nothing. PyTorch's check initialises the GPU in `step`, even if all parameters are on the CPU."""


def train_network(spec: ModelSpec, job: Job) -> NeuralModel:
    """Return the model at its best checkpoint, on the CPU. PyTorch's random state is preserved."""
    with seed_training(job.seed, job.device):
        model = spec.build(job.shape)
        assert isinstance(model, NeuralModel)
        model.network.to(job.device)
        _run_gradient_descent(model, spec, job)
    model.network.cpu().eval()
    return model


def compute_training_losses(network: FusionNetwork, outputs: Tensor, targets: Targets, smoothing: float) -> Tensor:
    """Return each row's summed `TargetSpec.compute_losses`, differentiably and with label smoothing."""
    label, score = network.to_tensor(targets.label), network.to_tensor(targets.score)
    error = functional.smooth_l1_loss(outputs[:, -1], score.nan_to_num(), reduction="none", beta=HUBER_DELTA)
    losses = 2 * error * score.isfinite()
    if not network.shape.task.classes:
        return losses
    return losses + functional.cross_entropy(
        network.compute_logits(outputs), label, ignore_index=-1, reduction="none", label_smoothing=smoothing
    )


def _run_gradient_descent(model: NeuralModel, spec: ModelSpec, job: Job) -> None:
    network = model.network
    rng = np.random.default_rng(job.seed)
    valid_slots, truth, valid_masks = job.validation_set
    if spec.masking == "none":
        valid_masks = valid_masks[:, :, :1]
    truth = truth.repeat(valid_masks.shape[2])
    teacher = _compute_teacher_outputs(spec, job) if spec.distil else None
    optimiser = _AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=job.steps, pct_start=0.2)
    risks = torch.zeros(_MISSINGNESS_GROUPS, device=job.device)
    best = deepcopy(network.state_dict())
    best_loss = float("inf")
    for step, rows in enumerate(track(_iterate_batches(job, rng), "Training", job.steps), 1):
        network.train()
        batch = job.slots[rows]
        keep_mask = apply_random_gaps(batch.masks, rng, spec.masking)
        masked_batch = batch if spec.masking == "none" else job.shape.mask_features(batch, rng)
        codes, present = _encode_batch(network, replace(masked_batch, masks=keep_mask))
        outputs = network.fuse(codes, present)
        losses = compute_training_losses(network, outputs, job.targets[rows], _LABEL_SMOOTHING) * present.any(dim=1)
        if teacher is not None:
            losses = losses + 0.5 * _compute_distillation_loss(network, outputs, network.to_tensor(teacher[rows]))
        masks, is_visible = network.to_tensor(batch.masks), network.to_tensor(keep_mask)
        loss = _compute_group_dro_loss(losses, masks, is_visible, risks) if spec.worst_group else losses.mean()
        optimiser.zero_grad()
        (loss + network.compute_auxiliary_loss(codes, batch.values, masks & ~is_visible)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0, foreach=True)
        optimiser.step()
        schedule.step()
        if step * CHECKPOINT_COUNT % job.steps < CHECKPOINT_COUNT:
            network.eval()
            validation_loss = job.shape.task.compute_mean_loss(model.predict(valid_slots, valid_masks), truth)
            if validation_loss < best_loss:
                best = deepcopy(network.state_dict())
                best_loss = validation_loss
    network.load_state_dict(best)


def _encode_batch(network: FusionNetwork, batch: Slots) -> tuple[list[Tensor], Tensor]:
    """Return the arguments of `fuse` for one view of each sample, with gradients."""
    masks = network.to_tensor(batch.masks)
    present = masks.any(dim=2)
    codes = [
        network.encode(index, network.to_tensor(values).float(), masks[:, index, None])
        for index, values in enumerate(batch.values)
    ]
    return [code * present[:, index].view(-1, *[1] * (code.dim() - 1)) for index, code in enumerate(codes)], present


def _iterate_batches(job: Job, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Return batches of row indices over concatenated shuffled epochs, so that every batch is full."""
    rows = np.flatnonzero(~job.valid)
    batch_size = choose_batch_size(len(rows), job.shape)
    epoch_count = -(-job.steps * batch_size // len(rows))
    order = np.concatenate([rng.permutation(rows) for _ in range(epoch_count)])
    return iter(order[: job.steps * batch_size].reshape(job.steps, batch_size))


def _compute_teacher_outputs(spec: ModelSpec, job: Job) -> np.ndarray:
    teacher = train_network(replace(spec, masking="none", distil=False), job)
    return teacher.predict(job.slots, job.slots.masks[:, :, None])


def _compute_distillation_loss(network: FusionNetwork, student: Tensor, teacher: Tensor) -> Tensor:
    """Hinton's distillation loss at temperature 2, plus the distance between the scores."""
    task = network.shape.task
    soft = [(network.compute_logits(outputs) / 2).log_softmax(dim=1) for outputs in (student, teacher)]
    divergence = 4 * functional.kl_div(soft[0], soft[1], log_target=True, reduction="none").sum(dim=1)
    return divergence + (student[:, -1] - teacher[:, -1]).abs() * (task.score_mean is not None)


def _compute_group_dro_loss(losses: Tensor, masks: Tensor, is_visible: Tensor, risks: Tensor) -> Tensor:
    """Return the group DRO loss over the masked fraction (none, and three thirds). Updates `risks` in place."""
    masked_fraction = 1 - is_visible.sum(dim=(1, 2)) / masks.sum(dim=(1, 2)).clamp(min=1)
    member = functional.one_hot((masked_fraction * (_MISSINGNESS_GROUPS - 1)).ceil().long(), _MISSINGNESS_GROUPS).to(
        losses
    )
    means = losses @ member / member.sum(dim=0).clamp(min=1)
    risks.lerp_(means.detach(), 0.05 * member.any(dim=0).float())
    return means @ (risks / 0.25).softmax(dim=0)
