"""Two networks that spread features far with few weights."""

from typing import Any

from torch import Tensor, nn

from gnnkit import layers
from gnnkit.base import check_probability
from gnnkit.graph import Graph
from gnnkit.layers import add_bias, linear, own_rows, positive

from ._layered import EdgeData, Graphs, Layered, State


class SGC(Layered):
    """The simplified graph convolution of Wu et al. (2019): one `layers.SGConv`, which also runs on blocks.

    Args:
        K: The number of hops.
    """

    _edge_data = ("edge_weight",)

    def __init__(
        self, in_channels: int, out_channels: int, K: int = 2, *, input_dropout: float = 0.0
    ) -> None:
        super().__init__(input_dropout=input_dropout)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.conv = layers.SGConv(in_channels, out_channels, K)

    @property
    def _depth(self) -> int:
        return self.conv.K

    def forward(self, x: Tensor, edge_index: Graphs, edge_weight: EdgeData = None) -> Tensor:
        """Map `x [N, in_channels]` to `[N, out_channels]`."""
        if isinstance(edge_index, (list, tuple)):
            return self._run(x, edge_index, self._edge_arguments(edge_weight=edge_weight))
        return self.conv(self._input(x), edge_index, edge_weight)

    def _enter(self, x: Tensor) -> State:
        return [self.conv.lin(x, with_bias=False)]  # it commutes with the hops

    def _hop(self, depth: int, state: State, graph: Graph, **edge_data: Any) -> State:
        graph, h = self.conv._bind_one(state[0], graph)
        graph, weight = self.conv._adjacency(graph, edge_data.get("edge_weight"), h.dtype)
        return [self.conv._aggregate(graph, h, weight)]

    def _leave(self, state: State, **unused: Any) -> Tensor:
        return add_bias(state[0], self.conv.lin.bias)


class GCNII(Layered):
    """The deep network of Chen et al. (2020): `layers.GCN2Conv` layers between two linear layers.

    Args:
        dropout: The dropout probability before each convolution, and before the last linear layer.
        alpha: The weight of the first linear layer's output in each convolution.
        theta: The paper's lambda, which sets how fast the layers approach the identity.
    """

    _edge_data = ("edge_weight",)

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

    @property
    def _depth(self) -> int:
        return len(self.convs)

    def forward(self, x: Tensor, edge_index: Graphs, edge_weight: EdgeData = None) -> Tensor:
        """Map `x [N, in_channels]` to `[N, out_channels]`."""
        return self._run(x, edge_index, self._edge_arguments(edge_weight=edge_weight))

    def _enter(self, x: Tensor) -> State:
        first = self.lin_in(x).relu()
        return [first, first]

    def _hop(self, depth: int, state: State, graph: Graph, **edge_data: Any) -> State:
        first = own_rows(graph, state[1])
        return [self.convs[depth](self.dropout(state[0]), first, graph, **edge_data).relu(), first]

    def _leave(self, state: State, **unused: Any) -> Tensor:
        return self.lin(self.dropout(state[0]))
