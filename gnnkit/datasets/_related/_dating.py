"""Inferring each table's time. A row that is seen too early leaks, so doubt makes it late, or an error."""

import re
from typing import NamedTuple

import numpy as np

from .._tables import _dates, _values
from .._tables._names import fold, words
from .._tables._table import Table
from ._database import Database
from ._schema import column_named, schema_fix
from ._times import Times, taken_at

_BIRTH = re.compile(r"^(dob|born|founded)$|birth")
_PLAIN = r"(created?|creation|event)?(at|on|date|datetime|time|timestamp|ts|dt)?"
_AFTERWARDS = re.compile(
    r"updat|modif|last|end|clos|cancel|ship|deliver|due|expir|return|resolv|delet|churn|paid|complet|finish"
    r"|approv|estimat|requir|until|refund"
)
_EVENT = r"(created?|event|transaction|trans|txn?|payment|order|unix|epoch|time|date)?"
_CLOCK = r"(at|on|date|datetime|time|timestamp|ts|dt|step|day|epoch|created)(no|number|index|id)?"
_PERIOD = r"(year|quarter|month|yearmonth|week|period|time|day|step)(no|number|index|id)?"
_DATE_WORDS = {"date", "datetime", "timestamp", "ts", "dt"}
Uses = list[tuple[np.ndarray, np.ndarray]]  # the rows that other rows or labels refer to, and when they do


class Asked(NamedTuple):
    """The labels' table, their rows in it, their times, the name of that column, and all their columns."""

    entity: str
    rows: np.ndarray
    when: np.ndarray | None
    column: str | None
    names: list[str]


def _thing(name: str) -> str:
    return re.escape(re.sub("e?s$", "", "".join(words(name))))


def _is_birthday(column: str) -> bool:
    return any(map(_BIRTH.search, words(column)))


def _afterwards(name: str) -> set[str]:
    return {match[0] for word in words(name) if (match := _AFTERWARDS.match(word))}


def _plainness(name: str, column: str) -> int:
    """2 for a name like date, created_at or order_date in orders; 1 for one like shipped_at in shipments."""
    if re.fullmatch(f"({_thing(name)}e?d?)?{_PLAIN}", "".join(words(column))):
        return 2
    return int(set() < _afterwards(column) <= _afterwards(re.sub("(?i)pay", "paid", name)))


def _names_a_moment(name: str, column: str) -> bool:
    """Plain numbers are times under a name such as step, but not under hour_of_day or response_time."""
    return bool(re.fullmatch(f"({_thing(name)})?{_EVENT}{_CLOCK}", "".join(words(column))))


def candidates(name: str, table: Table, times: Times, taken: set[int], also: str | None = None) -> list[int]:
    """The columns that could say when a row was created. Plain numbers may also be named `also`."""
    free = [i for i in table.all if i not in taken and not _is_birthday(table.names[i])]
    dated = [i for i in free if _dates.holds_dates(table, i)]
    if times.is_steps is False or (
        times.is_steps is None and any(_plainness(name, table.names[i]) for i in dated)
    ):
        return dated
    numbers = [
        i
        for i in free
        if i not in dated and _values.kind_of(table.top(), i) == "number" and _values.are_numbers(table, i)
    ]
    steps = [i for i in numbers if also is not None and fold(table.names[i]) == fold(also)]
    steps = steps or [i for i in numbers if _names_a_moment(name, table.names[i])]
    return steps if times.is_steps else dated + steps


def likeliest(name: str, table: Table, columns: list[int], is_strict: bool = False) -> list[int]:
    """Of some columns of times, those that their names make the likeliest to say when a row was created.

    With `is_strict` it is not enough that the others are named for something later.
    """
    ranks = {
        i: (_plainness(name, own), not _afterwards(own) and (not is_strict or _names_a_moment(name, own)))
        for i in columns
        for own in [table.names[i]]
    }
    return [i for i in columns if ranks[i] == max(ranks.values())]


def unread(name: str, table: Table, taken: set[int], periods: bool) -> int | None:
    """A column that is named like a date, or with `periods` also like year or step, and holds none."""
    for column in (i for i in table.all if i not in taken and not _is_birthday(table.names[i])):
        own = words(table.names[column])
        is_named = not _DATE_WORDS.isdisjoint(own) or own[-1:] == ["at"] or own == ["created"]
        is_named |= len(own) == 2 and own[0].endswith("ed") and own[1] == "on"
        is_named |= periods and bool(re.fullmatch(f"({_thing(name)})?{_EVENT}{_PERIOD}", "".join(own)))
        if is_named and _values.kind_of(table, column) not in ("empty", "boolean"):
            return column
    return None


