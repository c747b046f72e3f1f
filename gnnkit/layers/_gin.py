from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import Parameter

from gnnkit.base import InputError
from gnnkit.graph import Graph

from ._convolution import Convolution, Features, Size, own_rows
from ._linear import add_bias, project
from ._networks import check_module, run_on_nodes, split_first
from ._parameters import reset
from ._sparse import as_dense, is_sparse


class Isomorphism(Convolution):
    """What `GINConv` and `GINEConv` share."""

    eps: Tensor

    def __init__(
        self,
        nn: Callable[[Tensor], Tensor],
        eps: float = 0.0,
        train_eps: bool = False,
        *,
        aggr: str = "sum",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow=flow)
        check_module("nn", nn)
        self.nn, self.initial_eps = nn, eps
        if train_eps:
            self.eps = Parameter(torch.tensor([float(eps)]))
        else:
            self.register_buffer("eps", torch.tensor([float(eps)]))

    def reset_parameters(self) -> None:
        reset(self)
        torch.nn.init.constant_(self.eps, self.initial_eps)

    def _check_widths(self, x_src: Tensor, x_dst: Tensor | None) -> None:
        if x_dst is not None and x_dst.shape[-1] != x_src.shape[-1]:
            name, widths = type(self).__name__, (x_src.shape[-1], x_dst.shape[-1])
            raise InputError(
                f"{name} adds x_src and x_dst, but their widths are {widths}; put a linear layer before it"
            )

    def _plus_own(self, out: Tensor, own: Tensor) -> Tensor:
        scale = (1 + self.eps).to(own.dtype if own.is_floating_point() else self.eps.dtype)
        return torch.addcmul(out, own, scale)


class GINConv(Isomorphism):
    """The graph isomorphism convolution of Xu et al. (2019).

    ```text
    out[i] = nn((1 + eps) x[i] + sum(x[j] for j -> i))
    ```

    Sparse features stay sparse if `aggr` is "sum" or "mean", and `nn` is a `models.MLP` or a
    `torch.nn.Sequential` that starts with a `torch.nn.Linear`. A subclass, a hook or `input_dropout` makes
    them dense.

    Args:
        nn: A module, usually a small MLP.
        eps: The extra weight of a node's own features.
        train_eps: Learn `eps`.

    Attributes:
        eps: Its current value, as a tensor `[1]`.
    """

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        size: Size = None,
        *,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        """Convolve `x [..., N, F]`, or a pair of one width. `x_dst` may be None.

        `batch` and `batch_size` go to the norms of `nn`, if that is a `models.MLP`.
        """
        graph, x_src, x_dst = self._bind(x, edge_index, size)
        self._check_widths(x_src, x_dst)
        x_dst = x_dst if isinstance(x, (tuple, list)) else x_src  # so that it is prepared only once
        if not (is_sparse(x_src) and self._is_linear() and (parts := split_first(self.nn, x_src))):
            return run_on_nodes(self.nn, self._combine(graph, x_src, x_dst, as_dense), batch, batch_size)
        # A linear layer commutes with the sum, so it can go first and read only the stored values.
        first, rest = parts
        out = add_bias(self._combine(graph, x_src, x_dst, lambda x: project(x, first.weight)), first.bias)
        return rest(out, batch[1] if isinstance(batch, tuple) else batch, batch_size)

    def _combine(
        self, graph: Graph, x_src: Tensor, x_dst: Tensor | None, prepare: Callable[[Tensor], Tensor]
    ) -> Tensor:
        sources = prepare(x_src)
        out = self._aggregate(graph, sources)
        if x_dst is None:
            return out
        return self._plus_own(out, own_rows(graph, sources) if x_dst is x_src else prepare(x_dst))
