"""Graphs to and from NetworkX."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.graph import Data, Graph, as_list, column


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


def to_networkx(data: Data, directed: bool) -> Any:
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
        raise InputError(
            f"node_ids repeats {repeated!r}, and NetworkX would merge those nodes; make the ids unique"
        )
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
                f"directed is False, but the edge {start!r} -> {end!r} has no reverse with the same fields; "
                "pass directed=True"
            )
    return [edge for edge in edges if edge[0] <= edge[1]]


def _rows(fields: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    columns = {name: as_list(field) for name, field in fields.items()}
    return [{k: values[i] for k, values in columns.items() if values[i] is not None} for i in range(count)]


def _columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: column([row.get(name) for row in rows]) for name in names}
