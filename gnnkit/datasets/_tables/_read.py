"""The steps of `read_graph`, in order."""

import copy
from typing import Any

import numpy as np

from gnnkit._errors import InputError, check_count
from gnnkit.graph import Data, Graph
from gnnkit.transforms import split_nodes
from gnnkit.transforms._structural import structural

from .. import _formats
from . import _edges, _encoder, _features, _graph_files, _ids, _open, _target
from ._options import Options
from ._table import Table


def read(edges: Any, nodes: Any, options: Options, encoder: dict[str, Any] | None) -> Data:
    if encoder is not None:
        _encoder.check(encoder, options)
    elif options.task is not None and options.target is None:
        raise InputError("task= needs a column to predict; pass target=")
    check_count("seed=", options.seed)
    if _formats.is_graph_file(edges):
        return _read_graph_file(edges, nodes, options, encoder)
    notes: list[str] = []
    opened = _open.open_table(edges, True, options, encoder, notes)
    other = None if nodes is None else _open.open_table(nodes, False, options, encoder, notes)
    edge_table = _open.settle(opened, other, options.decimal[0], notes)
    node_table = None if other is None else _open.settle(other, edge_table, options.decimal[1], notes)
    return _assemble(edge_table, node_table, options, encoder, notes)


def _read_graph_file(path: Any, nodes: Any, options: Options, encoder: dict[str, Any] | None) -> Data:
    asked = {name for name, value in vars(options).items() if value not in (None, (None, None), [])}
    for name in sorted(asked & {"source_column", "destination_column"}):
        raise InputError(f"{name}= is for tables, but {path} says where its edges run; leave it out")
    if nodes is None and encoder is None and asked <= {"directed", "seed"}:
        return _formats.read_file(path, directed=options.directed)
    directed = options.directed if encoder is None else encoder["directed"]
    whole = _formats.read_file(path, directed=directed or None)
    said = sorted((sentence.removesuffix(".") for sentence in whole.assumptions), key=lambda s: "edge" in s)
    notes = [f"{path}: {'. '.join(said)} (directed=)"] if said else []
    edge_table, node_table, options.directed = _graph_files.as_tables(whole, str(path), directed)
    options.source_column, options.destination_column = 0, 1
    if nodes is not None:
        opened = _open.open_table(nodes, False, options, encoder, notes)
        node_table = _open.settle(opened, edge_table, options.decimal[1], notes)
    elif options.id_column is None:
        options.id_column, node_table.decimal = node_table.names[-1], options.decimal[1]
    return _assemble(edge_table, node_table, options, encoder, notes)


def _assemble(
    edge_table: Table, table: Table | None, options: Options, given: dict[str, Any] | None, notes: list[str]
) -> Data:
    if given is not None and len(edge_table.names) == len(given["edge_columns"]):
        _encoder.restore_names(edge_table, given["edge_columns"], None, notes)
    edges = _edges.read_edges(edge_table, options, given, notes)
    directed = bool(options.directed) if given is None else given["directed"]
    id_column = target = split = None
    if table is None:
        _check_without_nodes(edge_table, options, given)
        ids, places = _ids.ids_in_order(edges.ids)
    else:
        id_column, target, split = _find_roles(table, edges, options, given, notes)
        ids, places = _ids.match_ids(table, id_column, edges, notes)
    graph, edge_fields, globals = _edges.build(edges, places, len(ids), directed, notes)

    def name(table: Table | None, column: int | None) -> str | None:
        return None if table is None or column is None else table.names[column]

    encoder: dict[str, Any] = copy.deepcopy(given or {}) or {
        "version": _encoder.VERSION,
        "directed": directed,
        "edge_columns": edge_table.names,
        "source_column": name(edge_table, edges.source),
        "destination_column": name(edge_table, edges.destination),
        "weight_column": name(edge_table, edges.weight),
        "node_columns": [] if table is None else table.names,
        "id_column": name(table, id_column),
        "split_column": name(table, split),
        "target": name(table, target),
        "task": None,
        "classes": None,
        "features": [],
        "structural": True,
    }
    fields: dict[str, Any] = {}
    if table is not None:
        if given is None and target is not None:
            encoder["task"], encoder["classes"] = _target.fit(table, target, options.task, notes)
        parsed: _features.Parsed = {}
        if given is not None:
            fields = _known_labels(table, target, split, encoder["classes"], notes)
        else:
            fields = _labels(table, graph, target, split, encoder["classes"], options.seed, notes)
            train = fields["train_mask"].numpy() if fields else np.ones(len(table), bool)
            roles = {id_column: "the ids", target: "the target", split: "the split"}
            taken = {column: role for column, role in roles.items() if column is not None}
            twins = _ids.second_ids(table, edges)
            encoder["features"] = _features.fit(table, taken, twins, train, options, parsed, notes)
            encoder["structural"] = not encoder["features"]
        if encoder["features"]:
            fields = {"x": _features.apply(table, encoder["features"], parsed, notes), **fields}
    if encoder["structural"]:
        fields = {"x": structural(graph), **fields}
        notes.append(
            "there is no feature column, so x holds structural features made from degrees (features=)"
        )
    if encoder["classes"] is not None:
        globals["classes"] = list(encoder["classes"])
    globals |= {"assumptions": notes, "encoder": encoder}
    return Data(graph, fields, edge_fields, globals, ids.to_pylist())


