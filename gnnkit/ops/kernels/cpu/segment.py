"""Reduce over the rows of a CSR layout: segment reductions and spmm are this one loop."""

from typing import Any

import torch
from torch import Tensor

from gnnkit.ops.kernels.spec import Csr, Reduction

from .compiler import Loop, kernel
from .launch import NAMES, address, dense, empty, launch, launch_balanced
from .rows import ROW_COST, key_count, locator
from .tiling import SCALAR, Tile, accumulator, lookahead, plan

# A longer row is reduced in blocks of this many edges, which any thread may take, and the blocks
# are then combined in order. So a hub is shared, rounding does not depend on the thread count,
# and the error of a float32 sum stays that of one block.
BLOCK = 1024


@kernel
def _reduce_rows(
    dtype: str,
    index: str,
    tile: Tile,
    reduction: Reduction,
    single: bool,
    indirect: bool,
    permuted_source: bool,
    combine: str | None,
    weight_per_column: bool,
    permuted: bool,
    label: str,
    arg_dtype: str | None,
) -> Loop:
    from . import reductions
    from . import vector as v

    unpack = v.arguments(
        *(int, index, index, index, dtype, dtype, dtype, arg_dtype or label),
        *(accumulator(dtype), label, *[int] * 13),
    )
    span_at, scalar_at = v.spans(tile), v.spans(SCALAR)
    locate, fold = locator(BLOCK), reductions.folder(reduction)
    identity = reductions.identity(reduction, dtype)
    heads_per_span = tile.lanes * tile.parts // tile.head if tile.head else 1
    is_mean, selects, has_arg = reduction.name == "mean", reduction.selects, arg_dtype is not None
    weighted, multiplies = combine is not None, combine == "mul"

    distance = lookahead(tile) if indirect else 16
    # The hardware keeps up with a plain sum in order, and with narrow rows from a small table.
    prefetches = (tile.parts > 1 or permuted_source) if indirect else (selects or not single)

    def loop(begin: int, end: int, args: Any) -> None:
        (_, all_ptr, cols, perm, all_x, w, out, arg, partial, partial_arg, rows, edges, ptr_stride,
         x_rows, width, heads, nobody, slots, groups, group_width, count, narrow, wider,
        ) = unpack(args)  # fmt: skip
        keys = edges + ROW_COST * rows
        for batch in range(begin // keys, (end - 1) // keys + 1):
            ptr, x = v.advance(all_ptr, batch * ptr_stride), v.advance(all_x, batch * x_rows * width)
            row, first = locate(ptr, rows, begin - batch * keys)
            last_row, last = locate(ptr, rows, end - batch * keys)
            while row < last_row or (row == last_row and first < last):
                start, stop = ptr[row], ptr[row + 1]
                is_long = stop - start > BLOCK
                until = min(first + BLOCK, stop)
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
                    total, winner = v.fill(x, span, identity), v.fill(partial_arg, span, leader)
                    head = v.advance(w, group * heads_per_span)
                    p = first
                    while p < until:
                        ahead = min(p + distance, edges - 1)
                        if prefetches:
                            v.prefetch(x, (cols[ahead] if indirect else p + distance) * width, span)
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
                        out[(batch * rows + row) * width, span] = total
                        if has_arg:
                            arg[(batch * rows + row) * width, span] = winner
                    group, t = (group + 1, 0) if t + 1 == count else (group, t + 1)
                    if single or group == groups:
                        break
                row += until == stop
                first = until

    return loop


@kernel
def _combine_blocks(dtype: str, index: str, reduction: Reduction, label: str, arg_dtype: str | None) -> Loop:
    from . import reductions
    from . import vector as v

    unpack = v.arguments(index, dtype, arg_dtype or label, accumulator(dtype), label, *[int] * 4)
    span_at, fold = v.spans(SCALAR), reductions.folder(reduction)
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
                    at = (batch * slots + start // BLOCK * 2 + 1) * width
                    total = v.widen(partial[at, span])
                    winner = partial_arg[at, span] if has_arg else v.fill(partial_arg, span, 0)
                    for first in range(start + BLOCK, stop, BLOCK):
                        at = (batch * slots + first // BLOCK * 2) * width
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
    batches, length, width = src.shape
    shape = (batches, csr.ptr.shape[-1] - 1, width)
    return _reduce(csr.ptr, csr.perm, None, src, None, None, reduction, arg_dtype, shape, length)


def spmm(
    csr: Csr,
    cols: Tensor,
    x: Tensor,
    weight: Tensor | None,
    combine: str,
    reduction: Reduction,
    arg_dtype: torch.dtype | None,
) -> tuple[Tensor, Tensor | None]:
    shape = (csr.ptr.shape[-1] - 1, *x.shape[1:])
    perm, how = (None, None) if weight is None else (csr.perm, combine)
    return _reduce(csr.ptr, cols, perm, x, weight, how, reduction, arg_dtype, shape, len(cols), True)


def _reduce(
    ptr: Tensor,
    cols: Tensor | None,
    perm: Tensor | None,
    x: Tensor,
    weight: Tensor | None,
    combine: str | None,
    reduction: Reduction,
    arg_dtype: torch.dtype | None,
    shape: tuple[int, ...],
    edges: int,
    has_heads: bool = False,
) -> tuple[Tensor, Tensor | None]:
    out = empty(x.dtype, *shape)
    arg = None if arg_dtype is None else empty(arg_dtype, *shape)
    if 0 in shape:
        return out, arg
    x, weight = dense(x), None if weight is None else dense(weight)
    if has_heads:
        batches, rows, width, x_rows = 1, shape[0], shape[1] * shape[2], x.shape[0]
    else:
        (batches, rows, width), x_rows = shape, edges
    heads = 1 if weight is None else weight.shape[1]
    per_column = heads == width > 1
    nobody = x_rows if weight is None else edges
    dtype, index = NAMES[x.dtype], NAMES[ptr.dtype]
    # Labels as wide as the values let one comparison select both.
    label = "int64" if nobody >= 2**31 or x.element_size() == 8 else "int32"
    arg_name = None if arg_dtype is None else NAMES[arg_dtype]
    runs = 1 if per_column else heads
    tile, *cuts = plan(dtype, width // runs, runs, 16 if arg is None else 8)

    partial = partial_arg = None
    slots = 2 * (edges // BLOCK + 1)
    if edges > BLOCK:
        partial = empty(getattr(torch, accumulator(dtype)), batches * slots * width)
        partial_arg = None if arg is None else empty(getattr(torch, label), batches * slots * width)
    outputs = (out.data_ptr(), address(arg), address(partial), address(partial_arg))
    ptr_stride = rows + 1 if ptr.shape[0] > 1 else 0
    loop = _reduce_rows(
        dtype, index, tile, reduction, cuts[0] * cuts[2] == 1, cols is not None, not has_heads, combine, per_column, perm is not None,
        label, arg_name,
    )  # fmt: skip
    has_long_rows = launch_balanced(
        loop, batches * key_count(rows, edges), width,
        0, ptr.data_ptr(), address(cols), address(perm), x.data_ptr(), address(weight), *outputs,
        rows, edges, ptr_stride, x_rows, width, heads, nobody, slots, *cuts,
    )[0]  # fmt: skip
    if has_long_rows:
        loop = _combine_blocks(dtype, index, reduction, label, arg_name)
        launch(loop, batches * rows, 0, ptr.data_ptr(), *outputs, rows, ptr_stride, width, slots)
    return out, arg
