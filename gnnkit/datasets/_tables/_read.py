"""The steps of `read_graph`, in order."""

import copy
from typing import Any

import numpy as np

from gnnkit._errors import InputError
from gnnkit.graph import Data
from gnnkit.transforms._structural import structural

from .. import _formats
from . import _build, _edges, _encoder, _ends, _graph_files, _ids, _nodes, _open
from ._options import ABOUT_NODES, SIDES, Options
from ._table import Table, count


def read(edges: Any, nodes: Any, options: Options, encoder: dict[str, Any] | None) -> Data:
    if encoder is not None:
        _encoder.check(encoder, options)
    elif options.target is None and (options.task or options.unlabelled) is not None:
        raise InputError(
            f"{'task' if options.task else 'unlabelled'}= needs a column to predict; pass target="
        )
    files = edges if isinstance(edges, (list, tuple)) else [edges]
    for path in filter(_formats.is_graph_file, files):
        if len(files) > 1:
            raise InputError(f"{path} is a whole graph, and only tables can be joined; give it alone")
        return _read_graph_file(path, nodes, options, encoder)
    notes: list[str] = []
    opened = _open.open_tables(edges, True, options, encoder, notes)
    others = [] if nodes is None else _open.open_tables(nodes, False, options, encoder, notes)
    edge_table = _open.settle(opened, others, options.decimal[0], notes)
    node_table = _open.settle(others, [edge_table], options.decimal[1], notes) if others else None
    del opened, others
    return _assemble(edge_table, node_table, options, encoder, notes)


def _read_graph_file(path: Any, nodes: Any, options: Options, encoder: dict[str, Any] | None) -> Data:
    asked = {name for name, value in vars(options).items() if value not in (None, (None, None), [])}
    for name in sorted(asked & {"source_column", "destination_column"}):
        raise InputError(f"{name}= is for tables, but {path} says where its edges run; leave it out")
    if nodes is None and encoder is None and asked <= {"directed", "bipartite", "seed"}:
        return _formats.read_file(path, directed=options.directed, bipartite=options.bipartite)
    directed = options.directed if encoder is None else encoder["directed"]
    whole = _formats.read_file(path, directed=directed or None, bipartite=options.bipartite)
    said = sorted(
        (s.removesuffix(".") for s in whole.globals.get("assumptions", ())), key=lambda s: "edge" in s
    )
    notes = [f"{path}: {'. '.join(said)} (directed=)"] if said else []
    edge_table, node_table, options.directed = _graph_files.as_tables(whole, str(path), directed)
    options.source_column, options.destination_column, options.bipartite = 0, 1, False
    options.link_column = options.link_column or "none"
    if nodes is not None:
        opened = _open.open_tables(nodes, False, options, encoder, notes)
        node_table = _open.settle(opened, [edge_table], options.decimal[1], notes)
    elif options.id_column is None:
        options.id_column, node_table.decimal = node_table.names[-1], options.decimal[1]
    return _assemble(edge_table, node_table, options, encoder, notes)


def _assemble(
    edge_table: Table, table: Table | None, options: Options, given: dict[str, Any] | None, notes: list[str]
) -> Data:
    if given is not None and len(edge_table.names) == len(given["edge_columns"]):
        _encoder.restore_names(edge_table, given["edge_columns"], None, notes)
    edges = _edges.read_edges(edge_table, options, given, notes)
    encoder = copy.deepcopy(given) or _encoder.start(edges, table, options)
    if table is None:
        _check_without_nodes(edge_table, options, given)
    described = None if table is None else _nodes.NodeTable(table, options, encoder, given is None, notes)
    if given is None:
        _choose_sets(edges, described, options, encoder, notes)
    sides: list[int | None] = [0, 1] if encoder.get("bipartite") else [None]
    own = SIDES.index(encoder["node_side"]) if "node_side" in encoder else None
    if described is not None and own not in sides:
        raise InputError("the encoder was made without a node table; leave out nodes=")
    found = [
        described.match(edges, s) if described and s == own else _ids.ids_in_order(edges, s) for s in sides
    ]
    ids = [labels.to_pylist() for labels, _ in found]
    ends = np.stack([found[-side][1][edges.ends[side]] for side in (0, 1)])
    size = len(ids[0]) if len(ids) == 1 else (len(ids[0]), len(ids[1]))
    graph, edge_fields, globals = _build.build(edges, ends, size, encoder, given is None, notes)

    fields = {} if described is None else described.fields(graph)
    if graph.is_bipartite:
        fields = {name: (value, None) if own == 0 else (None, value) for name, value in fields.items()}
        pairs = zip(fields.get("x", (None, None)), structural(graph), strict=True)
        fields["x"] = tuple(degrees if x is None else x for x, degrees in pairs)
    elif encoder["structural"]:
        fields = {"x": structural(graph), **fields}
    if encoder["structural"]:
        notes.append(
            "there is no feature column, so x holds structural features made from degrees (features=)"
        )
    if encoder["classes"] is not None:
        globals["classes"] = list(encoder["classes"])
    globals |= {"assumptions": notes, "encoder": _encoder.versioned(encoder) if given is None else encoder}
    return Data(graph, fields, edge_fields, globals, ids[0] if len(ids) == 1 else tuple(ids))


def _choose_sets(
    edges: _edges.EdgeList,
    nodes: _nodes.NodeTable | None,
    options: Options,
    encoder: dict[str, Any],
    notes: list[str],
) -> None:
    """Enter in the encoder whether there are two sets of nodes, and which the node table describes."""
    table, columns, side = edges.table, (edges.source, edges.destination), options.node_side
    if options.bipartite is False and side is not None:
        raise InputError("node_side= is for two sets of nodes, but bipartite=False makes one; leave it out")
    if options.bipartite is False or not (
        options.bipartite or side or _ends.are_two_sets(table, columns, edges.ids, edges.ends)
    ):
        return
    if nodes is not None and side is None:
        if (found := _ids.described_side(nodes.table, edges, nodes.id_column, not options.bipartite)) is None:
            return
        side = SIDES[found]
    encoder["bipartite"] = True
    sets = (f"{count(edges.used(n).sum(), 'id')} in {table.title(columns[n])}" for n in (0, 1))
    notes.append(f"{table.label}: the graph has two sets of nodes, the {' and the '.join(sets)} (bipartite=)")
    if nodes is not None:
        encoder["node_side"] = side
        end = table.title(columns[SIDES.index(side)])
        notes.append(f"{nodes.table.label}: its rows are the nodes of {end} (node_side=)")


def _check_without_nodes(edge_table: Table, options: Options, encoder: dict[str, Any] | None) -> None:
    for option in ABOUT_NODES:
        if getattr(options, option) not in (None, []):
            raise InputError(f"{option}= is about the node table, but there is none; pass nodes=")
    if encoder is not None and encoder["features"]:
        raise InputError("the encoder takes its features from a node table, but there is none; pass nodes=")
    if not len(edge_table):
        raise InputError(f"{edge_table.label} has a header but no rows")
