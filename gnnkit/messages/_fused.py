"""The built-in messages in terms of spmm and sddmm, so that none of them is ever stored."""

import math
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe, is_traced, reshape_untracked, widened
from gnnkit.runtime import count, reduce, sddmm, spmm
from gnnkit.structure import End

from . import fn
from ._operands import Message, over_rows, padded

_READS = {
    "copy_src": ("src",),
    "copy_dst": ("dst",),
    "copy_edge": ("edge",),
    "src_mul_edge": ("src", "edge"),
    "src_add_edge": ("src", "edge"),
    "src_add_dst": ("src", "dst"),
    "src_dot_dst": ("src", "dst"),
}


def builtin_name(message: Message) -> str | None:
    for name in _READS:
        if message is getattr(fn, name):
            return name
    return None


def builtin_operands(name: str, src: Any, dst: Any, edge: Any) -> list[Tensor]:
    """The one or two tensors that a built-in reads, with one dtype and one number of axes."""
    given = {"src": src, "dst": dst, "edge": edge}
    for role in _READS[name]:
        if not isinstance(given[role], Tensor):
            raise InputTypeError(f"fn.{name} needs {role} to be a tensor, but it is {describe(given[role])}")
    if len(_READS[name]) == 1:
        return [given[_READS[name][0]]]
    role = _READS[name][1]
    other = given[role]
    fits = name != "src_dot_dst" or src.dim() == other.dim() > 1
    pairs = zip(src.shape[1:], other.shape[1:], strict=False)
    if not fits or any(m != n and m != 1 and n != 1 for m, n in pairs):
        raise InputError(
            f"fn.{name} cannot combine src of shape {list(src.shape)} with {role} of shape "
            f"{list(other.shape)}; their feature axes must match, from the left, or be 1"
        )
    if src.dtype != other.dtype:
        dtype = torch.promote_types(src.dtype, other.dtype)
        src, other = src.to(dtype), other.to(dtype)
    return [padded(src, other), padded(other, src)]


def check_reducible(messages: Tensor, how: str) -> None:
    if messages.is_floating_point():
        return
    allowed = ("sum", "mean") if messages.is_complex() else ("sum", "max", "min")
    if messages.dtype is torch.bool or how not in allowed:
        raise InputTypeError(
            f"cannot take the {how} of {messages.dtype} messages; convert them with .float()"
        )


def _features(a: Tensor, b: Tensor) -> list[int]:
    return [n if m == 1 else m for m, n in zip(a.shape[1:], b.shape[1:], strict=True)]


def _as_own(out: Tensor, shape: list[int]) -> Tensor:
    """Reshape a result that nothing else holds. Not being a view, it is cheap to edit in place."""
    return out.reshape(shape) if is_traced() else reshape_untracked(out, shape)


def _neighbours(end: End, src: Tensor, how: str) -> Tensor:
    features = src.shape[1:]
    out = spmm(end, src.reshape(src.shape[0], 1, math.prod(features)), None, how)
    return _as_own(out, [end.size, *features])


def _own(end: End, dst: Tensor, how: str) -> Tensor:
    degree = padded(count(end).flatten(), dst)
    return torch.where(degree > 0, widened(dst) * degree if how == "sum" else dst, 0)


def _with_edge(end: End, src: Tensor, edge: Tensor, how: str, combine: str) -> Tensor:
    features = _features(src, edge)
    if list(src.shape[1:]) != features:
        src = src.expand(src.shape[0], *features)
    # The axes along which the edge data varies become the heads, so they must come first.
    varying = [axis for axis in range(1, edge.dim()) if edge.shape[axis] != 1]
    front = list(range(1, 1 + len(varying)))
    if varying != front:
        src = src.movedim(varying, front)
    heads, columns = math.prod(src.shape[1 : 1 + len(front)]), math.prod(src.shape[1 + len(front) :])
    out = spmm(end, src.reshape(src.shape[0], heads, columns), edge.reshape(end.length, heads), how, combine)
    out = _as_own(out, [end.size, *src.shape[1:]])
    return out if varying == front else out.movedim(front, varying).contiguous()


def dot(end: End, src: Tensor, dst: Tensor) -> Tensor:
    *heads, columns = _features(src, dst)
    if not (src.is_floating_point() or src.is_complex()):
        src, dst = src.long(), dst.long()  # as torch's sum promotes them
    far, near = (
        t.expand(t.shape[0], *heads, columns).reshape(t.shape[0], math.prod(heads), columns)
        for t in (src, dst)
    )
    return sddmm(end, far, near).reshape(end.length, *heads)


def propagate_builtin(end: End, name: str, operands: list[Tensor], how: str) -> Tensor:
    first, last = operands[0], operands[-1]
    check_reducible(first, how)
    if name == "copy_src":
        return _neighbours(end, first, how)
    if name == "copy_edge":
        return over_rows(reduce, end, first, how)
    if name in ("src_mul_edge", "src_add_edge"):
        return _with_edge(end, first, last, how, name[4:7])
    # What follows takes two steps, so half types are widened first to round only once.
    if name == "copy_dst":
        out = _own(end, first, how)
    elif name == "src_add_dst":
        out = _neighbours(end, widened(first), how) + _own(end, last, how)
    else:
        out = over_rows(reduce, end, dot(end, widened(first), widened(last)), how)
        return out.to(first.dtype) if first.is_floating_point() else out
    return out.to(first.dtype)
