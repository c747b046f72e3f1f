"""`Edges`: a checked copy of an edge list, with the layouts that are built from it on demand."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnkit.base import (
    InputError,
    InputIndexError,
    assert_on_device,
    check_room,
    is_standalone,
    is_traced,
    may_synchronise,
    outside,
    refusing,
)
from gnnkit.kernels import Csr, Walk, backend_for, index_dtype

from .groups import Description, Groups, PtrGroups, first_offender

T = TypeVar("T")
NO_LOOPS = -1
# By side and looped side. Looking these up makes a compiler treat both as constants.
_KINDS = [[f"edges {side} {loops}" for loops in (0, 1, NO_LOOPS)] for side in (0, 1)]


class Edges:
    """``pairs [2, E]`` between node sets of `sizes`. Once `checked`, nobody else holds `pairs`."""

    def __init__(
        self,
        pairs: Tensor,
        sizes: tuple[int, int],
        checked: bool,
        is_sorted: tuple[bool, bool] = (False, False),
        num_loops: int | None = None,
    ) -> None:
        self.pairs, self.sizes, self.length = pairs, sizes, pairs.shape[1]
        self.checked, self.is_sorted, self.num_loops = checked, is_sorted, num_loops
        # Edges with added self-loops are described by the edges they came from.
        self.root, self.looped_side, self.given_sorted = pairs, NO_LOOPS, is_sorted
        self.origin, self.is_padded = pairs, False
        self._cache: dict[Hashable, Any] = {}

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Keep something that the structure alone determines."""
        if key not in self._cache:
            # What is captured has no values until it is replayed, and what is exported never has.
            if not may_synchronise(self.pairs) or is_standalone():
                return build()
            # An inference tensor could not be saved for a later backward pass.
            with torch.inference_mode(False):
                self._cache[key] = build()
        return self._cache[key]

    def resized(self, sizes: tuple[int, int]) -> "Edges":
        """The same checked pairs, among at least as many nodes. The last few sizes keep their layouts."""
        known = self._cache.setdefault("resized", {})
        found = known.pop(sizes, None) or Edges(self.pairs, sizes, True, self.is_sorted, self.num_loops)
        for old in list(known)[:-3]:
            known.pop(old, None)
        known[sizes] = found
        return found

    def remember(self, side: int, nodes: Tensor, csr: Csr, neighbours: Tensor) -> None:
        """Take what `End` would otherwise build for one side."""
        self._cache.update({("nodes", side): nodes, ("csr", side): csr, ("neighbours", side): neighbours})


class End(Groups):
    """The edges grouped by one of their ends: side 0 is row 0 of the pairs."""

    keeps_csr = True

    def __init__(self, edges: Edges, side: int) -> None:
        self.edges, self.side = edges, side
        self.size, self.length = edges.sizes[side], edges.length
        self.checked, self.is_sorted = edges.checked, edges.is_sorted[side]
        self.covers = not edges.is_padded

    @property
    def other(self) -> "End":
        return End(self.edges, 1 - self.side)

    def describe(self) -> Description:
        edges = self.edges
        return edges.root, _KINDS[self.side][edges.looped_side], [*edges.sizes, edges.length]

    def nodes(self) -> Tensor:
        """This end of each edge, ``[E]``."""
        edges = self.edges
        if not edges.checked:  # in standard operators, for a standalone program
            return _loop_order(edges, edges.looped_side)[self.side]
        return edges.cached(("nodes", self.side), lambda: edges.pairs[self.side])

    def index(self) -> Tensor:
        if not self.checked:
            return self.nodes()[None, :, None]
        return self.edges.cached(("index", self.side), lambda: self.nodes()[None, :, None])

    def csr(self) -> Csr:
        return self.edges.cached(("csr", self.side), self._build_csr)

    def ids(self) -> Tensor:
        return self.nodes()

    def walk(self, reads_far: bool) -> Walk:
        def build() -> Walk:
            return self.csr().walk(self.length, *(self.neighbours(), self.other.size) if reads_far else ())

        return self.edges._cache.get(key := ("walk", self.side, reads_far)) or self.edges.cached(key, build)

    def singles(self) -> Groups:
        """Each of this end's nodes as an item in a group of its own."""

        def build() -> Groups:
            ptr = torch.arange(self.size + 1, dtype=self.edges.pairs.dtype, device=self.edges.pairs.device)
            return PtrGroups(ptr[None], self.size, checked=True, covers=True)

        return self.edges.cached(("singles", self.side), build)

    def _build_csr(self) -> Csr:
        nodes, dtype = self.nodes(), self.edges.pairs.dtype
        check_room("edge_index", self.edges.pairs, self.size, dtype.itemsize)
        if self.is_sorted:
            return Csr(backend_for(nodes).index_to_ptr(nodes, self.size).to(dtype), None)
        ptr, perm = backend_for(nodes).sort(nodes, self.size)
        return Csr(ptr.to(dtype), perm.to(dtype), self.covers)

    def neighbours(self) -> Tensor:
        """The far end of the edge at each position of `csr`."""
        return self.edges.cached(("neighbours", self.side), self._build_neighbours)

    def _build_neighbours(self) -> Tensor:
        perm, far = self.csr().perm, self.other.nodes()
        return far if perm is None else _permuted(far[None], perm)[0]

    def greatest_degree(self) -> int:
        def build() -> int:
            return int(torch.bincount(self.nodes(), minlength=1)[: max(self.size, 1)].max())

        return self.edges.cached(("greatest degree", self.side), build)

    def origin(self) -> Tensor:
        """After `with_self_loops`: each edge's old position, or E + n for the loop on node n."""
        return self.edges.origin if self.checked else torch.arange(self.length, device=self.edges.root.device)

    def route(self) -> tuple[str, str]:
        if self.edges.given_sorted[self.side]:
            return "csr", "edges are sorted"
        return "permuted-csr", "edges are sorted once, and the order is cached"

    def with_self_loops(self) -> "End":
        """These edges without their self-loops, plus one on every node of this end, sorted.

        If the old loops could not be counted, they stay as padding that is in no group. The
        length is then E + N whatever the values are, so a compiler never has to look at them.
        """
        edges = self.edges
        dropped = 0 if is_standalone() else edges.num_loops or 0
        length = edges.length - dropped + self.size
        if is_traced() or not edges.checked:
            return End(deferred(edges.pairs, edges.sizes, self.side, length), self.side)
        return End(looped(edges, self.side, length), self.side)


