"""Move matrix products from the edges to the nodes, where there are fewer rows and torch can run them.

- *Distribute*: ``(src + dst) @ W`` becomes ``src @ W + dst @ W``, so that each product depends on one end.
- *Hoist*: such a product, and whatever else depends only on it and that end, is computed before the kernel.
  It becomes a new operand.
- *Sink*: ``sum(message @ W)`` becomes ``sum(message) @ W``, computed after the kernel.
"""

import collections
import functools
from collections.abc import Collection, Sequence
from typing import Any

from .expression import Expr, added, ordered, product, rewrite, spread
from .plan import Port
from .recipe import Call, Script, aten

_WIDE = 4  # a sum or difference of at most this many columns, as of positions, is cheap on the edges
_ROUNDINGS = ("bfloat16", "float16")
_BINARY = {name: getattr(aten, name).Tensor for name in ("add", "sub", "mul", "div", "lt", "le", "eq")}


def _terms(x: Expr) -> list[Expr]:
    """The terms of a sum."""
    return [term for arg in x.args for term in _terms(arg)] if x.op == "add" else [x]


def _may_negate(x: Expr) -> bool:
    """Whether a term could turn a sum into a difference, which would lose digits if it were distributed."""
    return x.op == "neg" or (x.op in ("mul", "div") and any(not arg.width for arg in x.args))


def _factors(x: Expr) -> tuple[Expr, Expr] | None:
    """If `x` is features times one number for each edge: those two."""
    for features, scale in (x.args, x.args[::-1]) if x.op == "mul" else ():
        if scale.op == "spread":
            return features, scale.args[0]
    return None


