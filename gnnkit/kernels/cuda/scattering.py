"""Scatter and gather by an index in any order. Both skip an index that is out of range.

Sums use atomic adds, so float sums round differently from run to run. Callers sort the index instead if it is
large (`prefers_scatter`) or the result must repeat (`must_sort`). A min or max takes an atomic maximum of an
order-preserving integer, and then an atomic minimum of the items that hold it.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnkit.kernels import reference
from gnnkit.kernels.spec import Reduction

from .launch import accumulator, dense, kernel, launch, operand
from .numbers import load

# Min and max take two passes: the best key of each group, then the first item that has it.
ADD, BEST_KEY, FIRST_ITEM = (tl.constexpr(code) for code in range(3))
_HIGHEST = tl.constexpr(2**63 - 1)
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Each thread does little here, so it takes several elements.
_PER_THREAD = 4
LONG = 1024  # as on the CPU, a float32 sum that may be longer runs in float64


@triton.jit
def _ordered(value: tl.tensor, is_max: tl.tensor, skips_nan: tl.tensor) -> tl.tensor:
    """An int64 that is greater for a better value, since float atomics mishandle NaN and -0."""
    if value.dtype == tl.int64:
        key = tl.where(is_max != 0, value, value ^ -1)
    else:
        bits = tl.where(value == 0, 0, value).to(tl.float64).to(tl.int64, bitcast=True)
        key = tl.where(bits < 0, bits ^ _HIGHEST, bits)
        key = tl.where(value == value, key, _HIGHEST)
        flips = tl.where(value == value, is_max == 0, skips_nan != 0)
        key = tl.where(flips, key ^ -1, key)
    return key


@triton.jit
def _lookup(
    index: tl.tensor, batches: tl.tensor, length: tl.tensor, size: tl.tensor, chunks: tl.tensor,
    batch_stride: tl.tensor, item_stride: tl.tensor, column_stride: tl.tensor, LANES: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Each thread's item, its places among items and among groups, and whether each is real."""
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    row = lane // chunks
    batch, chunk = row // length, lane - row * chunks
    item = row - batch * length
    exists, at = batch < batches, batch * batch_stride + item * item_stride + chunk * column_stride
    group = tl.load(index + at, mask=exists, other=-1).to(tl.int64)
    places = (batch * length + item) * chunks + chunk, (batch * size + group) * chunks + chunk
    return item, places[0], places[1], exists, (group >= 0) & (group < size)


