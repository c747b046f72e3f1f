"""The base class of the built-in layers."""

from typing import Any

from torch import Tensor, nn

from gnnkit.base import InputError, InputTypeError, check_device, describe
from gnnkit.graph import Graph, as_graph, whole
from gnnkit.messages import REDUCTIONS, Operand, fn

from ._aggregation import AGGREGATIONS, Aggr, aggregate, names_in, side_by_side
from ._base import MessagePassing, check_reversible, translation
from ._linear import add_bias, sum_of_maps
from ._parameters import reset
from ._samples import is_drawn_by_weight, rescaled_weights
from ._sparse import as_dense, first_rows, is_sparse

Features = Tensor | tuple[Tensor, Tensor | None]
Size = tuple[int | None, int | None] | None


def own_rows(graph: Graph, x: Tensor) -> Tensor:
    """The destinations' rows of `x [..., N, F]`, which are all of them except on a sampled block."""
    return first_rows(x, -2, graph.num_dst) if graph._narrows else x


class Convolution(MessagePassing):
    """What the built-in layers share: reading `(x, graph, size)` in all of their forms."""

    _calls_message = True
    _aggregations: tuple[str, ...] = REDUCTIONS
    _takes_several = False
    _input = "x"  # what errors call the node features that are bound

    def reset_parameters(self) -> None:
        """Initialise the weights again."""
        reset(self)

    def _bind(self, x: Any, graph: Graph | Tensor, size: Size) -> tuple[Graph, Tensor, Tensor | None]:
        """The graph, pointing the way messages flow, and the source and destination features."""
        if type(graph) is Graph and type(x) is Tensor and size is None and self._is_usual(x, graph):
            return graph, x, x
        is_pair, own = isinstance(x, (tuple, list)), self._input
        if self._misuse:
            raise translation(self._misuse)
        if not self._calls_message and self.message is not fn.copy_src:
            raise InputTypeError(
                f"{type(self).__name__}.message would never be called; subclass MessagePassing instead"
            )
        if is_pair and len(x) != 2:
            raise InputError(f"{own} has {len(x)} parts; expected a tensor or ({own}_src, {own}_dst)")
        if not is_pair and isinstance(graph, Graph) and graph.is_bipartite:
            without = " or (x_src, None)" if own == "x" else ""
            raise InputError(f"the graph is bipartite, so {own} must be ({own}_src, {own}_dst){without}")
        x_src, x_dst = x if is_pair else (x, x)
        sides = [(f"{own}[0]", x_src), (f"{own}[1]", x_dst)] if is_pair else [(own, x), (own, x)]
        counts = self._node_counts(sides, size)
        is_reversed = self.flow == "target_to_source"
        if is_reversed and is_pair:
            raise InputError("flow='target_to_source' takes no pair of features; use graph.reverse() instead")
        if is_reversed:
            check_reversible(graph)
        if isinstance(graph, Graph) and graph._narrows and not is_pair:
            if counts[0] != graph.num_src:
                raise InputError(
                    f"{own} is for {counts[0]} nodes, but the block has {graph.num_src} sources. Blocks go "
                    "to the layers in order, and the first takes a row for each of sample.input_ids"
                )
            counts[1], x_dst = graph.num_dst, own_rows(graph, x_src)
        elif not isinstance(graph, Graph):
            pair: Any = (counts[0], counts[0] if counts[1] is None else counts[1])
            graph = as_graph(graph, pair if is_pair else pair[0])
        for side, rows in enumerate((graph._source_rows, graph.num_dst)):
            name, features = sides[side]
            if counts[side] is not None and counts[side] != rows:
                what = ("source nodes", "destination nodes")[side] if is_pair else "nodes"
                raise InputError(f"{name} is for {counts[side]} nodes, but the graph has {rows} {what}")
            if features is not None:
                check_device(name, features, "the graph", graph.device)
        whole(graph).check_layouts(x_src, x_dst)
        return graph.reverse() if is_reversed else graph, x_src, x_dst

    def _node_counts(self, sides: list[tuple[str, Any]], size: Size) -> list[int | None]:
        """The numbers of sources and destinations, as far as the named features and `size` give them."""
        if size is not None and (not isinstance(size, (tuple, list)) or len(size) != 2):
            raise InputTypeError(
                f"size is {describe(size)}; expected (sources, destinations). "
                f"{type(self).__name__} takes no edge features in that position"
            )
        counts = list(size or (None, None))
        for side, (name, features) in enumerate(sides):
            if features is None and side == 1:
                continue
            if not isinstance(features, Tensor) or features.dim() < 2:
                raise InputTypeError(f"{name} is {describe(features)}; expected a tensor [N, F]")
            if counts[side] is not None and counts[side] != features.shape[-2]:
                raise InputError(f"{name} has {features.shape[-2]} rows, but size is {size}")
            counts[side] = features.shape[-2]
        return counts

    def _is_usual(self, x: Tensor, graph: Graph) -> bool:
        """Whether `_bind` may skip its other checks, whose cost matters on a small graph."""
        if graph._is_bipartite or graph._parent is not None or self.flow != "source_to_target":
            return False
        fits = x.dim() == 2 and x.shape[0] == graph._end.size and x.device == graph._end.edges.pairs.device
        return fits and self._calls_message and not self._misuse

    def _bind_one(self, x: Any, graph: Graph | Tensor) -> tuple[Graph, Tensor]:
        """`_bind` for a layer that is defined on one node set, or on a block."""
        if isinstance(x, (tuple, list)) or (isinstance(graph, Graph) and graph._is_bipartite):
            raise InputError(
                f"{type(self).__name__} needs one node set; for a bipartite graph use SAGEConv or GraphConv"
            )
        return self._bind(x, graph, None)[:2]

    def _bind_hops(self, x: Any, graph: Graph | Tensor) -> tuple[Graph, Tensor]:
        """`_bind_one` for a layer that walks the same edges several times."""
        if isinstance(graph, Graph) and graph._narrows:
            raise InputError(
                f"{type(self).__name__} takes several hops, but a sampled block has one; "
                "use sample.subgraph()"
            )
        return self._bind_one(x, graph)

    def _bind_both(self, x: Any, graph: Graph | Tensor) -> tuple[Graph, Tensor, Tensor]:
        """`_bind` for a layer whose messages read `[N, F]` features at both ends of an edge."""
        graph, x_src, x_dst = self._bind(x, graph, None)
        if x_dst is None:
            raise InputError(
                f"{self._input}[1] is None, but {type(self).__name__} needs the destinations' features"
            )
        self._check_flat(x_src, x_dst)
        return graph, x_src, x_dst

    def _check_flat(self, *features: Tensor | None) -> None:
        for x in features:
            if x is not None and x.dim() != 2:
                raise InputError(
                    f"{self._input} has shape {list(x.shape)}; {type(self).__name__} takes [N, F]"
                )

    def _as_given(self, graph: Graph) -> Graph:
        """A graph from `_bind`, pointing the caller's way again."""
        return graph.reverse() if self.flow == "target_to_source" else graph

    def _propagate(
        self, graph: Graph, src: Operand = None, dst: Operand = None, edge: Operand = None
    ) -> Tensor:
        """Propagate this layer's message over a graph from `_bind`."""
        return aggregate(graph, self.message, self.aggr, True, src=src, dst=dst, edge=edge)

    def _aggregate(
        self, graph: Graph, x: Tensor, edge: Tensor | None = None, aggr: Aggr | None = None
    ) -> Tensor:
        """Propagate `x [..., N, F]` over a graph from `_bind`. On a sample, weights do any rescaling."""
        message = fn.copy_src if edge is None and self.message is fn.src_mul_edge else self.message
        aggr = aggr or self.aggr
        if graph._parent is None and x.ndim == 2:
            return aggregate(graph, message, aggr, False, src=x, edge=edge)
        is_plain = message is fn.copy_src and edge is None and x.is_floating_point()
        if is_plain and any(is_drawn_by_weight(graph, name) for name in names_in(aggr)):
            if not isinstance(aggr, str):  # only the sums are weighted
                return side_by_side([self._aggregate(graph, x, None, name) for name in aggr])
            message, edge = fn.src_mul_edge, rescaled_weights(graph, None, aggr, x.dtype)
        out = aggregate(
            graph, message, aggr, edge is None, src=x if x.dim() == 2 else x.movedim(-2, 0), edge=edge
        )
        return out if x.dim() == 2 else out.movedim(0, -2)

    def _aggregate_and_map(
        self,
        graph: Graph,
        lin: Any,
        x_src: Tensor,
        lin_root: nn.Module | None,
        x_dst: Tensor | None,
        weight: Tensor | None = None,
    ) -> Tensor:
        """`lin(aggr(weight * x_src)) + lin_root(x_dst)`, without whatever is None."""
        lin.check(x_src, 1 if isinstance(self.aggr, str) else len(self.aggr))
        maps_first = is_sparse(x_src) and self._is_linear()
        h = lin(x_src, with_bias=False) if maps_first else as_dense(x_src)
        weight = None if weight is None else rescaled_weights(graph, weight, self.aggr, h.dtype)
        h = self._aggregate(graph, h, weight)
        if lin_root is None or x_dst is None:
            return add_bias(h, lin.bias) if maps_first else lin(h)
        return add_bias(h, lin.bias) + lin_root(x_dst) if maps_first else sum_of_maps(lin, h, lin_root, x_dst)

    def _is_linear(self) -> bool:
        """Whether a linear layer gives the same result before aggregation as after it."""
        return self.aggr in ("sum", "add", "mean") and (
            self.message is fn.copy_src or self.message is fn.src_mul_edge
        )


class MultiAggregating(Convolution):
    """A layer whose `aggr` may also be "var" or "std", or a list whose results go side by side."""

    _aggregations: tuple[str, ...] = AGGREGATIONS
    _takes_several = True
