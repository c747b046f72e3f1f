"""Explicit SIMD vectors for Numba kernels.

A kernel sees three types:

- ``Array``: a raw pointer. ``a[i]`` is one number, as int64 or float64; ``a[offset, span]`` is a ``Vector``.
- ``Span``: the columns of a row that one ``Vector`` covers.
- ``Vector``: a few machine registers, with arithmetic and comparisons overloaded.

There are no masked loads, which AVX2 lacks for 16-bit types and NEON lacks altogether. A span
whose width is not a whole number of registers instead slides its last register back so that it
ends on the last column. The overlapped lanes are computed twice and stored with equal values.

Everything is plain LLVM IR, so LLVM picks the instructions for the host. Only a kernel that is
not in the disk cache imports this module, and Numba with it.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from . import registers
from .registers import I64, STORAGE
from .tiling import Tile, accumulator


class Array(types.Type):
    def __init__(self, dtype: str) -> None:
        self.element = dtype
        super().__init__(f"Array[{dtype}]")


class Span(types.Type):
    def __init__(self, tile: Tile) -> None:
        self.tile = tile
        super().__init__(f"Span{tuple(tile)}")


class Vector(types.Type):
    def __init__(self, element: str, tile: Tile) -> None:
        self.element, self.tile = element, tile
        self.register = ir.VectorType(STORAGE[element], tile.lanes)
        super().__init__(f"Vector[{element}]{tuple(tile)}")


def _model(kind: type, llvm_type: Callable[[Any], ir.Type]) -> None:
    register_model(kind)(lambda manager, t: models.PrimitiveModel(manager, t, llvm_type(t)))


_model(Array, lambda t: STORAGE[t.element].as_pointer())
_model(Span, lambda t: ir.ArrayType(I64, 2))
_model(Vector, lambda t: ir.ArrayType(t.register, t.tile.parts))


def _split(builder: Any, kind: Any, value: Any, like: Vector) -> list[Any]:
    """The registers of a vector, or of a scalar broadcast to the shape of `like`."""
    if isinstance(kind, Vector):
        return list(cgutils.unpack_tuple(builder, value, kind.tile.parts))
    source = str(types.unliteral(kind))
    scalar = registers.convert(builder, value, source, like.element)
    return [registers.splat(builder, scalar, like.tile.lanes)] * like.tile.parts


def _addresses(builder: Any, array: Any, offset: Any, span: Any, tile: Tile) -> list[Any]:
    """Where each register of a span lies. Only `offset` varies in an inner loop, so it is added
    after the span's start, which LLVM can then hoist."""
    start, width = cgutils.unpack_tuple(builder, span, 2)
    first = builder.gep(builder.gep(array, [start]), [offset])
    steps = [I64(part * tile.lanes) for part in range(tile.parts)]
    if tile.parts > 1:
        steps[-1] = builder.sub(width, I64(tile.lanes))
    return [builder.gep(first, [step]) for step in steps]


# Arguments and spans


def arguments(*dtypes: Any) -> Any:
    """A function that unpacks a kernel's argument block: a dtype name stands for an array."""
    scalars: dict[Any, Any] = {int: types.int64, float: types.float64}
    kinds = [Array(d) if isinstance(d, str) else scalars[d] for d in dtypes]
    result = types.Tuple(kinds)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = []
        for position, kind in enumerate(kinds):
            word = builder.load(builder.gep(args[0], [I64(position)]))
            cast = builder.inttoptr if isinstance(kind, Array) else builder.bitcast
            values.append(cast(word, context.get_value_type(kind)))
        return context.make_tuple(builder, result, values)

    return intrinsic(lambda _, block: (result(block), emit))


