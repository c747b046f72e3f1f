"""Write the Triton source of a `Program`.

A lane handles one *tile* of the columns of one head of one row or block (see `rows`). Triton tensors are
``[LANES, columns]``. The edge loop is unrolled up to four times, and `u` numbers the copies in the templates.

The source is made only of this file's strings and of numbers, never of anything that a user wrote.
"""

import itertools
import math

from gnnkit.compiler import SELECTIONS, Program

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
    "decay": "tl.exp(tl.abs({}) * -1)",
    "log1p_unit": "log1p_unit({})",
    "weight": "weigh({}, {})",
    **{name: f"tl.{name}({{}})" for name in ("abs", "floor", "exp", "log", "erf", "sin", "cos")},
    "bfloat16": "as_bfloat16({}).to(REAL)",
    "float16": "{}.to(tl.float32).to(tl.float16).to(REAL)",
}
_CALLS = ("exp", "expm1", "decay", "log", "log1p_unit", "erf", "sin", "cos", "weight")
_NUMBER = "(tl.zeros((1, 1), tl.int64) + number{}).to(tl.float64, bitcast=True).to(REAL)"

_TILE = 128  # columns, unless a sum needs them all in one lane
_UNROLL = 4

_HEAD = """
def {name}({parameters}, LANES: tl.constexpr):
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)[:, None]
    tile, head, unit = lane % {tiles}, lane // {tiles} % {heads}, lane // ({tiles} * {heads})
    batch = {batch}
    unit -= batch * ({units})
    ptr, owners = ptr + batch * apart * (nodes + 1), owners + batch * apart * (slots // 2)
    exists = lane < batches * ({units}) * {tiles} * {heads}
    node, degree, first, length, is_row, is_block = {claim}(ptr, owners, unit, exists, nodes, slots)
    members, works = tl.maximum(degree, 1).to(REAL), length > 0
    near, slot, step, longest = batch * nodes + node, batch * slots + unit, 0, tl.max(length)"""

# By reduction: the state of a task, and how an edge changes it.
_SUM = "total{k} = tl.zeros({shape}, REAL)", "total{k} += tl.where(live{u}, {value}, 0)"
_PRODUCT = "total{k} = tl.full({shape}, 1, REAL)", "total{k} *= tl.where(live{u}, {value}, 1)"
# Only comparisons, since tl.maximum leaves NaN to the back end. They are false for NaN.
_SELECT = (
    """best = tl.zeros({shape}, REAL)
    winner = (tl.zeros({shape}, tl.int64) + {nobody}).to(fars.dtype.element_ty)""",
    """wins = live{u} & ((step + {u} + length * 0 == 0) | (~({value} {holds} best) & ({tested} == {tested})))
    best, winner = tl.where(wins, {value}, best), tl.where(wins, {label}.to(winner.dtype), winner)""",
)
_SOFTMAX = (
    """norm = tl.zeros({shape}, REAL)
    peak = norm - float("inf")""",
    """higher = tl.where(live{u} & ({value} > peak), {value}, peak)
    shift = tl.where(higher == -float("inf"), 0, higher)
    ratio, weight = tl.exp(peak - shift), tl.where(live{u}, tl.exp({value} - shift) * {mass}, 0)
    peak, norm = higher, norm * ratio + weight""",
)
_LOGSUMEXP = (
    _SOFTMAX[0],
    """higher = tl.where(live{u} & ({value} > peak), {value}, peak)
    norm = norm * weigh(peak, higher) + tl.where(live{u}, weigh({value}, higher) * {mass}, 0)
    peak = higher""",
)
_WEIGHTED = _SUM[0], "total1 = total1 * ratio + tl.where(live{u}, weight * {value}, 0)"


def padded(width: int) -> int:
    return 1 << (width - 1).bit_length()


def tile_of(program: Program) -> int:
    """The most columns in a lane."""
    widest = padded(max(step.width for step in program.code))
    return widest if any(step.op == "sum" for step in program.code) else min(widest, _TILE)


def _literal(value: float) -> str:
    return repr(float(value)) if math.isfinite(value) else f'float("{float(value)}")'


