"""Check the arguments of a layer's constructor."""

import operator
from typing import Any

from gnnkit.base import InputError, InputTypeError


def integer(name: str, value: Any) -> int:
    """A size as a Python int, which is what a compiler needs it to be."""
    if not hasattr(value, "__index__"):
        raise InputTypeError(f"{name} is {value!r}; expected one integer")
    return operator.index(value)


def positive(name: str, value: Any, least: int = 1) -> int:
    if integer(name, value) < least:
        raise InputError(f"{name} is {value}; it must be at least {least}")
    return integer(name, value)


def inferable(name: str, value: Any) -> int:
    if integer(name, value) < 1 and value != -1:
        raise InputError(f"{name} is {value}; it must be positive, or -1 to infer the width")
    return integer(name, value)


Width = int | tuple[int, int]


def both_widths(channels: Width, name: str = "in_channels") -> tuple[int, int]:
    """The source and destination widths."""
    pair = channels if isinstance(channels, (tuple, list)) else (channels, channels)
    if len(pair) != 2:
        raise InputError(f"{name} is {channels}; expected one width or (source, destination)")
    return inferable(name, pair[0]), inferable(name, pair[1])