def spans(tile: Tile) -> Any:
    """A function ``(origin, t, narrow, wider)`` that gives the t-th span after column `origin`.

    Spans are `narrow` columns wide, and the first `wider` of them have one more.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        origin, t, narrow, wider = args
        is_wide = builder.icmp_signed("<", t, wider)
        start = builder.add(builder.mul(t, narrow), builder.select(is_wide, t, wider))
        width = builder.add(narrow, builder.zext(is_wide, I64))
        return cgutils.pack_array(builder, [builder.add(origin, start), width])

    signature = Span(tile)(*[types.int64] * 4)
    return intrinsic(lambda _, origin, t, narrow, wider: (signature, emit))


# Memory


@type_callable(operator.getitem)
def _type_getitem(context: Any) -> Any:
    def typer(array: Any, where: Any) -> Any:
        if not isinstance(array, Array):
            return None
        if isinstance(where, types.Integer):
            return types.float64 if "float" in array.element else types.int64
        return Vector(accumulator(array.element), where[1].tile)

    return typer


@type_callable(operator.setitem)
def _type_setitem(context: Any) -> Any:
    return lambda array, where, value: types.none if isinstance(array, Array) else None


@lower_builtin(operator.getitem, Array, types.Integer)
def _load_number(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = builder.load(builder.gep(args[0], [args[1]]))
    return registers.convert(builder, value, signature.args[0].element, str(signature.return_type))


@lower_builtin(operator.setitem, Array, types.Integer, types.Number)
def _store_number(context: Any, builder: Any, signature: Any, args: Any) -> None:
    source = "float64" if isinstance(signature.args[2], types.Float) else "int64"
    value = registers.convert(builder, args[2], source, signature.args[0].element)
    builder.store(value, builder.gep(args[0], [args[1]]))


@lower_builtin(operator.getitem, Array, types.BaseTuple)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    offset, span = cgutils.unpack_tuple(builder, args[1], 2)
    dtype, tile = signature.args[0].element, signature.return_type.tile
    places = _addresses(builder, args[0], offset, span, tile)
    return cgutils.pack_array(builder, [registers.load(builder, p, dtype, tile.lanes) for p in places])


def _write(builder: Any, kinds: Any, array: Any, offset: Any, span: Any, vector: Any, streams: bool) -> None:
    dtype, kind = kinds[0].element, kinds[-1]
    places = _addresses(builder, array, offset, span, kind.tile)
    for place, part in zip(places, _split(builder, kind, vector, kind), strict=True):
        registers.store(builder, place, part, kind.element, dtype, streams)


@lower_builtin(operator.setitem, Array, types.BaseTuple, Vector)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    offset, span = cgutils.unpack_tuple(builder, args[1], 2)
    _write(builder, signature.args, args[0], offset, span, args[2], False)


def writer(streams: bool) -> tuple[Any, Any]:
    """Functions ``write(array, offset, span, vector)`` and ``flush()``, to call when done.

    Streaming writes go past the cache, so they neither read the old line nor evict an input.
    """

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _write(builder, signature.args, args[0], args[1], args[2], args[3], streams)

    def flush(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if streams:
            builder.fence("seq_cst")

    return (
        intrinsic(
            lambda _, array, offset, span, vector: (types.none(array, types.int64, span, vector), write)
        ),
        intrinsic(lambda _: (types.none(), flush)),
    )


@intrinsic
def advance(_: Any, array: Any, offset: Any) -> Any:
    """The array that starts at ``array[offset]``."""
    return array(array, types.int64), lambda context, builder, _, args: builder.gep(args[0], args[1:])


@intrinsic
def prefetch(_: Any, array: Any, offset: Any, span: Any) -> Any:
    """Start loading ``array[offset, span]``, whose address need not be valid."""
    step = max(1, 64 // (registers.size_of(array.element) * span.tile.lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for place in _addresses(builder, args[0], args[1], args[2], span.tile)[::step]:
            registers.prefetch(builder, place)

    return types.none(array, types.int64, span), emit


@intrinsic
def fill(_: Any, array: Any, span: Any, value: Any) -> Any:
    """A vector like ``array[0, span]`` with `value` in every lane."""
    kind = Vector(accumulator(array.element), span.tile)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, _split(builder, value, args[2], kind))

    return kind(array, span, value), emit


@intrinsic
def in_range(_: Any, value: Any, size: Any) -> Any:
    """``0 <= value < size`` in one comparison."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.icmp_unsigned("<", *args)

    return types.boolean(types.int64, types.int64), emit


