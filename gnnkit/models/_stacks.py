"""Stacks of one kind of layer, with an activation and dropout between them."""

from torch import Tensor, nn

from gnnkit import layers
from gnnkit._errors import InputError
from gnnkit.graph import Graph


class _Stack(nn.Module):
    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        *,
        input_dropout: float = 0.0,
    ) -> None:
        """
        Args:
            in_channels: The input width.
            hidden_channels: The width between layers.
            num_layers: The number of layers.
            out_channels: The output width, by default `hidden_channels`.
            dropout: The dropout probability between layers.
            input_dropout: The dropout probability of the input features.
        """
        super().__init__()
        if num_layers < 1:
            raise InputError(f"num_layers is {num_layers}; it must be at least 1")
        self.hidden_channels = hidden_channels
        widths = [in_channels, *[hidden_channels] * (num_layers - 1)]
        last = hidden_channels if out_channels is None else out_channels
        convs = [self._layer(width, hidden_channels, False) for width in widths[:-1]]
        self.convs = nn.ModuleList([*convs, self._layer(widths[-1], last, True)])
        self.input_dropout, self.dropout = layers.Dropout(input_dropout), layers.Dropout(dropout)
        self.activation: nn.Module = nn.ReLU()

    def _layer(self, in_channels: int, out_channels: int, is_last: bool) -> nn.Module:
        raise NotImplementedError

    def forward(self, x: Tensor, edge_index: Graph | Tensor) -> Tensor:
        x = self.input_dropout(x)
        for depth, conv in enumerate(self.convs):
            x = conv(self.dropout(self.activation(x)) if depth else x, edge_index)
        return x


class GCN(_Stack):
    """`layers.GCNConv` layers with ReLU."""

    def _layer(self, in_channels: int, out_channels: int, is_last: bool) -> nn.Module:
        return layers.GCNConv(in_channels, out_channels)


class GraphSAGE(_Stack):
    """`layers.SAGEConv` layers with mean aggregation and ReLU."""

    def _layer(self, in_channels: int, out_channels: int, is_last: bool) -> nn.Module:
        return layers.SAGEConv(in_channels, out_channels)


class GIN(_Stack):
    """`layers.GINConv` layers, each around a two-layer perceptron, with ReLU."""

    def _layer(self, in_channels: int, out_channels: int, is_last: bool) -> nn.Module:
        width = self.hidden_channels
        first = nn.LazyLinear(width) if in_channels == -1 else nn.Linear(in_channels, width)
        return layers.GINConv(nn.Sequential(first, nn.ReLU(), nn.Linear(width, out_channels)))


class GAT(_Stack):
    """`layers.GATConv` layers with ELU. `heads` heads share each hidden width; the last layer has one.

    `attention_dropout` is the probability of dropping an attention weight.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        *,
        input_dropout: float = 0.0,
        heads: int = 1,
        attention_dropout: float = 0.0,
    ) -> None:
        if heads < 1 or hidden_channels % heads:
            raise InputError(f"hidden_channels is {hidden_channels}; {heads} heads cannot share it equally")
        self.heads, self.attention_dropout = heads, attention_dropout
        super().__init__(
            in_channels, hidden_channels, num_layers, out_channels, dropout, input_dropout=input_dropout
        )
        self.activation = nn.ELU()

    def _layer(self, in_channels: int, out_channels: int, is_last: bool) -> nn.Module:
        heads = 1 if is_last else self.heads
        return layers.GATConv(in_channels, out_channels // heads, heads, dropout=self.attention_dropout)
