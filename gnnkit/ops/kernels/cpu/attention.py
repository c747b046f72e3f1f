"""Additive (GAT) attention in one pass each way, storing nothing for each edge going forward.

The score of edge j -> i is ``leaky_relu(far[j] + near[i])``, for each head.
"""

import math
from typing import Any

import torch
from torch import Tensor

from gnnkit.ops.kernels.spec import bits_of

from .compiler import Loop, kernel
from .launch import NAMES, dense, empty, launch_balanced
from .rows import WHOLE_ROWS, key_count, locator
from .tiling import Tile, Tiling, accumulator, lookahead, plan, should_stream

# Weights are computed for this many edges at a time and wait in the first-level cache. A loop
# that only multiplies and adds then runs at full speed, with no exponential in its way.
_BLOCK = 64
# Exponentials are taken this many at once, across edges, since a few heads fill no register.
_FLAT = 16


def _tiling(x: Tensor) -> Tiling:
    return plan(NAMES[x.dtype], x.shape[2], x.shape[1], 16)


def can_attend(x: Tensor) -> bool:
    """Whether one vector holds a whole head of ``x [N, H, C]``."""
    return x.numel() > 0 and _tiling(x).spans == 1


@kernel
def _attend(dtype: str, index: str, tile: Tile, streams: bool) -> Loop:
    from . import vector as v

    real, together, (write, flush) = accumulator(dtype), tile.heads, v.writer(streams)
    unpack = v.arguments(index, index, dtype, real, real, dtype, real, float, *[int] * 6)
    span_at, heads_at, locate = v.spans(tile), v.spans(Tile(together, 1)), locator(WHOLE_ROWS)
    flat_at = v.spans(plan(real, _FLAT).tile)
    scratch, distance, lowest = v.scratch(real, _BLOCK * together), lookahead(tile), -math.inf

    def loop(begin: int, end: int, args: Any) -> None:
        ptr, cols, x, far, near, out, stats, slope, rows, edges, heads, width, groups, columns = unpack(args)
        weights, own = scratch(), heads_at(0, 0, together, 0)
        flat = flat_at(0, 0, _FLAT, 0)
        for row in range(locate(ptr, rows, begin)[0], locate(ptr, rows, end)[0]):
            start, stop = ptr[row], ptr[row + 1]
            for group in range(groups):
                span, head = span_at(0, group, columns, 0), heads_at(0, group, together, 0)
                target, zero = near[row * heads, head], v.fill(far, head, 0)
                peak = v.fill(far, head, lowest)
                for p in range(start, stop):
                    v.prefetch(far, cols[min(p + _BLOCK // 2, edges - 1)] * heads, head)
                    score = far[cols[p] * heads, head] + target
                    score = v.where(score > 0, score, score * slope)
                    peak = v.where(score > peak, score, peak)
                peak = v.where(peak == lowest, zero, peak)
                total, norm = v.fill(x, span, 0), v.widen(zero)
                for first in range(start, stop, _BLOCK):
                    last = min(first + _BLOCK, stop)
                    for p in range(first, last):
                        score = far[cols[p] * heads, head] + target
                        weights[(p - first) * together, own] = v.where(score > 0, score, score * slope) - peak
                    for slot in range(0, (last - first) * together, _FLAT):
                        weights[slot, flat] = v.exp_nonpositive(weights[slot, flat])
                    for p in range(first, last):
                        norm += v.widen(weights[(p - first) * together, own])
                    part = v.fill(x, span, 0)
                    for p in range(first, last):
                        v.prefetch(x, cols[min(p + distance, edges - 1)] * width, span)
                        part += x[cols[p] * width, span] * v.per_head(weights, (p - first) * together, span)
                    total += part
                scale = v.cast(norm, zero)
                weights[0, own] = scale = v.where(scale == 0, zero, (zero + 1) / scale)
                write(out, row * width, span, total * v.per_head(weights, 0, span))
                stats[2 * row * heads, head], stats[(2 * row + 1) * heads, head] = peak, scale
        flush()

    return loop


@kernel
def _attend_backward(dtype: str, index: str, tile: Tile, streams: bool) -> Loop:
    from . import vector as v

    real, together, (write, flush) = accumulator(dtype), tile.heads, v.writer(streams)
    unpack = v.arguments(index, index, dtype, dtype, real, real, dtype, real, real, float, *[int] * 6)
    span_at, heads_at, locate = v.spans(tile), v.spans(Tile(together, 1)), locator(WHOLE_ROWS)
    flat_at = v.spans(plan(real, _FLAT).tile)
    scratch, distance = v.scratch(real, _BLOCK * together), lookahead(tile)
    # The dot products hold a row of x in registers, of which AVX2 has only sixteen.
    halves = 2 if tile.parts > 8 and tile.parts % 2 == together % 2 == 0 else 1
    piece_at = v.spans(tile._replace(parts=tile.parts // halves))

    def loop(begin: int, end: int, args: Any) -> None:
        (ptr, cols, x, grad, far, table, grad_x, grad_far, grad_score, slope, rows, edges, heads,
         width, groups, columns) = unpack(args)  # fmt: skip
        weights, dots, own = scratch(), scratch(), heads_at(0, 0, together, 0)
        flat = flat_at(0, 0, _FLAT, 0)
        # Rows are sources here, so one read of each neighbour's gradient serves both the
        # gradient of x and that of the weight.
        for row in range(locate(ptr, rows, begin)[0], locate(ptr, rows, end)[0]):
            start, stop = ptr[row], ptr[row + 1]
            for group in range(groups):
                span, head = span_at(0, group, columns, 0), heads_at(0, group, together, 0)
                source = far[row * heads, head]
                total, score_total = v.fill(x, span, 0), v.widen(v.fill(far, head, 0))
                for first in range(start, stop, _BLOCK):
                    last = min(first + _BLOCK, stop)
                    for p in range(first, last):
                        v.prefetch(table, 4 * cols[min(p + _BLOCK // 2, edges - 1)] * heads, head)
                        at = 4 * cols[p] * heads
                        score = source + table[at, head]
                        gap = v.where(score > 0, score, score * slope) - table[at + heads, head]
                        weights[(p - first) * together, own] = gap
                        dots[(p - first) * together, own] = table[at + 2 * heads, head]
                    for slot in range(0, (last - first) * together, _FLAT):
                        weights[slot, flat] = v.exp_nonpositive(weights[slot, flat]) * dots[slot, flat]
                    part = v.fill(x, span, 0)
                    for p in range(first, last):
                        v.prefetch(grad, cols[min(p + distance, edges - 1)] * width, span)
                        part += grad[cols[p] * width, span] * v.per_head(
                            weights, (p - first) * together, span
                        )
                    total += part
                    # A second loop over rows that are now in cache: together they would spill.
                    for half in range(halves):
                        piece = piece_at(group * columns, half, columns // halves, 0)
                        value, slots = x[row * width, piece], v.advance(dots, half * together // halves)
                        for p in range(first, last):
                            product = v.without_overlap(grad[cols[p] * width, piece] * value, piece)
                            v.store_head_sums(slots, (p - first) * together, product)
                    for p in range(first, last):
                        at, slot = 4 * cols[p] * heads, (p - first) * together
                        change = weights[slot, own] * (dots[slot, own] - table[at + 3 * heads, head])
                        change = v.where(source + table[at, head] > 0, change, change * slope)
                        grad_score[p * heads, head] = change
                        score_total += v.widen(change)
                write(grad_x, row * width, span, total)
                grad_far[row * heads, head] = score_total
        flush()

    return loop


def _launch(
    define: Any, ptr: Tensor, cols: Tensor, slope: float, out: Tensor, x: Tensor, *tensors: Tensor
) -> None:
    (_, heads, columns), rows, tiling = x.shape, ptr.shape[1] - 1, _tiling(x)
    launch_balanced(
        define(NAMES[x.dtype], NAMES[ptr.dtype], tiling.tile, should_stream(out, out.numel(), tiling)),
        key_count(rows, len(cols)), heads * (columns + 8),
        *(t.data_ptr() for t in (ptr, cols, x, *tensors)), bits_of(slope),
        rows, len(cols), heads, heads * columns, tiling.groups, tiling.width,
    )  # fmt: skip


def attend(
    ptr: Tensor, cols: Tensor, x: Tensor, far: Tensor, near: Tensor, slope: float
) -> tuple[Tensor, Tensor]:
    """The output ``[N, H, C]``, and ``[N, 2, H]`` holding each softmax's shift and scale."""
    out, stats = empty(x.dtype, len(near), *x.shape[1:]), empty(far.dtype, len(near), 2, x.shape[1])
    _launch(_attend, ptr, cols, slope, out, dense(x), dense(far), dense(near), out, stats)
    return out, stats


def attend_backward(
    ptr: Tensor,
    cols: Tensor,
    x: Tensor,
    far: Tensor,
    near: Tensor,
    stats: Tensor,
    mean: Tensor,
    grad: Tensor,
    slope: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """On the layout by source: the gradients of x, of far, and of the score at each position.

    `mean` is the dot product of each output head with its gradient.
    """
    table = torch.cat([near.unsqueeze(1), stats, mean.unsqueeze(1)], 1).contiguous()
    grads = empty(x.dtype, *x.shape), empty(far.dtype, *far.shape), empty(far.dtype, len(cols), x.shape[1])
    _launch(_attend_backward, ptr, cols, slope, grads[0], dense(x), dense(grad), dense(far), table, *grads)
    return grads
