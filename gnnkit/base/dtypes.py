"""The floating-point types, and the precision in which they are computed."""

import torch
from torch import Tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
FLOAT_NAMES = ("float16", "bfloat16", "float32", "float64")
# What a kernel can read, by the name that a plan gives it.
KERNEL_DTYPES = {
    getattr(torch, name): name for name in (*FLOAT_NAMES, *"bool uint8 int8 int16 int32 int64".split())
}


def widened(tensor: Tensor) -> Tensor:
    """Half types as float32, for formulas of several steps that must round only once."""
    return tensor.float() if tensor.dtype in FLOATS[:2] else tensor
