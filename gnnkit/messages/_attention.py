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
    """Normalise scores with a softmax over the edges into each node.

    If all of a node's scores are `-inf`, its weights are 0. To normalise over outgoing edges instead, pass
    `graph.reverse()`.

    Args:
        graph: A `gk.Graph`, or a plain `[2, E]` tensor.
        scores: Floating-point `[E, ...]`, in the graph's edge order.
        num_nodes: The number of nodes, or `(sources, destinations)`, if `graph` is a plain tensor.
            Without it, the source ids are not checked and no layout is cached between calls.

    Returns:
        The weights, with the shape and order of `scores`.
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
    """Sum the values that arrive at each node, weighted by the softmax of a score.

    The score, softmax, dropout and sum run as one kernel. To see the weights themselves, call
    `gk.edge_softmax` on the result of `gk.edgewise`. `graph`, `src`, `dst`, `edge` and `num_nodes` are as in
    `gk.propagate`.

    ```python
    graph = gk.Graph(torch.randint(10, (2, 50)), 10)
    query, key, value = torch.randn(3, 10, 4, 8)  # each has 10 nodes, 4 heads and 8 features
    out = gk.attend(graph, gk.fn.src_dot_dst, value, src=key, dst=query)
    assert out.shape == (10, 4, 8)
    ```

    Args:
        score: A message function that returns `[E]` or `[E, H]`.
        value: The source nodes' values `[num_src, H, F]`, or a message function that returns `[E, H, F]`.
            With `[E]` scores, the H axis is optional. A tensor that is also `src` is read only once.
        dropout: The probability of dropping each weight. There is no training mode, so pass 0 when
            evaluating. The mask is the one that torch's dropout would give for the same seed.

    Returns:
        A tensor `[num_dst, H, F]` with the dtype of the values. A node with no incoming edge gets 0.
    """
    check_probability("dropout", dropout)
    if callable(value):
        graph = bind(graph, src, dst, edge, num_nodes)
        return run(graph, "softmax", (score, value), (src, dst, edge), dropout)
    check_tensor("value", value)
    graph = bind(graph, value if src is None else src, dst, edge, num_nodes)
    check_sources("value", value, graph)
    return run(graph, "softmax", (score,), (src, dst, edge, value), dropout)
