"""Elementary functions on one SIMD register, in LLVM IR, each good to a few units in the last place.

LLVM's own call the C library once for every lane.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from .registers import compare, constant, convert, lanewise, size_of, typed_like


class _Format(NamedTuple):
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int
    ln2: tuple[float, float]  # split so that an exponent times the first part is exact
    erf_limit: float  # from here on, erf rounds to 1
    erf_terms: int
    wave_terms: int
    half_pi: tuple[float, ...]  # split so that each part but the last, times a count of turns, is exact


_FORMATS = {
    "float32": _Format(
        23,
        127,
        8,
        5,
        (0.693359375, -2.1219444005469057e-4),
        4.0,
        11,
        11,
        (1.5703125, 0.0004837512969970703, 7.549533620476723e-08, 2.563344151594519e-12),
    ),
    "float64": _Format(
        52,
        1023,
        14,
        11,
        (0.6931471803691238, 1.9082149292705877e-10),
        6.0,
        30,
        18,
        (1.5707963267959713, -1.074634655497831e-12, 6.36831716351095e-25),
    ),
}


def _times_plus(builder: Any, x: Any, *terms: Any) -> Any:
    return lanewise(builder, "fmuladd", x, *(t if isinstance(t, ir.Value) else constant(x, t) for t in terms))


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    result = constant(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _times_plus(builder, result, x, coefficient)
    return result


def _replace(builder: Any, result: Any, x: Any, symbol: str, bound: float, value: float) -> Any:
    """`result`, but `value` in the lanes where x compares so with `bound`, which NaN never does."""
    return builder.select(compare(builder, symbol, x, constant(x, bound)), constant(x, value), result)


def _clamp(builder: Any, x: Any, low: float, high: float) -> Any:
    x = _replace(builder, x, x, "<", low, low)
    return _replace(builder, x, x, ">", high, high)


def _bits(builder: Any, element: str, x: Any) -> Any:
    return builder.bitcast(x, typed_like(x, ir.IntType(8 * size_of(element))))


def _reduce(builder: Any, element: str, x: Any, offset: int) -> tuple[Any, Any]:
    """With x = n ln 2 + r: r, and an integer that has n + offset in its lowest bits."""
    form = _FORMATS[element]
    magic = 1.5 * 2**form.mantissa + offset  # adding it rounds to a whole number
    shifted = _times_plus(builder, x, 1 / math.log(2), magic)
    n = builder.fsub(shifted, constant(x, magic))
    r = _times_plus(builder, n, -form.ln2[1], _times_plus(builder, n, -form.ln2[0], x))
    return r, _bits(builder, element, shifted)


def _power_of_two(builder: Any, element: str, biased: Any, like: Any) -> Any:
    return builder.bitcast(builder.shl(biased, constant(biased, _FORMATS[element].mantissa)), like.type)


def _taylor(element: str) -> list[float]:
    return [1 / math.factorial(power) for power in range(_FORMATS[element].exp_terms)]


def exp_nonpositive(builder: Any, element: str, x: Any) -> Any:
    """e**x for x <= 0 or NaN. Results below the normal range become 0."""
    bias = _FORMATS[element].bias
    r, biased = _reduce(builder, element, x, bias)
    result = builder.fmul(
        _polynomial(builder, r, _taylor(element)), _power_of_two(builder, element, biased, x)
    )
    return _replace(builder, result, x, "<", (1.5 - bias) * math.log(2), 0.0)


def decay(builder: Any, element: str, x: Any) -> Any:
    """e**-|x|. The power of two is scaled up and the series down, so that the result may be subnormal."""
    (mantissa, bias), x = _FORMATS[element][:2], builder.fneg(lanewise(builder, "fabs", x))
    lowest, extra = -(bias + mantissa + 1) * math.log(2), mantissa + 3
    r, biased = _reduce(builder, element, _replace(builder, x, x, "<", lowest, lowest), bias + extra)
    series = _polynomial(builder, r, [term * 2.0**-extra for term in _taylor(element)])
    return builder.fmul(series, _power_of_two(builder, element, biased, x))


def exp(builder: Any, element: str, x: Any) -> Any:
    mantissa, bias = _FORMATS[element][:2]
    x = _clamp(builder, x, -(bias + mantissa + 1) * math.log(2), (bias + 2) * math.log(2))
    # 2**n can be out of range when the result is not, so it is applied in two halves.
    r, both = _reduce(builder, element, x, 2 * bias)
    half = builder.lshr(both, constant(both, 1))
    result = _polynomial(builder, r, _taylor(element))
    for biased in (half, builder.sub(both, half)):
        result = builder.fmul(result, _power_of_two(builder, element, biased, x))
    return result


def expm1(builder: Any, element: str, x: Any) -> Any:
    bias = _FORMATS[element].bias
    r, biased = _reduce(builder, element, _clamp(builder, x, -40, (bias + 1.2) * math.log(2)), bias - 1)
    half = _power_of_two(builder, element, biased, x)  # of 2**n, which may itself overflow
    small = builder.fmul(r, _polynomial(builder, r, _taylor(element)[1:]))
    result = _times_plus(builder, half, small, builder.fsub(half, constant(x, 0.5)))
    return builder.fadd(result, result)


def log(builder: Any, element: str, x: Any) -> Any:
    form = _FORMATS[element]
    is_small = compare(builder, "<", x, constant(x, 2.0 ** (1 - form.bias)))
    bits = _bits(builder, element, builder.select(is_small, builder.fmul(x, constant(x, 2.0**64)), x))
    # x = m 2**n, with m between the square roots of 1/2 and 2.
    above = builder.sub(bits, _bits(builder, element, constant(x, math.sqrt(0.5))))
    exponent = builder.ashr(above, constant(bits, form.mantissa))
    m = builder.bitcast(builder.sub(bits, builder.shl(exponent, constant(bits, form.mantissa))), x.type)
    n = builder.sitofp(exponent, x.type)
    n = builder.select(is_small, builder.fsub(n, constant(x, 64)), n)
    s = builder.fdiv(builder.fsub(m, constant(x, 1)), builder.fadd(m, constant(x, 1)))
    atanh = _polynomial(builder, builder.fmul(s, s), [2 / (2 * k + 1) for k in range(form.log_terms)])
    result = _times_plus(
        builder, n, form.ln2[0], _times_plus(builder, n, form.ln2[1], builder.fmul(s, atanh))
    )
    result = builder.select(compare(builder, "<", x, constant(x, math.inf)), result, x)
    return _replace(builder, _replace(builder, result, x, "==", 0, -math.inf), x, "<", 0, math.nan)


def log1p_unit(builder: Any, element: str, x: Any) -> Any:
    """Twice the inverse hyperbolic tangent of a number that is at most a third."""
    s, terms = builder.fdiv(x, builder.fadd(x, constant(x, 2))), _FORMATS[element].mantissa // 3
    return builder.fmul(s, _polynomial(builder, builder.fmul(s, s), [2 / (2 * k + 1) for k in range(terms)]))


def _wave(name: str, builder: Any, element: str, x: Any) -> Any:
    """With x = n pi / 2 + r, plus or minus the sine or cosine of r. Far from 0 it asks the C library."""
    form, shift = _FORMATS[element], 8 * size_of(element) - 2
    magic = 1.5 * 2**form.mantissa + (name == "cos")
    shifted = _times_plus(builder, x, 2 / math.pi, magic)
    n, r, turns = builder.fsub(shifted, constant(x, magic)), x, _bits(builder, element, shifted)
    for part in form.half_pi:
        r = _times_plus(builder, n, -part, r)
    square = builder.fmul(r, r)
    series = [(-1) ** (power // 2) / math.factorial(power) for power in range(form.wave_terms)]
    cosine = _polynomial(builder, square, series[::2])
    sine = builder.fmul(r, _polynomial(builder, square, series[1::2]))
    is_odd = builder.trunc(turns, typed_like(x, ir.IntType(1)))
    sign = builder.shl(builder.and_(turns, constant(turns, 2)), constant(turns, shift))
    near = builder.bitcast(
        builder.xor(_bits(builder, element, builder.select(is_odd, cosine, sine)), sign), x.type
    )
    is_far = compare(builder, ">", lanewise(builder, "fabs", x), constant(x, 8192))
    lanes, before = ir.IntType(x.type.count), builder.block
    with builder.if_then(builder.icmp_unsigned("!=", builder.bitcast(is_far, lanes), lanes(0)), likely=False):
        far = convert(
            builder, lanewise(builder, name, convert(builder, x, element, "float64")), "float64", element
        )
        mixed, rare = builder.select(is_far, far, near), builder.block
    result = builder.phi(x.type)
    result.add_incoming(near, before)
    result.add_incoming(mixed, rare)
    return result


sin, cos = functools.partial(_wave, "sin"), functools.partial(_wave, "cos")


@functools.cache
def _erf_fit(element: str) -> list[float]:
    """``log(erfc(x)) / x`` is smooth and far from 0: its polynomial in x scaled to [-1, 1]."""
    from numpy.polynomial import chebyshev

    form = _FORMATS[element]

    def rate(t: float) -> float:
        x = (t + 1) / 2 * form.erf_limit
        return (math.log1p(-math.erf(x)) if x < 0.5 else math.log(math.erfc(x))) / x

    points = chebyshev.chebpts1(16 * form.erf_terms)
    wanted = [*map(rate, points)]
    fit: Any = 0.0
    for _ in range(2):  # the second round removes the rounding errors of the first
        fit += chebyshev.chebfit(points, wanted - chebyshev.chebval(points, fit), form.erf_terms - 1)
    return list(chebyshev.cheb2poly(fit))


def erf(builder: Any, element: str, x: Any) -> Any:
    limit, size = _FORMATS[element].erf_limit, lanewise(builder, "fabs", x)
    size = _replace(builder, size, size, ">", limit, limit)
    rate = _polynomial(builder, _times_plus(builder, size, 2 / limit, -1), _erf_fit(element))
    return lanewise(builder, "copysign", expm1(builder, element, builder.fmul(size, rate)), x)
