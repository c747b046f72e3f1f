"""Which column holds the nodes' ids, and which node each edge refers to."""

import dataclasses
import os
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ._edges import EdgeList, damaged_ids
from ._names import fold, is_id_name, stem, thing
from ._options import SIDES
from ._table import Table, count, first, flags, show

_TOTALS = ("total", "totals", "grand total", "sum")


def _found(table: Table, column: int, ids: Any) -> int:
    """How many of the distinct `ids` the column holds."""
    return len(pc.index_in(table.coded(column)[0], ids).drop_null())


def _scores(table: Table, ids: Any) -> dict[int, int]:
    """How many of the first ids each column holds."""
    return {i: _found(table, i, ids[:200]) for i in table.all if table.is_text(i) or table.is_numeric(i)}


def complete_columns(table: Table, ids: Any) -> list[int]:
    """The columns with every one of the ids."""
    likely = (i for i, score in _scores(table, ids).items() if score == len(ids[:200]))
    return [i for i in likely if _found(table, i, ids) == len(ids)]


def described_side(table: Table, edges: EdgeList, id_column: int | None, may_be_both: bool) -> str | None:
    """Which end of a bipartite graph the node table describes, or None if it lists both as one set."""
    ends = [edges.table.names[edges.source], edges.table.names[edges.destination]]
    sides = [edges.ids.filter(edges.used(side)) for side in (0, 1)]
    columns = [*filter(table.is_distinct, _scores(table, edges.ids))] if id_column is None else [id_column]
    shares = np.reshape([_found(table, i, ids) / max(len(ids), 1) for i in columns for ids in sides], (-1, 2))
    lists_both = sum(map(len, sides)) == len(edges.ids) and (shares > 0.5).all(1).any()
    file_name = [] if lists_both else [os.path.basename(table.label).partition(".")[0]]
    for names in ([table.names[i] for i in columns], file_name):
        named = [SIDES[s] for s in (0, 1) if any(_is_same_kind(ends[s], name) for name in names)]
        if len(named) == 1:
            return named[0]
    if may_be_both and lists_both:
        return None
    fits = np.flatnonzero(shares.max(0, initial=0) > 0.9 * shares.max(initial=0)).tolist()
    if len(fits) == 2:  # the ids of one side are among those of the other
        fits = [side for side in fits if len(sides[side]) == len(table)]
    if len(fits) != 1:
        fix = "pass node_side= as source or destination, or bipartite=False if they are one set"
        raise table.error(f"its ids could be those of {show(ends[0])} or of {show(ends[1])}; {fix}")
    return SIDES[fits[0]]


def _is_same_kind(end: str, name: str) -> bool:
    return bool(stem(end)) and (stem(end) == stem(name) or (thing(name) or "") == thing(end))


def find_id_column(table: Table, ids: Any, complete: list[int], taken: Collection[int | None]) -> int:
    """`complete` is the columns with every one of the `ids` that the edges use."""
    likely = [i for i in complete if i not in taken and (is_id_name(table.names[i]) or table.is_distinct(i))]
    if not len(ids):
        likely = [i for i in likely if is_id_name(table.names[i])] or likely[:1]
    if rivals := [i for i in likely[1:] if not table.text(i).equals(table.text(likely[0]))]:
        both = f"{table.title(likely[0])} and {table.title(rivals[0])} both hold every id that the edges use"
        raise table.error(f"{both}, in different rows; choose one with id_column=")
    if likely:
        chosen, share = max(likely, key=lambda i: bool(table.names[i])), "every id"
    elif scores := {i: score for i, score in _scores(table, ids).items() if i not in taken}:
        named = {i: is_id_name(table.names[i]) for i in scores}
        chosen, share = max(scores, key=lambda i: (scores[i] * (1 + named[i]), named[i])), "the most ids"
    else:
        raise table.error("there is no column of ids; add one, or pass id_column=")
    table.say(f"{table.title(chosen)} has {share} that the edges use", "id_column")
    return chosen


def match_ids(table: Table, column: int, edges: EdgeList, side: int | None, unknown: str | None) -> Any:
    """The table with any nodes that `unknown` adds, and the row of each of `edges.ids`."""
    ids, used, title = table.ids(column), edges.used(side), table.title(column)
    if (found := damaged_ids(ids)) and (row := first(found[0])) is not None:
        raise table.error(f"id {show(ids[row])} {found[1]}", row)
    places = pc.index_in(edges.ids, ids)
    missing, rows = flags(places.is_null()) & used, places.fill_null(0).to_numpy().astype(np.int64)
    if missing.any() and (unknown is None or missing.sum() == used.sum()):
        row, name = edges.first_use(missing, side)
        near = next((v for v in ids[:100_000].to_pylist() if _loosely(v) == _loosely(name)), None)
        hint = "" if near is None else f", which has {show(near)}"
        hint += f" ({count(missing.sum(), 'such id')})" if missing.sum() > 1 else ""
        fix = "" if unknown else "pass unknown_ids=add for new nodes or unknown_ids=drop for no such edges, "
        fix += "or pass id_column=" + (" or header=" if row == 0 and not edges.table.has_header else "")
        cause = f"id {show(name)} is not in {title} of {table.label}{hint}"
        if edges.is_for_predicting:
            cause += "; the model holds no graph, so give the old rows with the new in edges= and nodes="
        raise edges.table.error(f"{cause}; {'or ' * edges.is_for_predicting}correct it, {fix}", row)
    if not table.is_distinct(column):
        row = int(((firsts := pc.index_in(ids, ids).to_numpy()) != np.arange(len(ids))).argmax())
        cause = f"id {show(ids[row])} in {title} is already on {table.place(int(firsts[row]))}"
        raise table.error(f"{cause}; keep one row for each node, or pass id_column=", row)
    last, present = len(ids) - 1, rows[used & ~missing]
    if fold(ids[last].as_py()).rstrip(":") in _TOTALS and last not in present:
        raise table.error(f"{show(ids[last])} looks like a row of totals, not a node; remove it", last)
    if alone := len(ids) - len(present):
        table.say(f"kept {count(alone, 'node')} that no edge refers to", "id_column")
    absent = f"{count(missing.sum(), 'id')} that {table.label} lacks"
    if missing.any() and unknown == "drop":
        kept = ~missing[edges.at(side)].any(0)
        edges.kept = kept if edges.kept is None else kept & edges.kept
        edges.table.say(f"left out {count((~kept).sum(), 'row')} with {absent}", "unknown_ids")
    elif missing.any():
        edges.table.say(f"added {absent} as nodes with no values and no label", "unknown_ids")
        rows[missing], added = len(ids) + np.arange(missing.sum()), edges.ids.filter(missing)
        columns = [pa.concat_arrays([values, pa.nulls(len(added), values.type)]) for values in table.columns]
        columns = [values.fill_null("") if table.is_text(i) else values for i, values in enumerate(columns)]
        columns[column] = pa.concat_arrays([ids, added])
        table = dataclasses.replace(table, columns=columns)
    return table, rows


def _loosely(name: str) -> str:
    return fold(name).replace(".0 of graph ", " of graph ").removesuffix(".0").lstrip("0")
