"""Arrange a message and its gradients into passes over the edges.

A pass walks the edges grouped by one end, so it can sum the gradients of that end's operands with
no atomics. The backward direction takes a pass for each end. The first also gives the gradients
of edge data and captured tensors, and hands the second those of its per-head numbers that took a
sum to find. Features are always computed again.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from .derive import gradients
from .expression import Expr, Leaf, apply, node, ordered, rewrite, spread, total, where
from .formulas import expand
from .lower import lower
from .program import Input, Instruction, Program, dtype_name
from .tape import Step


class Pass(NamedTuple):
    """A program, with the names of the tensors that it reads and writes."""

    end: str  # "src" or "dst"
    program: Program
    reads: tuple[Any, ...]
    reduced: tuple[Any, ...]
    stored: tuple[Any, ...]


class Plan:
    """How to run a tape. `how` is "sum", "max", "min", "softmax" or "edgewise"."""

    def __init__(self, steps: Sequence[Step], roots: Sequence[int], how: str, dtype: Any) -> None:
        self.how, self.dtype, self.shape = how, dtype, steps[roots[-1]].shape
        self.heads, self.roots = lower(steps, roots)
        self.leaves = [n for n in ordered(self.roots) if n.op == "input"]
        # A captured float64 scalar does not raise the precision of what it meets.
        dtypes = [dtype_name(s.dtype) for i, s in enumerate(steps) if s.op != "input" or i in roots]
        dtypes += [leaf.data.dtype for leaf in self.leaves if leaf.data.role != "all"]
        self.real = "float64" if "float64" in dtypes else "float32"
        self.widest = max(n.width for n in ordered(self.roots))
        self.differentiable = set(gradients([(root, root) for root in self.roots], self.leaves))
        if how == "edgewise":
            self.forward = self._pass("dst", "sum", {}, {"out": (self.roots[0], dtype_name(dtype))})
        else:
            self.forward = self._pass("dst", how, dict(enumerate(self.roots)), {})
        self.backward = functools.cache(self._backward)

    def _pass(
        self, end: str, how: str, reduced: dict[Any, Expr], stored: dict[Any, tuple[Expr, str]]
    ) -> Pass:
        roots = expand([*reduced.values(), *(value for value, _ in stored.values())])
        nodes = ordered(roots)
        place = {n: i for i, n in enumerate(nodes)}
        leaves = [n for n in nodes if isinstance(n.data, Leaf)]
        roles = {end: "near", "edge": "edge", "all": "all"}
        inputs = [Input(roles.get(n.data.role, "far"), n.data.dtype, n.width, n.data.shared) for n in leaves]
        # A few numbers from the far end cost a cache line each, unless they lie in one table.
        small = [i for i, operand in enumerate(inputs) if operand == Input("far", self.real, 1)]
        for part, i in enumerate(small):
            inputs[i] = inputs[i]._replace(part=part, parts=len(small))
        slots = {n: i for i, n in enumerate(leaves)}
        code = [
            Instruction(n.op, tuple(place[a] for a in n.args), n.width, slots.get(n, n.data)) for n in nodes
        ]
        results = [place[root] for root in roots]
        kept = zip(results[len(reduced) :], (dtype for _, dtype in stored.values()), strict=True)
        program = Program(
            self.real,
            self.heads,
            tuple(inputs),
            tuple(code),
            how,
            tuple(results[: len(reduced)]),
            tuple(kept),
        )
        return Pass(end, program, tuple(_name(n) for n in leaves), tuple(reduced), tuple(stored))

    def _seeds(self, grad_dtype: str, index_dtype: str) -> list[tuple[Expr, Expr]]:
        """The gradient of each root on one edge."""
        value = self.roots[-1]
        grad = node(
            "input", (), value.width, Leaf("grad", "edge" if self.how == "edgewise" else "dst", grad_dtype)
        )
        if self.how in ("max", "min"):
            return [(value, where(node("won", (), value.width, Leaf("winner", "dst", index_dtype)), grad, 0))]
        if self.how != "softmax":
            return [(value, grad)]
        score = self.roots[0]
        peak, scale, mean = (
            node("input", (), 1, Leaf(key, "dst", self.real)) for key in ("peak", "scale", "mean")
        )
        gap = score - peak
        weight = apply("exp", where(gap > 0, 0, gap)) * scale
        return [(score, weight * (total(grad * value) - mean)), (value, grad * weight)]

    def _backward(self, needs: tuple[bool, ...], grad_dtype: str, index_dtype: str) -> list[Pass]:
        wanted = [leaf for leaf, is_needed in zip(self.leaves, needs, strict=True) if is_needed]
        found = gradients(self._seeds(grad_dtype, index_dtype), wanted)
        found = {leaf: spread(gradient, leaf.width) for leaf, gradient in found.items()}
        return min(self._passes(found, "dst", "src"), self._passes(found, "src", "dst"), key=_traffic)

    def _passes(self, found: dict[Expr, Expr], first: str, second: str) -> list[Pass]:
        def of(*roles: str) -> dict[Any, Expr]:
            return {("grad", _name(leaf)): g for leaf, g in found.items() if leaf.data.role in roles}

        later = of(second)
        summed: set[Expr] = set()
        for n in ordered(later.values()):
            if n.op == "sum" or summed.intersection(n.args):
                summed.add(n)

        def is_handed(n: Expr) -> bool:
            return n.width == 1 and n in summed

        handed = {n: ("kept", i) for i, n in enumerate(filter(is_handed, ordered(later.values(), is_handed)))}
        stored = {key: (n, self.real) for n, key in handed.items()}
        for leaf, gradient in found.items():
            if leaf.data.role == "edge":  # a shared one is still to be summed over the heads
                stored["grad", _name(leaf)] = gradient, self.real if leaf.data.shared else leaf.data.dtype
        loads = {n: node("input", (), 1, Leaf(key, "edge", self.real)) for n, key in handed.items()}
        later = dict(zip(later, rewrite(list(later.values()), lambda n, _: loads.get(n)), strict=True))
        work = [(first, of(first, "all"), stored), (second, later, {})]
        return [self._pass(end, "sum", reduced, stored) for end, reduced, stored in work if reduced or stored]


def _name(leaf: Expr) -> Any:
    """Operands are named by their leaves, since one tensor may be two of them."""
    return leaf if isinstance(leaf.data.key, int) else leaf.data.key


def _traffic(passes: list[Pass]) -> float:
    """About how many elements an edge costs. A read from a new place takes a whole cache line."""
    cost = 0.0
    for end, program, *_ in passes:
        far = [i.width for i in program.inputs if i.role == "far"]
        edge = [i.width for i in program.inputs if i.role == "edge"]
        edge += [program.code[i].width for i, _ in program.stored]
        cost += 16 + sum(max(16, width * program.heads) for width in far)
        # Edge data is usually in order of destination.
        cost += sum(width * program.heads * (1 if end == "dst" else 1.5) for width in edge)
    return cost


plan_for = functools.lru_cache(maxsize=512)(Plan)
