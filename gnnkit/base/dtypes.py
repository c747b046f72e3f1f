"""The floating-point types, and the precision in which they are computed."""

import torch
from torch import Tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def widened(tensor: Tensor) -> Tensor:
    """Half types as float32, for formulas of several steps that must round only once."""
    return tensor.float() if tensor.dtype in FLOATS[:2] else tensor
