"""Matrix Market."""

import io
import itertools
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy

from gnnkit._errors import InputError
from gnnkit.graph import Data
from gnnkit.graph._convert import from_untyped

from ._edges import sorted_graph, with_reverses
from ._source import Source, shown

# Nodes beyond those that the entries could name cost the file nothing, and its user memory.
_MAX_SPARE_NODES = 10**7
_VALUES = {"real": "float64", "double": "float64", "integer": "int64", "pattern": None}
_HEADER = (
    ("matrix",),
    ("coordinate", "array"),
    tuple(_VALUES),
    ("general", "symmetric", "skew-symmetric", "hermitian"),
)


class _Body:
    """The lines that hold numbers. The first gives the size, and each other one an entry."""

    def __init__(self, source: Source, text: str) -> None:
        self.source, self._content = source, text.encode()

    def lines(self) -> Iterator[tuple[int, list[str]]]:
        split = (line.partition(b"%")[0].decode().split() for line in io.BytesIO(self._content))
        return ((number, words) for number, words in enumerate(split, 1) if words)

    def check(self, is_right: numpy.ndarray, problem: str) -> None:
        if not is_right.all():
            line, words = next(itertools.islice(self.lines(), int(is_right.argmin()) + 1, None))
            raise self.source.error(line, f"the entry {shown(' '.join(words))} {problem}")

    def entries(self, skipped: int, columns: list[tuple[str, Any]]) -> numpy.ndarray:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # a matrix may have no entries
                warnings.simplefilter("error", DeprecationWarning)  # NumPy 1 would round 1.5 to an integer
                stream = io.BytesIO(self._content)
                return numpy.loadtxt(stream, columns, "%", skiprows=skipped, ndmin=1, encoding="utf-8")
        except (ValueError, OverflowError, DeprecationWarning):
            pass
        expected = ", ".join(f"{'an integer' if k == 'int64' else 'a real'} {name}" for name, k in columns)
        for line, words in itertools.islice(self.lines(), 1, None):
            try:
                for word, (_, kind) in zip(words, columns, strict=True):
                    numpy.dtype(kind).type(word.replace("_", "?"))
            except (ValueError, OverflowError):
                raise self.source.error(
                    line, f"found {shown(' '.join(words))}; expected {expected}"
                ) from None
        raise self.source.error(None, f"an entry is not {expected}")


def _header(source: Source, text: str) -> list[str]:
    first = re.search(r"\S[^\n]*", text)
    line, found = (text.count("\n", 0, first.start()) + 1, first[0]) if first else (1, "")
    banner, *words = found[:200].lower().split() or [""]
    if banner not in ("%%matrixmarket", "%matrixmarket") or len(words) != len(_HEADER):
        example = "%%MatrixMarket matrix coordinate real general"
        raise source.error(line, f"found {shown(found)}; expected a header such as {example!r}")
    for word, choices in zip(words, _HEADER, strict=True):
        if word not in choices:
            raise source.error(line, f"the header says {shown(word)}; expected {' or '.join(choices)}")
    if words[1:3] == ["array", "pattern"] or words[2:] == ["pattern", "skew-symmetric"]:
        raise source.error(line, "a pattern has no values, so it cannot be an array or skew-symmetric")
    return words[1:]


def _entries(body: _Body, layout: str, field: str, symmetry: str) -> tuple[numpy.ndarray, Any, list[int]]:
    """The listed cells as ``[E, 2]``, counted from 0; their values, if any; and the shape."""
    source, is_dense, is_skew = body.source, layout == "array", symmetry == "skew-symmetric"
    line, words = next(body.lines(), (0, []))
    if len(words) != 3 - is_dense or not all(re.fullmatch("[0-9]{1,30}", word) for word in words):
        expected = "rows and columns" if is_dense else "rows, columns and entries"
        raise source.error(line, f"found {shown(' '.join(words))}; expected the numbers of {expected}")
    rows, columns, *stated = map(int, words)
    if symmetry != "general" and rows != columns:
        raise source.error(line, f"a {symmetry} matrix must be square, but this is {rows} by {columns}")
    triangle = rows * (rows + 1) // 2 - rows * is_skew
    count = stated[0] if stated else rows * columns if symmetry == "general" else triangle
    kinds = [] if is_dense else [("row", "int64"), ("column", "int64")]
    table = body.entries(line, kinds + ([("value", _VALUES[field])] if _VALUES[field] else []))
    if len(table) != count:
        raise source.error(line, f"{count:,} entries are declared, but the file has {len(table):,}")
    if max(rows, columns) > _MAX_SPARE_NODES + 2 * count:
        limit = f"the limit of {_MAX_SPARE_NODES:,} nodes and two for each entry"
        raise source.error(line, f"{rows:,} by {columns:,} with {count:,} entries is over {limit}")
    values = table["value"] if _VALUES[field] else None
    if is_dense:
        source.assume("The matrix is dense, and its zeros are not edges.")
        filled = table["value"].nonzero()[0]
        if symmetry == "general":
            column, row = numpy.divmod(filled, max(rows, 1))
        else:
            column, row = (side[filled] for side in numpy.triu_indices(rows, int(is_skew)))
        return numpy.stack([row, column], 1), table["value"][filled], [rows, columns]
    cells = numpy.stack([table["row"], table["column"]], 1) - 1
    is_inside = ((cells >= 0) & (cells < (rows, columns))).all(1)
    body.check(is_inside, f"is outside rows 1 to {rows} and columns 1 to {columns}")
    if symmetry != "general":
        is_upper = cells[:, 0] < cells[:, 1]
        is_repeat = (
            is_upper & numpy.isin(cells @ (1, rows), cells @ (rows, 1)) if is_upper.any() else is_upper
        )
        body.check(~is_repeat, f"is in both triangles of a {symmetry} matrix. Declare it as general")
    return cells, values, [rows, columns]


def read(source: Source, directed: bool | None, bipartite: bool | None) -> Data:
    text = source.text()
    layout, field, symmetry = _header(source, text)
    cells, values, (rows, columns) = _entries(_Body(source, text), layout, field, symmetry)
    source.assume("The entry in row i and column j is an edge from i to j, and node ids count from 1.")
    if symmetry != "general":
        source.assume(f"The matrix is {symmetry}, so each entry off the diagonal goes both ways.")
        mirrored = cells[:, 0] != cells[:, 1]
        cells = numpy.concatenate([cells, cells[mirrored, ::-1]])
        if values is not None:
            values = numpy.concatenate([values, values[mirrored] * (-1 if "skew" in symmetry else 1)])

    ids: Any = range(1, rows + 1)
    if bipartite or rows != columns:
        if bipartite is False or directed is False:
            option = "bipartite" if bipartite is False else "directed"
            raise InputError(
                f"{option} is False, but the {rows} rows and {columns} columns of {source.path} are two "
                f"node sets. Leave {option} out"
            )
        source.assume("Rows and columns are two node sets, so the graph is bipartite.")
        (graph, order), ids = sorted_graph(cells, (rows, columns)), (ids, range(1, columns + 1))
    elif directed is False:
        graph, order = with_reverses(source, cells, numpy.ones(len(cells), bool), False, rows)
    else:
        graph, order = sorted_graph(cells, rows)
    edges = {} if values is None else {"weight": from_untyped(values[order])}
    return Data(graph, None, edges, {"assumptions": source.assumptions}, ids)