class Mover:
    """Writes the moved work into `script`. Work moves only to `ends`, which have fewer nodes than edges."""

    def __init__(self, script: Script, ends: Collection[str]) -> None:
        self.script, self.ends, self._roles = script, ends, dict[Expr, frozenset[str]]()
        self._on_nodes = functools.cache(self._compute)

    def end_of(self, x: Expr) -> str:
        """The one end that it depends on, if work may move there; "all" if it depends on no edge; or ""."""
        for n in ordered([x], self._roles.__contains__):
            if n not in self._roles:
                own = [n.port.role] if n.op == "input" else []
                self._roles[n] = frozenset(own).union(*(self._roles[arg] for arg in n.args)) - {"all"}
        role, *others = self._roles[x] or ["all"]
        return role if not others and role in ("all", *self.ends) else ""

    def distribute(self, x: Expr, matrix: Expr, siblings: Sequence[Expr]) -> list[Expr]:
        """``x @ matrix`` as terms whose products can all be hoisted, or no terms if it has to stay.

        `siblings` are all the parts of the concatenation that `x` is one of.
        """
        if self.end_of(x) in self.ends:
            return [product(x, matrix)]
        if (found := _factors(x)) and self.end_of(found[0]) in self.ends:
            return [product(found[0], matrix) * found[1]]
        if x.width <= _WIDE:
            return []
        if x.op == "add" and all(self.end_of(t) and not _may_negate(t) for t in _terms(x)):
            return [product(part, matrix) for part in self._grouped(_terms(x))]
        # Splitting (a - b) @ W into a @ W - b @ W cancels for close points. If a or b is also an input of
        # the same product, as in EdgeConv, the result already has a rounding error of that size.
        is_across = x.op == "sub" and {*map(self.end_of, x.args)} == {"src", "dst"}
        if is_across and all(arg.op == "input" for arg in x.args) and set(x.args) & set(siblings):
            first, second = self._centred(x.args, matrix)
            return [first, -second]
        return []

    def _centred(self, operands: Sequence[Expr], matrix: Expr) -> list[Expr]:
        """``(operand - centre) @ matrix`` for both ends, which keeps more digits of their difference.

        The centre is the point of the first operand's bounding box that is nearest to 0.
        """
        call, is_one = self.script, operands[0].key is operands[1].key
        rows = [self._read(x, "both" if is_one else x.port.role) for x in operands]
        points = call(aten.detach.default, rows[0])
        low, high = (call(bound, points, (0,)) for bound in (aten.amin.default, aten.amax.default))
        low, high = call(aten.clamp_min.default, low, 0), call(aten.clamp_max.default, high, 0)
        centre = call(aten.nan_to_num.default, call(aten.add.Tensor, low, high), 0, 0, 0)
        weights = self._read(matrix, "all")
        products = [call(aten.mm.default, call(aten.sub.Tensor, x, centre), weights) for x in rows]
        width = matrix.width // operands[0].width
        return [self._leaf(p, x.port.role, width) for p, x in zip(products, operands, strict=True)]

    def _grouped(self, terms: Sequence[Expr]) -> list[Expr]:
        """The sum of the terms of each end. Terms that depend on no edge, such as a bias, join one end."""
        ends = [self.end_of(term) for term in terms]
        constants = "dst" if "dst" in ends else "src" if "src" in ends else ""
        groups = collections.defaultdict(list)
        for end, term in zip(ends, terms, strict=True):
            groups[constants if end == "all" else end].append(term)
        return [added(groups[end]) for end in sorted(groups, reverse=True)]

    def by_end(self, terms: Sequence[Expr]) -> Expr:
        """The sum of `terms`, bracketed so that the terms of each end can be hoisted together."""
        return added(self._grouped(terms))

    def hoist(self, roots: list[Expr]) -> list[Expr]:
        """`roots`, with a new operand in place of each value that has a product and depends on one end."""
        heavy: set[Expr] = set()
        for n in ordered(roots):
            if n.op == "product" or heavy.intersection(n.args):
                heavy.add(n)

        def moves(n: Expr) -> bool:
            return n in heavy and n.op != "spread" and self.end_of(n) in self.ends

        moved = [n for n in ordered(roots, moves) if moves(n)]
        for n in ordered(moved):  # in this order, the recursion stays shallow
            if n.width:
                self._on_nodes(n)
        leaves = {n: self._leaf(self._on_nodes(n), self.end_of(n), n.width) for n in moved}
        return rewrite(roots, lambda n, _: leaves.get(n))

    def _leaf(self, rows: Call, end: str, width: int) -> Expr:
        real = self.script.real
        return self.script.leaf(self.script.cast(rows, real), Port(end, real, (width,)), width)

    def _read(self, leaf: Expr, end: str) -> Call:
        """The tensor of an operand, in the kernel's dtype and safe for torch to save for backward."""
        call, port = leaf.key, leaf.port
        if end != "all":
            call = self.script("used", end, call, port.exposed)
        elif port.exposed:
            call = self.script(aten.clone.default, call)
        return call if port.dtype == self.script.real else self.script.cast(call, self.script.real)

    def _compute(self, x: Expr) -> Call:
        """In torch's operators. Values are ``[N, width]``, or broadcast to that."""
        call, op = self.script, x.op
        if op == "input":
            return self._read(x, x.port.role)
        if op in ("number", "constant"):
            return call("full", call("number", x.data) if op == "number" else x.data, call.real)
        products = [arg for arg in x.args if arg.op == "product" and self.end_of(arg) != "all"]
        if op == "add" and products:
            other = x.args[1] if x.args[0] is products[-1] else x.args[0]
            return call(aten.addmm.default, *map(self._on_nodes, (other, *products[-1].args)))
        if op == "add" and x.args[1].op == "neg":
            return call(aten.sub.Tensor, self._on_nodes(x.args[0]), self._on_nodes(x.args[1].args[0]))
        args: Any = [*map(self._on_nodes, x.args)]
        if op in _BINARY:
            result = call(_BINARY[op], *args)
            return call.cast(result, call.real) if op in ("lt", "le", "eq") else result
        if op == "where":
            return call(aten.where.self, call(aten.ne.Scalar, args[0], 0), *args[1:])
        if op == "leaky":
            is_positive = call(aten.gt.Scalar, args[0], 0)
            return call(aten.where.self, is_positive, args[0], call(aten.mul.Tensor, *args))
        if op == "softplus":  # beyond 40 it rounds to x, even in float64
            return call(aten.softplus.default, args[0], 1, 40)
        if op == "spread":
            return call(aten.expand.default, args[0], (*[-1] * (self.end_of(x) != "all"), x.width))
        if op in _ROUNDINGS:
            return call.cast(call.cast(args[0], op), call.real)
        special = {
            "product": (aten.matmul.default if self.end_of(x) == "all" else aten.mm.default,),
            "sum": (aten.sum.dim_IntList, (-1,), True),
            "pow": (aten.pow.Tensor_Tensor,),
            "power": (aten.pow.Tensor_Scalar, x.data),
        }
        func, *options = special.get(op) or [getattr(aten, op).default]
        return call(func, *args, *options)

    def sink(self, roots: list[Expr]) -> list[list[tuple[Expr, Call | None]]]:
        """For each root, values to add up over the edges, and any matrix to multiply each sum by."""
        uses = collections.Counter([*roots, *(arg for n in ordered(roots) for arg in n.args)])

        def terms(x: Expr, scale: Expr | None) -> list[tuple[Expr, Expr | None]]:
            is_free = uses[x] == 1  # nothing else needs its value on the edges
            if is_free and x.op == "add":
                return [term for arg in x.args for term in terms(arg, scale)]
            if is_free and (found := _factors(x)):
                return terms(found[0], found[1] if scale is None else found[1] * scale)
            if x.op == "input" and x.port.role == "all":  # a bias counts once for each edge
                return [(spread(1 if scale is None else scale, 1), x)]
            value, matrix = x.args if is_free and x.op == "product" else (x, None)
            return [(value if scale is None else value * scale, matrix)]

        def arranged(root: Expr) -> list[tuple[Expr, Call | None]]:
            found = terms(root, None) if "dst" in self.ends else []
            if not any(matrix and len(matrix.port.shape) == 2 for _, matrix in found):
                return [(root, None)]
            plain = [value for value, matrix in found if matrix is None]
            sums: list[tuple[Expr, Call | None]] = [(added(plain), None)] if plain else []
            for value, matrix in found:
                if matrix is not None:
                    weights = self.script(aten.reshape.default, self._read(matrix, "all"), (value.width, -1))
                    sums.append((value, weights))
            return sums

        return [*map(arranged, roots)]
