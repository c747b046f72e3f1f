import math
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit._errors import InputError, check_choice, check_probability, check_tensor, describe
from gnnkit.graph import Graph
from gnnkit.messages import edgewise, fn, propagate
from gnnkit.messages._attention import attention_weights
from gnnkit.messages._operands import check_rows
from gnnkit.ops._core.attention import additive_attention
from gnnkit.ops._core.reductions import widened
from gnnkit.ops._softmax import editable

from ._base import Convolution, Features, Size
from ._linear import Linear, linear, reset, whole
from ._loops import looped_data, loops_last, reduce_incoming, with_self_loops


class GATConv(Convolution):
    """The graph attention of Veličković et al. (2018).

    With ``h = W x``, for each head: ``out[i] = sum over j -> i of alpha[j, i] h[j] + b``, where
    ``alpha[:, i] = softmax(leaky_relu(a_src . h[j] + a_dst . h[i] + a_edge . W_e e[j, i]))``.
    Maps ``[N, in_channels]``, or a pair of source and destination features, to
    ``[num_dst, heads * out_channels]``.

    Args:
        in_channels: The input width, a pair of widths, or -1 to infer it.
        out_channels: The width of one head.
        heads: The number of heads.
        concat: Join the heads side by side; otherwise average them.
        negative_slope: The slope of the leaky ReLU.
        dropout: The probability of dropping an attention weight in training.
        add_self_loops: Replace the graph's self-loops with one on every node. A bipartite graph
            never gets any.
        edge_dim: The width of the edge features, if there are any.
        fill_value: The edge features of added loops: a number, a tensor, or a reduction ("mean",
            "sum", "min", "max", "mul") of the node's other incoming edges.
        bias: Add a learned bias.
        residual: Add a linear map of the destination's own features.
    """

    message = staticmethod(fn.src_mul_edge)
    lin: nn.Module | None
    lin_src: nn.Module
    lin_dst: nn.Module

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        residual: bool = False,
        *,
        aggr: str = "sum",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        check_probability("dropout", dropout)
        if isinstance(fill_value, str):
            check_choice("fill_value", fill_value, ("mean", "sum", "add", "min", "max", "mul"))
        elif isinstance(fill_value, Tensor) and fill_value.numel() not in (1, edge_dim) and edge_dim != -1:
            raise InputError(f"fill_value has shape {list(fill_value.shape)}, but edge_dim is {edge_dim}")
        heads, out_channels = whole("heads", heads), whole("out_channels", out_channels)
        if heads < 1:
            raise InputError(f"heads is {heads}; it must be at least 1")
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.concat, self.negative_slope, self.dropout = concat, negative_slope, dropout
        self.add_self_loops, self.edge_dim, self.fill_value = add_self_loops, edge_dim, fill_value

        def to_heads(width: int) -> Linear:
            return linear(width, heads * out_channels, bias=False, glorot=True)

        def attention() -> nn.Parameter:
            return nn.Parameter(torch.empty(1, heads, out_channels))

        if isinstance(in_channels, (tuple, list)):
            self.lin, dst_width = None, in_channels[1]
            self.lin_src, self.lin_dst = to_heads(in_channels[0]), to_heads(dst_width)
        else:
            self.lin, dst_width = to_heads(in_channels), in_channels
        self.att_src, self.att_dst = attention(), attention()
        self.lin_edge = None if edge_dim is None else to_heads(edge_dim)
        self.att_edge = None if edge_dim is None else attention()
        width = out_channels * (heads if concat else 1)
        self.res = linear(dst_width, width, bias=False, glorot=True) if residual else None
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset(self)
        bound = math.sqrt(6 / (self.heads + self.out_channels))
        for vector in (self.att_src, self.att_dst, self.att_edge):
            if vector is not None:
                nn.init.uniform_(vector, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """The output or, on request, ``(output, (edge_index, alpha))`` with added loops last."""
        graph, x_src, x_dst = self._bind(x, edge_index, size)
        if x_src.dim() != 2 or (x_dst is not None and x_dst.dim() != 2):
            raise InputError(f"x has shape {list(x_src.shape)}; GATConv takes [N, F]")
        edge_attr = self._checked_edge_attr(graph, edge_attr)
        values, src_term, dst_term = self._project(x_src, x_dst)
        has_loops = self.add_self_loops and not graph.is_bipartite
        if has_loops:
            graph, edge_attr = self._looped(graph, edge_attr)
        if dst_term is None:
            dst_term = src_term.new_zeros(graph.num_dst, self.heads)
        dropout = self.dropout if self.training else 0.0
        is_weighted_sum = self.aggr in ("sum", "add") and self.message is fn.src_mul_edge
        if is_weighted_sum and edge_attr is None and not (dropout or return_attention_weights):
            out = additive_attention(graph._end, values, src_term, dst_term, self.negative_slope)
            out = editable(out) if self.bias is None else out
        else:
            edge_term = None if edge_attr is None else self._edge_term(edge_attr)
            scores = edgewise(graph, self._score, src=src_term, dst=dst_term, edge=edge_term)
            alpha = attention_weights(graph._end, scores, dropout).to(values.dtype)
            out = propagate(graph, self.message, src=values, edge=alpha, reduce=self.aggr)
        out = out.flatten(1) if self.concat else out.mean(1)
        if self.res is not None and x_dst is not None:
            out = out + self.res(x_dst)
        out = out if self.bias is None else out + self.bias.to(out.dtype)
        return (out, self._as_given(graph, alpha, has_loops)) if return_attention_weights else out

    def _project(self, x_src: Tensor, x_dst: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        """``h [num_src, H, C]``, and the source and destination terms of the score, ``[nodes, H]``."""
        values = (self.lin or self.lin_src)(x_src).unflatten(1, (self.heads, self.out_channels))
        h = values.flatten(1)  # branching after the view lets autograd add the gradients in place
        if x_dst is None:
            return values, self._terms(h, self.att_src), None
        if x_dst is x_src and self.lin is not None:
            both = self._terms(h, torch.cat([self.att_src, self.att_dst]))
            return values, both[:, : self.heads], both[:, self.heads :]
        return (
            values,
            self._terms(h, self.att_src),
            self._terms((self.lin or self.lin_dst)(x_dst), self.att_dst),
        )

    def _terms(self, h: Tensor, vectors: Tensor) -> Tensor:
        """The dot product of each head with ``vectors [K, H, C]``: ``[rows, K * H]``."""
        # One block-diagonal product reads h once, and stores no [rows, H, C].
        same_head = torch.eye(self.heads, dtype=vectors.dtype, device=vectors.device).unsqueeze(2)
        return widened(nn.functional.linear(h, (vectors.unsqueeze(1) * same_head).flatten(2).flatten(0, 1)))

    def _score(self, src: Tensor, dst: Tensor, edge: Tensor | None) -> Tensor:
        return nn.functional.leaky_relu(src + dst if edge is None else src + dst + edge, self.negative_slope)

    def _edge_term(self, edge_attr: Tensor) -> Tensor:
        """``a_edge . W_e e``, with the two maps multiplied first so that ``W_e e`` is never stored."""
        assert self.lin_edge is not None and self.att_edge is not None
        self.lin_edge(edge_attr[:0])  # checks the width, or infers it
        weight = self.lin_edge.weight.unflatten(0, (self.heads, self.out_channels))
        return widened(edge_attr @ (weight * self.att_edge[0].unsqueeze(2)).sum(1).T)

    def _checked_edge_attr(self, graph: Graph, edge_attr: Tensor | None) -> Tensor | None:
        if edge_attr is None:
            return None
        if self.edge_dim is None:
            raise InputError("this GATConv does not use edge features; build it with edge_dim=...")
        check_tensor("edge_attr", edge_attr)
        check_rows("edge_attr", edge_attr, graph.num_edges, "edges", graph)
        if edge_attr.dim() > 2 or not edge_attr.is_floating_point():
            raise InputError(
                f"edge_attr is {describe(edge_attr)}; expected floating point [E, {self.edge_dim}]"
            )
        return edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr

    def _looped(self, graph: Graph, edge_attr: Tensor | None) -> tuple[Graph, Tensor | None]:
        looped, fill = with_self_loops(graph), self.fill_value
        if edge_attr is None:
            return looped, None
        if isinstance(fill, str):
            loops = reduce_incoming(graph, edge_attr, "sum" if fill == "add" else fill, loops=False)
        elif isinstance(fill, Tensor):
            loops = fill.to(edge_attr).expand(graph.num_dst, edge_attr.shape[1])
        else:
            loops = edge_attr.new_full((graph.num_dst, edge_attr.shape[1]), fill)
        return looped, looped_data(looped, edge_attr, loops)

    def _as_given(self, graph: Graph, alpha: Tensor, has_loops: bool) -> tuple[Tensor, Tensor]:
        pairs = (graph.reverse() if self.flow == "target_to_source" else graph).edge_index
        if not has_loops:
            return pairs, alpha.clone()
        order = loops_last(graph)
        return pairs.index_select(1, order), alpha.index_select(0, order)
