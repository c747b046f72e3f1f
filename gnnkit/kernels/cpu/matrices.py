"""LLVM IR for the stages that multiply tiles or move their rows. `compiler.Stage` says what each does.

A stage is called on the positions of one tile. It reads its arguments in the order in which `stages` writes
them.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir

from . import registers
from .function import Function, Piece
from .registers import I64, STORAGE, size_of


class _Stage(Function):
    def __init__(self, real: str, register: int) -> None:
        super().__init__(register // size_of(real), is_stage=True)
        self.real, self.is_wide = real, register == 64  # with 32 registers, rather than 16
        self.first, self.last, _, _, self.share = self.function.args
        self.count = self.builder.sub(self.last, self.first)

    def at(self, array: Any, row: Any, stride: int, column: Any = None) -> Any:
        start = self.builder.gep(array, [self.builder.mul(row, I64(stride))])
        return start if column is None else self.builder.gep(start, [column])

    def load(self, row: Any, piece: Piece) -> Any:
        return registers.load(self.builder, self.builder.gep(row, [piece.column]), self.real, piece.lanes)

    def store(self, row: Any, piece: Piece, value: Any) -> None:
        registers.store(self.builder, self.builder.gep(row, [piece.column]), value, self.real, self.real)

    def add(self, row: Any, piece: Piece, value: Any) -> None:
        if piece.repeats:  # the piece before it has already added to those columns
            order = [piece.lanes if lane < piece.repeats else lane for lane in range(piece.lanes)]
            value = registers.shuffle(self.builder, value, order, self.zeros(piece))
        self.store(row, piece, self.builder.fadd(self.load(row, piece), value))

    def zeros(self, piece: Piece) -> Any:
        return ir.VectorType(STORAGE[self.real], piece.lanes)([0.0] * piece.lanes)

    def own_total(self) -> Any:
        """The address of this share's private copy of a result for "all"."""
        totals = self.array(self.real)
        return self.builder.gep(totals, [self.builder.mul(self.share, self.argument())])

    def panels(self, width: int) -> Iterator[tuple[list[Piece], int]]:
        """The register blocks across `width` columns: the pieces and the number of rows of each.

        Their accumulators fill the registers, apart from one row of `b` and one broadcast element of `a`.
        """
        for pieces in self.spans(width, 4 if self.is_wide else 2):
            yield pieces, 12 if len(pieces) <= 1 + self.is_wide else 6

    def block(
        self, a: Any, strides: Any, b: Any, width: int, terms: Any, rows: int, pieces: Any
    ) -> list[Any]:
        """The microkernel: one register block of ``a @ b``. `strides` are along the rows and terms of `a`."""
        builder = self.builder
        totals = [[self.variable(self.zeros(piece)) for piece in pieces] for _ in range(rows)]
        with self.loop(I64(0), terms) as term:
            vectors = [self.load(self.at(b, term, width), piece) for piece in pieces]
            for row, places in enumerate(totals):
                number = builder.load(self.at(a, term, strides[1], I64(row * strides[0])))
                for place, vector in zip(places, vectors, strict=True):
                    factor = registers.splat(builder, number, vector.type.count)
                    total = registers.lanewise(builder, "fmuladd", factor, vector, builder.load(place))
                    builder.store(total, place)
        return [[*map(builder.load, places)] for places in totals]

    def product(self, depth: int, width: int, *fetched: tuple[int, str]) -> None:
        """A tile times a ``[depth, width]`` matrix. A last, partial block of rows is computed in full.

        Meanwhile it prefetches the next tile's rows of some operands. `fetched` has the bytes in a row of
        each, and the dtype of the index that it is read through, or "".
        """
        x, matrix, out = self.array(self.real, True), self.array(self.real), self.array(self.real, True)
        last = self.argument()
        operands = [
            (self.array("uint8"), size, self.array(index or "int64"), index) for size, index in fetched
        ]
        for number, (pieces, rows) in enumerate(self.panels(width)):
            with self.loop(I64(0), self.count, rows) as first:
                for operand in () if number else operands:
                    self.fetch(self.builder.add(self.last, first), rows, last, *operand)
                start = self.at(x, first, depth)
                found = self.block(start, (depth, 1), matrix, width, I64(depth), rows, pieces)
                for row, values in enumerate(found):
                    for pair in zip(pieces, values, strict=True):
                        self.store(self.at(out, first, width, I64(row * width)), *pair)

    def fetch(self, first: Any, rows: int, last: Any, array: Any, size: int, ids: Any, index: str) -> None:
        builder = self.builder
        with self.loop(first, self.least(builder.add(first, I64(rows)), last)) as row:
            if index:
                row = registers.convert(builder, builder.load(self.at(ids, row, 1)), index, "int64")
            for offset in range(0, size, 64):
                registers.prefetch(builder, self.at(array, row, size, I64(offset)), 2)

    def outer(self, height: int, width: int) -> None:
        a, b, total = self.array(self.real, True), self.array(self.real, True), self.own_total()

        def add_rows(first: Any, rows: int, pieces: Sequence[Piece]) -> None:
            found = self.block(self.at(a, first, 1), (1, height), b, width, self.count, rows, pieces)
            for row, values in enumerate(found):
                for pair in zip(pieces, values, strict=True):
                    self.add(self.at(total, first, width, I64(row * width)), *pair)

        for pieces, rows in self.panels(width):
            whole, rest = divmod(height, rows)
            if whole and 0 < rest < 3:  # too few rows to hide the latency of an FMA
                whole, rest = whole - 1, rest + rows
            if whole:
                with self.loop(I64(0), I64(whole * rows), rows) as first:
                    add_rows(first, rows, pieces)
            half = rest // 2 if rest > rows else 0
            for start, count in ((0, half), (half, rest - half)):
                if count:
                    add_rows(I64(whole * rows + start), count, pieces)

    @contextlib.contextmanager
    def _each_id(self, ids: Any, table: Any, count: int, width: int) -> Iterator[tuple[Any, Any]]:
        """Loop over a tile of ids, giving each row and its address in the table. A bad id reads row 0."""
        builder = self.builder
        with self.loop(I64(0), self.count) as row:
            number = builder.load(self.at(ids, row, 1))
            to_integer = f"llvm.fptosi.sat.i64.{number.type.intrinsic_name}"
            at = registers.intrinsic(builder, to_integer, I64, number)
            at = builder.select(self.is_less(at, I64(0)), builder.add(at, I64(count)), at)
            at = builder.select(builder.icmp_unsigned("<", at, I64(count)), at, I64(0))
            yield row, self.at(table, at, width)

    def lookup(self, count: int, width: int) -> None:
        ids, table, out = self.array(self.real, True), self.array(self.real), self.array(self.real, True)
        with self._each_id(ids, table, count, width) as (row, found):
            for piece in (piece for pieces in self.spans(width, 4) for piece in pieces):
                self.store(self.at(out, row, width), piece, self.load(found, piece))

    def bin(self, count: int, width: int) -> None:
        ids, values, total = self.array(self.real, True), self.array(self.real, True), self.own_total()
        with self._each_id(ids, total, count, width) as (row, found):
            for piece in (piece for pieces in self.spans(width, 4) for piece in pieces):
                self.add(found, piece, self.load(self.at(values, row, width), piece))

    def collect(self, width: int, index: str) -> None:
        """Add each row of a tile to its node's row of the result.

        A share's first node may also have edges in the previous share, which another thread may be running.
        Its sum therefore goes to this share's row of `carried`, which the caller adds afterwards.
        """
        values, out, carried = self.array(self.real, True), self.array(self.real), self.array(self.real)
        builder, nears, length = self.builder, self.array(index), self.argument()

        def node_at(position: Any) -> Any:
            return registers.convert(builder, builder.load(self.at(nears, position, 1)), index, "int64")

        shared = node_at(builder.mul(self.share, length))
        for pieces in self.spans(width, 8):
            position = self.variable(self.first)
            with self.repeat(lambda: self.is_less(builder.load(position), self.last)):  # noqa: B023
                node = node_at(builder.load(position))
                totals = [self.variable(self.zeros(piece)) for piece in pieces]

                def continues(position: Any = position, node: Any = node) -> Any:
                    at = builder.load(position)
                    inside = self.least(at, builder.sub(self.last, I64(1)))
                    is_same = builder.icmp_signed("==", node_at(inside), node)
                    return builder.and_(self.is_less(at, self.last), is_same)

                with self.repeat(continues):
                    row = self.at(values, builder.sub(builder.load(position), self.first), width)
                    for total, piece in zip(totals, pieces, strict=True):
                        builder.store(builder.fadd(builder.load(total), self.load(row, piece)), total)
                    builder.store(builder.add(builder.load(position), I64(1)), position)
                rows = self.at(carried, self.share, width), self.at(out, node, width)
                target = builder.select(builder.icmp_signed("==", node, shared), *rows)
                for total, piece in zip(totals, pieces, strict=True):
                    self.add(target, piece, builder.load(total))


def write_stage(op: str, real: str, register: int, *constants: Any) -> Any:
    stage = _Stage(real, register)
    getattr(stage, op)(*constants)
    stage.builder.ret_void()
    return stage.function
