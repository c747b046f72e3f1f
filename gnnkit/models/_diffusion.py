"""Two networks that spread features far with few weights."""

from torch import Tensor, nn

from gnnkit import layers
from gnnkit._errors import check_probability
from gnnkit.graph import Graph
from gnnkit.layers._linear import linear, positive

from ._base import Model, one_node_set


class SGC(Model):
    """The simplified graph convolution of Wu et al. (2019): `K` hops of smoothing, and one linear map."""

    def __init__(
        self, in_channels: int, out_channels: int, K: int = 2, *, input_dropout: float = 0.0
    ) -> None:
        super().__init__(input_dropout=input_dropout)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.conv = layers.SGConv(in_channels, out_channels, K)

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None) -> Tensor:
        return self.conv(self._input(x), edge_index, edge_weight)


class GCNII(Model):
    """The deep network of Chen et al. (2020): `layers.GCN2Conv` layers between two linear maps.

    Args:
        in_channels: The input width, or -1 to infer it.
        hidden_channels: The width of the layers.
        num_layers: Their number.
        out_channels: The output width.
        dropout: The dropout probability before each of them, and before the last map.
        alpha: The share of the first map's result in each layer's input.
        theta: The paper's lambda, which sets how fast the layers approach the identity.
        input_dropout: The dropout probability of the input, which may be sparse.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float = 0.0,
        *,
        alpha: float = 0.1,
        theta: float = 0.5,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(input_dropout=input_dropout)
        check_probability("dropout", dropout)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.num_layers, self.dropout = positive("num_layers", num_layers), layers.Dropout(dropout)
        self.lin_in = linear(in_channels, hidden_channels)
        self.convs = nn.ModuleList(
            layers.GCN2Conv(hidden_channels, alpha, theta, n + 1) for n in range(num_layers)
        )
        self.lin = linear(hidden_channels, out_channels)

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None) -> Tensor:
        h = first = self.lin_in(self._input(x)).relu()
        graph = one_node_set(self, x, edge_index)
        for conv in self.convs:
            h = conv(self.dropout(h), first, graph, edge_weight).relu()
        return self.lin(self.dropout(h))
