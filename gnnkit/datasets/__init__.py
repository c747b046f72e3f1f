"""Public data sets, and readers for a user's own files."""

from ._atoms import read_atoms
from ._catalogue import entries, entry, load, names, recipe_at
from ._links import read_links, read_links_again
from ._molecules import fingerprints, read_molecules
from ._related import EDGE_OPTIONS, read_labelled_edges, read_tables
from ._sources import DatasetError
from ._tables import NO_EDGE_FEATURES, EdgeTarget, read_graph
from ._triples import read_triples

__all__ = [
    "DatasetError",
    "load",
    "names",
    "read_atoms",
    "read_graph",
    "read_labelled_edges",
    "read_molecules",
    "read_tables",
    "read_triples",
]
