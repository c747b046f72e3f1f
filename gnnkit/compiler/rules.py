"""Torch's elementwise operators as expressions, under their ATen names and with their ATen arguments.

To fuse a new operator, add it to `RULES`. Gradients come from differentiating these expressions, so:

- At a kink, such as ReLU's at 0, a rule picks ``<`` or ``<=`` to give the gradient that torch gives.
- The branch that `where` drops is still differentiated, and multiplied by 0. Its argument is therefore
  clamped to where its slope is finite, as in `_elu`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .expression import Expr, Value, apply, as_expr, power, where

# Where x equals a bound, torch before 2.14 gives x the whole gradient. Later versions give it none if the
# bound is a number, and half if it is a tensor.
_CLAMP_FAVOURS_X = torch.__version__ < "2.14.0.dev0"


def _scaled(x: Expr, factor: Value) -> Expr:
    return x * factor if isinstance(factor, Expr) else x  # a plain number is the default, 1


def _clamp(x: Expr, min: Expr | None = None, max: Expr | None = None) -> Expr:
    def limited(favours_x: bool) -> Expr:
        y = x if min is None else _bounded(x, min, x < min, favours_x)
        return y if max is None else _bounded(y, max, y > max, favours_x)

    if _CLAMP_FAVOURS_X or min is None or max is None or min.op == "number":
        return limited(_CLAMP_FAVOURS_X)
    return where(min.eq(max), limited(True), limited(False))


def _bounded(x: Expr, bound: Expr, is_past: Expr, favours_x: bool) -> Expr:
    if favours_x:
        return where(is_past | ~bound.eq(bound), bound, x)
    if bound.op == "number":
        return where(is_past | x.eq(bound) | ~bound.eq(bound), bound, x)
    return _choose(x, bound, is_past)


def _hardtanh(x: Expr, low: Value = -1, high: Value = 1) -> Expr:
    return where(x <= low, low, where(x >= high, high, x))


def _choose(a: Expr, b: Expr, b_wins: Expr) -> Expr:
    """A maximum or minimum. As in torch, NaN wins, and a tie splits the gradient."""
    return where(a.eq(b), a * 0.5 + b * 0.5, where(b_wins | ~b.eq(b), b, a))


def _elu(x: Expr, alpha: Value = 1, scale: Value = 1, input_scale: Value = 1) -> Expr:
    below = _scaled(apply("expm1", _scaled(where(x > 0, 0, x), input_scale)), alpha)
    return _scaled(where(x > 0, x, below), scale)


def _softplus(x: Expr, beta: Value = 1, threshold: Value = 20) -> Expr:
    z = _scaled(x, beta)
    return where(z > threshold, x, apply("softplus", z) / beta)


def _gelu(x: Expr, approximate: str = "none") -> Expr:
    if approximate == "tanh":
        return 0.5 * x * (1 + apply("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + apply("erf", x * math.sqrt(0.5)))


# The exponents that are compiled into a kernel. Any other is passed to it at run time.
POWERS: dict[float, Callable[[Expr], Expr]] = {
    **{exponent: partial(power, exponent=exponent) for exponent in (1, 2, 3, -1, -2)},
    0.5: partial(apply, "sqrt"),
    -0.5: partial(apply, "rsqrt"),
}

COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "eq": lambda a, b: a.eq(b),
    "ne": lambda a, b: ~a.eq(b),
}

# Kernels hold booleans as the floats 0 and 1. Only these rules may give one, since True + True would be 2.
LOGIC: dict[str, Callable[..., Expr]] = {
    **COMPARISONS,
    **dict.fromkeys(["logical_not", "bitwise_not"], lambda a: ~a),
    **dict.fromkeys(["logical_and", "bitwise_and"], lambda a, b: ~(~a | ~b)),
    **dict.fromkeys(["logical_or", "bitwise_or"], lambda a, b: ~(~a & ~b)),
    **dict.fromkeys(["logical_xor", "bitwise_xor"], lambda a, b: ~(~a).eq(~b)),
    "isnan": lambda x: ~x.eq(x),
    "isinf": lambda x: abs(x).eq(math.inf),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "clone": lambda x: x,
    "detach": partial(apply, "detach"),
    "zeros_like": lambda x: as_expr(0),
    "ones_like": lambda x: as_expr(1),
}

_PLAIN = ("mul", "neg", "abs", "floor", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "erf", "tanh")
RULES: dict[str, Callable[..., Any]] = {
    **LOGIC,
    **{name: partial(apply, name) for name in (*_PLAIN, "sigmoid", "sin", "cos", "bfloat16", "float16")},
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "addcmul": lambda x, a, b, value=1: x + _scaled(a, value) * b,
    "lerp": lambda a, b, weight: where(abs(weight) < 0.5, a + weight * (b - a), b - (b - a) * (1 - weight)),
    "div": lambda a, b, rounding_mode=None: a / b,
    "reciprocal": POWERS[-1],
    "pow": lambda x, y: apply("pow", x, y) if isinstance(y, Expr) else POWERS[y](x),
    **dict.fromkeys(["sign", "sgn"], partial(apply, "sign")),
    "full_like": lambda x, value: value,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "maximum": lambda a, b: _choose(a, b, b > a),
    "minimum": lambda a, b: _choose(a, b, b < a),
    "relu": lambda x: where(x <= 0, 0, x),
    "leaky_relu": lambda x, slope=0.01: apply("leaky", x, slope),
    "_prelu_kernel": partial(apply, "leaky"),
    "hardtanh": _hardtanh,
    "hardsigmoid": lambda x: (_hardtanh(x, -3, 3) + 3) / 6,
    "hardswish": lambda x: x * (_hardtanh(x, -3, 3) + 3) / 6,
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "softplus": _softplus,
    "silu": lambda x: x * apply("sigmoid", x),
    "mish": lambda x: x * apply("tanh", _softplus(x)),
    "gelu": _gelu,
    "native_dropout_backward": lambda x, mask, scale: x * mask * scale,
    "log_sigmoid_forward": lambda x: -apply("softplus", -x),
    "log_sigmoid_buffer": lambda x: apply("exp", -abs(x)),
}

# Reductions over feature axes: the term to add up, and the result given that sum and the number of terms.
FEATURE_SUMS: dict[str, tuple[Callable[[Expr], Expr], Callable[[Expr, int], Expr]]] = {
    "sum": (lambda x: x, lambda total, _: total),
    "mean": (lambda x: x, lambda total, count: total / count),
    "norm1": (abs, lambda total, _: total),
    # torch takes the slope at 0 to be 0
    "norm2": (lambda x: x * x, lambda s, _: where(s.eq(0), 0, apply("sqrt", where(s.eq(0), 1, s)))),
}
