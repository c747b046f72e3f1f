import functools
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import widened
from gnnkit.graph import Graph
from gnnkit.messages import private

from ._arguments import Width, both_widths
from ._convolution import Features, Size
from ._edge_data import total
from ._heads import GraphAttention
from ._linear import compute_dtype, dense_product, infer, is_plain
from ._parameters import glorot_, reset, zeros_


class GATConv(GraphAttention):
    """The graph attention layer of Veličković et al. (2018).

    ```text
    h           = W x, for each head
    alpha[:, i] = softmax(leaky_relu(a_src . h[j] + a_dst . h[i] + a_edge . W_e e[j, i]) for j -> i)
    out[i]      = sum(alpha[j, i] h[j] for j -> i) + b
    ```

    ```python
    data = gk.datasets.load("karate")
    conv = gk.layers.GATConv(34, 8, heads=4)
    out, (edges, alpha) = conv(data.x, data.graph, return_attention_weights=True)
    assert out.shape == (34, 4 * 8) and alpha.shape == (156 + 34, 4)  # with a self-loop for each node
    ```

    Args:
        negative_slope: The slope of the leaky ReLU.
        dropout: The probability of dropping an attention weight in training.
        add_self_loops: Replace the graph's self-loops with one on every node.
        fill_value: The edge features of those loops: a number, a tensor, or a reduction ("mean", "sum",
            "min", "max", "mul") of the node's other incoming edges.
        residual: Add a linear layer on the destination's own features.

    Attributes:
        lin: `W`, or None if `in_channels` is a pair.
        lin_src: `W` for the sources, if `in_channels` is a pair.
        lin_dst: `W` for the destinations, if `in_channels` is a pair.
        res: The linear layer of `residual`, or None.
        bias: `b`, or None.

    Differences from PyG:
        - A bipartite graph gets no self-loops. PyG joins source `i` to destination `i`, so pass it
          `add_self_loops=False` to compare.
        - `edge_attr` is an error without `edge_dim`. PyG ignores it.
    """

    lin: nn.Module | None
    lin_src: nn.Module
    lin_dst: nn.Module

    def __init__(
        self,
        in_channels: Width,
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
        super().__init__(in_channels, out_channels, heads, concat, dropout, edge_dim, aggr, flow)
        self._set_loops(add_self_loops, fill_value)
        self.negative_slope, self.residual = negative_slope, residual

        def attention() -> nn.Parameter:
            return nn.Parameter(torch.empty(1, self.heads, self.out_channels))

        if isinstance(in_channels, (tuple, list)):
            self.lin = None
            self.lin_src, self.lin_dst = map(self._to_heads, both_widths(in_channels))
        else:
            self.lin = self._to_heads(in_channels)
        self.att_src, self.att_dst = attention(), attention()
        self.lin_edge = None if edge_dim is None else self._to_heads(edge_dim)
        self.att_edge = None if edge_dim is None else attention()
        self.res = self._residual() if residual else None
        self.bias = nn.Parameter(torch.empty(self._out_width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset(self)
        glorot_(self.att_src, self.att_dst, self.att_edge)
        zeros_(self.bias)

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Map `x [N, in_channels]`, or a pair, to `[N, heads * out_channels]`.

        `x_dst` may be None. Returned attention weights are those after dropout, as in PyG.
        """
        graph, x_src, x_dst = self._bind(x, edge_index, size)
        self._check_flat(x_src, x_dst)
        values, src_term, dst_term = self._project(x_src, x_dst)
        if dst_term is None:
            dst_term = src_term.new_zeros(graph.num_dst, self.heads)
        graph, edge_attr = self._edges(graph, edge_attr)
        edge_term = None if edge_attr is None else self._edge_term(edge_attr)
        score = functools.partial(_score, slope=self.negative_slope)
        out, alpha = self._attend(
            graph, score, values, src_term, dst_term, edge_term, return_attention_weights
        )
        return self._finish(out, x_dst, graph, alpha)

    def _project(self, x_src: Tensor, x_dst: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        """`h [num_src, H, C]`, and the source and destination terms of the score, `[nodes, H]`."""
        values = self._split((self.lin or self.lin_src)(x_src))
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
        """The dot product of each head with `vectors [K, H, C]`: `[rows, K * H]`."""
        # One block-diagonal product reads h once, and stores no [rows, H, C].
        same_head = torch.eye(self.heads, dtype=vectors.dtype, device=vectors.device).unsqueeze(2)
        return widened(dense_product(h, (vectors.unsqueeze(1) * same_head).flatten(2).flatten(0, 1)))

    def _edge_term(self, edge_attr: Tensor) -> Tensor:
        """`a_edge . W_e e`, with the two maps multiplied first so that `W_e e` is never stored."""
        assert self.lin_edge is not None and self.att_edge is not None
        infer(self.lin_edge, edge_attr.shape[1])
        if not is_plain(self.lin_edge):
            return widened((self._split(self.lin_edge(edge_attr)) * self.att_edge).sum(2))
        compute_dtype(edge_attr, self.lin_edge.weight)  # checks the width
        weight = self.lin_edge.weight.unflatten(0, (self.heads, self.out_channels))
        return widened(edge_attr @ (weight * self.att_edge[0].unsqueeze(2)).sum(1).T)


@private
def _score(src: Tensor, dst: Tensor, edge: Tensor | None, slope: float) -> Tensor:
    return nn.functional.leaky_relu(total(src, dst, edge), slope)
