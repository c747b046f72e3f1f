"""From a tape, whose values have any shape, to expressions over heads and columns.

Features are taken as flat, so a reshape is nothing. Broadcasts and sums then show where the heads
divide, and must all agree on it. A value that is repeated for every head is *shared*: it is
computed from operands that have one head.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .expression import Expr, Unfusable, node, spread, total
from .plan import Port
from .rules import REDUCTIONS, RULES
from .tape import Fixed, Step

# A step, and whether it is shared.
Use = tuple[int, bool]


def needs_pieces(steps: Sequence[Step], step: Step) -> bool:
    """Whether it mixes features in a way that heads and columns cannot express."""
    if step.op in REDUCTIONS:
        rank, axes = len(steps[step.args[0]].shape), step.args[1].value
        return axes[0] + len(axes) != rank + 1
    return step.op not in RULES and step.op not in ("input", "number", "view")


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


def by_heads(
    steps: Sequence[Step], roots: Sequence[int], has_score: bool, operands: Callable[[list[int]], Any]
) -> tuple[int, list[Expr]]:
    """The number of heads, and the value of each root.

    `operands` gives a key and a port for each of some steps: inputs, and those that need pieces.
    """
    size = [math.prod(step.shape) for step in steps]
    uses: list[Use] = [(root, has_score and 1 == size[root] < size[roots[-1]]) for root in roots]
    counts = {size[roots[0]]} - {1} if has_score else set()
    reads: dict[Use, list[Use | Fixed]] = {}
    waiting = set(uses)
    for index in reversed(range(len(steps))):
        step = steps[index]
        for shared in (flag for flag in (False, True) if (index, flag) in waiting):
            found: list[Use | Fixed] = []
            for arg in () if needs_pieces(steps, step) else step.args:
                if isinstance(arg, Fixed):
                    found.append(arg)
                    continue
                if step.op in REDUCTIONS:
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

    leaves = [*dict.fromkeys(i for i, _ in reads if steps[i].op == "input" or needs_pieces(steps, steps[i]))]
    given: dict[int, tuple[Any, Port]] = dict(zip(leaves, operands(leaves), strict=True))
    values: dict[Use, Expr] = {}
    for (index, shared), found in reversed(reads.items()):
        args = [arg.value if isinstance(arg, Fixed) else values[arg] for arg in found]
        width = size[index] // (1 if shared else heads)
        if index in given:
            key, port = given[index]
            values[index, shared] = node(
                "input", (), width, (key, port._replace(shared=shared and heads > 1))
            )
        else:
            values[index, shared] = _value(steps[index], args, width)
    return heads, [spread(values[use], max(1, size[use[0]] // heads)) for use in uses]


def _value(step: Step, args: list[Expr], width: int) -> Expr:
    if step.op == "number":
        return node("number", (), 0, args[0])
    if step.op == "view":
        return args[0]
    if step.op in REDUCTIONS:
        (before, after), count = REDUCTIONS[step.op], args[0].width // width
        return after(total(before(args[0])) if count > 1 else before(args[0]), count)
    positional = len(args) - len(step.keywords)
    keywords = dict(zip(step.keywords, args[positional:], strict=True))
    return spread(RULES[step.op](*args[:positional], **keywords), width)
