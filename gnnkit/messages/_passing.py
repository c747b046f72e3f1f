"""`propagate` and `edgewise`."""

from typing import Any

from torch import Tensor

from gnnkit.base import check_choice
from gnnkit.graph import Graph, NodeCount

from ._call import run
from ._operands import Message, Operand, bind

REDUCTIONS = ("sum", "add", "mean", "max", "min")


def _stored(src: None, dst: None, edge: Any) -> Any:
    return edge


def propagate(
    graph: Graph | Tensor,
    message: Message,
    *,
    src: Operand = None,
    dst: Operand = None,
    edge: Operand = None,
    reduce: str = "sum",
    num_nodes: NodeCount | None = None,
    return_messages: bool = False,
) -> Any:
    """Compute a message on every edge and reduce each node's incoming ones: ``[num_dst, ...]``.

    A node with no incoming edge gets 0. For max and min, NaN propagates, and the first edge wins
    a tie and takes the whole gradient.

    Args:
        graph: A `Graph`, or a plain ``[2, E]`` tensor whose row 0 is the source.
        message: One of `fn`, or any function of ``(src, dst, edge)`` that returns one row an
            edge. It is called once. If it returns a tuple, each part is reduced, and the result is a tuple.
        src: A tensor or tuple of tensors with one row a source node.
        dst: The same for destination nodes.
        edge: The same for edges, in the caller's order.
        reduce: "sum", "mean", "max" or "min".
        num_nodes: For a plain tensor, the node count or ``(sources, destinations)``. By default
            it comes from `src` and `dst`.
        return_messages: Give ``(result, messages)``, as a layer that also updates its edges needs.
            A sum or a mean makes both in one pass.
    """
    check_choice("reduce", reduce, REDUCTIONS)
    graph = bind(graph, src, dst, edge, num_nodes)
    how = "sum" if reduce == "add" else reduce
    if not return_messages:
        return run(graph, how, (message,), (src, dst, edge))
    if how in ("max", "min"):
        messages = run(graph, "edgewise", (message,), (src, dst, edge))
        return run(graph, how, (_stored,), (None, None, messages)), messages
    return run(graph, how, (message,), (src, dst, edge), 0.0, True)


def edgewise(
    graph: Graph | Tensor,
    message: Message,
    *,
    src: Operand = None,
    dst: Operand = None,
    edge: Operand = None,
    num_nodes: NodeCount | None = None,
) -> Any:
    """Compute a message on every edge: ``[E, ...]``, in the caller's order.

    Arguments are as for `propagate`.
    """
    return run(bind(graph, src, dst, edge, num_nodes), "edgewise", (message,), (src, dst, edge))
