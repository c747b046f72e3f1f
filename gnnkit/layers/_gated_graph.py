from torch import Tensor, nn

from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.messages import fn

from ._arguments import positive
from ._convolution import Convolution
from ._edge_data import edge_weights
from ._linear import compute_dtype, project
from ._parameters import weight_of
from ._samples import rescaled_weights
from ._sparse import as_dense


class GatedGraphConv(Convolution):
    """The gated graph convolution of Li et al. (2016).

    ```text
    h = x padded with zeros, then for each step l:  h[i] = GRU(sum(w[j, i] h[j] W_l for j -> i), h[i])
    ```

    The layer takes several hops, so on a sample it needs `sample.subgraph()` and not a block.

    Args:
        out_channels: The width of `h`, which must be at least that of `x`.
        num_layers: The number of steps.
        bias: Give the GRU its biases.
    """

    message = staticmethod(fn.src_mul_edge)

    def __init__(
        self,
        out_channels: int,
        num_layers: int,
        aggr: str = "sum",
        bias: bool = True,
        *,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        self.out_channels = width = positive("out_channels", out_channels)
        self.num_layers = self.K = positive("num_layers", num_layers)  # training reads the hops from K
        self.weight = weight_of(self.num_layers, width, width)
        self.rnn = nn.GRUCell(width, width, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.weight, -(self.out_channels**-0.5), self.out_channels**-0.5)
        self.rnn.reset_parameters()

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Map `x [N, F]` to `[N, out_channels]`."""
        graph, x = self._bind_hops(x, edge_index)
        self._check_flat(x)
        if x.shape[1] > self.out_channels:
            raise InputError(
                f"x has {x.shape[1]} features, but out_channels is {self.out_channels}; GatedGraphConv pads "
                f"x to that width, so out_channels must be at least {x.shape[1]}"
            )
        h = nn.functional.pad(as_dense(x), (0, self.out_channels - x.shape[1]))
        dtype, weight = compute_dtype(h, self.weight[0]), edge_weights(self, graph, edge_weight)
        weight = None if weight is None else rescaled_weights(graph, weight, self.aggr, dtype)
        for matrix in self.weight.unbind():
            h = self.rnn(self._aggregate(graph, project(h, matrix.T), weight), h.to(dtype))
        return h.to(dtype)
