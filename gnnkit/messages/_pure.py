"""Messages that are recorded only once.

A user's message may read anything, so it is recorded at every call, which on a small graph costs more than
its kernel. The built-in messages and the layers' own read only their arguments, so shapes decide their plan.
"""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnkit.base import Dispatching
from gnnkit.compiler import MANY_EDGES, Goal, Recorder, Source, linearise, recipe_for

F = TypeVar("F", bound=Callable[..., Any])
# Whether the caller may edit the operands afterwards. Not a mark on the function, which functools.wraps
# would copy to a user's wrapper.
_PURE: dict[Any, bool] = {}


def pure(function: F) -> F:
    """Promise that a message reads only its operands and its keywords, which a `partial` gives it.

    A method must not read ``self``.
    """
    _PURE[function] = True
    return function


def private(function: F) -> F:
    """`pure`, with operands that only the layer holds, so that the backward pass needs no copy of them."""
    _PURE[function] = False
    return function


def _fixed(number: Any) -> Any:
    """A traced size or number as a constant, on which the program then depends."""
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(number)


def _describe(value: Any, tensors: list[Tensor], is_traced: bool, first_axis: int = 1) -> Any:
    if isinstance(value, Tensor):
        shape, slot = value.shape[first_axis:], 0
        for tensor in tensors:  # one tensor in two places is read once
            if tensor is value:
                break
            slot += 1
        else:
            tensors.append(value)
        return slot, tuple([_fixed(size) for size in shape]) if is_traced else shape, value.dtype
    if isinstance(value, (tuple, list)):
        return "tuple", *[_describe(part, tensors, is_traced) for part in value]
    return None if value is None else ("number", _fixed(value) if is_traced else value)


def _describe_message(message: Any, tensors: list[Tensor], is_traced: bool) -> Any:
    """A pure function, whether it is a method, and its keywords; or None."""
    if isinstance(message, FunctionType):
        return (message, False) if message in _PURE else None
    if isinstance(message, MethodType):
        return (message.__func__, True) if message.__func__ in _PURE else None
    if not isinstance(message, functools.partial) or message.args:
        return None
    inner, keywords = _describe_message(message.func, tensors, is_traced), message.keywords.items()
    return inner and (*inner, *[(name, _describe(given, tensors, is_traced, 0)) for name, given in keywords])


def signature(
    messages: Sequence[Any], operands: Sequence[Any], is_traced: bool
) -> tuple[list[Tensor], Any, bool]:
    """The tensors of a call, all that recording it can learn, and whether its messages are pure."""
    tensors: list[Tensor] = []
    described = []
    for message in messages:
        described.append(_describe_message(message, tensors, is_traced))
    is_pure = None not in described
    for operand in operands:
        described.append(None if operand is None else _describe(operand, tensors, is_traced))
    return tensors, (*described, len(messages), len(tensors)), is_pure


def record_once(evaluate: Any, goal: Goal, described: Any) -> tuple[Any, ...]:
    """From a signature: a recipe, its tape, any dropout mask, and whether it gives a tuple."""
    *parts, split, count = described
    recorder, is_exposed, masks = Recorder(MANY_EDGES, torch.device("cpu")), _PURE[parts[0][0]], []
    slots = list(range(count + 1))  # one object for each, as the sources of a tape are told apart by identity

    def build(part: Any, role: str) -> Any:
        if part is None or part[0] == "number":
            return part and part[1]
        if part[0] == "tuple":
            return tuple(build(item, role) for item in part[1:])
        return recorder.operand(Source(role, slots[part[0]], is_exposed and role != "edge"), *part[1:])

    def draw(scores: Tensor) -> Tensor:
        masks.append((tuple(scores.shape[1:]), scores.dtype))
        return recorder.operand(Source("edge", slots[count]), *masks[0])

    def bound(function: Any, is_method: bool, *keywords: Any) -> Any:
        given = {name: build(part, "all") for name, part in keywords}
        return functools.partial(function, *[None] * is_method, **given)

    functions = [bound(*part) for part in parts[:split]]
    with Dispatching():
        roots, goal = evaluate(goal, functions, parts[split:], build, draw, MANY_EDGES)
    tape = linearise([root.node for root in roots])
    return recipe_for(tape.steps, tape.roots, goal), tape, masks[0] if masks else None, goal.is_tuple
