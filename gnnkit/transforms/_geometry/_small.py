"""The usual batch of molecules, which takes less time to search than to describe in NumPy arrays.

It goes to the same kernels, by address. Anything unusual or wrong is left to the general path.
"""

from typing import Any

import numpy
import torch

from gnnkit.base import is_opaque, is_traced
from gnnkit.graph import Graph
from gnnkit.kernels import cpu_backend

from ._edge_list import written
from ._inputs import LARGEST
from ._search import is_one_scan

_NAMES = {torch.float32: "float32", torch.float64: "float64"}
_MOST_VALUES = 1 << 15  # beyond this the saving is too small to risk reading the points twice


def _address(tensor: Any, dims: int) -> int:
    """Of values that lie plainly in the CPU's memory, and otherwise 0."""
    if is_opaque(tensor) or not tensor.is_cpu or tensor.layout is not torch.strided or tensor.dim() != dims:
        return 0
    return tensor.data_ptr() if tensor.is_contiguous() and not tensor.is_neg() else 0


def small_graph(x: Any, batch: Any, r: float, k: int | None, loop: bool) -> Graph | None:
    if k == 0 or is_traced() or not (given := _address(x, 2)) or not (dtype := _NAMES.get(x.dtype)):
        return None
    (size, width), owners = x.shape, 0 if batch is None else _address(batch, 1)
    if batch is not None and not (owners and batch.dtype is torch.int64 and batch.numel() == size):
        return None
    if not 0 < size * width <= _MOST_VALUES:
        return None
    loops, block, step = cpu_backend().geometry, numpy.empty(2 + (5 + width) * size), 8 * size
    block[0], block[1] = LARGEST, r
    bound = loops.address_of(block)
    reaches, rows, starts, counts, points = range(bound + 8, bound + 8 + 5 * step, step)
    ptr, launch = points + width * step, loops.launch
    read = launch(
        loops.read_batch(dtype), size, None, given, owners, width, bound, reaches, points, rows, ptr, 0, 0
    )
    graphs, largest = read[8], read[9]
    if not graphs or not is_one_scan(size, largest, width, k, False):
        return None
    room = min(largest, k or largest)
    results = numpy.empty((2 if k else 1) * size * room)
    kept = loops.address_of(results)
    launch(
        loops.choose(loops.fixed_width(width), False, k is not None, False, False), size, 4 * width * largest,
        points, points, width, ptr, graphs, ptr, ptr + 8, reaches, rows, not loop, k or 0, rows,
        0, 0, 0, 0, 0, room, starts, counts, kept, kept + room * step, 0, 0, 0, 0, 0,
    )  # fmt: skip
    return written(launch, (kept, starts, counts), size)
