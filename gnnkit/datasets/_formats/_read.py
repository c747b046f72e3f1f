"""Choose a reader by the file's name."""

import contextlib
import os
from pathlib import Path
from typing import Any

from gnnkit._archive import as_path
from gnnkit._errors import InputError
from gnnkit.graph import Batch, Data

from .._catalogue import LAYOUTS, recipe_at
from .._unpack import reading
from . import _gexf, _gml, _graphml, _matrix_market
from ._source import MAX_MARKUP_BYTES, Source, check_flag

_MARKUP = {".graphml": _graphml.read, ".graphmlz": _graphml.read, ".gml": _gml.read, ".gexf": _gexf.read}
_SUFFIXES = (".mtx", *_MARKUP)


def _suffix(path: str | os.PathLike[str]) -> str:
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz").removesuffix(".xml"))[1]


def is_graph_file(path: Any) -> bool:
    """Whether `path` is for `read_file`. Only a folder or a zip file is looked into."""
    if not isinstance(path, (str, os.PathLike)):
        return False
    with contextlib.suppress(InputError, OSError):
        return _suffix(path) in (*_SUFFIXES, ".npz") or recipe_at(as_path(path)) is not None
    return False


def read_file(
    path: str | os.PathLike[str], *, directed: bool | None = None, bipartite: bool | None = None
) -> Data:
    """A Matrix Market, GraphML, GML or GEXF file, gzipped or not, with edges sorted by destination.

    An attribute that is numeric everywhere becomes a tensor; any other becomes a list, with None
    where it is missing. ``globals["assumptions"]`` says in sentences how the file was read.
    A data set's files are read as `load` reads them.

    Args:
        path: The file. Its suffix gives the format.
        directed: By default the file says. False gives a reverse to each edge that lacks one, and
            True takes each edge one way. A symmetric matrix always has both.
        bipartite: Whether the rows and columns of a matrix are two node sets. By default they are
            if it is not square.
    """
    file = as_path(path)
    check_flag("directed", directed)
    check_flag("bipartite", bipartite)
    if (suffix := _suffix(file)) not in _SUFFIXES:
        return _read_data_set(file, directed or bipartite)
    if suffix == ".mtx":
        return _matrix_market.read(Source(file), directed, bipartite)
    if bipartite:
        raise InputError(f"bipartite is True, but only a matrix has two node sets, and {file} is not one")
    return _MARKUP[suffix](Source(file, MAX_MARKUP_BYTES)).to_data(directed)


def _read_data_set(path: Path, is_one_way: bool | None) -> Data:
    with reading(path):
        path.stat()
    if (recipe := recipe_at(path)) is None:
        raise InputError(f"{path} is not named as a graph file ({', '.join(_SUFFIXES)}), nor is it {LAYOUTS}")
    if is_one_way:
        raise InputError(f"{recipe.family} sets have edges both ways; leave out directed= and bipartite=")
    data = recipe.load()
    said = f"As in all {recipe.family} sets, each distinct link goes both ways, and self-loops are left out."
    (data.info if isinstance(data, Batch) else data.globals)["assumptions"] = [said]
    return data
