import torch
from torch import Tensor, nn

from gnnkit.base import InputTypeError, check_probability, describe
from gnnkit.graph import Graph

from ._arguments import positive
from ._linear import autocast_dtype
from ._normalise import Diffusion
from ._sparse import as_dense


class APPNP(Diffusion):
    """The personalised PageRank propagation of Gasteiger et al. (2019). It has no parameters.

    ```text
    h = x, then K times:  h = (1 - alpha) A h + alpha x
    ```

    `A` is the normalised adjacency matrix of `layers.GCNConv`. The layer takes several hops, so on a sample
    it needs `sample.subgraph()` and not a block.

    Args:
        K: The number of steps.
        alpha: The weight of `x` in each step, from 0 to 1.
        dropout: The probability of dropping an edge in training.
        add_self_loops: As for `layers.GCNConv`.
        normalize: As for `layers.GCNConv`.

    Differences from PyG:
        - Each step drops edges independently. In PyG, a dropped edge stays dropped in later steps.
        - `alpha` outside `[0, 1]` is an error, and so is `add_self_loops=True` with `normalize=False`.
        - `cached` and negative degrees differ as in `layers.GCNConv`.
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

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Propagate `x [..., N, F]`, which keeps its shape."""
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
