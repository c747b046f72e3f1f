"""The commonest eager calls on the CPU, straight to their kernels.

On a mini-batch of small graphs, the Python of the general path costs several times what a kernel does.
These run the same kernels by the same routes, on rows ``[rows, F]`` and with no views for autograd to
record. Each gives None for anything else, bad input included, and the general path then takes the call.
So does a backward pass that something may differentiate.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit.ops.kernels import backend_for, cpu_backend
from gnnkit.ops.kernels.spec import REDUCTIONS, Csr

from . import modes, reductions, sparse
from .dots import edge_dots
from .edges import End
from .explain import active_plans
from .groups import IndexGroups, PtrGroups
from .structure import count

_SUM = REDUCTIONS["sum"]
_NAMES = {"sum": "sum", "add": "sum", "mean": "mean", "min": "nanmin", "max": "nanmax"}
_INDICES = (torch.int64, torch.int32)
_LEAST_GATHERED = 1 << 18  # up to so many elements, torch has copied them before two kernels have started


def _is_plain(tensor: Any) -> bool:
    return not modes.is_opaque(tensor) and tensor.is_cpu and tensor.layout is torch.strided


def takes(x: Any) -> bool:
    """Whether `x` is rows of floats for the CPU's kernels, in a call that nothing watches."""
    if modes.is_traced() or modes.has_tangents() or active_plans() or not _is_plain(x):
        return False
    if modes.hooks_saved_tensors():  # they skip torch's check that a saved index is unedited
        return False
    return x.dim() == 2 and x.is_floating_point() and backend_for(x) is cpu_backend()


def _takes_index(index: Any) -> bool:
    is_flat = _is_plain(index) and index.dtype in _INDICES and index.dim() == 1
    return is_flat and index.numel() > 0 and not index.is_inference()


def _is_last(grad: Tensor) -> bool:
    return not torch.is_grad_enabled() and takes(grad)


def _bare(function: Any) -> Callable[..., Tensor]:
    """``function.apply``, less the half of its cost that only serves torch.func."""
    return super(torch.autograd.Function, function).apply


def _by_index(index: Tensor, size: int, is_sorted: bool, src: Tensor, name: str, arg: Any = None) -> Any:
    cpu, (length, width) = cpu_backend(), src.shape
    if is_sorted:
        return cpu.segment(Csr(cpu.index_to_ptr(index, size), None), src, REDUCTIONS[name], arg)
    if cpu.prefers_scatter(length, width):
        return cpu.scatter(index, size, src, REDUCTIONS[name], arg, length)
    return cpu.segment(Csr(*cpu.sort(index, size)), src, REDUCTIONS[name], arg)


class _Reduce(torch.autograd.Function):
    """`key` is an index, or pointers if `is_sorted` is None."""

    @staticmethod
    def forward(ctx: Any, src: Tensor, key: Tensor, size: int, is_sorted: bool | None, name: str) -> Tensor:
        arg_dtype = torch.int64 if REDUCTIONS[name].selects else None
        if is_sorted is None:
            out, arg = cpu_backend().segment(Csr(key, None), src, REDUCTIONS[name], arg_dtype)
        else:
            out, arg = _by_index(key, size, is_sorted, src, name, arg_dtype)
        ctx.save_for_backward(key, arg)
        ctx.facts = len(src), is_sorted, name
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (key, arg), (length, is_sorted, name), cpu = ctx.saved_tensors, ctx.facts, cpu_backend()
        if not _is_last(grad):
            groups = (
                PtrGroups(key[None], length, True)
                if is_sorted is None
                else IndexGroups(key[None, :, None], len(grad), True, is_sorted)
            )
            primitive, saved = (reductions.plain, ()) if arg is None else (reductions.select, [arg[None]])
            out = primitive.backward(groups, (True,), saved, grad[None], name)[0][0]
        elif arg is not None:
            out = cpu.scatter(arg, length, grad, _SUM, None, 1)[0]
        else:
            if name == "mean":
                counts = key.diff() if is_sorted is None else cpu.count(key, len(grad))
                grad = reductions.per_member(grad, counts.unsqueeze(1))
            out = cpu.gather(cpu.ptr_to_index(key, length) if is_sorted is None else key, grad)
        return out, None, None, None, None


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, src: Tensor, index: Tensor, is_sorted: bool) -> Tensor:
        ctx.save_for_backward(index)
        ctx.facts = len(src), is_sorted
        return cpu_backend().gather(index, src)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (index,), (size, is_sorted) = ctx.saved_tensors, ctx.facts
        if _is_last(grad):
            return _by_index(index, size, is_sorted, grad, "sum")[0], None, None
        groups = IndexGroups(index[None, :, None], size, True, is_sorted)
        return reductions.reduce(groups, grad[None], "sum")[0], None, None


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
        if REDUCTIONS[name].selects or not _is_last(grad):
            primitive = sparse.spmm_select if REDUCTIONS[name].selects else sparse.spmm_plain
            return *_generally(primitive, ctx, grad, "mul", name), None, None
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
        if modes.is_opaque(grad) or not _is_last(grad.unsqueeze(1)):
            return *_generally(sparse.sddmm, ctx, grad), None
        (far, near), needs, end = ctx.saved_tensors, ctx.needs_input_grad, ctx.end
        grad_far = _spmm(end.other, near, grad, "sum")[0] if needs[0] else None
        return grad_far, _spmm(end, far, grad, "sum")[0] if needs[1] else None, None


