"""Reduce over the rows of a CSR layout, without atomics: segment reductions and spmm."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnkit.kernels.spec import REDUCTIONS, Csr, Reduction

from .launch import accumulator, dense, kernel, launch, operand, vector_size
from .numbers import LOGSUMEXP, MUL, SELECT, SUM, divide, fold, load, start, store
from .rows import BLOCK, UNROLL, claim, follow, slot_count, split_lane

# The blocks of a long row are combined as a tree with this many branches, one launch a level.
BRANCHES = tl.constexpr(256)
# What a row of x meets on its way: nothing, edge data, or a test of whether it won a max.
PLAIN, WEIGHTED, MATCHED = (tl.constexpr(code) for code in range(3))


@triton.jit
def _finish(
    out: tl.tensor, extra: tl.tensor, total: tl.tensor, other: tl.tensor, members: tl.tensor,
    mask: tl.tensor, is_mean: tl.tensor, OP: tl.constexpr,
) -> None:  # fmt: skip
    if OP == SUM and total.dtype != tl.int64:
        if is_mean != 0:
            total = divide(total, tl.maximum(members, 1))
    store(out, total, mask)
    if OP == SELECT or OP == LOGSUMEXP:
        tl.store(extra, other, mask=mask)


@kernel("ptr", "cols", "perm")
def _reduce_rows(
    ptr: tl.tensor, cols: tl.tensor, perm: tl.tensor, x: tl.tensor, edge: tl.tensor,
    out: tl.tensor, extra: tl.tensor, partial: tl.tensor, partial_extra: tl.tensor, owners: tl.tensor,
    batches: tl.int64, rows: tl.int64, slots: tl.int64, ptr_stride: tl.int64, chunks: tl.int64,
    nobody: tl.int64, is_mean: tl.int64, is_max: tl.int64, skips_nan: tl.int64,
    x_rows: tl.int64, heads: tl.int64, has_cols: tl.int64, has_perm: tl.int64, multiplies: tl.int64,
    OP: tl.constexpr, EDGE: tl.constexpr, VECTOR: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    batch, unit, chunk = split_lane(chunks, slots + rows, LANES)
    row, first, length, works = claim(ptr + batch * ptr_stride, unit, batch < batches, rows, slots)
    within = tl.arange(0, VECTOR)[None, :]
    # All that does not depend on the edge is added to the pointers once, here.
    columns = ((batch * x_rows * chunks + chunk) * VECTOR)[:, None] + within
    source, weights = x + columns, edge + batch * x_rows * heads + chunk // (chunks // heads)
    total, other = start(tl.zeros((LANES, VECTOR), partial.dtype.element_ty), partial_extra, nobody, OP)
    position, longest = first.to(ptr.dtype.element_ty), tl.max(length, 0)
    left = length
    while longest > 0:
        # Every load is issued before any result is used, so that their latencies overlap.
        loaded = ()  # type: tuple[tl.tensor, ...]
        for step in tl.static_range(UNROLL):
            live = step < left
            item = follow(cols, position + step, live, has_cols)
            if EDGE == MATCHED:
                live = live & (item < x_rows)
            offset = (item.to(tl.int64) * chunks * VECTOR)[:, None]
            value, data = load(source + offset, live[:, None]), item
            if EDGE == WEIGHTED:
                item = follow(perm, position + step, live, has_perm)
                data = load(weights + item.to(tl.int64) * heads, live)[:, None]
            elif EDGE == MATCHED:
                data = tl.load(edge + columns + offset, mask=live[:, None], other=0)
            loaded = loaded + ((value, data, item, live),)  # noqa: RUF005 (Triton has no unpacking)
        for step in tl.static_range(UNROLL):
            value, data, item, live = loaded[step]
            if EDGE == WEIGHTED:  # one fused multiply-add serves both ways of combining
                value = value * tl.where(multiplies != 0, data, 1) + tl.where(multiplies != 0, 0, data)
            elif EDGE == MATCHED:
                value = tl.where(data == row.to(data.dtype)[:, None], value, 0)
            label = tl.zeros_like(other) + 1 if OP == LOGSUMEXP else item[:, None]
            total, other = fold(total, other, value, label, live[:, None], nobody, is_max, skips_nan, OP)
        position += UNROLL
        left -= UNROLL
        longest -= UNROLL

    is_slot, slot = unit < slots, batch * slots + unit
    at = (((batch * rows + row) * chunks + chunk) * VECTOR)[:, None] + within
    _finish(out + at, extra + at, total, other, length[:, None], (works & ~is_slot)[:, None], is_mean, OP)
    at = ((slot * chunks + chunk) * VECTOR)[:, None] + within
    _finish(
        partial + at,
        partial_extra + at,
        total,
        other,
        length[:, None],
        (works & is_slot)[:, None],
        is_mean * 0,
        OP,
    )
    tl.store(owners + slot, tl.where(works, row, -1), mask=is_slot & (chunk == 0) & (batch < batches))


@kernel("ptr")
def _combine_blocks(
    ptr: tl.tensor, out: tl.tensor, extra: tl.tensor, partial: tl.tensor, partial_extra: tl.tensor,
    owners: tl.tensor, batches: tl.int64, rows: tl.int64, slots: tl.int64, ptr_stride: tl.int64,
    width: tl.int64, nobody: tl.int64, is_mean: tl.int64, is_max: tl.int64, skips_nan: tl.int64,
    stride: tl.int64, OP: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    """Fold BRANCHES blocks, `stride` apart, into the first of them, or into the output at the root."""
    batch, slot, column = split_lane(width, slots, LANES)
    row = tl.load(owners + batch * slots + slot, mask=batch < batches, other=-1)
    begin = tl.load(ptr + batch * ptr_stride + row, mask=row >= 0, other=0).to(tl.int64)
    members = tl.load(ptr + batch * ptr_stride + row + 1, mask=row >= 0, other=0).to(tl.int64) - begin
    block, blocks = slot // 2 - begin // BLOCK, (members + BLOCK - 1) // BLOCK
    leads = (row >= 0) & (block % (stride * BRANCHES) == 0) & (blocks > stride)
    length = tl.where(leads, tl.minimum((blocks - block + stride - 1) // stride, BRANCHES), 0).to(tl.int32)
    own = (batch * slots + slot) * width + column
    total, other = start(tl.zeros((LANES,), partial.dtype.element_ty), partial_extra, nobody, OP)
    done, longest = 0, tl.max(length, 0)
    while done < longest:
        for step in tl.static_range(2 * UNROLL):
            live = done + step < length
            # Only a row's first block has an odd slot.
            ahead = tl.where(done + step == 0, 0, 2 * stride.to(tl.int64) * (done + step) - slot % 2)
            value, label = load(partial + own + ahead * width, live), other
            if OP == SELECT or OP == LOGSUMEXP:
                label = load(partial_extra + own + ahead * width, live)
            total, other = fold(total, other, value, label, live, nobody, is_max, skips_nan, OP)
        done += 2 * UNROLL
    is_root, at = blocks <= stride * BRANCHES, (batch * rows + row) * width + column
    _finish(out + at, extra + at, total, other, members, leads & is_root, is_mean, OP)
    _finish(partial + own, partial_extra + own, total, other, members, leads & ~is_root, is_mean * 0, OP)


def reduce_rows(
    ptr: Tensor,
    cols: Tensor | None,
    x: Tensor,
    x_shape: Sequence[int],
    reduction: Reduction | None,
    edge: Tensor | None = None,
    perm: Tensor | None = None,
    combine: str = "mul",
) -> tuple[Tensor, Tensor]:
    """Reduce the rows of x, seen as ``[B, rows, F]``, that `cols` lists (or all, in order).

    The second result is the arg of a min or max. With no `reduction`, the results are each row's
    greatest value and its sum of ``exp(x - greatest)``. `combine` is "mul", "add" or "match".
    """
    (batches, x_rows, width), rows, dtype = x_shape, ptr.shape[1] - 1, x.dtype
    edges, x = x_rows if cols is None else cols.shape[0], operand(x)
    name = "logsumexp" if reduction is None else reduction.name
    op = {"sum": SUM, "mean": SUM, "mul": MUL, "logsumexp": LOGSUMEXP}.get(name, SELECT).value
    real, slots, has_extra = accumulator(x.dtype), slot_count(edges), op >= SELECT.value
    extra_dtype = real if reduction is None else ptr.dtype
    out = x.new_empty((batches, rows, width), dtype=real if reduction is None else x.dtype)
    extra = x.new_empty(out.shape if has_extra else 0, dtype=extra_dtype)
    if not out.numel():
        return out if reduction is None else out.to(dtype), extra
    scratch = (
        x.new_empty(batches * slots * width, dtype=real),
        x.new_empty(batches * slots * width * has_extra, dtype=extra_dtype),
        x.new_empty(batches * slots, dtype=torch.int64),
    )
    if edge is None:
        mode, edge, heads = PLAIN, x, 1
    elif combine == "match":
        mode, edge, heads = MATCHED, dense(edge.to(ptr.dtype)), 1
    else:
        mode, edge, heads = WEIGHTED, operand(edge), edge.shape[-1]
    vector = vector_size(x, width // heads)
    layout = (batches, rows, slots, rows + 1 if ptr.shape[0] > 1 else 0)
    nobody = edges if mode is WEIGHTED else x_rows
    rule = (nobody, int(name == "mean"), int(name == "max"), int(bool(reduction and reduction.skips_nan)))
    launch(
        _reduce_rows, batches * (slots + rows) * (width // vector),
        ptr, ptr if cols is None else cols, ptr if perm is None else perm, x, edge, out, extra, *scratch,
        *layout, width // vector, *rule,
        x_rows, heads, int(cols is not None), int(perm is not None), int(combine == "mul"),
        OP=op, EDGE=mode.value, VECTOR=vector,
    )  # fmt: skip
    stride = 1
    while stride * BLOCK.value < edges:
        lanes = batches * slots * width
        launch(_combine_blocks, lanes, ptr, out, extra, *scratch, *layout, width, *rule, stride, OP=op)
        stride *= BRANCHES.value
    return out if reduction is None else out.to(dtype), extra


def segment(
    csr: Csr, src: Tensor, reduction: Reduction, arg_dtype: torch.dtype | None
) -> tuple[Tensor, Tensor | None]:
    out, arg = reduce_rows(csr.ptr, csr.perm, src, src.shape, reduction)
    return out, None if arg_dtype is None else arg.to(arg_dtype)


def spmm(
    csr: Csr,
    cols: Tensor,
    x: Tensor,
    weight: Tensor | None,
    combine: str,
    reduction: Reduction,
    arg_dtype: torch.dtype | None,
) -> tuple[Tensor, Tensor | None]:
    nodes, heads, columns = x.shape
    out, arg = reduce_rows(
        csr.ptr, cols, x, (1, nodes, heads * columns), reduction, weight, csr.perm, combine
    )
    shape = (out.shape[1], heads, columns)  # in place, since a Function may not return a view
    return out.resize_(shape), None if arg_dtype is None else arg.to(arg_dtype).resize_(shape)


def spmm_matching(csr: Csr, cols: Tensor, x: Tensor, arg: Tensor) -> Tensor:
    """Sum, for each row r, the entries of ``x[cols[p]]`` at which ``arg[cols[p]]`` is r."""
    return spmm(csr, cols, x, arg, "match", REDUCTIONS["sum"], None)[0]
