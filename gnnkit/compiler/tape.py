"""The result of recording a message: a graph of `Node` objects, which `linearise` turns into a `Tape`.

A tape's steps hold no tensors, run-time numbers or edge count. They are therefore the cache key for all of
the compiler's later work, and another call with other data finds the same kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .expression import Unfusable

MOST_STEPS = 200  # compiling time grows faster than a kernel's length


class Fixed(NamedTuple):
    """An argument that is compiled into the kernel, such as an axis. A plain float is passed at run time."""

    value: Any


class Source(NamedTuple):
    """Where an operand comes from: a `base` tensor or a placeholder for one, and views and casts of it."""

    role: str  # "src", "dst", "edge" or "all"
    base: Any
    exposed: bool = False  # the caller may edit it before the backward pass
    calls: tuple[tuple[Any, tuple[Any, ...]], ...] = ()

    def then(self, func: Any, *args: Any) -> "Source":
        return self._replace(calls=(*self.calls, (func, args)))

    def of(self, tensors: Sequence[Tensor]) -> Tensor:
        """`read`, for a source whose `base` is an index into `tensors`."""
        return self._replace(base=tensors[self.base]).read()

    def read(self, apply: Callable[..., Any] = lambda func, *args: func(*args)) -> Any:
        value = self.base
        for func, args in self.calls:
            value = apply(func, value, *args)
        return value


class Node:
    """A recorded value with a row for each edge. Its arguments are nodes, `Fixed` values and floats."""

    # The operator, arguments and keywords that compute it in plain torch, with nodes in place of tensors.
    call: tuple[Any, tuple[Any, ...], dict[str, Any]] | None = None
    output = 0  # which of that call's results it is
    value: Tensor | None = None
    like: Tensor | None = None  # has its tensor's strides, unless that is a view or a contiguous [E, ...]
    is_folded = False  # its tensor was reshaped for a matrix product, as from [E, 3, F] to [3 * E, F]

    def __init__(
        self, op: str, args: Sequence[Any], shape: Sequence[int], dtype: torch.dtype, source: Any = None,
        keywords: tuple[str, ...] = (),
    ) -> None:  # fmt: skip
        self.op, self.args, self.keywords, self.shape, self.dtype = op, args, keywords, tuple(shape), dtype
        self.source: Source = source  # of an "input", or of a view of one
        self.depth: int = 1 + max([arg.depth for arg in args if type(arg) is Node], default=0)


class Step(NamedTuple):
    op: str  # "input", "number", "view", a key of RULES or FEATURE_SUMS, or an operation from `shaped`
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


def call_with(function: Callable[..., Any], values: Sequence[Any], keywords: Sequence[str]) -> Any:
    """Call `function` with `values`, the last of which are passed by the names in `keywords`."""
    positional = len(values) - len(keywords)
    return function(*values[:positional], **dict(zip(keywords, values[positional:], strict=True)))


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
                # `first` is the first step that reads this tensor, so that src=x and dst=x can share work.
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
        # `place` refers to itself. That cycle would keep the tensors alive until the garbage collector ran.
        place = None  # type: ignore[assignment]
    if len(steps) > MOST_STEPS:
        raise Unfusable(f"its length, which is over {MOST_STEPS} operations, inputs and numbers")
    return Tape(tuple(steps), found, sources, numbers)
