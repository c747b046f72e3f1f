"""The steps of `read_labelled_edges`: an edge table is a table whose rows each refer to two nodes."""

import copy
import dataclasses
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gnnkit.base import InputError, InputTypeError
from gnnkit.graph import HeteroData

from .._tables import _ends, _open
from .._tables._edges import _number
from .._tables._names import is_id_name
from .._tables._options import SIDES, Options
from .._tables._table import Notes, Table
from . import EDGE_OPTIONS, _encoder, _keys, _labels
from ._database import Database, options_from
from ._dating import Asked
from ._read import finish, with_tables_of_ids
from ._schema import Schema, column_named, ids_only
from ._times import Times

EDGES = "edges"


def read_edges(edges: Any, nodes: Any, given: dict[str, Any]) -> HeteroData:
    if useless := given.keys() - {*EDGE_OPTIONS, "seed", "encoder"}:
        raise InputTypeError(
            f"{min(useless)}= has no use when the target is a column of the edge table; leave it out"
        )
    options, notes = options_from(given), Notes()
    if (known := options.encoder) is not None:
        _encoder.check(known, "edges")
    table = _open.open_table(edges, EDGES, options, notes, True)
    own = None if nodes is None else _open.open_table(nodes, "nodes", options, notes)
    times = Times(known["is_steps"], known["orders"]) if known else Times(None, {})
    roles = _labels.roles_in(EDGES, table, options, times, [])
    if known:
        encoder = copy.deepcopy(known)
        schema = encoder["schema"]
    else:
        schema = _schema_of(table, own, roles, options)
        encoder = {"job": "edges", "version": _encoder.VERSION, "schema": schema, "entity": EDGES}
        encoder |= {"id_column": schema[EDGES]["key"], "unknown_ids": options.unknown_ids}
    described = [name for name, entry in schema.items() if name != EDGES and not entry.get("ids_only")]
    if bool(described) != (own is not None):
        raise InputError(
            f"the model was trained {'with' if described else 'without'} a node table; "
            f"{'pass' if described else 'leave out'} nodes="
        )
    tables = with_tables_of_ids({EDGES: table, **dict.fromkeys(described, own)}, schema, {})  # type: ignore[dict-item]
    database = Database(tables, schema, times, bool(options.unknown_ids or encoder["unknown_ids"]))
    when = _labels.seed_times(EDGES, table, roles, times)
    if (key := table.named(encoder["id_column"] or "\n")) is None:
        ends = [table.text(column_named(table, name)) for name in schema[EDGES]["links"]]
        names = [f"{a} -> {b}" for a, b in zip(*(end.to_pylist() for end in ends), strict=True)]
    else:
        names = table.text(key).to_pylist()
    about = Asked(EDGES, np.arange(len(table)), when, None, table.names)
    return finish(database, encoder, table, roles, about, options, names, [])


def _schema_of(table: Table, nodes: Table | None, roles: _labels.Roles, options: Options) -> Schema:
    source, destination = ends = _find_ends(table, roles, options)
    table.say(f"edges run from {table.title(source)} to {table.title(destination)}", "source_column")
    ids, places = _number([table.ids(column) for column in ends])
    is_two = options.bipartite
    if is_two is None:
        is_two = bool(options.node_side) or (
            not _lists_both(nodes, ids) and _ends.are_two_sets(table, ends, ids, places)
        )
    table.say(f"the two columns name {'two types' if is_two else 'one type'} of node", "bipartite")
    kinds = list(SIDES) if is_two else ["nodes"] * 2
    keys = [
        i
        for i in table.all
        if i not in (*ends, *roles.columns()) and is_id_name(table.names[i]) and _keys.is_unique(table, i)
    ]
    links = {table.names[column]: kind for column, kind in zip(ends, kinds, strict=True)}
    schema: Schema = {EDGES: {"key": table.names[keys[0]] if keys else None, "links": links}}
    schema[EDGES]["time"] = None if roles.time is None else table.names[roles.time]
    schema[EDGES]["ignore"] = [table.names[i] for i in (roles.target, *roles.split) if i is not None]
    schema |= {kind: ids_only() for kind in kinds}
    holders = {EDGES: table}
    if nodes is not None:
        wanted = {
            kind: ids.take(np.unique(places[side] if is_two else places)) for side, kind in enumerate(kinds)
        }
        kind, key = _described(
            nodes, {own: wanted[own] for own in wanted if options.node_side in (None, own)}, links, options
        )
        schema[kind], holders[kind] = {"key": nodes.names[key], "links": {}, "time": None}, nodes
    for option in ("ignore", "categorical"):
        for name in getattr(options, option) or ():
            owners = [kind for kind, own in holders.items() if own.named(str(name)) is not None] or [EDGES]
            for kind in owners:
                schema[kind].setdefault(option, []).append(
                    holders[kind].names[holders[kind].find(option, name)]
                )
    return schema


def _find_ends(table: Table, roles: _labels.Roles, options: Options) -> tuple[int, int]:
    """They are looked for among the columns that have no other role."""
    if options.source_column is not None or options.destination_column is not None:
        return _ends.find_ends(table, options)
    free = [i for i in table.all if i not in roles.columns()]
    rest = dataclasses.replace(
        table, names=[table.names[i] for i in free], columns=[table.columns[i] for i in free]
    )
    source, destination = _ends.find_ends(rest, options)
    return free[source], free[destination]


def _shares(nodes: Table, ids: Any) -> dict[int, float]:
    """For each column that could be a key, the share of `ids` that it has."""
    return {
        i: pc.is_in(ids, _keys.ids_of(nodes, i)[0]).true_count / len(ids)
        for i in nodes.all
        if _keys.is_unique(nodes, i)
    }


def _lists_both(nodes: Table | None, ids: Any) -> bool:
    """Whether the node table has every source and every destination, which are then of one type."""
    is_numbers = pc.all(pc.ascii_is_decimal(ids)).as_py()  # two numberings may overlap by chance
    return nodes is not None and not is_numbers and 1 in _shares(nodes, ids).values()


def _described(
    nodes: Table, wanted: dict[str, Any], links: dict[str, str], options: Options
) -> tuple[str, int]:
    """Which node type the node table describes, and its column of ids."""
    given = None if options.id_column is None else nodes.find("id_column", options.id_column)
    scores = {
        (kind, i): (share >= 0.5, links.get(nodes.names[i]) == kind, share, is_id_name(nodes.names[i]))
        for kind, ids in wanted.items()
        for i, share in (
            _shares(nodes, ids) if given is None else {given: _shares(nodes, ids).get(given, 1)}
        ).items()
    }
    best = [choice for choice, score in scores.items() if score == max(scores.values()) and score[0]]
    if len(best) != 1:
        fix = "node_side= as source or destination" if len({kind for kind, _ in best}) > 1 else "id_column="
        raise nodes.error(f"cannot tell which column holds the source or destination ids; pass {fix}")
    nodes.say(f"{nodes.title(best[0][1])} holds the ids of the {best[0][0]}", "id_column")
    return best[0]
