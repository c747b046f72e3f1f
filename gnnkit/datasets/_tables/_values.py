"""Cells as numbers, booleans and categories."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ._names import fold
from ._table import Table, first, flags, matches

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "?", "-", ".")
_TRUE, _FALSE = ("true", "yes", "t", "y"), ("false", "no", "f", "n")
_SIGN, _GAP = "[-+\u2212]?", " '\u2019\u00a0\u202f\u2009"
_UNITS = "$€£¥%"


def _grammar(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{_GAP}]\d{{3}})+)"
    return rf"{_SIGN}(({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"


_NUMBER = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAYS = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.](\d{4}|\d\d)|\d{4}-(0[1-9]|1[0-2])$",
    rf"(\pL{{3,9}},? )?(\d{{1,2}}(st|nd|rd|th|\.)?[ -]{_MONTH},?[ -](\d{{4}}|\d\d)",
    rf"{_MONTH} \d{{1,2}}(st|nd|rd|th)?,? \d{{4}})",
)
_DATE = rf"(?i)({'|'.join(_DAYS)})((,? |T)\d.*|Z)?"


def among(text: Any, choices: tuple[str, ...]) -> np.ndarray:
    return flags(pc.is_in(pc.ascii_lower(text), pa.array(choices, text.type)))


def filled(table: Table, column: int) -> tuple[Any, np.ndarray]:
    """The distinct cells that are not missing, and how many rows hold each."""
    text, rows = table.coded(column)
    present = ~among(text, MISSING)
    return text.filter(present), np.bincount(rows, minlength=len(text))[present]


def is_whole(table: Table, column: int) -> bool:
    return bool(matches(filled(table, column)[0], r"\d+(\.0)?").all())


def digits(text: Any) -> str | None:
    """If there are only digits: "code" if a 0 pads some of them, and else "number"."""
    if not pc.all(pc.ascii_is_decimal(text)).as_py():
        return None
    padded = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
    return "code" if pc.any(padded).as_py() else "number"


def kind_of(table: Table, column: int) -> str:
    """One of empty, boolean, number, code (such as 0150, or 250 beside V10), date, text and nested."""
    values = table.columns[column]
    if values.null_count == len(values):
        return "empty"
    if table.is_numeric(column) or pa.types.is_boolean(values.type):
        return "number" if table.is_numeric(column) else "boolean"
    if not table.is_text(column):
        return "date" if pa.types.is_temporal(values.type) else "nested"
    text, times = filled(table, column)
    if kind := digits(text) if len(text) else "empty":
        return kind
    if among(text, _TRUE + _FALSE).all():
        return "boolean"
    numeric = number_cells(text)
    if numeric.any():  # an accountant's negative numbers must not make the column one of categories
        numeric = numeric | matches(text, r"\([\d.,]*\d[.,]\d+\)|[\d.,]*\d[.,]\d+-")
    # Mostly numbers: the rest are then reported as mistakes, not turned into categories.
    if times[numeric].sum() * 2 > times.sum():
        lettered = not numeric.all() and matches(text.filter(~numeric), r"[A-Z]\d+(\.\d+)?").all()
        return "code" if lettered and len(text) <= max(12, times.sum() / 2) else "number"
    return "date" if are_dates(text).all() else "text"


def are_dates(text: Any) -> np.ndarray:
    return matches(text, _DATE)


def number_cells(text: Any) -> np.ndarray:
    return matches(pc.utf8_trim(text, _UNITS + _GAP), "|".join(_NUMBER.values()))


def are_numbers(table: Table, column: int) -> bool:
    """Whether every cell is a number or missing."""
    return table.is_numeric(column) or bool(number_cells(filled(table, column)[0]).all())


def numbers(table: Table, column: int, fix: str, booleans: bool = False) -> np.ndarray:
    """The column as float64, with NaN for missing values."""
    if not table.is_text(column) and kind_of(table, column) in ("number", "boolean"):
        result = table.columns[column].cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    else:
        if (key := (column, booleans)) not in table.memo:
            table.memo[key] = _parse(table, column, fix, booleans)
        result = table.memo[key][table.coded(column)[1]]
    if (row := first(np.abs(result) > np.finfo(np.float32).max)) is not None:
        raise table.bad_cell(column, row, f", which is too large for float32; correct it or {fix}")
    return result


def _parse(table: Table, column: int, fix: str, booleans: bool) -> np.ndarray:
    """The value of each distinct cell."""
    text, rows = table.coded(column)

    def refuse(bad: np.ndarray, cause: str) -> None:
        if bad.any():
            raise table.bad_cell(column, int(bad[rows].argmax()), f", {cause}")

    if pc.all(pc.ascii_is_decimal(text)).as_py():
        return text.cast(pa.float64()).to_numpy()
    missing = among(text, MISSING)
    text = pc.if_else(missing, "0", text)
    if booleans:
        text = pc.if_else(among(text, _TRUE), "1", pc.if_else(among(text, _FALSE), "0", text))
    for unit in _UNITS:
        if (flags(pc.match_substring(text, unit)) | missing).all() and not missing.all():
            text = pc.utf8_trim(text, unit + _GAP)
            table.say(f"{table.title(column)} is read without its {unit} sign", "ignore")
    point, comma = matches(text, _NUMBER["."]), matches(text, _NUMBER[","])
    refuse(~point & ~comma, f"which is not a number; correct it or {fix}")
    decimal = table.decimal
    if decimal is None and (point != comma).any():
        decimal = "." if (point & ~comma)[rows].sum() >= (comma & ~point)[rows].sum() else ","
    if decimal is None:
        commas, points = flags(pc.match_substring(text, ",")), flags(pc.match_substring(text, "."))
        decimal = _decimal_elsewhere(table) if commas.any() or points.any() else "."
        # A file with semicolons probably comes from a place that writes a thousand as 1.000.
        doubt = commas | (points & (table.separator == ";"))
        if decimal is None or (decimal == "," and table.separator == ","):
            refuse(doubt, "where the mark could be a decimal or a thousands separator; pass decimal=")
            decimal = "."
    name, thousands, fits = ("point", ",", point) if decimal == "." else ("comma", ".", comma)
    refuse(~fits, f"but the column is read with a decimal {name}; correct it or pass decimal=")
    if decimal == "," or pc.any(pc.match_substring(text, ",")).as_py():
        table.say(f"numbers have a decimal {name}, and {thousands!r} separates thousands", "decimal")
    text = pc.replace_substring_regex(text, f"[{thousands}{_GAP}+]", "")
    text = pc.replace_substring(pc.replace_substring(text, ",", "."), "\u2212", "-")
    return np.where(missing, np.nan, text.cast(pa.float64()).to_numpy())


def _decimal_elsewhere(table: Table) -> str | None:
    """The decimal mark, if the table's columns of numbers show one and only one."""
    found: set[str] = set()
    for text in (table.columns[column][:1000] for column in table.all if table.is_text(column)):
        fits = [mark for mark in ".," if matches(text.filter(~among(text, MISSING)), _NUMBER[mark]).all()]
        found |= set(fits) if len(fits) == 1 else set()
    return found.pop() if len(found) == 1 else None


