"""`Data`: a graph with named fields on its nodes, on its edges and on the whole."""

import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe, holder_of, is_traced, transforms_active

from ._graph import Graph, NodeCount, moved
from ._parent import check_all_here

LEVELS = ("nodes", "edges", "globals")
_SHOWN_FIELDS, _SHOWN_CHARACTERS = 10, 40
AnyData = TypeVar("AnyData", bound="Data")
# Not on the objects, whose pickles and copies would then hold the edges twice.
_edge_indices: "weakref.WeakKeyDictionary[Data, Tensor]" = weakref.WeakKeyDictionary()


class Fields(MutableMapping[str, Any]):
    """The fields of one level: a dictionary that checks each value's length."""

    # The fields that hold positions of nodes, which follow those nodes into a batch and out of it.
    _positions: frozenset[str] = frozenset()

    def __init__(self, level: str, rows: NodeCount | None, values: Mapping[str, Any] | None) -> None:
        self._level, self._rows = level, rows
        self._values: dict[str, Any] = {}
        self.update(values or {})
        if isinstance(values, Fields):
            self._positions = values._positions

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[name] = _checked(f"{self._level}[{name!r}]", value, self._rows, self._level)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __delitem__(self, name: str) -> None:
        del self._values[name]
        self._positions -= {name}

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return listing(self)


def _checked(label: str, value: Any, rows: NodeCount | None, level: str) -> Any:
    if rows is None:
        return value
    if isinstance(rows, tuple):
        if not isinstance(value, tuple) or len(value) != 2:
            raise InputError(f"{label} must be a pair (sources, destinations) on a bipartite graph")
        parts = zip(value, rows, ("sources", "destinations"), strict=True)
        return tuple(None if v is None else _checked(label, v, n, side) for v, n, side in parts)
    if not isinstance(value, Tensor) and hasattr(value, "__array__"):
        array = value.__array__()
        value = torch.from_numpy(array.copy()) if array.dtype.kind in "biufc" else array.tolist()
    if not isinstance(value, (Tensor, list)) or (isinstance(value, Tensor) and value.dim() == 0):
        raise InputTypeError(f"{label} is {describe(value)}; expected a tensor or list of {rows} rows")
    if len(value) != rows:
        owner = f"the batch has {rows} graphs" if level == "globals" else f"the graph has {rows} {level}"
        raise InputError(f"{label} has {len(value)} rows, but {owner}")
    return value


def listing(fields: Mapping[str, Any]) -> str:
    first = itertools.islice(fields.items(), _SHOWN_FIELDS)
    rest = f", and {len(fields) - _SHOWN_FIELDS} more" if len(fields) > _SHOWN_FIELDS else ""
    return "{" + ", ".join(f"{_short(str(name))}: {summary(value)}" for name, value in first) + rest + "}"


def summary(value: Any) -> str:
    if hasattr(value, "dtype") and (isinstance(value, Tensor) or getattr(value, "ndim", 0) > 0):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    if isinstance(value, tuple) and len(value) == 2 and not any(isinstance(v, tuple) for v in value):
        return f"({', '.join(map(summary, value))})"
    if isinstance(value, (list, tuple, set, frozenset, Mapping)):
        return f"{type(value).__name__}[{len(value)}]"
    text = repr(value)
    return _short(text) if isinstance(value, str) or text == _short(text) else type(value).__name__


def _short(text: str) -> str:
    fits = len(text) <= _SHOWN_CHARACTERS and "\n" not in text
    return text if fits else text[: _SHOWN_CHARACTERS - 3].partition("\n")[0] + "..."


def on_device(value: Any, device: torch.device | str | int, non_blocking: bool = False) -> Any:
    """A field on `device`. If that has no float64, such a tensor goes to the CPU, so no time is rounded."""
    if isinstance(value, tuple):
        return tuple(on_device(part, device, non_blocking) for part in value)
    if isinstance(value, list) and value and isinstance(value[0], Tensor):
        return [on_device(part, device, non_blocking) for part in value]
    return moved(value, holder_of(value.dtype, device), non_blocking) if isinstance(value, Tensor) else value


def _width(x: Any) -> Any:
    if isinstance(x, tuple):
        return tuple(map(_width, x))
    if isinstance(x, list):
        raise InputTypeError("nodes['x'] is a list, so it has no number of features; make it a tensor")
    return 0 if x is None else x.shape[-1] if x.dim() > 1 else 1


