"""A network's parameters under the file format's keys, which do not depend on its attribute names."""

from collections.abc import Iterator, Mapping
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import nn


@runtime_checkable
class StoredModule(Protocol):
    def get_stored_members(self) -> Mapping[str, nn.Module | nn.Parameter]:
        """Return the parameters and submodules by their stored keys. These strings must never change."""


def get_stored_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """Return all parameters by their stored keys, such as `encoder.registered.0.project.weight`."""
    return {".".join(path): parameter for path, parameter in _walk_parameters(model)}


def export_parameters(model: nn.Module) -> dict[str, np.ndarray]:
    """Return the values of all parameters by their stored keys."""
    state = model.state_dict()
    return {key: state[name].numpy() for key, name in _map_stored_keys(model).items()}


def load_parameters(model: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    """Set all parameters from `arrays`, as returned by `export_parameters`."""
    state_names = _map_stored_keys(model)
    model.load_state_dict({state_names.get(key, key): torch.tensor(values) for key, values in arrays.items()})


def _map_stored_keys(model: nn.Module) -> dict[str, str]:
    """Return the `state_dict` name for each stored key."""
    state_names = {id(parameter): name for name, parameter in model.named_parameters()}
    stored_names = {key: state_names[id(parameter)] for key, parameter in get_stored_parameters(model).items()}
    if missing := model.state_dict().keys() - stored_names.values():
        raise TypeError(f"The tensors {sorted(missing)} have no stored key. Add them to get_stored_members.")
    return stored_names


def _walk_parameters(member: nn.Module | nn.Parameter, *path: str) -> Iterator[tuple[tuple[str, ...], nn.Parameter]]:
    if isinstance(member, nn.Parameter):
        yield path, member
    elif isinstance(member, StoredModule):
        for key, child in member.get_stored_members().items():
            yield from _walk_parameters(child, *path, key)
    elif isinstance(member, nn.ModuleList | nn.Sequential):
        for index, child in enumerate(member):
            yield from _walk_parameters(child, *path, str(index))
    elif isinstance(member, nn.Linear):
        for key, parameter in {"weight": member.weight, "bias": member.bias}.items():
            if isinstance(parameter, nn.Parameter):
                yield (*path, key), parameter
