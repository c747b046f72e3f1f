"""A GraphML, GML, GEXF or Matrix Market file as an edge table and a node table."""

from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Batch, Data

from . import _typed
from ._table import Notes, Table


def as_tables(data: Data, path: str, directed: bool | None, notes: Notes) -> tuple[Table, Table, bool]:
    """The edges, the nodes with their ids in the last column, and whether the graph is directed."""
    if isinstance(data, Batch):
        raise InputError(f"{path} is a set of graphs with labels of its own; leave out the table options")
    if data.graph.is_bipartite:
        raise InputError(f"{path} has two node sets, but a node table needs one; leave out target=, nodes=")
    notes |= {f"{path}: {said.removesuffix('.')}": "directed" for said in data.globals.get("assumptions", ())}
    ids = pa.array([str(name) for name in data.node_ids], pa.large_string())
    source, destination = data.graph.edge_index.numpy()
    is_symmetric = _is_symmetric(source, destination, data.edges.get("weight"))
    directed = not is_symmetric if directed is None else directed
    # Each undirected edge is in the graph twice, and was in the file once.
    rows = np.flatnonzero(source <= destination) if is_symmetric and not directed else np.arange(len(source))
    ends = [("source", ids.take(source[rows])), ("destination", ids.take(destination[rows]))]
    others = [(name, values.take(rows)) for name, values in _columns(data.edges) if name not in dict(ends)]

    id_name = "id"
    while id_name in map(str.lower, data.nodes):
        id_name = f"node {id_name}"
    columns, index = _columns(data.nodes), [(id_name, ids)]
    nodes = _typed.from_columns(path, columns, index, lambda i: f"node {ids[i].as_py()!r}", notes)
    edge = "the edge from {!r} to {!r}".format
    edges = _typed.from_columns(path, ends + others, [], lambda i: edge(*(str(e[i]) for _, e in ends)), notes)
    return edges, nodes, directed


def _is_symmetric(source: np.ndarray, destination: np.ndarray, weight: Any) -> bool:
    weight = weight.numpy() if isinstance(weight, Tensor) and weight.dim() == 1 else np.zeros(len(source))
    there, back = np.lexsort((weight, source, destination)), np.lexsort((weight, destination, source))
    pairs = ((source, destination), (destination, source), (weight, weight))
    return all(np.array_equal(one[there], other[back], equal_nan=True) for one, other in pairs)


def _columns(fields: Any) -> list[tuple[str, Any]]:
    columns = []
    for name, values in fields.items():
        if isinstance(values, Tensor) and values.dim() > 1:
            columns += [(f"{name}[{i}]", pa.array(v)) for i, v in enumerate(values.flatten(1).T.numpy())]
        else:
            columns.append((name, _typed.to_arrow(values.numpy() if isinstance(values, Tensor) else values)))
    return columns
