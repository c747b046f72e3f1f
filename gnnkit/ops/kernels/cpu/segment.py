"""Reduce over the rows of a CSR layout: segment reductions and spmm are this one loop."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnkit.ops.kernels.spec import REDUCTIONS, Csr, Reduction, bits_of

from .compiler import Loop, kernel
from .launch import NAMES, address, dense, launch, launch_balanced
from .memory import empty
from .rows import ROW_COST, key_count, locator
from .tiling import CACHED_BYTES, SCALAR, Tile, accumulator, identity, lookahead, plan, should_stream

# A longer row is reduced in blocks of this many edges, which any thread may take, and the blocks
# are then combined in order. So a hub is shared, rounding does not depend on the thread count,
# and the error of a float32 sum stays that of one block.
BLOCK = 1024
_PANEL_BYTES = 128
_NEAR_BYTES = 256 << 10  # a table that stays in the second-level cache needs no prefetching
_SUM = REDUCTIONS["sum"]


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
        *(accumulator(dtype), label, *[int] * 14, float),
    )
    span_at, scalar_at = v.spans(tile), v.spans(SCALAR)
    locate, fold = locator(BLOCK), reductions.folder(reduction)
    initial = identity(reduction, dtype)
    heads_per_span = tile.heads
    is_mean, selects, has_arg = reduction.name == "mean", reduction.selects, arg_dtype is not None
    weighted, multiplies = combine is not None, combine == "mul"

    distance = lookahead(tile) if indirect else 16
    prefetches, prefetch = fetch is not None, v.prefetch_pairs if fetch == "pairs" else v.prefetch
    write, flush = v.writer(streams)

    def loop(begin: int, end: int, args: Any) -> None:
        (_, all_ptr, cols, perm, all_x, w, out, arg, partial, partial_arg, rows, edges, ptr_stride,
         x_rows, any_width, out_stride, any_heads, nobody, slots, groups, group_width, count, narrow, wider,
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
                            value = value * weight if multiplies else value + weight
                        total, winner = fold(total, winner, value, v.fill(partial_arg, span, item))
                        p += 1
                    if is_long:
                        # At most one first block and one later block start in any BLOCK
                        # positions, so this slot is theirs alone.
                        at = (batch * slots + first // BLOCK * 2 + (first == start)) * width
                        partial[at, span] = total
                        if has_arg:
                            partial_arg[at, span] = winner
                        args[0] = 1
                    else:
                        if is_mean:
                            total = total / max(stop - start, 1)
                        if selects and stop <= start:
                            total = v.fill(x, span, 0)
                        write(out, (batch * rows + row) * out_stride, span, total)
                        if has_arg:
                            arg[(batch * rows + row) * width, span] = winner
                    group, t = (group + 1, 0) if t + 1 == count else (group, t + 1)
                    if single or group == groups:
                        break
                row += until == stop
                first = until
        flush()

    return loop


@kernel
def _combine_blocks(dtype: str, index: str, reduction: Reduction, label: str, arg_dtype: str | None) -> Loop:
    from . import reductions
    from . import vector as v

    unpack = v.arguments(index, dtype, arg_dtype or label, accumulator(dtype), label, *[int] * 5)
    span_at, fold = v.spans(SCALAR), reductions.folder(reduction)
    is_mean, has_arg = reduction.name == "mean", arg_dtype is not None

    def loop(begin: int, end: int, args: Any) -> None:
        ptr, out, arg, partial, partial_arg, rows, ptr_stride, width, out_stride, slots = unpack(args)
        for batch in range(begin // rows, (end - 1) // rows + 1):
            for row in range(max(begin - batch * rows, 0), min(end - batch * rows, rows)):
                start, stop = ptr[batch * ptr_stride + row], ptr[batch * ptr_stride + row + 1]
                if stop - start <= BLOCK:
                    continue
                for column in range(width):
                    span = span_at(column, 0, 1, 0)
                    at = (batch * slots + start // BLOCK * 2 + 1) * width
                    total = v.widen(partial[at, span])
                    winner = partial_arg[at, span] if has_arg else v.fill(partial_arg, span, 0)
                    for first in range(start + BLOCK, stop, BLOCK):
                        at = (batch * slots + first // BLOCK * 2) * width
                        label = partial_arg[at, span] if has_arg else winner
                        total, winner = fold(total, winner, v.widen(partial[at, span]), label)
                    if is_mean:
                        total = total / (stop - start)
                    out[(batch * rows + row) * out_stride, span] = total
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
        # The hardware keeps up with a plain sum in order.
        fetch = "lines" if csr.perm is not None or reduction.selects or width > 128 else None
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
    x, width, panel = dense(x), math.prod(features), _PANEL_BYTES // x.element_size()
    heads = features[0] if len(features) > 1 else 1
    edge = None if weight is None else _EdgeData(dense(weight), heads, csr.perm, combine)
    fits = x.nbytes <= CACHED_BYTES
    pays = nodes * _PANEL_BYTES <= CACHED_BYTES // 2 and cols.shape[0] >= 12 * nodes
    if fits or not pays or width % panel or arg is not None or (weight is not None and heads > 1):
        fetch = "pairs" if fits and width > 16 else "lines" if x.nbytes > _NEAR_BYTES else None
        _reduce(csr.ptr, cols, x, (1, nodes, width), reduction, fetch, out, arg, edge, own=own)
        return out, arg
    # x overflows the cache, but a panel of its columns does not. A copy of the panel uses every
    # cache set, which the strided original would not.
    packed, x, rows = empty(x.dtype, nodes, panel), x.view(nodes, width), out.view(-1, width)
    if edge is not None and edge.perm is not None:  # follow the permutation once, not once a panel
        edge = _EdgeData(edge.weight.view(-1).index_select(0, edge.perm), 1, None, combine)
    for start in range(0, width, panel):
        packed.copy_(x[:, start : start + panel])
        target = rows[:, start : start + panel]
        _reduce(csr.ptr, cols, packed, (1, nodes, panel), reduction, "pairs", target, None, edge, width, own)
    return out, None


def sum_with_own(csr: Csr, cols: Tensor, x: Tensor, own: float) -> Tensor:
    if x.nbytes > CACHED_BYTES or not x.numel():
        return spmm(csr, cols, x, None, "mul", _SUM, None, own)[0]
    x, out = dense(x), empty(x.dtype, *x.shape)
    _reduce(csr.ptr, cols, x, (1, *x.shape), _SUM, None, out, None, own=own)
    return out


class _EdgeData(NamedTuple):
    weight: Tensor
    heads: int
    perm: Tensor | None
    combine: str


def _outputs(dtype: torch.dtype, arg_dtype: torch.dtype | None, *shape: int) -> tuple[Tensor, Tensor | None]:
    return empty(dtype, *shape), None if arg_dtype is None else empty(arg_dtype, *shape)


def _reduce(
    ptr: Tensor,
    cols: Tensor | None,
    x: Tensor,
    x_shape: Sequence[int],
    reduction: Reduction,
    fetch: str | None,
    out: Tensor,
    arg: Tensor | None,
    edge: _EdgeData | None = None,
    out_stride: int = 0,
    own: float | None = None,
) -> None:
    """Reduce the rows of x, seen as ``[B, rows, F]``, that `cols` lists (or all, in order)."""
    (batches, x_rows, width), rows = x_shape, ptr.shape[-1] - 1
    edges, out_stride = x_rows if cols is None else cols.shape[0], out_stride or width
    weight, heads, perm, combine = edge or (None, 1, None, None)
    nobody = x_rows if weight is None else edges
    dtype, index, arg_dtype = NAMES[x.dtype], NAMES[ptr.dtype], None if arg is None else NAMES[arg.dtype]
    # Labels as wide as the values let one comparison select both.
    label = "int64" if nobody >= 2**31 or dtype[-2:] == "64" else "int32"
    per_column = heads == width > 1
    runs = 1 if per_column else heads
    tiling = plan(dtype, width // runs, runs, 16 if arg is None else 8)

    partial = partial_arg = None
    slots = 2 * (edges // BLOCK + 1)
    if edges > BLOCK:
        partial = empty(getattr(torch, accumulator(dtype)), batches * slots * width)
        partial_arg = None if arg is None else empty(getattr(torch, label), batches * slots * width)
    outputs = (out.data_ptr(), address(arg), address(partial), address(partial_arg))
    ptr_stride = rows + 1 if ptr.numel() > rows + 1 else 0
    streams = should_stream(out, batches * rows * out_stride, tiling)
    tile, single = tiling.tile, tiling.groups * tiling.spans == 1
    loop = _reduce_rows(
        dtype, index, tile, reduction, single, width if single and width == tile.lanes * tile.parts else 0,
        cols is not None, fetch, streams, combine, per_column, perm is not None, label, arg_dtype,
        own is not None,
    )  # fmt: skip
    has_long_rows = launch_balanced(
        loop, batches * key_count(rows, edges), width,
        0, ptr.data_ptr(), address(cols), address(perm), x.data_ptr(), address(weight), *outputs,
        rows, edges, ptr_stride, x_rows, width, out_stride, heads, nobody, slots, *tiling[1:],
        bits_of(own) if own else 0,
    )[0]  # fmt: skip
    if has_long_rows:
        loop = _combine_blocks(dtype, index, reduction, label, arg_dtype)
        launch(loop, batches * rows, 0, ptr.data_ptr(), *outputs, rows, ptr_stride, width, out_stride, slots)
