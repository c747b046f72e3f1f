"""Scatter by an index in any order, without atomics.

Threads divide the batches and the columns between them. A single long input may also be cut into *pieces*,
each with its own copy of the output, and those are combined in order.

An index that is out of range is skipped. That represents "in no group", and keeps memory safe if the caller
edits an index between the forward and backward passes.
"""

import math
from typing import Any

import torch
from torch import Tensor

from gnnkit.kernels.spec import Reduction

from .compiler import Loop, kernel
from .gather import index_layout
from .launch import NAMES, address, dense, launch, readable, thread_count
from .memory import empty
from .tiling import BLOCK, SCALAR, Tile, accumulator

_COLUMNS = 16


@kernel
def _scatter(
    dtype: str,
    index_dtype: str,
    total_dtype: str,
    tile: Tile,
    reduction: Reduction,
    single: bool,
    has_arg: bool,
) -> Loop:
    from . import reductions
    from . import vector as v

    unpack = v.arguments(index_dtype, dtype, total_dtype, "int64", *[int] * 10)
    span_at, fold = v.spans(tile), reductions.folder(reduction)
    counts = _needs_counts(reduction, has_arg)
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
            index = v.advance(all_index, batch * batch_stride)
            src, out = v.advance(all_src, batch * length * width), v.advance(all_out, batch * size * width)
            for item in range(min(length, items - batch * length)):
                for t in range(low, high):
                    group = index[item * item_stride + t * column_stride]
                    if not v.in_range(group, size):
                        continue
                    span = span_at(0, t, narrow, wider)
                    total, label = out[group * width, span], v.fill(extra, span, item)
                    value = v.cast(src[item * width, span], total)
                    if has_arg:
                        at = (batch * size + group) * width
                        winner = extra[at, span]
                        is_first = winner == length
                        total, winner = fold(total, winner, value, label)
                        out[group * width, span] = v.where(is_first, value, total)
                        extra[at, span] = v.where(is_first, label, winner)
                    else:
                        out[group * width, span] = fold(total, label, value, label)[0]
                        if counts:
                            extra[(batch * size + group) * count + t] += 1

    return loop


def _identity(reduction: Reduction, dtype: str) -> float:
    """What a reduction's total starts from."""
    if not reduction.selects:
        return 1 if reduction.name == "mul" else 0
    if "float" in dtype:
        if reduction.skips_nan:
            return math.nan  # any number replaces it, and a group of only NaN keeps it
        return -math.inf if reduction.name == "max" else math.inf
    limit = 2**63 if accumulator(dtype) == "int64" else 2**31
    return -limit if reduction.name == "max" else limit - 1


def _needs_counts(reduction: Reduction, has_arg: bool) -> bool:
    return reduction.name == "mean" or (reduction.selects and not has_arg)


@kernel
def _finish(dtype: str, total_dtype: str, tile: Tile, reduction: Reduction) -> Loop:
    """Combine the pieces' totals in order, divide a mean, and give an empty group's min or max as 0."""
    from . import reductions
    from . import vector as v

    unpack = v.arguments(total_dtype, "int64", dtype, *[int] * 6)
    span_at, fold = v.spans(tile), reductions.folder(reduction)
    has_counts, is_mean = _needs_counts(reduction, False), reduction.name == "mean"

    def loop(begin: int, end: int, args: Any) -> None:
        totals, counts, out, pieces, size, width, count, narrow, wider = unpack(args)
        for row in range(begin, end):
            for t in range(count):
                span = span_at(0, t, narrow, wider)
                total, label = totals[row * width, span], v.fill(counts, span, 0)
                members = counts[row * count + t] if has_counts else 1
                for piece in range(1, pieces):
                    total = fold(total, label, totals[(piece * size + row) * width, span], label)[0]
                    if has_counts:
                        members += counts[(piece * size + row) * count + t]
                if is_mean:
                    total = total / max(members, 1)
                out[row * width, span] = total if members else v.fill(totals, span, 0)

    return loop


