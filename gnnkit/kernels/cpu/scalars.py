"""Operations on single numbers inside a Numba kernel.

Importing this module imports Numba, so a kernel does that inside its defining function.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from . import registers
from .registers import I64


@intrinsic
def read(_: Any, array: Any, index: Any) -> Any:
    """``array[index]`` as a float. Plain indexing of a `vector.Array` reads only integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(builder.gep(args[0], args[1:]))
        return registers.convert(builder, value, array.element, "float64")

    return types.float64(array, types.int64), emit


@intrinsic
def write(_: Any, array: Any, index: Any, value: Any) -> Any:
    """``array[index] = value``, for an array of float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], builder.gep(args[0], args[1:2]))

    return types.none(array, types.int64, types.float64), emit


@intrinsic
def touch(_: Any, array: Any, index: Any) -> Any:
    """Start loading ``array[index]``, whose address need not be valid."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        registers.prefetch(builder, builder.gep(args[0], args[1:]))

    return types.none(array, types.int64), emit


def pointer_to(name: str) -> Any:
    """A function that casts an address to a pointer to numbers of this dtype."""
    pointer = types.CPointer(getattr(types, name))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer))

    return intrinsic(lambda _, address: (pointer(types.int64), emit))


@intrinsic
def squared(_: Any, value: Any) -> Any:
    """``value * value``. Numba's ``** 2`` would link to Python."""
    return types.float64(types.float64), lambda context, builder, _, args: builder.fmul(args[0], args[0])


@intrinsic
def float_below(_: Any, value: Any) -> Any:
    """The greatest float below a positive one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.sub(builder.bitcast(args[0], I64), I64(1)), args[0].type)

    return types.float64(types.float64), emit