class _Writer:
    def __init__(self, program: Program, permuted: bool) -> None:
        self.program, self.code, self.tile = program, program.code, tile_of(program)
        self.lines: list[str] = []
        self.depth, self.permuted = 1, permuted
        self.varies: list[bool] = []  # from edge to edge; the rest is computed before the loop
        for op, args, _, data in self.code:
            is_read = op == "won" or (op == "input" and program.inputs[int(data)].role in ("far", "edge"))
            self.varies.append(is_read or any(self.varies[arg] for arg in args))

    def write(self, text: str) -> None:
        self.lines += ["    " * self.depth + line.strip() for line in text.strip().splitlines()]

    def name(self, index: int, u: int) -> str:
        return f"v{index}_{u}" if self.varies[index] else f"v{index}"

    def columns(self, width: int) -> int:
        return min(padded(width), self.tile)

    def place(self, array: str, row: str, width: int, live: str, shared: bool = False) -> tuple[str, str]:
        """The pointers to a row of ``array [rows, heads, width]``, and their mask."""
        start = f"({row} + head * 0)" if shared else f"({row} * {self.program.heads} + head)"
        fills = width == 1 or width == -(-max(step.width for step in self.code) // self.tile) * self.tile
        mask = live if fills else f"{live} & (columns{width} < {width})"
        return f"{array} + {start} * {width} + columns{width}", mask

    def store(self, array: str, row: str, width: int, value: str, live: str) -> None:
        pointers, mask = self.place(array, row, width, live)
        self.write(f"store({pointers}, {value}, {mask})")

    def assign(self, index: int, u: int) -> None:
        op, args, width, data = self.code[index]
        names = [self.name(arg, u) for arg in args]
        if op in ("input", "won"):
            role, _, _, shared, part, parts = self.program.inputs[int(data)]
            fixed = {"near": "near", "all": "batch"}.get(role)
            row, live = (fixed, "works") if fixed else (f"{role}{u}", f"live{u}")
            row = f"({row} * {parts} + {part})" if parts > 1 else row
            value = "load({}, {})".format(*self.place(f"input{int(data)}", row, width, live, shared))
            if op == "won":
                value = f"({value} == id{u}).to(REAL)"
            elif not (self.program.label == "input" and data):
                value += ".to(REAL)"
        elif op == "number":
            value = _NUMBER.format(int(data))
        elif op == "constant":
            value = f"tl.full((1, 1), {_literal(data)}, REAL)"
        elif op == "share":
            value = "divide(members * 0 + 1, members)"
        elif op == "spread":
            value = f"tl.broadcast_to({names[0]}, (LANES, {self.columns(width)}))"
        elif op == "sum":
            columns = self.code[args[0]].width
            value = f"tl.sum(tl.where(columns{columns} < {columns}, {names[0]}, 0), 1, keep_dims=True)"
        else:
            value = _OPERATIONS[op].format(*names)
        self.write(f"{self.name(index, u)} = {value}")

    def reduce(self, part: int, u: int = 0) -> None:
        """One part of the reduction's template, filled in for each value that is reduced."""
        how, label = self.program.reduction, self.program.label
        fields = {
            "holds": "<=" if how.endswith("max") else ">=",
            "label": {"far": f"fars{u}", "input": f"v1_{u}"}.get(label, f"id{u}"),
            "nobody": "sources" if label == "far" else "edges",
            "mass": f"v1_{u}" if self.program.merges else 1,
        }
        for k, index in enumerate(self.program.reduced):
            usual = {"softmax": _WEIGHTED if k else _SOFTMAX, "logsumexp": _LOGSUMEXP, "mul": _PRODUCT}
            text, value = (_SELECT if how in SELECTIONS else usual.get(how, _SUM))[part], self.name(index, u)
            fields["tested"] = value if "nan" in how else "best"
            shape = f"(LANES, {self.columns(self.code[index].width)})"
            self.write(text.format(k=k, u=u, value=value, shape=shape, **fields))

    def loop(self, unroll: int) -> None:
        varying = [index for index, varies in enumerate(self.varies) if varies]
        self.write("while step < longest:")
        self.depth += 1
        for u in range(unroll):
            at, edges = f"first + (step + {u})", "slots" if self.program.merges else "edges"
            fetch = f"tl.load({{}} + {at}, mask=live{u}, other=0)".format
            self.write(f"live{u} = step + {u} < length")
            self.write(f"id{u} = {fetch('ids') if self.permuted else at}")
            self.write(f"edge{u} = batch * {edges} + id{u}.to(tl.int64)")
            if self.program.reads_far:
                self.write(f"fars{u} = {fetch('fars')}")
                self.write(f"far{u} = batch * sources + fars{u}.to(tl.int64)")
        # Every load is issued before any result is used, so that their latencies overlap.
        for u, index in itertools.product(range(unroll), (i for i in varying if not self.code[i].args)):
            self.assign(index, u)
        for u in range(unroll):
            for index in (i for i in varying if self.code[i].args):
                self.assign(index, u)
            self.reduce(1, u)
            for slot, (index, _) in enumerate(self.program.stored):
                width = self.code[index].width
                self.store(f"stored{slot}", f"edge{u}", width, self.name(index, u), f"live{u}")
        self.write(f"step += {unroll}")
        self.depth -= 1

    def finish(self, partials: int) -> None:
        how, results = self.program.reduction, [f"total{k}" for k in range(len(self.program.reduced))]
        if how in SELECTIONS:
            results = ["best", "winner"]
        elif how in ("softmax", "logsumexp"):
            results = ["peak", "norm", *["divide(total1, tl.where(norm == 0, 1, norm))"] * 2]
        finals = [f"divide({result}, members)" for result in results] if how == "mean" else results
        if how == "logsumexp" and len(self.program.row_dtypes) == 1:
            finals = [f"tl.where(norm == 0, 0, peak + tl.log(norm + {_NUMBER.format(0)}))"]
        for slot, (result, width) in enumerate(zip(results, self.program.row_widths, strict=False)):
            if slot < len(finals):
                self.store(f"row{slot}", "near", width, finals[slot], "is_row")
            if slot < partials:
                self.store(f"partial{slot}", "slot", width, result, "is_block")


def _edges_in_flight(program: Program) -> int:
    """How far to unroll. More edges hide more latency, but each needs registers."""
    loads = sum(operand.role in ("far", "edge") and operand.width > 1 for operand in program.inputs)
    calls = sum(step.op in _CALLS for step in program.code)
    length = len(program.code) + 9 * calls + 20 * (program.reduction in ("softmax", "logsumexp"))
    length *= 2 if program.real == "float64" else 1
    return max(1, _UNROLL // (4 if length > 80 or loads > 4 else 2 if length > 40 or loads > 1 else 1))


def source(program: Program, batched: bool, permuted: bool) -> str:
    """A function of the arguments that `Launcher` gives."""
    writer, partials = _Writer(program, permuted), 0 if program.merges else len(program.partials(""))
    counts = {"row": len(program.row_dtypes), "stored": len(program.stored), "input": len(program.inputs)}
    arrays = [f"{kind}{i}" for kind, count in {**counts, "partial": partials}.items() for i in range(count)]
    integers = [f"number{slot}" for slot in range(program.numbers)]
    integers += "batches nodes edges sources slots apart".split()
    parameters = ", ".join(["ptr, owners, fars, ids", *arrays, *(f"{name}: tl.int64" for name in integers)])
    widths = {step.width for step in program.code} - {0} | {1}
    tiles = -(-max(widths) // writer.tile)
    for width in sorted(widths):
        start = f"tile * {writer.tile} + " if tiles > 1 and width > 1 else ""
        writer.write(f"columns{width} = {start}tl.arange(0, {writer.columns(width)})[None, :]")
    for index in (i for i, varies in enumerate(writer.varies) if not varies):
        writer.assign(index, 0)
    writer.reduce(0)
    writer.loop(_edges_in_flight(program))
    writer.finish(partials)
    name, claim = ("merge", "claim_hub") if program.merges else ("program", "claim")
    units = "slots // 2" if program.merges else "slots + nodes"
    shares = {"units": units, "batch": f"unit // ({units})" if batched else 0, "tiles": tiles}
    head = _HEAD.format(name=name, parameters=parameters, claim=claim, heads=program.heads, **shares)
    return "\n".join([head.strip(), *writer.lines, ""]).replace("REAL", f"tl.{program.real}")