_reduce, _gather, _neighbours, _products = map(_bare, (_Reduce, _Gather, _Spmm, _Dots))


def scatter(src: Any, index: Any, dim: Any, size: Any, reduce: Any) -> Tensor | None:
    """``ops.scatter`` with no `out`."""
    if not (takes(src) and _takes_index(index) and type(reduce) is str and reduce in _NAMES):
        return None
    length = index.numel()
    if type(dim) is not int or dim not in (0, -2) or length != src.shape[0]:
        return None
    low, high, is_sorted = cpu_backend().summarise(index, length)
    size = high + 1 if size is None else size
    if type(size) is not int or not 0 <= low <= high < size < 2**62:
        return None
    if src.requires_grad and torch.is_grad_enabled():
        return _reduce(src, index, size, is_sorted, _NAMES[reduce])
    return _by_index(index, size, is_sorted, src, _NAMES[reduce])[0]


def segment(src: Any, ptr: Any, reduce: Any) -> Tensor | None:
    """``ops.segment_csr`` with no `out`."""
    if not (takes(src) and _takes_index(ptr) and type(reduce) is str and reduce in _NAMES):
        return None
    # Kernels follow pointers blindly, so they get a copy that the caller cannot edit.
    cpu, ptr = cpu_backend(), ptr.clone(memory_format=torch.contiguous_format)
    low, high, is_sorted = cpu.summarise(ptr, ptr.numel())
    if not (is_sorted and 0 <= low <= high <= src.shape[0] < 2**31 - 1):
        return None
    if src.requires_grad and torch.is_grad_enabled():
        return _reduce(src, ptr, 0, None, _NAMES[reduce])
    return cpu.segment(Csr(ptr, None), src, REDUCTIONS[_NAMES[reduce]], None)[0]


def gather(src: Any, index: Any) -> Tensor | None:
    """``ops.gather_coo`` with no `out`."""
    if not (takes(src) and _takes_index(index)):
        return None
    cpu, wants_grad = cpu_backend(), src.requires_grad and torch.is_grad_enabled()
    if not wants_grad and 0 < index.numel() * src.shape[1] <= _LEAST_GATHERED:
        try:
            return src.index_select(0, index)
        except (IndexError, RuntimeError):
            return None
    low, high, is_sorted = cpu.summarise(index, index.numel())
    if not 0 <= low <= high < src.shape[0]:
        return None
    if wants_grad:
        return _gather(src, index, is_sorted)
    return cpu.gather(index, src)


def _takes_sources(end: End, x: Any) -> bool:
    return takes(x) and end.checked and end.edges.pairs.is_cpu and x.shape[0] == end.edges.sizes[1 - end.side]


def neighbours(end: End, x: Any, weight: Any, name: str) -> Tensor | None:
    """Reduce the neighbours' rows of `x`, each times its edge's entry of ``weight [E]`` if there is one."""
    if not _takes_sources(end, x):
        return None
    wants_grad = x.requires_grad
    if weight is not None:
        is_alike = _is_plain(weight) and weight.dtype is x.dtype and weight.shape == (end.length,)
        if not is_alike or REDUCTIONS[name].selects:
            return None
        wants_grad = wants_grad or weight.requires_grad
    if wants_grad and torch.is_grad_enabled():
        return _neighbours(x, weight, end, name)
    return _spmm(end, x, weight, name)[0]


def dots(end: End, far: Any, near: Any) -> Tensor | None:
    """The dot product of the rows at the two ends of each edge."""
    if not (_takes_sources(end, far) and _is_plain(near)):
        return None
    if near.dtype is not far.dtype or near.shape != (end.size, far.shape[1]):
        return None
    if (far.requires_grad or near.requires_grad) and torch.is_grad_enabled():
        return _products(far, near, end)
    return _dots(end, far, near)
