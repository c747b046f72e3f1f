"""`RGCN`: a stack for edges that have a kind, a weight, or both."""

from typing import Any

import torch
from torch import Tensor, nn

from gnnkit import layers
from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.layers import edge_types, edge_weights, slots_of
from gnnkit.messages import edgewise, fn, propagate

from ._stack import Stack


class RGCN(Stack):
    """`layers.RGCNConv` layers, after Schlichtkrull et al. (2018). It takes `edge_type` and `edge_weight`.

    With weights, each relation's mean is weighted, ``sum(w x) / sum(|w|)``. That is blind to their scale, so
    a layer also adds a learned vector times ``asinh(mean(w))`` over the node's edges. Weights may be of any
    size and sign. With one relation and no weights, it is `GraphSAGE`.

    Keyword Args:
        num_relations: The number of edge types, by default 1.
        num_bases: Make each relation's matrix a learned mixture of this many shared ones.
    """

    _edge_data = ("edge_type", "edge_weight")

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        return _WeightedRGCNConv(in_channels, out_channels, **{"num_relations": 1, **options})


class _WeightedRGCNConv(layers.RGCNConv):
    def __init__(self, in_channels: int, out_channels: int, **options: Any) -> None:
        super().__init__(in_channels, out_channels, **options)
        self.strength = nn.Parameter(torch.zeros(out_channels))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if hasattr(self, "strength"):
            nn.init.zeros_(self.strength)

    def forward(
        self, x: Any, edge_index: Any, edge_type: Tensor | None = None, *, edge_weight: Tensor | None = None
    ) -> Tensor:
        graph: Graph = edge_index
        if edge_type is None and self.num_relations > 1:
            raise InputError(f"edge_type is None, but this RGCN has {self.num_relations} relations")
        if edge_type is None:
            edge_type = torch.zeros(graph.num_edges, dtype=torch.int64, device=graph.device)
        if (weight := edge_weights(self, graph, edge_weight)) is None:
            return super().forward(x, graph, edge_type)
        weight = weight.to(torch.promote_types(weight.dtype, torch.float32))
        slots = slots_of(graph, edge_types(graph, edge_type), self.num_relations).edges
        usual = propagate(slots, fn.copy_edge, edge=weight.abs(), reduce="mean")
        shares = weight / edgewise(slots, fn.copy_dst, dst=usual.masked_fill(usual == 0, 1))
        out = super().forward(x, graph, edge_type, edge_weight=shares)
        strength = propagate(graph, fn.copy_edge, edge=weight, reduce="mean").asinh()
        return out + (strength.unsqueeze(1) * self.strength).to(out.dtype)
