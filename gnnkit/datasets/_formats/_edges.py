"""Turn the nodes and edges that a file lists into a sorted graph."""

from typing import Any

import numpy
import torch

from gnnkit.graph import Data, Graph, column
from gnnkit.transforms import stable_order

MAX_DEPTH = 100
_MAX_CELLS = 2**26  # an attribute that one node has takes a cell for every node


class Fault(Exception):
    """What is wrong in a file, as ``Fault(line or None, problem)``. `read_file` adds the file's name."""


def sorted_graph(pairs: numpy.ndarray, nodes: int | tuple[int, int]) -> tuple[Graph, numpy.ndarray]:
    """The graph of ``[E, 2]`` pairs in order of destination, and the row behind each of its edges."""
    rows = stable_order(pairs[:, 1])
    return Graph(torch.from_numpy(pairs.take(rows, 0).T), nodes), rows


def with_reverses(
    notes: list[str], pairs: numpy.ndarray, is_directed: numpy.ndarray, directed: bool | None, nodes: int
) -> tuple[Graph, numpy.ndarray]:
    """As `sorted_graph`, with undirected edges both ways. `directed` overrules the file."""
    is_mirrored = ~is_directed
    if directed:
        is_mirrored[:] = False
        notes.append("Each edge goes one way, as it is written, because directed is True.")
    elif not is_directed.any():
        notes.append("The edges are undirected, so each goes both ways.")
    elif directed is None:
        rest = "; the others go both ways" if is_mirrored.any() else ""
        notes.append(f"{is_directed.sum():,} of {len(pairs):,} edges are directed, as the file says{rest}.")
    else:
        is_mirrored |= ~numpy.isin(pairs @ (1, nodes), pairs[is_directed] @ (nodes, 1))
        notes.append("Each edge that has no reverse gets one, because directed is False.")
    added = (is_mirrored & (pairs[:, 0] != pairs[:, 1])).nonzero()[0]
    graph, order = sorted_graph(numpy.concatenate([pairs, pairs[added, ::-1]]), nodes)
    return graph, numpy.concatenate([numpy.arange(len(pairs)), added])[order]


class Records:
    """Used in place of a NetworkX graph, which merges repeated ids, invents nodes and reorders edges."""

    def __init__(self, notes: list[str]) -> None:
        self.notes = notes
        self.nodes: list[tuple[int, str, dict[str, Any]]] = []  # line, id, fields
        self.edges: list[tuple[int, str, str, bool, dict[str, Any]]] = []  # line, ends, is directed, fields
        self.shared: dict[str, dict[str, Any]] = {"node": {}, "edge": {}, "graph": {}}  # defaults and globals
        self.labels: list[str] | None = None  # for a format whose ids only link its records

    def to_data(self, directed: bool | None) -> Data:
        places: dict[str, int] = {}
        for place, (line, name, _) in enumerate(self.nodes):
            if (first := places.setdefault(name, place)) != place:
                raise Fault(line, f"the node id {name!r:.60} is already used on line {self.nodes[first][0]}")
        if unknown := [(edge[0], end) for edge in self.edges for end in edge[1:3] if end not in places]:
            line, name = unknown[0]
            raise Fault(line, f"the edge names the node {name!r:.60}, which is not declared")
        pairs = numpy.array([places[end] for edge in self.edges for end in edge[1:3]], "int64")
        is_directed = numpy.array([edge[3] for edge in self.edges], bool)
        graph, rows = with_reverses(self.notes, pairs.reshape(-1, 2), is_directed, directed, len(places))
        nodes = self._columns("node", [node[-1] for node in self.nodes])
        edges = self._columns("edge", [self.edges[row][-1] for row in rows.tolist()])
        if "assumptions" in (whole := self.shared["graph"]):
            whole["file_assumptions"] = whole["assumptions"]
            self.notes.append("The graph's own attribute 'assumptions' is kept as 'file_assumptions'.")
        return Data(graph, nodes, edges, whole, self.labels or list(places))

    def _columns(self, level: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
        defaults = dict.fromkeys(name for row in rows for name in row) | self.shared[level]
        if len(defaults) * len(rows) > _MAX_CELLS:
            size = f"{len(rows):,} {level}s with {len(defaults):,} attributes"
            raise Fault(None, f"{size} are over the limit of {_MAX_CELLS:,} values")
        values = {name: [row.get(name, default) for row in rows] for name, default in defaults.items()}
        if gaps := [f"{name!r:.60}" for name, cells in values.items() if None in cells]:
            names = ", ".join(gaps[:5]) + (f" and {len(gaps) - 5:,} more" if gaps[5:] else "")
            self.notes.append(f"Some {level}s lack {names}; those values are None.")
        return {name: column(cells) for name, cells in values.items()}
