"""Dot products of ``[rows, H, C]`` floats, head by head, as generated kernels."""

import functools
from types import ModuleType

import torch
from torch import Tensor

from gnnkit.compiler import Buffers, Input, Instruction, Program, Tasks, dtype_name
from gnnkit.structure import End

from .walk import walk


@functools.lru_cache(maxsize=256)
def _program(far: torch.dtype, near: torch.dtype, out: torch.dtype, heads: int, width: int) -> Program:
    inputs = Input("far", dtype_name(far), width), Input("near", dtype_name(near), width)
    code = [Instruction("input", (), width, slot) for slot in (0, 1)] + [Instruction("mul", (0, 1), width)]
    code += [Instruction("sum", (2,), 1)] * (width > 1)
    real = dtype_name(torch.promote_types(out, torch.float32))
    return Program(real, heads, inputs, tuple(code), "sum", (), ((len(code) - 1, dtype_name(out)),))


def edge_dots(backend: ModuleType, end: End, far: Tensor, near: Tensor) -> Tensor:
    """``[E, H]``, from `far` at each edge's other end and `near` at `end`."""
    (_, heads, width), most = far.shape, backend.MOST_COLUMNS
    if not end.length * heads * width:
        return far.new_zeros(end.length, heads)
    if width <= most:
        program = _program(far.dtype, far.dtype, far.dtype, heads, width)
        return walk(backend, program, end, [far, near], ())[0].resize_(end.length, heads)
    real = torch.promote_types(far.dtype, torch.float32)
    parts = zip(far.to(real).split(most, 2), near.to(real).split(most, 2), strict=True)
    return torch.stack([edge_dots(backend, end, *pair) for pair in parts]).sum(0).to(far.dtype)


def row_dots(backend: ModuleType, a: Tensor, b: Tensor) -> Tensor:
    """``[rows, H, 1]`` in the dtype of `a`. Each row is taken for a node with one edge, to itself."""
    rows, heads, width = a.shape
    ids, out = torch.arange(rows + 1, device=a.device), a.new_empty(rows, heads, 1)
    tasks = Tasks(ids[:-1], ids[1:], None, ids[:-1], None)
    backend.run_program(
        _program(a.dtype, b.dtype, a.dtype, heads, width), tasks, Buffers([a, b], (), (), [out])
    )
    return out
