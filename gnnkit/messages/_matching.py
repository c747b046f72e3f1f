"""Tell which of one graph's edges those of a call are, after a layer has looped, split or reordered them."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from gnnkit.graph import Graph
from gnnkit.structure import End


class Match(NamedTuple):
    positions: Tensor | None  # of each edge in the graph, or E for an added loop; None if it has no such edge
    is_reversed: bool = False


class Matcher:
    """It goes by content, since a plain ``edge_index`` has no identity. The graph is on one node set."""

    def __init__(self, graph: Graph) -> None:
        self.pairs, self.nodes, self.length = graph.edge_index, graph.num_nodes, graph.num_edges
        self._owners: list[Tensor] = []

    def match(self, end: End) -> Match | None:
        """None if the edges are others, or if there is no telling."""
        edges = end.edges
        if edges.pairs.device != self.pairs.device or not edges.checked:
            return None
        src, dst = edges.root[1 - end.side].long(), edges.root[end.side].long()
        found = self._given(src, dst, end.other.size, end.size)
        if edges.root is edges.pairs or found is None or found.positions is None:
            return found
        positions = torch.cat([found.positions, src.new_full((end.size,), self.length)])
        return Match(positions[end.origin().long()], found.is_reversed)

    def _given(self, src: Tensor, dst: Tensor, sources: int, targets: int) -> Match | None:
        count, is_alike = self.length, sources == targets == self.nodes
        order = torch.arange(len(src), device=src.device)
        ways = list(enumerate((self.pairs, self.pairs.flip(0))))
        for way, (own_src, own_dst) in ways if is_alike else ():
            # The same edges in the same order, perhaps with loops after them.
            if src[:count].equal(own_src) and dst[:count].equal(own_dst) and src[count:].equal(dst[count:]):
                return Match(order.clamp(max=count), bool(way))
        if src.equal(order) and any(dst.equal(owners) for owners in self._owners):
            return Match(None)  # from the groups below to their nodes
        for way, (own_src, own_dst) in ways if sources == self.nodes else ():
            # Each node's incoming edges in several groups, as by relation.
            if src.equal(own_src):
                owners = dst.new_zeros(targets).scatter_(0, dst, own_dst)
                if owners[dst].equal(own_dst):
                    self._owners.append(owners)
                    return Match(order, bool(way))
        if not is_alike:
            return None
        if src.equal(dst) and not (self.pairs[0] == self.pairs[1]).any():
            return Match(None)
        return self._by_ends(src, dst) if count else None

    @functools.cached_property
    def _sorted(self) -> tuple[Tensor, Tensor]:
        keys, order = (self.pairs[0] * self.nodes + self.pairs[1]).sort()
        return keys, order

    def _by_ends(self, src: Tensor, dst: Tensor) -> Match | None:
        """Some of the edges in any order, and loops. Repeated edges cannot be told apart."""
        (keys, order), wanted = self._sorted, src * self.nodes + dst
        first = torch.searchsorted(keys, wanted)
        copies = torch.searchsorted(keys, wanted, right=True) - first
        if not ((copies == 1) | ((copies == 0) & (src == dst))).all():
            return None
        return Match(order[first.clamp(max=self.length - 1)].masked_fill(copies == 0, self.length))
