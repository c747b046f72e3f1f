"""The Triton source of a `Program`.

A lane of the kernel is one head of one task, with its columns on a second axis. It walks the task's
edges in order, once, and no lane reads another's total. The text is made of this file's strings
and of numbers, never of anything that a user wrote.
"""

import math

from gnnkit.compiler import Program

_OPERATIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "divide({}, {})",
    "neg": "{} * -1",  # Triton's own negation is 0 - x, which loses the sign of 0
    "lt": "({} < {}).to(REAL)",
    "le": "({} <= {}).to(REAL)",
    "eq": "({} == {}).to(REAL)",
    "where": "tl.where({} != 0, {}, {})",
    "sqrt": "square_root({})",
    "expm1": "expm1({})",
    **{name: f"tl.{name}({{}})" for name in ("abs", "floor", "exp", "log", "erf")},
}

_HEAD = """
def program({arrays}, {integers}, LANES: tl.constexpr):
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)[:, None]
    task = lane // {heads}
    head = lane - task * {heads}
    exists = task < tasks
    first = tl.load(firsts + task, mask=exists, other=0)
    length = tl.load(lasts + task, mask=exists, other=0) - first
    length = tl.where(length > {longest}, 0, length).to(tl.int32)
    near = follow(nodes, task, exists, has_nodes).to(tl.int64)
    step, longest = 0, tl.max(length)"""

_POSITION = """
    live{u} = step + {u} < length
    far{u} = tl.load(fars + first + (step + {u}), mask=live{u}, other=0).to(tl.int64)
    edge{u} = follow(ids, first + (step + {u}), live{u}, has_ids).to(tl.int64)"""

# By reduction: the state of a task, how an edge changes it, and the results.
_SUM = (
    "total{k} = tl.zeros({shape}, REAL)",
    "total{k} += tl.where(live{u}, {value}, 0)",
    ["total{k}"],
)
_SELECT = (
    "best, winner = tl.zeros({shape}, REAL), tl.full({shape}, -1, fars.dtype.element_ty)",
    """wins = live{u} & ((winner < 0) | (~({value} {holds} best) & (best == best)))
    best, winner = tl.where(wins, {value}, best), tl.where(wins, edge{u}.to(winner.dtype), winner)""",
    ["best", "winner"],
)
_SOFTMAX = (
    """total, norm = tl.zeros({shape}, REAL), tl.zeros((LANES, 1), REAL)
    peak = norm - float("inf")""",
    """higher = tl.where(live{u} & ({score} > peak), {score}, peak)
    shift = tl.where(higher == -float("inf"), 0, higher)
    ratio, weight = tl.exp(peak - shift), tl.where(live{u}, tl.exp({score} - shift), 0)
    total = total * ratio + tl.where(live{u}, weight * {value}, 0)
    peak, norm = higher, norm * ratio + weight""",
    ["divide(total, tl.where(norm == 0, 1, norm))", "peak", "norm"],
)


def padded(width: int) -> int:
    return 1 << (width - 1).bit_length()


def _literal(value: float) -> str:
    return repr(float(value)) if math.isfinite(value) else f'float("{float(value)}")'


