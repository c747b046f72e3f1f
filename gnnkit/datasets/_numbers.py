"""Parse the comma-separated tables of numbers in the TU and OGB sets."""

import io
import re
import warnings

import numpy

from ._sources import DatasetError
from ._unpack import Bundle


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
    content = files.read(name).removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if has_gaps:
        lines = content.removesuffix(b"\n").replace(b'""', b"")
        content = re.sub(rb"(?<![^,\n])(?![^,\n])", b"nan", lines)
    content = content.rstrip()
    count = content.count(b"\n") + 1 if content else 0
    if rows is not None and count != rows:
        raise DatasetError(f"{label} has {count} rows, but the other files call for {rows}")
    if not count:
        return numpy.zeros((0, columns or 1), dtype)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", DeprecationWarning)  # NumPy 1 would round 1.5 to an integer
            table = numpy.loadtxt(io.BytesIO(content), dtype, None, ",", ndmin=2, encoding="latin1")
        if len(table) == count and columns in (None, table.shape[1]):
            return table
    except (ValueError, OverflowError, DeprecationWarning):
        pass
    raise DatasetError(f"{label}{_fault(content, dtype, columns)}")


def _fault(content: bytes, dtype: str, columns: int | None) -> str:
    parse, kind = (lambda cell: numpy.int64(int(cell)), "integer") if dtype == "int64" else (float, "number")
    for number, line in enumerate(io.BytesIO(content), 1):
        cells = line.decode("latin1").strip().split(",")
        columns = columns or len(cells)
        try:
            if len([parse(cell) for cell in cells]) == columns:
                continue
        except (ValueError, OverflowError):
            pass
        expected = f"{columns} {kind}s with commas between" if columns > 1 else f"one {kind}"
        return f", line {number}: found {','.join(cells)[:60]!r}; expected {expected}"
    return f" is not a table of {kind}s"


def check_rows(files: Bundle, name: str, is_right: numpy.ndarray, problem: str) -> None:
    """Name the first line whose row of `is_right` is not all true."""
    if not is_right.all():
        raise DatasetError(f"{files.path / name}, line {numpy.argwhere(~is_right)[0, 0] + 1}: {problem}")
