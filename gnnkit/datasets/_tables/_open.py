"""Opening a table, whatever form it has and however many files hold it."""

import bisect
import itertools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gnnkit.base import InputError, InputTypeError, describe

from .._sources import DatasetError
from .._unpack import read_bytes
from . import _typed, _values
from ._options import Options
from ._table import MAX_BYTES, Notes, Table, check_size
from ._text import Text

Opened = Sequence[Table | Text]
_OTHER_FORMATS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"%PDF-")


def open_tables(sources: Any, is_edges: bool, options: Options, notes: Notes, name: str = "") -> Opened:
    name, pandas = name or ("edges" if is_edges else "nodes"), sys.modules.get("pandas")
    opened: dict[object, Table | Text] = {}
    sources = sources if isinstance(sources, (list, tuple)) and sources else [sources]
    for number, source in enumerate(sources, 1):
        if pandas is not None and isinstance(source, pandas.DataFrame):
            label = f"the {name} DataFrame" if len(sources) == 1 else f"{name} DataFrame {number}"
            opened[number] = _typed.from_frame(source, label, notes)
            continue
        if not isinstance(source, (str, os.PathLike)):
            raise InputTypeError(f"{name} is {describe(source)}; expected paths or DataFrames")
        path = os.fsdecode(source)
        content = read_bytes(file := Path(os.path.expanduser(path)), MAX_BYTES)
        if file.resolve() in opened:
            raise InputError(f"{name}= names {path} twice, which would count its rows twice")
        if content.startswith(_OTHER_FORMATS):
            raise DatasetError(f"{path} is an Excel workbook, an archive or a PDF; save it as CSV or Parquet")
        if content.startswith(b"PAR1") and (content.endswith(b"PAR1") or content[4:5] == b"\x15"):
            opened[file.resolve()] = _typed.from_parquet(content, path, notes)
        else:
            opened[file.resolve()] = Text(content, path, is_edges, options, notes)
    return list(opened.values())


def settle(opened: Opened, others: Opened, options: Options, is_edges: bool) -> Table:
    """The one table. The ids in the other files show whether a doubtful first row is a header."""
    tables = []
    for part in opened:
        evidence = [column for other in (*others, *opened) if other is not part for column in other.columns]
        tables.append(part if isinstance(part, Table) else part.table(evidence))
        tables[-1].decimal = options.decimal[1 - is_edges]
    table = tables[0] if len(tables) == 1 else _joined(tables)
    table.date_order = options.date_order
    return table


def open_table(sources: Any, name: str, options: Options, notes: Notes, is_edges: bool = False) -> Table:
    """A table that stands alone. `name` is the argument that gave it."""
    return settle(open_tables(sources, is_edges, options, notes, name), [], options, is_edges)


def _joined(tables: list[Table]) -> Table:
    """The rows of them all. Columns match by name, or by position where there is no header."""
    widest = max(tables, key=lambda table: (table.has_header, len(table.names)))
    names, starts, cells = widest.names, [0, *itertools.accumulate(map(len, tables))], []
    check_size(label := " + ".join(table.label for table in tables), starts[-1], len(names))
    for table in tables:
        places = [table.named(name) if table.has_header else i for i, name in enumerate(names)]
        if set(places) - {None} != set(table.all):
            own, other = (f"{part.label} has columns {part.titles(part.all)}" for part in (table, widest))
            raise InputError(f"{own}, but {other}; files that are joined need the same columns")
        cells.append([_plain_text(table, i) for i in places])

    def place(row: int) -> str:
        part = bisect.bisect_right(starts, row) - 1
        return f"{tables[part].place(row - starts[part])} of {tables[part].label}"

    columns = [pa.concat_arrays(parts) for parts in zip(*cells, strict=True)]
    return Table(label, list(names), columns, place, widest.notes, widest.has_header, decimal=".")


def _plain_text(table: Table, column: int | None) -> Any:
    """The cells with numbers respelled, since each file has a decimal mark of its own."""
    if column is None or _values.kind_of(table.top(), column) == "nested":
        return pa.repeat(pa.scalar("", pa.large_string()), len(table))
    text = table.text(column)
    marked = table.separator == ";" or table.decimal == "," or pc.any(pc.match_substring(text, ",")).as_py()
    if not marked or _values.kind_of(table, column) != "number" or _values.is_whole(table, column):
        return text
    values = pa.array(_values.numbers(table, column, "remove the column"), from_pandas=True)
    return values.cast(pa.large_string()).fill_null("")
