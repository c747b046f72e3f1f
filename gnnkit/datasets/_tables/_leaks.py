"""Columns that give the target away: those that restate it, and groups within which it never varies."""

import contextlib
import math
from typing import Any

import numpy as np

from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.transforms import are_many, decides, labelled_components, without_giants

from . import _values
from ._names import fold, may_be_ids
from ._table import Table

RESTATES, GROUPS = "what gives the target away", "the ids of groups with one label each"


class Leaks:
    """What the labelled rows show. A few rows can agree by chance, so each test asks for enough of them.

    `columns` says what each column that must not be a feature holds. `groups` is the group of each labelled
    row, if there are groups to keep on one side of the split, and `groups_from` says what they are.
    """

    def __init__(self, table: Table, target: int | str, y: np.ndarray, labelled: np.ndarray) -> None:
        """`target` is its column, or its name if it is in another table."""
        name = target if isinstance(target, str) else table.names[target]
        self.table, self.name, self.rows = table, fold(name), np.flatnonzero(labelled)
        self.y, self.is_class = y[labelled], y.dtype.kind == "i"
        self.labels = self.y if self.is_class else np.unique(self.y, return_inverse=True)[1]
        self.kinds, self.groups_from = int(self.labels.max(initial=0)) + 1, ""
        self.groups: np.ndarray | None = None
        self.some = slice(None, None, len(self.rows) // 20_000 + 1)  # enough rows for a test that sorts them

    def inspect(self, columns: list[int], graph: Graph | None) -> None:
        self.columns = {column: found for column in columns if (found := self._judge(column))}
        if self.groups is None and graph is not None:  # components are groups that no column names
            self.groups = labelled_components(graph, self.rows, self.labels, self.is_class)
            self.groups_from = "" if self.groups is None else "connected components"

    def _judge(self, column: int) -> str | None:
        table = self.table
        if fold(table.names[column]) == self.name:
            return RESTATES
        if _values.kind_of(table.top(), column) == "nested":
            return None
        text, codes = table.coded(column)
        codes = codes[self.rows]
        filled = ~_values.among(text, _values.MISSING)[codes]
        if self._marks_a_class(codes, len(text)):
            return RESTATES
        if not self.is_class and (self._follows(column, filled) or _cuts(codes[filled], self.y[filled])):
            return RESTATES
        is_id = may_be_ids(table.names[column])
        numbers: Any = None if is_id else self._numbers(column)
        if numbers is not None and self.is_class and len(text) > max(8, 2 * self.kinds) and filled.all():
            pairs = np.diff(self.labels[self.some][np.lexsort((self.labels[self.some], numbers[self.some]))])
            if np.count_nonzero(pairs) < min(2 * self.kinds - 2, len(pairs) / 20):
                doubt = "alone separates the classes; leave it out if it comes from the target"
                table.say(f"{table.title(column)} {doubt}", "ignore")
                return None
        is_repeated = numbers is None or 2 * len(text) <= len(table)  # else only by chance
        if is_repeated and decides(codes[filled], self.labels[filled]):
            codes = np.where(filled, codes, len(text) + np.arange(len(codes)))
        elif filled.all() or not decides(np.where(filled & (not is_repeated), 0, codes + 1), self.labels):
            return None
        is_measured = numbers is not None and not _values.is_whole(table, column)
        is_likely = is_id or (is_measured and self.is_class)  # a few words or codes may be a recoding
        if not is_repeated or not are_many(codes[filled], self.kinds * self.is_class, 6 if is_likely else 20):
            return RESTATES
        groups = without_giants(codes, self.labels)
        if self.groups is None or groups.max() < self.groups.max():  # the largest groups hold the others
            self.groups, self.groups_from = groups, f"groups in {table.title(column)}"
        return None if is_measured else GROUPS

    def _numbers(self, column: int) -> np.ndarray | None:
        with contextlib.suppress(InputError):  # which is raised again if the column is to be a feature
            if _values.kind_of(self.table, column) == "number":
                return _values.numbers(self.table, column, "")[self.rows]
        return None

    def _marks_a_class(self, codes: np.ndarray, values: int) -> bool:
        """Whether one value is in all the rows of a class and in no other, as in a one-hot copy."""
        if not self.is_class or min(values - 1, self.kinds) > 2:
            return False
        pairs = np.bincount(codes * self.kinds + self.labels, minlength=values * self.kinds)
        pairs = pairs.reshape(values, -1)
        sizes = pairs[(pairs == pairs.sum(0)) & (pairs == pairs.sum(1, keepdims=True))]
        smaller = np.minimum(sizes, len(codes) - sizes)
        return any(size > 1 and math.comb(len(codes), min(int(size), 10)) >= 900 for size in smaller)

    def _follows(self, column: int, filled: np.ndarray) -> bool:
        """Whether a number rises or falls with the target, as its logarithm would, but for a few slips."""
        if (numbers := self._numbers(column)) is None:
            return False
        x, y = (values[filled][self.some] for values in (numbers, self.y))
        if min(len(x) // 2, len(np.unique(x)), 2 * len(np.unique(y))) < 10:
            return False
        return any((np.diff(v[np.lexsort((v, y))]) < 0).sum() <= len(np.unique(y)) // 30 for v in (x, -x))


def _cuts(codes: np.ndarray, y: np.ndarray) -> bool:
    """Whether the codes are ranges of the target that adjoin, such as low, middle and high."""
    present = np.flatnonzero(np.bincount(codes))
    if not 2 <= len(present) <= min(20, len(y) // 10):
        return False
    low, high = np.array(sorted((y[codes == code].min(), y[codes == code].max()) for code in present)).T
    gaps = low[1:] - high[:-1]
    return bool(gaps.min() >= 0 and gaps.sum() < 0.25 * (high[-1] - low[0]))
