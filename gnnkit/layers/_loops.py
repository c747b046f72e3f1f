"""Self-loops as the layers add them: a graph's own loops give way to exactly one on each node."""

import torch
from torch import Tensor

from gnnkit.graph import Graph, wrap
from gnnkit.messages import over_rows
from gnnkit.runtime import gather, item_index, origin, reduce
from gnnkit.structure import End, deferred, of_partial


def _end_of(graph: Graph) -> End:
    """A compiler is not told how many loops a sample has, or it would compile again as that changes."""
    end = graph._end
    if graph._is_sample and torch.compiler.is_compiling():
        return End(deferred(end.edges.pairs, end.edges.sizes), end.side)
    return end


def with_self_loops(graph: Graph) -> Graph:
    """The looped graph, sorted by destination and kept on `graph`."""
    return wrap(_end_of(graph).with_self_loops(), False, graph._parent, graph._is_block)


def looped_data(looped: Graph, edge_data: Tensor, loop_data: Tensor) -> Tensor:
    """Data for the old edges and for each node's loop, in the looped graph's order."""
    both = torch.cat([edge_data, loop_data])
    return over_rows(gather, of_partial(origin(looped._end).view(1, -1, 1), both.shape[0], 1), both)


def loops_last(looped: Graph) -> Tensor:
    """The order of the looped graph's edges that lists the old ones as given, then the loops."""
    order = origin(looped._end).argsort()
    return order if looped._end.covers else order[item_index(looped._end).flatten()[order] < looped.num_dst]


def reduce_incoming(graph: Graph, edge_data: Tensor, name: str, loops: bool) -> Tensor:
    """Reduce the data of only the self-loops, or only the other edges, onto each node."""
    if not loops and _end_of(graph).edges.num_loops == 0:
        return over_rows(reduce, graph._end, edge_data, name)
    src, dst = graph.edge_index
    index = torch.where((src == dst) == loops, dst, graph.num_dst).view(1, -1, 1)
    return over_rows(reduce, of_partial(index, graph.num_dst, graph.num_edges), edge_data, name)


def loop_weights(graph: Graph, weight: Tensor, fill: float) -> Tensor:
    """The weight of each node's own loop (the last, if it has several), or else `fill`."""
    if _end_of(graph).edges.num_loops == 0:
        return weight.new_full((graph.num_dst,), fill)
    positions = torch.arange(1, graph.num_edges + 1, device=weight.device)
    last = reduce_incoming(graph, positions, "max", loops=True)
    return torch.cat([weight.new_full((1,), fill), weight]).index_select(0, last)
