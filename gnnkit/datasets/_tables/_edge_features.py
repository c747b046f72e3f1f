"""The remaining columns of an edge table as ``edges["edge_attr"]``."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Graph

from . import _features, _values
from ._edges import EdgeList
from ._leaks import RESTATES, Leaks
from ._names import WEIGHTS, fold, is_about_an_end
from ._options import LISTS, Options
from ._table import Table, count

_MOST_CELLS = 10**8  # beyond which columns that nobody asked for give way


class Labels(NamedTuple):
    """What is known of each node. On a bipartite graph, they are the nodes of one of the `sides`."""

    name: str | None
    y: np.ndarray | None
    train: np.ndarray
    sides: tuple[int, ...] = (0, 1)


def share_out(options: Options, edges: EdgeList, nodes: Table | None) -> tuple[Options, Options]:
    """The options for the edge table and for the node table, each with its own columns in the lists.

    A name that both tables have counts for both. A position is one in the node table, if there is one.
    """
    table, (for_edges, for_nodes) = edges.table, (copy.copy(options), copy.copy(options))
    for option in (option for option in LISTS if getattr(options, option) is not None):
        own, others = list[Any](), []
        for key in getattr(options, option):
            column = table.named(key) if isinstance(key, str) else None
            if nodes is None or (column is not None and not nodes.has(key)):
                own.append(column := table.find(option, key))
                if option == "ignore" and column in (edges.weight, edges.relation):
                    fix = "pass weight_column=none" if column == edges.weight else "rename or remove it"
                    raise table.error(f"ignore= names {table.title(column)}, which is not a feature; {fix}")
            else:
                others.append(key)
                own += [column] * (column in edges.rest and nodes.named(str(key)) is not None)
        setattr(for_edges, option, own)
        setattr(for_nodes, option, others)
    return for_edges, for_nodes


def fit(edges: EdgeList, ends: list[Any], labels: Labels | None, options: Options) -> dict[str, Any]:
    """The entry of the encoder, if a column is usable. `ends` is the two nodes of each row."""
    table = edges.table
    roles = dict.fromkeys(
        set(table.all) - set(edges.rest), "an edge's source, destination, weight or relation"
    )
    kept = np.ones(len(table), bool) if edges.kept is None else edges.kept
    useless = {i: "the weight, which is turned off" for i in edges.rest if fold(table.names[i]) in WEIGHTS}
    useless = useless if options.weight_column == "none" else {}
    train = kept
    if labels is not None and edges.rest:
        train = kept & np.any([labels.train[ends[side]] for side in labels.sides], 0)
        useless |= dict.fromkeys(_leaking(edges, ends, np.flatnonzero(kept), labels), RESTATES)
    features = _features.fit(table, roles, useless, train, options, is_optional=True)
    asked = {table.names[i] for option in ("features", "categorical") for i in getattr(options, option) or ()}
    for feature in sorted(features, key=_features.width, reverse=True):
        if feature["column"] not in asked and len(table) * sum(map(_features.width, features)) > _MOST_CELLS:
            features.remove(feature)
            size = f"{count(_features.width(feature), 'number')} for each of {count(len(table), 'row')}"
            table.say(f"left out {feature['column']!r} after all, as it would take {size}", "features")
    return {"edge_features": features} if features else {}


def _leaking(edges: EdgeList, ends: list[Any], rows: np.ndarray, labels: Labels) -> Iterator[int]:
    """The columns that tell the label of an end, or whether the two ends have the same class."""
    if labels.name is None or labels.y is None:
        return
    table, y = edges.table, labels.y
    yield from (i for i in edges.rest if is_about_an_end(table.names[i], labels.name))
    known, rows = y >= 0 if y.dtype.kind == "i" else ~np.isnan(y), np.random.default_rng(0).permutation(rows)
    trials = []
    for side in labels.sides:
        # One row for each node, or the many edges of one would pass for evidence.
        row_of = np.full(len(y), -1)
        row_of[ends[side][rows]] = rows
        nodes = np.flatnonzero(known & (row_of >= 0))
        trials.append((row_of[nodes], y[nodes]))
    if len(labels.sides) == 2 and y.dtype.kind == "i":
        both = rows[known[ends[0][rows]] & known[ends[1][rows]]][:20_000]
        trials.append((both, (y[ends[0][both]] == y[ends[1][both]]).astype(np.int64)))
    for chosen, answers in (trial for trial in trials if len(np.unique(trial[1])) > 1):
        leaks = Leaks(table.take(chosen), labels.name, answers, np.ones(len(chosen), bool))
        leaks.inspect(edges.rest, None)
        yield from leaks.columns


def fields(
    edges: EdgeList,
    ends: list[Any],
    graph: Graph,
    relation: Tensor | None,
    encoder: dict[str, Any],
    are_needed: bool,
) -> dict[str, Tensor]:
    """The features in the order of the graph's edges. Those of rows that were merged are averaged."""
    table, features = edges.table, encoder.get("edge_features")
    if not features:
        return {}
    try:
        x = _features.apply(table, features)
    except InputError as error:
        if are_needed:  # many models read none
            raise
        table.notes[f"left out the edge features: {error}"] = "ignore"
        return {}
    rows, names = slice(None) if edges.kept is None else edges.kept, encoder.get("relations")
    is_mirrored = not encoder["directed"] and not graph.is_bipartite

    def keys(source: np.ndarray, destination: np.ndarray, kind: Any) -> np.ndarray:
        if is_mirrored:
            source, destination = np.minimum(source, destination), np.maximum(source, destination)
        return (destination.astype(np.int64) * graph.num_src + source) * len(names or [0]) + kind

    kinds: Any = 0
    if names and edges.relation is not None:
        kinds = _values.positions(table, edges.relation, names)[0][rows]
    x, own = x[rows], keys(ends[0][rows], ends[1][rows], kinds)
    if encoder["directed"]:
        return {"edge_attr": x[np.argsort(own, kind="stable")]}
    distinct, places, times = np.unique(own, return_inverse=True, return_counts=True)
    if len(distinct) < len(own):
        table.say("an edge that was merged from several rows has the mean of their features", "directed")
    means = x.new_zeros(len(distinct), x.shape[1])
    means.index_add_(0, torch.from_numpy(places), x.div_(torch.from_numpy(times[places, None])))
    source, destination = graph.edge_index.numpy()
    wanted = keys(source, destination, relation.numpy() if names and relation is not None else 0)
    return {"edge_attr": means[distinct.searchsorted(wanted)]}
