"""The programs that normalise edge data over each node's edges, column by column."""

import math

from .expression import apply, node, where
from .plan import flatten
from .program import Input, Program


def normalising(mode: str, dtype: str, width: int) -> Program:
    """`mode` is "softmax", "log_softmax", "logsumexp", or "softmax_backward" of a result and its gradient.

    The last output is the one wanted. Its one number is added to the sum inside a logarithm.
    """
    real, operand = "float64" if dtype == "float64" else "float32", Input("edge", dtype, width)
    x, grad, peak, norm = (node(op, (), width, slot) for op in ("input", "result") for slot in (0, 1))
    if mode == "softmax_backward":
        code, (product, out), _ = flatten([x * grad, x * (grad - node("result", (), width, 0))])
        return Program(real, 1, (operand, operand), code, "sum", (product,), (real,), ((out, dtype),))
    if mode == "logsumexp":
        return Program(real, 1, (operand,), flatten([x])[0], "logsumexp", (0,), (dtype,))
    # Scores that are all -inf have no weights. As in torch, a score of inf makes them all NaN.
    is_masked = peak.eq(-math.inf)
    shift = where(is_masked, 0, peak)
    if mode == "softmax":
        value = apply("weight", x, peak) * ((~is_masked + (shift - shift)) / norm)
    else:
        value = x - shift - (apply("log", norm + node("number", (), 0, 0)) + (shift - shift))
    code, (score, out), _ = flatten([x, value])
    return Program(real, 1, (operand,), code, "logsumexp", (score,), (real, real), ((out, dtype),))
