"""Softmax, log-softmax and logsumexp over the rows of a CSR layout.

A long row takes three launches. The first finds each block's greatest value and sum, the second
merges those, and the third writes the blocks' results.
"""

import math
from typing import Any

from torch import Tensor

from gnnkit.kernels.spec import Csr, bits_of

from .compiler import Loop, kernel
from .launch import NAMES, address, dense, launch, launch_balanced
from .memory import empty, scratch
from .rows import BLOCK, ROW_COST, finders, slot_count
from .tiling import SCALAR, Tile, accumulator, plan

# Rows are short next to the latency of memory, so look further ahead than the reductions do.
AHEAD = 32


@kernel
def _normalise_rows(dtype: str, index: str, tile: Tile, mode: str, permuted: bool) -> Loop:
    from . import vector as v

    unpack = v.arguments(int, int, index, index, dtype, dtype, dtype, "float64", float, *[int] * 8)
    span_at, (locate, slot) = v.spans(tile), finders()
    is_softmax, is_log, is_backward = mode == "softmax", mode == "log_softmax", mode == "backward"
    # Half types round once, so they cannot park the exponentials in the output.
    parks = is_softmax and dtype == accumulator(dtype)
    lowest = -math.inf

    def loop(begin: int, end: int, args: Any) -> None:
        (_, finishes, all_ptr, perm, x, grad, out, partial, eps,
         rows, edges, ptr_stride, width, slots, count, narrow, wider) = unpack(args)  # fmt: skip
        keys = edges + ROW_COST * rows
        for batch in range(begin // keys, (end - 1) // keys + 1):
            ptr, base = v.advance(all_ptr, batch * ptr_stride), batch * edges * width
            row, first = locate(ptr, rows, begin - batch * keys)
            last_row, last = locate(ptr, rows, end - batch * keys)
            while row < last_row or (row == last_row and first < last):
                start, stop = ptr[row], ptr[row + 1]
                is_long, until = stop - start > BLOCK, min(first + BLOCK, stop)
                for t in range(count if is_long or not finishes else 0):
                    span = span_at(0, t, narrow, wider)
                    zero, peak = v.fill(x, span, 0), v.fill(x, span, lowest)
                    total = v.widen(zero)
                    if finishes:
                        kept = (batch * slots + slot(start, start)) * 2 * width
                        peak, total = v.cast(partial[kept, span], zero), partial[kept + width, span]
                    else:
                        p = first
                        while p < until:
                            ahead = perm[min(p + AHEAD, edges - 1)] if permuted else p + AHEAD
                            v.prefetch(x, base + ahead * width, span)
                            if permuted and (is_softmax or is_log or is_backward):
                                v.prefetch(out, base + ahead * width, span)
                            at = base + (perm[p] if permuted else p) * width
                            value = x[at, span]
                            if is_backward:  # x is the softmax: out = x * (grad - sum(x * grad))
                                v.prefetch(grad, base + ahead * width, span)
                                total += v.widen(value * grad[at, span])
                            else:
                                peak = v.where(value > peak, value, peak)
                            p = v.following(p)
                    shift = v.where(peak == lowest, zero, peak)  # a fully masked row sums to 0
                    if not (is_backward or finishes):
                        p = first
                        while p < until:
                            at = base + (perm[p] if permuted else p) * width
                            value = x[at, span]
                            gap = value - shift
                            if not (is_softmax or is_log):  # inf - inf, where logsumexp is inf
                                gap = v.where(value == shift, zero, gap)
                            term = v.exp_nonpositive(gap)
                            total += v.widen(term)
                            if parks and not is_long:
                                out[at, span] = term
                            p = v.following(p)
                    if is_long and not finishes:
                        kept = (batch * slots + slot(first, start)) * 2 * width
                        partial[kept, span], partial[kept + width, span] = v.widen(peak), total
                        args[0] = 1
                        continue

                    norm = v.cast(total, zero)
                    if is_softmax:
                        norm = v.where(norm == 0, zero, (zero + 1) / norm)
                    elif not is_backward:
                        norm = v.where(norm == 0, zero, v.log(norm + eps))
                    if is_softmax or is_log or is_backward:
                        p = first
                        while p < until:
                            at = base + (perm[p] if permuted else p) * width
                            if is_backward:
                                out[at, span] = x[at, span] * (grad[at, span] - norm)
                            elif is_log:
                                out[at, span] = x[at, span] - shift - norm
                            elif parks and not is_long:
                                out[at, span] = out[at, span] * norm
                            else:
                                out[at, span] = v.exp_nonpositive(x[at, span] - shift) * norm
                            p = v.following(p)
                    elif first == start:
                        out[(batch * rows + row) * width, span] = peak + norm if stop > start else zero
                if v.usually(until == stop):
                    row = v.following(row)
                first = until

    return loop


@kernel
def _merge_blocks(index: str) -> Loop:
    """Leave each long row's greatest value and sum in the slot of its first block."""
    from . import vector as v

    unpack = v.arguments(index, "float64", *[int] * 4)
    span_at, slot = v.spans(SCALAR), finders()[1]

    def loop(begin: int, end: int, args: Any) -> None:
        ptr, partial, rows, ptr_stride, width, slots = unpack(args)
        for batch in range(begin // rows, (end - 1) // rows + 1):
            for row in range(max(begin - batch * rows, 0), min(end - batch * rows, rows)):
                start, stop = ptr[batch * ptr_stride + row], ptr[batch * ptr_stride + row + 1]
                for column in range(width if stop - start > BLOCK else 0):
                    span, own = span_at(column, 0, 1, 0), (batch * slots + slot(start, start)) * 2 * width
                    peak, total = partial[own, span], v.fill(partial, span, 0)
                    for first in range(start, stop, BLOCK):
                        value = partial[(batch * slots + slot(first, start)) * 2 * width, span]
                        peak = v.where(value > peak, value, peak)
                    for first in range(start, stop, BLOCK):
                        at = (batch * slots + slot(first, start)) * 2 * width
                        value, term = partial[at, span], partial[at + width, span]
                        total += v.where(value == peak, term, term * v.exp_nonpositive(value - peak))
                    partial[own, span], partial[own + width, span] = peak, total

    return loop


def softmax(csr: Csr, src: Tensor, mode: str, eps: float) -> Tensor:
    return _normalise(csr, src, None, mode, eps)


def softmax_backward(csr: Csr, out: Tensor, grad: Tensor) -> Tensor:
    return _normalise(csr, out, dense(grad), "backward", 0.0)


def _normalise(csr: Csr, x: Tensor, grad: Tensor | None, mode: str, eps: float) -> Tensor:
    (*batch, edges, width), (ptr, perm, covers) = x.shape, csr
    batches, rows = batch[0] if batch else 1, ptr.shape[-1] - 1
    out = empty(x.dtype, *batch, rows if mode == "logsumexp" else edges, width)
    if not covers and mode != "logsumexp":
        out.fill_(-math.inf if mode == "log_softmax" else 0)
    if not out.numel() or not rows:
        return out
    x, dtype, index, slots = dense(x), NAMES[x.dtype], NAMES[ptr.dtype], slot_count(edges)
    tiling, ptr_stride = plan(dtype, width, 4), rows + 1 if ptr.numel() > rows + 1 else 0
    _owner, partial = scratch(16 * batches * slots * width if edges > BLOCK else 0)
    loop = _normalise_rows(dtype, index, tiling.tile, mode, perm is not None)
    work = batches * (edges + ROW_COST * rows), 4 * width + 8
    args = (
        ptr.data_ptr(), address(perm), x.data_ptr(), address(grad), out.data_ptr(), partial, bits_of(eps),
        rows, edges, ptr_stride, width, slots, *tiling[1:],
    )  # fmt: skip
    if launch_balanced(loop, *work, 0, False, *args)[0]:
        launch(_merge_blocks(index), batches * rows, 0, args[0], partial, rows, ptr_stride, width, slots)
        launch_balanced(loop, *work, 0, True, *args)
    return out
