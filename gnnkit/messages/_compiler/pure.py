"""Messages that need tracing only once.

A user's message may read anything, so it is traced at every call, which on a small graph costs more than
its kernel. The layers' own messages read only their arguments, so their trace follows from a signature.
"""

import functools
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType
from typing import Any, TypeVar

from torch import Tensor

from gnnkit.base import is_opaque

F = TypeVar("F", bound=Callable[..., Any])
# Not a mark on the function, which functools.wraps would copy to a user's wrapper.
_PURE: set[Any] = set()


class _Impure(Exception):
    pass


def pure(function: F) -> F:
    """Promise that a message reads only its operands and its keywords, which a `partial` gives it.

    A method must not read ``self``.
    """
    _PURE.add(function)
    return function


def signature(reads: tuple[Any, ...]) -> tuple[Hashable, list[Tensor]] | None:
    """All that a trace can learn from messages, operands and numbers, and the tensors among them."""
    tensors: list[Tensor] = []
    try:
        described = _describe(reads, tensors)
    except _Impure:
        return None
    ids = [id(tensor) for tensor in tensors]  # one tensor in two places is read once
    return (described, *map(ids.index, ids)), tensors


def _describe(value: Any, tensors: list[Tensor], first_axis: int = 1) -> Hashable:
    kind: Any = type(value)
    if value is None or kind is float or kind is int:
        return kind, value
    if kind is tuple or kind is list:
        return tuple([_describe(part, tensors) for part in value])
    if kind is functools.partial and not value.args:
        keywords = [(name, _describe(given, tensors, 0)) for name, given in value.keywords.items()]
        return _describe(value.func, tensors), *keywords
    if kind is MethodType:
        return _describe(value.__func__, tensors)
    if kind is FunctionType and value in _PURE:
        return value
    if is_opaque(value) or value.numel() == 1:  # a trace may read that as a number
        raise _Impure
    tensors.append(value)
    return value.shape[first_axis:], value.dtype, value.device, value.layout
