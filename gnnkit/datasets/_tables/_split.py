"""Which rows are for training, validation and testing: as the table says, and drawn where it does not."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from gnnkit._errors import InputError
from gnnkit.graph import Data, Graph
from gnnkit.transforms import split_nodes

from . import _values
from ._leaks import Leaks
from ._names import fold, words
from ._table import Table, count, first, show

MASKS = ("train_mask", "val_mask", "test_mask")
_PARTS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), 1),
    **dict.fromkeys(("test", "testing", "holdout"), 2),
}
_LEFT_OUT, _UNKNOWN = -1, -2
_AFFIXES = {"is", "in", "for", "mask", "flag", "set", "data", "split", "row", "node", "id", "idx", "no"}


def _part(value: str) -> int:
    if fold(value) in _values.MISSING:
        return _LEFT_OUT
    return _PARTS.get(re.sub(r"[\W_]|(set|data)$", "", fold(value)), _UNKNOWN)


def _spells_a_split(table: Table, column: int) -> bool:
    if not table.is_text(column) or len(text := table.coded(column)[0]) > 50:
        return False
    parts = set(map(_part, text.to_pylist())) - {_LEFT_OUT}
    return 0 in parts and len(parts) > 1 and _UNKNOWN not in parts


def _flagged_part(table: Table, column: int) -> int | None:
    """The part whose rows a column such as is_train or test_mask marks."""
    rest = [word for word in words(table.names[column]) if word not in _AFFIXES]
    is_plain = len(words(table.names[column])) == 1 and rest != ["train"]  # "training" may be a course
    if len(rest) != 1 or rest[0] not in _PARTS or _values.switches(table, column) is None:
        return None
    return None if is_plain and table.named("train") is None else _PARTS[rest[0]]


def _is_named_split(name: str) -> bool:
    return "split" in words(name) and set(words(name)) <= _AFFIXES | set(_PARTS) | {"dataset"}


def describes_a_split(table: Table, column: int) -> bool:
    """Whether a column says how rows were split or dealt into folds, which is no fact about a node."""
    name = [word for word in words(table.names[column]) if word not in _AFFIXES and not word.isdecimal()]
    if name[-1:] in (["fold"], ["kfold"], ["cv"]) or _is_named_split(table.names[column]):
        return len(table.coded(column)[0]) <= 50
    return (
        _spells_a_split(table, column)
        or _flagged_part(table, column) in (0, 2)
        or fold(table.names[column]) in MASKS
    )


def flags(table: Table) -> list[int]:
    """The columns that each mark the rows of one part."""
    return [i for i in range(len(table.names)) if _flagged_part(table, i) is not None]


def find(table: Table, taken: Collection[int | None]) -> list[int]:
    """The column of the table's own split, or its columns of flags."""
    columns = [i for i in range(len(table.names)) if i not in taken and describes_a_split(table, i)]
    spelled = [i for i in columns if _spells_a_split(table, i)]
    if rivals := [i for i in spelled[1:] if (read(table, [i]) != read(table, spelled[:1])).any()]:
        raise InputError(
            f"{table.label}: {table.title(spelled[0])} and {table.title(rivals[0])} are different splits; "
            "choose one with split_column="
        )
    if not spelled and any(_flagged_part(table, i) is not None for i in columns):
        return [i for i in flags(table) if i not in taken]
    named = [i for i in columns if _is_named_split(table.names[i]) and len(_values.filled(table, i)[0]) > 1]
    return (spelled or named)[:1]


def read(table: Table, columns: list[int]) -> np.ndarray:
    """The part of each row, or -1."""
    if (marked := [_flagged_part(table, column) for column in columns])[0] is not None:
        # Rows that no column marks are in the one part that has no column.
        parts = np.full(len(table), 0 if 0 not in marked else 2 if 2 not in marked else _LEFT_OUT)
        for column, part in sorted(zip(columns, marked, strict=True), key=lambda pair: pair[1] or 0):
            parts[_values.switches(table, column)] = part
        return parts
    text, rows = table.coded(columns[0])
    parts = np.array([_part(name) for name in text.to_pylist()])[rows]
    if (row := first(parts == _UNKNOWN)) is not None:
        raise table.error(
            row,
            f"{table.title(columns[0])} has {show(text[rows[row]])}; expected train, val, test or an empty "
            "cell. If it is not the split, pass split_column=none",
        )
    return parts


def masks_of(parts: np.ndarray, labelled: np.ndarray) -> dict[str, Any]:
    return {name: torch.from_numpy((parts == part) & labelled) for part, name in enumerate(MASKS)}


def choose(
    table: Table, columns: list[int], labelled: np.ndarray, leaks: Leaks | None, seed: int, notes: list[str]
) -> dict[str, Any]:
    """The masks. A held-out part that has no labelled row is drawn from the training rows."""
    parts, drawn = np.zeros(len(table), np.int64), ["val", "test"]
    if columns:
        parts, title = read(table, columns), f"column{'s' * (len(columns) > 1)} {table.titles(columns)}"
        left = np.count_nonzero((parts == _LEFT_OUT) & labelled)
        rest = f", and leaves out {count(left, 'row')}" if left else ""
        notes.append(f"{table.label}: {title} gives {_sizes(parts[labelled])}{rest} (split_column=)")
        drawn = [
            name for part, name in enumerate(drawn, 1) if (parts > 0).any() and part not in parts[labelled]
        ]
    if leaks is None or not drawn:
        return masks_of(parts, labelled)
    own = parts[labelled]
    groups = np.arange(len(own)) if leaks.groups is None else leaks.groups
    y = np.full(groups.max(initial=-1) + 1, -1)
    y[groups[own == 0]] = leaks.labels[own == 0] * leaks.is_class
    shares: Any = {name: 0.2 * (name in drawn) for name in ("val", "test")}
    try:
        found = split_nodes(
            Data(Graph(torch.zeros(2, 0, dtype=torch.int64), len(y)), {"y": y}), seed=seed, **shares
        )
    except InputError as error:
        if columns:
            return masks_of(parts, labelled)
        raise InputError(f"{table.label}: cannot split the labelled rows (split_column=): {error}") from None
    parts[labelled] = np.where(own == 0, (found.val_mask + 2 * found.test_mask).numpy()[groups], own)
    origin = (
        f"took {' and '.join(drawn)} rows from train, which gives"
        if columns
        else "with no split_column=, drew"
    )
    kept = (
        ""
        if leaks.groups is None
        else f", keeping together the {leaks.groups_from}, each of which has one label"
    )
    notes.append(f"{table.label}: {origin} {_sizes(parts[labelled])}{kept} (seed=)")
    return masks_of(parts, labelled)


def _sizes(parts: np.ndarray) -> str:
    return "{:,} training, {:,} validation and {:,} test nodes".format(
        *(np.sum(parts == n) for n in range(3))
    )
