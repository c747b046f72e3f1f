"""Launch the kernel of a `Program`, which `templates` writes on first use."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.compiler import Buffers, Program, Tasks
from gnnkit.kernels.spec import bits_of

from . import tiling
from .compiler import generated
from .launch import NAMES, address, dense, launch_balanced
from .memory import empty

# A kernel's loops each walk a task's edges, which so stay in the second-level cache between them.
TASK_EDGES = 256
MOST_COLUMNS = 2**24


@generated
def _program(program: Program, index: str, permuted: bool, streams: bool, register: int) -> Any:
    from .templates import write_kernel

    return write_kernel(program, index, permuted, streams, register, TASK_EDGES)


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return empty(dtype, *shape)


def run_program(program: Program, tasks: Tasks, buffers: Buffers) -> None:
    inputs, outputs = [dense(tensor) for tensor in buffers.inputs], [*buffers.rows, *buffers.stored]
    count, edges = tasks.first.numel(), tasks.far.numel()
    streams = any(t.nbytes >= tiling.STREAMED_BYTES for t in outputs) and not any(
        t.data_ptr() % 64 for t in outputs
    )
    edges_each = TASK_EDGES if tasks.node is not None else edges // count + 4
    launch_balanced(
        _program(program, NAMES[tasks.far.dtype], tasks.edge is not None, streams, tiling.register_bytes()),
        count, edges_each * program.heads * sum(i.width + 1 for i in program.inputs),
        edges, *map(address, (*tasks, *inputs, *outputs)), *map(bits_of, buffers.numbers),
    )  # fmt: skip
