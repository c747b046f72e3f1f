"""The column to predict."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch

from gnnkit._errors import InputError

from . import _values
from ._names import fold
from ._options import Options
from ._table import Table, count, listing, show

MAX_CLASSES = 10_000
# Up to this many distinct whole numbers are taken for classes.
_FEW = 20
_REGRESSION_MEND = "pass task= as classification"


def _unlabelled(values: list[str]) -> list[str]:
    """The spellings of a missing label. "None" is a class, and so is NA among codes such as EU."""
    codes = sum(bool(re.fullmatch("[A-Z]{2}", value)) for value in values) > 1
    words = set(_values.MISSING) - {"none", "-", "."}
    return [value for value in values if fold(value) in words and not (codes and value == "NA")]


def fit(table: Table, column: int, options: Options, notes: list[str]) -> tuple[str, list[str] | None]:
    """The task and the classes."""
    kind, title, task = _values.kind_of(table, column), table.title(column), options.task
    if kind == "empty":
        raise InputError(f"{table.label}: {title} has no labels to learn from; check target=")
    why = "as asked" if task else "as it is not numeric"
    if task is None and kind == "number":
        distinct = np.unique(_values.numbers(table, column, _REGRESSION_MEND, notes), return_counts=True)
        values, times = (part[~np.isnan(distinct[0])] for part in distinct)
        whole = bool((values == values.round()).all())
        # Many classes are still classes when they are numbered without gaps from 0 or 1.
        numbered = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values) <= times.sum() / 20
        few = len(values) <= 2 or (len(values) <= _FEW and len(values) * 2 <= times.sum())
        task = "classification" if whole and (few or (numbered and len(values) <= 200)) else "regression"
        why = f"as it holds {count(len(values), 'distinct whole number' if whole else 'distinct number')}"
    task = task or "classification"
    notes.append(f"{table.label}: predicting {title} is {task}, {why} (task=)")
    if task == "regression":
        return task, None
    names, rows = _values.categories(table, column)
    classes = _values.in_order(list(set(names) - set(_unlabelled(names))))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{table.label}: {title} has {count(len(classes), 'distinct label')}, but classification needs "
            f"2 to {MAX_CLASSES:,}; check target= and task="
        )
    if options.task is None and (pair := _values.look_alikes(classes)):
        usual, odd = sorted((names.index(classes[i]) for i in pair), key=lambda i: -np.sum(rows == i))
        raise table.error(
            int((rows == odd).argmax()),
            f"{title} has {show(names[odd])} and elsewhere {show(names[usual])}; spell them alike, or "
            f"{_REGRESSION_MEND} to keep them apart",
        )
    minus, zero, two = ({name, f"{name}.0"} & set(classes) for name in ("-1", "0", "-2"))
    if options.task is None and minus and zero and not two:
        raise table.error(
            int((rows == names.index(min(minus))).argmax()),
            f"{title} has -1 beside classes from 0; pass unlabelled=-1 if it means no label, or "
            "task=classification if it is a class",
        )
    return task, classes


def encode(table: Table, column: int, classes: list[str] | None, notes: list[str]) -> tuple[Any, np.ndarray]:
    """The labels, and which rows have one."""
    spelled = ""
    if classes is None:
        y = _values.numbers(table, column, _REGRESSION_MEND, notes)
        labelled = ~np.isnan(y)
        # Values far from 0, such as times, differ in digits that float32 does not have.
        rounding = np.abs(y.astype(np.float32) - y)[labelled]
        if not labelled.any() or rounding.max() <= 1e-4 * (y[labelled].std() or np.inf):
            y = y.astype(np.float32)
    else:
        y, unknown = _values.positions(table, column, classes)
        labelled = y >= 0
        if others := [show(name) for name in unknown if name]:
            spelled = f" (empty, or not a class: {listing(others)})"
    if not labelled.all():
        notes.append(
            f"{table.label}: no label in {count((~labelled).sum(), 'row')}{spelled}, to be predicted but not "
            "trained on or scored (target=)"
        )
    return torch.tensor(y), labelled


def blank(table: Table, column: int, value: str | None) -> None:
    """Empty the cells that hold the value which stands for no label."""
    if value is not None:
        table.set(
            column, pc.if_else(_values.positions(table, column, [value])[0] == 0, "", table.text(column))
        )
