"""A call of code that indexes by its edges itself: a gather opens a kernel, and a scatter closes one."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import FLOATS, any_autocast, bare, is_opaque, version_of
from gnnkit.compiler import Node, Plan, Source, Unfusable
from gnnkit.graph import wrap
from gnnkit.kernels import backend_for
from gnnkit.runtime import copy, count, planned, reduce
from gnnkit.structure import MOST_NODES, Edges, End

from ._call import run
from ._deferred import Deferred
from ._operands import over_rows
from ._pure import private
from ._settling import SettlingCall

# A per-edge value up to this wide is cheaper to store than to recompute. The second limit applies
# before a sum whose message is no wider than that value.
_NARROW, _NARROW_STEP = 16, 4
_ROLES = ("src", "dst")


class Caller:
    """The accelerated layer behind a call: what it may do with its tensors, and a log for its report."""

    reuses = True  # it may use a message again after its sum
    is_hooked = False  # any tensor may be kept

    def __init__(self) -> None:
        self.fused: list[str] = []  # reductions that computed their messages
        self.stored: list[int] = []  # the widths of what was stored for every edge
        self.reasons: list[str] = []
        self.edges: list[Edges] = []  # holding them keeps their layouts

    def kept(self) -> set[int]:
        """The ids of the objects that it holds."""
        return set()


def is_plain(x: Any) -> bool:
    return isinstance(x, Tensor) and not is_opaque(x) and x.layout is torch.strided and not x.is_nested


def _fitted(rows: Tensor, size: int) -> Tensor:
    """Rows beyond the last node that has an edge make no difference."""
    if len(rows) >= size:
        return rows if len(rows) == size else rows[:size]
    return torch.cat([rows, rows.new_zeros(size - len(rows), *rows.shape[1:])])


@private
def _winning(src: Any, peak: Tensor, edge: Any) -> tuple[Tensor, Tensor]:
    values = src if edge is None else edge
    wins = (values == peak).to(values.dtype)
    return values * wins, wins


class _Shared(torch.autograd.Function):
    """The peak, whose gradient goes to the sum of its winners, in equal shares."""

    @staticmethod
    def forward(ctx: Any, total: Tensor, peak: Tensor, winners: Tensor) -> Tensor:
        ctx.save_for_backward(winners)
        return peak.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad / ctx.saved_tensors[0], None, None


_shared = bare(_Shared)


class IndexedCall(SettlingCall):
    """`given` is the caller's edge_index or sparse matrix. Its `pairs` ``[2, E]`` equal the `edges`."""

    multiplies_by_kind = True

    def __init__(self, given: Any, pairs: Tensor, edges: Edges, caller: Caller) -> None:
        super().__init__(End(edges, 1))
        self.given, self.tight, self.caller = given, edges, caller
        self._sizes: dict[int, int] = {}
        self._copies: dict[int, tuple[Tensor, int, Tensor]] = {}
        self._rows = [(row, version_of(row), side) for side, row in enumerate(pairs)]

    def blame(self, reason: str) -> None:
        super().blame(reason)
        self.caller.reasons.append(reason)

    def before_edit(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        self._copies = {key: v for key, v in self._copies.items() if v[0].untyped_storage() is not storage}
        self._rows = [entry for entry in self._rows if entry[0].untyped_storage() is not storage]
        if self.alive():
            super().before_edit(tensor)
        else:
            self._read.clear()

    def side_of(self, index: Any, axis: int = 0) -> int | None:
        """The row of the edge index that `index` has along `axis`, and repeats along its other axes."""
        index = index.as_tensor() if hasattr(index, "as_tensor") else index
        if not is_plain(index) or index.dtype not in (torch.int32, torch.int64) or index.dim() <= axis:
            return None
        if index.shape[axis] != self.edges or index.device != self.device or not index.numel():
            return None
        ids = index.as_strided((self.edges,), (index.stride(axis),))
        strides = [index.stride(axis) * (at == axis) for at in range(index.dim())]
        is_repeated = all(
            n == 1 or a == b for n, a, b in zip(index.shape, index.stride(), strides, strict=True)
        )
        side = self._side_of_row(ids)
        fits = side is None or is_repeated or torch.equal(index, index.as_strided(index.shape, strides))
        return side if fits else None

    def _side_of_row(self, ids: Tensor) -> int | None:
        place = ids.data_ptr(), ids.stride(), ids.dtype
        for row, version, side in self._rows:
            if (row.data_ptr(), row.stride(), row.dtype) == place and version_of(row) == version:
                return side
        for side in (1, 0):
            if backend_for(ids).equal(ids[None], self.tight.pairs[side, None]):
                self._rows.append((ids, version_of(ids), side))
                return side
        return None

    def end_for(self, side: int, nodes: int) -> End | None:
        """One end, if so many nodes hold its ids. The first count that is met for it becomes its size."""
        if not self.tight.sizes[side] <= nodes < MOST_NODES:
            return None
        if side not in self._sizes:
            self._sizes[side] = nodes
            first, second = (self._sizes.get(s, max(nodes, self.tight.sizes[s])) for s in (0, 1))
            self.end = End(self.tight.resized((first, second)), 1)
        return End(self.end.edges, side)

    def takes(self, x: Any) -> bool:
        return (
            (self.owns(x) or is_plain(x)) and x.dtype in FLOATS and x.device == self.device and x.numel() > 0
        )

    def gathered(self, end: End, table: Tensor) -> Deferred:
        """The deferred rows of `table`. They are read from a copy, so the caller may edit it at any time."""
        self._copies = self._copies if self.alive() else {}
        _, version, own = self._copies.get(id(table), (None, -1, table))
        if version != version_of(table) or (table.is_inference() and not torch.equal(table, own)):
            self._copies[id(table)] = table, version_of(table), (own := copy(table))
        return self._entered(Source(_ROLES[end.side], _fitted(own, end.size)), None)

    def has_edges(self, x: Tensor) -> bool:
        """Whether a real tensor seems to have a row for each edge. Only speed depends on that."""
        return x.shape[:1] == (self.edges,) and self.edges > max(self.tight.sizes) and x.device == self.device

    def edge_data(self, rows: Tensor, weight: Tensor) -> Deferred:
        """If torch would keep `rows` itself for the gradient of `weight`, then nobody may edit them."""
        rows = copy(rows) if rows.is_inference() else rows
        self._read.append((rows, version_of(rows)))
        return self._entered(Source("edge", rows, any_autocast() or not weight.requires_grad), rows)

    def real(self, node: Node) -> Tensor:
        is_new = node not in self._real and (node.source is None or node.source.role in _ROLES)
        if is_new and not (node.call and node.call[0].is_view) and node.op != "view":
            self.caller.stored.append(math.prod(node.shape))
        return super().real(node)

    # Reducing

    def _multiplies(self, node: Node) -> bool:
        """Whether its kernel has matrix products, after all that can be is moved to the nodes."""
        if not any(n.op == "product" for n in self.ancestors(node)):
            return False
        try:
            recipe = self.lowered(node, "edgewise")[0]
        except Unfusable:
            return False
        return any(type(call.func) is Plan and call.func.is_staged for call in recipe.calls)

    def _root(self, x: Deferred, is_sum: bool) -> Node:
        """Store first what is alive and may be used again, if that is cheaper, and what the layer keeps."""
        root, caller = self.node_of(x), self.caller
        needed, kept = self.ancestors(root), caller.kept()
        for other in self.alive():
            if (node := other.node) not in needed or not other.per_edge or node.op == "detach":
                continue
            is_computed = node.source is None and other.is_floating_point()
            width = math.prod(node.shape)
            is_narrow = width <= (_NARROW if not is_sum or width < math.prod(root.shape) else _NARROW_STEP)
            is_narrow = is_narrow and not (is_sum and node is root)
            may_be_kept = is_computed and (is_narrow or (caller.is_hooked and other.requires_grad))
            is_costly = is_computed and (caller.reuses or not is_sum) and self._multiplies(node)
            if may_be_kept or is_costly or id(other) in kept:
                self.real(node)
        return root

    def settle(self, tensors: Sequence[Deferred] | None = None) -> None:
        for x in tensors or ():
            if x.per_edge and self.is_usual():
                self._root(x, False)
        super().settle(tensors)

    def _fuse(self, end: End, root: Node, how: str) -> Tensor:
        if root not in self._real:
            try:
                result = self.launch(root, how, end.side)
                self.caller.fused.append(how)
                return result
            except Unfusable as obstacle:
                self.blame(str(obstacle))
        return over_rows(reduce, end, self.real(root), how)

    def total(self, end: End, x: Any, size: int, how: str = "sum") -> Tensor:
        """The sum or the mean of each node's rows of `x`."""
        if self.owns(x):
            return _fitted(self._fuse(end, self._root(x, True), how), size)
        return _fitted(over_rows(reduce, end, x, how), size)

    def extreme(self, end: End, x: Any, how: str, start: Tensor, includes_start: bool) -> Tensor:
        """As ``start.scatter_reduce``: ties share the gradient, and `start` counts even if left out."""
        src, edge, wants_grad = None, x, self.grad_mode and x.requires_grad
        if self.owns(x):
            root = self._root(x, False)
            is_neighbour = root.call is None and root.source.role == _ROLES[1 - end.side]
            if wants_grad and (root in self._real or not is_neighbour):
                # Two kernels could round one message differently, and then no edge would win.
                edge = self.real(root)
            else:
                with torch.no_grad():
                    peak = self._fuse(end, root, how)
                if wants_grad:
                    src, edge = root.source.base, None
                    self.note_fused(root, src)
        if is_plain(edge):
            peak = over_rows(reduce, end, edge.detach(), how)
        old = _fitted(start, end.size)
        if includes_start:
            peak = (torch.maximum if how == "max" else torch.minimum)(peak, old)
        peak = keeping_unreached(end, peak, old)
        if wants_grad:
            total, winners = run(wrap(end, True), "sum", (_winning,), (src, peak, edge))
            peak = _shared(total, peak, winners.detach() + (old == peak))
        return torch.cat([peak, start[end.size :]]) if len(start) > end.size else peak[: len(start)]

    def first_extreme(self, end: End, x: Deferred, how: str, size: int) -> tuple[Tensor, Tensor] | None:
        """A max or min and the first edge that has it, if one kernel gives those and they are finite."""
        root = self._root(x, False)
        try:
            recipe, tape, _ = self.lowered(root, how, end.side, "int64")
        except Unfusable:
            return None
        if size > end.size or root in self._real or (found := recipe.only_plan()) is None:
            return None
        self.check_unedited()
        job = planned(found[0], f"propagate_{how}")
        values, winners = job(end, *map(tape.read, found[1]), numbers=tape.numbers)
        if not (values.abs() < torch.finfo(values.dtype).max).all():
            return None
        self.note_fused(root, values)
        self.caller.fused.append(how)
        return values[:size].clone(), winners[:size].clone()


def keeping_unreached(end: End, result: Tensor, start: Tensor) -> Tensor:
    """`result`, with the rows of `start` for the nodes that have no edges."""
    nodes = end.edges.cached(("unreached", end.side), lambda: (count(end).flatten() == 0).nonzero().flatten())
    return result.index_copy_(0, nodes, start.index_select(0, nodes)) if len(nodes) else result
