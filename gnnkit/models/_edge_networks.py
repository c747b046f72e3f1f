"""What the models with an MLP on every edge share: those MLPs, and the checks of their input."""

import copy

from torch import Tensor, nn

from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.layers import linear
from gnnkit.messages import check_rows

from ._base import one_node_set


def plain_mlp(first: int, hidden: int, last: int, act: nn.Module, depth: int = 1) -> nn.Sequential:
    """An MLP with `depth` hidden layers. Unlike `MLP`, it lets a message be recorded only once."""
    parts = nn.Sequential()
    for layer in range(depth):
        parts.extend([linear(hidden if layer else first, hidden), copy.deepcopy(act)])
    return parts.append(linear(hidden, last))


def graph_for(model: nn.Module, x: Tensor, edge_index: Graph | Tensor) -> Graph:
    """The graph that has a node for each row of `x`."""
    graph, name = one_node_set(model, x, edge_index), type(model).__name__
    if x.dim() != 2:
        raise InputError(f"x has shape {list(x.shape)}; {name} takes [N, F]")
    if graph._narrows:
        raise InputError(f"{name} takes several hops, but a sampled block has one; use sample.subgraph()")
    check_rows("x", x, graph.num_dst, "nodes", graph)
    return graph
