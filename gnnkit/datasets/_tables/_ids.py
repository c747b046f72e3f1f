"""Which column holds the nodes' ids, and which node each edge refers to."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnkit._errors import InputError

from ._edges import EdgeList
from ._names import fold, is_id_name
from ._table import Table, count, first, flags, show

_TOTALS = ("total", "totals", "grand total", "sum")


def ids_in_order(ids: Any) -> tuple[Any, np.ndarray]:
    """Without a node table: the ids sorted, shorter numbers first, and the place of each."""
    keys = {"length": pc.binary_length(ids)} if pc.all(pc.ascii_is_decimal(ids)).as_py() else {}
    keys["id"] = ids
    order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    return ids.take(order), places


def _is_distinct(table: Table, column: int) -> bool:
    return bool(len(pc.unique(table.text(column))) == len(table))


def _found(table: Table, column: int, ids: Any) -> int:
    """How many of the distinct `ids` the column holds."""
    places = pc.index_in(table.text(column), ids).drop_null().to_numpy()
    return int(np.count_nonzero(np.bincount(places)))


def _candidates(table: Table, edges: EdgeList) -> tuple[list[int], dict[int, int]]:
    """The columns with every id that the edges use, and how many of the first ids each one has."""
    some = edges.ids[:200]
    kinds = [column.type for column in table.columns]
    usable = [
        i
        for i, kind in enumerate(kinds)
        if table.is_text(i) or pa.types.is_integer(kind) or pa.types.is_floating(kind)
    ]
    scores = {i: _found(table, i, some) for i in usable}
    likely = (i for i in usable if scores[i] == len(some))
    return [i for i in likely if _found(table, i, edges.ids) == len(edges.ids)], scores


def find_id_column(table: Table, edges: EdgeList, taken: Collection[int | None], notes: list[str]) -> int:
    complete, scores = _candidates(table, edges)
    scores = {i: score for i, score in scores.items() if i not in taken}
    complete = [i for i in complete if i in scores]
    likely = [i for i in complete if is_id_name(table.names[i]) or _is_distinct(table, i)]
    if not len(edges.ids):
        likely = [i for i in likely if is_id_name(table.names[i])] or likely[:1]
    rivals = [i for i in likely[1:] if not table.text(i).equals(table.text(likely[0]))]
    if rivals:
        raise InputError(
            f"{table.label}: {table.title(likely[0])} and {table.title(rivals[0])} both hold every id that "
            "the edges use, in different rows; choose one with id_column="
        )
    if likely:
        chosen = max(likely, key=lambda i: bool(table.names[i]))
        notes.append(f"{table.label}: {table.title(chosen)} has every id that the edges use (id_column=)")
        return chosen
    if not scores:
        raise InputError(f"{table.label} has no column of ids; add one, or pass id_column=")
    # None will do. The nearest one gives the most useful error.
    return max(
        scores,
        key=lambda i: (scores[i] * (2 if is_id_name(table.names[i]) else 1), is_id_name(table.names[i])),
    )


def match_ids(table: Table, column: int, edges: EdgeList, notes: list[str]) -> tuple[Any, np.ndarray]:
    """The nodes' ids, and the row of each id that the edges use."""
    ids = table.ids(column)
    row: int | None
    places = pc.index_in(edges.ids, ids)
    if places.null_count:
        row, name = edges.first_use(flags(places.is_null()))
        near = next((v for v in ids[:100_000].to_pylist() if _loosely(v) == _loosely(name)), None)
        hint = "" if near is None else f", which has {show(near)}"
        others = f" ({count(places.null_count, 'id')} in all)" if places.null_count > 1 else ""
        header = " or header=" if row == 0 and not edges.table.has_header else ""
        raise edges.table.error(
            row,
            f"id {show(name)} is not in {table.title(column)} of {table.label}{hint}{others}; "
            f"correct it, add the node or pass id_column={header}",
        )
    firsts = pc.index_in(ids, ids).to_numpy()
    if (row := first(firsts != np.arange(len(ids)))) is not None:
        raise table.error(
            row,
            f"id {show(ids[row])} in {table.title(column)} is already on {table.place(int(firsts[row]))}; "
            "keep one row for each node, or pass id_column=",
        )
    if (row := first(pc.match_substring(ids, "\n"))) is not None:
        raise table.error(row, f"id {show(ids[row])} holds a line break; check the quotes")
    rows, last = places.to_numpy(), len(ids) - 1
    if fold(ids[last].as_py()).rstrip(":") in _TOTALS and last not in rows:
        raise table.error(last, f"{show(ids[last])} looks like a row of totals, not a node; remove it")
    if alone := len(ids) - len(rows):
        notes.append(f"{table.label}: kept {count(alone, 'node')} that no edge refers to (id_column=)")
    return ids, rows


def second_ids(table: Table, edges: EdgeList) -> list[int]:
    """The columns that could have been the ids, which would make misleading features."""
    if len(edges.ids) < 2:
        return []
    return [i for i in _candidates(table, edges)[0] if _is_distinct(table, i)]


def _loosely(name: str) -> str:
    return fold(name).removesuffix(".0").lstrip("0")
