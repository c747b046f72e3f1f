"""`Source`: a graph in memory or on disk, as the sampler reads it."""

import contextlib
import math
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe, is_opaque, may_differentiate, reshape_untracked
from gnnkit.graph import Data, Graph, HeteroData, converted, take
from gnnkit.kernels import Rows, cpu_backend, index_dtype
from gnnkit.storage import GraphStore

Sampleable = Graph | Data | GraphStore | HeteroData
_CHUNK = 1 << 20  # edges that a pass over the whole graph holds at a time
_COMPARED = 16  # comparing this many weights costs as much as looking up and adding one
# Layouts and degrees depend only on the edges, so all loaders on one graph share them.
_KEPT: weakref.WeakKeyDictionary[Graph | GraphStore, dict[str, Any]] = weakref.WeakKeyDictionary()


def gathered(value: Any, rows: Tensor) -> Any:
    """``value[rows]``, for rows that are known to be in range."""
    cpu = cpu_backend()
    is_plain = type(value) is Tensor and value.layout is torch.strided and not is_opaque(value)
    if not (is_plain and value.is_cpu and value.dtype in cpu.DTYPES and value.is_contiguous()):
        return take(value, rows)
    if may_differentiate(value):
        return take(value, rows)
    table = value.view(1, len(value), math.prod(value.shape[1:]))
    return reshape_untracked(cpu.gather(rows[None, :, None], table), [len(rows), *value.shape[1:]])


class ScratchTables:
    """Tables with a zero for each node, in which the sampler numbers the nodes that it has reached.

    Each thread borrows its own, and must leave it all zeros. The dtype holds twice `most_nodes`.
    """

    def __init__(self, num_nodes: int, most_nodes: int) -> None:
        self._shape = num_nodes, "int32" if index_dtype(2 * most_nodes) is torch.int32 else "int64"
        self._spare: list[Tensor] = []

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[Tensor]:
        try:
            table = self._spare.pop()
        except IndexError:
            table = torch.from_numpy(numpy.zeros(*self._shape))  # NumPy's pages take no memory until used
        yield table
        self._spare.append(table)  # not after an exception, which may have left numbers in it


