"""A network that is equivariant to rotations, reflections and translations."""

import copy

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, InputTypeError, check_tensor
from gnnkit.graph import Graph
from gnnkit.layers import (
    Activation,
    Guarded,
    Options,
    activation_module,
    edge_features,
    linear,
    positive,
    reset,
)
from gnnkit.messages import check_rows, propagate, reading

from ._base import Model
from ._edge_networks import graph_for, plain_mlp

Node = tuple[Tensor, Tensor]  # features and position


class EGNNLayer(nn.Module):
    def __init__(self, width: int, edge_dim: int, update_pos: bool, act: nn.Module) -> None:
        super().__init__()
        self.edge_mlp = plain_mlp(2 * width + 1 + edge_dim, width, width, act).append(copy.deepcopy(act))
        self.node_mlp = plain_mlp(2 * width, width, width, act)
        self.pos_mlp = plain_mlp(width, width, 1, act) if update_pos else None
        self._start_still()

    def reset_parameters(self) -> None:
        reset(self)
        self._start_still()

    def _start_still(self) -> None:
        """Start with small moves. They grow as the cube of a distance, so a few layers would overflow."""
        if self.pos_mlp is not None:
            with torch.no_grad():
                for parameter in self.pos_mlp[-1].parameters():
                    parameter.mul_(0.01)

    @reading("edge_mlp", "pos_mlp")
    def message(self, src: Node, dst: Node, edge: Tensor | None) -> tuple[Tensor, ...]:
        step = dst[1] - src[1]
        parts = [dst[0], src[0], step.square().sum(-1, keepdim=True)]
        m = self.edge_mlp(torch.cat(parts if edge is None else [*parts, edge], -1))
        return (m,) if self.pos_mlp is None else (m, step * self.pos_mlp(m))

    def forward(self, h: Tensor, pos: Tensor, graph: Graph, edge: Tensor | None, degree: Tensor) -> Node:
        m, *moves = propagate(graph, self.message, src=(h, pos), dst=(h, pos), edge=edge)
        return h + self.node_mlp(torch.cat([h, m], -1)), (pos + moves[0] / degree) if moves else pos


class EGNN(Model, Guarded):
    """The E(n)-equivariant network of Satorras et al. (2021).

    Between two linear layers, each layer computes this, with its message fused:

    ```text
    m[j, i] = edge_mlp([h[i], h[j], |pos[i] - pos[j]|², e[j, i]])
    pos[i] += mean((pos[i] - pos[j]) * pos_mlp(m[j, i]) for j -> i)
    h[i]   += node_mlp([h[i], sum(m[j, i] for j -> i)])
    ```

    Rotating, reflecting or translating `pos` does the same to the new positions, and leaves the features as
    they were. A node with no incoming edge stays where it is, and points may coincide. Distances are not
    normalised, so scale `pos` until neighbours are about 1 apart.

    Tell `training.fit` which result to train, as in
    `forward=lambda model, data: model(data.x, data.pos, data.graph)[0]`. On a sample the model needs
    `sample.subgraph()`, and its sums are not scaled up to the whole neighbourhood.

    Args:
        edge_dim: The width of the edge features, if there are any. It cannot be inferred.
        update_pos: Move the positions. If False, they are returned as given.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        edge_dim: int | None = None,
        update_pos: bool = True,
        act: Activation = "silu",
        act_kwargs: Options = None,
    ) -> None:
        super().__init__()
        width, module = positive("hidden_channels", hidden_channels), activation_module(act, act_kwargs)
        self.in_channels, self.num_layers = in_channels, positive("num_layers", num_layers)
        self.out_channels = width if out_channels is None else positive("out_channels", out_channels)
        self.edge_dim = None if edge_dim is None else positive("edge_dim", edge_dim)
        self.lin_in = linear(in_channels, width)
        self.convs = nn.ModuleList(
            EGNNLayer(width, self.edge_dim or 0, update_pos, module) for _ in range(num_layers)
        )
        self.lin = linear(width, self.out_channels)

    def forward(
        self, x: Tensor, pos: Tensor, edge_index: Graph | Tensor, edge_attr: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Map `x [N, in_channels]` and `pos [N, D]` to `[N, out_channels]` and new positions `[N, D]`."""
        x = self._input(x)
        check_tensor("pos", pos)
        if pos.dtype != (dtype := self.lin.weight.dtype):
            raise InputTypeError(f"pos is {pos.dtype} but the model is {dtype}; convert one with .to()")
        if pos.dim() != 2 or pos.shape[1] == 0:
            raise InputError(f"pos has shape {list(pos.shape)}; expected [N, D] with D at least 1")
        graph = graph_for(self, x, edge_index)
        check_rows("pos", pos, graph.num_dst, "nodes", graph)
        edge = edge_features(self, graph, edge_attr, self.edge_dim)
        h, degree = self.lin_in(x), graph.in_degree().clamp(min=1).unsqueeze(1)
        for conv in self.convs:
            h, pos = conv(h, pos, graph, edge, degree)
        return self.lin(h), pos
