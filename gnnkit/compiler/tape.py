"""What recording a message leaves: a `Node` for each value, and from those the steps of one kernel.

The steps hold no tensor, number or edge count, so they are the key under which the rest of the compiler's
work is remembered.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .expression import Unfusable

MOST_STEPS = 200  # compiling time grows faster than a kernel's length
Call = tuple[Any, tuple[Any, ...], dict[str, Any]]  # an operator, with its arguments


class Fixed(NamedTuple):
    """An argument that is part of the kernel."""

    value: Any


class Source(NamedTuple):
    """Where an operand comes from: a tensor, or what stands for one, and the calls that take part of it."""

    role: str  # "src", "dst", "edge" or "all"
    base: Any
    exposed: bool = False  # the caller may edit it before the backward pass
    calls: tuple[tuple[Any, tuple[Any, ...]], ...] = ()

    def then(self, func: Any, *args: Any) -> "Source":
        return self._replace(calls=(*self.calls, (func, args)))

    def of(self, tensors: Sequence[Tensor]) -> Tensor:
        """`read`, where the base is a place among `tensors`."""
        return self._replace(base=tensors[self.base]).read()

    def read(self, apply: Callable[..., Any] = lambda func, *args: func(*args)) -> Any:
        value = self.base
        for func, args in self.calls:
            value = apply(func, value, *args)
        return value


class Node:
    """A value on every edge. Its arguments are nodes, `Fixed` values, and floats that the kernel is given."""

    call: Call | None = None  # gives it for real, with nodes in place of tensors
    output = 0  # which of that call's results it is
    value: Tensor | None = None
    like: Tensor | None = None  # has its tensor's layout, if that is no view and not a contiguous row an edge
    is_folded = False  # its tensor has the edge axis and all feature axes but the last as one, for a product

    def __init__(
        self, op: str, args: Sequence[Any], shape: Sequence[int], dtype: torch.dtype, source: Any = None,
        keywords: tuple[str, ...] = (),
    ) -> None:  # fmt: skip
        self.op, self.args, self.keywords, self.shape, self.dtype = op, args, keywords, tuple(shape), dtype
        self.source: Source = source  # of an "input", or of a view of one
        self.depth: int = 1 + max([arg.depth for arg in args if type(arg) is Node], default=0)


class Step(NamedTuple):
    op: str  # "input", "number", "view", a key of RULES or REDUCTIONS, or an operation from `shaped`
    args: tuple[Any, ...]  # earlier steps, and `Fixed` values
    keywords: tuple[str, ...]  # the names of the last arguments
    shape: tuple[int, ...]  # without the edge axis
    dtype: torch.dtype | None


class Tape(NamedTuple):
    steps: tuple[Step, ...]
    roots: tuple[int, ...]
    sources: dict[int, Source]  # by step
    numbers: list[float]

    def read(self, step: int) -> Any:
        return self.sources[step].read()


def linearise(roots: Sequence[Node], source_of: Callable[[Node], Any] = lambda _: None) -> Tape:
    """The steps that compute `roots`. `source_of` may give any node a `Source`, and so make it an operand."""
    steps: list[Step] = []
    sources: dict[int, Source] = {}
    numbers: list[float] = []
    places: dict[Any, int] = {}
    firsts: dict[int, int] = {}

    def place(node: Any) -> Any:
        if type(node) is Fixed:
            return node
        if type(node) is float:
            steps.append(Step("number", (Fixed(len(numbers)),), (), (), None))
            numbers.append(node)
            return len(steps) - 1
        source = source_of(node) or (node.source if node.op == "input" else None)
        # One tensor is one operand, however often it is given.
        key = node if source is None or source.calls else (source.role, id(source.base))
        if key not in places:
            if source is None:
                args = tuple([place(arg) for arg in node.args])
                step = Step(node.op, args, node.keywords, node.shape, node.dtype)
            else:
                # The last argument is the first step that has this tensor, for either end.
                is_whole = source.role in ("src", "dst") and not source.calls
                first = firsts.setdefault(id(source.base), len(steps)) if is_whole else len(steps)
                args = Fixed(source.role), Fixed(source.exposed), Fixed(first)
                step = Step("input", args, (), node.shape, node.dtype)
                sources[len(steps)] = source
            places[key] = len(steps)
            steps.append(step)
        return places[key]

    try:
        found = tuple([place(root) for root in roots])
    finally:
        # It refers to itself, which would keep the tensors until the next collection.
        place = None  # type: ignore[assignment]
    if len(steps) > MOST_STEPS:
        raise Unfusable(f"its length, which is over {MOST_STEPS} steps")
    return Tape(tuple(steps), found, sources, numbers)
