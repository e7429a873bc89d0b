"""Reproducible training that accesses only the selected device, and restores the caller's global state."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def seed_training(seed: int, device: str) -> Iterator[None]:
    """Seed the CPU generator and, if `device` is "cuda", that of the current GPU. Restore both on exit.

    `torch.manual_seed` would seed every GPU. `cudnn.flags` would read `allow_tf32`, which raises an error after
    a caller has set `fp32_precision`.
    """
    gpu_indices = [torch.cuda.current_device()] if device == "cuda" else []
    with torch.random.fork_rng(gpu_indices, device_type=device), ExitStack() as cleanup:
        torch.default_generator.manual_seed(seed)
        if gpu_indices:
            torch.cuda.manual_seed(seed)
            cudnn = torch.backends.cudnn
            for name, value in (("deterministic", True), ("benchmark", False)):
                cleanup.callback(setattr, cudnn, name, getattr(cudnn, name))
                setattr(cudnn, name, value)
        yield
