"""`GraphStore`: a graph and its fields, mapped from one file."""

import copy
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from gnnkit.base import FileError, FilePath, InputError, InputTypeError, as_path, describe
from gnnkit.graph import LEVELS, Batch, Data, Graph, converted, listing

from .format import Array, damaged
from .reader import Reader, Stamp
from .writer import StoreWriter


class StoredFields(Mapping[str, Any]):
    """The fields of one level, which cannot be replaced."""

    def __init__(self, reader: Reader, values: Mapping[str, Any]) -> None:
        self._reader, self._arrays = reader, {k: v for k, v in values.items() if isinstance(v, Array)}
        self._values = {k: reader.mapped(v) if isinstance(v, Array) else v for k, v in values.items()}

    def __getitem__(self, name: str) -> Any:
        self._reader.check_unchanged()
        if name in self._arrays:
            self._reader.check_before_use(self._arrays[name])
        return self._values[name]

    def _edited(self) -> list[str]:
        return [name for name in self._arrays if self._values[name]._version]

    def __setitem__(self, name: str, value: Any) -> NoReturn:
        raise InputTypeError(f"cannot set {name!r}: a GraphStore is read-only. Write a new one")

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return listing(self._values)

    def __reduce__(self) -> NoReturn:
        raise InputTypeError(
            "a store's fields cannot be pickled; pickle the GraphStore, which sends its path"
        )


