import torch
from torch import Tensor, nn

from gnnkit._errors import InputError, check_tensor
from gnnkit.graph import Graph
from gnnkit.messages import fn
from gnnkit.messages._operands import check_rows

from ._base import Convolution
from ._linear import add_bias, linear
from ._normalise import normalised


class GCNConv(Convolution):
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

    message = staticmethod(fn.src_mul_edge)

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
        super().__init__(aggr, flow=flow)
        if add_self_loops and not normalize:
            raise InputError("add_self_loops=True needs normalize=True")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.improved, self.cached, self.normalize = improved, cached, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = linear(in_channels, out_channels, bias=False, glorot=True)
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None) -> Tensor:
        if isinstance(x, (tuple, list)) or (isinstance(edge_index, Graph) and edge_index.is_bipartite):
            raise InputError("GCNConv needs one node set; for a bipartite graph use SAGEConv")
        graph, x, _ = self._bind(x, edge_index, None)
        weight = None if edge_weight is None else _checked_weight(graph, edge_weight)
        x = self.lin(x)
        if self.normalize:
            fill = (2.0 if self.improved else 1.0) if self.add_self_loops else None
            graph, weight = normalised(graph, weight, fill, x.dtype)
        return add_bias(self._aggregate(graph, x, None if weight is None else weight.to(x.dtype)), self.bias)


def _checked_weight(graph: Graph, weight: Tensor) -> Tensor:
    check_tensor("edge_weight", weight)
    check_rows("edge_weight", weight, graph.num_edges, "edges", graph)
    if weight.shape[1:] not in ((), (1,)):
        raise InputError(
            f"edge_weight has shape {list(weight.shape)}; GCNConv takes one weight for each edge, "
            "not edge features"
        )
    return weight.flatten()
