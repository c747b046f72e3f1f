"""Which back end runs a tensor."""

import functools
import os
import warnings
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError

from . import reference
from .spec import BuildError

_CHOICES = ("auto", "numba", "triton", "reference")
_SETTING = b"GNNKIT_BACKEND" if os.supports_bytes_environ else "GNNKIT_BACKEND"
_SETTINGS = getattr(os.environ, "_data", (_SETTING,))  # os.environ is slow to find nothing


def forced() -> str | None:
    """The back end that GNNKIT_BACKEND names, if it names one."""
    choice = os.environ.get("GNNKIT_BACKEND") or "auto"
    if choice not in _CHOICES:
        raise InputError(f"GNNKIT_BACKEND is {choice!r}; expected one of {', '.join(_CHOICES)}")
    return None if choice == "auto" else choice


@functools.cache
def cpu_backend() -> Any:
    """The CPU's back end, which loads LLVM."""
    from . import cpu

    return cpu


@functools.cache
def _triton() -> ModuleType | Exception:
    try:
        from . import cuda
    except Exception as error:  # not installed, or a version without what the kernels use
        return error
    return cuda


_abandoned: set[torch.device] = set()


def abandon(device: torch.device, reason: str) -> None:
    """Use the reference back end on `device` from now on, and say so once."""
    if device not in _abandoned:
        _abandoned.add(device)
        message = f"{reason}, so gnnkit uses plain torch operators on {device}, which is slower"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def recover(error: BuildError) -> None:
    """Give up Triton on a device where it failed, unless the user insisted on it."""
    if forced():
        raise error
    abandon(error.device, str(error))


def _is_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _automatic(tensor: Tensor) -> ModuleType:
    if not _is_gpu(tensor):
        return cpu_backend() if tensor.is_cpu else reference
    backend = _triton()
    if isinstance(backend, Exception):
        abandon(tensor.device, f"Triton cannot be loaded ({backend})")
        return reference
    return reference if tensor.device in _abandoned else backend


def _demanded(choice: str, tensor: Tensor) -> ModuleType:
    if choice == "reference":
        return reference
    backend = cpu_backend() if choice == "numba" else _triton()
    if isinstance(backend, Exception):
        raise InputError(f"GNNKIT_BACKEND=triton, but Triton cannot be loaded ({backend})")
    if choice == "numba" and not tensor.is_cpu:
        raise InputError(f"GNNKIT_BACKEND=numba cannot run tensors on {tensor.device}")
    if choice == "triton" and not (tensor.is_cuda or (tensor.is_cpu and backend.INTERPRETED)):
        raise InputError(
            f"GNNKIT_BACKEND=triton cannot run tensors on {tensor.device}. To interpret its kernels "
            "on the CPU, set TRITON_INTERPRET=1 before starting Python"
        )
    return backend


def backend_for(tensor: Tensor) -> ModuleType:
    choice = forced() if _SETTING in _SETTINGS else None
    backend = _automatic(tensor) if choice is None else _demanded(choice, tensor)
    return backend if backend is reference or tensor.dtype in backend.DTYPES else reference
