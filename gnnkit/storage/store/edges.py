"""A stable counting sort of edges by destination, on disk."""

from collections.abc import Iterator
from typing import Any

import numpy

from gnnkit.base import InputError

from .format import index_dtype
from .io import read_items, write_at
from .output import Output

# The edges in memory at once, at about 100 bytes each. Sorting makes (E / RUN)² writes.
RUN = 2**21


class EdgeSorter:
    """Degrees give each edge its final position. Buckets are ranges of positions, so a hub spans many."""

    def __init__(self, output: Output, num_nodes: int) -> None:
        self._output, self._spool = output, output.scratch()
        self._node = index_dtype(num_nodes)
        self._pair = numpy.dtype([("source", self._node), ("destination", self._node)])
        try:
            self._counts = numpy.zeros(num_nodes + 1, numpy.int64)
        except (MemoryError, ValueError) as error:
            raise InputError(
                f"num_nodes is {num_nodes}, and the writer's 8 bytes a node do not fit in memory. "
                "Number the nodes from 0, and pass their own labels as node_ids"
            ) from error
        self._is_sorted, self._last = True, 0
        self.num_edges = 0

    def add(self, edge_index: numpy.ndarray) -> None:
        for start in range(0, edge_index.shape[1], RUN):
            sources, destinations = edge_index[:, start : start + RUN]
            pairs = numpy.empty(len(sources), self._pair)
            pairs["source"], pairs["destination"] = sources, destinations
            write_at(self._spool.fileno(), self.num_edges * pairs.itemsize, pairs)
            numpy.add.at(self._counts[1:], pairs["destination"], 1)
            if self._is_sorted:
                self._is_sorted = (
                    destinations[0] >= self._last and (destinations[1:] >= destinations[:-1]).all()
                )
                self._last = int(destinations[-1])
            self.num_edges += len(pairs)

    def finish(self) -> dict[str, Any]:
        """Write the structure, and give its entries in the index."""
        pointers = numpy.cumsum(self._counts, out=self._counts)
        ptr = self._output.section("int64", [len(pointers)])
        ptr.append(pointers)
        sources = self._output.section(self._node, [self.num_edges])
        if self._is_sorted:
            for _, pairs in self._runs(self._spool, self._pair):
                sources.append(pairs["source"])
            return {"ptr": ptr.finish(), "sources": sources.finish(), "edge_ids": None}
        edge = index_dtype(self.num_edges)
        edge_ids = self._output.section(edge, [self.num_edges])
        record = numpy.dtype([("place", "int32"), ("source", self._node), ("id", edge)])
        buckets = self._distribute(pointers, record)
        self._spool.close()
        for _, records in self._runs(buckets, record):
            for section, column in ((sources, "source"), (edge_ids, "id")):
                ordered = numpy.empty(len(records), record[column])
                ordered[records["place"]] = records[column]
                section.append(ordered)
        buckets.close()
        return {"ptr": ptr.finish(), "sources": sources.finish(), "edge_ids": edge_ids.finish()}

    def _runs(self, file: Any, dtype: numpy.dtype) -> Iterator[tuple[int, numpy.ndarray]]:
        for start in range(0, self.num_edges, RUN):
            yield start, read_items(file.fileno(), dtype, start, min(RUN, self.num_edges - start))

    def _distribute(self, free: numpy.ndarray, record: numpy.dtype) -> Any:
        """A file with the edges of each RUN positions together. `free` is each node's next position."""
        buckets = self._output.scratch()
        bounds = numpy.arange(0, self.num_edges + RUN, RUN)
        filled = bounds[:-1].copy()
        for start, pairs in self._runs(self._spool, self._pair):
            order, positions = _positions(pairs["destination"], free)
            records = numpy.empty(len(pairs), record)
            records["place"] = positions % RUN
            records["source"], records["id"] = pairs["source"][order], order + start
            cuts = numpy.searchsorted(positions, bounds)
            sizes = numpy.diff(cuts)
            for bucket in sizes.nonzero()[0]:
                part = records[cuts[bucket] : cuts[bucket + 1]]
                write_at(buckets.fileno(), int(filled[bucket]) * record.itemsize, part)
            filled += sizes
        return buckets


def _positions(destinations: numpy.ndarray, free: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The stable order of a run, and the rising positions that its edges then take from `free`."""
    ranks, bits = numpy.arange(len(destinations), dtype=numpy.int64), len(destinations).bit_length()
    # Sorting keys that carry their own rank is many times faster than a stable argsort.
    keys = destinations.astype(numpy.int64) << bits | ranks
    keys.sort()
    order, nodes = keys & (2**bits - 1), keys >> bits
    firsts = numpy.diff(nodes, prepend=-1).nonzero()[0]
    nodes, counts = nodes[firsts], numpy.diff(firsts, append=len(keys))
    ranks += numpy.repeat(free[nodes] - firsts, counts)
    free[nodes] += counts
    return order, ranks
