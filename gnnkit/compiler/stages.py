"""Split a pass that has matrix products into stages, which take a few edges at a time.

A stage is one matrix operation, or one elementwise loop between two of those. Values travel between stages in
*tiles*: small arrays with a row for each of the current edges, which stay in the cache.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from .expression import MATRIX_OPS, Expr, node, ordered, outer, rewrite, spread
from .formulas import expand
from .plan import Plan, Port, flatten
from .program import Input, Program

_READ_MATRIX = ("product", "lookup")  # their second argument is an operand, and not a tile


class Stage(NamedTuple):
    """One step for the current edges. `reads` and `writes` are positions in `Staged.arrays`. `op` is:

    - "loop": runs the `Program` in `data`, which stores its values in tiles or in results for the edges.
    - "product": multiplies a tile by a matrix, transposed if `data` is 1, and gives a tile.
    - "lookup": takes a tile of ids and a table, and gives a tile of those rows. Negative ids count from the
      end.
    - "outer": adds ``a.T @ b`` of two tiles to a result for "all".
    - "bin": takes tiles of ids and of values, and adds each row to that id's row of a result for "all".
    - "collect": adds each row of a tile to its node's row of a result.
    """

    op: str
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    data: Any = 0


class Staged(NamedTuple):
    """Its arrays are the operands, then the results, then the tiles, which have the role "tile"."""

    real: str
    arrays: tuple[Input, ...]
    operands: int
    results: int
    stages: tuple[Stage, ...]
    reads_far: bool = True  # as on a `Program`

    def expiries(self) -> list[list[int]]:
        """For each stage, the tiles that it is the last to read, and whose memory can then be reused."""
        last = {at: n for n, stage in enumerate(self.stages) for at in stage.reads}
        tiles = [at for at in last if self.arrays[at].role == "tile"]
        return [[at for at in tiles if last[at] == n] for n in range(len(self.stages))]


def _addends(value: Expr) -> list[Expr]:
    """A result for "all" as outer products and bins. The sum of a vector is its outer product with 1."""
    terms = [n for n in ordered([value], lambda n: n.op != "add") if n.op != "add"]
    if not any(term.op in ("outer", "bin") for term in terms):
        return [outer(spread(1, 1), value)]
    return [term for arg in value.args for term in _addends(arg)] if value.op == "add" else [value]


def _from_tiles(operation: Expr) -> tuple[Expr, ...]:
    return operation.args[:1] if operation.op in _READ_MATRIX else operation.args


class _Stager:
    def __init__(self, plan: Plan, end: str, outputs: Sequence[tuple[Port, Expr]]) -> None:
        roles = {end: "near", "edge": "edge", "all": "all"}
        nodes = ordered(value for _, value in outputs)
        self.leaves = [n for n in nodes if n.op == "input"]
        ports = [*((leaf.port, leaf) for leaf in self.leaves), *outputs]
        self.arrays = [Input(roles.get(port.role, "far"), port.dtype, value.width) for port, value in ports]
        self.plan, self.stages, self.tiles = plan, list[Stage](), dict[Expr, int]()
        # The operations that have no stage yet, each with the result that it writes, or None for a tile.
        self.waiting: list[tuple[Expr, int | None]] = [(n, None) for n in nodes if n.op in _READ_MATRIX]
        for at, (port, value) in enumerate(outputs, len(self.leaves)):
            last = node("store" if port.role == "edge" else "collect", (value,), value.width)
            self.waiting += [(n, at) for n in (_addends(value) if port.role == "all" else [last])]

    def tile(self, value: Expr) -> int:
        self.arrays.append(Input("tile", self.plan.real, value.width))
        self.tiles[value] = len(self.arrays) - 1
        return self.tiles[value]

    def needed(self, operations: Sequence[tuple[Expr, Any]], stop: Any) -> list[Expr]:
        """The values that `operations` take from tiles, and all that those depend on, down to `stop`."""
        return ordered([arg for n, _ in operations for arg in _from_tiles(n)], stop)

    def advance(self) -> None:
        """Add the operations that wait for no other, after one loop that computes their arguments."""
        is_kept = self.tiles.__contains__
        ready = [
            pair
            for pair in self.waiting
            if all(is_kept(n) or n.op not in MATRIX_OPS for n in self.needed([pair], is_kept))
        ]
        self.waiting = [pair for pair in self.waiting if pair not in ready]
        # Keep in a tile what a later stage would compute again. A load or a broadcast is cheap to repeat.
        computed = {n for n in self.needed(ready, is_kept) if n.args and n.width and n.op != "spread"}
        shared = computed.intersection(self.needed(self.waiting, lambda n: n in computed or is_kept(n)))
        taken = {*self.needed([pair for pair in ready if pair[0].op != "store"], lambda _: True), *shared}
        kept = [n for n in self.needed(ready, is_kept) if n in taken and not is_kept(n)]
        stores = [(n.args[0], at) for n, at in ready if n.op == "store"]
        if kept or stores:
            self.loop(kept, stores)
        for n, at in ready:
            if n.op != "store":
                reads = [self.tiles[arg] for arg in _from_tiles(n)]
                reads += [self.leaves.index(n.args[1])] if n.op in _READ_MATRIX else []
                self.stages.append(Stage(n.op, tuple(reads), (self.tile(n) if at is None else at,), n.data))

    def loop(self, kept: list[Expr], stores: list[tuple[Expr, Any]]) -> None:
        """Add a loop that writes each of `kept` to a new tile, and each of `stores` to its result."""

        def read(old: Expr, _: Any) -> Expr | None:
            at = self.tiles.get(old, self.leaves.index(old) if old.op == "input" else None)
            return None if at is None else node("input", (), old.width, at)

        code, places, leaves = flatten(expand(rewrite([*kept, *(value for value, _ in stores)], read)))
        reads, writes = [leaf.data for leaf in leaves], [*map(self.tile, kept), *(at for _, at in stores)]
        inputs = [self.arrays[at] for at in reads]
        inputs = [given._replace(role="edge") if given.role == "tile" else given for given in inputs]
        stored = tuple(zip(places, (self.arrays[at].dtype for at in writes), strict=True))
        program = Program(self.plan.real, 1, tuple(inputs), code, "sum", (), (), stored)
        self.stages.append(Stage("loop", tuple(reads), tuple(writes), program))


def staged(plan: Plan, end: str, outputs: Sequence[tuple[Port, Expr]]) -> tuple[Staged, list[Hashable]]:
    """The stages that walk the edges by one end, and the key of each operand."""
    stager = _Stager(plan, end, outputs)
    while stager.waiting:
        stager.advance()
    made = Staged(plan.real, tuple(stager.arrays), len(stager.leaves), len(outputs), tuple(stager.stages))
    return made, [leaf.key for leaf in stager.leaves]
