from torch import Tensor

from gnnkit.graph import Graph
from gnnkit.messages import fn

from ._arguments import Width, both_widths
from ._convolution import Convolution, Features, Size
from ._edge_data import edge_weights
from ._linear import linear


class GraphConv(Convolution):
    """The convolution of Morris et al. (2019). What DGL calls `GraphConv` is `layers.GCNConv`.

    ```text
    out[i] = W_rel sum(w[j, i] x[j] for j -> i) + b + W_root x[i]
    ```

    Sparse features stay sparse if `aggr` is "sum" or "mean".
    """

    message = staticmethod(fn.src_mul_edge)

    def __init__(
        self,
        in_channels: Width,
        out_channels: int,
        aggr: str = "sum",
        bias: bool = True,
        *,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        self.in_channels, self.out_channels = in_channels, out_channels
        src_width, dst_width = both_widths(in_channels)
        self.lin_rel = linear(src_width, out_channels, bias)
        self.lin_root = linear(dst_width, out_channels, bias=False)

    def forward(
        self, x: Features, edge_index: Graph | Tensor, edge_weight: Tensor | None = None, size: Size = None
    ) -> Tensor:
        """Map `x [..., N, in_channels]`, or a pair, to `[..., N, out_channels]`. `x_dst` may be None."""
        graph, x_src, x_dst = self._bind(x, edge_index, size)
        weight = edge_weights(self, graph, edge_weight)
        return self._aggregate_and_map(graph, self.lin_rel, x_src, self.lin_root, x_dst, weight)
