"""From a tape to its recipe.

Most messages are one plan over heads and columns. Those that rearrange features or multiply them by a matrix are
taken in pieces, and what can be is moved to the nodes.
"""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from gnnkit.base import FLOATS, KERNEL_DTYPES

from .expression import MATRIX_OPS, Expr, Unfusable, node, ordered
from .heads import by_heads, needs_pieces
from .moving import Mover
from .pieces import Pieces, joined
from .plan import Port
from .recipe import Call, Recipe, Script, aten
from .tape import Fixed, Step

_MOST_CODE = 1200


class Goal(NamedTuple):
    """What is to become of a message."""

    how: str  # "sum", "mean", "max", "min", "edgewise" or "softmax", whose roots are a score and a value
    winners: str = ""  # the dtype that names an edge, if there may be a backward pass
    by_source: bool = False  # a neighbour's max or min may name the winning source instead
    drops: bool = False  # a softmax has dropout
    ends: tuple[str, ...] = ("src", "dst")  # those that have fewer nodes than there are edges
    keeps: bool = False  # the messages follow their sums or means as further results
    is_tuple: bool = False
    dtype: torch.dtype | None = None  # of a softmax's result


@functools.lru_cache(maxsize=1024)
def recipe_for(steps: tuple[Step, ...], roots: tuple[int, ...], goal: Goal) -> Recipe:
    if any(step.dtype not in (None, *KERNEL_DTYPES) for step in steps) or any(
        steps[root].dtype not in FLOATS or 0 in steps[root].shape for root in roots
    ):
        raise Unfusable("a result that is not floating point, or has no features")
    if goal.how in ("max", "min") and len(roots) > 1:
        raise Unfusable("a max or min of several results")
    lowering = _Lowering(steps, goal)
    ways = [lowering.by_heads, lowering.in_pieces][: 1 if goal.how == "softmax" else 2]
    first, *others = ways[::-1] if any(map(needs_pieces, itertools.repeat(steps), steps)) else ways
    try:
        return lowering.script.finish(first(roots))
    except Unfusable:
        for way in others:
            with contextlib.suppress(Unfusable):
                return lowering.script.finish(way(roots))
        raise


