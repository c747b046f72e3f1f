from torch import Tensor, nn

from gnnkit.graph import Graph
from gnnkit.messages import reading

from ._arguments import Width, both_widths, positive
from ._convolution import Convolution, Features
from ._edge_data import edge_features, joined
from ._linear import infer, joint_linear, wrong_width
from ._networks import keep_trainable
from ._sparse import both_dense


class CGConv(Convolution):
    """The crystal graph convolution of Xie and Grossman (2018).

    ```text
    z      = [x[i], x[j], e[j, i]]
    out[i] = x[i] + sum(sigmoid(W_f z + b_f) * softplus(W_s z + b_s) for j -> i)
    ```

    Args:
        channels: The width of the input and the output, a pair of input widths, or -1 to infer it.
        dim: The width of the edge features: 0 if there are none, or -1 to infer it.
        batch_norm: Apply batch normalisation to the sum before adding `x[i]`.
    """

    def __init__(
        self,
        channels: Width,
        dim: int = 0,
        aggr: str = "sum",
        batch_norm: bool = False,
        bias: bool = True,
        *,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        self.channels, self.dim, self.batch_norm = channels, positive("dim", dim, least=-1), batch_norm
        src_width, dst_width = both_widths(channels, "channels")
        self.lin_f = joint_linear([dst_width, src_width, self.dim], dst_width, bias)
        self.lin_s = joint_linear([dst_width, src_width, self.dim], dst_width, bias)
        self.bn: nn.Module | None = None
        if batch_norm:
            self.bn = nn.LazyBatchNorm1d() if dst_width == -1 else nn.BatchNorm1d(dst_width)
            keep_trainable(self.bn)

    @reading("lin_f", "lin_s")
    def message(self, src: Tensor, dst: Tensor, edge: Tensor | None) -> Tensor:
        z = joined(dst, src, edge)
        return self.lin_f(z).sigmoid() * nn.functional.softplus(self.lin_s(z))

    def forward(self, x: Features, edge_index: Graph | Tensor, edge_attr: Tensor | None = None) -> Tensor:
        """Update `x [N, channels]`, or the destinations of a pair. With `dim`, `edge_attr` is required."""
        graph, x_src, x_dst = self._bind_both(x, edge_index)
        edge = edge_features(self, graph, edge_attr, self.dim or None, option="dim")
        width = x_dst.shape[1]
        for lin in (self.lin_f, self.lin_s):
            infer(lin, width + x_src.shape[1] + (0 if edge is None else edge.shape[1]), width)
        if width != self.lin_f.out_features:
            raise wrong_width(self.lin_f.out_features, x_dst)
        x_src, x_dst = both_dense(x_src, x_dst)
        out = self._propagate(graph, x_src, x_dst, edge)
        return (x_dst + (out if self.bn is None else self.bn(out))).to(out.dtype)
