from collections.abc import Callable

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.messages import reading

from ._aggregation import Aggr
from ._convolution import Features, MultiAggregating
from ._networks import check_first_map, check_module
from ._sparse import both_dense


class EdgeConv(MultiAggregating):
    """The edge convolution of Wang et al. (2019).

    ```text
    out[i] = max(nn([x[i], x[j] - x[i]]) for j -> i)
    ```

    Args:
        nn: A module that takes `2 * F` features.
        aggr: Anything that `layers.MessagePassing` takes.
    """

    def __init__(
        self, nn: Callable[[Tensor], Tensor], aggr: Aggr = "max", *, flow: str = "source_to_target"
    ) -> None:
        super().__init__(aggr, flow=flow)
        check_module("nn", nn)
        self.nn = nn

    @reading("nn")
    def message(self, src: Tensor, dst: Tensor, edge: None) -> Tensor:
        return self.nn(torch.cat([dst, src - dst], 1))

    def forward(self, x: Features, edge_index: Graph | Tensor) -> Tensor:
        """Convolve `x [N, F]`, or a pair of one width. The result is as wide as that of `nn`."""
        graph, x_src, x_dst = self._bind_both(x, edge_index)
        self._check(x_src, x_dst)
        return self._propagate(graph, *both_dense(x_src, x_dst))

    def _check(self, x_src: Tensor, x_dst: Tensor) -> None:
        if x_src.shape[1] != x_dst.shape[1]:
            widths = x_src.shape[1], x_dst.shape[1]
            raise InputError(
                f"EdgeConv subtracts x_dst from x_src, but their widths are {widths}; "
                "put a linear layer before it"
            )
        check_first_map("nn", self.nn, x_src, 2 * x_src.shape[1], "twice the width of x")
