"""The steps of `read_graph`, in order."""

import copy
from typing import Any

from gnnkit.base import InputError
from gnnkit.graph import Data
from gnnkit.transforms import structural

from .. import _formats
from . import EdgeTarget, _build, _edge_features, _encoder, _ends, _graph_files, _graph_sets, _ids, _open
from ._edges import EdgeList
from ._graph_sets import GraphTable, NotApart
from ._nodes import NodeTable
from ._options import ABOUT_NODES, SIDES, Options
from ._table import Notes, Table, assumptions


def read(edges: Any, nodes: Any, options: Options) -> Data:
    if options.encoder is not None:
        _encoder.check(options.encoder, options)
    for name in ("task", "unlabelled"):
        if getattr(options, name) and options.target is None and options.encoder is None:
            raise InputError(f"{name}= needs a column to predict; pass target=")
    files, notes = edges if isinstance(edges, (list, tuple)) else [edges], Notes()
    for path in filter(_formats.is_graph_file, files):
        if len(files) > 1:
            raise InputError(f"{path} is a whole graph, and only tables can be joined; give it alone")
        return _read_graph_file(path, nodes, options, notes)
    opened = _open.open_tables(edges, True, options, notes)
    others = [] if nodes is None else _open.open_tables(nodes, False, options, notes)
    edge_table = _open.settle(opened, others, options, True)
    node_table = _open.settle(others, [edge_table], options, False) if others else None
    del opened, others
    return _assemble(edge_table, node_table, options)


def _read_graph_file(path: Any, nodes: Any, options: Options, notes: Notes) -> Data:
    asked = {name for name, value in vars(options).items() if value not in (None, (None, None), [])}
    asked -= {"graph_column"} if options.graph_column in ("auto", "none") else set()
    if ends := asked & {"source_column", "destination_column"}:
        raise InputError(f"{min(ends)}= is for tables, but {path} says where its edges run; leave it out")
    if nodes is None and asked <= {"directed", "bipartite", "seed"}:
        return _formats.read_file(path, directed=options.directed, bipartite=options.bipartite)
    directed = options.encoder["directed"] if options.encoder else options.directed
    whole = _formats.read_file(path, directed=directed or None, bipartite=options.bipartite)
    edge_table, node_table, options.directed = _graph_files.as_tables(whole, str(path), directed, notes)
    options.source_column, options.destination_column, options.bipartite = 0, 1, False
    options.link_column = options.link_column or "none"
    node_table.decimal = options.decimal[1]
    if nodes is not None:
        opened = _open.open_tables(nodes, False, options, notes)
        node_table = _open.settle(opened, [edge_table], options, False)
    elif options.id_column is None:
        options.id_column = node_table.names[-1]
    return _assemble(edge_table, node_table, options)


def _assemble(edge_table: Table, table: Table | None, options: Options) -> Data:
    given = options.encoder
    if given and len(edge_table.names) == len(given["edge_columns"]):
        _encoder.restore_names(edge_table, given["edge_columns"], None)
    if not given and options.target is not None:
        _check_target(edge_table, table, options.target)
    if given and table is not None and "graph_column" in given:
        _encoder.restore_names(table, given["node_columns"], given["target"])
    columns = _graph_sets.columns_to_try(table, options)
    if table is None or given or not _graph_sets.is_auto(table, options):
        return _graphs(edge_table, table, next(iter(columns), None), options)
    return _graphs_if_clear(edge_table, table, columns, options)


def _graphs_if_clear(edge_table: Table, table: Table, columns: list[int], options: Options) -> Data:
    """Tables that are no set of graphs by any of the columns are one graph, as if nobody had looked."""
    notes, likelier = table.notes, None
    for column in columns:
        before = dict(notes)
        try:
            return _graphs(edge_table, table, column, options)
        except InputError as error:
            cause = error.cause if isinstance(error, NotApart) else error
            notes.clear()
            notes |= before | {f"predictions are for nodes, not whole graphs: {cause}": "graph_column"}
            if cause is error or _graph_sets.column_of_edges(edge_table, table, column, None) is not None:
                likelier = likelier or error
    try:
        return _graphs(edge_table, table, None, options)
    except InputError as error:
        raise likelier or error from None


