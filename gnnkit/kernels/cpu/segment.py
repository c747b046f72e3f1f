"""Reduce over the rows of a CSR layout: segment reductions and spmm are this one loop."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.kernels.spec import REDUCTIONS, Csr, Reduction, bits_of

from .compiler import Loop, kernel
from .launch import NAMES, address, dense, launch, launch_balanced
from .memory import empty, scratch
from .rows import BLOCK, ROW_COST, finders, slot_count
from .tiling import (
    CACHED_BYTES,
    SCALAR,
    Tile,
    accumulator,
    fills_lines,
    identity,
    is_zen,
    lookahead,
    may_stream,
    plan,
    register_bytes,
)

_NEAR_BYTES = 256 << 10  # a table that stays in the second-level cache needs no prefetching
_SUM = REDUCTIONS["sum"]
# The weights, their number of heads, the edge at each position, and "mul" or "add".
_EdgeData = tuple[Tensor | None, int, Tensor | None, str | None]
_NO_EDGE_DATA: _EdgeData = (None, 1, None, None)


@kernel
def _reduce_rows(
    dtype: str,
    index: str,
    tile: Tile,
    reduction: Reduction,
    single: bool,
    exact_width: int,
    indirect: bool,
    fetch: str | None,
    streams: bool,
    combine: str | None,
    weight_per_column: bool,
    permuted: bool,
    label: str,
    arg_dtype: str | None,
    adds_own: bool,
) -> Loop:
    from . import reductions
    from . import vector as v

    unpack = v.arguments(
        *(int, index, index, index, dtype, dtype, dtype, arg_dtype or label),
        *(accumulator(dtype), label, *[int] * 13, float),
    )
    span_at, scalar_at = v.spans(tile), v.spans(SCALAR)
    (locate, slot), fold = finders(), reductions.folder(reduction)
    initial = identity(reduction, dtype)
    heads_per_span = tile.heads
    is_mean, selects, has_arg = reduction.name == "mean", reduction.selects, arg_dtype is not None
    weighted = combine is not None
    apply = operator.add if combine == "add" else v.times if tile.parts <= 2 else operator.mul

    distance = lookahead(tile) if indirect else 16
    prefetches, prefetch = fetch is not None, v.prefetch_pairs if fetch == "pairs" else v.prefetch
    write, flush = v.writer(streams)

    def loop(begin: int, end: int, args: Any) -> None:
        (_, all_ptr, cols, perm, all_x, w, out, arg, partial, partial_arg, rows, edges, ptr_stride,
         x_rows, any_width, any_heads, nobody, slots, groups, group_width, count, narrow, wider,
         own) = unpack(args)  # fmt: skip
        width = exact_width if exact_width else any_width
        heads = heads_per_span if single else any_heads
        keys = edges + ROW_COST * rows
        for batch in range(begin // keys, (end - 1) // keys + 1):
            ptr, x = v.advance(all_ptr, batch * ptr_stride), v.advance(all_x, batch * x_rows * width)
            row, first = locate(ptr, rows, begin - batch * keys)
            last_row, last = locate(ptr, rows, end - batch * keys)
            while row < last_row or (row == last_row and first < last):
                start, stop = ptr[row], ptr[row + 1]
                is_long = stop - start > BLOCK
                until = min(first + BLOCK, stop)
                reach = min(distance, edges - until)  # looking ahead must stay inside the indices
                leader = nobody
                if selects and stop > start:
                    if weighted:
                        leader = perm[first] if permuted else first
                    else:
                        leader = cols[first] if indirect else first
                group = t = 0
                while True:
                    span = (
                        span_at(0, 0, width, 0) if single else span_at(group * group_width, t, narrow, wider)
                    )
                    total, winner = v.fill(x, span, initial), v.fill(partial_arg, span, leader)
                    if adds_own and first == start:
                        total = x[row * width, span] * own
                    head = v.advance(w, group * heads_per_span)
                    p = first
                    while p < until:
                        ahead = p + reach
                        if prefetches:
                            prefetch(x, (cols[ahead] if indirect else ahead) * width, span)
                        item = cols[p] if indirect else p
                        value = x[item * width, span]
                        if weighted:
                            item = perm[p] if permuted else p
                            if weight_per_column:
                                if permuted:
                                    v.prefetch(w, perm[ahead] * width, span)
                                weight = w[item * width, span]
                            else:
                                if permuted:
                                    v.prefetch(head, perm[ahead] * heads, scalar_at(0, 0, 1, 0))
                                weight = v.per_head(head, item * heads, span)
                            value = apply(value, weight)
                        total, winner = fold(total, winner, value, v.fill(partial_arg, span, item))
                        p = v.following(p)
                    if is_long:
                        at = (batch * slots + slot(first, start)) * width
                        partial[at, span] = total
                        if has_arg:
                            partial_arg[at, span] = winner
                        args[0] = 1
                    else:
                        if is_mean:
                            total = total / max(stop - start, 1)
                        if selects and stop <= start:
                            total = v.fill(x, span, 0)
                        write(out, (batch * rows + row) * width, span, total)
                        if has_arg:
                            arg[(batch * rows + row) * width, span] = winner
                    group, t = (group + 1, 0) if t + 1 == count else (group, t + 1)
                    if single or group == groups:
                        break
                if v.usually(until == stop):
                    row = v.following(row)
                first = until
        flush()

    return loop


@kernel
def _combine_blocks(dtype: str, index: str, reduction: Reduction, label: str, arg_dtype: str | None) -> Loop:
    from . import reductions
    from . import vector as v

    unpack = v.arguments(index, dtype, arg_dtype or label, accumulator(dtype), label, *[int] * 4)
    span_at, fold, slot = v.spans(SCALAR), reductions.folder(reduction), finders()[1]
    is_mean, has_arg = reduction.name == "mean", arg_dtype is not None

    def loop(begin: int, end: int, args: Any) -> None:
        ptr, out, arg, partial, partial_arg, rows, ptr_stride, width, slots = unpack(args)
        for batch in range(begin // rows, (end - 1) // rows + 1):
            for row in range(max(begin - batch * rows, 0), min(end - batch * rows, rows)):
                start, stop = ptr[batch * ptr_stride + row], ptr[batch * ptr_stride + row + 1]
                if stop - start <= BLOCK:
                    continue
                for column in range(width):
                    span = span_at(column, 0, 1, 0)
                    at = (batch * slots + slot(start, start)) * width
                    total = v.widen(partial[at, span])
                    winner = partial_arg[at, span] if has_arg else v.fill(partial_arg, span, 0)
                    for first in range(start + BLOCK, stop, BLOCK):
                        at = (batch * slots + slot(first, start)) * width
                        label = partial_arg[at, span] if has_arg else winner
                        total, winner = fold(total, winner, v.widen(partial[at, span]), label)
                    if is_mean:
                        total = total / (stop - start)
                    out[(batch * rows + row) * width, span] = total
                    if has_arg:
                        arg[(batch * rows + row) * width, span] = winner

    return loop


def segment(
    csr: Csr, src: Tensor, reduction: Reduction, arg_dtype: torch.dtype | None
) -> tuple[Tensor, Tensor | None]:
    *batch, edges, width = src.shape
    out, arg = _outputs(src.dtype, arg_dtype, *batch, csr.ptr.shape[-1] - 1, width)
    if out.numel():
        src = dense(src)
        fetch = "lines" if csr.perm is not None or reduction.selects else _fetch_in_order(width)
        _reduce(csr.ptr, csr.perm, src, (batch[0] if batch else 1, edges, width), reduction, fetch, out, arg)
    return out, arg


def spmm(
    csr: Csr,
    cols: Tensor,
    x: Tensor,
    weight: Tensor | None,
    combine: str,
    reduction: Reduction,
    arg_dtype: torch.dtype | None,
    own: float | None = None,
) -> tuple[Tensor, Tensor | None]:
    nodes, *features = x.shape
    out, arg = _outputs(x.dtype, arg_dtype, csr.ptr.shape[1] - 1, *features)
    if not out.numel():
        return out, arg
    x, width, heads = dense(x), math.prod(features), features[0] if len(features) > 1 else 1
    edge = _NO_EDGE_DATA if weight is None else (dense(weight), heads, csr.perm, combine)
    _reduce(csr.ptr, cols, x, (1, nodes, width), reduction, _fetch(x.nbytes, width), out, arg, edge, own)
    return out, arg


def sum_with_own(csr: Csr, cols: Tensor, x: Tensor, own: float) -> Tensor:
    return spmm(csr, cols, x, None, "mul", _SUM, None, own)[0]


def _fetch(size: int, width: int) -> str | None:
    """How to prefetch the rows of a table of so many bytes."""
    if size <= _NEAR_BYTES:
        return None
    return "pairs" if size <= CACHED_BYTES and width > 16 and register_bytes() < 64 and is_zen() else "lines"


def _fetch_in_order(width: int) -> str | None:
    """How to prefetch consecutive rows. A Zen keeps up with narrow ones unaided; a Xeon needs every line."""
    if not is_zen():
        return "lines"
    return "pairs" if width > 16 else None


def _outputs(dtype: torch.dtype, arg_dtype: torch.dtype | None, *shape: int) -> tuple[Tensor, Tensor | None]:
    return empty(dtype, *shape), None if arg_dtype is None else empty(arg_dtype, *shape)


@functools.lru_cache(maxsize=4096)
def _specialised(
    dtype: torch.dtype,
    index: torch.dtype,
    arg_dtype: torch.dtype | None,
    reduction: Reduction,
    width: int,
    heads: int,
    indirect: bool,
    fetch: str | None,
    is_large: bool,
    combine: str | None,
    permuted: bool,
    has_many_items: bool,
    adds_own: bool,
) -> tuple[int, tuple[int, ...], tuple[Any, ...]]:
    """The kernel, its cut of a row, and the constants of `_combine_blocks`. No count of rows or edges is
    among the arguments, so that a stream of mini-batches finds its entry."""
    name, arg_name = NAMES[dtype], None if arg_dtype is None else NAMES[arg_dtype]
    # Labels as wide as the values let one comparison select both.
    label = "int64" if has_many_items or name.endswith("64") else "int32"
    per_column = heads == width > 1
    runs = 1 if per_column else heads
    tiling = plan(name, width // runs, runs, 16 if arg_dtype is None else 8)
    tile, single = tiling.tile, tiling.groups * tiling.spans == 1
    exact_width = width if single and width == tile.lanes * tile.parts else 0
    loop = _reduce_rows(
        name, NAMES[index], tile, reduction, single, exact_width, indirect, fetch,
        is_large and fills_lines(tiling, dtype.itemsize), combine, per_column, permuted, label, arg_name,
        adds_own,
    )  # fmt: skip
    return loop, tiling[1:], (name, NAMES[index], reduction, label, arg_name)


def _reduce(
    ptr: Tensor,
    cols: Tensor | None,
    x: Tensor,
    x_shape: Sequence[int],
    reduction: Reduction,
    fetch: str | None,
    out: Tensor,
    arg: Tensor | None,
    edge: _EdgeData = _NO_EDGE_DATA,
    own: float | None = None,
) -> None:
    """Reduce the rows of x, seen as ``[B, rows, F]``, that `cols` lists (or all, in order)."""
    (batches, x_rows, width), rows, (weight, heads, perm, combine) = x_shape, ptr.shape[-1] - 1, edge
    edges, dtype = x_rows if cols is None else cols.numel(), x.dtype
    nobody, slots, out_address = x_rows if weight is None else edges, slot_count(edges), out.data_ptr()
    loop, cut, constants = _specialised(
        dtype, ptr.dtype, None if arg is None else arg.dtype, reduction, width, heads, cols is not None,
        fetch, may_stream(out_address, batches * rows * width * dtype.itemsize), combine,
        perm is not None, nobody >= 2**31, own is not None,
    )  # fmt: skip
    size = 8 * batches * slots * width if edges > BLOCK else 0  # of the blocks' totals, and of their labels
    _owner, partial = scratch(size if arg is None else 2 * size)
    outputs = out_address, address(arg), partial, partial + size
    ptr_stride = rows + 1 if batches > 1 and ptr.numel() > rows + 1 else 0
    has_long_rows = launch_balanced(
        loop, batches * (edges + ROW_COST * rows), width,
        0, ptr.data_ptr(), address(cols), address(perm), x.data_ptr(), address(weight), *outputs,
        rows, edges, ptr_stride, x_rows, width, heads, nobody, slots, *cut,
        bits_of(own) if own else 0,
    )[0]  # fmt: skip
    if has_long_rows:
        loop = _combine_blocks(*constants)
        launch(loop, batches * rows, 0, ptr.data_ptr(), *outputs, rows, ptr_stride, width, slots)
