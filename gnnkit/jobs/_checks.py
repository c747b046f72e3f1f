"""Refuse before the work what would fail later: an output that cannot be written, an absent device."""

import os
from collections.abc import Callable
from pathlib import Path

import torch

from gnnkit.base import InputError


def check_output(
    option: str, path: Path | None, kind: str, is_kind: Callable[[Path], bool], *inputs: Path | None
) -> None:
    """An output must not destroy an input, or any file of another kind."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(
            f"{option}= is {path}, which is not a file in a folder that exists and can be written"
        )
    if any(other is not None and path.resolve() == other.resolve() for other in inputs):
        raise InputError(f"{option}= is {path}, which the command also uses for something else")
    if path.is_file() and path.stat().st_size and not is_kind(path):
        raise InputError(
            f"{option}= is {path}, which exists and is not {kind}; remove it or choose another name"
        )


def devices() -> list[torch.device]:
    """The CPU, and each device of torch's accelerator, such as CUDA, MPS or XPU."""
    kind = torch.accelerator.current_accelerator(check_available=True)
    gpus = [torch.device(kind.type, i) for i in range(torch.accelerator.device_count())] if kind else []
    return [torch.device("cpu"), *gpus]


def present(device: str | torch.device) -> torch.device:
    for candidate in devices():
        if str(device) in (str(candidate), candidate.type):
            return candidate
    raise InputError(f"there is no device {device!r}; set device= to one of {', '.join(map(str, devices()))}")
