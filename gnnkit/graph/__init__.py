"""Graph structure, and the data that lives on it."""

from ._batch import Batch
from ._batching import are_positions
from ._data import LEVELS, Data, Fields, on_device
from ._given import UnclearLevel, converted, pairs_field
from ._graph import Graph, NodeCount, as_graph, as_tensor, check_edge_index, derived, wrap
from ._hetero import EdgeType, HeteroData, global_name, is_edge_type, reverse_of
from ._hetero_batch import HeteroBatch, edge_bounds
from ._numbers import as_array, as_list, column, common_dtype, from_untyped
from ._parent import Degrees, Parent, check_all_here, whole
from ._printing import listing, summary
from ._rows import joined, row_kind, stacked, take
from ._slicing import offsets

__all__ = ["Batch", "Data", "Graph", "HeteroBatch", "HeteroData"]
