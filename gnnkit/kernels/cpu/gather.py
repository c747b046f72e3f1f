"""Copy each group's row to its items. An item in no group gets 0."""

import functools
from typing import Any

import torch
from torch import Tensor

from .compiler import Loop, kernel
from .launch import NAMES, dense, launch_balanced, readable
from .memory import empty
from .rows import BLOCK, ROW_COST, finders
from .tiling import CACHED_BYTES, SCALAR, Tile, fills_lines, lookahead, may_stream, plan

_BITS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}


@kernel
def _gather(bits: str, index_dtype: str, tile: Tile, single: bool, prefetches: bool, streams: bool) -> Loop:
    from . import vector as v

    unpack = v.arguments(int, index_dtype, bits, bits, *[int] * 9)
    span_at, distance, (write, flush) = v.spans(tile), lookahead(tile), v.writer(streams)
    exact_width = tile.lanes if single and tile.parts == 1 else 0

    def loop(begin: int, end: int, args: Any) -> None:
        (_, all_index, all_src, all_out, length, size, any_width, batch_stride, item_stride,
         column_stride, count, narrow, wider) = unpack(args)  # fmt: skip
        width = exact_width if exact_width else any_width
        for batch in range(begin // length, (end - 1) // length + 1):
            index, src = (
                v.advance(all_index, batch * batch_stride),
                v.advance(all_src, batch * size * width),
            )
            out = v.advance(all_out, batch * length * width)
            for item in range(max(begin - batch * length, 0), min(end - batch * length, length)):
                for t in range(1 if single else count):
                    span = span_at(0, t, narrow, wider)
                    if prefetches:
                        v.prefetch(src, index[min(item + distance, length - 1) * item_stride] * width, span)
                    group, value = index[item * item_stride + t * column_stride], v.fill(src, span, 0)
                    if v.in_range(group, size):
                        value = src[group * width, span]
                    else:
                        args[0] = 1
                    write(out, item * width, span, value)
        flush()

    return loop


def index_layout(index: Tensor, dtype: str, width: int, registers: int) -> tuple[Tile, tuple[int, ...]]:
    """The tile, then the index's three strides and the cut of a row into spans."""
    shape, steps = index.shape, index.stride()  # [B, E, F], [E, F] or [E]
    strides = (steps[0] if shape[0] > 1 else 0, steps[1]) if len(shape) == 3 else (0, steps[0])
    if len(shape) > 1 and shape[-1] > 1:
        return SCALAR, (*strides, steps[-1], width, 1, 0)
    tiling = plan(dtype, width, 1, registers)
    return tiling.tile, (*strides, 0, *tiling[3:])


def gather(index: Tensor, src: Tensor) -> Tensor:
    *batch, size, width = src.shape
    batches, length = batch[0] if batch else 1, index.shape[len(batch)]
    out = empty(src.dtype, *batch, length, width)
    if out.numel():
        index, src, bits = readable(index), dense(src), _BITS[src.element_size()]
        tile, layout = index_layout(index, bits, width, 8)
        if tile is SCALAR:
            loop = _gather(bits, NAMES[index.dtype], tile, False, False, False)
        else:
            loop = _by_rows(src.dtype, index.dtype, width, _is_far(src), _streams(out))[0]
        launch_balanced(
            loop, batches * length, width,
            0, index.data_ptr(), src.data_ptr(), out.data_ptr(), length, size, width, *layout,
        )  # fmt: skip
    return out


def gather_checked(index: Tensor, src: Tensor) -> Tensor | None:
    """``src[index]`` for ``[E]`` and ``[N, F]``, or None if it is empty or an index is out of range."""
    (size, width), length = src.shape, index.numel()
    if not width * length:
        return None
    index, src, out = dense(index), dense(src), empty(src.dtype, length, width)
    loop, cut = _by_rows(src.dtype, index.dtype, width, _is_far(src), _streams(out))
    addresses = index.data_ptr(), src.data_ptr(), out.data_ptr()
    is_bad = launch_balanced(loop, length, width, 0, *addresses, length, size, width, 0, 1, 0, *cut)[0]
    return None if is_bad else out


def _is_far(src: Tensor) -> bool:
    return src.nbytes > CACHED_BYTES // 4


def _streams(out: Tensor) -> bool:
    return may_stream(out.data_ptr(), out.nbytes // 4)


@functools.lru_cache(maxsize=4096)
def _by_rows(
    dtype: torch.dtype, index: torch.dtype, width: int, is_far: bool, is_large: bool
) -> tuple[int, tuple[int, ...]]:
    bits = _BITS[dtype.itemsize]
    tiling = plan(bits, width, 1, 8)
    prefetches, streams = tiling.tile.parts > 1 or is_far, is_large and fills_lines(tiling, dtype.itemsize)
    return _gather(bits, NAMES[index], tiling.tile, tiling.spans == 1, prefetches, streams), tiling[3:]


@kernel
def _spread(dtype: str, index: str, tile: Tile, divides: bool, streams: bool) -> Loop:
    from . import vector as v

    unpack = v.arguments(index, dtype, dtype, *[int] * 6)
    span_at, locate, (write, flush) = v.spans(tile), finders()[0], v.writer(streams)

    def loop(begin: int, end: int, args: Any) -> None:
        ptr, src, out, rows, length, width, count, narrow, wider = unpack(args)
        if begin == 0:
            for low, high in ((0, ptr[0]), (ptr[rows], length)):
                for p in range(low, high):
                    for t in range(count):
                        span = span_at(0, t, narrow, wider)
                        out[p * width, span] = v.fill(src, span, 0)
        row, first = locate(ptr, rows, begin)
        last_row, last = locate(ptr, rows, end)
        while row < last_row or (row == last_row and first < last):
            start, stop = ptr[row], ptr[row + 1]
            until = min(first + BLOCK, stop)
            for t in range(count):
                span = span_at(0, t, narrow, wider)
                value = src[row * width, span]
                if divides:
                    value = value / (stop - start)
                p = first
                while p < until:
                    write(out, p * width, span, value)
                    p = v.following(p)
            if v.usually(until == stop):
                row = v.following(row)
            first = until
        flush()

    return loop


def spread(ptr: Tensor, src: Tensor, length: int, divides: bool) -> Tensor:
    """Each row of ``src [N, F]`` over its range of `length` items, and on request divided by their number."""
    (rows, width), dtype = src.shape, src.dtype
    out = empty(dtype, length, width)
    if length * width:
        src, name = dense(src), NAMES[dtype] if divides else _BITS[dtype.itemsize]
        tiling = plan(name, width, 1, 16)
        streams = _streams(out) and fills_lines(tiling, dtype.itemsize)
        launch_balanced(
            _spread(name, NAMES[ptr.dtype], tiling.tile, divides, streams), length + ROW_COST * rows, width,
            ptr.data_ptr(), src.data_ptr(), out.data_ptr(), rows, length, width, *tiling[3:],
        )  # fmt: skip
    return out
