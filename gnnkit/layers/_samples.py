"""Estimate a sum over all of a node's edges from those that a sample drew.

Where k of d edges were drawn, each counts d / k times. Otherwise a model would be trained on smaller sums
than those of the whole graph, on which it is then used. Edges that were drawn by weight each have a count.
"""

from typing import Any

import torch
from torch import Tensor

from gnnkit.graph import Graph


def whole_degree(graph: Graph) -> Tensor:
    """The in-degrees, which for a sample's nodes that drew edges are those in the whole graph."""
    parent: Any = graph._parent
    drawn = graph.in_degree()
    return parent.in_degree(graph.num_dst).to(drawn) * (drawn > 0) if graph._is_sample else drawn


def _scale(graph: Graph, dtype: torch.dtype) -> Tensor:
    return whole_degree(graph).to(torch.promote_types(dtype, torch.float32)) / graph.in_degree().clamp(min=1)


def is_drawn_by_weight(graph: Graph, aggr: str) -> bool:
    """Whether this is a sum over edges that were not equally likely to be drawn."""
    parent: Any = graph._parent
    return graph._is_sample and aggr in ("sum", "add") and parent.weighted is not None


def edge_counts(graph: Graph, total: Tensor | None, dtype: torch.dtype, loops: bool = True) -> Tensor:
    """How many edges each stands for, where they were drawn by weight.

    A light edge stands for very many. In a sum that does not weigh it down again, one such edge would swamp
    the rest, so there each node's counts are scaled to add up to its `total`, with or without its `loops`.
    """
    parent: Any = graph._parent
    counts = parent.counts(graph.num_edges)
    if total is not None:
        sources, owners = graph.edge_index.cpu()
        counts = counts if loops else counts * (sources != owners)
        sums = counts.new_zeros(graph.num_dst).index_add_(0, owners, counts)
        counts = counts * (total.cpu() / sums.clamp(min=1e-30))[owners]
    return counts.to(graph.device, torch.promote_types(dtype, torch.float32))


def rescaled(graph: Graph, out: Tensor, aggr: str) -> Tensor:
    """Aggregates `[num_dst, ...]`, with a sample's sums scaled up."""
    if not graph._is_sample or aggr not in ("sum", "add") or not out.is_floating_point():
        return out
    return (out * _scale(graph, out.dtype).view(-1, *[1] * (out.dim() - 1))).to(out.dtype)


def rescaled_weights(graph: Graph, weight: Tensor | None, aggr: str, dtype: torch.dtype) -> Tensor | None:
    """Edge weights that scale up a sample's sums.

    Weights that are no field of the whole graph stay as they are: they may be normalised over the sample.
    """
    weight = None if weight is None else weight.to(dtype)
    if not graph._is_sample or aggr not in ("sum", "add") or not dtype.is_floating_point:
        return weight
    parent: Any = graph._parent
    if is_drawn_by_weight(graph, aggr):
        scale = edge_counts(graph, whole_degree(graph) if weight is None else None, dtype)
    else:
        scale = _scale(graph, dtype)[graph.edge_index[1]]
    scaled = scale if weight is None else torch.where(parent.is_field(weight), weight * scale, weight)
    return scaled.to(dtype)
