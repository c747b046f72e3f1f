"""A shortcut for sums so small that Python's overhead is all of their cost."""

import torch
from torch import Tensor

from gnnkit.base import LARGE, is_traced
from gnnkit.kernels import forced
from gnnkit.runtime import steps

# Within these limits torch's own loop adds in the same order, and to the same bits, as the kernel.
_MOST_ITEMS, _MOST_ELEMENTS = 1024, 1 << 14
_DTYPES = (torch.float32, torch.float64)
_STEP = steps.Step("scatter_sum", "scatter", "reference", False, "tiny input: a launch would cost more")


def tiny_sum(src: Tensor, index: Tensor, dim: int, dim_size: int | None) -> Tensor | None:
    """``scatter_sum`` by one native operator, or None if the general path must take it."""
    if is_traced() or type(src) is not Tensor or type(index) is not Tensor or type(dim) is not int:
        return None
    if not (src.is_cpu and src.dtype in _DTYPES and 0 < src.numel() <= _MOST_ELEMENTS):
        return None
    if index.dtype is not torch.int64 or index.dim() != 1 or not index.is_cpu or forced():
        return None
    try:
        shape, along = list(src.shape), [1] * src.dim()
        if not index.shape[0] == shape[dim] <= _MOST_ITEMS or not (dim_size is None or type(dim_size) is int):
            return None
        along[dim], shape[dim] = -1, int(index.max()) + 1 if dim_size is None else dim_size
        if shape[dim] > LARGE:
            return None
        result = src.new_zeros(shape).scatter_add_(dim, index.view(along).expand_as(src), src)
    except (RuntimeError, IndexError, TypeError):  # the general path says what is wrong
        return None
    steps.record(_STEP)
    return result
