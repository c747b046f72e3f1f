"""Mini-batches: of whole graphs, and of nodes or links with their sampled neighbourhoods."""

from gnnkit._store import GraphStore

from ._graphs import DataLoader
from ._links import LinkNeighborLoader
from ._neighbors import NeighborLoader
from ._sample import LinkSample, Sample

__all__ = ["DataLoader", "GraphStore", "LinkNeighborLoader", "LinkSample", "NeighborLoader", "Sample"]
