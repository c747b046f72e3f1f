"""`TypedSource`: a graph with several types of node, or with times, as the sampler reads it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Data, EdgeType, Graph, HeteroData
from gnnkit.kernels import Rows, cpu_backend, index_dtype
from gnnkit.storage import GraphStore
from gnnkit.transforms import Clock

from ._source import ScratchTables, check_readable, fanout_counts, gathered

NODE = "node"
EDGE = (NODE, "to", NODE)  # the types of a graph that has one of each


class Layout(NamedTuple):
    """Each node's incoming edges of one type. With times they are in order of time, and then as given."""

    rows: Rows
    order: Tensor | None  # the caller's edge at each position
    times: Tensor | None  # the later of each edge's time and its source's, as `Clock` keys
    loops: Tensor | None  # the positions of the self-loops, if there are any


class TypedSource:
    """It copies the times, so a later edit of them does not reach it."""

    def __init__(self, data: Data | GraphStore | HeteroData, time: str | None) -> None:
        if isinstance(data, GraphStore):
            raise InputError("data is a GraphStore, which cannot be sampled by time; pass store.to_data()")
        self.is_one_type = isinstance(data, Data)
        if isinstance(data, Data):
            self.nodes, self.num_nodes = data.nodes, data.graph.num_nodes
            data = HeteroData({EDGE: data.graph}, {NODE: data.nodes}, {EDGE: data.edges}, data.globals)
        self.data, self.time, self.sizes = data, time, data.num_nodes_dict
        for graph in data.graphs.values():
            check_readable(graph)
        self.device = next((graph.device for graph in data.graphs.values()), torch.device("cpu"))
        most = max(self.sizes.values(), default=0)
        self.dtype = index_dtype(2 * most)
        self.clock = None if time is None else Clock(data, time)
        self.layouts = {key: self._layout(key, graph.to("cpu")) for key, graph in data.graphs.items()}
        self.scratch = {kind: ScratchTables(size, most) for kind, size in self.sizes.items()}

    def _layout(self, key: EdgeType, graph: Graph) -> Layout:
        known: Any = {} if self.clock is None else self.clock.of
        (ptr, order, *_), sources = graph._end.csr(), graph._end.neighbours().contiguous()
        ptr, times = ptr[0].long(), None
        if key in known:
            times = torch.from_numpy(known[key])
            times = times if order is None else gathered(times, order)
        if key[0] in known:
            theirs = gathered(torch.from_numpy(known[key[0]]), sources)
            times = theirs if times is None else theirs.clamp_(min=times)
        if times is not None:
            moves = cpu_backend().order_in_time(ptr, times)
            times, sources = gathered(times, moves), gathered(sources, moves)
            order = moves if order is None else gathered(order, moves)
        rows, loops = Rows(ptr, sources), None
        if key[0] == key[2] and graph._end.edges.num_loops != 0:
            loops = (sources == torch.repeat_interleave(rows.ptr.diff())).nonzero().flatten()
        return Layout(rows, order, times, loops)

    def fanouts(self, fanout: Any) -> dict[EdgeType, list[int]]:
        """A number for each hop and edge type."""
        if not isinstance(fanout, Mapping):
            counts = fanout_counts(fanout)
            return dict.fromkeys(self.layouts or [EDGE], counts)
        if unknown := [key for key in fanout if key not in self.layouts]:
            raise InputError(
                f"fanout has the key {unknown[0]!r}, but the edge types are {list(self.layouts)}"
            )
        if lacking := [key for key in self.layouts if key not in fanout]:
            raise InputError(
                f"fanout lacks the edge type {lacking[0]}; to sample none of it, give a list of zeros"
            )
        found = {key: fanout_counts(fanout[key]) for key in self.layouts}
        if len(lengths := {len(counts) for counts in found.values()}) != 1:
            raise InputError(
                f"fanout has lists of lengths {sorted(lengths)}; give every edge type one number per layer"
            )
        return found

    def edge_ids(self, key: EdgeType, positions: Tensor) -> Tensor:
        order = self.layouts[key].order
        return positions if order is None else gathered(order, positions).long()
