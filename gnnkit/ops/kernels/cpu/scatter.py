"""Scatter and gather by an index in any order.

Both skip an index outside the range instead of following it. That gives "no group" a value, and
keeps memory safe if the caller edits an index between a forward and a backward pass.
"""

import functools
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

    unpack = v.arguments(index_dtype, dtype, total_dtype, "int64", *[int] * 10)
    span_at, fold = v.spans(tile), reductions.folder(reduction)
    selects, is_mean = reduction.selects, reduction.name == "mean"
    exact_width = tile.lanes if single and tile.parts == 1 else 0

    def loop(begin: int, end: int, args: Any) -> None:
        (all_index, all_src, all_out, extra, length, items, size, any_width, batch_stride,
         item_stride, column_stride, count, narrow, wider) = unpack(args)  # fmt: skip
        width = exact_width if exact_width else any_width
        # A thread owns whole columns and walks all items in order, so nothing is shared.
        for batch in range(begin // count, (end - 1) // count + 1):
            low, high = max(begin - batch * count, 0), min(end - batch * count, count)
            if single:
                low, high = 0, 1
            index, src = (
                v.advance(all_index, batch * batch_stride),
                v.advance(all_src, batch * length * width),
            )
            out = v.advance(all_out, batch * size * width)
            for item in range(min(length, items - batch * length)):
                for t in range(low, high):
                    group = index[item * item_stride + t * column_stride]
                    if not v.in_range(group, size):
                        continue
                    span = span_at(0, t, narrow, wider)
                    total, label = out[group * width, span], v.fill(extra, span, item)
                    value = v.cast(src[item * width, span], total)
                    if selects:
                        at = (batch * size + group) * width
                        winner = extra[at, span]
                        is_first = winner == length
                        total, winner = fold(total, winner, value, label)
                        out[group * width, span] = v.where(is_first, value, total)
                        extra[at, span] = v.where(is_first, label, winner)
                    else:
                        out[group * width, span] = fold(total, label, value, label)[0]
                        if is_mean:
                            extra[(batch * size + group) * count + t] += 1

    return loop


@kernel
def _gather(bits: str, index_dtype: str, tile: Tile, single: bool) -> Loop:
    from . import vector as v

    unpack = v.arguments(index_dtype, bits, bits, *[int] * 9)
    span_at, prefetches, distance = v.spans(tile), tile.parts > 1, lookahead(tile)
    exact_width = tile.lanes if single and tile.parts == 1 else 0

    def loop(begin: int, end: int, args: Any) -> None:
        (all_index, all_src, all_out, length, size, any_width, batch_stride, item_stride,
         column_stride, count, narrow, wider) = unpack(args)  # fmt: skip
        width = exact_width if exact_width else any_width
        for batch in range(begin // length, (end - 1) // length + 1):
            index, src = v.advance(all_index, batch * batch_stride), v.advance(all_src, batch * size * width)
            out = v.advance(all_out, batch * length * width)
            for item in range(max(begin - batch * length, 0), min(end - batch * length, length)):
                for t in range(1 if single else count):
                    span = span_at(0, t, narrow, wider)
                    if prefetches:
                        v.prefetch(src, index[min(item + distance, length - 1) * item_stride] * width, span)
                    group, value = index[item * item_stride + t * column_stride], v.fill(src, span, 0)
                    if v.in_range(group, size):
                        value = src[group * width, span]
                    out[item * width, span] = value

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
    pieces = _pieces(src, size) if reduction.name in ("sum", "mean") and longest > 1 else 1
    copies = batches * pieces
    out = empty(getattr(torch, total), copies, size, width).fill_(int(reduction.name == "mul"))
    extra = empty(torch.int64, copies, size, width).fill_(length) if reduction.selects else None
    if out.numel() and length:
        index, src, piece = readable(index), dense(src), -(-length // pieces)
        tile, (batch_stride, *layout) = _layout(index, total, width, 4)
        count = layout[2]
        if reduction.name == "mean":
            extra = empty(torch.int64, copies, size, count).zero_()
        launch(
            _scatter(dtype, NAMES[index.dtype], total, tile, reduction, count == 1),
            copies * count, piece * width // count,
            index.data_ptr(), src.data_ptr(), out.data_ptr(), address(extra),
            piece, batches * length, size, width, batch_stride if pieces == 1 else piece * layout[0], *layout,
        )  # fmt: skip
        if pieces > 1:
            out = functools.reduce(torch.add, out.split(1))
        if reduction.name == "mean" and extra is not None:
            members = extra if pieces == 1 else extra.sum(0)
            out /= members[..., : index.shape[2]].clamp(min=1)
    if extra is not None and arg_dtype is not None:
        return out, extra.to(arg_dtype)
    return out.to(src.dtype), None


def _pieces(src: Tensor, size: int) -> int:
    """Into how many pieces, each with totals of its own, to cut one long list for the threads.

    The thread count plays no part, so it cannot change the rounding.
    """
    batches, length, _ = src.shape
    if batches > 1 or length < max(1 << 16, 8 * size):
        return 1
    return min(8, 1 << (length // max(1 << 15, 16 * size) | 2).bit_length() - 1)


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
