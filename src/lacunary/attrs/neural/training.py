"""End-to-end training on up to three losses: reconstruction, edges and classes."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lacunary.attrs.data.labels import NodeLabels
from lacunary.attrs.neural.model import GraphTensors, HgnnAcModel
from lacunary.attrs.neural.pairs import NEGATIVES_PER_EDGE, HardNegativeSampler
from lacunary.attrs.neural.parameters import get_stored_parameters
from lacunary.attrs.neural.settings import NeuralSettings
from lacunary.console import track
from lacunary.estimators.logistic import compute_log_loss

_LABEL_SMOOTHING = 0.2
"""The weight of the uniform distribution in the class targets."""
_ATTENTION_KEYS = {"query", "key", "as_receiver", "as_sender", "path_score"}
"""Components of stored parameter keys, which get no weight decay."""
_LOGIT_SCALES = [2 ** (step / 4) for step in range(-8, 9)]
_WARM_UP_FRACTION = 0.2
_FINAL_EDGE_WEIGHT_RATIO = 0.1
_VALIDATION_INTERVAL_EPOCHS = 3


@dataclass(frozen=True)
class ValidationLogits:
    """The temperature-scaled logits of the validation nodes, and their loss."""

    nodes: np.ndarray
    logits: np.ndarray
    logit_scale: float
    """The factor that has been applied to the logits."""
    loss: float


class _Adam(torch.optim.Adam):
    def _accelerator_graph_capture_health_check(self) -> None:
        """Do nothing. PyTorch's check initialises the GPU in `step`, even if all parameters are on the CPU."""


def compute_loss_weights(settings: NeuralSettings, epoch: int, labelled: bool) -> dict[str, float]:
    """Return each loss's weight at `epoch`.

    With an edge loss, the class loss starts after warm-up, and the edge weight then decays.
    """
    start = int(_WARM_UP_FRACTION * settings.epochs) if settings.edge_weight and labelled else 0
    progress = max(epoch - start, 0) / (settings.epochs - start) if labelled else 0
    return {
        "reconstruction": settings.reconstruction_weight,
        "edges": settings.edge_weight * _FINAL_EDGE_WEIGHT_RATIO**progress,
        "nodes": float(epoch >= start),
    }


def train(
    model: HgnnAcModel, data: GraphTensors, node_type: str | None, labels: NodeLabels | None, settings: NeuralSettings
) -> ValidationLogits | None:
    """Train `model` in place, and return its best validation result, if any.

    With neither labels nor an edge loss, the embeddings of `node_type` are trained to reconstruct its imputed
    attributes.
    """
    rng = np.random.default_rng(settings.seed)
    sampler = HardNegativeSampler(data.operators)
    optimiser = _Adam(_build_parameter_groups(model, settings.weight_decay), settings.learning_rate)
    training_labels, validation_labels = _split_validation(labels, settings.seed) if labels else (None, None)
    output_types = list(data.operators.type_slices) if settings.edge_weight else [node_type] if node_type else []
    initial_losses: dict[str, float] = {}

    def run_step(weights: dict[str, float], step_labels: NodeLabels | None) -> None:
        rows, error = model.train().complete(data)
        vectors = model.encode(data, rows, output_types) if output_types else {}
        losses = {"reconstruction": error}
        if settings.edge_weight and len(pairs := torch.tensor(sampler.draw(rng))):
            losses["edges"] = _compute_edge_loss(model.score_edges(torch.cat([*vectors.values()]), pairs))
        if node_type and step_labels and weights["nodes"]:
            losses["nodes"] = _compute_class_loss(model.head(vectors[node_type]), step_labels)
        elif node_type and not labels and not settings.edge_weight:
            losses["nodes"] = functional.mse_loss(model.head(vectors[node_type]), rows[node_type].detach())
        # Each loss is divided by its initial value, so that the weights are comparable.
        initial_losses.update(
            {name: loss.item() for name, loss in losses.items() if loss > 0 and name not in initial_losses}
        )
        total = sum(
            (weights[name] / initial_losses.get(name, 1) * loss for name, loss in losses.items()), torch.zeros(())
        )
        if total.requires_grad:
            optimiser.zero_grad()
            total.backward()
            optimiser.step()

    best = None
    best_epoch = settings.epochs
    best_state = None
    for epoch in track(range(settings.epochs), "Training"):
        weights = compute_loss_weights(settings, epoch, labels is not None)
        run_step(weights, training_labels)
        if node_type and validation_labels and weights["nodes"] and epoch % _VALIDATION_INTERVAL_EPOCHS == 0:
            validation = _validate(model, data, node_type, validation_labels)
            if best is None or validation.loss < best.loss:
                best = validation
                best_epoch = epoch
                best_state = deepcopy(model.state_dict())
            elif epoch - best_epoch >= settings.patience:
                break
    if best_state and best:
        model.load_state_dict(best_state)
        for _ in range(settings.final_epochs):
            run_step(compute_loss_weights(settings, best_epoch, labelled=True), labels)
        for parameter in model.head.parameters():
            parameter.data *= best.logit_scale
    model.eval()
    return best


def _build_parameter_groups(model: HgnnAcModel, decay: float) -> list[dict[str, Any]]:
    """Return the optimizer's parameter groups, with no weight decay on attention layers."""
    return [
        {"params": [parameter], "weight_decay": 0 if _ATTENTION_KEYS & set(key.split(".")) else decay}
        for key, parameter in get_stored_parameters(model).items()
    ]


@torch.no_grad()
def _validate(model: HgnnAcModel, data: GraphTensors, node_type: str, labels: NodeLabels) -> ValidationLogits:
    """Return the validation result at the best logit scale, so that overconfidence alone does not stop training."""
    vectors = model.encode(data, model.eval().complete(data)[0], [node_type])[node_type]
    logits = model.head(vectors).numpy()[labels.nodes]
    loss, scale = min(
        (compute_log_loss(scale * logits, labels.truth, labels.is_multilabel), scale) for scale in _LOGIT_SCALES
    )
    return ValidationLogits(labels.nodes, scale * logits, scale, loss)


def _split_validation(labels: NodeLabels, seed: int) -> tuple[NodeLabels, NodeLabels | None]:
    """Return training and validation labels: those marked `valid`, else a random 20%.

    Under 20 labels there is no validation set.
    """
    if len(labels.nodes) < 20:
        return labels, None
    is_validation = labels.splits == "valid"
    is_validation = is_validation if 0 < is_validation.mean() <= 0.8 else labels.assign_folds(5, seed) == 0
    return labels.take(~is_validation), labels.take(is_validation)


def _compute_class_loss(logits: Tensor, labels: NodeLabels) -> Tensor:
    """Return the cross-entropy with label smoothing, which limits overfitting to a few hundred labels."""
    truth = torch.tensor(labels.truth).float()
    uniform = torch.tensor(0.5 if labels.is_multilabel else 1 / len(labels.classes))
    loss = functional.binary_cross_entropy_with_logits if labels.is_multilabel else functional.cross_entropy
    return loss(logits.index_select(0, torch.tensor(labels.nodes).long()), torch.lerp(truth, uniform, _LABEL_SMOOTHING))


def _compute_edge_loss(logits: Tensor) -> Tensor:
    """Return the binary cross-entropy of `logits`, whose first column holds the positives."""
    return functional.binary_cross_entropy_with_logits(
        logits, torch.tensor([1.0] + [0.0] * NEGATIVES_PER_EDGE).expand_as(logits)
    )
