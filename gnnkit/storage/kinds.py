"""The kinds of saved file that hold one graph object."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gnnkit.graph import Batch, Data, Graph, HeteroBatch, HeteroData

from . import graphs, hetero
from .tree import Tree


class Kind(NamedTuple):
    holds: type
    pack: Callable[[Any], Tree]
    unpack: Callable[[Tree], Any]


GRAPH_KINDS = {
    "graph": Kind(Graph, graphs.pack_graph, graphs.unpack_graph),
    "data": Kind(Data, graphs.pack_data, graphs.unpack_data),
    "batch": Kind(Batch, graphs.pack_batch, graphs.unpack_batch),
    "heterogeneous": Kind(dict, graphs.pack_heterogeneous, graphs.unpack_heterogeneous),
    "hetero_data": Kind(HeteroData, hetero.pack_hetero_data, hetero.unpack_hetero_data),
    "hetero_batch": Kind(HeteroBatch, hetero.pack_hetero_batch, hetero.unpack_hetero_batch),
}
