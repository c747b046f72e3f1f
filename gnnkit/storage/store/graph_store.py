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
    """A graph and its fields in one memory-mapped file, which need not fit in memory.

    The neighbour loaders, `training.infer` and `training.fit` with a `fanout` take a store in place of a
    `gk.Data`. Only the rows in use are read, and the processes on a machine share them. `store.x` is short
    for `store.nodes["x"]`, and likewise for edge fields and globals.

    **Checks.** Opening verifies the checksums of the edges and of every field up to 4 GiB. Of a larger field
    it reads 64 evenly spaced blocks of 4 MiB, and the rest when the field is first used. An empty file under
    `stores/` in gnnkit's cache folder records that check, so it is repeated only after the store is changed,
    copied or renamed, or if that folder is read-only. No code from the file runs.

    **Edits.** Tensors are mapped copy-on-write. An in-place edit takes memory and never reaches the file. On
    Windows, and on Linux with `vm.overcommit_memory=2`, such a mapping must fit in memory plus swap.

    **Workers.** A store pickles as its path and a digest of its content, so it can be sent to spawned workers
    unless it was edited. Unpickling fails if the path now holds something else. It repeats the checks only if
    the file's inode, size or modification time has changed.

    **Replacing a store that is in use.** Use `mv` or a writer, and open stores keep reading the old file.
    Never write into it, as `cp` does. The store notices that when a field is next read, but using a tensor
    that was read earlier can crash the process, as can a disk that disappears.

    Args:
        path: A file that `create`, `writer` or `gnnkit store` wrote.

    Attributes:
        path: The absolute path of the file.
        num_nodes: The number of nodes.
        num_edges: The number of edges.
        nodes: The node fields, as a read-only mapping.
        edges: The edge fields, in the order in which the edges were written.
        globals: The fields that describe the whole graph.
        node_ids: The original id of each node.

    Raises:
        FileError: The file is missing, damaged, not a store, or from a newer gnnkit.

    Examples:
        ```python
        gk.loaders.GraphStore.create("karate.store", gk.datasets.load("karate"))
        store = gk.loaders.GraphStore("karate.store")
        rows = store.x[[2, 0]]
        ```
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
        """Write a graph that is in memory as a store, and open it.

        Args:
            path: Where to write, as in `writer`.
            data: One graph with one node set. Batches and bipartite or heterogeneous graphs are refused.
        """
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
        """Build a store from chunks, without ever holding the whole graph in memory.

        Use the result in a `with` block, and call its two methods as often as needed:

        - `add_edges(edge_index, **fields)` appends `[2, e]` edges in any order, with `e` rows of each edge
          field. Every call has the same fields. Repeated edges and self-loops are kept, and no reverse edges
          are added.
        - `add_nodes(**fields)` appends the next rows of the node fields that it names. Each field must have
          `num_nodes` rows when the block ends.

        A chunk is a dense tensor that is not quantized, or a numeric NumPy array, which may be memory-mapped.
        It must have the dtype and row shape of the field's first chunk. A refused chunk changes nothing.
        Lists, strings, `globals` and `node_ids` may hold whatever `gk.save` accepts, but every process keeps
        them in memory. Store very many integer ids as a node field instead.

        The store appears when the block ends. After an exception or a kill, an old store is still intact,
        and the next writer in that folder removes any `.gnnkit-*.tmp` file that was left. On Windows, a store
        that another process has open cannot be replaced, and the writer gives up after two seconds.

        The writer keeps 8 bytes per node and about two million edges in memory. Its scratch files, beside the
        store, take 20 bytes per edge plus a copy of the edge fields. The store takes 8 bytes per node and 8
        per edge, plus the fields. Edges that arrive sorted by destination take 8 bytes each in scratch files
        and 4 in the store. From `2**31` nodes or edges, the bytes per edge are up to twice as many.

        Args:
            path: Where to write. Only a store or an empty file is replaced.
            num_nodes: The number of nodes.
            globals: Fields that describe the whole graph.
            node_ids: The original id of each node. By default, its position.

        Examples:
            ```python
            with gk.loaders.GraphStore.writer("random.store", num_nodes=1000) as writer:
                for _ in range(10):
                    writer.add_edges(torch.randint(1000, (2, 500)), weight=torch.rand(500))
                    writer.add_nodes(x=torch.randn(100, 16))
            ```
        """
        return StoreWriter(path, num_nodes, globals, node_ids)

    def verify(self) -> None:
        """Read the whole file, and raise a `gk.FileError` if any checksum fails."""
        self._reader.check_index()
        self._reader.check_arrays(everything=True)

    def to_data(self) -> Data:
        """Load the whole store into memory as a `gk.Data`, verifying every checksum.

        The edges are in the order in which they were written. In-place edits of the store's tensors are not
        included.
        """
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
