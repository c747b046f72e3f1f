import torch
from torch import Tensor, nn

from gnnkit.base import InputTypeError, check_probability, describe
from gnnkit.graph import Graph

from ._arguments import positive
from ._linear import as_dense, autocast_dtype
from ._normalise import Diffusion


class APPNP(Diffusion):
    """The personalised PageRank propagation of Gasteiger et al. (2019). It has no parameters.

    From ``h = x``, it repeats ``h = (1 - alpha) A h + alpha x``, where ``A`` is the normalised
    adjacency of `GCNConv`. ``[N, F]`` keeps its shape.

    Args:
        K: The number of steps.
        alpha: The probability of returning to the start.
        dropout: In training, the probability of dropping an edge, drawn afresh for each step.
        cached: Has no effect, as for `GCNConv`.
        add_self_loops: Add a loop to each node that has none. By default, the same as `normalize`.
        normalize: Divide by the degrees.
    """

    def __init__(
        self,
        K: int,
        alpha: float,
        dropout: float = 0.0,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        *,
        aggr: str = "sum",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(cached, add_self_loops, normalize, aggr, flow)
        check_probability("alpha", alpha)
        check_probability("dropout", dropout)
        self.K, self.alpha, self.dropout = positive("K", K, least=0), alpha, dropout

    def reset_parameters(self) -> None:
        """There is nothing to reset."""

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None) -> Tensor:
        graph, x = self._bind_hops(x, edge_index)
        if not x.is_floating_point():
            raise InputTypeError(f"x is {describe(x)}; expected floating point. Pass x.float()")
        graph, weight = self._adjacency(graph, edge_weight, x.dtype)
        h = x = as_dense(x)
        for _ in range(self.K):
            h = torch.lerp(self._aggregate(graph, h, self._dropped(graph, weight, x)), x, self.alpha)
        return h.to(autocast_dtype(x) or x.dtype)

    def _dropped(self, graph: Graph, weight: Tensor | None, x: Tensor) -> Tensor | None:
        if not (self.training and self.dropout):
            return weight
        return nn.functional.dropout(x.new_ones(graph.num_edges) if weight is None else weight, self.dropout)
