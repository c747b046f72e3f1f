"""Parse the comma-separated tables of numbers in the TU and OGB sets."""

import codecs
import re

import numpy

from ._sources import DatasetError
from ._unpack import Bundle, reading

# Arrow would read 0x10 as 16, and does not trim Latin-1's no-break space.
_FOR_ARROW = bytes.maketrans(b"xX\xa0", b"?? ")


def read_numbers(
    files: Bundle,
    name: str,
    dtype: str = "int64",
    *,
    rows: int | None = None,
    columns: int | None = None,
    has_gaps: bool = False,
) -> numpy.ndarray:
    """``[rows, columns]``, in which row i is line i + 1. With `has_gaps`, an empty cell is NaN."""
    label = files.path / name
    content = files.read(name).removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    columns = columns or content[: 2**24].partition(b"\n")[0].count(b",") + 1
    with reading(label):
        table = _parse(label, content, dtype, columns, has_gaps)
    if rows not in (None, len(table)):
        raise DatasetError(f"{label} has {len(table)} rows, but the other files call for {rows}")
    return table


def _parse(label: object, content: bytes, dtype: str, width: int, has_gaps: bool) -> numpy.ndarray:
    import pyarrow as pa
    from pyarrow import csv

    cells = re.sub(rb"\+(?<![\w.+-]\+)(?=\d)", b"", content).translate(
        _FOR_ARROW
    )  # Arrow refuses the label +1
    if has_gaps:  # a blank line is one empty cell, where Arrow would see a whole row of them
        cells = re.sub(rb"\n(?=\n)", b'\n""', b"\n" + cells)[1:]
    if not (cells := cells.rstrip()):
        return numpy.zeros((0, width), dtype)
    names = [str(i) for i in range(width)]
    try:
        table = csv.read_csv(
            pa.BufferReader(cells),
            csv.ReadOptions(column_names=names, use_threads=False),  # so that its errors give the row
            csv.ParseOptions(ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, dtype), null_values=[""] * has_gaps),
        )
    except pa.ArrowInvalid as error:
        if not (row := re.search(r"Row #(\d+)", str(error))):
            raise
        found = content.splitlines()[int(row[1]) - 1].strip().decode(errors="replace")[:60]
        kind = "integer" if dtype == "int64" else "number"
        expected = f"{width} {kind}s with commas between" if width > 1 else f"one {kind}"
        raise DatasetError(f"{label}, line {row[1]}: found {found!r}; expected {expected}") from None
    return numpy.column_stack([column.to_numpy() for column in table.columns])


def check_rows(files: Bundle, name: str, is_right: numpy.ndarray, problem: str) -> None:
    """Name the first line whose row of `is_right` is not all true."""
    if not is_right.all():
        raise DatasetError(f"{files.path / name}, line {numpy.argwhere(~is_right)[0, 0] + 1}: {problem}")
