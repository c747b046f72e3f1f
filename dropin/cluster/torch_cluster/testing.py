"""The tables and helper that other projects' test suites import."""

from typing import Any

import torch

grad_dtypes = [torch.float16, torch.float32, torch.float64]
dtypes = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64]
devices = [torch.device(name) for name in ["cpu"] + ["cuda:0"] * torch.cuda.is_available()]


def tensor(x: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor | None:
    if x is None:
        return None
    return torch.tensor(x, device=device, dtype=dtype)
