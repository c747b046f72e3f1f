"""Loops and variables in a function of LLVM IR."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llvmlite import ir

from .registers import I64, STORAGE


class Piece(NamedTuple):
    """What one register holds: some columns of one head, or all of several heads."""

    head: int  # counted from the first of the group
    heads: int
    column: Any  # an IR value
    columns: int
    repeats: int = 0  # so many of its first columns are also in the piece before it

    @property
    def lanes(self) -> int:
        return self.heads * self.columns


def pieces_of(heads: int, columns: int, lanes: int, width: int) -> list[tuple[int, int, int, int, int]]:
    """How registers cover so many columns of heads of `width`, as the fields of each `Piece`.

    There are no masked loads, which AVX2 lacks for 16-bit types and NEON lacks altogether. A last register
    that is not full slides back to end on the last column, and computes some columns twice.
    """
    if width <= lanes and width & (width - 1) == 0:
        step = lanes // width
        return [(head, min(step, heads - head), 0, width, 0) for head in range(0, heads, step)]
    lanes = min(lanes, 1 << (width.bit_length() - 1))
    cuts = [(column, lanes, 0) for column in range(0, columns - lanes + 1, lanes)]
    if rest := columns % lanes:
        last = 1 << (rest - 1).bit_length()
        cuts.append((columns - last, last, last - rest))
    return [(head, 1, *cut) for head in range(heads) for cut in cuts]


class Function:
    """A function ``(begin, end, arguments)`` that is being written, and where in it the writing is.

    A stage also takes the address of its thread's tiles, and the number of the share of the edges that it is
    in.
    """

    def __init__(self, lanes: int, is_stage: bool) -> None:
        kind = ir.FunctionType(ir.VoidType(), [I64, I64, I64.as_pointer(), *[I64] * (2 * is_stage)])
        self.function, self.lanes, self._read = ir.Function(ir.Module(), kind, "loop"), lanes, 0
        self.builder = ir.IRBuilder(self.function.append_basic_block())

    def argument(self) -> Any:
        self._read += 1
        return self.builder.load(self.builder.gep(self.function.args[2], [I64(self._read - 1)]))

    def array(self, dtype: str, is_tile: bool = False) -> Any:
        address = self.builder.add(self.argument(), self.function.args[3]) if is_tile else self.argument()
        return self.builder.inttoptr(address, STORAGE[dtype].as_pointer())

    def on_stack(self, kind: ir.Type, length: int | None = None) -> Any:
        with self.builder.goto_entry_block():
            return self.builder.alloca(kind, length)

    def variable(self, initial: Any) -> Any:
        place = self.on_stack(initial.type)
        self.builder.store(initial, place)
        return place

    @contextlib.contextmanager
    def repeat(self, test: Callable[[], Any]) -> Iterator[None]:
        head, body, after = (self.function.append_basic_block() for _ in range(3))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch(test(), body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(head)
        self.builder.position_at_end(after)

    @contextlib.contextmanager
    def loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        builder, counter = self.builder, self.variable(start)
        with self.repeat(lambda: self.is_less(builder.load(counter), stop)):
            yield (value := builder.load(counter))
            builder.store(builder.add(value, I64(step)), counter)

    def is_less(self, a: Any, b: Any) -> Any:
        return self.builder.icmp_signed("<", a, b)

    def least(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.is_less(a, b), a, b)

    def spans(self, width: int, most: int, heads: int = 1) -> Iterator[list[Piece]]:
        """The pieces of each span of at most so many registers. The middle spans share a loop."""
        size = most * self.lanes

        def span(origin: Any, columns: int) -> list[Piece]:
            found = pieces_of(heads, columns, self.lanes, width)
            return [Piece(h, n, self.builder.add(origin, I64(c)), *rest) for h, n, c, *rest in found]

        yield span(I64(0), min(width, size))
        if width >= 2 * size:
            with self.loop(I64(size), I64(width - width % size), size) as origin:
                yield span(origin, size)
        if width > size and width % size:
            yield span(I64(width - width % size), width % size)
