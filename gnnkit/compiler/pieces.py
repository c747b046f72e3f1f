"""From a tape to expressions, for messages that join, split or multiply features by a matrix.

The features of a value are taken as one flat row, which is cut into pieces that are each one expression. A
part of a value is computed from parts of its arguments, and so in the end from parts of operands, which torch
takes before the kernel runs. Joining and splitting then cost a kernel nothing.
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

from .expression import Expr, Unfusable, apply, lookup, node, spread, total, where
from .moving import Mover
from .plan import Port
from .recipe import Call, Script, aten
from .rules import REDUCTIONS, RULES
from .tape import Fixed, Step

_MOST_PIECES = 48
_NARROW = 4  # up to so many columns, a matrix is a few vectors


class Row:
    """`piece` gives the columns from one place to another, if there is no cut between them."""

    def __init__(self, shape: Sequence[int], cuts: Iterable[int], piece: Callable[[int, int], Expr]) -> None:
        self.shape, self.size, self.piece = tuple(shape), math.prod(shape), functools.cache(piece)
        self.cuts = sorted({0, self.size, *itertools.islice(cuts, 8 * _MOST_PIECES)})
        if len(self.cuts) > _MOST_PIECES + 1:
            raise Unfusable(f"features that fall into over {_MOST_PIECES} parts")

    def places(self) -> numpy.ndarray:
        """Each column's place, with an edge axis."""
        return numpy.arange(self.size).reshape(1, *self.shape)

    def spans(self, start: int, stop: int) -> list[tuple[int, int]]:
        return list(itertools.pairwise([start, *(cut for cut in self.cuts if start < cut < stop), stop]))

    def pieces(self, start: int = 0, stop: int | None = None) -> list[Expr]:
        return [self.piece(*span) for span in self.spans(start, stop or self.size)]


def _taken(rows: Sequence[Row], places: numpy.ndarray) -> Row:
    """The columns at `places` of rows that lie end to end. A run of them counts up or repeats one."""
    flat, origins = places.ravel().tolist(), [0, *itertools.accumulate(row.size for row in rows)]
    cuts = [origin + cut for origin, row in zip(origins, rows, strict=False) for cut in row.cuts]
    starts, strides = [0], [-1]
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


def _added(values: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.add, values)


def _summed(row: Row, axes: Sequence[int]) -> Row:
    """With the axes kept. They count from the edge axis."""
    shape = [1 if axis in axes else size for axis, size in enumerate(row.shape, 1)]
    count = row.size // math.prod(shape)
    places = numpy.moveaxis(row.places(), axes, range(len(axes))).reshape(count, 1, *shape)
    if count > 1 and (numpy.diff(places, axis=0) == 1).all():  # the terms of a sum are side by side
        sums = range(math.prod(shape))
        return Row(shape, sums, lambda at, _: _added(map(total, row.pieces(at * count, (at + 1) * count))))
    if count > _MOST_PIECES:
        raise Unfusable(f"a sum of over {_MOST_PIECES} rows of features")
    return _mapped(lambda *terms: _added(terms), shape, *(_taken([row], term) for term in places))


def _reduced(op: str, row: Row, axes: Sequence[int]) -> Row:
    before, after = REDUCTIONS[op]
    sums = _summed(_mapped(before, row.shape, row), axes)
    return _mapped(lambda x: after(x, row.size // sums.size), sums.shape, sums)


def _normalised(x: Row, axes: int, weight: Any, bias: Any, eps: Expr, is_centred: bool) -> Row:
    last = range(len(x.shape) + 1 - axes, len(x.shape) + 1)
    x = _mapped(operator.sub, x.shape, x, _reduced("mean", x, last)) if is_centred else x
    variance = _reduced("mean", _mapped(lambda v: v * v, x.shape, x), last)
    x = _mapped(
        operator.mul, x.shape, x, _mapped(lambda v: apply("rsqrt", v + eps), variance.shape, variance)
    )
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
    return _taken(
        rows, getattr(numpy, name)(places if name in ("concatenate", "stack") else places[0], *options)
    )


class Pieces:
    """The row of each step of a tape."""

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
            at = len(args) - len(keywords)
            return _mapped(
                lambda *v: RULES[op](*v[:at], **dict(zip(keywords, v[at:], strict=True))), shape, *given
            )
        if op in REDUCTIONS:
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
        """Of a captured matrix or table."""
        shape, call = self.steps[index].shape, self.script("source", index)
        whole = shape[0], math.prod(shape[1:])
        call = call if len(shape) == 2 else self.script(aten.reshape.default, call, whole)
        for axis, (start, stop) in enumerate((rows, columns)):
            call = (
                self.script(aten.slice.Tensor, call, axis, start, stop)
                if stop - start < whole[axis]
                else call
            )
        sizes = rows[1] - rows[0], columns[1] - columns[0]
        if is_flat:
            call = self.script(aten.reshape.default, call, (-1,))
        port = self._port(index, (math.prod(sizes),) if is_flat else sizes)
        return self.script.leaf(call, port, math.prod(sizes))

    def _product(self, shape: Sequence[int], bias: Row | None, x: Row, matrix: int) -> Row:
        depth, width = x.shape[-1], math.prod(shape) * x.shape[-1] // x.size
        start = None if bias is None else _mapped(lambda b: b, shape, bias)

        def piece(first: int, last: int) -> Expr:
            row, column = divmod(first, width)
            origin, columns = row * depth, (column, column + last - first)
            # A cast to the matrix's dtype, as by autocast, is part of the product.
            cast = KERNEL_DTYPES[self.steps[matrix].dtype]
            spans = x.spans(origin, origin + depth)
            parts = [part.args[0] if part.op == cast else part for part in x.pieces(origin, origin + depth)]
            terms = [] if start is None else [start.piece(first, last)]
            for (a, b), part in zip(spans, parts, strict=True):
                block = functools.partial(self._block, matrix)
                rows = a - origin, b - origin
                if moved := self.mover.distribute(part, block(rows, columns), parts):
                    terms += moved
                elif last - first == 1 < b - a:
                    terms.append(total(part * block(rows, columns, True)))
                elif b - a <= _NARROW:
                    scalars = [x.piece(at, at + 1) for at in range(a, b)]
                    terms += [v * block((k, k + 1), columns, True) for k, v in enumerate(scalars, rows[0])]
                else:
                    terms.append(node("product", (part, block(rows, columns)), last - first))
            return self.mover.by_end(terms)

        cuts = range(0, math.prod(shape), 1 if width <= _NARROW else width)
        return Row(shape, itertools.chain(cuts, start.cuts if start else ()), piece)

    def _lookup(self, shape: Sequence[int], table: int, index: Row, lowest: int, padding: int) -> Row:
        count, width = self.steps[table].shape[0], math.prod(self.steps[table].shape[1:])

        def piece(first: int, last: int) -> Expr:
            at, column = divmod(first, width)
            ids, block = (
                index.piece(at, at + 1),
                self._block(table, (0, count), (column, column + last - first)),
            )
            rows = lookup(ids, block, last - first, lowest)
            return rows if padding < 0 else where(ids.eq(padding), apply("detach", rows), rows)

        return Row(shape, range(0, math.prod(shape), width), piece)


def joined(script: Script, parts: Sequence[Call], shape: tuple[int, ...]) -> Call:
    """From the results for a row's pieces."""
    whole = parts[0] if len(parts) == 1 else script(aten.cat.default, tuple(parts), 1)
    if len(shape) == 1:
        return whole
    return script(aten.unflatten.int, whole, 1, shape) if shape else script(aten.squeeze.dim, whole, 1)
