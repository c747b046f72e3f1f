from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.messages import pure

from ._arguments import inferable
from ._convolution import Features, Size
from ._edge_data import edge_features
from ._gin import Isomorphism
from ._linear import infer, joint_linear, wrong_width
from ._networks import run_on_nodes
from ._sparse import as_dense


class GINEConv(Isomorphism):
    """`layers.GINConv` with edge features, after Hu et al. (2020).

    ```text
    out[i] = nn((1 + eps) x[i] + sum(relu(x[j] + e[j, i]) for j -> i))
    ```

    Args:
        nn: A module, usually a small MLP.
        eps: The extra weight of a node's own features.
        train_eps: Learn `eps`.
        edge_dim: The width of the edge features, which a linear layer then brings to that of `x`. Without it,
            they must already have that width.

    Attributes:
        eps: Its current value, as a tensor `[1]`.
    """

    def __init__(
        self,
        nn: Callable[[Tensor], Tensor],
        eps: float = 0.0,
        train_eps: bool = False,
        edge_dim: int | None = None,
        *,
        aggr: str = "sum",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(nn, eps, train_eps, aggr=aggr, flow=flow)
        self.edge_dim = edge_dim
        self.lin = None if edge_dim is None else joint_linear([inferable("edge_dim", edge_dim)], _width(nn))

    @pure
    def message(self, src: Tensor, dst: None, edge: Tensor) -> Tensor:
        return (src + edge).relu()

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        size: Size = None,
        *,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """Convolve `x [N, F]`, or a pair of one width. `x_dst` may be None, but `edge_attr` is required.

        `batch` and `batch_size` go to the norms of `nn`, if that is a `models.MLP`.
        """
        graph, x_src, x_dst = self._bind(x, edge_index, size)
        self._check_flat(x_src, x_dst)
        self._check_widths(x_src, x_dst)
        edge: Any = edge_features(self, graph, edge_attr, self.edge_dim or -1)
        if self.lin is not None:
            infer(self.lin, edge.shape[1], x_src.shape[1])
            edge = self.lin(edge)
        if edge.shape[1] != x_src.shape[1]:
            if self.lin is not None:
                raise wrong_width(edge.shape[1], x_src)
            raise InputError(
                f"x has {x_src.shape[1]} features and edge_attr {edge.shape[1]}, so they cannot be added; "
                f"build this GINEConv with edge_dim={edge.shape[1]}"
            )
        # Under autocast the two may differ, and the nodes are the cheaper to convert.
        sources = as_dense(x_src).to(edge.dtype if self.lin is not None else x_src.dtype)
        out = self._propagate(graph, src=sources, edge=edge)
        out = out if x_dst is None else self._plus_own(out, as_dense(x_dst))
        return run_on_nodes(self.nn, out, batch, batch_size)


def _width(nn: Any) -> int:
    """The input width of `nn`, or -1 if it does not say."""
    while isinstance(nn, torch.nn.Sequential) and len(nn):
        nn = nn[0]
    width = getattr(nn, "in_features", getattr(nn, "in_channels", -1))
    return width if isinstance(width, int) and width > 0 else -1
