"""Graphs from positions. Every search runs on the CPU, in float64."""

from ._fps import fps
from ._neighbours import knn_graph, periodic_knn_graph, periodic_radius_graph, radius_graph
from ._vectors import edge_vectors

__all__ = ["edge_vectors", "fps", "knn_graph", "periodic_knn_graph", "periodic_radius_graph", "radius_graph"]
