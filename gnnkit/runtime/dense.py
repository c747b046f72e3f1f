"""Copies and linear maps of many rows. On the CPU their results lie in pages that are not fresh."""

from typing import Any

import torch
from torch import Tensor

from gnnkit.base import bare, has_tangents, is_opaque, is_traced
from gnnkit.kernels import backend_for, cpu_backend


def _is_ours(x: Tensor) -> bool:
    if is_traced() or not x.is_cpu or has_tangents() or is_opaque(x):
        return False
    return x.layout is torch.strided and backend_for(x) is cpu_backend()


class _Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return cpu_backend().empty(x.dtype, *x.shape).copy_(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, start: Tensor | None) -> Tensor:
        needs, ctx.is_bias = ctx.needs_input_grad, start is not None and start.ndim == 1
        ctx.save_for_backward(x if needs[1] else None, weight if needs[0] else None)
        return cpu_backend().product(x, weight.T, start)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, weight), needs, cpu = ctx.saved_tensors, ctx.needs_input_grad, cpu_backend()
        if _is_ours(grad) and not torch.is_grad_enabled():
            grad, product, transposed_product = grad.contiguous(), cpu.product, cpu.transposed_product
        else:
            product, transposed_product = torch.mm, lambda a, b: a.T @ b
        return (
            product(grad, weight) if needs[0] else None,
            transposed_product(grad, x) if needs[1] else None,
            (grad.sum(0) if ctx.is_bias else grad) if needs[2] else None,
        )


_copy, _linear = bare(_Copy), bare(_Linear)


def copy(x: Tensor) -> Tensor:
    """A contiguous copy."""
    if not is_traced() and x.numel() > 1 << 19 and _is_ours(x):
        return _copy(x)
    return x.clone(memory_format=torch.contiguous_format)


def product(x: Tensor, weight: Tensor, start: Tensor | None) -> Tensor | None:
    """``start + x @ weight.T``, or None if torch does as well. `start` is a bias or like the result."""
    if is_traced() or x.dim() != 2 or not x.is_cpu:
        return None
    (rows, columns), shape = x.shape, weight.shape
    if shape[1:] != (columns,) or not cpu_backend().takes_product(rows, columns, shape[0]):
        return None
    given = [x, weight] if start is None else [x, weight, start]
    if torch.is_autocast_enabled("cpu") or not all(t.dtype is torch.float32 and _is_ours(t) for t in given):
        return None
    fits = start is None or start.shape in (shape[:1], (rows, shape[0]))
    return _linear(x, weight, start) if fits else None
