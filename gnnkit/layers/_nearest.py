"""The edges of the layers that find their own neighbours."""

from typing import Any

from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.messages import held
from gnnkit.transforms import knn_graph


def nearest(points: Any, k: int, batch: Any) -> Graph:
    """An edge into each point from its `k` nearest, of which it may be one."""
    sources = points[0] if isinstance(points, tuple) and points else points
    if held and isinstance(sources, Tensor) and any(sources.shape[:1] == (own,) for own, _ in held):
        raise InputError(
            f"these are the {len(sources)} nodes of this process's part, so a search would miss the other "
            "parts. Build the knn_graph first, and partition that"
        )
    return knn_graph(points, k, batch, loop=True)
