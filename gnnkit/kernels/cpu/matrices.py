"""The stages that multiply tiles, and those that move their rows, in LLVM IR. `Stage` says what each does."""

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
        if piece.repeats:  # those columns have had theirs
            order = [piece.lanes if lane < piece.repeats else lane for lane in range(piece.lanes)]
            value = registers.shuffle(self.builder, value, order, self.zeros(piece))
        self.store(row, piece, self.builder.fadd(self.load(row, piece), value))

    def zeros(self, piece: Piece) -> Any:
        return ir.VectorType(STORAGE[self.real], piece.lanes)([0.0] * piece.lanes)

    def own_total(self) -> Any:
        """This share's part of a result for "all"."""
        totals = self.array(self.real)
        return self.builder.gep(totals, [self.builder.mul(self.share, self.argument())])

    def panels(self, width: int) -> Iterator[tuple[list[Piece], int]]:
        """Columns and rows whose totals fill the registers, beside a row of `b` and a number of `a`."""
        for pieces in self.spans(width, 4 if self.is_wide else 2):
            yield pieces, 12 if len(pieces) <= 1 + self.is_wide else 6

    def block(
        self, a: Any, strides: Any, b: Any, width: int, terms: Any, rows: int, pieces: Any
    ) -> list[Any]:
        """Some rows and columns of ``a @ b``. `strides` are those of the rows and the terms of `a`."""
        builder = self.builder
        totals = [[self.variable(self.zeros(piece)) for piece in pieces] for _ in range(rows)]
        with self.loop(I64(0), terms) as term:
            vectors = [self.load(self.at(b, term, width), piece) for piece in pieces]
            for row, places in enumerate(totals):
                number = builder.load(self.at(a, term, strides[1], I64(row * strides[0])))
                for place, vector in zip(places, vectors, strict=True):
                    factor = registers.splat(builder, number, vector.type.count)
                    builder.store(
                        registers.lanewise(builder, "fmuladd", factor, vector, builder.load(place)), place
                    )
        return [[*map(builder.load, places)] for places in totals]

    def product(self, depth: int, width: int, *fetched: tuple[int, str]) -> None:
        """It may go on to the end of a block of rows, for which a tile has room.

        Meanwhile it fetches the next tile's rows of some operands, given their bytes and the dtype of any
        ids.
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
                found = self.block(
                    self.at(x, first, depth), (depth, 1), matrix, width, I64(depth), rows, pieces
                )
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
            if whole and 0 < rest < 3:  # so few rows would wait for each other's sums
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
        """A row of a tile, and the address of its row of a table, which is inside it whatever the id is."""
        builder = self.builder
        with self.loop(I64(0), self.count) as row:
            number = builder.load(self.at(ids, row, 1))
            at = registers.intrinsic(
                builder, f"llvm.fptosi.sat.i64.{number.type.intrinsic_name}", I64, number
            )
            at = builder.select(self.is_less(at, I64(0)), builder.add(at, I64(count)), at)
            yield (
                row,
                self.at(table, builder.select(builder.icmp_unsigned("<", at, I64(count)), at, I64(0)), width),
            )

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
        """A share's first node may have edges in the share before, so its sum has a row of its own."""
        builder, values, out, carried = (
            self.builder,
            self.array(self.real, True),
            *map(self.array, [self.real] * 2),
        )
        nears, length = self.array(index), self.argument()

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
                    is_same = builder.icmp_signed(
                        "==", node_at(self.least(at, builder.sub(self.last, I64(1)))), node
                    )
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
