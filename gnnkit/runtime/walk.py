"""Run a `Program` over the edges of one end, on either back end.

A kernel gives each node's edges to one thread, up to the back end's TASK_EDGES. The edges of a
*hub*, a node with more, go through the same kernel in blocks, and the blocks' results are merged
in order. So a hub is shared between threads, and no result depends on their number.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from gnnkit.compiler import Buffers, Program, Tasks, dtype_name
from gnnkit.kernels import REDUCTIONS, Csr
from gnnkit.structure import End


class Hubs(NamedTuple):
    nodes: Tensor
    is_real: Tensor | None  # a GPU cannot count its hubs without waiting, so it lists more nodes
    csr: Csr  # the blocks of each
    hub: Tensor  # of each block
    tasks: Tasks


def _may_count(tensor: Tensor) -> bool:
    return tensor.is_cpu


def _find_hubs(end: End, rows: Tasks, block: int) -> Hubs | None:
    degrees, is_exact = rows.last - rows.first, _may_count(rows.first)
    if is_exact:
        nodes = (degrees > block).nonzero().flatten()
    else:
        nodes = degrees.topk(min(end.size, end.length // block)).indices
    if not len(nodes):
        return None
    degrees = degrees[nodes].long()
    counts = torch.where(degrees > block, (degrees + block - 1) // block, 0)
    ptr = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    blocks = torch.arange(int(ptr[-1]) if is_exact else 2 * (end.length // block), device=ptr.device)
    hub = (torch.searchsorted(ptr, blocks, right=True) - 1).clamp(max=len(nodes) - 1)
    stop = rows.last[nodes[hub]].long()
    first = torch.minimum(rows.first[nodes[hub]] + (blocks - ptr[hub]) * block, stop)
    last = torch.where(blocks < ptr[-1], torch.minimum(first + block, stop), first)
    tasks = Tasks(*(t.to(rows.far.dtype) for t in (first, last, nodes[hub])), rows.far, rows.edge)  # type: ignore[call-arg]
    is_real = None if is_exact else (counts > 0).view(-1, 1, 1)
    return Hubs(nodes, is_real, Csr(ptr[None].to(rows.far.dtype), None, is_exact), hub, tasks)


def _layout(end: End, block: int) -> tuple[Tasks, Hubs | None]:
    ptr, perm, _ = end.csr()
    rows = Tasks(ptr[0, :-1], ptr[0, 1:], None, end.neighbours(), perm)
    return rows, _find_hubs(end, rows, block) if end.length > block else None


def _merge(backend: ModuleType, how: str, hubs: Hubs, parts: list[Tensor]) -> list[Tensor]:
    def reduce(part: Tensor, name: str = "sum", arg_dtype: torch.dtype | None = None) -> list[Tensor]:
        results = backend.segment(hubs.csr, part.flatten(1)[None], REDUCTIONS[name], arg_dtype)
        return [result.view(-1, *part.shape[1:]) for result in results if result is not None]

    if how == "sum":
        return [reduce(part)[0] for part in parts]
    if how != "softmax":
        best, block = reduce(parts[0], how, torch.int64)
        return [best, parts[1].gather(0, block.clamp(max=len(hubs.hub) - 1))]
    mean, peaks, norms = parts
    (peak,) = reduce(peaks, "max")
    weights = norms * (peaks - peak.masked_fill(peak == -math.inf, 0)[hubs.hub]).exp()
    (norm,) = reduce(weights)
    return [reduce(mean * weights)[0] / norm.masked_fill(norm == 0, 1), peak, norm]


def walk(
    backend: ModuleType, program: Program, end: End, inputs: Sequence[Tensor], numbers: Sequence[float]
) -> list[Tensor]:
    """The results for each node and then those for each edge, all ``[rows, heads, width]``."""
    block, device = backend.TASK_EDGES, end.edges.pairs.device
    rows, hubs = end.edges.cached(("tasks", end.side, block), lambda: _layout(end, block))
    dtypes = [getattr(torch, name) for name in program.row_dtypes(dtype_name(rows.far.dtype))]
    stored = [
        backend.allocate((end.length, program.heads, program.code[i].width), getattr(torch, dtype), device)
        for i, dtype in program.stored
    ]
    if not end.covers:
        stored = [tensor.zero_() for tensor in stored]

    def run(tasks: Tasks) -> list[Tensor]:
        shapes = [(tasks.first.numel(), program.heads, width) for width in program.row_widths()]
        results = [
            backend.allocate(shape, dtype, device) for shape, dtype in zip(shapes, dtypes, strict=True)
        ]
        backend.run_program(program, tasks, Buffers(inputs, numbers, results, stored))
        return results

    results = run(rows)
    if hubs is not None:
        for result, merged in zip(
            results, _merge(backend, program.reduction, hubs, run(hubs.tasks)), strict=True
        ):
            if hubs.is_real is not None:
                merged = torch.where(hubs.is_real, merged, result[hubs.nodes])
            result.index_copy_(0, hubs.nodes, merged)
    return [*results, *stored]
