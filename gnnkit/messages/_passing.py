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
    """Compute a message on every edge, and reduce the messages that arrive at each node.

    The result is what gathering, calling `message` and scattering would give in plain torch, with derivatives
    of any order. It runs as one fused kernel where it can; `gk.fn` lists what fuses.

    ```python
    graph, x = gk.Graph([[0, 2], [1, 1]], 3), torch.tensor([[1.0], [10.0], [100.0]])
    out = gk.propagate(graph, lambda src, dst, edge: (src - dst).abs(), src=x, dst=x, reduce="max")
    assert out.tolist() == [[0], [90], [0]]
    ```

    - A node with no incoming edge gets 0 from every reduction.
    - In max and min, the earliest edge wins a tie and receives the whole gradient.
    - NaN spreads through every reduction, including max and min (unlike in `gk.ops`). Infinities are
      ordinary values.
    - Integer messages allow sum, max and min. Complex messages allow sum and mean.

    Args:
        graph: A `gk.Graph`, or a plain `[2, E]` tensor with the sources in row 0. A tensor's sorted
            layouts are cached while it lives. Each call compares its contents with a cached copy, so any
            edit is noticed, even one through NumPy.
        message: A built-in from `gk.fn`, or any function of `(src, dst, edge)` that returns one row per
            edge. It is called once. If it returns a tuple, each part is reduced and the result is a tuple.
        src: A tensor, or a tuple of tensors, with one row per source node. `message` receives the row of
            each edge's source.
        dst: The same for destination nodes.
        edge: A tensor, or a tuple of tensors, with one row per edge, in the graph's edge order.
        reduce: `"sum"` (or `"add"`), `"mean"`, `"max"`, `"min"` or `"var"`, the mean squared distance from
            the mean. A list of these gives a tuple of results from one call of `message`. For a list or
            `"var"`, the message must return one floating-point tensor.
        num_nodes: The number of nodes, or `(sources, destinations)`, if `graph` is a plain tensor. By
            default these are the row counts of `src` and `dst`, and if only one is given it sets both.
            The largest node id is never used.
        return_messages: Also return the messages, as a layer that updates its edges needs. A sum or a
            mean computes both in one pass.

    Returns:
        The reduced messages `[num_dst, ...]`, or with `return_messages` the pair `(result, messages)`.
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
    """Compute a message on every edge, without reducing it.

    `graph`, `message`, `src`, `dst`, `edge` and `num_nodes` are as in `gk.propagate`.

    ```python
    graph, x = gk.Graph([[0, 2], [1, 1]], 3), torch.tensor([[1.0], [10.0], [100.0]])
    assert gk.edgewise(graph, gk.fn.src_dot_dst, src=x, dst=x).tolist() == [10, 1000]
    ```

    Returns:
        The messages `[E, ...]` in the graph's edge order, or a tuple of them if `message` returns one.
    """
    return run(bind(graph, src, dst, edge, num_nodes), "edgewise", (message,), (src, dst, edge))
