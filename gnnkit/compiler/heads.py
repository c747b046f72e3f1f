"""Lowering by heads: from a tape, whose values have any shape, to expressions over ``[heads, width]``.

Features are treated as flat, so a reshape does nothing. Broadcasts and sums reveal the number of heads:
``[H, C] * [H, 1]`` and ``[H, C].sum(-1)`` both imply H. All of them must imply the same number.

A value that is broadcast over the heads, as the second factor of ``[H, C] * [1, C]`` is, is *shared*. It is
computed from operands that have a single head. `pieces` lowers the messages that do not fit this scheme.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .expression import Expr, Unfusable, node, spread, total
from .plan import Port
from .rules import FEATURE_SUMS, RULES
from .tape import Fixed, Step, call_with

# A step, and whether it is shared.
Use = tuple[int, bool]


def needs_pieces(steps: Sequence[Step], step: Step) -> bool:
    """Whether it mixes features in a way that heads and columns cannot express."""
    if step.op in FEATURE_SUMS:
        rank, axes = len(steps[step.args[0]].shape), step.args[1].value
        return axes[0] + len(axes) != rank + 1
    return step.op not in RULES and step.op not in ("input", "number", "view")


def _broadcast(given: Sequence[int], shape: Sequence[int]) -> tuple[int, bool]:
    """The number of heads that a broadcast implies, or 0, and whether its argument is shared."""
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
    """The number of heads, and the expression of each root.

    With `has_score`, the first root is an attention score, with one number for each head. `operands` gives a
    key and a port for the steps that the expressions load: inputs, and steps that need pieces.
    """
    size = [math.prod(step.shape) for step in steps]
    # From the roots backwards: find which values are shared, and every number of heads that a step implies.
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
                if step.op in FEATURE_SUMS:
                    count, repeats = size[index] * (size[arg] > size[index]), False
                elif step.op == "view" or steps[arg].op == "number":
                    count, repeats = 0, False
                else:
                    count, repeats = _broadcast(steps[arg].shape, step.shape)
                if count > 1 and shared:
                    raise Unfusable(
                        "broadcasts or sums that divide the features further than heads and channels"
                    )
                counts |= {count} if count and not shared else set()
                found.append((arg, shared or repeats))
                waiting.add((arg, shared or repeats))
            reads[index, shared] = found
    heads = max(counts, default=1)
    if len(counts) > 1 or any(size[root] % heads for root, shared in uses if not shared):
        raise Unfusable(f"features that are divided into heads in more than one way: {sorted(counts)}")

    # Then forwards: build the expressions.
    leaves = [*dict.fromkeys(i for i, _ in reads if steps[i].op == "input" or needs_pieces(steps, steps[i]))]
    given: dict[int, tuple[Any, Port]] = dict(zip(leaves, operands(leaves), strict=True))
    values: dict[Use, Expr] = {}
    for (index, shared), found in reversed(reads.items()):
        args = [arg.value if isinstance(arg, Fixed) else values[arg] for arg in found]
        width = size[index] // (1 if shared else heads)
        if index in given:
            key, port = given[index]
            port = port._replace(shared=shared and heads > 1)
            values[index, shared] = node("input", (), width, (key, port))
        else:
            values[index, shared] = _value(steps[index], args, width)
    return heads, [spread(values[use], max(1, size[use[0]] // heads)) for use in uses]


def _value(step: Step, args: list[Expr], width: int) -> Expr:
    if step.op == "number":
        return node("number", (), 0, args[0])
    if step.op == "view":
        return args[0]
    if step.op in FEATURE_SUMS:
        (before, after), count = FEATURE_SUMS[step.op], args[0].width // width
        return after(total(before(args[0])) if count > 1 else before(args[0]), count)
    return spread(call_with(RULES[step.op], args, step.keywords), width)
