"""From a tape, whose values have any shape, to a plan over heads and columns.

Features are taken as flat, so a reshape is nothing. Broadcasts and sums then show where the heads
divide, and must all agree on it. A value that is repeated for every head is *shared*: it is
computed from operands that have one head.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from gnnkit.base import FLOATS, KERNEL_DTYPES

from .expression import Expr, Unfusable, apply, node, spread, total, where
from .plan import Plan, Port, assemble
from .rules import RULES
from .tape import Fixed, Step

_REDUCTIONS = ("sum", "mean", "norm")
# A step, and whether it is shared.
Use = tuple[int, bool]


class Goal(NamedTuple):
    """What is to become of a message."""

    how: str  # "sum", "mean", "max", "min", "edgewise" or "softmax", whose roots are a score and a value
    winners: str = ""  # the dtype that names an edge, if there may be a backward pass
    by_source: bool = False  # a neighbour's max or min may name the winning source instead
    drops: bool = False  # a softmax has dropout
    is_tuple: bool = False
    dtype: torch.dtype | None = None  # of a softmax's result


@functools.lru_cache(maxsize=1024)
def plan_for(steps: tuple[Step, ...], roots: tuple[int, ...], goal: Goal) -> tuple[Plan, list[int]]:
    """The plan, and the step that each of its operands comes from."""
    if any(step.dtype not in (None, *KERNEL_DTYPES) for step in steps) or any(
        steps[root].dtype not in FLOATS or 0 in steps[root].shape for root in roots
    ):
        raise Unfusable("a result that is not floating point, or has no features")
    (heads, values), how, label = _lower(steps, roots, goal.how == "softmax"), goal.how, ""
    # A captured float64 scalar does not raise the precision of what it meets.
    is_double = any(step.dtype is torch.float64 and step.args[:1] != (Fixed("all"),) for step in steps)
    real, role = "float64" if is_double else "float32", "edge" if how == "edgewise" else "dst"
    results = [Port(role, KERNEL_DTYPES[steps[root].dtype], steps[root].shape) for root in roots]
    if how == "softmax":
        # The backward pass reads a copy that is not rounded, and that the caller cannot edit.
        per_head, mean = Port("dst", real, (heads,)), results[1]
        out = mean._replace(dtype=KERNEL_DTYPES[goal.dtype or steps[roots[1]].dtype])
        results = [per_head, per_head, out, *[mean._replace(dtype=real)] * bool(goal.winners)]
    elif how in ("max", "min"):
        if len(roots) > 1:
            raise Unfusable("a max or min of several results")
        is_neighbour = values[0].op == "input" and values[0].data[1].role == "src"
        label = goal.winners and ("src" if goal.by_source and is_neighbour else "edge")
        results += [results[0]._replace(dtype=goal.winners)] * bool(label)
    return assemble(real, heads, "sum" if how == "edgewise" else how, values, results, label)


def _broadcast(given: Sequence[int], shape: Sequence[int]) -> tuple[int, bool]:
    """The number of heads that a broadcast implies, or 0, and whether it repeats its argument by head."""
    size, wanted = math.prod(given), math.prod(shape)
    if size in (1, wanted):
        return 0, size < wanted
    pairs = zip(reversed([*[1] * len(shape), *given]), reversed(shape), strict=False)
    kept = [a == b for a, b in pairs if b != 1]  # last axis first
    if kept == sorted(kept):
        return size, False
    if kept == sorted(kept, reverse=True):
        return wanted // size, True
    raise Unfusable(f"a broadcast of features {list(given)} to {list(shape)}")


def _lower(steps: Sequence[Step], roots: Sequence[int], has_score: bool) -> tuple[int, list[Expr]]:
    """The number of heads, and the value of each root."""
    size = [math.prod(step.shape) for step in steps]
    uses: list[Use] = [(root, has_score and 1 == size[root] < size[roots[-1]]) for root in roots]
    counts = {size[roots[0]]} - {1} if has_score else set()
    reads: dict[Use, list[Use | Fixed]] = {}
    waiting = set(uses)
    for index in reversed(range(len(steps))):
        step = steps[index]
        for shared in (flag for flag in (False, True) if (index, flag) in waiting):
            found: list[Use | Fixed] = []
            for arg in step.args:
                if isinstance(arg, Fixed):
                    found.append(arg)
                    continue
                if step.op in _REDUCTIONS:
                    count, repeats = size[index] * (size[arg] > size[index]), False
                elif step.op == "view" or steps[arg].op == "number":
                    count, repeats = 0, False
                else:
                    count, repeats = _broadcast(steps[arg].shape, step.shape)
                if count > 1 and shared:
                    raise Unfusable("features that are broadcast or summed on three levels")
                counts |= {count} if count and not shared else set()
                found.append((arg, shared or repeats))
                waiting.add((arg, shared or repeats))
            reads[index, shared] = found
    heads = max(counts, default=1)
    if len(counts) > 1 or any(size[root] % heads for root, shared in uses if not shared):
        raise Unfusable(f"features that are divided into heads in more than one way: {sorted(counts)}")

    values: dict[Use, Expr] = {}
    for (index, shared), found in reversed(reads.items()):
        args = [arg.value if isinstance(arg, Fixed) else values[arg] for arg in found]
        width = size[index] // (1 if shared else heads)
        values[index, shared] = _value(index, steps[index], args, width, shared and heads > 1)
    return heads, [spread(values[use], max(1, size[use[0]] // heads)) for use in uses]


def _value(index: int, step: Step, args: list[Expr], width: int, shared: bool) -> Expr:
    if step.op == "number":
        return node("number", (), 0, args[0])
    if step.op == "input":
        port = Port(str(args[0]), KERNEL_DTYPES[step.dtype], step.shape, shared, bool(args[1]))
        return node("input", (), width, (index, port))
    if step.op == "view":
        return args[0]
    if step.op in _REDUCTIONS:
        x = args[0]
        if x.width == width:  # over an axis of size 1
            return abs(x) if step.op == "norm" else x
        if step.op != "norm":
            return total(x) if step.op == "sum" else total(x) / x.width
        squares = total(x * x)  # torch takes the slope at 0 to be 0
        return where(squares.eq(0), 0, apply("sqrt", where(squares.eq(0), 1, squares)))
    positional = len(args) - len(step.keywords)
    keywords = dict(zip(step.keywords, args[positional:], strict=True))
    return spread(RULES[step.op](*args[:positional], **keywords), width)
