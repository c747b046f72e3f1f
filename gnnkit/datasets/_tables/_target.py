"""The column to predict."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch

from . import _values
from ._names import fold
from ._table import Table, count, listing, show

MAX_CLASSES = 10_000
_FEW = 20  # up to this many distinct whole numbers are taken for classes
_AS_CLASSES = "pass task= as classification"
_NO_NUMBER = f"empty the cell; only if the values are classes, {_AS_CLASSES}"


def fit(table: Table, column: int, asked: str | None) -> tuple[str, list[str] | None]:
    """The task and the classes."""
    kind, title = _values.kind_of(table, column), table.title(column)
    if kind == "empty":
        raise table.error(f"{title} has no labels to learn from; check target=")
    task, why = asked or "classification", "as asked" if asked else "as it is not numeric"
    if not asked and kind == "number":
        y = _values.numbers(table, column, _NO_NUMBER)
        values = np.unique(y := y[~np.isnan(y)])
        whole = bool((values == values.round()).all())
        # Many classes are still classes when they are numbered without gaps from 0 or 1.
        numbered = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values) <= min(len(y) / 20, 200)
        is_few = len(values) <= max(2, min(_FEW, len(y) / 2))
        task = "classification" if whole and (is_few or numbered) else "regression"
        why = f"as it holds {count(len(values), 'distinct whole number' if whole else 'distinct number')}"
    table.say(f"predicting {title} is {task}, {why}", "task")
    if task == "regression":
        return task, None
    names, rows = _values.categories(table, column)
    # "None" is a class, and so is NA among codes such as EU.
    are_codes = sum(bool(re.fullmatch("[A-Z]{2}", name)) for name in names) > 1
    missing = set(_values.MISSING) - {"none", "-", "."}
    classes = _values.in_order([n for n in names if fold(n) not in missing or (are_codes and n == "NA")])
    if not 2 <= len(classes) <= MAX_CLASSES:
        cause = f"{title} has {count(len(classes), 'distinct label')}, but classification needs 2 to"
        raise table.error(f"{cause} {MAX_CLASSES:,}; check target= and task=")
    if not asked and (pair := _values.look_alikes(classes)):
        usual, odd = sorted(map(names.index, pair), key=lambda i: -np.sum(rows == i))
        rest = f" and elsewhere {show(names[usual])}; spell them alike, or {_AS_CLASSES} to keep them apart"
        raise table.bad_cell(column, int((rows == odd).argmax()), rest)
    minus, zero, two = ({name, f"{name}.0"} & set(classes) for name in ("-1", "0", "-2"))
    if not asked and minus and zero and not two:
        fix = "pass unlabelled=-1 if it means no label, or task=classification if it is a class"
        row = int((rows == names.index(min(minus))).argmax())
        raise table.bad_cell(column, row, f", and the other classes count from 0; {fix}")
    table.say(f"the classes are {listing([*map(show, classes)])}; name any that means no label", "unlabelled")
    return task, classes


def encode(
    table: Table, column: int, classes: list[str] | None, of: str = "row", skipped: int = 0
) -> tuple[Any, np.ndarray]:
    """The labels, and which rows have one. Of those that have none, `skipped` are not predicted either."""
    if classes is None:
        y, others = _values.numbers(table, column, _NO_NUMBER), []
        labelled = ~np.isnan(y)
        # Values far from 0, such as times, differ in digits that float32 does not have.
        rounding = np.abs(y.astype(np.float32) - y)[labelled]
        if not labelled.any() or rounding.max() <= 1e-4 * (y[labelled].std() or np.inf):
            y = y.astype(np.float32)
    else:
        y, unknown = _values.positions(table, column, classes)
        labelled, others = y >= 0, [show(name) for name in unknown if name]
    if unlabelled := (~labelled).sum() - skipped:
        rows = count(unlabelled, of)
        rows += f" (empty, or not a class: {listing(others)})" if others else ""
        table.say(f"no label in {rows}, to be predicted but not trained on or scored", "target")
    return torch.tensor(y), labelled


def blanked(table: Table, column: int, value: str) -> Table:
    """The table with empty cells for the value that stands for no label."""
    text = pc.if_else(_values.positions(table, column, [value])[0] == 0, "", table.text(column))
    return table.with_column(column, text)
