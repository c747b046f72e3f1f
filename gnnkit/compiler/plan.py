"""`Plan`: a message and its reduction, as plain data that can be hashed, cached and saved as text.

A plan says what to compute, but not in which order to read the edges: `passes` decides that. Its derivative
is another plan, which is why derivatives of every order are fused.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from .derive import gradients
from .expression import MATRIX_OPS, Expr, apply, node, ordered, rewrite, spread, total, where
from .program import SELECTIONS, Instruction

_LEAST_STORED = 32  # a product with fewer input columns is faster to recompute than to load


class Port(NamedTuple):
    """An operand or result of a plan. A result for nodes or for "all" is reduced over their edges."""

    role: str  # it has a row for each "src" or "dst" node or for each "edge", or one row for "all"
    dtype: str
    shape: tuple[int, ...]  # of a row
    shared: bool = False  # it has one head: an operand is broadcast to all, and a result summed over them
    exposed: bool = False  # the caller may edit this operand before the backward pass


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """Equal plans are one object, so that caches can hash them by identity. Use `assemble` or `intern`.

    `code` is as in a `Program`, but may use every operation of an `Expr`. `values` are the positions in it of
    what is reduced. A sum or a mean has one for each result. The other reductions have the results that
    `Program` describes, for "dst" nodes.
    """

    real: str
    heads: int
    operands: tuple[Port, ...]
    code: tuple[Instruction, ...]
    reduction: str
    values: tuple[int, ...]
    results: tuple[Port, ...]
    label: str = ""  # a selection's second result names the winning "edge", or its "src"

    @functools.cached_property
    def text(self) -> str:
        fields = [getattr(self, field.name) for field in dataclasses.fields(self)]
        return json.dumps(fields, separators=(",", ":"))

    @functools.cached_property
    def is_edgewise(self) -> bool:
        return all(port.role == "edge" for port in self.results)

    @functools.cached_property
    def is_staged(self) -> bool:
        return any(step.op in MATRIX_OPS for step in self.code)

    def width(self, port: Port) -> int:
        return math.prod(port.shape) // (1 if port.shared else self.heads)

    def leaf(self, key: Hashable, port: Port, op: str = "input") -> Expr:
        return node(op, (), self.width(port), (key, port))

    def expressions(self) -> tuple[list[Expr], dict[int, Expr]]:
        """The values, and the operands by slot."""
        made: list[Expr] = []
        for op, args, width, data in self.code:
            if op in ("input", "won"):
                made.append(self.leaf(int(data), self.operands[int(data)], op))
            else:
                made.append(node(op, tuple(made[arg] for arg in args), width, data))
        return [made[i] for i in self.values], {n.key: n for n in made if n.op == "input"}

    @functools.cached_property
    def differentiable(self) -> set[int]:
        """The slots of the operands that get a gradient. Comparisons and `detach` pass none on."""
        values, leaves = self.expressions()
        return {leaf.key for leaf in gradients([(value, value) for value in values], leaves.values())}


intern = functools.lru_cache(maxsize=2048)(Plan)


def flatten(roots: Sequence[Expr]) -> tuple[tuple[Instruction, ...], tuple[int, ...], list[Expr]]:
    """The code that computes `roots`, their places in it, and the leaves that it reads, by slot."""
    nodes = ordered(roots)
    place = {n: i for i, n in enumerate(nodes)}
    slots = {n: slot for slot, n in enumerate(n for n in nodes if n.op in ("input", "won"))}
    code = [Instruction(n.op, tuple(place[a] for a in n.args), n.width, slots.get(n, n.data)) for n in nodes]
    return tuple(code), tuple(place[root] for root in roots), list(slots)


def assemble(
    real: str, heads: int, reduction: str, values: Sequence[Expr], results: Sequence[Port], label: str = ""
) -> tuple[Plan, list[Any]]:
    """A plan, and the key of the leaf behind each of its operands."""
    code, places, leaves = flatten(values)
    keys, operands = [leaf.key for leaf in leaves], tuple(leaf.port for leaf in leaves)
    return intern(real, heads, operands, code, reduction, places, tuple(results), label), keys


class Derivative(NamedTuple):
    plan: Plan
    # For each of its operands: a slot of the original's operands, or else of the seeds that follow them.
    reads: tuple[int, ...]
    gives: tuple[int, ...]  # for each of its results: the slot of the operand whose gradient it is


def _seeds(plan: Plan, values: Sequence[Expr], given: Sequence[bool]) -> list[tuple[Expr, Expr]]:
    """Each value, paired with its gradient on one edge: the backward pass of the reduction alone."""
    first, results = len(plan.operands), plan.results
    grads = [plan.leaf(first + slot, port) for slot, port in enumerate(results)]
    if plan.reduction in SELECTIONS:
        return [(values[0], where(plan.leaf(first + 1, results[1], "won"), grads[0], 0))]
    if plan.reduction == "softmax":
        (score, value), (peak, scale, grad) = values, grads[:3]
        gap, mean = score - peak, plan.leaf(first + 3, results[1])
        weight = apply("exp", where(gap > 0, 0, gap)) * scale
        return [(score, weight * (total(grad * value) - mean)), (value, grad * weight)]
    if plan.reduction == "mean":
        grads = [grad * node("share", (), 1) for grad in grads]
    return [(value, grad) for value, grad, is_given in zip(values, grads, given, strict=True) if is_given]


def _gradients(
    plan: Plan, needs: Sequence[bool], given: Sequence[bool]
) -> tuple[list[Expr], dict[Expr, Expr]]:
    values, leaves = plan.expressions()
    wanted = [leaf for slot, leaf in leaves.items() if needs[slot]]
    return values, gradients(_seeds(plan, values, given), wanted)


@functools.lru_cache(maxsize=2048)
def derivative(plan: Plan, needs: tuple[bool, ...], given: tuple[bool, ...], stored: int = 0) -> Derivative:
    """The plan that maps the gradients of the `given` results to those of the operands marked in `needs`.

    Its seeds are the results' gradients, followed by the last `stored` results themselves. A selection's
    second seed is the winning edge. A softmax has four seeds, each with a row for each node: the greatest
    score, 1 over the sum of the weights, the gradient of the output, and the dot product of that gradient
    with the output.
    """
    (values, found), count = _gradients(plan, needs, given), len(plan.results)
    first = len(plan.operands) + stored
    known = {values[at]: plan.leaf(first + at, plan.results[at]) for at in range(count - stored, count)}
    values = [spread(gradient, leaf.width) for leaf, gradient in found.items()]
    values = rewrite(values, lambda n, _: known.get(n))
    results = [leaf.port._replace(exposed=False) for leaf in found]
    made, keys = assemble(plan.real, plan.heads, "sum", values, results)
    return Derivative(made, tuple(keys), tuple(leaf.key for leaf in found))


def storing(plan: Plan, needs: Sequence[bool]) -> Plan:
    """`plan` with more results: the products on each edge that its derivative would otherwise recompute."""
    values, found = _gradients(plan, needs, [True] * len(plan.results))
    own = {n for n in ordered(values) if n.op == "product" and n.args[0].width >= _LEAST_STORED}
    again = [n for n in ordered(found.values()) if n in own]
    ports = [Port("edge", plan.real, (n.width,)) for n in again]
    return assemble(plan.real, plan.heads, "sum", [*values, *again], [*plan.results, *ports])[0]


@functools.lru_cache(maxsize=256)
def softmax_seeds(plan: Plan) -> Plan:
    """The plan that gives a softmax's first, second and fourth seeds. See `derivative`.

    It reads the greatest score, the sum of the weights, the output's gradient and the output. It is
    elementwise, so it runs with each node as one "edge".
    """
    ports = [port._replace(role="edge") for port in plan.results]
    peak, norm, grad, mean = (plan.leaf(slot, port) for slot, port in enumerate(ports))
    # A node whose scores are all -inf has no weights.
    values = [where(peak > -math.inf, peak, 0), where(norm.eq(0), 0, 1 / norm), total(grad * mean)]
    return assemble(plan.real, plan.heads, "sum", values, [ports[0]] * 3)[0]


def copying(source: str, reduction: str, dtype: str, width: int, has_winners: bool) -> Plan:
    """The plan of a segment reduction if `source` is "edge", or of its transpose, a gather, if "dst"."""
    edge, node_row = Port("edge", dtype, (width,)), Port("dst", dtype, (width,))
    real = "float64" if dtype == "float64" else "float32"
    value = node("input", (), width, (0, edge._replace(role=source)))
    if source == "dst":
        value = value * node("share", (), 1) if reduction == "mean" else value
        return assemble(real, 1, "sum", [value], [edge])[0]
    results = [node_row, *[node_row._replace(dtype="int64")] * has_winners]
    return assemble(real, 1, reduction, [value], results, "edge" * has_winners)[0]
