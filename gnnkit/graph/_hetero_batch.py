"""`HeteroBatch`: several heterogeneous graphs as one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError

from ._batching import are_positions, columns_of, edge_starts, joined_ids, owners_of, parts_of, positions_in
from ._data import Fields, changed, pinned
from ._graph import Graph
from ._hetero import EdgeType, HeteroData, TypeFields
from ._printing import listing
from ._rows import joined, stacked, take
from ._slicing import Ranges, offsets, sliced

# Where each graph starts among the nodes, or the edges, of each type.
Bounds = dict[Any, numpy.ndarray]


class BatchedFields(TypeFields):
    """The fields of one type of node, with the graph that each node belongs to."""

    def __init__(self, fields: TypeFields, starts: numpy.ndarray, device: torch.device) -> None:
        self.__dict__.update(vars(fields), _starts=starts, _device=device, _made={})

    def _structure(self) -> dict[str, Any]:
        return {
            **super()._structure(),
            "batch": lambda: self._kept("batch"),
            "ptr": lambda: self._kept("ptr"),
        }

    def _kept(self, name: str) -> Tensor:
        if name not in self._made:
            with torch.inference_mode(False):
                self._made[name] = (
                    owners_of(self._starts, self._device)
                    if name == "batch"
                    else torch.tensor(self._starts, device=self._device)
                )
        return self._made[name]


class HeteroBatch(HeteroData):
    """Several heterogeneous graphs joined into one. `gk.Batch` and `loaders.DataLoader` give it for them.

    It is a `gk.HeteroData` whose fields are concatenated type by type, and whose globals have one row per
    graph. No field's values are shifted. A graph that lacks a type counts as having none of it.

    `batch[i]` is one graph as a `gk.HeteroData`, and a slice, a list of positions or a boolean mask gives a
    smaller batch. `batch["user"]` has that type's fields, and also its `batch` and `ptr`.

    Args:
        graphs: `gk.HeteroData` objects, or PyG's. Those that have nodes or edges of a type must have the
            same fields on them.
        info: Facts about the whole collection, such as its class names.

    Attributes:
        info: A dictionary, as in `gk.Batch`.
    """

    info: dict[str, Any]
    _bounds: Bounds

    def __init__(self, graphs: Iterable[HeteroData], info: Mapping[str, Any] | None = None) -> None:
        parts = parts_of(graphs, HeteroData, HeteroBatch)
        device = _shared_device(parts)
        bounds: Bounds = {}
        nodes, edges = (_joined_fields(parts, level, bounds) for level in ("nodes", "edges"))
        whole = columns_of([part.globals for part in parts], "globals", None, None)
        ids = {}
        for kind in nodes:
            labels = [part.node_ids.get(kind, range(0)) for part in parts]
            if not all(map(are_positions, labels)):
                ids[kind] = joined_ids(labels, False)
        self._fill(
            {key: _joined_edges(parts, key, bounds) for key in edges}, nodes, edges,
            {name: stacked(values, device) for name, values in whole.items()}, ids, bounds, len(parts), info,
        )  # fmt: skip

    def _fill(
        self, graphs: Any, nodes: Any, edges: Any, whole: Any, ids: Any, bounds: Bounds, count: int, info: Any
    ) -> "HeteroBatch":
        """`ids` has only the types whose nodes have labels of their own."""
        sizes = {kind: int(starts[-1]) for kind, starts in bounds.items() if isinstance(kind, str)}
        HeteroData.__init__(self, graphs, nodes, edges, None, ids, num_nodes=sizes)
        taken = [name for fields in nodes.values() for name in ("batch", "ptr") if name in fields]
        if taken := taken + [name for name in ("num_graphs", "info") if name in whole]:
            raise InputError(f"a batch has its own {taken[0]}, so the field {taken[0]!r} needs another name")
        device = _device(self) or torch.device("cpu")
        self.__dict__.update(
            _nodes={kind: BatchedFields(own, bounds[kind], device) for kind, own in self.nodes.items()},
            globals=Fields("globals", count, whole),
            info=dict(info or {}),
            _bounds=bounds,
            _labelled=tuple(ids),
            _count=count,
        )
        return self

    @property
    def num_graphs(self) -> int:
        """The number of graphs, which is also `len(batch)`."""
        return self._count

    @property
    def batch_dict(self) -> dict[str, Tensor]:
        """For each node type, the graph that each node belongs to, `[N]`."""
        return {kind: fields.batch for kind, fields in self.nodes.items()}

    @property
    def ptr_dict(self) -> dict[str, Tensor]:
        """For each node type, where each graph's nodes start, `[num_graphs + 1]`."""
        return {kind: fields.ptr for kind, fields in self.nodes.items()}

    def unbatch(self) -> list[HeteroData]:
        """Split the batch into one `gk.HeteroData` per graph. Each has all of the batch's types."""
        return list(self)

    def pin_memory(self) -> "HeteroBatch":
        """Return a copy whose fields are in page-locked memory. A loader with `pin_memory=True` calls it."""
        return self._changed(self.graphs, pinned)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[HeteroData]:
        return (self[position] for position in range(len(self)))

    @overload  # type: ignore[override]
    def __getitem__(self, key: str | EdgeType) -> TypeFields: ...
    @overload
    def __getitem__(self, key: int) -> HeteroData: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | Tensor) -> "HeteroBatch": ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) or (isinstance(key, tuple) and key and isinstance(key[0], str)):
            return super().__getitem__(key)
        positions = positions_in(key, len(self))
        ranges = {own: Ranges(starts, positions.reshape(-1)) for own, starts in self._bounds.items()}
        graphs = {k: sliced(g, ranges[k[0]], ranges[k[2]], ranges[k]) for k, g in self.graphs.items()}
        nodes = {own: changed(fields, take, ranges[own].rows) for own, fields in self.nodes.items()}
        edges = {own: changed(fields, take, ranges[own].rows) for own, fields in self.edges.items()}
        whole = changed(self.globals, take, torch.from_numpy(positions.reshape(-1)))
        ids = {kind: take(self.node_ids[kind], ranges[kind].rows) for kind in self._labelled}
        if positions.ndim:
            bounds = {own: chosen.starts for own, chosen in ranges.items()}
            return self._blank()._fill(graphs, nodes, edges, whole, ids, bounds, len(positions), self.info)
        sizes = {kind: len(ranges[kind].members) for kind in nodes}
        return HeteroData(
            graphs, nodes, edges, {k: rows[0] for k, rows in whole.items()}, ids, num_nodes=sizes
        )

    @classmethod
    def _blank(cls) -> "HeteroBatch":
        return cls.__new__(cls)

    def _with(self, graphs: Any, nodes: Any, edges: Any, globals: Any) -> "HeteroBatch":
        """The same nodes. New edges must be listed graph by graph."""
        bounds: Bounds = {kind: self._bounds[kind] for kind in self.nodes}
        for key, graph in graphs.items():
            old = self.graphs.get(key)
            is_same = old is not None and (graph is old or graph.device != old.device)  # as `to` gives it
            bounds[key] = self._bounds[key] if is_same else edge_bounds(key, graph, bounds)
        ids = {kind: self.node_ids[kind] for kind in self._labelled}
        return self._blank()._fill(graphs, nodes, edges, globals, ids, bounds, len(self), self.info)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name not in self.__dict__.get("info", ()):
                raise
        return self.info[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.info and name not in self.globals:
            self.info[name] = value
        else:
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        head, rest = super().__repr__().split("\n", 1)
        info = f"\n  info: {listing(self.info)}" if self.info else ""
        return f"{head}\n  {len(self)} graphs{info}\n{rest}"


def edge_bounds(key: EdgeType, graph: Graph | Tensor, bounds: Bounds) -> numpy.ndarray:
    """Where each graph's edges of one type start, given where its nodes do."""
    pairs = graph.edge_index if isinstance(graph, Graph) else graph
    return edge_starts(pairs, bounds[key[0]], bounds[key[2]], f" of {key}")


def _device(data: HeteroData) -> torch.device | None:
    held = [*data.graphs.values(), *(value for own in data.nodes.values() for value in own.values())]
    return next((value.device for value in held if isinstance(value, (Graph, Tensor))), None)


def _shared_device(parts: list[HeteroData]) -> torch.device:
    shared = None
    for position, part in enumerate(parts):
        own = _device(part)
        if own and own != (shared := shared or own):
            raise InputError(f"graph {position} is on {own}, but those before it are on {shared}; use .to()")
    return shared or torch.device("cpu")


def _joined_fields(parts: list[HeteroData], level: str, bounds: Bounds) -> dict[Any, dict[str, Any]]:
    """The fields of each type at one level, end to end. It adds those types to `bounds`."""
    levels, found = [getattr(part, level) for part in parts], {}
    for key in dict.fromkeys(key for own in levels for key in own):
        counts = numpy.array([own[key]._rows if key in own else 0 for own in levels], dtype=numpy.int64)
        bounds[key], label = offsets(counts), f"{level}[{key!r}]"
        columns = columns_of([own.get(key) for own in levels], label, counts, [])
        found[key] = {name: joined(f"{label}[{name!r}]", values) for name, values in columns.items()}
    return found


def _joined_edges(parts: list[HeteroData], key: EdgeType, bounds: Bounds) -> Tensor:
    pairs = torch.cat([part.graphs[key].edge_index for part in parts if key in part.graphs], 1)
    shifts = numpy.stack([bounds[kind][:-1] for kind in key[::2]]).repeat(numpy.diff(bounds[key]), 1)
    return pairs + torch.from_numpy(shifts).to(pairs.device)
