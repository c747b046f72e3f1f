"""The instructions of a `Program` in LLVM IR, one register at a time.

Nothing here lets LLVM reassociate or fuse arithmetic, so a value that the backward pass computes
again has the bits that it had going forward.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from gnnkit.compiler import Program

from . import elementary, registers
from .function import Function, Piece
from .registers import I32, I64, STORAGE
from .tiling import ROW_COST, Variant, accumulator

_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}


class Kernel(Function):
    """The function of a program.

    Its range is of keys, or if it merges hubs, of rows. Position p of row r has the key ``p + ROW_COST * r``.
    Keys grow along the layout, so threads share the work by edges, and each finds its own by binary search.
    As a stage, it takes a range of positions, and in place of pointers the node at each position.
    """

    writes_totals = True  # for a node that it finishes, rather than only what it makes of them

    def __init__(
        self, program: Program, variant: Variant, lanes: int, group: int, longest: int, bundled: int = 1
    ) -> None:
        super().__init__(lanes, variant.tiles is not None)
        self.bundled = bundled  # how many edges share a register
        self.program, self.real, self.variant, self.index = program, program.real, variant, variant.layout
        self.longest, self.code = longest, list(program.code)  # templates add to it
        self.heads = Piece(0, group, I64(0), 1)  # the register of values that have width 1
        self.argument()  # the first word is set if there is a hub
        self.nodes, self.edges, self.sources, self.slots, self.stride = (self.argument() for _ in range(5))
        partials = [] if program.merges else program.partials(self.index)
        offsets, scratch = [self.argument() for _ in partials], self.argument()
        self.partials = [
            self.builder.inttoptr(self.builder.add(scratch, offset), STORAGE[partial.dtype].as_pointer())
            for partial, offset in zip(partials, offsets, strict=True)
        ]
        self.ptr, self.fars, self.ids = (self.array(self.index) for _ in range(3))
        self.rows = [self.array(dtype) for dtype in program.row_dtypes]
        tiles = variant.tiles or [False] * (len(program.stored) + len(program.inputs))
        self.stores_tile, self.reads_tile = tiles[: len(program.stored)], tiles[len(program.stored) :]
        self.stored = [*map(self.array, (dtype for _, dtype in program.stored), self.stores_tile)]
        self.inputs = [
            *map(self.array, (storage_of(given.dtype) for given in program.inputs), self.reads_tile)
        ]
        doubles = [self.builder.bitcast(self.argument(), ir.DoubleType()) for _ in range(program.numbers)]
        self.numbers = [registers.convert(self.builder, d, "float64", self.real) for d in doubles]
        self.kept: dict[int, Any] = {}  # by instruction: the `Kept` that has it for the task's edges
        self.results: dict[tuple[int, Piece], Any] = {}  # by slot: the totals of the task so far

    @contextlib.contextmanager
    def each_task(self) -> Iterator[None]:
        """The body of the function, which runs for each task and each group of heads."""
        builder, group = self.builder, self.heads.lanes
        tasks, groups = self._hubs if self.program.merges else self._blocks, I64(self.program.heads // group)
        if self.variant.tiles is not None:
            (self.first, self.last, *_), self.batch, self.first_head = self.function.args, I64(0), I64(0)
            yield
        else:
            with self._batches() as (ptr, *span), tasks(ptr, *span), self.loop(I64(0), groups) as n:
                self.first_head = builder.mul(n, I64(group))
                yield
        if self.variant.streams and not all(self.stores_tile or [False]):
            builder.fence("seq_cst")
        builder.ret_void()

    @contextlib.contextmanager
    def _batches(self) -> Iterator[tuple[Any, Any, Any]]:
        """The pointers of each batch, and this call's range within it."""
        builder, (begin, end, _) = self.builder, self.function.args
        if not self.variant.batched:
            self.batch = I64(0)
            yield self.ptr, begin, end
            return
        keys = self.nodes if self.program.merges else self._key(self.edges, self.nodes)
        stop = builder.add(builder.udiv(builder.sub(end, I64(1)), keys), I64(1))
        with self.loop(builder.udiv(begin, keys), stop) as self.batch:
            origin = builder.mul(self.batch, keys)
            low = builder.sub(begin, self.least(origin, begin))
            high = self.least(builder.sub(end, origin), keys)
            yield builder.gep(self.ptr, [builder.mul(self.batch, self.stride)]), low, high

    def _key(self, position: Any, node: Any) -> Any:
        return self.builder.add(position, self.builder.mul(node, I64(ROW_COST)))

    def _enter(self, ptr: Any, node: Any) -> tuple[Any, Any, Any]:
        """Turn to a node. Gives where its edges start and stop, and its first slot if it is a hub."""
        builder, self.node = self.builder, node
        start, stop = self.integer(ptr, node), self.integer(ptr, builder.add(node, I64(1)))
        self.degree = builder.sub(stop, start)
        self.is_hub = self.is_less(I64(self.longest), self.degree)
        return start, stop, builder.mul(builder.udiv(start, I64(self.longest)), I64(2))

    @contextlib.contextmanager
    def _hubs(self, ptr: Any, low: Any, high: Any) -> Iterator[None]:
        builder = self.builder
        with self.loop(low, high) as node:
            self.first = self._enter(ptr, node)[2]
            with builder.if_then(self.is_hub, likely=False):
                blocks = builder.udiv(builder.add(self.degree, I64(self.longest - 1)), I64(self.longest))
                self.last = builder.add(self.first, blocks)
                yield

    @contextlib.contextmanager
    def _blocks(self, ptr: Any, low: Any, high: Any) -> Iterator[None]:
        """Each block whose key is in the range. Most are all the edges of a node."""
        builder, longest = self.builder, I64(self.longest)
        node, first = map(self.variable, self._locate(ptr, low))

        def is_mine() -> Any:
            key = self._key(builder.load(first), builder.load(node))
            return builder.and_(self.is_less(key, high), self.is_less(builder.load(node), self.nodes))

        with self.repeat(is_mine):
            start, stop, slot = self._enter(ptr, builder.load(node))
            self.first = builder.load(first)
            self.last = self.least(builder.add(self.first, longest), stop)
            self.slot = builder.add(slot, builder.udiv(builder.sub(self.first, start), longest))
            with builder.if_then(self.is_hub) if self.variant.hubs_only else contextlib.nullcontext():
                yield
            builder.store(self.last, first)
            with builder.if_then(builder.icmp_signed("==", self.last, stop), likely=True):
                builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True)  # a branch, to run ahead of
                builder.store(builder.add(self.node, I64(1)), node)

    def _locate(self, ptr: Any, key: Any) -> tuple[Any, Any]:
        """The node and position of the first block whose key is at least `key`."""
        builder, longest = self.builder, I64(self.longest)

        def gap(node: Any) -> Any:
            return builder.sub(key, self._key(self.integer(ptr, node), node))

        low, high = self.variable(I64(0)), self.variable(self.nodes)
        with self.repeat(lambda: self.is_less(builder.load(low), builder.load(high))):
            middle = builder.lshr(builder.add(builder.load(low), builder.load(high)), I64(1))
            is_early = self.is_less(I64(0), gap(middle))
            builder.store(builder.select(is_early, builder.add(middle, I64(1)), builder.load(low)), low)
            builder.store(builder.select(is_early, builder.load(high), middle), high)
        # A later block of the node before may still qualify.
        node = builder.load(low)
        before, start = builder.sub(node, self.least(node, I64(1))), self.integer(ptr, node)
        skipped = builder.and_(builder.add(gap(before), I64(self.longest - 1)), builder.neg(longest))
        position = builder.add(self.integer(ptr, before), skipped)
        is_later = builder.and_(self.is_less(before, node), self.is_less(position, start))
        return builder.select(is_later, before, node), builder.select(is_later, position, start)

    def spans(self, width: int, most: int, heads: int = 1) -> Iterator[list[Piece]]:
        """Edges that share a register lie in it as heads do."""
        for pieces in super().spans(width, most, heads):
            yield [piece._replace(heads=piece.heads * self.bundled) for piece in pieces]

    def each_edge(self) -> Iterator["Edge"]:
        """The body of a loop over the task's edges. With bundles it comes twice, the last one apart."""
        builder, count = self.builder, self.bundled
        if count == 1:
            with self.loop(self.first, self.last) as position:
                yield Edge(self, position)
            return
        rest = builder.and_(builder.sub(builder.sub(self.last, self.first), I64(1)), I64(-count))
        with self.loop(self.first, stop := builder.add(self.first, rest), count) as position:
            yield Bundle(self, position, is_last=False)
        with builder.if_then(self.is_less(self.first, self.last), likely=True):
            yield Bundle(self, stop, is_last=True)

    def row(self, number: Any, rows: Any) -> Any:
        """In an array that has so many rows for each batch."""
        return self.builder.add(self.builder.mul(self.batch, rows), number)

    def members(self, piece: Piece) -> Any:
        """The node's number of edges, or 1 if it has none, in every lane."""
        count = self.builder.select(self.is_less(self.degree, I64(1)), I64(1), self.degree)
        return registers.splat(self.builder, self.builder.sitofp(count, STORAGE[self.real]), piece.lanes)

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
        self.kernel, self.builder, self.position = kernel, kernel.builder, position
        self.members = [self]
        self.id = kernel.integer(kernel.ids, position) if kernel.variant.permuted else position
        self.far = kernel.integer(kernel.fars, position) if kernel.program.reads_far else I64(0)
        near = kernel.node if kernel.variant.tiles is None else kernel.integer(kernel.ptr, position)
        self.step = self.builder.sub(position, kernel.first)
        self.rows = {
            "tile": self.step,
            "near": kernel.row(near, kernel.nodes),
            "far": kernel.row(self.far, kernel.sources),
            "edge": kernel.row(self.id, kernel.slots if kernel.program.merges else kernel.edges),
            "all": kernel.batch,
        }
        self._values: dict[tuple[int, Piece], Any] = {}

    def parts(self, value: Any) -> list[tuple["Edge", Any]]:
        """`value` cut into the runs that are adjacent in memory, each with its first edge."""
        return [(self, value)]

    def masked(self, value: Any, otherwise: Any) -> Any:
        """`value`, in the lanes that hold an edge."""
        return value

    def input_address(self, slot: int, piece: Piece) -> Any:
        role, _, width, shared, part, parts = self.kernel.program.inputs[slot]
        role = "tile" if self.kernel.reads_tile[slot] else role
        row = self.builder.add(self.builder.mul(self.rows[role], I64(parts)), I64(part))
        return self.kernel.address(self.kernel.inputs[slot], row, width, piece, shared)

    def label(self, piece: Piece) -> Any:
        """What names this edge as a winner, in every lane."""
        kernel = self.kernel
        if kernel.program.label == "input":
            return self._load(len(kernel.inputs) - 1, piece)
        name = self.far if kernel.program.label == "far" else self.id
        name = registers.convert(self.builder, name, "int64", kernel.index)
        return registers.splat(self.builder, name, piece.lanes)

    def value(self, index: int, piece: Piece) -> Any:
        waiting = [(index, piece)]
        while waiting:
            key = at, where = waiting[-1]
            step = self.kernel.code[at]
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
        step = self.kernel.code[index]
        if step.op != "mul" or index in self.kernel.kept:
            return self.builder.fadd(total, self.value(index, piece))
        return registers.lanewise(self.builder, "fmuladd", *(self.value(a, piece) for a in step.args), total)

    def _load(self, slot: int, piece: Piece) -> Any:
        _, dtype, _, shared, *_ = self.kernel.program.inputs[slot]
        lanes, address = piece.columns if shared else piece.lanes, self.input_address(slot, piece)
        value = registers.load(self.builder, address, storage_of(dtype), lanes, is_fixed=True)
        order = [lane % lanes for lane in range(piece.lanes)]
        return registers.shuffle(self.builder, value, order) if shared else value

    def _compute(self, index: int, piece: Piece, args: list[Any]) -> Any:
        kernel, builder, real = self.kernel, self.builder, self.kernel.real
        op, _, width, data = kernel.code[index]
        zero, one = kernel.filled(piece, 0), kernel.filled(piece, 1)
        if index in kernel.kept:
            return registers.load(builder, kernel.kept[index].place(self, piece), real, piece.lanes)
        if op == "input":
            loaded = accumulator(storage_of(kernel.program.inputs[int(data)].dtype))
            return registers.convert(builder, self._load(int(data), piece), loaded, real)
        if op == "won":
            dtype = kernel.program.inputs[int(data)].dtype
            winners = registers.convert(builder, self._load(int(data), piece), dtype, kernel.index)
            return builder.select(builder.icmp_signed("==", winners, self.label(piece)), one, zero)
        if op == "share":
            return builder.fdiv(one, kernel.members(piece))
        if op == "number":
            return registers.splat(builder, kernel.numbers[int(data)], piece.lanes)
        if op == "constant":
            return kernel.filled(piece, data)
        if op == "result":
            return kernel.results[int(data), piece if width > 1 else kernel.heads]
        if op == "weight":
            gap = builder.select(builder.fcmp_ordered("==", *args), zero, builder.fsub(*args))
            return elementary.exp_nonpositive(builder, real, gap)
        if op == "spread":
            return kernel.spread(args[0], piece)
        if op == "where":  # LLVM joins this test to the comparison that gave its condition
            return builder.select(builder.fcmp_unordered("!=", args[0], zero), *args[1:])
        if op in _COMPARISONS:
            return builder.select(builder.fcmp_ordered(_COMPARISONS[op], *args), one, zero)
        if op in ("add", "sub", "mul", "div", "neg"):
            return getattr(builder, "f" + op)(*args)
        if op in ("bfloat16", "float16"):
            return registers.convert(builder, registers.convert(builder, args[0], real, op), op, real)
        if op in ("abs", "floor", "sqrt"):
            return registers.lanewise(builder, "fabs" if op == "abs" else op, *args)
        return getattr(elementary, op)(builder, real, *args)


