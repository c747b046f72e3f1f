"""Which links are for training, validation and testing: as the table says, by time, or at random."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from gnnkit.base import InputError, InputTypeError

from . import _dates, _split, _values
from ._names import words
from ._options import Options
from ._table import Table, count, first, matches

_VALIDATION, _TEST, _LEFT_OUT = 0.1, 0.2, 3
_UNIX_TIME = r"(9\d{8}|[12]\d{9})(\d{3})?"  # seconds or milliseconds, from 1998 to 2065


class Split(NamedTuple):
    parts: np.ndarray  # of each link: 0 for training, 1 for validation, 2 for testing or 3 for nothing
    how: str  # "column", "time" or "random"
    columns: list[int]


def choose(
    table: Table, link_of_row: np.ndarray, taken: Collection[int | None], options: Options, time_column: Any
) -> Split:
    """`link_of_row` is -1 for a row that is no link. A link that repeats is where its earliest row is."""
    named, when = options.column(table, "split_column"), _named_time(table, time_column)
    if named is not None and when is not None:
        raise InputError("split_column= and time_column= each decide the split; leave one out")
    for option, column in (("split_column", named), ("time_column", when)):
        if column is not None and column in taken:
            raise table.error(f"{option}= names {table.title(column)}, which gives the links; choose another")
    is_open = options.split_column is None and when is None
    own = [named] if named is not None else _split.find(table, taken) if is_open else []
    random = np.random.default_rng(options.seed)
    if own:
        marks = _split._read(table, own)
        parts = _least(np.where(marks < 0, _LEFT_OUT, marks), link_of_row).astype(np.int64)
        drawn = " and ".join(_draw(parts, random))
        origin = f"column{'s' * (len(own) > 1)} {table.titles(own)}"
        origin += f", with {drawn} links drawn from train," * bool(drawn)
        table.say(f"{origin} gives {_sizes(table, parts)}", "split_column")
        return Split(parts, "column", own)
    if time_column is None:
        when = _find_time(table, [i for i in table.all if i not in taken])
    if when is not None:
        return Split(_by_time(table, when, link_of_row), "time", [when])
    _draw(parts := np.zeros(link_of_row.max() + 1, np.int64), random)
    table.say(f"with no time column, drew {_sizes(table, parts)} at random", "time_column")
    return Split(parts, "random", [])


def _least(values: np.ndarray, link_of_row: np.ndarray) -> np.ndarray:
    least, is_link = np.full(link_of_row.max() + 1, np.inf), link_of_row >= 0
    np.minimum.at(least, link_of_row[is_link], values[is_link].astype(np.float64))
    return least


def _draw(parts: np.ndarray, random: np.random.Generator) -> list[str]:
    """Fill each held-out part that is empty with training links, and give their names."""
    pool, drawn, total = random.permutation(np.flatnonzero(parts == 0)), [], np.sum(parts != _LEFT_OUT)
    for part, share, name in ((2, _TEST, "test"), (1, _VALIDATION, "validation")):
        if part not in parts:
            size = max(1, min(round(share * total), len(pool) // 4))
            parts[pool[:size]], pool = part, pool[size:]
            drawn.append(name)
    return drawn


def _sizes(table: Table, parts: np.ndarray) -> str:
    train, val, test, left = np.bincount(parts, minlength=4)
    sizes = f"{train:,} training, {val:,} validation and {test:,} test links"
    if not (train and val and test):
        raise table.error(f"the split has {sizes}; each part needs some, so add rows or change split_column=")
    return sizes + f", and leaves out {count(left, 'link')}" * bool(left)


def _named_time(table: Table, key: Any) -> int | None:
    if key is None or key is False or (key == "none" and table.named("none") is None):
        return None
    if key is True or not isinstance(key, str | int):
        raise InputTypeError(f"time_column= is {key!r}; expected a name, a position or 'none'")
    return table.find("time_column", key)


def _find_time(table: Table, columns: list[int]) -> int | None:
    def is_time(column: int) -> bool:
        if not len(_values.filled(table, column)[0]):
            return False
        if not table.has_header and matches(table.text(column)[:1000], _UNIX_TIME).all():
            return True
        return _dates.holds_dates(table, column)

    def counts_steps(column: int) -> bool:  # a watch_time or a day_of_week does not
        name = words(table.names[column])
        is_named = bool(name) and all(map(_dates.is_named_like_time, name))
        return is_named and _values.kind_of(table, column) == "number"

    found = [*filter(is_time, columns)] or [*filter(counts_steps, columns)]
    if len(found) > 1:
        fix = f"choose one, as in time_column={table.names[found[0]]}, or pass time_column=none"
        raise table.error(f"columns {table.titles(found)} could each be the time of a link; {fix}")
    return found[0] if found else None


def _by_time(table: Table, column: int, link_of_row: np.ndarray) -> np.ndarray:
    moments, title = _dates.moments(table, column), table.title(column)
    fix = "pass time_column=none for a random split"
    if (row := first(~np.isfinite(moments.seconds) & (link_of_row >= 0))) is not None:
        raise table.error(f"{title} has no time; fill it in, remove the row or {fix}", row)
    distinct, counts = np.unique(times := _least(moments.seconds, link_of_row), return_counts=True)
    if len(distinct) < 3:
        cause = f"{title} gives the links {count(len(distinct), 'distinct time')}"
        raise table.error(f"{cause}, but a split by time needs three; {fix}")
    # The cuts fall between two times, as near to the usual shares as leaves each part some links.
    before = (counts.cumsum() - counts) / len(times)
    test = 2 + int(np.abs(before[2:] - (1 - _TEST)).argmin())
    val = 1 + int(np.abs(before[1:test] - (before[test] - _VALIDATION)).argmin())
    parts = np.searchsorted(distinct[[val, test]], times, "right")
    starts = [_dates.spelled(float(distinct[cut]), moments.unit) for cut in (val, test)]
    cuts = f"validation from {starts[0]} and testing from {starts[1]}"
    table.say(f"split by the time in {title}, with {cuts}: {_sizes(table, parts)}", "time_column")
    return parts
