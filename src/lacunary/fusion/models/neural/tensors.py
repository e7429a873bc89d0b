"""The tensors of a network, under stored keys that do not depend on the names of its attributes."""

from collections.abc import Iterator, Mapping

from torch import Tensor, nn

type StoredParts = Mapping[str, nn.Module | Tensor | None]
"""Submodules and tensors by stored key. None stores nothing."""

_BATCH_NORM_KEYS = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
_GRU_KEYS = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")


class KeyedModule(nn.Module):
    """A module with a table of stored keys."""

    def get_stored_parts(self) -> StoredParts:
        """Return the parts to store. The keys are part of the model format, and must never change."""
        raise NotImplementedError


def iterate_stored_tensors(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor of `module` with its stored key."""
    for key, part in _get_parts(module).items():
        if isinstance(part, Tensor):
            yield prefix + key, part
        elif part is not None:
            yield from iterate_stored_tensors(part, f"{prefix}{key}.")


def _get_parts(module: nn.Module) -> StoredParts:
    """Return the table of `module`. A container's keys are indices, so the order of its layers is frozen too."""
    match module:
        case KeyedModule():
            return module.get_stored_parts()
        case nn.Sequential() | nn.ModuleList():
            return {str(index): child for index, child in enumerate(module)}
        case nn.Linear() | nn.Conv2d():
            return {"weight": module.weight, "bias": module.bias}
        case nn.BatchNorm2d():
            tensors = (module.weight, module.bias, module.running_mean, module.running_var, module.num_batches_tracked)
            return dict(zip(_BATCH_NORM_KEYS, tensors, strict=True))
        case nn.GRU():
            keys = [key + direction for direction in ("", "_reverse") for key in _GRU_KEYS]
            return dict(zip(keys, module.parameters(), strict=True))
        case nn.Dropout() | nn.GELU() | nn.ReLU():
            return {}
    raise TypeError(f"{type(module)} has no table of stored keys. Derive it from KeyedModule.")
