"""Splits, negative samples, subgraphs and edits of edges. None of them changes its input."""

from ._edges import add_self_loops, coalesce, remove_self_loops, sort_edges, to_undirected
from ._links import LinkSplit, split_links
from ._masks import split_graphs, split_nodes
from ._negatives import negative_edges
from ._subgraph import k_hop_subgraph, subgraph

__all__ = [
    "LinkSplit",
    "add_self_loops",
    "coalesce",
    "k_hop_subgraph",
    "negative_edges",
    "remove_self_loops",
    "sort_edges",
    "split_graphs",
    "split_links",
    "split_nodes",
    "subgraph",
    "to_undirected",
]
