"""What would give the labels away: other labels, copies of the target, and cells that were overwritten."""

import re

import numpy as np
import pyarrow as pa

from .._tables import _dates, _leaks, _split
from .._tables._names import fold, words
from .._tables._table import Table
from ._database import Database
from ._dating import Asked
from ._labels import Roles
from ._schema import schema_fix

_OF_LABELS = re.compile(r"label|train|val|test|ask|predict|submi|score|quer|new|target")
_UPDATED = re.compile(r"last|latest|recent|updated?|modified|current")
OVERWRITTEN = "whose name suggests that it is updated later, which would leak the future"


def is_of_labels(name: str, table: Table, asked: Table, roles: Roles) -> bool:
    """Whether a table holds labels or predictions, whose rows describe the time after their dates."""
    own, theirs = ({fold(column) for column in one.names} for one in (table, asked))
    if {"id", "split"} <= own and not own.isdisjoint({"prediction", "prediction_0"}):
        return True
    target, time = (None if i is None else fold(asked.names[i]) for i in (roles.target, roles.time))
    has_id = bool(own & theirs - {fold(asked.names[i]) for i in roles.columns()})
    has_split, is_named = bool(_split.columns_about(table)), any(map(_OF_LABELS.match, words(name)))
    if own <= theirs | {"split"}:
        return has_id and (target in own or has_split or is_named)
    return has_id and time in own and (has_split or (is_named and target in own))


def check_other_labels(database: Database, asked: Asked, unsaid: list[str]) -> None:
    """Labels of another target look like any events, but for having the very ids and dates of these."""
    if asked.when is None:
        return
    for name in (name for name in unsaid if name in database.children(asked.entity)):
        entry, table = database.schema[name], database.tables[name]
        if len({entry["key"], *entry["links"]} - {None}) > 1 or database.own_date(name) is None:
            continue
        rows, seconds = database.links[name, next(iter(entry["links"]))][1], database.seconds(name)
        within = (seconds >= asked.when.min()) & (seconds <= asked.when.max())
        is_asked = np.isin((rows + 1j * seconds)[within], asked.rows + 1j * asked.when)
        if len(is_asked) >= 10 and is_asked.mean() > 0.9:
            cause = (
                "its rows have the ids and dates of the labels, so they may be labels that leak the future"
            )
            leave, keep = schema_fix(name), schema_fix(name, time=entry["time"])
            raise table.error(f"{cause}; {leave} if they are, or {keep} if they were known at that date", 0)


def is_overwritten(column: str) -> bool:
    return any(map(_UPDATED.fullmatch, words(column)))


def overwritten_dates(database: Database, period: dict[str, np.ndarray]) -> dict[str, set[int]]:
    """Dates such as last_login. Hiding one that is after the label would itself reveal a later login."""
    found = {}
    for name, table in database.tables.items():
        rows, seconds = np.flatnonzero(period[name]), database.seconds(name)
        taken, known = database.keys_of(name) | {database.own_date(name)}, table.take(rows)
        columns = [
            i
            for i in table.all
            if i not in taken and is_overwritten(table.names[i]) and _dates.holds_dates(known, i)
            if seconds is None or (database.times.read(name, table, i) >= seconds + _dates.DAY)[rows].any()
        ]
        if columns:
            table.say(f"left out {table.titles(columns)}, {OVERWRITTEN}; rename it to keep it", "schema")
        found[name] = set(columns)
    return found


def copies_of_target(
    database: Database, asked: Asked, train: np.ndarray, y: np.ndarray, target: str, unsaid: list[str]
) -> dict[str, set[int]]:
    """The columns that restate the target, in the rows of the training labels and in those next to them."""
    entity, rows, y = asked.entity, asked.rows[train], y[train]
    near = [(entity, rows)]
    for (child, _), (parent, own) in database.links.items():
        if child == entity and _is_constant(own[rows], y):
            near.append((parent, own[rows]))
        if parent == entity != child and np.bincount(own[own >= 0]).max(initial=0) == 1:
            only = np.full(len(database.tables[entity]), -1)
            only[own[own >= 0]] = np.flatnonzero(own >= 0)
            near.append((child, only[rows]))
        if parent == entity != child and child in unsaid and database.is_timeless(child, entity):
            _check_presence(database.tables[child], child, rows, np.isin(rows, own), y)
    found: dict[str, set[int]] = {name: set() for name in database.tables}
    for name, own in near:
        distinct, firsts = np.unique(own, return_index=True)
        table = database.tables[name].take(distinct[distinct >= 0])
        if len(table):
            free = [i for i in table.all if i not in database.keys_of(name)]
            found[name] |= _restating(table, free, target, y[firsts[distinct >= 0]])
    for name, table in database.tables.items():
        # In a history that is not the labels themselves, a column of that name is an earlier value.
        if database.is_timeless(name, entity) or table.names == asked.names:
            found[name] |= {i for i in table.all if fold(table.names[i]) == fold(target)}
        if columns := sorted(found[name] - database.keys_of(name)):
            table.say(f"left out {table.titles(columns)}, holding {_leaks.RESTATES}", "schema")
    return found


def _restating(table: Table, columns: list[int], target: str, y: np.ndarray) -> set[int]:
    leaks = _leaks.Leaks(table, target, y, np.ones(len(y), bool))
    leaks.inspect(columns, None)
    return {column for column, found in leaks.columns.items() if found == _leaks.RESTATES}


def _check_presence(table: Table, name: str, rows: np.ndarray, has_row: np.ndarray, y: np.ndarray) -> None:
    """A list of those who left, with no dates, says who is going to leave."""
    firsts = np.unique(rows, return_index=True)[1]
    marks = Table(table.label, ["has a row"], [pa.array(has_row[firsts])], table.place, {})
    if y.dtype.kind == "i" and _restating(marks, [0], "", y[firsts]):
        cause = "its rows have no date, and having one of them gives the target away"
        raise table.error(f"{cause}; add their dates, or {schema_fix(name)}", 0)


def _is_constant(rows: np.ndarray, y: np.ndarray) -> bool:
    """Whether all the labels that refer to one row are alike."""
    order = rows.argsort(kind="stable")
    return not ((np.diff(rows[order]) == 0) & (np.diff(y[order]) != 0)).any()
