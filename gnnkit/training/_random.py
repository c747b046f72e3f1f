"""Draw random numbers in a block, and leave torch's generators as they were."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def restoring_generators(device: torch.device) -> Iterator[Any]:
    """Restore the CPU's and every GPU's. It yields torch's module for the GPUs, or None if none is in use."""
    kind = "cuda" if device.type in ("cpu", "meta") else device.type
    gpus = torch.get_device_module(kind) if kind == device.type or torch.cuda.is_initialized() else None
    with torch.random.fork_rng(range(gpus.device_count() if gpus else 0), device_type=kind):
        yield gpus


@contextlib.contextmanager
def seeded(seed: int | None, device: torch.device) -> Iterator[None]:
    """`torch.manual_seed` would also reach GPUs that have not started, whose state cannot be saved."""
    if seed is None:
        yield
        return
    with restoring_generators(device) as gpus:
        torch.default_generator.manual_seed(int(seed))
        if gpus:
            (getattr(gpus, "manual_seed_all", None) or gpus.manual_seed)(int(seed))
        yield
