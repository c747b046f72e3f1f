"""What the attention layers share: heads, self-loops, edge features and returned weights."""

from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, check_choice, check_probability, is_traced, reshape_untracked
from gnnkit.graph import Graph
from gnnkit.messages import Message, Operand, attend, edge_softmax, edgewise, fn, propagate

from ._arguments import Width, both_widths, positive
from ._convolution import Convolution
from ._edge_data import edge_features
from ._linear import Linear, add_bias, linear, plus_map
from ._loops import looped_data, loops_last, reduce_incoming, with_self_loops


def _joined(heads: Tensor) -> Tensor:
    """A fresh result with its heads side by side. Not being a view, it is cheap to add to."""
    if is_traced():
        return heads.flatten(1)
    return reshape_untracked(heads, (len(heads), heads.shape[1:].numel()))


class MultiHead(Convolution):
    """A softmax-weighted sum of neighbours, in `heads` independent copies."""

    message = staticmethod(fn.src_mul_edge)
    _returns_dropped_weights = True

    def __init__(
        self,
        in_channels: Width,
        out_channels: int,
        heads: int,
        concat: bool,
        dropout: float,
        edge_dim: int | None,
        aggr: str,
        flow: str,
    ) -> None:
        super().__init__(aggr, flow=flow)
        check_probability("dropout", dropout)
        self.heads, self.out_channels = positive("heads", heads), positive("out_channels", out_channels)
        self.in_channels, self.concat, self.dropout, self.edge_dim = in_channels, concat, dropout, edge_dim
        self._out_width = self.out_channels * (self.heads if concat else 1)

    def _to_heads(self, width: int, bias: bool = False, glorot: bool = True) -> Linear:
        return linear(width, self.heads * self.out_channels, bias, glorot)

    def _split(self, h: Tensor) -> Tensor:
        return h.unflatten(1, (self.heads, self.out_channels))

    def _attend(
        self,
        graph: Graph,
        score: Message,
        value: Tensor | Message,
        src: Operand,
        dst: Operand,
        edge: Tensor | None,
        wants_weights: bool | None,
    ) -> tuple[Tensor, Tensor | None]:
        """The heads' results, joined or averaged, and the weights `[E, H]` if they are wanted."""
        dropout, alpha = self.dropout if self.training else 0.0, None
        if self.aggr in ("sum", "add") and self.message is fn.src_mul_edge and not wants_weights:
            out = attend(graph, score, value, src=src, dst=dst, edge=edge, dropout=dropout)
        else:
            values = edgewise(graph, value, src=src, dst=dst, edge=edge) if callable(value) else value
            alpha = edge_softmax(graph, edgewise(graph, score, src=src, dst=dst, edge=edge)).to(values.dtype)
            kept = nn.functional.dropout(alpha, dropout) if dropout else alpha
            if callable(value):
                out = propagate(graph, fn.copy_edge, edge=self.message(values, None, kept), reduce=self.aggr)
            else:
                out = propagate(graph, self.message, src=values, edge=kept, reduce=self.aggr)
            alpha = kept if self._returns_dropped_weights else alpha
        return _joined(out) if self.concat else out.mean(1), alpha if wants_weights else None

    def _result(self, out: Tensor, graph: Graph, alpha: Tensor | None, has_loops: bool = False) -> Any:
        """`out`, with the weights and their edges if there are any: the caller's first, then loops."""
        if alpha is None:
            return out
        pairs = self._as_given(graph).edge_index
        if not has_loops:
            return out, (pairs, alpha.clone())
        order = loops_last(graph)
        return out, (pairs.index_select(1, order), alpha.index_select(0, order))


class GraphAttention(MultiHead):
    """What `GATConv` and `GATv2Conv` share."""

    res: Linear | None
    bias: nn.Parameter | None

    def _set_loops(self, add_self_loops: bool, fill_value: float | Tensor | str) -> None:
        if isinstance(fill_value, str):
            check_choice("fill_value", fill_value, ("mean", "sum", "add", "min", "max", "mul"))
        elif (
            torch.is_tensor(fill_value)
            and self.edge_dim != -1
            and fill_value.numel() not in (1, self.edge_dim)
        ):
            raise InputError(
                f"fill_value has shape {list(fill_value.shape)}, but edge_dim is {self.edge_dim}"
            )
        self.add_self_loops, self.fill_value = add_self_loops, fill_value

    def _residual(self) -> Linear:
        return linear(both_widths(self.in_channels)[1], self._out_width, bias=False, glorot=True)

    def _has_loops(self, graph: Graph) -> bool:
        return self.add_self_loops and not graph.is_bipartite

    def _edges(self, graph: Graph, edge_attr: Tensor | None) -> tuple[Graph, Tensor | None]:
        """The graph to attend over and its edge features, with any added loops."""
        if edge_attr is not None:
            edge_attr = edge_features(self, graph, edge_attr, self.edge_dim)
        if not self._has_loops(graph):
            return graph, edge_attr
        looped, fill = with_self_loops(graph), self.fill_value
        if edge_attr is None:
            return looped, None
        if isinstance(fill, str):
            how = "sum" if fill == "add" else fill
            # As in PyG, these are the edges into each node, whichever way messages flow.
            loops = reduce_incoming(self._as_given(graph), edge_attr, how, loops=False)
        elif isinstance(fill, Tensor):
            loops = fill.to(edge_attr).expand(graph.num_dst, edge_attr.shape[1])
        else:
            loops = edge_attr.new_full((graph.num_dst, edge_attr.shape[1]), fill)
        return looped, looped_data(looped, edge_attr, loops)

    def _finish(self, out: Tensor, x_dst: Tensor | None, graph: Graph, alpha: Tensor | None) -> Any:
        if self.res is not None and x_dst is not None:
            out = plus_map(out, self.res, x_dst)
        return self._result(add_bias(out, self.bias), graph, alpha, self._has_loops(graph))
