"""Public data sets, and readers for a user's own files."""

from ._catalogue import load, names
from ._sources import DatasetError
from ._tables import read_graph
from ._triples import read_triples

__all__ = ["DatasetError", "load", "names", "read_graph", "read_triples"]
