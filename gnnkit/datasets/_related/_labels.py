"""The rows that are asked about: their times, their labels and their split."""

from typing import Any, NamedTuple

import numpy as np
import torch

from gnnkit.base import InputError
from gnnkit.transforms import MASKS, draw_parts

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
            return {"y": y, **(_split.choose(table, roles.split, labelled, None, 0) if roles.split else {})}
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
    _hold_out(table, parts, when, y.numpy() * (classes is not None), options.seed)
    if classes is not None and len(np.unique(own := y.numpy()[parts == 0])) == 1:
        cause = f"every training row has {show(classes[own[0]])} in {table.title(roles.target)}"
        raise table.error(f"{cause}; add earlier rows of another class, or a column of train, val and test")
    _describe(table, roles, parts, when, "steps" if encoder["is_steps"] else "dates")
    return {"y": y, **{name: torch.from_numpy(parts == part) for part, name in enumerate(MASKS)}}


def _hold_out(
    table: Table, parts: np.ndarray, when: np.ndarray | None, classes: np.ndarray, seed: int
) -> None:
    """Each held-out part that is empty takes a fifth of the training rows: the latest, if there are times."""
    rows, missing = np.flatnonzero(parts == 0), [part for part in (2, 1) if part not in parts]
    if not len(rows):
        raise table.error("no labelled row is marked as train (split_column=)")
    if when is None:
        try:
            val, test = (0.2 * (part in missing) for part in (1, 2))
            parts[rows] = draw_parts(
                classes[rows].astype(np.int64), None, val, test, np.random.default_rng(seed)
            )
        except InputError as error:
            raise table.error(f"cannot split the labelled rows (split_column=): {error}") from None
        return
    moments, sizes = np.unique(when[rows], return_counts=True)
    if len(moments) <= len(missing):
        cause = f"its training rows have {len(moments)} distinct time{'s' * (len(moments) > 1)}"
        raise table.error(f"{cause}, too few to split by; add a column of train, val and test")
    before, end = (np.cumsum(sizes) - sizes) / len(rows), len(moments)
    for done, part in enumerate(missing, 1):  # rows of one time stay together
        start = int(np.clip(np.abs(before - (1 - 0.2 * done)).argmin(), len(missing) - done + 1, end - 1))
        parts[rows[(when[rows] >= moments[start]) & (parts[rows] == 0)]], end = part, start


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
