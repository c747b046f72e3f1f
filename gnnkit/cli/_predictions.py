"""Predictions as a CSV or Parquet file."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy
from torch import Tensor

from gnnkit import training
from gnnkit.base import replacing

_CHUNK_CELLS = 1 << 18
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# A spreadsheet may split at a semicolon or tab too, so a formula can also start after one.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"']*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_OWN_COLUMN = re.compile(r"prediction(_\d+)?|probability_.*|split", re.DOTALL)


def inert(value: Any) -> str:
    """Text that a spreadsheet will not run: an apostrophe goes before what would start a formula."""
    text = str(value)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def holds_predictions(path: Path) -> bool:
    """Whether a file has the columns that `PredictionTable` writes, and none that someone added."""
    import pyarrow.parquet

    try:
        if is_parquet(path):
            names = pyarrow.parquet.read_schema(path).names
        else:
            with path.open(encoding="utf-8", errors="replace", newline="") as file:
                names = next(csv.reader(io.StringIO(file.read(1 << 22), newline="")))
    except (pyarrow.ArrowException, csv.Error):
        return False
    is_start = names[:2] in (["id", "prediction"], ["id", "prediction_0"])
    return is_start and all(map(_OWN_COLUMN.fullmatch, names[1:]))


class PredictionTable:
    def __init__(
        self, fitted: training.Fitted, ids: Sequence[Any], predictions: Tensor, splits: list[str]
    ) -> None:
        self.fitted, self.splits = fitted, splits
        self.ids = ids.tolist() if isinstance(ids, Tensor) else ids
        self.values = predictions.reshape(len(predictions), predictions.shape[1:].numel()).numpy()
        self.header = [*map(inert, self._columns(slice(0)))]
        self.escaped = 0  # the rows of the CSV text whose id or class got an apostrophe

    def _columns(self, rows: slice) -> dict[str, Any]:
        """Numbers are arrays, and text is a list."""
        values, names = self.values[rows], list(self.fitted.classes or ())
        if self.fitted.task == "classification":
            names = [*map(str, [*names, *range(len(names), values.shape[1])])]
            own = {"prediction": [names[n] for n in values.argmax(1)]}
            own |= {f"probability_{name}": column for name, column in zip(names, values.T, strict=True)}
        else:
            own = {"prediction" + f"_{n}" * (values.shape[1] > 1): v for n, v in enumerate(values.T)}
        ids: Any = self.ids[rows]
        ids = numpy.asarray(ids, numpy.int64) if isinstance(ids, range) else [*map(str, ids)]
        return {"id": ids, **own, "split": self.splits[rows]}

    def texts(self) -> Iterator[str]:
        """The CSV file, a few rows at a time: all of its text would take many times the numbers' memory."""
        step = max(1, _CHUNK_CELLS // len(self.header))
        for start in range(0, max(len(self.ids), 1), step):
            text, cells, escaped = io.StringIO(), [], set[int]()
            for column in self._columns(slice(start, start + step)).values():
                if isinstance(column, list):
                    safe = {value: inert(value) for value in set(column)}
                    escaped.update(row for row, value in enumerate(column) if safe[value] != value)
                    cells.append([safe[value] for value in column])
                else:
                    cells.append(column.astype(str).tolist())
            csv.writer(text).writerows([*[self.header] * (not start), *zip(*cells, strict=True)])
            self.escaped += len(escaped)
            yield text.getvalue()

    def write(self, path: Path) -> None:
        """In the format that the name asks for."""
        import pyarrow.parquet

        with replacing(path) as file:
            if is_parquet(path):
                self.header = list(columns := self._columns(slice(None)))
                pyarrow.parquet.write_table(pyarrow.table(columns), file)
            else:
                file.writelines(text.encode("utf-8", "backslashreplace") for text in self.texts())
