"""Softmax, log-softmax and logsumexp: reduce each row, then spread the result over its edges."""

import math

import triton.language as tl
from torch import Tensor

from gnnkit.kernels.spec import REDUCTIONS, Csr

from .launch import accumulator, dense, kernel, launch, vector_size
from .numbers import divide, load, store
from .rows import UNROLL, claim, follow, slot_count, split_lane
from .segment import reduce_rows

SOFTMAX, LOG_SOFTMAX, BACKWARD = (tl.constexpr(code) for code in range(3))


@kernel("ptr", "perm")
def _spread_rows(
    ptr: tl.tensor, perm: tl.tensor, x: tl.tensor, grad: tl.tensor, shifts: tl.tensor, norms: tl.tensor,
    out: tl.tensor, batches: tl.int64, rows: tl.int64, slots: tl.int64, ptr_stride: tl.int64,
    chunks: tl.int64, edges: tl.int64, has_perm: tl.int64, mode: tl.int64,
    VECTOR: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    batch, unit, chunk = split_lane(chunks, slots + rows, LANES)
    row, first, length, works = claim(ptr + batch * ptr_stride, unit, batch < batches, rows, slots)
    within = tl.arange(0, VECTOR)[None, :]
    at = (((batch * rows + row) * chunks + chunk) * VECTOR)[:, None] + within
    shift, norm = load(shifts + at, works[:, None]), load(norms + at, works[:, None])
    if mode != BACKWARD:
        # Subtracting 0 leaves a fully masked row at -inf. A row that holds +inf has no softmax.
        norm = tl.where(shift == float("inf"), float("nan"), norm)
        shift = tl.where(shift == -float("inf"), 0, shift)
    if mode == SOFTMAX:
        norm = divide(tl.zeros_like(norm) + 1, norm)
    done, longest = 0, tl.max(length, 0)
    while done < longest:
        for step in tl.static_range(UNROLL // 2):
            live = done + step < length
            item = follow(perm, first + done + step, live, has_perm)
            place = (((batch * edges + item) * chunks + chunk) * VECTOR)[:, None] + within
            value = load(x + place, live[:, None])
            if mode == SOFTMAX:
                value = tl.exp(value - shift) * norm
            elif mode == LOG_SOFTMAX:
                value = value - shift - norm
            else:
                value = value * (load(grad + place, live[:, None]) - shift)
            store(out + place, value, live[:, None])
        done += UNROLL // 2


def _spread(csr: Csr, x: Tensor, grad: Tensor, shifts: Tensor, norms: Tensor, mode: int) -> Tensor:
    (batches, edges, width), rows, ptr = x.shape, csr.ptr.shape[1] - 1, csr.ptr
    out = x.new_empty(x.shape)
    if not csr.covers:
        out.fill_(-math.inf if mode == LOG_SOFTMAX.value else 0)
    vector, slots = vector_size(x, width), slot_count(edges)
    launch(
        _spread_rows, batches * (slots + rows) * (width // vector),
        ptr, ptr if csr.perm is None else csr.perm, x, grad, shifts, norms, out,
        batches, rows, slots, rows + 1 if ptr.shape[0] > 1 else 0, width // vector, edges,
        int(csr.perm is not None), mode, VECTOR=vector,
    )  # fmt: skip
    return out


def softmax(csr: Csr, src: Tensor, mode: str, eps: float) -> Tensor:
    src = dense(src)
    peaks, norms = reduce_rows(csr.ptr, csr.perm, src, src.shape, None)
    if mode == "softmax":
        return _spread(csr, src, src, peaks, norms, SOFTMAX.value)
    logs = (norms + eps).log_()
    if mode == "log_softmax":
        return _spread(csr, src, src, peaks, logs, LOG_SOFTMAX.value)
    return (peaks + logs).masked_fill_(norms == 0, 0).to(src.dtype)


def softmax_backward(csr: Csr, out: Tensor, grad: Tensor) -> Tensor:
    out, grad = dense(out), dense(grad)
    # The gradient is a difference from these sums, so they must not be rounded to a half type.
    real = accumulator(out.dtype)
    dots = reduce_rows(
        csr.ptr, csr.perm, out.to(real), out.shape, REDUCTIONS["sum"], grad.to(real), csr.perm
    )[0]
    return _spread(csr, out, grad, dots, dots, BACKWARD.value)
