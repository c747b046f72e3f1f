"""Check the operands of a message against its graph, and reshape them for the runtime."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, check_device, check_tensor
from gnnkit.graph import Graph, NodeCount, as_graph
from gnnkit.structure import End, Groups

Operand = Tensor | tuple[Tensor | None, ...] | None
Message = Callable[[Any, Any, Any], Any]


def padded(tensor: Tensor, other: Tensor) -> Tensor:
    """`tensor` with axes of size 1 appended until it has as many as `other`."""
    missing = other.dim() - tensor.dim()
    return tensor.reshape(*tensor.shape, *[1] * missing) if missing > 0 else tensor


def over_rows(function: Any, groups: Groups, tensor: Tensor, *options: Any) -> Tensor:
    """Apply a function of ``[rows, F]`` to ``[rows, ...]``."""
    if tensor.dim() == 2:
        return function(groups, tensor, *options)
    features = tensor.shape[1:]
    out = function(groups, tensor.reshape(tensor.shape[0], math.prod(features)), *options)
    return out.reshape(out.shape[0], *features)


def sparser_ends(end: End) -> tuple[str, ...]:
    """The ends that have fewer nodes than there are edges."""
    sizes, edges = end.edges.sizes, end.length
    return ("src",) * (sizes[1 - end.side] < edges) + ("dst",) * (sizes[end.side] < edges)


def _tensors(name: str, operand: Any) -> list[tuple[str, Tensor]]:
    if isinstance(operand, (tuple, list)):
        named = [(f"{name}[{i}]", part) for i, part in enumerate(operand) if part is not None]
    else:
        named = [] if operand is None else [(name, operand)]
    for label, tensor in named:
        check_tensor(label, tensor)
        if tensor.dim() == 0:
            raise InputError(
                f"{label} has no axes; expected one row per node or edge. To use a scalar, let the message "
                "capture it"
            )
    return named


def check_rows(name: str, tensor: Tensor, rows: int, what: str, graph: Graph) -> None:
    if tensor.dim() == 0 or tensor.shape[0] != rows:
        raise InputError(f"{name} has shape {list(tensor.shape)}, but the graph has {rows} {what}")
    check_device(name, tensor, "the graph", graph.device)


def check_sources(name: str, tensor: Tensor, graph: Graph) -> None:
    if graph._parent is not None and graph._parent.exchanges:
        check_rows(name, tensor, graph.num_dst, "nodes in this part", graph)
    else:
        check_rows(name, tensor, graph.num_src, "source nodes", graph)


def bind(
    graph: Graph | Tensor, src: Operand, dst: Operand, edge: Operand, num_nodes: NodeCount | None
) -> Graph:
    """The graph, checked against the operands. A plain edge_index takes its node counts from them."""
    if type(graph) is Graph and num_nodes is None and graph._parent is None:
        # Most calls need none of the checks that name what is wrong, which a small graph would notice.
        edges, side = graph._end.edges, graph._end.side
        device = edges.pairs.device
        for operand, rows in ((src, edges.sizes[1 - side]), (dst, edges.sizes[side]), (edge, edges.length)):
            if operand is not None and not (
                type(operand) is Tensor
                and operand.ndim
                and operand.shape[0] == rows
                and operand.device == device
                and operand.layout is torch.strided
            ):
                break
        else:
            return graph
    return _checked(graph, src, dst, edge, num_nodes)


def _checked(
    graph: Graph | Tensor, src: Operand, dst: Operand, edge: Operand, num_nodes: NodeCount | None
) -> Graph:
    sources, targets = _tensors("src", src), _tensors("dst", dst)
    if num_nodes is None and not isinstance(graph, Graph) and (sources or targets):
        num_nodes = (sources or targets)[0][1].shape[0], (targets or sources)[0][1].shape[0]
    graph = as_graph(graph, num_nodes)
    for name, tensor in sources:
        check_sources(name, tensor, graph)
    for name, tensor in targets:
        check_rows(name, tensor, graph.num_dst, "destination nodes", graph)
    for name, tensor in _tensors("edge", edge):
        check_rows(name, tensor, graph.num_edges, "edges", graph)
    return graph
