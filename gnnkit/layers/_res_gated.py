from collections.abc import Callable

import torch
from torch import Tensor, nn

from gnnkit.graph import Graph
from gnnkit.messages import reading

from ._arguments import Width, both_widths, inferable, positive
from ._convolution import Convolution, Features
from ._edge_data import edge_features, joined
from ._linear import joint_linear, linear, plus_map
from ._networks import check_module
from ._parameters import reset, zeros_
from ._sparse import both_dense


class ResGatedGraphConv(Convolution):
    """The residual gated convolution of Bresson and Laurent (2017).

    ```text
    out[i] = sum(act(W_k x[i] + W_q x[j]) * W_v x[j] for j -> i) + W_skip x[i] + b
    ```

    With edge features, `W_k`, `W_q` and `W_v` each take `[x, e[j, i]]`.

    Args:
        act: The gate's activation: a function or a module.
    """

    def __init__(
        self,
        in_channels: Width,
        out_channels: int,
        act: Callable[[Tensor], Tensor] = torch.sigmoid,
        edge_dim: int | None = None,
        root_weight: bool = True,
        bias: bool = True,
        *,
        aggr: str = "sum",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        check_module("act", act)
        self.in_channels, self.out_channels = in_channels, positive("out_channels", out_channels)
        self.act, self.edge_dim, self.root_weight = act, edge_dim, root_weight
        src_width, dst_width = both_widths(in_channels)
        edge_width = 0 if edge_dim is None else inferable("edge_dim", edge_dim)
        self.lin_key = joint_linear([dst_width, edge_width], out_channels)
        self.lin_query = joint_linear([src_width, edge_width], out_channels)
        self.lin_value = joint_linear([src_width, edge_width], out_channels)
        self.lin_skip = linear(dst_width, out_channels, bias=False) if root_weight else None
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def reset_parameters(self) -> None:
        reset(self)
        zeros_(self.bias)

    @reading("act", "lin_key", "lin_query", "lin_value")
    def message(self, src: Tensor, dst: Tensor, edge: Tensor | None) -> Tensor:
        own, other = joined(dst, edge), joined(src, edge)
        return self.act(self.lin_key(own) + self.lin_query(other)) * self.lin_value(other)

    def forward(self, x: Features, edge_index: Graph | Tensor, edge_attr: Tensor | None = None) -> Tensor:
        """Map `x [N, in_channels]`, or a pair, to `[N, out_channels]`.

        `edge_attr` is required if `edge_dim` is set.
        """
        graph, x_src, x_dst = self._bind_both(x, edge_index)
        edge = edge_features(self, graph, edge_attr, self.edge_dim)
        out = self._propagate(graph, *both_dense(x_src, x_dst), edge)
        if self.lin_skip is not None:
            out = plus_map(out, self.lin_skip, x_dst)
        return out if self.bias is None else out + self.bias.to(out.dtype)
