"""Heterogeneous data as trees. What is read goes through the ordinary constructors and their checks."""

from typing import Any

import numpy
import torch

from gnnkit.base import InputError
from gnnkit.graph import HeteroBatch, HeteroData, edge_bounds

from .graphs import checked_rows, pack_heterogeneous, plain_ids, unpack_heterogeneous
from .tree import Tree


def pack_hetero_data(data: HeteroData) -> Tree:
    return {
        **pack_heterogeneous(dict(data.graphs)),
        "nodes": {kind: dict(fields) for kind, fields in data.nodes.items()},
        "edges": [dict(fields) for fields in data.edges.values()],
        "globals": dict(data.globals),
        "node_ids": {kind: plain_ids(ids) for kind, ids in data.node_ids.items()},
    }


def _parts(tree: Tree) -> tuple[Any, Any, Any]:
    graphs = unpack_heterogeneous(tree)
    nodes = {kind: checked_rows(fields) for kind, fields in tree["nodes"].items()}
    return graphs, nodes, dict(zip(graphs, map(checked_rows, tree["edges"]), strict=True))


def unpack_hetero_data(tree: Tree) -> HeteroData:
    return HeteroData(*_parts(tree), {**tree["globals"]}, tree["node_ids"])


def pack_hetero_batch(batch: HeteroBatch) -> Tree:
    return {
        **pack_hetero_data(batch),
        "node_ids": {kind: batch.node_ids[kind] for kind in batch._labelled},
        "bounds": {kind: torch.from_numpy(batch._bounds[kind]) for kind in batch.nodes},
        "num_graphs": len(batch),
        "info": batch.info,
    }


def unpack_hetero_batch(tree: Tree) -> HeteroBatch:
    count, (graphs, nodes, edges) = tree["num_graphs"], _parts(tree)
    if type(count) is not int or count < 0:
        raise InputError(f"the batch has {count!r:.40} graphs")
    bounds: dict[Any, Any] = {kind: tree["bounds"][kind].numpy() for kind in nodes}
    for kind, starts in bounds.items():
        fits = starts.dtype == numpy.int64 and starts.shape == (count + 1,) and starts[0] == 0
        if not (fits and (starts[1:] >= starts[:-1]).all()):
            raise InputError(f"the batch's graphs do not add up to its {kind!r:.80} nodes")
    bounds.update({key: edge_bounds(key, graph, bounds) for key, graph in graphs.items()})
    whole = checked_rows(tree["globals"])
    return HeteroBatch._blank()._fill(
        graphs, nodes, edges, whole, tree["node_ids"], bounds, count, {**tree["info"]}
    )
