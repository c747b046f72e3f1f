"""`edge_softmax` and `attend`."""

from typing import Any

import torch
from torch import Tensor

from gnnkit import ops
from gnnkit.base import InputError, check_probability, check_tensor
from gnnkit.graph import Graph, NodeCount, check_edge_index
from gnnkit.ops import check_floating, editable
from gnnkit.runtime import annotate, reductions, softmax
from gnnkit.structure import End

from . import fn
from ._compiler import Tracer, fuse
from ._fused import builtin_operands, propagate_builtin
from ._operands import Message, Operand, bind, check_rows, check_sources, over_rows
from ._parts import on_part
from ._passing import evaluate, traced


def edge_softmax(graph: Graph | Tensor, scores: Tensor, *, num_nodes: NodeCount | None = None) -> Tensor:
    """The softmax of ``scores [E, ...]`` over each node's incoming edges, in the caller's order.

    If all of a node's scores are ``-inf``, its weights are 0. A plain edge_index needs no
    `num_nodes`, but with it the ids are checked and the layout is kept between calls.
    """
    check_tensor("scores", scores)
    check_floating("scores", scores)
    if num_nodes is None and not isinstance(graph, Graph):
        targets = check_edge_index(graph)[1]
        if scores.shape[:1] != targets.shape:
            raise InputError(f"scores has shape {list(scores.shape)}, but there are {len(targets)} edges")
        return ops.scatter_softmax(scores, targets, dim=0)
    graph = bind(graph, None, None, None, num_nodes)
    check_rows("scores", scores, graph.num_edges, "edges", graph)
    return editable(over_rows(softmax, graph._end, scores, "softmax", 0.0))


def attend(
    graph: Graph | Tensor,
    score: Message,
    value: Tensor | Message,
    *,
    src: Operand = None,
    dst: Operand = None,
    edge: Operand = None,
    dropout: float = 0.0,
    num_nodes: NodeCount | None = None,
) -> Tensor:
    """Sum each node's incoming values, weighted by the softmax of a score: ``[num_dst, H, F]``.

    The result has the dtype of the values. Other arguments are as for `propagate`.

    Args:
        score: A message that gives ``[E]`` or ``[E, H]``.
        value: A source-node tensor ``[num_src, H, F]``, or a second message that gives
            ``[E, H, F]``. With a score of shape ``[E]``, the head axis may be left out.
        dropout: The probability of dropping each weight. It always applies, so pass 0 outside
            training.
    """
    if value is fn.copy_src:
        value = builtin_operands("copy_src", src, dst, edge)[0]
    if not callable(value):
        check_tensor("value", value)
    graph = bind(graph, value if src is None and not callable(value) else src, dst, edge, num_nodes)
    end = graph._end
    check_probability("dropout", dropout)
    if not callable(value):
        check_sources("value", value, graph)
    if graph._parent is not None and graph._parent.exchanges:
        return on_part(attend, graph, score, value, src=src, dst=dst, edge=edge, dropout=dropout)
    reads = score, value, (src, dst, edge), dropout
    fused = fuse(end, "attend", lambda tracer: _traced(tracer, *reads), reads)
    if isinstance(fused, Tensor):
        return fused
    values = evaluate(end, value, src, dst, edge) if callable(value) else value
    check_floating("value", values)
    weights = attention_weights(end, evaluate(end, score, src, dst, edge), dropout).to(values.dtype)
    if weights.dim() == 2 and (values.dim() < 2 or weights.shape[1] not in (1, values.shape[1])):
        raise InputError(
            f"the score has shape {list(weights.shape)} and the value {list(values.shape)}; "
            "they must have the same number of heads on axis 1"
        )
    if callable(value):
        out = over_rows(reductions.reduce, end, fn.src_mul_edge(values, None, weights), "sum")
    else:
        operands = builtin_operands("src_mul_edge", values, None, weights)
        out = propagate_builtin(end, "src_mul_edge", operands, "sum")
    annotate(fused)
    return out


def _traced(tracer: Tracer, score: Message, value: Any, operands: Any, dropout: float) -> list[Tensor]:
    values = traced(tracer, value, *operands) if callable(value) else tracer.operand("src", value)
    scores = traced(tracer, score, *operands)
    if scores.dim() > min(2, values.dim()) or scores.shape[1:] not in ((), (1,), values.shape[1:2]):
        tracer.refuse("a score and a value that do not fit")
    if not dropout or not values.is_floating_point():
        return [scores, values]
    heads, dtype = scores.shape[1:], values.dtype
    options: Any = {"dtype": scores.dtype, "device": scores.device}

    def draw(edges: int) -> Tensor:
        """What dropout would draw for the weights, so that a seed gives one result on both routes."""
        return torch.nn.functional.dropout(torch.ones(edges, *heads, **options), dropout).to(dtype)

    return [scores, fn.src_mul_edge(values, None, tracer.stand_in(tracer.drawn(draw, heads, dtype)))]


def attention_weights(end: End, scores: Tensor, dropout: float) -> Tensor:
    check_probability("dropout", dropout)
    check_floating("the score", scores)
    if scores.dim() > 2:
        raise InputError(f"the score has shape {list(scores.shape)}; expected [E] or [E, H]")
    weights = over_rows(softmax, end, scores, "softmax", 0.0)
    return torch.nn.functional.dropout(weights, dropout) if dropout else weights
