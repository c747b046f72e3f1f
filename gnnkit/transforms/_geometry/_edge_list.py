"""From each destination's run of sources to a `Graph`."""

from typing import Any

import numpy
import torch

from gnnkit.graph import Graph, NodeCount, wrap
from gnnkit.kernels import cpu_backend, index_dtype
from gnnkit.structure import Edges, End, adopt

from ._problem import Found


def graph_of(found: Found, size: NodeCount, device: torch.device) -> Graph:
    runs = found.sources, found.starts, found.counts
    return written(cpu_backend().geometry.run, runs, size).to(device)


def written(launch: Any, runs: tuple[Any, Any, Any], size: NodeCount) -> Graph:
    """The kernel that writes the edges also learns what `Graph` would, so they need no check and no copy.

    `runs` are the sources, starts and counts of a `Found`, in the form that `launch` takes.
    """
    if torch.is_inference_mode_enabled():  # a backward pass may need this graph later
        with torch.inference_mode(False):
            return written(launch, runs, size)
    sizes = size if isinstance(size, tuple) else (size, size)
    write = cpu_backend().geometry.write_edges
    length = launch(write("int32"), sizes[1], None, *runs, 0, 0)[4]
    dtype = "int32" if index_dtype(length + max(sizes)) is torch.int32 else "int64"
    pairs = torch.from_numpy(numpy.empty((2, length), dtype))
    results = launch(write(dtype), sizes[1], None, *runs, pairs.data_ptr(), length, 0, 0)
    edges = Edges(pairs, sizes, True, (not results[6], True), results[5])
    return wrap(End(adopt(edges), 1), sizes is size)
