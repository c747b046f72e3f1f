"""`Data`: a graph with named fields on its nodes, on its edges and on the whole."""

import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe, holder_of, is_traced, transforms_active

from ._graph import Graph, NodeCount, moved
from ._parent import check_all_here
from ._printing import listing

LEVELS = ("nodes", "edges", "globals")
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


def changed(fields: Mapping[str, Any], change: Callable[..., Any], *args: Any) -> dict[str, Any]:
    return {name: change(value, *args) for name, value in fields.items()}


def _each_tensor(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A field may be a tensor, a bipartite pair of them, or a list of them."""
    if isinstance(value, tuple):
        return tuple(_each_tensor(part, change) for part in value)
    if isinstance(value, list) and value and isinstance(value[0], Tensor):
        return [_each_tensor(part, change) for part in value]
    return change(value) if isinstance(value, Tensor) else value


def on_device(value: Any, device: torch.device | str | int, non_blocking: bool = False) -> Any:
    """A field on `device`. If that has no float64, such a tensor goes to the CPU, so no time is rounded."""
    return _each_tensor(value, lambda tensor: moved(tensor, holder_of(tensor.dtype, device), non_blocking))


def pinned(value: Any) -> Any:
    return _each_tensor(value, Tensor.pin_memory)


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
    """A graph with named fields on its nodes, on its edges and on the graph as a whole.

    Unlike in PyG, you say at which of these three levels each field belongs, and its length is checked.
    `data.x` reads or replaces the field `x` at whichever level has it. Add a new field through its level.
    A field named `edge_index`, `num_nodes`, `num_edges` or `num_features` hides the property of that name.

    ```python
    data = gk.Data(gk.Graph([[0, 1], [1, 2]], 3), nodes={"x": torch.randn(3, 8)})
    data.edges["weight"] = torch.tensor([0.5, 2.0])
    assert data.x.shape == (3, 8) and data.weight.shape == (2,)
    ```

    Args:
        graph: A `gk.Graph`. A plain `edge_index` is not accepted.
        nodes: Tensors or lists with one row per node, by name. NumPy arrays are converted. On a bipartite
            graph each is a pair `(sources, destinations)`, either of which may be None.
        edges: Tensors or lists with one row per edge, in the graph's edge order.
        globals: Any values that describe the whole graph, such as its label.
        node_ids: Your own id for each node. By default these are the positions 0 to N - 1.

    Attributes:
        graph: The edges. To change them, build a new `gk.Data`.
        nodes: The node fields, as a dictionary that you can edit.
        edges: The edge fields, likewise.
        globals: The graph-level fields, likewise.
        node_ids: The id of each node.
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
        """The edges as an int64 `[2, E]` tensor. Editing it does not change the graph."""
        return self._field_or("edge_index", self._edge_index)

    def _edge_index(self) -> Tensor:
        """The same tensor while nobody edits it, since layers find a graph's layouts by its storage."""
        if self.graph._parent is not None and self.graph._parent.exchanges:
            raise InputError(
                "a partition's edge_index would miss the nodes of other processes; pass part.graph"
            )
        if is_traced() or transforms_active() or self.graph.device.type == "meta":
            return self.graph.edge_index
        with torch.inference_mode(False):
            fresh = self.graph.edge_index
        if self not in _edge_indices or not torch.equal(_edge_indices[self], fresh):
            _edge_indices[self] = fresh
        return _edge_indices[self]

    @property
    def num_nodes(self) -> int:
        """The number of nodes. In a `gk.Batch` it covers all the graphs."""
        return self._field_or("num_nodes", lambda: self.graph.num_nodes)

    @property
    def num_edges(self) -> int:
        """The number of edges. In a `gk.Batch` it covers all the graphs."""
        return self._field_or("num_edges", lambda: self.graph.num_edges)

    @property
    def num_features(self) -> Any:
        """The width of `nodes["x"]`: 1 if it is `[N]`, 0 if there is none, and a pair if bipartite."""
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
        """Convert a SciPy sparse matrix.

        Args:
            matrix: Each stored `matrix[i, j]` becomes an edge from i to j, with its value in
                `edges["weight"]`.
            bipartite: Whether rows and columns are separate sets of nodes. By default they are if the
                matrix is not square.
            node_ids: The id of each node, since a matrix holds none.
        """
        return cls._converted(**_interop().from_scipy(matrix, bipartite), node_ids=node_ids)

    @classmethod
    def from_networkx(cls, graph: Any) -> "Data":
        """Convert a NetworkX `graph`. Its node labels become `node_ids`.

        An undirected edge becomes one edge each way, and the edges are sorted by destination. An attribute
        that is numeric everywhere becomes a tensor. Any other becomes a list, with None where it is missing.

        Python floats become float32, which keeps about seven digits. An attribute stays float64 if a value is
        above 2²⁴ or too small for float32, or if its values differ only in digits that float32 would drop.
        """
        return cls._converted(**_interop().from_networkx(graph))

    @classmethod
    def _converted(cls, **parts: Any) -> "Data":
        return cls(**parts)

    @staticmethod
    def from_pyg(data: Any, levels: Mapping[str, str] | None = None) -> "Data":
        """Convert a PyG `Data`. A PyG `Batch`, data set or list of graphs gives a `gk.Batch`.

        `x` and `pos` become node fields, and `edge_attr`, `edge_weight` and `edge_type` edge fields. Any
        other field goes to the one level that its length fits, or to the globals if it fits none. A
        graph-level tensor loses the leading axis of 1 that it has in PyG.

        A field that PyG shifts by the node count when batching, such as `root_index` or `face`, keeps
        pointing at the same nodes in any batch. A PyG batch is read from its `batch` vector and its current
        edges, so a transform applied after batching, such as `AddSelfLoops`, is kept.

        Args:
            data: What to convert. A single graph shares its fields' tensors with the result.
            levels: `"nodes"`, `"edges"` or `"globals"` by field name, as in `{"y": "nodes"}`.

        Raises:
            InputError: A field fits several levels, as when there are as many nodes as edges, and `levels`
                does not name it.
        """
        return _interop().from_pyg(data, levels)

    def to_scipy(self, weight: str | None = "weight") -> Any:
        """Convert to a SciPy COO array, with an entry `[i, j]` for each edge from i to j, in edge order.

        The array holds no ids, so keep `node_ids` if you need them.

        Args:
            weight: The edge field that gives the values, or None for ones. The default uses `weight` or
                `edge_weight`, and ones if there is neither.
        """
        return _interop().to_scipy(self, weight)

    def to_networkx(self, *, directed: bool = True) -> Any:
        """Convert to a NetworkX graph, with `node_ids` as its nodes and the fields as attributes.

        Repeated edges give a multigraph, with new edge keys. The nodes of a bipartite graph are
        `("src", id)` and `("dst", id)`.

        Args:
            directed: If False, merge each edge with its reverse, which must exist and have the same fields.
        """
        return _interop().to_networkx(self, directed)

    def to_pyg(self) -> Any:
        """Convert to a PyG `Data` that shares the fields' tensors. A `gk.Batch` gives a PyG `Batch`.

        A graph-level tensor gains a leading axis of 1, and any ids become the field `node_ids`. Each field's
        level is recorded, so `gk.Data.from_pyg` needs no `levels` on the way back.

        Raises:
            InputError: The graph is bipartite, or a batch has a field such as `class_index`, which holds no
                node positions but which PyG would shift because of its name.
        """
        return _interop().to_pyg(self)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Data":
        """Return a copy with the graph and every tensor on `device`. This object is not changed.

        `non_blocking` is as in `gk.Graph.to`. On a device with no float64, such as Apple's MPS, float64
        fields stay on the CPU so that they are not rounded.
        """
        levels = (changed(getattr(self, level), on_device, device, non_blocking) for level in LEVELS)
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
        known = [own for level in LEVELS for own in self.__dict__.get(level, ())]
        raise AttributeError(
            f"Data has no field {name!r}; its fields are {known!r:.200}. To add one, name its "
            f"level, as in data.nodes[{name!r}] = ..."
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
