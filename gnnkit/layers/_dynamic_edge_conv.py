from collections.abc import Callable
from typing import Any

from torch import Tensor

from gnnkit.base import InputTypeError
from gnnkit.graph import Graph

from ._aggregation import Aggr
from ._arguments import positive
from ._edge_conv import EdgeConv
from ._nearest import nearest


class DynamicEdgeConv(EdgeConv):
    """`layers.EdgeConv` on each node's nearest neighbours in feature space (Wang et al., 2019).

    ```text
    out[i] = max(nn([x[i], x[j] - x[i]]) for the k rows j nearest to x[i], i included)
    ```

    The search is `transforms.knn_graph`. It has no gradient, and cannot be exported.

    Args:
        nn: A module that takes `2 * F` features.
        k: The number of neighbours.
        aggr: Anything that `layers.MessagePassing` takes.
    """

    def __init__(
        self, nn: Callable[[Tensor], Tensor], k: int, aggr: Aggr = "max", num_workers: int = 1
    ) -> None:
        super().__init__(nn, aggr)
        self.k, self.num_workers = positive("k", k), num_workers

    def forward(  # type: ignore[override]
        self, x: Tensor | tuple[Tensor, Tensor], batch: Tensor | tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """Convolve `x [N, F]`, or a pair of one width. `batch` must be sorted, and may be a pair too."""
        if isinstance(batch, Graph) or (isinstance(batch, Tensor) and batch.dim() == 2):
            raise InputTypeError("DynamicEdgeConv finds its own edges, and takes batch [N]; use EdgeConv")
        is_pair = isinstance(x, (tuple, list))
        points: Any = tuple(x) if is_pair else x
        graphs = (batch, batch) if is_pair and isinstance(batch, Tensor) else batch
        return super().forward(points, nearest(points, self.k, graphs))
