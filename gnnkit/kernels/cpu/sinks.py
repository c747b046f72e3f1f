"""Where a generated loop over a task's edges puts a value."""

import math
from collections.abc import Sequence
from typing import Any

from . import registers
from .emit import Edge, Kernel, Piece
from .registers import I64, STORAGE, size_of


class Sink:
    """A loop calls `start`, then `take` on each piece and `leave` for each edge, then `finish`."""

    def __init__(self, kernel: Kernel, index: int) -> None:
        self.kernel, self.builder, self.index = kernel, kernel.builder, index
        self.width = kernel.program.code[index].width

    def start(self, pieces: Sequence[Piece]) -> None:
        pass

    def take(self, edge: Edge, piece: Piece) -> None:
        raise NotImplementedError

    def leave(self, edge: Edge) -> None:
        pass

    def finish(self, pieces: Sequence[Piece]) -> None:
        pass

    def write(self, array: Any, row: Any, piece: Piece, value: Any, source: str, dtype: str) -> None:
        kernel = self.kernel
        # Writing past the cache pays only for whole lines.
        run = self.width * (kernel.heads.lanes if piece.heads > 1 else 1)
        streams = kernel.streams and run * size_of(dtype) % 64 == 0 and piece.lanes == kernel.lanes
        registers.store(
            self.builder, kernel.address(array, row, self.width, piece), value, source, dtype, streams
        )


class Stored(Sink):
    """In the edge's row of an output."""

    def __init__(self, kernel: Kernel, slot: int) -> None:
        index, self.dtype = kernel.program.stored[slot]
        super().__init__(kernel, index)
        self.array = kernel.stored[slot]

    def take(self, edge: Edge, piece: Piece) -> None:
        self.write(self.array, edge.id, piece, edge.value(self.index, piece), self.kernel.real, self.dtype)


class Kept(Sink):
    """On the stack, for the task's later loops. The value has width 1."""

    def __init__(self, kernel: Kernel, index: int) -> None:
        super().__init__(kernel, index)
        self.result = index
        self.array = kernel.on_stack(STORAGE[kernel.real], kernel.longest * kernel.heads.lanes)

    def take(self, edge: Edge, piece: Piece) -> None:
        self._put(edge, 0, edge.value(self.index, piece))

    def _put(self, edge: Edge, head: int, value: Any, adds: bool = False) -> None:
        builder, real = self.builder, self.kernel.real
        place = builder.gep(self.array, [builder.add(edge.slot, I64(head))])
        if adds:
            value = builder.fadd(registers.load(builder, place, real, value.type.count), value)
        registers.store(builder, place, value, real, real)


class HeadSums(Kept):
    """Summed over each head's columns, and then kept."""

    def __init__(self, kernel: Kernel, result: int) -> None:
        super().__init__(kernel, kernel.program.code[result].args[0])
        self.result, self.tiles = result, 0

    def start(self, pieces: Sequence[Piece]) -> None:
        self.totals: dict[int, Any] = {}
        self.run = 1 << (pieces[0].columns - 1).bit_length()
        self.tiles += 1

    def take(self, edge: Edge, piece: Piece) -> None:
        total, lanes = self.totals.get(piece.head), self.run * piece.heads
        if total is not None and piece.lanes == lanes:
            self.totals[piece.head] = edge.add_to(total, self.index, piece)
            return
        value = edge.value(self.index, piece)
        if piece.lanes < lanes:
            order = [min(lane, piece.lanes) for lane in range(lanes)]
            value = registers.shuffle(self.builder, value, order, self.kernel.filled(piece, 0))
        self.totals[piece.head] = value if total is None else self.builder.fadd(total, value)

    def leave(self, edge: Edge) -> None:
        parts, head = list(self.totals.values()), 0
        full = [part for part in parts if part.type == parts[0].type]
        for alike in filter(None, (full, parts[len(full) :])):
            for sums in registers.run_sums(self.builder, alike, self.run):
                self._put(edge, head, sums, self.tiles > 1)
                head += sums.type.count


class RowSum(Sink):
    """Summed over the edges, and times a number for each head if there is a `scale`."""

    def __init__(self, kernel: Kernel, index: int, slot: int, scale: Any = None) -> None:
        super().__init__(kernel, index)
        self.array, self.scale, self.initial = kernel.rows[slot], scale, 0.0

    def start(self, pieces: Sequence[Piece]) -> None:
        self.totals = {
            piece: self.kernel.variable(self.kernel.filled(piece, self.initial)) for piece in pieces
        }

    def take(self, edge: Edge, piece: Piece) -> None:
        self.builder.store(
            edge.add_to(self.builder.load(self.totals[piece]), self.index, piece), self.totals[piece]
        )

    def finish(self, pieces: Sequence[Piece]) -> None:
        kernel = self.kernel
        for piece in pieces:
            self.total = self._final(piece, self.builder.load(self.totals[piece]))
            self.write(self.array, kernel.task, piece, self.total, kernel.real, kernel.real)

    def _final(self, piece: Piece, total: Any) -> Any:
        return (
            total if self.scale is None else self.builder.fmul(total, self.kernel.spread(self.scale, piece))
        )


class RowPeak(RowSum):
    """The greatest value that is not NaN, or -inf."""

    def __init__(self, kernel: Kernel, index: int, slot: int) -> None:
        super().__init__(kernel, index, slot)
        self.initial = -math.inf

    def take(self, edge: Edge, piece: Piece) -> None:
        builder, value = self.builder, edge.value(self.index, piece)
        peak = builder.load(self.totals[piece])
        builder.store(builder.select(builder.fcmp_ordered(">", value, peak), value, peak), self.totals[piece])


class RowSelect(RowSum):
    """The greatest or least value and its edge. The first edge wins a tie, and the first NaN wins."""

    def __init__(self, kernel: Kernel, index: int, is_max: bool) -> None:
        super().__init__(kernel, index, 0)
        self.initial, self.symbol = (-math.inf, ">") if is_max else (math.inf, "<")

    def start(self, pieces: Sequence[Piece]) -> None:
        super().start(pieces)
        kernel, builder = self.kernel, self.builder
        self.is_empty = builder.icmp_signed("==", kernel.first, kernel.last)
        first = Edge(kernel, builder.select(self.is_empty, I64(0), kernel.first))
        labels = {piece: first.label(piece) for piece in pieces}
        self.winners = {
            piece: kernel.variable(builder.select(self.is_empty, registers.constant(label, -1), label))
            for piece, label in labels.items()
        }

    def take(self, edge: Edge, piece: Piece) -> None:
        builder, value = self.builder, edge.value(self.index, piece)
        best = builder.load(self.totals[piece])
        wins = builder.and_(
            builder.fcmp_unordered(self.symbol, value, best), builder.fcmp_ordered("==", best, best)
        )
        builder.store(builder.select(wins, value, best), self.totals[piece])
        builder.store(
            builder.select(wins, edge.label(piece), builder.load(self.winners[piece])), self.winners[piece]
        )

    def _final(self, piece: Piece, total: Any) -> Any:
        kernel = self.kernel
        self.write(
            kernel.rows[1],
            kernel.task,
            piece,
            self.builder.load(self.winners[piece]),
            kernel.index,
            kernel.index,
        )
        return self.builder.select(self.is_empty, kernel.filled(piece, 0), total)
