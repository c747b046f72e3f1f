"""Cells as moments in time, in seconds since 1970 (UTC). A date with no time of day is its midnight."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from . import _values
from ._names import words
from ._table import Table, count, show

DAY, ORDERS = 86_400.0, ("dmy", "mdy")
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first"}
_NUMERIC = r"^(?P<a>\d{1,4})(?P<mark>[-/.])(?P<b>\d{1,2})[-/.](?P<c>\d{1,4}),?(?P<rest>$|[T ].*)"
# What goes before a year. The first that fits counts.
_CENTURIES = {r"\d{4}": "", r"0\d\d": "0", r"69|[7-9]\d": "19", r"\d\d": "20", r"\d": "200"}
_NAMED_MONTH = r"^(\D*\d\d?\D*\pL{3}\D*[ -])"  # what goes before the year in 13 Jan 70
_EARLY = r"^(|\D*\d\d?\D+)00(\d\d)"  # a year such as 0020, first or after the day and the month's name
_2000_YEARS = 5 * 146_097 * DAY  # the calendar repeats every 400
_PLAUSIBLE = np.array(["0100-01-01", "9999-01-01"], "M8[s]").astype(float)
_WHEN = set("date time timestamp datetime ts dt day step timestep unixtime epoch created".split())
# Counts of these per second, since 1970, are dates between 1973 and 2286.
_UNIX, _UNITS = (1e8, 1e10), {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_SPREADSHEET_1970 = 25_569


class Moments(NamedTuple):
    seconds: np.ndarray  # float64 for each row, and NaN where there is none
    unit: str  # "dates", a key of `_UNITS`, "YYYYMMDD", "spreadsheet days", or "steps" for no calendar
    order: str | None = None  # of day and month, if the cells needed one


def is_named_like_time(name: str) -> bool:
    own = words(name)
    return not _WHEN.isdisjoint(own) or (len(own) > 1 and own[-1] in ("at", "on"))


def holds_dates(table: Table, column: int) -> bool:
    """Whether most cells are dates, or numbers that spell dates under a name such as timestamp."""
    if (kind := _values.kind_of(table, column)) == "number":
        is_named = is_named_like_time(table.names[column])
        return is_named and _values.are_numbers(table, column) and unit_of(table, column) != "steps"
    if not table.is_text(column):
        return kind == "date" and not pa.types.is_time(table.columns[column].type)
    text, times = _values.filled(table, column)
    return bool(2 * times[_values.are_dates(text)].sum() > times.sum())


def moments(table: Table, column: int, unit: str | None = None, order: str | None = None) -> Moments:
    """`unit` and `order` are those of an earlier file. They count where this one does not show its own."""
    values = table.columns[column]
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return Moments(_seconds(values.to_pandas()), "dates")
    if _values.kind_of(table, column) != "number":
        return _spelled(table, column, order)
    numbers = _values.numbers(table, column, "check that it is the column of times")
    unit = unit if unit == "steps" else unit_of(table, column)
    if unit == "YYYYMMDD":
        return Moments(_checked(table, column, _compact(numbers), np.isnan(numbers)), unit)
    if unit == "spreadsheet days":
        return Moments((numbers - _SPREADSHEET_1970) * DAY, unit)
    return Moments(numbers / _UNITS.get(unit, 1), unit)


def without_placeholders(table: Table, column: int, seconds: np.ndarray) -> np.ndarray:
    """NaN for the likes of 0001-01-01 and 9999-12-31, which as a feature would dwarf every real date."""
    if (is_placeholder := (seconds < _PLAUSIBLE[0]) | (seconds >= _PLAUSIBLE[1])).any():
        found = f"{count(is_placeholder.sum(), 'date')} before the year 100 or after 9998"
        table.say(f"{table.title(column)} has {found}, taken as missing", "ignore")
    return np.where(is_placeholder, np.nan, seconds)


def spelled(seconds: float, unit: str = "dates") -> str:
    """A moment as a message shows it."""
    if unit == "steps":
        return f"{seconds:.15g}"
    return str(np.datetime64(round(seconds), "s")).removesuffix("T00:00:00").replace("T", " ")


def unit_of(table: Table, column: int) -> str:
    numbers = _values.numbers(table, column, "check that it is the column of times")
    if not len(numbers := numbers[~np.isnan(numbers)]):
        return "steps"
    middle, digits = float(np.median(numbers)), numbers[:1000]
    if 1e7 < middle < 3e7 and np.isnan(_compact(digits)).mean() < 0.2:
        return "YYYYMMDD"
    if "date" in words(table.names[column]) and numbers.min() > 10_000 and numbers.max() < 80_000:
        return "spreadsheet days"
    return next((name for name, n in _UNITS.items() if _UNIX[0] <= middle / n < _UNIX[1]), "steps")


def _seconds(values: Any, form: str | None = None) -> np.ndarray:
    found = pd.DatetimeIndex(pd.to_datetime(values, format=form, utc=True, errors="coerce"))
    return (found.tz_localize(None).to_numpy("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _compact(numbers: np.ndarray) -> np.ndarray:
    distinct, rows = np.unique(numbers, return_inverse=True)
    return _seconds([f"{number:.15g}" for number in distinct], "%Y%m%d")[rows]


def _checked(table: Table, column: int, seconds: np.ndarray, missing: np.ndarray) -> np.ndarray:
    if (bad := np.isnan(seconds) & ~missing).any():
        raise table.bad_cell(column, int(bad.argmax()), ", which is not a date; write it as in 2024-01-31")
    return seconds


def _spelled(table: Table, column: int, known: str | None) -> Moments:
    text, rows = table.coded(column)
    missing, order = _values.among(text, (*_values.MISSING, "nat", "0000-00-00")), None
    parts = pc.extract_regex(text, _NUMERIC)
    year_last = pc.less(pc.utf8_length(pc.struct_field(parts, "a")), 3).fill_null(False)
    if is_short := _values.matches(text, _NAMED_MONTH + r"\d\d(\D.*)?").any():
        for year in (r"69|[7-9]\d", r"\d\d"):  # the parser's own century depends on today's date
            pattern = rf"{_NAMED_MONTH}({year})($|\D.*)"
            text = pc.replace_substring_regex(text, pattern, rf"\1{_CENTURIES[year]}\2\3")
    if (
        is_short
        or pc.any(pc.and_(year_last, pc.less(pc.utf8_length(pc.struct_field(parts, "c")), 3))).as_py()
    ):
        table.say(f"{table.title(column)} has years of two digits, taken as 1969 to 2068", "date_order")
    if year_last.true_count:
        order = _order(table, column, parts, year_last, known)
        month_day = r"\2-\1" if order == "dmy" else r"\1-\2"
        for year, century in _CENTURIES.items():
            pattern = rf"^(\d\d?)[-/.](\d\d?)[-/.]({year}),?($|[T ].*)"
            text = pc.replace_substring_regex(text, pattern, rf"{century}\3-{month_day}\4")
    # The parser would take 1 Jan 0001 for 2001, and nanoseconds would limit it to the years 1677 to 2262.
    is_early = _values.matches(text, _EARLY + ".*")
    text = pc.replace_substring_regex(text, _EARLY, r"\120\2", max_replacements=1)
    text = pc.replace_substring_regex(text, r"(:\d\d\.\d{6})\d+", r"\1")
    is_date, cells = _values.are_dates(text), text.to_numpy(zero_copy_only=False)
    seconds = _seconds(np.where(is_date, cells, None), "ISO8601")
    if (others := np.isnan(seconds) & is_date).any():  # one at a time, and so far slower
        # Asked for 2024-13-01, the parser would take 13 for the day.
        others &= ~_values.matches(text, r"\d{4}[-/.](1[3-9]|[2-9]\d)[-/.].*")
        seconds[others] = _seconds(cells[others], "mixed")
    seconds[is_early] -= _2000_YEARS
    return Moments(_checked(table, column, seconds[rows], missing[rows]), "dates", order)


def _order(table: Table, column: int, parts: Any, year_last: Any, known: str | None) -> str | None:
    """Whether 01/02/2024 has the day or the month first: as asked or shown, or None if either will do."""
    text, rows = table.coded(column)
    a, b = (pc.if_else(year_last, pc.struct_field(parts, n), "0").cast(pa.int64()).to_numpy() for n in "ab")
    shown = {
        order: int(proof[rows].argmax())
        for order, proof in zip(ORDERS, (a > 12, b > 12), strict=True)
        if proof.any()
    }
    if (order := table.date_order) is not None:
        if (row := shown.get("mdy" if order == "dmy" else "dmy")) is not None:
            raise table.bad_cell(column, row, f", but date_order={order} puts the {_ORDER_NAMES[order]}")
        return order
    if len(shown) == 2:
        other = f"{show(text[rows[shown['dmy']]])} at {table.place(shown['dmy'])}"
        raise table.bad_cell(
            column, shown["mdy"], f", with the month first, but also {other}; write them alike"
        )
    is_dotted = pc.all(pc.equal(pc.struct_field(parts, "mark").filter(year_last), ".")).as_py()
    order = next(iter(shown), known or ("dmy" if is_dotted else None))
    if order is None and (a == b).all():  # which says nothing of how a later file is to be read
        return None
    if order is None:
        fix = "pass date_order=dmy or date_order=mdy, or write it as in 2024-01-31"
        raise table.bad_cell(
            column, int((a != b)[rows].argmax()), f", where the day or the month may be first; {fix}"
        )
    table.say(f"{table.title(column)} has the {_ORDER_NAMES[order]}", "date_order")
    return order
