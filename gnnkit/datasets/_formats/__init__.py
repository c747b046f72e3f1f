"""Files that hold a whole graph: Matrix Market, GraphML, GML, GEXF and triples."""

from ._read import is_graph_file, read_file
from ._triples import read_triples

__all__ = ["is_graph_file", "read_file", "read_triples"]
