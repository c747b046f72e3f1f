"""Files that hold a whole graph: Matrix Market, GraphML, GML, GEXF, or the files of a data set."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

from gnnkit.base import InputError, as_path
from gnnkit.graph import Batch, Data

from .._catalogue import LAYOUTS, recipe_at
from .._sources import MAX_BYTES, DatasetError
from .._text import decoded
from .._unpack import read_bytes, reading
from . import _gml, _matrix_market, _xml
from ._edges import Fault, Records

_MARKUP = {".graphml": _xml.graphml, ".graphmlz": _xml.graphml, ".gml": _gml.read, ".gexf": _xml.gexf}
_SUFFIXES = (".mtx", *_MARKUP)
_MAX_MARKUP_BYTES = 2**28  # each element becomes a Python object of ten times its size
# Editors leave a declaration of Unicode in place whatever they save, so only another one counts.
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf|us-ascii)([\w.-]+)""", re.IGNORECASE)


def _suffix(path: str | os.PathLike[str]) -> str:
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz").removesuffix(".xml"))[1]


def is_graph_file(path: Any) -> bool:
    """Whether `path` is for `read_file`. Only a folder or a zip file is looked into."""
    if isinstance(path, (str, os.PathLike)):
        with contextlib.suppress(InputError, OSError):
            return _suffix(path) in (*_SUFFIXES, ".npz") or recipe_at(as_path(path)) is not None
    return False


def read_file(
    path: str | os.PathLike[str], *, directed: bool | None = None, bipartite: bool | None = None
) -> Data:
    """The graph in a file whose suffix gives its format. The options are those of `read_graph`."""
    file = as_path(path)
    if (suffix := _suffix(file)) not in _SUFFIXES:
        return _read_data_set(file, directed or bipartite)
    if bipartite and suffix in _MARKUP:
        raise InputError(f"bipartite is True, but only a matrix has two node sets, and {file} is not one")
    notes: list[str] = []
    try:
        if suffix in _MARKUP:
            _MARKUP[suffix](_text(file, _MAX_MARKUP_BYTES, notes), records := Records(notes))
            data = records.to_data(directed)
        else:
            data = _matrix_market.read(_text(file, MAX_BYTES, notes), notes, directed, bipartite)
    except Fault as fault:
        line, problem = fault.args
        raise DatasetError(f"{file}{f', line {line}' if line else ''}: {problem}") from None
    data.globals["assumptions"] = list(dict.fromkeys(notes))
    return data


def _text(path: Path, limit: int, notes: list[str]) -> str:
    declared = _DECLARED.match(content := read_bytes(path, limit))
    text, encoding = decoded(content, path, declared[1].decode() if declared else None)
    if not (declared or text.isascii() or encoding.lower().startswith("utf")):
        notes.append(f"{path.name} is not UTF-8, so it is read as {encoding}.")
    return text


def _read_data_set(path: Path, is_one_way: bool | None) -> Data:
    with reading(path):
        path.stat()
    if (entry := recipe_at(path)) is None:
        raise InputError(f"{path} is not named as a graph file ({', '.join(_SUFFIXES)}), nor is it {LAYOUTS}")
    if is_one_way:
        raise InputError(f"{entry.family} sets have edges both ways; leave out directed= and bipartite=")
    data = entry.read()
    said = f"As in all {entry.family} sets, each distinct link goes both ways, and self-loops are left out."
    (data.info if isinstance(data, Batch) else data.globals)["assumptions"] = [said]
    return data
