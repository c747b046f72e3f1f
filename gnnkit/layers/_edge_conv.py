import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, has_hooks, widened
from gnnkit.graph import Graph, whole
from gnnkit.messages import propagate

from ._convolution import Convolution, Features
from ._linear import as_dense, autocast_dtype, compute_dtype, is_plain, is_sparse, project
from ._networks import check_module
from ._parameters import reset
from ._samples import rescaled


class EdgeConv(Convolution):
    """The edge convolution of Wang et al. (2019).

    ``out[i] = max(nn([x[i], x[j] - x[i]]) for j -> i)``, on ``[N, F]`` or on a pair of source and
    destination features of one width.

    Args:
        nn: A module that takes ``2 F`` features. If it is or starts with a `torch.nn.Linear`, that
            step runs on the nodes; if only activations follow, nothing is stored for the edges.
        aggr: "max", "min", "mean" or "sum".
    """

    _calls_message = False

    def __init__(
        self, nn: Callable[[Tensor], Tensor], aggr: str = "max", *, flow: str = "source_to_target"
    ) -> None:
        super().__init__(aggr, flow=flow)
        check_module("nn", nn)
        self.nn = nn

    def reset_parameters(self) -> None:
        reset(self)

    def forward(self, x: Features, edge_index: Graph | Tensor) -> Tensor:
        graph, x_src, x_dst = self._bind_both(x, edge_index)
        return rescaled(graph, self._aggregates(graph, x_src, x_dst), self.aggr)

    def _aggregates(self, graph: Graph, x_src: Tensor, x_dst: Tensor) -> Tensor:
        if x_src.shape[1] != x_dst.shape[1]:
            widths = x_src.shape[1], x_dst.shape[1]
            raise InputError(f"EdgeConv subtracts features across an edge, but their widths are {widths}")
        is_chain = type(self.nn) is torch.nn.Sequential and len(self.nn) > 0 and not has_hooks(self.nn)
        first, *rest = list(self.nn) if is_chain else [self.nn]  # type: ignore[call-overload]
        if not is_plain(first):
            ends: Any = {"src": as_dense(x_src), "dst": as_dense(x_dst)}
            return propagate(
                graph, lambda s, d, _: self.nn(torch.cat([d, s - d], 1)), **ends, reduce=self.aggr
            )
        src, dst, dtype = _on_nodes(first, graph, x_src, x_dst)

        def message(src: Tensor, dst: Tensor, edge: None) -> Tensor:
            return functools.reduce(lambda hidden, step: step(hidden), rest, (src + dst).to(dtype))

        return propagate(graph, message, src=src, dst=dst, reduce=self.aggr)


def _on_nodes(lin: Any, graph: Graph, x_src: Tensor, x_dst: Tensor) -> tuple[Tensor, Tensor, torch.dtype]:
    """``A x[i] + B (x[j] - x[i]) + b`` is the sum of ``B x[j]`` and ``(A - B) x[i] + b``, and has this dtype.

    The two terms cancel for neighbours, so they are taken about a centre, and never in a half type.
    """
    if lin.in_features != 2 * x_src.shape[1]:
        raise InputError(
            f"nn takes {lin.in_features} features, but x has shape {list(x_src.shape)}; it must take "
            "twice the width of x"
        )
    dtype = compute_dtype(x_src, lin.weight[:, : x_src.shape[1]])
    own, offset = widened(lin.weight).chunk(2, 1)
    bias, x_src, x_dst = None if lin.bias is None else widened(lin.bias), widened(x_src), widened(x_dst)
    with torch.autocast(x_src.device.type, enabled=False) if autocast_dtype(x_src) else nullcontext():
        if not (is_sparse(x_src) or is_sparse(x_dst)):
            centre = _centre(graph, x_src.detach())
            x_src, x_dst, bias = x_src - centre, x_dst - centre, project(centre, own, bias)
        return project(x_src, offset), project(x_dst, own - offset, bias), dtype


def _centre(graph: Graph, points: Tensor) -> Tensor:
    """The point of their bounding box that is nearest to 0. Unlike the mean, it enlarges no value."""
    low, high = -whole(graph).max(-points), whole(graph).max(points)
    return (low.clamp(min=0) + high.clamp(max=0)).nan_to_num(0, 0, 0)
