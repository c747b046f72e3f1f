from collections.abc import Callable

from torch import Tensor

from gnnkit.base import InputError, describe, widened
from gnnkit.graph import Graph
from gnnkit.messages import reading

from ._arguments import positive
from ._convolution import Convolution
from ._edge_data import edge_weights, per_edge
from ._formulas import cosine_cutoff
from ._linear import linear
from ._networks import check_module
from ._parameters import reset, zeros_


class CFConv(Convolution):
    """The continuous-filter convolution of SchNet (Schütt et al., 2017).

    ```text
    out[i] = W_2 sum(W_1 x[j] * nn(e[j, i]) * c(d[j, i]) for j -> i) + b
    c(d)   = (1 + cos(pi d / cutoff)) / 2,  where d is the edge's length
    ```

    Args:
        num_filters: The width of the messages.
        nn: A module from `edge_attr` to `[E, num_filters]`.
        cutoff: The length at which `c` reaches 0.

    Differences from PyG:
        - PyG keeps this layer in `torch_geometric.nn.models.schnet`.
        - An edge longer than `cutoff` sends nothing. In PyG, the cosine rises again.
        - `reset_parameters()` also reinitialises `nn`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_filters: int,
        nn: Callable[[Tensor], Tensor],
        cutoff: float,
        *,
        aggr: str = "sum",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        check_module("nn", nn)
        if not cutoff > 0:
            raise InputError(f"cutoff is {cutoff}; it must be a positive length")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.lin1 = linear(in_channels, positive("num_filters", num_filters), bias=False, glorot=True)
        self.lin2 = linear(num_filters, out_channels, glorot=True)
        self.nn, self.cutoff = nn, cutoff
        zeros_(self.lin2.bias)

    def reset_parameters(self) -> None:
        reset(self)
        zeros_(self.lin2.bias)

    @reading("nn", "cutoff")
    def message(self, src: Tensor, dst: None, edge: tuple[Tensor, Tensor]) -> Tensor:
        length, filters = edge[0], self.nn(edge[1])
        if filters.shape[1:] != src.shape[1:]:
            raise InputError(f"nn returned {describe(filters)}; expected [E, {src.shape[1]}] (num_filters)")
        return src * filters * cosine_cutoff(widened(length), self.cutoff).to(src.dtype).unsqueeze(1)

    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor, edge_attr: Tensor
    ) -> Tensor:
        """Map `x [N, in_channels]` to `[N, out_channels]`.

        Args:
            edge_weight: The length of each edge, `[E]`.
            edge_attr: The input of `nn`, usually the lengths expanded in a radial basis.
        """
        graph, x = self._bind_one(x, edge_index)
        self._check_flat(x)
        lengths = edge_weights(self, graph, edge_weight)
        if lengths is None:
            raise InputError("edge_weight is None, but CFConv needs the length of each edge")
        edge = lengths, per_edge("edge_attr", graph, edge_attr)
        return self.lin2(self._propagate(graph, src=self.lin1(x), edge=edge))
