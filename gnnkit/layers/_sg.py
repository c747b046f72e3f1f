from torch import Tensor

from gnnkit.graph import Graph

from ._arguments import positive
from ._linear import add_bias, as_dense, infer, is_plain, is_sparse, linear
from ._normalise import Diffusion
from ._parameters import reset


class SGConv(Diffusion):
    """The simplified convolution of Wu et al. (2019).

    ``out = A^K x W + b``, where ``A`` is the normalised adjacency of `GCNConv`. Maps
    ``[N, in_channels]`` to ``[N, out_channels]``.

    Args:
        in_channels: The input width, or -1 to infer it.
        out_channels: The output width.
        K: The number of hops.
        cached: Has no effect: the result always follows the `x` and the graph that are passed.
        add_self_loops: Add a loop to each node that has none.
        bias: Add a learned bias.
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

    def reset_parameters(self) -> None:
        reset(self)

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None) -> Tensor:
        graph, x = self._bind_hops(x, edge_index)
        infer(self.lin, x.shape[-1])
        self.lin.check(x)
        # The map commutes with the hops, so they can run at the smaller of the two widths.
        shrinks = is_sparse(x) or self.out_channels < x.shape[-1]
        maps_first = shrinks and self._is_linear() and is_plain(self.lin)
        h = self.lin(x, with_bias=False) if maps_first else as_dense(x)
        graph, weight = self._adjacency(graph, edge_weight, h.dtype)
        for _ in range(self.K):
            h = self._aggregate(graph, h, weight)
        return add_bias(h, self.lin.bias) if maps_first else self.lin(h)
