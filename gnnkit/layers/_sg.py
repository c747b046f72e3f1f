from torch import Tensor

from gnnkit.graph import Graph

from ._arguments import positive
from ._linear import add_bias, infer, is_plain, linear
from ._normalise import Diffusion
from ._sparse import as_dense, is_sparse


class SGConv(Diffusion):
    """The simplified graph convolution of Wu et al. (2019).

    ```text
    out = A^K x W + b
    ```

    `A` is the normalised adjacency matrix of `layers.GCNConv`. The layer takes several hops, so on a sample
    it needs `sample.subgraph()` and not a block. Sparse features stay sparse if `aggr` is "sum" or "mean".

    Args:
        K: The number of hops.
        add_self_loops: As for `layers.GCNConv`.

    Differences from PyG:
        - The layer propagates on every call, whatever `cached` is. To propagate once, compute
          `APPNP(K, 0.0)(x, graph)` and train a linear layer on that.
        - Edge weights that make a degree negative are an error. PyG gives NaN.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int = 1,
        cached: bool = False,
        add_self_loops: bool = True,
        bias: bool = True,
        *,
        aggr: str = "sum",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(cached, add_self_loops, True, aggr, flow)
        self.in_channels, self.out_channels, self.K = in_channels, out_channels, positive("K", K, least=0)
        self.lin = linear(in_channels, out_channels, bias)

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Map `x [..., N, in_channels]` to `[..., N, out_channels]`."""
        graph, x = self._bind_hops(x, edge_index)
        infer(self.lin, x.shape[-1])
        self.lin.check(x)
        # The linear layer commutes with the hops, so they can run at the smaller of the two widths.
        shrinks = is_sparse(x) or self.out_channels < x.shape[-1]
        maps_first = shrinks and self._is_linear() and is_plain(self.lin)
        h = self.lin(x, with_bias=False) if maps_first else as_dense(x)
        graph, weight = self._adjacency(graph, edge_weight, h.dtype)
        for _ in range(self.K):
            h = self._aggregate(graph, h, weight)
        return add_bias(h, self.lin.bias) if maps_first else self.lin(h)
