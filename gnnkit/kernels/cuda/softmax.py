"""Softmax, log-softmax and logsumexp, as two programs: one reduces each row, and one writes its edges."""

import functools
import math

import torch
from torch import Tensor

from gnnkit.base import KERNEL_DTYPES
from gnnkit.compiler import Input, Instruction, Program
from gnnkit.kernels.spec import Csr

from .generated import Launcher
from .launch import accumulator, dense

# The operands for edges and for rows, the instructions that follow them, and what is done with the last.
_PROGRAMS: dict[str, tuple[int, int, list[tuple[str, tuple[int, ...]]], str]] = {
    "peaks": (1, 0, [], "softmax"),
    "greatest": (1, 0, [], "max"),
    "ones": (1, 0, [("le", (0, 0)), ("eq", (1, 1))], ""),
    "dots": (2, 0, [("mul", (0, 1))], "sum"),
    "backward": (2, 1, [("sub", (1, 2)), ("mul", (0, 3))], ""),
    "log_softmax": (1, 2, [("sub", (0, 1)), ("sub", (3, 2))], ""),
    # A row that is all -inf sums to 0, and its weights are 0.
    "softmax": (1, 2, [("sub", (0, 1)), ("exp", (3,)), ("div", (4, 2)), ("where", (2, 5, 2))], ""),
}


@functools.lru_cache(maxsize=1024)
def _launcher(name: str, dtype: torch.dtype, width: int) -> Launcher:
    edges, rows, steps, reduction = _PROGRAMS[name]
    given, real = KERNEL_DTYPES[dtype], KERNEL_DTYPES[accumulator(dtype)]
    inputs = (Input("edge", given, width),) * edges + (Input("near", real, width),) * rows
    code = [Instruction("input", (), width, slot) for slot in range(len(inputs))]
    code += [Instruction(op, args, width) for op, args in steps]
    last = len(code) - 1
    results = ((last,), (real,) * (1 + (name == "peaks"))) if reduction else ((), (), ((last, given),))
    return Launcher(Program(real, 1, inputs, tuple(code), reduction or "sum", *results), [(width,)] * 2)


def _run(name: str, csr: Csr, x: Tensor, *others: Tensor) -> list[Tensor]:
    *batch, edges, width = x.shape
    sizes, *layout = csr.walk(edges)
    return _launcher(name, x.dtype, width).bind(sizes, tuple(batch))(*layout, [x, *others], ())


def softmax(csr: Csr, src: Tensor, mode: str, eps: float) -> Tensor:
    src = dense(src)
    peaks, norms = _run("peaks", csr, src)
    if mode == "softmax":
        return _run(mode, csr, src, peaks, norms)[0]
    logs, is_masked = (norms + eps).log_(), norms == 0
    if mode == "log_softmax":
        shifts = peaks.masked_fill_(is_masked, 0), logs.masked_fill_(is_masked, 0)
        (out,) = _run(mode, csr, src, *shifts)
        return out if csr.covers else out.masked_fill_(_run("ones", csr, src)[0] == 0, -math.inf)
    # An infinite peak is the result, unless there is a NaN or no item at all.
    return torch.where(peaks.isinf(), _run("greatest", csr, src)[0], peaks + logs).to(src.dtype)


def softmax_backward(csr: Csr, out: Tensor, grad: Tensor) -> Tensor:
    out, grad = dense(out), dense(grad)
    return _run("backward", csr, out, grad, *_run("dots", csr, out, grad))[0]
