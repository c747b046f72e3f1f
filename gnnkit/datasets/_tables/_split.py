"""Which rows are for training, validation and testing: as the table says, and drawn where it does not."""

import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch

from gnnkit.base import InputError
from gnnkit.transforms import MASKS, draw_parts

from . import _values
from ._leaks import Leaks
from ._names import fold, words
from ._table import Table, count, first

_PARTS = {"train": 0, "training": 0, "test": 2, "testing": 2, "holdout": 2}
_PARTS |= dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), 1)
_LEFT_OUT, _UNKNOWN = -1, -2
_AFFIXES = {"is", "in", "for", "mask", "flag", "set", "data", "split", "row", "node", "id", "idx", "no"}
_AFFIXES |= {"dataset", "partition"}
Draw = Callable[[np.ndarray, list[int]], np.ndarray]


def _part(value: str) -> int:
    word = re.sub(r"[\W_]|^(public|private)|(set|data|mask)$", "", fold(value))
    is_left_out = fold(value) in _values.MISSING or word in ("unlabeled", "unlabelled", "unused")
    return _LEFT_OUT if is_left_out else _PARTS.get(word, _UNKNOWN)


def _spells_a_split(table: Table, column: int) -> bool:
    """Whether it has train and a held-out part, and hardly any other word."""
    if not table.is_text(column) or len(text := table.coded(column)[0]) > 50:
        return False
    parts = np.array([*map(_part, text.to_pylist())])
    return 0 in parts and parts.max() > 0 and (parts[table.coded(column)[1]] == _UNKNOWN).mean() < 0.3


def _is_named_split(name: str) -> bool:
    own = set(words(name))
    return bool(own & {"split", "partition"} or len(own & _PARTS.keys()) > 1) and own <= {*_AFFIXES, *_PARTS}


def flags(table: Table) -> dict[int, int]:
    """The columns such as is_train and test_mask, and the part whose rows each marks."""
    found = {}
    for column, name in enumerate(map(words, table.names)):
        rest = [word for word in name if word not in _AFFIXES]
        marked = _values.switches(table, column) if len(rest) == 1 and rest[0] in _PARTS else None
        if marked is not None and (name[1:] or table.named("train") is not None):  # "test" may be an exam
            found[column] = _UNKNOWN if rest == ["valid"] and marked.mean() > 0.5 else _PARTS[rest[0]]
    # Alone, or in most rows, a column such as is_valid means something else.
    is_split = {0, 2} & set(found.values())
    return {i: part for i, part in found.items() if (is_split and part >= 0) or fold(table.names[i]) in MASKS}


def columns_about(table: Table) -> list[int]:
    """The columns that say how rows were split or dealt into folds, which is no fact about a node."""
    found = set(flags(table))
    for column, name in enumerate(table.names):
        is_fold = re.fullmatch(r"(cv|k|outer|inner)?fold(id|no|num|number|idx|\d+)?|cv", "".join(words(name)))
        most = min(20, len(table) / 2) if is_fold else 50 if "split" in words(name) else 3
        is_named = (is_fold or _is_named_split(name)) and len(table.coded(column)[0]) <= most
        found |= {column} if is_named or _spells_a_split(table, column) else set()
    return sorted(found)


def find(table: Table, taken: Collection[int | None]) -> list[int]:
    """The column of the table's own split, or its columns of flags."""
    columns, marks = [i for i in columns_about(table) if i not in taken], flags(table)
    spelled = [i for i in columns if _spells_a_split(table, i)]
    for rival in spelled[1:]:
        if (_read(table, [rival]) != _read(table, spelled[:1])).any():
            both = f"{table.title(spelled[0])} and {table.title(rival)}"
            raise table.error(f"{both} are different splits; choose one with split_column=")
    named = [i for i in columns if _is_named_split(table.names[i]) and len(_values.filled(table, i)[0]) > 1]
    if not spelled and (marked := [i for i in columns if i in marks]):
        if len(marked) == 1 and not 0.3 <= (share := np.mean(_read(table, marked) == 0)) <= 0.95:
            doubt = f"as the split, {table.title(marked[0])} would put {share:.0%} of the rows in train"
            raise table.error(f"{doubt}; pass split_column={table.names[marked[0]]} or split_column=none")
        return marked
    return (spelled or named)[:1]


