"""LLVM IR for operations on one SIMD register. `vector` builds its types from these."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from .tiling import accumulator

I16, I32, I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
STORAGE = {
    "bool": ir.IntType(1),
    "uint8": ir.IntType(8),
    "int8": ir.IntType(8),
    "int16": I16,
    "int32": I32,
    "int64": I64,
    "float16": ir.HalfType(),
    "bfloat16": I16,
    "float32": ir.FloatType(),
    "float64": ir.DoubleType(),
}


def size_of(dtype: str) -> int:
    """Bytes in one element."""
    return int(dtype.lstrip("abcdefghijklmnopqrstuvwxyz")) // 8


def _like(value: Any, element: ir.Type) -> ir.Type:
    is_vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(element, value.type.count) if is_vector else element


def _constant(like: Any, number: float) -> ir.Constant:
    is_vector = isinstance(like.type, ir.VectorType)
    return like.type([number] * like.type.count if is_vector else number)


def _is_float(value: Any) -> bool:
    return not isinstance(value.type.element, ir.IntType)


def shuffle(builder: Any, value: Any, lanes: Sequence[int], second: Any = None) -> Any:
    order = ir.VectorType(I32, len(lanes))(list(lanes))
    return builder.shuffle_vector(value, value if second is None else second, order)


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return shuffle(builder, single, [0] * lanes)


def convert(builder: Any, value: Any, source: str, target: str) -> Any:
    """Change the element type. Floats round to nearest even and integers wrap."""
    if source == target:
        return value
    if source == "bfloat16":
        bits = builder.zext(value, _like(value, I32))
        single = builder.bitcast(builder.shl(bits, _constant(bits, 16)), _like(value, ir.FloatType()))
        return convert(builder, single, "float32", target)
    if target == "bfloat16":
        return _round_to_bfloat16(builder, convert(builder, value, source, "float32"))
    if target == "float16":  # straight from float64, LLVM would call a run-time library
        value, source = convert(builder, value, source, "float32"), "float32"
    kind, grows = _like(value, STORAGE[target]), size_of(target) > size_of(source)
    if "float" in source and "float" in target:
        return builder.fpext(value, kind) if grows else builder.fptrunc(value, kind)
    if "float" in target:
        return builder.sitofp(value, kind)
    if grows:
        return builder.zext(value, kind) if source == "uint8" else builder.sext(value, kind)
    return builder.trunc(value, kind)


def _round_to_bfloat16(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(value, _like(value, I32))
    odd = builder.and_(builder.lshr(bits, _constant(bits, 16)), _constant(bits, 1))
    rounded = builder.add(bits, builder.add(odd, _constant(bits, 0x7FFF)))
    is_nan = builder.fcmp_unordered("!=", value, value)  # rounding could carry a NaN into zero
    rounded = builder.select(is_nan, _constant(bits, 0x7FC00000), rounded)
    return builder.trunc(builder.lshr(rounded, _constant(bits, 16)), _like(value, I16))


def load(builder: Any, address: Any, dtype: str, lanes: int) -> Any:
    """Read `lanes` elements and widen them to their accumulator type."""
    pointer = builder.bitcast(address, ir.VectorType(STORAGE[dtype], lanes).as_pointer())
    return convert(builder, builder.load(pointer, align=1), dtype, accumulator(dtype))


def store(builder: Any, address: Any, value: Any, source: str, dtype: str, streams: bool = False) -> None:
    """Narrow `value` to `dtype` and write it. A streaming store needs an aligned address."""
    value = convert(builder, value, source, dtype)
    align = value.type.count * size_of(dtype) if streams else 1
    instruction = builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=align)
    if streams:
        instruction.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))


def prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), I32(0), I32(3), I32(1)])


def arithmetic(builder: Any, name: str, a: Any, b: Any) -> Any:
    if _is_float(a):  # "contract" allows fused multiply-add, and keeps NaN and infinity
        return getattr(builder, "f" + name)(a, b, flags=["contract"])
    return getattr(builder, name)(a, b)


def compare(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(a) else builder.icmp_signed)(symbol, a, b)


def run_sums(builder: Any, parts: list[Any], run: int) -> list[Any]:
    """Sum each `run` adjacent lanes of `parts`, and return the sums in order as vectors."""
    add = functools.partial(arithmetic, builder, "add")
    lanes = parts[0].type.count
    if run > lanes:
        step = run // lanes
        parts = [functools.reduce(add, parts[i : i + step]) for i in range(0, len(parts), step)]
        run = lanes
    while run > 1:
        # Folding two registers at once halves the number of shuffles.
        paired = len(parts) % 2 == 0
        pairs = zip(parts[::2], parts[1::2], strict=True) if paired else [(p, p) for p in parts]
        total = parts[0].type.count * (2 if paired else 1)
        low = [i for i in range(total) if i % run < run // 2]
        high = [i + run // 2 for i in low]
        parts = [add(shuffle(builder, a, low, b), shuffle(builder, a, high, b)) for a, b in pairs]
        run //= 2
    return parts


# Per type: mantissa bits, exponent bias, Taylor terms for under one unit in the last place, and
# ln 2 split so that n * high is exact.
_EXP = {
    "float32": (23, 127, 8, 0.693359375, -2.1219444005469057e-4),
    "float64": (52, 1023, 14, 0.6931471803691238, 1.9082149292705877e-10),
}


def exp_nonpositive(builder: Any, element: str, x: Any) -> Any:
    """e**x for x <= 0 or NaN. Results below the normal range become 0."""
    mantissa, bias, terms, high, low = _EXP[element]

    def times_plus(a: Any, b: Any, c: Any) -> Any:
        return arithmetic(builder, "add", arithmetic(builder, "mul", a, b), c)

    # x = n ln 2 + r. Adding this constant rounds n and leaves n + bias in the lowest bits.
    magic = _constant(x, 1.5 * 2**mantissa + bias)
    shifted = times_plus(x, _constant(x, 1 / math.log(2)), magic)
    n = builder.fsub(shifted, magic)
    r = times_plus(n, _constant(x, -low), times_plus(n, _constant(x, -high), x))
    series = _constant(x, 1 / math.factorial(terms - 1))
    for power in reversed(range(terms - 1)):
        series = times_plus(series, r, _constant(x, 1 / math.factorial(power)))
    bits = builder.bitcast(shifted, _like(x, ir.IntType(8 * size_of(element))))
    scale = builder.bitcast(builder.shl(bits, _constant(bits, mantissa)), x.type)
    underflows = compare(builder, "<", x, _constant(x, (1.5 - bias) * math.log(2)))
    return builder.select(underflows, _constant(x, 0.0), builder.fmul(series, scale))


def log(builder: Any, element: str, x: Any) -> Any:
    name = f"llvm.log.v{x.type.count}f{8 * size_of(element)}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(x.type, [x.type]), name)
    return builder.call(function, [x])
