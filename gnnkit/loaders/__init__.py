"""Mini-batches: of whole graphs, and of nodes or links with their sampled neighbourhoods."""

from gnnkit.storage import GraphStore

from ._graphs import DataLoader, made_ahead
from ._links import LinkNeighborLoader
from ._neighbors import NeighborLoader
from ._passes import fanout_counts
from ._sample import LinkSample, Sample
from ._source import Source, gathered

__all__ = ["DataLoader", "GraphStore", "LinkNeighborLoader", "LinkSample", "NeighborLoader", "Sample"]
