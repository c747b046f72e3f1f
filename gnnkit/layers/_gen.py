from typing import Any

from torch import Tensor, nn

from gnnkit.base import InputError, check_choice
from gnnkit.graph import Graph
from gnnkit.messages import reading

from ._aggregation import AGGREGATIONS, Aggr, aggregate, names_in, side_by_side
from ._arguments import Width, both_widths, inferable, positive
from ._convolution import Features, MultiAggregating, Size
from ._edge_data import edge_features, total
from ._linear import compute_dtype, linear
from ._soft_aggregates import MessageNorm, Setting, power_mean, softmax_mean
from ._sparse import as_dense

_SOFTMAXES, _POWERS = ("softmax", "softmax_sg"), ("powermean", "power")
_NORMS: dict[str, Any] = {
    "batch": nn.BatchNorm1d,
    "layer": nn.LayerNorm,
    # On [N, F], torch's instance norm takes each node for a channel.
    "instance": lambda width: nn.LayerNorm(width, elementwise_affine=False),
}


class GENConv(MultiAggregating):
    """The generalised convolution of DeeperGCN (Li et al., 2020).

    ```text
    m[j, i] = relu(x[j] + e[j, i]) + eps
    out[i]  = mlp(x[i] + aggr(m[j, i] for j -> i))
    ```

    An input that is not `out_channels` wide first goes through a linear layer. Sparse features stay sparse
    only through that layer, and not with `msg_norm`.

    Three more aggregations work on each feature separately:

    - "softmax" is `sum(softmax(t m) m)`.
    - "softmax_sg" is the same, with no gradient through the softmax.
    - "powermean" (or "power") is `mean(m ** p) ** (1 / p)`. As in PyG, `m` and the mean are clamped to
      `[1e-4, 100]`, unless `p` is a fixed 1.

    Args:
        aggr: One of those, or anything that `layers.MessagePassing` takes. The results of a list go through a
            linear layer.
        t: The inverse temperature of the softmax.
        learn_t: Learn `t`.
        p: The exponent of the power mean.
        learn_p: Learn `p`.
        msg_norm: Scale each aggregate to the length of `x[i]`.
        learn_msg_scale: Learn a factor on that length.
        norm: The norm in the MLP: "batch", "layer", "instance" or None.
        num_layers: The number of linear layers in the MLP.
        expansion: The MLP's hidden width, as a multiple of `out_channels`.
        eps: Keeps the messages positive.
        edge_dim: The width of the edge features, if it is not `out_channels`.

    Differences from PyG:
        - `t`, `learn_t`, `p` and `learn_p` are errors if `aggr` is a list. PyG ignores them.
        - `msg_norm=True` needs `x_dst`. Without it, PyG takes the sources' lengths.
    """

    _aggregations = (*_SOFTMAXES, *_POWERS, *AGGREGATIONS)

    def __init__(
        self,
        in_channels: Width,
        out_channels: int,
        aggr: Aggr = "softmax",
        t: float = 1.0,
        learn_t: bool = False,
        p: float = 1.0,
        learn_p: bool = False,
        msg_norm: bool = False,
        learn_msg_scale: bool = False,
        norm: str | None = "batch",
        num_layers: int = 2,
        expansion: int = 2,
        eps: float = 1e-7,
        bias: bool = False,
        edge_dim: int | None = None,
        *,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        self.in_channels, self.out_channels = in_channels, positive("out_channels", out_channels)
        self.eps, self.edge_dim = eps, None if edge_dim is None else inferable("edge_dim", edge_dim)
        self.aggr_module = _setting(self.aggr, t, learn_t, p, learn_p)

        def to_width(width: int) -> nn.Module | None:
            return None if width == out_channels else linear(width, out_channels, bias)

        src_width, dst_width = both_widths(in_channels)
        self.lin_src, self.lin_edge = to_width(src_width), to_width(self.edge_dim or out_channels)
        self.lin_aggr_out, self.lin_dst = to_width(len(names_in(aggr)) * out_channels), to_width(dst_width)
        self.mlp = _mlp(out_channels, expansion, num_layers, norm, bias)
        self.msg_norm = MessageNorm(learn_msg_scale) if msg_norm else None

    @reading("eps")
    def message(self, src: Tensor, dst: None, edge: Tensor | None) -> Tensor:
        return total(src, edge).relu() + self.eps

    def forward(
        self, x: Features, edge_index: Graph | Tensor, edge_attr: Tensor | None = None, size: Size = None
    ) -> Tensor:
        """Map `x [N, in_channels]`, or a pair, to `[N, out_channels]`. `x_dst` may be None."""
        graph, x_src, x_dst = self._bind(x, edge_index, size)
        self._check_flat(x_src, x_dst)
        out = self._reduce(graph, self._mapped(self.lin_src, x_src), self._edges(graph, edge_attr))
        if self.lin_aggr_out is not None:
            out = self.lin_aggr_out(out)
        if self.msg_norm is not None:
            if x_dst is None:
                raise InputError("x[1] is None, but msg_norm=True needs the destinations' features")
            out = self.msg_norm(as_dense(x_dst), out)
        return self.mlp(out if x_dst is None else out + self._mapped(self.lin_dst, x_dst))

    def _mapped(self, lin: nn.Module | None, x: Tensor) -> Tensor:
        """`x` at the output's width."""
        if lin is not None:
            return lin(x)
        first: Any = self.mlp[0]
        compute_dtype(x, first.weight)
        return as_dense(x)

    def _edges(self, graph: Graph, edge_attr: Tensor | None) -> Tensor | None:
        if edge_attr is None:
            return None
        edge: Any = edge_features(self, graph, edge_attr, self.edge_dim or -1)
        if self.lin_edge is None and edge.shape[1] != self.out_channels:
            raise InputError(
                f"the edge features have width {edge.shape[1]}, but out_channels is {self.out_channels}; "
                f"build this GENConv with edge_dim={edge.shape[1]}"
            )
        return self._mapped(self.lin_edge, edge)

    def _reduce(self, graph: Graph, src: Tensor, edge: Tensor | None) -> Tensor:
        def by(name: str) -> Tensor:
            if name in _SOFTMAXES:
                t = getattr(self.aggr_module, "t", 1.0)
                return softmax_mean(graph, self.message, t, name == "softmax_sg", src=src, edge=edge)
            if name in _POWERS:
                return power_mean(graph, self.message, getattr(self.aggr_module, "p", 1), src=src, edge=edge)
            return aggregate(graph, self.message, name, True, src=src, edge=edge)

        return side_by_side([by(name).to(src.dtype) for name in names_in(self.aggr)])


def _setting(aggr: Aggr, t: float, learn_t: bool, p: float, learn_p: bool) -> Setting | None:
    if aggr == "softmax_sg" and learn_t:
        raise InputError("aggr='softmax_sg' gives t no gradient, so learn_t=True needs aggr='softmax'")
    if aggr in _POWERS and p == 0:
        raise InputError("p is 0, but a power mean takes the root 1 / p; pass another exponent")
    if not isinstance(aggr, str) and (t, learn_t, p, learn_p) != (1, False, 1, False):
        raise InputError(f"aggr is the list {aggr}, which takes no t, learn_t, p or learn_p; leave them out")
    if aggr in _SOFTMAXES:
        return Setting("t", t, learn_t)
    return Setting("p", p, learn_p) if aggr in _POWERS else None


def _mlp(width: int, expansion: int, num_layers: int, norm: str | None, bias: bool) -> nn.Sequential:
    if norm is not None:
        check_choice("norm", norm, tuple(_NORMS))
    steps, inputs, hidden = nn.Sequential(), width, width * positive("expansion", expansion)
    for _ in range(positive("num_layers", num_layers) - 1):
        norms = [] if norm is None else [_NORMS[norm](hidden)]
        # The identity keeps the numbers in PyG's state_dict keys.
        steps.extend([linear(inputs, hidden, bias), *norms, nn.ReLU(), nn.Identity()])
        inputs = hidden
    return steps.append(linear(inputs, width, bias))
