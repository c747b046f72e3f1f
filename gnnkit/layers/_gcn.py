import torch
from torch import Tensor, nn

from gnnkit.graph import Graph

from ._linear import add_bias, linear
from ._normalise import Diffusion
from ._parameters import zeros_


class GCNConv(Diffusion):
    """The graph convolution of Kipf and Welling (2017).

    ``out[i] = sum over j -> i of w[j, i] / sqrt(d[j] d[i]) * W x[j] + b``, where ``d`` is the
    weighted in-degree, self-loops included. Maps ``[N, in_channels]`` to ``[N, out_channels]``.

    Args:
        in_channels: The input width, or -1 to infer it.
        out_channels: The output width.
        improved: Give added self-loops weight 2 instead of 1.
        cached: Has no effect. The normalisation is always kept, on the graph, so it is never stale.
        add_self_loops: Add a loop to each node that has none. By default, the same as `normalize`.
        normalize: Divide by the degrees.
        bias: Add a learned bias.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        *,
        aggr: str = "sum",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(cached, add_self_loops, normalize, aggr, flow)
        self.in_channels, self.out_channels, self.improved = in_channels, out_channels, improved
        self.lin = linear(in_channels, out_channels, bias=False, glorot=True)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        zeros_(self.bias)

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None) -> Tensor:
        graph, x = self._bind_one(x, edge_index)
        x = self.lin(x)
        graph, weight = self._adjacency(graph, edge_weight, x.dtype, 2.0 if self.improved else 1.0)
        return add_bias(self._aggregate(graph, x, weight), self.bias)
