"""The floating-point types, and the precision in which they are computed."""

import functools

import torch
from torch import Tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
FLOAT_NAMES = ("float16", "bfloat16", "float32", "float64")
# What a kernel can read, by the name that a plan gives it.
KERNEL_DTYPES = {
    getattr(torch, name): name for name in (*FLOAT_NAMES, *"bool uint8 int8 int16 int32 int64".split())
}


@functools.cache
def has_float64(device: torch.device) -> bool:
    """Apple's MPS and some of Intel's GPUs do not."""
    if device.type in ("cpu", "cuda", "meta"):
        return True
    torch.ones(1, device=device)  # so that an absent device is an error, and no verdict
    try:
        torch.ones(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def holder_of(dtype: torch.dtype, device: torch.device | str | int) -> torch.device:
    """`device`, or the CPU if that cannot hold the dtype."""
    device = torch.device(device)
    return device if dtype is not torch.float64 or has_float64(device) else torch.device("cpu")


def rounded_onto(tensor: Tensor, device: torch.device | str) -> Tensor:
    """`tensor` on `device`, as float32 if it is float64 and the device has none."""
    is_too_wide = tensor.dtype is torch.float64 and not has_float64(torch.device(device))
    return (tensor.float() if is_too_wide else tensor).to(device)


def widened(tensor: Tensor) -> Tensor:
    """Half types as float32, for formulas of several steps that must round only once."""
    return tensor.float() if tensor.dtype in FLOATS[:2] else tensor
