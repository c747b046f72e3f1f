"""Random numbers inside the sampling kernels.

A number is a hash of a key and a counter, so it does not depend on which thread asks, or when.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from . import elementary, registers
from .registers import I64

_I128, _F64 = ir.IntType(128), ir.DoubleType()


def _mix(builder: Any, key: Any, counter: Any) -> Any:
    """Output number `counter` of SplitMix64 (Steele, Lea and Flood, 2014), seeded with `key`."""
    z = builder.add(key, builder.mul(builder.add(counter, I64(1)), I64(0x9E3779B97F4A7C15)))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = builder.mul(builder.xor(z, builder.lshr(z, I64(shift))), I64(factor))
    return builder.xor(z, builder.lshr(z, I64(31)))


@intrinsic
def subkey(_: Any, key: Any, counter: Any) -> Any:
    """The key of an independent stream."""
    return types.int64(types.int64, types.int64), lambda context, builder, _, args: _mix(builder, *args)


@intrinsic
def below(_: Any, key: Any, counter: Any, limit: Any) -> Any:
    """A uniform integer in ``range(limit)``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = builder.mul(builder.zext(_mix(builder, *args[:2]), _I128), builder.zext(args[2], _I128))
        return builder.trunc(builder.lshr(wide, _I128(64)), I64)

    return types.int64(*[types.int64] * 3), emit


@intrinsic
def exponential(_: Any, key: Any, counter: Any) -> Any:
    """A positive number from the exponential distribution of mean 1."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        odd = builder.or_(builder.lshr(_mix(builder, *args), I64(11)), I64(1))
        uniform = registers.splat(builder, builder.fmul(builder.sitofp(odd, _F64), _F64(2.0**-53)), 1)
        return builder.fneg(builder.extract_element(elementary.log(builder, "float64", uniform), I64(0)))

    return types.float64(types.int64, types.int64), emit
