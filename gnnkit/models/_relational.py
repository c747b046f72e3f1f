"""`RGCN`: a stack for edges that have a type, a weight or features."""

from typing import Any

import torch
from torch import Tensor, nn

from gnnkit import layers
from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.layers import (
    both_widths,
    edge_features,
    edge_types,
    edge_weights,
    linear,
    positive,
    reset,
    slots_of,
)
from gnnkit.messages import edgewise, fn, propagate, pure

from ._stack import Stack

_EDGE_WIDTH = 32  # at most, since a layer holds so many numbers for each edge


class RGCN(Stack):
    """A stack of `layers.RGCNConv` (Schlichtkrull et al., 2018), for edges with types, weights or features.

    It takes `edge_type` and `edge_weight`. With one relation and no weights, it is `models.GraphSAGE`.

    Weights may have any size and sign. Each relation's mean is then `sum(w x) / sum(|w|)`. Since that hides
    their scale, a layer also adds a learned vector times `asinh(mean(w))` over the node's edges.

    It has these keywords beyond those of every stack:

    - `num_relations`: The number of edge types, by default 1.
    - `num_bases`: Make each relation's matrix a learned mixture of this many shared ones.
    - `edge_dim`: The width of `edge_attr`. A layer then also adds `C mean(relu(A x[j] + B e[j, i] + b_r))`
      over the node's edges, where `b_r` belongs to the edge's relation. That message has `hidden_channels`
      features, up to 32.
    """

    _edge_data = ("edge_type", "edge_weight", "edge_attr")

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        width = min(self.hidden_channels, _EDGE_WIDTH)
        return _WeightedRGCNConv(in_channels, out_channels, width, **{"num_relations": 1, **options})

    def _unused_inputs(self) -> tuple[str, ...]:
        return ("edge_attr",) if self.convs[0].edge_dim is None else ()


@pure
def _joint(src: Tensor, dst: None, edge: Tensor) -> Tensor:
    return (src + edge).relu()


class _EdgeTerm(nn.Module):
    def __init__(
        self, in_channels: int, edge_dim: int, width: int, out_channels: int, relations: int
    ) -> None:
        super().__init__()
        self.lin_src, self.lin_edge = linear(in_channels, width, bias=False), linear(edge_dim, width)
        self.lin_out = linear(width, out_channels, bias=False)
        self.relations = nn.Embedding(relations, width) if relations > 1 else None

    def forward(self, x: Tensor, graph: Graph, edge_attr: Tensor, edge_type: Tensor) -> Tensor:
        edge = self.lin_edge(edge_attr.to(self.lin_edge.weight.dtype))
        if self.relations is not None:
            edge = edge + self.relations(edge_type.long()).to(edge.dtype)
        return self.lin_out(propagate(graph, _joint, src=self.lin_src(x), edge=edge, reduce="mean"))


class _WeightedRGCNConv(layers.RGCNConv):
    def __init__(
        self, in_channels: int, out_channels: int, width: int, edge_dim: int | None = None, **options: Any
    ) -> None:
        super().__init__(in_channels, out_channels, **options)
        self.strength = nn.Parameter(torch.zeros(out_channels))
        self.edge_dim, self.edge_term = edge_dim, None
        if edge_dim is not None:
            widths = both_widths(in_channels)[0], positive("edge_dim", edge_dim), width, out_channels
            self.edge_term = _EdgeTerm(*widths, self.num_relations)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if hasattr(self, "strength"):
            nn.init.zeros_(self.strength)
        if (term := getattr(self, "edge_term", None)) is not None:
            reset(term)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_type: Tensor | None = None,
        *,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        graph: Graph = edge_index
        if edge_type is None and self.num_relations > 1:
            raise InputError(f"edge_type is None, but this RGCN has {self.num_relations} relations")
        if edge_type is None:
            edge_type = torch.zeros(graph.num_edges, dtype=torch.int64, device=graph.device)
        features = edge_features(self, graph, edge_attr, self.edge_dim)
        out = self._weighted(x, graph, edge_type, edge_weight)
        if self.edge_term is None:
            return out
        x_src = x[0] if isinstance(x, tuple) else x  # to_hetero passes a pair between two node types
        return out + self.edge_term(x_src, graph, features, edge_type).to(out.dtype)

    def _weighted(self, x: Any, graph: Graph, edge_type: Tensor, edge_weight: Tensor | None) -> Tensor:
        if (weight := edge_weights(self, graph, edge_weight)) is None:
            return super().forward(x, graph, edge_type)
        weight = weight.to(torch.promote_types(weight.dtype, torch.float32))
        slots = slots_of(graph, edge_types(graph, edge_type), self.num_relations).edges
        usual = propagate(slots, fn.copy_edge, edge=weight.abs(), reduce="mean")
        shares = weight / edgewise(slots, fn.copy_dst, dst=usual.masked_fill(usual == 0, 1))
        out = super().forward(x, graph, edge_type, edge_weight=shares)
        strength = propagate(graph, fn.copy_edge, edge=weight, reduce="mean").asinh()
        return out + (strength.unsqueeze(1) * self.strength).to(out.dtype)
