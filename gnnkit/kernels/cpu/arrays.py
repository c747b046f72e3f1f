"""Launch a kernel on NumPy arrays, and read them inside it."""

from ctypes import addressof, c_char
from typing import Any

import numpy
from numpy import ndarray

from .launch import launch, launch_balanced


def address_of(array: Any) -> int:
    """Of a writable, contiguous array that is not empty. ``ctypes.data`` is several times slower."""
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


def pointer_to(name: str) -> Any:
    """Inside a kernel: the cast of an address to a pointer to numbers of this dtype."""
    from numba import types
    from numba.extending import intrinsic

    pointer = types.CPointer(getattr(types, name))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer))

    return intrinsic(lambda _, address: (pointer(types.int64), emit))


def arithmetic() -> tuple[Any, Any]:
    """Inside a kernel: a square, since ``** 2`` would link to Python, and the float below a positive one."""
    from llvmlite import ir
    from numba import types
    from numba.extending import intrinsic

    def square(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(args[0], args[0])

    def below(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(64))
        return builder.bitcast(builder.sub(bits, bits.type(1)), args[0].type)

    def of_float(emit: Any) -> Any:
        return intrinsic(lambda _, value: (types.float64(types.float64), emit))

    return of_float(square), of_float(below)
