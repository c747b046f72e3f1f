"""Copy each group's row to its items. An item in no group gets 0."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .compiler import Loop, kernel
from .launch import NAMES, dense, launch_balanced, readable
from .memory import maker
from .tiling import CACHED_BYTES, SCALAR, STREAMED_BYTES, Tile, cut_row

_BITS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


@kernel
def _gather(bits: str, index_dtype: str, tile: Tile, single: bool, prefetches: bool, streams: bool) -> Loop:
    from . import vector as v

    unpack = v.arguments(int, index_dtype, bits, bits, *[int] * 9)
    span_at, (write, flush) = v.spans(tile), v.writer(streams)
    # Narrow rows take less time each, so they prefetch further ahead.
    distance = min(32, max(12, 64 // tile.parts))
    exact_width = tile.lanes if single and tile.parts == 1 else 0

    def loop(begin: int, end: int, args: Any) -> None:
        (_, all_index, all_src, all_out, length, size, any_width, batch_stride, item_stride,
         column_stride, count, narrow, wider) = unpack(args)  # fmt: skip
        width = exact_width if exact_width else any_width
        for batch in range(begin // length, (end - 1) // length + 1):
            index = v.advance(all_index, batch * batch_stride)
            src, out = v.advance(all_src, batch * size * width), v.advance(all_out, batch * length * width)
            for item in range(max(begin - batch * length, 0), min(end - batch * length, length)):
                for t in range(1 if single else count):
                    span = span_at(0, t, narrow, wider)
                    if prefetches:
                        v.prefetch(src, index[min(item + distance, length - 1) * item_stride] * width, span)
                    group, value = index[item * item_stride + t * column_stride], v.fill(src, span, 0)
                    if v.in_range(group, size):
                        value = src[group * width, span]
                    else:
                        args[0] = 1  # tells the caller that an index was out of range
                    write(out, item * width, span, value)
        flush()

    return loop


@functools.lru_cache(maxsize=4096)
def index_layout(
    shape: Any, steps: Any, dtype: str, width: int, registers: int
) -> tuple[Tile, tuple[int, ...]]:
    """How a kernel steps through an index ``[E]`` or ``[B, E, F]`` and rows of `width` columns.

    Gives the `Tile`, and then the index's batch, item and column strides followed by the rest of a `Tiling`.
    An index that differs between columns is read one element at a time.
    """
    if len(shape) == 1:
        shape, steps = (1, *shape, 1), (0, *steps, 0)
    (batches, _, columns), (batch_step, item_step, column_step) = shape, steps
    strides = batch_step if batches > 1 else 0, item_step
    if columns > 1:
        return SCALAR, (*strides, column_step, width, 1, 0)
    tiling = cut_row(dtype, width, registers)
    return tiling.tile, (*strides, 0, *tiling[1:])


@functools.lru_cache(maxsize=256)
def _bind(index: torch.dtype, shape: Any, steps: Any, dtype: torch.dtype, rows: Any) -> tuple[Any, ...]:
    """All of a launch that follows from sizes alone."""
    (*batch, size, width), length, bits = rows, shape[len(shape) // 2], _BITS[dtype.itemsize]
    items, make = math.prod(batch) * length, maker(dtype, (*batch, length, width))
    if not items * width:
        return make, 0, 0, width, ()
    (tile, layout), tiling = index_layout(shape, steps, bits, width, 8), cut_row(bits, width)
    by_rows = tile is not SCALAR
    prefetches = by_rows and math.prod(rows) * dtype.itemsize > CACHED_BYTES // (16 if tile.parts > 1 else 4)
    is_large = items * width * dtype.itemsize >= 4 * STREAMED_BYTES
    is_ragged = tiling.wider or tiling.narrow % tiling.tile.lanes
    fills_lines = not is_ragged and tiling.narrow * dtype.itemsize % 64 == 0
    streams = by_rows and is_large and fills_lines  # it pays only for whole cache lines
    loop = _gather(bits, NAMES[index], tile, by_rows and tiling.spans == 1, prefetches, streams)
    return make, loop, items, width, (length, size, width, *layout)


def gather(index: Tensor, src: Tensor, verify: Callable[[], object] = bool) -> Tensor:
    """``src[index]`` along the rows. Calls `verify`, which may raise, unless every index was in range."""
    index, src = readable(index), dense(src)
    make, loop, items, width, sizes = _bind(index.dtype, index.shape, index.stride(), src.dtype, src.shape)
    out = make()
    arrays = index.data_ptr(), src.data_ptr(), out.data_ptr()
    if not items or launch_balanced(loop, items, width // 2, 0, *arrays, *sizes)[0]:
        verify()
    return out
