"""Which calls may go straight to a kernel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import is_in_host_memory, is_watched
from gnnkit.kernels import backend_for, cpu_backend
from gnnkit.runtime.steps import active_plans


def takes(x: Any) -> bool:
    """Whether `x` is rows of floats for the CPU's kernels, in a call that nothing watches."""
    if is_watched() or active_plans() or not is_in_host_memory(x):
        return False
    return x.ndim == 2 and x.dtype.is_floating_point and backend_for(x) is cpu_backend()


def is_last(grad: Tensor) -> bool:
    """Whether a backward pass may run kernels on `grad`, since nothing will differentiate it."""
    return not torch.is_grad_enabled() and takes(grad)


def bare(function: Any) -> Callable[..., Tensor]:
    """``function.apply``, less the half of its cost that only serves torch.func."""
    return super(torch.autograd.Function, function).apply