def _check_without_nodes(edge_table: Table, options: Options, encoder: dict[str, Any] | None) -> None:
    for option in ("target", "id_column", "split_column", "features", "ignore", "categorical"):
        if getattr(options, option) not in (None, []):
            raise InputError(f"{option}= names a column of the node table, but there is none; pass nodes=")
    if encoder is not None and encoder["features"]:
        raise InputError("the encoder takes its features from a node table, but there is none; pass nodes=")
    if not len(edge_table):
        raise InputError(f"{edge_table.label} has a header but no rows")


def _find_roles(
    table: Table, edges: _edges.EdgeList, options: Options, encoder: dict[str, Any] | None, notes: list[str]
) -> tuple[int, int | None, int | None]:
    """The columns of the ids, the target and the split."""
    if not len(table):
        raise InputError(f"{table.label} has a header but no rows")
    if encoder is not None:
        _encoder.restore_names(table, encoder["node_columns"], encoder["target"], notes)
    roles = {o: _encoder.column(table, o, options, encoder) for o in ("id_column", "target", "split_column")}
    for one, other in (("id_column", "target"), ("id_column", "split_column"), ("target", "split_column")):
        if (column := roles[one]) is not None and column == roles[other]:
            raise InputError(f"{one}= and {other}= both name {table.title(column)}; choose two columns")
    id_column = roles["id_column"]
    if id_column is None:
        id_column = _ids.find_id_column(table, edges, list(roles.values()), notes)
    else:
        notes.append(f"{table.label}: {table.title(id_column)} holds the ids (id_column=)")
    return id_column, roles["target"], roles["split_column"]


def _labels(
    table: Table,
    graph: Graph,
    target: int | None,
    split: int | None,
    classes: list[str] | None,
    seed: int,
    notes: list[str],
) -> dict[str, Any]:
    """`y` and the masks of a table to train on."""
    fields, labelled = {}, np.ones(len(table), bool)
    if target is not None:
        fields["y"], labelled = _target.encode(table, target, classes, notes)
    if split is not None:
        fields |= _target.read_split(table, split, labelled, notes)
        if not fields["train_mask"].any():
            raise InputError(
                f"{table.label}: {table.title(split)} marks no labelled row as train (split_column=)"
            )
    elif target is not None:
        try:
            parts = split_nodes(Data(graph, fields), seed=seed)
        except InputError as error:
            raise InputError(
                f"{table.label}: cannot split the labelled rows (split_column=): {error}"
            ) from None
        fields |= {name: parts.nodes[name] for name in _target.MASKS}
        notes.append(f"{table.label}: with no split_column=, drew {_target.sizes(fields)} (seed=)")
    return fields


def _known_labels(
    table: Table, target: int | None, split: int | None, classes: list[str] | None, notes: list[str]
) -> dict[str, Any]:
    """What a table to predict has of those. No split is drawn: its test rows could be training rows."""
    fields, labelled = {}, np.ones(len(table), bool)
    try:
        if target is not None:
            fields["y"], labelled = _target.encode(table, target, classes, notes)
        if split is not None:
            fields |= _target.read_split(table, split, labelled, notes)
    except InputError as error:  # predicting needs neither
        notes.append(f"left out the {'split' if fields or target is None else 'labels'}: {error} (target=)")
    return fields
