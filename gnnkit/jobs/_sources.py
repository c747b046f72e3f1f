"""What a command's data may be: a named data set, tables, a saved graph, a store or a partition."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gnnkit import datasets
from gnnkit._saving import load
from gnnkit.base import InputError
from gnnkit.datasets import entry
from gnnkit.distributed import load_part
from gnnkit.graph import Data, Graph
from gnnkit.storage import MANIFEST, GraphStore, is_store
from gnnkit.training import about

from ._request import stray_name


def _is_saved(path: Path) -> bool:
    """Whether a file starts as safetensors do: the length of a header that it holds, and a brace."""
    if not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        start = file.read(9)
    return start[8:] == b"{" and int.from_bytes(start[:8], "little") < path.stat().st_size


def kind_of(path: Path) -> str | None:
    """Which of gnnkit's own formats a path holds."""
    if os.path.isfile(path / MANIFEST):
        return "partition"
    return "store" if is_store(path) else "saved file" if _is_saved(path) else None


class Source(NamedTuple):
    kind: str  # "data set", "tables", "molecules", or what `kind_of` gives
    name: str
    tables: Sequence[Any] = ()  # of edges or of molecules
    nodes: Sequence[Any] = ()
    reading: Mapping[str, Any] = {}

    def load(self, **table_options: Any) -> Any:
        if self.kind == "data set":
            return datasets.load(self.name)
        if self.kind == "tables":
            return datasets.read_graph(self.tables, self.nodes or None, **{**table_options, **self.reading})
        if self.kind == "molecules":
            return datasets.read_molecules(self.tables, **table_options, **self.reading)
        if self.kind != "saved file":
            return GraphStore(self.name) if self.kind == "store" else load_part(self.name)
        data = load(self.name)
        if not isinstance(data, (Graph, Data)):
            raise InputError(f"{self.name} holds a {type(data).__name__}, not a graph")
        return Data(data) if isinstance(data, Graph) else data

    def origin(self, data: Any) -> tuple[str, str | None]:
        """The family of a data set, or "tables", and the metric by which its publisher scores it."""
        if (name := self.name if self.kind == "data set" else self.dataset(data)) is None:
            return "tables", None
        return (found := entry(name)).family, found.metric

    def dataset(self, data: Any) -> str | None:
        """The named data set that this is, or that it was written from."""
        name = self.name if self.kind == "data set" else about(data).get("dataset")
        return name if isinstance(name, str) and name in datasets.names() else None


def _is_path(table: Any) -> bool:
    return isinstance(table, (str, os.PathLike))


def title_of(tables: Sequence[Any]) -> str:
    """What a report calls some tables."""
    return " + ".join(
        os.fspath(table) if _is_path(table) else f"a {type(table).__name__}" for table in tables
    )


def source(
    name: str | None,
    edges: list[Any] | None,
    nodes: list[Any] | None,
    reading: dict[str, Any],
    takers: str = "edges=",
) -> Source:
    """`takers` are the options with which the command takes a table."""
    if name is not None and edges:
        raise stray_name(name)
    if name is None and not edges:
        raise InputError("give either a data set's name or edges=FILE; gnnkit datasets lists the names")
    for path in filter(_is_path, edges or ()):
        if kind := kind_of(Path(path)):
            raise InputError(
                f"{path} is a gnnkit {kind}, not a table of edges; give it without edges=, in place "
                "of a data set's name"
            )
    if name is None:
        return Source("tables", title_of(edges or ()), edges or (), nodes or (), reading)
    found = _named(name, takers)
    if flags := [*reading, *["nodes"] * bool(nodes)]:
        raise InputError(f"{flags[0]}= is for your own tables, not for {name}")
    return found


def _named(name: str, takers: str) -> Source:
    if kind := kind_of(Path(name)):
        return Source(kind, name)
    try:
        return Source("data set", entry(name).name)
    except InputError as error:
        if isinstance(error, datasets.DatasetError) or not os.path.exists(name):
            raise
        if os.path.isdir(name):
            raise InputError(
                f"{name} is a folder with no {MANIFEST}, so it is not a partition, and it holds no TU or OGB "
                "data set; for a folder of related tables, pass tables="
            ) from None
        raise InputError(f"{name} is not a store or a saved graph; for a table, pass {takers}") from None
