"""Predictions as the text of a CSV file."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from gnnkit import training

_CHUNK_CELLS = 1 << 18
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# A spreadsheet may split at a semicolon or tab too, so a formula can also start after one.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"']*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def inert(value: Any) -> str:
    """Text that a spreadsheet will not run: an apostrophe goes before what would start a formula."""
    text = str(value)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)


def _columns(fitted: training.Fitted, predictions: Tensor) -> dict[str, list[str]]:
    def numbers(column: Tensor) -> list[str]:
        return column.numpy().astype(str).tolist()

    table = predictions.reshape(len(predictions), predictions.shape[1:].numel())
    if fitted.task != "classification":
        names = ["prediction"] if table.shape[1] == 1 else [f"prediction_{n}" for n in range(table.shape[1])]
        return dict(zip(names, map(numbers, table.T), strict=True))
    classes = [*(fitted.classes or ()), *range(len(fitted.classes or ()), table.shape[1])]
    names = [inert(name) for name in classes]
    chances = {
        inert(f"probability_{name}"): numbers(column) for name, column in zip(classes, table.T, strict=True)
    }
    return {"prediction": [names[n] for n in table.argmax(1).tolist()], **chances}


class PredictionTable:
    """The CSV file, a few rows at a time: as text, all of it would take many times the numbers' memory."""

    def __init__(self, fitted: training.Fitted, ids: Sequence[Any], predictions: Tensor) -> None:
        self.fitted, self.ids, self.predictions = fitted, ids, predictions
        self.header = ["id", *_columns(fitted, predictions[:0])]

    def texts(self) -> Iterator[str]:
        step = max(1, _CHUNK_CELLS // len(self.header))
        for start in range(0, max(len(self.ids), 1), step):
            text, rows = io.StringIO(), slice(start, start + step)
            columns = map(inert, self.ids[rows]), *_columns(self.fitted, self.predictions[rows]).values()
            csv.writer(text).writerows([*[self.header] * (not start), *zip(*columns, strict=True)])
            yield text.getvalue()

    def __iter__(self) -> Iterator[bytes]:
        return (text.encode("utf-8", "backslashreplace") for text in self.texts())
