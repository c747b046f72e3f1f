"""`Expr`: the value of a message for one edge and one head, as a graph of elementary operations.

The operations are those listed in `program`, those of `formulas`, and the four below. These need a single
head, and view an operand of the role "all" as a matrix.

- ``product(x, matrix)``: ``x @ matrix``, or ``x @ matrix.T`` if its data is 1.
- ``lookup(id, table)``: that row of the table. Its data is the lowest id allowed. A negative id counts from
  the end.
- ``outer(a, b)``: one edge's term in the gradient of a matrix. It may only be added up, into a result for
  "all".
- ``bin(id, values)``: the same for the gradient of a table.

A value of width 0 is a scalar that is the same on every edge, and combines with any width.
"""

import functools
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

MATRIX_OPS = ("product", "lookup", "outer", "bin")


class Unfusable(Exception):
    """No kernel can compute this. `explain` shows the text to users, after "not fused because of"."""


class Expr:
    """Equal expressions are one object, so each is computed once. Build them with `node`."""

    op: str
    args: tuple["Expr", ...]
    width: int
    data: Any

    @property
    def key(self) -> Any:
        """What names the tensor of an "input" or "won": its slot in a plan, or the call that makes it."""
        return self.data[0]

    @property
    def port(self) -> Any:
        """The `Port` of an "input" or "won"."""
        return self.data[1]

    def __add__(self, other: "Value") -> "Expr":
        return apply("add", self, other)

    def __radd__(self, other: float) -> "Expr":
        return apply("add", other, self)

    def __sub__(self, other: "Value") -> "Expr":
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> "Expr":
        return apply("sub", other, self)

    def __mul__(self, other: "Value") -> "Expr":
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> "Expr":
        return apply("mul", other, self)

    def __truediv__(self, other: "Value") -> "Expr":
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> "Expr":
        return apply("div", other, self)

    def __neg__(self) -> "Expr":
        return apply("neg", self)

    def __abs__(self) -> "Expr":
        return apply("abs", self)

    def __lt__(self, other: "Value") -> "Expr":
        return apply("lt", self, other)

    def __le__(self, other: "Value") -> "Expr":
        return apply("le", self, other)

    def __gt__(self, other: "Value") -> "Expr":
        return apply("lt", other, self)

    def __ge__(self, other: "Value") -> "Expr":
        return apply("le", other, self)

    def eq(self, other: "Value") -> "Expr":
        return apply("eq", self, other)

    def __and__(self, other: "Expr") -> "Expr":
        return where(self, other, 0)

    def __or__(self, other: "Expr") -> "Expr":
        return where(self, 1, other)

    def __invert__(self) -> "Expr":
        return self.eq(0)


Value = Expr | float
_nodes: "weakref.WeakValueDictionary[Any, Expr]" = weakref.WeakValueDictionary()
# Equal expressions must be one object, and a weak dictionary's setdefault is not atomic.
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def node(op: str, args: tuple[Expr, ...], width: int, data: Any = 0) -> Expr:
    """The one `Expr` with these fields."""
    new = Expr()
    new.op, new.args, new.width, new.data = op, args, width, data
    with _lock:
        return _nodes.setdefault((op, args, width, repr(data)), new)


def as_expr(value: Value) -> Expr:
    return value if isinstance(value, Expr) else node("constant", (), 0, float(value))


def spread(value: Value, width: int) -> Expr:
    """A value of width 0 or 1, broadcast to `width` columns."""
    value = as_expr(value)
    return value if value.width == width else node("spread", (value,), width)


def total(value: Expr) -> Expr:
    """The sum over one head's columns."""
    return node("sum", (value,), 1) if value.width > 1 else value


def added(values: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.add, values)


def apply(op: str, *values: Value) -> Expr:
    """An elementwise operation, with its arguments broadcast to one width."""
    args = [as_expr(value) for value in values]
    width = max(arg.width for arg in args)
    return node(op, tuple(spread(arg, width) if arg.width else arg for arg in args), width)


def power(x: Expr, exponent: int) -> Expr:
    return x if exponent == 1 else node("power", (x,), x.width, exponent)


def where(condition: Value, a: Value, b: Value) -> Expr:
    return apply("where", condition, a, b)


def product(x: Expr, matrix: Expr, is_transposed: int = 0) -> Expr:
    if matrix.op == "add":  # of the gradients of results that were one outer product
        return product(x, matrix.args[0], is_transposed) + product(x, matrix.args[1], is_transposed)
    return node("product", (x, matrix), matrix.width // x.width, int(is_transposed))


def lookup(ids: Expr, table: Expr, width: int, lowest: int) -> Expr:
    if table.op == "add":
        return lookup(ids, table.args[0], width, lowest) + lookup(ids, table.args[1], width, lowest)
    return node("lookup", (ids, table), width, lowest)


def outer(a: Expr, b: Expr) -> Expr:
    return node("outer", (a, b), a.width * b.width)


def ordered(roots: Iterable[Any], stop: Callable[[Any], bool] = lambda _: False) -> list[Any]:
    """A topological order of `roots` and their `args`. It does not look inside a node where `stop` holds."""
    done: dict[Any, None] = {}
    stack = list(roots)[::-1]
    while stack:
        top = stack[-1]
        waiting = [] if top in done or stop(top) else [arg for arg in top.args if arg not in done]
        if waiting:
            stack += waiting[::-1]
        else:
            done[stack.pop()] = None
    return list(done)


def rewrite(roots: list[Expr], change: Callable[[Expr, tuple[Expr, ...]], Expr | None]) -> list[Expr]:
    """Rebuild `roots`. `change` gets each old node and its new arguments, and may replace it."""
    new: dict[Expr, Expr] = {}
    for old in ordered(roots):
        args = tuple(new[arg] for arg in old.args)
        new[old] = change(old, args) or (old if args == old.args else node(old.op, args, old.width, old.data))
    return [new[root] for root in roots]
