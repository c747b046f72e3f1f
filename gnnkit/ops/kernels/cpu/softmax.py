"""Softmax, log-softmax and logsumexp over the rows of a CSR layout."""

import math
from typing import Any

from torch import Tensor

from gnnkit.ops.kernels.spec import Csr, bits_of

from .compiler import Loop, kernel
from .launch import NAMES, address, dense, launch_balanced
from .memory import empty
from .rows import ROW_COST, WHOLE_ROWS, key_count, locator
from .tiling import Tile, accumulator, plan

# Rows are short next to the latency of memory, so look further ahead than the reductions do.
AHEAD = 32


@kernel
def _normalise_rows(dtype: str, index: str, tile: Tile, mode: str, permuted: bool) -> Loop:
    from . import vector as v

    unpack = v.arguments(index, index, dtype, dtype, dtype, float, *[int] * 7)
    span_at, locate = v.spans(tile), locator(WHOLE_ROWS)
    is_softmax, is_log, is_backward = mode == "softmax", mode == "log_softmax", mode == "backward"
    # Half types round once, so they cannot park the exponentials in the output.
    parks = is_softmax and dtype == accumulator(dtype)
    lowest = -math.inf

    def loop(begin: int, end: int, args: Any) -> None:
        all_ptr, perm, x, grad, out, eps, rows, edges, ptr_stride, width, count, narrow, wider = unpack(args)
        keys = edges + ROW_COST * rows
        for batch in range(begin // keys, (end - 1) // keys + 1):
            ptr, base = v.advance(all_ptr, batch * ptr_stride), batch * edges * width
            first_row = locate(ptr, rows, begin - batch * keys)[0]
            for row in range(first_row, locate(ptr, rows, end - batch * keys)[0]):
                start, stop = ptr[row], ptr[row + 1]
                for t in range(count):
                    span = span_at(0, t, narrow, wider)
                    zero = v.fill(x, span, 0)
                    total = v.widen(zero)
                    if is_backward:  # x is the softmax: out = x * (grad - sum(x * grad))
                        for p in range(start, stop):
                            ahead = perm[min(p + AHEAD, edges - 1)] if permuted else p + AHEAD
                            v.prefetch(x, base + ahead * width, span)
                            v.prefetch(grad, base + ahead * width, span)
                            at = base + (perm[p] if permuted else p) * width
                            total += v.widen(x[at, span] * grad[at, span])
                        dot = v.cast(total, zero)
                        for p in range(start, stop):
                            at = base + (perm[p] if permuted else p) * width
                            out[at, span] = x[at, span] * (grad[at, span] - dot)
                        continue

                    peak = v.fill(x, span, lowest)
                    for p in range(start, stop):
                        ahead = perm[min(p + AHEAD, edges - 1)] if permuted else p + AHEAD
                        v.prefetch(x, base + ahead * width, span)
                        if permuted and (is_softmax or is_log):
                            v.prefetch(out, base + ahead * width, span)
                        value = x[base + (perm[p] if permuted else p) * width, span]
                        peak = v.where(value > peak, value, peak)
                    shift = v.where(peak == lowest, zero, peak)  # a fully masked row sums to 0
                    for p in range(start, stop):
                        at = base + (perm[p] if permuted else p) * width
                        value = x[at, span]
                        gap = value - shift
                        if not (is_softmax or is_log):  # inf - inf, where logsumexp is inf
                            gap = v.where(value == shift, zero, gap)
                        term = v.exp_nonpositive(gap)
                        total += v.widen(term)
                        if parks:
                            out[at, span] = term
                    norm = v.cast(total, zero)
                    masked = norm == 0
                    if is_softmax:
                        scale = v.where(masked, zero, (zero + 1) / norm)
                        for p in range(start, stop):
                            at = base + (perm[p] if permuted else p) * width
                            term = out[at, span] if parks else v.exp_nonpositive(x[at, span] - shift)
                            out[at, span] = term * scale
                        continue
                    log_norm = v.where(masked, zero, v.log(norm + eps))
                    if is_log:
                        for p in range(start, stop):
                            at = base + (perm[p] if permuted else p) * width
                            out[at, span] = x[at, span] - shift - log_norm
                    else:
                        out[(batch * rows + row) * width, span] = peak + log_norm if stop > start else zero

    return loop


def softmax(csr: Csr, src: Tensor, mode: str, eps: float) -> Tensor:
    return _normalise(csr, src, None, mode, eps)


def softmax_backward(csr: Csr, out: Tensor, grad: Tensor) -> Tensor:
    return _normalise(csr, out, dense(grad), "backward", 0.0)


def _normalise(csr: Csr, x: Tensor, grad: Tensor | None, mode: str, eps: float) -> Tensor:
    (batches, edges, width), rows = x.shape, csr.ptr.shape[-1] - 1
    out = empty(x.dtype, batches, rows if mode == "logsumexp" else edges, width)
    if not csr.covers and mode != "logsumexp":
        out.fill_(-math.inf if mode == "log_softmax" else 0)
    if not out.numel() or not rows:
        return out
    x, dtype = dense(x), NAMES[x.dtype]
    tiling = plan(dtype, width, 1, 2)
    launch_balanced(
        _normalise_rows(dtype, NAMES[csr.ptr.dtype], tiling.tile, mode, csr.perm is not None),
        batches * key_count(rows, edges), 4 * width + 8,
        csr.ptr.data_ptr(), address(csr.perm), x.data_ptr(), address(grad), out.data_ptr(),
        bits_of(eps),
        rows, edges, rows + 1 if csr.ptr.shape[0] > 1 else 0, width, *tiling[3:],
    )  # fmt: skip
    return out
