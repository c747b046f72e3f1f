"""The arguments of `Data` from other libraries' graphs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy
import torch

from gnnkit._errors import InputError, InputTypeError, describe

from ._graph import Graph


def from_scipy(matrix: Any, bipartite: bool | None) -> dict[str, Any]:
    from scipy import sparse

    if not sparse.issparse(matrix) or matrix.ndim != 2:
        raise InputTypeError(f"matrix is {describe(matrix)}; expected a 2-D SciPy sparse matrix")
    rows, columns = matrix.shape
    if bipartite is False and rows != columns:
        raise InputError(f"matrix has shape {[rows, columns]}; one node set needs a square one")
    entries = matrix.tocoo()
    edge_index = torch.from_numpy(numpy.stack([entries.row, entries.col]))
    graph = Graph(edge_index, (rows, columns) if bipartite or rows != columns else rows)
    return {"graph": graph, "edges": {"weight": entries.data}}


def from_networkx(source: Any) -> dict[str, Any]:
    import networkx

    if not isinstance(source, networkx.Graph):
        raise InputTypeError(f"graph is {describe(source)}; expected a NetworkX graph")
    position = {node: i for i, node in enumerate(source)}
    edges = [(position[u], position[v], fields) for u, v, fields in source.edges(data=True)]
    if not source.is_directed():
        edges += [(v, u, fields) for u, v, fields in edges if u != v]
    edges.sort(key=lambda edge: edge[1])
    pairs = torch.tensor([edge[:2] for edge in edges], dtype=torch.int64).view(-1, 2)
    return {
        "graph": Graph(pairs.T, len(position)),
        "nodes": _columns([fields for _, fields in source.nodes(data=True)]),
        "edges": _columns([edge[2] for edge in edges]),
        "globals": dict(source.graph),
        "node_ids": list(position),
    }


def _columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: _column([row.get(name) for row in rows]) for name in names}


def _column(values: list[Any]) -> Any:
    try:
        array = numpy.array(values)
    except (ValueError, TypeError, RuntimeError):  # ragged, or tensors that NumPy cannot read
        return values
    if array.dtype.kind not in "bif":
        return values
    tensor = torch.from_numpy(array)
    # Python's floats have no declared precision, so they take torch's default.
    is_untyped = array.dtype == numpy.float64 and not hasattr(values[0], "dtype")
    return tensor.to(torch.get_default_dtype()) if is_untyped else tensor
