"""Lowering in pieces: for messages that join or split features, or multiply them by a matrix.

The features of a value are one flat `Row`, cut into *pieces* that are each one expression. In
``cat([src, dst], -1).relu()`` the pieces are ``relu(src)`` and ``relu(dst)``. A slice of a value is computed
from slices of its arguments, and so in the end from slices of operands, which torch takes before the kernel
runs. Joining and splitting therefore cost the kernel nothing.
"""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy

from gnnkit.base import KERNEL_DTYPES

from .expression import Expr, Unfusable, added, apply, lookup, node, product, spread, total, where
from .moving import Mover
from .plan import Port
from .recipe import Call, Script, aten
from .rules import FEATURE_SUMS, RULES
from .tape import Fixed, Step, call_with

_MOST_PIECES = 48
_NARROW = 4  # a matrix with at most this many rows or columns is treated as separate vectors


class Row:
    """A value's features, flattened. `cuts` are the columns at which its pieces start and end.

    ``piece(start, stop)`` gives the expression of any range of columns that crosses no cut.
    """

    def __init__(self, shape: Sequence[int], cuts: Iterable[int], piece: Callable[[int, int], Expr]) -> None:
        self.shape, self.size, self.piece = tuple(shape), math.prod(shape), functools.cache(piece)
        self.cuts = sorted({0, self.size, *itertools.islice(cuts, 8 * _MOST_PIECES)})
        if len(self.cuts) > _MOST_PIECES + 1:
            raise Unfusable(f"joins and slices that cut the features into over {_MOST_PIECES} parts")

    def places(self) -> numpy.ndarray:
        """The column numbers in the value's shape, after an edge axis of length 1."""
        return numpy.arange(self.size).reshape(1, *self.shape)

    def spans(self, start: int, stop: int) -> list[tuple[int, int]]:
        return list(itertools.pairwise([start, *(cut for cut in self.cuts if start < cut < stop), stop]))

    def pieces(self, start: int = 0, stop: int | None = None) -> list[Expr]:
        return [self.piece(*span) for span in self.spans(start, stop or self.size)]


def _taken(rows: Sequence[Row], places: numpy.ndarray) -> Row:
    """The columns at `places`, numbered through `rows` laid end to end.

    Every rearrangement comes down to this: NumPy rearranges the column numbers, and each run of numbers that
    counts up, or repeats one number, becomes a piece.
    """
    flat, origins = places.ravel().tolist(), [0, *itertools.accumulate(row.size for row in rows)]
    cuts = [origin + cut for origin, row in zip(origins, rows, strict=False) for cut in row.cuts]
    starts, strides = [0], [-1]  # of each run; -1 while it has only one column
    for at, (before, place) in enumerate(itertools.pairwise(flat), 1):
        if place - before in ((0, 1) if strides[-1] < 0 else strides[-1:]) and (
            place == before or place not in cuts
        ):
            strides[-1] = place - before
        else:
            starts, strides = [*starts[: _MOST_PIECES + 1], at], [*strides[: _MOST_PIECES + 1], -1]

    def piece(start: int, stop: int) -> Expr:
        number = bisect.bisect(origins, flat[start]) - 1
        first, repeats = flat[start] - origins[number], strides[bisect.bisect(starts, start) - 1] < 1
        return spread(rows[number].piece(first, first + (1 if repeats else stop - start)), stop - start)

    return Row(places.shape[1:], starts, piece)


def _mapped(function: Callable[..., Any], shape: Sequence[int], *args: Any) -> Row:
    """An elementwise function of rows, which are broadcast, and of other values."""

    def stretched(row: Row) -> Row:
        return _taken([row], numpy.broadcast_to(row.places().reshape(row.shape), (1, *shape)))

    given = [stretched(arg) if type(arg) is Row and arg.size != math.prod(shape) else arg for arg in args]

    def piece(start: int, stop: int) -> Expr:
        values = [arg.piece(start, stop) if type(arg) is Row else arg for arg in given]
        return spread(function(*values), stop - start)

    return Row(shape, {cut for arg in given if type(arg) is Row for cut in arg.cuts}, piece)


