"""Arithmetic that the kernels share, written so that the interpreter and the compiler agree."""

import triton
import triton.language as tl


@triton.jit
def widen(value: tl.tensor) -> tl.tensor:
    if value.dtype == tl.bfloat16:
        bits = value.to(tl.uint16, bitcast=True).to(tl.uint32) << 16
        wide = bits.to(tl.float32, bitcast=True)
    elif value.dtype == tl.float16:
        wide = value.to(tl.float32)
    else:
        wide = value
    return wide


@triton.jit
def load(pointer: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """A masked load, widened. Without `other`, masked lanes would be undefined on a GPU."""
    return widen(tl.load(pointer, mask=mask, other=0))


@triton.jit
def _bfloat16_bits(value: tl.tensor) -> tl.tensor:
    """Rounded to nearest even, where the interpreter would cut it short."""
    bits = value.to(tl.float32).to(tl.uint32, bitcast=True)
    return tl.where(value == value, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)


@triton.jit
def as_bfloat16(value: tl.tensor) -> tl.tensor:
    return (_bfloat16_bits(value).to(tl.uint32) << 16).to(tl.float32, bitcast=True)


@triton.jit
def store(pointer: tl.tensor, value: tl.tensor, mask: tl.tensor) -> None:
    if pointer.dtype.element_ty == tl.bfloat16:
        tl.store(pointer, _bfloat16_bits(value).to(tl.uint16).to(tl.bfloat16, bitcast=True), mask=mask)
    else:
        tl.store(pointer, value.to(pointer.dtype.element_ty), mask=mask)


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Correctly rounded: on a GPU, ``/`` is approximate in float32."""
    if a.dtype == tl.float32:
        quotient = tl.div_rn(a, b.to(tl.float32))
    else:
        quotient = a / b.to(a.dtype)
    return quotient


@triton.jit
def square_root(x: tl.tensor) -> tl.tensor:
    """Correctly rounded, like `divide`."""
    if x.dtype == tl.float32:
        root = tl.sqrt_rn(x)
    else:
        root = tl.sqrt(x)
    return root


@triton.jit
def weigh(score: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return tl.exp(tl.where(score == peak, 0, score - peak))


@triton.jit
def expm1(x: tl.tensor) -> tl.tensor:
    """The interpreter has no libdevice. Near 0, where the subtraction would cancel, this sums a series."""
    TERMS: tl.constexpr = 8 if x.dtype == tl.float32 else 15
    series = tl.full(x.shape, 1, x.dtype)
    for k in tl.static_range(TERMS, 1, -1):
        series = 1 + series * x * tl.full((1, 1), 1 / k, x.dtype)
    return tl.where(tl.abs(x) < 0.5, x * series, tl.exp(x) - 1)


@triton.jit
def log1p_unit(x: tl.tensor) -> tl.tensor:
    """The last term is what rounding 1 + x loses."""
    rounded = 1 + x
    return tl.log(rounded) + divide(x - (rounded - 1), rounded)
