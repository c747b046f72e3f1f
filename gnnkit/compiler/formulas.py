"""Functions that are written in terms of simpler ones, so that no back end has to implement them.

They are expanded only after differentiation, because the derivative of such a formula can be NaN where that
of the function is not.
"""

import functools
import math
import operator
from collections.abc import Callable

from .expression import Expr, apply, rewrite, where


def _tanh(x: Expr) -> Expr:
    grown = apply("expm1", 2 * where(abs(x) > 20, 20, abs(x)))  # tanh(20) rounds to 1, even in float64
    return where(x < 0, -grown, grown) / (grown + 2)


def _power(x: Expr, exponent: int) -> Expr:
    product = functools.reduce(operator.mul, [x] * abs(exponent))
    return product if exponent > 0 else 1 / product


def _log1p(x: Expr) -> Expr:
    rounded = 1 + x
    lost = where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return apply("log", rounded) + lost


def _pow(x: Expr, y: Expr) -> Expr:
    size = where(y.eq(0) | abs(x).eq(1), 1, apply("exp", y * apply("log", abs(x))))
    size = where(y.eq(1), abs(x), size)  # a learned exponent often starts there, beside a clamp
    is_whole = apply("floor", y).eq(y)
    is_odd = is_whole & (apply("floor", y * 0.5) < y * 0.5)
    signed = where(is_odd & ((x < 0) | (1 / x < 0)), -size, size)
    return where(~is_whole & (x < 0) & (x > -math.inf), math.nan, signed)


_FORMULAS: dict[str, Callable[..., Expr]] = {
    "detach": lambda x: x,
    "leaky": lambda x, slope: where(x > 0, x, x * slope),
    "log1p": _log1p,
    "pow": _pow,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "sigmoid": lambda x: where(x < 0, apply("decay", x), 1) / (1 + apply("decay", x)),
    "softplus": lambda x: where(x < 0, 0, x) + apply("log1p_unit", apply("decay", x)),
    "sign": lambda x: (x > 0) - (x < 0),
    "tanh": _tanh,
}


def expand(roots: list[Expr]) -> list[Expr]:
    """`roots` in only the operations that a `Program` may have."""

    def change(old: Expr, args: tuple[Expr, ...]) -> Expr | None:
        if old.op == "power":
            return _power(args[0], old.data)
        return _FORMULAS[old.op](*args) if old.op in _FORMULAS else None

    return rewrite(roots, change)
