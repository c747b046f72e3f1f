"""Columns that give the target away: those that restate it, and groups within which it never varies."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gnnkit._errors import InputError
from gnnkit.graph import Graph

from . import _values
from ._names import fold, may_be_ids
from ._table import Table

RESTATES, GROUPS = "the target in another form", "the ids of groups with one label each"
_SAMPLE = 20_000


class Leaks:
    """What the labelled rows show. A few rows can agree by chance, so each test asks for enough of them.

    Attributes:
        columns: What each column that must not be a feature holds.
        groups: The group of each labelled row, if there are groups to keep on one side of the split.
        groups_from: What those groups are, in words.
    """

    def __init__(
        self, table: Table, target: int, y: np.ndarray, labelled: np.ndarray, notes: list[str]
    ) -> None:
        self.table, self.target, self.notes, self.rows = table, target, notes, np.flatnonzero(labelled)
        self.y, self.is_class = y[labelled], y.dtype.kind == "i"
        self.labels = self.y if self.is_class else np.unique(self.y, return_inverse=True)[1]
        self.kinds = int(self.labels.max(initial=0)) + 1
        self.columns: dict[int, str] = {}
        self.groups: np.ndarray | None = None
        self.groups_from = ""

    def inspect(self, columns: Iterable[int]) -> None:
        for column in columns:
            if fold(self.table.names[column]) == fold(self.table.names[self.target]):
                self.columns[column] = RESTATES
            elif _values.kind_of(self.table.top(), column) != "nested" and (found := self._judge(column)):
                self.columns[column] = found

    def inspect_components(self, graph: Graph) -> None:
        """Separate graphs with one label each are groups, though no column names them."""
        from scipy.sparse import coo_array, csgraph

        if self.groups is not None or graph.is_bipartite:
            return
        label = np.full(graph.num_nodes, -1)
        label[self.rows] = self.labels
        source, destination = graph.edge_index.numpy()
        ends = label[source[:_SAMPLE]], label[destination[:_SAMPLE]]
        if not ((ends[0] != ends[1]) & (np.minimum(*ends) >= 0)).any():
            matrix = coo_array((np.ones(len(source), bool), (source, destination)), shape=(len(label),) * 2)
            codes = csgraph.connected_components(matrix, directed=False)[1][self.rows]
            if _decides(codes, self.labels):
                self._offer(codes, 20, "connected components")

    def _judge(self, column: int) -> str | None:
        table = self.table
        text, codes = table.coded(column)
        codes = codes[self.rows]
        filled = ~_values.among(text, _values.MISSING)[codes]
        if self._marks_a_class(codes, len(text)):
            return RESTATES
        if not self.is_class and (self._follows(column, filled) or _cuts(codes[filled], self.y[filled])):
            return RESTATES
        if _decides(codes[filled], self.labels[filled]):
            codes = np.where(filled, codes, len(text) + np.arange(len(codes)))
        elif filled.all() or not _decides(codes, self.labels):
            return None
        is_id = may_be_ids(table.names[column])
        numbers: Any = None if is_id else self._numbers(column)
        is_measured = numbers is not None and self.is_class and len(text) > max(8, 2 * self.kinds)
        if is_measured and np.count_nonzero(np.diff(self.labels[np.argsort(numbers)])) < 2 * self.kinds:
            doubt = "alone separates the classes; leave it out if it comes from the target"
            self.notes.append(f"{table.label}: {table.title(column)} {doubt} (ignore=)")
            return None
        if not self._offer(codes, 8 if is_id else 20, f"groups in {table.title(column)}", filled):
            return RESTATES
        return GROUPS if numbers is None or _values.is_whole(table, column) else None

    def _offer(
        self, codes: np.ndarray, least: int, name: str, filled: np.ndarray | slice = slice(None)
    ) -> bool:
        """Take these as the groups if they are many, and larger than those found so far."""
        if len(np.unique(codes[filled])) < max(least, 2 * self.kinds * self.is_class):
            return False
        groups = np.unique(codes, return_inverse=True)[1]
        if self.groups is None or groups.max() < self.groups.max():
            self.groups, self.groups_from = groups, name
        return True

    def _numbers(self, column: int) -> np.ndarray | None:
        try:
            return (
                _values.numbers(self.table, column, "", [])[self.rows]
                if _values.kind_of(self.table, column) == "number"
                else None
            )
        except InputError:  # which is raised again if the column is to be a feature
            return None

    def _marks_a_class(self, codes: np.ndarray, values: int) -> bool:
        """Whether one value is in all the rows of a class and in no other, as in a one-hot copy."""
        if not self.is_class or min(values - 1, self.kinds) > 2:
            return False
        pairs = np.bincount(codes * self.kinds + self.labels, minlength=values * self.kinds).reshape(
            values, -1
        )
        sizes = pairs[(pairs == pairs.sum(0)) & (pairs == pairs.sum(1, keepdims=True))]
        smaller = np.minimum(sizes, len(codes) - sizes)
        return any(size > 1 and math.comb(len(codes), min(int(size), 10)) >= 900 for size in smaller)

    def _follows(self, column: int, filled: np.ndarray) -> bool:
        """Whether a number always rises or always falls with the target, as its logarithm would."""
        if (numbers := self._numbers(column)) is None:
            return False
        x, y = (values[filled][:: len(filled) // _SAMPLE + 1] for values in (numbers, self.y))
        if min(len(x) // 2, len(np.unique(x)), 2 * len(np.unique(y))) < 10:
            return False
        return any((np.diff(v[np.lexsort((v, y))]) >= 0).all() for v in (x, -x))


def _misses(codes: np.ndarray, labels: np.ndarray) -> int:
    """How many rows lack the commonest label of their code."""
    kinds = int(labels.max()) + 1
    pairs, times = np.unique(codes.astype(np.int64) * kinds + labels, return_counts=True)
    return len(codes) - int(
        np.maximum.reduceat(times, np.flatnonzero(np.diff(pairs // kinds, prepend=-1))).sum()
    )


def _decides(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Whether codes that repeat tell the label, with a hundredth of the mistakes that chance would leave."""
    if not len(codes) or 2 * np.count_nonzero(np.bincount(codes)) > len(codes):
        return False
    if _misses(codes[:_SAMPLE], labels[:_SAMPLE]) > _SAMPLE // 100:
        return False
    by_chance = _misses(codes, np.random.default_rng(0).permutation(labels))
    return by_chance >= 6 and _misses(codes, labels) <= by_chance / 100


def _cuts(codes: np.ndarray, y: np.ndarray) -> bool:
    """Whether the codes are ranges of the target that adjoin, such as low, middle and high."""
    present = np.flatnonzero(np.bincount(codes))
    if not 2 <= len(present) <= min(20, len(y) // 10):
        return False
    low, high = np.array(sorted((y[codes == code].min(), y[codes == code].max()) for code in present)).T
    gaps = low[1:] - high[:-1]
    return bool(gaps.min() >= 0 and gaps.sum() < 0.25 * (high[-1] - low[0]))