def _permuted(rows: Tensor, perm: Tensor) -> Tensor:
    if not rows.is_cpu:
        return rows.index_select(1, perm)
    return backend_for(rows).gather(perm[None, :, None], rows.unsqueeze(2)).squeeze(2)


def _loop_order(edges: Edges, side: int) -> Tensor:
    """The old pairs, with their loops turned into padding, and then the new loops."""
    pairs = edges.pairs
    if side == NO_LOOPS:
        return pairs
    is_loop = pairs[0] == pairs[1]
    old = torch.stack([torch.where(is_loop, edges.sizes[end], pairs[end]) for end in (0, 1)])
    loops = torch.arange(edges.sizes[side], dtype=pairs.dtype, device=pairs.device)
    return torch.cat([old, loops.expand(2, -1)], 1)


def looped(edges: Edges, side: int, length: int) -> Edges:
    def build() -> Edges:
        check_room("edge_index", edges.pairs, edges.sizes[side], edges.pairs.itemsize)
        size, both = edges.sizes[side], _loop_order(edges, side)
        exact = None if edges.num_loops is None else both.shape[1] - edges.num_loops
        if length not in (both.shape[1], exact):
            raise InputError(
                "this program was traced on a Graph with another number of self-loops; trace it again"
            )
        ptr, order = backend_for(both).sort(both[side], size)  # padding sorts to the end
        origin = order[:length]
        result = Edges(_permuted(both, origin), edges.sizes, True, (side == 0, side == 1), size)
        result.root, result.looped_side, result.origin = edges.pairs, side, origin
        result.given_sorted = (side == 0 and edges.is_sorted[0], side == 1 and edges.is_sorted[1])
        result.is_padded = length != exact
        result.cached(("csr", side), lambda: Csr(ptr.to(both.dtype), None, length == exact))
        return result

    return edges.cached(("looped", side, length), build)


def deferred(pairs: Tensor, sizes: tuple[int, int], looped_side: int = NO_LOOPS, length: int = 0) -> Edges:
    """Edges whose values are checked only when a primitive runs on them."""
    if looped_side == NO_LOOPS and is_standalone():  # which records no primitive
        is_bad = outside(pairs[0], sizes[0]) | outside(pairs[1], sizes[1])
        pairs = refusing(pairs, is_bad, "edge_index is out of range")
    edges = Edges(pairs, sizes, False)
    if looped_side != NO_LOOPS:
        edges.looped_side, edges.length, edges.is_padded = looped_side, length, True
    return edges


# The checked edges that are alive, by the address of their pairs. A compiled program passes only
# that tensor to an operator, which finds the layouts again here.
owners: "weakref.WeakValueDictionary[tuple[int, torch.device], Edges]" = weakref.WeakValueDictionary()


def adopt(edges: Edges) -> Edges:
    if edges.length:
        owners[edges.pairs.data_ptr(), edges.pairs.device] = edges
    return edges


def snapshot(edge_index: Tensor, sizes: tuple[int, int], synchronise: bool = True) -> Edges:
    """Check and copy ``edge_index [2, E]``."""
    length = edge_index.shape[1]
    is_sorted: tuple[bool, bool] = (not length, not length)
    loops = None if length else 0
    if length and synchronise:
        *summaries, loops = backend_for(edge_index).summarise_edges(edge_index)
        for side, (low, high, _) in enumerate(summaries):
            if low < 0 or high >= sizes[side]:
                raise InputIndexError(_out_of_range(edge_index, sizes, side))
        is_sorted = (summaries[0][2], summaries[1][2])
    elif length:
        safe = torch.stack([row.clamp(0, n - 1) for row, n in zip(edge_index, sizes, strict=True)])
        if 0 in sizes:
            raise InputIndexError("edge_index has edges, but the graph has no nodes")
        assert_on_device((safe == edge_index).all(), "edge_index is out of range")
        edge_index = safe
    with torch.inference_mode(False):
        dtype = index_dtype(length + max(sizes))  # leaves room for self-loops
        pairs = edge_index.to(dtype, memory_format=torch.contiguous_format, copy=True)
    return adopt(Edges(pairs, sizes, True, is_sorted, loops))


def _out_of_range(edge_index: Tensor, sizes: tuple[int, int], side: int) -> str:
    bad = torch.zeros_like(edge_index, dtype=torch.bool)
    bad[side] = (edge_index[side] < 0) | (edge_index[side].long() >= sizes[side])
    role = "" if sizes[0] == sizes[1] else ("source ", "destination ")[side]
    return (
        f"{first_offender('edge_index', edge_index, bad)}, which is out of range: there are "
        f"{sizes[side]} {role}nodes, and ids start at 0 and cannot be negative"
    )
