"""The column to predict, and the split."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from gnnkit._errors import InputError

from . import _values
from ._names import fold
from ._table import Table, count, first, listing, show

MAX_CLASSES = 10_000
# Up to this many distinct whole numbers are taken for classes.
_FEW = 20
MASKS = ("train_mask", "val_mask", "test_mask")
_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}
_LEFT_OUT, _UNKNOWN = -1, -2
_REGRESSION_MEND = "pass task= as classification"


def _unlabelled(values: list[str]) -> list[str]:
    """The spellings of a missing label. "None" is a class, and so is NA among codes such as EU."""
    codes = sum(bool(re.fullmatch("[A-Z]{2}", value)) for value in values) > 1
    words = set(_values.MISSING) - {"none", "-", "."}
    return [value for value in values if fold(value) in words and not (codes and value == "NA")]


def fit(table: Table, column: int, task: str | None, notes: list[str]) -> tuple[str, list[str] | None]:
    """The task and the classes."""
    kind, title, chosen = _values.kind_of(table, column), table.title(column), task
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
    if chosen is None and (pair := _values.look_alikes(classes)):
        usual, odd = sorted((names.index(classes[i]) for i in pair), key=lambda i: -np.sum(rows == i))
        raise table.error(
            int((rows == odd).argmax()),
            f"{title} has {show(names[odd])} and elsewhere {show(names[usual])}; spell them alike, or "
            f"{_REGRESSION_MEND} to keep them apart",
        )
    if "-1" in classes and "0" in classes:
        notes.append(f"{table.label}: -1 is a class; leave a cell empty for no label (target=)")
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
        names, rows = _values.categories(table, column)
        places = _values.positions(names, classes)
        y = places[rows]
        labelled = y >= 0
        if others := [show(name) for name, place in zip(names, places, strict=True) if place < 0 and name]:
            spelled = f" (empty, or not a class: {listing(others)})"
    if not labelled.all():
        notes.append(
            f"{table.label}: no label in {count((~labelled).sum(), 'row')}{spelled}, to be predicted but not "
            "trained on or scored (target=)"
        )
    return torch.tensor(y), labelled


def _part(value: str) -> int:
    return _LEFT_OUT if fold(value) in _values.MISSING else _PARTS.get(fold(value), _UNKNOWN)


def spells_a_split(values: Iterable[str]) -> bool:
    """Whether `read_split` would find training rows and others in a column of these values."""
    parts = set()
    for part in map(_part, values):
        if part == _UNKNOWN:  # at once, since free text may have millions of values
            return False
        parts.add(part)
    return _PARTS["train"] in parts and len(parts - {_LEFT_OUT}) > 1


def read_split(table: Table, column: int, labelled: np.ndarray, notes: list[str]) -> dict[str, Any]:
    names, rows = _values.categories(table, column)
    parts = np.array([_part(name) for name in names])[rows]
    if (row := first(parts == _UNKNOWN)) is not None:
        raise table.error(
            row,
            f"{table.title(column)} has {show(names[rows[row]])}; expected train, val, test or an empty cell "
            "(split_column=)",
        )
    masks = {name: torch.from_numpy((parts == part) & labelled) for part, name in enumerate(MASKS)}
    left = np.count_nonzero((parts == _LEFT_OUT) & labelled)
    notes.append(
        f"{table.label}: {table.title(column)} gives {sizes(masks)}"
        + (f", and leaves out {count(left, 'row')}" if left else "")
        + " (split_column=)"
    )
    return masks


def sizes(masks: dict[str, Any]) -> str:
    return "{:,} training, {:,} validation and {:,} test nodes".format(*(int(masks[n].sum()) for n in MASKS))