class GraphStore:
    """A graph on one node set and its fields, in a file that need not fit in memory.

    Tensors are mapped, so only the rows that are used are read, and processes share them. A write
    into one stays in this process and never reaches the file. ``store.x`` is short for
    ``store.nodes["x"]``, and likewise at the other levels. A store pickles as its path.

    Args:
        path: A file from `create` or `writer`. Its structure and every field of up to 4 GiB are
            checked on opening. A larger field is checked when it is first used, once for each copy
            of the file.

    Raises:
        FileError: The file is missing, damaged, foreign or too new.
    """

    path: Path
    num_nodes: int
    num_edges: int
    nodes: Mapping[str, Any]
    edges: Mapping[str, Any]
    globals: Mapping[str, Any]
    node_ids: Sequence[Any]
    _reader: Reader
    _digest: str
    _structure: tuple[Tensor, Tensor, Tensor | None]

    def __init__(self, path: FilePath) -> None:
        reader = Reader(Path(os.path.realpath(as_path(path))))
        reader.check_arrays()
        self._adopt(reader)

    def _adopt(self, reader: Reader) -> None:
        index = reader.index
        arrays = index.ptr, index.sources, index.edge_ids
        self.__dict__.update(
            {level: StoredFields(reader, getattr(index, level)) for level in LEVELS},
            path=reader.path,
            num_nodes=index.num_nodes,
            num_edges=index.num_edges,
            node_ids=index.node_ids,
            _reader=reader,
            _digest=index.digest,
            _structure=tuple(array and reader.mapped(array) for array in arrays),
        )

    @classmethod
    def create(cls, path: FilePath, data: Data) -> "GraphStore":
        """Write `data` as a store, in place of any store at `path`, and open it."""
        if not isinstance(data := converted(data), Data) or isinstance(data, Batch):
            raise InputTypeError(f"data is {describe(data)}; expected the Data of one graph")
        graph = data.graph
        if graph.is_bipartite:
            raise InputError("data.graph is bipartite, but a store has one node set; use gnnkit.save")
        if graph._parent is not None:
            raise InputError(
                "data.graph is a sample or a part, and depends on the graph that it was cut from. "
                "To store just its edges, build a Graph from its edge_index"
            )
        with cls.writer(path, graph.num_nodes, globals=data.globals, node_ids=data.node_ids) as writer:
            writer._add_nodes(data.nodes)
            writer._add_edges(graph.edge_index, data.edges)
        return cls(path)

    @staticmethod
    def writer(
        path: FilePath,
        num_nodes: int,
        *,
        globals: Mapping[str, Any] | None = None,
        node_ids: Sequence[Hashable] | None = None,
    ) -> StoreWriter:
        """Build a store from chunks, with memory that does not grow with the number of edges.

        Use it in a ``with`` block, and call its `add_edges` and `add_nodes`. The store appears at
        `path` when the block ends. After an exception, whatever was there stays as it was.

        Args:
            path: A new name, or a store to replace.
            num_nodes: The number of nodes.
            globals: Anything that describes the whole graph and that `gnnkit.save` accepts.
            node_ids: The label of each node where it came from, by default its position.
        """
        return StoreWriter(path, num_nodes, globals, node_ids)

    def verify(self) -> None:
        """Read the whole file, and raise a FileError if any bit of it has changed."""
        self._reader.check_index()
        self._reader.check_arrays(everything=True)

    def to_data(self) -> Data:
        """All that the file holds, checked and copied into memory, with the edges in their first order."""
        reader, index = self._reader, self._reader.index
        reader.check_unchanged()
        destinations = torch.repeat_interleave(reader.loaded(index.ptr).diff(), output_size=self.num_edges)
        edge_index = torch.stack([reader.loaded(index.sources).long(), destinations])
        if index.edge_ids is not None:
            places = reader.loaded(index.edge_ids).long()
            edge_index = torch.full_like(edge_index, -1).index_copy_(1, places, edge_index)
            if (edge_index[0] < 0).any():
                raise damaged(self.path, "edge_ids names an edge twice")
        nodes, edges, whole = (
            {k: reader.loaded(v) if isinstance(v, Array) else copy.deepcopy(v) for k, v in fields.items()}
            for fields in (index.nodes, index.edges, index.globals)
        )
        return Data(Graph(edge_index, self.num_nodes), nodes, edges, whole, copy.copy(index.node_ids))

    def _layout(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """``(ptr, sources, edge_ids)``: node d's incoming edges are at positions ``ptr[d]:ptr[d + 1]``.

        `ptr` is int64 ``[N + 1]``. The others are ``[E]``, and int32 where that fits: the source at each
        position, and the caller's edge, or None if that is the position itself.
        """
        self._reader.check_unchanged()
        return self._structure

    def __getattr__(self, name: str) -> Any:
        levels = [level for level in LEVELS if name in self.__dict__.get(level, ())]
        if len(levels) == 1:
            return self.__dict__[levels[0]][name]
        if levels:
            choices = " or ".join(f"store.{level}[{name!r}]" for level in levels)
            raise AttributeError(f"{name!r} is a field at two levels; use {choices}")
        if name in ("graph", "edge_index"):
            raise AttributeError(
                f"a GraphStore has no {name} in memory; sample it with NeighborLoader, or use store.to_data()"
            )
        raise AttributeError(f"the store has no field {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"cannot set {name!r}: a GraphStore is read-only. Write a new one")

    def __reduce__(self) -> tuple[Any, ...]:
        edited = [name for level in LEVELS for name in self.__dict__[level]._edited()]
        if edited and get_spawning_popen() is not None:
            raise InputError(
                f"the store's field {edited[0]!r} was edited in place, but a spawned worker reads the file "
                "and would not see that; write a store with the new values, or use num_workers=0"
            )
        return _reopen, (type(self), os.fspath(self.path), self._digest, self._reader.stamp)

    def __repr__(self) -> str:
        fields = "".join(f", {level}={self.__dict__[level]}" for level in LEVELS if self.__dict__[level])
        return (
            f"GraphStore({str(self.path)!r}, num_nodes={self.num_nodes}, num_edges={self.num_edges}{fields})"
        )


def _reopen(cls: type[GraphStore], path: str, digest: str, stamp: Stamp) -> GraphStore:
    reader = Reader(Path(path))
    if reader.index.digest != digest:
        raise FileError(f"{path} has changed since the store was opened; open it again with GraphStore(path)")
    if reader.stamp != stamp:  # or every worker would read gigabytes that were just checked
        reader.check_arrays()
    store = object.__new__(cls)
    store._adopt(reader)
    return store
