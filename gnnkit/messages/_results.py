"""Call messages on rows, whatever kind of tensor those are, and check what they give."""

import inspect
import re
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.compiler import Goal
from gnnkit.ops import check_floating

from . import fn

# A built-in message is named after the operands that it reads.
_READS = [(getattr(fn, name), re.findall("src|dst|edge", name)) for name in fn.__all__]

_ROLES = "src", "dst", "edge"
_PLACES = {"src": 0, "x_j": 0, "dst": 1, "x_i": 1, "edge": 2}


def _check_builtin(message: Any, src: Any, dst: Any, edge: Any) -> None:
    given = {"src": src, "dst": dst, "edge": edge}
    roles: Sequence[str] = ()
    for builtin, read in _READS:  # the Dynamo of torch 2.10 cannot hash a lambda
        roles = read if message is builtin else roles
    for role in roles:
        if not isinstance(given[role], Tensor):
            raise InputTypeError(
                f"fn.{message.__name__} needs {role} to be a tensor, but it is {describe(given[role])}"
            )
    for role in roles[1:]:
        other = given[role]
        fits = message is not fn.src_dot_dst or src.dim() == other.dim() > 1
        sizes = zip(src.shape[1:], other.shape[1:], strict=False)
        if not fits or any(m != n and m != 1 and n != 1 for m, n in sizes):
            raise InputError(
                f"fn.{message.__name__} cannot combine src of shape {list(src.shape)} with {role} of shape "
                f"{list(other.shape)}; their feature axes must match, from the left, or be 1"
            )


def _check_parameters(message: Any) -> None:
    """Arguments go by position, so a function of ``(dst, src, edge)`` would silently get the ends swapped."""
    function, first = (message.__func__, 1) if isinstance(message, MethodType) else (message, 0)
    if not isinstance(function, FunctionType):
        return
    code = function.__code__
    names = code.co_varnames[first : code.co_argcount]
    is_short = len(names) < 3 and not code.co_flags & inspect.CO_VARARGS
    if is_short or any(_PLACES.get(name, place) != place for place, name in enumerate(names[:3])):
        raise InputTypeError(
            f"the message takes ({', '.join(names)}), but it is called with (src, dst, edge) in that order. "
            "Declare all three, even unused ones. PyG's x_j is src, and x_i is dst"
        )


def _call(message: Any, operands: Sequence[Any], rows: Callable[[Any, str], Any], edges: int) -> Any:
    if not callable(message):
        raise InputTypeError(f"message is {describe(message)}; expected a function of (src, dst, edge)")
    _check_builtin(message, *operands[:3])
    _check_parameters(message)
    try:
        result = message(rows(operands[0], "src"), rows(operands[1], "dst"), rows(operands[2], "edge"))
    except (TypeError, AttributeError) as error:
        absent = [f"{role}=" for role, given in zip(_ROLES, operands, strict=False) if given is None]
        if not absent or "NoneType" not in str(error):
            raise
        raise InputTypeError(
            f"the message used None ({error}). The call has no {' or '.join(absent)}; pass what it reads"
        ) from error
    for part in result if isinstance(result, tuple) and result else [result]:
        if not isinstance(part, Tensor) or part.dim() == 0 or part.shape[0] != edges:
            raise InputError(
                f"a message must return a tensor with one row for each of the {edges} edges, or a tuple of "
                f"them, but its result is {describe(part)}"
            )
    return result


def evaluate(
    goal: Goal, messages: Sequence[Any], operands: Sequence[Any], rows: Callable[[Any, str], Any],
    draw: Callable[[Tensor], Tensor], edges: int,
) -> tuple[list[Tensor], Goal]:  # fmt: skip
    """What is to be reduced, and the goal with what that tells of it.

    `rows` makes an operand's rows in a role, and `draw` the dropout mask for some scores.
    """
    if goal.how != "softmax":
        result = _call(messages[0], operands, rows, edges)
        if "+" in goal.how or goal.how == "var":
            if isinstance(result, tuple) or not result.is_floating_point() or 0 in result.shape[1:]:
                raise InputTypeError(
                    f"the message returns {describe(result)}; for var or for several reductions, it must "
                    "return one floating-point tensor with features"
                )
            return [result], goal._replace(is_tuple="+" in goal.how)
        return (list(result), goal._replace(is_tuple=True)) if isinstance(result, tuple) else ([result], goal)
    values = _call(messages[1], operands, rows, edges) if len(messages) > 1 else rows(operands[3], "src")
    scores = _call(messages[0], operands, rows, edges)
    for name, result in (("value", values), ("the score", scores)):
        if isinstance(result, tuple):
            raise InputTypeError(f"{name} is a tuple; attend takes one tensor")
        check_floating(name, result)
    if scores.dim() > 2:
        raise InputError(f"the score has shape {list(scores.shape)}; expected [E] or [E, H]")
    if scores.dim() == 2 and (values.dim() < 2 or scores.shape[1] not in (1, values.shape[1])):
        raise InputError(
            f"the score has shape {list(scores.shape)} and the value {list(values.shape)}; "
            "they must have the same number of heads on axis 1"
        )
    weighted = fn.src_mul_edge(values, None, draw(scores)) if goal.drops else values
    return [scores, weighted], goal._replace(dtype=values.dtype)


def check_reducible(messages: Tensor, how: str) -> None:
    if messages.is_floating_point():
        return
    allowed = ("sum", "mean") if messages.is_complex() else ("sum", "max", "min")
    if messages.dtype is torch.bool or how not in allowed:
        raise InputTypeError(
            f"cannot take the {how} of {messages.dtype} messages; convert them with .float()"
        )
