"""A table of results as a CSV file, a Parquet file or a DataFrame."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy

from gnnkit.base import replacing

Columns = dict[str, Any]  # numbers are arrays, and text is a list
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# A spreadsheet may split at a semicolon or tab too, so a formula can also start after one.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"']*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_PREDICTIONS = r"id\n(date\n)?prediction(_0)?\n((prediction_\d+|probability_.*|split)\n)*"
_HEADERS = re.compile(_PREDICTIONS + r"|source\n(rank\n)?destination\nscore\n")


def inert(value: Any) -> str:
    """Text that a spreadsheet will not run: an apostrophe goes before what would start a formula."""
    text = str(value)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def holds_predictions(path: Path) -> bool:
    """Whether a file has the columns that a job writes, and none that someone added."""
    import pyarrow.parquet

    try:
        if is_parquet(path):
            names = pyarrow.parquet.read_schema(path).names
        else:
            with path.open(encoding="utf-8", errors="replace", newline="") as file:
                names = next(csv.reader(io.StringIO(file.read(1 << 22), newline="")))
    except (pyarrow.ArrowException, csv.Error):
        return False
    return bool(_HEADERS.fullmatch("".join(name.replace("\n", " ") + "\n" for name in names)))


class Output:
    """`parts` makes a few rows at a time, and at least one part. `facts` go into the JSON report.

    `header`, `rows` and `escaped` describe what was last written.
    """

    def __init__(self, parts: Callable[[], Iterable[Columns]], facts: dict[str, Any]) -> None:
        self.parts, self.facts = parts, facts
        self.header: list[str] = []
        self.rows = self.escaped = 0  # `escaped` rows have an id or a class that got an apostrophe

    def kept(self) -> "Output":
        """The same, computed once."""
        parts = list(self.parts())
        return Output(lambda: parts, self.facts)

    def _counted(self) -> Iterator[Columns]:
        self.rows = self.escaped = 0
        for columns in self.parts():
            self.header = list(columns)
            self.rows += len(columns[self.header[0]])
            yield columns

    def texts(self) -> Iterator[str]:
        """The CSV file in pieces: all of its text would take many times the numbers' memory."""
        for number, columns in enumerate(self._counted()):
            text, cells, escaped = io.StringIO(), [], set[int]()
            for column in columns.values():
                if isinstance(column, list):
                    safe = {value: inert(value) for value in set(column)}
                    escaped.update(row for row, value in enumerate(column) if safe[value] != value)
                    cells.append([safe[value] for value in column])
                else:
                    cells.append(numpy.where(numpy.isnan(column), "", column.astype(str)).tolist())
            self.header = [*map(inert, columns)]
            csv.writer(text).writerows([*[self.header] * (not number), *zip(*cells, strict=True)])
            self.escaped += len(escaped)
            yield text.getvalue()

    def _tables(self) -> Iterator[Any]:
        import pyarrow as pa

        for columns in self._counted():
            yield pa.table(
                {k: pa.array(v, pa.string()) if isinstance(v, list) else v for k, v in columns.items()}
            )

    def frame(self) -> Any:
        import pyarrow

        return pyarrow.concat_tables(self._tables()).to_pandas()

    def write(self, path: Path) -> None:
        """In the format that the name asks for."""
        from pyarrow.parquet import ParquetWriter

        with replacing(path) as file:
            if not is_parquet(path):
                file.writelines(text.encode("utf-8", "backslashreplace") for text in self.texts())
                return
            first = next(tables := self._tables())
            with ParquetWriter(file, first.schema) as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
