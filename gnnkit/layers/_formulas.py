"""Elementwise formulas that several layers use."""

import math
from collections.abc import Callable

from torch import Tensor


def zero_where(mask: Tensor, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)`, but 0 under `mask`. Masking the input too keeps the gradient finite there."""
    return function(x.masked_fill(mask, 1)).masked_fill(mask, 0)


def cosine_cutoff(length: Tensor, cutoff: float) -> Tensor:
    """Falls from 1 to 0 at `cutoff`, where its slope is 0 too."""
    return (1 + (length * (math.pi / cutoff)).clamp(max=math.pi).cos()) / 2