def _summed(row: Row, axes: Sequence[int]) -> Row:
    """The sum over `axes`, which are kept. Axis 0 is the edge axis."""
    shape = [1 if axis in axes else size for axis, size in enumerate(row.shape, 1)]
    count = row.size // math.prod(shape)
    places = numpy.moveaxis(row.places(), axes, range(len(axes))).reshape(count, 1, *shape)
    if count > 1 and (numpy.diff(places, axis=0) == 1).all():  # the terms of a sum are side by side
        sums = range(math.prod(shape))
        return Row(shape, sums, lambda at, _: added(map(total, row.pieces(at * count, (at + 1) * count))))
    if count > _MOST_PIECES:
        raise Unfusable(f"a sum of over {_MOST_PIECES} rows of features")
    return _mapped(lambda *terms: added(terms), shape, *(_taken([row], term) for term in places))


def _reduced(op: str, row: Row, axes: Sequence[int]) -> Row:
    before, after = FEATURE_SUMS[op]
    sums = _summed(_mapped(before, row.shape, row), axes)
    return _mapped(lambda x: after(x, row.size // sums.size), sums.shape, sums)


def _normalised(x: Row, axes: int, weight: Any, bias: Any, eps: Expr, is_centred: bool) -> Row:
    """Layer norm over so many last `axes`, or RMS norm if it is not centred."""
    last = range(len(x.shape) + 1 - axes, len(x.shape) + 1)
    x = _mapped(operator.sub, x.shape, x, _reduced("mean", x, last)) if is_centred else x
    variance = _reduced("mean", _mapped(lambda v: v * v, x.shape, x), last)
    scale = _mapped(lambda v: apply("rsqrt", v + eps), variance.shape, variance)
    x = _mapped(operator.mul, x.shape, x, scale)
    x = x if weight is None else _mapped(operator.mul, x.shape, x, weight)
    return x if bias is None else _mapped(operator.add, x.shape, x, bias)


def _crossed(shape: Sequence[int], a: Row, b: Row, axis: int) -> Row:
    turned = [_taken([row], numpy.roll(row.places(), -n, axis)) for row in (a, b) for n in (1, 2)]
    return _mapped(lambda a1, a2, b1, b2: a1 * b2 - a2 * b1, shape, *turned)


def _arranged(name: str, options: Sequence[Any], rows: Sequence[Row]) -> Row:
    origins = itertools.accumulate((row.size for row in rows), initial=0)
    places = [row.places() + origin for row, origin in zip(rows, origins, strict=False)]
    if name == "part":
        axis, *bounds = options
        return _taken(rows, places[0][(*[slice(None)] * axis, slice(*bounds) if bounds[1:] else bounds[0])])
    given = places if name in ("concatenate", "stack") else places[0]
    return _taken(rows, getattr(numpy, name)(given, *options))


class Pieces:
    """``row(index)`` gives the `Row` of a step of a tape, or the expression of a number."""

    def __init__(self, steps: Sequence[Step], script: Script, mover: Mover) -> None:
        self.steps, self.script, self.mover, self.row = steps, script, mover, functools.cache(self._row)

    def _row(self, index: int) -> Any:
        op, args, keywords, shape, _ = self.steps[index]
        if op == "input":
            return Row(shape, (), functools.partial(self._operand, index))
        given = [arg.value if type(arg) is Fixed else self.row(arg) for arg in args]
        if op == "number":
            return node("number", (), 0, given[0])
        if op in RULES:
            return _mapped(lambda *values: call_with(RULES[op], values, keywords), shape, *given)
        if op in FEATURE_SUMS:
            row = _reduced(op, *given)
        elif op == "product":
            row = self._product(shape, given[0], given[1], args[2])
        elif op == "lookup":
            row = self._lookup(shape, args[0], *given[1:])
        elif op == "arrange":
            row = _arranged(given[0], given[1], given[2:])
        elif op == "cross":
            row = _crossed(shape, *given)
        elif op == "normalise":
            row = _normalised(*given)
        elif op == "view":
            row = given[0]
        else:
            raise Unfusable(op)
        return Row(shape, row.cuts, row.piece)

    def _port(self, index: int, shape: tuple[int, ...]) -> Port:
        role, exposed, *_ = (arg.value for arg in self.steps[index].args)
        return Port(role, KERNEL_DTYPES[self.steps[index].dtype], shape, False, exposed)

    def _operand(self, index: int, start: int, stop: int) -> Expr:
        shape, port = self.steps[index].shape, self._port(index, (stop - start,))
        # Where one tensor is given for both ends, what is computed from it on the nodes is shared.
        call, rows = self.script("source", self.steps[index].args[2].value), [-1] * (port.role != "all")
        if len(shape) != 1:
            call = self.script(aten.reshape.default, call, (*rows, math.prod(shape)))
        if stop - start < math.prod(shape):
            call = self.script(aten.slice.Tensor, call, -1, start, stop)
        return self.script.leaf(call, port, stop - start)

    def _block(
        self, index: int, rows: tuple[int, int], columns: tuple[int, int], is_flat: bool = False
    ) -> Expr:
        """The operand for some rows and columns of a captured matrix or table."""
        shape, call = self.steps[index].shape, self.script("source", index)
        whole = shape[0], math.prod(shape[1:])
        call = call if len(shape) == 2 else self.script(aten.reshape.default, call, whole)
        for axis, (start, stop) in enumerate((rows, columns)):
            if stop - start < whole[axis]:
                call = self.script(aten.slice.Tensor, call, axis, start, stop)
        sizes = rows[1] - rows[0], columns[1] - columns[0]
        if is_flat:
            call = self.script(aten.reshape.default, call, (-1,))
        port = self._port(index, (math.prod(sizes),) if is_flat else sizes)
        return self.script.leaf(call, port, math.prod(sizes))

    def _product(self, shape: Sequence[int], bias: Row | None, x: Row, matrix: int) -> Row:
        """``bias + x @ matrix``, as a sum over the pieces of `x`, each with its rows of the matrix."""
        depth, width = x.shape[-1], math.prod(shape) * x.shape[-1] // x.size
        start = None if bias is None else _mapped(lambda b: b, shape, bias)
        block = functools.partial(self._block, matrix)

        def piece(first: int, last: int) -> Expr:
            row, column = divmod(first, width)
            origin, columns = row * depth, (column, column + last - first)
            # A cast to the matrix's dtype, as by autocast, is part of the product.
            cast = KERNEL_DTYPES[self.steps[matrix].dtype]
            spans = x.spans(origin, origin + depth)
            parts = [part.args[0] if part.op == cast else part for part in x.pieces(origin, origin + depth)]
            terms = [] if start is None else [start.piece(first, last)]
            for (a, b), part in zip(spans, parts, strict=True):
                rows = a - origin, b - origin
                if moved := self.mover.distribute(part, block(rows, columns), parts):
                    terms += moved
                elif last - first == 1 < b - a:  # one output column: a dot product
                    terms.append(total(part * block(rows, columns, True)))
                elif b - a <= _NARROW:  # few input columns: each scales a row of the matrix
                    scalars = [x.piece(at, at + 1) for at in range(a, b)]
                    terms += [v * block((k, k + 1), columns, True) for k, v in enumerate(scalars, rows[0])]
                else:
                    terms.append(product(part, block(rows, columns)))
            return self.mover.by_end(terms)

        cuts = range(0, math.prod(shape), 1 if width <= _NARROW else width)
        return Row(shape, itertools.chain(cuts, start.cuts if start else ()), piece)

    def _lookup(self, shape: Sequence[int], table: int, index: Row, lowest: int, padding: int) -> Row:
        count, width = self.steps[table].shape[0], math.prod(self.steps[table].shape[1:])

        def piece(first: int, last: int) -> Expr:
            at, column = divmod(first, width)
            ids = index.piece(at, at + 1)
            block = self._block(table, (0, count), (column, column + last - first))
            rows = lookup(ids, block, last - first, lowest)
            return rows if padding < 0 else where(ids.eq(padding), apply("detach", rows), rows)

        return Row(shape, range(0, math.prod(shape), width), piece)


def joined(script: Script, parts: Sequence[Call], shape: tuple[int, ...]) -> Call:
    """A value of this shape, from the results for its pieces."""
    whole = parts[0] if len(parts) == 1 else script(aten.cat.default, tuple(parts), 1)
    if len(shape) == 1:
        return whole
    return script(aten.unflatten.int, whole, 1, shape) if shape else script(aten.squeeze.dim, whole, 1)
