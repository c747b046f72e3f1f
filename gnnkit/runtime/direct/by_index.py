"""Reductions, gathers and softmax by an index or by pointers."""

from typing import Any

import torch
from torch import Tensor

from gnnkit.base import LARGE, is_in_host_memory
from gnnkit.kernels import REDUCTIONS, Csr, cpu_backend
from gnnkit.runtime import reductions
from gnnkit.runtime.softmax import softmax_derivative
from gnnkit.structure import Groups, IndexGroups, PtrGroups

from .copies import copy
from .gate import bare, is_last, takes

_SUM = REDUCTIONS["sum"]
_NAMES = {"sum": "sum", "add": "sum", "mean": "mean", "min": "nanmin", "max": "nanmax"}
_INDICES = (torch.int64, torch.int32)


def _takes_index(index: Any) -> bool:
    is_flat = is_in_host_memory(index) and index.dtype in _INDICES and index.ndim == 1
    return is_flat and index.numel() > 0 and not index.is_inference()


def _checked(src: Any, index: Any, dim: Any, size: Any) -> tuple[int, bool] | None:
    """The number of groups and whether the index is sorted, if it groups the rows of `src`."""
    if not (takes(src) and _takes_index(index)):
        return None
    length = index.numel()
    if type(dim) is not int or dim not in (0, -2) or length != src.shape[0]:
        return None
    low, high, is_sorted = cpu_backend().summarise(index, length)
    size = high + 1 if size is None else size
    return (size, is_sorted) if type(size) is int and 0 <= low <= high < size <= LARGE else None


def _groups(index: Tensor, size: int, is_sorted: bool) -> Groups:
    return IndexGroups(index[None, :, None], size, True, is_sorted)


def _csr(index: Tensor, size: int, is_sorted: bool) -> Csr:
    cpu = cpu_backend()
    return Csr(cpu.index_to_ptr(index, size), None) if is_sorted else Csr(*cpu.sort(index, size))


def _by_index(index: Tensor, size: int, is_sorted: bool, src: Tensor, name: str, arg: Any = None) -> Any:
    cpu, (length, width) = cpu_backend(), src.shape
    if not is_sorted and cpu.prefers_scatter(length, width):
        return cpu.scatter(index, size, src, REDUCTIONS[name], arg, length)
    return cpu.segment(_csr(index, size, is_sorted), src, REDUCTIONS[name], arg)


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
        ctx.facts = src.shape[0], is_sorted, name
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (key, arg), (length, is_sorted, name), cpu = ctx.saved_tensors, ctx.facts, cpu_backend()
        if not is_last(grad):
            groups = (
                PtrGroups(key[None], length, True)
                if is_sorted is None
                else _groups(key, len(grad), is_sorted)
            )
            primitive, saved = (reductions.plain, ()) if arg is None else (reductions.select, [arg[None]])
            out = primitive.backward(groups, (True,), saved, grad[None], name)[0][0]
        elif arg is not None:
            out = cpu.scatter(arg, length, grad, _SUM, None, 1)[0]
        elif is_sorted is None:
            out = cpu.spread(key, grad, length, name == "mean")
        else:
            if name == "mean":
                grad = reductions.per_member(grad, cpu.count(key, grad.shape[0]).unsqueeze(1))
            out = cpu.gather(key, grad)
        return out, None, None, None, None


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, src: Tensor, index: Tensor) -> Tensor | None:
        ctx.save_for_backward(index)
        ctx.size = src.shape[0]
        return cpu_backend().gather_checked(index, src)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (index,) = ctx.saved_tensors
        is_sorted = cpu_backend().summarise(index, index.numel()).is_sorted
        if is_last(grad):
            return _by_index(index, ctx.size, is_sorted, grad, "sum")[0], None
        return reductions.reduce(_groups(index, ctx.size, is_sorted), grad[None], "sum")[0], None


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, src: Tensor, index: Tensor, size: int, is_sorted: bool) -> Tensor:
        ctx.csr, ctx.facts = _csr(index, size, is_sorted), (size, is_sorted)
        out = cpu_backend().softmax(ctx.csr, src, "softmax", 0.0)
        ctx.save_for_backward(index, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        index, out = ctx.saved_tensors
        if is_last(grad):
            return cpu_backend().softmax_backward(ctx.csr, out, grad), None, None, None
        return (
            softmax_derivative(_groups(index, *ctx.facts), out[None], grad[None])[0],
            None,
            None,
            None,
        )


_reduce, _gather, _softmax = map(bare, (_Reduce, _Gather, _Softmax))


def scatter(src: Any, index: Any, dim: Any, size: Any, reduce: Any) -> Tensor | None:
    """``ops.scatter`` with no `out`."""
    if type(reduce) is not str or reduce not in _NAMES or not (facts := _checked(src, index, dim, size)):
        return None
    if src.requires_grad and torch.is_grad_enabled():
        return _reduce(src, index, *facts, _NAMES[reduce])
    return _by_index(index, *facts, src, _NAMES[reduce])[0]


def softmax(src: Any, index: Any, dim: Any, size: Any) -> Tensor | None:
    """``ops.scatter_softmax``."""
    if not (facts := _checked(src, index, dim, size)):
        return None
    if src.requires_grad and torch.is_grad_enabled():
        return copy(_softmax(src, index, *facts), None)  # the caller may edit it in place
    return cpu_backend().softmax(_csr(index, *facts), src, "softmax", 0.0)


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
    if src.requires_grad and torch.is_grad_enabled():
        return _gather(src, index)
    return cpu_backend().gather_checked(index, src)
