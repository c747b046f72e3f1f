from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.messages import reading

from ._convolution import Convolution, Features
from ._linear import both_dense, compute_dtype, is_plain
from ._networks import check_module
from ._parameters import reset


class EdgeConv(Convolution):
    """The edge convolution of Wang et al. (2019).

    ``out[i] = max(nn([x[i], x[j] - x[i]]) for j -> i)``, on ``[N, F]`` or on a pair of source and
    destination features of one width.

    Args:
        nn: A module that takes ``2 F`` features.
        aggr: "max", "min", "mean" or "sum".
    """

    def __init__(
        self, nn: Callable[[Tensor], Tensor], aggr: str = "max", *, flow: str = "source_to_target"
    ) -> None:
        super().__init__(aggr, flow=flow)
        check_module("nn", nn)
        self.nn = nn

    def reset_parameters(self) -> None:
        reset(self)

    @reading("nn")
    def message(self, src: Tensor, dst: Tensor, edge: None) -> Tensor:
        return self.nn(torch.cat([dst, src - dst], 1))

    def forward(self, x: Features, edge_index: Graph | Tensor) -> Tensor:
        graph, x_src, x_dst = self._bind_both(x, edge_index)
        self._check(x_src, x_dst)
        return self._propagate(graph, *both_dense(x_src, x_dst))

    def _check(self, x_src: Tensor, x_dst: Tensor) -> None:
        if x_src.shape[1] != x_dst.shape[1]:
            widths = x_src.shape[1], x_dst.shape[1]
            raise InputError(f"EdgeConv subtracts features across an edge, but their widths are {widths}")
        first: Any = self.nn[0] if type(self.nn) is torch.nn.Sequential and len(self.nn) else self.nn
        if not is_plain(first):
            return
        if first.in_features != 2 * x_src.shape[1]:
            raise InputError(
                f"nn takes {first.in_features} features, but x has shape {list(x_src.shape)}; it must take "
                "twice the width of x"
            )
        compute_dtype(x_src, first.weight[:, : x_src.shape[1]])
