"""Splits, negative samples, subgraphs, edits of edges and graphs from positions. None changes its input."""

from ._edges import add_self_loops, coalesce, remove_self_loops, sort_edges, to_undirected
from ._geometry import edge_vectors, fps, knn_graph, periodic_knn_graph, periodic_radius_graph, radius_graph
from ._links import LinkSplit, split_links
from ._masks import split_graphs, split_nodes
from ._negatives import negative_edges
from ._subgraph import k_hop_subgraph, subgraph

__all__ = [
    "LinkSplit",
    "add_self_loops",
    "coalesce",
    "edge_vectors",
    "fps",
    "k_hop_subgraph",
    "knn_graph",
    "negative_edges",
    "periodic_knn_graph",
    "periodic_radius_graph",
    "radius_graph",
    "remove_self_loops",
    "sort_edges",
    "split_graphs",
    "split_links",
    "split_nodes",
    "subgraph",
    "to_undirected",
]
