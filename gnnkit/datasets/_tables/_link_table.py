"""An edge table as links to recommend: distinct pairs of ids, in an order that the rows' does not change."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnkit.base import InputError

from .. import _formats
from . import _encoder, _ends, _link_split, _open
from ._edges import EdgeList
from ._options import SIDES, Options
from ._table import Notes, Table, assumptions, count, first, show

_COLUMNS = ("source_column", "destination_column", "link_column")


class LinkTable(NamedTuple):
    kind: str  # "bipartite", "undirected" or "directed"
    ids: tuple[list[str], list[str]]  # of the sources and of the destinations, which may be one list
    links: np.ndarray  # [2, L] positions among those; an undirected link has its lower end first
    columns: dict[str, Any]  # with which `read_again` reads another table in the same way
    assumptions: list[str]
    listed: np.ndarray  # as `links`, with the pairs of the rows that the link column says are no links


def read(
    edges: Any, seed: int, time_column: Any = None, **reading: Any
) -> tuple[LinkTable, "_link_split.Split"]:
    options, notes = Options(**reading, weight_column="none", seed=seed), Notes()
    table = _table(edges, "edges", options, notes)
    rows = EdgeList(table, options)
    ends = rows.source, rows.destination
    if options.bipartite and options.directed:
        raise InputError("directed= is not for a bipartite graph, whose links run one way; leave it out")
    is_two = options.bipartite
    if is_two is None:
        is_two = _ends.are_two_sets(table, ends, rows.ids, rows.ends)
    kind = "bipartite" if is_two else "directed" if options.directed else "undirected"
    if is_two:
        rows.say_two_sets()
    else:
        table.say(f"the graph has one set of nodes, and is {kind}", "directed")
    ids, links, link_of_row, listed = _links(rows, kind)
    split = _link_split.choose(table, link_of_row, {*ends, rows.link}, options, time_column)
    if unused := [i for i in table.all if i not in (*ends, rows.link, *split.columns)]:
        table.say(
            f"unused columns: {table.titles(unused)}; a row is a link, whatever its rating", "link_column"
        )
    return LinkTable(kind, ids, links, _columns(rows), assumptions(notes), listed), split


def read_again(
    edges: Any, pairs: Any, kind: str, columns: dict[str, Any], **reading: Any
) -> tuple[LinkTable, np.ndarray | None]:
    """Links that are read as an earlier table's were, and the ends ``[2, rows]`` of a table of `pairs`."""
    options, notes = Options(**reading, weight_column="none", encoder=columns), Notes()
    table = _table(edges, "edges", options, notes)
    ids, links, _, listed = _links(rows := EdgeList(table, options), kind)
    ends = None
    if pairs:
        dialect = {name: value for name, value in reading.items() if name not in _COLUMNS}
        own = Options(**dialect, weight_column="none", link_column="none", encoder=_columns(rows))
        ends = _asked(EdgeList(_table(pairs, "pairs", own, notes, table), own), ids, table)
    return LinkTable(kind, ids, links, columns, assumptions(notes), listed), ends


def _table(sources: Any, name: str, options: Options, notes: Notes, *others: Table) -> Table:
    if path := next(filter(_formats.is_graph_file, sources), None):
        raise InputError(f"{path} is a graph file, but links are read from a table; save its edges as CSV")
    table = _open.settle(_open.open_tables(sources, True, options, notes, name), others, options, True)
    table.check_has_rows()
    if options.encoder and len(table.names) == len(options.encoder["edge_columns"]):
        _encoder.restore_names(table, options.encoder["edge_columns"], None)
    return table


def _columns(rows: EdgeList) -> dict[str, Any]:
    roles = zip(_COLUMNS, (rows.source, rows.destination, rows.link), strict=True)
    names = rows.table.names
    return {"edge_columns": list(names), **{role: None if i is None else names[i] for role, i in roles}}


def _links(
    rows: EdgeList, kind: str
) -> tuple[tuple[list[str], list[str]], np.ndarray, np.ndarray, np.ndarray]:
    """The ids, the distinct links, which of those each row is or -1, and the distinct pairs with any row."""
    table, sides = rows.table, (0, 1) if kind == "bipartite" else (None,)
    numbered = [rows.sorted_ids(side, numbers_first=True) for side in sides]
    names = [ids.to_pylist() for ids, _ in numbered]
    ids, ends = (names[0], names[-1]), np.stack([numbered[-n][1][rows.ends[n]] for n in (0, 1)])
    kept = np.ones(len(table), bool) if rows.kept is None else rows.kept
    if kind != "bipartite" and (loops := kept & (ends[0] == ends[1])).any():
        table.say(f"left out {count(loops.sum(), 'row')} whose source is its destination", "bipartite")
        kept = kept & ~loops
    if not kept.any():
        raise table.error("no row is a link between two nodes; check link_column= and bipartite=")
    if kind == "undirected":
        ends.sort(0)
    link_of_row, pairs = np.full(len(table), -1), ends[0] * len(ids[1]) + ends[1]
    keys, link_of_row[kept] = np.unique(pairs[kept], return_inverse=True)
    if repeats := kept.sum() - len(keys):
        table.say(f"merged {count(repeats, 'repeated row')}", "source_column")
    links = np.stack(np.divmod(keys, len(ids[1])))
    listed = links if rows.kept is None else np.stack(np.divmod(np.unique(pairs), len(ids[1])))
    return ids, links, link_of_row, listed


def _asked(rows: EdgeList, ids: tuple[list[str], list[str]], edges: Table) -> np.ndarray:
    places = (pc.index_in(rows.ids, pa.array(own, rows.ids.type)).fill_null(-1).to_numpy() for own in ids)
    ends = np.stack([own[end] for own, end in zip(places, rows.ends, strict=True)]).astype(np.int64)
    if (row := first(unknown := (ends < 0).any(0))) is not None:
        side = int(ends[0, row] >= 0)
        cause = f"{SIDES[side]} {show(rows.ids[rows.ends[side, row]])} is not in {edges.label}"
        cause += f" ({count(unknown.sum(), 'such row')} in all)" if unknown.sum() > 1 else ""
        raise rows.table.error(f"{cause}; correct it, remove the row, or add its links to edges=", row)
    return ends
