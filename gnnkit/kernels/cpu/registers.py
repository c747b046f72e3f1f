"""LLVM IR for operations on one SIMD register. `vector` builds its types from these."""

import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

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


def typed_like(value: Any, element: ir.Type) -> ir.Type:
    is_vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(element, value.type.count) if is_vector else element


def constant(like: Any, number: float) -> ir.Constant:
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
        bits = builder.zext(value, typed_like(value, I32))
        single = builder.bitcast(builder.shl(bits, constant(bits, 16)), typed_like(value, ir.FloatType()))
        return convert(builder, single, "float32", target)
    if target == "bfloat16":
        return _round_to_bfloat16(builder, convert(builder, value, source, "float32"))
    if target == "float16":  # straight from float64, LLVM would call a run-time library
        value, source = convert(builder, value, source, "float32"), "float32"
    kind, grows = typed_like(value, STORAGE[target]), size_of(target) > size_of(source)
    if "float" in source and "float" in target:
        return builder.fpext(value, kind) if grows else builder.fptrunc(value, kind)
    if "float" in target:
        return builder.sitofp(value, kind)
    if grows:
        return builder.zext(value, kind) if source == "uint8" else builder.sext(value, kind)
    return builder.trunc(value, kind)


def _round_to_bfloat16(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(value, typed_like(value, I32))
    odd = builder.and_(builder.lshr(bits, constant(bits, 16)), constant(bits, 1))
    rounded = builder.add(bits, builder.add(odd, constant(bits, 0x7FFF)))
    is_nan = builder.fcmp_unordered("!=", value, value)  # rounding could carry a NaN into zero
    rounded = builder.select(is_nan, constant(bits, 0x7FC00000), rounded)
    return builder.trunc(builder.lshr(rounded, constant(bits, 16)), typed_like(value, I16))


def load(builder: Any, address: Any, dtype: str, lanes: int, is_fixed: bool = False) -> Any:
    """Read `lanes` elements and widen them to their accumulator type. A fixed one may leave its loop."""
    value = builder.load(builder.bitcast(address, ir.VectorType(STORAGE[dtype], lanes).as_pointer()), align=1)
    if is_fixed:
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return convert(builder, value, dtype, accumulator(dtype))


def store(builder: Any, address: Any, value: Any, source: str, dtype: str, streams: bool = False) -> None:
    """Narrow `value` to `dtype` and write it. A streaming store needs an aligned address."""
    value = convert(builder, value, source, dtype)
    align = value.type.count * size_of(dtype) if streams else 1
    instruction = builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=align)
    if streams:
        instruction.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))


def intrinsic(builder: Any, name: str, result: ir.Type, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), args)


def lanewise(builder: Any, name: str, *args: Any) -> Any:
    """One of LLVM's functions of floats, such as sqrt."""
    kind = args[0].type
    return intrinsic(builder, f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *args)


def prefetch(builder: Any, address: Any, level: int = 1) -> None:
    byte = builder.bitcast(address, ir.IntType(8).as_pointer())
    intrinsic(builder, "llvm.prefetch.p0", ir.VoidType(), byte, I32(0), I32(4 - level), I32(1))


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
