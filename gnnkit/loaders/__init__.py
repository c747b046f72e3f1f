"""Mini-batches: of whole graphs, and of nodes or links with their sampled neighbourhoods."""

from gnnkit.storage import GraphStore

from ._choice import with_both_times
from ._graphs import DataLoader, made_ahead
from ._links import LinkNeighborLoader
from ._neighbors import NeighborLoader
from ._passes import node_ids
from ._sample import LinkSample, Sample
from ._source import Source, fanout_counts, gathered
from ._typed_sample import HeteroLinkSample, HeteroSample
from ._typed_source import TypedSource

__all__ = [
    "DataLoader",
    "GraphStore",
    "HeteroLinkSample",
    "HeteroSample",
    "LinkNeighborLoader",
    "LinkSample",
    "NeighborLoader",
    "Sample",
]
