"""Gather the nodes and edges of a file that lists them one by one, with attributes."""

from typing import Any

import numpy

from gnnkit.graph import Data
from gnnkit.graph._convert import column

from ._edges import with_reverses
from ._source import Source, shown

# An attribute that one node has takes a cell for every node.
_MAX_CELLS = 2**26


class Records:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.nodes: list[dict[str, Any]] = []
        self.edges: list[dict[str, Any]] = []
        self.globals: dict[str, Any] = {}
        self.defaults: dict[str, dict[str, Any]] = {"node": {}, "edge": {}}
        self.labels: list[str] | None = None  # for a format whose ids only link its records
        self._positions: dict[str, int] = {}
        self._node_lines: list[int] = []
        self._links: list[tuple[int, str, str, bool]] = []

    def add_node(self, line: int, name: str, fields: dict[str, Any]) -> None:
        if name in self._positions:
            first = self._node_lines[self._positions[name]]
            raise self.source.error(line, f"the node id {shown(name)} is already used on line {first}")
        self._positions[name] = len(self.nodes)
        self._node_lines.append(line)
        self.nodes.append(fields)

    def add_edge(self, line: int, start: str, end: str, is_directed: bool, fields: dict[str, Any]) -> None:
        self._links.append((line, start, end, is_directed))
        self.edges.append(fields)

    def to_data(self, directed: bool | None) -> Data:
        ends = [self._position(link[0], name) for link in self._links for name in link[1:3]]
        pairs = numpy.array(ends, "int64").reshape(-1, 2)
        is_directed = numpy.array([link[3] for link in self._links], bool)
        graph, rows = with_reverses(self.source, pairs, is_directed, directed, len(self.nodes))
        nodes = self._columns("node", self.nodes)
        edges = self._columns("edge", [self.edges[row] for row in rows.tolist()])
        if "assumptions" in self.globals:
            self.globals["file_assumptions"] = self.globals["assumptions"]
            self.source.assume("The graph's own attribute 'assumptions' is kept as 'file_assumptions'.")
        whole = self.globals | {"assumptions": self.source.assumptions}
        return Data(graph, nodes, edges, whole, self.labels or list(self._positions))

    def _position(self, line: int, name: str) -> int:
        if name not in self._positions:
            raise self.source.error(line, f"the edge names the node {shown(name)}, which is not declared")
        return self._positions[name]

    def _columns(self, level: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
        defaults = dict.fromkeys(name for row in rows for name in row) | self.defaults[level]
        if len(defaults) * len(rows) > _MAX_CELLS:
            size = f"{len(rows):,} {level}s with {len(defaults):,} attributes"
            raise self.source.error(None, f"{size} are over the limit of {_MAX_CELLS:,} values")
        values = {name: [row.get(name, default) for row in rows] for name, default in defaults.items()}
        if gaps := [shown(name) for name, cells in values.items() if None in cells]:
            names = ", ".join(gaps[:5]) + (f" and {len(gaps) - 5:,} more" if gaps[5:] else "")
            self.source.assume(f"Some {level}s lack {names}; those values are None.")
        return {name: column(cells) for name, cells in values.items()}
