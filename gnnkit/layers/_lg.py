from torch import Tensor

from gnnkit.base import InputTypeError, describe
from gnnkit.graph import Graph

from ._linear import autocast_dtype
from ._normalise import Diffusion
from ._sparse import as_dense


class LGConv(Diffusion):
    """The light graph convolution of LightGCN (He et al., 2020). It has no parameters and adds no loops.

    ```text
    out[i] = sum(w[j, i] / sqrt(d[j] d[i]) * x[j] for j -> i)
    ```

    Args:
        normalize: Divide by the weighted in-degrees `d`. A negative one is an error, where PyG gives NaN.
    """

    def __init__(self, normalize: bool = True, *, aggr: str = "sum", flow: str = "source_to_target") -> None:
        super().__init__(False, False, normalize, aggr, flow)

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Propagate `x [..., N, F]`, which keeps its shape."""
        graph, x = self._bind_one(x, edge_index)
        if not x.is_floating_point():
            raise InputTypeError(f"x is {describe(x)}; expected floating point. Pass x.float()")
        graph, weight = self._adjacency(graph, edge_weight, x.dtype)
        return self._aggregate(graph, as_dense(x), weight).to(autocast_dtype(x) or x.dtype)
