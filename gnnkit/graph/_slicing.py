"""The structure of some graphs of a batch, from that of the whole."""

from typing import Any

import numpy
import torch

from gnnkit.kernels import Csr
from gnnkit.structure import Edges, End, adopt

from ._graph import Graph, wrap
from ._rows import take


def offsets(counts: numpy.ndarray) -> numpy.ndarray:
    starts = numpy.zeros(len(counts) + 1, dtype=numpy.int64)
    starts[1:] = counts.cumsum()
    return starts


class Ranges:
    """Some of the ranges that `starts` bounds, laid end to end."""

    def __init__(self, starts: numpy.ndarray, positions: numpy.ndarray) -> None:
        first = starts[positions]
        self.counts = starts[positions + 1] - first
        self.starts = offsets(self.counts)
        self.shifts = self.starts[:-1] - first  # from the old place of each range to its new one
        self.members = numpy.arange(self.starts[-1]) - self.shifts.repeat(self.counts)
        self.rows = torch.from_numpy(self.members)


def sliced(graph: Graph, sources: Ranges, targets: Ranges, edges: Ranges) -> Graph:
    end, sizes = graph._end, (len(sources.members), len(targets.members))
    is_small = end.edges.pairs.dtype is torch.int32 and len(edges.members) + max(sizes) < 2**31 - 1
    if end.checked and end.is_sorted and end.edges.pairs.is_cpu and is_small and not graph.is_bipartite:
        return _with_layouts(end, targets, edges)
    shifts = numpy.stack([sources.shifts, targets.shifts]).repeat(edges.counts, 1)
    pairs = torch.stack([take(side.nodes(), edges.rows) for side in (end.other, end)])
    return Graph(pairs + torch.from_numpy(shifts).to(graph.device), sizes if graph.is_bipartite else sizes[0])


def _tables(end: End) -> Any:
    """Node ids and an edge id for each edge, and where each node's edges start, by both ends."""
    by_source = end.other.csr()
    if (order := by_source.perm) is None:
        order = torch.arange(end.length, dtype=torch.int32, device="cpu")
    per_edge = torch.stack([end.other.nodes(), end.nodes(), end.other.neighbours(), order])
    return per_edge.numpy(), torch.cat([by_source.ptr, end.csr().ptr]).numpy()


def _with_layouts(end: End, nodes: Ranges, edges: Ranges) -> Graph:
    """A graph's layouts in a batch are its layouts in the whole, shifted. No mini-batch needs a sort."""
    per_edge, per_node = end.edges.cached(("slicing", end.side), lambda: _tables(end))
    size, length = len(nodes.members), len(edges.members)
    moves = numpy.array([nodes.shifts, edges.shifts], dtype=numpy.int32)
    picked = per_edge.take(edges.members, 1)
    picked += moves[[0, 0, 0, 1]].repeat(edges.counts, 1)
    ptr = numpy.full((2, 1, size + 1), length, dtype=numpy.int32)
    ptr[:, 0, :-1] = per_node.take(nodes.members, 1) + moves[1].repeat(nodes.counts)

    loops = 0 if end.edges.num_loops == 0 else int((picked[0] == picked[1]).sum())
    with torch.inference_mode(False):
        pairs, src, dst, targets, order = (torch.from_numpy(rows) for rows in (picked[:2], *picked))
        layouts = Csr(torch.from_numpy(ptr[0]), order), Csr(torch.from_numpy(ptr[1]), None)
    result = Edges(pairs, (size, size), True, (False, True), loops)
    result.remember(0, src, layouts[0], targets)
    result.remember(1, dst, layouts[1], src)
    return wrap(End(adopt(result), 1), False)
