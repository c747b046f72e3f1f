import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import Parameter

from gnnkit.base import InputError, describe
from gnnkit.graph import Graph

from ._arguments import Width, both_widths, positive
from ._convolution import Convolution, Features, Size
from ._edge_data import per_edge
from ._linear import compute_dtype, linear, plus_map
from ._networks import check_module
from ._parameters import reset, zeros_
from ._sparse import as_dense


class NNConv(Convolution):
    """The edge-conditioned convolution of Gilmer et al. (2017).

    ```text
    out[i] = sum(x[j] @ nn(e[j, i]) for j -> i) + W x[i] + b
    ```

    The layer stores a matrix for each edge, so its message is not fused.

    Args:
        nn: A module from `edge_attr` to `[E, in_channels * out_channels]`.
    """

    def __init__(
        self,
        in_channels: Width,
        out_channels: int,
        nn: Callable[[Tensor], Tensor],
        aggr: str = "sum",
        root_weight: bool = True,
        bias: bool = True,
        *,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        check_module("nn", nn)
        self.in_channels, self.out_channels = in_channels, positive("out_channels", out_channels)
        self.nn, self.root_weight = nn, root_weight
        dst_width = both_widths(in_channels)[1]
        self.lin = linear(dst_width, out_channels, bias=False) if root_weight else None
        self.bias = Parameter(torch.zeros(out_channels)) if bias else None

    def reset_parameters(self) -> None:
        reset(self)
        zeros_(self.bias)

    def message(self, src: Tensor, dst: None, edge: Tensor) -> Tensor:
        return torch.bmm(src.unsqueeze(1), edge).squeeze(1)

    def forward(
        self, x: Features, edge_index: Graph | Tensor, edge_attr: Tensor | None = None, size: Size = None
    ) -> Tensor:
        """Map `x [N, in_channels]`, or a pair, to `[N, out_channels]`.

        `x_dst` may be None. `edge_attr` is required, and is whatever `nn` takes.
        """
        graph, x_src, x_dst = self._bind(x, edge_index, size)
        self._check_flat(x_src, x_dst)
        matrices = self.nn(per_edge("edge_attr", graph, edge_attr))
        shape = x_src.shape[1], self.out_channels
        if math.prod(matrices.shape[1:]) != shape[0] * shape[1]:
            raise InputError(
                f"nn returned {describe(matrices)}; x has {shape[0]} features and out_channels is "
                f"{shape[1]}, so it must return [E, {shape[0] * shape[1]}]"
            )
        dtype = compute_dtype(x_src, matrices.new_empty(0, shape[0]))
        edge = matrices.reshape(graph.num_edges, *shape)
        out = self._propagate(graph, src=as_dense(x_src).to(dtype), edge=edge)
        if self.lin is not None and x_dst is not None:
            out = plus_map(out, self.lin, x_dst)
        return out if self.bias is None else out + self.bias.to(out.dtype)
