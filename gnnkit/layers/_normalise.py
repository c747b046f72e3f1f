"""Symmetric degree normalisation of edge weights."""

from collections.abc import Callable

import torch
from torch import Tensor

from gnnkit.base import InputError, is_opaque, is_traced, refusing
from gnnkit.graph import Graph
from gnnkit.messages import edgewise, fn, propagate
from gnnkit.structure import first_offender

from ._convolution import Convolution
from ._edge_data import edge_weights
from ._formulas import zero_where
from ._loops import loop_weights, looped_data, with_self_loops
from ._samples import edge_counts, is_drawn_by_weight, rescaled_weights


def kept(graph: Graph, key: tuple[object, ...], build: Callable[[], Tensor]) -> Tensor:
    """A tensor that the structure alone determines, built once and kept on the graph."""
    end = graph._end
    if is_traced() or not end.checked:
        return build()
    return end.edges.cached((*key, end.side), build)


def normalised(
    graph: Graph, weight: Tensor | None, fill: float | None, dtype: torch.dtype
) -> tuple[Graph, Tensor]:
    """The graph, with loops of weight `fill` unless that is None, and its normalised weights."""
    looped = graph if fill is None else with_self_loops(graph)
    precise = torch.promote_types(dtype, torch.float32)

    def build() -> Tensor:
        if weight is None and fill in (None, 1.0):
            degree, weights = looped.in_degree().to(precise), None
        else:
            weights = torch.ones(graph.num_edges, device=graph.device) if weight is None else weight
            weights = weights.to(precise)
            if fill is not None:
                weights = looped_data(looped, weights, loop_weights(graph, weights, fill))
            degree = propagate(looped, fn.copy_edge, edge=weights)
            if weight is not None:
                degree = check_degree(degree)
        scale = inverse_root(degree).unsqueeze(1)
        norm = edgewise(looped, fn.src_dot_dst, src=scale, dst=scale)
        return (norm if weights is None else norm * weights).to(dtype)

    return looped, kept(graph, ("gcn", fill, dtype), build) if weight is None else build()


def _normalised_sample(
    graph: Graph, weight: Tensor | None, fill: float | None, dtype: torch.dtype, is_sum: bool
) -> tuple[Graph, Tensor]:
    """`normalised` by the degrees in the whole graph.

    Where k of a node's d edges were drawn, each counts d / k times, so that a sum is unbiased.
    """
    assert graph._parent is not None
    looped, size = graph if fill is None else with_self_loops(graph), graph.num_dst
    counts = graph._parent.degrees(None)
    sums = counts if weight is None else graph._parent.degrees(weight)
    own = sums.loops if fill is None else torch.where(counts.loops > 0, sums.last_loop, fill)
    degree = check_degree(sums.others + own)
    whole = counts.others + counts.loops if fill is None else counts.others
    precise = torch.promote_types(dtype, torch.float32)
    scale, own, whole = (t.to(graph.device, precise) for t in (inverse_root(degree), own, whole[:size]))
    drawn = looped.in_degree() - int(fill is not None)
    by_weight = is_sum and is_drawn_by_weight(graph, "sum")
    arriving = scale[:size] * (whole / drawn.clamp(min=1)) if is_sum and not by_weight else scale[:size]
    norm = edgewise(graph, fn.src_dot_dst, src=scale.unsqueeze(1), dst=arriving.unsqueeze(1))
    norm = norm if weight is None else norm * weight.to(precise)
    if by_weight:
        norm = norm * edge_counts(graph, whole if weight is None else None, precise, loops=fill is None)
    if fill is not None:
        norm = looped_data(looped, norm, (scale.square() * own)[:size])
    return looped, norm.to(dtype)


def inverse_root(degree: Tensor) -> Tensor:
    return zero_where(degree == 0, torch.rsqrt, degree)  # a node of degree 0 sends and receives nothing


class Diffusion(Convolution):
    """A layer built on the adjacency `A` of `GCNConv`: looped and normalised, unless told otherwise."""

    message = staticmethod(fn.src_mul_edge)

    def __init__(
        self, cached: bool, add_self_loops: bool | None, normalize: bool, aggr: str, flow: str
    ) -> None:
        super().__init__(aggr, flow=flow)
        if add_self_loops and not normalize:
            raise InputError("add_self_loops=True needs normalize=True; leave add_self_loops out")
        self.cached, self.normalize = cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops

    def _adjacency(
        self, graph: Graph, edge_weight: Tensor | None, dtype: torch.dtype, fill: float = 1.0
    ) -> tuple[Graph, Tensor | None]:
        """The edges of `A` and their weights, which are None if they are all 1."""
        weight = edge_weights(self, graph, edge_weight)
        loop = fill if self.add_self_loops else None
        if self.normalize and graph._is_sample:
            return _normalised_sample(graph, weight, loop, dtype, self.aggr in ("sum", "add"))
        if self.normalize:
            return normalised(graph, weight, loop, dtype)
        return graph, rescaled_weights(graph, weight, self.aggr, dtype)


def check_degree(degree: Tensor) -> Tensor:
    advice = "a negative degree has no square root. Change the weights, or turn normalisation off"
    if is_traced() or is_opaque(degree) or not degree.is_cpu:
        return refusing(degree, degree < 0, advice)
    if (degree < 0).any():
        raise InputError(f"with these edge weights, {first_offender('degree', degree, degree < 0)}: {advice}")
    return degree
