"""`StoreWriter`: builds a store from chunks of edges and of node fields."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gnnkit.base import FileError, FilePath, InputError, InputTypeError, as_path, check_count, describe

from ..failures import writing
from ..graphs import plain_ids
from ..tree import pack
from . import chunks, format
from .chunks import Chunk, check_kind, checked_edges, checked_field, kind_of, pieces
from .edges import EdgeSorter
from .io import read_at, write_at
from .output import Output


class _Field:
    """With its length known, a field goes straight into the store. Otherwise it waits in a scratch file."""

    def __init__(self, output: Output, first: Chunk, length: int | None) -> None:
        self.kind, self.rows = kind_of(first), 0
        self._output, self._spooled = output, 0
        self._items: list[Any] = []
        self._section = self._spool = None
        if self.kind and length is not None:
            self._section = output.section(self.kind[0], [length, *self.kind[1]])
        elif self.kind:
            self._spool = output.scratch()

    def add(self, chunk: Chunk) -> None:
        self.rows += len(chunk)
        if isinstance(chunk, list):
            self._items += chunk
            return
        for piece in pieces(chunk):
            if self._section:
                self._section.append(piece)
            elif self._spool:
                write_at(self._spool.fileno(), self._spooled, piece)
                self._spooled += piece.nbytes

    def finish(self) -> Any:
        if self.kind and self._spool:
            self._section = self._output.section(self.kind[0], [self.rows, *self.kind[1]])
            for start in range(0, self._spooled, chunks.PIECE_BYTES):
                size = min(chunks.PIECE_BYTES, self._spooled - start)
                self._section.append(read_at(self._spool.fileno(), start, size))
            self._spool.close()
        return self._section.finish() if self._section else self._items


class StoreWriter:
    """What `loaders.GraphStore.writer` returns. Its rules are described there."""

    def __init__(self, path: FilePath, num_nodes: int, globals: Any, node_ids: Any) -> None:
        self._path = Path(os.path.realpath(as_path(path)))
        self._num_nodes = int(check_count("num_nodes", num_nodes))
        if globals is not None and not isinstance(globals, Mapping):
            raise InputTypeError(f"globals is {describe(globals)}; expected a dict")
        self._about = {"globals": dict(globals or {}), "node_ids": _checked_ids(node_ids, self._num_nodes)}
        for name, value in self._about.items():
            pack(value, name)  # fails now, rather than when the build ends
        self._nodes: dict[str, _Field] = {}
        self._edges: dict[str, _Field] = {}
        self._has_edges, self._state = False, "new"

    def __enter__(self) -> "StoreWriter":
        if self._state != "new":
            raise InputError("a writer can be used once; call GraphStore.writer again")
        self._cleanup = contextlib.ExitStack()
        with self._writing(), contextlib.ExitStack() as on_failure:
            on_failure.push(self._cleanup)
            self._output = Output(self._path, self._cleanup)
            self._sorter = EdgeSorter(self._output, self._num_nodes)
            on_failure.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        try:
            if failure[0] is None:
                self._finish()
        except BaseException:
            failure = sys.exc_info()
            raise
        finally:
            self._state = "closed"
            del self._sorter
            self._cleanup.__exit__(*failure)  # with a failure, this discards the file

    def add_edges(self, edge_index: Any, /, **fields: Any) -> None:
        """Append the edges in `edge_index`, and their rows of the edge `fields`."""
        self._add_edges(edge_index, fields)

    def add_nodes(self, /, **fields: Any) -> None:
        """Append the next rows of these node `fields`."""
        self._add_nodes(fields)

    def _add_edges(self, edge_index: Any, fields: Mapping[str, Any]) -> None:
        self._check_open()
        edge_index = checked_edges(edge_index, self._num_nodes)
        if self._has_edges and set(fields) != set(self._edges):
            raise InputError(
                f"add_edges has the fields {list(fields)}, but its first call had {list(self._edges)}; "
                "pass the same in every call"
            )
        given = _checked("edges", fields, self._edges)
        for name, chunk in given.items():
            if len(chunk) != edge_index.shape[1]:
                raise InputError(
                    f"edges[{name!r}] has {len(chunk)} rows, but edge_index has {edge_index.shape[1]} edges"
                )
        with self._writing():
            self._has_edges = True
            self._sorter.add(edge_index)
            self._append(self._edges, given, None)

    def _add_nodes(self, fields: Mapping[str, Any]) -> None:
        self._check_open()
        given = _checked("nodes", fields, self._nodes)
        lengths = {name: len(chunk) for name, chunk in given.items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"add_nodes has chunks of {lengths} rows; pass equal ones, or one field a call")
        for name, rows in lengths.items():
            rows += self._nodes[name].rows if name in self._nodes else 0
            if rows > self._num_nodes:
                raise InputError(
                    f"nodes[{name!r}] would have {rows} rows, but num_nodes is {self._num_nodes}"
                )
        with self._writing():
            self._append(self._nodes, given, self._num_nodes)

    def _append(self, fields: dict[str, _Field], given: dict[str, Chunk], length: int | None) -> None:
        for name, chunk in given.items():
            if name not in fields:
                fields[name] = _Field(self._output, chunk, length)
            fields[name].add(chunk)

    def _finish(self) -> None:
        self._check_open()
        for name, field in self._nodes.items():
            if field.rows != self._num_nodes:
                raise InputError(
                    f"nodes[{name!r}] has {field.rows} rows, but num_nodes is {self._num_nodes}; add the "
                    "rest before the block ends"
                )
        with self._writing():
            self._output.finish(
                {
                    "num_nodes": self._num_nodes,
                    "num_edges": self._sorter.num_edges,
                    "block_bytes": format.BLOCK_BYTES,
                    **self._sorter.finish(),
                    "nodes": {name: field.finish() for name, field in self._nodes.items()},
                    "edges": {name: field.finish() for name, field in self._edges.items()},
                    **self._about,
                }
            )
            self._cleanup.close()

    def _check_open(self) -> None:
        if self._state == "broken":
            raise FileError(f"cannot write {self._path}: an earlier write failed part-way; build it again")
        if self._state != "open":
            raise InputError("the writer is not open; use it inside `with GraphStore.writer(...) as writer:`")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """If this fails part-way, no store is published, even if the caller catches the error."""
        self._state = "broken"
        with writing(self._path):
            yield
        self._state = "open"


def _checked(level: str, fields: Mapping[str, Any], known: dict[str, _Field]) -> dict[str, Chunk]:
    given = {}
    for name, value in fields.items():
        if not isinstance(name, str):
            raise InputTypeError(f"{level} has a field named {name!r}; use strings as names")
        given[name] = checked_field(f"{level}[{name!r}]", value)
        if name in known:
            check_kind(f"{level}[{name!r}]", given[name], known[name].kind)
    return given


def _checked_ids(ids: Any, num_nodes: int) -> Any:
    if ids is None:
        return range(num_nodes)
    is_unordered = isinstance(ids, (str, set, frozenset, Mapping))
    if is_unordered or not hasattr(ids, "__len__") or getattr(ids, "ndim", 1) == 0:
        raise InputTypeError(f"node_ids is {describe(ids)}; expected a sequence with one label a node")
    if len(ids) != num_nodes:
        raise InputError(f"node_ids has {len(ids)} entries, but num_nodes is {num_nodes}")
    return plain_ids(ids)
