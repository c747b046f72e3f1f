"""Opening the two tables, whatever form each has."""

import os
import sys
from typing import Any

from gnnkit._errors import InputTypeError, describe

from . import _bytes, _typed
from ._names import fold
from ._options import Options
from ._table import Table
from ._text import Text, read_text


def open_table(
    source: Any, is_edges: bool, options: Options, encoder: dict[str, Any] | None, notes: list[str]
) -> Table | Text:
    name, side = ("edges", 0) if is_edges else ("nodes", 1)
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(source, pandas.DataFrame):
        return _typed.from_frame(source, f"the {name} DataFrame")
    if not isinstance(source, (str, os.PathLike)):
        raise InputTypeError(f"{name} is {describe(source)}; expected a path or a pandas DataFrame")
    path = os.fsdecode(source)
    content = _bytes.read_bytes(os.path.expanduser(path))
    if content.startswith(b"PAR1") and (content.endswith(b"PAR1") or content[4:5] == b"\x15"):
        return _typed.from_parquet(content, path)
    expected = options.expected_names(is_edges)
    if encoder is not None:
        known = encoder["edge_columns" if is_edges else "node_columns"]
        # Short names, such as a and b, are as likely to be values.
        expected |= {fold(name) for name in known if len(name) > 2 and not name.isdecimal()}
    layout = options.separator[side], options.encoding[side], options.header[side]
    return read_text(content, path, is_edges, *layout, expected, notes)


def settle(opened: Table | Text, other: Table | Text | None, decimal: str | None, notes: list[str]) -> Table:
    """The table itself; the other one's ids show whether a doubtful first row is a header."""
    table = (
        opened
        if isinstance(opened, Table)
        else opened.table(other.columns if other is not None else None, notes)
    )
    table.decimal = decimal
    return table