@kernel("index")
def _scatter(
    index: tl.tensor, src: tl.tensor, out: tl.tensor, arg: tl.tensor,
    batches: tl.int64, length: tl.int64, size: tl.int64, width: tl.int64,
    batch_stride: tl.int64, item_stride: tl.int64, column_stride: tl.int64,
    is_max: tl.int64, skips_nan: tl.int64, PASS: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    item, source, target, _, live = _lookup(
        index, batches, length, size, width, batch_stride, item_stride, column_stride, LANES
    )
    value = load(src + source, live)
    # Nothing reads a total until the launch is over, so the atomics need no ordering.
    if PASS == ADD:
        tl.atomic_add(out + target, value.to(out.dtype.element_ty), mask=live, sem="relaxed")
    elif PASS == BEST_KEY:
        tl.atomic_max(out + target, _ordered(value, is_max, skips_nan), mask=live, sem="relaxed")
    else:
        is_best = _ordered(value, is_max, skips_nan) == tl.load(out + target, mask=live, other=0)
        tl.atomic_min(arg + target, item, mask=live & is_best, sem="relaxed")


@kernel("index")
def _copy(
    index: tl.tensor, items: tl.tensor, groups: tl.tensor,
    batches: tl.int64, length: tl.int64, size: tl.int64, chunks: tl.int64,
    batch_stride: tl.int64, item_stride: tl.int64, column_stride: tl.int64,
    GATHERS: tl.constexpr, VECTOR: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Copy bits from groups to items, or from items to groups that hold at most one each."""
    _, item_at, group_at, exists, live = _lookup(
        index, batches, length, size, chunks, batch_stride, item_stride, column_stride, LANES
    )
    within = tl.arange(0, VECTOR)[None, :]
    items += (item_at * VECTOR)[:, None] + within
    groups += (group_at * VECTOR)[:, None] + within
    if GATHERS:
        tl.store(items, tl.load(groups, mask=live[:, None], other=0), mask=exists[:, None])
    else:
        tl.store(groups, tl.load(items, mask=live[:, None], other=0), mask=live[:, None])


def _strides(index: Tensor) -> list[int]:
    if index.dim() == 1:
        return [0, index.stride(0), 0]
    return [stride if size > 1 else 0 for size, stride in zip(index.shape, index.stride(), strict=True)]


def is_wide(index: Tensor, rows: Tensor) -> bool:
    """Whether rows are copied 16 bytes at a time."""
    return rows.shape[-1] * rows.element_size() % 16 == 0 and not _strides(index)[2]


def _move(index: Tensor, items: Tensor, groups: Tensor, gathers: bool) -> None:
    (*batch, length, width), size, step = items.shape, groups.shape[-2], items.element_size()
    batches = math.prod(batch)
    bits, vector, chunks = (
        (torch.int32, 4, width * step // 16) if is_wide(index, items) else (_BITS[step], 1, width)
    )
    if items.numel() and size:
        launch(
            _copy, batches * length * chunks, index, items.view(-1).view(bits), groups.view(-1).view(bits),
            batches, length, size, chunks, *_strides(index),
            per_thread=_PER_THREAD, num_warps=4, GATHERS=gathers, VECTOR=vector,
        )  # fmt: skip


def gather(index: Tensor, src: Tensor) -> Tensor:
    out = src.new_empty(*src.shape[:-2], index.shape[index.dim() // 2], src.shape[-1])
    _move(index, out, dense(src), gathers=True)
    return out if src.shape[-2] else out.zero_()


def prefers_scatter(length: int, width: int) -> bool:
    """Atomics win while there are few of them; beyond that a sort pays, and shares out hubs."""
    return length * width <= 1 << 22


def must_sort(reduction: Reduction, longest: int, reproducible: bool) -> bool:
    """There is no atomic product, and atomic float sums round differently from run to run."""
    if reduction.name == "mul":
        return True
    is_unordered = not reduction.selects and longest > 1
    return is_unordered and (reproducible or torch.are_deterministic_algorithms_enabled())


def scatter(
    index: Tensor,
    size: int,
    src: Tensor,
    reduction: Reduction,
    arg_dtype: torch.dtype | None,
    longest: int,
) -> tuple[Tensor, Tensor | None]:
    *batch, length, width = src.shape
    batches, shape = math.prod(batch), (*batch, size, width)
    if longest <= 1 and not reduction.selects:
        out = src.new_zeros(shape)
        _move(index, dense(src), out, gathers=False)
        return out, None
    values = operand(src)

    def scatter_pass(code: tl.constexpr, out: Tensor, arg: Tensor) -> None:
        launch(
            _scatter, values.numel() if size else 0, index, values, out, arg, batches, length, size, width,
            *_strides(index), int(reduction.name == "max"), int(reduction.skips_nan),
            per_thread=_PER_THREAD, num_warps=4, PASS=code.value,
        )  # fmt: skip

    if reduction.selects:
        keys = src.new_full(shape, -(2**63), dtype=torch.int64)
        arg = torch.full_like(keys, length)
        scatter_pass(BEST_KEY, keys, arg)
        scatter_pass(FIRST_ITEM, keys, arg)
        return gather(arg if batch else arg[None], src), None if arg_dtype is None else arg.to(arg_dtype)
    is_long = longest > LONG and src.is_floating_point()
    out = src.new_zeros(shape, dtype=torch.float64 if is_long else accumulator(values.dtype))
    scatter_pass(ADD, out, out)
    if reduction.name == "mean":
        counts = reference.count(index if index.dim() > 1 else index[None, :, None], size).clamp(min=1)
        out /= counts if batch else counts[0]
    return out.to(src.dtype), None