def _interop() -> Any:
    """The conversions build on this package, so they cannot be imported with it."""
    from gnnkit import interop

    return interop


class Data:
    """A graph and its fields. A field's level is declared, never guessed.

    ``data.x`` is short for ``data.nodes["x"]``, and likewise at the other levels.

    Args:
        graph: The structure.
        nodes: Tensors or lists with one row a node. On a bipartite graph each is a pair
            ``(sources, destinations)``, either of which may be None.
        edges: Tensors or lists with one row an edge, in the graph's edge order.
        globals: Anything that describes the whole graph.
        node_ids: The label of each node where it came from, by default its position.
    """

    graph: Graph
    nodes: Fields
    edges: Fields
    globals: Fields
    node_ids: Sequence[Any]

    def __init__(
        self,
        graph: Graph,
        nodes: Mapping[str, Any] | None = None,
        edges: Mapping[str, Any] | None = None,
        globals: Mapping[str, Any] | None = None,
        node_ids: Sequence[Hashable] | None = None,
    ) -> None:
        if not isinstance(graph, Graph):
            raise InputTypeError(f"graph is {describe(graph)}; pass Graph(edge_index, num_nodes)")
        if graph._narrows:
            raise InputError("graph is a sampled block, which takes no fields; use sample.subgraph()")
        check_all_here(graph, "this")
        rows: NodeCount = (graph.num_src, graph.num_dst) if graph.is_bipartite else graph.num_dst
        if node_ids is None:
            node_ids = tuple(map(range, rows)) if isinstance(rows, tuple) else range(rows)
        found = tuple(map(len, node_ids)) if graph.is_bipartite else len(node_ids)  # type: ignore[arg-type]
        if found != rows:
            raise InputError(f"node_ids has {found} entries, but the graph has {rows} nodes")
        self.__dict__.update(
            graph=graph,
            nodes=Fields("nodes", rows, nodes),
            edges=Fields("edges", graph.num_edges, edges),
            globals=Fields("globals", None, globals),
            node_ids=node_ids,
        )

    @property
    def edge_index(self) -> Tensor:
        """The graph's edges as int64 ``[2, E]``. Editing the tensor does not change the graph."""
        return self._field_or("edge_index", self._edge_index)

    def _edge_index(self) -> Tensor:
        """The same tensor while nobody edits it, since layers find a graph's layouts by its storage."""
        if self.graph._parent is not None and self.graph._parent.exchanges:
            raise InputError("a part's edge_index would not reach the other parts; pass part.graph")
        if is_traced() or transforms_active() or self.graph.device.type == "meta":
            return self.graph.edge_index
        with torch.inference_mode(False):
            fresh = self.graph.edge_index
        if self not in _edge_indices or not torch.equal(_edge_indices[self], fresh):
            _edge_indices[self] = fresh
        return _edge_indices[self]

    @property
    def num_nodes(self) -> int:
        """``graph.num_nodes``, which for a `Batch` counts all its graphs' nodes."""
        return self._field_or("num_nodes", lambda: self.graph.num_nodes)

    @property
    def num_edges(self) -> int:
        """``graph.num_edges``."""
        return self._field_or("num_edges", lambda: self.graph.num_edges)

    @property
    def num_features(self) -> Any:
        """The width of ``nodes["x"]``: 1 if it is ``[N]``, 0 if there is none, and a pair if bipartite."""
        x = self.nodes.get("x", (None, None) if self.graph.is_bipartite else None)
        return self._field_or("num_features", lambda: _width(x))

    def _field_or(self, name: str, derive: Callable[[], Any]) -> Any:
        """A field, or a `Batch`'s info, keeps its name even if a property has it too."""
        if name in self.__dict__:  # as `fit` sets it, where a model needs the Graph for its edge_index
            return self.__dict__[name]
        is_held = any(name in self.__dict__.get(level, ()) for level in (*LEVELS, "info"))
        return self.__getattr__(name) if is_held else derive()

    @classmethod
    def from_scipy(
        cls, matrix: Any, bipartite: bool | None = None, *, node_ids: Sequence[Hashable] | None = None
    ) -> "Data":
        """Each stored ``matrix[i, j]`` is an edge i -> j, with its value in ``edges["weight"]``.

        A square matrix is one node set unless `bipartite` is true.
        """
        return cls._converted(**_interop().from_scipy(matrix, bipartite), node_ids=node_ids)

    @classmethod
    def from_networkx(cls, graph: Any) -> "Data":
        """Convert a NetworkX graph, keeping its node labels as `node_ids`.

        An undirected edge becomes one edge each way. An attribute that is numeric everywhere
        becomes a tensor; any other becomes a list, with None where it is missing.
        """
        return cls._converted(**_interop().from_networkx(graph))

    @classmethod
    def _converted(cls, **parts: Any) -> "Data":
        return cls(**parts)

    @staticmethod
    def from_pyg(data: Any, levels: Mapping[str, str] | None = None) -> "Data":
        """Convert PyG's ``Data``. Its ``Batch``, or a data set or list of graphs, gives a `Batch`.

        A field goes to the one level that its length fits. A graph's tensors lose their leading
        axis of 1. Fields that PyG takes for node positions, such as ``root_index``, name the same
        nodes in every batch that the graph is put in or taken from.

        Args:
            data: What to convert. Its tensors are shared, not copied.
            levels: "nodes", "edges" or "globals" for each field that fits several, as when there are
                as many nodes as edges. Leaving such a field out is an error.
        """
        return _interop().from_pyg(data, levels)

    def to_scipy(self, weight: str | None = "weight") -> Any:
        """A COO array with ``[i, j]`` for each edge i -> j, in order. Row i is ``node_ids[i]``.

        Its values are ``edges[weight]``, or ones if `weight` is None. By default they are the field
        ``weight`` or ``edge_weight``, and ones if there is neither.
        """
        return _interop().to_scipy(self, weight)

    def to_networkx(self, *, directed: bool = True) -> Any:
        """A NetworkX graph on `node_ids`, with the fields as attributes; a multigraph if edges repeat.

        With ``directed=False``, each edge is merged with its reverse, which must exist and have the
        same fields. The nodes of a bipartite graph are ``("src", id)`` and ``("dst", id)``.
        """
        return _interop().to_networkx(self, directed)

    def to_pyg(self) -> Any:
        """PyG's ``Data``, or its ``Batch`` for a `Batch`, sharing the fields' tensors.

        A global tensor gains a leading axis of 1, and any ids become the field ``node_ids``.
        """
        return _interop().to_pyg(self)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Data":
        """A copy with the graph and every tensor on `device`. `non_blocking` is as for `Graph.to`.

        On a device with no float64, such as Apple's MPS, fields of that dtype stay on the CPU, unrounded.
        """
        levels = (
            {k: on_device(v, device, non_blocking) for k, v in getattr(self, n).items()} for n in LEVELS
        )
        return self._with(self.graph.to(device, non_blocking), *levels)

    def _with(self, graph: Graph, nodes: Any, edges: Any, globals: Any) -> "Data":
        """The same nodes, with other fields or on another device."""
        return type(self)(graph, nodes, edges, globals, self.node_ids)._marked(self._positions)

    @property
    def _positions(self) -> dict[str, frozenset[str]]:
        """The names of the fields that hold node positions, at each level that has some."""
        return {level: names for level in LEVELS if (names := self.__dict__[level]._positions)}

    def _marked(self: AnyData, positions: Mapping[str, Iterable[str]]) -> AnyData:
        for level in positions.keys() & LEVELS:
            fields = self.__dict__[level]
            fields._positions = frozenset(name for name in positions[level] if name in fields)
        return self

    def _level_of(self, name: str) -> Fields:
        levels = [level for level in LEVELS if name in self.__dict__.get(level, ())]
        if len(levels) == 1:
            return self.__dict__[levels[0]]
        if levels:
            choices = " or ".join(f"data.{level}[{name!r}]" for level in levels)
            raise AttributeError(f"{name!r} is a field at two levels; use {choices}")
        if isinstance(getattr(Data, name, None), property):
            raise AttributeError(f"data.{name} follows from the graph and its fields; build a new Data")
        raise AttributeError(
            f"Data has no field {name!r}. Add one at its level, as in data.nodes[{name!r}] = ..."
        )

    def __getattr__(self, name: str) -> Any:
        return self._level_of(name)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:
            raise AttributeError(f"data.{name} cannot be replaced; build a new Data")
        self._level_of(name)[name] = value

    def __repr__(self) -> str:
        filled = (name for name in (*LEVELS, "info") if self.__dict__.get(name))  # a Batch has info
        return f"Data({self.graph}{''.join(f', {name}={listing(self.__dict__[name])}' for name in filled)})"
