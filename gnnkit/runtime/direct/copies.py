"""Copies into pages that are not fresh."""

from typing import Any

import torch
from torch import Tensor

from gnnkit.base import is_in_host_memory
from gnnkit.kernels import cpu_backend

from .gate import bare, takes


class _Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, row: Tensor | None) -> Tensor:
        out = cpu_backend().allocate(x.shape, x.dtype, x.device)
        return out.copy_(x) if row is None else torch.add(x, row, out=out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad, grad.sum(0) if ctx.needs_input_grad[1] else None


copy = bare(_Copy)


def plus_row(x: Tensor, row: Tensor) -> Tensor | None:
    """``x [N, F] + row [F]``, if that is large."""
    if not (takes(x) and x.nbytes >= cpu_backend().LEAST_POOLED and is_in_host_memory(row)):
        return None
    return copy(x, row) if row.dtype is x.dtype and row.shape == x.shape[1:] else None