def _graphs(edge_table: Table, table: Table | None, graph_column: int | None, options: Options) -> Data:
    """One graph, or with a column of graphs a `Batch`."""
    given, notes, nodes, column = options.encoder, edge_table.notes, None, None
    if table is not None and graph_column is not None:
        column = _graph_sets.column_of_edges(edge_table, table, graph_column, given)
    edges = EdgeList(edge_table, options, column)
    edges.say_fields(given)
    for_edges, options = _edge_features.share_out(options, edges, table)
    encoder = copy.deepcopy(given) or _encoder.start(edges, table, options)
    if table is None:
        _check_without_nodes(edge_table, options)
    elif graph_column is None:
        nodes = NodeTable(table, options, encoder)
    else:
        nodes = GraphTable(table, graph_column, options, encoder)
    if not given and graph_column is None:
        _choose_sets(edges, nodes, options, encoder)
    sides: list[int | None] = [0, 1] if encoder.get("bipartite") else [None]
    own = SIDES.index(encoder["node_side"]) if "node_side" in encoder else None
    if nodes and own not in sides:
        raise InputError("the encoder was made without a node table; leave out nodes=")
    found = [nodes.match(edges, s) if nodes and s == own else edges.sorted_ids(s) for s in sides]
    ids = [labels.to_pylist() for labels, _ in found]
    ends = [found[-side][1][edges.ends[side]] for side in (0, 1)]
    size = len(ids[0]) if len(ids) == 1 else (len(ids[0]), len(ids[1]))
    graph, edge_fields, globals = _build.build(edges, ends, size, encoder, not given)

    fields = nodes.fields(graph) if nodes else {}
    if not given:
        labels = nodes.labels if nodes else None
        labels = labels._replace(sides=(own,)) if labels and own is not None else labels
        encoder |= _edge_features.fit(edges, ends, labels, for_edges)
    edge_fields |= _edge_features.fields(
        edges, ends, graph, edge_fields.get("relation"), encoder, options.needs_edge_features
    )
    if graph.is_bipartite:
        fields = {name: (value, None) if own == 0 else (None, value) for name, value in fields.items()}
        pairs = zip(fields.get("x", (None, None)), structural(graph), strict=True)
        fields["x"] = tuple(degrees if x is None else x for x, degrees in pairs)
    if encoder["structural"]:
        fields = fields if graph.is_bipartite else {"x": structural(graph), **fields}
        notes["there is no feature column, so x holds structural features made from degrees"] = "features"
    if encoder["classes"] is not None:
        globals["classes"] = list(encoder["classes"])
    globals["assumptions"] = assumptions(notes)
    globals["encoder"] = encoder if given else _encoder.versioned(encoder)
    data = Data(graph, fields, edge_fields, globals, ids[0] if len(ids) == 1 else tuple(ids))
    return nodes.batch(data) if isinstance(nodes, GraphTable) else data


def _check_target(edges: Table, nodes: Table | None, target: str | int) -> None:
    """A position counts among the edge table's columns only if there is no other table."""
    if nodes is not None and (not isinstance(target, str) or edges.named(target) is None):
        return
    if (nodes is None or not nodes.has(target)) and edges.has(target):
        cause = f"target= names {edges.title(edges.find('target', target))} of {edges.label}"
        raise EdgeTarget(f"{cause}, but read_graph labels only nodes and graphs; gk.train predicts for edges")


def _choose_sets(edges: EdgeList, nodes: NodeTable | None, options: Options, encoder: dict[str, Any]) -> None:
    """Enter in the encoder whether there are two sets of nodes, and which the node table describes."""
    table, columns, asked = edges.table, (edges.source, edges.destination), options.bipartite
    if asked is False and options.node_side:
        raise InputError("node_side= is for two sets of nodes, but bipartite=False makes one; leave it out")
    is_settled = asked is not None or options.node_side
    if asked is False or not (is_settled or _ends.are_two_sets(table, columns, edges.ids, edges.ends)):
        return
    if nodes:
        side = options.node_side or _ids.described_side(nodes.table, edges, nodes.id_column, not asked)
        if side is None:
            return
        encoder["node_side"], end = side, table.title(columns[SIDES.index(side)])
        nodes.table.say(f"its rows are the nodes of {end}", "node_side")
    encoder["bipartite"] = True
    edges.say_two_sets()


def _check_without_nodes(edge_table: Table, options: Options) -> None:
    for option in ABOUT_NODES:
        if getattr(options, option) not in (None, []):
            raise InputError(f"{option}= is about the node table, but there is none; pass nodes=")
    if options.encoder and options.encoder["features"]:
        raise InputError("the model was trained with a node table; pass nodes=")
    edge_table.check_has_rows()
