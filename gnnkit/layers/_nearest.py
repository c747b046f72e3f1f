"""The edges of the layers that find their own neighbours."""

from typing import Any

from torch import Tensor

from gnnkit.graph import Graph
from gnnkit.messages import graphs_of
from gnnkit.transforms import knn_graph


def nearest(points: Any, k: int, batch: Any) -> Graph:
    """An edge into each point from its `k` nearest, of which it may be one."""
    sources = points[0] if isinstance(points, tuple) and points else points
    if isinstance(sources, Tensor) and sources.dim():
        graphs_of(sources, 0, None, None, "size")  # like a pool, a search needs all of a graph's nodes here
    return knn_graph(points, k, batch, loop=True)
