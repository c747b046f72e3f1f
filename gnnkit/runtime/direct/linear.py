"""The linear map of many rows."""

from typing import Any

import torch
from torch import Tensor

from gnnkit.base import is_in_host_memory
from gnnkit.kernels import cpu_backend

from .gate import bare, is_last, takes


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, start: Tensor | None) -> Tensor:
        needs, ctx.is_bias = ctx.needs_input_grad, start is not None and start.ndim == 1
        ctx.save_for_backward(x if needs[1] else None, weight if needs[0] else None)
        return cpu_backend().product(x, weight.T, start)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, weight), needs, cpu = ctx.saved_tensors, ctx.needs_input_grad, cpu_backend()
        if is_last(grad):
            grad, product, transposed_product = grad.contiguous(), cpu.product, cpu.transposed_product
        else:
            product, transposed_product = torch.mm, lambda a, b: a.T @ b
        return (
            product(grad, weight) if needs[0] else None,
            transposed_product(grad, x) if needs[1] else None,
            (grad.sum(0) if ctx.is_bias else grad) if needs[2] else None,
        )


_linear = bare(_Linear)


def linear(x: Tensor, weight: Tensor, start: Tensor | None) -> Tensor | None:
    """``start + x @ weight.T``, where `start` is a bias or has the result's shape."""
    if x.dtype is not torch.float32 or not (takes(x) and is_in_host_memory(weight)):
        return None
    (rows, columns), shape = x.shape, weight.shape
    if shape[1:] != (columns,) or not cpu_backend().takes_product(rows, columns, shape[0]):
        return None
    if start is not None:
        fits = is_in_host_memory(start) and start.shape in (shape[:1], (rows, shape[0]))
        if not fits or start.dtype is not x.dtype:
            return None
    if weight.dtype is not x.dtype or torch.is_autocast_enabled("cpu"):
        return None
    return _linear(x, weight, start)
