from torch import Tensor, nn

from gnnkit.base import InputError
from gnnkit.graph import Graph

from ._aggregation import Aggr, names_in
from ._arguments import Width, both_widths
from ._convolution import Features, MultiAggregating, Size
from ._linear import linear


class SAGEConv(MultiAggregating):
    """The GraphSAGE convolution of Hamilton et al. (2017).

    ```text
    out[i] = W_l mean(x[j] for j -> i) + b + W_r x[i]
    ```

    Sparse features stay sparse with `project`, or if `aggr` is "sum" or "mean".

    ```python
    bought = gk.Graph([[0, 1, 1], [0, 0, 2]], (2, 3))  # from 2 users to 3 items
    users, items = torch.randn(2, 5), torch.randn(3, 7)
    conv = gk.layers.SAGEConv((5, 7), 4, aggr=["mean", "max"])
    assert conv((users, items), bought).shape == (3, 4)
    ```

    Args:
        aggr: Anything that `layers.MessagePassing` takes. `W_l` reads all the results of a list.
        normalize: Scale each output row to unit length.
        project: Pass the sources through a linear layer and a ReLU first. Their width cannot be inferred.
    """

    def __init__(
        self,
        in_channels: Width,
        out_channels: int,
        aggr: Aggr = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        *,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        src_width, dst_width = both_widths(in_channels)
        if project:
            if src_width == -1:
                raise InputError("project=True needs in_channels to be given, not -1")
            self.lin = linear(src_width, src_width)
        self.lin_l = linear(-1 if src_width == -1 else src_width * len(names_in(aggr)), out_channels, bias)
        if root_weight:
            self.lin_r = linear(dst_width, out_channels, bias=False)

    def forward(self, x: Features, edge_index: Graph | Tensor, size: Size = None) -> Tensor:
        """Map `x [..., N, in_channels]`, or a pair, to `[..., N, out_channels]`. `x_dst` may be None."""
        graph, x_src, x_dst = self._bind(x, edge_index, size)
        if self.project:
            x_src = self.lin(x_src).relu()
        out = self._aggregate_and_map(
            graph, self.lin_l, x_src, self.lin_r if self.root_weight else None, x_dst
        )
        return nn.functional.normalize(out, dim=-1).to(out.dtype) if self.normalize else out