class _Lowering:
    def __init__(self, steps: Sequence[Step], goal: Goal) -> None:
        # A captured float64 scalar does not raise the precision of what it meets.
        is_double = any(step.dtype is torch.float64 and step.args[:1] != (Fixed("all"),) for step in steps)
        self.steps, self.goal, self.real = steps, goal, "float64" if is_double else "float32"
        self.script = Script(self.real)
        self.mover = Mover(self.script, goal.ends)
        self.rows = Pieces(steps, self.script, self.mover)

    def port(self, role: str, index: int, value: Expr | None = None) -> Port:
        step = self.steps[index]
        return Port(role, KERNEL_DTYPES[step.dtype], step.shape if value is None else (value.width,))

    def by_heads(self, roots: Sequence[int]) -> list[Call]:
        goal, real = self.goal, self.real
        heads, values = by_heads(self.steps, roots, goal.how == "softmax", self.operands)
        ports = [self.port("dst", root) for root in roots]
        if goal.how in ("max", "min"):
            return [self.selected(heads, values[0], ports[0])]
        if goal.how != "softmax":
            return self.totals(heads, values, ports, values, [port._replace(role="edge") for port in ports])
        # The backward pass reads a copy that is not rounded, and that the caller cannot edit.
        per_head, mean = Port("dst", real, (heads,)), ports[1]
        out = mean._replace(dtype=KERNEL_DTYPES[goal.dtype or self.steps[roots[1]].dtype])
        ports = [per_head, per_head, out, *[mean._replace(dtype=real)] * bool(goal.winners)]
        return self.script.plan(heads, "softmax", values, ports)[2:3]

    def operands(self, indices: Sequence[int]) -> list[tuple[Call, Port]]:
        """For some inputs, and for steps that have to be taken in pieces first."""
        found, later = {}, [index for index in indices if self.steps[index].op != "input"]
        for index in set(indices).difference(later):
            role, exposed, _ = (arg.value for arg in self.steps[index].args)
            found[index] = self.script("source", index), self.port(role, index)._replace(exposed=exposed)
        for index, values in zip(later, self.pieces(later), strict=True):
            ports = {value.data[1]._replace(shape=()) if value.op == "input" else None for value in values}
            if len(ports) == 1 and (port := ports.pop()) and port.role != "all":
                parts = [value.data[0] for value in values]
            else:
                port = self.port("edge", index)
                parts = self.script.plan(1, "sum", values, [self.port("edge", index, v) for v in values])
            shape = self.steps[index].shape
            found[index] = joined(self.script, parts, shape), port._replace(shape=shape)
        return [found[index] for index in indices]

    def pieces(self, roots: Sequence[int]) -> list[list[Expr]]:
        rows = [self.rows.row(root).pieces() for root in roots]
        values = self.mover.hoist([value for row in rows for value in row])
        if len(ordered(values)) > _MOST_CODE:
            raise Unfusable(f"its length, which is over {_MOST_CODE} instructions")
        return _like(rows, values)

    def in_pieces(self, roots: Sequence[int]) -> list[Call]:
        script, how, rows = self.script, self.goal.how, self.pieces(roots)
        values = [value for row in rows for value in row]
        edges = [self.port("edge", root, v) for root, row in zip(roots, rows, strict=True) for v in row]
        nodes = [port._replace(role="dst") for port in edges]
        if how in ("max", "min"):
            if _multiplies(values):
                stored = script.plan(1, "sum", values, edges)
                values = [script.leaf(*pair, *pair[1].shape) for pair in zip(stored, edges, strict=True)]
            results = [self.selected(1, *pair) for pair in zip(values, nodes, strict=True)]
        elif how == "edgewise" or self.goal.keeps:
            results = self.totals(1, values, nodes, values, edges)
        else:
            results = self.sunk(values, nodes)
        rows, shapes = rows * (1 + self.goal.keeps), [self.steps[root].shape for root in roots] * 2
        return [joined(script, *pair) for pair in zip(_like(rows, results), shapes, strict=False)]

    def sunk(self, values: list[Expr], ports: Sequence[Port]) -> list[Call]:
        """Sums or means, with their last products on the nodes."""
        script, terms, results = self.script, self.mover.sink(values), []
        wanted: dict[tuple[Expr, Port], None] = {}
        for row, port in zip(terms, ports, strict=True):
            is_last = row[-1][1] is None
            row[:] = [((v, port if is_last else Port("dst", self.real, (v.width,))), m) for v, m in row]
            wanted.update(dict.fromkeys(key for key, _ in row))
        sums = dict(zip(wanted, self.totals(1, *zip(*wanted, strict=True), (), ()), strict=True))
        for ((key, matrix), *rest), port in zip(terms, ports, strict=True):
            result = sums[key] if matrix is None else script(aten.mm.default, sums[key], matrix)
            for key, other in rest:
                result = script(aten.addmm.default, result, sums[key], other)
            results.append(script.cast(result, port.dtype) if matrix or rest else result)
        return results

    def totals(
        self, heads: int, reduced: Sequence[Expr], nodes: Sequence[Port], kept: Sequence[Expr], edges: Any
    ) -> list[Call]:
        """The sums or means of some values, and others as they are, where the goal has them."""
        how = self.goal.how
        if how == "edgewise":
            return self.script.plan(heads, "sum", kept, edges)
        kept, edges = (kept, edges) if self.goal.keeps else ((), ())
        if how == "mean" and (kept or _multiplies(reduced)):
            how, reduced = "sum", [value * node("share", (), 1) for value in reduced]
        return self.script.plan(heads, how, [*reduced, *kept], [*nodes, *edges])

    def selected(self, heads: int, value: Expr, port: Port) -> Call:
        goal, is_neighbour = self.goal, value.op == "input" and value.data[1].role == "src"
        label = goal.winners and ("src" if goal.by_source and is_neighbour else "edge")
        ports = [port, *[port._replace(dtype=goal.winners)] * bool(label)]
        return self.script.plan(heads, goal.how, [value], ports, label)[0]


def _multiplies(values: Sequence[Expr]) -> bool:
    return any(n.op in MATRIX_OPS for n in ordered(values))


def _like(rows: Sequence[Sequence[Any]], items: Sequence[Any]) -> list[list[Any]]:
    """`items`, in rows as long as those."""
    ends = [0, *itertools.accumulate(map(len, rows))]
    return [list(items[start:stop]) for start, stop in itertools.pairwise(ends)]
