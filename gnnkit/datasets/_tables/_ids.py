"""Which column holds the nodes' ids, and which node each edge refers to."""

import dataclasses
import os
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnkit._errors import InputError

from ._edges import EdgeList, damaged_ids
from ._names import fold, is_id_name, stem, thing
from ._table import Table, count, first, flags, show

_TOTALS = ("total", "totals", "grand total", "sum")


def ids_in_order(edges: EdgeList, side: int | None) -> tuple[Any, np.ndarray]:
    """Without a node table: the ids sorted, shorter numbers first, and the place of each of `edges.ids`."""
    used = np.flatnonzero(edges.used(side))
    ids = edges.ids.take(used)
    keys = {"length": pc.binary_length(ids)} if pc.all(pc.ascii_is_decimal(ids)).as_py() else {}
    keys["id"] = ids
    order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()
    places = np.zeros(len(edges.ids), np.int64)
    places[used[order]] = np.arange(len(order))
    return ids.take(order), places


def _found(table: Table, column: int, ids: Any) -> int:
    """How many of the distinct `ids` the column holds."""
    return len(pc.index_in(table.coded(column)[0], ids).drop_null())


def _scores(table: Table, ids: Any) -> dict[int, int]:
    """How many of the first ids each column holds."""
    kinds = [column.type for column in table.columns]
    usable = [
        i
        for i, kind in enumerate(kinds)
        if table.is_text(i) or pa.types.is_integer(kind) or pa.types.is_floating(kind)
    ]
    return {i: _found(table, i, ids[:200]) for i in usable}


def complete_columns(table: Table, ids: Any) -> list[int]:
    """The columns with every one of the ids."""
    likely = (i for i, score in _scores(table, ids).items() if score == len(ids[:200]))
    return [i for i in likely if _found(table, i, ids) == len(ids)]


def described_side(table: Table, edges: EdgeList, id_column: int | None, may_be_both: bool) -> int | None:
    """Which end of a bipartite graph the node table describes, or None if it lists both as one set."""
    ends = [edges.table.names[edges.source], edges.table.names[edges.destination]]
    sides = [edges.ids.filter(edges.used(side)) for side in (0, 1)]
    columns = [
        i for i in _scores(table, edges.ids) if id_column == i or (id_column is None and table.is_distinct(i))
    ]
    shares = [[_found(table, i, ids) / max(len(ids), 1) for ids in sides] for i in columns]
    titles = [table.names[i] for i in columns], [os.path.basename(table.label).partition(".")[0]]
    for names in titles:
        named = [
            s
            for s in (0, 1)
            if stem(ends[s])
            and any(stem(ends[s]) == stem(name) or (thing(name) or "") == thing(ends[s]) for name in names)
        ]
        if len(named) == 1 and not (names is titles[1] and _lists_both(shares, sides, edges)):
            return named[0]
    if may_be_both and _lists_both(shares, sides, edges):
        return None
    best = [max((share[side] for share in shares), default=0) for side in (0, 1)]
    fits = [side for side in (0, 1) if best[side] > 0.9 * max(best)]
    if len(fits) == 2:  # the ids of one side are among those of the other
        fits = [side for side in fits if len(sides[side]) == len(table)]
    if len(fits) != 1:
        raise InputError(
            f"{table.label}: cannot tell whether its ids are those of {show(ends[0])} or of {show(ends[1])}; "
            "pass node_side= as source or destination, or bipartite=False if they are one set"
        )
    return fits[0]


def _lists_both(shares: list[list[float]], sides: list[Any], edges: EdgeList) -> bool:
    return len(sides[0]) + len(sides[1]) == len(edges.ids) and any(min(share) > 0.5 for share in shares)


