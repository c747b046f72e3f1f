"""Graphs and their data as trees. What is read goes through the ordinary constructors and their checks."""

from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.graph import Batch, Data, Graph

from .tree import Tree


def pack_graph(graph: Graph) -> Tree:
    if graph._parent is not None:
        raise InputError(
            "a sample or a part depends on the graph that it was cut from, so it cannot be saved alone. "
            "To keep just its edges, build a Graph from its edge_index"
        )
    return {"edge_index": graph.edge_index, "num_nodes": graph._size()}


def unpack_graph(tree: Tree) -> Graph:
    if not isinstance(tree["edge_index"], Tensor):
        raise InputTypeError(f"edge_index is {describe(tree['edge_index'])}")
    return Graph(tree["edge_index"], tree["num_nodes"])


def pack_heterogeneous(graphs: dict[Any, Any]) -> Tree:
    for key, graph in graphs.items():
        is_triple = isinstance(key, tuple) and len(key) == 3 and all(isinstance(part, str) for part in key)
        if not (is_triple and type(graph) is Graph):
            raise InputTypeError(
                f"obj[{key!r}] is {describe(graph)}; a dict is saved as a heterogeneous graph, which maps "
                "(src_type, relation, dst_type) to a Graph. For weights, pass the module itself"
            )
    return {"edge_types": list(graphs), "graphs": [pack_graph(graph) for graph in graphs.values()]}


def unpack_heterogeneous(tree: Tree) -> dict[tuple[str, str, str], Graph]:
    pairs = zip(tree["edge_types"], tree["graphs"], strict=True)
    return {(src, relation, dst): unpack_graph(graph) for (src, relation, dst), graph in pairs}


def pack_data(data: Data) -> Tree:
    ids = tuple(map(plain_ids, data.node_ids)) if data.graph.is_bipartite else plain_ids(data.node_ids)
    levels = {level: dict(getattr(data, level)) for level in ("nodes", "edges", "globals")}
    tree = {"graph": pack_graph(data.graph), **levels, "node_ids": ids}
    positions = {level: sorted(names) for level, names in data._positions.items()}
    return {**tree, "positions": positions} if positions else tree


def plain_ids(ids: Any) -> Any:
    return ids if isinstance(ids, (list, tuple, range, Tensor, numpy.ndarray)) else list(ids)


def unpack_data(tree: Tree) -> Data:
    nodes, edges = checked_rows(tree["nodes"]), checked_rows(tree["edges"])
    data = Data(unpack_graph(tree["graph"]), nodes, edges, {**tree["globals"]}, tree["node_ids"])
    return data._marked(tree.get("positions", {}))


def checked_rows(fields: Tree) -> Tree:
    """No saved field is an array, and `Data` would make a list of one however many empty rows it has."""
    for name, value in fields.items():
        if any(isinstance(part, numpy.ndarray) for part in (value if isinstance(value, tuple) else [value])):
            raise InputTypeError(f"the field {name!r} is an array")
    return fields


def pack_batch(batch: Batch) -> Tree:
    tree = {**pack_data(batch), "bounds": torch.from_numpy(numpy.stack(batch._bounds)), "info": batch.info}
    return tree if batch._has_ids else {**tree, "node_ids": None}


def unpack_batch(tree: Tree) -> Batch:
    graph, bounds = unpack_graph(tree["graph"]), tree["bounds"].numpy()
    _check_bounds(bounds, graph, tree["graph"]["edge_index"])
    nodes, edges, whole = (checked_rows(tree[level]) for level in ("nodes", "edges", "globals"))
    batch = Batch.__new__(Batch)._fill(
        graph, graph.is_bipartite, bounds, nodes, edges, whole, tree["node_ids"], {**tree["info"]}
    )
    return batch._marked(tree.get("positions", {}))


def _check_bounds(bounds: numpy.ndarray, graph: Graph, edge_index: Tensor) -> None:
    """Where each graph starts among the sources, the destinations and the edges, as ``[3, graphs + 1]``."""
    if not (
        bounds.dtype == numpy.int64
        and bounds.shape[:-1] == (3,)
        and bounds[:, :1].tolist() == [[0]] * 3
        and bounds[:, -1].tolist() == [graph.num_src, graph.num_dst, graph.num_edges]
        and (bounds[:, 1:] >= bounds[:, :-1]).all()
        and (graph.is_bipartite or (bounds[0] == bounds[1]).all())
    ):
        raise InputError("the batch's graphs do not add up to its nodes and edges")
    counts = numpy.diff(bounds[2])
    for starts, ends in zip(bounds[:2], edge_index.numpy(), strict=True):
        if ((ends < starts[:-1].repeat(counts)) | (ends >= starts[1:].repeat(counts))).any():
            raise InputError("an edge of the batch leaves its graph")
