"""From a tape, whose values have any shape, to expressions over heads and columns.

Features are taken as flat, so a reshape is nothing. Broadcasts and sums then show where the heads
divide, and must all agree on it. A value that is repeated for every head is *shared*: it is
computed from operands that have one head.
"""

import math
from collections.abc import Sequence

from .expression import Expr, Leaf, Unfusable, apply, node, spread, total, where
from .program import dtype_name
from .rules import RULES
from .tape import Fixed, Step

_REDUCTIONS = ("sum", "mean", "norm")
# A step, and whether it is shared.
Use = tuple[int, bool]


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


def lower(steps: Sequence[Step], roots: Sequence[int]) -> tuple[int, list[Expr]]:
    """The number of heads, and the value of each root. With two, the first is a score for the second."""
    size = [math.prod(step.shape) for step in steps]
    uses: list[Use] = [(root, size[root] < size[roots[-1]] and size[root] == 1) for root in roots]
    counts = {size[roots[0]]} - {1} if len(roots) == 2 else set()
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
    if len(counts) > 1:
        raise Unfusable(f"features that are divided into heads in more than one way: {sorted(counts)}")
    heads = max(counts, default=1)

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
        return node("input", (), width, Leaf(index, str(args[0]), dtype_name(step.dtype), shared))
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
