"""Messages that are recorded only once.

A user's message may read anything, so it is recorded at every call, which on a small graph costs more than
its kernel. The built-in messages and the layers' own read only their arguments, so shapes decide their plan.
"""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnkit.base import Dispatching, any_autocast, is_traced
from gnnkit.compiler import MANY_EDGES, Goal, Recorder, Source, linearise, recipe_for

from ._modules import build_module, describe_state

F = TypeVar("F", bound=Callable[..., Any])
# Whether the caller may edit the operands afterwards. Not a mark on the function, which functools.wraps
# would copy to a user's wrapper.
_PURE: dict[Any, bool] = {}
_READS: dict[Any, tuple[str, ...]] = {}


def pure(function: F) -> F:
    """Promise that a message reads only its operands and its keywords, which a `partial` gives it.

    A method must not read ``self``, except for a module's ``forward``, which may read its own state.
    """
    _PURE[function] = True
    return function


def reading(*names: str) -> Callable[[F], F]:
    """`pure`, for a method that also reads these attributes: numbers, tensors and modules."""

    def mark(function: F) -> F:
        _READS[function] = names
        return pure(function)

    return mark


def private(function: F) -> F:
    """`pure`, with operands that only the layer holds, so that the backward pass needs no copy of them."""
    _PURE[function] = False
    return function


def _fixed(number: Any) -> Any:
    """A traced size or number as a constant, on which the program then depends."""
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(number)


def _describe(value: Any, tensors: list[Tensor], traced: bool, first_axis: int = 1) -> Any:
    if isinstance(value, Tensor):
        shape, slot = value.shape[first_axis:], 0
        for tensor in tensors:  # one tensor in two places is read once
            if tensor is value:
                break
            slot += 1
        else:
            tensors.append(value)
        return slot, tuple([_fixed(size) for size in shape]) if traced else shape, value.dtype
    if isinstance(value, (tuple, list)):
        return "tuple", *[_describe(part, tensors, traced) for part in value]
    return None if value is None else ("number", _fixed(value) if traced else value)


def _describe_state(named: Any, tensors: list[Tensor]) -> Any:
    """Torch's tracers and autocast have to see a module's calls, and torch refuses tensors on two devices."""
    if is_traced() or any_autocast():
        return None

    def tensor(value: Tensor) -> Any:
        is_usual = value.device == tensors[0].device and value.layout is torch.strided
        return _describe(value, tensors, False, 0) if is_usual else None

    found = tuple([(name, describe_state(value, tensor, _PURE)) for name, value in named])
    return found if all(part for _, part in found) else None


def _describe_message(message: Any, tensors: list[Tensor], traced: bool) -> Any:
    """A pure function, the attributes that it reads if it is a method, and its keywords; or None."""
    if isinstance(message, FunctionType):
        # Dynamo fails to find a key that it reads from an object made inside the compiled code.
        is_pure = any(message is known for known in _PURE) if traced else message in _PURE
        return (message, None) if is_pure else None
    if isinstance(message, MethodType):
        function = message.__func__
        if function not in _READS:
            return (function, ()) if function in _PURE else None
        state = _describe_state(
            [(name, getattr(message.__self__, name)) for name in _READS[function]], tensors
        )
        return state and (function, state)
    if not isinstance(message, functools.partial) or message.args:
        return None
    inner, keywords = _describe_message(message.func, tensors, traced), message.keywords.items()
    if any(isinstance(given, torch.nn.Module) for _, given in keywords):
        state = inner and _describe_state(keywords, tensors)
        return state and (*inner, *state)
    return inner and (*inner, *[(name, _describe(given, tensors, traced, 0)) for name, given in keywords])


def signature(
    messages: Sequence[Any], operands: Sequence[Any], traced: bool
) -> tuple[list[Tensor], Any, bool]:
    """The tensors of a call, all that recording it can learn, and whether its messages are pure."""
    tensors: list[Tensor] = []
    described, functions = [], []
    for operand in operands:
        described.append(None if operand is None else _describe(operand, tensors, traced))
    for message in messages:
        functions.append(_describe_message(message, tensors, traced))
    return tensors, (*functions, *described, len(messages), len(tensors)), None not in functions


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
        if part[0] == "module":
            return build_module(part[1], part[2], part[3], part[4], functools.partial(build, role="all"))
        source = Source(role, slots[part[0]], is_exposed and role in ("src", "dst"))
        return recorder.operand(source, *part[1:])

    def draw(scores: Tensor) -> Tensor:
        masks.append((tuple(scores.shape[1:]), scores.dtype))
        return recorder.operand(Source("edge", slots[count]), *masks[0])

    def bound(function: Any, attributes: Any, *keywords: Any) -> Any:
        given = {name: build(part, "all") for name, part in keywords}
        if attributes is None:
            return functools.partial(function, **given)
        own = SimpleNamespace(**{name: build(part, "all") for name, part in attributes})
        return functools.partial(function, own, **given)

    functions = [bound(*part) for part in parts[:split]]
    with Dispatching():
        roots, goal = evaluate(goal, functions, parts[split:], build, draw, MANY_EDGES)
    tape = linearise([root.node for root in roots])
    return recipe_for(tape.steps, tape.roots, goal), tape, masks[0] if masks else None, goal.is_tuple
