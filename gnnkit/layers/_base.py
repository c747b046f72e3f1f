"""`MessagePassing`: the base class of every layer."""

import inspect
from typing import Any, NoReturn

from torch import Tensor

from gnnkit.base import InputError, InputTypeError, check_choice
from gnnkit.graph import Graph, NodeCount
from gnnkit.messages import Operand, bind, fn

from ._aggregation import AGGREGATIONS, Aggr, aggregate, checked_names
from ._guard import Guarded

_TRANSLATION = """{problem}. A message always takes src, dst and edge, in that order:

    PyG                                               gnnkit
    def message(self, x_j, x_i, edge_attr)            def message(self, src, dst, edge)
    self.propagate(edge_index, x=x, edge_attr=e)      self.propagate(graph, src=x, dst=x, edge=e)

x_j is src and x_i is dst. To pass several tensors in one role, use a tuple."""


def translation(problem: str) -> InputTypeError:
    return InputTypeError(_TRANSLATION.format(problem=problem))


def check_reversible(graph: Graph | Tensor) -> None:
    if isinstance(graph, Graph) and graph._parent is not None:
        raise InputError(
            "flow='target_to_source' needs each node's outgoing edges, but this graph was cut from a larger "
            "one and has only the incoming ones. Reverse the whole graph first, and leave flow out"
        )


class MessagePassing(Guarded):
    """The base class for a layer of your own.

    Define `message(self, src, dst, edge)`, and call `self.propagate` in `forward`. The message is fused with
    the aggregation, as in `gk.propagate`.

    ```python
    class Difference(gk.layers.MessagePassing):
        def message(self, src, dst, edge):
            return (src - dst).relu()

        def forward(self, x, graph):
            return self.propagate(graph, src=x, dst=x)
    ```

    Args:
        aggr: "sum" (or "add"), "mean", "max", "min", "var" or "std". A list of those concatenates their
            results on the last axis. The variance divides by the degree. As in PyG, "std" is 0 wherever the
            variance is at most 1e-5.
        node_dim: The axis of the nodes, which must be 0.

    Attributes:
        aggr: The aggregation that the layer was built with.
        message: The function of `(src, dst, edge)` that gives each edge's message. It is `fn.copy_src` by
            default. To choose another built-in, write `message = staticmethod(fn.src_mul_edge)`.

    Differences from PyG:
        - The arguments of `message` are matched by position, not by names such as `x_j` and `x_i`.
        - There are no `aggregate`, `update` or `message_and_aggregate` hooks. Do that work in `forward`.
        - A class in PyG's form raises an error that shows the translation, when it first propagates.
    """

    message: Any = staticmethod(fn.copy_src)
    aggr: Any
    _misuse = ""
    # What `aggr` may name, and whether it may be a list.
    _aggregations: tuple[str, ...] = AGGREGATIONS
    _takes_several = True

    def __init__(self, aggr: Aggr = "sum", *, flow: str = "source_to_target", node_dim: int = 0) -> None:
        super().__init__()
        if node_dim != 0:
            raise InputError(f"node_dim is {node_dim}; nodes lie on axis 0. Use x.movedim({node_dim}, 0)")
        if not isinstance(aggr, (list, tuple)):
            check_choice("aggr", aggr, self._aggregations)
        elif self._takes_several:
            aggr = checked_names("aggr", aggr, self._aggregations)
        else:
            raise InputError(f"aggr is {aggr!r}, but {type(self).__name__} takes one name, not a list")
        check_choice("flow", flow, ("source_to_target", "target_to_source"))
        self.aggr, self.flow = aggr, flow

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._misuse = ""
        method = inspect.getattr_static(cls, "message")
        if inspect.isfunction(method):
            code = method.__code__
            names = code.co_varnames[1 : code.co_argcount]
            is_variadic = code.co_flags & inspect.CO_VARARGS
            if not is_variadic and (len(names) < 3 or any(n.endswith(("_i", "_j")) for n in names)):
                cls._misuse = f"{cls.__name__}.message takes ({', '.join(names)})"
        for hook in ("aggregate", "update", "message_and_aggregate"):
            if hasattr(cls, hook) and not cls._misuse:
                cls._misuse = f"{cls.__name__}.{hook} would never be called; do its work in forward"

    def reset_parameters(self) -> None:
        """Initialise the weights again. This class has none, so a subclass that has some overrides it."""

    def __prepare_scriptable__(self) -> NoReturn:
        raise InputError("torch.jit.script supports gnnkit.ops only; use torch.export or torch.compile")

    def propagate(
        self,
        graph: Graph | Tensor,
        *,
        src: Operand = None,
        dst: Operand = None,
        edge: Operand = None,
        num_nodes: NodeCount | None = None,
        **unknown: Any,
    ) -> Tensor:
        """Call `gk.propagate` with this layer's `message`, `aggr` and `flow`.

        Args:
            graph: A `gk.Graph` or a `[2, E]` tensor.
            src: What the message reads at each edge's source: a tensor with a row for each node, or a tuple.
            dst: What it reads at each edge's destination.
            edge: What it reads on the edge itself, with a row for each edge.
            num_nodes: For a `[2, E]` tensor, the number of nodes, or a pair for a bipartite graph.
            **unknown: Any other keyword, such as PyG's `x=x`, is an error.

        Returns:
            The aggregated messages, with a row for each destination.
        """
        if unknown or self._misuse:
            raise translation(self._misuse or f"propagate got {', '.join(unknown)}")
        if self.flow == "target_to_source":
            check_reversible(graph)
            graph, num_nodes = bind(graph, dst, src, edge, num_nodes).reverse(), None
        return aggregate(
            graph, self.message, self.aggr, False, src=src, dst=dst, edge=edge, num_nodes=num_nodes
        )