def _read(table: Table, columns: list[int]) -> np.ndarray:
    """The part of each row, or -1."""
    if marks := {column: part for column, part in flags(table).items() if column in columns}:
        # Rows that no column marks are in the one part that has no column.
        parts = np.full(len(table), next((part for part in (0, 2) if part not in marks.values()), _LEFT_OUT))
        for column in sorted(marks, key=marks.__getitem__):
            parts[_values.switches(table, column)] = marks[column]
        return parts
    text, rows = table.coded(columns[0])
    parts = np.array([_part(name) for name in text.to_pylist()])[rows]
    if (row := first(parts == _UNKNOWN)) is not None:
        fix = "; expected train, val, test or an empty cell. If it is not the split, pass split_column=none"
        raise table.bad_cell(columns[0], row, fix)
    return parts


def stated(table: Table, columns: list[int], labelled: np.ndarray, of: str) -> np.ndarray:
    """The part of each labelled row as the table has it, which with no `columns` is train. Others get -1."""
    parts = np.where(labelled, _read(table, columns) if columns else 0, _LEFT_OUT)
    if columns:
        left_out = np.count_nonzero(parts[labelled] == _LEFT_OUT)
        left = f", and leaves out {count(left_out, 'row')}" if left_out else ""
        title = f"column{'s' * (len(columns) > 1)} {table.titles(columns)}"
        table.say(f"{title} gives {sizes(parts, of)}{left}", "split_column")
    return parts


def hold_out(table: Table, parts: np.ndarray, draw: Draw | None, noun: str = "row") -> list[int]:
    """Fill each empty held-out part from the training rows, in place, and list those parts, test first.

    ``draw(rows, missing)`` gives the new part of each training row. With no `draw`, nothing is filled.
    """
    if not len(rows := np.flatnonzero(parts == 0)):
        raise table.error(f"no labelled {noun} is marked as train (split_column=)")
    if draw is None or not (missing := [part for part in (2, 1) if part not in parts]):
        return []
    parts[rows] = draw(rows, missing)
    return missing


def at_random(
    table: Table, classes: np.ndarray, groups: np.ndarray | None, missing: list[int], seed: int
) -> np.ndarray:
    """A part for each row. Each of the `missing` parts gets a fifth of them."""
    val, test = (0.2 * (part in missing) for part in (1, 2))
    try:
        return draw_parts(classes, groups, val, test, np.random.default_rng(seed))
    except InputError as error:
        raise table.error(f"cannot split the labelled rows (split_column=): {error}") from None


def choose(
    table: Table, columns: list[int], labelled: np.ndarray, leaks: Leaks | None, seed: int, of: str
) -> Any:
    """The masks for training. `of` is "node" or "graph"."""
    parts = stated(table, columns, labelled, f"{of}s")

    def draw(rows: np.ndarray, missing: list[int]) -> np.ndarray:
        assert leaks is not None
        own = parts[labelled] == 0
        groups = None if leaks.groups is None else leaks.groups[own]
        try:
            return at_random(table, leaks.labels[own] * leaks.is_class, groups, missing, seed)
        except InputError:
            if not columns:
                raise
            return parts[rows]  # the table's own split stands

    may_draw = leaks and (not columns or (_read(table, columns) > 0).any())
    drawn = hold_out(table, parts, draw if may_draw else None, "row" if of == "node" else of)
    if leaks and drawn:
        names = " and ".join(MASKS[part].removesuffix("_mask") for part in sorted(drawn))
        origin = (
            f"took {names} rows from train, which gives"
            if columns
            else "with no split_column=, split at random into"
        )
        kept = leaks.groups_from and f", keeping together the {leaks.groups_from}, each with one label"
        table.say(f"{origin} {sizes(parts, f'{of}s')}{kept}", "seed")
    return masks(parts)


def masks(parts: np.ndarray) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(parts == part) for part, name in enumerate(MASKS)}


def sizes(parts: np.ndarray, of: str) -> str:
    train, val, test = (np.sum(parts == n) for n in range(3))
    return f"{train:,} training, {val:,} validation and {test:,} test {of}"
