"""Graphs to and from SciPy and NetworkX."""

import collections
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe

from ._graph import Graph
from ._numbers import as_array, as_list, from_untyped

if TYPE_CHECKING:
    from ._data import Data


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


def to_scipy(data: "Data", weight: str | None) -> Any:
    from scipy import sparse

    graph = data.graph
    if weight == "weight" and weight not in data.edges and "edge_weight" in data.edges:
        weight = "edge_weight"  # PyG's name for it
    if weight is not None and weight in data.edges:
        values = data.edges[weight]
        if not isinstance(values, Tensor) or values.dim() != 1:
            raise InputError(f"edges[{weight!r}] is {describe(values)}; a matrix takes one number an edge")
    elif weight in (None, "weight"):
        values = torch.ones(graph.num_edges, device="cpu")
    else:
        raise InputError(f"weight is {weight!r}, but the edge fields are {list(data.edges)}")
    ends = tuple(graph.edge_index.cpu().numpy())
    return sparse.coo_array((as_array(values).copy(), ends), shape=(graph.num_src, graph.num_dst))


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


def to_networkx(data: "Data", directed: bool) -> Any:
    import networkx

    if not isinstance(directed, bool):
        raise InputTypeError(f"directed is {directed!r}; expected True or False")
    graph = data.graph
    pairs = graph.edge_index.cpu()
    if graph.is_bipartite:
        ids = [
            (side, n) for side, own in zip(("src", "dst"), data.node_ids, strict=True) for n in as_list(own)
        ]
        nodes = [
            row
            for side, count in enumerate((graph.num_src, graph.num_dst))
            for row in _rows({k: v[side] for k, v in data.nodes.items() if v[side] is not None}, count)
        ]
        pairs[1] += graph.num_src
    else:
        ids, nodes = as_list(data.node_ids), _rows(data.nodes, graph.num_nodes)
    if len(set(ids)) != len(ids):
        repeated = collections.Counter(ids).most_common(1)[0][0]
        raise InputError(f"node_ids repeats {repeated!r}, and NetworkX would merge those nodes")
    edges = list(zip(*pairs.tolist(), _rows(data.edges, graph.num_edges), strict=True))
    if not directed and not graph.is_bipartite:
        edges = _paired(edges, ids)
    is_multi = len({edge[:2] for edge in edges}) < len(edges)
    kinds = (networkx.DiGraph, networkx.MultiDiGraph) if directed else (networkx.Graph, networkx.MultiGraph)
    result = kinds[is_multi]()
    result.graph.update({**vars(data).get("info", {}), **data.globals})
    result.add_nodes_from(zip(ids, nodes, strict=True))
    result.add_edges_from((ids[u], ids[v], fields) for u, v, fields in edges)
    return result


def _paired(edges: list[Any], ids: list[Any]) -> list[Any]:
    """One edge for each two that are opposite and have the same fields."""
    # As text, NaN equals itself and a list can be a key.
    balance: collections.Counter[tuple[int, int, str]] = collections.Counter()
    for u, v, fields in edges:
        balance[min(u, v), max(u, v), repr(fields)] += (u < v) - (u > v)
    for (u, v, _), excess in balance.items():
        if excess:
            start, end = (ids[u], ids[v]) if excess > 0 else (ids[v], ids[u])
            raise InputError(
                f"directed is False, but the edge {start!r} -> {end!r} has no reverse with the same fields"
            )
    return [edge for edge in edges if edge[0] <= edge[1]]


def _rows(fields: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    columns = {name: as_list(field) for name, field in fields.items()}
    return [{k: values[i] for k, values in columns.items() if values[i] is not None} for i in range(count)]


def _columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: column([row.get(name) for row in rows]) for name in names}


def column(values: list[Any]) -> Any:
    """A tensor if the values are numbers or arrays of one shape, and otherwise the list itself."""
    if _holds_text(values):  # NumPy would pad every string to the longest
        return values
    try:
        array = numpy.array(values)
    except (ValueError, TypeError, RuntimeError):  # ragged, or tensors that NumPy cannot read
        return values
    if array.dtype.kind not in "bif" or _is_rounded(values, array):
        return values
    is_typed = any(hasattr(value, "dtype") for value in values)
    return torch.from_numpy(array) if is_typed else from_untyped(array)


def _is_rounded(values: list[Any], array: numpy.ndarray) -> bool:
    """NumPy makes floats of integers that stand beside a float, or beside an unsigned 64-bit integer."""
    if array.dtype != numpy.float64 or not (numpy.abs(array) >= 2**53).any():
        return False
    given = numpy.array(values, dtype=object).flat
    return any(isinstance(value, (int, numpy.integer)) and int(value) != float(value) for value in given)


def _holds_text(values: list[Any]) -> bool:
    return any(
        isinstance(value, str) or (isinstance(value, list) and str in map(type, value)) for value in values
    )