def find_id_column(
    table: Table, ids: Any, complete: list[int], taken: Collection[int | None], notes: list[str]
) -> int:
    """`complete` is the columns with every one of the `ids` that the edges use."""
    likely = [i for i in complete if i not in taken and (is_id_name(table.names[i]) or table.is_distinct(i))]
    if not len(ids):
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
    if not (scores := {i: score for i, score in _scores(table, ids).items() if i not in taken}):
        raise InputError(f"{table.label} has no column of ids; add one, or pass id_column=")
    named = {i: is_id_name(table.names[i]) for i in scores}
    chosen = max(scores, key=lambda i: (scores[i] * (1 + named[i]), named[i]))
    notes.append(f"{table.label}: {table.title(chosen)} has the most ids that the edges use (id_column=)")
    return chosen


def match_ids(
    table: Table, column: int, edges: EdgeList, side: int | None, unknown: str | None, notes: list[str]
) -> tuple[Table, np.ndarray]:
    """The table with any nodes that `unknown` adds, and the row of each of `edges.ids`."""
    ids, used = table.ids(column), edges.used(side)
    if (found := damaged_ids(ids)) and (row := first(found[0])) is not None:
        raise table.error(row, f"id {show(ids[row])} {found[1]}")
    places = pc.index_in(edges.ids, ids)
    missing, rows = flags(places.is_null()) & used, places.fill_null(0).to_numpy().astype(np.int64)
    if missing.any() and (unknown is None or missing.sum() == used.sum()):
        row, name = edges.first_use(missing, side)
        near = next((v for v in ids[:100_000].to_pylist() if _loosely(v) == _loosely(name)), None)
        hint = "" if near is None else f", which has {show(near)}"
        others = f" ({count(missing.sum(), 'id')} in all)" if missing.sum() > 1 else ""
        header = " or header=" if row == 0 and not edges.table.has_header else ""
        mend = "" if unknown else "pass unknown_ids=add for new nodes or unknown_ids=drop for no such edges, "
        raise edges.table.error(
            row,
            f"id {show(name)} is not in {table.title(column)} of {table.label}{hint}{others}; "
            f"correct it, {mend}or pass id_column={header}",
        )
    if not table.is_distinct(column):
        firsts = pc.index_in(ids, ids).to_numpy()
        row = int((firsts != np.arange(len(ids))).argmax())
        raise table.error(
            row,
            f"id {show(ids[row])} in {table.title(column)} is already on {table.place(int(firsts[row]))}; "
            "keep one row for each node, or pass id_column=",
        )
    last, present = len(ids) - 1, rows[used & ~missing]
    if fold(ids[last].as_py()).rstrip(":") in _TOTALS and last not in present:
        raise table.error(last, f"{show(ids[last])} looks like a row of totals, not a node; remove it")
    if alone := len(ids) - len(present):
        notes.append(f"{table.label}: kept {count(alone, 'node')} that no edge refers to (id_column=)")
    if not missing.any():
        return table, rows
    absent = f"{count(missing.sum(), 'id')} that {table.label} lacks"
    if unknown == "drop":
        kept = ~missing[edges.ends if side is None else edges.ends[side : side + 1]].any(0)
        edges.kept = kept if edges.kept is None else kept & edges.kept
        notes.append(
            f"{edges.table.label}: left out {count((~kept).sum(), 'row')} with {absent} (unknown_ids=)"
        )
        return table, rows
    notes.append(f"{edges.table.label}: added {absent} as nodes with no values and no label (unknown_ids=)")
    rows[missing], added = len(ids) + np.arange(missing.sum()), edges.ids.filter(missing)
    blanks = (pa.nulls(len(added), values.type) for values in table.columns)
    columns = [
        pa.concat_arrays([values, blank.fill_null("") if table.is_text(i) else blank])
        for i, (values, blank) in enumerate(zip(table.columns, blanks, strict=True))
    ]
    columns[column] = pa.concat_arrays([ids, added])
    return dataclasses.replace(table, columns=columns), rows


def _loosely(name: str) -> str:
    return fold(name).removesuffix(".0").lstrip("0")
