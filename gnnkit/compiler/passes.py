"""Arrange a plan into passes over the edges.

A pass walks the edges grouped by one end, so it can reduce onto that end's nodes with no atomics. A plan
with results at both ends takes a pass for each. The first also gives the results for edges and for "all",
and hands the second those of its per-head numbers that took a sum to find. Features are computed again,
unless they take matrix products.
"""

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

from .expression import Expr, ordered, rewrite
from .formulas import expand
from .plan import Plan, Port, flatten
from .program import Input, Program
from .stages import staged


class Pass(NamedTuple):
    """A program, and the tensors that it reads and writes.

    It reads operands, by their slots, what an earlier pass wrote, and "share", which has that number for
    each destination. It writes ``("result", slot)`` and ``("handed", n)``.
    """

    end: str  # "src" or "dst"
    program: Any  # a `Program`, or `Staged`
    reads: tuple[Hashable, ...]
    writes: tuple[tuple[Hashable, Port], ...]  # first those for nodes, then those for edges


Output = tuple[Hashable, Port, Expr]


@functools.lru_cache(maxsize=2048)
def schedule(plan: Plan) -> list[Pass]:
    values, _ = plan.expressions()
    ports: list[tuple[Hashable, Port]]
    ports = [(("result", slot), _unsummed(plan, port)) for slot, port in enumerate(plan.results)]
    if plan.reduction != "sum":
        return [_pass(plan, "dst", values, ports, [])]
    outputs = [(*port, value) for port, value in zip(ports, values, strict=True)]
    if plan.is_staged:
        return _staged_passes(plan, outputs)
    orders = [("dst", "src"), ("src", "dst")][: 1 + any(port.role == "src" for port in plan.results)]
    return min((_passes(plan, outputs, *order) for order in orders), key=_traffic)


def _unsummed(plan: Plan, port: Port) -> Port:
    """A kernel leaves the sums over heads and over all nodes to its caller."""
    if port.shared or port.role == "all":
        return Port(port.role, plan.real, (plan.heads, plan.width(port)))
    return port


def _with_shares(plan: Plan, roots: list[Expr]) -> list[Expr]:
    shares = plan.leaf("share", Port("dst", plan.real, (), shared=True))
    return rewrite(roots, lambda n, _: shares if n.op == "share" else None)


def _staged_passes(plan: Plan, outputs: list[Output]) -> list[Pass]:
    """The end with the wider results makes every product, and hands the other its values to add up."""
    widths = {end: sum(v.width for _, port, v in outputs if port.role == end) for end in ("dst", "src")}
    first, second = sorted(widths, key=lambda end: -widths[end])
    later = [output for output in outputs if output[1].role == second]
    handed = [(("handed", i), Port("edge", plan.real, (v.width,)), v) for i, (*_, v) in enumerate(later)]
    own = [*(output for output in outputs if output[1].role != second), *handed]
    values = _with_shares(plan, [value for *_, value in own])
    program, reads = staged(
        plan, first, [(port, value) for (_, port, _), value in zip(own, values, strict=True)]
    )
    passes = [Pass(first, program, tuple(reads), tuple(output[:2] for output in own))]
    loads = [plan.leaf(key, port) for key, port, _ in handed]
    return passes + ([_pass(plan, second, loads, [output[:2] for output in later], [])] if later else [])


def _passes(plan: Plan, outputs: list[Output], first: str, second: str) -> list[Pass]:
    def of(*roles: str) -> list[Output]:
        return [output for output in outputs if output[1].role in roles]

    later = [value for *_, value in of(second)]
    summed: set[Expr] = set()
    for n in ordered(later):
        if n.op == "sum" or summed.intersection(n.args):
            summed.add(n)

    def is_handed(n: Expr) -> bool:
        return n.width == 1 and n in summed

    port = Port("edge", plan.real, (plan.heads,))
    handed = [(("handed", i), port, n) for i, n in enumerate(filter(is_handed, ordered(later, is_handed)))]
    loads = {n: plan.leaf(key, port) for key, _, n in handed}
    work = [
        (first, [value for *_, value in of(first, "all")], of(first, "all"), [*handed, *of("edge")]),
        (second, rewrite(later, lambda n, _: loads.get(n)), of(second), []),
    ]
    return [
        _pass(plan, end, reduced, [row[:2] for row in rows], stored)
        for end, reduced, rows, stored in work
        if rows or stored
    ]


def _pass(
    plan: Plan, end: str, reduced: list[Expr], rows: list[tuple[Hashable, Port]], stored: list[Output]
) -> Pass:
    roots = expand([*reduced, *(value for *_, value in stored)])
    roots = _with_shares(plan, roots) if end == "src" else roots
    code, places, leaves = flatten(roots)
    roles = {end: "near", "edge": "edge", "all": "all"}
    ports = [leaf.data[1] for leaf in leaves]
    inputs = [Input(roles.get(port.role, "far"), port.dtype, plan.width(port), port.shared) for port in ports]
    # A few numbers from the far end cost a cache line each, unless they lie in one table.
    small = [i for i, operand in enumerate(inputs) if operand == Input("far", plan.real, 1)]
    for part, i in enumerate(small):
        inputs[i] = inputs[i]._replace(part=part, parts=len(small))
    program = Program(
        plan.real, plan.heads, tuple(inputs), code, plan.reduction, places[: len(reduced)],
        tuple(port.dtype for _, port in rows),
        tuple(zip(places[len(reduced) :], (port.dtype for _, port, _ in stored), strict=True)),
        "far" if plan.label == "src" else plan.label,
    )  # fmt: skip
    return Pass(end, program, tuple(leaf.data[0] for leaf in leaves), (*rows, *(row[:2] for row in stored)))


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
