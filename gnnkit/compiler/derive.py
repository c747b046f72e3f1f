"""Reverse-mode differentiation of an expression."""

import math
from collections.abc import Callable, Collection, Sequence

from .expression import Expr, apply, lookup, node, ordered, outer, power, product, spread, total, where


def _pow(g: Expr, out: Expr, x: Expr, y: Expr) -> Sequence[Expr]:
    by_base = where(y.eq(0), 0, g * (y * apply("pow", x, y - 1)))
    return by_base, g * where(x.eq(0) & (y >= 0), 0, out * apply("log", x))


# From the gradient of a node, the node and its arguments, to the gradient of each argument.
# An operation that is missing here passes none on, not even 0.
_GRADIENTS: dict[str, Callable[..., Sequence[Expr | None]]] = {
    "add": lambda g, out, a, b: (g, g),
    "sub": lambda g, out, a, b: (g, -g),
    "mul": lambda g, out, a, b: (g * b, g * a),
    "div": lambda g, out, a, b: (g / b, -g * (out / b)),
    "pow": _pow,
    "power": lambda g, out, x: [g * (float(out.data) * power(x, out.data - 1))],
    "where": lambda g, out, c, a, b: (None, where(c, g, 0), where(c, 0, g)),
    "leaky": lambda g, out, x, slope: (where(x > 0, g, g * slope), where(x > 0, 0, g * x)),
    "spread": lambda g, out, x: [total(g)],
    "sum": lambda g, out, x: [spread(g, x.width)],
    "neg": lambda g, out, x: [-g],
    "abs": lambda g, out, x: [g * apply("sign", x)],
    **dict.fromkeys(["sign", "floor"], lambda g, out, x: [spread(0, x.width)]),
    "sqrt": lambda g, out, x: [g / (2 * out)],
    "rsqrt": lambda g, out, x: [-0.5 * g * (out * out * out)],
    "exp": lambda g, out, x: [g * out],
    "expm1": lambda g, out, x: [g * apply("exp", x)],
    "log": lambda g, out, x: [g / x],
    "log1p": lambda g, out, x: [g / (1 + x)],
    "erf": lambda g, out, x: [g * (2 / math.sqrt(math.pi) * apply("exp", -(x * x)))],
    "sin": lambda g, out, x: [g * apply("cos", x)],
    "cos": lambda g, out, x: [g * -apply("sin", x)],
    **dict.fromkeys(["bfloat16", "float16"], lambda g, out, x: [g]),
    "product": lambda g, out, x, m: (product(g, m, not out.data), outer(g, x) if out.data else outer(x, g)),
    "outer": lambda g, out, a, b: (product(b, g, True), product(a, g, False)),
    "lookup": lambda g, out, ids, table: (None, node("bin", (ids, g), table.width, out.data)),
    "bin": lambda g, out, ids, values: (None, lookup(ids, g, values.width, out.data)),
    "softplus": lambda g, out, x: [g * apply("sigmoid", x)],
    "tanh": lambda g, out, x: [g * (1 - out * out)],
    "sigmoid": lambda g, out, x: [g * ((1 - out) * out)],
}


def gradients(seeds: Sequence[tuple[Expr, Expr]], wanted: Collection[Expr]) -> dict[Expr, Expr]:
    """The gradient of each of `wanted` that has one, given those of the roots in `seeds`."""
    nodes, varies = ordered(root for root, _ in seeds), set(wanted)
    for n in nodes:
        if n.op in _GRADIENTS and varies.intersection(n.args):
            varies.add(n)
    found: dict[Expr, Expr] = {}

    def add(n: Expr, gradient: Expr | None) -> None:
        if gradient is not None and n in varies:
            found[n] = found[n] + gradient if n in found else gradient

    for root, seed in seeds:
        add(root, seed)
    for n in reversed(nodes):
        if n in found and n.args:
            for pair in zip(n.args, _GRADIENTS[n.op](found[n], n, *n.args), strict=True):
                add(*pair)
    return {leaf: found[leaf] for leaf in wanted if leaf in found}
