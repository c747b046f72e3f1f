"""Operations on single numbers inside a Numba kernel.

Importing this module imports Numba, so a kernel does that inside its defining function.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from . import registers
from .registers import I64


@intrinsic
def exists(_: Any, array: Any) -> Any:
    """Whether the caller gave this array. An absent one has the address 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.ptrtoint(args[0], I64), I64(0))

    return types.boolean(array), emit


@intrinsic
def touch(_: Any, array: Any, index: Any) -> Any:
    """Start loading ``array[index]``, whose address need not be valid."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        registers.prefetch(builder, builder.gep(args[0], args[1:]))

    return types.none(array, types.int64), emit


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
