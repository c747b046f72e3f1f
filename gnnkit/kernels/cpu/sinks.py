"""Where a generated loop over a task's edges puts a value."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from . import registers
from .emit import Edge, Kernel
from .function import Piece
from .registers import I64, STORAGE, size_of


class Sink:
    """A loop calls `start`, then `take` on each piece and `leave` for each edge, then `finish`."""

    def __init__(self, kernel: Kernel, index: int) -> None:
        self.kernel, self.builder, self.index = kernel, kernel.builder, index
        self.width = kernel.code[index].width

    def start(self, pieces: Sequence[Piece]) -> None:
        pass

    def take(self, edge: Edge, piece: Piece) -> None:
        raise NotImplementedError

    def leave(self, edge: Edge) -> None:
        pass

    def finish(self, pieces: Sequence[Piece]) -> None:
        pass

    def streams(self, piece: Piece, dtype: str) -> bool:
        """Writing past the cache pays only for whole lines."""
        kernel, run = self.kernel, self.width * (self.kernel.heads.lanes if piece.heads > 1 else 1)
        return kernel.variant.streams and run * size_of(dtype) % 64 == 0 and piece.lanes == kernel.lanes

    def write(self, array: Any, row: Any, piece: Piece, value: Any, source: str, dtype: str) -> None:
        kernel = self.kernel
        streams = self.streams(piece, dtype) and all(array is not partial for partial in kernel.partials)
        address = kernel.address(array, row, self.width, piece)
        registers.store(self.builder, address, value, source, dtype, streams)

    def write_total(self, array: Any, row: Any, piece: Piece, value: Any, source: str, dtype: str) -> None:
        """A register that edges share holds a total once for each of them."""
        once = registers.shuffle(self.builder, value, range(piece.lanes // self.kernel.bundled))
        self.write(array, row, piece, once, source, dtype)


class Stored(Sink):
    """In the edge's row of an output or a tile."""

    def __init__(self, kernel: Kernel, slot: int) -> None:
        index, self.dtype = kernel.program.stored[slot]
        super().__init__(kernel, index)
        self.array, self.role = kernel.stored[slot], "tile" if kernel.stores_tile[slot] else "edge"

    def streams(self, piece: Piece, dtype: str) -> bool:
        return self.role == "edge" and super().streams(piece, dtype)

    def take(self, edge: Edge, piece: Piece) -> None:
        value = registers.convert(self.builder, edge.value(self.index, piece), self.kernel.real, self.dtype)
        for first, part in edge.parts(value):
            self.write(self.array, first.rows[self.role], piece, part, self.dtype, self.dtype)