def find_times(database: Database, asked: Asked) -> None:
    """Give the schema the times that it lacks."""
    schema, times = database.schema, database.times
    open_ = [name for name in schema if "time" not in schema[name]]
    if times.is_steps is None and any(
        _dates.holds_dates(table, i) for table in database.tables.values() for i in table.all
    ):
        times.is_steps = False
    dated = set()
    while waiting := [name for name in open_ if "time" not in schema[name]]:  # those that refer to it first
        name = min(waiting, key=lambda own: len(database.children(own).intersection(waiting)))
        columns = candidates(name, database.tables[name], times, database.keys_of(name), asked.column)
        dated |= {name} if columns else set()
        schema[name]["time"] = _own_time(database, name, columns, asked)
    waiting = list(open_)
    while waiting:  # parents first
        waiting.remove(name := min(waiting, key=lambda own: len(database.parents(own).intersection(waiting))))
        _add_parents(database, name, name == asked.entity)
        if asked.when is not None and database.own_date(name) is None:
            _check_undated(database, name, asked.entity, name in dated)


def _own_time(database: Database, name: str, columns: list[int], asked: Asked) -> str | None:
    table, times = database.tables[name], database.times
    uses: Uses = [(asked.rows, asked.when)] if name == asked.entity and asked.when is not None else []
    for (child, _), (parent, rows) in database.links.items():
        if parent == name != child and (column := database.own_date(child)) is not None:
            uses.append((rows, times.read(child, database.tables[child], column)))
    used = np.concatenate([np.zeros(0, np.int64), *(rows[rows >= 0] for rows, _ in uses)])
    # What one row refers to, as an order does to its refund, is an event and may well come later.
    is_event = name != asked.entity and len(used) < 1.5 * np.count_nonzero(np.bincount(used))

    def precedes_its_uses(column: int) -> bool:
        seconds, slack = times.read(name, table, column), 1 if times.is_steps else _dates.DAY
        known = [
            (taken_at(seconds, rows) < when + slack)[(rows >= 0) & np.isfinite(when)] for rows, when in uses
        ]
        shares = np.concatenate([np.zeros(0, bool), *known])
        return not len(shares) or shares.mean() > (0.99 if _afterwards(table.names[column]) else 0.5)

    kept = [i for i in columns if _plainness(name, table.names[i]) or precedes_its_uses(i)]
    found = likeliest(name, table, kept or (columns if is_event else []))
    if columns and not found:
        cause = "as the rows or labels that refer to it come earlier"
        table.say(f"did not use {table.titles(columns)} as the rows' time, {cause}", "schema")
    is_mixed = len({_dates.holds_dates(table, column) for column in found}) > 1  # dates, and plain numbers
    rivals = [] if is_mixed else [times.read(name, table, column) for column in found]
    if is_mixed or any(not np.array_equal(rivals[0], other, equal_nan=True) for other in rivals[1:]):
        cause = f"any of {table.titles(found)} could say when a row was created"
        raise table.error(
            f"{cause}; {schema_fix(name, time=table.names[found[0]])}, or name another there", 0
        )
    return table.names[found[0]] if found else None


def _add_parents(database: Database, name: str, is_entity: bool) -> None:
    """A row with no date takes its parents' times. So does one whose date is of something earlier."""
    entry, table = database.schema[name], database.tables[name]
    # Of two tables that refer to each other, as customers and their orders may, the smaller is the parent.
    below = {own for own in database.children(name) if len(database.tables[own]) > len(table)}
    theirs = {
        column: taken_at(seconds, rows)
        for (own, column), (parent, rows) in database.links.items()
        if own == name != parent and parent not in below
        if (seconds := database.seconds(parent)) is not None
    }
    if not theirs:
        return
    if (own := entry["time"]) is None:
        latest = np.fmax.reduce([*theirs.values()])
        columns = sorted(theirs, key=lambda column: -np.count_nonzero(theirs[column] == latest))
    elif is_entity or _plainness(name, own):
        return
    else:
        seconds = database.times.read(name, table, column_named(table, own))
        # If only some rows had the link, holding those back would tell that they are going to have it.
        columns = [own] + [
            column
            for column, later in theirs.items()
            if (database.links[name, column][1] >= 0).all() and (seconds + _dates.DAY <= later).mean() > 0.5
        ]
    entry["time"] = columns[0] if len(columns) == 1 else columns


def _check_undated(database: Database, name: str, entity: str, has_dates: bool) -> None:
    """Say what labels see of a table with no date of its own, and stop if it seems to have one."""
    table, source = database.tables[name], database.time_source(name)
    is_history = name in database.children(entity) and source in (None, entity)
    taken = database.keys_of(name) | {i for i in table.all if has_dates and _dates.holds_dates(table, i)}
    if (column := unread(name, table, taken, is_history)) is not None and not (
        database.times.is_steps and _dates.holds_dates(table, column) and not is_history
    ):
        form = "a number, like the labels' times" if database.times.is_steps else "a date like 2024-01-31"
        row = int((~_values.among(table.text(column), _values.MISSING)).argmax())
        rest = f", which is not {form}, so labels would see later rows; convert it, or if it is not the "
        raise table.bad_cell(
            column, row, f"{rest}row's time, {schema_fix(name, time=database.schema[name]['time'])}"
        )
    if source is not None:
        table.say(f"its rows have no date, so each is seen as soon as its row of {source!r} is", "schema")
    elif name != entity and database.schema[name]["links"]:
        table.say("its rows have no time, so every label sees all of them", "schema")
