"""`edge_softmax` and `attend`."""

from torch import Tensor

from gnnkit import ops
from gnnkit.base import InputError, check_probability, check_tensor
from gnnkit.graph import Graph, NodeCount, check_edge_index
from gnnkit.ops import check_floating, editable
from gnnkit.runtime import softmax

from ._call import run
from ._operands import Message, Operand, bind, check_rows, check_sources, over_rows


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
    return editable(over_rows(softmax, graph._end, scores))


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
    check_probability("dropout", dropout)
    if callable(value):
        graph = bind(graph, src, dst, edge, num_nodes)
        return run(graph, "softmax", (score, value), (src, dst, edge), dropout)
    check_tensor("value", value)
    graph = bind(graph, value if src is None else src, dst, edge, num_nodes)
    check_sources("value", value, graph)
    return run(graph, "softmax", (score,), (src, dst, edge, value), dropout)
