"""`Batch`: several graphs as one, which is also how a data set of graphs is held."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, overload

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError

from ._batching import (
    are_positions,
    columns_of,
    edge_starts,
    joined_ids,
    listed,
    owners_of,
    parts_of,
    positions_in,
)
from ._data import LEVELS, Data, Fields, changed, pinned
from ._graph import Graph
from ._hetero import HeteroData
from ._rows import joined, shifted, stacked, take
from ._slicing import Ranges, offsets, sliced


class Batch(Data):
    """Several graphs joined into one disconnected graph: a mini-batch, or a whole data set.

    It is a `gk.Data` whose node and edge fields are concatenated, and whose globals have one row per graph.
    `len(batch)` counts the graphs, including empty ones. `batch[i]` is one graph as a `gk.Data`, and a slice,
    a list of positions or a boolean mask gives a smaller batch.

    ```python
    pair = gk.Data(gk.Graph([[0], [1]], 2), nodes={"x": torch.ones(2, 4)}, globals={"y": 1})
    batch = gk.Batch([pair, pair, pair])
    assert batch.batch.tolist() == [0, 0, 1, 1, 2, 2] and batch.y.shape == (3,)
    ```

    How fields are joined:

    - The graphs must have the same fields. A graph with no edges needs no edge fields, and likewise for
      nodes. A text global, such as a name, is None for a graph that lacks it.
    - A field whose dtypes differ takes one that holds every value. A tensor joined with a list gives a list,
      and so does a global whose shapes differ.
    - Globals that are Python floats become float32. They become float64 if one is above 2²⁴ (as a Unix time
      is), is above 2²⁰ and would be rounded, or is too small for float32. Pass tensors to choose the dtype.
    - No field is shifted because of its name. Only the node positions that `gk.Data.from_pyg` found, such
      as `root_index`, are shifted into a batch and back out.
    - If every graph's edges are sorted by destination, so are the batch's.

    Args:
        graphs: `gk.Data` or `gk.Graph` objects, or PyG's graphs. Heterogeneous ones give a
            `gk.HeteroBatch` instead. No field may be named `batch`, `ptr`, `num_graphs` or `info`.
        info: Facts about the whole collection, such as its class names.

    Attributes:
        info: A dictionary, whose entries are also read as `batch.name`. A smaller batch keeps it and a
            single graph does not. `to` does not move it.
    """

    info: dict[str, Any]
    # Where each graph starts among the sources, the destinations and the edges.
    _bounds: tuple[numpy.ndarray, numpy.ndarray, numpy.ndarray]

    def __new__(cls, graphs: Any = None, *args: Any, **kwargs: Any) -> Any:
        batch = super().__new__(cls)
        if cls is not Batch or graphs is None:
            return batch
        from ._hetero_batch import HeteroBatch  # which builds on this module

        graphs = listed(graphs)
        if isinstance(graphs[0] if isinstance(graphs, list) and graphs else graphs, HeteroData):
            return HeteroBatch(graphs, *args, **kwargs)
        batch.__dict__["_given"] = graphs  # an iterator can be read only once
        return batch

    def __init__(self, graphs: Iterable[Data | Graph], info: Mapping[str, Any] | None = None) -> None:
        parts = parts_of(self.__dict__.pop("_given", graphs), Data, Batch)
        structures, is_pair = [part.graph for part in parts], parts[0].graph.is_bipartite
        _check_alike(structures)
        counts = numpy.array([(g.num_src, g.num_dst, g.num_edges) for g in structures], dtype=numpy.int64)
        bounds = [offsets(column) for column in counts.T]
        shifts = numpy.stack([bound[:-1].repeat(counts[:, 2]) for bound in bounds[:2]])
        pairs = torch.cat([g.edge_index for g in structures], 1)

        def by_side(label: str, values: list[Any]) -> Any:
            if is_pair:
                return tuple(joined(label, side) for side in zip(*values, strict=True))
            return joined(label, values)

        blank: Any = ([], []) if is_pair else []
        nodes = columns_of([part.nodes for part in parts], "nodes", counts[:, :2].sum(1), blank)
        edges = columns_of([part.edges for part in parts], "edges", counts[:, 2], [])
        whole = columns_of([part.globals for part in parts], "globals", None, None)

        ids = [part.node_ids for part in parts]
        has_ids = any(
            own != _default_ids(g) if isinstance(own, (range, tuple)) else True
            for own, g in zip(ids, structures, strict=True)
        )
        self._fill(
            pairs + torch.from_numpy(shifts).to(pairs.device), is_pair, bounds,
            {name: by_side(f"nodes[{name!r}]", values) for name, values in nodes.items()},
            {name: joined(f"edges[{name!r}]", values) for name, values in edges.items()},
            {name: stacked(values, pairs.device) for name, values in whole.items()},
            joined_ids(ids, is_pair) if has_ids else None, info,
        )  # fmt: skip
        self._marked(_shared_positions(parts))._shift(bounds[0][:-1])

    def _shift(self, shifts: numpy.ndarray) -> None:
        """Add each graph's shift to the fields that hold node positions."""
        for level, names in self._positions.items():
            starts = self._bounds[2 if level == "edges" else 0]
            by_row = shifts if level == "globals" else shifts.repeat(numpy.diff(starts))
            for name in names:
                self.__dict__[level][name] = shifted(self.__dict__[level][name], by_row)

    def _fill(
        self,
        structure: Any,
        is_pair: bool,
        bounds: Any,
        nodes: Any,
        edges: Any,
        whole: Any,
        ids: Any,
        info: Any,
    ) -> "Batch":
        sizes = int(bounds[0][-1]), int(bounds[1][-1])
        graph = (
            structure if isinstance(structure, Graph) else Graph(structure, sizes if is_pair else sizes[0])
        )
        Data.__init__(self, graph, nodes, edges, None, ids)
        for name in ("batch", "ptr", "num_graphs", "info"):
            if name in nodes or name in edges or name in whole:
                raise InputError(f"a Batch has its own {name}, so the field {name!r} needs another name")
        level = Fields("globals", len(bounds[0]) - 1, whole)
        self.__dict__.update(
            globals=level, info=dict(info or {}), _bounds=tuple(bounds), _has_ids=ids is not None
        )
        return self

    @classmethod
    def from_union(
        cls, data: Data, sizes: Sequence[int] | Tensor, info: Mapping[str, Any] | None = None
    ) -> "Batch":
        """Make a batch from graphs that are already joined into one, without copying their fields.

        Args:
            data: The joined graph, which must not be bipartite. Its nodes and edges must be listed graph by
                graph, and its globals need one row per graph.
            sizes: The number of nodes in each graph.
        """
        counts, graph = torch.as_tensor(sizes, device="cpu").numpy(), data.graph
        if counts.ndim != 1 or (counts.size and counts.dtype.kind not in "iu") or (counts < 0).any():
            raise InputError(f"sizes is {counts!r:.80}; expected one non-negative integer per graph")
        if counts.sum() != graph.num_nodes:
            raise InputError(f"sizes add up to {counts.sum()}, but the graph has {graph.num_nodes} nodes")
        starts = offsets(counts)
        bounds = starts, starts, edge_starts(graph.edge_index, starts, starts)
        ids = None if are_positions(data.node_ids) else list(data.node_ids)
        return cls.__new__(cls)._fill(graph, False, bounds, data.nodes, data.edges, data.globals, ids, info)

    @classmethod
    def _converted(cls, **parts: Any) -> NoReturn:
        raise InputTypeError("this converts one graph; call it on Data, and pass a list of those to Batch")

    @property
    def num_graphs(self) -> int:
        """The number of graphs, including empty ones."""
        return len(self._bounds[0]) - 1

    def _by_side(self, name: str, build: Any) -> Any:
        if name not in self.__dict__:
            sides = self._bounds[: 1 + self.graph.is_bipartite]
            with torch.inference_mode(False):
                found = tuple(build(side, self.graph.device) for side in sides)
            self.__dict__[name] = found if self.graph.is_bipartite else found[0]
        return self.__dict__[name]

    @property
    def batch(self) -> Any:
        """The graph that each node belongs to, `[N]`. For bipartite graphs it is a pair, as is `ptr`."""
        return self._by_side("_batch", owners_of)

    @property
    def ptr(self) -> Any:
        """Where each graph's nodes start, `[num_graphs + 1]`: graph g has `x[ptr[g]:ptr[g + 1]]`."""
        return self._by_side("_ptr", lambda starts, device: torch.from_numpy(starts.copy()).to(device))

    def unbatch(self) -> list[Data]:
        """Split the batch into a list with one `gk.Data` per graph."""
        return list(self)

    def __len__(self) -> int:
        return self.num_graphs

    def __iter__(self) -> Iterator[Data]:
        return (self[position] for position in range(len(self)))

    @overload
    def __getitem__(self, which: int) -> Data: ...
    @overload
    def __getitem__(self, which: slice | Sequence[int] | Tensor) -> "Batch": ...
    def __getitem__(self, which: Any) -> Data:
        positions = positions_in(which, len(self))
        chosen = self._select(positions.reshape(-1))
        if positions.ndim:
            return chosen
        whole = {name: rows[0] for name, rows in chosen.globals.items()}
        return Data(chosen.graph, chosen.nodes, chosen.edges, whole, chosen.node_ids)._marked(self._positions)

    def _select(self, positions: numpy.ndarray) -> "Batch":
        is_pair = self.graph.is_bipartite
        sources, edges = Ranges(self._bounds[0], positions), Ranges(self._bounds[2], positions)
        targets = Ranges(self._bounds[1], positions) if is_pair else sources
        graphs = torch.from_numpy(positions)

        def by_side(value: Any) -> Any:
            if is_pair:
                return take(value[0], sources.rows), take(value[1], targets.rows)
            return take(value, sources.rows)

        chosen, graph = type(self).__new__(type(self)), sliced(self.graph, sources, targets, edges)
        sizes = (graph.num_src, graph.num_dst) if is_pair else graph.num_dst
        # The rows are right by construction, and a training loop comes here at every step.
        chosen.__dict__.update(
            graph=graph,
            nodes=_mapped(self.nodes, by_side, sizes),
            edges=_mapped(self.edges, lambda value: take(value, edges.rows), graph.num_edges),
            globals=_mapped(self.globals, lambda value: take(value, graphs), len(positions)),
            node_ids=by_side(self.node_ids) if self._has_ids else _default_ids(graph),
            info=dict(self.info),
            _bounds=(sources.starts, targets.starts, edges.starts),
            _has_ids=self._has_ids,
        )
        chosen._shift(sources.shifts)
        return chosen

    def _with(self, graph: Graph, nodes: Any, edges: Any, globals: Any) -> "Batch":
        """The same graphs, with other fields or on another device."""
        ids = self.node_ids if self._has_ids else None
        new = type(self).__new__(type(self))
        new._fill(graph, graph.is_bipartite, self._bounds, nodes, edges, globals, ids, self.info)
        return new._marked(self._positions)

    def _is_info(self, name: str) -> bool:
        """A field hides an entry of `info` that has its name."""
        own = self.__dict__
        return name in own.get("info", ()) and not any(name in own[level] for level in LEVELS)

    def __getattr__(self, name: str) -> Any:
        return self.info[name] if self._is_info(name) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_info(name):
            self.info[name] = value
        else:
            super().__setattr__(name, value)

    def pin_memory(self) -> "Batch":
        """Return a copy whose fields are in page-locked memory. A loader with `pin_memory=True` calls it."""
        return self._with(self.graph, *(changed(getattr(self, level), pinned) for level in LEVELS))

    def __repr__(self) -> str:
        return f"Batch(num_graphs={len(self)}, {super().__repr__().removeprefix('Data(')}"


def _default_ids(graph: Graph) -> range | tuple[range, range]:
    return (range(graph.num_src), range(graph.num_dst)) if graph.is_bipartite else range(graph.num_dst)


def _mapped(fields: Fields, function: Callable[[Any], Any], rows: Any) -> Fields:
    new = Fields.__new__(Fields)
    new.__dict__.update(vars(fields), _rows=rows, _values={k: function(v) for k, v in fields._values.items()})
    return new


def _check_alike(graphs: list[Graph]) -> None:
    for position, graph in enumerate(graphs):
        for fact in ("is_bipartite", "device"):
            if (own := getattr(graph, fact)) != (first := getattr(graphs[0], fact)):
                raise InputError(
                    f"{fact} is {first} for graph 0, but {own} for graph {position}; they must agree"
                )


def _shared_positions(parts: list[Data]) -> dict[str, list[str]]:
    """The fields that hold node positions in every graph that has them."""
    shared = {}
    for level in LEVELS:
        levels = [getattr(part, level) for part in parts]
        marked = {name for own in levels for name in own._positions}
        shared[level] = [n for n in marked if all(n in own._positions for own in levels if n in own)]
    return shared
