"""The rows that are asked about: their times, their labels and their split."""

from typing import Any, NamedTuple

import numpy as np

from gnnkit.base import InputError

from .._tables import _dates, _split, _target
from .._tables._options import Options
from .._tables._table import Table, first, show
from ._dating import candidates, likeliest, unread
from ._times import Times, offsets_of

LABELS = "(labels)"  # their name among the tables


class Roles(NamedTuple):
    target: int | None
    time: int | None
    split: list[int]

    def columns(self) -> list[int]:
        return [i for i in (self.target, self.time, *self.split) if i is not None]


def roles_in(name: str, table: Table, options: Options, times: Times, taken: list[int]) -> Roles:
    """`taken` columns hold ids."""
    encoder, target = options.encoder, options.column(table, "target")
    if not len(table):
        raise InputError(f"{table.label} has a header but no rows")
    if target is None and not encoder:
        raise InputError(f"say which column of {table.label} to predict, with target=COLUMN")
    if target in taken:
        raise table.error(f"target= names {table.title(target or 0)}, which holds ids; choose another")
    time, split = None if options.time_column == "none" else options.column(table, "time_column"), []
    if time is None and options.time_column != "none" and not (encoder and encoder["time_column"] is None):
        others = {i for i in (*taken, target) if i is not None}
        found = likeliest(name, table, candidates(name, table, times, others), True)
        if not found and (column := unread(name, table, others, True)) is not None:
            fix = "write it as in 2024-01-31, name it with time_column= if it counts steps, or pass"
            raise table.bad_cell(column, 0, f", which is not a date; {fix} time_column=none")
        if len(found) > 1:
            raise table.error(f"any of {table.titles(found)} could be the time; choose one with time_column=")
        if not found and encoder:
            raise table.error(f"there is no column of dates, such as {encoder['time_column']!r}; add one")
        time = next(iter(found), None)
    if options.split_column is None and not encoder:
        split = _split.find(table, [*taken, target, time])
    elif (column := options.column(table, "split_column")) is not None:
        split = marks if column in (marks := list(_split.flags(table))) else [column]
    return Roles(target, time, split)


def seed_times(name: str, table: Table, roles: Roles, times: Times) -> np.ndarray | None:
    if roles.time is None:
        table.say("the rows have no time, so each may see every other row", "time_column")
        return None
    if (row := first(np.isnan(seconds := times.read(name, table, roles.time)))) is not None:
        raise table.error(f"{table.title(roles.time)} has no time; fill it in or remove the row", row)
    times.are_labels_local = offsets_of(table, roles.time) is None
    table.say(f"each row sees only what came before its {table.title(roles.time)}", "time_column")
    return seconds


def answers(
    table: Table, roles: Roles, when: np.ndarray | None, options: Options, encoder: dict[str, Any]
) -> Any:
    """`y` and the masks, as far as the table has them. A new encoder is told the task."""
    if roles.target is None:
        return {}
    if (unlabelled := options.unlabelled or encoder.get("unlabelled")) is not None:
        table = _target.blanked(table, roles.target, unlabelled)
    if options.encoder:
        try:
            y, labelled = _target.encode(table, roles.target, encoder["classes"])
            masks = _split.masks(_split.stated(table, roles.split, labelled, "nodes")) if roles.split else {}
            return {"y": y, **masks}
        except InputError as error:  # predicting needs neither
            table.notes[f"left out the labels: {error}"] = "target"
            return {}
    task, classes = _target.fit(table, roles.target, options.task)
    y, labelled = _target.encode(table, roles.target, classes)
    columns = {
        "target": roles.target,
        "time_column": roles.time,
        "split_column": next(iter(roles.split), None),
    }
    names = {role: None if i is None else table.names[i] for role, i in columns.items()}
    encoder |= {"task": task, "classes": classes, "unlabelled": unlabelled, **names}
    parts = np.where(labelled, _split._read(table, roles.split) if roles.split else 0, -1)

    def draw(rows: np.ndarray, missing: list[int]) -> np.ndarray:
        if when is not None:
            return _latest(table, when[rows], missing)
        strata = (y.numpy()[rows] * (classes is not None)).astype(np.int64)
        return _split.at_random(table, strata, None, missing, options.seed)

    _split.hold_out(table, parts, draw)
    if classes is not None and len(np.unique(own := y.numpy()[parts == 0])) == 1:
        cause = f"every training row has {show(classes[own[0]])} in {table.title(roles.target)}"
        raise table.error(f"{cause}; add earlier rows of another class, or a column of train, val and test")
    _describe(table, roles, parts, when, "steps" if encoder["is_steps"] else "dates")
    return {"y": y, **_split.masks(parts)}


def _latest(table: Table, when: np.ndarray, missing: list[int]) -> np.ndarray:
    """A part for each training row. Each of the `missing` parts takes the latest fifth that is left."""
    moments, sizes = np.unique(when, return_counts=True)
    if len(moments) <= len(missing):
        dates = "all have the same date" if len(moments) == 1 else f"have only {len(moments)} dates"
        cause = f"the labels to split {dates}, so they cannot be split by time"
        raise table.error(f"{cause}; add a column of train, val and test")
    before, end, parts = (np.cumsum(sizes) - sizes) / len(when), len(moments), np.zeros(len(when), np.int64)
    for done, part in enumerate(missing, 1):  # rows of one time stay together
        start = int(np.clip(np.abs(before - (1 - 0.2 * done)).argmin(), len(missing) - done + 1, end - 1))
        parts[(when >= moments[start]) & (parts == 0)], end = part, start
    return parts


def _describe(table: Table, roles: Roles, parts: np.ndarray, when: np.ndarray | None, unit: str) -> None:
    said = []
    for part, name in enumerate(("training", "validation", "test")):
        said.append(f"{np.count_nonzero(parts == part):,} {name} rows")
        if when is not None:
            said[-1] += " from " + " to ".join(
                _dates.spelled(end(when[parts == part]), unit) for end in (np.min, np.max)
            )
    origin = "a random split" if when is None else "a split by time"
    origin = table.title(roles.split[0]) if roles.split else origin
    table.say(f"{origin} gives {', '.join(said)}", "split_column")
    if when is not None and when[parts == 0].max() > when[parts == 2].min():
        table.say(
            "some training rows are later than test rows, so the test score may be optimistic",
            "split_column",
        )
