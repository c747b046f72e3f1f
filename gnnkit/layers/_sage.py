from torch import Tensor, nn

from gnnkit.base import InputError
from gnnkit.graph import Graph

from ._aggregation import Aggr, names_in
from ._arguments import Width, both_widths
from ._convolution import Features, MultiAggregating, Size
from ._linear import linear
from ._parameters import reset


class SAGEConv(MultiAggregating):
    """The GraphSAGE convolution of Hamilton et al. (2017).

    ``out[i] = W_l aggr(x[j] for j -> i) + b + W_r x[i]``. Maps ``[N, in_channels]``, or a pair of
    source and destination features, to ``[num_dst, out_channels]``.

    Args:
        in_channels: The input width, a pair of widths, or -1 to infer it.
        out_channels: The output width.
        aggr: "mean", "sum", "max", "min", "var" or "std", or a list of those, which ``W_l`` takes
            side by side.
        normalize: Scale each output row to unit length.
        root_weight: Add the ``W_r x[i]`` term.
        project: Pass the neighbours through a linear map and a ReLU first.
        bias: Add a learned bias.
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

    def reset_parameters(self) -> None:
        reset(self)

    def forward(self, x: Features, edge_index: Graph | Tensor, size: Size = None) -> Tensor:
        graph, x_src, x_dst = self._bind(x, edge_index, size)
        if self.project:
            x_src = self.lin(x_src).relu()
        out = self._aggregate_and_map(
            graph, self.lin_l, x_src, self.lin_r if self.root_weight else None, x_dst
        )
        return nn.functional.normalize(out, dim=-1).to(out.dtype) if self.normalize else out
