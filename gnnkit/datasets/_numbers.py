"""Parse the comma-separated tables of numbers in the TU and OGB sets."""

import re

import numpy

from ._sources import DatasetError
from ._unpack import Bundle, reading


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
    label, content = files.path / name, files.read(name)
    content = content if has_gaps else content.rstrip()
    columns = columns or re.split(rb"[\r\n]", content[: 2**24], maxsplit=1)[0].count(b",") + 1
    with reading(label):
        table = (
            _parse(label, content, dtype, columns, has_gaps) if content else numpy.zeros((0, columns), dtype)
        )
    if rows not in (None, len(table)):
        raise DatasetError(f"{label} has {len(table)} rows, but the other files call for {rows}")
    return table


def _parse(label: object, content: bytes, dtype: str, width: int, has_gaps: bool) -> numpy.ndarray:
    import pyarrow as pa
    from pyarrow import csv

    names = [str(i) for i in range(width)]
    try:
        table = csv.read_csv(
            pa.BufferReader(re.sub(rb"\+(?<![\w.+-]\+)(?=\d)", b"", content)),  # Arrow refuses the label +1
            csv.ReadOptions(column_names=names, use_threads=False),  # so that its errors give the row
            csv.ParseOptions(ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, dtype), null_values=[""] * has_gaps),
        )
    except pa.ArrowInvalid as error:
        if not (row := re.search(r"Row #(\d+)", str(error))):
            raise
        found = content.splitlines()[int(row[1]) - 1].decode("latin1").strip()[:60]
        kind = "integer" if dtype == "int64" else "number"
        expected = f"{width} {kind}s with commas between" if width > 1 else f"one {kind}"
        raise DatasetError(f"{label}, line {row[1]}: found {found!r}; expected {expected}") from None
    return numpy.column_stack([column.to_numpy() for column in table.columns])


def check_rows(files: Bundle, name: str, is_right: numpy.ndarray, problem: str) -> None:
    """Name the first line whose row of `is_right` is not all true."""
    if not is_right.all():
        raise DatasetError(f"{files.path / name}, line {numpy.argwhere(~is_right)[0, 0] + 1}: {problem}")
