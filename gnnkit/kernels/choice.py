"""Choose the back end for a tensor, and fall back to plain torch when a Triton kernel cannot be used."""

import contextlib
import contextvars
import functools
import os
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError

from . import reference
from .spec import KernelError, UncheckedError

_CHOICES = ("auto", "numba", "triton", "reference")
# Looking a missing name up in os.environ raises and catches an exception, which is too slow for every call.
# So `backend_for` first looks in the dictionary behind it, if this Python has one.
_SETTING = b"GNNKIT_BACKEND" if os.supports_bytes_environ else "GNNKIT_BACKEND"
_SETTINGS = getattr(os.environ, "_data", (_SETTING,))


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
_told_of_capture: set[torch.device] = set()
_is_plain = contextvars.ContextVar("is_plain", default=False)


def abandon(device: torch.device, reason: str) -> None:
    """Use the reference back end on `device` from now on, and say so once."""
    if device not in _abandoned:
        _abandoned.add(device)
        message = f"{reason}, so gnnkit uses plain torch operators on {device}, which is slower"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def recover(error: KernelError) -> None:
    """Prepare to retry in plain torch, or raise the error if GNNKIT_BACKEND forces Triton.

    After a kernel fails, its device stops using Triton altogether. An unchecked kernel affects only this
    call.
    """
    if isinstance(error, UncheckedError) and not error.is_captured:
        return  # the traced program will check the kernel when it runs
    if forced():
        raise error
    if not isinstance(error, UncheckedError):
        abandon(error.device, str(error))
    elif error.device not in _told_of_capture:
        _told_of_capture.add(error.device)
        message = f"{error}, so gnnkit uses plain torch operators in its place, which is slower"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """A context in which this thread takes the reference back end in place of Triton's."""
    token = _is_plain.set(True)
    try:
        yield
    finally:
        _is_plain.reset(token)


def is_gpu(tensor: Tensor) -> bool:
    """Tests replace this, to run the first-use check in Triton's interpreter."""
    return tensor.is_cuda


def _automatic(tensor: Tensor) -> ModuleType:
    if not is_gpu(tensor):
        return cpu_backend() if tensor.is_cpu else reference
    backend = _triton()
    if isinstance(backend, Exception):
        abandon(tensor.device, f"Triton cannot be loaded ({backend})")
        return reference
    return reference if tensor.device in _abandoned or _is_plain.get() else backend


def _demanded(choice: str, tensor: Tensor) -> ModuleType:
    if choice == "reference":
        return reference
    backend = cpu_backend() if choice == "numba" else _triton()
    if isinstance(backend, Exception):
        raise InputError(
            f"GNNKIT_BACKEND=triton, but Triton cannot be loaded ({backend}). Install Triton 3.6 or later, "
            "or unset GNNKIT_BACKEND"
        )
    if choice == "numba" and not tensor.is_cpu:
        raise InputError(
            f"GNNKIT_BACKEND=numba cannot run tensors on {tensor.device}. Move them to the CPU, or unset "
            "GNNKIT_BACKEND"
        )
    if choice == "triton" and not (tensor.is_cuda or (tensor.is_cpu and backend.INTERPRETED)):
        raise InputError(
            f"GNNKIT_BACKEND=triton cannot run tensors on {tensor.device}. To interpret its kernels "
            "on the CPU, set TRITON_INTERPRET=1 before starting Python"
        )
    return reference if choice == "triton" and _is_plain.get() else backend


def backend_for(tensor: Tensor) -> ModuleType:
    """The back end for this tensor's device and dtype, unless GNNKIT_BACKEND names another."""
    choice = forced() if _SETTING in _SETTINGS else None
    backend = _automatic(tensor) if choice is None else _demanded(choice, tensor)
    return backend if backend is reference or tensor.dtype in backend.DTYPES else reference
