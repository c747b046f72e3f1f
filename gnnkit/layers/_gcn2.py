import math

import torch
from torch import Tensor

from gnnkit.base import InputError, check_probability, describe
from gnnkit.graph import Graph

from ._arguments import inferable, positive
from ._convolution import own_rows
from ._linear import compute_dtype, project
from ._normalise import Diffusion
from ._parameters import LazyWeights, glorot_, materialise, weight_of
from ._sparse import as_dense


class GCN2Conv(Diffusion, LazyWeights):
    """The GCNII convolution of Chen et al. (2020).

    ```text
    out = ((1 - alpha) A x + alpha x_0) ((1 - beta) I + beta W)
    ```

    `A` is the normalised adjacency matrix of `layers.GCNConv`.

    Args:
        channels: The width of the input and the output, or -1 to infer it.
        alpha: The weight of `x_0`, from 0 to 1.
        theta: Sets `beta = log(theta / layer + 1)`. Without `theta` and `layer`, `beta` is 1.
        layer: This layer's depth, counted from 1.
        shared_weights: Use one `W` for both terms. Otherwise `x_0` has its own.
        add_self_loops: As for `layers.GCNConv`.
        normalize: As for `layers.GCNConv`.

    Differences from PyG:
        - `alpha` outside `[0, 1]` is an error, and so is `add_self_loops=True` with `normalize=False`.
        - Except on a block, `x_0` must have the shape of `x`. PyG uses the first rows of a longer one.
        - `cached` and negative degrees differ as in `layers.GCNConv`.
    """

    def __init__(
        self,
        channels: int,
        alpha: float,
        theta: float | None = None,
        layer: int | None = None,
        shared_weights: bool = True,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        *,
        aggr: str = "sum",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(cached, add_self_loops, normalize, aggr, flow)
        check_probability("alpha", alpha)
        if (theta is None) != (layer is None):
            raise InputError(f"theta is {theta} and layer is {layer}; give both or neither")
        self.channels, self.alpha = inferable("channels", channels), alpha
        self.beta = 1.0 if theta is None else math.log1p(theta / positive("layer", layer))
        self.weight1 = weight_of(self.channels, self.channels)
        self.weight2 = None if shared_weights else weight_of(self.channels, self.channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        glorot_(self.weight1, self.weight2)

    def forward(
        self, x: Tensor, x_0: Tensor, edge_index: Graph | Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Update `x [..., N, channels]`, given the network's first representation `x_0` in that shape."""
        graph, x = self._bind_one(x, edge_index)
        if graph._narrows and isinstance(x_0, Tensor) and x_0.dim() > 1 and x_0.shape[-2] >= graph.num_dst:
            x_0 = own_rows(graph, x_0)  # the rows of any earlier block start with these
        rows = graph.num_dst if graph._narrows else x.shape[-2]
        if not isinstance(x_0, Tensor) or x_0.shape != (*x.shape[:-2], rows, x.shape[-1]):
            raise InputError(f"x_0 is {describe(x_0)}; expected the shape of x, {list(x.shape)}")
        for parameter in (self.weight1, self.weight2):
            materialise(parameter, x.shape[-1], x.shape[-1])
        x, x_0 = (as_dense(h).to(compute_dtype(h, self.weight1)) for h in (x, x_0))
        graph, weight = self._adjacency(graph, edge_weight, x.dtype)
        h = self._aggregate(graph, x, weight)
        if self.weight2 is None:
            return self._mix(torch.lerp(h, x_0, self.alpha), self.weight1, 1.0)
        return self._mix(h, self.weight1, 1 - self.alpha) + self._mix(x_0, self.weight2, self.alpha)

    def _mix(self, h: Tensor, weight: Tensor, share: float) -> Tensor:
        """`share h ((1 - beta) I + beta W)`, with the small factors multiplied first."""
        identity = torch.eye(weight.shape[0], dtype=weight.dtype, device=weight.device)
        return project(h, share * torch.lerp(identity, weight.T, self.beta))
