"""The encoder, processor and decoder of a learned simulator."""

import torch
from torch import Tensor, nn

from gnnkit.graph import Graph
from gnnkit.layers import Activation, Guarded, Options, activation_module, edge_features, inferable, positive
from gnnkit.messages import propagate, reading

from ._base import Model
from ._edge_networks import graph_for, plain_mlp


class MeshLayer(nn.Module):
    def __init__(self, edge_mlp: nn.Module, node_mlp: nn.Module) -> None:
        super().__init__()
        self.edge_mlp, self.node_mlp = edge_mlp, node_mlp

    @reading("edge_mlp")
    def message(self, src: Tensor, dst: Tensor, edge: Tensor) -> Tensor:
        return edge + self.edge_mlp(torch.cat([dst, src, edge], -1))

    def forward(
        self, h: Tensor, graph: Graph, edge: Tensor, keeps_edges: bool
    ) -> tuple[Tensor, Tensor | None]:
        found = propagate(graph, self.message, src=h, dst=h, edge=edge, return_messages=keeps_edges)
        sums, edges = found if keeps_edges else (found, None)
        return h + self.node_mlp(torch.cat([h, sums], -1)), edges


class MeshGraphNet(Model, Guarded):
    """The learned simulator of Pfaff et al. (2021).

    MLPs encode the nodes and the edges, and another decodes the nodes. Between them, each layer computes
    this, with its message fused:

    ```text
    e[j, i] += edge_mlp([h[i], h[j], e[j, i]])
    h[i]    += node_mlp([h[i], sum(e[j, i] for j -> i)])
    ```

    Every MLP but the decoder ends in a `torch.nn.LayerNorm`. There is one set of edges: to mix mesh edges
    with contact edges, concatenate them and mark the type in `edge_attr`. On a sample the model needs
    `sample.subgraph()`, and its sums are not scaled up to the whole neighbourhood.

    Args:
        edge_dim: The width of the edge features, or -1 to infer it.
        mlp_hidden_layers: The number of hidden layers in each MLP.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        edge_dim: int = -1,
        mlp_hidden_layers: int = 2,
        act: Activation = "relu",
        act_kwargs: Options = None,
    ) -> None:
        super().__init__()
        width, module = positive("hidden_channels", hidden_channels), activation_module(act, act_kwargs)
        self.in_channels, self.num_layers = in_channels, positive("num_layers", num_layers)
        self.out_channels = width if out_channels is None else positive("out_channels", out_channels)
        self.edge_dim = inferable("edge_dim", edge_dim)
        depth = positive("mlp_hidden_layers", mlp_hidden_layers)

        def normed(first: int) -> nn.Module:
            return plain_mlp(first, width, width, module, depth).append(nn.LayerNorm(width))

        self.node_encoder, self.edge_encoder = normed(in_channels), normed(edge_dim)
        self.convs = nn.ModuleList(MeshLayer(normed(3 * width), normed(2 * width)) for _ in range(num_layers))
        self.decoder = plain_mlp(width, width, self.out_channels, module, depth)

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_attr: Tensor) -> Tensor:
        """Map `x [N, in_channels]` and `edge_attr [E, edge_dim]` to `[N, out_channels]`."""
        graph = graph_for(self, x := self._input(x), edge_index)
        edge = edge_features(self, graph, edge_attr, self.edge_dim)
        h, edge = self.node_encoder(x), self.edge_encoder(edge)
        for depth, conv in enumerate(self.convs, 1):
            h, edge = conv(h, graph, edge, keeps_edges=depth < len(self.convs))
        return self.decoder(h)
