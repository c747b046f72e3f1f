import functools
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.messages import private

from ._arguments import Width, both_widths
from ._convolution import Features
from ._edge_data import total
from ._heads import GraphAttention
from ._parameters import glorot_, reset, zeros_


class GATv2Conv(GraphAttention):
    """The dynamic graph attention layer of Brody et al. (2022).

    ```text
    alpha[:, i] = softmax(a . leaky_relu(W_l x[j] + W_r x[i] + W_e e[j, i]) for j -> i), for each head
    out[i]      = sum(alpha[j, i] W_l x[j] for j -> i) + b
    ```

    `negative_slope`, `dropout`, `add_self_loops`, `fill_value` and `residual` are as for `layers.GATConv`,
    and so are the differences from PyG.

    Args:
        bias: Give `W_l`, `W_r` and the output a learned bias each.
        share_weights: Use `W_l` as `W_r`.

    Attributes:
        res: The linear layer of `residual`, or None.
        bias: `b`, or None.
    """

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
        share_weights: bool = False,
        residual: bool = False,
        *,
        aggr: str = "sum",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(in_channels, out_channels, heads, concat, dropout, edge_dim, aggr, flow)
        self._set_loops(add_self_loops, fill_value)
        self.negative_slope, self.share_weights, self.residual = negative_slope, share_weights, residual
        src_width, dst_width = both_widths(in_channels)
        if share_weights and src_width != dst_width:
            raise InputError(f"in_channels is {in_channels}, but share_weights=True needs one width")
        self.lin_l = self._to_heads(src_width, bias)
        self.lin_r = self.lin_l if share_weights else self._to_heads(dst_width, bias)
        self.att = nn.Parameter(torch.empty(1, self.heads, self.out_channels))
        self.lin_edge = None if edge_dim is None else self._to_heads(edge_dim)
        self.res = self._residual() if residual else None
        self.bias = nn.Parameter(torch.empty(self._out_width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset(self)
        glorot_(self.att)
        zeros_(self.bias)

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Map `x [N, in_channels]`, or a pair, to `[N, heads * out_channels]`.

        Returned attention weights are those after dropout, as in PyG.
        """
        graph, x_src, x_dst = self._bind_both(x, edge_index)
        left = self._split(self.lin_l(x_src))
        right = left if self.lin_r is self.lin_l and x_dst is x_src else self._split(self.lin_r(x_dst))
        graph, edge = self._edges(graph, edge_attr)
        if edge is not None and self.lin_edge is not None:
            edge = self._split(self.lin_edge(edge))
        score = functools.partial(_score, att=self.att.to(left.dtype), slope=self.negative_slope)
        out, alpha = self._attend(graph, score, left, left, right, edge, return_attention_weights)
        return self._finish(out, x_dst, graph, alpha)


@private
def _score(src: Tensor, dst: Tensor, edge: Tensor | None, att: Tensor, slope: float) -> Tensor:
    return (nn.functional.leaky_relu(total(src, dst, edge), slope) * att).sum(-1)
