"""When each row came to be: by a date of its own, or else by the rows that it refers to."""

import re
from typing import Any

import numpy as np

from .._tables import _dates, _values
from .._tables._names import words
from .._tables._table import Table, count
from ._schema import Schema, column_named, mend, time_columns

_BIRTH = {"dob", "birth", "birthday", "birthdate", "born", "founded"}
_PLAIN = r"(created?|creation|event)?(at|on|date|datetime|time|timestamp|ts|dt)?"
_AFTERWARDS = re.compile(
    r"updat|modif|last|end|clos|cancel|ship|deliver|due|expir|return|resolv|delet|churn|paid|complet|finish"
    r"|approv|estimat|requir|until|refund"
)
Links = dict[tuple[str, str], tuple[str, np.ndarray]]  # by table and column: the parent, and its rows


class Times:
    """Reads columns of times on one scale, in seconds or in steps. `orders` has those of day and month."""

    def __init__(self, is_steps: bool | None, orders: dict[str, str]) -> None:
        self.is_steps, self.orders = is_steps, dict(orders)

    def read(self, name: str, table: Table, column: int) -> np.ndarray:
        if (key := ("moments", column)) not in table.memo:
            label = f"{name}.{table.names[column]}"
            seconds, unit, order = _dates.moments(
                table, column, "steps" if self.is_steps else None, self.orders.get(label)
            )
            if not np.isnan(seconds).all():
                self.is_steps = unit == "steps" if self.is_steps is None else self.is_steps
                if self.is_steps != (unit == "steps"):
                    kinds = ("plain numbers", "dates")[:: 1 if self.is_steps else -1]
                    rest = f", but other times are {kinds[0]} and not {kinds[1]}; write them alike"
                    raise table.bad_cell(column, int(np.isnan(seconds).argmin()), rest)
            self.orders |= {} if order is None else {label: order}
            table.memo[key] = seconds
        return table.memo[key]

    def columns(self, table: Table, taken: Any = ()) -> list[int]:
        """Those that hold times. Plain numbers do only under such a name, and where there are no dates."""
        free = [i for i in table.all if i not in taken]
        dated = [] if self.is_steps else [i for i in free if _dates.holds_dates(table, i)]
        if dated or self.is_steps is False:
            return dated
        named = [i for i in free if _dates.is_named_like_time(table.names[i])]
        return [i for i in named if _values.kind_of(table, i) == "number" and _values.are_numbers(table, i)]


def likeliest(name: str, table: Table, columns: list[int]) -> list[int]:
    """Of some columns of times, those that their names make the likeliest to say when a row came to be."""
    stems = {i: "".join(words(table.names[i])) for i in columns}
    thing = re.escape(re.sub("e?s$", "", "".join(words(name))))
    plain = [i for i in columns if re.fullmatch(f"({thing}e?d?)?{_PLAIN}", stems[i])]
    timed = [i for i in columns if not any(_AFTERWARDS.match(word) for word in words(table.names[i]))]
    return plain or timed or columns


def own_time(
    name: str, table: Table, times: Times, taken: Any, uses: list[tuple[np.ndarray, np.ndarray]]
) -> str | None:
    """`uses` has the rows that other rows or labels refer to, and when they do."""
    columns = [i for i in times.columns(table, taken) if _BIRTH.isdisjoint(words(table.names[i]))]

    def precedes_its_uses(column: int) -> bool:
        seconds = times.read(name, table, column)
        known = np.concatenate(
            [(seconds[rows] < when + _dates.DAY)[(rows >= 0) & np.isfinite(when)] for rows, when in uses]
        )
        is_later = any(_AFTERWARDS.match(word) for word in words(table.names[column]))
        return not len(known) or known.mean() > (0.99 if is_later else 0.5)

    found = likeliest(name, table, [*filter(precedes_its_uses, columns)] if uses else columns)
    rivals = [times.read(name, table, column) for column in found]
    if any(not np.array_equal(rivals[0], other, equal_nan=True) for other in rivals[1:]):
        cause = f"any of {table.titles(found)} could say when a row came to be"
        raise table.error(f"{cause}; {mend(name, time=table.names[found[0]])}, or name another there", 0)
    return table.names[found[0]] if found else None


def inherited(name: str, links: Links, known: dict[str, np.ndarray]) -> list[str]:
    """The links to rows that have times, with the one first that is the latest in most rows."""
    found = {
        column: _at(known[parent], rows)
        for (own, column), (parent, rows) in links.items()
        if own == name and parent in known
    }
    latest = np.fmax.reduce([*found.values()]) if found else None
    return sorted(found, key=lambda column: -np.count_nonzero(found[column] == latest))


def _at(seconds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.append(seconds, np.nan)[rows]


def row_times(
    name: str,
    tables: dict[str, Table],
    schema: Schema,
    links: Links,
    times: Times,
    above: tuple[str, ...] = (),
) -> Any:
    """Seconds for each row, or None for a table with no time. A row that lacks its first column has NaN."""
    table, found = tables[name], []
    for column in time_columns(schema[name]):
        position = column_named(table, column)
        if (
            link := next(
                (own for (t, c), own in links.items() if t == name and table.named(c) == position), None
            )
        ) is None:
            found.append(times.read(name, table, position))
            continue
        theirs = (
            None
            if link[0] in (*above, name)
            else row_times(link[0], tables, schema, links, times, (*above, name))
        )
        if theirs is None:
            raise table.error(
                f"its time is to come from {link[0]!r}, which has none; {mend(name, time=None)}"
            )
        found.append(_at(theirs, link[1]))
    if not found:
        return None
    if (unknown := np.isnan(found[0])).any() and not above:
        table.say(f"no label sees the {count(unknown.sum(), 'row')} with no time", "schema")
    return np.where(unknown, np.nan, np.fmax.reduce(found))
