"""`Table`: named Arrow columns that know where each row came from."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnkit.base import InputError

from .._notes import assumption
from ._names import fold

MAX_BYTES, MAX_COLUMNS, MAX_CELLS = 2**31, 20_000, 500_000_000
Notes = dict[str, str]  # each assumption, and the option that changes it


@dataclasses.dataclass
class Table:
    """Text columns are trimmed and hold "" for an empty cell; others keep their type and nulls."""

    label: str
    names: list[str]
    columns: list[Any]
    place: Callable[[int], str]  # "line 12" or "row 3"; for errors only, as it may read the file again
    notes: Notes
    has_header: bool = True
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    num_index: int = 0  # the last columns may be a DataFrame's index, which positions do not count

    def __post_init__(self) -> None:
        self.all, self.memo = range(len(self.names)), dict[Any, Any]()

    def __len__(self) -> int:
        return len(self.columns[0])

    def rename(self, names: list[str]) -> None:
        self.names = names
        self.memo.clear()  # which holds the old names

    def say(self, assumption: str, option: str) -> None:
        self.notes[f"{self.label}: {assumption}"] = option

    def error(self, cause: str, row: int | None = None) -> InputError:
        return InputError(f"{self.label}{'' if row is None else ', ' + self.place(row)}: {cause}")

    def bad_cell(self, column: int, row: int, rest: str) -> InputError:
        return self.error(f"{self.title(column)} has {show(self.text(column)[row])}{rest}", row)

    def check_has_rows(self) -> None:
        if not len(self):
            raise InputError(f"{self.label} has a header but no rows")

    def lacks(self, names: list[str], use: str) -> InputError:
        lacking = listing([*map(show, names)])
        return InputError(f"{self.label} has no column {lacking}, which the encoder {use}")

    def title(self, column: int) -> str:
        if not (name := self.names[column]) and self.has_header:  # as pandas writes its index
            return f"the unnamed column {column}"
        return f"column {show(name)}" if name and name != str(column) else f"column {column}"

    def titles(self, columns: Sequence[int]) -> str:
        return listing([self.title(column).removeprefix("column ") for column in columns])

    def named(self, name: str) -> int | None:
        """The column with this name, in any letter case."""
        if "names" not in self.memo:
            for i, other in enumerate(self.names):
                self.memo.setdefault("names", {}).setdefault(fold(other), []).append(i)
        alike = self.memo["names"].get(fold(name), [])
        if len(found := [i for i in alike if self.names[i] == name] or alike) > 1:
            raise self.error(f"columns {found[0]} and {found[1]} are both named {show(name)}; rename one")
        return found[0] if found else None

    def find(self, option: str, key: str | int) -> int:
        """The column that an option names, by name or else by position."""
        if isinstance(key, str) and (found := self.named(key)) is not None:
            return found
        width = len(self.names) - self.num_index
        try:
            return range(width)[int(key)]
        except (ValueError, IndexError):
            has = f"its columns are {self.titles(self.all)}"
            if not self.has_header:
                has = f"it has no header (header=), so give a position from 0 to {width - 1}"
            raise InputError(f"{option}= is {key!r}, but {self.label} has no such column; {has}") from None

    def has(self, key: str | int) -> bool:
        """Whether `find` would find a column."""
        if isinstance(key, str) and self.named(key) is not None:
            return True
        width = len(self.names) - self.num_index
        return str(key).removeprefix("-").isdecimal() and -width <= int(key) < width

    def is_text(self, column: int) -> bool:
        return bool(pa.types.is_large_string(self.columns[column].type))

    def is_numeric(self, column: int) -> bool:
        return bool(pa.types.is_integer(kind := self.columns[column].type) or pa.types.is_floating(kind))

    def text(self, column: int) -> Any:
        """The column as a CSV file would spell it."""
        values = self.columns[column]
        if self.is_text(column):
            return values
        if pa.types.is_boolean(values.type):
            values = pc.if_else(values, "True", "False")
        elif pa.types.is_floating(values.type):
            # One missing value turns a pandas column of integers into floats.
            whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
            integers = pc.if_else(whole, values, 0).cast(pa.int64())
            values = pc.if_else(whole, integers.cast(pa.string()), values.cast(pa.string()))
        try:
            return values.cast(pa.large_string()).fill_null("")
        except pa.ArrowException:
            raise self.error(f"{self.title(column)} holds {values.type} values; convert it to text") from None

    def coded(self, column: int) -> tuple[Any, np.ndarray]:
        """The column's distinct texts, and which of them each row holds."""
        if column not in self.memo:
            coded = pc.dictionary_encode(self.text(column))
            self.memo[column] = coded.dictionary, coded.indices.to_numpy()
        return self.memo[column]

    def is_distinct(self, column: int) -> bool:
        return len(self.coded(column)[0]) == len(self)

    def top(self, rows: int = 1000) -> "Table":
        """The first rows, which are enough to judge what a column holds."""
        if ("top", rows) not in self.memo:
            self.memo["top", rows] = dataclasses.replace(self, columns=[own[:rows] for own in self.columns])
        return self.memo["top", rows]

    def with_column(self, column: int, values: Any) -> "Table":
        return dataclasses.replace(
            self, columns=[*self.columns[:column], values, *self.columns[column + 1 :]]
        )

    def take(self, rows: np.ndarray) -> "Table":
        """Some rows, which errors still name by their places in the file."""
        columns = [values.take(rows) for values in self.columns]
        return dataclasses.replace(self, columns=columns, place=lambda row: self.place(int(rows[row])))

    def ids(self, column: int) -> Any:
        """The column as labels, none of them empty."""
        values, text = self.columns[column], self.text(column)
        if (row := first(pc.equal(text, ""))) is not None:
            raise self.error(f"{self.title(column)} has no id; fill it in or remove the row", row)
        if pa.types.is_floating(values.type):
            exact = 2.0 ** (53 if values.type == pa.float64() else 24)
            if (row := first(pc.greater_equal(pc.abs(values), exact))) is not None:
                raise self.error(f"id {text[row]} is a float that has lost digits; store ids as text", row)
        if matches(text[:1000], r"\d\.\d+E\+0\d").any() and matches(text, r"\d+|\d(\.\d+)?E\+0\d").all():
            # Scientific notation is exact if it shows as many digits as the largest number has.
            numbers, digits = text.cast("float64").to_numpy(), pc.max(pc.binary_length(text)).as_py() - 5
            if numbers.max() < 10**digits and (numbers % 1 == 0).all():
                return pa.array(numbers.astype(np.int64)).cast(text.type)
        return text


def assumptions(notes: Notes) -> list[str]:
    return [assumption(sentence, option) for sentence, option in notes.items()]


def check_size(label: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        limits = f"the limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
        raise InputError(f"{label} is too large at {rows:,} rows and {columns:,} columns; {limits}")


def flags(mask: Any) -> np.ndarray:
    return mask if isinstance(mask, np.ndarray) else mask.fill_null(False).to_numpy(zero_copy_only=False)


def first(mask: Any) -> int | None:
    """The first row where `mask` is true."""
    mask = flags(mask)
    return int(mask.argmax()) if mask.any() else None


def matches(text: Any, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def show(value: Any) -> str:
    """A cell, short and on one line."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:37] + "...")


def listing(items: Sequence[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def count(number: Any, noun: str) -> str:
    return f"{int(number):,} {noun}{'' if number == 1 else 's'}"
