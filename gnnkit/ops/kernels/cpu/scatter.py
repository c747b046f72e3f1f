"""Scatter and gather by an index in any order.

Both skip an index outside the range instead of following it. That gives "no group" a value, and
keeps memory safe if the caller edits an index between a forward and a backward pass.
"""

from typing import Any

import torch
from torch import Tensor

from gnnkit.ops.kernels.spec import Reduction

from .compiler import Loop, kernel
from .launch import NAMES, address, dense, empty, launch, launch_balanced, readable
from .segment import BLOCK
from .tiling import SCALAR, Tile, accumulator, lookahead, plan

_BITS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


@kernel
def _scatter(
    dtype: str, index_dtype: str, total_dtype: str, tile: Tile, reduction: Reduction, single: bool
) -> Loop:
    from . import reductions
    from . import vector as v

    unpack = v.arguments(index_dtype, dtype, total_dtype, "int64", *[int] * 9)
    span_at, fold = v.spans(tile), reductions.folder(reduction)
    selects, is_mean = reduction.selects, reduction.name == "mean"

    def loop(begin: int, end: int, args: Any) -> None:
        (index, src, out, extra, length, size, width, batch_stride, item_stride, column_stride,
         count, narrow, wider) = unpack(args)  # fmt: skip
        # A thread owns whole columns and walks all items in order, so nothing is shared.
        for batch in range(begin // count, (end - 1) // count + 1):
            low, high = max(begin - batch * count, 0), min(end - batch * count, count)
            if single:
                low, high = 0, 1
            for item in range(length):
                for t in range(low, high):
                    group = index[batch * batch_stride + item * item_stride + t * column_stride]
                    if not 0 <= group < size:
                        continue
                    span = span_at(0, t, narrow, wider)
                    at = (batch * size + group) * width
                    total = out[at, span]
                    value = v.cast(src[(batch * length + item) * width, span], total)
                    label = v.fill(extra, span, item)
                    if selects:
                        winner = extra[at, span]
                        is_first = winner == length
                        total, winner = fold(total, winner, value, label)
                        out[at, span] = v.where(is_first, value, total)
                        extra[at, span] = v.where(is_first, label, winner)
                    else:
                        out[at, span] = fold(total, label, value, label)[0]
                        if is_mean:
                            extra[(batch * size + group) * count + t] += 1

    return loop


@kernel
def _gather(bits: str, index_dtype: str, tile: Tile, single: bool) -> Loop:
    from . import vector as v

    unpack = v.arguments(index_dtype, bits, bits, *[int] * 9)
    span_at = v.spans(tile)
    prefetches, distance = tile.parts > 1, lookahead(tile)

    def loop(begin: int, end: int, args: Any) -> None:
        (index, src, out, length, size, width, batch_stride, item_stride, column_stride,
         count, narrow, wider) = unpack(args)  # fmt: skip
        for batch in range(begin // length, (end - 1) // length + 1):
            for item in range(max(begin - batch * length, 0), min(end - batch * length, length)):
                for t in range(1 if single else count):
                    span = span_at(0, t, narrow, wider)
                    origin = batch * batch_stride + t * column_stride
                    if prefetches:
                        upcoming = index[origin + min(item + distance, length - 1) * item_stride]
                        v.prefetch(src, (batch * size + upcoming) * width, span)
                    group = index[origin + item * item_stride]
                    value = v.fill(src, span, 0)
                    if 0 <= group < size:
                        value = src[(batch * size + group) * width, span]
                    out[(batch * length + item) * width, span] = value

    return loop


def _layout(index: Tensor, dtype: str, width: int, registers: int) -> tuple[Tile, tuple[int, ...]]:
    """The tile, then the index's three strides and the cut of a row into spans."""
    (batches, _, columns), (batch_stride, item_stride, column_stride) = index.shape, index.stride()
    strides = (batch_stride if batches > 1 else 0, item_stride)
    if columns > 1:
        return SCALAR, (*strides, column_stride, width, 1, 0)
    tiling = plan(dtype, width, 1, registers)
    return tiling.tile, (*strides, 0, *tiling[3:])


def prefers_scatter(length: int, width: int) -> bool:
    """Whether scattering beats sorting first. It must not depend on the thread count."""
    return width <= 8 or length * width <= 1 << 17


def scatter(
    index: Tensor,
    size: int,
    src: Tensor,
    reduction: Reduction,
    arg_dtype: torch.dtype | None,
    longest: int,
) -> tuple[Tensor, Tensor | None]:
    (batches, length, width), dtype = src.shape, NAMES[src.dtype]
    total = dtype
    if not reduction.selects and "float" in dtype and longest > 1:
        # There are no blocks here to keep a long float32 sum accurate, so it runs in float64.
        total = "float64" if longest > BLOCK else accumulator(dtype)
    out = empty(getattr(torch, total), batches, size, width).fill_(int(reduction.name == "mul"))
    extra = empty(torch.int64, batches, size, width).fill_(length) if reduction.selects else None
    if out.numel() and length:
        index, src = readable(index), dense(src)
        tile, layout = _layout(index, total, width, 4)
        count = layout[3]
        if reduction.name == "mean":
            extra = empty(torch.int64, batches, size, count).zero_()
        launch(
            _scatter(dtype, NAMES[index.dtype], total, tile, reduction, count == 1),
            batches * count, length * width // count,
            index.data_ptr(), src.data_ptr(), out.data_ptr(), address(extra), length, size, width,
            *layout,
        )  # fmt: skip
        if reduction.name == "mean" and extra is not None:
            out /= extra[..., : index.shape[2]].clamp(min=1)
    return out.to(src.dtype), None if arg_dtype is None or extra is None else extra.to(arg_dtype)


def gather(index: Tensor, src: Tensor) -> Tensor:
    (batches, size, width), length = src.shape, index.shape[1]
    out = empty(src.dtype, batches, length, width)
    if out.numel():
        index, src, bits = readable(index), dense(src), _BITS[src.element_size()]
        tile, layout = _layout(index, bits, width, 8)
        launch_balanced(
            _gather(bits, NAMES[index.dtype], tile, layout[3] == 1), batches * length, width,
            index.data_ptr(), src.data_ptr(), out.data_ptr(), length, size, width, *layout,
        )  # fmt: skip
    return out
