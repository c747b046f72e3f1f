"""``(1 + eps) x[i] + sum(x[j] for j -> i)`` in one kernel, for GIN."""

from typing import Any

import torch
from torch import Tensor

from gnnkit.base import has_tangents, is_final_backward, is_opaque, is_traced
from gnnkit.kernels import backend_for
from gnnkit.runtime.indices import note
from gnnkit.runtime.sparse import spmm
from gnnkit.structure import End

from .gate import bare


def _kernel(end: End, x: Tensor) -> Any:
    if is_traced() or has_tangents() or is_opaque(x) or not end.checked:
        return None
    return getattr(backend_for(x), "sum_with_own", None) if x.dim() == 2 and x.is_floating_point() else None


def _run(kernel: Any, end: End, x: Tensor, scale: float) -> Tensor:
    note("spmm_sum", end, x, True, fused=True)
    return kernel(end.csr(), end.neighbours(), x, scale)


class _OwnSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: Tensor, end: End, kernel: Any) -> Tensor:
        ctx.end, ctx.scale = end, 1 + eps.item()
        if ctx.needs_input_grad[1]:
            ctx.save_for_backward(x, eps)
        return _run(kernel, end, x, ctx.scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        saved: Any = ctx.saved_tensors or (None, None)
        (x, eps), sources, grad_x = saved, ctx.end.other, None
        if ctx.needs_input_grad[0] and is_final_backward() and (kernel := _kernel(sources, grad)):
            grad_x = _run(kernel, sources, grad, ctx.scale)
        elif ctx.needs_input_grad[0]:
            scale = ctx.scale if eps is None else (1 + eps).to(grad.dtype)
            grad_x = spmm(sources, grad.unsqueeze(1), None, "sum").squeeze(1) + scale * grad
        return grad_x, None if eps is None else (grad * x).sum(dtype=eps.dtype).expand(eps.shape), None, None


_own_sum = bare(_OwnSum)


def own_sum(end: End, x: Tensor, eps: Tensor) -> Tensor | None:
    """The sum for ``x [N, F]`` on one node set, or None where there is no such kernel."""
    kernel = _kernel(end, x)
    if kernel is None or is_opaque(eps) or eps.shape != (1,):
        return None
    if x.requires_grad or eps.requires_grad:
        return _own_sum(x, eps, end, kernel)
    return _run(kernel, end, x, 1 + eps.item())
