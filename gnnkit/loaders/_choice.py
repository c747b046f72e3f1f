"""Choose a graph's sampler: `Source` for one node type and no times, and otherwise `TypedSource`."""

from typing import Any

import torch

from gnnkit.base import InputError
from gnnkit.graph import Data, Graph, HeteroData, converted
from gnnkit.storage import GraphStore
from gnnkit.transforms import as_data, features_by_side, joined, side_by_side, time_field

from ._source import Source
from ._typed_source import TypedSource


def source_of(
    data: Any, time: str | bool | None, has_seed_times: bool
) -> tuple[Source | TypedSource, Data | None]:
    """The source, and the original `Data` if it is bipartite, since the source joins its two sides."""
    if isinstance(data, TypedSource):  # so that several loaders sort the edges once
        return data, None
    data, sides = converted(data), None
    data = as_data(data) if isinstance(data, Graph) else data
    name = (
        time_field(data, time, has_seed_times) if isinstance(data, (Data, GraphStore, HeteroData)) else None
    )
    if isinstance(data, Data) and data.graph.is_bipartite:
        sides, x = data, side_by_side(*features_by_side(data)) if "x" in data.nodes else None
        data = joined(with_both_times(data, name), x)
    is_typed = isinstance(data, HeteroData) or name is not None
    return TypedSource(data, name) if is_typed else Source(data), sides


def for_both_directions(weights: Any, sides: Data | None) -> Any:
    """Sampling weights for a bipartite graph's edges, repeated for their reverses as an edge field is."""
    if sides is None or not isinstance(weights, torch.Tensor):
        return weights
    return torch.cat([weights, weights]) if weights.shape[:1] == (sides.graph.num_edges,) else weights


def with_both_times(data: Data, name: str | None) -> Data:
    """A side of a bipartite graph that has no times has always been there."""
    if name is None or name not in data.nodes:
        return data
    given = [times for times in data.nodes[name] if times is not None]
    if not given or not all(isinstance(times, torch.Tensor) for times in given):
        raise InputError(f"nodes[{name!r}] must have a tensor of times for one side or both")
    like, sizes = given[0], (data.graph.num_src, data.graph.num_dst)
    earliest = -torch.inf if like.is_floating_point() else torch.iinfo(like.dtype).min
    both = tuple(
        like.new_full((size,), earliest) if times is None else times.flatten()
        for times, size in zip(data.nodes[name], sizes, strict=True)
    )
    return data._with(data.graph, {**data.nodes, name: both}, data.edges, data.globals)
