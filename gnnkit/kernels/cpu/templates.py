"""The loops of a generated kernel.

For each task and each group of heads, a few short loops walk the task's edges. A sum over columns
is a loop of its own, and so is the arithmetic on per-head numbers that follows it; both leave
their results on the stack. The loops over features then have no long chain of latencies in them,
and hold their totals in registers.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from gnnkit.compiler import SELECTIONS, Instruction, Program

from . import registers
from .emit import Edge, Kernel, storage_of
from .function import Piece, pieces_of
from .registers import I64, size_of
from .sinks import HeadSums, Kept, RowPeak, RowSelect, RowTotal, Sink, Stored
from .tiling import Variant

_SPAN = 16  # the registers of one value that a loop covers
_FIXED = "near", "all"  # the operands that are the same for all of a node's edges
_STACK_BYTES = 128 << 10
_MOST_BUNDLED = 8  # a node with one edge still packs so many
# These are long chains. Taken for a few registers in turn, they overlap within the processor's window.
_SLOW, _ABREAST = ("exp", "expm1", "decay", "log", "log1p_unit", "erf", "div"), 4


def _group_size(program: Program, lanes: int, longest: int) -> int:
    """How many heads to walk together, which reads each edge's index once for all of them."""
    widest = max(step.width for step in program.code)
    kept = 2 + sum(step.op in ("sum", "spread") for step in program.code)
    most = min(lanes, _STACK_BYTES // (kept * longest * size_of(program.real)))
    sizes = (n for n in range(most, 1, -1) if program.heads % n == 0 and widest < _SPAN * lanes)
    return next((n for n in sizes if len(pieces_of(n, widest, lanes, widest)) <= _SPAN), 1)


def _bundled(program: Program, variant: Variant, lanes: int) -> int:
    """How many edges share a register. Only a softmax has enough arithmetic to pay for packing them."""
    width = max(step.width for step in program.code)
    is_softmax = program.reduction == "logsumexp" or program.reads_results or variant.hubs_only
    return min(_MOST_BUNDLED, lanes // width) if is_softmax and not (program.merges or lanes % width) else 1


class _Template:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.builder, self.code = kernel, kernel.builder, kernel.code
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
            unfetched = self.unfetched(alike)
            for pieces in kernel.spans(
                width, _SPAN if kernel.variant.tiles is None else 4, kernel.heads.lanes
            ):
                step = self.pieces_at_once(alike, len(pieces))
                for start in range(0, len(pieces), step):
                    self.walk(alike, pieces[start : start + step], unfetched)
            kernel.kept.update({sink.result: sink for sink in alike if isinstance(sink, Kept)})

    def pieces_at_once(self, sinks: Sequence[Sink], count: int) -> int:
        """Of `count`, how many one loop takes. Totals that spill cost more than another walk of the edges."""
        kernel, steps = self.kernel, [self.code[i] for i in self.reached(sink.index for sink in sinks)]
        roles = [kernel.program.inputs[int(s.data)].role for s in steps if s.op == "input" and s.width > 1]
        totals, fixed = sum(isinstance(sink, RowTotal) for sink in sinks), sum(r in _FIXED for r in roles)
        available = 32 if kernel.lanes * size_of(kernel.real) == 64 else 16
        if not totals or count * (totals + fixed) <= available or any(isinstance(s, Kept) for s in sinks):
            return count
        return max(1, available // 2 // totals)

    def unfetched(self, sinks: Sequence[Sink]) -> list[int]:
        """The operands that these are the first to read."""
        steps = [self.code[i] for i in self.reached(sink.index for sink in sinks)]
        slots = {int(step.data) for step in steps if step.op in ("input", "won")} - self.fetched
        slots = {slot for slot in slots if not self.kernel.reads_tile[slot]}
        self.fetched |= slots
        return sorted(slots)

    def walk(self, sinks: Sequence[Sink], pieces: Sequence[Piece], unfetched: Sequence[int] = ()) -> None:
        kernel = self.kernel
        for sink in sinks:
            sink.start(pieces)
        # Narrow rows take less time each, so they look further ahead, but never past the last edge.
        distance = I64(min(32, max(12, 64 // len(pieces))))
        reach = kernel.least(distance, self.builder.sub(kernel.edges, kernel.last))
        steps = self.reached((sink.index for sink in sinks), ("spread",))
        slow = [index for index in steps if self.code[index].op in _SLOW]
        for edge in kernel.each_edge():
            for member in edge.members if kernel.variant.fetch else ():
                self.prefetch(
                    Edge(kernel, self.builder.add(member.position, reach)), unfetched, sinks, pieces
                )
            for start in range(0, len(pieces), _ABREAST):
                for index, piece in itertools.product(slow, pieces[start : start + _ABREAST]):
                    edge.value(index, piece)
                for piece, sink in itertools.product(pieces[start : start + _ABREAST], sinks):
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
            if isinstance(sink, Stored) and sink.role == "edge" and variant.permuted:
                for piece in (piece for piece in pieces if not sink.streams(piece, sink.dtype)):
                    address = kernel.address(sink.array, ahead.rows["edge"], sink.width, piece)
                    registers.prefetch(builder, address)

    def totals(self) -> None:
        kernel, program = self.kernel, self.kernel.program
        rows = [RowTotal(kernel, index, [slot]) for slot, index in enumerate(program.reduced)]
        self.stage([*rows, *(Stored(kernel, slot) for slot in range(len(program.stored)))])

    def add(self, op: str, *args: int, data: float = 0, width: int | None = None) -> int:
        """The place of an instruction, which joins the code unless it is there."""
        step = Instruction(op, args, max(self.code[i].width for i in args) if width is None else width, data)
        if step not in self.code:
            self.code.append(step)
        return self.code.index(step)

    def softmax(self) -> None:
        kernel, add, program = self.kernel, self.add, self.kernel.program
        (score, value), zero = program.reduced, add("constant", width=0)
        peak, norm = add("result", width=1), add("result", data=1, width=1)
        shift = add("where", add("eq", peak, add("constant", data=-math.inf, width=0)), zero, peak)
        weight = add("exp_nonpositive", add("sub", score, shift))
        weight = add("mul", weight, 1) if program.merges else weight
        for sink in RowPeak(kernel, score), RowTotal(kernel, weight, [1]):
            self.stage([sink] if program.merges else [Kept(kernel, sink.index), sink])  # one block fits
        inverse = add("where", norm, add("div", add("constant", data=1, width=0), norm), zero)
        scale = Edge(kernel, kernel.first).value(inverse, kernel.heads)
        term = add("mul", value, add("spread", weight, width=self.code[value].width))
        self.stage([RowTotal(kernel, term, range(2, len(program.row_dtypes)), scale)])

    def normalise(self) -> None:
        """Reduce a few registers of columns, and use the results while the task's edges are in the cache."""
        kernel, add, program = self.kernel, self.add, self.kernel.program
        (score,), width, is_log = program.reduced, program.row_widths[0], len(program.row_dtypes) == 1
        loops: list[list[Sink]] = [[RowTotal(kernel, score, [0])]]
        if program.reduction == "logsumexp":
            peak, norm = add("result", width=width), add("result", data=1, width=width)
            weight = add("weight", score, peak)
            total = RowTotal(kernel, add("mul", weight, 1) if program.merges else weight, [1])
            loops = [[RowPeak(kernel, score)], [total]]
            if any(weight in step.args for step in program.code):
                loops[1].append(Kept(kernel, weight, min(4 * kernel.lanes, 1 << (width - 1).bit_length())))
            logarithm = add("add", peak, add("log", add("add", norm, add("number", width=0))))
            result = Sink(kernel, add("where", norm, logarithm, norm))
        kernel.writes_totals, unfetched = program.merges and not is_log, self.unfetched(loops[0])
        for pieces in kernel.spans(width, 4):
            kernel.kept = {}
            for sinks in loops:
                self.walk(sinks, pieces, unfetched if sinks is loops[0] else ())
            kernel.kept = {sink.index: sink for sink in loops[-1] if isinstance(sink, Kept)}
            with self.builder.if_then(kernel.is_hub if program.merges else self.builder.not_(kernel.is_hub)):
                if program.stored:
                    self.walk([Stored(kernel, slot) for slot in range(len(program.stored))], pieces)
                for piece in pieces if is_log and not program.stored else ():
                    edge = Edge(kernel, kernel.first)
                    value, dtypes = edge.value(result.index, piece), (kernel.real, program.row_dtypes[0])
                    result.write_total(kernel.rows[0], edge.rows["near"], piece, value, *dtypes)


def write_kernel(program: Program, variant: Variant, register: int, longest: int) -> Any:
    """The LLVM function that runs `program`."""
    lanes = register // size_of(program.real)
    group, bundled = _group_size(program, lanes, longest), _bundled(program, variant, lanes)
    kernel = Kernel(program, variant, lanes, group, longest, bundled)
    template = _Template(kernel)
    with kernel.each_task():
        if program.reduction in SELECTIONS:
            template.stage([RowSelect(kernel, program.reduced[0])])
        elif program.reduction == "softmax":
            template.softmax()
        elif program.reduction == "logsumexp" or program.reads_results:
            template.normalise()
        else:
            template.totals()
    return kernel.function
