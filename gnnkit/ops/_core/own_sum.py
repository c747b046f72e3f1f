"""``(1 + eps) x[i] + sum(x[j] for j -> i)`` in one kernel, for GIN.

GIN runs on batches of small graphs, where the Python around a kernel costs several times what the
kernel does. So this is a bare Function for plain eager calls; all others take the primitives.
"""

from typing import Any

import torch
from torch import Tensor

from gnnkit.ops.kernels import backend_for

from . import modes
from .edges import End
from .sparse import spmm
from .structure import note


def _has_kernel(end: End, x: Tensor) -> bool:
    if modes.is_traced() or modes.has_tangents() or modes.is_opaque(x) or not end.checked:
        return False
    return x.dim() == 2 and x.is_floating_point() and hasattr(backend_for(x), "sum_with_own")


def _run(end: End, x: Tensor, scale: float) -> Tensor:
    note("spmm_sum", end, x, True, fused=True)
    return backend_for(x).sum_with_own(end.csr(), end.neighbours(), x, scale)


class _OwnSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: Tensor, end: End) -> Tensor:
        ctx.end, ctx.scale = end, 1 + eps.item()
        if ctx.needs_input_grad[1]:
            ctx.save_for_backward(x, eps)
        return _run(end, x, ctx.scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        saved: Any = ctx.saved_tensors or (None, None)
        (x, eps), sources, grad_x = saved, ctx.end.other, None
        if ctx.needs_input_grad[0] and modes.is_final_backward() and _has_kernel(sources, grad):
            grad_x = _run(sources, grad, ctx.scale)
        elif ctx.needs_input_grad[0]:
            scale = ctx.scale if eps is None else (1 + eps).to(grad.dtype)
            grad_x = spmm(sources, grad.unsqueeze(1), None, "sum").squeeze(1) + scale * grad
        return grad_x, None if eps is None else (grad * x).sum(dtype=eps.dtype).expand(eps.shape), None


def own_sum(end: End, x: Tensor, eps: Tensor) -> Tensor | None:
    """The sum for ``x [N, F]`` on one node set, or None where there is no such kernel."""
    if not _has_kernel(end, x) or modes.is_opaque(eps) or eps.shape != (1,):
        return None
    return _OwnSum.apply(x, eps, end)