class Kept(Sink):
    """On the stack, for the task's later loops. A value of width 1 takes one register for all its heads."""

    def __init__(self, kernel: Kernel, index: int, lanes: int = 0) -> None:
        super().__init__(kernel, index)
        self.result, self.offsets, self.stride = index, dict[Piece, int](), kernel.heads.lanes
        self.array = kernel.on_stack(STORAGE[kernel.real], kernel.longest * (lanes or self.stride))

    def start(self, pieces: Sequence[Piece]) -> None:
        if self.width > 1:
            widths = (piece.lanes // self.kernel.bundled for piece in pieces)
            *offsets, self.stride = itertools.accumulate(widths, initial=0)
            self.offsets = dict(zip(pieces, offsets, strict=True))

    def place(self, edge: Edge, piece: Any, head: int = 0) -> Any:
        row = self.builder.mul(edge.step, I64(self.stride))
        return self.builder.gep(self.array, [self.builder.add(row, I64(self.offsets.get(piece, head)))])

    def take(self, edge: Edge, piece: Piece) -> None:
        real = self.kernel.real
        registers.store(self.builder, self.place(edge, piece), edge.value(self.index, piece), real, real)


class HeadSums(Kept):
    """Summed over each head's columns, and then kept."""

    def __init__(self, kernel: Kernel, result: int) -> None:
        super().__init__(kernel, kernel.code[result].args[0])
        self.result, self.spans = result, 0

    def start(self, pieces: Sequence[Piece]) -> None:
        self.totals: dict[int, Any] = {}
        self.run = 1 << (pieces[0].columns - 1).bit_length()
        self.spans += 1

    def take(self, edge: Edge, piece: Piece) -> None:
        total, lanes = self.totals.get(piece.head), self.run * piece.heads
        if total is not None and piece.lanes == lanes and not piece.repeats:
            self.totals[piece.head] = edge.add_to(total, self.index, piece)
            return
        value = edge.value(self.index, piece)
        if piece.lanes < lanes or piece.repeats:
            order = [lane if piece.repeats <= lane < piece.lanes else piece.lanes for lane in range(lanes)]
            value = registers.shuffle(self.builder, value, order, self.kernel.filled(piece, 0))
        self.totals[piece.head] = value if total is None else self.builder.fadd(total, value)

    def leave(self, edge: Edge) -> None:
        parts, head, real = list(self.totals.values()), 0, self.kernel.real
        full = [part for part in parts if part.type == parts[0].type]
        for alike in filter(None, (full, parts[len(full) :])):
            for sums in registers.run_sums(self.builder, alike, self.run):
                place, lanes = self.place(edge, None, head), sums.type.count
                if self.spans > 1:
                    sums = self.builder.fadd(registers.load(self.builder, place, real, lanes), sums)
                registers.store(self.builder, place, sums, real, real)
                head += lanes


class RowTotal(Sink):
    """Added or multiplied over the edges, for the results in `slots`, and times any `scale` for each head."""

    def __init__(self, kernel: Kernel, index: int, slots: Sequence[int], scale: Any = None) -> None:
        super().__init__(kernel, index)
        self.slots, self.scale, self.initial = slots, scale, float(kernel.program.reduction == "mul")

    def start(self, pieces: Sequence[Piece]) -> None:
        kernel = self.kernel
        self.totals = {piece: kernel.variable(kernel.filled(piece, self.initial)) for piece in pieces}

    def take(self, edge: Edge, piece: Piece) -> None:
        total = self.builder.load(self.totals[piece])
        self.builder.store(edge.masked(self.fold(total, edge, piece), total), self.totals[piece])

    def combine(self, total: Any, other: Any) -> Any:
        return self.builder.fadd(total, other)

    def fold(self, total: Any, edge: Edge, piece: Piece) -> Any:
        if self.kernel.program.reduction == "mul":
            return self.builder.fmul(total, edge.value(self.index, piece))
        return edge.add_to(total, self.index, piece)

    def results(self, piece: Piece) -> list[tuple[int, Any, str]]:
        """For each slot, the value and its type."""
        kernel, total = self.kernel, self.builder.load(self.totals[piece])
        for bit in range(1, kernel.bundled.bit_length()):  # each edge's lanes end with the total of all
            others = [lane ^ (piece.lanes >> bit) for lane in range(piece.lanes)]
            total = self.combine(total, registers.shuffle(self.builder, total, others))
        kernel.results[self.slots[0], piece if self.width > 1 else kernel.heads] = total
        value = self.builder.fmul(total, kernel.spread(self.scale, piece)) if self.scale else total
        return [(slot, value, kernel.real) for slot in self.slots]

    def finish(self, pieces: Sequence[Piece]) -> None:
        kernel, builder = self.kernel, self.builder
        results = [(piece, *result) for piece in pieces for result in self.results(piece)]
        if kernel.program.merges:
            self._write_node(results)
            return
        with builder.if_else(kernel.is_hub, likely=False) as (as_block, as_node):
            with as_block:
                builder.store(I64(1), kernel.function.args[2])
                row = kernel.row(kernel.slot, kernel.slots)
                for piece, slot, value, dtype in results:
                    if slot < len(kernel.partials):
                        self.write_total(kernel.partials[slot], row, piece, value, dtype, dtype)
            with as_node:
                self._write_node(results)

    def _write_node(self, results: Sequence[tuple[Piece, int, Any, str]]) -> None:
        kernel, program = self.kernel, self.kernel.program
        for piece, slot, value, dtype in results if kernel.writes_totals else ():
            value = self.builder.fdiv(value, kernel.members(piece)) if program.reduction == "mean" else value
            row = kernel.row(kernel.node, kernel.nodes)
            self.write_total(kernel.rows[slot], row, piece, value, dtype, program.row_dtypes[slot])


class RowPeak(RowTotal):
    """The greatest value that is not NaN, or -inf."""

    def __init__(self, kernel: Kernel, index: int) -> None:
        super().__init__(kernel, index, [0])
        self.initial = -math.inf

    def fold(self, total: Any, edge: Edge, piece: Piece) -> Any:
        return self.combine(total, edge.value(self.index, piece))

    def combine(self, total: Any, other: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", other, total), other, total)


class RowSelect(RowTotal):
    """The greatest or least value and its label. The first edge wins a tie, as does a NaN not skipped."""

    def __init__(self, kernel: Kernel, index: int) -> None:
        super().__init__(kernel, index, [0])
        how, self.has_label = kernel.program.reduction, bool(kernel.program.label)
        self.initial, self.symbol = (-math.inf, ">") if how.endswith("max") else (math.inf, "<")
        self.skips_nan = how.startswith("nan")
        if self.skips_nan:  # any number replaces it, and a node with only NaN keeps it
            self.initial = math.nan

    def start(self, pieces: Sequence[Piece]) -> None:
        super().start(pieces)
        kernel, builder = self.kernel, self.builder
        self.is_empty = builder.icmp_signed("==", kernel.first, kernel.last)
        if self.has_label:
            nobody = kernel.sources if kernel.program.label == "far" else kernel.edges
            nobody = registers.convert(builder, nobody, "int64", kernel.index)
            self.winners = {p: kernel.variable(registers.splat(builder, nobody, p.lanes)) for p in pieces}
            with builder.if_then(builder.not_(self.is_empty), likely=True):
                first = Edge(kernel, kernel.first)
                for piece in pieces:
                    builder.store(first.label(piece), self.winners[piece])

    def fold(self, total: Any, edge: Edge, piece: Piece) -> Any:
        builder, value = self.builder, edge.value(self.index, piece)
        tested = value if self.skips_nan else total
        beats = builder.fcmp_unordered(self.symbol, value, total)
        wins = builder.and_(beats, builder.fcmp_ordered("==", tested, tested))
        if self.has_label:
            winner = self.winners[piece]
            builder.store(builder.select(wins, edge.label(piece), builder.load(winner)), winner)
        if self.skips_nan:
            return builder.select(wins, value, total)
        # The next value then waits for one max instruction, and not for `wins`.
        best = builder.select(builder.fcmp_ordered(self.symbol, value, total), value, total)
        return builder.select(builder.fcmp_ordered("==", value, value), best, value)

    def results(self, piece: Piece) -> list[tuple[int, Any, str]]:
        kernel, builder = self.kernel, self.builder
        best = builder.select(self.is_empty, kernel.filled(piece, 0), builder.load(self.totals[piece]))
        winner = [(1, builder.load(self.winners[piece]), kernel.index)] if self.has_label else []
        return [(0, best, kernel.real), *winner]