class _Writer:
    def __init__(self, program: Program) -> None:
        self.program, self.code = program, program.code
        self.lines: list[str] = []
        self.depth = 1
        self.varies: list[bool] = []  # from edge to edge; the rest is computed before the loop
        for op, args, _, data in self.code:
            is_read = op == "won" or (op == "input" and program.inputs[int(data)].role in ("far", "edge"))
            self.varies.append(is_read or any(self.varies[arg] for arg in args))

    def write(self, text: str) -> None:
        self.lines += ["    " * self.depth + line.strip() for line in text.strip().splitlines()]

    def name(self, index: int, u: int) -> str:
        return f"v{index}_{u}" if self.varies[index] else f"v{index}"

    def place(self, array: str, row: str, width: int, live: str, shared: bool = False) -> tuple[str, str]:
        """The pointers to a row of ``array [rows, heads, width]``, and their mask."""
        start = f"({row} + head * 0)" if shared else f"({row} * {self.program.heads} + head)"
        mask = live if width == padded(width) else f"{live} & (columns{width} < {width})"
        return f"{array} + {start} * {width} + columns{width}", mask

    def assign(self, index: int, u: int) -> None:
        op, args, width, data = self.code[index]
        names = [self.name(arg, u) for arg in args]
        if op in ("input", "won"):
            role, _, _, shared, part, parts = self.program.inputs[int(data)]
            row, live = {"near": ("near", "exists"), "all": ("0", "exists")}.get(
                role, (f"{role}{u}", f"live{u}")
            )
            row = f"({row} * {parts} + {part})" if parts > 1 else row
            value = "load({}, {})".format(*self.place(f"input{int(data)}", row, width, live, shared))
            value = f"({value} == edge{u}).to(REAL)" if op == "won" else f"{value}.to(REAL)"
        elif op == "number":
            value = f"tl.zeros((1, 1), tl.int64) + number{int(data)}"
            value = f"({value}).to(tl.float64, bitcast=True).to(REAL)"
        elif op == "constant":
            value = f"tl.full((1, 1), {_literal(data)}, REAL)"
        elif op == "spread":
            value = f"tl.broadcast_to({names[0]}, (LANES, {padded(width)}))"
        elif op == "sum":
            columns = self.code[args[0]].width
            value = f"tl.sum(tl.where(columns{columns} < {columns}, {names[0]}, 0), 1, keep_dims=True)"
        else:
            value = _OPERATIONS[op].format(*names)
        self.write(f"{self.name(index, u)} = {value}")

    def reductions(self, part: int, u: int = 0) -> list[str]:
        """One part of the reduction's template, filled in for each value that is reduced."""
        how, reduced = self.program.reduction, self.program.reduced
        template = {"sum": _SUM, "softmax": _SOFTMAX}.get(how, _SELECT)[part]
        return [
            text.format(
                k=k, u=u, value=self.name(index, u), score=self.name(reduced[0], u),
                shape=f"(LANES, {padded(self.code[index].width)})", holds="<=" if how == "max" else ">=",
            )
            for k, index in enumerate(reduced[how == "softmax" :])
            for text in ([template] if isinstance(template, str) else template)
        ]  # fmt: skip

    def loop(self, unroll: int) -> None:
        varying = [index for index, varies in enumerate(self.varies) if varies]
        self.write("while step < longest:")
        self.depth += 1
        # Every load is issued before any result is used, so that their latencies overlap.
        for u in range(unroll):
            self.write(_POSITION.format(u=u))
        for u in range(unroll):
            for index in (i for i in varying if not self.code[i].args):
                self.assign(index, u)
        for u in range(unroll):
            for index in (i for i in varying if self.code[i].args):
                self.assign(index, u)
            self.write("\n".join(self.reductions(1, u)))
            for slot, (index, _) in enumerate(self.program.stored):
                pointers, mask = self.place(f"stored{slot}", f"edge{u}", self.code[index].width, f"live{u}")
                self.write(f"store({pointers}, {self.name(index, u)}, {mask})")
        self.write(f"step += {unroll}")
        self.depth -= 1


def _edges_in_flight(program: Program) -> int:
    """More hide more latency, but each takes registers for its loads and for its functions."""
    loads = sum(operand.role in ("far", "edge") and operand.width > 1 for operand in program.inputs)
    calls = sum(step.op in ("exp", "expm1", "log", "erf") for step in program.code)
    length = len(program.code) + 9 * calls + 20 * (program.reduction == "softmax")
    length *= 2 if program.real == "float64" else 1
    return 1 if length > 80 or loads > 4 else 2 if length > 40 or loads > 1 else 4


def source(program: Program, numbers: int, longest: int) -> str:
    """A function of the arrays of `Tasks` and `Buffers`, then the numbers' bits, then three counts."""
    counts = {"input": len(program.inputs), "row": len(program.row_widths()), "stored": len(program.stored)}
    arrays = ["firsts", "lasts", "nodes", "fars", "ids"]
    arrays += [f"{kind}{slot}" for kind, count in counts.items() for slot in range(count)]
    integers = [*(f"number{slot}" for slot in range(numbers)), "tasks", "has_nodes", "has_ids"]
    signature = {"arrays": ", ".join(arrays), "integers": ", ".join(f"{name}: tl.int64" for name in integers)}
    writer = _Writer(program)
    for width in sorted({step.width for step in program.code} - {0} | {1}):
        writer.write(f"columns{width} = tl.arange(0, {padded(width)})[None, :]")
    for index in (i for i, varies in enumerate(writer.varies) if not varies):
        writer.assign(index, 0)
    writer.write("\n".join(writer.reductions(0)))
    writer.loop(_edges_in_flight(program))
    for slot, (result, width) in enumerate(zip(writer.reductions(2), program.row_widths(), strict=True)):
        pointers, mask = writer.place(f"row{slot}", "task", width, "exists")
        writer.write(f"store({pointers}, {result}, {mask})")
    head = _HEAD.format(heads=program.heads, longest=longest, **signature)
    return "\n".join([head.strip(), *writer.lines, ""]).replace("REAL", f"tl.{program.real}")
