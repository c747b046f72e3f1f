"""Features for nodes that have none."""

from typing import Any

import numpy
import torch

from gnnkit.base import InputError, describe
from gnnkit.graph import Data, Graph

from ._sides import SIDES, ends_of, joined_graph


def structural(graph: Graph) -> Any:
    """``[N, 4]``: 1, log(1 + in-degree), log(1 + out-degree), and the second's mean over neighbours.

    A bipartite graph gives a pair of those, as if each of its edges went both ways.
    """
    if graph.is_bipartite:
        return tuple(side.clone() for side in structural(joined_graph(graph)).tensor_split([graph.num_src]))
    source, destination = ends_of(graph)
    into, out = (numpy.bincount(end, minlength=graph.num_nodes) for end in (destination, source))
    level = numpy.log1p(into)
    around = numpy.bincount(destination, level[source], graph.num_nodes) / numpy.maximum(into, 1)
    columns = numpy.stack([numpy.ones_like(level), level, numpy.log1p(out), around], 1)
    return torch.from_numpy(columns).to(graph.device, torch.float32)


def features_by_side(data: Data) -> list[torch.Tensor]:
    """A bipartite graph's ``x``, with structural features for a side that has none."""
    sides = data.nodes.get("x", (None, None))
    if any(x is None for x in sides):
        sides = [made if x is None else x for x, made in zip(sides, structural(data.graph), strict=True)]
    for name, x in zip(SIDES, sides, strict=True):
        if not isinstance(x, torch.Tensor) or x.dim() != 2:
            raise InputError(f"x of the {name} is {describe(x)}; expected features [N, F], or None")
    return list(sides)


def remade(x: Any, graph: Graph) -> Any:
    """`x`, with those of `graph` in the place of any structural features that it starts with."""
    sides = x if graph.is_bipartite else (x,)
    found = list(map(_starts_with_degrees, sides))
    if not any(found):
        return x
    fresh = structural(graph) if graph.is_bipartite else (structural(graph),)
    sides = tuple(
        torch.cat([new.to(old), old.to_dense()[:, 4:]], 1) if is_stale else old
        for old, new, is_stale in zip(sides, fresh, found, strict=True)
    )
    return sides if graph.is_bipartite else sides[0]


def _starts_with_degrees(x: Any) -> bool:
    """They are known by their form, since a transform may have changed the graph that they came from."""
    if not (isinstance(x, torch.Tensor) and x.is_floating_point() and x.dim() == 2 and x.shape[1] >= 4):
        return False
    start = (x[:, :3] if x.layout is torch.strided else x.to_sparse_coo().narrow_copy(1, 0, 3)).to_dense()
    levels = start[:, 1:].detach().cpu().double()
    tolerance = max(torch.finfo(x.dtype).eps, 1e-6)
    are_counts = torch.allclose(levels.expm1().round().log1p(), levels, rtol=tolerance, atol=0)
    return bool((start[:, 0] == 1).all() and levels.any() and are_counts)
