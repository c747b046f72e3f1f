"""The back end in plain torch, for every device and dtype. It defines what the others must compute.

Its reductions work on an index and never sort. They have no Python control flow on values and torch can
differentiate them, so they are also what ONNX export records.

An index is ``[1 or B, E, 1 or F]``. The value `size` in it means "in no group".
"""

import math
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import widened

from .spec import Reduction, Summary, index_dtype

NAME = "reference"
_DIGIT = 24  # bits, as many as a float32 has


def _summary(index: Tensor, run: int) -> Tensor:
    runs = index.reshape(-1, run)
    return torch.stack([index.min(), index.max(), (runs[:, 1:] < runs[:, :-1]).any()])


def summarise(index: Tensor, run: int) -> Summary:
    """The range of an index, and whether each `run` values of it are in order."""
    low, high, descends = _summary(index, run).tolist()
    return low, high, not descends


def summarise_edges(pairs: Tensor) -> tuple[Summary, Summary, int]:
    """The summary of each row of ``[2, E]``, and the number of self-loops."""
    loops = (pairs[0] == pairs[1]).sum()[None]
    found = torch.cat([*(_summary(row, len(row)) for row in pairs), loops]).tolist()
    return (found[0], found[1], not found[2]), (found[3], found[4], not found[5]), found[6]


def equal(a: Tensor, b: Tensor) -> bool:
    return bool((a == b).all())


def index_to_ptr(index: Tensor, size: int) -> Tensor:
    """The pointers ``[1, size + 1]`` of a sorted index, or ``[B, size + 1]`` of B rows."""
    rows = index.reshape(index.shape[0] if index.dim() > 1 else 1, -1).contiguous()
    groups = torch.arange(size + 1, device=index.device).repeat(len(rows), 1)
    return torch.searchsorted(rows, groups).to(index_dtype(rows.shape[1], size))


def ptr_to_index(ptr: Tensor, length: int) -> Tensor:
    """The index ``[B, length, 1]`` of the pointers ``[B, size + 1]``."""
    ptr = ptr.long()
    starts = ptr.new_zeros(ptr.shape[0], length + 1).scatter_add(1, ptr, torch.ones_like(ptr))
    index = starts[:, :length].cumsum(1) - 1
    return torch.where(index < 0, ptr.shape[1] - 1, index).unsqueeze(2)


