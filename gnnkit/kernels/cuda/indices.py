"""Kernels on indices alone. Each replaces several of torch's, whose launches cost more than their work."""

import torch
import triton.language as tl
from torch import Tensor

from gnnkit.base import may_synchronise
from gnnkit.kernels.spec import Summary, index_dtype

from .launch import kernel, launch
from .rows import BLOCK


@kernel("index")
def _summarise(
    index: tl.tensor, found: tl.tensor, length: tl.int64, run: tl.int64, LANES: tl.constexpr
) -> None:
    at = tl.minimum(tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES), length - 1)
    value, before = tl.load(index + at).to(tl.int64), tl.load(index + tl.maximum(at - 1, 0))
    falls = value < before
    if run < length:
        falls = falls & (at % run != 0)
    tl.atomic_max(found, tl.min(value, 0) ^ -1, sem="relaxed")
    tl.atomic_max(found + 1, tl.max(value, 0), sem="relaxed")
    tl.atomic_max(found + 2, tl.max(falls.to(tl.int64), 0), sem="relaxed")


def summarise(index: Tensor, run: int) -> Summary:
    found = index.new_full((3,), -(2**63), dtype=torch.int64)
    length = index.numel()
    launch(_summarise, length, index.contiguous(), found, length, run, per_thread=16, num_warps=4)
    low, high, falls = found.tolist()
    return ~low, high, not falls


@kernel("ordered")
def _count_below(
    ordered: tl.tensor, out: tl.tensor, batches: tl.int64, length: tl.int64, count: tl.int64,
    first: tl.int64, step: tl.int64, LANES: tl.constexpr,
) -> None:  # fmt: skip
    at = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    batch = at // count
    bound, low = first + (at - batch * count) * step, tl.zeros_like(at)
    high, remaining = tl.where(batch < batches, low + length, low), length + 0
    while remaining > 0:
        is_open, middle = low < high, (low + high) // 2
        is_below = tl.load(ordered + batch * length + middle, mask=is_open, other=0) < bound
        low, high = tl.where(is_open & is_below, middle + 1, low), tl.where(is_open & ~is_below, middle, high)
        remaining = remaining // 2
    tl.store(out + at, low.to(out.dtype.element_ty), mask=batch < batches)


def counted(ordered: Tensor, batches: int, dtype: torch.dtype, count: int, first: int, step: int) -> Tensor:
    """For each of the `batches` rows, how many values are below `first`, ``first + step``, and so on."""
    out, length = ordered.new_empty((batches, count), dtype=dtype), ordered.numel() // batches
    launch(_count_below, batches * count, ordered.contiguous(), out, batches, length, count, first, step)
    return out


def index_to_ptr(index: Tensor, size: int) -> Tensor:
    return counted(index, 1, index_dtype(index.numel(), size), size + 1, 0, 1)


def owners_of(ptr: Tensor, windows: int) -> Tensor:
    """For each window of `rows`, 1 + the row that holds its last position.

    The result is cached on `ptr`, which never changes.
    """
    owners = ptr.__dict__.get("owners")
    if owners is None or owners.shape[1] != windows:
        owners = counted(ptr, ptr.numel() // ptr.shape[-1], ptr.dtype, windows, BLOCK.value, BLOCK.value)
        if may_synchronise(ptr):  # what is captured has no values until it is replayed
            ptr.__dict__["owners"] = owners
    return owners
