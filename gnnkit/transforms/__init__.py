"""Splits, negative samples, subgraphs, edits of edges and graphs from positions. None changes its input."""

from ._edges import add_self_loops, coalesce, remove_self_loops, sort_edges, to_undirected
from ._geometry import edge_vectors, fps, knn_graph, periodic_knn_graph, periodic_radius_graph, radius_graph
from ._groups import are_many, decides, labelled_components, without_giants
from ._kinds import Pattern, find_pattern, order_in, slope
from ._links import LinkSplit, split_links
from ._masks import MASKS, draw_parts, split_graphs, split_nodes
from ._negatives import count_any, count_free, negative_edges, pattern_of
from ._positional import add_laplacian_eigenvector_pe, add_random_walk_pe
from ._rebuild import as_data, distinct, pairs_of, sorted_set, stable_order
from ._sides import SIDES, checked_pairs, joined, joined_pairs, side_by_side
from ._structural import features_by_side, structural
from ._subgraph import k_hop_subgraph, subgraph
from ._times import Clock, checked_times, time_field
from ._typed_links import Negatives, check_link_times, edge_type_of, mirrors_of, numbered

__all__ = [
    "LinkSplit",
    "add_laplacian_eigenvector_pe",
    "add_random_walk_pe",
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
