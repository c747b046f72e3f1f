"""Matrix Market, read by SciPy.

SciPy takes ``1,5`` for 1, allocates whatever a header declares and crashes on some damaged files. So it
only sees text whose form and size have been checked.
"""

import io
import itertools
import re
from typing import Any, NoReturn

import numpy

from gnnkit.base import InputError
from gnnkit.graph import Data, from_untyped

from ._edges import Fault, sorted_graph, with_reverses

# Nodes beyond those that the entries could name cost the file nothing, and its user memory.
_MAX_SPARE_NODES = 10**7
# Lines are matched with every digit as 0. That leaves few distinct ones, and each is matched once.
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_COUNT, _REAL = r"\+?0+", r"[+-]?((0+(\.0*)?|\.0+)(e[+-]?0+)?|nan|inf|infinity)"
_VALUES = {"real": _REAL, "double": _REAL, "integer": "[+-]?0+", "unsigned-integer": _COUNT}
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")
_HEADER = (("matrix",), ("coordinate", "array"), (*_VALUES, "pattern"), _SYMMETRIES)
_SPACES = {code: " " for code in range(0x3001) if chr(code).isspace() and chr(code) != "\n"}


def _header(text: str) -> list[str]:
    first = re.search(r"\S.*", text)
    line, found = (text.count("\n", 0, first.start()) + 1, first[0]) if first else (1, "")
    banner, *words = found[:200].lower().split() or [""]
    if banner not in ("%%matrixmarket", "%matrixmarket") or len(words) != len(_HEADER):
        example = "%%MatrixMarket matrix coordinate real general"
        raise Fault(line, f"found {found!r:.60}; expected a header such as {example!r}")
    for word, choices in zip(words, _HEADER, strict=True):
        if word not in choices:
            raise Fault(line, f"the header says {word!r:.60}; expected {' or '.join(choices)}")
    if words[1:3] == ["array", "pattern"] or (words[3] == "skew-symmetric" and words[2][0] in "pu"):
        raise Fault(line, f"a matrix of {words[2]} entries cannot be {words[1]} and {words[3]}")
    return words[1:]


def _refuse(text: str, row: int, problem: str) -> NoReturn:
    """Row 0 is the size, and the entries follow. `problem` has a place for the row's text."""
    lines = enumerate((match[1].strip() for match in re.finditer("([^%\n]*).*\n?", text)), 1)
    line, found = next(itertools.islice((pair for pair in lines if pair[1]), row, None), (None, ""))
    raise Fault(line, problem.format(f"{found!r:.60}"))


def _matrix(text: str, layout: str, field: str, symmetry: str) -> Any:
    from scipy.io import mmread

    body = re.sub(b"\n[ \n]+", b"\n", re.sub("%.*", "", text).translate(_SPACES).encode() + b"\n").lstrip()
    first, _, body = body.partition(b"\n")
    is_dense, size = layout == "array", first.split(maxsplit=3)
    if len(size) != 3 - is_dense or not all(re.fullmatch(b"[0-9]{1,30}", word) for word in size):
        expected = "rows and columns" if is_dense else "rows, columns and entries"
        _refuse(text, 0, f"found {{}}; expected the numbers of {expected}")
    rows, columns, *stated = map(int, size)
    if symmetry != "general" and rows != columns:
        _refuse(text, 0, f"a {symmetry} matrix must be square, but this is {rows} by {columns}")
    cells = {} if is_dense else {"a row": _COUNT, "a column": _COUNT}
    cells |= {f"one {field} value": _VALUES[field]} if field in _VALUES else {}
    form = re.compile(f"{' +'.join(cells.values())} *".encode(), re.IGNORECASE)
    listed, lines = 0, io.BytesIO(body)
    while batch := lines.read(2**18) + lines.readline():
        forms = batch.translate(_ZEROS).split(b"\n")[:-1]
        for wrong in itertools.filterfalse(form.fullmatch, dict.fromkeys(forms)):
            _refuse(text, listed + forms.index(wrong) + 1, f"found {{}}; expected {', '.join(cells)}")
        listed += len(forms)
    triangle = rows * (rows + 1) // 2 - rows * (symmetry == "skew-symmetric")
    count = stated[0] if stated else rows * columns if symmetry == "general" else triangle
    if listed != count:
        _refuse(text, 0, f"{count:,} entries are declared, but the file has {listed:,}")
    if max(rows, columns) > _MAX_SPARE_NODES + 2 * count:
        limit = f"the limit of {_MAX_SPARE_NODES:,} nodes and two for each entry"
        _refuse(text, 0, f"{rows:,} by {columns:,} with {count:,} entries is over {limit}")
    if not count:  # SciPy divides by the rows of an empty array
        layout, first = "coordinate", b"%d %d 0" % (rows, columns)
    header = f"%%MatrixMarket matrix {layout} {field.replace('double', 'real')} {symmetry}\n"
    try:
        matrix = mmread(io.BytesIO(header.encode() + first + b"\n" + body.replace(b"+", b"")))
    except (ValueError, OverflowError) as error:
        problem = f"is outside rows 1 to {rows} and columns 1 to {columns}, or its value is over 64 bits"
        _refuse(text, int(re.findall("[0-9]+", f"{error} 2")[0]) - 2, f"the entry {{}} {problem}")
    if symmetry != "general" and layout == "coordinate":
        pairs = numpy.stack([matrix.row[:count], matrix.col[:count]], 1).astype("int64")  # without mirrors
        upper = (pairs[:, 0] < pairs[:, 1]).nonzero()[0]
        for row in upper[numpy.isin(pairs[upper] @ (1, rows), pairs @ (rows, 1))]:
            problem = f"is in both triangles of a {symmetry} matrix; change the header to general"
            _refuse(text, row + 1, f"the entry {{}} {problem}")
    return matrix


def read(text: str, notes: list[str], directed: bool | None, bipartite: bool | None) -> Data:
    from scipy import sparse

    layout, field, symmetry = _header(text)
    matrix = sparse.coo_array(_matrix(text, layout, field, symmetry))
    cells, values = numpy.stack([matrix.row, matrix.col], 1).astype("int64"), matrix.data
    if layout == "array":
        notes.append("The matrix is dense, and its zeros are not edges.")
        is_mirror = (cells[:, 0] < cells[:, 1]) & (symmetry != "general")
        order = numpy.lexsort((cells[:, 1], is_mirror))  # as the file lists them
        cells, values = cells[order], values[order]
    notes.append("The entry in row i and column j is an edge from i to j, and node ids count from 1.")
    if symmetry != "general":
        notes.append(f"The matrix is {symmetry}, so each entry off the diagonal goes both ways.")

    rows, columns = matrix.shape
    ids: Any = range(1, rows + 1)
    if bipartite or rows != columns:
        if bipartite is False or directed is False:
            option = "bipartite" if bipartite is False else "directed"
            sides = f"the matrix's {rows} rows and {columns} columns are two node sets"
            raise InputError(f"{option} is False, but {sides}. Leave {option} out")
        notes.append("Rows and columns are two node sets, so the graph is bipartite.")
        (graph, order), ids = sorted_graph(cells, (rows, columns)), (ids, range(1, columns + 1))
    elif directed is False:
        graph, order = with_reverses(notes, cells, numpy.ones(len(cells), bool), False, rows)
    else:
        graph, order = sorted_graph(cells, rows)
    if field == "unsigned-integer" and values.max(initial=0) < 2**63:
        values = values.astype("int64")  # torch has few operations on uint64
    return Data(graph, None, {} if field == "pattern" else {"weight": from_untyped(values[order])}, None, ids)
