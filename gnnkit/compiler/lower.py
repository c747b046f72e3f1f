"""Lowering: from a tape to the recipe that computes it.

There are two methods, and each is the other's fallback. Most messages become one plan over heads and columns
(`heads`). Those that join or split features, or multiply them by a matrix, are cut into pieces (`pieces`),
and their products move to the nodes where possible (`moving`).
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
_MOST_WEIGHTS = 1 << 20  # the CPU keeps up to 64 partial gradients of a matrix at once


class Goal(NamedTuple):
    """What the caller wants done with a message. With the tape, it is the key of the recipe cache."""

    # "sum", "mean", "max", "min" or "var", or several joined by "+"; "edgewise", for no reduction; or
    # "softmax", for attention, whose roots are a score and a value
    how: str
    winners: str = ""  # the dtype of the winning edges' ids, or "" if no backward pass can follow
    by_source: bool = False  # a max or min of plain source features may record the winning node instead
    drops: bool = False  # a softmax has dropout
    ends: tuple[str, ...] = ("src", "dst")  # the sides that have fewer nodes than there are edges
    keeps: bool = False  # the messages themselves are also results, after their sums or means
    is_tuple: bool = False  # the message returned a tuple
    dtype: torch.dtype | None = None  # of a softmax's result

    @property
    def is_linear(self) -> bool:
        """Whether one pass can give any number of results."""
        return self.how in ("sum", "mean", "edgewise")


@functools.lru_cache(maxsize=1024)
def recipe_for(steps: tuple[Step, ...], roots: tuple[int, ...], goal: Goal) -> Recipe:
    """The recipe that computes the steps `roots` and meets the goal. Raises `Unfusable` if there is none."""
    if any(step.dtype not in (None, *KERNEL_DTYPES) for step in steps) or any(
        steps[root].dtype not in FLOATS or 0 in steps[root].shape for root in roots
    ):
        raise Unfusable("a result that is not floating point, or has no features")
    if not goal.is_linear and goal.how != "softmax" and len(roots) > 1:
        raise Unfusable(f"a {goal.how} of several results")
    lowering = _Lowering(steps, goal)
    first, second = lowering.by_heads, lowering.in_pieces
    if goal.how == "softmax":  # only heads can line a score up with its values
        return lowering.script.finish(first(roots))
    if any(needs_pieces(steps, step) for step in steps):
        first, second = second, first
    try:
        return lowering.script.finish(first(roots))
    except Unfusable:
        with contextlib.suppress(Unfusable):
            return lowering.script.finish(second(roots))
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
        if goal.is_linear:
            return self.totals(heads, values, ports, values, [port._replace(role="edge") for port in ports])
        if goal.how != "softmax":
            return [self.reduced(how, heads, values[0], ports[0]) for how in goal.how.split("+")]
        # The backward pass reads a copy that is not rounded, and that the caller cannot edit.
        per_head, mean = Port("dst", real, (heads,)), ports[1]
        out = mean._replace(dtype=KERNEL_DTYPES[goal.dtype or self.steps[roots[1]].dtype])
        ports = [per_head, per_head, out, *[mean._replace(dtype=real)] * bool(goal.winners)]
        return self.script.plan(heads, "softmax", values, ports)[2:3]

    def operands(self, indices: Sequence[int]) -> list[tuple[Call, Port]]:
        """A tensor and a port for each step. One that is not an input is computed in pieces first."""
        found, later = {}, [index for index in indices if self.steps[index].op != "input"]
        for index in set(indices).difference(later):
            role, exposed, _ = (arg.value for arg in self.steps[index].args)
            found[index] = self.script("source", index), self.port(role, index)._replace(exposed=exposed)
        for index, values in zip(later, self.pieces(later), strict=True):
            ports = {value.port._replace(shape=()) if value.op == "input" else None for value in values}
            if len(ports) == 1 and (port := ports.pop()) and port.role != "all":
                parts = [value.key for value in values]
            else:
                port = self.port("edge", index)
                parts = self.script.plan(1, "sum", values, [self.port("edge", index, v) for v in values])
            shape = self.steps[index].shape
            found[index] = joined(self.script, parts, shape), port._replace(shape=shape)
        return [found[index] for index in indices]

    def pieces(self, roots: Sequence[int]) -> list[list[Expr]]:
        """The expressions of each root's pieces, after moving work to the nodes."""
        rows = [self.rows.row(root).pieces() for root in roots]
        values = self.mover.hoist([value for row in rows for value in row])
        if len(ordered(values)) > _MOST_CODE:
            raise Unfusable(f"its length, which is over {_MOST_CODE} elementary operations")
        if any(n.op == "product" and n.args[1].width > _MOST_WEIGHTS for n in ordered(values)):
            raise Unfusable(f"a product on the edges with a matrix of over {_MOST_WEIGHTS} elements")
        return _regrouped(rows, values)

    def in_pieces(self, roots: Sequence[int]) -> list[Call]:
        script, goal, rows = self.script, self.goal, self.pieces(roots)
        values = [value for row in rows for value in row]
        edges = [self.port("edge", root, v) for root, row in zip(roots, rows, strict=True) for v in row]
        nodes = [port._replace(role="dst") for port in edges]
        if not goal.is_linear:
            if _multiplies(values):
                stored = script.plan(1, "sum", values, edges)
                values = [script.leaf(*pair, *pair[1].shape) for pair in zip(stored, edges, strict=True)]
            pairs = list(zip(values, nodes, strict=True))
            results = [self.reduced(how, 1, *pair) for how in goal.how.split("+") for pair in pairs]
        elif goal.how == "edgewise" or goal.keeps:
            results = self.totals(1, values, nodes, values, edges)
        else:
            results = self.sunk(values, nodes)
        copies = len(results) // len(values)
        shapes = [self.steps[root].shape for root in roots] * copies
        return [
            joined(script, *pair) for pair in zip(_regrouped(rows * copies, results), shapes, strict=True)
        ]

    def sunk(self, values: list[Expr], ports: Sequence[Port]) -> list[Call]:
        """Sums or means, with a final linear layer applied after the reduction instead of on each edge."""
        script, rows, results = self.script, self.mover.sink(values), []
        keys = [
            [(value, Port("dst", self.real, (value.width,)) if row[-1][1] else port) for value, _ in row]
            for row, port in zip(rows, ports, strict=True)
        ]
        wanted = [*dict.fromkeys(itertools.chain(*keys))]
        found = self.totals(1, [value for value, _ in wanted], [port for _, port in wanted], (), ())
        for row, own, port in zip(rows, keys, ports, strict=True):
            result: Any = None
            for (_, matrix), key in zip(row, own, strict=True):
                total = found[wanted.index(key)]
                if matrix is None:  # only the first has none
                    result = total
                elif result is None:
                    result = script(aten.mm.default, total, matrix)
                else:
                    result = script(aten.addmm.default, result, total, matrix)
            results.append(script.cast(script("reached", result), port.dtype) if row[-1][1] else result)
        return results

    def totals(
        self,
        heads: int,
        reduced: Sequence[Expr],
        nodes: Sequence[Port],
        kept: Sequence[Expr],
        edges: Sequence[Port],
    ) -> list[Call]:
        """One plan that sums or averages `reduced`, and stores `kept` per edge if the goal asks for that."""
        how = self.goal.how
        if how == "edgewise":
            return self.script.plan(heads, "sum", kept, edges)
        kept, edges = (kept, edges) if self.goal.keeps else ((), ())
        if how == "mean" and (kept or _multiplies(reduced)):
            how, reduced = "sum", [value * node("share", (), 1) for value in reduced]
        return self.script.plan(heads, how, [*reduced, *kept], [*nodes, *edges])

    def reduced(self, how: str, heads: int, value: Expr, port: Port) -> Call:
        """The plan for a reduction that takes only one value, such as a max."""
        goal, is_neighbour = self.goal, value.op == "input" and value.port.role == "src"
        if how == "var":  # about the mean: mean(m^2) - mean(m)^2 would cancel to nothing far from 0
            exact = port._replace(dtype=self.real, exposed="mean" in goal.how)
            gap = value - self.script.leaf(self.reduced("mean", heads, value, exact), exact, value.width)
            how, value = "mean", gap * gap
        label, ports = "", [port._replace(exposed=False)]
        if goal.winners and how in ("max", "min"):
            label = "src" if goal.by_source and is_neighbour else "edge"
            ports.append(port._replace(dtype=goal.winners))
        return self.script.plan(heads, how, [value], ports, label)[0]


def _multiplies(values: Sequence[Expr]) -> bool:
    return any(n.op in MATRIX_OPS for n in ordered(values))


def _regrouped(rows: Sequence[Sequence[Any]], items: Sequence[Any]) -> list[list[Any]]:
    """`items`, cut into lists of the same lengths as `rows`."""
    ends = [0, *itertools.accumulate(map(len, rows))]
    return [list(items[start:stop]) for start, stop in itertools.pairwise(ends)]
