"""`propagate` and `edgewise`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gnnkit.base import check_choice
from gnnkit.graph import Graph, NodeCount

from ._call import run
from ._operands import Message, Operand, bind

REDUCTIONS = ("sum", "add", "mean", "max", "min")
_CHOICES = (*REDUCTIONS, "var")


def _name(reduce: Any) -> str:
    check_choice("reduce", reduce, _CHOICES)
    return "sum" if reduce == "add" else reduce


def _stored(src: None, dst: None, edge: Any) -> Any:
    return edge


def propagate(
    graph: Graph | Tensor,
    message: Message,
    *,
    src: Operand = None,
    dst: Operand = None,
    edge: Operand = None,
    reduce: str | Sequence[str] = "sum",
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
        reduce: "sum", "mean", "max", "min" or "var", the mean squared distance from the mean. A list
            of those gives a tuple, from one call of the message.
        num_nodes: For a plain tensor, the node count or ``(sources, destinations)``. By default
            it comes from `src` and `dst`.
        return_messages: Give ``(result, messages)``, as a layer that also updates its edges needs.
            A sum or a mean makes both in one pass.
    """
    if isinstance(reduce, (list, tuple)) and len(reduce) == 1:
        options: Any = {"src": src, "dst": dst, "edge": edge, "return_messages": return_messages}
        out = propagate(graph, message, reduce=reduce[0], num_nodes=num_nodes, **options)
        return ((out[0],), out[1]) if return_messages else (out,)
    how = (
        "+".join([_name(name) for name in reduce])
        if reduce and isinstance(reduce, (list, tuple))
        else _name(reduce)
    )
    graph = bind(graph, src, dst, edge, num_nodes)
    if not return_messages:
        return run(graph, how, (message,), (src, dst, edge))
    if how in ("sum", "mean"):
        return run(graph, how, (message,), (src, dst, edge), 0.0, True)
    messages = run(graph, "edgewise", (message,), (src, dst, edge))
    return run(graph, how, (_stored,), (None, None, messages)), messages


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
