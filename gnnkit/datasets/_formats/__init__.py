"""Files that hold a whole graph: Matrix Market, GraphML, GML and GEXF."""

from ._read import is_graph_file, read_file

__all__ = ["is_graph_file", "read_file"]
