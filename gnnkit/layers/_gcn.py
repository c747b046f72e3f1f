import torch
from torch import Tensor, nn

from gnnkit.graph import Graph

from ._linear import add_bias, linear
from ._normalise import Diffusion
from ._parameters import zeros_


class GCNConv(Diffusion):
    """The graph convolution of Kipf and Welling (2017).

    ```text
    out[i] = sum(w[j, i] / sqrt(d[j] d[i]) * W x[j] for j -> i) + b
    ```

    `d` is the weighted in-degree, self-loops included. Without `edge_weight`, the normalisation is computed
    once and kept with the graph. On a sample, it uses the degrees of the whole graph.

    Args:
        improved: Give added self-loops weight 2 instead of 1.
        add_self_loops: Leave each node with exactly one self-loop. One that was there keeps its weight. By
            default it follows `normalize`, which it needs.
        normalize: Divide by the degrees.

    Differences from PyG:
        - The layer always uses the graph that you pass. With `cached=True`, PyG reuses the first one.
        - `improved=True` also works without `edge_weight`, where PyG's loops weigh 1.
        - Edge weights that make a degree negative are an error. PyG gives NaN.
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
        """Map `x [..., N, in_channels]` to `[..., N, out_channels]`."""
        graph, x = self._bind_one(x, edge_index)
        x = self.lin(x)
        graph, weight = self._adjacency(graph, edge_weight, x.dtype, 2.0 if self.improved else 1.0)
        return add_bias(self._aggregate(graph, x, weight), self.bias)