class Bundle(Edge):
    """Several edges in one register, for rows too narrow to fill it.

    A task's last bundle repeats its last edge in the lanes that are left over, so it needs no masked load or
    store, which AVX2 lacks for 16-bit types and NEON lacks altogether.
    """

    def __init__(self, kernel: Kernel, position: Any, is_last: bool) -> None:
        super().__init__(kernel, position)
        self.is_last, self.is_adjacent = is_last, not (is_last or kernel.variant.permuted)
        places = [self.builder.add(position, I64(n)) for n in range(kernel.bundled)]
        if is_last:
            places = [kernel.least(place, self.builder.sub(kernel.last, I64(1))) for place in places]
        self.members = [Edge(kernel, place) for place in places]

    def parts(self, value: Any) -> list[tuple[Edge, Any]]:
        if self.is_adjacent:
            return [(self, value)]
        width = value.type.count // len(self.members)
        return [
            (edge, registers.shuffle(self.builder, value, range(n * width, (n + 1) * width)))
            for n, edge in enumerate(self.members)
        ]

    def masked(self, value: Any, otherwise: Any) -> Any:
        if not self.is_last:
            return value
        builder, lanes = self.builder, value.type.count
        left = registers.splat(
            builder, builder.trunc(builder.sub(self.kernel.last, self.position), I32), lanes
        )
        members = left.type([lane * len(self.members) // lanes for lane in range(lanes)])
        return builder.select(builder.icmp_signed("<", members, left), value, otherwise)

    def _load(self, slot: int, piece: Piece) -> Any:
        if self.is_adjacent and self.kernel.program.inputs[slot].role == "edge":
            return super()._load(slot, piece)
        parts = [edge._load(slot, piece._replace(heads=1)) for edge in self.members]
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [
                registers.shuffle(self.builder, a, both, b)
                for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
        return parts[0]