def sort(index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The pointers and the stable order of a flat index."""
    ordered, perm = index.flatten().sort(stable=True)
    ptr = index_to_ptr(ordered, size)
    return ptr, perm.to(ptr.dtype)


def _fold(index: Tensor, size: int, src: Tensor, name: str, start: float) -> Tensor:
    dtype, length = src.dtype, src.shape[1]
    # A long float32 sum loses digits. Not every device has float64, and a traced length is unknown.
    if name == "sum" and dtype is torch.float32 and (src.is_cpu or src.is_cuda):
        src = src.double() if isinstance(length, int) and length > 1024 else src
    out = src.new_full((src.shape[0], size + 1, src.shape[2]), start)
    index = index.long().expand(src.shape)
    out = out.scatter_add(1, index, src) if name == "sum" else out.scatter_reduce(1, index, src, name)
    return out[:, :size].to(dtype, memory_format=torch.contiguous_format, copy=True)


def _best_integer(index: Tensor, size: int, src: Tensor, name: str, start: int, bits: int) -> Tensor:
    """`_fold` for "amin" or "amax" of integers of so many `bits`, of which `start` is the worst."""
    if src.is_cpu or src.is_cuda:
        return _fold(index, size, src, name, start)
    # Apple's MPS may refuse them, so they are compared by digits that float32 holds exactly.
    worst, rest = math.inf if name == "amin" else -math.inf, src.long()
    is_tied, best = torch.ones_like(src, dtype=torch.bool), rest.new_zeros(())
    for shift in reversed(range(0, bits, _DIGIT)):
        digits = (rest >> shift).float().where(is_tied, worst)
        found = _fold(index, size, digits, name, worst)
        best = best + found.nan_to_num(0, 0, 0).long() * 2**shift
        if shift:
            rest, is_tied = rest & (2**shift - 1), is_tied & (digits == gather(index, found))
    return torch.where(found == worst, start, best).to(src.dtype)


def count(index: Tensor, size: int) -> Tensor:
    return _fold(index, size, torch.ones_like(index, dtype=torch.int64), "sum", 0)


def gather(index: Tensor, src: Tensor) -> Tensor:
    """``src [B, size, F]`` at the index, and 0 for items in no group."""
    padded = torch.cat([src, src.new_zeros(src.shape[0], 1, src.shape[2])], 1)
    return padded.gather(1, index.long().expand(src.shape[0], index.shape[1], src.shape[2]))


def _winners(index: Tensor, size: int, src: Tensor, reduction: Reduction) -> Tensor:
    """The first item with each group's min or max, or E for an empty group."""
    length, is_max = src.shape[1], reduction.name == "max"
    positions = torch.arange(length, device=src.device).view(1, length, 1)
    bits = _DIGIT if isinstance(length, int) and length < 2**_DIGIT else 2 * _DIGIT

    def first(mask: Tensor) -> Tensor:
        return _best_integer(index, size, torch.where(mask, positions, length), "amin", length, bits)

    if not src.is_floating_point():
        limits = torch.iinfo(src.dtype)
        start = limits.min if is_max else limits.max
        best = _best_integer(index, size, src, "a" + reduction.name, start, limits.bits)
        return first(src == gather(index, best))
    worst, is_nan = -math.inf if is_max else math.inf, src.isnan()
    best = _fold(index, size, src.masked_fill(is_nan, worst), "a" + reduction.name, worst)
    number, nan = first(src == gather(index, best)), first(is_nan)
    preferred, fallback = (number, nan) if reduction.skips_nan else (nan, number)
    return torch.where(preferred < length, preferred, fallback)


def scatter(
    index: Tensor,
    size: int,
    src: Tensor,
    reduction: Reduction,
    arg_dtype: torch.dtype | None = None,
    longest: int | None = None,
) -> tuple[Tensor, Any]:
    """Reduce ``src [B, E, F]`` to ``[B, size, F]``, with the winning items if `arg_dtype` is given.

    `longest` is about how many items a group may hold, for back ends that sum in a wider type.
    """
    values = widened(src)
    if reduction.selects:
        arg = _winners(index, size, values.detach(), reduction)
        return gather(arg, src), None if arg_dtype is None else arg.to(arg_dtype)
    if reduction.name == "mul":
        return _fold(index, size, values, "prod", 1).to(src.dtype), None
    out = _fold(index, size, values, "sum", 0)
    if reduction.name == "mean":
        out = out / count(index, size).clamp(min=1)
    return out.to(src.dtype), None


def scatter_softmax(index: Tensor, size: int, src: Tensor, mode: str, eps: float) -> Tensor:
    values, inside = widened(src), index < size
    numbers = values.detach().masked_fill(values.isnan(), -math.inf)
    peak = _fold(index, size, numbers, "amax", -math.inf)
    shift = peak.masked_fill(peak.isinf() if mode == "logsumexp" else peak == -math.inf, 0)
    gaps = torch.where(inside, values - gather(index, shift), -math.inf)
    terms = gaps.exp()
    norm = _fold(index, size, terms, "sum", 0)
    masked = norm == 0
    norm = norm.masked_fill(masked, 1)
    if mode == "softmax":
        return (terms / torch.where(inside, gather(index, norm), 1)).to(src.dtype)
    log_norm = (norm + eps).log()
    if mode == "log_softmax":
        return (gaps - gather(index, log_norm)).to(src.dtype)
    out = torch.where(masked, peak, shift + log_norm)
    return out.masked_fill(count(index, size) == 0, 0).to(src.dtype)