def _key(value: str) -> str:
    """The same for spellings that a change of file format causes: TRUE and True, 1.0 and 1."""
    if value.lower() in ("true", "false"):
        return value.lower()
    if number := re.fullmatch(r"(-?\d+)(?:[.,]0{1,2}|[.,](\d{1,2}))", value):
        return number[1] + (f".{number[2]}" if number[2] else "")
    return value


def categories(table: Table, column: int) -> tuple[list[str], np.ndarray]:
    """The distinct values as first spelled, and which of them each row holds.

    Among numbers, 250.0 is 250. Beside text such as V10 they are two codes.
    """
    text, rows = table.coded(column)
    key = _key if kind_of(table, column) in ("number", "boolean") else str
    seen: dict[str, tuple[int, str]] = {}
    merged = [seen.setdefault(key(value), (len(seen), value))[0] for value in text.to_pylist()]
    return [value for _, value in seen.values()], np.array(merged, np.int64)[rows]


def positions(table: Table, column: int, known: list[str]) -> tuple[np.ndarray, list[str]]:
    """Where each row's value is among the known ones, or -1; and the values that are not."""
    key = _key if len(set(map(_key, known))) == len(known) else str
    places = {key(value): i for i, value in enumerate(known)}
    text, rows = table.coded(column)
    found = np.array([places.get(key(value), -1) for value in text.to_pylist()], np.int64)
    return found[rows], text.filter(found < 0).to_pylist()


def switches(table: Table, column: int) -> np.ndarray | None:
    """Which rows say yes, if the column holds only 0 and 1, or words for them."""
    if kind_of(table.top(), column) not in ("number", "boolean"):
        return None
    text, rows = table.coded(column)
    yes = among(text, ("1", "1.0", "+1", *_TRUE))
    return yes[rows] if (yes | among(text, ("0", "0.0", *_FALSE, *MISSING))).all() else None


def in_order(values: list[str]) -> list[str]:
    try:
        return sorted(values, key=lambda value: (float(value), value))
    except ValueError:
        return sorted(values)


def look_alikes(values: list[str]) -> tuple[str, str] | None:
    """Two of the distinct values that differ only in letter case, width or a final period."""
    seen: dict[str, str] = {}
    pairs = ((seen.setdefault(fold(value).rstrip("."), value), value) for value in values if len(value) > 1)
    return next((pair for pair in pairs if pair[0] != pair[1]), None)
