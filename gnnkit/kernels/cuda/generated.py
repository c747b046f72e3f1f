"""Launch the kernel of a `Program`, which `templates` writes on first use."""

import functools
import hashlib
import linecache
from collections.abc import Sequence
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from gnnkit.compiler import Buffers, Program, Tasks
from gnnkit.kernels.spec import bits_of

from . import numbers, rows
from .launch import WARPS, dense, kernel, launch
from .templates import padded, source

TASK_EDGES = rows.BLOCK.value
# A head's columns stay in the registers of one program.
MOST_COLUMNS = 2048


@functools.cache
def _kernel(program: Program, count: int) -> Any:
    text = source(program, count, TASK_EDGES)
    # Triton reads a kernel's source back through linecache, and keys its disk cache on it.
    name = f"<gnnkit program {hashlib.sha256(text.encode()).hexdigest()[:24]}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    helpers = {name: getattr(numbers, name) for name in ("load", "store", "divide", "square_root", "expm1")}
    scope = {"__name__": __name__, "tl": tl, "follow": rows.follow, **helpers}
    exec(compile(text, name, "exec"), scope)
    return kernel("firsts", "lasts", "nodes", "fars", "ids")(scope["program"])


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


def run_program(program: Program, tasks: Tasks, buffers: Buffers) -> None:
    inputs = [dense(t).view(torch.uint8) if t.dtype is torch.bool else dense(t) for t in buffers.inputs]
    columns, count = padded(max(step.width for step in program.code)), len(tasks.first)
    own = 2 if program.real == "float64" else 4  # the columns of a thread: 16 bytes
    warps = max(WARPS, min(16, columns // (32 * own)))
    launch(
        _kernel(program, len(buffers.numbers)), count * program.heads,
        *(tasks.far if array is None else array for array in tasks), *inputs, *buffers.rows, *buffers.stored,
        *map(bits_of, buffers.numbers), count, int(tasks.node is not None), int(tasks.edge is not None),
        per_thread=max(min(1, own / columns), 1 / (32 * WARPS)), num_warps=warps,
        enable_fp_fusion=False,  # so that the backward pass finds the values of the forward one
    )  # fmt: skip
