"""`propagate` and `edgewise`."""

from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, check_choice, describe
from gnnkit.graph import Graph, NodeCount
from gnnkit.kernels import backend_for
from gnnkit.runtime import Step, active_plans, annotate, direct, record, reductions
from gnnkit.structure import End

from . import fn
from ._compiler import Tracer, fuse
from ._fused import builtin_name, builtin_operands, check_reducible, dot, propagate_builtin
from ._operands import Message, Operand, bind, over_rows
from ._parts import on_part

REDUCTIONS = ("sum", "add", "mean", "max", "min")


def propagate(
    graph: Graph | Tensor,
    message: Message,
    *,
    src: Operand = None,
    dst: Operand = None,
    edge: Operand = None,
    reduce: str = "sum",
    num_nodes: NodeCount | None = None,
) -> Tensor:
    """Compute a message on every edge and reduce each node's incoming ones: ``[num_dst, ...]``.

    A node with no incoming edge gets 0. For max and min, NaN propagates, and the first edge wins
    a tie and takes the whole gradient.

    Args:
        graph: A `Graph`, or a plain ``[2, E]`` tensor whose row 0 is the source.
        message: One of `fn`, or any function of ``(src, dst, edge)`` that returns one row an
            edge. gnnkit may trace or recompute it, so it must have no side effects.
        src: A tensor or tuple of tensors with one row a source node.
        dst: The same for destination nodes.
        edge: The same for edges, in the caller's order.
        reduce: "sum", "mean", "max" or "min".
        num_nodes: For a plain tensor, the node count or ``(sources, destinations)``. By default
            it comes from `src` and `dst`.
    """
    check_choice("reduce", reduce, REDUCTIONS)
    how = "sum" if reduce == "add" else reduce
    if dst is None and message is (fn.copy_src if edge is None else fn.src_mul_edge):
        graph, num_nodes = _looked_up(graph, src, dst, edge, num_nodes), None
        if _is_local(graph) and (out := direct.neighbours(graph._end, src, edge, how)) is not None:
            return out
    graph = bind(graph, src, dst, edge, num_nodes)
    if not _is_local(graph):
        return on_part(propagate, graph, message, src=src, dst=dst, edge=edge, reduce=reduce)
    end = graph._end
    if name := builtin_name(message):
        return propagate_builtin(end, name, builtin_operands(name, src, dst, edge), how)
    fused = _fused(end, how, message, src, dst, edge)
    if isinstance(fused, Tensor):
        return fused
    messages = evaluate(end, message, src, dst, edge)
    check_reducible(messages, how)
    out = over_rows(reductions.reduce, end, messages, how)
    annotate(fused)
    return out


def edgewise(
    graph: Graph | Tensor,
    message: Message,
    *,
    src: Operand = None,
    dst: Operand = None,
    edge: Operand = None,
    num_nodes: NodeCount | None = None,
) -> Tensor:
    """Compute a message on every edge: ``[E, ...]``, in the caller's order.

    Arguments are as for `propagate`.
    """
    if edge is None and message is fn.src_dot_dst:
        graph, num_nodes = _looked_up(graph, src, dst, edge, num_nodes), None
        if _is_local(graph) and (out := direct.dots(graph._end, src, dst)) is not None:
            return out
    graph = bind(graph, src, dst, edge, num_nodes)
    if not _is_local(graph):
        return on_part(edgewise, graph, message, src=src, dst=dst, edge=edge)
    end = graph._end
    if builtin_name(message):
        return evaluate(end, message, src, dst, edge)
    fused = _fused(end, "edgewise", message, src, dst, edge)
    if isinstance(fused, Tensor):
        return fused
    out = evaluate(end, message, src, dst, edge)
    if not torch.compiler.is_compiling() and active_plans():
        record(Step("edgewise", "scatter", backend_for(out).NAME, False, fused))
    return out


def _looked_up(graph: Any, src: Operand, dst: Operand, edge: Operand, num_nodes: NodeCount | None) -> Graph:
    """The graph, which the direct path checks against the operands by itself."""
    return graph if type(graph) is Graph and num_nodes is None else bind(graph, src, dst, edge, num_nodes)


def _is_local(graph: Graph) -> bool:
    return graph._parent is None or not graph._parent.exchanges


def _fused(end: End, how: str, *reads: Any) -> Tensor | str:
    return fuse(end, how, lambda tracer: [traced(tracer, *reads)], reads)


def traced(tracer: Tracer, message: Message, src: Operand, dst: Operand, edge: Operand) -> Any:
    return message(tracer.operand("src", src), tracer.operand("dst", dst), tracer.operand("edge", edge))


def _per_edge(end: End, operand: Operand) -> Any:
    if isinstance(operand, (tuple, list)):
        return tuple(_per_edge(end, part) for part in operand)
    return None if operand is None else over_rows(reductions.gather, end, operand)


def evaluate(end: End, message: Message, src: Operand, dst: Operand, edge: Operand) -> Tensor:
    """Gather the operands, which are already checked, and call `message` on them."""
    if not callable(message):
        raise InputTypeError(f"message is {describe(message)}; expected a function of (src, dst, edge)")
    if name := builtin_name(message):
        operands = builtin_operands(name, src, dst, edge)
        if name == "src_dot_dst":
            return dot(end, *operands)
        src, dst = src if "src" in name else None, dst if "dst" in name else None
    messages = message(_per_edge(end.other, src), _per_edge(end, dst), edge)
    if not isinstance(messages, Tensor) or messages.dim() == 0 or messages.shape[0] != end.length:
        raise InputError(
            f"a message must return a tensor with one row for each of the {end.length} edges, "
            f"but its result is {describe(messages)}"
        )
    return messages
