"""`HeteroData`: several kinds of node and edge, each with its own fields."""

import types
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, check_count, describe

from ._data import Fields, _interop, changed, on_device
from ._graph import Graph
from ._printing import listing

EdgeType = tuple[str, str, str]
AnyHetero = TypeVar("AnyHetero", bound="HeteroData")


def is_edge_type(key: Any) -> bool:
    return isinstance(key, tuple) and [isinstance(part, str) for part in key] == [True] * 3


class TypeFields(Fields):
    """The fields of one type of node or edge, which are also its attributes."""

    def __init__(
        self, key: str | EdgeType, rows: int, values: Mapping[str, Any] | None, graph: Graph | None = None
    ) -> None:
        self._key, self._graph = key, graph
        super().__init__("nodes" if graph is None else "edges", rows, values)

    def __setitem__(self, name: str, value: Any) -> None:
        try:
            super().__setitem__(name, value)
        except InputError as error:
            raise type(error)(f"for {self._key!r}: {error}") from None

    def _structure(self) -> dict[str, Any]:
        if (graph := self._graph) is None:
            return {"num_nodes": lambda: self._rows}
        return {
            "num_edges": lambda: self._rows,
            "graph": lambda: graph,
            "edge_index": lambda: graph.edge_index,
        }

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self:
            return self[name]
        if name in (structure := self._structure()):
            return structure[name]()
        raise AttributeError(f"{self._key!r} has no field {name!r}, only {list(self)}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            self.__dict__[name] = value
        elif name in self._structure() and name not in self:
            raise AttributeError(f"the {name} of {self._key!r} cannot be replaced; build a new HeteroData")
        else:
            self[name] = value


class HeteroData:
    """A heterogeneous graph: several types of node, typed edges between them, and fields on each type.

    An edge type is a tuple `(source type, relation, destination type)`, and each node type numbers its nodes
    from 0. Messages flow from source to destination only, so most models need `gk.HeteroData.with_reverses`.

    ```python
    buys = ("user", "buys", "item")
    nodes = {"user": {"x": torch.randn(3, 8)}, "item": {"x": torch.randn(2, 5)}}
    data = gk.HeteroData({buys: torch.tensor([[0, 1, 2], [0, 1, 1]])}, nodes)
    data[buys].rating = torch.tensor([5.0, 3.0, 4.0])
    assert data.x_dict["item"] is data["item"].x
    ```

    `data[type].name` reads or sets a field. `data["buys"]` and `data["user", "item"]` also work if only one
    edge type fits. `data.x_dict` collects `x` from each type that has it, and likewise for any other field.
    A field called `time` says when each node or edge appeared, and sampling then sees only the past.

    Args:
        graphs: An `edge_index` or a `gk.Graph` for each edge type. A graph between two node types must be
            bipartite.
        nodes: For each node type, its fields: tensors or lists with one row per node.
        edges: For each edge type, its fields: tensors or lists with one row per edge, in edge order.
        globals: Any values that describe the whole graph.
        node_ids: For each node type, your own id for each node. By default these are the positions.
        num_nodes: The number of nodes of each type for which no `gk.Graph`, field or ids give it. All
            the counts that are given must agree.

    Attributes:
        graphs: The `gk.Graph` of each edge type. This and the next three dictionaries are read-only.
        nodes: The fields of each node type.
        edges: The fields of each edge type.
        node_ids: The ids of each node type.
        globals: The graph-level fields, which are also read as `data.name`.
    """

    graphs: Mapping[EdgeType, Graph]
    nodes: Mapping[str, TypeFields]
    edges: Mapping[EdgeType, TypeFields]
    globals: Fields
    node_ids: Mapping[str, Sequence[Any]]

    def __init__(
        self,
        graphs: Mapping[EdgeType, Graph | Tensor],
        nodes: Mapping[str, Mapping[str, Any]] | None = None,
        edges: Mapping[EdgeType, Mapping[str, Any]] | None = None,
        globals: Mapping[str, Any] | None = None,
        node_ids: Mapping[str, Sequence[Hashable]] | None = None,
        *,
        num_nodes: Mapping[str, int] | None = None,
    ) -> None:
        graphs, nodes, edges = _by_type("graphs", graphs), _by_type("nodes", nodes), _by_type("edges", edges)
        node_ids, sizes = _by_type("node_ids", node_ids), _by_type("num_nodes", num_nodes)
        for name, level in (("nodes", nodes), ("edges", edges)):
            for key, fields in level.items():
                if not isinstance(fields, Mapping):
                    raise InputTypeError(
                        f"{name}[{key!r}] is {describe(fields)}; expected its fields, as in {{'x': ...}}"
                    )
        if strays := [key for key in edges if key not in graphs]:
            raise InputError(f"edges has fields for {strays[0]}, but the graphs are {list(graphs)}")
        for kind, ids in node_ids.items():
            if isinstance(ids, str) or not (hasattr(ids, "__len__") and hasattr(ids, "__getitem__")):
                raise InputTypeError(f"node_ids[{kind!r}] is {describe(ids)}; expected a label for each node")
        if not isinstance(globals, Mapping | None):
            raise InputTypeError(f"globals is {describe(globals)}; expected a dict by name")
        sizes = _sizes(graphs, nodes, node_ids, sizes)
        built = {key: _graph(key, graph, sizes) for key, graph in graphs.items()}
        self.__dict__.update(
            _graphs=built,
            _nodes={kind: TypeFields(kind, size, nodes.get(kind)) for kind, size in sizes.items()},
            _edges={key: TypeFields(key, g.num_edges, edges.get(key), g) for key, g in built.items()},
            _node_ids={kind: node_ids.get(kind, range(size)) for kind, size in sizes.items()},
            globals=Fields("globals", None, globals),
        )

    @property
    def node_types(self) -> list[str]:
        """The names of the node types."""
        return list(self.nodes)

    @property
    def edge_types(self) -> list[EdgeType]:
        """The edge types, each as `(source type, relation, destination type)`."""
        return list(self.graphs)

    def metadata(self) -> tuple[list[str], list[EdgeType]]:
        """Return `(node_types, edge_types)`, which `models.to_hetero` and `layers.HGTConv` take."""
        return self.node_types, self.edge_types

    @property
    def num_nodes_dict(self) -> dict[str, int]:
        """The number of nodes of each type."""
        return {kind: len(ids) for kind, ids in self.node_ids.items()}

    @property
    def num_nodes(self) -> int:
        """The number of nodes of all types."""
        return sum(self.num_nodes_dict.values())

    @property
    def num_edges(self) -> int:
        """The number of edges of all types."""
        return sum(graph.num_edges for graph in self.graphs.values())

    @property
    def edge_index_dict(self) -> dict[EdgeType, Tensor]:
        """A new int64 `[2, E]` tensor for each edge type. gnnkit's layers are faster on `graphs`."""
        return {key: graph.edge_index for key, graph in self.graphs.items()}

    def with_reverses(self: AnyHetero) -> AnyHetero:
        """Return a copy in which messages also flow against each edge type.

        Each `(a, r, b)` gets a reverse `(b, "rev_" + r, a)` that shares its edge fields. A type that already
        has such a reverse, or is one, gets none.
        """
        graphs, edges = dict(self.graphs), dict(self.edges)
        paired = {key for own in graphs if reverse_of(own) in graphs for key in (own, reverse_of(own))}
        for key in [key for key in graphs if key not in paired]:
            graphs[reverse_of(key)], edges[reverse_of(key)] = graphs[key].reverse(), edges[key]
        return self._with(graphs, self.nodes, edges, self.globals)

    @staticmethod
    def from_pyg(data: Any) -> "HeteroData":
        """Convert a PyG `HeteroData`. A PyG `Batch`, data set or list of them gives a `gk.HeteroBatch`.

        - An attribute with one row per node or edge of its type becomes a field of that type.
        - Any other attribute of a type, such as `edge_label_index` and its `edge_label`, becomes a global
          such as `"user__buys__item.edge_label_index"`. Read it as `data.edge_label_index_dict[edge_type]`.
          In a batch it has one row per graph, in that graph's own node numbers.
        - An attribute of the whole graph becomes a global. A tensor loses its leading axis of 1.
        - An attribute called `node_ids` gives that type's ids.

        Args:
            data: What to convert. A single graph shares its fields' tensors with the result.

        Raises:
            InputError: The edges are in a sparse matrix, or a batch was transformed after batching.
        """
        return _interop().hetero_from_pyg(data)

    def to_pyg(self) -> Any:
        """Convert to a PyG `HeteroData` that shares the fields' tensors. A batch gives a PyG `Batch`.

        A graph-level tensor gains a leading axis of 1, and any ids become the field `node_ids`.

        Raises:
            InputError: A batch has a field such as `class_index`, which PyG would shift because of its name.
        """
        return _interop().hetero_to_pyg(self)

    def to(self: AnyHetero, device: torch.device | str | int, non_blocking: bool = False) -> AnyHetero:
        """Return a copy with every graph and tensor on `device`. `non_blocking` is as in `gk.Graph.to`."""
        graphs = {key: graph.to(device, non_blocking) for key, graph in self.graphs.items()}
        return self._changed(graphs, on_device, device, non_blocking)

    def _changed(self: AnyHetero, graphs: Any, *change: Any) -> AnyHetero:
        """A copy with a function, and its further arguments, applied to every field."""
        nodes = {key: changed(fields, *change) for key, fields in self.nodes.items()}
        edges = {key: changed(fields, *change) for key, fields in self.edges.items()}
        return self._with(graphs, nodes, edges, changed(self.globals, *change))

    def _with(self: AnyHetero, graphs: Any, nodes: Any, edges: Any, globals: Any) -> AnyHetero:
        """The same nodes, with other edges or fields, or on another device."""
        return type(self)(graphs, nodes, edges, globals, self.node_ids)

    def __getitem__(self, key: str | tuple[str, ...]) -> TypeFields:
        """The fields of a node type or an edge type, which its relation or its two ends may stand for."""
        if not isinstance(key, (str, tuple)):
            raise InputTypeError(
                f"a HeteroData is indexed by a node type or an edge type, but the index is {describe(key)}"
            )
        for level in (self.nodes, self.edges):
            if key in level:
                return level[key]  # type: ignore[index]
        found = [own for own in self.edges if key in (own[1], own[::2])]
        if len(found) != 1:
            choices: list[Any] = found or [*self.nodes, *self.edges]
            raise KeyError(f"{key!r} is {'ambiguous' if found else 'not a type'}; choose one of {choices}")
        return self.edges[found[0]]

    def __contains__(self, key: object) -> bool:
        return key in self.nodes or key in self.edges

    def __getattr__(self, name: str) -> Any:
        if name in ("graphs", "nodes", "edges", "node_ids"):  # a view cannot be pickled, so it is not kept
            return types.MappingProxyType(self.__dict__[f"_{name}"])
        if name in self.__dict__.get("globals", ()):
            return self.globals[name]
        if name.endswith("_dict") and not name.startswith("_"):
            field = name.removesuffix("_dict")
            levels: list[Any] = [*self.nodes.items(), *self.edges.items()]
            found = {key: fields[field] for key, fields in levels if field in fields}
            loose = {key: global_name(key, field) for key, _ in levels}
            if found := found | {key: self.globals[own] for key, own in loose.items() if own in self.globals}:
                return found
        raise AttributeError(f"HeteroData has no {name!r}. A type's fields are read as data[type].field")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.globals:
            raise AttributeError(
                f"data.{name} cannot be set; use data[type].{name} = ... or data.globals[{name!r}] = ..."
            )
        self.globals[name] = value

    def __repr__(self) -> str:
        lines = [f"{kind!r}: {own.num_nodes} nodes, {listing(own)}" for kind, own in self.nodes.items()]
        lines += [f"{key}: {own.num_edges} edges, {listing(own)}" for key, own in self.edges.items()]
        lines += [f"globals: {listing(self.globals)}"] * bool(self.globals)
        return (
            "\n  ".join([f"{type(self).__name__}(", *(line.removesuffix(", {}") for line in lines)]) + "\n)"
        )


def reverse_of(key: EdgeType) -> EdgeType:
    """The name that PyG gives to an edge type's reverse."""
    return key[2], f"rev_{key[1]}", key[0]


def global_name(key: str | EdgeType, name: str) -> str:
    """The global that holds what belongs to one type, but has no row for each of its nodes or edges."""
    return f"{key if isinstance(key, str) else '__'.join(key)}.{name}"


def _by_type(name: str, given: Any) -> Mapping[Any, Any]:
    on_edges = name in ("graphs", "edges")
    expected = "(source type, relation, destination type)" if on_edges else "the name of a node type"
    if not isinstance(given, Mapping | None):
        raise InputTypeError(f"{name} is {describe(given)}; expected a dict by {expected}")
    for key in given or ():
        if not (is_edge_type(key) if on_edges else isinstance(key, str)):
            raise InputError(f"{name} has the key {key!r}; expected {expected}")
    return given or {}


def _sizes(graphs: Any, nodes: Any, node_ids: Any, num_nodes: Any) -> dict[str, int]:
    """The number of nodes of each type, on which everything that gives one has to agree."""

    def claims() -> Iterator[tuple[str, int, str]]:
        yield from ((kind, check_count("num_nodes", n), "num_nodes") for kind, n in num_nodes.items())
        yield from ((kind, len(ids), "node_ids") for kind, ids in node_ids.items())
        for key, graph in graphs.items():
            if isinstance(graph, Graph):
                if key[0] != key[2] and not graph.is_bipartite:
                    raise InputError(
                        f"{key} joins two node types, so build its Graph with a pair of node counts"
                    )
                yield from ((key[0], graph.num_src, f"{key}"), (key[2], graph.num_dst, f"{key}"))
        for kind, fields in nodes.items():
            for name, value in fields.items():
                if isinstance(value, list) or getattr(value, "shape", None):
                    yield kind, len(value), f"the field {name!r}"

    found: dict[str, tuple[int, str]] = {}
    for kind, size, origin in claims():
        if (first := found.setdefault(kind, (size, origin)))[0] != size:
            raise InputError(f"{first[1]} gives {first[0]} {kind!r} nodes, but {origin} gives {size}")
    kinds = dict.fromkeys([*nodes, *num_nodes, *node_ids, *(kind for key in graphs for kind in key[::2])])
    if unsized := [kind for kind in kinds if kind not in found]:
        kind = unsized[0]
        raise InputError(f"nothing says how many {kind!r} nodes there are; pass num_nodes={{{kind!r}: ...}}")
    return {kind: found[kind][0] for kind in kinds}


def _graph(key: EdgeType, given: Graph | Tensor, sizes: Mapping[str, int]) -> Graph:
    if isinstance(given, Graph):
        if given._narrows or (given._parent is not None and given._parent.exchanges):
            raise InputError(f"the graph of {key} is a sampled block or a part, but this needs a whole graph")
        if key[0] != key[2] or not given.is_bipartite:
            return given
        given = given.edge_index  # layers take one tensor for the two ends of such edges
    try:
        return Graph(given, sizes[key[0]] if key[0] == key[2] else (sizes[key[0]], sizes[key[2]]))
    except InputError as error:
        raise type(error)(f"for {key}: {error}") from None
