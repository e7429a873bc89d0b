"""The base class of the networks, and the adapter that gives them the NumPy interface of every model."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from lacunary.fusion.models.base import FusionModel, Modalities, ModelShape
from lacunary.fusion.models.neural.tensors import KeyedModule, iterate_stored_tensors


class FusionNetwork(KeyedModule):
    """A network with the `encode` and `fuse` of `FusionModel`, on tensors."""

    is_anchored = False

    def __init__(self, shape: ModelShape) -> None:
        super().__init__()
        self.shape = shape

    def encode(self, modality: int, values: Tensor, masks: Tensor) -> Tensor:
        raise NotImplementedError

    def fuse(self, codes: Sequence[Tensor], present: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_terms(self, codes: Sequence[Tensor], present: Tensor) -> dict[Modalities, Tensor]:
        return {}

    def compute_routing(self, codes: Sequence[Tensor], present: Tensor) -> dict[Modalities, Tensor]:
        return {}

    def compute_auxiliary_loss(
        self, codes: Sequence[Tensor], values: Sequence[np.ndarray], is_masked: Tensor
    ) -> Tensor | float:
        """Return an additional training loss, which may use the `values` of the slots that training masked."""
        return 0.0

    def compute_logits(self, outputs: Tensor) -> Tensor:
        return outputs[..., :-1] + outputs.new_tensor(self.shape.task.prior).log()

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Return `array` on the network's device, without a copy on the CPU."""
        return torch.from_numpy(array).to(next(self.parameters()).device)


class NeuralModel(FusionModel):
    """Evaluates a network without gradients."""

    def __init__(self, network: FusionNetwork) -> None:
        super().__init__(network.shape)
        self.network = network.eval()
        self.is_anchored = network.is_anchored

    @torch.no_grad()
    def encode(self, modality: int, values: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return self.network.encode(modality, *map(self.network.to_tensor, (values, masks))).cpu().numpy()

    @torch.no_grad()
    def fuse(self, codes: Sequence[np.ndarray], present: np.ndarray) -> np.ndarray:
        return self.network.fuse(*self._to_tensors(codes, present)).cpu().numpy()

    @torch.no_grad()
    def compute_terms(self, codes: Sequence[np.ndarray], present: np.ndarray) -> dict[Modalities, np.ndarray]:
        terms = self.network.compute_terms(*self._to_tensors(codes, present))
        return {modalities: term.numpy() for modalities, term in terms.items()}

    @torch.no_grad()
    def compute_routing(self, codes: Sequence[np.ndarray], present: np.ndarray) -> dict[Modalities, np.ndarray]:
        weights = self.network.compute_routing(*self._to_tensors(codes, present))
        return {modalities: weight.numpy() for modalities, weight in weights.items()}

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    def get_stored_arrays(self) -> dict[str, np.ndarray]:
        """Return arrays that share their memory with the network's tensors."""
        return {key: tensor.detach().numpy() for key, tensor in iterate_stored_tensors(self.network)}

    def _map(self, function: Callable[[slice], np.ndarray], batches: Iterator[slice]) -> Iterator[np.ndarray]:
        """Run one batch at a time, since PyTorch has its own threads."""
        return map(function, batches)

    def _to_tensors(self, codes: Sequence[np.ndarray], present: np.ndarray) -> tuple[list[Tensor], Tensor]:
        return list(map(self.network.to_tensor, codes)), self.network.to_tensor(present)
