"""The instructions of a `Program` in LLVM IR, one register at a time.

Nothing here lets LLVM reassociate or fuse arithmetic, so a value that the backward pass computes
again has the bits that it had going forward.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from llvmlite import ir

from gnnkit.compiler import Program

from . import elementary, registers
from .registers import I64, STORAGE
from .tiling import accumulator

_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}


class Piece(NamedTuple):
    """What one register holds: some columns of one head, or all of several heads."""

    head: int  # counted from the first of the group
    heads: int
    column: Any  # an IR value
    columns: int

    @property
    def lanes(self) -> int:
        return self.heads * self.columns


class Kernel:
    """A function ``(begin, end, arguments)`` that is being written, and where in it the writing is."""

    shift: Any  # what a softmax subtracts from the task's scores

    def __init__(
        self,
        program: Program,
        index: str,
        permuted: bool,
        streams: bool,
        lanes: int,
        group: int,
        longest: int,
    ) -> None:
        self.program, self.real, self.index, self.permuted = program, program.real, index, permuted
        self.streams, self.lanes, self.longest = streams, lanes, longest
        self.heads = Piece(0, group, I64(0), 1)  # the register of values that have width 1
        kind = ir.FunctionType(ir.VoidType(), [I64, I64, I64.as_pointer()])
        self.function = ir.Function(ir.Module(), kind, "loop")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._read = 0
        self.edges = self._argument()
        self.firsts, self.lasts, self.nodes, self.fars, self.ids = (self._array(index) for _ in range(5))
        self.inputs = [self._array(storage_of(operand.dtype)) for operand in program.inputs]
        self.rows = [self._array(dtype) for dtype in program.row_dtypes(index)]
        self.stored = [self._array(dtype) for _, dtype in program.stored]
        slots = max((int(step.data) + 1 for step in program.code if step.op == "number"), default=0)
        doubles = [self.builder.bitcast(self._argument(), ir.DoubleType()) for _ in range(slots)]
        self.numbers = [registers.convert(self.builder, d, "float64", self.real) for d in doubles]
        self.kept: dict[int, Any] = {}  # by instruction: the stack array that has it for the task's edges

    def _argument(self) -> Any:
        self._read += 1
        return self.builder.load(self.builder.gep(self.function.args[2], [I64(self._read - 1)]))

    def _array(self, dtype: str) -> Any:
        return self.builder.inttoptr(self._argument(), STORAGE[dtype].as_pointer())

    def on_stack(self, kind: ir.Type, length: int | None = None) -> Any:
        with self.builder.goto_entry_block():
            return self.builder.alloca(kind, length)

    def variable(self, initial: Any) -> Any:
        place = self.on_stack(initial.type)
        self.builder.store(initial, place)
        return place

    @contextlib.contextmanager
    def loop(self, start: Any, stop: Any) -> Iterator[Any]:
        builder, counter = self.builder, self.variable(start)
        test, body, after = (self.function.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        value = builder.load(counter)
        builder.cbranch(builder.icmp_signed("<", value, stop), body, after)
        builder.position_at_end(body)
        yield value
        builder.store(builder.add(value, I64(1)), counter)
        builder.branch(test)
        builder.position_at_end(after)

    @contextlib.contextmanager
    def each_task(self) -> Iterator[None]:
        """The body of the function, which runs for each task and each group of heads."""
        builder, group = self.builder, self.heads.lanes
        with self.loop(*self.function.args[:2]) as self.task:
            self.first, last = self.integer(self.firsts, self.task), self.integer(self.lasts, self.task)
            is_hub = builder.icmp_signed(">", builder.sub(last, self.first), I64(self.longest))
            self.last, node = builder.select(is_hub, self.first, last), self.variable(self.task)
            with builder.if_then(builder.icmp_unsigned("!=", builder.ptrtoint(self.nodes, I64), I64(0))):
                builder.store(self.integer(self.nodes, self.task), node)
            self.node = builder.load(node)
            with self.loop(I64(0), I64(self.program.heads // group)) as number:
                self.first_head = builder.mul(number, I64(group))
                yield
        if self.streams:
            builder.fence("seq_cst")
        builder.ret_void()

    def integer(self, array: Any, position: Any) -> Any:
        value = self.builder.load(self.builder.gep(array, [position]))
        return registers.convert(self.builder, value, self.index, "int64")

    def filled(self, piece: Piece, value: float) -> Any:
        return ir.VectorType(STORAGE[self.real], piece.lanes)([value] * piece.lanes)

    def spread(self, per_head: Any, piece: Piece) -> Any:
        heads = [piece.head + lane // piece.columns for lane in range(piece.lanes)]
        return registers.shuffle(self.builder, per_head, heads)

    def address(self, array: Any, row: Any, width: int, piece: Piece, shared: bool = False) -> Any:
        """Of a piece in ``array [rows, heads, width]``."""
        builder, start = self.builder, piece.column
        if not shared:
            start = builder.add(start, builder.mul(builder.add(self.first_head, I64(piece.head)), I64(width)))
        stride = width * (1 if shared else self.program.heads)
        return builder.gep(builder.gep(array, [builder.mul(row, I64(stride))]), [start])


def storage_of(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


class Edge:
    """The edge at one position, and the values that have been computed for it."""

    def __init__(self, kernel: Kernel, position: Any) -> None:
        self.kernel, self.builder = kernel, kernel.builder
        self.id = kernel.integer(kernel.ids, position) if kernel.permuted else position
        far = kernel.integer(kernel.fars, position)
        self.rows = {"near": kernel.node, "far": far, "edge": self.id, "all": I64(0)}
        self.slot = self.builder.mul(self.builder.sub(position, kernel.first), I64(kernel.heads.lanes))
        self._values: dict[tuple[int, Piece], Any] = {}

    def input_address(self, slot: int, piece: Piece) -> Any:
        role, _, width, shared, part, parts = self.kernel.program.inputs[slot]
        row = self.builder.add(self.builder.mul(self.rows[role], I64(parts)), I64(part))
        return self.kernel.address(self.kernel.inputs[slot], row, width, piece, shared)

    def label(self, piece: Piece) -> Any:
        """The edge's id in every lane."""
        narrow = registers.convert(self.builder, self.id, "int64", self.kernel.index)
        return registers.splat(self.builder, narrow, piece.lanes)

    def value(self, index: int, piece: Piece) -> Any:
        waiting = [(index, piece)]
        while waiting:
            key = at, where = waiting[-1]
            step = self.kernel.program.code[at]
            inner = self.kernel.heads if step.op == "spread" else where
            args = [] if at in self.kernel.kept else [(arg, inner) for arg in step.args]
            if missing := [arg for arg in args if arg not in self._values]:
                waiting += missing
                continue
            if waiting.pop() not in self._values:
                self._values[key] = self._compute(at, where, [self._values[arg] for arg in args])
        return self._values[index, piece]

    def add_to(self, total: Any, index: int, piece: Piece) -> Any:
        """`total` plus a value, with one rounding if that is a product."""
        step = self.kernel.program.code[index]
        if step.op != "mul" or index in self.kernel.kept:
            return self.builder.fadd(total, self.value(index, piece))
        return registers.lanewise(self.builder, "fmuladd", *(self.value(a, piece) for a in step.args), total)

    def _load(self, slot: int, piece: Piece) -> Any:
        _, dtype, _, shared, *_ = self.kernel.program.inputs[slot]
        lanes = piece.columns if shared else piece.lanes
        value = registers.load(self.builder, self.input_address(slot, piece), storage_of(dtype), lanes)
        return (
            registers.shuffle(self.builder, value, [i % lanes for i in range(piece.lanes)])
            if shared
            else value
        )

    def _compute(self, index: int, piece: Piece, args: list[Any]) -> Any:
        kernel, builder, real = self.kernel, self.builder, self.kernel.real
        op, _, _, data = kernel.program.code[index]
        zero, one = kernel.filled(piece, 0), kernel.filled(piece, 1)
        if index in kernel.kept:
            return registers.load(builder, builder.gep(kernel.kept[index], [self.slot]), real, piece.lanes)
        if op == "input":
            loaded = accumulator(storage_of(kernel.program.inputs[int(data)].dtype))
            return registers.convert(builder, self._load(int(data), piece), loaded, real)
        if op == "won":
            return builder.select(
                builder.icmp_signed("==", self._load(int(data), piece), self.label(piece)), one, zero
            )
        if op == "number":
            return registers.splat(builder, kernel.numbers[int(data)], piece.lanes)
        if op == "constant":
            return kernel.filled(piece, data)
        if op == "shift":
            return kernel.shift
        if op == "spread":
            return kernel.spread(args[0], piece)
        if op == "where":  # LLVM joins this test to the comparison that gave its condition
            return builder.select(builder.fcmp_unordered("!=", args[0], zero), *args[1:])
        if op in _COMPARISONS:
            return builder.select(builder.fcmp_ordered(_COMPARISONS[op], *args), one, zero)
        if op in ("add", "sub", "mul", "div", "neg"):
            return getattr(builder, "f" + op)(*args)
        if op in ("abs", "floor", "sqrt"):
            return registers.lanewise(builder, "fabs" if op == "abs" else op, *args)
        return getattr(elementary, op)(builder, real, *args)
