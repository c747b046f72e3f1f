"""Launch a kernel on NumPy arrays, which the geometry searches use in place of tensors."""

from ctypes import addressof, c_char
from typing import Any

import numpy
from numpy import ndarray

from .launch import launch, launch_balanced


def address_of(array: Any) -> int:
    """The address of a writable, contiguous, non-empty array. ``ctypes.data`` is several times slower."""
    return addressof(c_char.from_buffer(array))


def run(loop: int, tasks: int, cost: int | None, *args: Any) -> Any:
    """Launch on arrays of 64-bit numbers, on integers, and on None for an array that is absent.

    A `cost` of None keeps the loop on one thread. Returns the argument block, where it may leave results.
    """
    words, copies = [], []
    for value in args:
        if type(value) is not ndarray:
            words.append(value or 0)
            continue
        if value.itemsize == 8:
            try:
                words.append(address_of(value))
                continue
            except (TypeError, ValueError):
                pass
        # An input may be strided, read-only, empty, or int32, the default of NumPy 1 on Windows.
        copies.append(
            numpy.ascontiguousarray(value, numpy.float64 if value.dtype.kind == "f" else numpy.int64)
        )
        words.append(copies[-1].ctypes.data)
    if cost is None:
        return launch(loop, tasks, None, *words)
    return launch_balanced(loop, tasks, int(cost), *words)


def fixed_width(width: int) -> int:
    """The number of coordinates if a kernel should be specialised on it, and otherwise 0."""
    return width if width == 3 else 0