@intrinsic
def take_ticket(_: Any, counter: Any) -> Any:
    """Atomically add 1 to ``counter[0]`` and return its old value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", args[0], I64(1), "monotonic")

    return types.int64(counter), emit


@intrinsic
def call(_: Any, loop: Any, words: Any) -> Any:
    """Run the compiled kernel at the address `loop`, on a tuple of integers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [I64] * len(words))
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), cgutils.unpack_tuple(builder, args[1]))

    return types.none(types.int64, types.UniTuple(types.int64, len(words))), emit


@intrinsic
def repeated(_: Any, array: Any, offset: Any, span: Any) -> Any:
    """``array[offset]`` in every lane of the span."""
    tile = span.tile

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = registers.load(builder, builder.gep(args[0], [args[1]]), array.element, 1)
        return cgutils.pack_array(builder, [registers.shuffle(builder, value, [0] * tile.lanes)] * tile.parts)

    return Vector(accumulator(array.element), tile)(array, types.int64, span), emit


# Lane-by-lane operations


def _lanewise(function: Any, arity: int, emit: Callable[..., Any], result: Callable[[str], str] = str) -> Any:
    """Define `function` on vectors, register by register. Scalar operands are broadcast."""

    def operand(kinds: Sequence[Any]) -> Any:
        return next((k for k in reversed(kinds) if isinstance(k, Vector)), None)

    def typer(*kinds: Any) -> Any:
        like = operand(kinds)
        return like and Vector(result(like.element), like.tile)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        like = operand(signature.args)
        columns = [_split(builder, k, a, like) for k, a in zip(signature.args, args, strict=True)]
        parts = [emit(builder, like.element, *part) for part in zip(*columns, strict=True)]
        return cgutils.pack_array(builder, parts)

    # Numba reads the parameter names of a typer, so it cannot take *args.
    typers = [lambda a: typer(a), lambda a, b: typer(a, b), lambda a, b, c: typer(a, b, c)]
    type_callable(function)(lambda context: typers[arity - 1])
    lower_builtin(function, Vector, *[types.Any] * (arity - 1))(lower)
    return function


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, element, a, b: registers.arithmetic(builder, name, a, b)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, element, a, b: registers.compare(builder, symbol, a, b)


for _name in ("add", "sub", "mul"):
    _lanewise(getattr(operator, _name), 2, _arithmetic(_name))
    _lanewise(getattr(operator, "i" + _name), 2, _arithmetic(_name))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _lanewise(getattr(operator, _name), 2, _comparison(_symbol), lambda _: "bool")
_lanewise(operator.truediv, 2, _arithmetic("div"))
_lanewise(operator.and_, 2, lambda builder, _, a, b: builder.and_(a, b))
_lanewise(operator.or_, 2, lambda builder, _, a, b: builder.or_(a, b))
_lanewise(operator.invert, 1, lambda builder, _, a: builder.not_(a))


def where(mask: Any, a: Any, b: Any) -> Any:
    raise TypeError("vector functions run only inside a kernel")


_lanewise(where, 3, lambda builder, _, mask, a, b: builder.select(mask, a, b))


@intrinsic
def cast(_: Any, vector: Any, like: Any) -> Any:
    """`vector` in the element type of the vector `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = _split(builder, vector, args[0], vector)
        converted = [registers.convert(builder, p, vector.element, like.element) for p in parts]
        return cgutils.pack_array(builder, converted)

    return like(vector, like), emit