class Source:
    nodes: Mapping[str, Any]
    edges: Mapping[str, Any]
    globals: Mapping[str, Any]
    stays_unedited = False  # set by a caller that knows that no edge field changes between samples

    def __init__(self, data: Sampleable) -> None:
        if not isinstance(data := converted(data), (Graph, Data, GraphStore)):
            raise InputTypeError(
                f"data is {describe(data)}; pass a Data, a GraphStore or Graph(edge_index, num_nodes)"
            )
        data = Data(data) if isinstance(data, Graph) else data
        self.nodes, self.edges, self.globals = data.nodes, data.edges, data.globals
        self._owner = owner = data if isinstance(data, GraphStore) else data.graph
        if isinstance(owner, Graph):
            if owner.is_bipartite:
                raise InputError(
                    "data is bipartite, but this needs one node set; run the model on the whole graph"
                )
            check_readable(owner)
        self.device = owner.device if isinstance(owner, Graph) else torch.device("cpu")
        self.num_nodes, self.num_edges = owner.num_nodes, owner.num_edges
        self._weighted: dict[str, Any] = {}

    @property
    def _kept(self) -> dict[str, Any]:
        return _KEPT.setdefault(self._owner, {})

    def _layout(self) -> tuple[Tensor, Tensor, Tensor | None]:
        owner = self._owner
        if isinstance(owner, GraphStore):  # asked each time, so that it notices a changed file
            return owner._layout()
        if "layout" not in self._kept:
            end = owner.to("cpu")._end
            self._kept["layout"] = end.csr().ptr[0].long(), end.neighbours().contiguous(), end.csr().perm
        return self._kept["layout"]

    def rows(self, weights: Tensor | None = None) -> Rows:
        return Rows(*self._layout()[:2], weights)

    def edge_ids(self, positions: Tensor) -> Tensor:
        """The caller's edge at each position of `rows`."""
        order = self._layout()[2]
        return positions if order is None else gathered(order, positions).long().clamp_(0, self.num_edges - 1)

    def edges_at(self, positions: Tensor) -> Tensor:
        """The `[2, len(positions)]` edges at those positions of `rows`."""
        ptr, sources, _ = self.rows()
        ends = sources[positions].long(), torch.searchsorted(ptr, positions, right=True) - 1
        return torch.stack(ends).clamp(0, self.num_nodes - 1)

    def scratch(self) -> ScratchTables:
        return self._kept.setdefault("scratch", ScratchTables(self.num_nodes, self.num_nodes))

    def values_at(self, field: Tensor, positions: Tensor) -> Tensor:
        """An edge field with one number an edge, as float64 on the CPU."""
        return gathered(field.detach(), self.edge_ids(positions)).flatten().cpu().double()

    def chunks(self) -> Iterator[Tensor]:
        """Every position, a few at a time."""
        for first in range(0, self.num_edges, _CHUNK):
            yield torch.arange(first, min(first + _CHUNK, self.num_edges), device="cpu")

    def degrees(self, field: str | None, ids: Tensor) -> Tensor:
        """The columns of `Degrees` for some nodes, ``[len(ids), 3]``, counting edges or adding up a field."""
        if field is None:
            if "degrees" not in self._kept:
                self._kept["degrees"] = self._add_up(None, torch.arange(self.num_nodes, device="cpu"))
            return gathered(self._kept["degrees"], ids)
        weights, (seen, table) = self.edges[field].detach(), self._weighted.get(field, (None, None))
        if self.stays_unedited:
            is_stale = table is None
        # A tensor does not record an edit through NumPy or in inference mode, so only its values tell.
        elif len(ids) * _COMPARED < self.num_nodes:
            return self._add_up(field, ids)
        else:
            is_stale = seen is None or (seen.dtype, seen.device) != (weights.dtype, weights.device)
            is_stale = is_stale or not torch.equal(seen, weights)
        if is_stale:
            table = self._add_up(field, torch.arange(self.num_nodes, device="cpu"))
            self._weighted[field] = None if self.stays_unedited else weights.clone(), table
        return gathered(table, ids)

    def _add_up(self, field: str | None, ids: Tensor) -> Tensor:
        cpu = cpu_backend()
        if field is None:
            ones = torch.ones((), dtype=torch.float32, device="cpu").expand(self.num_edges)
            return cpu.weighted_degrees(self.rows(), None, ones, ids)
        weights = self.edges[field].detach()
        if weights.is_cpu and weights.dtype in cpu.DTYPES:
            return cpu.weighted_degrees(self.rows(), self._layout()[2], weights, ids)
        # Only the weights of these nodes' edges are converted or moved, and only those are then read.
        ptr = self.rows().ptr
        counts = ptr[ids + 1] - ptr[ids]
        positions = (ptr[ids + 1] - counts.cumsum(0)).repeat_interleave(counts)
        positions += torch.arange(len(positions), device="cpu")
        by_position = torch.empty(self.num_edges, dtype=torch.float64, device="cpu")
        by_position[positions] = self.values_at(weights, positions)
        return cpu.weighted_degrees(self.rows(), None, by_position, ids)

    def __getstate__(self) -> dict[str, Any]:
        is_stored = isinstance(self._owner, GraphStore)
        return {"data": self._owner if is_stored else Data(self._owner, self.nodes, self.edges, self.globals)}  # type: ignore[arg-type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        Source.__init__(self, state["data"])


def fanout_counts(fanout: Any) -> list[int]:
    counts = fanout.tolist() if hasattr(fanout, "tolist") else fanout
    if not isinstance(counts, (list, tuple)) or not counts:
        raise InputTypeError(f"fanout is {fanout!r}; expected a number for each layer, such as [15, 10]")
    for hop, count in enumerate(counts):
        if isinstance(count, bool) or not hasattr(count, "__index__") or count < -1:
            raise InputError(f"fanout[{hop}] is {count!r}; expected a number of neighbours, or -1 for all")
    return [int(count) for count in counts]


def check_readable(graph: Graph) -> None:
    if graph._parent is not None:
        raise InputError("the graph is itself a sample or a part; sample the graph that it was cut from")
    if graph.device.type == "meta" or not graph._end.checked:
        raise InputError(
            "the graph is on the meta device or was built under torch.compile, so it cannot be sampled; "
            "build it on a real device, outside compiled code"
        )