@kernel
def _sum_columns(dtype: str, index_dtype: str, total_dtype: str, columns: int) -> Loop:
    """Sum by an index that differs from column to column, as the gradient of a max needs.

    Each element then goes to a cache line of its own. So a thread takes a few columns at a time, and keeps
    their totals side by side in a table small enough for the cache.
    """
    from . import vector as v

    unpack = v.arguments(index_dtype, dtype, dtype, total_dtype, *[int] * 5)
    one_at, span_at = v.spans(SCALAR), v.spans(Tile(columns, 1))

    def loop(begin: int, end: int, args: Any) -> None:
        index, src, out, tables, threads, batches, length, size, width = unpack(args)
        one, span, count = one_at(0, 0, 1, 0), span_at(0, 0, columns, 0), -(-width // columns)
        totals = v.advance(tables, begin * size * columns)
        for row in range(size):
            totals[row * columns, span] = v.fill(totals, span, 0)
        for task in range(begin * batches * count // threads, end * batches * count // threads):
            batch, first = task // count, min(task % count * columns, width - columns)
            for item in range(batch * length, (batch + 1) * length):
                at = item * width + first
                v.prefetch(index, at + 16 * width, one)
                v.prefetch(src, at + 16 * width, one)
                for column in range(columns):
                    group = index[at + column]
                    if v.in_range(group, size):
                        total = totals[group * columns + column, one]
                        totals[group * columns + column, one] = total + v.cast(src[at + column, one], total)
            for row in range(size):
                v.prefetch(out, (batch * size + row + 16) * width + first, one)
                out[(batch * size + row) * width + first, span] = totals[row * columns, span]
                totals[row * columns, span] = v.fill(totals, span, 0)

    return loop


def _by_columns(index: Tensor, size: int, src: Tensor, total: str) -> Tensor:
    *batch, length, width = src.shape
    columns, batches = min(_COLUMNS, 1 << (width.bit_length() - 1)), math.prod(batch)
    threads = min(thread_count(), batches * -(-width // columns))
    out, tables = empty(src.dtype, *batch, size, width), empty(getattr(torch, total), threads, size, columns)
    launch(
        _sum_columns(NAMES[src.dtype], NAMES[index.dtype], total, columns), threads, src.numel() // threads,
        index.data_ptr(), src.data_ptr(), out.data_ptr(), tables.data_ptr(),
        threads, batches, length, size, width,
    )  # fmt: skip
    return out


def prefers_scatter(length: int, width: int) -> bool:
    """Whether scattering beats sorting first. It must not depend on the thread count."""
    return width <= 8 or length * width <= 1 << 17


def must_sort(reduction: Reduction, longest: int, reproducible: bool) -> bool:
    return False


def scatter(
    index: Tensor,
    size: int,
    src: Tensor,
    reduction: Reduction,
    arg_dtype: torch.dtype | None,
    longest: int,
) -> tuple[Tensor, Tensor | None]:
    (*batch, length, width), dtype, has_arg = src.shape, NAMES[src.dtype], arg_dtype is not None
    batches, total = batch[0] if batch else 1, dtype
    if not (batches * size * width and length):
        out = src.new_full((*batch, size, width), int(reduction.name == "mul"))
        return out, None if arg_dtype is None else torch.zeros_like(out, dtype=arg_dtype).fill_(length)
    if reduction.selects and not has_arg:
        total = accumulator(dtype)
    elif not reduction.selects and "float" in dtype and longest > 1:
        # There are no blocks here to keep a long float32 sum accurate, so it runs in float64.
        total = "float64" if longest > BLOCK else accumulator(dtype)
    index, src = readable(index), dense(src)
    has_columns = index.is_contiguous() and index.numel() == src.numel() and width > 1
    if (
        has_columns
        and reduction.name == "sum"
        and "float" in dtype
        and longest > 1
        and size * width > 1 << 16
    ):
        return _by_columns(index, size, src, total), None
    is_whole = batches > 1 or longest <= 1 or has_arg or reduction.name == "mul"
    pieces = 1 if is_whole else _pieces(length, size)
    shape, piece = (*batch, size, width) if pieces == 1 else (pieces, size, width), -(-length // pieces)
    tile, layout = index_layout(index.shape, index.stride(), total, width, 4)
    batch_stride, item_stride, column_stride, count, *cut = layout
    totals = empty(getattr(torch, total), *shape).fill_(0 if has_arg else _identity(reduction, dtype))
    extra = None  # the winning items, or else the number of items in each group
    if has_arg:
        extra = empty(torch.int64, *shape).fill_(length)
    elif _needs_counts(reduction, False):
        extra = empty(torch.int64, batches * pieces * size * count).zero_()
    launch(
        _scatter(dtype, NAMES[index.dtype], total, tile, reduction, count == 1, has_arg),
        batches * pieces * count, piece * width // count,
        index.data_ptr(), src.data_ptr(), totals.data_ptr(), address(extra), piece, batches * length, size,
        width, batch_stride if pieces == 1 else piece * item_stride, item_stride, column_stride, count, *cut,
    )  # fmt: skip
    if extra is not None and arg_dtype is not None:
        return totals, extra.to(arg_dtype)
    if pieces == 1 and extra is None:
        return totals.to(src.dtype), None
    out = empty(src.dtype, *batch, size, width)
    launch(
        _finish(dtype, total, tile, reduction), batches * size, width * pieces,
        totals.data_ptr(), address(extra), out.data_ptr(), pieces, size, width, count, *cut,
    )  # fmt: skip
    return out, None


def _pieces(length: int, size: int) -> int:
    """Into how many pieces, each with totals of its own, to cut one long list for the threads.

    The thread count plays no part, so it cannot change the rounding.
    """
    if length < max(1 << 16, 8 * size):
        return 1
    return min(8, 1 << (length // max(1 << 15, 16 * size) | 2).bit_length() - 1)
