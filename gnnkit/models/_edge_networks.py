"""What the models with an MLP on every edge share: those MLPs, and the checks of their input."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from gnnkit.base import InputError, check_tensor, describe
from gnnkit.graph import Graph
from gnnkit.layers import linear
from gnnkit.messages import check_rows

from ._activations import Activation, Options, activation
from ._base import one_node_set


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def activation_module(act: Activation, options: Options) -> nn.Module:
    found = activation(act, options)
    return found if isinstance(found, nn.Module) else _Function(found)


def perceptron(first: int, hidden: int, last: int, act: nn.Module, depth: int = 1) -> nn.Sequential:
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
        raise InputError(f"{name} takes several hops, but a block holds one; use sample.subgraph()")
    check_rows("x", x, graph.num_dst, "nodes", graph)
    return graph


def edge_input(model: nn.Module, graph: Graph, edge_attr: Any, width: int | None) -> Tensor | None:
    """``edge_attr`` as ``[E, width]``. A `width` of None allows none, and -1 allows any."""
    name = type(model).__name__
    if width is None:
        if edge_attr is not None:
            raise InputError(f"this {name} does not use edge features; build it with edge_dim=...")
        return None
    check_tensor("edge_attr", edge_attr)
    check_rows("edge_attr", edge_attr, graph.num_edges, "edges", graph)
    rows = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
    if rows.dim() != 2 or not rows.is_floating_point() or (width != -1 and rows.shape[1] != width):
        expected = "F" if width == -1 else width
        raise InputError(f"edge_attr is {describe(edge_attr)}; expected floating point [E, {expected}]")
    return rows
