"""The loops of a generated kernel.

For each task and each group of heads, a few short loops walk the task's edges. A sum over columns
is a loop of its own, and so is the arithmetic on per-head numbers that follows it; both leave
their results on the stack. The loops over features then have no long chain of latencies in them,
and hold their totals in registers.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gnnkit.compiler import SELECTIONS, Instruction, Program

from . import registers
from .emit import Edge, Kernel, Piece, storage_of
from .registers import I64, size_of
from .sinks import HeadSums, Kept, RowPeak, RowSelect, RowTotal, Sink, Stored
from .tiling import Variant

_TILE = 16  # the registers of one value that a loop covers
_STACK_BYTES = 128 << 10


def _group_size(program: Program, lanes: int, longest: int) -> int:
    """How many heads to walk together, which reads each edge's index once for all of them."""
    widest = max(step.width for step in program.code)
    kept = 2 + sum(step.op in ("sum", "spread") for step in program.code)
    most = min(lanes, _STACK_BYTES // (kept * longest * size_of(program.real)))
    sizes = (n for n in range(most, 1, -1) if program.heads % n == 0 and widest < _TILE * lanes)
    return next((n for n in sizes if len(_pieces(n, widest, lanes, widest)) <= _TILE), 1)


def _pieces(heads: int, columns: int, lanes: int, width: int) -> list[tuple[int, int, int, int, int]]:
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


class _Template:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.builder, self.code = kernel, kernel.builder, kernel.program.code
        self.fetched: set[int] = set()

    def reached(self, roots: Iterable[int], stop: tuple[str, ...] = ()) -> list[int]:
        """The instructions that are still to be computed for `roots`, down to those in `stop`."""
        found = set(roots)
        for index in reversed(range(len(self.code))):
            if index in self.kernel.kept:
                found.discard(index)
            elif index in found and self.code[index].op not in stop:
                found.update(self.code[index].args)
        return sorted(found)

    def pending_sums(self, sinks: Sequence[Sink]) -> list[int]:
        return [i for i in self.reached((sink.index for sink in sinks), ("sum",)) if self.code[i].op == "sum"]

    def stage(self, sinks: Sequence[Sink]) -> None:
        """Fill `sinks`, after the loops that they depend on."""
        kernel, code = self.kernel, self.code
        if sums := self.pending_sums(sinks):
            # Features that wait for no sum share the sums' loop, and what they have in common.
            ready = [sink for sink in sinks if sink.width > 1 and not self.pending_sums([sink])]
            self.stage([*(HeadSums(kernel, i) for i in sums), *ready])
            sinks = [sink for sink in sinks if sink not in ready]
        sinks = [sink for sink in sinks if not (isinstance(sink, Kept) and sink.result in kernel.kept)]
        wide = self.reached((sink.index for sink in sinks if sink.width > 1), ("spread",))
        scalars = [code[i].args[0] for i in wide if code[i].op == "spread"]
        early = [
            Kept(kernel, i)
            for i in dict.fromkeys(scalars)
            if i not in kernel.kept and code[i].width and code[i].args and not kernel.program.merges
        ]
        sinks = [*early, *sinks]
        for width in sorted({sink.width for sink in sinks}):
            alike = [sink for sink in sinks if sink.width == width]
            self.walk(width, alike)
            kernel.kept.update({sink.result: sink.array for sink in alike if isinstance(sink, Kept)})

    def tiles(self, width: int) -> Iterator[list[Piece]]:
        """The pieces of each tile of columns. All but the first and the last share one loop."""
        kernel, builder = self.kernel, self.builder
        size = _TILE * kernel.lanes

        def tile(origin: Any, columns: int) -> list[Piece]:
            found = _pieces(kernel.heads.lanes, columns, kernel.lanes, width)
            return [Piece(h, heads, builder.add(origin, I64(c)), *rest) for h, heads, c, *rest in found]

        yield tile(I64(0), min(width, size))
        if width >= 2 * size:
            with kernel.loop(I64(1), I64(width // size)) as number:
                yield tile(builder.mul(number, I64(size)), size)
        if width > size and width % size:
            yield tile(I64(width - width % size), width % size)

    def walk(self, width: int, sinks: Sequence[Sink]) -> None:
        kernel = self.kernel
        steps = [self.code[i] for i in self.reached(sink.index for sink in sinks)]
        slots = {int(step.data) for step in steps if step.op in ("input", "won")} - self.fetched
        self.fetched |= slots
        for pieces in self.tiles(width):
            for sink in sinks:
                sink.start(pieces)
            # Narrow rows take less time each, so they look further ahead, but never past the last edge.
            distance = I64(min(32, max(12, 64 // len(pieces))))
            reach = kernel.least(distance, self.builder.sub(kernel.edges, kernel.last))
            with kernel.loop(kernel.first, kernel.last) as position:
                if kernel.variant.fetch:
                    ahead = Edge(kernel, self.builder.add(position, reach))
                    self.prefetch(ahead, sorted(slots), sinks, pieces)
                edge = Edge(kernel, position)
                for piece in pieces:
                    for sink in sinks:
                        sink.take(edge, piece)
                for sink in sinks:
                    sink.leave(edge)
            for sink in sinks:
                sink.finish(pieces)

    def prefetch(
        self, ahead: Edge, slots: Sequence[int], sinks: Sequence[Sink], pieces: Sequence[Piece]
    ) -> None:
        """Ask for the rows of a later edge, which may be the next task's."""
        kernel, builder, variant = self.kernel, self.builder, self.kernel.variant
        for slot in slots:
            role, dtype, width, *_ = kernel.program.inputs[slot]
            if role == "far" or (role == "edge" and (variant.permuted or width * kernel.program.heads > 1)):
                step = max(1, variant.fetch // (size_of(storage_of(dtype)) * pieces[0].lanes))
                for piece in pieces[::step] if width > 1 else [kernel.heads]:
                    registers.prefetch(builder, ahead.input_address(slot, piece))
        for sink in sinks:
            if isinstance(sink, Stored) and variant.permuted and sink.width == 1:
                registers.prefetch(builder, kernel.address(sink.array, ahead.rows["edge"], 1, kernel.heads))

    def totals(self) -> None:
        kernel, program = self.kernel, self.kernel.program
        rows = [RowTotal(kernel, index, [slot]) for slot, index in enumerate(program.reduced)]
        self.stage([*rows, *(Stored(kernel, slot) for slot in range(len(program.stored)))])

    def softmax(self) -> None:
        kernel, builder, program = self.kernel, self.builder, self.kernel.program
        score, weight, term = program.reduced[0], len(self.code) - 3, len(self.code) - 1
        peak, norm = RowPeak(kernel, score), RowTotal(kernel, weight, [1])
        zero = kernel.filled(kernel.heads, 0)
        self.stage([peak] if program.merges else [peak, Kept(kernel, score)])  # the stack holds one block
        is_masked = builder.fcmp_ordered("==", peak.total, kernel.filled(kernel.heads, -math.inf))
        kernel.shift = builder.select(is_masked, zero, peak.total)
        self.stage([norm] if program.merges else [Kept(kernel, weight), norm])
        inverse = builder.fdiv(kernel.filled(kernel.heads, 1), norm.total)
        scale = builder.select(builder.fcmp_ordered("==", norm.total, zero), zero, inverse)
        self.stage([RowTotal(kernel, term, range(2, len(program.row_dtypes)), scale)])


def _with_weights(program: Program) -> Program:
    """A softmax's program, followed by its weight and its weighted value."""
    (score, value), at = program.reduced, len(program.code)
    code = [
        Instruction("shift", (), 1),
        Instruction("sub", (score, at), 1),
        Instruction("exp_nonpositive", (at + 1,), 1),
    ]
    code += [Instruction("mul", (at + 2, 1), 1)] * program.merges
    weight, width = at + len(code) - 1, program.code[value].width
    code += [Instruction("spread", (weight,), width), Instruction("mul", (value, weight + 1), width)]
    return dataclasses.replace(program, code=(*program.code, *code))


def write_kernel(program: Program, variant: Variant, register: int, longest: int) -> Any:
    """The LLVM function that runs `program`."""
    lanes = register // size_of(program.real)
    group = _group_size(program, lanes, longest)
    program = _with_weights(program) if program.reduction == "softmax" else program
    kernel = Kernel(program, variant, lanes, group, longest)
    template = _Template(kernel)
    with kernel.each_task():
        if program.reduction in SELECTIONS:
            template.stage([RowSelect(kernel, program.reduced[0])])
        elif program.reduction == "softmax":
            template.softmax()
        else:
            template.totals()
    return kernel.function
