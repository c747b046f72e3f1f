"""Neighbour reductions and dot products along a graph's edges."""

from typing import Any

import torch
from torch import Tensor

from gnnkit.base import is_in_host_memory, is_opaque
from gnnkit.kernels import REDUCTIONS, cpu_backend
from gnnkit.runtime import reductions, sparse
from gnnkit.runtime.dots import edge_dots
from gnnkit.runtime.indices import count
from gnnkit.structure import End

from .gate import bare, is_last, takes


def _spmm(end: End, x: Tensor, weight: Tensor | None, name: str, arg: Any = None) -> Any:
    return cpu_backend().spmm(end.csr(), end.neighbours(), x, weight, "mul", REDUCTIONS[name], arg)


def _dots(end: End, far: Tensor, near: Tensor) -> Tensor:
    return edge_dots(cpu_backend(), end, far.unsqueeze(1), near.unsqueeze(1)).resize_(end.length)


def _generally(primitive: Any, ctx: Any, grad: Tensor, *options: Any) -> Any:
    """The primitive's backward pass, which takes tensors with an axis of heads."""
    saved = [None if t is None else t.unsqueeze(1) for t in ctx.saved_tensors]
    grads = primitive.backward(ctx.end, ctx.needs_input_grad, saved, grad.unsqueeze(1), *options)
    return [None if t is None else t.squeeze(1) for t in grads]


class _Spmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor | None, end: End, name: str) -> Tensor:
        needs, ctx.end, ctx.name = ctx.needs_input_grad, end, name
        out, arg = _spmm(end, x, weight, name, end.edges.pairs.dtype if REDUCTIONS[name].selects else None)
        ctx.save_for_backward(x if needs[1] else arg, weight if needs[0] else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        needs, end, name = ctx.needs_input_grad, ctx.end, ctx.name
        if not is_last(grad):
            primitive = sparse.spmm_select if REDUCTIONS[name].selects else sparse.spmm_plain
            return *_generally(primitive, ctx, grad, "mul", name), None, None
        if REDUCTIONS[name].selects:
            arg, sources = ctx.saved_tensors[0], end.other
            out = cpu_backend().scatter(
                arg, sources.size, grad, REDUCTIONS["sum"], None, sources.greatest_degree()
            )
            return out[0], None, None, None
        x, weight = ctx.saved_tensors
        if name == "mean" and weight is None and not needs[1] and sparse.scales_by_edge(end, grad):
            weight = sparse.shares(end, grad.dtype)
        elif name == "mean":
            grad = reductions.per_member(grad, end.edges.cached(("count", end.side), lambda: count(end)[0]))
        grad_x = _spmm(end.other, grad, weight, "sum")[0] if needs[0] else None
        return grad_x, _dots(end, x, grad) if needs[1] else None, None, None


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, far: Tensor, near: Tensor, end: End) -> Tensor:
        needs, ctx.end = ctx.needs_input_grad, end
        ctx.save_for_backward(far if needs[1] else None, near if needs[0] else None)
        return _dots(end, far, near)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if is_opaque(grad) or not is_last(grad.unsqueeze(1)):
            return *_generally(sparse.sddmm, ctx, grad), None
        (far, near), needs, end = ctx.saved_tensors, ctx.needs_input_grad, ctx.end
        grad_far = _spmm(end.other, near, grad, "sum")[0] if needs[0] else None
        return grad_far, _spmm(end, far, grad, "sum")[0] if needs[1] else None, None


_neighbours, _products = bare(_Spmm), bare(_Dots)


def _takes_sources(end: End, x: Any) -> bool:
    return takes(x) and end.checked and end.edges.pairs.is_cpu and x.shape[0] == end.edges.sizes[1 - end.side]


def neighbours(end: End, x: Any, weight: Any, name: str) -> Tensor | None:
    """Reduce the neighbours' rows of `x`, each times its edge's entry of ``weight [E]`` if there is one."""
    if not _takes_sources(end, x):
        return None
    wants_grad = x.requires_grad
    if weight is not None:
        is_alike = is_in_host_memory(weight) and weight.dtype is x.dtype and weight.shape == (end.length,)
        if not is_alike or REDUCTIONS[name].selects:
            return None
        wants_grad = wants_grad or weight.requires_grad
    if wants_grad and torch.is_grad_enabled():
        return _neighbours(x, weight, end, name)
    return _spmm(end, x, weight, name)[0]


def dots(end: End, far: Any, near: Any) -> Tensor | None:
    """The dot product of the rows at the two ends of each edge."""
    if not (_takes_sources(end, far) and is_in_host_memory(near)):
        return None
    if near.dtype is not far.dtype or near.shape != (end.size, far.shape[1]):
        return None
    if (far.requires_grad or near.requires_grad) and torch.is_grad_enabled():
        return _products(far, near, end)
    return _dots(end, far, near)
